package tests_test

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/data"
	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// These tests are of what a compiled step must keep, although its kernels run late.

type tensors = []*tensor.Tensor

func vectorOf(values ...float32) *tensor.Tensor { return tensor.FromSlice(values) }

// compiledOf returns a replayed step of one result, which the test releases.
func compiledOf(t *testing.T, dev tensor.Device, f func(tp *autograd.Tape, in tensors) *tensor.Tensor, opts ...autograd.Option) *autograd.Step {
	step := autograd.Compile(dev, func(tp *autograd.Tape, in tensors) (tensors, error) { return tensors{f(tp, in)}, nil }, opts...)
	t.Cleanup(step.Release)
	return step
}

func wantRun(t *testing.T, step *autograd.Step, want []float64, inputs ...*tensor.Tensor) *tensor.Tensor {
	t.Helper()
	out, err := step.Run(t.Context(), inputs...)
	expect.OK(t, err)
	if got := coreValues(out[0]); fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("got %v, want %v", got, want)
	}
	return out[0]
}

func onDevice(t *testing.T, dev tensor.Device, values ...float32) *autograd.Param {
	p := autograd.NewBuffer(vectorOf(values...))
	expect.OK(t, nn.To(p, dev))
	return p
}

func TestFusionKeepsTheMeaningOfEachKernel(t *testing.T) {
	nan := float32(0)
	nan /= nan
	for name, c := range map[string]struct {
		x    *tensor.Tensor
		f    func(tp *autograd.Tape, x *tensor.Tensor) *tensor.Tensor
		want []float64
	}{
		"a write in place from other places": {vectorOf(1, 2, 3), func(tp *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
			x = ops.Clone(tp.Ops(), x)
			ops.Copy(tp.Ops(), x, tp.Add(x, tp.Concat(0, x.Slice(0, 2, 3, 1), x.Slice(0, 1, 2, 1), x.Slice(0, 0, 1, 1))))
			return x
		}, []float64{4, 4, 4}},
		"a read before a write through an alias": {vectorOf(1, 2), func(tp *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
			x = ops.Clone(tp.Ops(), x)
			y := tp.Scale(x.Reshape(1, 2), 2)
			ops.Copy(tp.Ops(), x, tp.Zeros(tensor.Float32))
			return tp.Add(tp.Tanh(x), y)
		}, []float64{2, 4}},
		"a cast that rounds": {vectorOf(257), func(tp *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
			return tp.Cast(tp.Cast(x, tensor.BFloat16), tensor.Float32)
		}, []float64{256}},
		"NaN in an extreme": {vectorOf(nan, 1), func(tp *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
			return tp.Maximum(tp.Neg(x), tp.Neg(tp.Roll(x, 1, 0)))
		}, []float64{float64(nan), float64(nan)}},
		"lanes that are not used": {vectorOf(3, 2, 1, 4, 5, 6, 7, 8, 9), func(tp *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
			return tp.Max(tp.Neg(x))
		}, []float64{-1}},
		"the gradient of a maximum in half precision": {coreRandom(1, 3, 64), func(tp *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
			x = tp.Watch(tp.Cast(x, tensor.BFloat16))
			y := tp.Scale(tp.Shift(x, 0.3), 1.7)
			dx := tp.Backward(tp.Sum(tp.Softmax(tp.Unsqueeze(tp.Max(y, 1), 1), 1)), autograd.WithRetainedGraph()).Input(x)
			return tp.Round(tp.Sum(tp.Cast(tp.Add(dx, tp.Backward(tp.Sum(tp.Max(y, 1))).Input(x)), tensor.Float32), 1))
		}, []float64{2, 2, 2}},
	} {
		t.Run(name, func(t *testing.T) {
			step := compiledOf(t, testdev.Shared(t), func(tp *autograd.Tape, in tensors) *tensor.Tensor { return c.f(tp, in[0]) }, autograd.WithReplay())
			for range 3 {
				wantRun(t, step, c.want, c.x)
			}
		})
	}
}

