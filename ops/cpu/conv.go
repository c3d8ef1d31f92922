package cpu

import (
	"math"

	"github.com/spoolml/spool/internal/cpu/dense"
	"github.com/spoolml/spool/internal/cpu/parallel"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

func (b *backend) Conv(c *kernel.Conv) (engine string) {
	b.viaFloat32(c.Y, []*tensor.Tensor{c.X, c.W, c.Bias, c.Addend}, func(y *tensor.Tensor, in []*tensor.Tensor) {
		forward := *c
		forward.Bias, forward.Addend = in[2], in[3]
		engine = newConvolution(&forward, y, in[0], in[1], nil).Forward(b.lend)
	})
	return engine
}

func (b *backend) ConvInputGrad(c *kernel.Conv) (engine string) {
	b.viaFloat32(c.X, []*tensor.Tensor{c.Y, c.W}, func(dx *tensor.Tensor, in []*tensor.Tensor) {
		engine = newConvolution(c, in[0], dx, in[1], b.keeper(c.W)).InputGrad(b.lend)
	})
	return engine
}

func (b *backend) ConvWeightGrad(c *kernel.Conv) (engine string) {
	b.viaFloat32(c.W, []*tensor.Tensor{c.Y, c.X}, func(dw *tensor.Tensor, in []*tensor.Tensor) {
		engine = newConvolution(c, in[0], in[1], dw, nil).WeightGrad(b.lend)
	})
	return engine
}

// A convolution is a dense.Conv of either element type.
type convolution interface {
	Forward(dense.Memory) string
	InputGrad(dense.Memory) string
	WeightGrad(dense.Memory) string
}

// newConvolution returns c, on tensors that stand in for its own.
func newConvolution(c *kernel.Conv, y, x, w *tensor.Tensor, keep dense.Keeper) convolution {
	if y.DType() == tensor.Float64 {
		return convolutionOf[float64](c, y, x, w, keep)
	}
	return convolutionOf[float32](c, y, x, w, keep)
}

func convolutionOf[T dense.Float](c *kernel.Conv, y, x, w *tensor.Tensor, keep dense.Keeper) convolution {
	d := &dense.Conv[T]{
		Batch: x.Dim(0), In: x.Dim(1), Out: y.Dim(1), Groups: c.Groups,
		Axes: [3]dense.Axis{dense.Unit, dense.Unit, dense.Unit},
		X:    kernel.Data[T](x), W: kernel.Data[T](w), Y: kernel.Data[T](y), Keep: keep,
	}
	d.Gain, d.Bias, d.Addend, d.ReLU = kernel.Data[T](c.Gain), kernel.Data[T](c.Bias), kernel.Data[T](c.Addend), c.Act == kernel.Rectifier{Max: math.Inf(1)}
	spatial := x.Rank() - 2
	for i := range spatial {
		d.Axes[len(d.Axes)-spatial+i] = dense.Axis{
			Input: x.Dim(2 + i), Kernel: w.Dim(2 + i),
			Stride: c.Stride[i], Padding: c.Padding[i], Dilation: c.Dilation[i],
		}
	}
	if c.Act.On() && !d.ReLU {
		return rectifiedConv[T]{d, c.Act}
	}
	return d
}

// A rectifiedConv has a leaky or capped rectifier, which takes a second pass.
type rectifiedConv[T dense.Float] struct {
	*dense.Conv[T]
	act kernel.Rectifier
}

func (c rectifiedConv[T]) Forward(mem dense.Memory) string {
	engine := c.Conv.Forward(mem)
	slope, limit := T(c.act.Slope), T(c.act.Max)
	parallel.For(len(c.Y), grain, func(lo, hi int) {
		y := c.Y[lo:hi]
		for i, v := range y {
			y[i] = min(max(v, 0), limit)
			if slope != 0 {
				y[i] += slope * min(v, 0)
			}
		}
	})
	return engine
}
