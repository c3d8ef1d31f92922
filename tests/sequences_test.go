package tests_test

import (
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/optim"
	"github.com/spoolml/spool/tensor"
)

// A replayed step must see each batch's own lengths, and draw new masks.
func TestReplayedSequenceLayersFollowEagerOnes(t *testing.T) {
	dev := testdev.Shared(t)
	train := func(compiled bool) (losses []float64) {
		model := &struct {
			LSTM      *nn.LSTM
			GRU       *nn.GRU
			Attention *nn.MultiheadAttention
		}{nn.NewLSTM(4, 8, nn.WithBothDirections()), nn.NewGRU(16, 16, nn.WithLayers(2)), nn.NewMultiheadAttention(16, 2, nn.WithDropout(0.3))}
		nn.Init(model, 1)
		if err := nn.To(model, dev); err != nil {
			t.Fatal(err)
		}
		opt := optim.NewSGD(nn.Params(model), 0.5)
		f := func(tp *autograd.Tape, in []*tensor.Tensor) ([]*tensor.Tensor, error) {
			x, lengths := tp.Sin(tp.Reshape(tp.Arange(tensor.Float32, 0, 3*9*4, 1), 3, 9, 4)), tp.Input(in[0])
			x, end := model.LSTM.Run(tp, x, nn.RecurrentState{}, lengths)
			x, _ = model.GRU.Run(tp, x, nn.RecurrentState{}, lengths)
			padding := tp.LessEqual(tp.Unsqueeze(lengths, 1), tp.Arange(tensor.Int64, 0, 9, 1))
			loss := tp.Add(tp.Mean(tp.Exp(model.Attention.Attend(tp, x, x, x, nn.Mask{Padding: padding}))), tp.Mean(tp.Exp(end.C)))
			return []*tensor.Tensor{loss}, opt.Step(tp.Backward(loss))
		}
		step := autograd.Compile(dev, f, autograd.WithReplay())
		defer step.Release()
		for i := range 5 {
			lengths := tensor.FromSlice([]int{9 - i, 2 * i, 5})
			note := func(out []*tensor.Tensor, err error) error {
				if err == nil {
					losses = append(losses, tensor.Item[float64](out[0]))
					out[0].Release()
				}
				return err
			}
			var err error
			if compiled {
				err = note(step.Run(t.Context(), lengths))
			} else {
				err = autograd.Train(t.Context(), dev, func(tp *autograd.Tape) error { return note(f(tp, []*tensor.Tensor{lengths})) })
			}
			if err != nil {
				t.Fatal(err)
			}
		}
		return losses
	}
	if eager, replayed := train(false), train(true); !slices.EqualFunc(eager, replayed, func(a, b float64) bool { return math.Abs(a-b) < 1e-5 }) {
		t.Errorf("the losses are %v when eager, and %v when replayed", eager, replayed)
	}
}

// A compiled step writes the gradients of a packed projection where they belong.
func TestCompiledAttentionOverAPackedProjection(t *testing.T) {
	const batch, length, heads, size = 2, 40, 3, 16
	dev := testdev.Shared(t)
	for name, c := range map[string]struct {
		shape []int
		axis  int
		parts [3]int
	}{
		"in thirds":            {[]int{batch, length, 3, heads, size}, 2, [3]int{0, 1, 2}},
		"head by head":         {[]int{batch, length, heads, 3, size}, 3, [3]int{2, 0, 1}},
		"with keys for values": {[]int{batch, length, 3, heads, size}, 2, [3]int{0, 1, 1}},
	} {
		f := func(tp *autograd.Tape, _ []*tensor.Tensor) ([]*tensor.Tensor, error) {
			x := tp.Watch(tp.Sin(tp.Arange(tensor.Float32, 0, batch*length*3*heads*size, 1)))
			packed := tp.Linear(tp.Reshape(x, c.shape...), tp.Eye(tensor.Float32, size), nil)
			part := func(i int) *tensor.Tensor { return tp.Transpose(tp.Select(packed, c.axis, c.parts[i]), 1, 2) }
			y := tp.Attention(part(0), part(1), part(2), autograd.AttentionConfig{Causal: true})
			return []*tensor.Tensor{tp.Backward(tp.Sum(tp.Exp(y))).Input(x)}, nil
		}
		var want []float64
		if err := autograd.Train(t.Context(), dev, func(tp *autograd.Tape) error {
			out, err := f(tp, nil)
			want = tensor.ToSlice[float64](out[0])
			return err
		}); err != nil {
			t.Fatal(err)
		}
		step := autograd.Compile(dev, f)
		out, err := step.Run(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		if !slices.EqualFunc(tensor.ToSlice[float64](out[0]), want, func(a, b float64) bool { return math.Abs(a-b) < 1e-4 }) {
			t.Errorf("%s: the compiled gradient is not the eager one", name)
		}
		out[0].Release()
		step.Release()
	}
}

func TestRecurrentStateStaysWideUnderMixedPrecision(t *testing.T) {
	dev, lstm := testdev.Shared(t), nn.NewLSTM(4, 8, nn.WithLayers(2), nn.WithBothDirections())
	nn.Init(lstm, 1)
	run := func(precision tensor.DType) (y []float64) {
		err := errors.Join(nn.To(lstm, dev), autograd.Infer(t.Context(), dev, func(tp *autograd.Tape) error {
			out, end := lstm.Run(tp, tp.Sin(tp.Reshape(tp.Arange(tensor.Float32, 0, 2*9*4, 1), 2, 9, 4)), nn.RecurrentState{}, nil)
			if y = tensor.ToSlice[float64](out); out.DType() != tensor.Float32 || end.C.DType() != tensor.Float32 {
				t.Errorf("at %v the outputs are %v, and the cells %v", precision, out.DType(), end.C.DType())
			}
			return nil
		}, autograd.WithPrecision(precision)))
		if err != nil {
			t.Fatal(err)
		}
		return y
	}
	if got, want := run(tensor.Float16), run(tensor.Float32); !slices.EqualFunc(got, want, func(a, b float64) bool { return math.Abs(a-b) < 1e-3 }) {
		t.Errorf("got %v, want %v", got, want)
	}
}
