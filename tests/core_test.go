package tests_test

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/optim"
	"github.com/spoolml/spool/tensor"
)

// coreRandom returns seeded normal float32 values.
func coreRandom(seed uint64, shape ...int) *tensor.Tensor {
	rng := rand.New(rand.NewPCG(seed, 7))
	values := tensor.ToSlice[float32](tensor.Zeros(tensor.Float32, shape...))
	for i := range values {
		values[i] = float32(rng.NormFloat64())
	}
	return tensor.FromSlice(values).Reshape(shape...)
}

func coreTrain(t *testing.T, dev tensor.Device, f func(tp *autograd.Tape), opts ...autograd.Option) {
	t.Helper()
	if err := coreTry(dev, f, opts...); err != nil {
		t.Fatal(err)
	}
}

func coreTry(dev tensor.Device, f func(tp *autograd.Tape), opts ...autograd.Option) error {
	return autograd.Train(context.Background(), dev, func(tp *autograd.Tape) error { f(tp); return nil }, opts...)
}

func coreInfer(t *testing.T, dev tensor.Device, model nn.Module, x *tensor.Tensor, opts ...autograd.Option) (y []float64) {
	t.Helper()
	expect.OK(t, autograd.Infer(context.Background(), dev, func(tp *autograd.Tape) error {
		y = coreValues(model.Forward(tp, tp.Input(x)))
		return nil
	}, opts...))
	return y
}

func coreValues(x *tensor.Tensor) []float64 { return tensor.ToSlice[float64](x) }

// coreClose wants ‖got − want‖ ≤ tol·‖want‖, which NaN never meets.
func coreClose(t *testing.T, what string, got, want []float64, tol float64) {
	t.Helper()
	if len(got) != len(want) {
		t.Fatalf("%s: %d values, want %d", what, len(got), len(want))
	}
	if off := relativeError(got, want); !(off <= tol) {
		n := min(len(want), 6)
		t.Errorf("%s: off by %.3g of its norm, above %g: got %v, want %v", what, off, tol, got[:n], want[:n])
	}
}

// relativeError returns the norm of the difference as a share of want's.
func relativeError(got, want []float64) float64 {
	var diff, norm float64
	for i := range want {
		diff += (got[i] - want[i]) * (got[i] - want[i])
		norm += want[i] * want[i]
	}
	if diff == 0 {
		return 0
	}
	return math.Sqrt(diff / norm)
}

// coreRefused wants the library's own error, on one line, with the cause and the words.
func coreRefused(t *testing.T, err, cause error, words ...string) {
	t.Helper()
	if _, ok := errors.AsType[*tensor.Error](err); !ok || !errors.Is(err, cause) || strings.Contains(err.Error(), "\n") {
		t.Fatalf("got %v, want a tensor.Error caused by %q", err, cause)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("%q does not mention %q", err, word)
		}
	}
}

// coreState returns all of a model's parameters and buffers, end to end.
func coreState(model any) (values []float64) {
	for _, p := range nn.StateDict(model) {
		values = append(values, coreValues(p.Value())...)
	}
	return values
}

// A coreRun is a small network in training, with every kind of state.
type coreRun struct {
	dev   tensor.Device
	model *nn.Sequential
	opt   *optim.Optimizer
}

func coreStart(t *testing.T, dev tensor.Device, dropout float64) *coreRun {
	t.Helper()
	model := nn.NewSequential(
		nn.NewConv2d(3, 8, 3, nn.WithPadding(1), nn.WithoutBias()), nn.NewBatchNorm(8), nn.NewReLU(), nn.NewMaxPool2d(2),
		nn.NewConv2d(8, 8, 3, nn.WithPadding(1)), nn.NewBatchNorm(8, nn.WithCumulativeAverage()), nn.NewReLU(),
		nn.NewFlatten(), nn.NewDropout(dropout), nn.NewLinear(8*4*4, 5),
	)
	nn.Init(model, 1)
	expect.OK(t, nn.To(model, dev))
	return &coreRun{dev, model, optim.NewAdamW(nn.Params(model), 1e-2, optim.WithSchedule(optim.Cosine(2000)))}
}

func coreBatch(seed uint64, n int) (x, y *tensor.Tensor) {
	labels := make([]int, n)
	for i := range labels {
		labels[i] = (i + int(seed)) % 5
	}
	return coreRandom(seed, n, 3, 8, 8), tensor.FromSlice(labels)
}

func (r *coreRun) loss(tp *autograd.Tape, x, y *tensor.Tensor) *tensor.Tensor {
	return tp.CrossEntropy(r.model.Forward(tp, tp.Input(x)), tp.Input(y))
}

func (r *coreRun) step(x, y *tensor.Tensor, opts ...autograd.Option) error {
	return autograd.Train(context.Background(), r.dev, func(tp *autograd.Tape) error {
		return r.opt.Step(tp.Backward(r.loss(tp, x, y)))
	}, opts...)
}

func (r *coreRun) weights() (values []float64) {
	for _, p := range nn.Params(r.model) {
		values = append(values, coreValues(p.Value())...)
	}
	return values
}