func TestReplayLeavesKeptOutputsAlone(t *testing.T) {
	step := compiledOf(t, testdev.Shared(t), func(tp *autograd.Tape, in tensors) *tensor.Tensor { return tp.Sum(in[0]) }, autograd.WithReplay())
	var kept tensors
	for i := range float32Range(6) {
		kept = append(kept, wantRun(t, step, []float64{float64(2 * i)}, vectorOf(i, i)).Retain())
	}
	for i, sum := range kept {
		if got := tensor.Item[int](sum); got != 2*i {
			t.Errorf("the sum of run %d is now %d", i, got)
		}
		sum.Release()
	}
}

func float32Range(n float32) func(func(float32) bool) {
	return func(yield func(float32) bool) {
		for i := float32(0); i < n && yield(i); i++ {
		}
	}
}

func TestReplayTakesItsOutputsAsInputs(t *testing.T) {
	calls := 0
	step := autograd.Compile(testdev.Shared(t), func(tp *autograd.Tape, in tensors) (tensors, error) {
		calls++
		return tensors{tp.Add(in[0], in[1]), in[0]}, nil
	}, autograd.WithReplay())
	defer step.Release()
	pair := tensors{vectorOf(1), vectorOf(0)}
	for range 10 {
		var err error
		pair, err = step.Run(t.Context(), pair...)
		expect.OK(t, err)
	}
	if got := tensor.Item[int](pair[0]); got != 89 || calls > 3 {
		t.Errorf("the Fibonacci number is %d after %d calls, want 89", got, calls)
	}
}

// Each of these steps does something that a replay would not, so its function must go on being called.
func TestStepThatCannotBeReplayedIsRecordedEachTime(t *testing.T) {
	dev := testdev.Shared(t)
	var run float32
	state, log, carried := onDevice(t, dev, 0), onDevice(t, dev, 0), vectorOf(0)
	count := onDevice(t, dev, 0)
	for name, c := range map[string]struct {
		reason string
		f      func(tp *autograd.Tape, in tensors) *tensor.Tensor
	}{
		"Set of a host value": {"Param.Set", func(tp *autograd.Tape, _ tensors) *tensor.Tensor {
			expect.OK(t, state.Set(vectorOf(run)))
			return tp.Scale(tp.Param(state), 1)
		}},
		"Set after a use": {"Param.Set", func(tp *autograd.Tape, _ tensors) *tensor.Tensor {
			expect.OK(t, state.Set(vectorOf(run-1)))
			old := tp.Shift(tp.Param(state), 1)
			expect.OK(t, state.Set(vectorOf(100)))
			return old
		}},
		"Set of what the step does not use": {"Param.Set", func(tp *autograd.Tape, in tensors) *tensor.Tensor {
			expect.OK(t, log.Set(vectorOf(run)))
			return tp.Input(vectorOf(run))
		}},
		"a look at an input": {"values of an input", func(tp *autograd.Tape, in tensors) *tensor.Tensor {
			return tp.Full(tensor.Float32, tensor.Item[float64](in[0]), 1)
		}},
		"a look at state that the step changes": {"that it writes to", func(tp *autograd.Tape, _ tensors) *tensor.Tensor {
			before := tensor.Item[float64](count.Value())
			ops.Copy(tp.Ops(), tp.Param(count), tp.Shift(tp.Param(count), 1))
			return tp.Full(tensor.Float32, before, 1)
		}},
		"state that is exchanged": {"releases a tensor", func(tp *autograd.Tape, _ tensors) *tensor.Tensor {
			old := carried
			defer old.Release()
			carried = tp.Keep(tp.Shift(tp.Input(old), 1))
			return tp.Shift(carried, -1)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			var listing strings.Builder
			step := compiledOf(t, dev, c.f, autograd.WithReplay(), autograd.WithListing(&listing))
			for run = range float32Range(5) {
				wantRun(t, step, []float64{float64(run)}, vectorOf(run))
			}
			if reasons := regexp.MustCompile("not replayed.*").FindAllString(listing.String(), -1); len(reasons) != 1 || !strings.Contains(reasons[0], c.reason) {
				t.Errorf("the listing says %q, want one reason with %q", reasons, c.reason)
			}
		})
	}
	carried.Release()
}

