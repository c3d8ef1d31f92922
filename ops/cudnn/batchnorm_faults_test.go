package cudnn

import (
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/spoolml/spool/internal/cuda/diskcache"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

// This file holds faults that users reported against other frameworks.

func TestBatchNormHardValues(t *testing.T) {
	onEachEngine(t, func(t *testing.T, dev *Device, _ Engine) {
		for name, c := range map[string]struct {
			normCase
			tol float64
		}{
			// Float32 holds such a mean to 0.001 of the spread.
			"large mean":   {normCase{dtype: tensor.Float32, value: func(z float64) float64 { return 1e4 + z }}, 5e-3},
			"huge values":  {normCase{dtype: tensor.Float32, value: func(z float64) float64 { return 1e6 * z }}, 1e-4},
			"near 6e4":     {normCase{dtype: tensor.Float16, value: func(z float64) float64 { return 6e4 + 500*z }}, 2e-4},
			"either sign":  {normCase{dtype: tensor.Float16, value: func(z float64) float64 { return math.Copysign(6e4, z) }}, 2e-4},
			"rare outlier": {normCase{dtype: tensor.Float32, value: func(z float64) float64 { return z + 1e4*math.Floor(math.Abs(z)/3.5) }}, 1e-4},
			"tiny eps": {normCase{
				dtype: tensor.Float32, value: func(z float64) float64 { return 1e-4 * z }, change: func(f *kernel.BatchNorm) { f.Eps = 1e-9 },
			}, 1e-4},
			"no eps":      {normCase{dtype: tensor.Float32, change: func(f *kernel.BatchNorm) { f.Eps = 0 }}, 0},
			"no momentum": {normCase{dtype: tensor.Float32, change: func(f *kernel.BatchNorm) { f.Momentum = 0 }}, 0},
		} {
			t.Run(name, func(t *testing.T) {
				for _, c.order = range []layout.Order{nhwc, nchw} {
					c.shape = []int{16, 8, 18, 18}
					c.check(t, dev, c.tol)
				}
			})
		}
	})
}

func TestBatchNormConstantChannels(t *testing.T) {
	onEachEngine(t, func(t *testing.T, dev *Device, engine Engine) {
		for _, order := range []layout.Order{nhwc, nchw} {
			c := normCase{dtype: tensor.Float32, order: order, shape: []int{16, 8, 18, 18}, value: func(float64) float64 { return 1.7 }}
			agreeWithin(t, dev, c.String(), 1e-3, func(b *bench) results {
				r, _ := c.run(b)
				if engine != EngineSpool {
					// cuDNN's mean is off in its last place, so its dscale is not 0 but
					// that error times dbias/√ε.
					delete(r, "dscale")
				}
				return r
			})
		}
	})
}

func TestBatchNormLongBatches(t *testing.T) {
	if testing.Short() {
		t.Skip("the tensors are large")
	}
	onEachEngine(t, func(t *testing.T, dev *Device, _ Engine) {
		for _, shape := range [][]int{{140_000, 1}, {1_000_000, 2}, {65_536, 8}, {900_000, 4}} {
			for _, eval := range []bool{false, true} {
				normCase{dtype: tensor.Float32, order: layout.RowMajor, shape: shape, eval: eval}.check(t, dev, 1e-4)
			}
		}
	})
}

func TestBatchNormSurvivesABadBatch(t *testing.T) {
	onEachEngine(t, func(t *testing.T, dev *Device, _ Engine) {
		for _, c := range []normCase{{}, {act: plainReLU}, {act: plainReLU, residual: true}} {
			for _, c.dtype = range []tensor.DType{tensor.Float32, tensor.Float16} {
				c.order, c.shape = nhwc, []int{4, 8, 9, 9}
				b := newBench(dev)
				f := c.forward(b)
				mean, variance := tensor.ToSlice[float64](f.RunningMean), tensor.ToSlice[float64](f.RunningVar)
				bad := []float64{math.NaN(), math.Inf(1), math.Inf(-1)} // in the first three channels
				for channel, v := range bad {
					b.Map(&kernel.Map{Op: kernel.Fill, Out: f.X.Strided(8*(17+channel)+channel, []int{1}, []int{1}), P: v})
				}
				b.BatchNorm(f)
				g := b.adjoint(f, b.random(c.dtype, c.order, c.shape...))
				b.BatchNormGrad(g)

				newMean, newVariance := tensor.ToSlice[float64](f.RunningMean), tensor.ToSlice[float64](f.RunningVar)
				for channel := range 8 {
					spoilt := channel < len(bad)
					for name, x := range (results{"y": f.Y, "dx": g.DX}) {
						if shows := slices.ContainsFunc(tensor.ToSlice[float64](x.Select(1, channel)), math.IsNaN); shows != spoilt {
							t.Errorf("%v: channel %d of %s has a NaN: %v", c, channel, name, shows)
						}
					}
					if kept := newMean[channel] == mean[channel] && newVariance[channel] == variance[channel]; kept != spoilt {
						t.Errorf("%v: channel %d now has running statistics %v and %v", c, channel, newMean[channel], newVariance[channel])
					}
				}
				b.release()
			}
		}
	})
}

func TestBatchNormCumulativeAverageReplays(t *testing.T) {
	onEachEngine(t, func(t *testing.T, dev *Device, _ Engine) {
		c := normCase{dtype: tensor.Float32, order: nhwc, shape: []int{40, 328, 3, 3}, change: func(f *kernel.BatchNorm) { f.Cumulative = true }}
		agree(t, dev, c.String(), func(b *bench) results {
			f := c.forward(b)
			g := b.adjoint(f, b.random(c.dtype, c.order, c.shape...))
			step := func(on kernel.Backend) {
				on.Map(&kernel.Map{Op: kernel.Affine, Out: f.X, A: f.X, P: 1.5, Q: 1})
				on.BatchNorm(f)
				on.BatchNormGrad(g)
			}
			again := func() { step(b) }
			again()
			if capturer, ok := b.Backend.(kernel.Capturer); ok {
				graph := capturer.Capture(step)
				defer graph.Release()
				again = graph.Launch
			}
			for range 4 {
				again()
			}
			return results{"running mean": f.RunningMean, "running var": f.RunningVar, "count": f.Count, "dx": g.DX}
		})
	})
}

func TestTuningLeavesRunningStatisticsAlone(t *testing.T) {
	t.Setenv(diskcache.DirVariable, t.TempDir())
	dev := openGPU(t, WithTuning(time.Second))
	for _, c := range []normCase{{}, {eval: true}, {act: plainReLU}, {act: plainReLU, residual: true}} {
		c.dtype, c.order, c.shape = tensor.BFloat16, nhwc, []int{8, 32, 14, 14}
		c.check(t, dev, 0)
	}
}

// Tensors too large for the host repeat a small one along an axis. That changes no
// statistic, so each repeat must get the small one's results.
func TestBatchNormHugeTensors(t *testing.T) {
	if testing.Short() {
		t.Skip("the tensors are large")
	}
	onEachEngine(t, func(t *testing.T, dev *Device, _ Engine) {
		for _, h := range []struct {
			normCase
			repeats int
			tol     float64
		}{
			{normCase{dtype: tensor.Float32, order: nchw, shape: []int{1, 64, 1, 1024}}, 2048, 1e-4}, // as 1×64×128×128×128
			{normCase{dtype: tensor.Float32, order: nhwc, shape: []int{1, 64, 1, 1024}}, 2048, 1e-4},
			{normCase{dtype: tensor.BFloat16, order: nchw, shape: []int{2, 8, 1, 1024}}, 1<<17 + 3, 2e-4},
			{normCase{dtype: tensor.BFloat16, order: nhwc, shape: []int{2, 8, 1, 1024}, act: plainReLU, residual: true}, 1<<17 + 3, 2e-4},
		} {
			if need := int64(8 * layout.Len(h.shape) * h.repeats * h.dtype.Size()); need > dev.b.info.Memory {
				t.Logf("%v × %d is left out: it needs %d bytes", h.normCase, h.repeats, need)
				continue
			}
			agreeWithin(t, dev, fmt.Sprint(h.normCase, " × ", h.repeats), h.tol, func(b *bench) results {
				repeats := h.repeats
				if b.Device() != tensor.Device(dev) {
					repeats = 1
				}
				return h.repeated(b, repeats)
			})
		}
	})
}

// repeated runs the case repeated along axis 2, and returns the extremes over the repeats.
func (c normCase) repeated(b *bench, repeats int) results {
	shape := slices.Clone(c.shape)
	shape[2] = repeats
	grow := func(x *tensor.Tensor) *tensor.Tensor {
		if x == nil {
			return nil
		}
		big := b.blank(c.dtype, c.order, shape...)
		b.Map(&kernel.Map{Op: kernel.Copy, Out: big, A: x.Expand(shape...)})
		return big
	}
	f := c.forward(b)
	f.X, f.Residual, f.Y = grow(f.X), grow(f.Residual), grow(f.Y)
	if f.Mask != nil {
		f.Mask = b.blank(tensor.Uint8, layout.RowMajor, 4*ceilDiv(f.X.Len(), 32))
	}
	f.Inner = f.X.Strides()[1]
	f.Outer = f.X.Len() / f.Channels / f.Inner
	b.BatchNorm(f)
	g := b.adjoint(f, grow(b.random(c.dtype, c.order, c.shape...)))
	b.BatchNormGrad(g)
	b.Map(&kernel.Map{Op: kernel.Affine, Out: g.DScale, A: g.DScale, P: 1 / float64(repeats)})

	r := results{"mean": f.Mean, "invstd": f.InvStd, "dscale": g.DScale}
	for name, x := range (results{"y": f.Y, "dx": g.DX}) {
		for _, op := range []kernel.ReduceOp{kernel.Largest, kernel.Smallest} {
			out := b.blank(c.dtype, c.order, c.shape...)
			b.Reduce(&kernel.Reduce{Op: op, Out: out, X: x})
			r[fmt.Sprint(name, " extreme ", op)] = out
		}
	}
	return r
}
