package tests_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// coreNorm returns a BatchNorm with no trivial value in it.
func coreNorm(t *testing.T, dev tensor.Device, channels int, opts ...nn.BatchNormOption) *nn.BatchNorm {
	bn := nn.NewBatchNorm(channels, opts...)
	for i, p := range []*autograd.Param{bn.Weight, bn.Bias, bn.RunningMean, bn.RunningVar} {
		at := float64(i)
		nn.Fill(p, func() float64 { at += 0.7; return 1 + 0.5*math.Sin(at) - float64(i%2*(3-i)/2) })
	}
	expect.OK(t, nn.To(bn, dev))
	return bn
}

// coreComposed is BatchNorm + residual from element-wise operations and means, in float64.
func coreComposed(tp *autograd.Tape, bn *nn.BatchNorm, x, z *tensor.Tensor, training bool) *tensor.Tensor {
	shape := []int{1, -1, 1, 1, 1}[:x.Rank()]
	axes := slices.Delete([]int{0, 1, 2, 3, 4}[:x.Rank()], 1, 2)
	channel := func(v *tensor.Tensor) *tensor.Tensor { return tp.Reshape(tp.Cast(v, tensor.Float64), shape...) }
	x = tp.Cast(x, tensor.Float64)
	mean, variance := channel(tp.Param(bn.RunningMean)), channel(tp.Param(bn.RunningVar))
	if training {
		mean = channel(tp.Mean(x, axes...))
		variance = channel(tp.Mean(tp.Square(tp.Sub(x, mean)), axes...))
	}
	y := tp.MulAdd(tp.Div(tp.Sub(x, mean), tp.Sqrt(tp.Shift(variance, bn.Eps))), channel(tp.Param(bn.Weight)), channel(tp.Param(bn.Bias)))
	if z != nil {
		y = tp.Add(y, z)
	}
	return y
}

func TestBatchNormMatchesItsComposition(t *testing.T) {
	dev := testdev.Shared(t)
	tolerances := map[tensor.DType]float64{tensor.Float64: 1e-6, tensor.Float32: 2e-5, tensor.Float16: 2e-3, tensor.BFloat16: 1.5e-2}
	activations := map[string]nn.Module{
		"none": nil, "relu": nn.NewReLU(), "leaky": nn.NewLeakyReLU(0.2), "clamped": nn.NewClampedReLU(1.5), "tanh": nn.Func((*autograd.Tape).Tanh),
	}
	for _, shape := range [][]int{{33, 8}, {5, 3, 7}, {4, 16, 5, 6}, {3, 35, 4, 3}, {2, 8, 3, 2, 5}} {
		for dtype, tol := range tolerances {
			for name, act := range activations {
				for variant := range 4 {
					training, residual := variant&1 == 0, variant&2 == 0
					t.Run(fmt.Sprintf("%v/%v/%s/training=%t/residual=%t", shape, dtype, name, training, residual), func(t *testing.T) {
						bn := coreNorm(t, tensor.Host(), shape[1], nn.WithActivation(act))
						if dtype == tensor.Float64 {
							expect.OK(t, nn.Cast(bn, dtype))
						}
						expect.OK(t, nn.To(bn, dev))
						want, got := coreNormResults(t, dev, bn, shape, dtype, training, residual, true), coreNormResults(t, dev, bn, shape, dtype, training, residual, false)
						for what := range want {
							coreClose(t, what, got[what], want[what], tol)
						}
					})
				}
			}
		}
	}
}

func coreNormResults(t *testing.T, dev tensor.Device, bn *nn.BatchNorm, shape []int, dtype tensor.DType, training, residual, composed bool) map[string][]float64 {
	results := map[string][]float64{}
	if bn.Mode = nn.AlwaysEval; training {
		bn.Mode = nn.AlwaysTrain
	}
	coreTrain(t, dev, func(tp *autograd.Tape) {
		input := func(seed uint64) *tensor.Tensor {
			return ops.ChannelsLast(tp.Ops(), tp.Cast(tp.Input(coreRandom(seed, shape...)), dtype))
		}
		var y, z *tensor.Tensor
		x := tp.Watch(input(1))
		if residual {
			z = tp.Watch(input(2))
		}
		if !composed {
			y = bn.ForwardAdd(tp, x, z)
		} else if y = coreComposed(tp, bn, x, z, training); bn.Activation != nil {
			if _, unfused := bn.Activation.(nn.Func); unfused {
				y = tp.Cast(y, dtype) // a separate operation sees a rounded input
			}
			y = bn.Activation.Forward(tp, y)
		}
		// Two consumers, as in a ResNet.
		g := tp.Backward(tp.Add(tp.Sum(tp.Mul(y, input(3))), tp.Sum(tp.Mul(y, input(4)))))
		results["y"], results["dx"] = coreValues(y), coreValues(g.Input(x))
		results["dγ"], results["dβ"] = coreValues(g.Param(bn.Weight)), coreValues(g.Param(bn.Bias))
		if residual {
			results["dz"] = coreValues(g.Input(z))
		}
	})
	return results
}

