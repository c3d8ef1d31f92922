package autograd

import (
	"math"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// fused returns the adjoint that one kernel computes: dy times a function of a saved
// tensor. slope gives that function's derivative, and is nil if it is a step function.
func fused(name string, m kernel.Map, slope func(t *Tape, saved *tensor.Tensor) *tensor.Tensor) func(t *Tape, dy, saved *tensor.Tensor) *tensor.Tensor {
	return func(t *Tape, dy, saved *tensor.Tensor) *tensor.Tensor {
		o, k := t.exec.Begin(name, dy, saved), m
		k.Out, k.A, k.B = o.Like(saved, dy.DType()), dy, o.Cast(saved, dy.DType())
		dx := o.End(o.Map(k))
		if !t.recording {
			return dx
		}
		bySaved := constant(saved)
		if slope != nil {
			bySaved = grad2(saved, func(t *Tape, g, dy, saved *tensor.Tensor) *tensor.Tensor {
				return t.Mul(t.Mul(g, dy), slope(t, t.precise(saved)))
			}, dy, saved)
		}
		return t.record(call(name), dx, grad1(dy, fused(name, m, slope), saved), bySaved)
	}
}

// The slopes for fused. Tanh and Sigmoid save their result, and the others their input.

func tanhSlope(t *Tape, y *tensor.Tensor) *tensor.Tensor    { return t.Scale(y, -2) }
func sigmoidSlope(t *Tape, y *tensor.Tensor) *tensor.Tensor { return t.Affine(y, -2, 1) }

func hardSwishSlope(t *Tape, x *tensor.Tensor) *tensor.Tensor {
	return t.Scale(t.Cast(t.Less(t.Abs(x), t.Full(x.DType(), 3)), x.DType()), 1.0/3)
}

func eluSlope(alpha float64) func(t *Tape, x *tensor.Tensor) *tensor.Tensor {
	return func(t *Tape, x *tensor.Tensor) *tensor.Tensor {
		curve := t.Scale(t.Exp(t.Clamp(x, math.Inf(-1), 0)), alpha)
		return t.MaskedFill(curve, t.Greater(x, t.Zeros(x.DType())), 0)
	}
}

func siluSlope(t *Tape, x *tensor.Tensor) *tensor.Tensor {
	s := t.Sigmoid(x)
	return t.Mul(t.Mul(s, t.Affine(s, -1, 1)), t.Shift(t.Mul(x, t.Affine(s, -2, 1)), 2))
}

func geluSlope(t *Tape, x *tensor.Tensor) *tensor.Tensor {
	square := t.Square(x)
	density := t.Scale(t.Exp(t.Scale(square, -0.5)), 1/math.Sqrt(2*math.Pi))
	return t.Mul(density, t.Affine(square, -1, 2))
}

func geluTanhSlope(t *Tape, x *tensor.Tensor) *tensor.Tensor {
	// With u = a·x + b·x³, it is sech²u·(u′ + x·(u″/2 − u′²·tanh u)).
	a := math.Sqrt(2 / math.Pi)
	b, square := 0.044715*a, t.Square(x)
	tanh, du := t.Tanh(t.Mul(x, t.Affine(square, b, a))), t.Affine(square, 3*b, a)
	bend := t.Sub(t.Scale(x, 3*b), t.Mul(t.Square(du), tanh))
	return t.Mul(t.Affine(t.Square(tanh), -1, 1), t.MulAdd(x, bend, du))
}
