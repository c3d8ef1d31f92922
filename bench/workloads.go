package main

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/models"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// A workload must stay the same work as its namesake in torch_bench.py.
type workload struct {
	cpu, gpu  [][]int // the input's shapes; a GPU has the CPU's unless given
	anyLayout bool    // so one for each dtype is enough
	setup     func(j *job, c *ops.Context) error
}

var workloads = map[string]workload{
	"mnist":    training{mnistNet, 10, bySample, sgd}.on(128, 128, 1, 28, 28),
	"resnet18": training{func() nn.Module { return resnet18(32) }, 10, bySample, sgd}.on(32, 512, 3, 32, 32),
	"resnet50": training{func() nn.Module { return models.NewResNet50(1000) }, 1000, bySample, sgd}.on(8, 256, 3, 224, 224),

	"mobilenet":    training{mobilenet, 1000, bySample, adamW}.on(8, 256, 3, 224, 224),
	"efficientnet": training{efficientnet, 1000, bySample, adamW}.on(8, 256, 3, 224, 224),
	"densenet":     training{densenet, 1000, bySample, adamW}.on(4, 128, 3, 224, 224),
	"unet":         training{unet, 21, byPixel, adamW}.on(2, 32, 3, 256, 256),
	"convnext":     training{convnext, 1000, bySample, adamW}.on(4, 128, 3, 224, 224),
	"vit":          training{vit, 1000, bySample, adamW}.on(4, 256, 3, 224, 224),
	"gpt": {cpu: [][]int{{8, 256}}, gpu: [][]int{{16, 1024}}, anyLayout: true, setup: func(j *job, c *ops.Context) error {
		if j.dev.String() == "cpu" {
			return training{gpt(4, 256, 4096), 4096, byToken, adamW}.setup(j, c)
		}
		return training{gpt(12, 1024, 50304), 50304, byToken, adamW}.setup(j, c)
	}},
	"lstm": training{lstm, 1024, byToken, adamW}.on(16, 64, 128),
	"mlp":  training{mlp, 2, bySample, adamW}.on(256, 1024, 64),

	"llama":      training{llama, 8000, byToken, adamW}.on(1, 32, 512),
	"resnext":    training{resnext, 1000, bySample, adamW}.on(4, 128, 3, 224, 224),
	"denoiser":   training{denoiser, 8, byPixel, adamW}.on(1, 64, 3, 64, 64),
	"wgan":       training{wgan, 0, unlabelled, adamW}.on(8, 64, 3, 64, 64),
	"deep":       training{deep(false), 256, byToken, adamW}.on(4, 128, 256),
	"recomputed": training{deep(true), 256, byToken, adamW}.on(4, 128, 256),

	"rmsnorm": rmsNorm.workload([]int{4096, 4096}, []int{16384, 4096}),
	"swiglu":  swiGLU.workload([]int{4096, 4096}, []int{16384, 4096}),
	"rotary":  rotary.workload([]int{2, 32, 2048, 128}, []int{8, 32, 2048, 128}),
	"gelu":    geluDropout.workload([]int{4096, 4096}, []int{16384, 4096}),
	"excite":  excitation.workload([]int{64, 256, 32, 32}, []int{256, 256, 32, 32}),
	"focal":   focalLoss.workload([]int{4096, 4096}, []int{16384, 4096}),
	"gates":   lstmGates.workload([]int{4096, 4096}, []int{16384, 4096}),
	"scores":  attentionWeights.workload([]int{16384, 1024}, []int{65536, 1024}),

	"bn": {
		cpu:   [][]int{{4, 16, 56, 56}, {32, 64, 56, 56}, {32, 256, 14, 14}},
		gpu:   [][]int{{4, 16, 56, 56}, {256, 64, 112, 112}, {256, 256, 56, 56}, {256, 512, 28, 28}, {256, 256, 14, 14}, {256, 512, 7, 7}},
		setup: batchNorm,
	},
	"infer":  {cpu: [][]int{{1, 3, 32, 32}, {1, 3, 224, 224}}, setup: inference},
	"matmul": {cpu: [][]int{{2048, 2048}}, anyLayout: true, setup: product},
	"start":  {cpu: [][]int{{128, 1, 28, 28}}, anyLayout: true},
}

// sets are names for several workloads.
var sets = map[string]string{
	"networks": "mobilenet,efficientnet,densenet,unet,convnext,vit,gpt,lstm,mlp",
	"others":   "llama,resnext,denoiser",
	"formulas": "rmsnorm,swiglu,rotary,gelu,excite,focal,gates,scores",
}

