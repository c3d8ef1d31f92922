package tests_test

import (
	"context"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

func coreOps(t *testing.T, dev tensor.Device, f func(c *ops.Context)) {
	t.Helper()
	expect.OK(t, ops.Run(context.Background(), dev, func(c *ops.Context) error { f(c); return nil }))
}

func coreNormConfig(c *ops.Context, stats ...int) ops.BatchNormConfig {
	input := func(seed uint64) *tensor.Tensor { return c.Input(coreRandom(seed, stats...)) }
	return ops.BatchNormConfig{
		Training: true, Eps: 1e-5, Weight: input(1), Bias: input(2), RunningMean: input(3), RunningVar: ops.Exp(c, input(4)),
	}
}

func coreGrads(g ops.BatchNormGrads) []float64 {
	all := slices.Concat(coreValues(g.X), coreValues(g.Weight), coreValues(g.Bias))
	if g.Residual != nil {
		all = append(all, coreValues(g.Residual)...)
	}
	return all
}

// coreLayouts lists, for each layout, the axes in memory order and the inverse.
var coreLayouts = map[string][2][]int{
	"NCHW": {{0, 1, 2, 3}, {0, 1, 2, 3}}, "NHWC": {{0, 2, 3, 1}, {0, 3, 1, 2}}, "CHWN": {{1, 2, 3, 0}, {3, 0, 1, 2}},
}

func TestBatchNormBackwardWithAndWithoutCache(t *testing.T) {
	for _, act := range []ops.Rectifier{{}, ops.ReLU(), ops.ClampedReLU(1), ops.LeakyReLU(0.1)} {
		for variant := range 4 {
			var first []float64
			for name, layout := range coreLayouts {
				coreOps(t, testdev.Shared(t), func(c *ops.Context) {
					input := func(seed uint64) *tensor.Tensor {
						return ops.Contiguous(c, c.Input(coreRandom(seed, 6, 8, 3, 5)).Permute(layout[0]...)).Permute(layout[1]...)
					}
					x, dy, cfg := input(5), input(6), coreNormConfig(c, 8)
					if cfg.Training, cfg.Activation, cfg.Momentum = variant&1 == 0, act, 0.5; variant&2 == 0 {
						cfg.Residual = input(7)
					}
					what, stats := fmt.Sprint(name, act, variant), coreValues(cfg.RunningVar)
					recomputed := coreGrads(ops.BatchNormBackward(c, x, dy, cfg))
					coreClose(t, what+": running variance after a backward", coreValues(cfg.RunningVar), stats, 0)

					cfg.Cache = new(ops.BNCache)
					defer cfg.Cache.Release()
					if y := ops.BatchNorm(c, x, cfg); !slices.Equal(y.Strides(), x.Strides()) {
						t.Errorf("%s: y has strides %v, and x %v", what, y.Strides(), x.Strides())
					}
					coreClose(t, what+": cached", coreGrads(ops.BatchNormBackward(c, x, dy, cfg)), recomputed, 1e-5)
					coreClose(t, what+": x laid out anew", coreGrads(ops.BatchNormBackward(c, ops.Contiguous(c, x), dy, cfg)), recomputed, 1e-5)
					if first == nil {
						first = recomputed
					}
					coreClose(t, what+": against another layout", recomputed, first, 1e-5)
				})
			}
		}
	}
}

func TestBNCacheHoldsTheStatistics(t *testing.T) {
	var cache ops.BNCache
	defer cache.Release()
	coreOps(t, testdev.Shared(t), func(c *ops.Context) {
		ops.BatchNorm(c, c.Input(tensor.FromSlice([]float32{1, 10, 5, 30}, 2, 2)), ops.BatchNormConfig{Training: true, Eps: 5, Cache: &cache})
	})
	coreClose(t, "mean", coreValues(cache.Mean), []float64{3, 20}, 1e-6)
	coreClose(t, "variance", coreValues(cache.Variance), []float64{4, 100}, 1e-6)
	coreClose(t, "inverse standard deviation", coreValues(cache.InvStd), []float64{1.0 / 3, 1 / math.Sqrt(105)}, 1e-6)
	if cache.Engine == "" {
		t.Error("no engine is named")
	}
}

func TestBatchNormBlends(t *testing.T) {
	for _, pair := range [][2]float64{{1, 0}, {2, 0}, {0.5, -3}} {
		coreOps(t, testdev.Shared(t), func(c *ops.Context) {
			x, dy, cfg := c.Input(coreRandom(5, 6, 8, 3)), c.Input(coreRandom(6, 6, 8, 3)), coreNormConfig(c, 8)
			blend := func(result *tensor.Tensor, alpha, beta float64) (*ops.Blend, func()) {
				old, want := 7.0, coreValues(ops.Affine(c, result, alpha, 7*beta))
				if beta == 0 {
					old = math.NaN() // must not be read
				}
				into := ops.Full(c, tensor.Float32, old, result.Shape()...)
				return &ops.Blend{Into: into, Alpha: alpha, Beta: beta}, func() { coreClose(t, fmt.Sprint(alpha, beta), coreValues(into), want, 1e-6) }
			}
			y, g := ops.BatchNorm(c, x, cfg), ops.BatchNormBackward(c, x, dy, cfg)
			var checks [4]func()
			cfg.Output, checks[0] = blend(y, pair[0], pair[1])
			ops.BatchNorm(c, x, cfg)
			cfg.Output, checks[1] = blend(g.X, pair[0], pair[1])
			cfg.WeightGrad, checks[2] = blend(g.Weight, pair[1], pair[0])
			cfg.BiasGrad, checks[3] = blend(g.Bias, pair[0], pair[1])
			ops.BatchNormBackward(c, x, dy, cfg)
			for _, check := range checks {
				check()
			}
			inPlace := ops.Clone(c, x)
			cfg.Output = &ops.Blend{Into: inPlace, Alpha: 1}
			ops.BatchNorm(c, inPlace, cfg)
			coreClose(t, "in place", coreValues(inPlace), coreValues(y), 1e-6)
		})
	}
}

func TestBatchNormPerActivation(t *testing.T) {
	coreOps(t, testdev.Shared(t), func(c *ops.Context) {
		x, dy := ops.ChannelsLast(c, c.Input(coreRandom(5, 6, 4, 3, 2))), c.Input(coreRandom(6, 6, 4, 3, 2))
		each, flat := coreNormConfig(c, 4, 3, 2), coreNormConfig(c, 24)
		each.PerActivation, each.Momentum, flat.Momentum = true, 0.1, 0.1
		each.RunningMean, flat.RunningMean = ops.ChannelsLast(c, each.RunningMean), ops.Clone(c, flat.RunningMean)
		flatX, flatDY := ops.Reshape(c, x, 6, 24), ops.Reshape(c, dy, 6, 24)
		coreClose(t, "y", coreValues(ops.BatchNorm(c, x, each)), coreValues(ops.BatchNorm(c, flatX, flat)), 1e-6)
		coreClose(t, "running mean", coreValues(each.RunningMean), coreValues(flat.RunningMean), 1e-6)
		coreClose(t, "gradients", coreGrads(ops.BatchNormBackward(c, x, dy, each)), coreGrads(ops.BatchNormBackward(c, flatX, flatDY, flat)), 1e-6)
	})
}

func TestBatchNormPlanNeedsNoActivationSizedTemporary(t *testing.T) {
	dev := testdev.Open(t)
	for _, act := range []ops.Rectifier{ops.ReLU(), ops.ClampedReLU(1), ops.LeakyReLU(0.1)} {
		coreOps(t, dev, func(c *ops.Context) {
			input := func(seed uint64) *tensor.Tensor {
				return ops.ChannelsLast(c, c.Input(coreRandom(seed, 16, 16, 32, 32)))
			}
			cfg, dy := coreNormConfig(c, 16), input(9)
			cfg.Activation = act
			plan := ops.NewBatchNormPlan(c, dy, cfg)
			defer plan.Release()
			for seed := range uint64(2) {
				x := input(seed)
				dev.ResetPeak()
				before := dev.Memory().Live
				got := plan.Run(c, x, dy)
				if extra := dev.Memory().Peak - before; extra > int64(x.Len()) {
					t.Errorf("a run took %d bytes, over a quarter of an activation", extra)
				}
				cached := cfg
				cached.Cache = new(ops.BNCache)
				ops.BatchNorm(c, x, cached)
				coreClose(t, "gradients", coreGrads(got), coreGrads(ops.BatchNormBackward(c, x, dy, cached)), 1e-5)
				cached.Cache.Release()
			}
		})
	}
}

// A GPU's own kernels take row-major input. They need no mask for a plain ReLU, and making one costs a launch.
func TestRowMajorReLUKeepsNoMask(t *testing.T) {
	expect.OK(t, ops.Run(t.Context(), testdev.Shared(t), func(c *ops.Context) error {
		var cache ops.BNCache
		defer cache.Release()
		x := ops.Normal(c, ops.NewGenerator(1), tensor.Float32, 0, 1, 4, 16, 5, 5)
		if ops.BatchNorm(c, x, ops.BatchNormConfig{Training: true, Activation: ops.ReLU(), Cache: &cache}); cache.Mask != nil {
			t.Errorf("there is a mask of %d bytes", cache.Mask.Len())
		}
		return nil
	}))
}
