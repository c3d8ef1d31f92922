package autograd

import (
	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// derive runs an operation that f composes from others, whose adjoints make its
// own. Errors and profiles give its name, and f's temporaries are freed.
func (t *Tape) derive(name string, x *tensor.Tensor, f func() *tensor.Tensor, others ...*tensor.Tensor) *tensor.Tensor {
	o := t.exec.Begin(name, append([]*tensor.Tensor{x}, others...)...)
	return o.End(f())
}

// shortcut records the result of f with the given adjoints, in place of those of f's operations,
// which would take more passes over memory.
func (t *Tape) shortcut(name string, f func() *tensor.Tensor, edges ...edge) *tensor.Tensor {
	y := t.NoGrad(f)
	return t.record(call("Custom", name, y), t.exec.Alias(y), edges...)
}

// formula runs a function of two operands, which have one float type, and records nothing.
func (t *Tape) formula(op kernel.MapOp, a, b *tensor.Tensor) *tensor.Tensor {
	o := t.exec.Begin(kernel.Formulas[op].Name, a, b)
	return o.End(o.Apply(kernel.Map{Op: op, A: a, B: b}, a.DType()))
}

// as is Cast, with nothing recorded if x is nil or has the type already.
func (t *Tape) as(x *tensor.Tensor, dtype tensor.DType) *tensor.Tensor {
	if x == nil || x.DType() == dtype {
		return x
	}
	return t.Cast(x, dtype)
}

// floating returns x as floats: integers become float32, as they do in Exp.
func (t *Tape) floating(x *tensor.Tensor) *tensor.Tensor {
	if x.DType().IsFloat() {
		return x
	}
	return t.Cast(x, tensor.Float32)
}

// precise returns the floats x in the type of statistics and losses.
func (t *Tape) precise(x *tensor.Tensor) *tensor.Tensor {
	exec.Float("the input", x)
	return t.as(x, kernel.Wide(x.DType()))
}

// along returns the vector v with unit axes around it, so that it broadcasts
// along one axis of a tensor of the given rank.
func (t *Tape) along(v *tensor.Tensor, axis, rank int) *tensor.Tensor {
	for range rank - 1 - axis {
		v = t.Unsqueeze(v, -1)
	}
	return v
}
