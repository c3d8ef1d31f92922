package models

import (
	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/tensor"
)

// A LanguageModel predicts each token from those before it. [Generate] runs any such model.
type LanguageModel interface {
	// Forward maps int64 tokens [batch, length] to the scores of the token after each,
	// [batch, length, vocabulary]. Pad a batch on the right.
	nn.Module
	// States returns the features [batch, length, width] of tokens at the given positions,
	// which are int64 and broadcast to the tokens' shape. Each layer calls attend.
	States(t *autograd.Tape, ids, positions *tensor.Tensor, attend Attend) *tensor.Tensor
	// Scores maps features […, width] to […, vocabulary].
	Scores(t *autograd.Tape, states *tensor.Tensor) *tensor.Tensor
	// MaxLength returns the most tokens that a text may have.
	MaxLength() int
}

// Attend stands for t.Attention in the numbered layer of a [LanguageModel]. It adds the
// masks, and any keys and values that it has kept from earlier tokens.
type Attend func(layer int, q, k, v *tensor.Tensor, cfg autograd.AttentionConfig) *tensor.Tensor

// scoreAll is a LanguageModel's Forward.
func scoreAll(t *autograd.Tape, m LanguageModel, ids *tensor.Tensor) *tensor.Tensor {
	return t.Scope(func() *tensor.Tensor {
		return m.Scores(t, m.States(t, ids, places(t, ids, 0, m.MaxLength()), func(_ int, q, k, v *tensor.Tensor, cfg autograd.AttentionConfig) *tensor.Tensor {
			cfg.Causal = true
			return t.Attention(q, k, v, cfg)
		}))
	})
}

// score applies head or, if that is nil, the embedding's weights in its place.
func score(t *autograd.Tape, states *tensor.Tensor, head *nn.Linear, tied *nn.Embedding) *tensor.Tensor {
	if head == nil {
		return t.Linear(states, t.Param(tied.Weight), nil)
	}
	return head.Forward(t, states)
}