func TestBatchNormTakesAnyGradientLayout(t *testing.T) {
	dev := testdev.Shared(t)
	bn := coreNorm(t, dev, 8, nn.WithActivation(nn.NewReLU()))
	gradient := func(arrange func(c *ops.Context, dy *tensor.Tensor) *tensor.Tensor) (all []float64) {
		coreTrain(t, dev, func(tp *autograd.Tape) {
			x := tp.Watch(ops.ChannelsLast(tp.Ops(), tp.Input(coreRandom(1, 4, 8, 3, 5))))
			dy := tp.Input(coreRandom(2, 8, 3, 1)).Expand(4, 8, 3, 5)
			g := tp.Backward(bn.Forward(tp, x), autograd.WithOutputGrad(arrange(tp.Ops(), dy)))
			all = slices.Concat(coreValues(g.Input(x)), coreValues(g.Param(bn.Weight)), coreValues(g.Param(bn.Bias)))
		})
		return all
	}
	want := gradient(ops.ChannelsLast)
	coreClose(t, "row-major", gradient(ops.Contiguous), want, 0)
	coreClose(t, "broadcast", gradient(func(_ *ops.Context, dy *tensor.Tensor) *tensor.Tensor { return dy }), want, 0)
}

func TestBatchNormCalledTwiceBeforeBackward(t *testing.T) {
	dev := testdev.Shared(t)
	gradient := func(trainAfter bool) (all []float64) {
		bn := coreNorm(t, dev, 8, nn.WithMomentum(0.9), nn.WithMode(nn.AlwaysEval), nn.WithActivation(nn.NewReLU()))
		coreTrain(t, dev, func(tp *autograd.Tape) {
			x := tp.Watch(coreRandom(1, 6, 8, 2, 2))
			y := bn.Forward(tp, x)
			if bn.Mode = nn.FollowTape; trainAfter {
				bn.Forward(tp, tp.Affine(x, 5, 3))
			}
			g := tp.Backward(tp.Sum(tp.Square(y)))
			all = slices.Concat(coreValues(g.Input(x)), coreValues(g.Param(bn.Weight)))
		})
		return all
	}
	coreClose(t, "the first call's gradients", gradient(true), gradient(false), 0)
}

func TestOnlyTrainingMovesTheStatistics(t *testing.T) {
	dev := testdev.Shared(t)
	bn, steady := coreNorm(t, dev, 8), coreNorm(t, dev, 8)
	x := coreRandom(1, 6, 8, 2, 2)
	pass := func(bn *nn.BatchNorm, opts ...autograd.Option) {
		coreTrain(t, dev, func(tp *autograd.Tape) { tp.Backward(tp.Sum(bn.Forward(tp, tp.Input(x)))) }, opts...)
	}
	pass(bn)
	coreInfer(t, dev, bn, x)
	pass(bn, autograd.WithEvalMode())
	bn.Mode = nn.AlwaysEval
	pass(bn)
	bn.Mode = nn.AlwaysTrain
	batchwise := coreInfer(t, dev, bn, x)
	bn.Mode = nn.FollowTape
	pass(bn)

	pass(steady)
	pass(steady)
	coreClose(t, "state", coreState(bn), coreState(steady), 0)
	if n := tensor.Item[int](bn.NumBatchesTracked.Value()); n != 2 {
		t.Errorf("%d batches tracked, want 2", n)
	}
	coreClose(t, "pinned to training", batchwise, coreInfer(t, dev, coreNorm(t, dev, 8, nn.WithoutRunningStats()), x), 1e-6)
}

func TestThreeAccumulatedPassesTripleTheGradient(t *testing.T) {
	dev := testdev.Shared(t)
	bn := coreNorm(t, dev, 8, nn.WithActivation(nn.NewReLU()))
	var sum autograd.Accumulator
	var once []float64
	for range 3 {
		coreTrain(t, dev, func(tp *autograd.Tape) {
			g := tp.Backward(tp.Sum(tp.Square(bn.Forward(tp, tp.Input(coreRandom(1, 6, 8, 2, 2))))))
			once = coreValues(tp.Scale(g.Param(bn.Weight), 3))
			sum.Add(g)
		})
	}
	coreTrain(t, dev, func(tp *autograd.Tape) {
		coreClose(t, "dγ", coreValues(sum.Take(tp).Param(bn.Weight)), once, 1e-6)
		if sum.Take(tp).Param(bn.Weight) != nil {
			t.Error("Take left the sums in place")
		}
	})
}

