package autograd

import (
	"math"
	"slices"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// pointwise returns a loss with one term for each element of x, in float32 for
// half-precision inputs. The target must have x's very shape: broadcasting
// [N, 1] against [N] is a classic way to train on the wrong loss.
func (t *Tape) pointwise(name string, x, target *tensor.Tensor, reduction ops.Reduction, terms func(x, target *tensor.Tensor) *tensor.Tensor) *tensor.Tensor {
	return t.derive(name, x, func() *tensor.Tensor {
		if !slices.Equal(kernel.Shape(x), kernel.Shape(target)) {
			kernel.Failf("the target has shape %v, but the input has %v", target.Shape(), x.Shape())
		}
		x := t.precise(x)
		return t.reduce(terms(x, t.as(target, x.DType())), reduction)
	}, target)
}

func (t *Tape) reduce(terms *tensor.Tensor, reduction ops.Reduction) *tensor.Tensor {
	switch reduction {
	case ops.SumReduction:
		return t.Sum(terms)
	case ops.NoReduction:
		return terms
	}
	return t.Mean(terms)
}

// weigh returns weight·cost, which is 0 where the weight is even if the cost is
// infinite: what never happens costs nothing, however unlikely it was held to be.
func (t *Tape) weigh(weight, cost *tensor.Tensor) *tensor.Tensor {
	// Such a cost has no slope either: a target from a masked softmax would turn an infinite one into NaN.
	return t.Mul(weight, t.waive(cost, weight))
}

// waive returns cost, but 0 where it is infinite and weight is 0.
func (t *Tape) waive(cost, weight *tensor.Tensor) *tensor.Tensor {
	return t.record(call("Waive"), t.formula(kernel.Waive, cost, weight), grad(cost, identity), constant(weight))
}

func reductionOf(opts []LossOption) (reduction ops.Reduction) {
	for _, opt := range opts {
		reduction = opt.reduction
	}
	return reduction
}

// MSE returns the mean of (x − target)². As with every element-wise loss, the
// two have the same shape, and the target is converted to x's type.
func (t *Tape) MSE(x, target *tensor.Tensor, opts ...LossOption) *tensor.Tensor {
	return t.pointwise("MSE", x, target, reductionOf(opts), func(x, target *tensor.Tensor) *tensor.Tensor {
		return t.Square(t.Sub(x, target))
	})
}

// L1 returns the mean of |x − target|.
func (t *Tape) L1(x, target *tensor.Tensor, opts ...LossOption) *tensor.Tensor {
	return t.pointwise("L1", x, target, reductionOf(opts), func(x, target *tensor.Tensor) *tensor.Tensor {
		return t.Abs(t.Sub(x, target))
	})
}

// Huber returns the mean of d²/2 where d = |x − target| is below delta, and of
// delta·(d − delta/2) elsewhere. Divided by delta it is PyTorch's smooth L1.
func (t *Tape) Huber(x, target *tensor.Tensor, delta float64, opts ...LossOption) *tensor.Tensor {
	return t.pointwise("Huber", x, target, reductionOf(opts), func(x, target *tensor.Tensor) *tensor.Tensor {
		if !(delta > 0) {
			kernel.Failf("delta %g must be positive", delta)
		}
		d := t.Sub(x, target) // Abs would lose the curvature at 0
		near := t.Clamp(d, -delta, delta)
		return t.shortcut("Huber", func() *tensor.Tensor { return t.Mul(near, t.MulAdd(near, t.Full(d.DType(), -0.5), d)) }, grad1(d, (*Tape).Mul, near))
	})
}

// A BinaryLossOption is [WithPositiveWeight], [WithSum] or [WithoutReduction].
type BinaryLossOption interface{ applyBinary(*binaryLoss) }

type binaryLoss struct {
	reduction ops.Reduction
	positive  *tensor.Tensor
}

type positiveWeight struct{ weight *tensor.Tensor }

func (o LossOption) applyBinary(l *binaryLoss)     { l.reduction = o.reduction }
func (o positiveWeight) applyBinary(l *binaryLoss) { l.positive = o.weight }

// WithPositiveWeight weighs the terms of positive targets. The weight is
// broadcast to the target, so a vector has one for each class on the last axis.
func WithPositiveWeight(weight *tensor.Tensor) BinaryLossOption { return positiveWeight{weight} }

// BCEWithLogits returns the binary cross-entropy of sigmoid(logits) against
// targets from 0 to 1, without overflow: the mean of
//
//	target·softplus(−logits) + (1 − target)·softplus(logits)
func (t *Tape) BCEWithLogits(logits, target *tensor.Tensor, opts ...BinaryLossOption) *tensor.Tensor {
	var l binaryLoss
	for _, opt := range kernel.Options(opts) {
		opt.applyBinary(&l)
	}
	return t.pointwise("BCEWithLogits", logits, target, l.reduction, func(x, target *tensor.Tensor) *tensor.Tensor {
		if l.positive == nil && !t.composes(x) {
			return t.logLoss(x, target)
		}
		negative := t.weigh(t.Affine(target, -1, 1), t.Softplus(x))
		if l.positive != nil {
			weight := t.as(t.Input(l.positive), x.DType())
			broadcasts("the positive weight", weight, kernel.Shape(x))
			target = t.Mul(target, weight)
		}
		return t.Add(t.weigh(target, t.Softplus(t.Neg(x))), negative)
	})
}

// logLoss returns the terms of BCEWithLogits in one pass.
func (t *Tape) logLoss(x, target *tensor.Tensor) *tensor.Tensor {
	curvature := func(t *Tape, dy, x *tensor.Tensor) *tensor.Tensor {
		return t.Mul(dy, t.Mul(t.Sigmoid(x), t.Sigmoid(t.Neg(x))))
	}
	dx := func(t *Tape, dy, x, target *tensor.Tensor) *tensor.Tensor {
		slope := t.formula(kernel.LogLossSlope, x, target)
		return t.Mul(dy, t.record(call("LogLossSlope"), slope, grad1(x, curvature, x), grad(target, (*Tape).Neg)))
	}
	dTarget := func(t *Tape, dy, x, y *tensor.Tensor) *tensor.Tensor { return t.Mul(dy, t.Neg(t.waive(x, y))) }
	y := t.formula(kernel.LogLoss, x, target)
	return t.record(call("LogLoss"), y, grad2(x, dx, x, target), grad2(target, dTarget, x, y))
}

// BCE is BCEWithLogits for probabilities, with each logarithm held above −100.
// One outside 0 to 1 gives NaN. Where the logits are to hand, BCEWithLogits is
// the more accurate.
func (t *Tape) BCE(probs, target *tensor.Tensor, opts ...LossOption) *tensor.Tensor {
	return t.pointwise("BCE", probs, target, reductionOf(opts), func(x, target *tensor.Tensor) *tensor.Tensor {
		if probs.DType() == tensor.Float16 { // the slope at 0 and 1 would overflow at any loss scale
			x = t.Where(t.Not(t.Mul(x, t.Affine(x, -1, 1))), t.Detach(x), x)
		}
		terms := func() *tensor.Tensor {
			yes, no := t.heldLogs(x)
			return t.Sub(t.Mul(t.Shift(target, -1), no), t.Mul(target, yes))
		}
		// As in PyTorch, a slope remains where a logarithm is held, so that a
		// probability of exactly 0 or 1 can still learn.
		dx := func(t *Tape, dy, x, target *tensor.Tensor) *tensor.Tensor {
			variance := t.Clamp(t.Mul(x, t.Affine(x, -1, 1)), float64(float32(1e-12)), math.Inf(1))
			return t.Mul(dy, t.Div(t.Sub(x, target), variance))
		}
		dTarget := func(t *Tape, dy, x *tensor.Tensor) *tensor.Tensor {
			yes, no := t.heldLogs(x)
			return t.Mul(dy, t.Sub(no, yes))
		}
		return t.shortcut("BCE", terms, grad2(x, dx, x, target), grad1(target, dTarget, x))
	})
}

// heldLogs returns log x and log(1 − x), each held above −100.
func (t *Tape) heldLogs(x *tensor.Tensor) (yes, no *tensor.Tensor) {
	return t.Clamp(t.Log(x), -100, math.Inf(1)), t.Clamp(t.Log1p(t.Neg(x)), -100, math.Inf(1))
}

// broadcasts fails unless x, which the message calls name, stretches to shape.
func broadcasts(name string, x *tensor.Tensor, shape []int) {
	if both, ok := layout.Broadcast(shape, kernel.Shape(x)); !ok || !slices.Equal(both, shape) {
		kernel.Failf("%s, of shape %v, does not broadcast to %v", name, x.Shape(), slices.Clone(shape))
	}
}

// A KLOption is [WithBatchMean], [WithLogTarget], [WithSum] or [WithoutReduction].
type KLOption interface{ applyKL(*klLoss) }

type klLoss struct {
	reduction            ops.Reduction
	batchMean, logTarget bool
}

type klOption func(*klLoss)

func (f klOption) applyKL(l *klLoss)   { f(l) }
func (o LossOption) applyKL(l *klLoss) { l.reduction, l.batchMean = o.reduction, false }

// WithBatchMean divides the sum of the terms by the size of axis 0, which gives
// the mean divergence of a batch of distributions.
func WithBatchMean() KLOption {
	return klOption(func(l *klLoss) { l.reduction, l.batchMean = ops.SumReduction, true })
}

// WithLogTarget says that the target holds log-probabilities too.
func WithLogTarget() KLOption { return klOption(func(l *klLoss) { l.logTarget = true }) }

// KLDiv returns the mean of target·(log target − logProbs), whose terms are 0
// where the target is. As in PyTorch that mean is over all elements: for the
// Kullback–Leibler divergence itself, give [WithBatchMean].
func (t *Tape) KLDiv(logProbs, target *tensor.Tensor, opts ...KLOption) *tensor.Tensor {
	var l klLoss
	for _, opt := range kernel.Options(opts) {
		opt.applyKL(&l)
	}
	return t.pointwise("KLDiv", logProbs, target, l.reduction, func(x, target *tensor.Tensor) *tensor.Tensor {
		p, logP := target, target
		if l.logTarget {
			p = t.Exp(logP)
		}
		impossible := t.Not(p)
		if !l.logTarget {
			logP = t.Log(t.MaskedFill(p, impossible, 1))
		}
		terms := t.Mul(p, t.MaskedFill(t.Sub(logP, x), impossible, 0))
		if l.batchMean && x.Rank() > 0 {
			terms = t.Scale(terms, 1/float64(x.Dim(0)))
		}
		return terms
	})
}
