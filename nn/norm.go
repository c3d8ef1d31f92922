package nn

import (
	"math"
	"math/rand/v2"
	"slices"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// A GroupNormOption is [WithEps], [WithoutAffine] or [WithoutBias].
type GroupNormOption interface{ applyNorm(*normSettings) }

// An InstanceNormOption is [WithEps], [WithAffine], [WithoutAffine], [WithoutBias] or [WithRunningStats].
type InstanceNormOption interface{ applyInstanceNorm(*normSettings) }

// A LayerNormOption is [WithEps], [WithShape], [WithoutAffine] or [WithoutBias].
type LayerNormOption interface{ applyLayerNorm(*normSettings) }

type normSettings struct {
	shape                   []int
	eps, momentum           float64
	affine, noBias, running bool
}

type shapeOption []int

// WithShape normalises over several last axes, of these sizes, in place of the
// constructor's one.
func WithShape(shape ...int) LayerNormOption { return shapeOption(slices.Clone(shape)) }

type withAffine struct{}

// WithAffine gives an InstanceNorm the learnt scale γ and shift β that the
// other normalising layers have by default.
func WithAffine() InstanceNormOption { return withAffine{} }

func (o EpsOption) applyNorm(s *normSettings)  { s.eps = float64(o) }
func (AffineOption) applyNorm(s *normSettings) { s.affine = false }
func (BiasOption) applyNorm(s *normSettings)   { s.noBias = true }

func (withAffine) applyInstanceNorm(s *normSettings)     { s.affine = true }
func (o EpsOption) applyInstanceNorm(s *normSettings)    { o.applyNorm(s) }
func (o AffineOption) applyInstanceNorm(s *normSettings) { o.applyNorm(s) }
func (o BiasOption) applyInstanceNorm(s *normSettings)   { o.applyNorm(s) }

func (o shapeOption) applyLayerNorm(s *normSettings)  { s.shape = o }
func (o EpsOption) applyLayerNorm(s *normSettings)    { o.applyNorm(s) }
func (o AffineOption) applyLayerNorm(s *normSettings) { o.applyNorm(s) }
func (o BiasOption) applyLayerNorm(s *normSettings)   { o.applyNorm(s) }

// norm is what the layers that normalise each sample by itself share.
type norm struct {
	layer
	Weight, Bias *autograd.Param // γ and β; nil when left out
	Eps          float64
	shape        []int
}

func buildNorm[Option any](n *norm, constructor string, s normSettings, opts []Option, apply func(Option, *normSettings)) normSettings {
	defaultEps := s.eps
	for _, opt := range kernel.Options(opts) {
		apply(opt, &s)
	}
	require(len(s.shape) > 0 && slices.Min(s.shape) > 0, constructor, "the sizes %v must be positive", s.shape)
	require(s.eps >= 0 || s.eps == defaultEps, constructor, "eps %g is negative", s.eps)
	if n.Eps, n.shape = s.eps, s.shape; s.affine {
		n.Weight = newParam(s.shape...)
	}
	if s.affine && !s.noBias {
		n.Bias = newParam(s.shape...)
	}
	n.Init(nil)
	return s
}

// Init sets γ to 1 and β to 0.
func (n *norm) Init(*rand.Rand) {
	Constant(n.Weight, 1)
	Constant(n.Bias, 0)
}

// firstAxis returns the axis from which x has the layer's shape.
func (n *norm) firstAxis(x *tensor.Tensor) int {
	exec.Alive(x)
	from := x.Rank() - len(n.shape)
	if from < 0 || !slices.Equal(kernel.Shape(x)[from:], n.shape) {
		kernel.Failf("the input has shape %v, which does not end in the layer's %v", x.Shape(), n.shape)
	}
	return from
}

const anySize = -1

// expectChannels fails unless x is [batch, channels, …], of at least that rank.
func expectChannels(x *tensor.Tensor, rank, channels int) {
	switch exec.Alive(x); {
	case x.Rank() < rank:
		kernel.Failf("the input has shape %v, want [batch, channels, …] of rank %d or more", x.Shape(), rank)
	case channels != anySize && x.Dim(1) != channels:
		kernel.Failf("the input, of shape %v, has %d channels, but the layer has %d", x.Shape(), x.Dim(1), channels)
	}
}

// LayerNorm normalises over the last axis of […, features]:
//
//	y = Weight·(x − mean)/√(variance + Eps) + Bias
//
// Like [RMSNorm] and [GroupNorm] it has the fields Weight, Bias
// and Eps, keeps no running statistics, and does the same in every mode.
type LayerNorm struct{ norm }

// NewLayerNorm returns a LayerNorm layer.
func NewLayerNorm(features int, opts ...LayerNormOption) *LayerNorm {
	n := new(LayerNorm)
	buildNorm(&n.norm, "NewLayerNorm", normSettings{shape: []int{features}, eps: 1e-5, affine: true}, opts, LayerNormOption.applyLayerNorm)
	return n
}

// Forward applies the layer.
func (n *LayerNorm) Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	return n.run(t, "LayerNorm", func() *tensor.Tensor {
		return t.LayerNorm(x, n.firstAxis(x), t.Param(n.Weight), t.Param(n.Bias), n.Eps)
	})
}

// RMSNorm is LayerNorm with no centring and no bias: y = Weight·x/√(mean(x²) + Eps).
// A negative Eps, the default, stands for the spacing of float32 at 1, or of
// float64 for such an input.
type RMSNorm struct{ norm }

// NewRMSNorm returns an RMSNorm layer.
func NewRMSNorm(features int, opts ...LayerNormOption) *RMSNorm {
	n := new(RMSNorm)
	buildNorm(&n.norm, "NewRMSNorm", normSettings{shape: []int{features}, eps: math.Inf(-1), affine: true, noBias: true}, opts, LayerNormOption.applyLayerNorm)
	return n
}

// Forward applies the layer.
func (n *RMSNorm) Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	return n.run(t, "RMSNorm", func() *tensor.Tensor {
		from, eps := n.firstAxis(x), n.Eps
		switch {
		case !(eps < 0):
		case x.DType() == tensor.Float64:
			eps = 0x1p-52
		default:
			eps = 0x1p-23
		}
		return t.RMSNorm(x, from, t.Param(n.Weight), eps)
	})
}

// GroupNorm normalises each group of channels in each sample of
// [batch, channels, …], and scales and shifts each channel.
type GroupNorm struct {
	norm
	groups int
}

// NewGroupNorm returns a GroupNorm layer.
func NewGroupNorm(groups, channels int, opts ...GroupNormOption) *GroupNorm {
	require(groups > 0 && channels%groups == 0, "NewGroupNorm", "%d channels do not split into %d groups", channels, groups)
	n := &GroupNorm{groups: groups}
	buildNorm(&n.norm, "NewGroupNorm", normSettings{shape: []int{channels}, eps: 1e-5, affine: true}, opts, GroupNormOption.applyNorm)
	return n
}

// Forward applies the layer.
func (n *GroupNorm) Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	return n.run(t, "GroupNorm", func() *tensor.Tensor {
		expectChannels(x, 2, n.shape[0])
		return t.GroupNorm(x, n.groups, t.Param(n.Weight), t.Param(n.Bias), n.Eps)
	})
}
