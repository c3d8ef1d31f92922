package autograd

import (
	"slices"

	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// spread returns the adjoint of a scaled sum of x: a view, with no copy.
func spread(x *tensor.Tensor, axes []int, scale float64) edge {
	shape := kernel.Shape(x)
	kept := exec.AxesOf(x, axes).Kept(shape)
	return grad(x, func(t *Tape, dy *tensor.Tensor) *tensor.Tensor {
		if scale != 1 {
			dy = t.Scale(dy, scale)
		}
		return t.Expand(t.Reshape(dy, kept...), shape...)
	})
}

// Sum adds x up along the given axes, or along all if none is given, and drops
// them; Unsqueeze puts one back. Integers and bools sum to int64.
func (t *Tape) Sum(x *tensor.Tensor, axes ...int) *tensor.Tensor {
	x = t.widened(x)
	y := ops.Sum(t.ops, x, axes...)
	return t.record(call("Sum", slices.Clone(axes)), y, spread(x, axes, 1))
}

// Mean is Sum over the number of elements summed, for floats.
func (t *Tape) Mean(x *tensor.Tensor, axes ...int) *tensor.Tensor {
	y := ops.Mean(t.ops, x, axes...)
	return t.record(call("Mean", slices.Clone(axes)), y, spread(x, axes, float64(y.Len())/float64(max(x.Len(), 1))))
}

// Max returns the largest element along the axes, as for Sum. Equal elements
// share the gradient, as in PyTorch's amax; TopK gives it to the first.
func (t *Tape) Max(x *tensor.Tensor, axes ...int) *tensor.Tensor {
	return t.extreme("Max", ops.Max(t.ops, x, axes...), x, axes)
}

// Min is Max for the smallest element.
func (t *Tape) Min(x *tensor.Tensor, axes ...int) *tensor.Tensor {
	return t.extreme("Min", ops.Min(t.ops, x, axes...), x, axes)
}

func (t *Tape) extreme(name string, y, x *tensor.Tensor, axes []int) *tensor.Tensor {
	axes = slices.Clone(axes)
	kept := exec.AxesOf(x, axes).Kept(kernel.Shape(x))
	return t.record(call(name, axes), y, grad2(x, func(t *Tape, dy, x, y *tensor.Tensor) *tensor.Tensor {
		winners := t.Equal(x, t.Reshape(y, kept...))
		return t.Mul(winners, t.Reshape(t.Div(t.precise(dy), t.Sum(winners, axes...)), kept...))
	}, x, y))
}

// ArgMax returns the int64 place of the first largest element along an axis.
func (t *Tape) ArgMax(x *tensor.Tensor, axis int) *tensor.Tensor {
	return t.record(call("ArgMax", axis), ops.ArgMax(t.ops, x, axis), constant(x))
}

// ArgMin returns the int64 place of the first smallest element along an axis.
func (t *Tape) ArgMin(x *tensor.Tensor, axis int) *tensor.Tensor {
	return t.record(call("ArgMin", axis), ops.ArgMin(t.ops, x, axis), constant(x))
}

// Softmax returns eˣ/Σeˣ along an axis.
func (t *Tape) Softmax(x *tensor.Tensor, axis int) *tensor.Tensor {
	x = t.widened(x)
	y := ops.Softmax(t.ops, x, axis)
	return t.record(call("Softmax", axis), y, grad1(x, func(t *Tape, dy, y *tensor.Tensor) *tensor.Tensor {
		weighted := t.Mul(dy, y)
		return t.MulAdd(y, t.Unsqueeze(t.Neg(t.Sum(weighted, axis)), axis), weighted)
	}, y))
}

// LogSoftmax returns x − log Σeˣ along an axis.
func (t *Tape) LogSoftmax(x *tensor.Tensor, axis int) *tensor.Tensor {
	x = t.widened(x)
	y := ops.LogSoftmax(t.ops, x, axis)
	return t.record(call("LogSoftmax", axis), y, grad1(x, func(t *Tape, dy, y *tensor.Tensor) *tensor.Tensor {
		return t.MulAdd(t.Exp(y), t.Unsqueeze(t.Neg(t.Sum(dy, axis)), axis), dy)
	}, y))
}
