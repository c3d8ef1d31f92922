package nn

import (
	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/tensor"
)

// Recompute runs a module under the tape's Recompute, so that its activations are
// computed again in the backward pass and not stored. It adds nothing to the names
// of the module's parameters, so checkpoints load with or without it.
type Recompute struct {
	Module Module `spool:",inline"`
}

// NewRecompute returns a Recompute of m.
func NewRecompute(m Module) *Recompute {
	require(m != nil, "NewRecompute", "the module is nil")
	return &Recompute{m}
}

// Forward applies the module.
func (r *Recompute) Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	return observed(t, &r.Module, t.Recompute(func(xs ...*tensor.Tensor) *tensor.Tensor {
		return forward(t, "the module of a Recompute", r.Module, xs[0])
	}, x))
}
