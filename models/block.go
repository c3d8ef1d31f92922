package models

import (
	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/tensor"
)

// BasicBlock is the block of ResNet-18 and ResNet-34: two 3×3 convolutions
// around which the input takes a shortcut. Each BatchNorm includes its ReLU.
type BasicBlock struct {
	Conv1      *nn.Conv2d
	BN1        *nn.BatchNorm
	Conv2      *nn.Conv2d
	BN2        *nn.BatchNorm
	Downsample *nn.Sequential // nil where the input fits the output as it is
}

func (s resNetSettings) basicBlock(in, width, stride int) (_ nn.Module, out int) {
	require(s.groups == 1 && s.width == 64, "WithGroups needs a ResNet of at least 50 layers")
	return &BasicBlock{
		Conv1: conv(in, width, 3, stride), BN1: normReLU(width),
		Conv2: conv(width, width, 3, 1), BN2: normReLU(width),
		Downsample: downsample(in, width, stride),
	}, width
}

// Forward applies the block.
func (b *BasicBlock) Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	return residual(t, x, b.Downsample, b.BN2, b.Conv1, b.BN1, b.Conv2)
}

func (b *BasicBlock) lastNorm() *nn.BatchNorm { return b.BN2 }

// Bottleneck is the block of ResNet-50: a 3×3 convolution between two 1×1, the
// last of which makes four times the channels.
type Bottleneck struct {
	Conv1      *nn.Conv2d
	BN1        *nn.BatchNorm
	Conv2      *nn.Conv2d
	BN2        *nn.BatchNorm
	Conv3      *nn.Conv2d
	BN3        *nn.BatchNorm
	Downsample *nn.Sequential // nil where the input fits the output as it is
}

func (s resNetSettings) bottleneck(in, width, stride int) (_ nn.Module, out int) {
	out, width = 4*width, width/64*s.groups*s.width
	grouped := nn.NewConv2d(width, width, 3, nn.WithStride(stride), nn.WithPadding(1), nn.WithGroups(s.groups), nn.WithoutBias())
	return &Bottleneck{
		Conv1: conv(in, width, 1, 1), BN1: normReLU(width),
		Conv2: grouped, BN2: normReLU(width),
		Conv3: conv(width, out, 1, 1), BN3: normReLU(out),
		Downsample: downsample(in, out, stride),
	}, out
}

// Forward applies the block.
func (b *Bottleneck) Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	return residual(t, x, b.Downsample, b.BN3, b.Conv1, b.BN1, b.Conv2, b.BN2, b.Conv3)
}

func (b *Bottleneck) lastNorm() *nn.BatchNorm { return b.BN3 }

func downsample(in, out, stride int) *nn.Sequential {
	if in == out && stride == 1 {
		return nil
	}
	return nn.NewSequential(conv(in, out, 1, stride), nn.NewBatchNorm(out))
}

// residual returns relu(last(body(x)) + shortcut(x)), whose last three steps
// are one operation.
func residual(t *autograd.Tape, x *tensor.Tensor, shortcut *nn.Sequential, last *nn.BatchNorm, body ...nn.Module) *tensor.Tensor {
	return t.Scope(func() *tensor.Tensor {
		y := chain(t, x, body...)
		if shortcut != nil {
			x = shortcut.Forward(t, x)
		}
		return last.ForwardAdd(t, y, x)
	})
}
