package autograd

import (
	"math"

	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// hinge returns max(x, 0), whose gradient at 0 is 1, as in PyTorch's margin losses.
func (t *Tape) hinge(x *tensor.Tensor) *tensor.Tensor { return t.Clamp(x, 0, math.Inf(1)) }

// alike returns y, which must have x's shape, in x's type.
func (t *Tape) alike(name string, y, x *tensor.Tensor) *tensor.Tensor {
	exec.Expect(name, y, y.DType(), kernel.Shape(x)...)
	return t.as(y, x.DType())
}

// MarginRanking returns the mean of max(margin − target·(a − b), 0). The target is 1 where a
// should be the larger, and −1 where b should. The three have one shape.
func (t *Tape) MarginRanking(a, b, target *tensor.Tensor, margin float64, opts ...LossOption) *tensor.Tensor {
	return t.derive("MarginRanking", a, func() *tensor.Tensor {
		a := t.precise(a)
		lead := t.Mul(t.alike("the target", target, a), t.Sub(a, t.alike("the second input", b, a)))
		return t.reduce(t.hinge(t.Affine(lead, -1, margin)), reductionOf(opts))
	}, b, target)
}

// MultiMargin returns the hinge loss of scores [batch, classes] for int64 labels [batch]: the
// mean over the batch of Σ max(margin − scores[label] + scores[other], 0)/classes.
func (t *Tape) MultiMargin(scores, labels *tensor.Tensor, margin float64, opts ...LossOption) *tensor.Tensor {
	return t.derive("MultiMargin", scores, func() *tensor.Tensor {
		if scores.Rank() != 2 {
			kernel.Failf("the scores are not [batch, classes]")
		}
		exec.Expect("the tensor of labels", labels, tensor.Int64, scores.Dim(0))
		x, own := t.precise(scores), t.OneHot(labels, scores.Dim(1), tensor.Bool)
		short := t.ReLU(t.Shift(t.Sub(x, t.Gather(x, 1, t.Unsqueeze(labels, 1))), margin))
		return t.reduce(t.Mean(t.MaskedFill(short, own, 0), 1), reductionOf(opts))
	}, labels)
}

// TripletMargin returns the mean of max(d(anchor, positive) − d(anchor, negative) + margin, 0),
// for three tensors of one shape. d(a, b) is ‖a − b + 1e-6‖ along the last axis.
func (t *Tape) TripletMargin(anchor, positive, negative *tensor.Tensor, margin float64, opts ...LossOption) *tensor.Tensor {
	return t.derive("TripletMargin", anchor, func() *tensor.Tensor {
		x := t.precise(anchor)
		distance := func(name string, y *tensor.Tensor) *tensor.Tensor {
			return t.Norm(t.Shift(t.Sub(x, t.alike(name, y, x)), 1e-6), -1)
		}
		gap := t.Sub(distance("the positive", positive), distance("the negative", negative))
		return t.reduce(t.hinge(t.Shift(gap, margin)), reductionOf(opts))
	}, positive, negative)
}

// CosineEmbedding compares a and b, of one shape, along their last axis. It returns the mean
// of 1 − cos where the target is 1, and of max(cos − margin, 0) where it is −1.
func (t *Tape) CosineEmbedding(a, b, target *tensor.Tensor, margin float64, opts ...LossOption) *tensor.Tensor {
	return t.derive("CosineEmbedding", a, func() *tensor.Tensor {
		a := t.precise(a)
		b := t.alike("the second input", b, a)
		squares := func(x *tensor.Tensor) *tensor.Tensor { return t.Shift(t.Sum(t.Square(x), -1), 1e-12) }
		cos := t.Mul(t.Sum(t.Mul(a, b), -1), t.Rsqrt(t.Mul(squares(a), squares(b))))
		target := t.alike("the target", target, cos)
		where := func(label float64, terms *tensor.Tensor) *tensor.Tensor {
			return t.MaskedFill(terms, t.NotEqual(target, t.Full(cos.DType(), label)), 0)
		}
		return t.reduce(t.Add(where(1, t.Affine(cos, -1, 1)), where(-1, t.hinge(t.Shift(cos, -margin)))), reductionOf(opts))
	}, b, target)
}
