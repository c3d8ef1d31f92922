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

// IndexSelect returns the slices of x along an axis that the int64 vector index
// names, in x's layout. It is x[index] for axis 0.
func (t *Tape) IndexSelect(x *tensor.Tensor, axis int, index *tensor.Tensor) *tensor.Tensor {
	o := t.exec.Begin("IndexSelect", x, index)
	if axis = exec.Axis(x, axis); index.Rank() != 1 {
		kernel.Failf("the index has shape %v, want a vector", index.Shape())
	}
	// Gather writes in row-major order, so it is given x's axes in memory order.
	order := kernel.Order(x)
	to, from := make([]int, x.Rank()), make([]int, x.Rank())
	for i := range to {
		to[i], from[order[i]] = int(order[i]), i
	}
	stored, at := x.Permute(to...).Shape(), from[axis]
	spread := func(index *tensor.Tensor) *tensor.Tensor {
		shape := slices.Clone(stored)
		shape[at] = index.Len()
		return index.Reshape((^exec.Axes(1 << at)).Kept(shape)...).Expand(shape...)
	}
	y := o.Fresh(ops.Gather(t.ops, x.Permute(to...), at, spread(index)).Permute(from...))
	if n := t.node(call("IndexSelect", axis), y, x, index); n != nil {
		index := n.save(index)
		n.pull = func(s *step) {
			if s.sendScattered(axis, spread(index).Permute(from...)) {
				return
			}
			dy := t.precise(s.dy) // one slice may be picked many times
			s.send(0, t.Permute(t.ScatterAdd(t.Zeros(dy.DType()).Expand(stored...), at, spread(index), t.Permute(dy, to...)), from...))
		}
	}
	return y
}

// axisLength returns n if the host can afford a table with an entry for each place.
func axisLength(n int) int {
	const limit = 1 << 27
	if n > limit {
		kernel.Failf("an axis of %d places is above this operation's limit of %d", n, limit)
	}
	return n
}

// pick is IndexSelect for n places that depend only on shapes.
func (t *Tape) pick(x *tensor.Tensor, axis, n int, place func(i int) int) *tensor.Tensor {
	index := make([]int, axisLength(n))
	for i := range index {
		index[i] = place(i)
	}
	return t.IndexSelect(x, axis, t.Input(tensor.FromSlice(index)))
}

// Flip reverses x along the given axes, or along all if none is given.
func (t *Tape) Flip(x *tensor.Tensor, axes ...int) *tensor.Tensor {
	return t.derive("Flip", x, func() *tensor.Tensor {
		set := exec.AxesOf(x, axes)
		flipped := slices.DeleteFunc(inOrder(x.Rank()), func(axis int) bool { return !set.Has(axis) })
		y := t.shortcut("Flip", func() *tensor.Tensor {
			y := x
			for _, axis := range flipped {
				y = t.reverse(y, axis)
			}
			return y
		}, grad(x, func(t *Tape, dy *tensor.Tensor) *tensor.Tensor { return t.Flip(dy, flipped...) }))
		return t.whole("Flip", list(x), y, flipped)
	})
}

// reverse flips one axis. Where a table of its places would cost more than moving x, it
// flips blocks within themselves, and then their order.
func (t *Tape) reverse(x *tensor.Tensor, axis int) *tensor.Tensor {
	const block, manyLines = 1024, 64
	n := x.Dim(axis)
	if n < 4*block || x.Len() >= manyLines*n || x.Rank() == layout.MaxRank {
		return t.pick(x, axis, n, func(i int) int { return n - 1 - i })
	}
	if whole := n - n%block; whole < n {
		return t.Concat(axis, t.reverse(t.Slice(x, axis, whole, n, 1), axis), t.reverse(t.Slice(x, axis, 0, whole, 1), axis))
	}
	blocks := t.Reshape(x, slices.Replace(x.Shape(), axis, axis+1, n/block, block)...)
	return t.Reshape(t.reverse(t.reverse(blocks, axis+1), axis), x.Shape()...)
}

// Roll moves x's elements shift places up an axis; those that leave one end
// enter at the other.
func (t *Tape) Roll(x *tensor.Tensor, shift, axis int) *tensor.Tensor {
	return t.derive("Roll", x, func() *tensor.Tensor {
		n := x.Dim(axis)
		cut := -shift % max(n, 1)
		rolled := func() *tensor.Tensor { return t.Concat(axis, t.Slice(x, axis, cut, n, 1), t.Slice(x, axis, 0, cut, 1)) }
		return t.shortcut("Roll", rolled, grad(x, func(t *Tape, dy *tensor.Tensor) *tensor.Tensor { return t.Roll(dy, cut, axis) }))
	})
}

