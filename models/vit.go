package models

import (
	"math/rand/v2"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/tensor"
)

// An ImageClassifier maps images [batch, channels, height, width] to scores [batch, classes].
type ImageClassifier interface {
	nn.Module
	// Features returns what the last layer would be given, [batch, features].
	Features(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor
	// ReplaceHead makes the last layer a new one, on the host, which is not frozen, and returns it.
	ReplaceHead(classes int) *nn.Linear
}

// A ViTConfig has the fields of ViT's config.json.
type ViTConfig struct {
	EncoderConfig
	ImageSize int  `json:"image_size"`
	PatchSize int  `json:"patch_size"`
	Channels  int  `json:"num_channels"`
	QKVBias   bool `json:"qkv_bias"`
}

// ViTBase returns the configuration of ViT-B/16, for images of 224 pixels.
func ViTBase() ViTConfig {
	return ViTConfig{
		EncoderConfig: EncoderConfig{Width: 768, Layers: 12, Heads: 12, Hidden: 3072, Activation: "gelu", Eps: 1e-12},
		ImageSize:     224, PatchSize: 16, Channels: 3, QKVBias: true,
	}
}

// ViT is the vision transformer, an [ImageClassifier] for images of one size.
type ViT struct {
	Patches    *nn.Conv2d      `spool:"vit.embeddings.patch_embeddings.projection"`
	ClassToken *autograd.Param `spool:"vit.embeddings.cls_token"`           // [1, 1, width]
	Positions  *autograd.Param `spool:"vit.embeddings.position_embeddings"` // [1, 1 + patches, width]
	Dropout    *nn.Dropout
	Blocks     []*ViTBlock   `spool:"vit.encoder.layer"`
	Norm       *nn.LayerNorm `spool:"vit.layernorm"`
	Classifier *nn.Linear    // nil in a model that was published without one

	size int
}

// A ViTBlock is attention and then an MLP, each after a norm and with a shortcut.
type ViTBlock struct {
	Norm1      *nn.LayerNorm  `spool:"layernorm_before"`
	Attention  *SelfAttention `spool:"attention.attention"`
	Out        *nn.Linear     `spool:"attention.output.dense"`
	Norm2      *nn.LayerNorm  `spool:"layernorm_after"`
	Up         *nn.Linear     `spool:"intermediate.dense"`
	Down       *nn.Linear     `spool:"output.dense"`
	Activation nn.Module
	Dropout    *nn.Dropout
}

// NewViT returns a vision transformer.
func NewViT(c ViTConfig, classes int) *ViT {
	requireSizes(c.Width, c.Heads, c.Layers, c.Hidden, c.ImageSize, c.PatchSize, c.Channels, classes)
	side := c.ImageSize / c.PatchSize
	m := &ViT{
		Patches: nn.NewConv2d(c.Channels, c.Width, c.PatchSize, nn.WithStride(c.PatchSize)), ClassToken: zeros(1, 1, c.Width),
		Positions: zeros(1, 1+side*side, c.Width), Dropout: nn.NewDropout(c.Dropout),
		Norm: c.norm(), Classifier: linear(c.Width, classes, true), size: c.ImageSize,
	}
	for range c.Layers {
		m.Blocks = append(m.Blocks, &ViTBlock{
			Norm1: c.norm(), Attention: newSelfAttention(c.Width, c.Heads, c.QKVBias, c.AttentionDropout), Out: linear(c.Width, c.Width, true),
			Norm2: c.norm(), Up: linear(c.Width, c.Hidden, true), Down: linear(c.Hidden, c.Width, true),
			Activation: activation(c.Activation), Dropout: nn.NewDropout(c.Dropout),
		})
	}
	return started(m, c.Blank)
}

// Init draws the weights with a deviation of 0.02. Call [nn.Init].
func (m *ViT) Init(rng *rand.Rand) {
	initNormal(m, rng)
	for _, p := range []*autograd.Param{m.Patches.Weight, m.ClassToken, m.Positions} {
		nn.Normal(p, rng, 0, deviation)
	}
	nn.Constant(m.Patches.Bias, 0)
}

// Forward returns the scores.
func (m *ViT) Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	require(m.Classifier != nil, "this ViT has no classifier: call ReplaceHead, or Features")
	return chain(t, x, nn.Func(m.Features), m.Classifier)
}

// Features returns those of the class token.
func (m *ViT) Features(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	require(x.Rank() == 4 && x.Dim(2) == m.size && x.Dim(3) == m.size, "this ViT takes a batch of images of %d × %[1]d pixels, not %v", m.size, x.Shape())
	return t.Scope(func() *tensor.Tensor {
		x := t.Transpose(t.Flatten(m.Patches.Forward(t, x), 2), 1, 2)
		x = t.Concat(1, t.Expand(t.Param(m.ClassToken), x.Dim(0), 1, x.Dim(2)), x)
		x = m.Dropout.Forward(t, t.Add(x, t.Param(m.Positions)))
		x = through(t, x, len(m.Blocks), func(i int, x *tensor.Tensor) *tensor.Tensor {
			b := m.Blocks[i]
			x = t.Add(x, chain(t, b.Attention.Forward(t, b.Norm1.Forward(t, x), nil, nil), b.Out, b.Dropout))
			return t.Add(x, chain(t, x, b.Norm2, b.Up, b.Activation, b.Down, b.Dropout))
		})
		return m.Norm.Forward(t, t.Select(x, 1, 0))
	})
}

// ReplaceHead makes Classifier a new layer for that many classes, and returns it.
func (m *ViT) ReplaceHead(classes int) *nn.Linear {
	m.Classifier = nn.NewLinear(m.ClassToken.Value().Dim(2), classes)
	return m.Classifier
}
