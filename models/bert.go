package models

import (
	"math/bits"
	"math/rand/v2"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/tensor"
)

// An EncoderConfig has the fields that BERT's config.json shares with ViT's.
type EncoderConfig struct {
	Width            int     `json:"hidden_size"`
	Layers           int     `json:"num_hidden_layers"`
	Heads            int     `json:"num_attention_heads"`
	Hidden           int     `json:"intermediate_size"`
	Activation       string  `json:"hidden_act"`
	Eps              float64 `json:"layer_norm_eps"`
	Dropout          float64 `json:"hidden_dropout_prob"`
	AttentionDropout float64 `json:"attention_probs_dropout_prob"`
	Blank            bool    `json:"-"` // leaves the weights zero, for a model that will be loaded
}

func (c EncoderConfig) norm() *nn.LayerNorm { return nn.NewLayerNorm(c.Width, nn.WithEps(c.Eps)) }

// A BERTConfig has the fields of BERT's config.json, and what sets its relatives apart.
type BERTConfig struct {
	EncoderConfig
	Vocabulary    int  `json:"vocab_size"`
	Positions     int  `json:"max_position_embeddings"`
	Types         int  `json:"type_vocab_size"` // 0 for none, as in DistilBERT
	FirstPosition int  `json:"-"`               // of a text's first token: 2 in RoBERTa and MPNet
	Distances     bool `json:"-"`               // as in MPNet, whose heads learn a bias for how far away a key is
}

// BERTBase returns the configuration of the BERT that has 110 million parameters.
func BERTBase() BERTConfig {
	return BERTConfig{
		EncoderConfig: EncoderConfig{Width: 768, Layers: 12, Heads: 12, Hidden: 3072, Activation: "gelu", Eps: 1e-12, Dropout: 0.1, AttentionDropout: 0.1},
		Vocabulary:    30522, Positions: 512, Types: 2,
	}
}

// A Text is a batch of token sequences. Each field is [batch, length].
type Text struct {
	IDs   *tensor.Tensor // int64
	Types *tensor.Tensor // int64: which text of a pair a token is in; nil means 0
	Mask  *tensor.Tensor // 1 or true for a token, and 0 for the padding after them; nil means no padding
}

// On returns the batch on the tape's device, as t.Input does for a tensor.
func (x Text) On(t *autograd.Tape) Text {
	for _, field := range []**tensor.Tensor{&x.IDs, &x.Types, &x.Mask} {
		if *field != nil {
			*field = t.Input(*field)
		}
	}
	return x
}

// A TextModel is [BERT], or BERT with one of its heads.
type TextModel interface {
	Forward(t *autograd.Tape, x Text) *tensor.Tensor
}

// BERT gives each token features that depend on the whole text. DistilBERT, RoBERTa and
// MPNet have the same form.
type BERT struct {
	Tokens    *nn.Embedding `spool:"embeddings.word_embeddings"`
	Positions *nn.Embedding `spool:"embeddings.position_embeddings"`
	Types     *nn.Embedding `spool:"embeddings.token_type_embeddings"` // or nil
	Distances *nn.Embedding `spool:"encoder.relative_attention_bias"`  // or nil
	Norm      *nn.LayerNorm `spool:"embeddings.LayerNorm"`
	Dropout   *nn.Dropout
	Blocks    []*BERTBlock `spool:"encoder.layer"`

	config BERTConfig
}

// A BERTBlock is attention and then an MLP, each with a shortcut and before a norm.
type BERTBlock struct {
	Attention  *SelfAttention `spool:"attention.self"`
	Out        *nn.Linear     `spool:"attention.output.dense"`
	Norm1      *nn.LayerNorm  `spool:"attention.output.LayerNorm"`
	Up         *nn.Linear     `spool:"intermediate.dense"`
	Down       *nn.Linear     `spool:"output.dense"`
	Norm2      *nn.LayerNorm  `spool:"output.LayerNorm"`
	Activation nn.Module
	Dropout    *nn.Dropout
}

