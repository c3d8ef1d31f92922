package nn

import (
	"slices"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/tensor"
)

// Sequential runs its layers in order, and frees each one's input and
// temporaries as it goes. A BatchNorm and a ReLU (or LeakyReLU or ClampedReLU)
// after it run as one operation, though both keep their indices.
type Sequential struct {
	Layers []Module `spool:",inline"`
}

// NewSequential returns a chain of layers, whose names are their indices.
func NewSequential(layers ...Module) *Sequential {
	require(!slices.Contains(layers, nil), "NewSequential", "layer %d is nil", slices.Index(layers, nil))
	s := &Sequential{slices.Clone(layers)}
	// Each enclosing Sequential does this again, so it leaves what lies deep to Find.
	label((&walker{limit: 32}).list(s))
	return s
}

// Forward applies the layers.
func (s *Sequential) Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	c := (*exec.Context)(t.Ops())
	mark := c.Mark()
	for rest := s.Layers; len(rest) > 0; {
		x, rest = forwardFirst(t, x, rest)
		c.ReleaseSince(mark, x)
	}
	return observed(t, &s.Layers, x)
}

// forwardFirst applies the first layer, or the first two if they fuse.
func forwardFirst(t *autograd.Tape, x *tensor.Tensor, layers []Module) (*tensor.Tensor, []Module) {
	if bn, ok := layers[0].(*BatchNorm); ok && bn != nil && bn.Activation == nil && len(layers) > 1 {
		if _, ok := fusable(layers[1]); ok && !observes(t, bn) && !observes(t, layers[1]) {
			return bn.forward(t, x, nil, layers[1]), layers[2:]
		}
	}
	return observed(t, &layers[0], forward(t, "a layer of a Sequential", layers[0], x)), layers[1:]
}

// Flatten merges every axis after the first, in row-major order.
type Flatten struct{ layer }

// NewFlatten returns a Flatten layer.
func NewFlatten() *Flatten { return new(Flatten) }

// Forward applies the layer.
func (f *Flatten) Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	return f.run(t, "Flatten", func() *tensor.Tensor { return t.Flatten(x, 1) })
}
