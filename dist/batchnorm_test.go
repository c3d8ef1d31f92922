package dist

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// TestSyncBatchNorm compares the operation, on shares, with itself on the whole.
func TestSyncBatchNorm(t *testing.T) {
	inGroups(t, []int{3}, func(t *testing.T, g *Group) {
		for i, c := range []normCase{
			{dtype: tensor.Float64, shape: []int{12, 5}, tolerance: 1e-12},
			{dtype: tensor.Float64, shape: []int{12, 5}, cached: true, fused: true, tolerance: 1e-12}, // one value on a rank
			{dtype: tensor.Float64, shape: []int{12, 3, 2, 3}, fused: true, tolerance: 1e-12},
			{dtype: tensor.Float64, shape: []int{12, 3, 2}, perActivation: true, cached: true, tolerance: 1e-12},
			{dtype: tensor.Float64, shape: []int{12, 3, 4}, mean: 1e7, cached: true, tolerance: 1e-7}, // squares would lose 1e-2
			{dtype: tensor.Float32, shape: []int{12, 8, 3, 3}, channelsLast: true, cached: true, fused: true, tolerance: 1e-5},
			{dtype: tensor.BFloat16, shape: []int{12, 8, 3, 3}, channelsLast: true, cached: true, fused: true, tolerance: 0x1p-6},
		} {
			t.Run(fmt.Sprint(i), func(t *testing.T) {
				expect.OK(t, ops.Run(t.Context(), g.dev, func(ctx *ops.Context) error {
					c.check(t, ctx, g, unequally(i, g.Rank(), 3), unequally(i, g.Rank()+1, 3))
					return nil
				}))
			})
		}
		t.Run("untrackable", func(t *testing.T) { testUntrackable(t, g) })
		t.Run("penalty", func(t *testing.T) { testPenalty(t, g) })
	})
}

type normCase struct {
	dtype                                      tensor.DType
	shape                                      []int
	mean, tolerance                            float64
	cached, fused, perActivation, channelsLast bool
}

// run returns y, dx, the residual's gradient, dγ, dβ and the running statistics.
func (n normCase) run(c *ops.Context, g ops.Group, lo, hi int) []*tensor.Tensor {
	random, stats, wide := ops.NewGenerator(1), n.shape[1:2], kernel.Wide(n.dtype)
	if n.perActivation {
		stats = n.shape[1:]
	}
	share := func(mean float64) *tensor.Tensor {
		x := ops.Normal(c, random, n.dtype, mean, 1, n.shape...)
		if n.channelsLast {
			x = ops.ChannelsLast(c, x)
		}
		return x.Slice(0, lo, hi, 1)
	}
	x, dy := share(n.mean), share(0)
	cfg := ops.BatchNormConfig{
		Training: true, Eps: 1e-5, Momentum: 0.1, PerActivation: n.perActivation, Group: g,
		Weight: ops.Normal(c, random, wide, 1, 0.2, stats...), Bias: ops.Normal(c, random, wide, 0, 1, stats...),
		RunningMean: ops.Full(c, wide, 0, stats...), RunningVar: ops.Full(c, wide, 1, stats...),
	}
	if n.fused {
		cfg.Residual, cfg.Activation = share(0), ops.ReLU()
	}
	if n.cached {
		cfg.Cache = new(ops.BNCache)
		defer cfg.Cache.Release()
	}
	y := ops.BatchNorm(c, x, cfg)
	grads := ops.BatchNormBackward(c, x, dy, cfg, ops.WithInputGrads(true, true))
	return []*tensor.Tensor{y, grads.X, grads.Residual, grads.Weight, grads.Bias, cfg.RunningMean, cfg.RunningVar}
}

func (n normCase) check(t *testing.T, c *ops.Context, g *Group, lo, hi int) {
	got, want := n.run(c, g, lo, hi), n.run(c, nil, 0, batchSize)
	for i, name := range []string{"y", "dx", "dresidual", "dγ", "dβ", "the running mean", "the running variance"} {
		switch {
		case i < 3:
			want[i] = want[i].Slice(0, lo, hi, 1)
		case i < 5:
			got[i] = g.AllReduce(c, got[i], Sum)
		}
		values, wanted := tensor.ToSlice[float64](got[i]), tensor.ToSlice[float64](want[i])
		if !slices.EqualFunc(values, wanted, func(v, w float64) bool { return math.Abs(v-w) <= n.tolerance*max(1, math.Abs(w)) }) {
			t.Errorf("%s is %v, want %v", name, values, wanted)
		}
	}
}

// Running statistics survive a NaN on one rank, and a batch that is empty on all.
func testUntrackable(t *testing.T, g *Group) {
	bn := nn.NewBatchNorm(2, nn.WithSync(g), nn.WithMomentum(1))
	expect.OK(t, nn.To(bn, g.dev))
	forward := func(x *tensor.Tensor) error {
		return autograd.Train(t.Context(), g.dev, func(t *autograd.Tape) error { bn.Forward(t, t.Input(x)); return nil })
	}
	x := tensor.FromSlice([][]float32{{1, 1}, {2, float32(math.NaN())}, {6, 1}}[g.Rank()], 1, 2)
	expect.OK(t, forward(x))
	expect.OK(t, forward(x.Slice(0, 0, 0, 1)))
	if err := forward(x.Slice(0, 0, 1-min(g.Rank(), 1), 1)); !testdev.GPU() {
		expect.Error(t, err, "all processes together have one")
	}
	var got []float64
	for _, p := range []*autograd.Param{bn.RunningMean, bn.RunningVar, bn.NumBatchesTracked} {
		got = append(got, tensor.ToSlice[float64](p.Value())...)
	}
	if want := []float64{3, 0, 7, 1, 1}; !slices.EqualFunc(got, want, func(a, b float64) bool { return math.Abs(a-b) < 1e-5 }) {
		t.Errorf("the means, variances and count are %v, want %v", got, want)
	}
	if g.Rank() == 0 { // evaluation needs nobody else
		expect.OK(t, autograd.Infer(t.Context(), g.dev, func(t *autograd.Tape) error { bn.Forward(t, t.Input(x)); return nil }))
	}
}
