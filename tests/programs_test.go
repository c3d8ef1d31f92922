package tests_test

import (
	"context"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/ops/cudnn"
	"github.com/spoolml/spool/optim"
	"github.com/spoolml/spool/tensor"
)

// A program builds a model of a kind that no example has, which scores 5 classes on axis 1.
type program func() (model nn.Module, x, labels *tensor.Tensor)

func someLabels(shape ...int) *tensor.Tensor {
	labels := tensor.ToSlice[int](tensor.Zeros(tensor.Int64, shape...))
	for i := range labels {
		labels[i] = i * i % 5
	}
	return tensor.FromSlice(labels, shape...)
}

func convBlock(in, out int) nn.Module {
	return nn.NewSequential(nn.NewConv2d(in, out, 3, nn.WithPadding(1), nn.WithoutBias()), nn.NewBatchNorm(out), nn.NewReLU())
}

func uNet() (model nn.Module, x, labels *tensor.Tensor) {
	l := []nn.Module{convBlock(3, 8), convBlock(8, 8), nn.NewConvTranspose2d(8, 8, 2, nn.WithStride(2)), nn.NewConv2d(24, 5, 1)}
	return &wired{l, func(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
		skip := l[0].Forward(t, x)
		low := l[1].Forward(t, t.MaxPool(skip, ops.PoolConfig{Size: []int{2}}))
		return l[3].Forward(t, t.Concat(1, skip, t.Pad(l[2].Forward(t, low), 0, 0, 1), t.Resize(low, autograd.Linear, 8, 9)))
	}}, coreRandom(1, 2, 3, 8, 9), someLabels(2, 8, 9)
}

func frozenBackbone() (model nn.Module, x, labels *tensor.Tensor) {
	backbone := convBlock(3, 8)
	model = nn.NewSequential(backbone, convBlock(8, 8), nn.NewGlobalAvgPool(), nn.NewLinear(8, 5))
	nn.Freeze(backbone)
	for _, bn := range nn.Find[*nn.BatchNorm](model) {
		nn.Freeze(bn)
	}
	return model, coreRandom(1, 4, 3, 8, 8), someLabels(4)
}

func tiedTransformer() (model nn.Module, x, labels *tensor.Tensor) {
	tokens, places, head := nn.NewEmbedding(5, 16), nn.NewEmbedding(8, 16), nn.NewLinear(16, 5, nn.WithoutBias())
	head.Weight = tokens.Weight
	body := nn.NewSequential(nn.NewTransformerEncoderLayer(16, 2, 32, nn.WithNormFirst(), nn.WithCausalMask()), nn.NewLayerNorm(16), head)
	return &wired{[]nn.Module{tokens, places, body}, func(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
		x = t.Add(tokens.Forward(t, x), t.Slice(t.Param(places.Weight), 0, 0, x.Dim(1), 1))
		return t.Transpose(body.Forward(t, x), 1, 2)
	}}, someLabels(6, 3).Transpose(0, 1), someLabels(3, 6)
}

// lookups has the operations that upload tables of their own, and no products.
func lookups() (model nn.Module, x, labels *tensor.Tensor) {
	l := []nn.Module{nn.NewEmbedding(5, 5), nn.NewLayerNorm(5)}
	return &wired{l, func(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
		y := t.Transpose(t.Add(l[1].Forward(t, l[0].Forward(t, x)), t.OneHot(x, 5, tensor.Float32)), 1, 2)
		return t.PadBorder(t.Flip(t.Resize(y, autograd.Linear, 5), 2), autograd.Reflect, 1, 0)
	}}, someLabels(2, 3), someLabels(2, 6)
}

func (p program) losses(t *testing.T, dev tensor.Device, precision tensor.DType, replay bool) (losses []float64) {
	t.Helper()
	model, x, labels := p()
	nn.Init(model, 1)
	expect.OK(t, nn.To(model, dev))
	opt := optim.NewSGD(nn.Params(model), 0.05, optim.WithMomentum(0.9))
	defer opt.Release()
	step := autograd.Compile(dev, func(tp *autograd.Tape, in []*tensor.Tensor) ([]*tensor.Tensor, error) {
		loss := tp.CrossEntropy(model.Forward(tp, in[0]), in[1])
		return []*tensor.Tensor{loss}, opt.Step(tp.Backward(loss).ClipNorm(1))
	}, autograd.WithPrecision(precision))
	defer step.Release()
	for range 6 {
		out, err := step.Run(context.Background(), x, labels)
		expect.OK(t, err)
		if losses = append(losses, tensor.Item[float64](out[0])); !replay {
			step.Release()
		}
	}
	return losses
}

func TestProgramsTrainCompiledAndInBFloat16(t *testing.T) {
	// Two types get the same dropout masks only from Spool's own generator.
	dev, sameMasks := testdev.Shared(t), testdev.Open(t, cudnn.WithDeterminism())
	for name, p := range map[string]program{"U-Net": uNet, "frozen": frozenBackbone, "transformer": tiedTransformer, "lookups": lookups} {
		t.Run(name, func(t *testing.T) {
			want := p.losses(t, dev, tensor.Float32, false)
			if !(want[5] < want[0]) {
				t.Errorf("the losses are %v", want)
			}
			coreClose(t, "replayed", p.losses(t, dev, tensor.Float32, true), want, 1e-5)
			want = p.losses(t, sameMasks, tensor.Float32, false)
			coreClose(t, "replayed in bfloat16", p.losses(t, sameMasks, tensor.BFloat16, true), want, 1e-2)
		})
	}
}
