package nn

import (
	"math/rand/v2"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// Dropout, when active, zeroes each element with probability P and divides the
// others by 1−P. Otherwise it does nothing.
type Dropout struct {
	layer
	P    float64
	Mode Mode
	// Generator draws the masks. Init seeds it, and checkpoints can save it.
	Generator *ops.Generator
}

// A DropoutOption is [WithMode].
type DropoutOption interface{ applyDropout(*Dropout) }

func (o ModeOption) applyDropout(d *Dropout) { d.Mode = Mode(o) }

// NewDropout returns a Dropout layer.
func NewDropout(p float64, opts ...DropoutOption) *Dropout {
	require(0 <= p && p <= 1, "NewDropout", "probability %g is not between 0 and 1", p)
	d := &Dropout{P: p, Generator: ops.NewGenerator(rand.Uint64())}
	for _, opt := range kernel.Options(opts) {
		opt.applyDropout(d)
	}
	return d
}

func (d *Dropout) active(t *autograd.Tape) bool {
	t.Ops().DependOn(&d.Mode, &d.P, &d.Generator)
	return d.P != 0 && d.Mode.training(t)
}

// Forward applies the layer.
func (d *Dropout) Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	if !d.active(t) {
		return observed(t, &d.layer, x)
	}
	return d.run(t, "Dropout", func() *tensor.Tensor { return t.Dropout(d.Generator, x, d.P) })
}

// Dropout2d is Dropout for whole channels of [batch, channels, spatial…], with
// any number of spatial axes.
type Dropout2d Dropout

// NewDropout2d returns a Dropout2d layer.
func NewDropout2d(p float64, opts ...DropoutOption) *Dropout2d {
	return (*Dropout2d)(NewDropout(p, opts...))
}

// Forward applies the layer.
func (d *Dropout2d) Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	if !(*Dropout)(d).active(t) {
		return observed(t, &d.layer, x)
	}
	return d.run(t, "Dropout2d", func() *tensor.Tensor {
		expectChannels(x, 3, anySize)
		channels := (exec.All &^ 0b11).Kept(x.Shape())
		return t.Mul(x, t.Dropout(d.Generator, t.Ones(x.DType(), channels...), d.P))
	})
}
