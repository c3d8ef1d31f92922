package autograd

import (
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// Trunc returns x rounded towards 0. Its gradient is 0.
func (t *Tape) Trunc(x *tensor.Tensor) *tensor.Tensor {
	return t.derive("Trunc", x, func() *tensor.Tensor {
		if !x.DType().IsFloat() {
			return x
		}
		return t.Where(t.Less(x, t.Zeros(x.DType())), t.Ceil(x), t.Floor(x))
	})
}

// Fmod returns what is left of a after division by b, with a's sign, as Go's % does.
// Like Remainder, TruncDiv and FloorDiv, it gives 0 for an integer divided by 0.
func (t *Tape) Fmod(a, b *tensor.Tensor) *tensor.Tensor { return t.fmod(a, b, (*Tape).TruncDiv) }

// fmod is Fmod, whose slope in b is −times(a, b). Where a/b rounds up to a whole number, PyTorch
// takes that number for fmod, but the exact count for remainder.
func (t *Tape) fmod(a, b *tensor.Tensor, times func(t *Tape, a, b *tensor.Tensor) *tensor.Tensor) *tensor.Tensor {
	y := ops.Fmod(t.ops, a, b)
	if y.DType() == tensor.Bool {
		t.exec.Begin("Fmod", a, b)
		kernel.Failf("bools cannot be divided: cast them")
	}
	return t.record(call("Fmod"), y, grad(a, identity), grad2(b, func(t *Tape, dy, a, b *tensor.Tensor) *tensor.Tensor {
		return t.Neg(t.Mul(dy, times(t, t.as(a, dy.DType()), t.as(b, dy.DType()))))
	}, a, b))
}

// Remainder returns what is left of a after FloorDiv by b, with b's sign, as Python's % does.
func (t *Tape) Remainder(a, b *tensor.Tensor) *tensor.Tensor {
	return t.derive("Remainder", a, func() *tensor.Tensor {
		rest := t.fmod(a, b, func(t *Tape, a, b *tensor.Tensor) *tensor.Tensor { return t.quotient(a, b, a.DType()) })
		b := t.as(b, rest.DType())
		return t.Where(t.opposed(rest, b), t.Add(rest, b), rest)
	}, b)
}

// TruncDiv returns a/b rounded towards 0, as Go divides integers. They keep their type.
// Its gradient is 0.
func (t *Tape) TruncDiv(a, b *tensor.Tensor) *tensor.Tensor {
	return t.derive("TruncDiv", a, func() *tensor.Tensor {
		if a.DType().IsFloat() || b.DType().IsFloat() {
			return t.Trunc(t.Div(a, b))
		}
		return t.quotient(a, b, t.Fmod(a, b).DType())
	}, b)
}

// FloorDiv returns a/b rounded down, as Python's // does. Integers keep their type.
// Its gradient is 0.
func (t *Tape) FloorDiv(a, b *tensor.Tensor) *tensor.Tensor {
	return t.derive("FloorDiv", a, func() *tensor.Tensor {
		rest := t.Fmod(t.Detach(a), t.Detach(b))
		return t.Sub(t.quotient(a, b, rest.DType()), t.as(t.opposed(rest, b), rest.DType()))
	}, b)
}

// opposed is true where rest is not 0, and has the other sign than b.
func (t *Tape) opposed(rest, b *tensor.Tensor) *tensor.Tensor {
	zero := t.Zeros(rest.DType())
	return t.And(t.NotEqual(rest, zero), t.NotEqual(t.Less(rest, zero), t.Less(b, zero)))
}

// quotient returns the number of times that Fmod takes b out of a, computed in dtype.
func (t *Tape) quotient(a, b *tensor.Tensor, dtype tensor.DType) *tensor.Tensor {
	a, b = t.as(a, dtype), t.as(b, dtype)
	o := t.exec.Begin("Quotient", a, b)
	y := o.End(o.Apply(kernel.Map{Op: kernel.Quotient, A: a, B: b}, dtype))
	return t.record(call("Quotient"), y, grad(a, flat), grad(b, flat))
}
