package nn

import (
	"math/rand/v2"
	"slices"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// A ConvOption is [WithStride], [WithPadding], [WithSamePadding], [WithBorder],
// [WithDilation], [WithGroups], [WithKernel] or [WithoutBias].
type ConvOption interface{ applyConv(*convSettings) }

// A ConvTransposeOption is [WithStride], [WithPadding], [WithOutputPadding],
// [WithDilation], [WithGroups], [WithKernel] or [WithoutBias].
type ConvTransposeOption interface{ applyConvTranspose(*convSettings) }

type convSettings struct {
	window
	outputPadding []int
	groups        int
	noBias, same  bool
	border        autograd.Border
}

type (
	convOption          func(*convSettings)
	convTransposeOption func(*convSettings)
)

func (f convOption) applyConv(s *convSettings)     { f(s) }
func (o WindowOption) applyConv(s *convSettings)   { o.set(&s.window) }
func (o DilationOption) applyConv(s *convSettings) { s.dilation = o }
func (o GroupsOption) applyConv(s *convSettings)   { s.groups = int(o) }
func (BiasOption) applyConv(s *convSettings)       { s.noBias = true }

func (f convTransposeOption) applyConvTranspose(s *convSettings) { f(s) }
func (o WindowOption) applyConvTranspose(s *convSettings)        { o.applyConv(s) }
func (o DilationOption) applyConvTranspose(s *convSettings)      { o.applyConv(s) }
func (o GroupsOption) applyConvTranspose(s *convSettings)        { o.applyConv(s) }
func (o BiasOption) applyConvTranspose(s *convSettings)          { o.applyConv(s) }

// A GroupsOption fits convolution, plain or transposed.
type GroupsOption int

// WithGroups splits the channels into groups that are convolved apart. As many
// groups as channels is a depthwise convolution.
func WithGroups(groups int) GroupsOption { return GroupsOption(groups) }

// WithSamePadding pads so that the output has the input's size, which needs a
// stride of 1. Where that takes an odd total, the far end gets the extra one.
func WithSamePadding() ConvOption { return convOption(func(s *convSettings) { s.same = true }) }

// WithBorder pads with the input's own elements in place of zeros.
func WithBorder(border autograd.Border) ConvOption {
	return convOption(func(s *convSettings) { s.border = border })
}

// WithOutputPadding lengthens a transposed convolution's output at the far end,
// to choose among the sizes that a stride maps to one.
func WithOutputPadding(padding ...int) ConvTransposeOption {
	return convTransposeOption(func(s *convSettings) { s.outputPadding = slices.Clone(padding) })
}

// conv is what the convolution layers share.
type conv struct {
	layer
	Weight *autograd.Param // stored channels-last
	Bias   *autograd.Param // [out], or nil

	kind       string
	transposed bool
	config     ops.ConvConfig
	border     autograd.Border
	widths     []int // of the padding that the kernels cannot add themselves
}

func (c *conv) build(kind string, axes, in, out, size int, opts []ConvOption) {
	s := convSettings{window: window{size: []int{size}}, groups: 1}
	for _, opt := range kernel.Options(opts) {
		opt.applyConv(&s)
	}
	constructor := "New" + kind
	s.resolve(constructor, axes, []int{1})
	require(in > 0 && out > 0 && s.groups > 0 && in%s.groups == 0 && out%s.groups == 0, constructor,
		"%d and %d channels do not split into %d groups", in, out, s.groups)
	require(!s.same || slices.Max(s.stride) == 1, constructor, "same padding needs a stride of 1, not %v", s.stride)
	require(!s.same || slices.Max(s.padding) == 0, constructor, "same padding and padding %v are both given", s.padding)
	require(s.border <= autograd.Circular, constructor, "border %d is not Reflect, Replicate or Circular", s.border)
	c.kind, c.border, c.widths = kind, s.border, s.splitPadding()
	c.config = ops.ConvConfig{Stride: s.stride, Padding: s.padding, Dilation: s.dilation, Groups: s.groups}
	if !s.noBias {
		c.Bias = newParam(out)
	}
	if c.transposed {
		c.config.OutputPadding = perAxis(constructor, "output padding", s.outputPadding, axes, 0)
		for axis, extra := range c.config.OutputPadding {
			require(extra < max(s.stride[axis], s.dilation[axis]), constructor, "output padding %v must be less than the stride or the dilation", s.outputPadding)
		}
		in, out = out, in
	}
	c.Weight = newConvWeight(out, in/s.groups, s.size)
	c.Init(unseeded())
}

func (c *conv) buildTransposed(kind string, axes, in, out, size int, opts []ConvTransposeOption) {
	c.transposed = true
	c.build(kind, axes, in, out, size, []ConvOption{convOption(func(s *convSettings) {
		for _, opt := range kernel.Options(opts) {
			opt.applyConvTranspose(s)
		}
	})})
}

// splitPadding leaves in s.padding the zeros that are alike at both ends, and
// returns the rest as widths for Pad, or nil if there is none.
func (s *convSettings) splitPadding() (widths []int) {
	for axis, before := range slices.Backward(s.padding) {
		after := before
		if s.same {
			total := s.dilation[axis] * (s.size[axis] - 1)
			before, after = total/2, total-total/2
		}
		if s.padding[axis] = before; s.border != 0 {
			s.padding[axis] = 0
		}
		widths = append(widths, before-s.padding[axis], after-s.padding[axis])
	}
	if slices.Max(widths) == 0 {
		return nil
	}
	return widths
}

// newConvWeight lays a weight out as the kernels read it.
func newConvWeight(outer, inner int, kernel []int) *autograd.Param {
	stored := tensor.Zeros(tensor.Float32, slices.Concat([]int{outer}, kernel, []int{inner})...)
	return autograd.NewParam(stored.Permute([]int{0, -1, 1, 2, 3}[:stored.Rank()]...))
}

// Init draws the weight and the bias evenly from ±1/√(elements in Weight[0]).
func (c *conv) Init(rng *rand.Rand) { initAffine(rng, FanIn.of(c.Weight), c.Weight, c.Bias) }

// Forward applies the layer to [batch, in, spatial…].
func (c *conv) Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	return c.run(t, c.kind, func() *tensor.Tensor {
		expectSpatial(x, len(c.config.Stride))
		switch {
		case c.transposed:
			return t.ConvTranspose(x, t.Param(c.Weight), t.Param(c.Bias), c.config)
		case c.widths == nil:
		case c.border == 0:
			x = t.Pad(x, 0, c.widths...)
		default:
			x = t.PadBorder(x, c.border, c.widths...)
		}
		return t.Conv(x, t.Param(c.Weight), t.Param(c.Bias), c.config)
	})
}

