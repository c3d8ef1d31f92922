package autograd

import (
	"slices"

	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// A classLoss is a checked call of a loss over the classes on one axis of x.
type classLoss struct {
	ops.CrossEntropyConfig
	axis, classes int
}

// classLoss checks the options, and gives any class weights the type in which x is summed.
func (t *Tape) classLoss(x *tensor.Tensor, opts []ClassLossOption) (l classLoss) {
	for _, opt := range kernel.Options(opts) {
		opt.applyClass(&l.CrossEntropyConfig)
	}
	if l.axis = min(x.Rank()-1, 1); l.axis < 0 || x.Dim(l.axis) == 0 {
		kernel.Failf("the input has no classes")
	}
	if !(0 <= l.Smoothing && l.Smoothing <= 1) {
		kernel.Failf("smoothing %g is not between 0 and 1", l.Smoothing)
	}
	if l.classes = x.Dim(l.axis); l.Weight != nil {
		l.Weight = t.as(t.Detach(t.Input(l.Weight)), kernel.Wide(x.DType()))
		exec.Expect("the class weight", l.Weight, kernel.Wide(x.DType()), l.classes)
	}
	return l
}

// NLL returns the mean of −logProbs[label], for shapes and options as for
// CrossEntropy, which is NLL after LogSoftmax along the classes.
func (t *Tape) NLL(logProbs, labels *tensor.Tensor, opts ...ClassLossOption) *tensor.Tensor {
	return t.derive("NLL", logProbs, func() *tensor.Tensor {
		x := logProbs
		exec.Float("the input", x)
		l, ignore := t.classLoss(x, opts), -100
		if l.Ignore != nil {
			ignore = *l.Ignore
		}
		if l.Smoothing > 0 { // every class counts, and x's two gradients are to be added before they are rounded
			x = t.precise(x)
		}
		exec.Expect("the tensor of labels", labels, tensor.Int64, slices.Delete(x.Shape(), l.axis, l.axis+1)...)
		t.exec.CheckIndices("label", labels, l.classes, int64(ignore))
		counted := t.NotEqual(labels, t.Full(tensor.Int64, float64(ignore)))
		places := t.Where(counted, labels, t.Zeros(tensor.Int64))
		weights, terms := counted, t.precise(t.Squeeze(t.Gather(x, l.axis, t.Unsqueeze(places, l.axis)), l.axis))
		zero := t.Zeros(terms.DType())
		if l.Weight != nil {
			weights = t.Where(counted, t.Embedding(l.Weight, places), zero)
			terms = t.weigh(weights, terms)
		}
		if l.Smoothing > 0 {
			all := x
			if l.Weight != nil {
				all = t.weigh(t.along(l.Weight, l.axis, x.Rank()), x)
			}
			terms = t.Add(t.weigh(t.Full(x.DType(), 1-l.Smoothing), terms), t.Scale(t.Mean(all, l.axis), l.Smoothing))
		}
		terms = t.Where(counted, t.Neg(terms), zero)
		var loss *tensor.Tensor
		if l.Reduction == ops.MeanReduction {
			loss = t.Div(t.Sum(terms), t.Sum(weights))
		} else {
			loss = t.reduce(terms, l.Reduction)
		}
		t.noteCounting(l.CrossEntropyConfig, labels, loss, logProbs)
		return loss
	}, labels)
}

// SoftCrossEntropy is CrossEntropy against a probability for each class, shaped
// like the scores, as in mixup and distillation. Its mean is over the
// distributions, whatever the class weights, and it has no label to ignore.
func (t *Tape) SoftCrossEntropy(scores, target *tensor.Tensor, opts ...ClassLossOption) *tensor.Tensor {
	return t.derive("SoftCrossEntropy", scores, func() *tensor.Tensor {
		x := t.precise(scores)
		l := t.classLoss(x, opts)
		if l.Ignore != nil {
			kernel.Failf("label %d cannot be ignored: the target holds probabilities", *l.Ignore)
		}
		exec.Float("the target", target)
		exec.Expect("the target", target, target.DType(), kernel.Shape(x)...)
		weights := t.as(target, x.DType())
		if l.Smoothing > 0 {
			weights = t.Affine(weights, 1-l.Smoothing, l.Smoothing/float64(l.classes))
		}
		if l.Weight != nil {
			weights = t.Mul(weights, t.along(l.Weight, l.axis, x.Rank()))
		}
		return t.reduce(t.Neg(t.Sum(t.weigh(weights, t.LogSoftmax(x, l.axis)), l.axis)), l.Reduction)
	}, target)
}
