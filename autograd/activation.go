package autograd

import (
	"math"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// ELU returns x where that is positive, and alpha·(eˣ − 1) elsewhere.
func (t *Tape) ELU(x *tensor.Tensor, alpha float64) *tensor.Tensor {
	return t.derive("ELU", x, func() *tensor.Tensor {
		x := t.floating(x)
		if !t.composes(x) {
			return t.record(call("ELU", alpha), t.exec.Apply(kernel.Map{Op: kernel.ELU, A: x, P: alpha}, x.DType()),
				grad1(x, fused("ELUBackward", kernel.Map{Op: kernel.ELUGrad, P: alpha}, eluSlope(alpha)), x))
		}
		curve := t.Expm1(t.Clamp(x, math.Inf(-1), 0))
		if alpha != 1 {
			curve = t.Scale(curve, alpha)
		}
		return t.Add(t.ReLU(x), t.as(curve, x.DType()))
	})
}

// HardSigmoid returns min(max(x + 3, 0), 6)/6.
func (t *Tape) HardSigmoid(x *tensor.Tensor) *tensor.Tensor {
	return t.derive("HardSigmoid", x, func() *tensor.Tensor {
		x := t.floating(x)
		return t.record(call("HardSigmoid"), t.exec.Apply(kernel.Map{Op: kernel.HardSigmoid, A: x}, x.DType()),
			grad1(x, fused("HardSigmoidBackward", kernel.Map{Op: kernel.HardSigmoidGrad}, nil), x))
	})
}

// HardSwish returns x·HardSigmoid(x).
func (t *Tape) HardSwish(x *tensor.Tensor) *tensor.Tensor {
	return t.derive("HardSwish", x, func() *tensor.Tensor {
		if t.composes(x) || !x.DType().IsFloat() {
			return t.Mul(x, t.HardSigmoid(x))
		}
		return t.record(call("HardSwish"), t.exec.Apply(kernel.Map{Op: kernel.HardSwish, A: x}, x.DType()),
			grad1(x, fused("HardSwishBackward", kernel.Map{Op: kernel.HardSwishGrad}, hardSwishSlope), x))
	})
}

// Mish returns x·tanh(softplus(x)).
func (t *Tape) Mish(x *tensor.Tensor) *tensor.Tensor {
	return t.derive("Mish", x, func() *tensor.Tensor {
		x := t.floating(x)
		return t.Mul(x, t.as(t.Tanh(t.Softplus(x)), x.DType()))
	})
}

// LogSigmoid returns log(sigmoid(x)), without underflow.
func (t *Tape) LogSigmoid(x *tensor.Tensor) *tensor.Tensor {
	return t.derive("LogSigmoid", x, func() *tensor.Tensor { return t.Neg(t.Softplus(t.Neg(t.floating(x)))) })
}

// GLU halves x along an axis, and returns the first half times the sigmoid of
// the second.
func (t *Tape) GLU(x *tensor.Tensor, axis int) *tensor.Tensor {
	return t.derive("GLU", x, func() *tensor.Tensor {
		if x.Dim(axis)%2 != 0 {
			kernel.Failf("axis %d has an odd size, %d", axis, x.Dim(axis))
		}
		if t.composes(x) || !t.tracks(x) {
			return t.gated(x, axis)
		}
		return t.gatedWithAdjoint(x, axis)
	})
}

func (t *Tape) gated(x *tensor.Tensor, axis int) *tensor.Tensor {
	halves := t.Chunk(x, 2, axis)
	return t.Mul(halves[0], t.Sigmoid(halves[1]))
}

// gatedWithAdjoint is gated with an adjoint that writes each half of the gradient in its
// place. Those of the slices would add them to zeros.
func (t *Tape) gatedWithAdjoint(x *tensor.Tensor, axis int) *tensor.Tensor {
	size := x.Dim(axis) / 2
	half := func(x *tensor.Tensor, i int) *tensor.Tensor { return x.Slice(axis, i*size, (i+1)*size, 1) }
	gate := ops.Sigmoid(t.ops, half(x, 1))
	y := ops.Mul(t.ops, half(x, 0), gate)
	n := t.node(call("GLU", axis), y, x)
	x, gate = n.save(x), n.save(gate)
	n.pull = func(s *step) {
		if t.recording {
			s.through(func(in []*tensor.Tensor) []*tensor.Tensor { return list(t.gated(in[0], axis)) }, x)
			return
		}
		o := t.exec.Begin("GLUBackward", s.dy, x, gate)
		dx := o.Like(x, x.DType())
		o.Map(kernel.Map{Op: kernel.Mul, Out: half(dx, 0), A: s.dy, B: gate})
		o.Map(kernel.Map{Op: kernel.SigmoidGrad, Out: half(dx, 1), A: ops.Mul(t.ops, s.dy, half(x, 0)), B: gate})
		s.send(0, o.End(dx))
	}
	return y
}

// PReLU is LeakyReLU with slopes that can learn: a vector of one, or of one for
// each channel of x [N, C, …].
func (t *Tape) PReLU(x, slopes *tensor.Tensor) *tensor.Tensor {
	return t.derive("PReLU", x, func() *tensor.Tensor {
		if slopes.Rank() != 1 || slopes.Len() != 1 && (x.Rank() < 2 || slopes.Len() != x.Dim(1)) {
			kernel.Failf("the slopes have shape %v, want one, or one for each channel", slopes.Shape())
		}
		x := t.floating(x)
		slope := t.as(slopes, x.DType())
		if slope.Len() == 1 {
			slope = t.Squeeze(slope, 0)
		} else {
			slope = t.along(slope, 1, x.Rank())
		}
		return t.Where(t.Greater(x, t.Zeros(x.DType())), x, t.Mul(x, slope))
	}, slopes)
}

// Ceil returns ⌈x⌉. Its gradient is 0.
func (t *Tape) Ceil(x *tensor.Tensor) *tensor.Tensor {
	return t.derive("Ceil", x, func() *tensor.Tensor {
		if !x.DType().IsFloat() {
			return x
		}
		return t.Neg(t.Floor(t.Neg(x)))
	})
}

// Round returns the nearest whole number, and the even one of two. Its gradient is 0.
func (t *Tape) Round(x *tensor.Tensor) *tensor.Tensor {
	return t.derive("Round", x, func() *tensor.Tensor {
		if !x.DType().IsFloat() {
			return x
		}
		return t.record(call("Round"), ops.Round(t.ops, x), grad(x, flat))
	})
}
