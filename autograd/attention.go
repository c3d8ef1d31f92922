package autograd

import (
	"math"
	"slices"

	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// AttentionConfig holds the settings of [Tape.Attention]. In the zero value
// every query sees every key.
type AttentionConfig struct {
	// Blocked, a bool tensor, is true where a query may not see a key. It is the
	// opposite of the bool mask of PyTorch's scaled_dot_product_attention.
	Blocked *tensor.Tensor
	// Bias is added to the scores, and can learn; −Inf blocks. Both it and
	// Blocked are nil, or broadcast to […, queries, keys].
	Bias *tensor.Tensor
	// Causal blocks key j from query i wherever j > i + CausalOffset.
	Causal bool
	// Scale multiplies the scores; 0 means 1/√features.
	Scale float64
	// Dropout is the share of weights to drop, by draws from Generator, whatever
	// the tape's mode.
	Dropout   float64
	Generator *ops.Generator
	// CausalOffset is the place of the first query among the keys. If the keys
	// start with those cached from earlier calls, it is the number of those.
	CausalOffset int
}

// Attention returns softmax(Scale·q·kᵀ + Bias)·v, for q […, queries, features],
// k […, keys, features] and v […, keys, values]. A query that may see no key
// gives zeros, and no gradient. Scores of half-precision operands are float32.
//
// Leading axes broadcast. With four axes or more, k and v may also have fewer
// heads than q on axis −3, each shared by a run of q's: four heads of q use two
// in the order 0, 0, 1, 1.
//
// It runs as [ops.Attention], in memory that grows with the queries and the keys
// and not with their product.
func (t *Tape) Attention(q, k, v *tensor.Tensor, cfg AttentionConfig) *tensor.Tensor {
	return t.derive("Attention", q, func() *tensor.Tensor {
		if v.Rank() < 2 || k.Rank() >= 2 && v.Dim(-2) != k.Dim(-2) {
			kernel.Failf("the values, of shape %v, do not have a row for each key", v.Shape())
		}
		q, k, v := t.narrowed(q), t.narrowed(k), t.narrowed(v)
		if scores := t.checkAttention(q, k, &cfg); t.fusesAttention(q, k, v, scores, cfg) {
			return t.fusedAttention(q, k, v, scores, cfg)
		}
		return t.composedAttention(q, k, v, cfg)
	}, k, v)
}

// AttentionWeights returns what Attention multiplies v by, […, queries, keys].
func (t *Tape) AttentionWeights(q, k *tensor.Tensor, cfg AttentionConfig) *tensor.Tensor {
	return t.derive("AttentionWeights", q, func() *tensor.Tensor {
		q, k := t.narrowed(q), t.narrowed(k)
		t.checkAttention(q, k, &cfg)
		dtype := q.DType()
		if cfg.Bias != nil || cfg.Blocked != nil || cfg.Causal || t.precision != 0 {
			dtype = kernel.Wide(dtype)
		}
		return t.attend(q, k, cfg, func(weights *tensor.Tensor) *tensor.Tensor { return t.as(weights, dtype) })
	}, k)
}

// checkAttention completes cfg, with its tensors on the device, and returns the
// shape of the scores.
func (t *Tape) checkAttention(q, k *tensor.Tensor, cfg *AttentionConfig) []int {
	exec.Float("the tensor of queries", q)
	switch {
	case q.Rank() < 2 || k.Rank() < 2 || q.Dim(-1) != k.Dim(-1):
		kernel.Failf("the queries and the keys are not […, length, features] with the same features")
	case q.DType() != k.DType():
		kernel.Failf("the queries are %v and the keys %v, want one type", q.DType(), k.DType())
	case cfg.CausalOffset != 0 && !cfg.Causal:
		kernel.Failf("CausalOffset is %d, but Causal is not set", cfg.CausalOffset)
	}
	shape, ok := layout.Broadcast(leading(q, q), leading(k, q))
	if !ok {
		kernel.Failf("the leading axes do not broadcast, nor do the heads of the keys divide those of the queries")
	}
	shape = slices.Concat(shape, []int{q.Dim(-2), k.Dim(-2)})
	if cfg.Bias != nil {
		exec.Float("the bias", cfg.Bias)
		broadcasts("the bias", cfg.Bias, shape)
		cfg.Bias = t.as(t.Input(cfg.Bias), kernel.Wide(q.DType()))
	}
	if cfg.Blocked != nil {
		exec.Expect("the mask", cfg.Blocked, tensor.Bool, cfg.Blocked.Shape()...)
		broadcasts("the mask", cfg.Blocked, shape)
		cfg.Blocked = t.Input(cfg.Blocked)
	}
	if cfg.Scale == 0 {
		cfg.Scale = 1 / math.Sqrt(float64(q.Dim(-1)))
	}
	return shape
}

// groupSize returns how many of q's heads share each of x's, where that is not
// mere broadcasting, and otherwise 1.
func groupSize(x, q *tensor.Tensor) int {
	if x.Rank() < 4 || q.Rank() < 4 || x.Dim(-3) < 2 || q.Dim(-3)%x.Dim(-3) != 0 {
		return 1
	}
	return max(q.Dim(-3)/x.Dim(-3), 1)
}

// leading returns x's shape without its last two axes, and with grouped heads
// counted as the heads of q that they serve.
func leading(x, q *tensor.Tensor) []int {
	shape := x.Shape()[:x.Rank()-2]
	if len(shape) > 0 {
		shape[len(shape)-1] *= groupSize(x, q)
	}
	return shape
}

// fusesAttention reports whether the kernel takes a call.
func (t *Tape) fusesAttention(q, k, v *tensor.Tensor, scores []int, cfg AttentionConfig) bool {
	lead := scores[:len(scores)-2]
	all, _ := layout.Broadcast(lead, leading(v, q))
	return t.trace == nil && slices.Equal(all, lead) && headsOf(k) == headsOf(v) && v.DType() == q.DType() &&
		q.Len() > 0 && k.Len() > 0 && v.Len() > 0 && cfg.Dropout != 1 &&
		t.exec.Backend().Attends(q.DType(), q.Dim(-1), v.Dim(-1))
}

func headsOf(x *tensor.Tensor) int {
	if x.Rank() < 3 {
		return 1
	}
	return x.Dim(-3)
}

func (t *Tape) fusedAttention(q, k, v *tensor.Tensor, scores []int, cfg AttentionConfig) *tensor.Tensor {
	result := append(slices.Clone(scores[:len(scores)-1]), v.Dim(-1))
	if len(scores) < 4 { // a batch of single heads
		scores = slices.Insert(slices.Clone(scores), len(scores)-2, 1)
		for _, x := range [...]**tensor.Tensor{&q, &k, &v, &cfg.Bias, &cfg.Blocked} {
			if *x != nil && (*x).Rank() == 3 {
				*x = t.Unsqueeze(*x, 1)
			}
		}
	}
	batch, heads := scores[:len(scores)-3], scores[len(scores)-3]
	q, k, v = t.batched(q, batch, heads), t.batched(k, batch, headsOf(k)), t.batched(v, batch, headsOf(v))
	for _, mask := range [...]**tensor.Tensor{&cfg.Bias, &cfg.Blocked} {
		if *mask != nil && (*mask).Rank() > 3 && len(batch) > 1 {
			*mask = t.batched(*mask, batch, headsOf(*mask))
		}
	}

	y := t.attentionKernel(q, k, v, cfg)
	if len(result) == 4 {
		return y
	}
	return t.Reshape(y, result...)
}

func (t *Tape) attentionKernel(q, k, v *tensor.Tensor, cfg AttentionConfig) (y *tensor.Tensor) {
	if !t.tracks(q, k, v, cfg.Bias) {
		y = ops.Attention(t.ops, q, k, v, ops.AttentionConfig(cfg), nil)
		t.node(call("Attention"), y, q, k, v, cfg.Bias)
		return y
	}
	saved, draws := new(ops.AttentionSaved), new(exec.Journal)
	free := func() { saved.Release(); draws.Release() }
	t.exec.AtEnd(free) // in case of a failure
	t.exec.LogDraws(draws, func() { y = ops.Attention(t.ops, q, k, v, ops.AttentionConfig(cfg), saved) })
	n := t.node(call("Attention"), y, q, k, v, cfg.Bias)
	q, k, v, output := n.save(q), n.save(k), n.save(v), n.save(y)
	cfg.Bias, cfg.Blocked, n.free = n.save(cfg.Bias), n.save(cfg.Blocked), free
	n.pull = func(s *step) {
		if !t.recording {
			g := ops.AttentionBackward(t.ops, s.dy, q, k, v, output, ops.AttentionConfig(cfg), saved, s.wants(3))
			s.sendAll(g.Q, g.K, g.V, g.Bias)
			return
		}
		s.through(func(in []*tensor.Tensor) (ys []*tensor.Tensor) {
			cfg := cfg
			cfg.Bias = in[3]
			t.exec.Repeat(draws, func() { ys = list(t.composedAttention(in[0], in[1], in[2], cfg)) })
			return ys
		}, q, k, v, cfg.Bias)
	}
	return y
}

// batched broadcasts x to [batch…, heads, rows, columns], and merges the axes of the batch.
func (t *Tape) batched(x *tensor.Tensor, batch []int, heads int) *tensor.Tensor {
	inner := []int{heads, x.Dim(-2), x.Dim(-1)}
	if shape := slices.Concat(batch, inner); !slices.Equal(shape, kernel.Shape(x)) {
		x = t.Expand(x, shape...)
	}
	if x.Rank() == 4 {
		return x
	}
	return t.Reshape(x, slices.Insert(inner, 0, layout.Len(batch))...)
}