// Embedding returns the rows of table [rows, …] that the int64 indices name:
// their shape, followed by a row's. An index out of range is an error.
func (t *Tape) Embedding(table, indices *tensor.Tensor) *tensor.Tensor {
	return t.derive("Embedding", table, func() *tensor.Tensor {
		t.exec.CheckIndices("index", indices, table.Dim(0))
		rows := t.IndexSelect(table, 0, t.Reshape(indices, -1))
		return t.Reshape(rows, slices.Concat(kernel.Shape(indices), kernel.Shape(table)[1:])...)
	}, indices)
}

// OneHot returns, for int64 labels […], a tensor […, classes] that is 1 at each
// label and 0 elsewhere. A label out of range is an error.
func (t *Tape) OneHot(labels *tensor.Tensor, classes int, dtype tensor.DType) *tensor.Tensor {
	return t.derive("OneHot", labels, func() *tensor.Tensor {
		if classes < 1 {
			kernel.Failf("the number of classes, %d, must be positive", classes)
		}
		t.exec.CheckIndices("label", labels, classes)
		all := t.Arange(tensor.Int64, 0, float64(classes), 1)
		// The look-up has the device check the labels that the host cannot see.
		return t.as(t.Equal(t.Unsqueeze(t.Embedding(all, labels), -1), all), dtype)
	})
}

// Scatter is ScatterAdd with src in place of x's elements, and not added to them.
// A place that is named twice gets the sum.
func (t *Tape) Scatter(x *tensor.Tensor, axis int, index, src *tensor.Tensor) *tensor.Tensor {
	return t.derive("Scatter", x, func() *tensor.Tensor {
		hits := t.ScatterAdd(t.Zeros(tensor.Int64, x.Shape()...), axis, index, t.Ones(tensor.Int64, index.Shape()...))
		return t.ScatterAdd(t.MaskedFill(x, t.Cast(hits, tensor.Bool), 0), axis, index, src)
	}, index, src)
}

// MaskedFill returns x with value wherever the bool mask, broadcast to x, is true.
func (t *Tape) MaskedFill(x, mask *tensor.Tensor, value float64) *tensor.Tensor {
	return t.derive("MaskedFill", x, func() *tensor.Tensor {
		broadcasts("the mask", mask, kernel.Shape(x))
		return t.Where(mask, t.Full(x.DType(), value), x)
	}, mask)
}

// Tril zeroes the elements above a diagonal of x's last two axes. Diagonal 0 is
// the main one, and positive ones lie above it.
func (t *Tape) Tril(x *tensor.Tensor, diagonal int) *tensor.Tensor {
	return t.triangle("Tril", x, diagonal, t.Less)
}

// Triu zeroes the elements below a diagonal, numbered as for Tril.
func (t *Tape) Triu(x *tensor.Tensor, diagonal int) *tensor.Tensor {
	return t.triangle("Triu", x, diagonal, t.Greater)
}

func (t *Tape) triangle(name string, x *tensor.Tensor, diagonal int, outside func(a, b *tensor.Tensor) *tensor.Tensor) *tensor.Tensor {
	return t.derive(name, x, func() *tensor.Tensor {
		return t.MaskedFill(x, outside(t.grid(x.Dim(-2), x.Dim(-1), diagonal)), 0)
	})
}

// grid returns the column of row numbers plus diagonal, and the row of column numbers.
func (t *Tape) grid(rows, columns, diagonal int) (i, j *tensor.Tensor) {
	first := float64(min(max(diagonal, -rows), columns))
	dtype := tensor.Float32 // which is quicker to compare
	if rows+columns > 1<<24 {
		dtype = tensor.Int64
	}
	return t.Unsqueeze(t.Arange(dtype, first, first+float64(rows), 1), 1), t.Arange(dtype, 0, float64(columns), 1)
}

// Eye returns the n×n identity matrix.
func (t *Tape) Eye(dtype tensor.DType, n int) *tensor.Tensor {
	o := t.exec.Begin("Eye")
	if n < 0 {
		kernel.Failf("size %d is negative", n)
	}
	return o.End(t.as(t.Equal(t.grid(n, n, 0)), dtype))
}

// IsNaN returns the bool tensor that is true where x is not a number.
func (t *Tape) IsNaN(x *tensor.Tensor) *tensor.Tensor { return t.NotEqual(x, x) }

// IsFinite returns the bool tensor that is true where x is neither infinite nor NaN.
func (t *Tape) IsFinite(x *tensor.Tensor) *tensor.Tensor {
	return t.derive("IsFinite", x, func() *tensor.Tensor {
		return t.Less(t.Abs(t.Detach(x)), t.Full(tensor.Float32, math.Inf(1)))
	})
}

// Sort returns x in rising order along an axis, and the int64 places that the
// elements came from. TopK sorts in falling order.
func (t *Tape) Sort(x *tensor.Tensor, axis int) (values, indices *tensor.Tensor) {
	o := t.exec.Begin("Sort", x)
	values, indices = t.BottomK(x, x.Dim(axis), axis)
	return o.End(values, indices), indices
}
