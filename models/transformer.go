package models

import (
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/tensor"
)

// This file has what the transformers share. Their layers start as zeros, since drawing
// a hundred million values that a checkpoint then replaces would be most of a program's start.

func zeros(shape ...int) *autograd.Param {
	return autograd.NewParam(tensor.Zeros(tensor.Float32, shape...))
}

func linear(in, out int, bias bool) *nn.Linear {
	l := &nn.Linear{Weight: zeros(out, in)}
	if bias {
		l.Bias = zeros(out)
	}
	return l
}

func embedding(rows, features int) *nn.Embedding { return &nn.Embedding{Weight: zeros(rows, features)} }

// started gives a new model its starting values, unless it is to stay blank.
func started[M any](model M, blank bool) M {
	if !blank {
		nn.Init(model, rand.Uint64())
	}
	return model
}

// deviation is that of a transformer's starting weights.
const deviation = 0.02

// initNormal draws the weights of linear layers and embeddings, and clears the biases.
func initNormal(model any, rng *rand.Rand) {
	for _, part := range nn.Find[any](model) {
		switch part := part.(type) {
		case *nn.Linear:
			nn.Normal(part.Weight, rng, 0, deviation)
			nn.Constant(part.Bias, 0)
		case *nn.Embedding:
			nn.Normal(part.Weight, rng, 0, deviation)
		case *nn.LoRA:
			part.Init(rng)
		}
	}
}

// replaceHead makes a layer a new one with the same inputs, on the host.
func replaceHead(head **nn.Linear, classes int) *nn.Linear {
	*head = nn.NewLinear((*head).Weight.Value().Dim(1), classes)
	return *head
}

// require panics with a [*tensor.Error] unless a configuration or an input is ok.
func require(ok bool, format string, args ...any) {
	if !ok {
		panic(&tensor.Error{Err: fmt.Errorf("%s: %w", fmt.Sprintf(format, args...), tensor.ErrInvalid)})
	}
}

func requireSizes(width, heads int, others ...int) {
	require(heads > 0 && width > 0 && width%heads == 0, "the width, %d, must be a positive multiple of the number of heads, %d", width, heads)
	for _, size := range others {
		require(0 < size && size <= math.MaxInt32, "a size in the configuration is %d", size)
	}
}

// activation returns the function that transformers has under a name.
func activation(name string) nn.Func {
	f := map[string]nn.Func{
		"gelu": (*autograd.Tape).GELU, "gelu_new": (*autograd.Tape).GELUTanh, "gelu_pytorch_tanh": (*autograd.Tape).GELUTanh,
		"relu": (*autograd.Tape).ReLU, "silu": (*autograd.Tape).SiLU, "swish": (*autograd.Tape).SiLU,
	}[name]
	require(f != nil, "the activation %q is not supported", name)
	return f
}

// splitHeads views [batch, length, heads·features] as [batch, heads, length, features].
func splitHeads(t *autograd.Tape, x *tensor.Tensor, heads int) *tensor.Tensor {
	return t.Transpose(t.Reshape(x, x.Dim(0), x.Dim(1), heads, x.Dim(2)/heads), 1, 2)
}

func joinHeads(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	return t.Flatten(t.Transpose(x, 1, 2), 2)
}

// dropping returns the settings with which attention drops weights as d would.
func dropping(t *autograd.Tape, d *nn.Dropout) autograd.AttentionConfig {
	t.Ops().DependOn(&d.Mode, &d.P, &d.Generator)
	if d.Mode == nn.AlwaysTrain || d.Mode == nn.FollowTape && t.Training() {
		return autograd.AttentionConfig{Dropout: d.P, Generator: d.Generator}
	}
	return autograd.AttentionConfig{}
}

// SelfAttention is the attention of BERT and ViT, without its output's projection.
type SelfAttention struct {
	Query, Key, Value *nn.Linear
	Dropout           *nn.Dropout
	Heads             int
}

func newSelfAttention(width, heads int, bias bool, dropout float64) *SelfAttention {
	return &SelfAttention{linear(width, width, bias), linear(width, width, bias), linear(width, width, bias), nn.NewDropout(dropout), heads}
}

// Forward maps [batch, length, width] to the same. Blocked and bias, which may be nil, are
// those of [autograd.AttentionConfig].
func (a *SelfAttention) Forward(t *autograd.Tape, x, blocked, bias *tensor.Tensor) *tensor.Tensor {
	project := func(l *nn.Linear) *tensor.Tensor { return splitHeads(t, l.Forward(t, x), a.Heads) }
	cfg := dropping(t, a.Dropout)
	cfg.Blocked, cfg.Bias = blocked, bias
	return joinHeads(t, t.Attention(project(a.Query), project(a.Key), project(a.Value), cfg))
}

// through applies each of n layers in turn, and frees each one's result after the next.
func through(t *autograd.Tape, x *tensor.Tensor, n int, layer func(i int, x *tensor.Tensor) *tensor.Tensor) *tensor.Tensor {
	layers := make([]nn.Module, n)
	for i := range layers {
		layers[i] = nn.Func(func(_ *autograd.Tape, x *tensor.Tensor) *tensor.Tensor { return layer(i, x) })
	}
	return chain(t, x, layers...)
}

// places returns first, first + 1, … for ids [batch, length], as [1, length].
func places(t *autograd.Tape, ids *tensor.Tensor, first, limit int) *tensor.Tensor {
	require(ids != nil && ids.Rank() == 2, "the tokens must have the shape [batch, length]")
	require(ids.Dim(1) <= limit, "there are %d tokens, and the model takes at most %d", ids.Dim(1), limit)
	return t.Unsqueeze(t.Arange(tensor.Int64, float64(first), float64(first+ids.Dim(1)), 1), 0)
}
