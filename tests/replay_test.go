package tests_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/optim"
	"github.com/spoolml/spool/tensor"
)

// A changing run has every kind of state that its owner may change between steps.
type changing struct {
	Gain, Table *autograd.Param
	Norm        *nn.BatchNorm
	Drop        *nn.Dropout
	opt         *optim.Optimizer
	average     *optim.Average
	scaler      *autograd.LossScaler
	calls       int
}

func newChanging(t *testing.T, dev tensor.Device) *changing {
	t.Helper()
	m := &changing{
		Gain: autograd.NewParam(coreRandom(1, 4)), Table: autograd.NewBuffer(coreRandom(2, 2, 4)),
		Norm: nn.NewBatchNorm(4), Drop: nn.NewDropout(0.25), scaler: autograd.NewLossScaler(),
	}
	nn.Init(m, 1)
	expect.OK(t, nn.To(m, dev))
	m.Gain.SetFrozen(true)
	m.opt, m.average = optim.NewAdam(nn.Params(m), 0.1), optim.NewAverage(nn.Params(m))
	return m
}

func (m *changing) step(tp *autograd.Tape, in []*tensor.Tensor) ([]*tensor.Tensor, error) {
	m.calls++
	x := m.Drop.Forward(tp, m.Norm.Forward(tp, in[0]))
	x = tp.MulAdd(x, tp.Param(m.Gain), tp.Select(tp.Param(m.Table), 0, 1))
	if err := m.opt.Step(tp.Backward(tp.Mean(tp.Square(x)))); err != nil {
		return nil, err
	}
	return nil, m.average.Update(tp)
}

func restoreItself(x interface {
	State() (map[string]*tensor.Tensor, error)
	Restore(map[string]*tensor.Tensor) error
},
) error {
	state, err := x.State()
	if err != nil {
		return err
	}
	return x.Restore(state)
}

func TestCompiledStepFollowsChangesBetweenRuns(t *testing.T) {
	ctx, dev, x := context.Background(), testdev.Shared(t), coreRandom(3, 8, 4)
	for name, change := range map[string]func(m *changing) error{
		"unfreeze":  func(m *changing) error { m.Gain.SetFrozen(false); return nil },
		"mode":      func(m *changing) error { m.Norm.Mode = nn.AlwaysEval; return nil },
		"momentum":  func(m *changing) error { m.Norm.Momentum = 0.5; return nil },
		"function":  func(m *changing) error { m.Norm.Activation = nn.Func((*autograd.Tape).Tanh); return nil },
		"dropout":   func(m *changing) error { m.Drop.P = 0.5; return nil },
		"seed":      func(m *changing) error { m.Drop.Generator.Seed(2); return nil },
		"optimizer": func(m *changing) error { return restoreItself(m.opt) },
		"scaler":    func(m *changing) error { return restoreItself(m.scaler) },
		"swap":      func(m *changing) error { return errors.Join(m.average.Swap(), m.average.Swap()) },
		"buffer":    func(m *changing) error { m.Table.Replace(coreRandom(4, 2, 4)); return nn.To(m, dev) },
	} {
		for _, at := range []int{1, 2} { // before the capture, and after it
			t.Run(fmt.Sprint(name, at), func(t *testing.T) {
				var states [2][]float64
				for i := range states {
					m := newChanging(t, dev)
					step := autograd.Compile(dev, m.step, autograd.WithPrecision(tensor.Float16), autograd.WithLossScaler(m.scaler), autograd.WithReplay())
					for n := range 6 {
						if n == at {
							expect.OK(t, change(m))
						}
						_, err := step.Run(ctx, x)
						if expect.OK(t, err); i == 0 {
							step.Release() // so that every run is an ordinary step
						}
					}
					if i == 1 && m.calls > 4 {
						t.Errorf("the function ran %d times in 6 steps", m.calls)
					}
					_, streak := coreScale(t, m.scaler)
					states[i] = append(coreState(m), float64(streak))
					step.Release()
				}
				coreClose(t, "the state", states[1], states[0], 0)
			})
		}
	}
}

