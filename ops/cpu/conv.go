package cpu

import (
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
	w := b.widen(c.W)
	defer w.Release()
	n := portions(c)
	return eachPortion(c, n, func(p portion) (engine string) {
		b.viaFloat32(p.of(c.Y), []*tensor.Tensor{p.of(c.X), c.Bias, p.of(c.Addend)}, func(y *tensor.Tensor, in []*tensor.Tensor) {
			forward := *c
			forward.Bias, forward.Addend = in[1], in[2]
			engine = newConvolution(&forward, y, in[0], w, b.filterKeeper(c, n)).Forward(b.lend)
		})
		return engine
	})
}

func (b *backend) ConvInputGrad(c *kernel.Conv) string {
	if d := bfloatConv(c); d != nil {
		return d.InputGrad(b.lend)
	}
	w := b.widen(c.W)
	defer w.Release()
	n := portions(c)
	return eachPortion(c, n, func(p portion) (engine string) {
		b.viaFloat32(p.of(c.X), []*tensor.Tensor{p.of(c.Y)}, func(dx *tensor.Tensor, in []*tensor.Tensor) {
			engine = newConvolution(c, in[0], dx, w, b.filterKeeper(c, n)).InputGrad(b.lend)
		})
		return engine
	})
}

func (b *backend) ConvWeightGrad(c *kernel.Conv) (engine string) {
	if d := bfloatConv(c); d != nil {
		return d.WeightGrad(b.lend)
	}
	b.viaFloat32(c.W, nil, func(sum *tensor.Tensor, _ []*tensor.Tensor) {
		terms := []*tensor.Tensor{sum}
		for range portions(c) - 1 {
			term := b.like(sum, sum.DType())
			defer term.Release()
			terms = append(terms, term)
		}
		engine = eachPortion(c, len(terms), func(p portion) (engine string) {
			b.viaWide([]*tensor.Tensor{p.of(c.Y), p.of(c.X)}, func(in []*tensor.Tensor) {
				engine = newConvolution(c, in[0], in[1], terms[p.number], nil).WeightGrad(b.lend)
			})
			return engine
		})
		for _, term := range terms[1:] {
			b.Map(&kernel.Map{Op: kernel.Add, Out: sum, A: sum, B: term})
		}
	})
	return engine
}

// filterKeeper returns what keeps the packed filter of a call that has so many portions, or nil.
func (b *backend) filterKeeper(c *kernel.Conv, portions int) dense.Keeper {
	if portions > 1 || c.Lean {
		return nil
	}
	return b.keeper(c.W)
}

// A portion is some samples of a batch.
type portion struct{ number, lo, hi int }

// of returns the portion of an image, which may be nil.
func (p portion) of(x *tensor.Tensor) *tensor.Tensor {
	if x == nil || p.hi-p.lo == x.Dim(0) {
		return x
	}
	return x.Slice(0, p.lo, p.hi, 1)
}

// portions returns into how many a batch is cut. In half precision each core widens, convolves and
// rounds a portion of its own, so that the float32 copies never leave its cache.
// A kernel asks once, since GOMAXPROCS may change at any moment.
func portions(c *kernel.Conv) int {
	const (
		cached = 1 << 17 // elements
		reuse  = 16      // times as many as the weights, which each portion packs anew
	)
	if c.X.DType() == kernel.Wide(c.X.DType()) {
		return 1
	}
	n := min(ceilDiv(c.X.Len()+c.Y.Len(), max(cached, reuse*c.W.Len())), c.X.Dim(0))
	if workers := parallel.Workers(); n > workers {
		n -= n % workers
	}
	return n
}

// eachPortion runs n portions, and returns the engine that ran the first.
func eachPortion(c *kernel.Conv, n int, run func(portion) (engine string)) (engine string) {
	parallel.Do(n, parallel.Workers(), func(i, _ int) {
		lo, hi := parallel.Span(c.X.Dim(0), n, i)
		if ran := run(portion{i, lo, hi}); i == 0 {
			engine = ran
		}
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
	d := &dense.Conv[T]{ConvData: convData[T](c, y, x, w), Keep: keep}
	d.Gain, d.Bias, d.Addend, d.ReLU = kernel.Data[T](c.Gain), kernel.Data[T](c.Bias), kernel.Data[T](c.Addend), isReLU(c.Act)
	if c.Act.On() && !d.ReLU {
		return rectifiedConv[T]{d, c.Act}
	}
	return d
}

func convData[T dense.Element](c *kernel.Conv, y, x, w *tensor.Tensor) dense.ConvData[T] {
	d := dense.ConvData[T]{
		Batch: x.Dim(0), In: x.Dim(1), Out: y.Dim(1), Groups: c.Groups,
		Axes: [3]dense.Axis{dense.Unit, dense.Unit, dense.Unit},
		X:    kernel.Data[T](x), W: kernel.Data[T](w), Y: kernel.Data[T](y),
	}
	spatial := x.Rank() - 2
	for i := range spatial {
		d.Axes[len(d.Axes)-spatial+i] = dense.Axis{
			Input: x.Dim(2 + i), Kernel: w.Dim(2 + i),
			Stride: c.Stride[i], Padding: c.Padding[i], Dilation: c.Dilation[i],
		}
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
