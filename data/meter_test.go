package data_test

import (
	"math"
	"slices"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/data"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/tensor"
)

func TestMeterInACompiledStep(t *testing.T) {
	dev := testdev.Open(t)
	m := data.Meter{Ignore: new(7)}
	step := autograd.Compile(dev, func(t *autograd.Tape, in []*tensor.Tensor) ([]*tensor.Tensor, error) {
		m.Add(t, in[0], in[1], in[2])
		return nil, nil
	})
	// Every sample's best score is class 1's.
	add := func(loss float32, labels ...int) {
		t.Helper()
		scores := tensor.FromSlice([]float32{0, 2, 1}).Expand(len(labels), 3)
		_, err := step.Run(t.Context(), tensor.Scalar(loss), scores, tensor.FromSlice(labels))
		expect.OK(t, err)
	}
	want := func(metrics data.Metrics) {
		t.Helper()
		if got := expect.Must(m.Read()); got != metrics {
			t.Errorf("got %+v, want %+v", got, metrics)
		}
	}
	want(data.Metrics{})
	for range 3 { // by the last round a GPU replays every shape
		add(1, 1, 1, 0)
		add(2, 1, -100, 7, 2)
		add(float32(math.NaN()), -100, 7, 7)
		add(3, 1, 0, 0)
		add(float32(math.NaN()))
		want(data.Metrics{Loss: 2, Accuracy: 0.5, Count: 8})
		expect.OK(t, m.Reset())
		want(data.Metrics{})
	}
	add(1, 1, 1, 1)
	state := expect.Must(m.State())
	add(9, 0, 0, 0)
	expect.OK(t, m.Restore(state))
	add(3, 0, 0, 0)
	want(data.Metrics{Loss: 2, Accuracy: 0.5, Count: 6})
	expect.Error(t, m.Restore(nil), `"sums"`)

	step.Release()
	m.Release()
	if live := dev.Memory().Live; live != 0 {
		t.Errorf("%d bytes are live", live)
	}
}

func TestMeterShapes(t *testing.T) {
	var m data.Meter
	defer m.Release()
	add := func(loss, scores, labels *tensor.Tensor) error {
		return autograd.Infer(t.Context(), testdev.Shared(t), func(t *autograd.Tape) error {
			if scores != nil {
				scores = t.Input(scores)
			}
			m.Add(t, t.Input(loss), scores, labels)
			return nil
		})
	}
	one, pixels := tensor.Scalar(1.0), tensor.FromSlice([]float32{1, 0, 0, 0, 1, 1}, 1, 2, 3)
	expect.OK(t, add(one, pixels, tensor.FromSlice([]int{0, 1, 0}, 1, 3)))
	expect.OK(t, add(tensor.Scalar(5.0), nil, nil))
	expect.Error(t, add(one, pixels, tensor.FromSlice([]int{0})), "[1 2 3] and int64 [1]")
	expect.Error(t, add(one, pixels, nil), "and nil")
	expect.Error(t, add(pixels, nil, nil), "scalar loss")
	if got, want := expect.Must(m.Read()), (data.Metrics{Loss: 2, Accuracy: 0.5, Count: 4}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestMeterDoesNotDependOnTheCut(t *testing.T) {
	weights, labels := tensor.FromSlice([]float32{3, 1, 0}), []int{0, 1, 7, 1, 2, 1}
	opts := []autograd.ClassLossOption{autograd.WithClassWeights(weights), autograd.WithIgnoredLabel(7)}
	for name, loss := range map[string]func(t *autograd.Tape, scores, labels *tensor.Tensor) *tensor.Tensor{
		"CrossEntropy": func(t *autograd.Tape, x, y *tensor.Tensor) *tensor.Tensor { return t.CrossEntropy(x, y, opts...) },
		"NLL": func(t *autograd.Tape, x, y *tensor.Tensor) *tensor.Tensor {
			return t.NLL(t.LogSoftmax(x, 1), y, opts...)
		},
		"with a penalty": func(t *autograd.Tape, x, y *tensor.Tensor) *tensor.Tensor {
			return t.Scope(func() *tensor.Tensor { return t.Shift(t.CrossEntropy(x, y, opts...), 0) })
		},
		"beside another loss": func(t *autograd.Tape, x, y *tensor.Tensor) *tensor.Tensor {
			defer t.CrossEntropy(x, y, opts[1])
			return t.CrossEntropy(x, y, opts...)
		},
	} {
		for size := 1; size <= len(labels); size++ {
			var m data.Meter
			for batch := range slices.Chunk(labels, size) {
				expect.OK(t, autograd.Infer(t.Context(), testdev.Shared(t), func(t *autograd.Tape) error {
					x, y := t.Input(tensor.FromSlice([]float32{0, 1, -99}).Expand(len(batch), 3)), t.Input(tensor.FromSlice(batch))
					m.Add(t, loss(t, x, y), x, y)
					return nil
				}))
				expect.OK(t, m.Restore(expect.Must(m.State())))
			}
			if got := expect.Must(m.Read()); !(math.Abs(got.Loss-0.813262) < 1e-6) || got.Accuracy != 0.6 || got.Count != 5 {
				t.Errorf("%s in batches of %d: got %+v", name, size, got)
			}
		}
	}
}

func TestMeterTakesASingleScoreAsALogit(t *testing.T) {
	var m data.Meter
	defer m.Release()
	expect.OK(t, autograd.Infer(t.Context(), testdev.Shared(t), func(t *autograd.Tape) error {
		m.Add(t, t.Full(tensor.Float32, 1), t.Input(tensor.FromSlice([]float32{-2, 3, 1, 0}, 4, 1)), tensor.FromSlice([]int{0, 1, 0, 0}))
		return nil
	}))
	if got := expect.Must(m.Read()).Accuracy; got != 0.75 {
		t.Errorf("the accuracy is %v, want 0.75", got)
	}
}
