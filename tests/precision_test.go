package tests_test

import (
	"math"
	"slices"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/tensor"
)

func TestMixedPrecisionFollowsFloat32(t *testing.T) {
	r := coreStart(t, testdev.Shared(t), 0)
	// With rectifiers and maxima, one rounding could send a gradient another way.
	r.model.Layers[2], r.model.Layers[3], r.model.Layers[6] = nn.NewTanh(), nn.NewAvgPool2d(2), nn.NewTanh()
	x, y := coreBatch(1, 8)
	gradients := func(precision tensor.DType) (all []float64) {
		coreTrain(t, r.dev, func(tp *autograd.Tape) {
			scores := r.model.Forward(tp, tp.Input(x))
			// So small a loss underflows in float16 unless it is scaled.
			loss := tp.Scale(tp.CrossEntropy(scores, tp.Input(y)), 1e-6)
			if scores.DType() != precision || loss.DType() != tensor.Float32 {
				t.Errorf("the scores are %v and the loss %v", scores.DType(), loss.DType())
			}
			for p, g := range tp.Backward(loss).All() {
				if all = append(all, coreValues(g)...); g.DType() != tensor.Float32 {
					t.Errorf("the gradient of %s is %v", p.Name(), g.DType())
				}
			}
		}, autograd.WithPrecision(precision), autograd.WithLossScaler(autograd.NewLossScaler()))
		return all
	}
	want := gradients(tensor.Float32)
	coreClose(t, "float16", gradients(tensor.Float16), want, 0.002)
	coreClose(t, "bfloat16", gradients(tensor.BFloat16), want, 0.016)
	coreClose(t, "inference", coreInfer(t, r.dev, r.model, x, autograd.WithPrecision(tensor.Float16)), coreInfer(t, r.dev, r.model, x), 5e-3)
	coreRefused(t, r.step(x, y, autograd.WithPrecision(tensor.Float16)), tensor.ErrInvalid, "WithLossScaler")
	coreRefused(t, r.step(x, y, autograd.WithPrecision(tensor.Int64)), tensor.ErrInvalid, "int64")
}

func coreScale(t *testing.T, scaler *autograd.LossScaler) (scale float64, streak int) {
	state, err := scaler.State()
	expect.OK(t, err)
	return tensor.Item[float64](state["scale"]), tensor.Item[int](state["growth_tracker"])
}

func TestNonFiniteStepIsSkipped(t *testing.T) {
	for _, precision := range []tensor.DType{tensor.Float16, tensor.BFloat16} {
		r, scaler := coreStart(t, testdev.Shared(t), 0), autograd.NewLossScaler()
		expect.OK(t, scaler.Restore(map[string]*tensor.Tensor{"scale": tensor.Scalar(64.0), "growth_tracker": tensor.Scalar(1998)}))
		opts := []autograd.Option{autograd.WithPrecision(precision), autograd.WithLossScaler(scaler)}
		x, y := coreBatch(1, 8)
		for i, want := range []struct {
			x      *tensor.Tensor
			scale  float64
			streak int
		}{{x, 64, 1999}, {x, 128, 0}, {x, 128, 1}, {tensor.Full(tensor.Float32, math.Inf(1), 8, 3, 8, 8), 64, 0}, {x, 64, 1}} {
			before := r.weights()
			expect.OK(t, r.step(want.x, y, opts...))
			if skipped := slices.Equal(r.weights(), before); skipped != (want.x != x) || slices.ContainsFunc(coreState(r.model), math.IsNaN) {
				t.Errorf("%v step %d: skipped is %t, or the model holds a NaN", precision, i, skipped)
			}
			if scale, streak := coreScale(t, scaler); precision == tensor.Float16 && (scale != want.scale || streak != want.streak) {
				t.Errorf("after step %d the scale is %g and the streak %d, want %g and %d", i, scale, streak, want.scale, want.streak)
			}
		}
		state, err := r.opt.State()
		if expect.OK(t, err); tensor.Item[int](state["0.step"]) != 4 {
			t.Errorf("Adam counted %d steps, want 4", tensor.Item[int](state["0.step"]))
		}
	}
}

func TestDropoutLayer(t *testing.T) {
	dev, ones := testdev.Shared(t), tensor.Full(tensor.Float32, 1, 100, 200)
	layer := nn.NewDropout(0.25)
	draw := func() (y []float64) {
		coreTrain(t, dev, func(tp *autograd.Tape) {
			x := tp.Watch(ones)
			out := layer.Forward(tp, x)
			y = coreValues(out)
			coreClose(t, "the gradient", coreValues(tp.Backward(tp.Sum(out)).Input(x)), y, 1e-7)
		})
		return y
	}
	nn.Init(layer, 3)
	first, second := draw(), draw()
	nn.Init(layer, 3)
	if !slices.Equal(draw(), first) || slices.Equal(first, second) {
		t.Error("masks must follow the seed, and differ between steps")
	}
	kept := slices.DeleteFunc(first, func(v float64) bool { return v == 0 })
	if share := float64(len(kept)) / 20000; math.Abs(share-0.75) > 0.015 || math.Abs(slices.Max(kept)-4.0/3) > 1e-6 {
		t.Errorf("kept %g of the elements, as %g", share, kept[0])
	}
	coreClose(t, "evaluation", coreInfer(t, dev, layer, ones), coreValues(ones), 0)
	if layer.Mode = nn.AlwaysTrain; !slices.Contains(coreInfer(t, dev, layer, ones), 0) {
		t.Error("Monte Carlo dropout dropped nothing")
	}
}

func TestSaturatedFloat16ProbabilityDoesNotStopTraining(t *testing.T) {
	coreTrain(t, testdev.Shared(t), func(tp *autograd.Tape) {
		logits := tp.Watch(tensor.FromSlice([]float32{10, 0}))
		probs := tp.Sigmoid(tp.Cast(logits, tensor.Float16)) // 1 and ½
		loss := tp.BCE(probs, tp.Zeros(tensor.Float32, 2), autograd.WithSum())
		coreClose(t, "the gradient", coreValues(tp.Backward(loss).Input(logits)), []float64{0, 0.5}, 0)
	})
}
