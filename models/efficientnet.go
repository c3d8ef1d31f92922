package models

import (
	"math"
	"math/rand/v2"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/tensor"
)

// EfficientNet is an [ImageClassifier] of inverted residual blocks. MobileNetV2, from
// which it descends, is the same with other blocks.
type EfficientNet struct {
	ConvStem   *nn.Conv2d
	BN1        *nn.BatchNorm
	Blocks     *nn.Sequential // of stages, each a Sequential of *SeparableBlock or *InvertedResidual
	ConvHead   *nn.Conv2d
	BN2        *nn.BatchNorm
	Pool       *nn.GlobalAvgPool
	Classifier *nn.Linear
}

// A SeparableBlock filters each channel by itself, and then mixes the channels. A BatchNorm
// includes its activation, and the last has none.
type SeparableBlock struct {
	Filter   *nn.Conv2d `spool:"conv_dw"`
	BN1      *nn.BatchNorm
	SE       nn.Module  // a *SqueezeExcite, or in MobileNetV2 an *nn.Identity
	Project  *nn.Conv2d `spool:"conv_pw"`
	BN2      *nn.BatchNorm
	Shortcut bool
}

// Forward applies the block.
func (b *SeparableBlock) Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	y := chain(t, x, b.Filter, b.BN1, b.SE, b.Project, b.BN2)
	if b.Shortcut {
		return t.Add(y, x)
	}
	return y
}

// An InvertedResidual is a [SeparableBlock] that first widens its input.
type InvertedResidual struct {
	Expand   *nn.Conv2d `spool:"conv_pw"`
	BN1      *nn.BatchNorm
	Filter   *nn.Conv2d `spool:"conv_dw"`
	BN2      *nn.BatchNorm
	SE       nn.Module
	Project  *nn.Conv2d `spool:"conv_pwl"`
	BN3      *nn.BatchNorm
	Shortcut bool
}

// Forward applies the block.
func (b *InvertedResidual) Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	y := chain(t, x, b.Expand, b.BN1, b.Filter, b.BN2, b.SE, b.Project, b.BN3)
	if b.Shortcut {
		return t.Add(y, x)
	}
	return y
}

// A SqueezeExcite scales each channel by a gate that is computed from the means of all.
type SqueezeExcite struct{ ConvReduce, ConvExpand *nn.Conv2d }

// Forward applies the gates.
func (s *SqueezeExcite) Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	means := t.Reshape(t.Mean(x, 2, 3), x.Dim(0), x.Dim(1), 1, 1)
	return t.Mul(x, t.Sigmoid(s.ConvExpand.Forward(t, t.SiLU(s.ConvReduce.Forward(t, means)))))
}

// A mobileStage is a run of blocks, of which the first has the stride.
type mobileStage struct{ expansion, channels, blocks, stride, kernel int }

// NewMobileNetV2 returns MobileNetV2 with its channels multiplied by width, which is usually 1.
func NewMobileNetV2(classes int, width float64) *EfficientNet {
	stages := []mobileStage{{1, 16, 1, 1, 3}, {6, 24, 2, 2, 3}, {6, 32, 3, 2, 3}, {6, 64, 4, 2, 3}, {6, 96, 3, 1, 3}, {6, 160, 3, 2, 3}, {6, 320, 1, 1, 3}}
	return mobile{width, 1, max(widen(1280, width), 1280), false, func() nn.Module { return nn.NewClampedReLU(6) }}.build(stages, classes)
}

