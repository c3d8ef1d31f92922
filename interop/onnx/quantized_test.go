package onnx

import (
	"maps"
	"slices"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/tensor"
)

func someBytes(shape ...int) ten {
	values := make([]byte, noise(shape...).Len())
	for i := range values {
		values[i] = byte(i * i % 251)
	}
	return tensor.FromSlice(values, shape...)
}

// Each graph runs with its weights stored, and with them passed in.
func TestStoredIntegersAreUnpackedOnce(t *testing.T) {
	for name, c := range map[string]struct {
		nodes   message
		x, w, z ten
	}{
		"product":     {slices.Concat(op("a = MatMulInteger x w _ z", nil), op("b = MatMulInteger x w _ z", nil), op("y = Add a b", nil)), someBytes(2, 400), someBytes(400, 3), someBytes(3)},
		"convolution": {op("y = ConvInteger x w _ z", nil), someBytes(1, 100, 3, 3), someBytes(3, 100, 2, 2), someBytes(3)},
		"dequantized": {slices.Concat(op("v = DequantizeLinear w s z", attrs{"axis": 0}), op("y = Add x v", nil)), noise(400), someBytes(3, 400), someBytes(3)},
	} {
		t.Run(name, func(t *testing.T) {
			body := slices.Concat(c.nodes, gives("y"), given("s", floats(0.1, 0.2, 0.3)))
			want, err := evaluate(t, imported(t, modelOf(18, body, takes("x w z"))), c.x, c.w, c.z)
			expect.OK(t, err)
			m := imported(t, modelOf(18, body, takes("x"), given("w", c.w), given("z", c.z)))
			got, err := evaluate(t, m, c.x)
			expect.OK(t, err)
			expect.OK(t, differ(got, want, 0, 0))
			if state := maps.Collect(nn.StateDict(m)); len(state) != 1 || !state["w"].Value().DType().IsFloat() || len(nn.Params(m)) > 0 {
				t.Errorf("the state is %v, want one buffer of floats", state)
			}
		})
	}
}

func TestALongIntegerProductIsExact(t *testing.T) {
	m, x := imported(t, modelOf(18, takes("x"), gives("y"), op("y = MatMulInteger x x", nil))), tensor.Full(tensor.Uint8, 255, 1001)
	for _, precision := range []tensor.DType{tensor.Float32, tensor.BFloat16} {
		expect.OK(t, autograd.Infer(t.Context(), testdev.Shared(t), func(t tape) error {
			return differ([]ten{m.Forward(t, x)}, []ten{tensor.Scalar(255 * 255 * 1001)}, 0, 0)
		}, autograd.WithPrecision(precision)))
	}
}
