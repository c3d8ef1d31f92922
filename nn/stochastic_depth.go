package nn

import (
	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/tensor"
)

// StochasticDepth is Dropout for whole samples of [batch, …]. At the end of a residual
// branch, it makes each sample skip that block with probability P.
type StochasticDepth Dropout

// NewStochasticDepth returns a StochasticDepth layer.
func NewStochasticDepth(p float64, opts ...DropoutOption) *StochasticDepth {
	return (*StochasticDepth)(NewDropout(p, opts...))
}

// Forward applies the layer.
func (d *StochasticDepth) Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	if !(*Dropout)(d).active(t) {
		return observed(t, &d.layer, x)
	}
	return d.run(t, "StochasticDepth", func() *tensor.Tensor {
		exec.Alive(x)
		samples := (exec.All &^ 1).Kept(x.Shape())
		return t.Mul(x, t.Dropout(d.Generator, t.Ones(x.DType(), samples...), d.P))
	})
}