// mnistNet is the network of examples/mnist.
func mnistNet() nn.Module {
	net := nn.NewSequential()
	for _, c := range [][2]int{{1, 32}, {32, 64}} {
		conv := nn.NewConv2d(c[0], c[1], 3, nn.WithPadding(1), nn.WithoutBias())
		net.Layers = append(net.Layers, conv, nn.NewBatchNorm(c[1]), nn.NewReLU(), nn.NewMaxPool2d(2))
	}
	net.Layers = append(net.Layers, nn.NewFlatten(), nn.NewLinear(3136, 128, nn.WithoutBias()), nn.NewBatchNorm(128), nn.NewReLU(), nn.NewLinear(128, 10))
	return net
}

func resnet18(pixels int) nn.Module {
	if pixels == 32 {
		return models.NewResNet18(10, models.WithSmallStem())
	}
	return models.NewResNet18(1000)
}

func batchNorm(j *job, c *ops.Context) error {
	model := nn.NewSequential(nn.NewBatchNorm(j.shape[1]), nn.NewReLU())
	x, dy := j.random(c, j.dtype, j.shape...), j.random(c, j.dtype, j.shape...)
	j.opts = nil // the input has the precision already
	j.step = func(t *autograd.Tape) ([]*tensor.Tensor, error) {
		x := t.Watch(x)
		y := model.Forward(t, x)
		return []*tensor.Tensor{y, t.Backward(y, autograd.WithOutputGrad(t.Input(dy))).Input(x)}, nil
	}
	// x is standard normal already, so y is near ReLU(x), and dx near dy where y > 0.
	j.check = func() error {
		y, dx := j.results[0], j.results[1]
		noise := 1e-3 + 20/float64(x.Len()/j.shape[1]) // of the batch's statistics
		return errors.Join(
			j.expect("the mean square of y − ReLU(x)", 0, noise, func(c *ops.Context) *tensor.Tensor {
				return meanSquare(c, ops.Sub(c, y, ops.Clamp(c, x, 0, math.Inf(1))))
			}),
			j.expect("the mean square of dx − dy·(y > 0)", 0, noise, func(c *ops.Context) *tensor.Tensor {
				return meanSquare(c, ops.Sub(c, dx, ops.Mul(c, dy, ops.Sign(c, y))))
			}),
		)
	}
	return j.place(model)
}

func inference(j *job, c *ops.Context) error {
	model := resnet18(j.shape[2])
	if err := j.place(model); err != nil {
		return err
	}
	x := j.random(c, tensor.Float32, j.shape...)
	var unfolded *tensor.Tensor
	if err := autograd.Infer(context.Background(), j.dev, func(t *autograd.Tape) error {
		unfolded = j.keep(t.Ops(), model.Forward(t, t.Input(x)))
		return nil
	}); err != nil {
		return err
	}
	if n, err := nn.Fold(context.Background(), j.dev, model, x); err != nil || n != 20 {
		return errors.Join(fmt.Errorf("folded %d of 20 BatchNorm layers", n), err)
	}
	j.infer = true
	j.step = func(t *autograd.Tape) ([]*tensor.Tensor, error) {
		return []*tensor.Tensor{t.NoGrad(func() *tensor.Tensor { return model.Forward(t, t.Input(x)) })}, nil
	}
	j.check = func() error {
		return j.agree("the folded scores", func(*ops.Context) (got, want *tensor.Tensor) { return j.results[0], unfolded })
	}
	return nil
}

func product(j *job, c *ops.Context) error {
	a, b := j.random(c, j.dtype, j.shape...), j.random(c, j.dtype, j.shape[1], j.shape[1])
	j.infer = true
	j.step = func(t *autograd.Tape) ([]*tensor.Tensor, error) {
		// Marking them as changed keeps a back end from reusing packed copies, as for weights.
		kernel.Handle(a).Buffer.Touch()
		kernel.Handle(b).Buffer.Touch()
		return []*tensor.Tensor{t.MatMul(t.Input(a), t.Input(b))}, nil
	}
	j.check = func() error {
		return j.agree("the product's row sums", func(c *ops.Context) (got, want *tensor.Tensor) {
			rowSums := func(x *tensor.Tensor) *tensor.Tensor { return ops.Sum(c, ops.Cast(c, x, tensor.Float32), 1) }
			return rowSums(j.results[0]), rowSums(ops.Mul(c, a, rowSums(b)))
		})
	}
	return nil
}
