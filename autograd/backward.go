package autograd

import (
	"slices"

	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// A BackwardOption changes what Backward does.
type BackwardOption func(*backward)

// WithParams asks for the gradients of these parameters only, besides those of
// watched tensors. What leads to no other is not computed.
func WithParams(params []*Param) BackwardOption {
	return func(b *backward) {
		b.only = make(map[*Param]bool, len(params))
		for _, p := range params {
			b.only[p] = true
		}
	}
}

// WithOutputGrad starts from dy, shaped like the result, in place of 1. The
// result then need not be a scalar.
func WithOutputGrad(dy *tensor.Tensor) BackwardOption { return func(b *backward) { b.seed = dy } }

// WithRetainedGraph keeps what was saved, for another Backward through it.
func WithRetainedGraph() BackwardOption { return func(b *backward) { b.retain = true } }

// WithExchange passes the parameters' gradients through e.
func WithExchange(e Exchange) BackwardOption { return func(b *backward) { b.exchange = e } }

// An Exchange rewrites gradients while Backward is still running, as data
// parallel training does to average them.
type Exchange interface {
	// Ready is called as soon as p's gradient is complete. It is laid out like
	// p, and stays valid until Wait returns; tensors made here do not.
	Ready(t *Tape, p *Param, grad *tensor.Tensor)
	// Wait is called last. When it returns, the writes to the gradients must
	// have been queued on the device.
	Wait(t *Tape)
}

type backward struct {
	only     map[*Param]bool
	seed     *tensor.Tensor
	retain   bool
	exchange Exchange
}

// Backward returns the gradients of a scalar loss for the parameters and
// watched tensors that it depends on. It frees what each operation saved as
// soon as it has been used, so a second pass through one is an error unless the
// first had [WithRetainedGraph].
func (t *Tape) Backward(loss *tensor.Tensor, opts ...BackwardOption) *Grads {
	var b backward
	for _, opt := range kernel.Options(opts) {
		opt(&b)
	}
	t.exec.Claim()
	root, seed := t.start(loss, b.seed)
	p, nodes := &pass{tape: t}, ancestry(0, root)
	precision, place := t.precision, t.exec.Place()
	outer := *place
	defer func() {
		t.recording, t.precision, t.lossScale = true, precision, nil
		for _, n := range nodes {
			n.drop()
		}
	}()
	t.recording, t.precision, place.Backward = false, 0, true

	var unscale *tensor.Tensor
	if precision == tensor.Float16 {
		seed, unscale = t.scaler.apply(t, seed)
	}
	for _, n := range nodes {
		n.asked = n.watched || n.param != nil && (b.only == nil || b.only[n.param])
		n.wanted = n.asked || slices.ContainsFunc(n.inputs, p.wants)
	}
	if root.wanted {
		p.accumulate(root, seed)
	}
	g := &Grads{tape: t}
	var scaled []*tensor.Tensor // by the loss scale
	for _, n := range slices.Backward(nodes) {
		if n.tally.empty() {
			continue
		}
		place.Layer = n.layer
		var final *tensor.Tensor
		if n.asked {
			final = t.descend(g.complete(n, b.exchange != nil), viaBackward)
			g.add(n, final)
		}
		switch {
		case final == nil:
		case b.exchange != nil && n.param != nil:
			// Processes may be at different loss scales.
			t.scaleAll([]*tensor.Tensor{final}, unscale)
			t.Scope(func() *tensor.Tensor { b.exchange.Ready(t, n.param, final); return nil })
		case unscale != nil:
			scaled = append(scaled, final)
		}
		if p.visit(n) && !b.retain {
			n.consume()
		}
	}
	place.Layer = outer.Layer
	t.scaleAll(scaled, unscale)
	if b.exchange != nil {
		b.exchange.Wait(t)
	}
	g.sort()
	if precision != 0 {
		g.guard = t.sumSquares(slices.Concat(g.grads, g.inputGrads))
	}
	if precision == tensor.Float16 {
		t.scaler.adapt(t, g.guard)
	}
	*place = outer
	t.exec.Yield()
	return g
}

// start checks Backward's arguments, and returns the first node and its gradient.
func (t *Tape) start(loss, seed *tensor.Tensor) (*node, *tensor.Tensor) {
	o := t.exec.Begin("Backward", loss)
	o.Optional(seed)
	root := t.source(loss)
	if t.checkCuts {
		t.checkCut("Backward", loss)
	}
	switch {
	case !t.recording:
		kernel.Failf("the tape is not recording: use Train, with WithEvalMode if need be")
	case root == nil:
		kernel.Failf("the loss depends on no trainable parameter and no watched tensor")
	case t.precision == tensor.Float16 && t.scaler == nil:
		kernel.Failf("float16 gradients underflow without loss scaling: add WithLossScaler, or use bfloat16")
	case seed != nil:
		exec.Expect("the output gradient", seed, seed.DType(), root.shape...)
	case loss.Len() != 1:
		kernel.Failf("the loss has %d elements: reduce it to one, or give WithOutputGrad", loss.Len())
	default:
		seed = o.Fill(o.Like(loss, loss.DType()), 1)
	}
	return root, o.End(seed)
}

// finish returns n's complete gradient as a tensor of the tape's, laid out like
// n's own and shared with no other, since Grads changes them in place.
func (t *Tape) finish(n *node) *tensor.Tensor {
	if n.inputs == nil && writable(n.grad) && n.order.Matches(n.shape, kernel.Strides(n.grad)) {
		return t.exec.Alias(n.grad)
	}
	o := t.exec.Begin("Accumulate", n.grad)
	return o.End(o.Copy(o.New(n.dtype, n.order, n.shape...), n.grad))
}
