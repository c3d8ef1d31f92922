package autograd

import (
	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// gathered records y as a Gather from x. Its adjoint sums in a wide type,
// since one place may be picked many times.
func (t *Tape) gathered(y, x *tensor.Tensor, axis int, index *tensor.Tensor) *tensor.Tensor {
	if n := t.node(call("Gather", axis), y, x, index); n != nil {
		shape, index, axis := x.Shape(), n.save(index), exec.Axis(x, axis)
		n.pull = func(s *step) {
			if wide := kernel.Wide(s.dy.DType()); !s.sendScattered(axis, index) {
				s.send(0, t.ScatterAdd(t.Zeros(wide).Expand(shape...), axis, index, t.Cast(s.dy, wide)))
			}
		}
	}
	return y
}

// Gather picks elements along an axis; for axis 1, y[i][j][k] = x[i][index[i][j][k]][k].
func (t *Tape) Gather(x *tensor.Tensor, axis int, index *tensor.Tensor) *tensor.Tensor {
	return t.gathered(ops.Gather(t.ops, x, axis, index), x, axis, index)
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
	return t.gathered(values, x, axis, indices), indices
}
