package tests_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/ops/cudnn"
	"github.com/spoolml/spool/optim"
	"github.com/spoolml/spool/tensor"
)

// counter multiplies by how often it has been called.
type counter struct{ Calls *autograd.Param }

func (c *counter) Forward(tp *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	calls := tp.Shift(tp.Param(c.Calls), 1)
	ops.Copy(tp.Ops(), tp.Param(c.Calls), calls)
	return tp.Mul(x, calls)
}

// statefulModel has every kind of thing that a second call could get wrong.
func statefulModel(wrap func(nn.Module) nn.Module) nn.Module {
	shared := wrap(nn.NewSequential(nn.NewSpectralNorm(nn.NewLinear(8, 8)), nn.NewBatchNorm(6), nn.NewReLU(), nn.NewDropout(0.3),
		&counter{autograd.NewBuffer(tensor.Scalar(float32(0)))}))
	return nn.NewSequential(shared, wrap(nn.NewSequential(nn.NewDropout(0.2), wrap(nn.NewTransformerEncoderLayer(8, 2, 16)), wrap(nn.NewGRU(8, 8)))), shared, nn.NewDropout(0.1),
		wrap(nn.NewSequential(nn.NewLinear(8, 8), nn.NewBatchNorm(6))))
}

func TestRecomputeChangesNoBit(t *testing.T) {
	dev, x := testdev.Open(t, cudnn.WithDeterminism()), coreRandom(1, 5, 6, 8)
	train := func(wrap func(nn.Module) nn.Module, compiled, penalty bool, precision tensor.DType) []float64 {
		model := statefulModel(wrap)
		nn.Init(model, 1)
		expect.OK(t, nn.To(model, dev))
		opt := optim.NewAdam(nn.Params(model), 0.01)
		f := func(tp *autograd.Tape, _ tensors) (tensors, error) {
			x := tp.Input(x)
			if penalty {
				x = tp.Watch(x)
			}
			loss := tp.Sum(tp.Sin(model.Forward(tp, x)))
			if penalty {
				loss = tp.Add(loss, tp.Sum(tp.Square(tp.Grad(loss, x)[0])))
			}
			return nil, opt.Step(tp.Backward(loss))
		}
		step := autograd.Compile(dev, f, autograd.WithReplay(), autograd.WithPrecision(precision))
		defer step.Release()
		for range 4 {
			if compiled {
				_, err := step.Run(t.Context())
				expect.OK(t, err)
			} else {
				coreTrain(t, dev, func(tp *autograd.Tape) { _, err := f(tp, nil); expect.OK(t, err) }, autograd.WithPrecision(precision))
			}
		}
		return coreState(model)
	}
	plain, recomputed := func(m nn.Module) nn.Module { return m }, func(m nn.Module) nn.Module { return nn.NewRecompute(m) }
	for _, c := range []struct {
		penalty   bool
		precision tensor.DType
	}{{false, tensor.Float32}, {false, tensor.BFloat16}, {true, tensor.Float32}, {true, tensor.BFloat16}} {
		want := train(plain, false, c.penalty, c.precision)
		for _, compiled := range []bool{false, true} {
			coreClose(t, fmt.Sprint(c, ", compiled ", compiled), train(recomputed, compiled, c.penalty, c.precision), want, 0)
		}
	}
}

