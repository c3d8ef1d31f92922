// Package models holds ready networks. Their parameters have the names and shapes of
// the published ones, so those weights load as they are: torchvision's and timm's for
// ResNet, timm's for EfficientNet, MobileNetV2 and ConvNeXt, and transformers' for ViT,
// BERT, GPT-2 and Llama. Package pretrained finds them by name.
package models

import (
	"math"
	"math/rand/v2"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/tensor"
)

// ResNet is a residual network. It maps images [batch, channels, height, width]
// of any size to scores [batch, classes].
type ResNet struct {
	Conv1   *nn.Conv2d
	BN1     *nn.BatchNorm
	MaxPool nn.Module `spool:"maxpool"`
	// The four stages, whose layers are *BasicBlock or *Bottleneck.
	Layer1, Layer2, Layer3, Layer4 *nn.Sequential
	AvgPool                        *nn.GlobalAvgPool `spool:"avgpool"`
	FC                             *nn.Linear

	zeroResiduals bool
}

// A ResNetOption changes the shape or the starting values of a ResNet.
type ResNetOption func(*resNetSettings)

type resNetSettings struct {
	channels, groups, width  int
	smallStem, zeroResiduals bool
}

// WithSmallStem suits images of about 32 pixels: the first convolution is 3×3
// with stride 1, and no pooling follows it.
func WithSmallStem() ResNetOption { return func(s *resNetSettings) { s.smallStem = true } }

// WithInputChannels sets the images' number of channels, in place of 3.
func WithInputChannels(n int) ResNetOption { return func(s *resNetSettings) { s.channels = n } }

// WithZeroResiduals starts the last γ of each block at 0, so that the block
// starts as its shortcut. It is torchvision's zero_init_residual.
func WithZeroResiduals() ResNetOption { return func(s *resNetSettings) { s.zeroResiduals = true } }

// WithGroups gives the 3×3 convolutions of ResNet-50, 101 or 152 that many groups, each of
// width channels in the first stage, in place of one group of 64. ResNeXt-50 has 32 groups
// of 4, and Wide ResNet-50-2 one of 128.
func WithGroups(groups, width int) ResNetOption {
	return func(s *resNetSettings) { s.groups, s.width = groups, width }
}

// NewResNet18 returns ResNet-18, which has 512 features.
func NewResNet18(classes int, opts ...ResNetOption) *ResNet {
	return newResNet(resNetSettings.basicBlock, [4]int{2, 2, 2, 2}, classes, opts)
}

// NewResNet34 returns ResNet-34, which has 512 features.
func NewResNet34(classes int, opts ...ResNetOption) *ResNet {
	return newResNet(resNetSettings.basicBlock, [4]int{3, 4, 6, 3}, classes, opts)
}

// NewResNet50 returns ResNet-50, which has 2048 features. As in torchvision, a
// block's stride is on its 3×3 convolution.
func NewResNet50(classes int, opts ...ResNetOption) *ResNet {
	return newResNet(resNetSettings.bottleneck, [4]int{3, 4, 6, 3}, classes, opts)
}

// NewResNet101 returns ResNet-101, which has 2048 features.
func NewResNet101(classes int, opts ...ResNetOption) *ResNet {
	return newResNet(resNetSettings.bottleneck, [4]int{3, 4, 23, 3}, classes, opts)
}

// NewResNet152 returns ResNet-152, which has 2048 features.
func NewResNet152(classes int, opts ...ResNetOption) *ResNet {
	return newResNet(resNetSettings.bottleneck, [4]int{3, 8, 36, 3}, classes, opts)
}

func newResNet(newBlock func(s resNetSettings, in, width, stride int) (block nn.Module, out int), depths [4]int, classes int, opts []ResNetOption) *ResNet {
	s := resNetSettings{channels: 3, groups: 1, width: 64}
	for _, opt := range kernel.Options(opts) {
		opt(&s)
	}
	channels := 64
	r := &ResNet{BN1: normReLU(channels), AvgPool: nn.NewGlobalAvgPool(), zeroResiduals: s.zeroResiduals}
	if s.smallStem {
		r.Conv1, r.MaxPool = conv(s.channels, channels, 3, 1), nn.NewIdentity()
	} else {
		r.Conv1, r.MaxPool = conv(s.channels, channels, 7, 2), nn.NewMaxPool2d(3, nn.WithStride(2), nn.WithPadding(1))
	}
	for i, stage := range [...]**nn.Sequential{&r.Layer1, &r.Layer2, &r.Layer3, &r.Layer4} {
		blocks := make([]nn.Module, depths[i])
		for j := range blocks {
			stride := 1
			if i > 0 && j == 0 {
				stride = 2
			}
			blocks[j], channels = newBlock(s, channels, 64<<i, stride)
		}
		*stage = nn.NewSequential(blocks...)
	}
	r.FC = nn.NewLinear(channels, classes)
	r.Init(rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64())))
	return r
}

// Init overrides the layers' own starting values where torchvision does: each
// convolution is drawn by [nn.KaimingNormal] for its fan-out. Call [nn.Init],
// which calls it.
func (r *ResNet) Init(rng *rand.Rand) {
	for _, c := range nn.Find[*nn.Conv2d](r) {
		nn.KaimingNormal(c.Weight, rng, math.Sqrt2, nn.FanOut)
	}
	if r.zeroResiduals {
		for _, b := range nn.Find[interface{ lastNorm() *nn.BatchNorm }](r) {
			nn.Constant(b.lastNorm().Weight, 0)
		}
	}
}

// Forward returns the scores.
func (r *ResNet) Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	return chain(t, x, nn.Func(r.Features), r.FC)
}

// Features returns what FC would be given, [batch, features].
func (r *ResNet) Features(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	return chain(t, x, r.Conv1, r.BN1, r.MaxPool, r.Layer1, r.Layer2, r.Layer3, r.Layer4, r.AvgPool)
}

// ReplaceHead makes FC a new layer for that many classes, and returns it.
func (r *ResNet) ReplaceHead(classes int) *nn.Linear { return replaceHead(&r.FC, classes) }

// chain applies layers in turn, and frees each one's result after the next.
func chain(t *autograd.Tape, x *tensor.Tensor, layers ...nn.Module) *tensor.Tensor {
	return (&nn.Sequential{Layers: layers}).Forward(t, x)
}

func conv(in, out, kernel, stride int) *nn.Conv2d {
	return nn.NewConv2d(in, out, kernel, nn.WithStride(stride), nn.WithPadding(kernel/2), nn.WithoutBias())
}

func normReLU(channels int) *nn.BatchNorm {
	return nn.NewBatchNorm(channels, nn.WithActivation(nn.NewReLU()))
}
