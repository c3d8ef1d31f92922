package tests_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/ops/cudnn"
	"github.com/spoolml/spool/optim"
	"github.com/spoolml/spool/tensor"
)

func (r *coreRun) stepFunc(calls *int) autograd.StepFunc {
	return func(tp *autograd.Tape, in []*tensor.Tensor) ([]*tensor.Tensor, error) {
		*calls++
		loss := r.loss(tp, in[0], in[1])
		return []*tensor.Tensor{loss}, r.opt.Step(tp.Backward(loss).ClipNorm(1))
	}
}

// The run has a schedule, dropout, a cumulative BatchNorm, a weight average and
// two batch sizes, and under float16 a loss scale that starts too high.
func TestReplayedAndEagerTrainingAgreeBitForBit(t *testing.T) {
	dev := testdev.Open(t, cudnn.WithDeterminism())
	for _, precision := range []tensor.DType{tensor.Float32, tensor.BFloat16, tensor.Float16} {
		train := func(replay bool) (history []float64, calls int) {
			r, scaler := coreStart(t, dev, 0.25), autograd.NewLossScaler()
			expect.OK(t, scaler.Restore(map[string]*tensor.Tensor{"scale": tensor.Scalar(0x1p24), "growth_tracker": tensor.Scalar(0)}))
			r.opt = optim.NewAdamW(nn.Params(r.model), 1e-2, optim.WithSchedule(optim.WarmUp(10, optim.Cosine(40))), optim.WithoutDecayOnVectors())
			average, f := optim.NewAverage(nn.Params(r.model)), r.stepFunc(&calls)
			both := func(tp *autograd.Tape, in []*tensor.Tensor) ([]*tensor.Tensor, error) {
				out, err := f(tp, in)
				return out, errors.Join(err, average.Update(tp))
			}
			opts := []autograd.Option{autograd.WithPrecision(precision), autograd.WithLossScaler(scaler), autograd.WithReplay()}
			step := autograd.Compile(dev, both, opts...)
			defer step.Release()
			note := func(out []*tensor.Tensor, err error) error {
				if err == nil {
					history = append(history, tensor.Item[float64](out[0]))
				}
				return err
			}
			for i := range 50 {
				x, y := coreBatch(uint64(i), 8-i%5/4*2)
				if replay {
					expect.OK(t, note(step.Run(t.Context(), x, y)))
					continue
				}
				expect.OK(t, autograd.Train(t.Context(), dev, func(tp *autograd.Tape) error {
					return note(both(tp, []*tensor.Tensor{tp.Input(x), tp.Input(y)}))
				}, opts...))
			}
			scale, _ := coreScale(t, scaler)
			history = slices.Concat(history, coreState(r.model), []float64{scale, float64(r.opt.Steps())})
			expect.OK(t, average.Swap())
			return append(history, r.weights()...), calls
		}
		eager, _ := train(false)
		replayed, calls := train(true)
		coreClose(t, precision.String(), replayed, eager, 0)
		if calls != 4 {
			t.Errorf("the step function ran %d times, want twice for each batch size", calls)
		}
	}
}

func TestReplayedDropoutDrawsNewMasks(t *testing.T) {
	layer := nn.NewDropout(0.5)
	step := autograd.Compile(testdev.Shared(t), func(tp *autograd.Tape, in []*tensor.Tensor) ([]*tensor.Tensor, error) {
		return []*tensor.Tensor{layer.Forward(tp, in[0])}, nil
	}, autograd.WithReplay())
	defer step.Release()
	var last []float64
	for i := range 5 {
		out, err := step.Run(context.Background(), tensor.Full(tensor.Float32, 1, 16, 16))
		if expect.OK(t, err); slices.Equal(coreValues(out[0]), last) {
			t.Errorf("run %d repeated the last mask", i)
		}
		last = coreValues(out[0])
	}
}

