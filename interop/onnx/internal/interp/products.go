package interp

import (
	"math"
	"strings"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/tensor"
)

var products = map[string]operator{
	"Gemm": gemm, "Attention": attention, "RotaryEmbedding": rotary,
	"MatMul": func(c *call) *tensor.Tensor { return c.restored(c.MatMul(c.floating(c.in(0)), c.floating(c.in(1)))) },
	"Einsum": func(c *call) *tensor.Tensor {
		return c.restored(c.Einsum(strings.ReplaceAll(c.text("equation", ""), " ", ""), mapped(c.all(), c.floating)...))
	},
}

func gemm(c *call) *tensor.Tensor {
	a, b, addend := c.floating(c.in(0)), c.floating(c.in(1)), c.optional(2)
	alpha, beta := c.float("alpha", 1), c.float("beta", 1)
	if c.is("transA") {
		a = c.Transpose(a, 0, 1)
	}
	if !c.is("transB") {
		b = c.Transpose(b, 0, 1)
	}
	if alpha == 1 && beta == 1 && (addend == nil || addend.Rank() == 1 && addend.Len() == b.Dim(0) && addend.DType() == b.DType()) {
		return c.restored(c.Linear(a, b, addend))
	}
	y := c.Scale(c.Linear(a, b, nil), alpha)
	if addend != nil && beta != 0 {
		y = c.Add(y, c.Scale(addend, beta))
	}
	return c.restored(y)
}

// heads returns x as [batch, heads, length, features]. With three axes, an attribute counts its heads.
func (c *call) heads(x *tensor.Tensor, count string) *tensor.Tensor {
	if x.Rank() != 3 {
		return x
	}
	n := c.int(count, 1)
	return c.Transpose(c.Reshape(x, x.Dim(0), x.Dim(1), n, x.Dim(2)/n), 1, 2)
}

// joinHeads undoes heads, if the first input needed it.
func (c *call) joinHeads(y *tensor.Tensor) *tensor.Tensor {
	if c.peek(0).Rank() != 3 {
		return y
	}
	return c.Flatten(c.Transpose(y, 1, 2), 2)
}

func attention(c *call) *tensor.Tensor {
	q, k, v := c.heads(c.in(0), "q_num_heads"), c.heads(c.in(1), "kv_num_heads"), c.heads(c.in(2), "kv_num_heads")
	cfg := autograd.AttentionConfig{Scale: c.float("scale", 1/math.Sqrt(float64(q.Dim(3)))), Causal: c.is("is_causal")}
	if c.has(4) {
		k, v = c.Concat(2, c.in(4), k), c.Concat(2, c.in(5), v)
		if cfg.Causal {
			cfg.CausalOffset = c.peek(4).Dim(2)
		}
	}
	cfg.Bias = c.attentionBias(q, k.Dim(2))
	softcap := c.float("softcap", 0)
	if softcap == 0 && !c.wants(3) {
		return c.outputs(c.joinHeads(c.Attention(q, k, v, cfg)), k, v)
	}
	group := q.Dim(1) / k.Dim(1)
	scores := c.Scale(c.MatMul(q, c.Transpose(c.RepeatInterleave(k, group, 1), 2, 3)), cfg.Scale)
	masked := scores
	if cfg.Bias != nil {
		masked = c.Add(masked, cfg.Bias)
	}
	if cfg.Causal {
		masked = c.MaskedFill(masked, c.Triu(c.Ones(tensor.Bool, q.Dim(2), k.Dim(2)), cfg.CausalOffset+1), math.Inf(-1))
	}
	blocked, capped := c.Equal(masked, c.scalar(masked, math.Inf(-1))), masked
	if softcap != 0 {
		capped = c.Scale(c.Tanh(c.Scale(masked, 1/softcap)), softcap)
	}
	blind := c.Unsqueeze(c.Min(blocked, 3), 3) // queries that see no key
	weights := c.MaskedFill(c.Softmax(c.MaskedFill(c.MaskedFill(capped, blocked, math.Inf(-1)), blind, 0), 3), blind, 0)
	stages := []*tensor.Tensor{scores, masked, capped, weights}
	return c.outputs(c.joinHeads(c.MatMul(weights, c.RepeatInterleave(v, group, 1))), k, v, stages[c.int("qk_matmul_output_mode", 0)])
}

// attentionBias returns what the mask and the keys' lengths add to the scores, or nil.
func (c *call) attentionBias(q *tensor.Tensor, keys int) *tensor.Tensor {
	where := func(seen, bias *tensor.Tensor) *tensor.Tensor {
		if bias == nil {
			bias = c.scalar(q, 0)
		}
		return c.Where(seen, bias, c.scalar(q, math.Inf(-1)))
	}
	bias := c.optional(3)
	if bias != nil {
		if bias.DType() == tensor.Bool {
			bias = where(bias, nil)
		}
		bias = c.padded(c.as(bias, q.DType()), math.Inf(-1), []int{0}, []int{keys - bias.Dim(-1)})
	}
	if c.has(6) {
		bias = where(c.Less(c.count(keys), c.along(c.in(6), 0, 4)), bias)
	}
	return bias
}

func rotary(c *call) *tensor.Tensor {
	x := c.heads(c.in(0), "num_heads")
	size := c.int("rotary_embedding_dim", 0)
	if size == 0 {
		size = x.Dim(3)
	}
	table := func(i int) *tensor.Tensor {
		angles := c.in(i)
		if c.has(3) {
			angles = c.Embedding(angles, c.in(3))
		}
		return c.Unsqueeze(c.Slice(angles, -1, 0, size/2, 1), 1)
	}
	cos, sin := table(1), table(2)
	a, b, pairs := c.Slice(x, 3, 0, size/2, 1), c.Slice(x, 3, size/2, size, 1), 3
	if c.is("interleaved") {
		a, b, pairs = c.Slice(x, 3, 0, size, 2), c.Slice(x, 3, 1, size, 2), 4
	}
	y := c.Flatten(c.Stack(pairs, c.Sub(c.Mul(cos, a), c.Mul(sin, b)), c.Add(c.Mul(sin, a), c.Mul(cos, b))), 3)
	if size < x.Dim(3) {
		y = c.Concat(3, y, c.Slice(x, 3, size, x.Dim(3), 1))
	}
	return c.joinHeads(y)
}
