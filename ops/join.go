package ops

import (
	"slices"

	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// Concat joins tensors along an axis. Their other sizes must agree. The result
// has the widest of their types, and the layout of the largest.
func Concat(c *Context, axis int, xs ...*tensor.Tensor) *tensor.Tensor {
	o := c.begin("Concat", xs...)
	if len(xs) == 0 {
		kernel.Failf("no tensor is given")
	}
	axis = exec.Axis(xs[0], axis)
	shape, dtype, largest := xs[0].Shape(), xs[0].DType(), xs[0]
	others, length := exec.Axes(1<<axis), 0
	for i, x := range xs {
		if x.Rank() != len(shape) || !slices.Equal(others.Dropped(kernel.Shape(x)), others.Dropped(shape)) {
			kernel.Failf("tensor %d has shape %v, which differs from the first's, %v, on more than axis %d", i, x.Shape(), shape, axis)
		}
		if x.Len() > largest.Len() {
			largest = x
		}
		dtype, length = kernel.Wider(dtype, x.DType()), length+x.Dim(axis)
	}
	shape[axis] = length
	y, start := o.New(dtype, kernel.Order(largest), shape...), 0
	for _, x := range xs {
		o.Copy(y.Slice(axis, start, start+x.Dim(axis), 1), x)
		start += x.Dim(axis)
	}
	return o.End(y)
}

// Pad surrounds x with a value. As in PyTorch, the widths come in pairs, before
// and after, from the last axis backwards: for an image, left, right, top,
// bottom. A negative width crops.
func Pad(c *Context, x *tensor.Tensor, value float64, widths ...int) *tensor.Tensor {
	o := c.begin("Pad", x)
	before, after := exec.Padding(x, widths)
	shape, kept := x.Shape(), x
	for axis, size := range kernel.Shape(x) {
		head, tail := max(-before[axis], 0), max(-after[axis], 0)
		if head+tail > size {
			kernel.Failf("cannot crop %d and %d from axis %d, of size %d", head, tail, axis, size)
		}
		kept = kept.Slice(axis, head, size-tail, 1)
		shape[axis] += before[axis] + after[axis]
	}
	y := o.Fill(o.New(x.DType(), kernel.Order(kept), shape...), value)
	inside := y
	for axis, size := range shape {
		inside = inside.Slice(axis, max(before[axis], 0), size-max(after[axis], 0), 1)
	}
	o.Copy(inside, kept)
	return o.End(y)
}
