package autograd

import (
	"math"

	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// kept gives y, a reduction of x, size 1 on the axes that it lost.
func (t *Tape) kept(y, x *tensor.Tensor, axes []int) *tensor.Tensor {
	set := exec.AxesOf(x, axes)
	for axis := range x.Rank() {
		if set.Has(axis) {
			y = t.Unsqueeze(y, axis)
		}
	}
	return y
}

// statistic computes f of x in at least float32. The result keeps that type
// under mixed precision, and otherwise has x's.
func (t *Tape) statistic(name string, x *tensor.Tensor, f func(x *tensor.Tensor) *tensor.Tensor) *tensor.Tensor {
	return t.derive(name, x, func() *tensor.Tensor {
		y := f(t.precise(x))
		if t.precision != 0 {
			return y
		}
		return t.as(y, x.DType())
	})
}

// Var returns the unbiased variance along the axes, as for Sum: the squared
// distances from the mean, summed and divided by n − 1.
func (t *Tape) Var(x *tensor.Tensor, axes ...int) *tensor.Tensor {
	return t.variance("Var", x, 1, axes)
}

// BiasedVar is Var with n for a divisor.
func (t *Tape) BiasedVar(x *tensor.Tensor, axes ...int) *tensor.Tensor {
	return t.variance("BiasedVar", x, 0, axes)
}

func (t *Tape) variance(name string, x *tensor.Tensor, correction int, axes []int) *tensor.Tensor {
	return t.statistic(name, x, func(x *tensor.Tensor) *tensor.Tensor {
		mean := t.kept(t.Mean(x, axes...), x, axes)
		n := exec.AxesOf(x, axes).Count(kernel.Shape(x))
		return t.Scale(t.Sum(t.Square(t.Sub(x, mean)), axes...), 1/float64(max(n-correction, 0)))
	})
}

// Std returns the square root of Var. Its gradient is 0 where it is.
func (t *Tape) Std(x *tensor.Tensor, axes ...int) *tensor.Tensor {
	return t.statistic("Std", x, func(x *tensor.Tensor) *tensor.Tensor { return t.root(t.Var(x, axes...)) })
}

// Norm returns the Euclidean norm along the axes, as for Sum. Its gradient is 0
// where it is.
func (t *Tape) Norm(x *tensor.Tensor, axes ...int) *tensor.Tensor {
	return t.statistic("Norm", x, func(x *tensor.Tensor) *tensor.Tensor { return t.root(t.Sum(t.Square(x), axes...)) })
}

// root is Sqrt with a gradient of 0, not an infinite one, at 0.
func (t *Tape) root(x *tensor.Tensor) *tensor.Tensor {
	zero := t.Not(x)
	return t.MaskedFill(t.Sqrt(t.MaskedFill(x, zero, 1)), zero, 0)
}

// Normalize scales x to unit length along an axis: x/max(‖x‖, 1e-12).
func (t *Tape) Normalize(x *tensor.Tensor, axis int) *tensor.Tensor {
	return t.statistic("Normalize", x, func(x *tensor.Tensor) *tensor.Tensor {
		return t.Div(x, t.Unsqueeze(t.Clamp(t.Norm(x, axis), 1e-12, math.Inf(1)), axis))
	})
}

// LogSumExp returns log Σeˣ along the axes, as for Sum, without overflow.
func (t *Tape) LogSumExp(x *tensor.Tensor, axes ...int) *tensor.Tensor {
	return t.statistic("LogSumExp", x, func(x *tensor.Tensor) *tensor.Tensor {
		if x.Len() == 0 {
			return t.Shift(t.Sum(x, axes...), math.Inf(-1))
		}
		top := t.Max(t.Detach(x), axes...)
		top = t.Where(t.IsFinite(top), top, t.Zeros(x.DType()))
		return t.Add(t.Log(t.Sum(t.Exp(t.Sub(x, t.kept(top, x, axes))), axes...)), top)
	})
}

// Prod multiplies x's elements along an axis, and drops it. Its gradient is
// exact where some are 0.
func (t *Tape) Prod(x *tensor.Tensor, axis int) *tensor.Tensor {
	return t.statistic("Prod", x, func(x *tensor.Tensor) *tensor.Tensor {
		x = t.Transpose(t.Unsqueeze(x, x.Rank()), exec.Axis(x, axis), -1)
		for n := x.Dim(-1); n != 1; n = x.Dim(-1) {
			half := max((n+1)/2, 1)
			if 2*half > n {
				x = t.Pad(x, 1, 0, 2*half-n)
			}
			x = t.Mul(t.Slice(x, -1, 0, half, 1), t.Slice(x, -1, half, 2*half, 1))
		}
		return t.Squeeze(t.Squeeze(x, -1), axis)
	})
}

// CumSum returns the running sums along an axis. Integers and bools sum to int64.
func (t *Tape) CumSum(x *tensor.Tensor, axis int) *tensor.Tensor {
	x = t.widened(x)
	forwards := func(v, _ *tensor.Tensor) *tensor.Tensor { return ops.CumSum(t.ops, v, axis) }
	return t.linear(call("CumSum", axis), forwards(x, nil), x, nil, forwards,
		func(dy, _ *tensor.Tensor) *tensor.Tensor { return ops.CumSumBackward(t.ops, dy, axis) })
}
