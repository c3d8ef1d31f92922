package tests_test

import (
	"context"
	"math"
	"slices"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/optim"
	"github.com/spoolml/spool/tensor"
)

func coreParam(t *testing.T, dev tensor.Device, values ...float64) *autograd.Param {
	p := autograd.NewParam(tensor.FromSlice(values))
	expect.OK(t, nn.To(&struct{ P *autograd.Param }{p}, dev))
	return p
}

func TestGradsAreSeparateValues(t *testing.T) {
	dev := testdev.Shared(t)
	a, b, unused := coreParam(t, dev, 1, 2), coreParam(t, dev, 3, 4), coreParam(t, dev, 5)
	coreTrain(t, dev, func(tp *autograd.Tape) {
		// a and b receive one and the same tensor, which is also the caller's.
		seed := tp.Input(tensor.FromSlice([]float64{3, 4}))
		tp.Param(unused)
		g := tp.Backward(tp.Add(tp.Param(a), tp.Param(b)), autograd.WithOutputGrad(seed))
		coreClose(t, "norm", coreValues(g.Norm()), []float64{5 * math.Sqrt2}, 1e-12)
		coreClose(t, "scaled", coreValues(g.Scale(2).Param(a)), []float64{6, 8}, 0)
		coreClose(t, "under the limit", coreValues(g.ClipNorm(100).Param(b)), []float64{6, 8}, 0)
		coreClose(t, "clipped", coreValues(g.ClipNorm(math.Sqrt2).Param(b)), []float64{0.6, 0.8}, 1e-6)
		coreClose(t, "clamped", coreValues(g.ClipValue(0.7).Param(a)), []float64{0.6, 0.7}, 1e-6)
		coreClose(t, "the seed", coreValues(seed), []float64{3, 4}, 0)
		var order []*autograd.Param
		for p := range g.All() {
			order = append(order, p)
		}
		if !slices.Equal(order, []*autograd.Param{a, b}) || g.Param(unused) != nil {
			t.Errorf("gradients are for %v", order)
		}
	})
}

func TestWatchDetachAndNoGrad(t *testing.T) {
	coreTrain(t, testdev.Shared(t), func(tp *autograd.Tape) {
		x, idle := tp.Watch(tensor.FromSlice([]float64{2, 3})), tp.Watch(tensor.Scalar(1.0))
		square := tp.Watch(tp.Mul(x, x))
		fixed := tp.Add(tp.Detach(x), tp.NoGrad(func() *tensor.Tensor { return tp.Scale(x, 2) }))
		g := tp.Backward(tp.Sum(tp.Mul(square, fixed)))
		coreClose(t, "an intermediate", coreValues(g.Input(square)), []float64{6, 9}, 0)
		coreClose(t, "x", coreValues(g.Input(x)), []float64{24, 54}, 0)
		if g.Input(idle) != nil {
			t.Error("an unused input has a gradient")
		}
	})
}

func TestBackwardForSomeParamsSkipsTheRest(t *testing.T) {
	dev := testdev.Shared(t)
	a, b := coreParam(t, dev, 2), coreParam(t, dev, 3)
	pulls := 0
	double := autograd.Op{
		Name: "Double",
		Forward: func(tp *autograd.Tape, in []*tensor.Tensor) (*tensor.Tensor, []*tensor.Tensor) {
			return tp.Scale(in[0], 2), nil
		},
		Pullback: func(tp *autograd.Tape, dy *tensor.Tensor, _ []*tensor.Tensor) []*tensor.Tensor {
			pulls++
			return []*tensor.Tensor{tp.Scale(dy, 2)}
		},
	}
	coreTrain(t, dev, func(tp *autograd.Tape) {
		loss := tp.Mul(tp.Custom(double, tp.Param(a)), tp.Param(b))
		g := tp.Backward(loss, autograd.WithParams([]*autograd.Param{b}), autograd.WithRetainedGraph())
		if coreValues(g.Param(b))[0] != 4 || g.Param(a) != nil || pulls != 0 {
			t.Errorf("b's gradient is %v after %d pullbacks", coreValues(g.Param(b)), pulls)
		}
		if g = tp.Backward(loss); coreValues(g.Param(a))[0] != 6 || coreValues(g.Param(b))[0] != 4 || pulls != 1 {
			t.Errorf("a's gradient is %v after %d pullbacks", coreValues(g.Param(a)), pulls)
		}
	})
}

