package autograd_test

import (
	"context"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/internal/trace"
	"github.com/spoolml/spool/ops"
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

// composed returns a context under which tapes use the composed forms of fused
// operations, as they do for an exporter.
func composed(ctx context.Context) context.Context { return trace.With(ctx, func(trace.Call) {}) }

type tapeFunc = func(tp *autograd.Tape, in []*tensor.Tensor) *tensor.Tensor

// differentiate returns f's result, and then its inputs' gradients from a random one.
func differentiate(ctx context.Context, t *testing.T, f tapeFunc, inputs []*tensor.Tensor, opts ...autograd.Option) (results [][]float64) {
	t.Helper()
	err := autograd.Train(ctx, testdev.Shared(t), func(tp *autograd.Tape) error {
		in := make([]*tensor.Tensor, len(inputs))
		for i, x := range inputs {
			in[i] = tp.Watch(x)
		}
		y := f(tp, in)
		results = append(results, tensor.ToSlice[float64](y))
		grads := tp.Backward(y, autograd.WithOutputGrad(tp.Input(normals(rand.New(rand.NewPCG(0, 0)), y.Shape()...))))
		for _, x := range in {
			results = append(results, tensor.ToSlice[float64](grads.Input(x)))
		}
		return nil
	}, opts...)
	if err != nil {
		t.Fatal(err)
	}
	return results
}

// normals returns float64 values that every float type holds exactly.
func normals(rng *rand.Rand, shape ...int) *tensor.Tensor {
	values := make([]float64, layout.Len(shape))
	for i := range values {
		values[i] = math.Round(rng.NormFloat64()*32) / 32
	}
	return tensor.FromSlice(values, shape...)
}

// matchesComposed checks f in each float type against its composed form in float64.
func matchesComposed(t *testing.T, f tapeFunc, inputs []*tensor.Tensor, dtypes ...tensor.DType) {
	t.Helper()
	want := differentiate(composed(t.Context()), t, f, inputs)
	for _, dtype := range dtypes {
		got := differentiate(t.Context(), t, func(tp *autograd.Tape, in []*tensor.Tensor) *tensor.Tensor {
			in = slices.Clone(in)
			for i := range in {
				in[i] = tp.Cast(in[i], dtype)
			}
			return f(tp, in)
		}, inputs)
		limit := map[tensor.DType]float64{tensor.Float64: 1e-12, tensor.Float32: 1e-5, tensor.Float16: 3e-3, tensor.BFloat16: 2e-2}[dtype]
		for i := range want {
			var worst, largest float64
			for j, w := range want[i] {
				worst, largest = max(worst, math.Abs(got[i][j]-w)), max(largest, math.Abs(w))
			}
			if len(got[i]) != len(want[i]) || !(worst <= limit*max(largest, 1)) {
				t.Errorf("%v: result %d is off by %.3g, of %.3g", dtype, i, worst, largest)
			}
		}
	}
}

type attentionCase struct {
	q, k, v, bias, mask []int
	cfg                 autograd.AttentionConfig
}

func (c attentionCase) build() (tapeFunc, []*tensor.Tensor) {
	rng := rand.New(rand.NewPCG(3, 4))
	inputs := []*tensor.Tensor{normals(rng, c.q...), normals(rng, c.k...), normals(rng, c.v...)}
	if c.bias != nil {
		inputs = append(inputs, normals(rng, c.bias...))
	}
	if c.mask != nil {
		blocked := make([]bool, layout.Len(c.mask))
		for i := range blocked { // the second row is blocked whole
			blocked[i] = rng.IntN(3) == 0 || i/c.mask[len(c.mask)-1] == 1
		}
		c.cfg.Blocked = tensor.FromSlice(blocked, c.mask...)
	}
	return func(tp *autograd.Tape, in []*tensor.Tensor) *tensor.Tensor {
		cfg := c.cfg
		if cfg.Generator = ops.NewGenerator(7); c.bias != nil {
			cfg.Bias = in[3]
		}
		y := tp.Attention(in[0], in[1], in[2], cfg)
		if cfg.Dropout != 0 { // the generator must have moved on by as much
			y = tp.Dropout(cfg.Generator, tp.Contiguous(y), 0.1)
		}
		return y
	}, inputs
}

func TestAttentionMatchesItsComposedForm(t *testing.T) {
	type cfg = autograd.AttentionConfig
	type s = []int
	for name, c := range map[string]attentionCase{
		"matrices":          {q: s{5, 3}, k: s{7, 3}, v: s{7, 2}, cfg: cfg{Scale: -0.7}},
		"one of everything": {q: s{1, 1, 1, 1}, k: s{1, 1, 1, 1}, v: s{1, 1, 1, 1}},
		"shared keys":       {q: s{3, 9, 4}, k: s{6, 4}, v: s{1, 6, 4}, bias: s{3, 1, 6}, mask: s{9, 6}},
		"shared queries":    {q: s{2, 8}, k: s{2, 3, 20, 8}, v: s{2, 3, 20, 8}, bias: s{}},
		"more values":       {q: s{4, 3}, k: s{4, 3}, v: s{2, 4, 3}},
		"windows":           {q: s{2, 3, 2, 9, 8}, k: s{2, 3, 2, 9, 8}, v: s{2, 3, 2, 9, 8}, bias: s{2, 9, 9}, mask: s{3, 1, 9, 9}},
		"long and causal":   {q: s{1, 2, 150, 24}, k: s{1, 2, 150, 24}, v: s{1, 2, 150, 80}, cfg: cfg{Causal: true}},
		"grouped, cached":   {q: s{2, 6, 50, 16}, k: s{2, 2, 131, 16}, v: s{2, 2, 131, 16}, mask: s{2, 1, 1, 131}, cfg: cfg{Causal: true, CausalOffset: 81}},
		"generating":        {q: s{2, 3, 1, 12}, k: s{2, 3, 70, 12}, v: s{2, 3, 70, 20}, mask: s{2, 1, 1, 70}, cfg: cfg{Causal: true, CausalOffset: 40}},
		"early queries":     {q: s{1, 1, 140, 8}, k: s{1, 1, 90, 8}, v: s{1, 1, 90, 8}, bias: s{140, 90}, cfg: cfg{Causal: true, CausalOffset: -60}},
		"many keys":         {q: s{1, 1, 3, 4}, k: s{1, 1, 4501, 4}, v: s{1, 1, 4501, 4}, cfg: cfg{Dropout: 0.5}},
		"everything":        {q: s{2, 4, 53, 7}, k: s{2, 1, 67, 7}, v: s{2, 1, 67, 5}, bias: s{4, 53, 67}, mask: s{53, 67}, cfg: cfg{Causal: true, CausalOffset: 9, Dropout: 0.25}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f, inputs := c.build()
			matchesComposed(t, f, inputs, tensor.Float64, tensor.Float32, tensor.BFloat16)
			if err := autograd.CheckGrad(t.Context(), testdev.Shared(t), f, inputs, autograd.WithSamples(4), autograd.WithOrder(2)); err != nil {
				t.Error(err)
			}
		})
	}
}

