package main

import (
	"math"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/tensor"
)

// These networks show whether the speed carries over: no kernel or pass was written for
// them. Each has its twin in torch_others.py.

type rootMeanSquare struct{ Weight *autograd.Param }

func newRootMeanSquare(width int) nn.Module {
	return &rootMeanSquare{autograd.NewParam(tensor.Full(tensor.Float32, 1, width))}
}

func (n *rootMeanSquare) Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	return t.Mul(t.Mul(x, t.Unsqueeze(t.Rsqrt(t.Shift(t.Mean(t.Square(x), -1), 1e-6)), -1)), t.Param(n.Weight))
}

// A rotaryAttention has four heads of queries for each of keys.
type rotaryAttention struct {
	Q, K, V, Out nn.Module
	Cos, Sin     *autograd.Param
}

const llamaHead = 128

func (a *rotaryAttention) Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	heads := func(project nn.Module) *tensor.Tensor {
		return t.Transpose(t.Reshape(project.Forward(t, x), x.Dim(0), x.Dim(1), -1, llamaHead), 1, 2)
	}
	rotate := func(h *tensor.Tensor) *tensor.Tensor {
		halves := t.Chunk(h, 2, -1)
		return t.Add(t.Mul(h, t.Param(a.Cos)), t.Mul(t.Concat(-1, t.Neg(halves[1]), halves[0]), t.Param(a.Sin)))
	}
	y := t.Attention(rotate(heads(a.Q)), rotate(heads(a.K)), heads(a.V), autograd.AttentionConfig{Causal: true})
	return a.Out.Forward(t, t.Flatten(t.Transpose(y, 1, 2), 2))
}

type gatedLinear struct{ Gate, Up, Down nn.Module }

func (g *gatedLinear) Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	return g.Down.Forward(t, t.Mul(t.SiLU(g.Gate.Forward(t, x)), g.Up.Forward(t, x)))
}

func llama() nn.Module {
	const width, hidden, length, vocabulary = 1024, 2816, 512, 8000
	linear := func(in, out int) nn.Module { return nn.NewLinear(in, out, nn.WithoutBias()) }
	table := func(f func(float64) float64) *autograd.Param {
		values := make([]float32, length*llamaHead)
		for i := range values {
			values[i] = float32(f(float64(i/llamaHead) * math.Pow(1e4, -float64(i%(llamaHead/2))/(llamaHead/2))))
		}
		return autograd.NewBuffer(tensor.FromSlice(values, length, llamaHead))
	}
	cos, sin, net := table(math.Cos), table(math.Sin), seq(nn.NewEmbedding(vocabulary, width))
	for range 4 {
		attend := &rotaryAttention{linear(width, width), linear(width, width/4), linear(width, width/4), linear(width, width), cos, sin}
		feed := &gatedLinear{linear(width, hidden), linear(width, hidden), linear(hidden, width)}
		net.Layers = append(net.Layers, &residual{seq(newRootMeanSquare(width), attend)}, &residual{seq(newRootMeanSquare(width), feed)})
	}
	return seq(net, newRootMeanSquare(width), rows, linear(width, vocabulary))
}

type shortcut struct{ Body, Skip nn.Module }

func (s *shortcut) Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	return t.ReLU(t.Add(s.Body.Forward(t, x), s.Skip.Forward(t, x)))
}

// resnext is ResNeXt-26, with 32 groups.
func resnext() nn.Module {
	unit := func(in, out, k, stride, groups int) nn.Module {
		return seq(conv(in, out, k, stride, groups), nn.NewBatchNorm(out))
	}
	in, layers := 64, []nn.Module{unit(3, 64, 7, 2, 1), nn.NewReLU(), nn.NewMaxPool2d(3, nn.WithStride(2), nn.WithPadding(1))}
	for i := range 8 {
		mid, stride, skip := 128<<(i/2), 1, nn.Module(nn.NewIdentity())
		if i%2 == 0 {
			stride = min(i+1, 2)
			skip = unit(in, 2*mid, 1, stride, 1)
		}
		body := seq(unit(in, mid, 1, 1, 1), nn.NewReLU(), unit(mid, mid, 3, stride, 32), nn.NewReLU(), unit(mid, 2*mid, 1, 1, 1))
		in, layers = 2*mid, append(layers, &shortcut{body, skip})
	}
	return seq(append(layers, nn.NewGlobalAvgPool(), nn.NewLinear(in, 1000))...)
}

