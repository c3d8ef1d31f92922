package autograd_test

import (
	"math"
	"slices"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/tensor"
)

// column returns the values as [len, 1] on the tape's device.
func column(tp *autograd.Tape, dtype tensor.DType, values ...float32) *tensor.Tensor {
	return tp.Cast(tp.Input(tensor.FromSlice(values, -1, 1)), dtype)
}

func TestAttentionOnKnownValues(t *testing.T) {
	const f32 = tensor.Float32
	type cfg = autograd.AttentionConfig
	for name, c := range map[string]struct {
		f    func(tp *autograd.Tape) *tensor.Tensor
		want []float64
	}{
		"scores beyond float16's range": {func(tp *autograd.Tape) *tensor.Tensor {
			return tp.Attention(column(tp, tensor.Float16, 512), column(tp, tensor.Float16, 128, 256), column(tp, tensor.Float16, 3, 5), cfg{})
		}, []float64{5}},
		"scores closer than bfloat16 can tell": {func(tp *autograd.Tape) *tensor.Tensor { // 1089 and 1097.25
			return tp.Attention(column(tp, tensor.BFloat16, 33), column(tp, tensor.BFloat16, 33, 33.25), column(tp, tensor.BFloat16, 1, 0), cfg{Scale: 0.125})
		}, []float64{1 / (1 + math.Exp(8.25/8))}},
		"cached keys": {func(tp *autograd.Tape) *tensor.Tensor {
			return tp.Attention(column(tp, f32, 0, 0), column(tp, f32, 0, 0, 0), column(tp, f32, 1, 2, 6), cfg{Causal: true, CausalOffset: 1})
		}, []float64{1.5, 3}},
		"a query before every key": {func(tp *autograd.Tape) *tensor.Tensor {
			return tp.Attention(column(tp, f32, 0, 0), column(tp, f32, 0, 0), column(tp, f32, 4, 2), cfg{Causal: true, CausalOffset: -1})
		}, []float64{0, 4}},
		"grouped heads": {func(tp *autograd.Tape) *tensor.Tensor {
			return tp.Attention(tp.Zeros(f32, 1, 4, 1, 1), tp.Zeros(f32, 1, 2, 1, 1), tp.Reshape(column(tp, f32, 7, 9), 1, 2, 1, 1), cfg{})
		}, []float64{7, 7, 9, 9}},
	} {
		var got []float64
		if err := onTape(t, func(tp *autograd.Tape) { got = tensor.ToSlice[float64](c.f(tp)) }); err != nil {
			t.Errorf("%s: %v", name, err)
		} else if !slices.EqualFunc(got, c.want, func(a, b float64) bool { return math.Abs(a-b) < 2e-3 }) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
