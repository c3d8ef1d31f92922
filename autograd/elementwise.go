package autograd

import (
	"math"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// Add returns a + b. Element-wise operations broadcast by NumPy's rules and
// promote types by PyTorch's.
func (t *Tape) Add(a, b *tensor.Tensor) *tensor.Tensor {
	return t.record(call("Add"), ops.Add(t.ops, a, b), grad(a, identity), grad(b, identity))
}

// Sub returns a − b.
func (t *Tape) Sub(a, b *tensor.Tensor) *tensor.Tensor {
	return t.record(call("Sub"), ops.Sub(t.ops, a, b), grad(a, identity), grad(b, (*Tape).Neg))
}

// Mul returns a·b.
func (t *Tape) Mul(a, b *tensor.Tensor) *tensor.Tensor {
	return t.record(call("Mul"), ops.Mul(t.ops, a, b), grad1(a, (*Tape).Mul, b), grad1(b, (*Tape).Mul, a))
}

// MulAdd returns a·b + addend in one pass.
func (t *Tape) MulAdd(a, b, addend *tensor.Tensor) *tensor.Tensor {
	return t.record(call("MulAdd"), ops.MulAdd(t.ops, a, b, addend),
		grad1(a, (*Tape).Mul, b), grad1(b, (*Tape).Mul, a), grad(addend, identity))
}

// Div returns a/b.
func (t *Tape) Div(a, b *tensor.Tensor) *tensor.Tensor {
	y := ops.Div(t.ops, a, b)
	return t.record(call("Div"), y, grad1(a, (*Tape).Div, b),
		grad2(b, func(t *Tape, dy, y, b *tensor.Tensor) *tensor.Tensor { return t.Neg(t.Mul(dy, t.Div(y, b))) }, y, b))
}

// Pow returns aᵇ, as floats.
func (t *Tape) Pow(a, b *tensor.Tensor) *tensor.Tensor {
	a, b = t.widened(a), t.widened(b)
	// As in PyTorch, d/da is 0 where b is 0, and d/db is 0 where a is 0 and b ≥ 0.
	da := func(t *Tape, dy, a, b *tensor.Tensor) *tensor.Tensor {
		zero := t.Zeros(dy.DType())
		return t.Where(t.Equal(b, zero), zero, t.Mul(dy, t.Mul(b, t.Pow(a, t.Shift(b, -1)))))
	}
	db := func(t *Tape, dy, a, b *tensor.Tensor) *tensor.Tensor {
		zero := t.Zeros(dy.DType())
		flat := t.And(t.Equal(a, zero), t.LessEqual(zero, b))
		return t.Where(flat, zero, t.Mul(dy, t.Mul(t.Pow(a, b), t.Log(t.Cast(a, dy.DType())))))
	}
	return t.record(call("Pow"), ops.Pow(t.ops, a, b), grad2(a, da, a, b), grad2(b, db, a, b))
}

// share returns dy where a > b, half of it where they are equal, and else 0.
func share(t *Tape, dy, a, b *tensor.Tensor) *tensor.Tensor {
	return t.Where(t.Less(a, b), t.Zeros(dy.DType()), t.Where(t.Equal(a, b), t.Scale(dy, 0.5), dy))
}

// Maximum returns the larger of a and b. Equal elements share the gradient.
func (t *Tape) Maximum(a, b *tensor.Tensor) *tensor.Tensor {
	return t.record(call("Maximum"), ops.Maximum(t.ops, a, b), grad2(a, share, a, b), grad2(b, share, b, a))
}

// Minimum returns the smaller of a and b. Equal elements share the gradient.
func (t *Tape) Minimum(a, b *tensor.Tensor) *tensor.Tensor {
	return t.record(call("Minimum"), ops.Minimum(t.ops, a, b), grad2(a, share, b, a), grad2(b, share, a, b))
}

// Affine returns scale·x + shift. If both are whole numbers, integers keep their
// type and wrap around: cast uint8 pixels to floats first.
func (t *Tape) Affine(x *tensor.Tensor, scale, shift float64) *tensor.Tensor {
	back := identity
	if scale != 1 {
		back = func(t *Tape, dy *tensor.Tensor) *tensor.Tensor { return t.Scale(dy, scale) }
	}
	return t.record(call("Affine", scale, shift), ops.Affine(t.ops, x, scale, shift), grad(x, back))
}

// Scale returns factor·x.
func (t *Tape) Scale(x *tensor.Tensor, factor float64) *tensor.Tensor { return t.Affine(x, factor, 0) }

// Shift returns x + offset.
func (t *Tape) Shift(x *tensor.Tensor, offset float64) *tensor.Tensor { return t.Affine(x, 1, offset) }

// Neg returns −x.
func (t *Tape) Neg(x *tensor.Tensor) *tensor.Tensor { return t.Scale(x, -1) }

// PowScalar returns xᵖ, as floats.
func (t *Tape) PowScalar(x *tensor.Tensor, p float64) *tensor.Tensor {
	x = t.widened(x)
	return t.record(call("PowScalar", p), ops.PowScalar(t.ops, x, p), grad1(x, func(t *Tape, dy, x *tensor.Tensor) *tensor.Tensor {
		if p == 0 {
			return t.Zeros(dy.DType(), dy.Shape()...)
		}
		return t.Mul(dy, t.Scale(t.PowScalar(x, p-1), p))
	}, x))
}

// Square returns x². Bools become int64.
func (t *Tape) Square(x *tensor.Tensor) *tensor.Tensor {
	if x = t.widened(x); x != nil && x.DType() == tensor.Bool {
		x = t.Cast(x, tensor.Int64)
	}
	return t.record(call("Mul"), ops.Mul(t.ops, x, x),
		grad1(x, func(t *Tape, dy, x *tensor.Tensor) *tensor.Tensor { return t.Scale(t.Mul(dy, x), 2) }, x), constant(x))
}

// Clamp returns min(max(x, lo), hi). Either bound may be infinite.
func (t *Tape) Clamp(x *tensor.Tensor, lo, hi float64) *tensor.Tensor {
	return t.record(call("Clamp", lo, hi), ops.Clamp(t.ops, x, lo, hi),
		grad1(x, fused("ClampBackward", kernel.Map{Op: kernel.ClampGrad, P: lo, Q: hi}, nil), x))
}

// Abs returns |x|, whose gradient at 0 is 0.
func (t *Tape) Abs(x *tensor.Tensor) *tensor.Tensor {
	return t.record(call("Abs"), ops.Abs(t.ops, x),
		grad1(x, func(t *Tape, dy, x *tensor.Tensor) *tensor.Tensor { return t.Mul(dy, t.Sign(x)) }, x))
}

func flat(t *Tape, dy *tensor.Tensor) *tensor.Tensor { return t.Zeros(dy.DType(), dy.Shape()...) }

// Sign returns −1, 0 or 1. Its gradient is 0.
func (t *Tape) Sign(x *tensor.Tensor) *tensor.Tensor {
	return t.record(call("Sign"), ops.Sign(t.ops, x), grad(x, flat))
}

// Floor returns ⌊x⌋. Its gradient is 0.
func (t *Tape) Floor(x *tensor.Tensor) *tensor.Tensor {
	y := ops.Floor(t.ops, x)
	if !y.DType().IsFloat() {
		return t.record(call("Input"), y, constant(x)) // ONNX has no Floor for integers
	}
	return t.record(call("Floor"), y, grad(x, flat))
}

// Exp returns eˣ.
func (t *Tape) Exp(x *tensor.Tensor) *tensor.Tensor {
	x = t.widened(x)
	y := ops.Exp(t.ops, x)
	return t.record(call("Exp"), y, grad1(x, (*Tape).Mul, y))
}

// Log returns the natural logarithm of x.
func (t *Tape) Log(x *tensor.Tensor) *tensor.Tensor {
	x = t.widened(x)
	return t.record(call("Log"), ops.Log(t.ops, x), grad1(x, (*Tape).Div, x))
}

// Log1p returns log(1 + x), accurately near 0.
func (t *Tape) Log1p(x *tensor.Tensor) *tensor.Tensor {
	x = t.widened(x)
	return t.record(call("Log1p"), ops.Log1p(t.ops, x),
		grad1(x, func(t *Tape, dy, x *tensor.Tensor) *tensor.Tensor { return t.Div(dy, t.Shift(x, 1)) }, x))
}

// Sqrt returns √x.
func (t *Tape) Sqrt(x *tensor.Tensor) *tensor.Tensor {
	y := ops.Sqrt(t.ops, x)
	return t.record(call("Sqrt"), y,
		grad1(x, func(t *Tape, dy, y *tensor.Tensor) *tensor.Tensor { return t.Div(dy, t.Scale(y, 2)) }, y))
}

// Rsqrt returns 1/√x.
func (t *Tape) Rsqrt(x *tensor.Tensor) *tensor.Tensor {
	x = t.widened(x)
	y := ops.Rsqrt(t.ops, x)
	return t.record(call("Rsqrt"), y,
		grad1(x, func(t *Tape, dy, y *tensor.Tensor) *tensor.Tensor { return t.Mul(dy, t.Scale(t.PowScalar(y, 3), -0.5)) }, y))
}

// Sin returns the sine of x.
func (t *Tape) Sin(x *tensor.Tensor) *tensor.Tensor {
	return t.record(call("Sin"), ops.Sin(t.ops, x),
		grad1(x, func(t *Tape, dy, x *tensor.Tensor) *tensor.Tensor { return t.Mul(dy, t.Cos(x)) }, x))
}

// Cos returns the cosine of x.
func (t *Tape) Cos(x *tensor.Tensor) *tensor.Tensor {
	return t.record(call("Cos"), ops.Cos(t.ops, x),
		grad1(x, func(t *Tape, dy, x *tensor.Tensor) *tensor.Tensor { return t.Mul(dy, t.Neg(t.Sin(x))) }, x))
}

// Tanh returns the hyperbolic tangent of x.
func (t *Tape) Tanh(x *tensor.Tensor) *tensor.Tensor {
	y := ops.Tanh(t.ops, x)
	return t.record(call("Tanh"), y, grad1(x, fused("TanhBackward", kernel.Map{Op: kernel.TanhGrad}, tanhSlope), y))
}

// Sigmoid returns 1/(1 + e⁻ˣ).
func (t *Tape) Sigmoid(x *tensor.Tensor) *tensor.Tensor {
	y := ops.Sigmoid(t.ops, x)
	return t.record(call("Sigmoid"), y, grad1(x, fused("SigmoidBackward", kernel.Map{Op: kernel.SigmoidGrad}, sigmoidSlope), y))
}

// Softplus returns log(1 + eˣ), without overflow.
func (t *Tape) Softplus(x *tensor.Tensor) *tensor.Tensor {
	x = t.widened(x)
	return t.record(call("Softplus"), ops.Softplus(t.ops, x),
		grad1(x, func(t *Tape, dy, x *tensor.Tensor) *tensor.Tensor { return t.Mul(dy, t.Sigmoid(x)) }, x))
}

// SiLU returns x·sigmoid(x).
func (t *Tape) SiLU(x *tensor.Tensor) *tensor.Tensor {
	return t.record(call("SiLU"), ops.SiLU(t.ops, x), grad1(x, fused("SiLUBackward", kernel.Map{Op: kernel.SiLUGrad}, siluSlope), x))
}

// GELU returns x·Φ(x), where Φ is the normal distribution function.
func (t *Tape) GELU(x *tensor.Tensor) *tensor.Tensor {
	return t.record(call("GELU"), ops.GELU(t.ops, x), grad1(x, fused("GELUBackward", kernel.Map{Op: kernel.GELUGrad}, geluSlope), x))
}

// GELUTanh is GELU with Φ approximated by tanh.
func (t *Tape) GELUTanh(x *tensor.Tensor) *tensor.Tensor {
	return t.record(call("GELUTanh"), ops.GELUTanh(t.ops, x), grad1(x, fused("GELUTanhBackward", kernel.Map{Op: kernel.GELUTanhGrad}, geluTanhSlope), x))
}

// ReLU returns max(x, 0), whose gradient at 0 is 0.
func (t *Tape) ReLU(x *tensor.Tensor) *tensor.Tensor { return t.Rectify(x, ops.ReLU()) }

// LeakyReLU returns x where that is positive, and slope·x elsewhere.
func (t *Tape) LeakyReLU(x *tensor.Tensor, slope float64) *tensor.Tensor {
	return t.Rectify(x, ops.LeakyReLU(slope))
}

// Rectify applies r, which is ReLU or one of its kin.
func (t *Tape) Rectify(x *tensor.Tensor, r ops.Rectifier) *tensor.Tensor {
	y := ops.Rectify(t.ops, x, r)
	// The next layer usually saves y anyway, and it tells as much as x, unless
	// a negative slope folds it or rounding has moved the ceiling.
	telling := y
	if r.Slope() < 0 || !math.IsInf(r.Ceiling(), 1) {
		telling = x
	}
	return t.record(call("Rectify", r), y,
		grad1(x, fused("RectifyBackward", kernel.Map{Op: kernel.RectifyGrad, P: r.Slope(), Q: r.Ceiling()}, nil), telling))
}
