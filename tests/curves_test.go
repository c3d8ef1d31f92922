package tests_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/ops/cpu"
	"github.com/spoolml/spool/tensor"
)

func TestBatchNormTakesAnyActivation(t *testing.T) {
	type activation = func(tp *autograd.Tape, v *tensor.Tensor) *tensor.Tensor
	dev := testdev.Shared(t)
	for name, c := range map[string]struct {
		f     activation
		taken bool
	}{
		"SiLU":       {(*autograd.Tape).SiLU, true},
		"hard-swish": {(*autograd.Tape).HardSwish, true},
		"GELU":       {(*autograd.Tape).GELU, true},
		"Mish":       {(*autograd.Tape).Mish, true},
		"Tanh":       {(*autograd.Tape).Tanh, true},
		"ReLU":       {(*autograd.Tape).ReLU, true},
		"ReLU6": {func(tp *autograd.Tape, v *tensor.Tensor) *tensor.Tensor {
			return tp.Rectify(tp.Scale(v, 4), ops.ClampedReLU(6))
		}, true},
		"by hand": {func(tp *autograd.Tape, v *tensor.Tensor) *tensor.Tensor {
			return tp.Mul(v, tp.Sigmoid(tp.Scale(v, 1.702)))
		}, true},
		"gated": {func(tp *autograd.Tape, v *tensor.Tensor) *tensor.Tensor {
			z := tp.SiLU(v)
			return tp.Mul(z, tp.Sigmoid(tp.Reshape(tp.Mean(z, 2, 3), z.Dim(0), z.Dim(1), 1, 1)))
		}, true},
		"input used again": {func(tp *autograd.Tape, v *tensor.Tensor) *tensor.Tensor { return tp.Add(tp.SiLU(v), tp.Flip(v, 2)) }, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for _, training := range []bool{true, false} {
				for dtype, tol := range map[tensor.DType]float64{tensor.Float32: 2e-5, tensor.BFloat16: 1e-2} {
					reference := tensor.Float32
					if !testdev.GPU() { // a CPU gives the very bits of eager calls
						reference, tol = dtype, 0
					}
					bn := coreNorm(t, dev, 24, nn.WithMode(map[bool]nn.Mode{true: nn.AlwaysTrain, false: nn.AlwaysEval}[training]))
					step := func(dtype tensor.DType) autograd.StepFunc {
						return func(tp *autograd.Tape, in []*tensor.Tensor) ([]*tensor.Tensor, error) {
							// Both types see the same values.
							arrive := func(x *tensor.Tensor) *tensor.Tensor {
								return ops.ChannelsLast(tp.Ops(), tp.Cast(tp.Cast(x, tensor.BFloat16), dtype))
							}
							x := tp.Watch(arrive(in[0]))
							y := c.f(tp, bn.Forward(tp, x))
							g := tp.Backward(y, autograd.WithOutputGrad(arrive(in[1])))
							return []*tensor.Tensor{y, g.Input(x), g.Param(bn.Weight), g.Param(bn.Bias)}, nil
						}
					}
					x, dy := coreRandom(1, 6, 24, 9, 7), coreRandom(2, 6, 24, 9, 7)
					var listing strings.Builder
					compiled := autograd.Compile(dev, step(dtype), autograd.WithListing(&listing))
					got, err := compiled.Run(t.Context(), x, dy)
					expect.OK(t, err)
					coreTrain(t, dev, func(tp *autograd.Tape) {
						want, _ := step(reference)(tp, []*tensor.Tensor{tp.Input(x), tp.Input(dy)})
						for i, what := range []string{"y", "dx", "dγ", "dβ"} {
							coreClose(t, dtype.String()+" "+what, coreValues(got[i]), coreValues(want[i]), tol)
							got[i].Release()
						}
					})
					compiled.Release()

					_, after, _ := strings.Cut(listing.String(), "after curves")
					after, _, _ = strings.Cut(after, "after ")
					if taken := strings.Count(after, "BatchNorm{") + strings.Count(after, "BatchNormGrad{"); (taken == 2) != c.taken {
						t.Errorf("%v: %d kernels took a curve:\n%s", dtype, taken, after)
					}
				}
			}
		})
	}
}

