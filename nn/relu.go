package nn

import (
	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// ReLU is max(x, 0).
type ReLU struct{ layer }

// NewReLU returns a ReLU layer.
func NewReLU() *ReLU { return new(ReLU) }

// Forward applies the layer.
func (r *ReLU) Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	return r.run(t, "ReLU", func() *tensor.Tensor { return t.ReLU(x) })
}

// LeakyReLU is x where that is positive, and Slope·x elsewhere.
type LeakyReLU struct {
	layer
	Slope float64
}

// NewLeakyReLU returns a LeakyReLU layer. PyTorch's default slope is 0.01.
func NewLeakyReLU(slope float64) *LeakyReLU { return &LeakyReLU{Slope: slope} }

// Forward applies the layer.
func (r *LeakyReLU) Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	return r.run(t, "LeakyReLU", func() *tensor.Tensor { return t.LeakyReLU(x, r.Slope) })
}

// ClampedReLU is min(max(x, 0), Ceiling).
type ClampedReLU struct {
	layer
	Ceiling float64
}

// NewClampedReLU returns a ClampedReLU layer. A ceiling of 6 is PyTorch's ReLU6.
func NewClampedReLU(ceiling float64) *ClampedReLU { return &ClampedReLU{Ceiling: ceiling} }

// Forward applies the layer.
func (r *ClampedReLU) Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	return r.run(t, "ClampedReLU", func() *tensor.Tensor { return t.Rectify(x, ops.ClampedReLU(r.Ceiling)) })
}

// fusable returns m as an activation that a kernel can apply, if it is one.
// It goes by exact type, since a struct that embeds a ReLU may override Forward.
func fusable(m Module) (r ops.Rectifier, ok bool) {
	if isNil(m) {
		return r, false
	}
	switch m := m.(type) {
	case *ReLU:
		return ops.ReLU(), true
	case *LeakyReLU:
		return ops.LeakyReLU(m.Slope), true
	case *ClampedReLU:
		return ops.ClampedReLU(m.Ceiling), true
	}
	return r, false
}
