package autograd

import (
	"errors"
	"fmt"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/tensor"
)

// WithCutCheck fails the first operation that takes as a constant a value which
// has a gradient, so that the gradient would stop there in silence. That happens
// to a value that comes back through a tensor's Retain or through package ops, to
// one of another tape that is still running, and to a result of Backward, since
// those have no gradients of their own. Where the cut is meant, pass the value
// through [Tape.Detach]. The check is for debugging.
func WithCutCheck() Option { return func(s *settings) { s.checkCuts = true } }

// ErrCut is the cause of the failure that [WithCutCheck] asks for.
var ErrCut = errors.New("a gradient is cut")

// How a value loses its gradient, where package ops does not say.
const (
	viaRetain   = "through Retain"
	viaBackward = "from Backward"
)

// descend notes, for the check, that x's value comes from this tape's record.
func (t *Tape) descend(x *tensor.Tensor, via string) *tensor.Tensor {
	if t.checkCuts {
		kernel.Handle(x).Lineage = &store.Lineage{Over: t.over, Via: via}
	}
	return x
}

// checkCut fails if x, which op takes as a constant, had a gradient once.
func (t *Tape) checkCut(op string, x *tensor.Tensor) {
	if x == nil || !t.recording || !x.DType().IsFloat() || t.source(x) != nil {
		return
	}
	h, via := kernel.Handle(x), ""
	if n, ok := h.Node.(*node); ok && !n.tape.over.Load() {
		via = fmt.Sprintf("from %s on another tape", n.op)
	} else if h.Lineage != nil && !h.Lineage.Over.Load() {
		via = h.Lineage.Via
	}
	if via != "" {
		panic(&tensor.Error{Op: op, Shapes: [][]int{x.Shape()},
			Err: fmt.Errorf("%w: this input came %s, and counts as a constant; if that is meant, pass it through Detach", ErrCut, via)})
	}
}