func TestReplayNoticesALoRA(t *testing.T) {
	dev, x := testdev.Shared(t), coreRandom(3, 8, 4)
	model := nn.NewLinear(4, 4)
	nn.Freeze(model)
	inference := autograd.CompileInfer(dev, func(tp *autograd.Tape, in tensors) (tensors, error) {
		return tensors{model.Forward(tp, in[0])}, nil
	}, autograd.WithReplay())
	defer inference.Release()
	for i, change := range []func(){
		func() {},
		func() { expect.OK(t, nn.AddLoRA(model, 2, 2)); nn.Constant(model.LoRA.B.Weight, 0.5) },
		func() { model.LoRA.Scale = 3 },
		func() { expect.OK(t, nn.MergeLoRA(t.Context(), dev, model)) },
	} {
		change()
		expect.OK(t, nn.To(model, dev))
		for range 3 {
			out, err := inference.Run(t.Context(), x)
			expect.OK(t, err)
			coreClose(t, fmt.Sprint("after change ", i), coreValues(out[0]), coreInfer(t, dev, model, x), 1e-5)
			out[0].Release()
		}
	}
}

func TestReplayWritesToItsInputs(t *testing.T) {
	dev := testdev.Shared(t)
	cache := autograd.NewBuffer(tensor.Zeros(tensor.Float32, 2))
	expect.OK(t, nn.To([]*autograd.Param{cache}, dev))
	calls := 0
	step := autograd.Compile(dev, func(tp *autograd.Tape, in tensors) (tensors, error) {
		calls++
		ops.Copy(tp.Ops(), in[0], tp.Add(in[0], in[1]))
		return nil, nil
	}, autograd.WithReplay())
	defer step.Release()
	for range 5 {
		_, err := step.Run(t.Context(), cache.Value(), tensor.FromSlice([]float32{1, 2}))
		expect.OK(t, err)
	}
	coreClose(t, "the sum", coreValues(cache.Value()), []float64{5, 10}, 0)
	if calls != 2 {
		t.Errorf("the function ran %d times", calls)
	}
}

func TestCompiledStepRefusesWhatAReplayWouldGetWrong(t *testing.T) {
	ctx, dev, x := context.Background(), testdev.Shared(t), coreRandom(3, 8, 4)
	m := newChanging(t, dev)
	for word, f := range map[string]func(*autograd.Tape) error{
		"Accumulator": func(tp *autograd.Tape) error { new(autograd.Accumulator).Take(tp); return nil },
		"ops.Copy":    func(tp *autograd.Tape) error { return m.Table.Set(tp.Neg(tp.Param(m.Table))) },
	} {
		t.Run(word, func(t *testing.T) {
			step := autograd.Compile(dev, func(tp *autograd.Tape, _ []*tensor.Tensor) ([]*tensor.Tensor, error) { return nil, f(tp) }, autograd.WithReplay())
			defer step.Release()
			_, err := step.Run(ctx)
			expect.OK(t, err)
			_, err = step.Run(ctx)
			coreRefused(t, err, tensor.ErrInvalid, word)
		})
	}

	step := autograd.Compile(dev, m.step, autograd.WithReplay())
	defer step.Release()
	for range 2 {
		_, err := step.Run(ctx, x)
		expect.OK(t, err)
	}
	m.opt.SetRate(math.NaN())
	_, err := step.Run(ctx, x)
	coreRefused(t, err, tensor.ErrInvalid, "learning rate")
}

func TestCompiledStepWritesToABuffer(t *testing.T) {
	dev := testdev.Shared(t)
	count := autograd.NewBuffer(tensor.Zeros(tensor.Float32))
	expect.OK(t, nn.To(count, dev))
	step := autograd.Compile(dev, func(tp *autograd.Tape, _ []*tensor.Tensor) ([]*tensor.Tensor, error) {
		ops.Copy(tp.Ops(), tp.Param(count), tp.Shift(tp.Param(count), 1))
		return nil, nil
	}, autograd.WithReplay())
	defer step.Release()
	for range 4 {
		_, err := step.Run(context.Background())
		expect.OK(t, err)
	}
	coreClose(t, "the count", coreValues(count.Value()), []float64{4}, 0)
}
