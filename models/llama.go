package models

import (
	"cmp"
	"math"
	"math/rand/v2"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/tensor"
)

// A LlamaConfig has the fields of Llama's config.json, and what sets its relatives apart.
type LlamaConfig struct {
	Vocabulary       int        `json:"vocab_size"`
	Positions        int        `json:"max_position_embeddings"`
	Width            int        `json:"hidden_size"`
	Layers           int        `json:"num_hidden_layers"`
	Heads            int        `json:"num_attention_heads"`
	KeyHeads         int        `json:"num_key_value_heads"` // 0 means Heads
	HeadSize         int        `json:"head_dim"`            // 0 means Width/Heads
	Hidden           int        `json:"intermediate_size"`
	Activation       string     `json:"hidden_act"`
	Eps              float64    `json:"rms_norm_eps"`
	AttentionDropout float64    `json:"attention_dropout"`
	AttentionBias    bool       `json:"attention_bias"`
	MLPBias          bool       `json:"mlp_bias"`
	Tied             bool       `json:"tie_word_embeddings"` // the scores use the embedding's weights
	RoPE             RoPEConfig `json:"rope_parameters"`
	QKVBias          bool       `json:"-"` // as in Qwen2, whose attention's output has none
	QKNorm           bool       `json:"-"` // as in Qwen3
	Blank            bool       `json:"-"` // leaves the weights zero, for a model that will be loaded
}

// A RoPEConfig says how fast each pair of a head's features turns with the position.
type RoPEConfig struct {
	Theta float64 `json:"rope_theta"`
	// Type is "" or "default"; "linear", which divides all speeds by Factor; or "llama3",
	// which divides those that made few turns in the Original number of positions.
	Type     string  `json:"rope_type"`
	Factor   float64 `json:"factor"`
	Low      float64 `json:"low_freq_factor"`
	High     float64 `json:"high_freq_factor"`
	Original float64 `json:"original_max_position_embeddings"`
}

// speeds returns the angle for each position, rounded as transformers rounds it.
func (c RoPEConfig) speeds(headSize int) *tensor.Tensor {
	require(c.Theta > 0 && headSize%2 == 0, "RoPE needs a positive theta and an even head size, not %g and %d", c.Theta, headSize)
	speeds := make([]float32, headSize/2)
	for i := range speeds {
		speed := float64(1 / float32(math.Pow(c.Theta, float64(float32(2*i)/float32(headSize)))))
		switch c.Type {
		case "", "default":
		case "linear":
			speed /= c.Factor
		case "llama3":
			kept := min(max((c.Original*speed/(2*math.Pi)-c.Low)/(c.High-c.Low), 0), 1)
			speed *= kept + (1-kept)/c.Factor
		default:
			require(false, "RoPE scaling of type %q is not supported", c.Type)
		}
		require(speed > 0 && !math.IsInf(speed, 0), "RoPE scaling of type %q lacks its factors", c.Type)
		speeds[i] = float32(speed)
	}
	return tensor.FromSlice(speeds)
}

// Llama is a [LanguageModel] with rotary positions, grouped heads and a gated MLP.
// SmolLM, Mistral, Qwen2 and Qwen3 have the same form.
type Llama struct {
	Tokens *nn.Embedding `spool:"model.embed_tokens"`
	Blocks []*LlamaBlock `spool:"model.layers"`
	Norm   *nn.RMSNorm   `spool:"model.norm"`
	Head   *nn.Linear    `spool:"lm_head"` // nil if it is tied to Tokens

	speeds    *tensor.Tensor
	positions int
}

// A LlamaBlock is attention and then a gated MLP, each after a norm and with a shortcut.
type LlamaBlock struct {
	Norm1            *nn.RMSNorm `spool:"input_layernorm"`
	Query            *nn.Linear  `spool:"self_attn.q_proj"`
	Key              *nn.Linear  `spool:"self_attn.k_proj"`
	Value            *nn.Linear  `spool:"self_attn.v_proj"`
	Out              *nn.Linear  `spool:"self_attn.o_proj"`
	QueryNorm        *nn.RMSNorm `spool:"self_attn.q_norm"` // or nil
	KeyNorm          *nn.RMSNorm `spool:"self_attn.k_norm"` // or nil
	Norm2            *nn.RMSNorm `spool:"post_attention_layernorm"`
	Gate             *nn.Linear  `spool:"mlp.gate_proj"`
	Up               *nn.Linear  `spool:"mlp.up_proj"`
	Down             *nn.Linear  `spool:"mlp.down_proj"`
	Activation       nn.Module
	AttentionDropout *nn.Dropout
	Heads, KeyHeads  int
}