// Conv1d is [Conv2d] for sequences, [batch, in, length].
type Conv1d struct{ conv }

// NewConv1d returns a convolution from in channels to out.
func NewConv1d(in, out, kernel int, opts ...ConvOption) *Conv1d {
	c := new(Conv1d)
	c.build("Conv1d", 1, in, out, kernel, opts)
	return c
}

// Conv2d convolves images, [batch, in, height, width]. Its fields are Weight,
// [out, in/groups, kernel height, kernel width], and Bias, [out] or nil.
type Conv2d struct{ conv }

// NewConv2d returns a convolution from in channels to out, with a square kernel.
func NewConv2d(in, out, kernel int, opts ...ConvOption) *Conv2d {
	c := new(Conv2d)
	c.build("Conv2d", 2, in, out, kernel, opts)
	return c
}

// Conv3d is [Conv2d] for volumes, [batch, in, depth, height, width].
type Conv3d struct{ conv }

// NewConv3d returns a convolution from in channels to out, with a cubic kernel.
func NewConv3d(in, out, kernel int, opts ...ConvOption) *Conv3d {
	c := new(Conv3d)
	c.build("Conv3d", 3, in, out, kernel, opts)
	return c
}

// ConvTranspose1d is [ConvTranspose2d] for sequences, [batch, in, length].
type ConvTranspose1d struct{ conv }

// NewConvTranspose1d returns a transposed convolution from in channels to out.
func NewConvTranspose1d(in, out, kernel int, opts ...ConvTransposeOption) *ConvTranspose1d {
	c := new(ConvTranspose1d)
	c.buildTransposed("ConvTranspose1d", 1, in, out, kernel, opts)
	return c
}

// ConvTranspose2d enlarges images, [batch, in, height, width]: an axis of n grows to
//
//	(n−1)·stride − 2·padding + dilation·(kernel−1) + outputPadding + 1
//
// Its fields are Weight, [in, out/groups, kernel height, kernel width], and Bias,
// [out] or nil.
type ConvTranspose2d struct{ conv }

// NewConvTranspose2d returns a transposed convolution from in channels to out,
// with a square kernel.
func NewConvTranspose2d(in, out, kernel int, opts ...ConvTransposeOption) *ConvTranspose2d {
	c := new(ConvTranspose2d)
	c.buildTransposed("ConvTranspose2d", 2, in, out, kernel, opts)
	return c
}

// ConvTranspose3d is [ConvTranspose2d] for volumes, [batch, in, depth, height, width].
type ConvTranspose3d struct{ conv }

// NewConvTranspose3d returns a transposed convolution from in channels to out,
// with a cubic kernel.
func NewConvTranspose3d(in, out, kernel int, opts ...ConvTransposeOption) *ConvTranspose3d {
	c := new(ConvTranspose3d)
	c.buildTransposed("ConvTranspose3d", 3, in, out, kernel, opts)
	return c
}
