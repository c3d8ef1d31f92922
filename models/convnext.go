package models

import (
	"math/rand/v2"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/tensor"
)

// A ConvNeXtConfig gives each stage's number of blocks and of channels. ConvNeXt-T has
// the depths 3, 3, 9, 3 and the widths 96, 192, 384, 768.
type ConvNeXtConfig struct {
	Depths [4]int `json:"depths"`
	Widths [4]int `json:"dims"`
	Blank  bool   `json:"-"` // skips the starting values, for a model that will be loaded
}

// ConvNeXt is an [ImageClassifier] of convolutions that is laid out like a transformer.
type ConvNeXt struct {
	Stem   *nn.Sequential
	Stages [4]ConvNeXtStage
	Pool   *nn.GlobalAvgPool
	Norm   *nn.LayerNorm `spool:"head.norm"`
	FC     *nn.Linear    `spool:"head.fc"`
}

// A ConvNeXtStage halves the image, unless it is the first, and applies its *ConvNeXtBlock.
type ConvNeXtStage struct{ Downsample, Blocks *nn.Sequential }

// A ConvNeXtBlock filters each channel by itself, and then applies an MLP to each pixel.
type ConvNeXtBlock struct {
	Conv  *nn.Conv2d `spool:"conv_dw"`
	Norm  *nn.LayerNorm
	Up    *nn.Linear      `spool:"mlp.fc1"`
	Down  *nn.Linear      `spool:"mlp.fc2"`
	Gamma *autograd.Param // scales the result before the shortcut is added
}

// Forward applies the block.
func (b *ConvNeXtBlock) Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	y := chain(t, t.Permute(b.Conv.Forward(t, x), 0, 2, 3, 1), b.Norm, b.Up, nn.NewGELU(), b.Down)
	return t.Add(x, t.Permute(t.Mul(y, t.Param(b.Gamma)), 0, 3, 1, 2))
}

// A channelNorm is LayerNorm over the channels of images.
type channelNorm struct {
	Norm *nn.LayerNorm `spool:",inline"`
}

func (n *channelNorm) Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	return t.Permute(n.Norm.Forward(t, t.Permute(x, 0, 2, 3, 1)), 0, 3, 1, 2)
}

// NewConvNeXt returns a ConvNeXt for colour images.
func NewConvNeXt(c ConvNeXtConfig, classes int) *ConvNeXt {
	norm := func(channels int) *nn.LayerNorm { return nn.NewLayerNorm(channels, nn.WithEps(1e-6)) }
	in := c.Widths[0]
	m := &ConvNeXt{Stem: nn.NewSequential(nn.NewConv2d(3, in, 4, nn.WithStride(4)), &channelNorm{norm(in)}), Pool: nn.NewGlobalAvgPool()}
	for i, width := range c.Widths {
		var down, blocks []nn.Module
		if i > 0 {
			down = []nn.Module{&channelNorm{norm(in)}, nn.NewConv2d(in, width, 2, nn.WithStride(2))}
		}
		for range c.Depths[i] {
			blocks = append(blocks, &ConvNeXtBlock{
				Conv: nn.NewConv2d(width, width, 7, nn.WithPadding(3), nn.WithGroups(width)), Norm: norm(width),
				Up: linear(width, 4*width, true), Down: linear(4*width, width, true), Gamma: zeros(width),
			})
		}
		m.Stages[i], in = ConvNeXtStage{nn.NewSequential(down...), nn.NewSequential(blocks...)}, width
	}
	m.Norm, m.FC = norm(in), nn.NewLinear(in, classes)
	return started(m, c.Blank)
}

// Init draws the weights with a deviation of 0.02, and starts each Gamma at 1e-6. Call [nn.Init].
func (m *ConvNeXt) Init(rng *rand.Rand) {
	initNormal(m, rng)
	for _, c := range nn.Find[*nn.Conv2d](m) {
		nn.Normal(c.Weight, rng, 0, deviation)
		nn.Constant(c.Bias, 0)
	}
	for _, b := range nn.Find[*ConvNeXtBlock](m) {
		nn.Constant(b.Gamma, 1e-6)
	}
}

// Forward returns the scores.
func (m *ConvNeXt) Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	return chain(t, x, nn.Func(m.Features), m.FC)
}

// Features returns what FC would be given.
func (m *ConvNeXt) Features(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	layers := []nn.Module{m.Stem}
	for _, s := range m.Stages {
		layers = append(layers, s.Downsample, s.Blocks)
	}
	return chain(t, x, append(layers, m.Pool, m.Norm)...)
}

// ReplaceHead makes FC a new layer for that many classes, and returns it.
func (m *ConvNeXt) ReplaceHead(classes int) *nn.Linear { return replaceHead(&m.FC, classes) }
