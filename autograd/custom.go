package autograd

import (
	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// An Op is an operation with an adjoint of your own, for [Tape.Custom]. Nothing
// is recorded while its functions run, and what they make is freed after them.
// Both run at the tape's precision.
type Op struct {
	Name string
	// Forward returns the result, and the tensors that Pullback will need.
	Forward func(t *Tape, inputs []*tensor.Tensor) (y *tensor.Tensor, saved []*tensor.Tensor)
	// Pullback returns a gradient for each input, of that input's shape, or nil
	// for one that has none. It must not change dy.
	Pullback func(t *Tape, dy *tensor.Tensor, saved []*tensor.Tensor) []*tensor.Tensor
}

// Custom runs op on the inputs, any of which may be nil, and records it.
func (t *Tape) Custom(op Op, inputs ...*tensor.Tensor) *tensor.Tensor {
	if op.Forward == nil || op.Pullback == nil {
		kernel.Failf("custom operation %q needs both Forward and Pullback", op.Name)
	}
	return t.Scope(func() *tensor.Tensor {
		var saved []*tensor.Tensor
		inner := t.NoGrad(func() (y *tensor.Tensor) {
			y, saved = op.Forward(t, inputs)
			return y
		})
		y := t.exec.Alias(inner)
		if !y.DType().IsFloat() {
			inputs = nil
		}
		// To a tracer the result is what Forward computed, if it saw that.
		n := t.node(call("Custom", op.Name, inner), y, inputs...)
		if n == nil {
			return y
		}
		kept := make([]*tensor.Tensor, len(saved))
		for i, x := range saved {
			kept[i] = n.save(x)
		}
		n.op = op.Name
		precision := t.precision
		n.pull = func(s *step) {
			t.precision = precision // Backward turns it off, and restores it on a failure
			var grads []*tensor.Tensor
			t.exec.Lend(func() { grads = op.Pullback(t, s.dy, kept) })
			t.precision = 0
			if len(grads) != len(s.inputs) {
				kernel.Failf("the pullback of %s returned %d gradients for %d inputs", op.Name, len(grads), len(s.inputs))
			}
			for i, g := range grads {
				if g != nil && s.wants(i) {
					exec.Expect("a gradient from "+op.Name, g, g.DType(), s.inputs[i].shape...)
					t.exec.Begin(op.Name, g).End()
					s.send(i, g)
				}
			}
		}
		return y
	})
}