// NewBERT returns BERT with no head.
func NewBERT(c BERTConfig) *BERT {
	requireSizes(c.Width, c.Heads, c.Vocabulary, c.Positions-c.FirstPosition, c.FirstPosition+1, c.Types+1, c.Layers, c.Hidden)
	m := &BERT{
		Tokens: embedding(c.Vocabulary, c.Width), Positions: embedding(c.Positions, c.Width),
		Norm: c.norm(), Dropout: nn.NewDropout(c.Dropout), config: c,
	}
	if c.Types > 0 {
		m.Types = embedding(c.Types, c.Width)
	}
	if c.Distances {
		m.Distances = embedding(distanceClasses, c.Heads)
	}
	for range c.Layers {
		m.Blocks = append(m.Blocks, &BERTBlock{
			Attention: newSelfAttention(c.Width, c.Heads, true, c.AttentionDropout), Out: linear(c.Width, c.Width, true), Norm1: c.norm(),
			Up: linear(c.Width, c.Hidden, true), Down: linear(c.Hidden, c.Width, true), Norm2: c.norm(),
			Activation: activation(c.Activation), Dropout: nn.NewDropout(c.Dropout),
		})
	}
	return started(m, c.Blank)
}

// Init draws the weights with a deviation of 0.02. Call [nn.Init].
func (m *BERT) Init(rng *rand.Rand) { initNormal(m, rng) }

// MaxLength returns the most tokens that a text may have.
func (m *BERT) MaxLength() int { return m.config.Positions - m.config.FirstPosition }

// Forward returns the features, [batch, length, width].
func (m *BERT) Forward(t *autograd.Tape, text Text) *tensor.Tensor {
	return t.Scope(func() *tensor.Tensor {
		var blocked, bias *tensor.Tensor
		x := m.embed(t, text)
		if text.Mask != nil {
			blocked = t.Unsqueeze(t.Unsqueeze(t.Not(t.Cast(text.Mask, tensor.Bool)), 1), 1)
		}
		if m.Distances != nil {
			bias = t.Permute(m.Distances.Forward(t, t.Input(distances(x.Dim(1)))), 2, 0, 1)
		}
		return through(t, x, len(m.Blocks), func(i int, x *tensor.Tensor) *tensor.Tensor {
			b := m.Blocks[i]
			x = b.Norm1.Forward(t, t.Add(x, chain(t, b.Attention.Forward(t, x, blocked, bias), b.Out, b.Dropout)))
			return b.Norm2.Forward(t, t.Add(x, chain(t, x, b.Up, b.Activation, b.Down, b.Dropout)))
		})
	})
}

func (m *BERT) embed(t *autograd.Tape, text Text) *tensor.Tensor {
	positions := places(t, text.IDs, m.config.FirstPosition, m.MaxLength())
	x := m.Tokens.Forward(t, text.IDs)
	if m.Types != nil {
		if text.Types == nil || m.config.Types == 1 {
			text.Types = t.Zeros(tensor.Int64, 1, 1)
		}
		x = t.Add(x, m.Types.Forward(t, text.Types))
	}
	return chain(t, t.Add(x, m.Positions.Forward(t, positions)), m.Norm, m.Dropout)
}

const distanceClasses = 32

// distances returns MPNet's class for each query and key. Half of them are for keys on the
// right. A distance below 8 has a class of its own, and after that each spans a factor of √2.
func distances(length int) *tensor.Tensor {
	const side, exact = distanceClasses / 2, 8
	classes := make([]int64, length*length)
	for i := range classes {
		query, key := i/length, i%length
		class := max(key-query, query-key)
		if class >= exact {
			class = min(exact+bits.Len(uint(class*class/(exact*exact)))-1, side-1)
		}
		if key > query {
			class += side
		}
		classes[i] = int64(class)
	}
	return tensor.FromSlice(classes, length, length)
}