type overPixels struct{ Layer nn.Module }

func (o *overPixels) Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	return t.Reshape(t.Transpose(o.Layer.Forward(t, tokens(t, x)), 1, 2), x.Shape()...)
}

// denoiser is shaped like the U-Net of a diffusion model, with attention at its narrowest.
func denoiser() nn.Module {
	wide := func(in, out, stride int) nn.Module {
		return nn.NewConv2d(in, out, 3, nn.WithStride(stride), nn.WithPadding(1))
	}
	block := func(c int) nn.Module {
		return &residual{seq(nn.NewGroupNorm(32, c), nn.NewSiLU(), wide(c, c, 1), nn.NewGroupNorm(32, c), nn.NewSiLU(), wide(c, c, 1))}
	}
	var inner nn.Module = &overPixels{nn.NewTransformerEncoderLayer(384, 8, 1536)}
	for _, c := range []int{192, 96} {
		below := seq(wide(c, 2*c, 2), block(2*c), inner, nn.NewUpsample(2, autograd.Nearest))
		inner = &level{below, seq(wide(3*c, c, 1), block(c))}
	}
	return seq(wide(3, 96, 1), inner, wide(96, 8, 1))
}

// A critic's Forward returns its loss in WGAN-GP, against a generator that stays as it is.
type critic struct{ Generator, Score nn.Module }

func wgan() nn.Module {
	strided := []nn.ConvOption{nn.WithStride(2), nn.WithPadding(1)}
	up := func(in, out int) nn.Module {
		return nn.NewConvTranspose2d(in, out, 4, nn.WithStride(2), nn.WithPadding(1))
	}
	generator := seq(nn.NewConvTranspose2d(64, 512, 4), nn.NewBatchNorm(512), nn.NewReLU())
	score := seq(nn.NewConv2d(3, 64, 4, strided...), nn.NewLeakyReLU(0.2))
	for c := 64; c < 512; c *= 2 {
		generator.Layers = append(generator.Layers, up(32768/c, 16384/c), nn.NewBatchNorm(16384/c), nn.NewReLU())
		score.Layers = append(score.Layers, nn.NewConv2d(c, 2*c, 4, strided...), nn.NewGroupNorm(1, 2*c), nn.NewLeakyReLU(0.2))
	}
	generator = seq(generator, up(64, 3), nn.NewTanh())
	for _, p := range nn.Params(generator) {
		p.SetFrozen(true)
	}
	return &critic{generator, seq(score, nn.NewConv2d(512, 1, 4))}
}

func (c *critic) Forward(t *autograd.Tape, images *tensor.Tensor) *tensor.Tensor {
	noise := t.Reshape(t.Select(t.Select(images, 1, 0), 1, 0), -1, 64, 1, 1)
	fake := c.Generator.Forward(t, noise)
	between := t.Watch(t.MulAdd(t.Sub(fake, images), t.Sigmoid(t.Slice(noise, 1, 0, 1, 1)), images))
	slope := t.Grad(t.Sum(c.Score.Forward(t, between)), between)[0]
	penalty := t.Mean(t.Square(t.Shift(t.Norm(slope, 1, 2, 3), -1)))
	return t.Add(t.Sub(t.Mean(c.Score.Forward(t, fake)), t.Mean(c.Score.Forward(t, images))), t.Scale(penalty, 10))
}

// deep is a transformer of 24 blocks, each of which is computed again or stored.
func deep(recompute bool) func() nn.Module {
	return func() nn.Module {
		net := seq(nn.NewEmbedding(256, 256))
		for range 24 {
			var block nn.Module = nn.NewTransformerEncoderLayer(256, 4, 1024, nn.WithNormFirst())
			if recompute {
				block = nn.NewRecompute(block)
			}
			net.Layers = append(net.Layers, block)
		}
		return seq(net, nn.NewLayerNorm(256), rows, nn.NewLinear(256, 256))
	}
}