// A mask that is written as a large negative bias can cover a whole row. The
// logarithm of that row's sum then vanishes beside its scores.
func TestAttentionUnderAHugeBias(t *testing.T) {
	for _, bias := range []float64{-1e9, -math.MaxFloat32} {
		got := differentiate(t.Context(), t, func(tp *autograd.Tape, in []*tensor.Tensor) *tensor.Tensor {
			zeros := tp.Zeros(tensor.Float32, 4, 1)
			return tp.Sum(tp.Attention(zeros, zeros, in[0], autograd.AttentionConfig{Bias: tp.Full(tensor.Float32, bias, 4, 4)}), 0)
		}, []*tensor.Tensor{tensor.FromSlice([]float32{1, 2, 3, 6}, 4, 1)})
		if dy := tensor.Item[float64](normals(rand.New(rand.NewPCG(0, 0)))); got[0][0] != 12 || math.Abs(got[1][0]-dy) > 1e-5 {
			t.Errorf("bias %g: the sum is %v and its gradient %v, want 12 and %v", bias, got[0], got[1], dy)
		}
	}
}

func TestAttentionNeedsNeitherScoresNorCopies(t *testing.T) {
	const length, heads, size = 2048, 2, 8
	dev := testdev.Open(t)
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2)) // each core has a band of scores
	err := autograd.Train(t.Context(), dev, func(tp *autograd.Tape) error {
		packed := tp.Watch(tp.Ones(tensor.Float32, 1, length, 3*heads*size))
		p := tp.Chunk(packed, 3, 2)
		for i := range p {
			p[i] = tp.Transpose(tp.Reshape(p[i], 1, length, heads, size), 1, 2)
		}
		before := dev.Memory().Live
		y := tp.Attention(p[0], p[1], p[2], autograd.AttentionConfig{Causal: true})
		if held := int(dev.Memory().Live - before); held >= 2*4*y.Len() {
			t.Errorf("attention holds %d bytes, for a result of %d", held, 4*y.Len())
		}
		tp.Backward(tp.Sum(y))
		return nil
	})
	if peak, scores := int(dev.Memory().Peak), 4*heads*length*length; err != nil || peak > scores/4 {
		t.Errorf("the peak is %d bytes, where the scores would take %d (%v)", peak, scores, err)
	}
}