// NewEfficientNet returns EfficientNet-B0 to B5, for a scale from 0 to 5.
func NewEfficientNet(classes, scale int) *EfficientNet {
	scales := [][2]float64{{1, 1}, {1, 1.1}, {1.1, 1.2}, {1.2, 1.4}, {1.4, 1.8}, {1.6, 2.2}}
	require(0 <= scale && scale < len(scales), "there is no EfficientNet-B%d here", scale)
	width, depth := scales[scale][0], scales[scale][1]
	stages := []mobileStage{{1, 16, 1, 1, 3}, {6, 24, 2, 2, 3}, {6, 40, 2, 2, 5}, {6, 80, 3, 2, 3}, {6, 112, 3, 1, 5}, {6, 192, 4, 2, 5}, {6, 320, 1, 1, 3}}
	return mobile{width, depth, widen(1280, width), true, func() nn.Module { return nn.NewSiLU() }}.build(stages, classes)
}

// widen returns the multiple of 8 that is nearest to channels·width, and not a tenth below it.
func widen(channels int, width float64) int {
	exact := float64(channels) * width
	n := max(int(exact+4)/8*8, 8)
	if float64(n) < 0.9*exact {
		n += 8
	}
	return n
}

type mobile struct {
	width, depth float64
	features     int
	excites      bool
	activation   func() nn.Module
}

func (m mobile) norm(channels int) *nn.BatchNorm {
	return nn.NewBatchNorm(channels, nn.WithActivation(m.activation()))
}

func (m mobile) build(stages []mobileStage, classes int) *EfficientNet {
	in := widen(32, m.width)
	net := &EfficientNet{ConvStem: conv(3, in, 3, 2), BN1: m.norm(in), Pool: nn.NewGlobalAvgPool()}
	var built []nn.Module
	for _, s := range stages {
		blocks, out := make([]nn.Module, int(math.Ceil(float64(s.blocks)*m.depth))), widen(s.channels, m.width)
		for i := range blocks {
			blocks[i] = m.block(in, out, s)
			in, s.stride = out, 1
		}
		built = append(built, nn.NewSequential(blocks...))
	}
	net.Blocks, net.ConvHead, net.BN2 = nn.NewSequential(built...), conv(in, m.features, 1, 1), m.norm(m.features)
	net.Classifier = nn.NewLinear(m.features, classes)
	net.Init(rand.New(rand.NewPCG(rand.Uint64(), 0)))
	return net
}

func (m mobile) block(in, out int, s mobileStage) nn.Module {
	wide, shortcut, se := in*s.expansion, in == out && s.stride == 1, nn.Module(nn.NewIdentity())
	if m.excites {
		se = &SqueezeExcite{nn.NewConv2d(wide, in/4, 1), nn.NewConv2d(in/4, wide, 1)}
	}
	filter := nn.NewConv2d(wide, wide, s.kernel, nn.WithStride(s.stride), nn.WithPadding(s.kernel/2), nn.WithGroups(wide), nn.WithoutBias())
	if s.expansion == 1 {
		return &SeparableBlock{filter, m.norm(wide), se, conv(wide, out, 1, 1), nn.NewBatchNorm(out), shortcut}
	}
	return &InvertedResidual{conv(in, wide, 1, 1), m.norm(wide), filter, m.norm(wide), se, conv(wide, out, 1, 1), nn.NewBatchNorm(out), shortcut}
}

// Init draws each convolution by [nn.KaimingNormal] for its fan-out, as torchvision does. Call [nn.Init].
func (m *EfficientNet) Init(rng *rand.Rand) {
	for _, c := range nn.Find[*nn.Conv2d](m) {
		nn.KaimingNormal(c.Weight, rng, math.Sqrt2, nn.FanOut)
		nn.Constant(c.Bias, 0)
	}
}

// Forward returns the scores.
func (m *EfficientNet) Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	return chain(t, x, nn.Func(m.Features), m.Classifier)
}

// Features returns what Classifier would be given.
func (m *EfficientNet) Features(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	return chain(t, x, m.ConvStem, m.BN1, m.Blocks, m.ConvHead, m.BN2, m.Pool)
}

// ReplaceHead makes Classifier a new layer for that many classes, and returns it.
func (m *EfficientNet) ReplaceHead(classes int) *nn.Linear {
	return replaceHead(&m.Classifier, classes)
}
