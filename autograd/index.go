package autograd

import (
	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// scatter returns the adjoint of gathering from x. It sums in a wide type,
// since one place may be picked many times.
func scatter(x *tensor.Tensor, axis int, index *tensor.Tensor) edge {
	shape := kernel.Shape(x)
	return grad1(x, func(t *Tape, dy, index *tensor.Tensor) *tensor.Tensor {
		wide := kernel.Wide(dy.DType())
		return t.ScatterAdd(t.Zeros(wide).Expand(shape...), axis, index, t.Cast(dy, wide))
	}, index)
}

// Gather picks elements along an axis; for axis 1, y[i][j][k] = x[i][index[i][j][k]][k].
func (t *Tape) Gather(x *tensor.Tensor, axis int, index *tensor.Tensor) *tensor.Tensor {
	y := ops.Gather(t.ops, x, axis, index)
	return t.record(call("Gather", axis), y, scatter(x, axis, index), constant(index))
}

// ScatterAdd returns a copy of x with src added at the indexed places; for axis
// 1, y[i][index[i][j][k]][k] += src[i][j][k].
func (t *Tape) ScatterAdd(x *tensor.Tensor, axis int, index, src *tensor.Tensor) *tensor.Tensor {
	x, src = t.matched(x, src)
	y := ops.ScatterAdd(t.ops, x, axis, index, src)
	for i, size := range kernel.Shape(index) {
		if size < src.Dim(i) {
			src = t.Slice(src, i, 0, size, 1)
		}
	}
	return t.record(call("ScatterAdd", axis), y, grad(x, identity), constant(index),
		grad1(src, func(t *Tape, dy, index *tensor.Tensor) *tensor.Tensor { return t.Gather(dy, axis, index) }, index))
}

// TopK returns the k largest elements along an axis, largest first, and their
// int64 places.
func (t *Tape) TopK(x *tensor.Tensor, k, axis int) (values, indices *tensor.Tensor) {
	values, indices = ops.TopK(t.ops, x, k, axis)
	return t.ranked("TopK", x, axis, values, indices)
}

// BottomK is TopK for the smallest elements, smallest first.
func (t *Tape) BottomK(x *tensor.Tensor, k, axis int) (values, indices *tensor.Tensor) {
	values, indices = ops.BottomK(t.ops, x, k, axis)
	return t.ranked("BottomK", x, axis, values, indices)
}

// ranked records a ranking as its places, and a Gather from them.
func (t *Tape) ranked(name string, x *tensor.Tensor, axis int, values, indices *tensor.Tensor) (_, _ *tensor.Tensor) {
	axis = exec.Axis(x, axis)
	t.record(call(name, indices.Dim(axis), axis), indices, constant(x))
	return t.record(call("Gather", axis), values, scatter(x, axis, indices), constant(indices)), indices
}
