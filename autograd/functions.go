package autograd

import (
	"math"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// function records f of x, in float32 under mixed precision.
func (t *Tape) function(name string, f func(*ops.Context, *tensor.Tensor) *tensor.Tensor, x *tensor.Tensor, adjoint func(t *Tape, dy, x *tensor.Tensor) *tensor.Tensor) *tensor.Tensor {
	x = t.widened(x)
	return t.record(call(name), f(t.ops, x), grad1(x, adjoint, x))
}

// complement returns 1 − x², accurately near ±1.
func (t *Tape) complement(x *tensor.Tensor) *tensor.Tensor {
	return t.Mul(t.Affine(x, -1, 1), t.Shift(x, 1))
}

// Expm1 returns eˣ − 1, accurately near 0.
func (t *Tape) Expm1(x *tensor.Tensor) *tensor.Tensor {
	return t.function("Expm1", ops.Expm1, x, func(t *Tape, dy, x *tensor.Tensor) *tensor.Tensor {
		return t.Mul(dy, t.Exp(x))
	})
}

// Erf returns the error function of x.
func (t *Tape) Erf(x *tensor.Tensor) *tensor.Tensor {
	return t.function("Erf", ops.Erf, x, func(t *Tape, dy, x *tensor.Tensor) *tensor.Tensor {
		return t.Mul(dy, t.Scale(t.Exp(t.Neg(t.Square(x))), 2/math.SqrtPi))
	})
}

// Tan returns the tangent of x.
func (t *Tape) Tan(x *tensor.Tensor) *tensor.Tensor {
	return t.function("Tan", ops.Tan, x, func(t *Tape, dy, x *tensor.Tensor) *tensor.Tensor {
		return t.Div(dy, t.Square(t.Cos(x)))
	})
}

// Asin returns the inverse sine of x.
func (t *Tape) Asin(x *tensor.Tensor) *tensor.Tensor {
	return t.function("Asin", ops.Asin, x, func(t *Tape, dy, x *tensor.Tensor) *tensor.Tensor {
		return t.Mul(dy, t.Rsqrt(t.complement(x)))
	})
}

// Acos returns the inverse cosine of x.
func (t *Tape) Acos(x *tensor.Tensor) *tensor.Tensor {
	return t.function("Acos", ops.Acos, x, func(t *Tape, dy, x *tensor.Tensor) *tensor.Tensor {
		return t.Mul(dy, t.Neg(t.Rsqrt(t.complement(x))))
	})
}

// Atan returns the inverse tangent of x.
func (t *Tape) Atan(x *tensor.Tensor) *tensor.Tensor {
	return t.function("Atan", ops.Atan, x, func(t *Tape, dy, x *tensor.Tensor) *tensor.Tensor {
		return t.Div(dy, t.Shift(t.Square(x), 1))
	})
}

// Sinh returns the hyperbolic sine of x.
func (t *Tape) Sinh(x *tensor.Tensor) *tensor.Tensor {
	return t.function("Sinh", ops.Sinh, x, func(t *Tape, dy, x *tensor.Tensor) *tensor.Tensor {
		return t.Mul(dy, t.Cosh(x))
	})
}

// Cosh returns the hyperbolic cosine of x.
func (t *Tape) Cosh(x *tensor.Tensor) *tensor.Tensor {
	return t.function("Cosh", ops.Cosh, x, func(t *Tape, dy, x *tensor.Tensor) *tensor.Tensor {
		return t.Mul(dy, t.Sinh(x))
	})
}

// Asinh returns the inverse hyperbolic sine of x.
func (t *Tape) Asinh(x *tensor.Tensor) *tensor.Tensor {
	return t.function("Asinh", ops.Asinh, x, func(t *Tape, dy, x *tensor.Tensor) *tensor.Tensor {
		return t.Mul(dy, t.Rsqrt(t.Shift(t.Square(x), 1)))
	})
}

// Acosh returns the inverse hyperbolic cosine of x.
func (t *Tape) Acosh(x *tensor.Tensor) *tensor.Tensor {
	return t.function("Acosh", ops.Acosh, x, func(t *Tape, dy, x *tensor.Tensor) *tensor.Tensor {
		return t.Mul(dy, t.Rsqrt(t.Mul(t.Shift(x, -1), t.Shift(x, 1))))
	})
}

// Atanh returns the inverse hyperbolic tangent of x.
func (t *Tape) Atanh(x *tensor.Tensor) *tensor.Tensor {
	return t.function("Atanh", ops.Atanh, x, func(t *Tape, dy, x *tensor.Tensor) *tensor.Tensor {
		return t.Div(dy, t.complement(x))
	})
}

// Atan2 returns the angle of the point (x, y), from −π to π. Its gradient at the origin is 0.
func (t *Tape) Atan2(y, x *tensor.Tensor) *tensor.Tensor {
	y, x = t.widened(y), t.widened(x)
	turn := func(t *Tape, dy, a, b *tensor.Tensor) *tensor.Tensor {
		a, b = t.as(a, kernel.Wide(dy.DType())), t.as(b, kernel.Wide(dy.DType()))
		squares := t.Add(t.Square(a), t.Square(b))
		return t.Mul(dy, t.Div(a, t.MaskedFill(squares, t.Not(squares), 1)))
	}
	return t.record(call("Atan2"), ops.Atan2(t.ops, y, x), grad2(y, turn, x, y),
		grad2(x, func(t *Tape, dy, y, x *tensor.Tensor) *tensor.Tensor { return t.Neg(turn(t, dy, y, x)) }, y, x))
}

// NaNToNum replaces NaN, +∞ and −∞ with the given numbers. Those beyond the range of x's
// type, such as math.Inf(1), stand for its largest finite ones.
func (t *Tape) NaNToNum(x *tensor.Tensor, nan, posInf, negInf float64) *tensor.Tensor {
	return t.derive("NaNToNum", x, func() *tensor.Tensor {
		if !x.DType().IsFloat() {
			return x
		}
		top := largestFloats[x.DType()]
		number := func(v float64) *tensor.Tensor { return t.Full(x.DType(), min(max(v, -top), top)) }
		infinite := t.Where(t.Greater(x, number(0)), number(posInf), number(negInf))
		return t.Where(t.IsFinite(x), x, t.Where(t.IsNaN(x), number(nan), infinite))
	})
}

var largestFloats = map[tensor.DType]float64{
	tensor.Float16: 65504, tensor.BFloat16: 0x1.fep127, tensor.Float32: math.MaxFloat32, tensor.Float64: math.MaxFloat64,
}