func TestBatchNormTakesAResidualWrittenByHand(t *testing.T) {
	dev := testdev.Shared(t)
	for name, c := range map[string]struct {
		shape []int
		mode  nn.Mode
		shift float64
	}{
		"images":               {[]int{6, 24, 9, 7}, nn.AlwaysTrain, 0},
		"odd channels, a pair": {[]int{2, 5, 3, 3}, nn.AlwaysTrain, 0},
		"a large mean":         {[]int{64, 7}, nn.AlwaysTrain, 30},
		"frozen":               {[]int{6, 24, 9, 7}, nn.AlwaysEval, 0},
	} {
		norms := []*nn.BatchNorm{}
		for range 5 {
			norms = append(norms, coreNorm(t, dev, c.shape[1], nn.WithMode(c.mode)))
		}
		f := func(tp *autograd.Tape, in tensors) (tensors, error) {
			dtype := tp.Param(norms[0].Weight).DType()
			x := tp.Watch(ops.ChannelsLast(tp.Ops(), tp.Cast(tp.Shift(tp.Input(in[0]), c.shift), dtype)))
			h := tp.ReLU(tp.Add(norms[0].Forward(tp, x), norms[1].Forward(tp, tp.Roll(x, 1, 0)))) // two that are added
			h = tp.LeakyReLU(tp.Add(h, norms[2].Forward(tp, tp.Sin(h))), 0.1)
			h = tp.Add(norms[3].Forward(tp, tp.Sin(h)), h)
			h = tp.Rectify(tp.Add(norms[4].Forward(tp, tp.Sin(h)), h), ops.ClampedReLU(2)) // its gradient needs the sum
			g := tp.Backward(h, autograd.WithOutputGrad(tp.Cast(tp.Input(in[1]), dtype)))
			results := tensors{h, g.Input(x)}
			for _, grad := range g.All() {
				results = append(results, grad)
			}
			return results, nil
		}
		var listing strings.Builder
		step, in := autograd.Compile(dev, f, autograd.WithListing(&listing)), tensors{coreRandom(1, c.shape...), coreRandom(2, c.shape...)}
		got, err := step.Run(t.Context(), in...)
		expect.OK(t, err)
		var fused [][]float64
		for _, x := range got {
			fused = append(fused, coreValues(x))
		}
		step.Release()
		unfused := func() (results [][]float64) {
			coreTrain(t, dev, func(tp *autograd.Tape) {
				all, _ := f(tp, in)
				for _, x := range all {
					results = append(results, coreValues(x))
				}
			})
			return results
		}
		single := unfused()
		if !testdev.GPU() && !slices.EqualFunc(fused, single, slices.Equal) {
			t.Errorf("%s: a CPU's fused step has other bits than its eager one", name)
		}
		expect.OK(t, nn.Cast(norms, tensor.Float64))
		expect.OK(t, nn.To(norms, dev))
		for i, want := range unfused() {
			// A large mean costs the unfused float32 step some digits too.
			own := relativeError(single[i], want)
			t.Logf("%s: result %d is off by %.2g, and unfused by %.2g", name, i, relativeError(fused[i], want), own)
			coreClose(t, fmt.Sprint(name, ": result ", i), fused[i], want, max(2e-5, 2*own))
		}
		last := listing.String()[strings.LastIndex(listing.String(), "=="):]
		if forward, backward := strings.Count(last, "Rectify(")+strings.Count(last, "Rectify "), strings.Count(last, "RectifyGrad"); forward > 1 || backward != 1 {
			t.Errorf("%s: %d rectifiers are left, and %d of their gradients:\n%s", name, forward, backward, last)
		}
	}
}

func TestRandomCurvesKeepTheirBitsOnACPU(t *testing.T) {
	type value = *tensor.Tensor
	parts := []func(tp *autograd.Tape, a, b value) value{
		(*autograd.Tape).Mul, (*autograd.Tape).Add, (*autograd.Tape).Maximum,
		func(tp *autograd.Tape, a, _ value) value { return tp.ELU(a, 0.7) },
		func(tp *autograd.Tape, a, _ value) value { return tp.HardSigmoid(a) },
		func(tp *autograd.Tape, a, _ value) value { return tp.Softplus(a) },
		func(tp *autograd.Tape, a, _ value) value { return tp.LeakyReLU(a, 0.2) },
		func(tp *autograd.Tape, a, _ value) value { return tp.PowScalar(a, 2) },
		func(tp *autograd.Tape, a, _ value) value {
			return tp.Cast(tp.Sin(tp.Cast(a, tensor.Float32)), a.DType())
		},
		func(tp *autograd.Tape, a, b value) value {
			return tp.Where(tp.Less(a, tp.Full(a.DType(), 0.3)), b, tp.Neg(a))
		},
	}
	dev, taken := cpu.New(), 0
	for seed := range uint64(120) {
		rng := rand.New(rand.NewPCG(seed, 0))
		dtype, picks := []tensor.DType{tensor.Float32, tensor.BFloat16, tensor.Float16}[seed%3], rng.Perm(len(parts))[:1+rng.IntN(3)]
		shape := []int{2 + rng.IntN(3), 1 + rng.IntN(40), 7, 1 + rng.IntN(9)}
		bn := coreNorm(t, dev, shape[1], nn.WithMode([]nn.Mode{nn.AlwaysTrain, nn.AlwaysEval}[seed/3%2]))
		f := func(tp *autograd.Tape, in tensors) (tensors, error) {
			x := tp.Cast(tp.Input(in[0]), dtype)
			if seed/6%2 == 0 {
				x = ops.ChannelsLast(tp.Ops(), x)
			}
			x = tp.Watch(x)
			v := bn.Forward(tp, x)
			y := v
			for _, pick := range picks {
				y = parts[pick](tp, y, v)
			}
			g := tp.Backward(y, autograd.WithOutputGrad(ops.Sin(tp.Ops(), x)))
			return tensors{y, g.Input(x), g.Param(bn.Weight), g.Param(bn.Bias)}, nil
		}
		var listing strings.Builder
		step, in := autograd.Compile(dev, f, autograd.WithListing(&listing)), tensors{coreRandom(seed, shape...)}
		got, err := step.Run(t.Context(), in...)
		expect.OK(t, err)
		coreTrain(t, dev, func(tp *autograd.Tape) {
			want, _ := f(tp, in)
			for i := range want {
				coreClose(t, fmt.Sprint("seed ", seed, ", result ", i), coreValues(got[i]), coreValues(want[i]), 0)
			}
		})
		step.Release()
		if strings.Contains(listing.String(), "BatchNormGrad{") {
			taken++
		}
	}
	if taken < 60 {
		t.Errorf("only %d of the curves were taken", taken)
	}
}
