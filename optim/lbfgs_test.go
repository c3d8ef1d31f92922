package optim_test

import (
	"context"
	"errors"
	"math"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/optim"
	"github.com/spoolml/spool/tensor"
)

func TestAFailedLBFGSStepChangesNothing(t *testing.T) {
	dev, mine := testdev.Shared(t), errors.New("mine")
	unbroken := newNet(t)
	unbroken.train(t, runs["lbfgs"](nn.Params(unbroken)), 0, 2, false)

	n := newNet(t)
	opt := runs["lbfgs"](nn.Params(n)).(*optim.LBFGS)
	n.train(t, opt, 0, 1, false)
	before := n.weights()
	for _, want := range []error{mine, context.Canceled, autograd.ErrNaN, tensor.ErrInvalid, nil} {
		ctx, cancel := context.WithCancel(t.Context())
		calls := 0
		func() {
			defer func() {
				if r := recover(); (r != nil) != (want == nil) {
					t.Errorf("with %v, the panic is %v", want, r)
				}
			}()
			_, err := opt.Step(ctx, dev, func(tp *autograd.Tape) (*tensor.Tensor, error) {
				loss := n.loss(tp, batch(0))
				if calls++; calls < 3 {
					return loss, nil
				}
				return map[error]func() (*tensor.Tensor, error){
					mine:              func() (*tensor.Tensor, error) { return nil, mine },
					context.Canceled:  func() (*tensor.Tensor, error) { cancel(); return loss, nil },
					autograd.ErrNaN:   func() (*tensor.Tensor, error) { return tp.Scale(loss, math.NaN()), nil },
					tensor.ErrInvalid: func() (*tensor.Tensor, error) { return nil, nil },
					nil:               func() (*tensor.Tensor, error) { panic(mine) },
				}[want]()
			})
			if !errors.Is(err, want) {
				t.Errorf("got %v, want %v", err, want)
			}
		}()
		cancel()
		within(t, "after a failure", n.weights(), before, 0)
	}
	n.train(t, opt, 1, 2, false)
	within(t, "a step after failures", n.weights(), unbroken.weights(), 1e-12)
}

// x − log(x)/10 is lowest at 0.1, and NaN where the first trial lands.
func TestALineSearchBacksAwayFromNaN(t *testing.T) {
	dev, p := testdev.Open(t), ones(t, nil, nil, nil)
	expect.OK(t, nn.To(p, dev))
	p[1].SetFrozen(true)
	opt, idle := optim.NewLBFGS(p, 5, optim.WithStrongWolfe(), optim.WithEvaluations(200), optim.WithTolerances(1e-9, 0)), dev.Memory().Live
	_, err := opt.Step(t.Context(), dev, func(tp *autograd.Tape) (*tensor.Tensor, error) {
		x := tp.Mul(tp.Param(p[0]), tp.Param(p[1]))
		return tp.Sub(x, tp.Scale(tp.Log(x), 0.1)), nil
	})
	expect.OK(t, err)
	within(t, "the minimum", tensor.ToSlice[float64](p[0].Value()), []float64{0.1}, 1e-6)
	wantValues(t, p[1:], 1, 1)
	if opt.Release(); dev.Memory().Live != idle {
		t.Errorf("%d bytes are in use, and %d were before", dev.Memory().Live, idle)
	}
}

func TestBadLBFGSSettingsAreErrors(t *testing.T) {
	p := ones(t, nil)
	mixed := append(params{autograd.NewParam(tensor.Zeros(tensor.Float32))}, p...)
	expect.OK(t, nn.To(mixed, testdev.Shared(t)))
	for words, opt := range map[string]*optim.LBFGS{
		"no parameters": optim.NewLBFGS(nil, 1),
		"is nil":        optim.NewLBFGS(params{nil}, 1),
		"rate is NaN":   optim.NewLBFGS(p, math.NaN()),
		"at least 1":    optim.NewLBFGS(p, 1, optim.WithHistory(0)),
		"tolerances":    optim.NewLBFGS(p, 1, optim.WithTolerances(-1, 0)),
		"all float32":   optim.NewLBFGS(mixed, 1),
	} {
		_, err := opt.Step(t.Context(), testdev.Shared(t), func(tp *autograd.Tape) (*tensor.Tensor, error) { return tp.Param(p[0]), nil })
		refused(t, err, words)
	}
}
