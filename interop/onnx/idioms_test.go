package onnx

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/tensor"
)

// TestIdioms compares each graph with itself spelled out: a node whose result is also
// an output of the graph is part of no idiom.
func TestIdioms(t *testing.T) {
	const (
		norm    = "m = ReduceMean x last; d = Sub x m; q = Pow d two; v = ReduceMean q last; e = Add v small; s = Sqrt e; u = Div d s"
		erf     = "r = Div x root; e = Erf r; s = Add e one"
		weights = "k = Mul kT small; p = MatMul x k; d = Div p two; m = Add mask d; w = Softmax m"
	)
	constants := map[string]ten{
		"last": longs(-1), "first": longs(0), "vector": noise(8), "column": noise(5, 1), "matrix": noise(8, 8),
		"kT": noise(2, 8, 3), "values": noise(2, 3, 8), "mask": floats(0, -1e9, 1), "masks": noise(4, 1, 1, 3), "cold": floats(0, float32(math.Inf(-1)), 0),
	}
	for name, v := range map[string]float32{"zero": 0, "small": 0.25, "half": 0.5, "one": 1, "root": math.Sqrt2, "two": 2, "four": 4} {
		constants[name] = tensor.Scalar(v)
	}
	for name, c := range map[string]struct{ nodes, runs string }{
		"norm":             {norm + "; g = Mul vector u; y = Add g vector", "LayerNorm"},
		"norm and a sum":   {norm + "; g = Mul u column; y = Add x g", "LayerNorm"},
		"norm of columns":  {strings.ReplaceAll(norm, "last", "first") + "; y = Neg u", ""},
		"fourth powers":    {strings.Replace(norm, "two", "four", 1) + "; y = Neg u", ""},
		"gelu":             {erf + "; g = Mul x s; y = Mul g half", "GELU"},
		"gelu by its gate": {erf + "; g = Mul s half; y = Mul g x", "GELU"},
		"gelu of a half":   {erf + "; g = Mul x half; y = Mul g s", "GELU"},
		"not gelu":         {erf + "; g = Mul x s; y = Mul g small", ""},
		"linear":           {"p = MatMul x matrix; y = Add vector p", "Linear"},
		"product and sum":  {"p = MatMul x matrix; y = Add p x", ""},
		"attention":        {weights + "; y = MatMul w values", "Attention"},
		"guarded":          {strings.Replace(weights, "mask", "cold", 1) + "; n = IsNaN w; g = Where n zero w; y = MatMul g values", "Attention"},
		"growing mask":     {strings.Replace(weights, "mask", "masks", 1) + "; y = MatMul w values", ""},
		"weights reused":   {weights + "; a = MatMul w values; b = ReduceMax w; y = Add a b", ""},
	} {
		t.Run(name, func(t *testing.T) {
			body, made := takes("x"), ""
			for text := range strings.SplitSeq(c.nodes, ";") {
				body, made = append(body, op(text, nil)...), made+" "+strings.Fields(text)[0]
			}
			for name, x := range constants {
				body = append(body, given(name, x)...)
			}
			got, ran := withGradients(t, imported(t, modelOf(18, body, gives("y"))))
			want, _ := withGradients(t, imported(t, modelOf(18, body, gives("y "+made))))
			expect.OK(t, differ(got, want, 1e-5, 1e-4))
			for _, op := range []string{"LayerNorm", "GELU", "Linear", "Attention"} {
				if slices.Contains(strings.Fields(ran), op) != (op == c.runs) {
					t.Errorf("want %q alone among the idioms, but ran:\n%s", c.runs, ran)
				}
			}
		})
	}
}

// withGradients returns a model's first output, the gradients of its input and parameters, and its profile.
func withGradients(t *testing.T, m *Model) (results []ten, ran string) {
	dev := testdev.Shared(t)
	expect.OK(t, nn.To(m, dev))
	var profile autograd.Profile
	expect.OK(t, autograd.Train(t.Context(), dev, func(tp tape) error {
		x := tp.Watch(tp.Input(noise(2, 5, 8)))
		y := m.Forward(tp, x)
		grads := tp.Backward(tp.Sum(tp.Sin(y)))
		results = []ten{exec.HostCopy(y), exec.HostCopy(grads.Input(x))}
		for _, p := range nn.Params(m) {
			results = append(results, exec.HostCopy(grads.Param(p)))
		}
		return nil
	}, autograd.WithProfile(&profile)))
	return results, profile.String()
}
