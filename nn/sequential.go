package nn

import (
	"slices"

	"github.com/spoolml/spool/autograd"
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
	// Each enclosing Sequential does this again, so it leaves what lies deep to Params. It leaves
	// the parameters too, since a name tells an optimizer that its model's walk reaches one.
	rename(slices.DeleteFunc((&walker{limit: 32}).list(s), func(p part) bool { return p.layer() == nil }))
	return s
}

// Forward applies the layers.
func (s *Sequential) Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	return observed(t, &s.Layers, chain(t, x, s.Layers))
}

// chain applies the last layer, or the last two if they fuse, to the result of the
// others. Its scope frees that result as soon as it has been used.
func chain(t *autograd.Tape, x *tensor.Tensor, layers []Module) *tensor.Tensor {
	if len(layers) == 0 {
		return x
	}
	return t.Scope(func() *tensor.Tensor {
		last := len(layers) - 1
		if last > 0 && fuses(t, layers[last-1], layers[last]) {
			return layers[last-1].(*BatchNorm).forward(t, chain(t, x, layers[:last-1]), nil, layers[last])
		}
		return observed(t, &layers[last], forward(t, "a layer of a Sequential", layers[last], chain(t, x, layers[:last])))
	})
}

// fuses reports whether a layer is a BatchNorm that can take the next as its activation.
func fuses(t *autograd.Tape, first, next Module) bool {
	bn, _ := first.(*BatchNorm)
	if bn == nil || bn.Activation != nil {
		return false
	}
	_, ok := fusable(next)
	return ok && !observes(t, bn) && !observes(t, next)
}

// Flatten merges every axis after the first, in row-major order.
type Flatten struct{ layer }

// NewFlatten returns a Flatten layer.
func NewFlatten() *Flatten { return new(Flatten) }

// Forward applies the layer.
func (f *Flatten) Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	return f.run(t, "Flatten", func() *tensor.Tensor { return t.Flatten(x, 1) })
}
