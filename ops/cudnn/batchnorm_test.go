package cudnn

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

var (
	plainReLU   = kernel.Rectifier{Max: math.Inf(1)}
	leakyReLU   = kernel.Rectifier{Slope: 0.1, Max: math.Inf(1)}
	clampedReLU = kernel.Rectifier{Max: 1.5}

	nchw, nhwc, chwn = layout.RowMajor, layout.ChannelsLast(4), layout.Order{1, 2, 3, 0}
)

// onEachEngine runs a test with each engine forced in turn.
func onEachEngine(t *testing.T, test func(t *testing.T, dev *Device, engine Engine)) {
	t.Helper()
	for _, engine := range []Engine{EngineGraph, EngineClassic, EngineSpool} {
		t.Run(string(engine), func(t *testing.T) { test(t, openGPU(t, WithEngine(engine)), engine) })
	}
}

// A normCase is a forward and a backward.
type normCase struct {
	dtype                  tensor.DType
	order                  layout.Order
	shape                  []int
	act                    kernel.Rectifier
	residual, second, eval bool
	bare                   bool                      // no scale or bias
	value                  func(z float64) float64   // makes x from normal values
	change                 func(f *kernel.BatchNorm) // has the last word on the forward
}

func (c normCase) String() string {
	return fmt.Sprintf("%v%v in order %d, act %v, residual %t, second %t, eval %t", c.dtype, c.shape, c.order[:len(c.shape)], c.act, c.residual, c.second, c.eval)
}

// over describes BatchNorm in training on x.
func (b *bench) over(x *tensor.Tensor) *kernel.BatchNorm {
	channels, wide := x.Dim(1), kernel.Wide(x.DType())
	inner := x.Strides()[1]
	if channels == 1 && x.Rank() == 2 {
		inner = 1
	}
	perChannel := func(centre float64) *tensor.Tensor {
		return b.of(wide, layout.RowMajor, []int{channels}, func(int) float64 { return centre + b.rng.Float64() - 0.5 })
	}
	f := &kernel.BatchNorm{
		Norm: kernel.Norm{
			Outer: x.Len() / channels / inner, Channels: channels, Inner: inner, X: x, Scale: perChannel(1), Bias: perChannel(0),
			Eps: 1e-5, Training: true,
		},
		Y: b.like(x), RunningMean: perChannel(0), RunningVar: perChannel(1), Count: b.full(tensor.Int64, 3), Momentum: 0.3,
	}
	f.Mean, f.InvStd = b.like(f.Scale), b.like(f.Scale)
	return f
}

// adjoint describes the backward of f.
func (b *bench) adjoint(f *kernel.BatchNorm, dy *tensor.Tensor) *kernel.BatchNormGrad {
	g := &kernel.BatchNormGrad{Norm: f.Norm, DY: dy, DX: b.like(f.X), DScale: b.like(f.Mean), DBias: b.like(f.Mean)}
	if g.Residual = nil; f.Residual != nil {
		g.DResidual = b.like(f.X)
	}
	return g
}

func (c normCase) forward(b *bench) *kernel.BatchNorm {
	f := b.over(b.of(c.dtype, c.order, c.shape, func(int) float64 {
		if c.value != nil {
			return c.value(b.rng.NormFloat64())
		}
		return 1 + 2*b.rng.NormFloat64()
	}))
	f.Act, f.Training = c.act, !c.eval
	if c.residual {
		f.Residual = b.random(c.dtype, c.order, c.shape...)
	}
	if c.bare {
		f.Scale, f.Bias = nil, nil
	}
	if c.change != nil {
		c.change(f)
	}
	if c.residual && c.act.On() || c.act == plainReLU && !c.eval {
		f.Mask = b.blank(tensor.Uint8, layout.RowMajor, 4*ceilDiv(f.X.Len(), 32))
	}
	return f
}

// run also returns the engines of the two passes.
func (c normCase) run(b *bench) (results, [2]Engine) {
	f := c.forward(b)
	first := b.BatchNorm(f)
	g := b.adjoint(f, b.random(c.dtype, c.order, c.shape...))
	if c.second {
		// Their sum is exact, so an engine may round it before it works out dx.
		for _, dy := range []**tensor.Tensor{&g.DY, &g.DY2} {
			*dy = b.of(c.dtype, c.order, c.shape, func(int) float64 { return math.Round(16*b.rng.NormFloat64()) / 16 })
		}
	}
	engines := [2]Engine{Engine(first), Engine(b.BatchNormGrad(g))}
	return results{
		"y": f.Y, "mean": f.Mean, "invstd": f.InvStd, "running mean": f.RunningMean, "running var": f.RunningVar, "count": f.Count,
		"dx": g.DX, "dresidual": g.DResidual, "dscale": g.DScale, "dbias": g.DBias,
	}, engines
}

func (c normCase) check(t *testing.T, dev *Device, tol float64) (engines [2]Engine) {
	t.Helper()
	agreeWithin(t, dev, c.String(), tol, func(b *bench) (r results) {
		r, engines = c.run(b)
		return r
	})
	return engines
}

