package autograd

import (
	"slices"

	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// An Op is an operation with an adjoint of your own, for [Tape.Custom]. Nothing
// is recorded while its functions run, and what they make is freed after them.
// Both run at the tape's precision. [CheckGrad] tests the adjoint.
type Op struct {
	Name string
	// Forward returns the result, and the tensors that Pullback will need.
	Forward func(t *Tape, inputs []*tensor.Tensor) (y *tensor.Tensor, saved []*tensor.Tensor)
	// Pullback returns a gradient for each input, of that input's shape, or nil
	// for one that has none. It must not change dy.
	Pullback func(t *Tape, dy *tensor.Tensor, saved []*tensor.Tensor) []*tensor.Tensor
	// Differentiable declares that Pullback computes with the tape's methods alone,
	// and that every float tensor in saved is an input or the result. [Tape.Grad]
	// then records Pullback. Otherwise Grad refuses the operation.
	Differentiable bool
}

// A MultiOp is an [Op] with several results. Its Pullback gets zeros for a result
// that was not used, and nil for one that is nil or holds no floats.
type MultiOp struct {
	Name           string
	Forward        func(t *Tape, inputs []*tensor.Tensor) (ys, saved []*tensor.Tensor)
	Pullback       func(t *Tape, dys, saved []*tensor.Tensor) []*tensor.Tensor
	Differentiable bool
}

// Custom runs op on the inputs, any of which may be nil, and records it.
func (t *Tape) Custom(op Op, inputs ...*tensor.Tensor) *tensor.Tensor {
	multi := MultiOp{Name: op.Name, Differentiable: op.Differentiable}
	if op.Forward != nil && op.Pullback != nil {
		multi.Forward = func(t *Tape, inputs []*tensor.Tensor) (_, _ []*tensor.Tensor) {
			y, saved := op.Forward(t, inputs)
			exec.Alive(y)
			return list(y), saved
		}
		multi.Pullback = func(t *Tape, dys, saved []*tensor.Tensor) []*tensor.Tensor { return op.Pullback(t, dys[0], saved) }
	}
	return t.MultiCustom(multi, inputs...)[0]
}

// MultiCustom is Custom for an operation with several results.
func (t *Tape) MultiCustom(op MultiOp, inputs ...*tensor.Tensor) []*tensor.Tensor {
	if op.Forward == nil || op.Pullback == nil {
		kernel.Failf("custom operation %q needs both Forward and Pullback", op.Name)
	}
	return t.MultiScope(func() []*tensor.Tensor {
		var inner, saved []*tensor.Tensor
		t.NoGrad(func() *tensor.Tensor {
			inner, saved = op.Forward(t, inputs)
			return nil
		})
		ys := make([]*tensor.Tensor, len(inner))
		for i, y := range inner {
			if y != nil {
				// To a tracer the result is what Forward computed, if it saw that.
				ys[i] = t.exec.Alias(y)
				t.report(call("Custom", op.Name, y), ys[i], inputs...)
			}
		}
		if n := t.multiNode(op.Name, ys, inputs...); n != nil {
			t.setPullback(n, op, inputs, inner, ys, saved)
		}
		return ys
	})
}

// setPullback completes the node of a custom operation, whose results ys were made
// from those that Forward returned, inner.
func (t *Tape) setPullback(n *node, op MultiOp, inputs, inner, ys, saved []*tensor.Tensor) {
	kept, stray := make([]*tensor.Tensor, len(saved)), -1
	for i, x := range saved {
		switch result := slices.Index(inner, x); {
		case x == nil || !x.DType().IsFloat() || slices.Contains(inputs, x):
		case result >= 0:
			x = ys[result]
		default:
			stray = i
		}
		kept[i] = n.save(x)
	}
	results, precision := t.sources(ys), t.precision
	n.pull = func(s *step) {
		switch {
		case t.recording && !op.Differentiable:
			kernel.Failf("the gradient of %s cannot be differentiated: set its Differentiable, or call Grad under NoGrad", op.Name)
		case t.recording && stray >= 0:
			kernel.Failf("%s saved tensor %d, which is neither an input nor a result, so its part in a second derivative is unknown: compute it in Pullback", op.Name, stray+1)
		}
		dys := slices.Clone(s.dys)
		for i, result := range results {
			if result != nil && dys[i] == nil {
				dys[i] = t.Zeros(result.dtype, result.shape...)
			}
		}
		t.precision = precision // a pass turns it off, and restores it on a failure
		var grads []*tensor.Tensor
		t.exec.Lend(func() { grads = op.Pullback(t, dys, kept) })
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
}
