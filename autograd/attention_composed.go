package autograd

import (
	"math"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// This file composes attention from simpler operations. That form holds all the
// scores at once. It is what an exporter sees, what Grad differentiates, what the
// kernels are tested against, and what runs the calls that they do not take.

func (t *Tape) composedAttention(q, k, v *tensor.Tensor, cfg AttentionConfig) *tensor.Tensor {
	return t.attend(q, k, cfg, func(weights *tensor.Tensor) *tensor.Tensor {
		return t.MatMul(t.as(weights, v.DType()), t.ungrouped(v, q))
	})
}

// attend returns use(weights), with zeros in the rows of queries that see nothing.
// The arguments have been through checkAttention.
func (t *Tape) attend(q, k *tensor.Tensor, cfg AttentionConfig, use func(weights *tensor.Tensor) *tensor.Tensor) *tensor.Tensor {
	scores := t.scores(q, k, cfg.Scale)
	bias := t.attentionBias(scores, cfg)
	var blind *tensor.Tensor
	if (cfg.Blocked != nil || cfg.Bias != nil || cfg.CausalOffset < 0) && scores.Len() > 0 {
		// Such a row's softmax would be NaN, so it is unmasked here and zeroed below.
		blind = t.Unsqueeze(t.Equal(t.Max(t.Detach(bias), -1), t.Full(bias.DType(), math.Inf(-1))), -1)
		bias = t.MaskedFill(bias, blind, 0)
	}
	if bias != nil {
		scores = t.Add(scores, bias)
	}
	weights := t.Softmax(scores, -1)
	if cfg.Dropout != 0 {
		weights = t.Dropout(cfg.Generator, weights, cfg.Dropout)
	}
	if blind == nil {
		return use(weights)
	}
	return t.MaskedFill(use(weights), blind, 0)
}

// scores returns scale·q·kᵀ in float32 or wider. In half precision it could
// overflow, and the exponential would magnify its rounding.
func (t *Tape) scores(q, k *tensor.Tensor, scale float64) *tensor.Tensor {
	defer func(precision tensor.DType) { t.precision = precision }(t.precision)
	t.precision = 0
	return t.MatMul(t.Scale(t.precise(q), scale), t.Transpose(t.ungrouped(t.precise(k), q), -1, -2))
}

// ungrouped returns x with a copy of each head for each of q's that shares it.
func (t *Tape) ungrouped(x, q *tensor.Tensor) *tensor.Tensor {
	if n := groupSize(x, q); n > 1 {
		return t.RepeatInterleave(x, n, -3)
	}
	return x
}

// attentionBias merges the masks into one term for the scores, or nil. It is
// usually much smaller than they are.
func (t *Tape) attentionBias(scores *tensor.Tensor, cfg AttentionConfig) *tensor.Tensor {
	if cfg.Bias == nil && cfg.Blocked == nil && !cfg.Causal {
		return nil
	}
	dtype := kernel.Wide(scores.DType())
	bias, never := t.Zeros(dtype, 1), t.Full(dtype, math.Inf(-1))
	if cfg.Bias != nil {
		bias = t.Add(cfg.Bias, bias)
	}
	if cfg.Blocked != nil {
		bias = t.Where(cfg.Blocked, never, bias)
	}
	if cfg.Causal {
		bias = t.Where(t.Less(t.grid(scores.Dim(-2), scores.Dim(-1), cfg.CausalOffset)), never, bias)
	}
	return bias
}
