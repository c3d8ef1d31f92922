package nn

import (
	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// A TransformerOption is [WithDropout] (0.1 by default), [WithActivation],
// [WithNormFirst], [WithCausalMask], [WithEps] or [WithoutBias].
type TransformerOption interface{ applyTransformer(*transformerSettings) }

type transformerSettings struct {
	attentionSettings
	activation Module
	normFirst  bool
	norm       []LayerNormOption
	linear     []LinearOption
}

type normFirst struct{}

// WithNormFirst normalises each sub-layer's input, and not the sum after it.
func WithNormFirst() TransformerOption { return normFirst{} }

func (normFirst) applyTransformer(s *transformerSettings)           { s.normFirst = true }
func (o ActivationOption) applyTransformer(s *transformerSettings)  { s.activation = o.module }
func (o DropoutRateOption) applyTransformer(s *transformerSettings) { s.dropout = float64(o) }
func (CausalOption) applyTransformer(s *transformerSettings)        { s.causal = true }
func (o EpsOption) applyTransformer(s *transformerSettings)         { s.norm = append(s.norm, o) }

func (o BiasOption) applyTransformer(s *transformerSettings) {
	s.noBias, s.norm, s.linear = true, append(s.norm, o), append(s.linear, o)
}

// transformer is what the two transformer layers share.
type transformer struct {
	layer
	SelfAttn         *MultiheadAttention
	Linear1, Linear2 *Linear
	Norm1, Norm2     *LayerNorm
	Activation       Module
	Dropout          *Dropout // after the activation, and after each sub-layer
	normFirst        bool
}

func (l *transformer) build(constructor string, features, heads, hidden int, opts []TransformerOption) transformerSettings {
	s := transformerSettings{attentionSettings: attentionSettings{key: features, value: features, dropout: 0.1}, activation: NewReLU()}
	for _, opt := range kernel.Options(opts) {
		opt.applyTransformer(&s)
	}
	require(s.activation != nil, constructor, "the activation is nil")
	l.SelfAttn = s.build(constructor, features, heads)
	l.Linear1, l.Linear2 = NewLinear(features, hidden, s.linear...), NewLinear(hidden, features, s.linear...)
	l.Norm1, l.Norm2 = NewLayerNorm(features, s.norm...), NewLayerNorm(features, s.norm...)
	l.Activation, l.Dropout, l.normFirst = s.activation, NewDropout(s.dropout), s.normFirst
	return s
}

// sublayer returns norm(x + f(x)), or x + f(norm(x)).
func (l *transformer) sublayer(t *autograd.Tape, x *tensor.Tensor, norm *LayerNorm, f func(*tensor.Tensor) *tensor.Tensor) *tensor.Tensor {
	return t.Scope(func() *tensor.Tensor {
		if l.normFirst {
			return t.Add(x, l.Dropout.Forward(t, f(norm.Forward(t, x))))
		}
		return norm.Forward(t, t.Add(x, l.Dropout.Forward(t, f(x))))
	})
}

func (l *transformer) attendSelf(t *autograd.Tape, x *tensor.Tensor, mask Mask) *tensor.Tensor {
	return l.sublayer(t, x, l.Norm1, func(x *tensor.Tensor) *tensor.Tensor { return l.SelfAttn.Attend(t, x, x, x, mask) })
}

func (l *transformer) feedForward(t *autograd.Tape, x *tensor.Tensor, norm *LayerNorm) *tensor.Tensor {
	return l.sublayer(t, x, norm, func(x *tensor.Tensor) *tensor.Tensor {
		return l.Linear2.Forward(t, l.Dropout.Forward(t, forward(t, "the activation", l.Activation, l.Linear1.Forward(t, x))))
	})
}

// TransformerEncoderLayer is self-attention and then a two-layer perceptron, each
// with a residual connection and a LayerNorm, on [batch, length, features]. With
// [WithCausalMask] and [WithNormFirst] it is the block of a GPT. Its fields are
// SelfAttn, Linear1, Linear2, Norm1, Norm2, Activation and Dropout.
type TransformerEncoderLayer struct{ transformer }

// NewTransformerEncoderLayer returns a layer whose perceptron has so many hidden units.
func NewTransformerEncoderLayer(features, heads, hidden int, opts ...TransformerOption) *TransformerEncoderLayer {
	l := new(TransformerEncoderLayer)
	l.build("NewTransformerEncoderLayer", features, heads, hidden, opts)
	return l
}

// Forward is Encode with no mask.
func (l *TransformerEncoderLayer) Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	return l.Encode(t, x, Mask{})
}

// Encode applies the layer.
func (l *TransformerEncoderLayer) Encode(t *autograd.Tape, x *tensor.Tensor, mask Mask) *tensor.Tensor {
	return l.run(t, "TransformerEncoderLayer", func() *tensor.Tensor { return l.feedForward(t, l.attendSelf(t, x, mask), l.Norm2) })
}

// TransformerDecoderLayer is [TransformerEncoderLayer] with attention to another
// sequence, the memory, between its two steps.
type TransformerDecoderLayer struct {
	transformer
	MultiheadAttn *MultiheadAttention // to the memory; never causal
	Norm3         *LayerNorm
}

// NewTransformerDecoderLayer returns a layer whose perceptron has so many hidden units.
func NewTransformerDecoderLayer(features, heads, hidden int, opts ...TransformerOption) *TransformerDecoderLayer {
	const constructor = "NewTransformerDecoderLayer"
	l := new(TransformerDecoderLayer)
	s := l.build(constructor, features, heads, hidden, opts)
	s.causal = false
	l.MultiheadAttn, l.Norm3 = s.build(constructor, features, heads), NewLayerNorm(features, s.norm...)
	return l
}

// Decode applies the layer to x, with a mask for each of its two attentions.
func (l *TransformerDecoderLayer) Decode(t *autograd.Tape, x, memory *tensor.Tensor, mask, memoryMask Mask) *tensor.Tensor {
	return l.run(t, "TransformerDecoderLayer", func() *tensor.Tensor {
		x := l.sublayer(t, l.attendSelf(t, x, mask), l.Norm2, func(x *tensor.Tensor) *tensor.Tensor {
			return l.MultiheadAttn.Attend(t, x, memory, memory, memoryMask)
		})
		return l.feedForward(t, x, l.Norm3)
	})
}