func TestRecomputeSeesWhatItsFunctionCloses(t *testing.T) {
	dev := testdev.Open(t)
	p, calls := autograd.NewParam(doubleRandom(3, 4)), autograd.NewBuffer(tensor.Scalar(0.0))
	expect.OK(t, nn.To([]*autograd.Param{p, calls}, dev))
	before := dev.Memory().Live
	f := func(tp *autograd.Tape, in tensors) *tensor.Tensor {
		var side *tensor.Tensor
		y := tp.Scope(func() *tensor.Tensor {
			gate := tp.Sigmoid(in[1]) // which this scope would free
			return tp.Recompute(func(xs ...*tensor.Tensor) *tensor.Tensor {
				expect.OK(t, calls.Set(tp.Shift(tp.Param(calls), 1)))
				h := tp.Sin(tp.Mul(tp.Mul(xs[0], gate), tp.Param(p)))
				if held := tp.Hold(tp.Exp(h)); side == nil {
					side = held
				}
				return tp.Mul(tp.Grad(tp.Sum(tp.Square(h)), xs[0])[0], tp.Scale(tp.Param(calls), 1))
			}, in[0], nil)
		})
		return tp.Add(y, side)
	}
	expect.OK(t, autograd.CheckGrad(t.Context(), dev, f, tensors{doubleRandom(1, 4), doubleRandom(2, 4)}, autograd.WithOrder(2)))
	coreTrain(t, dev, func(tp *autograd.Tape) {
		tp.Backward(tp.Sum(f(tp, tensors{watchedOf(tp, 1, 2, 3, 4), watchedOf(tp, 1, 2, 3, 4)})))
	})
	coreClose(t, "the count", coreValues(calls.Value()), []float64{1}, 0)
	if live := dev.Memory().Live; live != before {
		t.Errorf("%d bytes are left", live-before)
	}
}

func TestRecomputeRefusesALayerThatWasThawedMeanwhile(t *testing.T) {
	dev := testdev.Shared(t)
	model := nn.NewRecompute(nn.NewBatchNorm(4))
	expect.OK(t, nn.To(model, dev))
	nn.Freeze(model)
	coreRefused(t, coreTry(dev, func(tp *autograd.Tape) {
		y := model.Forward(tp, tp.Watch(coreRandom(1, 8, 4)))
		nn.Unfreeze(model) // which would give the gradient of batch statistics
		tp.Backward(tp.Sum(y))
	}), tensor.ErrInvalid, "other operations")
}

func TestRecomputeRefusesASecondCallThatDiffers(t *testing.T) {
	calls := 0
	coreRefused(t, coreTry(testdev.Shared(t), func(tp *autograd.Tape) {
		tp.Backward(tp.Recompute(func(xs ...*tensor.Tensor) *tensor.Tensor {
			if calls++; calls > 1 {
				return tp.Sin(xs[0])
			}
			return tp.Exp(xs[0])
		}, watchedOf(tp, 1)))
	}), tensor.ErrInvalid, "Recompute", "other operations")
	coreRefused(t, coreTry(testdev.Shared(t), func(tp *autograd.Tape) {
		shift := tp.Zeros(tensor.Float64, 1)
		y := tp.Recompute(func(xs ...*tensor.Tensor) *tensor.Tensor { return tp.Exp(tp.Add(xs[0], shift)) }, watchedOf(tp, 1))
		ops.Copy(tp.Ops(), shift, tp.Ones(tensor.Float64, 1))
		tp.Backward(y)
	}), tensor.ErrInvalid, "Recompute", "changed in place")
}

func TestRecomputeStoresOnlyEachBlocksInput(t *testing.T) {
	const blocks, size = 6, 16 * 64 * 32 * 4
	dev, model := testdev.Open(t), nn.NewSequential()
	for range blocks {
		model.Layers = append(model.Layers, nn.NewRecompute(nn.NewTransformerEncoderLayer(32, 2, 128)))
	}
	expect.OK(t, nn.To(model, dev))
	coreTrain(t, dev, func(tp *autograd.Tape) {
		x := tp.Input(coreRandom(1, 16, 64, 32))
		before := dev.Memory().Live
		y := model.Forward(tp, x)
		if stored := float64(dev.Memory().Live-before) / size; stored > blocks+0.5 {
			t.Errorf("%.1f activations are stored for %d blocks", stored, blocks)
		}
		tp.Backward(tp.Sum(y))
	})
}

type gated struct{ Inner *nn.Linear }

func (g *gated) Forward(tp *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	return tp.Mul(x, tp.Layer("gate", func() *tensor.Tensor { return tp.Sigmoid(g.Inner.Forward(tp, x)) }))
}

