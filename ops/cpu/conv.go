package cpu

import (
	"slices"

	"github.com/spoolml/spool/internal/cpu/dense"
	"github.com/spoolml/spool/internal/cpu/parallel"
	"github.com/spoolml/spool/internal/cpu/vec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

func (b *backend) Conv(c *kernel.Conv) string {
	if d := bfloatConv(c); d != nil {
		return b.bfloatForward(d, c)
	}
	return b.convolution(c).Forward(b.lend)
}

func (b *backend) ConvInputGrad(c *kernel.Conv) string {
	if d := bfloatConv(c); d != nil && !d.ScattersInputGrad() {
		return d.InputGrad(b.lend)
	}
	return b.convolution(c).InputGrad(b.lend)
}

func (b *backend) ConvWeightGrad(c *kernel.Conv) string {
	if d := bfloatConv(c); d != nil {
		return d.WeightGrad(b.lend)
	}
	return b.convolution(c).WeightGrad(b.lend)
}

// A convolution is a dense.Conv of any element type.
type convolution interface {
	Forward(dense.Memory) string
	InputGrad(dense.Memory) string
	WeightGrad(dense.Memory) string
}

func (b *backend) convolution(c *kernel.Conv) convolution {
	switch c.X.DType() {
	case tensor.Float32:
		return convolutionOf[float32](b, c)
	case tensor.Float64:
		return convolutionOf[float64](b, c)
	}
	return newHalfConv(b, c)
}

func convolutionOf[T dense.Float](b *backend, c *kernel.Conv) convolution {
	d := &dense.Conv[T]{ConvData: convData[T](c), Keep: b.filterKeeper(c)}
	d.Gain, d.Bias, d.Addend = kernel.Data[T](c.Gain), kernel.Data[T](c.Bias), kernel.Data[T](c.Addend)
	return withRectifier(d, c.Act)
}

// filterKeeper returns what keeps the packed filter, or nil.
func (b *backend) filterKeeper(c *kernel.Conv) dense.Keeper {
	if c.Lean {
		return nil
	}
	return b.keeper(c.W)
}

func convData[T dense.Element](c *kernel.Conv) dense.ConvData[T] {
	d := convShape[T](c)
	d.X, d.W, d.Y = kernel.Data[T](c.X), kernel.Data[T](c.W), kernel.Data[T](c.Y)
	return d
}

// convShape is convData without the arrays.
func convShape[T dense.Element](c *kernel.Conv) dense.ConvData[T] {
	d := dense.ConvData[T]{
		Batch: c.X.Dim(0), In: c.X.Dim(1), Out: c.Y.Dim(1), Groups: c.Groups,
		Axes: [3]dense.Axis{dense.Unit, dense.Unit, dense.Unit},
	}
	spatial := c.X.Rank() - 2
	for i := range spatial {
		d.Axes[len(d.Axes)-spatial+i] = dense.Axis{
			Input: c.X.Dim(2 + i), Kernel: c.W.Dim(2 + i),
			Stride: c.Stride[i], Padding: c.Padding[i], Dilation: c.Dilation[i],
		}
	}
	// A filter that covers the whole input, as where a generator starts, is a plain product.
	// Its input gradient would otherwise multiply little but padding.
	partial := func(a dense.Axis) bool { return a.Kernel != a.Input || a.Padding > 0 }
	if d.Groups == 1 && !slices.ContainsFunc(d.Axes[:], partial) {
		d.In, d.Axes = c.X.Len()/d.Batch, [3]dense.Axis{dense.Unit, dense.Unit, dense.Unit}
	}
	return d
}

// withRectifier returns d followed by act, which may be off.
func withRectifier[T dense.Float](d *dense.Conv[T], act kernel.Rectifier) convolution {
	if d.ReLU = isReLU(act); act.On() && !d.ReLU {
		return rectifiedConv[T]{d, act}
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
	rectify := vec.For[T]().Map[kernel.Rectify]
	parallel.For(len(c.Y), grain, func(lo, hi int) { rectify(c.Y[lo:hi], c.Y[lo:hi], nil, nil, T(c.act.Slope), T(c.act.Max)) })
	return engine
}
