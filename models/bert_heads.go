package models

import (
	"math"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/tensor"
)

// A BERTClassifier gives scores to a whole text or pair, from the features of its first token.
type BERTClassifier struct {
	BERT       *BERT
	Pooler     *nn.Linear `spool:"bert.pooler.dense"`
	Activation nn.Module
	Dropout    *nn.Dropout
	Classifier *nn.Linear
}

// NewBERTClassifier puts a new head on b.
func NewBERTClassifier(b *BERT, classes int) *BERTClassifier {
	c := b.config
	return &BERTClassifier{b, nn.NewLinear(c.Width, c.Width), nn.NewTanh(), nn.NewDropout(c.Dropout), nn.NewLinear(c.Width, classes)}
}

// Forward returns the scores, [batch, classes].
func (m *BERTClassifier) Forward(t *autograd.Tape, x Text) *tensor.Tensor {
	return chain(t, t.Select(m.BERT.Forward(t, x), 1, 0), m.Pooler, m.Activation, m.Dropout, m.Classifier)
}

// A BERTTagger gives scores to each token, as for finding names.
type BERTTagger struct {
	BERT       *BERT
	Dropout    *nn.Dropout
	Classifier *nn.Linear
}

// NewBERTTagger puts a new head on b.
func NewBERTTagger(b *BERT, classes int) *BERTTagger {
	return &BERTTagger{b, nn.NewDropout(b.config.Dropout), nn.NewLinear(b.config.Width, classes)}
}

// Forward returns the scores, [batch, length, classes].
func (m *BERTTagger) Forward(t *autograd.Tape, x Text) *tensor.Tensor {
	return chain(t, m.BERT.Forward(t, x), m.Dropout, m.Classifier)
}

// A BERTAnswerer finds the answer to a question in the passage that is paired with it.
type BERTAnswerer struct {
	BERT *BERT
	Ends *nn.Linear `spool:"qa_outputs"`
}

// NewBERTAnswerer puts a new head on b.
func NewBERTAnswerer(b *BERT) *BERTAnswerer { return &BERTAnswerer{b, nn.NewLinear(b.config.Width, 2)} }

// Forward returns each token's scores as the answer's first and as its last, [batch, length, 2].
func (m *BERTAnswerer) Forward(t *autograd.Tape, x Text) *tensor.Tensor {
	return m.Ends.Forward(t, m.BERT.Forward(t, x))
}

// A BERTMaskedLM guesses the tokens behind [MASK]. Its scores use the embedding's weights.
type BERTMaskedLM struct {
	BERT       *BERT
	Dense      *nn.Linear `spool:"cls.predictions.transform.dense"`
	Activation nn.Module
	Norm       *nn.LayerNorm   `spool:"cls.predictions.transform.LayerNorm"`
	Bias       *autograd.Param `spool:"cls.predictions.bias"`
}

// NewBERTMaskedLM puts a new head on b.
func NewBERTMaskedLM(b *BERT) *BERTMaskedLM {
	c := b.config
	return &BERTMaskedLM{b, nn.NewLinear(c.Width, c.Width), activation(c.Activation), c.norm(), zeros(c.Vocabulary)}
}

// Forward returns the scores, [batch, length, vocabulary].
func (m *BERTMaskedLM) Forward(t *autograd.Tape, x Text) *tensor.Tensor {
	y := chain(t, m.BERT.Forward(t, x), m.Dense, m.Activation, m.Norm)
	return t.Linear(y, t.Param(m.BERT.Tokens.Weight), t.Param(m.Bias))
}

// A Pooling makes one vector of the features of a text's tokens.
type Pooling uint8

// The poolings. Padding counts in none.
const (
	PoolMean Pooling = iota
	PoolFirst
	PoolMax
)

// A SentenceEncoder gives each text a vector, which is near those of texts that mean the same.
type SentenceEncoder struct {
	BERT      *BERT `spool:",inline"`
	Pooling   Pooling
	Normalize bool // to a length of 1
}

// Forward returns the vectors, [batch, width].
func (m *SentenceEncoder) Forward(t *autograd.Tape, x Text) *tensor.Tensor {
	return t.Scope(func() *tensor.Tensor {
		y := m.BERT.Forward(t, x)
		if x.Mask == nil {
			x.Mask = t.Ones(tensor.Bool, x.IDs.Shape()...)
		}
		mask := t.Unsqueeze(t.Cast(x.Mask, tensor.Bool), 2)
		switch m.Pooling {
		case PoolFirst:
			y = t.Select(y, 1, 0)
		case PoolMax:
			y = t.Max(t.MaskedFill(y, t.Not(mask), math.Inf(-1)), 1)
		default:
			counts := t.Clamp(t.Sum(t.Cast(mask, tensor.Float32), 1), 1, math.Inf(1))
			y = t.Div(t.Sum(t.MaskedFill(y, t.Not(mask), 0), 1), counts)
		}
		if m.Normalize {
			return t.Normalize(y, 1)
		}
		return y
	})
}
