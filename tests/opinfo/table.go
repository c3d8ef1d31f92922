package main

import (
	"slices"
	"strings"

	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

// A row says how a user of Spool writes an op_db entry: with one call, or an
// obvious one-liner. It passes on what Spool might refuse, and does not mend it.
type row struct {
	// names are the entries', separated by spaces.
	names string
	// params names the positional arguments in order, and then any keywords. A
	// sample that has another argument is not expressible.
	params string
	// call returns a *Tensor or a []*Tensor.
	call func(t *Tape, a *args) any
}

// table returns the rows by entry.
func table() map[string]row {
	rows := map[string]row{}
	for _, r := range slices.Concat(elementwiseRows, reductionRows, shapeRows, indexRows, creationRows, productRows, layerRows, lossRows) {
		for name := range strings.FieldsSeq(r.names) {
			if _, ok := rows[name]; ok {
				panic("two rows for " + name)
			}
			rows[name] = r
		}
	}
	return rows
}

// functional puts each of the names in torch.nn.functional.
func functional(names string) string {
	const prefix = "nn.functional."
	return prefix + strings.ReplaceAll(names, " ", " "+prefix)
}

func unary(names string, f func(t *Tape, x *Tensor) *Tensor) row {
	return row{names, "x", func(t *Tape, a *args) any { return f(t, a.x) }}
}

func binary(names string, f func(t *Tape, x, y *Tensor) *Tensor) row {
	return row{names, "x y", func(t *Tape, a *args) any {
		x, y := a.pair(t)
		return f(t, x, y)
	}}
}

// reflected is binary for entries such as __rsub__, whose operands are swapped.
func reflected(names string, f func(t *Tape, x, y *Tensor) *Tensor) row {
	r := binary(names, f)
	r.params = "y x"
	return r
}

// scaled returns factor·x, with no call for a factor of 1.
func scaled(t *Tape, x *Tensor, factor float64) *Tensor {
	if factor == 1 {
		return x
	}
	require(x.DType() != tensor.Bool, "no scaling within bools")
	return t.Scale(x, factor)
}

// flat returns x's elements as a vector.
func flat(t *Tape, x *Tensor) *Tensor { return t.Reshape(x, -1) }

func count(t *Tape, n int) *Tensor { return t.Arange(tensor.Int64, 0, float64(n), 1) }

// broadcast expands x and y to one shape.
func broadcast(t *Tape, x, y *Tensor) (_, _ *Tensor) {
	shape, _ := layout.Broadcast(x.Shape(), y.Shape())
	return t.Expand(x, shape...), t.Expand(y, shape...)
}

// positive counts an axis from the start.
func positive(axis, rank int) int {
	require(rank > 0, "a scalar has no axis")
	return (axis + rank) % rank
}