func TestCompiledStepNoticesARestoredOptimizer(t *testing.T) {
	dev := testdev.Open(t, cudnn.WithDeterminism())
	train := func(restore bool) []float64 {
		r := coreStart(t, dev, 0)
		step := autograd.Compile(dev, r.stepFunc(new(int)), autograd.WithReplay())
		defer step.Release()
		for i := range 8 {
			x, y := coreBatch(uint64(i), 8)
			_, err := step.Run(context.Background(), x, y)
			if expect.OK(t, err); restore && i == 3 {
				state, err := r.opt.State()
				expect.OK(t, errors.Join(err, r.opt.Restore(state)))
			}
		}
		state, err := r.opt.State()
		expect.OK(t, err)
		return slices.Concat(r.weights(), coreValues(state["0.exp_avg"]))
	}
	coreClose(t, "weights and moments", train(true), train(false), 0)
}

func TestCompiledStepRefusesABadLabelAtOnce(t *testing.T) {
	r := coreStart(t, testdev.Shared(t), 0)
	step := autograd.Compile(r.dev, r.stepFunc(new(int)), autograd.WithReplay())
	defer step.Release()
	x, y := coreBatch(1, 4)
	for range 3 {
		_, err := step.Run(context.Background(), x, tensor.FromSlice([]int{0, 1, 9, 2}))
		coreRefused(t, err, tensor.ErrInvalid, "label 9")
		_, err = step.Run(context.Background(), x, y)
		expect.OK(t, errors.Join(err, r.dev.Synchronize()))
	}
	if r.opt.Steps() != 3 {
		t.Errorf("%d steps were counted, want 3", r.opt.Steps())
	}
}

func TestReadingDuringCaptureIsAnError(t *testing.T) {
	dev, read := testdev.Open(t), true
	step := autograd.Compile(dev, func(tp *autograd.Tape, in []*tensor.Tensor) ([]*tensor.Tensor, error) {
		sum := tp.Sum(in[0])
		if read {
			tensor.Item[float32](sum)
		}
		return []*tensor.Tensor{sum}, nil
	}, autograd.WithReplay())
	x := tensor.FromSlice([]float32{1, 2})
	_, err := step.Run(context.Background(), x)
	expect.OK(t, err)
	_, err = step.Run(context.Background(), x)
	coreRefused(t, err, tensor.ErrInvalid, "captur")
	read = false
	out, err := step.Run(context.Background(), x)
	if expect.OK(t, err); tensor.Item[float32](out[0]) != 3 {
		t.Errorf("the next run gave %v", coreValues(out[0]))
	}
	if step.Release(); dev.Memory().Live != 0 {
		t.Errorf("%d bytes are live after Release", dev.Memory().Live)
	}
}

func TestProfile(t *testing.T) {
	r := coreStart(t, testdev.Shared(t), 0)
	x, y := coreBatch(1, 8)
	var profile autograd.Profile
	expect.OK(t, r.step(x, y, autograd.WithProfile(&profile)))
	events := profile.Events()
	var norms []autograd.ProfileEvent
	for _, e := range events {
		if e.Layer == "1 (BatchNorm)" && strings.HasPrefix(e.Op, "BatchNorm") {
			norms = append(norms, e)
		}
		if e.Op == "Rectify" {
			t.Errorf("%s ran apart from its BatchNorm", e.Layer)
		}
	}
	const activation = 8 * 8 * 8 * 8 * 4
	if len(norms) != 2 || norms[0].Backward || !norms[1].Backward || norms[0].Engine == "" ||
		norms[0].Bytes/activation != 2 || norms[1].Bytes/activation != 3 || norms[1].Start < norms[0].Start+norms[0].Duration {
		t.Fatalf("the first BatchNorm's events are %+v", norms)
	}
	for _, want := range []string{"ConvBackwardWeight", "9 (Linear)", norms[0].Engine} {
		if !strings.Contains(profile.String(), want) {
			t.Errorf("the table has no %q:\n%v", want, &profile)
		}
	}
	var file bytes.Buffer
	var chrome struct{ TraceEvents []struct{ Name, Ph string } }
	expect.OK(t, errors.Join(profile.WriteTrace(&file), json.Unmarshal(file.Bytes(), &chrome)))
	if spans := chrome.TraceEvents; len(spans) != len(events) || spans[0].Name != events[0].Op || spans[0].Ph != "X" {
		t.Errorf("the trace has %d spans for %d events", len(spans), len(events))
	}
}
