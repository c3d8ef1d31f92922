package autograd

import (
	"slices"

	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// Concat joins tensors along an axis. Their other sizes must agree. The result
// has the widest of their types, and the layout of the largest.
func (t *Tape) Concat(axis int, xs ...*tensor.Tensor) *tensor.Tensor {
	o := t.exec.Begin("Concat", xs...)
	if len(xs) == 0 {
		kernel.Failf("no tensor is given")
	}
	axis = exec.Axis(xs[0], axis)
	shape, dtype, largest := xs[0].Shape(), xs[0].DType(), xs[0]
	others := exec.Axes(1 << axis)
	bounds := make([]int, 1, len(xs)+1)
	for i, x := range xs {
		if x.Rank() != len(shape) || !slices.Equal(others.Dropped(kernel.Shape(x)), others.Dropped(shape)) {
			kernel.Failf("tensor %d has shape %v, which differs from the first's, %v, on more than axis %d", i, x.Shape(), shape, axis)
		}
		if x.Len() > largest.Len() {
			largest = x
		}
		dtype, bounds = common(dtype, x.DType()), append(bounds, bounds[i]+x.Dim(axis))
	}
	shape[axis] = bounds[len(xs)]
	piece := func(x *tensor.Tensor, i int) *tensor.Tensor { return x.Slice(axis, bounds[i], bounds[i+1], 1) }
	y := o.New(dtype, kernel.Order(largest), shape...)
	for i, x := range xs {
		o.Copy(piece(y, i), x)
	}
	if n := t.node(call("Concat", axis), o.End(y), xs...); n != nil {
		n.pull = func(s *step) {
			for i := range s.inputs {
				s.send(i, t.view(s.dy, func(dy *tensor.Tensor) *tensor.Tensor { return piece(dy, i) }))
			}
		}
	}
	return y
}

// common returns the narrowest type that holds both a and b.
func common(a, b tensor.DType) tensor.DType {
	if a != b && a.Size() == 2 && b.Size() == 2 {
		return tensor.Float32
	}
	return max(a, b)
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
	if n == 1 {
		return x
	}
	merged := x.Shape()
	merged[axis] *= n // Expand refuses what would overflow
	return t.Reshape(t.Expand(t.Unsqueeze(x, at), slices.Insert(x.Shape(), at, n)...), merged...)
}
