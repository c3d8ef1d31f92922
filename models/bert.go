package models

import (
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

// A BERTConfig has the fields of BERT's config.json.
type BERTConfig struct {
	EncoderConfig
	Vocabulary int `json:"vocab_size"`
	Positions  int `json:"max_position_embeddings"`
	Types      int `json:"type_vocab_size"`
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

// BERT gives each token features that depend on the whole text.
type BERT struct {
	Tokens    *nn.Embedding `spool:"embeddings.word_embeddings"`
	Positions *nn.Embedding `spool:"embeddings.position_embeddings"`
	Types     *nn.Embedding `spool:"embeddings.token_type_embeddings"`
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
	requireSizes(c.Width, c.Heads, c.Vocabulary, c.Positions, c.Types, c.Layers, c.Hidden)
	m := &BERT{
		Tokens: embedding(c.Vocabulary, c.Width), Positions: embedding(c.Positions, c.Width), Types: embedding(c.Types, c.Width),
		Norm: c.norm(), Dropout: nn.NewDropout(c.Dropout), config: c,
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

// Forward returns the features, [batch, length, width].
func (m *BERT) Forward(t *autograd.Tape, text Text) *tensor.Tensor {
	return t.Scope(func() *tensor.Tensor {
		positions, types := places(t, text.IDs, m.config.Positions), text.Types
		if types == nil {
			types = t.Zeros(tensor.Int64, 1, 1)
		}
		var blocked *tensor.Tensor
		if text.Mask != nil {
			blocked = t.Unsqueeze(t.Unsqueeze(t.Not(t.Cast(text.Mask, tensor.Bool)), 1), 1)
		}
		x := t.Add(t.Add(m.Tokens.Forward(t, text.IDs), m.Types.Forward(t, types)), m.Positions.Forward(t, positions))
		return through(t, chain(t, x, m.Norm, m.Dropout), len(m.Blocks), func(i int, x *tensor.Tensor) *tensor.Tensor {
			b := m.Blocks[i]
			x = b.Norm1.Forward(t, t.Add(x, chain(t, b.Attention.Forward(t, x, blocked), b.Out, b.Dropout)))
			return b.Norm2.Forward(t, t.Add(x, chain(t, x, b.Up, b.Activation, b.Down, b.Dropout)))
		})
	})
}