// NewLlama returns a model of the Llama family.
func NewLlama(c LlamaConfig) *Llama {
	keyHeads, size := cmp.Or(c.KeyHeads, c.Heads), cmp.Or(c.HeadSize, c.Width/max(c.Heads, 1))
	requireSizes(c.Heads*size, c.Heads, c.Width, c.Vocabulary, c.Positions, c.Layers, c.Hidden, keyHeads)
	require(c.Heads%keyHeads == 0, "%d heads cannot share %d heads of keys evenly", c.Heads, keyHeads)
	norm := func(features int) *nn.RMSNorm { return nn.NewRMSNorm(features, nn.WithEps(c.Eps)) }
	project := func(heads int) *nn.Linear { return linear(c.Width, heads*size, c.AttentionBias || c.QKVBias) }
	m := &Llama{Tokens: embedding(c.Vocabulary, c.Width), Norm: norm(c.Width), speeds: c.RoPE.speeds(size), positions: c.Positions}
	for range c.Layers {
		b := &LlamaBlock{
			Norm1: norm(c.Width), Query: project(c.Heads), Key: project(keyHeads), Value: project(keyHeads),
			Out: linear(c.Heads*size, c.Width, c.AttentionBias), AttentionDropout: nn.NewDropout(c.AttentionDropout),
			Norm2: norm(c.Width), Gate: linear(c.Width, c.Hidden, c.MLPBias), Up: linear(c.Width, c.Hidden, c.MLPBias),
			Down: linear(c.Hidden, c.Width, c.MLPBias), Activation: activation(c.Activation), Heads: c.Heads, KeyHeads: keyHeads,
		}
		if c.QKNorm {
			b.QueryNorm, b.KeyNorm = norm(size), norm(size)
		}
		m.Blocks = append(m.Blocks, b)
	}
	if !c.Tied {
		m.Head = linear(c.Width, c.Vocabulary, false)
	}
	return started(m, c.Blank)
}

// Init draws the weights with a deviation of 0.02. Call [nn.Init].
func (m *Llama) Init(rng *rand.Rand) { initNormal(m, rng) }

// Forward returns the scores of the token after each of ids.
func (m *Llama) Forward(t *autograd.Tape, ids *tensor.Tensor) *tensor.Tensor {
	return scoreAll(t, m, ids)
}

// States is that of a [LanguageModel].
func (m *Llama) States(t *autograd.Tape, ids, positions *tensor.Tensor, attend Attend) *tensor.Tensor {
	turn := rotation(t, positions, m.speeds)
	return m.Norm.Forward(t, through(t, m.Tokens.Forward(t, ids), len(m.Blocks), func(i int, x *tensor.Tensor) *tensor.Tensor {
		b := m.Blocks[i]
		y := b.Norm1.Forward(t, x)
		q, k := splitHeads(t, b.Query.Forward(t, y), b.Heads), splitHeads(t, b.Key.Forward(t, y), b.KeyHeads)
		if b.QueryNorm != nil {
			q, k = b.QueryNorm.Forward(t, q), b.KeyNorm.Forward(t, k)
		}
		v := splitHeads(t, b.Value.Forward(t, y), b.KeyHeads)
		y = attend(i, turn(t.Cast(q, v.DType())), turn(t.Cast(k, v.DType())), v, dropping(t, b.AttentionDropout))
		x = t.Add(x, b.Out.Forward(t, joinHeads(t, y)))

		y = b.Norm2.Forward(t, x)
		return t.Add(x, b.Down.Forward(t, t.Mul(chain(t, y, b.Gate, b.Activation), b.Up.Forward(t, y))))
	}))
}

// rotation returns RoPE for heads [batch, heads, length, d]: it turns feature i with feature
// i + d/2, by the position times speeds[i]. The angles are float32 at any precision.
func rotation(t *autograd.Tape, positions, speeds *tensor.Tensor) func(*tensor.Tensor) *tensor.Tensor {
	angles := t.Mul(t.Reshape(t.Cast(positions, tensor.Float32), -1, 1, positions.Dim(-1), 1), t.Input(speeds))
	cos, sin := t.Cos(angles), t.Sin(angles)
	return func(x *tensor.Tensor) *tensor.Tensor {
		h := t.Chunk(x, 2, 3)
		return t.Cast(t.Concat(3, t.Sub(t.Mul(h[0], cos), t.Mul(h[1], sin)), t.MulAdd(h[1], cos, t.Mul(h[0], sin))), x.DType())
	}
}

// Scores is that of a [LanguageModel].
func (m *Llama) Scores(t *autograd.Tape, states *tensor.Tensor) *tensor.Tensor {
	return score(t, states, m.Head, m.Tokens)
}

// MaxLength returns the configuration's Positions.
func (m *Llama) MaxLength() int { return m.positions }
