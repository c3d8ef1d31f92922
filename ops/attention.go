package ops

import (
	"cmp"
	"math"
	"slices"

	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

// AttentionConfig holds the settings of [Attention]. Its fields mean what those
// of autograd.AttentionConfig do, but Dropout must be below 1.
type AttentionConfig struct {
	Blocked, Bias *tensor.Tensor
	Causal        bool
	Scale         float64
	Dropout       float64
	Generator     *Generator
	CausalOffset  int
}

// AttentionSaved holds what a call of Attention leaves for its backward: a few
// numbers for each query. Release it when that is done.
type AttentionSaved struct{ logSumExp, residue, state, kept *tensor.Tensor }

// maxKeptKeys is the most keys for which a GPU saves dropout's mask, at a bit for each
// weight. Drawing it again would take longer than all the rest of the backward.
const maxKeptKeys = 4096

// Release frees what was saved.
func (s *AttentionSaved) Release() {
	s.logSumExp.Release()
	s.residue.Release()
	s.state.Release()
	s.kept.Release()
}

// headsInside is the order of [batch, heads, length, features] in which the heads
// of one place lie side by side, as a linear layer makes and takes them.
var headsInside = layout.Order{0, 2, 1, 3, 4, 5, 6, 7}

// Attention returns softmax(Scale·q·kᵀ + Bias)·v for each head, and never holds
// all the scores. q is [batch, heads, queries, features], k [batch, groups, keys,
// features] and v [batch, groups, keys, values], none of them empty; a run of
// heads shares each group. The result is [batch, heads, queries, values]. If
// saved is not nil, it is filled in for AttentionBackward.
//
// A GPU takes heads of up to 256 features and values, or fewer of a wide type if
// it has little shared memory. The tape's Attention has none of these limits.
func Attention(c *Context, q, k, v *tensor.Tensor, cfg AttentionConfig, saved *AttentionSaved) *tensor.Tensor {
	o := c.begin("Attention", q, k, v)
	a := cfg.describe(o, q, k, v)
	a.Y = o.New(q.DType(), layout.RowMajor, q.Dim(0), q.Dim(1), q.Dim(2), v.Dim(3))
	if saved != nil {
		a.LogSumExp = o.New(kernel.Wide(q.DType()), layout.RowMajor, kernel.Shape(q)[:3]...)
		if a.Bias != nil {
			a.Residue = o.Like(a.LogSumExp, a.LogSumExp.DType())
		}
		if cfg.Dropout != 0 && k.Dim(2) <= maxKeptKeys && !o.Backend().Allocator().Home().OnHost() {
			a.Kept = o.New(tensor.Uint8, layout.RowMajor, a.KeptBytes())
		}
	}
	if cfg.Dropout != 0 {
		cfg.Generator.draw(o, func(state *tensor.Tensor) {
			a.State = o.Copy(o.Like(state, state.DType()), state)
			offset, draws := state.Select(0, 1), kernel.Blocks(q.Len()/q.Dim(3)*k.Dim(2))
			o.Map(kernel.Map{Op: kernel.Affine, Out: offset, A: offset, P: 1, Q: float64(draws)})
		})
	}
	o.Engine(o.Backend().Attention(&a))
	y := o.End(a.Y, a.Residue, a.LogSumExp, a.State, a.Kept) // before saving, which a failure would leak
	if saved != nil {
		saved.Release()
		*saved = AttentionSaved{retain(a.LogSumExp), retain(a.Residue), retain(a.State), retain(a.Kept)}
	}
	(&AttentionSaved{a.LogSumExp, a.Residue, a.State, a.Kept}).Release()
	return y
}

// AttentionGrads holds the gradients of Attention's arguments. Bias has the shape
// of the scores, which the caller sums down to that of the bias.
type AttentionGrads struct{ Q, K, V, Bias *tensor.Tensor }

// AttentionBackward returns the gradients of the call of Attention that gave y and
// filled saved. That of the bias is nil unless wantBias is set.
func AttentionBackward(c *Context, dy, q, k, v, y *tensor.Tensor, cfg AttentionConfig, saved *AttentionSaved, wantBias bool) AttentionGrads {
	o := c.begin("AttentionBackward", dy, q, k, v, y)
	g := kernel.AttentionGrad{Attention: cfg.describe(o, q, k, v)}
	if saved == nil || saved.logSumExp == nil || (saved.residue == nil) != (cfg.Bias == nil) || (saved.state == nil) != (cfg.Dropout == 0) {
		kernel.Failf("nothing was saved by a call of Attention with these settings")
	}
	o.Optional(saved.logSumExp, saved.residue, saved.state, saved.kept)
	exec.Expect("what was saved", saved.logSumExp, kernel.Wide(q.DType()), kernel.Shape(q)[:3]...)
	exec.Expect("what was saved", saved.kept, tensor.Uint8, g.KeptBytes())
	exec.Expect("y", y, q.DType(), q.Dim(0), q.Dim(1), q.Dim(2), v.Dim(3))
	exec.Expect("dy", dy, q.DType(), kernel.Shape(y)...)
	g.LogSumExp, g.Residue, g.State, g.Kept = saved.logSumExp, saved.residue, saved.state, saved.kept
	g.Y, g.DY = byRows(o, y), byRows(o, dy)
	g.DQ, g.DK, g.DV = gradientOfHeads(o, q), gradientOfHeads(o, k), gradientOfHeads(o, v)
	if wantBias && g.Bias != nil {
		g.DBias = o.New(g.Bias.DType(), layout.RowMajor, kernel.Shape(g.Bias)...)
	}
	o.Engine(o.Backend().AttentionGrad(&g))
	o.End(g.DQ, g.DK, g.DV, g.DBias)
	return AttentionGrads{g.DQ, g.DK, g.DV, g.DBias}
}

// describe checks the arguments, and returns them as the kernel takes them.
func (cfg AttentionConfig) describe(o exec.Op, q, k, v *tensor.Tensor) kernel.Attention {
	o.Optional(cfg.Bias, cfg.Blocked)
	exec.Float("q", q)
	if q.Rank() != 4 || k.Rank() != 4 || v.Rank() != 4 || q.Len() == 0 || k.Len() == 0 || v.Len() == 0 {
		kernel.Failf("q, k and v must each be [batch, heads, length, features], and not empty")
	}
	exec.Expect("k", k, q.DType(), q.Dim(0), k.Dim(1), k.Dim(2), q.Dim(3))
	exec.Expect("v", v, q.DType(), q.Dim(0), k.Dim(1), k.Dim(2), v.Dim(3))
	switch {
	case q.Dim(1)%k.Dim(1) != 0:
		kernel.Failf("the %d heads of k do not divide the %d of q", k.Dim(1), q.Dim(1))
	case !(0 <= cfg.Dropout && cfg.Dropout < 1):
		kernel.Failf("probability %g is not between 0 and 1", cfg.Dropout)
	case cfg.CausalOffset != 0 && !cfg.Causal:
		kernel.Failf("CausalOffset is %d, but Causal is not set", cfg.CausalOffset)
	case cfg.Bias != nil && !cfg.Bias.DType().IsFloat():
		kernel.Failf("the bias is %v, not a float type", cfg.Bias.DType())
	case cfg.Blocked != nil && cfg.Blocked.DType() != tensor.Bool:
		kernel.Failf("the mask is %v, want bool", cfg.Blocked.DType())
	case !o.Backend().Attends(q.DType(), q.Dim(3), v.Dim(3)):
		kernel.Failf("heads of %d features and %d values are too large for this device's kernel: use the tape's Attention", q.Dim(3), v.Dim(3))
	}
	scores := []int{q.Dim(0), q.Dim(1), q.Dim(2), k.Dim(2)}
	spread := func(name string, mask *tensor.Tensor) *tensor.Tensor {
		if mask == nil {
			return nil
		}
		if both, _ := layout.Broadcast(scores, kernel.Shape(mask)); !slices.Equal(both, scores) {
			kernel.Failf("%s, of shape %v, does not broadcast to %v", name, mask.Shape(), scores)
		}
		return mask.Expand(scores...)
	}
	a := kernel.Attention{
		Q: byRows(o, q), K: byRows(o, k), V: byRows(o, v),
		Bias: spread("the bias", o.Cast(cfg.Bias, kernel.Wide(q.DType()))), Blocked: spread("the mask", cfg.Blocked),
		Reach: k.Dim(2) - 1, Scale: cmp.Or(cfg.Scale, 1/math.Sqrt(float64(q.Dim(3)))), Dropout: cfg.Dropout,
	}
	if cfg.Causal {
		a.Reach = min(max(cfg.CausalOffset, -q.Dim(2)), a.Reach)
	}
	return a
}

// byRows returns x, or a copy if the elements of its last axis are not adjacent.
func byRows(o exec.Op, x *tensor.Tensor) *tensor.Tensor {
	if x.Dim(3) == 1 || kernel.Strides(x)[3] == 1 {
		return x
	}
	return o.Arrange(x, x.DType(), headsInside)
}

// gradientOfHeads returns room for x's gradient, in a layout that the adjoints of
// the views that made x can undo without a copy.
func gradientOfHeads(o exec.Op, x *tensor.Tensor) *tensor.Tensor {
	order := layout.RowMajor
	if strides := kernel.Strides(x); strides[1] < strides[2] {
		order = headsInside
	}
	return o.New(x.DType(), order, kernel.Shape(x)...)
}
