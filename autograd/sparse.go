package autograd

import (
	"cmp"
	"slices"

	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// SparseEmbedding is Embedding for a table from [Tape.Param], whose gradient from Backward then
// has only the rows that were picked: see [Grads.Rows]. If the loss also depends on the table
// in another way, as with tied weights, the gradient is whole. So is one from Grad.
func (t *Tape) SparseEmbedding(table, indices *tensor.Tensor) *tensor.Tensor {
	if leaf := t.source(table); leaf == nil || leaf.param == nil {
		return t.Embedding(table, indices)
	}
	return t.Scope(func() *tensor.Tensor {
		y := t.exec.Alias(t.Embedding(t.Detach(table), indices))
		n := t.node(call("SparseEmbedding"), y, table)
		rows, shape := n.save(t.Reshape(indices, indices.Len())), table.Shape()
		n.pull = func(s *step) {
			dy := t.Reshape(s.dy, append(rows.Shape(), shape[1:]...)...)
			if s.pass.tallies != nil {
				s.send(0, t.ScatterAdd(t.Zeros(dy.DType()).Expand(shape...), 0, exec.Spread(rows, dy.Shape()), dy))
			} else {
				s.inputs[0].lookups = append(s.inputs[0].lookups, lookup{rows.Retain(), dy.Retain()})
			}
		}
		return y
	})
}

// A lookup is a term of a table's gradient: values[i] belongs to the row rows[i].
type lookup struct{ rows, values *tensor.Tensor }

func releaseLookups(all []lookup) {
	for _, l := range all {
		l.rows.Release()
		l.values.Release()
	}
}

// Rows returns nil unless p's gradient is sparse, which [Tape.SparseEmbedding] asks for. Then it
// returns an int64 vector in rising order, which says to which of p's rows each row of the gradient
// belongs. A row that was picked several times is listed as often, so that no shape depends on
// the data; the first has the sum, and the others are zeros.
func (g *Grads) Rows(p *Param) *tensor.Tensor { return g.rows[p] }

// sum returns p's gradient from the lookups and from whole, which it changes unless it is nil.
func (g *Grads) sum(p *Param, whole *tensor.Tensor, lookups []lookup) *tensor.Tensor {
	if len(lookups) == 0 {
		return whole
	}
	t, count := g.tape, 0
	o := t.exec.Begin("Accumulate")
	for _, l := range lookups {
		o.Optional(l.rows, l.values)
		count += l.rows.Len()
	}
	if whole != nil {
		o.Writes(whole)
		for _, l := range lookups {
			o.AddRows(whole, l.rows, l.values)
		}
		o.End()
		return whole
	}
	rows, at := o.New(tensor.Int64, layout.RowMajor, count), 0
	for _, l := range lookups {
		o.Copy(rows.Slice(0, at, at+l.rows.Len(), 1), l.rows)
		at += l.rows.Len()
	}
	sorted, places := rows, rows
	if count > 0 {
		sorted, _ = ops.BottomK(t.ops, rows, count, 0)
		places = t.SearchSorted(sorted, rows)
	}
	sums := o.Fill(o.New(p.value.DType(), layout.RowMajor, append([]int{count}, kernel.Shape(p.value)[1:]...)...), 0)
	for _, l := range lookups {
		o.AddRows(sums, places.Slice(0, count-at, count-at+l.rows.Len(), 1), l.values)
		at -= l.rows.Len()
	}
	if g.rows == nil {
		g.rows = map[*Param]*tensor.Tensor{}
	}
	g.rows[p] = sorted
	return o.End(sums, sorted)
}

// complete is finish for a node that may have lookups.
func (g *Grads) complete(n *node, exchanged bool) *tensor.Tensor {
	var whole *tensor.Tensor
	if n.grad != nil {
		whole = g.tape.finish(n)
	} else if exchanged {
		kernel.Failf("%s has a sparse gradient, which processes cannot exchange: use an ordinary embedding", cmp.Or(n.param.Name(), "a parameter"))
	}
	return g.sum(n.param, whole, n.lookups)
}

// whole is Param, with a sparse gradient spread over zeros.
func (g *Grads) whole(p *Param) *tensor.Tensor {
	if g.rows[p] == nil {
		return g.Param(p)
	}
	return g.sum(p, g.tape.Zeros(p.value.DType(), p.value.Shape()...), []lookup{{g.rows[p], g.Param(p)}})
}

// addLookup keeps a sparse gradient for Take to sum.
func (a *Accumulator) addLookup(o exec.Op, p *Param, l lookup) {
	if a.lookups == nil {
		a.lookups = map[*Param][]lookup{}
	}
	n := len(a.lookups[p])
	a.lookups[p] = append(a.lookups[p], lookup{l.rows.Retain(), l.values.Retain()})
	o.Undo(func() {
		if n < len(a.lookups[p]) {
			releaseLookups(a.lookups[p][n:])
			a.lookups[p] = slices.Clip(a.lookups[p][:n])
			a.prune(p)
		}
	})
}