func TestBatchNormFusions(t *testing.T) {
	onEachEngine(t, func(t *testing.T, dev *Device, engine Engine) {
		for _, dtype := range floatTypes {
			for _, c := range []normCase{
				{}, {bare: true}, {eval: true},
				{act: plainReLU}, {act: plainReLU, residual: true}, {act: plainReLU, residual: true, second: true},
				{act: plainReLU, second: true}, {act: plainReLU, residual: true, eval: true},
				{act: leakyReLU, residual: true}, {act: clampedReLU}, {residual: true},
			} {
				c.dtype, c.order, c.shape = dtype, nhwc, []int{6, 24, 13, 11}
				want := [2]Engine{EngineSpool, EngineSpool}
				plain := !c.act.On() && !c.residual
				if engine == EngineClassic && plain || engine == EngineGraph && (plain || c.act == plainReLU && !c.eval) {
					want = [2]Engine{engine, engine}
					if c.eval || dtype == tensor.Float64 && plain {
						want = [2]Engine{EngineClassic, EngineClassic}
					} else if dtype == tensor.Float64 {
						want = [2]Engine{EngineSpool, EngineSpool}
					}
				}
				if c.eval || c.second {
					want[1] = EngineSpool
				}
				if got := c.check(t, dev, 0); got != want {
					t.Errorf("%v ran on %v, want %v", c, got, want)
				}
			}
		}
	})
}

func TestBatchNormLayouts(t *testing.T) {
	onEachEngine(t, func(t *testing.T, dev *Device, engine Engine) {
		for _, shape := range [][]int{{2, 1, 1, 3}, {3, 35, 7, 7}, {4, 6, 50, 40}, {16, 72, 20, 16}, {3, 2056, 1, 2}} {
			for _, order := range []layout.Order{nchw, nhwc, chwn} {
				for _, dtype := range []tensor.DType{tensor.Float16, tensor.Float32} {
					c := normCase{dtype: dtype, order: order, shape: shape}
					c.check(t, dev, 0)
					if engine == EngineSpool {
						c.act, c.residual, c.second = plainReLU, true, true
						c.check(t, dev, 0)
					}
				}
			}
		}
	})
}

// In float32 cuDNN takes any multiple of 4 channels, but a mask only works with 8.
func TestBatchNormMasksOfHalfAByte(t *testing.T) {
	dev := openGPU(t, WithEngine(EngineGraph))
	for _, channels := range []int{4, 8, 12} {
		for _, c := range []normCase{{}, {act: plainReLU}, {act: plainReLU, residual: true}} {
			c.dtype, c.order, c.shape = tensor.Float32, nhwc, []int{2, channels, 5, 6}
			want := EngineGraph
			if c.act.On() && channels != 8 {
				want = EngineSpool
			}
			if got := c.check(t, dev, 0); got != [2]Engine{want, want} {
				t.Errorf("%v ran on %v, want %v", c, got, want)
			}
		}
	}
}

// These are the calls that only Spool's kernels take.
func TestBatchNormParts(t *testing.T) {
	dev := openGPU(t)
	for _, order := range []layout.Order{nchw, nhwc} {
		c := normCase{dtype: tensor.BFloat16, order: order, shape: []int{8, 16, 24, 20}, act: leakyReLU, residual: true}
		agree(t, dev, c.String(), func(b *bench) results {
			f := c.forward(b)
			f.Y, f.Mask, f.Variance = nil, nil, b.like(f.Mean)
			b.BatchNorm(f)
			r := results{"mean": f.Mean, "variance": f.Variance, "running var": f.RunningVar}

			// No mask: the activation is recomputed, from the residual too.
			g := b.adjoint(f, b.random(c.dtype, order, c.shape...))
			g.Residual = f.Residual
			sums := *g
			sums.DX, sums.DResidual = nil, nil
			b.BatchNormGrad(&sums)
			g.Total = b.full(tensor.Float32, 12345)
			b.BatchNormGrad(g)
			r["dx"], r["dresidual"], r["dscale"], r["dbias"] = g.DX, g.DResidual, g.DScale, g.DBias
			return r
		})
	}
	agree(t, dev, "unaligned", func(b *bench) results {
		f := b.over(b.random(tensor.Float32, layout.RowMajor, 801).Slice(0, 1, 801, 1).Reshape(50, 16))
		b.BatchNorm(f)
		return results{"y": f.Y}
	})
}

func TestBatchNormRepeatsItsBits(t *testing.T) {
	dev := openGPU(t, WithDeterminism(), WithEngine(EngineSpool))
	c := normCase{dtype: tensor.Float32, order: nhwc, shape: []int{32, 64, 28, 28}, act: plainReLU}
	var first results
	for range 3 {
		b := newBench(dev)
		t.Cleanup(b.release)
		r, _ := c.run(b)
		if first == nil {
			first = r
		}
		for name, x := range r {
			if x != nil && !slices.Equal(tensor.ToBytes(x), tensor.ToBytes(first[name])) {
				t.Errorf("%s differs between runs", name)
			}
		}
	}
}