// A sum that starts from zeros is state if the function keeps it, and not if it only returns it.
func TestReplayTellsResultsFromState(t *testing.T) {
	for _, keeps := range []bool{false, true} {
		var kept *tensor.Tensor
		calls := 0
		step := autograd.Compile(testdev.Shared(t), func(tp *autograd.Tape, in tensors) (tensors, error) {
			sum := kept
			if calls++; sum == nil {
				sum = tp.Zeros(tensor.Float32, 2)
			}
			if keeps && calls == 2 {
				kept = tp.Keep(sum)
			}
			ops.Copy(tp.Ops(), sum.Slice(0, 1, 2, 1), tp.Add(sum.Slice(0, 1, 2, 1), in[0]))
			return tensors{sum, sum.Slice(0, 1, 2, 1)}, nil
		}, autograd.WithReplay())
		for run := range 6 {
			want := 1.0
			if keeps {
				want = float64(max(run, 1))
			}
			wantRun(t, step, []float64{0, want}, vectorOf(1))
		}
		if want := map[bool]int{false: 2, true: 3}[keeps]; calls != want {
			t.Errorf("keeps is %t, and the function ran %d times, want %d", keeps, calls, want)
		}
		step.Release()
		kept.Release()
	}
}

func TestReplayFollowsStateThatItsFunctionRead(t *testing.T) {
	dev := testdev.Shared(t)
	factor := onDevice(t, dev, 1)
	for name, read := range map[string]func(tp *autograd.Tape) *tensor.Tensor{
		"in Go": func(tp *autograd.Tape) *tensor.Tensor {
			return tp.Full(tensor.Float32, tensor.Item[float64](tp.Param(factor)))
		},
		"on another tape": func(*autograd.Tape) (y *tensor.Tensor) {
			coreTrain(t, dev, func(tp *autograd.Tape) { y = tp.Keep(tp.Detach(tp.Scale(tp.Param(factor), 1))) })
			return y
		},
	} {
		t.Run(name, func(t *testing.T) {
			calls := 0
			step := compiledOf(t, dev, func(tp *autograd.Tape, in tensors) *tensor.Tensor {
				calls++
				y := read(tp)
				defer y.Release()
				return tp.Mul(in[0], y)
			}, autograd.WithReplay())
			for _, value := range []float32{2, 3} {
				expect.OK(t, factor.Set(vectorOf(value)))
				for range 4 {
					wantRun(t, step, []float64{10 * float64(value)}, vectorOf(10))
				}
			}
			if calls != 4 {
				t.Errorf("the function ran %d times, want twice for each value", calls)
			}
		})
	}
}

func TestReplayNoticesARestoredMeter(t *testing.T) {
	for restoreAt := 1; restoreAt <= 3; restoreAt++ {
		var meter data.Meter
		empty, err := meter.State()
		expect.OK(t, err)
		step := compiledOf(t, testdev.Shared(t), func(tp *autograd.Tape, in tensors) *tensor.Tensor {
			meter.Add(tp, tp.Sum(in[0]), nil, nil)
			return in[0]
		}, autograd.WithReplay())
		for run := range restoreAt + 6 {
			if run == restoreAt {
				expect.OK(t, meter.Restore(empty))
			}
			wantRun(t, step, []float64{1}, vectorOf(1))
		}
		if got, err := meter.Read(); err != nil || got.Count != 6 {
			t.Errorf("restored before run %d, it counts %d (%v), want 6", restoreAt, got.Count, err)
		}
		meter.Release()
	}
}

func TestReplayStartsAnUploadAgain(t *testing.T) {
	step := compiledOf(t, testdev.Shared(t), func(tp *autograd.Tape, in tensors) *tensor.Tensor {
		x := tp.Input(vectorOf(1, 2))
		ops.Copy(tp.Ops(), x, tp.Add(x, in[0]))
		return tp.Neg(x)
	}, autograd.WithReplay())
	for range 4 {
		wantRun(t, step, []float64{-11, -12}, vectorOf(10))
	}
}

func TestStepMayReadValuesAndRefillItsSlices(t *testing.T) {
	dev, values := testdev.Shared(t), []float32{1, 2}
	wrapped, weight := tensor.Wrap(values), onDevice(t, dev, 1, 1)
	step := compiledOf(t, dev, func(tp *autograd.Tape, _ tensors) *tensor.Tensor {
		copy(values, []float32{1, 2})
		first := tp.Scale(tp.Input(wrapped), 10)
		copy(values, []float32{3, 4})
		sum := tp.Add(first, tp.Input(wrapped))
		ops.Copy(tp.Ops(), tp.Param(weight), sum)
		var seen float64
		expect.OK(t, autograd.Infer(t.Context(), dev, func(inner *autograd.Tape) error {
			seen = tensor.Item[float64](inner.Sum(inner.Param(weight)))
			return nil
		}))
		return tp.Shift(sum, seen+tensor.Item[float64](tp.Max(first)))
	})
	wantRun(t, step, []float64{13 + 57, 24 + 57})
}

