package models

import (
	"cmp"
	"math"
	"math/rand/v2"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/tensor"
)

// A GPT2Config has the fields of GPT-2's config.json.
type GPT2Config struct {
	Vocabulary       int     `json:"vocab_size"`
	Positions        int     `json:"n_positions"`
	Width            int     `json:"n_embd"`
	Layers           int     `json:"n_layer"`
	Heads            int     `json:"n_head"`
	Hidden           int     `json:"n_inner"` // 0 means 4·Width
	Activation       string  `json:"activation_function"`
	Eps              float64 `json:"layer_norm_epsilon"`
	EmbeddingDropout float64 `json:"embd_pdrop"`
	AttentionDropout float64 `json:"attn_pdrop"`
	Dropout          float64 `json:"resid_pdrop"`
	Tied             bool    `json:"tie_word_embeddings"` // the scores use the embedding's weights
	Blank            bool    `json:"-"`                   // leaves the weights zero, for a model that will be loaded
}

// GPT2Small returns the configuration of the GPT-2 that has 124 million parameters.
func GPT2Small() GPT2Config {
	return GPT2Config{
		Vocabulary: 50257, Positions: 1024, Width: 768, Layers: 12, Heads: 12, Activation: "gelu_new", Eps: 1e-5,
		EmbeddingDropout: 0.1, AttentionDropout: 0.1, Dropout: 0.1, Tied: true,
	}
}

// GPT2 is a [LanguageModel] with learnt positions.
type GPT2 struct {
	Tokens    *nn.Embedding `spool:"transformer.wte"`
	Positions *nn.Embedding `spool:"transformer.wpe"`
	Dropout   *nn.Dropout
	Blocks    []*GPT2Block  `spool:"transformer.h"`
	Norm      *nn.LayerNorm `spool:"transformer.ln_f"`
	Head      *nn.Linear    `spool:"lm_head"` // nil if it is tied to Tokens
}

// A GPT2Block is attention and then an MLP, each after a norm and with a shortcut.
type GPT2Block struct {
	Norm1                     *nn.LayerNorm `spool:"ln_1"`
	QKV                       *nn.Linear    `spool:"attn.c_attn"`
	Out                       *nn.Linear    `spool:"attn.c_proj"`
	Norm2                     *nn.LayerNorm `spool:"ln_2"`
	Up                        *nn.Linear    `spool:"mlp.c_fc"`
	Down                      *nn.Linear    `spool:"mlp.c_proj"`
	Activation                nn.Module
	AttentionDropout, Dropout *nn.Dropout
	Heads                     int
}

// NewGPT2 returns a GPT-2 model.
func NewGPT2(c GPT2Config) *GPT2 {
	hidden := cmp.Or(c.Hidden, 4*c.Width)
	requireSizes(c.Width, c.Heads, c.Vocabulary, c.Positions, c.Layers, hidden)
	norm := func() *nn.LayerNorm { return nn.NewLayerNorm(c.Width, nn.WithEps(c.Eps)) }
	dense := func(in, out int) *nn.Linear {
		return &nn.Linear{Weight: zeros(in, out), Bias: zeros(out), Transposed: true}
	}
	m := &GPT2{
		Tokens: embedding(c.Vocabulary, c.Width), Positions: embedding(c.Positions, c.Width),
		Dropout: nn.NewDropout(c.EmbeddingDropout), Norm: norm(),
	}
	for range c.Layers {
		m.Blocks = append(m.Blocks, &GPT2Block{
			Norm1: norm(), QKV: dense(c.Width, 3*c.Width), Out: dense(c.Width, c.Width), Heads: c.Heads,
			Norm2: norm(), Up: dense(c.Width, hidden), Down: dense(hidden, c.Width), Activation: activation(c.Activation),
			AttentionDropout: nn.NewDropout(c.AttentionDropout), Dropout: nn.NewDropout(c.Dropout),
		})
	}
	if !c.Tied {
		m.Head = linear(c.Width, c.Vocabulary, false)
	}
	return started(m, c.Blank)
}

// Init draws the weights with a deviation of 0.02, and less where they end a block. Call [nn.Init].
func (m *GPT2) Init(rng *rand.Rand) {
	initNormal(m, rng)
	for _, b := range m.Blocks {
		for _, last := range []*nn.Linear{b.Out, b.Down} {
			nn.Normal(last.Weight, rng, 0, deviation/math.Sqrt(float64(2*len(m.Blocks))))
		}
	}
}

// Forward returns the scores of the token after each of ids.
func (m *GPT2) Forward(t *autograd.Tape, ids *tensor.Tensor) *tensor.Tensor {
	return scoreAll(t, m, ids)
}

// States is that of a [LanguageModel].
func (m *GPT2) States(t *autograd.Tape, ids, positions *tensor.Tensor, attend Attend) *tensor.Tensor {
	x := m.Dropout.Forward(t, t.Add(m.Tokens.Forward(t, ids), m.Positions.Forward(t, positions)))
	return m.Norm.Forward(t, through(t, x, len(m.Blocks), func(i int, x *tensor.Tensor) *tensor.Tensor {
		b := m.Blocks[i]
		qkv := t.Chunk(splitHeads(t, chain(t, x, b.Norm1, b.QKV), 3*b.Heads), 3, 1)
		y := joinHeads(t, attend(i, qkv[0], qkv[1], qkv[2], dropping(t, b.AttentionDropout)))
		x = t.Add(x, chain(t, y, b.Out, b.Dropout))
		return t.Add(x, chain(t, x, b.Norm2, b.Up, b.Activation, b.Down, b.Dropout))
	}))
}

// Scores is that of a [LanguageModel].
func (m *GPT2) Scores(t *autograd.Tape, states *tensor.Tensor) *tensor.Tensor {
	return score(t, states, m.Head, m.Tokens)
}

// MaxLength returns the number of positions.
func (m *GPT2) MaxLength() int { return m.Positions.Weight.Value().Dim(0) }
