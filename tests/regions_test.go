package tests_test

import (
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/tensor"
)

func TestANestedRecomputeCanUseTheOuterOnesTensors(t *testing.T) {
	dev := testdev.Open(t)
	f := func(tp *autograd.Tape, in tensors) *tensor.Tensor {
		return tp.Recompute(func(outer ...*tensor.Tensor) *tensor.Tensor {
			held, plain := tp.Hold(tp.Sigmoid(outer[0])), tp.Cos(outer[0])
			return tp.Recompute(func(inner ...*tensor.Tensor) *tensor.Tensor {
				return tp.Sin(tp.MulAdd(tp.Mul(inner[0], outer[0]), held, plain))
			}, tp.Exp(outer[0]))
		}, in[0])
	}
	expect.OK(t, autograd.CheckGrad(t.Context(), dev, f, tensors{doubleRandom(1, 4)}, autograd.WithOrder(2)))
	if live := dev.Memory().Live; live != 0 {
		t.Errorf("%d bytes are left", live)
	}
}

func TestRecomputeKeepsWhatItUsesOnlyWhileItMust(t *testing.T) {
	const size = 1 << 14
	dev := testdev.Open(t)
	coreTrain(t, dev, func(tp *autograd.Tape) {
		x := tp.Watch(tensor.Scalar(float32(1)))
		gated := func(...*tensor.Tensor) *tensor.Tensor {
			gate := tp.Ones(tensor.Float32, size)
			return tp.Recompute(func(...*tensor.Tensor) *tensor.Tensor { return tp.Sum(tp.Mul(x, gate)) })
		}
		expect := func(when string, gates int) {
			if live := int(dev.Memory().Live) / (4 * size); live != gates {
				t.Errorf("%s, %d gates are kept, want %d", when, live, gates)
			}
		}
		nested := tp.Recompute(gated)
		expect("in another region", 0)
		alone := tp.Scope(func() *tensor.Tensor { return gated() })
		expect("before Backward", 1)
		coreClose(t, "the gradient", coreValues(tp.Backward(tp.Add(nested, alone)).Input(x)), []float64{2 * size}, 0)
		expect("after Backward", 0)
	})
}

// Two inner steps on w², each of which halves w, leave a loss of w²/16.
func TestGradFindsASubstitutedParam(t *testing.T) {
	dev := testdev.Shared(t)
	p := coreParam(t, dev, 8)
	coreTrain(t, dev, func(tp *autograd.Tape) {
		var adapt func(steps int) *tensor.Tensor
		adapt = func(steps int) *tensor.Tensor {
			loss, w := tp.Sum(tp.Square(tp.Param(p))), tp.Param(p)
			if steps == 0 {
				return loss
			}
			w = tp.Sub(w, tp.Scale(tp.Grad(loss, w)[0], 0.25))
			return tp.Substitute([]*autograd.Param{p}, tensors{w}, func() *tensor.Tensor { return adapt(steps - 1) })
		}
		loss := adapt(2)
		coreClose(t, "the loss", coreValues(loss), []float64{4}, 0)
		coreClose(t, "the gradient", coreValues(tp.Backward(loss).Param(p)), []float64{1}, 0)
	}, autograd.WithCutCheck())
}
