package autograd

import (
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// Full returns a tensor whose every element is value. With no shape it is a
// scalar, which broadcasts and leaves the other operand's float type as it is.
func (t *Tape) Full(dtype tensor.DType, value float64, shape ...int) *tensor.Tensor {
	return t.record(call("Full", value), ops.Full(t.ops, dtype, value, shape...))
}

// Zeros is Full with 0.
func (t *Tape) Zeros(dtype tensor.DType, shape ...int) *tensor.Tensor {
	return t.Full(dtype, 0, shape...)
}

// Ones is Full with 1.
func (t *Tape) Ones(dtype tensor.DType, shape ...int) *tensor.Tensor {
	return t.Full(dtype, 1, shape...)
}

// Arange returns the vector start, start+step, …, which ends before stop.
func (t *Tape) Arange(dtype tensor.DType, start, stop, step float64) *tensor.Tensor {
	return t.record(call("Arange", start, stop, step), ops.Arange(t.ops, dtype, start, stop, step))
}

// Linspace returns n evenly spaced floats from first to last.
func (t *Tape) Linspace(dtype tensor.DType, first, last float64, n int) *tensor.Tensor {
	return t.record(call("Linspace", first, last, n), ops.Linspace(t.ops, dtype, first, last, n))
}

// Uniform returns floats drawn evenly from [lo, hi).
func (t *Tape) Uniform(g *ops.Generator, dtype tensor.DType, lo, hi float64, shape ...int) *tensor.Tensor {
	return t.record(call("Uniform", lo, hi), ops.Uniform(t.ops, g, dtype, lo, hi, shape...))
}

// Normal returns floats drawn from a normal distribution.
func (t *Tape) Normal(g *ops.Generator, dtype tensor.DType, mean, std float64, shape ...int) *tensor.Tensor {
	return t.record(call("Normal", mean, std), ops.Normal(t.ops, g, dtype, mean, std, shape...))
}

// Dropout zeroes each element of x with probability p, and divides the others
// by 1−p, whatever the tape's mode; the layer nn.Dropout follows the mode.
func (t *Tape) Dropout(g *ops.Generator, x *tensor.Tensor, p float64) *tensor.Tensor {
	var mask *ops.DropoutMask
	if t.tracks(x) {
		mask = new(ops.DropoutMask)
	}
	y := ops.Dropout(t.ops, g, x, p, mask)
	if n := t.node(call("Dropout", p), y, x); n != nil {
		n.free = mask.Release
		n.pull = func(s *step) {
			if !t.recording {
				s.send(0, ops.DropoutBackward(t.ops, s.dy, mask))
				return
			}
			factors := ops.DropoutBackward(t.ops, t.Ones(s.dtype, s.shape...), mask)
			s.send(0, t.Mul(s.dy, factors))
		}
	}
	return y
}
