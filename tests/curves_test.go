package tests_test

import (
	"strings"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/ops"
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
					if dtype != tensor.Float32 && !testdev.GPU() {
						continue // a CPU rounds before the activation, as eager calls do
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
					coreMust(t, err)
					coreTrain(t, dev, func(tp *autograd.Tape) {
						want, _ := step(tensor.Float32)(tp, []*tensor.Tensor{tp.Input(x), tp.Input(dy)})
						for i, what := range []string{"y", "dx", "dγ", "dβ"} {
							coreClose(t, dtype.String()+" "+what, coreValues(got[i]), coreValues(want[i]), tol)
							got[i].Release()
						}
					})
					compiled.Release()

					_, after, _ := strings.Cut(listing.String(), "after curves")
					after, _, _ = strings.Cut(after, "after ")
					if taken := strings.Count(after, "BatchNorm{") + strings.Count(after, "BatchNormGrad{"); testdev.GPU() && (taken == 2) != c.taken {
						t.Errorf("%v: %d kernels took a curve:\n%s", dtype, taken, after)
					}
				}
			}
		})
	}
}
