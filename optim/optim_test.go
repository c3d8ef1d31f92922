package optim_test

import (
	"context"
	"errors"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/checkpoint"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/optim"
	"github.com/spoolml/spool/tensor"
)

// The kernels of the rules are compared with PyTorch's in package tests.

func ones(t *testing.T, shapes ...[]int) (params []*autograd.Param) {
	for _, shape := range shapes {
		params = append(params, autograd.NewParam(tensor.Full(tensor.Float64, 1, shape...)))
	}
	expect.OK(t, nn.To(params, testdev.Shared(t)))
	return params
}

// descend takes a step in which every gradient is 1.
func descend(t *testing.T, opt *optim.Optimizer, params []*autograd.Param, averages ...*optim.Average) error {
	return autograd.Train(context.Background(), testdev.Shared(t), func(tp *autograd.Tape) error {
		loss := tp.Zeros(tensor.Float64)
		for _, p := range params {
			loss = tp.Add(loss, tp.Sum(tp.Param(p)))
		}
		err := opt.Step(tp.Backward(loss))
		for _, a := range averages {
			err = errors.Join(err, a.Update(tp))
		}
		return err
	})
}

func wantValues(t *testing.T, params []*autograd.Param, want ...float64) {
	t.Helper()
	for i, p := range params {
		if got := tensor.ToSlice[float64](p.Value())[0]; !(math.Abs(got-want[i]) < 1e-12) {
			t.Errorf("parameter %d is %g, want %g", i, got, want[i])
		}
	}
}

func TestGroupsAndFreezing(t *testing.T) {
	params := ones(t, []int{2, 2}, []int{2}, []int{2, 2}, []int{2, 2})
	params[3].SetFrozen(true)
	opt := optim.NewSGD(params, 0.1, optim.WithWeightDecay(1), optim.WithoutDecayOnVectors(),
		optim.WithGroup(params[2:3], optim.WithRateFactor(0.5), optim.WithWeightDecay(2)))
	expect.OK(t, descend(t, opt, params))
	wantValues(t, params, 0.8, 0.9, 0.85, 1)
}

func TestScheduleSetsEachStepsRate(t *testing.T) {
	params := ones(t, nil, nil)
	opt := optim.NewSGD(params, 0.1, optim.WithSchedule(optim.WarmUp(2, optim.Milestones(0.1, 1))), optim.WithUnusedParams())
	for _, want := range []float64{0.95, 0.85, 0.75, 0.74} {
		expect.OK(t, descend(t, opt, params[:1]))
		wantValues(t, params, want, 1)
	}
}

func TestRestoreGoesOnExactly(t *testing.T) {
	start := func() (*optim.Optimizer, []*autograd.Param) {
		params := ones(t, []int{3})
		return optim.NewAdamW(params, 0.1, optim.WithAMSGrad(), optim.WithSchedule(optim.Cosine(5))), params
	}
	opt, params := start()
	expect.OK(t, errors.Join(descend(t, opt, params), descend(t, opt, params)))
	state, err := opt.State()
	resumed, copied := start()
	expect.OK(t, errors.Join(err, resumed.Restore(state), copied[0].Set(params[0].Value()), descend(t, opt, params), descend(t, resumed, copied)))
	if a, b := tensor.ToBytes(params[0].Value()), tensor.ToBytes(copied[0].Value()); !slices.Equal(a, b) {
		t.Error("the resumed run differs")
	}
	for words, other := range map[string]*optim.Optimizer{
		"momentum_buffer": optim.NewSGD(params, 0.1, optim.WithMomentum(0.9)),
		"max_exp_avg_sq":  optim.NewAdam(params, 0.1),
		"want [4]":        optim.NewAdam(ones(t, []int{4}), 0.1),
	} {
		if err := other.Restore(state); err == nil || !strings.Contains(err.Error(), words) || other.Steps() != 0 {
			t.Errorf("want an error with %q and no change, got %v", words, err)
		}
	}
}