func TestObserveGivesOutputsAndGradients(t *testing.T) {
	first, bn, block := nn.NewLinear(3, 4), nn.NewBatchNorm(4), &gated{nn.NewLinear(4, 4)}
	model := nn.NewSequential(nn.NewSequential(first, bn, nn.NewReLU()), nn.NewRecompute(block))
	nn.Init(model, 1)
	nn.Freeze(model)
	expect.OK(t, nn.To(model, testdev.Shared(t)))
	coreTrain(t, testdev.Shared(t), func(tp *autograd.Tape) {
		x := tp.Input(coreRandom(1, 5, 3))
		normed := tp.Watch(bn.Forward(tp, first.Forward(tp, x)))
		h := tp.ReLU(normed)
		inner := block.Inner.Forward(tp, h)
		gate := tp.Sigmoid(inner)
		y := tp.Mul(h, gate)
		want := map[string]*tensor.Tensor{"0.1": normed, "0.2": h, "0": h, "1.inner": inner, "gate": gate, "1": y}

		probes := map[string]*nn.Probe{}
		for name := range want {
			probes[name] = nn.Observe(tp, model, name)
		}
		grads := tp.Backward(tp.Sum(tp.Square(model.Forward(tp, x))))
		for name, p := range probes {
			if len(p.Outputs()) != 1 {
				t.Fatalf("%s has %d outputs", name, len(p.Outputs()))
			}
			coreClose(t, name, coreValues(p.Output()), coreValues(want[name]), 1e-6)
			coreClose(t, "the gradient of "+name, coreValues(grads.Input(p.Output())), coreValues(tp.Grad(tp.Sum(tp.Square(y)), want[name])[0]), 1e-5)
		}
	})
	coreRefused(t, coreTry(testdev.Shared(t), func(tp *autograd.Tape) { nn.Observe(tp, model, "2").Output() }), tensor.ErrInvalid, `no layer named "2"`)
}

func TestObserveSeesEveryKindOfLayer(t *testing.T) {
	sine := nn.Func((*autograd.Tape).Sin)
	model := &struct{ Parts []nn.Module }{[]nn.Module{
		nn.NewLSTM(2, 2), nn.NewGRU(2, 2), nn.NewRNN(2, 2), nn.NewRecompute(nn.NewTanh()),
		nn.NewWeightNorm(nn.NewLinear(2, 2)), nn.NewSpectralNorm(nn.NewLinear(2, 2)),
		nn.NewSequential(nn.NewIdentity(), sine, nn.NewIdentity(), sine, nn.NewRecompute(nn.NewGRU(2, 2))),
	}}
	expect.OK(t, nn.To(model, testdev.Shared(t)))
	coreTrain(t, testdev.Shared(t), func(tp *autograd.Tape) {
		probes := map[string]*nn.Probe{}
		for _, name := range []string{"0", "1", "2", "3", "4", "5", "6.0", "6.1", "6.2", "6.3", "6.4"} {
			probes[name] = nn.Observe(tp, model, "parts."+name)
		}
		y, want := tp.Input(coreRandom(1, 3, 4, 2)), map[string]*tensor.Tensor{}
		for i, part := range model.Parts {
			y = part.Forward(tp, y)
			want[fmt.Sprint(i)] = y
		}
		once := tp.Sin(want["5"])
		want["6.0"], want["6.1"], want["6.2"], want["6.3"], want["6.4"] = want["5"], once, once, tp.Sin(once), y
		grads := tp.Backward(tp.Sum(y))
		for name, p := range probes {
			if len(p.Outputs()) != 1 || grads.Input(p.Output()) == nil {
				t.Fatalf("%s has %d outputs, or no gradient", name, len(p.Outputs()))
			}
			coreClose(t, name, coreValues(p.Output()), coreValues(want[name]), 0)
		}
	})
}

func TestWrappersKeepPyTorchsNames(t *testing.T) {
	model := nn.NewSequential(nn.NewRecompute(nn.NewWeightNorm(nn.NewLinear(2, 3))), nn.NewSpectralNorm(nn.NewConvTranspose2d(2, 5, 1, nn.WithoutBias())))
	var got []string
	for name, p := range nn.StateDict(model) {
		got = append(got, fmt.Sprint(name, p.Value().Shape()))
	}
	if want := []string{"0.weight[3 2]", "0.bias[3]", "0.weight_g[3 1]", "1.weight[2 5 1 1]", "1.weight_u[5]", "1.weight_v[2]"}; !slices.Equal(got, want) {
		t.Errorf("the state is %v, want %v", got, want)
	}
}
