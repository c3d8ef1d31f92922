package main

import (
	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/tensor"
)

// These are ordinary networks, written as a user would. Each has its twin in torch_networks.py.

var seq = nn.NewSequential

func conv(in, out, k, stride, groups int) nn.Module {
	return nn.NewConv2d(in, out, k, nn.WithStride(stride), nn.WithPadding(k/2), nn.WithGroups(groups), nn.WithoutBias())
}

type residual struct{ Body nn.Module }

func (r *residual) Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	return t.Add(x, r.Body.Forward(t, x))
}

type excite struct{ Gate nn.Module }

func (e *excite) Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	return t.Mul(x, e.Gate.Forward(t, t.Reshape(t.Mean(x, 2, 3), x.Dim(0), x.Dim(1), 1, 1)))
}

// inverted builds MobileNetV2 or EfficientNet-B0 from rows of expansion, channels, repeats, stride, kernel.
func inverted(rows [][5]int, act func() nn.Module, excited bool) nn.Module {
	unit := func(in, out, k, s, g int) nn.Module { return seq(conv(in, out, k, s, g), nn.NewBatchNorm(out), act()) }
	layers, in := []nn.Module{unit(3, 32, 3, 2, 1)}, 32
	for _, r := range rows {
		for i, stride := 0, r[3]; i < r[2]; i, stride = i+1, 1 {
			var body []nn.Module
			mid := in * r[0]
			if r[0] != 1 {
				body = append(body, unit(in, mid, 1, 1, 1))
			}
			body = append(body, unit(mid, mid, r[4], stride, mid))
			if excited {
				body = append(body, &excite{seq(nn.NewConv2d(mid, in/4, 1), act(), nn.NewConv2d(in/4, mid, 1), nn.NewSigmoid())})
			}
			var block nn.Module = seq(append(body, conv(mid, r[1], 1, 1, 1), nn.NewBatchNorm(r[1]))...)
			if stride == 1 && in == r[1] {
				block = &residual{block}
			}
			layers, in = append(layers, block), r[1]
		}
	}
	return seq(append(layers, unit(in, 1280, 1, 1, 1), nn.NewGlobalAvgPool(), nn.NewLinear(1280, 1000))...)
}

type denseLayer struct{ Body nn.Module }

func (d *denseLayer) Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	return t.Concat(1, x, d.Body.Forward(t, x))
}

func densenet() nn.Module {
	unit := func(in, out, k int) nn.Module { return seq(nn.NewBatchNorm(in), nn.NewReLU(), conv(in, out, k, 1, 1)) }
	c := 64
	layers := []nn.Module{conv(3, c, 7, 2, 1), nn.NewBatchNorm(c), nn.NewReLU(), nn.NewMaxPool2d(3, nn.WithStride(2), nn.WithPadding(1))}
	for i, n := range []int{6, 12, 24, 16} {
		for range n {
			layers, c = append(layers, &denseLayer{seq(unit(c, 128, 1), unit(128, 32, 3))}), c+32
		}
		if i < 3 {
			layers, c = append(layers, unit(c, c/2, 1), nn.NewAvgPool2d(2)), c/2
		}
	}
	return seq(append(layers, nn.NewBatchNorm(c), nn.NewReLU(), nn.NewGlobalAvgPool(), nn.NewLinear(c, 1000))...)
}

type level struct{ Inner, Merge nn.Module }

func (l *level) Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	return l.Merge.Forward(t, t.Concat(1, x, l.Inner.Forward(t, x)))
}

func unet() nn.Module {
	double := func(in, out int) nn.Module {
		return seq(conv(in, out, 3, 1, 1), nn.NewBatchNorm(out), nn.NewReLU(), conv(out, out, 3, 1, 1), nn.NewBatchNorm(out), nn.NewReLU())
	}
	var inner nn.Module = nn.NewIdentity()
	for c := 256; c >= 32; c /= 2 {
		inner = &level{seq(nn.NewMaxPool2d(2), double(c, 2*c), inner, nn.NewUpsample(2, autograd.Linear)), double(3*c, c)}
	}
	return seq(double(3, 32), inner, nn.NewConv2d(32, 21, 1))
}

func permute(axes ...int) nn.Module {
	return nn.Func(func(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor { return t.Permute(x, axes...) })
}

type gain struct{ Gamma *autograd.Param }

func (g *gain) Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	return t.Mul(x, t.Param(g.Gamma))
}

