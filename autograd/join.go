package autograd

import (
	"slices"

	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// Concat joins tensors along an axis. Their other sizes must agree. The result
// has the widest of their types, and the layout of the largest.
func (t *Tape) Concat(axis int, xs ...*tensor.Tensor) *tensor.Tensor {
	y := ops.Concat(t.ops, axis, xs...)
	axis = exec.Axis(y, axis)
	if n := t.node(call("Concat", axis), y, xs...); n != nil {
		bounds := make([]int, len(xs)+1)
		for i, x := range xs {
			bounds[i+1] = bounds[i] + x.Dim(axis)
		}
		n.pull = func(s *step) {
			for i := range s.inputs {
				s.send(i, t.view(s.dy, func(dy *tensor.Tensor) *tensor.Tensor { return dy.Slice(axis, bounds[i], bounds[i+1], 1) }))
			}
		}
	}
	return y
}

// Stack joins tensors of one shape along a new axis.
func (t *Tape) Stack(axis int, xs ...*tensor.Tensor) *tensor.Tensor {
	o := t.exec.Begin("Stack", xs...)
	pieces := make([]*tensor.Tensor, len(xs))
	for i, x := range xs {
		if !slices.Equal(kernel.Shape(x), kernel.Shape(xs[0])) {
			kernel.Failf("tensor %d has shape %v, but the first has %v", i, x.Shape(), xs[0].Shape())
		}
		pieces[i] = t.Unsqueeze(x, axis)
	}
	return o.End(t.Concat(axis, pieces...))
}

// Split cuts x along an axis into views of the given sizes, which add up to the axis's.
func (t *Tape) Split(x *tensor.Tensor, axis int, sizes ...int) []*tensor.Tensor {
	o := t.exec.Begin("Split", x)
	pieces, start := make([]*tensor.Tensor, len(sizes)), 0
	for i, size := range sizes {
		if size < 0 {
			kernel.Failf("size %d is negative", size)
		}
		pieces[i] = t.Slice(x, axis, start, start+size, 1)
		start += size
	}
	if start != x.Dim(axis) {
		kernel.Failf("the sizes %v add up to %d, but axis %d has %d", sizes, start, axis, x.Dim(axis))
	}
	o.End(pieces...)
	return pieces
}

// An empty axis makes as many chunks as are asked for, up to this.
const maxEmptyChunks = 1 << 16

// Chunk cuts x along an axis into views of ⌈size/n⌉, and a last one of what is
// left. As in PyTorch, that can be fewer than n.
func (t *Tape) Chunk(x *tensor.Tensor, n, axis int) []*tensor.Tensor {
	o := t.exec.Begin("Chunk", x)
	if n < 1 || x.Dim(axis) == 0 && n > maxEmptyChunks {
		kernel.Failf("cannot cut into %d pieces", n)
	}
	var sizes []int
	total := x.Dim(axis)
	for left, each := total, max(total-1, 0)/n+1; left > 0 || total == 0 && len(sizes) < n; left -= each {
		sizes = append(sizes, min(each, max(left, 0)))
	}
	pieces := t.Split(x, axis, sizes...)
	o.End(pieces...)
	return pieces
}

// Repeat tiles x so many times along each axis. Counts beyond x's rank come
// first, and add axes.
func (t *Tape) Repeat(x *tensor.Tensor, counts ...int) *tensor.Tensor {
	return t.derive("Repeat", x, func() *tensor.Tensor {
		if len(counts) < x.Rank() {
			kernel.Failf("%d counts are given for %d axes", len(counts), x.Rank())
		}
		for x.Rank() < len(counts) {
			x = t.Unsqueeze(x, 0)
		}
		for axis, n := range counts {
			x = t.repeat(x, axis, axis, n)
		}
		return x
	})
}

// RepeatInterleave repeats each element n times in a row along an axis.
func (t *Tape) RepeatInterleave(x *tensor.Tensor, n, axis int) *tensor.Tensor {
	return t.derive("RepeatInterleave", x, func() *tensor.Tensor {
		axis := exec.Axis(x, axis)
		return t.repeat(x, axis, axis+1, n)
	})
}

// repeat puts a new axis of n copies next to an axis, and merges the two.
func (t *Tape) repeat(x *tensor.Tensor, axis, at, n int) *tensor.Tensor {
	if n < 0 {
		kernel.Failf("count %d is negative", n)
	}
	if n == 1 && x.Rank() == layout.MaxRank { // there is no room for a new axis, and no need
		return x
	}
	merged := x.Shape()
	merged[axis] *= n // Expand refuses what would overflow
	return t.Reshape(t.Expand(t.Unsqueeze(x, at), slices.Insert(x.Shape(), at, n)...), merged...)
}
