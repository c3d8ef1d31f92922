package autograd

import (
	"slices"

	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// Cast returns x in another type. A gradient flows between float types.
func (t *Tape) Cast(x *tensor.Tensor, dtype tensor.DType) *tensor.Tensor {
	return t.record(call("Cast", dtype), ops.Cast(t.ops, x, dtype), grad(x, identity))
}

// Contiguous returns x laid out in row-major order. No operation needs it.
func (t *Tape) Contiguous(x *tensor.Tensor) *tensor.Tensor {
	return t.record(call("Contiguous"), ops.Contiguous(t.ops, x), grad(x, identity))
}

// reshaped records y as x in another shape.
func (t *Tape) reshaped(op operation, y, x *tensor.Tensor) *tensor.Tensor {
	shape := kernel.Shape(x)
	return t.record(op, y, grad(x, func(t *Tape, dy *tensor.Tensor) *tensor.Tensor { return t.Reshape(dy, shape...) }))
}

// Reshape returns x's elements, in row-major order, in another shape. One size
// may be -1, for whatever is left. It copies only if no view will do.
func (t *Tape) Reshape(x *tensor.Tensor, shape ...int) *tensor.Tensor {
	return t.reshaped(call("Reshape"), ops.Reshape(t.ops, x, shape...), x)
}

// Flatten merges x's axes from the given one to the last.
func (t *Tape) Flatten(x *tensor.Tensor, from int) *tensor.Tensor {
	o := t.exec.Begin("Flatten", x)
	from = exec.Axis(x, from)
	shape := append(x.Shape()[:from], (exec.All << from).Count(kernel.Shape(x)))
	return t.reshaped(call("Reshape"), o.Fresh(o.Reshape(x, shape...)), x)
}

// Squeeze returns x without the given axis, whose size must be 1.
func (t *Tape) Squeeze(x *tensor.Tensor, axis int) *tensor.Tensor {
	return t.reshaped(call("Squeeze", axis), t.exec.Alias(x.Squeeze(axis)), x)
}

// Unsqueeze returns x with a new axis of size 1 at the given place.
func (t *Tape) Unsqueeze(x *tensor.Tensor, axis int) *tensor.Tensor {
	return t.reshaped(call("Unsqueeze", axis), t.exec.Alias(x.Unsqueeze(axis)), x)
}

// Permute returns a view whose axis i is x's axis axes[i].
func (t *Tape) Permute(x *tensor.Tensor, axes ...int) *tensor.Tensor {
	y := t.exec.Alias(x.Permute(axes...))
	inverse := make([]int, len(axes))
	for i, axis := range axes {
		inverse[exec.Axis(x, axis)] = i
	}
	return t.record(call("Permute", slices.Clone(axes)), y,
		grad(x, func(t *Tape, dy *tensor.Tensor) *tensor.Tensor { return t.Permute(dy, inverse...) }))
}

// Transpose returns a view with two axes swapped.
func (t *Tape) Transpose(x *tensor.Tensor, a, b int) *tensor.Tensor {
	return t.record(call("Transpose", a, b), t.exec.Alias(x.Transpose(a, b)),
		grad(x, func(t *Tape, dy *tensor.Tensor) *tensor.Tensor { return t.Transpose(dy, a, b) }))
}

// Expand returns a view that repeats x to fill shape. A size of -1 keeps x's.
func (t *Tape) Expand(x *tensor.Tensor, shape ...int) *tensor.Tensor {
	return t.record(call("Expand"), t.exec.Alias(x.Expand(shape...)), grad(x, identity))
}

// part records the view of x that f takes.
func (t *Tape) part(op operation, x *tensor.Tensor, f func(*tensor.Tensor) *tensor.Tensor) *tensor.Tensor {
	y := t.exec.Alias(f(x))
	if n := t.node(op, y, x); n != nil {
		n.part, n.pull = f, (*step).sendPart
	}
	return y
}

// view is part for an adjoint, which records only under Grad.
func (t *Tape) view(x *tensor.Tensor, f func(*tensor.Tensor) *tensor.Tensor) *tensor.Tensor {
	if !t.recording {
		return f(x)
	}
	return t.part(call("View"), x, f)
}

// Slice returns the view x[start:stop:step] along one axis, as in Python.
func (t *Tape) Slice(x *tensor.Tensor, axis, start, stop, step int) *tensor.Tensor {
	return t.part(call("Slice", axis, start, stop, step), x, func(x *tensor.Tensor) *tensor.Tensor { return x.Slice(axis, start, stop, step) })
}

// Select returns the view at one index of an axis, without that axis.
func (t *Tape) Select(x *tensor.Tensor, axis, index int) *tensor.Tensor {
	return t.part(call("Select", axis, index), x, func(x *tensor.Tensor) *tensor.Tensor { return x.Select(axis, index) })
}