func convnext() nn.Module {
	norm := func(c int) nn.Module { return seq(permute(0, 2, 3, 1), nn.NewLayerNorm(c), permute(0, 3, 1, 2)) }
	layers := []nn.Module{nn.NewConv2d(3, 96, 4, nn.WithStride(4)), norm(96)}
	for i, n := range []int{3, 3, 9, 3} {
		c := 96 << i
		for range n {
			layers = append(layers, &residual{seq(nn.NewConv2d(c, c, 7, nn.WithPadding(3), nn.WithGroups(c)), permute(0, 2, 3, 1),
				nn.NewLayerNorm(c), nn.NewLinear(c, 4*c), nn.NewGELU(), nn.NewLinear(4*c, c),
				&gain{autograd.NewParam(tensor.Full(tensor.Float32, 1e-6, c))}, permute(0, 3, 1, 2))})
		}
		if i < 3 {
			layers = append(layers, norm(c), nn.NewConv2d(c, 2*c, 2, nn.WithStride(2)))
		}
	}
	return seq(append(layers, nn.NewGlobalAvgPool(), nn.NewLayerNorm(768), nn.NewLinear(768, 1000))...)
}

func blocks(n, width int, causal bool) nn.Module {
	attend := nn.Func(func(t *autograd.Tape, qkv *tensor.Tensor) *tensor.Tensor {
		b, l := qkv.Dim(0), qkv.Dim(1)
		p := t.Chunk(qkv, 3, 2)
		for i := range p {
			p[i] = t.Transpose(t.Reshape(p[i], b, l, width/64, 64), 1, 2)
		}
		return t.Reshape(t.Transpose(t.Attention(p[0], p[1], p[2], autograd.AttentionConfig{Causal: causal}), 1, 2), b, l, width)
	})
	var layers []nn.Module
	for range n {
		layers = append(layers,
			&residual{seq(nn.NewLayerNorm(width), nn.NewLinear(width, 3*width), attend, nn.NewLinear(width, width))},
			&residual{seq(nn.NewLayerNorm(width), nn.NewLinear(width, 4*width), nn.NewGELU(), nn.NewLinear(4*width, width))})
	}
	return seq(append(layers, nn.NewLayerNorm(width))...)
}

type positions struct{ Table *autograd.Param }

func (p *positions) Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	return t.Add(x, t.Param(p.Table))
}

func position(length, width int) nn.Module {
	return &positions{autograd.NewParam(tensor.Full(tensor.Float32, 0, length, width))}
}

var (
	tokens = nn.Func(func(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor { return t.Transpose(t.Flatten(x, 2), 1, 2) })
	pooled = nn.Func(func(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor { return t.Mean(x, 1) })
	rows   = nn.Func(func(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor { return t.Reshape(x, -1, x.Dim(-1)) })
)

func mobilenet() nn.Module {
	rows := [][5]int{{1, 16, 1, 1, 3}, {6, 24, 2, 2, 3}, {6, 32, 3, 2, 3}, {6, 64, 4, 2, 3}, {6, 96, 3, 1, 3}, {6, 160, 3, 2, 3}, {6, 320, 1, 1, 3}}
	return inverted(rows, func() nn.Module { return nn.NewClampedReLU(6) }, false)
}

func efficientnet() nn.Module {
	rows := [][5]int{{1, 16, 1, 1, 3}, {6, 24, 2, 2, 3}, {6, 40, 2, 2, 5}, {6, 80, 3, 2, 3}, {6, 112, 3, 1, 5}, {6, 192, 4, 2, 5}, {6, 320, 1, 1, 3}}
	return inverted(rows, func() nn.Module { return nn.NewSiLU() }, true)
}

func vit() nn.Module {
	return seq(nn.NewConv2d(3, 384, 16, nn.WithStride(16)), tokens, position(196, 384), blocks(12, 384, false), pooled, nn.NewLinear(384, 1000))
}

func gpt(layers, length, vocabulary int) func() nn.Module {
	return func() nn.Module {
		width := 64 * layers
		return seq(nn.NewEmbedding(vocabulary, width), position(length, width), blocks(layers, width, true), rows,
			nn.NewLinear(width, vocabulary, nn.WithoutBias()))
	}
}

func lstm() nn.Module {
	return seq(nn.NewEmbedding(1024, 256), nn.NewLSTM(256, 512, nn.WithLayers(2)), rows, nn.NewLinear(512, 1024))
}

func mlp() nn.Module {
	return seq(nn.NewLinear(64, 256), nn.NewBatchNorm(256), nn.NewReLU(), nn.NewLinear(256, 256), nn.NewBatchNorm(256), nn.NewReLU(), nn.NewLinear(256, 2))
}