func TestWhatWouldBeAWrongGradientIsAnError(t *testing.T) {
	dev := testdev.Shared(t)
	p, other := coreParam(t, dev, 1, 2), coreParam(t, dev, 1)
	squares := func(tp *autograd.Tape) *tensor.Tensor { return tp.Sum(tp.Mul(tp.Param(p), tp.Param(p))) }
	step := func(opt *optim.Optimizer, g *autograd.Grads) {
		if err := opt.Step(g); err != nil {
			panic(err)
		}
	}
	for words, f := range map[string]func(tp *autograd.Tape){
		"WithRetainedGraph": func(tp *autograd.Tape) { loss := squares(tp); tp.Backward(loss); tp.Backward(loss) },
		"changed in place": func(tp *autograd.Tape) {
			first, second := squares(tp), squares(tp)
			step(optim.NewSGD([]*autograd.Param{p}, 0.1), tp.Backward(first))
			tp.Backward(second)
		},
		"changed in place before": func(tp *autograd.Tape) {
			y := tp.Exp(tp.Param(p))
			ops.Copy(tp.Ops(), tp.Detach(y), tp.Zeros(tensor.Float64))
			tp.Backward(tp.Sum(y))
		},
		"through its Value":      func(tp *autograd.Tape) { tp.Mul(tp.Param(p), p.Value()) },
		"use the tape's Param":   func(tp *autograd.Tape) { tp.Exp(p.Value().Reshape(2, 1)) },
		"use Hold":               func(tp *autograd.Tape) { tp.Add(squares(tp), tp.Keep(squares(tp))) },
		"method of the tensor":   func(tp *autograd.Tape) { tp.Sum(tp.Exp(tp.Param(p)).Reshape(2, 1)) },
		"no trainable parameter": func(tp *autograd.Tape) { tp.Backward(tp.Detach(squares(tp))) },
		"2 elements":             func(tp *autograd.Tape) { tp.Backward(tp.Param(p)) },
		"Watch returned":         func(tp *autograd.Tape) { tp.Backward(squares(tp)).Input(tp.Param(p)) },
		"WithUnusedParams": func(tp *autograd.Tape) {
			step(optim.NewSGD([]*autograd.Param{p, other}, 0.1), tp.Backward(squares(tp)))
		},
		"cannot reach": func(tp *autograd.Tape) {
			hidden := autograd.NewParam(tp.Ones(tensor.Float64))
			step(optim.NewSGD([]*autograd.Param{p}, 0.1), tp.Backward(tp.Mul(squares(tp), tp.Param(hidden))))
		},
		"want [2]": func(tp *autograd.Tape) {
			tp.Backward(tp.Custom(autograd.Op{
				Forward: func(tp *autograd.Tape, in []*tensor.Tensor) (*tensor.Tensor, []*tensor.Tensor) {
					return tp.Sum(in[0]), nil
				},
				Pullback: func(_ *autograd.Tape, dy *tensor.Tensor, _ []*tensor.Tensor) []*tensor.Tensor {
					return []*tensor.Tensor{dy}
				},
			}, tp.Param(p)))
		},
	} {
		t.Run(words, func(t *testing.T) { coreRefused(t, coreTry(dev, f), tensor.ErrInvalid, words) })
	}
	err := autograd.Infer(context.Background(), dev, func(tp *autograd.Tape) error { tp.Backward(squares(tp)); return nil })
	coreRefused(t, err, tensor.ErrInvalid, "not recording")
}

func TestValuesThatNeedNoGradientMayBeUsed(t *testing.T) {
	dev := testdev.Shared(t)
	p, frozen := coreParam(t, dev, 1, 2), coreParam(t, dev, 10, 20)
	frozen.SetFrozen(true)
	var earlier *tensor.Tensor
	coreTrain(t, dev, func(tp *autograd.Tape) { earlier = tp.Keep(tp.Scale(tp.Param(p), 100)) })
	defer earlier.Release()
	coreTrain(t, dev, func(tp *autograd.Tape) {
		constant := tp.Keep(tp.Ones(tensor.Float64, 2))
		defer constant.Release()
		sum := tp.Add(tp.Add(tp.Detach(p.Value()), frozen.Value()), tp.Mul(earlier, constant))
		coreClose(t, "the gradient", coreValues(tp.Backward(tp.Sum(tp.Mul(tp.Param(p), sum))).Param(p)), []float64{111, 222}, 0)
	})
}

func TestHoldLetsAPenaltyOutOfAScope(t *testing.T) {
	dev := testdev.Open(t)
	p := coreParam(t, dev, 1, 2)
	live := dev.Memory().Live
	var penalty *tensor.Tensor
	layers := nn.NewSequential(nn.Func((*autograd.Tape).Neg), nn.Func(func(tp *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
		penalty = tp.Hold(tp.Sum(tp.Square(x)))
		return tp.Scale(x, 10)
	}))
	step := autograd.Compile(dev, func(tp *autograd.Tape, _ []*tensor.Tensor) ([]*tensor.Tensor, error) {
		y := tp.Sum(layers.Forward(tp, tp.Param(p)))
		return []*tensor.Tensor{tp.Backward(tp.Add(y, penalty)).Param(p), penalty}, nil
	})
	for range 3 { // by the last a GPU replays it
		out, err := step.Run(t.Context())
		expect.OK(t, err)
		coreClose(t, "the gradient and the penalty", append(coreValues(out[0]), coreValues(out[1])...), []float64{-8, -6, 5}, 0)
	}
	if step.Release(); dev.Memory().Live != live {
		t.Errorf("%d bytes leaked", dev.Memory().Live-live)
	}
}

func TestSlicesAccumulateWithoutTouchingSharedGradients(t *testing.T) {
	coreTrain(t, testdev.Shared(t), func(tp *autograd.Tape) {
		x, z := tp.Watch(tensor.FromSlice([]float64{1, 2, 3})), tp.Watch(tensor.FromSlice([]float64{1, 1, 1}))
		parts := tp.Add(tp.Sum(tp.Slice(x, 0, 0, 2, 1)), tp.Select(x, 0, 1))
		g := tp.Backward(tp.Add(parts, tp.Sum(tp.Scale(tp.Add(x, z), 10))))
		coreClose(t, "x", coreValues(g.Input(x)), []float64{11, 12, 10}, 0)
		coreClose(t, "z", coreValues(g.Input(z)), []float64{10, 10, 10}, 0)
	})
}
