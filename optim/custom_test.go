package optim_test

import (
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

// counting moves by the rate times the step's number, and keeps the value from before and a scalar.
var counting = optim.Rule{
	State: func(p *autograd.Param) map[string][]int {
		return map[string][]int{"before": p.Value().Shape(), "sum": nil}
	},
	Update: func(c *ops.Context, u *optim.Update) {
		u.State["before"], u.State["sum"] = u.Value, ops.Add(c, u.State["sum"], ops.Sum(c, u.Grad))
		u.Value = ops.Sub(c, u.Value, ops.Mul(c, ops.Mul(c, u.Rate, u.Step), u.Grad))
	},
}

func TestARuleFollowsSchedulesAndSkipsInAReplay(t *testing.T) {
	p := ones(t, []int{2}, []int{2})
	opt := optim.New(p, 1, counting, optim.WithSchedule(optim.Milestones(0.5, 4)), optim.WithGroup(p[1:], optim.WithRateFactor(10)), optim.WithMaximize())
	calls := 0
	step := autograd.Compile(testdev.Shared(t), func(tp *autograd.Tape, in []*tensor.Tensor) ([]*tensor.Tensor, error) {
		calls++
		return nil, opt.Step(tp.Backward(tp.Sum(tp.MulAdd(tp.Param(p[0]), in[0], tp.Param(p[1])))))
	}, autograd.WithReplay())
	defer step.Release()
	for _, s := range []struct{ grad, moved float64 }{{math.NaN(), 0}, {1, 1}, {1, 3}, {math.Inf(1), 3}, {1, 4.5}} {
		_, err := step.Run(t.Context(), tensor.Scalar(s.grad))
		expect.OK(t, err)
		wantValues(t, p, 1+s.moved, 1+10*s.moved)
	}
	state, err := opt.State()
	expect.OK(t, err)
	for name, want := range map[string]float64{"0.before": 4, "0.sum": -6, "1.step": 3, "skipped": 2, "steps": 5} {
		if got := tensor.ToSlice[float64](state[name])[0]; got != want {
			t.Errorf("%s is %g, want %g", name, got, want)
		}
	}
	if expect.OK(t, opt.Restore(state)); calls != 2 {
		t.Errorf("the function ran %d times", calls)
	}
}

func TestABadRuleChangesNothing(t *testing.T) {
	for words, spoil := range map[string]func(c *ops.Context, u *optim.Update){
		"new value has shape []": func(c *ops.Context, u *optim.Update) { u.Value = ops.Sum(c, u.Value) },
		"new sum is nil":         func(_ *ops.Context, u *optim.Update) { delete(u.State, "sum") },
		"added to the state":     func(_ *ops.Context, u *optim.Update) { u.State["more"] = u.Grad },
		"do not broadcast":       func(c *ops.Context, u *optim.Update) { ops.Add(c, u.Value, ops.Full(c, tensor.Float64, 0, 5)) },
		"wrote to":               func(c *ops.Context, u *optim.Update) { ops.Copy(c, u.State["before"], u.State["before"]) },
	} {
		p := ones(t, []int{2}, []int{3})
		opt := optim.New(p, 1, optim.Rule{State: counting.State, Update: func(c *ops.Context, u *optim.Update) {
			if counting.Update(c, u); u.Param == p[1] {
				spoil(c, u)
			}
		}})
		refused(t, descend(t, opt, p), words)
		if wantValues(t, p, 1, 1); opt.Steps() != 0 {
			t.Errorf("%s: the step was counted", words)
		}
	}
	p := ones(t, nil)
	refused(t, descend(t, optim.New(p, 1, optim.Rule{}), p), "no Update")
	named := func(*autograd.Param) map[string][]int { return map[string][]int{"step": nil} }
	refused(t, descend(t, optim.New(p, 1, optim.Rule{State: named, Update: lion.Update}), p), "cannot be named")
}

// A convolution's weight is stored channels-last, and moves as its rows would in a matrix.
func TestMuonTakesAnyShape(t *testing.T) {
	dev := testdev.Shared(t)
	p := params{nn.NewConv2d(3, 4, 2).Weight, nn.NewLinear(12, 4).Weight, nn.NewLinear(5, 1).Weight, nn.NewLinear(1, 5).Weight}
	for _, p := range p {
		nn.Constant(p, 0)
	}
	expect.OK(t, nn.To(p, dev))
	opt := optim.NewMuon(p, 1)
	for _, scale := range []float64{0, 1} { // a gradient of zeros has no direction
		expect.OK(t, autograd.Train(t.Context(), dev, func(tp *autograd.Tape) error {
			loss := tp.Zeros(tensor.Float32)
			for _, p := range p {
				grad := tp.Sin(tp.Square(tp.Arange(tensor.Float32, 0, float64(p.Value().Len()), 1)))
				loss = tp.Add(loss, tp.Sum(tp.Mul(tp.Reshape(tp.Param(p), -1), grad)))
			}
			return opt.Step(tp.Backward(tp.Scale(loss, scale)))
		}))
	}
	values := func(i int) []float64 { return tensor.ToSlice[float64](p[i].Value()) }
	within(t, "the convolution", values(0), values(1), 0)
	row := values(2)
	if row[1] > -0.3 {
		t.Errorf("the row has moved to %v", row)
	}
	for i := range row {
		row[i] *= math.Sqrt(5)
	}
	within(t, "the column", values(3), row, 1e-6)
}