func TestBadSettingsAreErrors(t *testing.T) {
	params := ones(t, nil)
	for words, opt := range map[string]*optim.Optimizer{
		"rate is -1":         optim.NewSGD(params, -1),
		"needs momentum":     optim.NewSGD(params, 1, optim.WithNesterov()),
		"beta1 is 1":         optim.NewAdam(params, 1, optim.WithBetas(1, 0.9)),
		"decay is NaN":       optim.NewRMSprop(params, 1, optim.WithWeightDecay(math.NaN())),
		"no parameters":      optim.NewAdagrad(nil, 1),
		"is in a group, but": optim.NewSGD(params, 1, optim.WithGroup(ones(t, nil))),
	} {
		if err := descend(t, opt, params); !errors.Is(err, tensor.ErrInvalid) || !strings.Contains(err.Error(), words) {
			t.Errorf("want an error with %q, got %v", words, err)
		}
	}
	wantValues(t, params, 1)
}

func TestAverages(t *testing.T) {
	params := ones(t, []int{2})
	opt, plain, moving := optim.NewSGD(params, 1), optim.NewAverage(params), optim.NewMovingAverage(params, 0.75)
	if plain.Swap() == nil {
		t.Error("swapped in an average of nothing")
	}
	for range 3 { // the values are 0, -1 and -2
		expect.OK(t, descend(t, opt, params, plain, moving))
		state, err := moving.State()
		expect.OK(t, errors.Join(err, moving.Restore(state)))
	}
	for average, want := range map[*optim.Average]float64{plain: -1, moving: 0.75*-0.25 + 0.25*-2} {
		expect.OK(t, average.Swap())
		wantValues(t, params, want)
		expect.OK(t, average.Swap())
		wantValues(t, params, -2)
	}
}

func TestPlateau(t *testing.T) {
	p := optim.NewPlateau(0.5, 1)
	var factors []float64
	for _, loss := range []float64{3, 2, 2, 1.9999, 1, 5, 5, 5} {
		state, err := p.State()
		p = optim.NewPlateau(0.5, 1)
		expect.OK(t, errors.Join(err, p.Restore(state)))
		p.Observe(loss)
		factors = append(factors, p.Factor(0))
	}
	if want := []float64{1, 1, 1, 0.5, 0.5, 0.5, 0.25, 0.25}; !slices.Equal(factors, want) {
		t.Errorf("got %v, want %v", factors, want)
	}
}

func TestARunSavedWhileSwappedResumesAsItWentOn(t *testing.T) {
	// The values are 0, -1 and -2 before the swap.
	for back, want := range map[bool][2]float64{true: {-4, -2}, false: {-3, -2.2}} {
		var file *checkpoint.File
		for _, resume := range []bool{false, true} {
			params := ones(t, nil)
			opt, average := optim.NewSGD(params, 1), optim.NewAverage(params)
			if resume {
				expect.OK(t, file.Load(params, checkpoint.WithState("average", average)))
			} else {
				for range 3 {
					expect.OK(t, descend(t, opt, params, average))
				}
				expect.OK(t, average.Swap())
				path := filepath.Join(t.TempDir(), "run.safetensors")
				expect.OK(t, checkpoint.Save(path, params, checkpoint.WithState("average", average)))
				file = expect.Must(checkpoint.Read(path))
			}
			if back {
				expect.OK(t, average.Swap())
			} else if resume {
				expect.OK(t, errors.Join(average.Swap(), average.Swap()))
			}
			expect.OK(t, errors.Join(descend(t, opt, params, average), descend(t, opt, params, average)))
			wantValues(t, params, want[0])
			expect.OK(t, average.Swap())
			wantValues(t, params, want[1])
		}
	}
}

func TestTrainingGoesOnAfterASingleSwap(t *testing.T) {
	params := ones(t, nil)
	opt, average := optim.NewSGD(params, 1), optim.NewAverage(params)
	for range 3 {
		expect.OK(t, descend(t, opt, params, average))
	}
	expect.OK(t, errors.Join(average.Swap(), descend(t, opt, params, average))) // from the mean, -1
	state, err := average.State()
	expect.OK(t, errors.Join(err, average.Restore(state), descend(t, opt, params, average)))
	wantValues(t, params, -3)
	expect.OK(t, average.Swap())
	wantValues(t, params, (4*-2-3)/5.0)
}
