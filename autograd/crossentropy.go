package autograd

import (
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// A ClassLossOption is a setting of a loss over classes.
type ClassLossOption interface{ applyClass(*ops.CrossEntropyConfig) }

// A LossOption is a setting that every loss takes.
type LossOption struct{ reduction ops.Reduction }

func (o LossOption) applyClass(cfg *ops.CrossEntropyConfig) { cfg.Reduction = o.reduction }

type classOption func(*ops.CrossEntropyConfig)

func (f classOption) applyClass(cfg *ops.CrossEntropyConfig) { f(cfg) }

// WithSum adds up a loss's terms, in place of their mean.
func WithSum() LossOption { return LossOption{ops.SumReduction} }

// WithoutReduction returns a loss's terms, in place of their mean.
func WithoutReduction() LossOption { return LossOption{ops.NoReduction} }

// WithClassWeights weighs each class. A mean then divides by the total weight
// of the labels that count. The weights get no gradient.
func WithClassWeights(weights *tensor.Tensor) ClassLossOption {
	return classOption(func(cfg *ops.CrossEntropyConfig) { cfg.Weight = weights })
}

// WithIgnoredLabel names the label that counts for nothing, in place of -100.
func WithIgnoredLabel(label int) ClassLossOption {
	return classOption(func(cfg *ops.CrossEntropyConfig) { cfg.Ignore = &label })
}

// WithSmoothing moves a share of each target evenly on to all classes.
func WithSmoothing(share float64) ClassLossOption {
	return classOption(func(cfg *ops.CrossEntropyConfig) { cfg.Smoothing = share })
}

// CrossEntropy returns the mean of −log softmax(scores)[label], for scores
// [N, classes, …] and int64 labels [N, …]. A label out of range is an error.
func (t *Tape) CrossEntropy(scores, labels *tensor.Tensor, opts ...ClassLossOption) *tensor.Tensor {
	var cfg ops.CrossEntropyConfig
	for _, opt := range kernel.Options(opts) {
		opt.applyClass(&cfg)
	}
	if cfg.Weight != nil {
		cfg.Weight = t.ops.Input(cfg.Weight)
	}
	loss, sums := ops.CrossEntropy(t.ops, scores, labels, cfg)
	t.noteCounting(cfg, labels, loss, scores)
	if n := t.node(call("CrossEntropy"), loss, scores); n != nil {
		scores, labels, cfg.Weight = n.save(scores), n.save(labels), n.save(cfg.Weight)
		sums = ops.CrossEntropySums{LogSumExp: n.save(sums.LogSumExp), TotalWeight: n.save(sums.TotalWeight)}
		n.pull = func(s *step) {
			if !t.recording {
				s.send(0, ops.CrossEntropyBackward(t.ops, s.dy, scores, labels, sums, cfg))
				return
			}
			s.through(func(in []*tensor.Tensor) []*tensor.Tensor {
				logProbs := t.LogSoftmax(t.precise(in[0]), min(in[0].Rank()-1, 1))
				return list(t.NLL(logProbs, labels, classOption(func(same *ops.CrossEntropyConfig) { *same = cfg })))
			}, scores)
		}
	}
	return loss
}