func TestLateFailureNamesItsOperationAndUndoesTheCount(t *testing.T) {
	for _, opts := range [][]autograd.Option{nil, {autograd.WithReplay()}} {
		r := coreStart(t, testdev.Open(t), 0)
		step := autograd.Compile(r.dev, func(tp *autograd.Tape, in tensors) (tensors, error) {
			loss := tp.Layer("head", func() *tensor.Tensor { return r.loss(tp, in[0], tp.Shift(in[1], 1)) })
			return nil, r.opt.Step(tp.Backward(loss))
		}, opts...)
		x, _ := coreBatch(1, 2)
		for taken := range 3 {
			weights := r.weights()
			_, err := step.Run(t.Context(), x, tensor.FromSlice([]int{0, 4}))
			if testdev.GPU() { // only the card sees the label
				if err = errors.Join(err, r.dev.Synchronize()); !errors.Is(err, tensor.ErrInvalid) {
					t.Errorf("got %v", err)
				}
			} else if coreRefused(t, err, tensor.ErrInvalid, "head", "CrossEntropy", "label 5"); r.opt.Steps() != taken {
				t.Errorf("%d steps are counted, want %d", r.opt.Steps(), taken)
			}
			if !slices.Equal(r.weights(), weights) {
				t.Error("the weights changed")
			}
			_, err = step.Run(t.Context(), x, tensor.FromSlice([]int{0, 3}))
			expect.OK(t, err)
		}
		step.Release()
	}
}

func TestWorkBeforeAnErrorStillRuns(t *testing.T) {
	dev, mine := testdev.Shared(t), errors.New("mine")
	count := onDevice(t, dev, 0)
	ctx, cancel := context.WithCancel(t.Context())
	for i, end := range []func() error{
		func() error { return mine },
		func() error { panic(mine) },
		func() error { cancel(); return nil },
	} {
		step := autograd.Compile(dev, func(tp *autograd.Tape, _ tensors) (tensors, error) {
			ops.Copy(tp.Ops(), tp.Param(count), tp.Shift(tp.Param(count), 1))
			return nil, end()
		})
		func() {
			defer func() { _ = recover() }()
			_, _ = step.Run(ctx)
		}()
		step.Release()
		coreClose(t, "the count", coreValues(count.Value()), []float64{float64(i + 1)}, 0)
	}
}

func TestCompiledStepSurvivesEachFailedAllocation(t *testing.T) {
	x, y := coreBatch(1, 8)
	for _, opts := range [][]autograd.Option{nil, {autograd.WithReplay()}} {
		dev := testdev.Open(t)
		for failing := range 3 { // the first run, the capture and a replay
			for n, fired := 0, true; fired; n++ {
				r := coreStart(t, dev, 0.25)
				step := autograd.Compile(dev, r.stepFunc(new(int)), opts...)
				for run := range 4 {
					weights, steps := r.weights(), r.opt.Steps()
					stop := func() bool { return fired }
					if run == failing {
						stop = exec.Backend(dev).Allocator().FailAt(n)
					}
					_, err := step.Run(t.Context(), x, y)
					if fired = stop(); err == nil {
						steps++
					} else if coreRefused(t, err, tensor.ErrOutOfMemory); run != failing {
						t.Fatalf("allocation %d of run %d fails run %d: %v", n, failing, run, err)
					}
					if r.opt.Steps() != steps || slices.Equal(r.weights(), weights) != (err != nil) {
						t.Fatalf("allocation %d of run %d gave %v, with %d steps counted of %d", n, run, err, r.opt.Steps(), steps)
					}
				}
				step.Release()
				r.opt.Release()
				nn.Init(r.model, 1) // which frees the generator
				if expect.OK(t, nn.To(r.model, tensor.Host())); dev.Memory().Live != 0 {
					t.Fatalf("allocation %d of run %d leaks %d bytes", n, failing, dev.Memory().Live)
				}
			}
		}
	}
}