func TestNonFiniteBatchDoesNotPoisonTheStatistics(t *testing.T) {
	dev := testdev.Shared(t)
	for _, bad := range []float64{math.NaN(), math.Inf(1)} {
		bn := coreNorm(t, dev, 8, nn.WithActivation(nn.NewReLU()))
		values := tensor.ToSlice[float32](coreRandom(1, 6, 8))
		values[2] = float32(bad)
		before := coreValues(bn.RunningVar.Value())
		coreTrain(t, dev, func(tp *autograd.Tape) {
			if y := coreValues(bn.Forward(tp, tp.Input(tensor.FromSlice(values, 6, 8)))); !math.IsNaN(y[2]) || math.IsNaN(y[3]) {
				t.Errorf("%g in channel 2 gave %v", bad, y[:8])
			}
		})
		if after := coreValues(bn.RunningVar.Value()); after[2] != before[2] || after[3] == before[3] || slices.ContainsFunc(coreState(bn), math.IsNaN) {
			t.Errorf("%g moved the running variance from %v to %v", bad, before, after)
		}
	}
}

func TestEstimateStats(t *testing.T) {
	dev := testdev.Shared(t)
	bn := coreNorm(t, dev, 1)
	inputs := func(last error) func(func(*tensor.Tensor, error) bool) {
		return func(yield func(*tensor.Tensor, error) bool) {
			_ = yield(tensor.FromSlice([]float32{0, 2}, 2, 1), nil) && yield(tensor.FromSlice([]float32{3, 7}, 2, 1), last)
		}
	}
	before, broken := coreState(bn), errors.New("broken")
	if err := nn.EstimateStats(context.Background(), dev, bn, inputs(broken)); !errors.Is(err, broken) {
		t.Errorf("got %v", err)
	}
	coreClose(t, "state after an error", coreState(bn), before, 0)
	expect.OK(t, nn.EstimateStats(context.Background(), dev, bn, inputs(nil)))
	coreClose(t, "mean, variance and count", coreState(bn)[2:], []float64{(1 + 5) / 2, (2 + 8) / 2, 2}, 1e-6)
	if bn.Cumulative {
		t.Error("the layer was left cumulative")
	}
}

// coreFoldable has pairs that fold in each way, and one that must not.
type coreFoldable struct {
	Stem, Head         *nn.Sequential
	Branch, Shared     *nn.Conv2d
	BranchBN, SharedBN *nn.BatchNorm
}

func (m *coreFoldable) Forward(tp *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	x = m.Stem.Forward(tp, x)
	x = m.BranchBN.ForwardAdd(tp, m.Branch.Forward(tp, x), x)
	x = m.Shared.Forward(tp, x)
	return m.Head.Forward(tp, tp.Add(m.SharedBN.Forward(tp, x), x))
}

func TestFoldKeepsTheResults(t *testing.T) {
	dev := testdev.Shared(t)
	model := &coreFoldable{
		Stem:   nn.NewSequential(nn.NewConv2d(3, 8, 3, nn.WithPadding(1), nn.WithoutBias()), coreNorm(t, dev, 8), nn.NewReLU()),
		Branch: nn.NewConv2d(8, 8, 1, nn.WithGroups(2)), BranchBN: coreNorm(t, dev, 8, nn.WithActivation(nn.NewReLU())),
		Shared: nn.NewConv2d(8, 8, 1), SharedBN: coreNorm(t, dev, 8),
		Head: nn.NewSequential(nn.NewFlatten(), nn.NewLinear(8*8*8, 6), coreNorm(t, dev, 6, nn.WithoutAffine()), nn.NewLeakyReLU(0.1)),
	}
	expect.OK(t, nn.To(model, dev))
	x, _ := coreBatch(1, 8)
	want := coreInfer(t, dev, model, x)
	for _, pairs := range []int{3, 0} {
		if n, err := nn.Fold(context.Background(), dev, model, x); n != pairs || err != nil {
			t.Errorf("folded %d pairs, want %d: %v", n, pairs, err)
		}
		coreClose(t, "scores", coreInfer(t, dev, model, x), want, 1e-5)
	}
	coreRefused(t, coreTry(dev, func(tp *autograd.Tape) { model.Forward(tp, tp.Input(x)) }), tensor.ErrInvalid, "stem.1", "folded")
}
