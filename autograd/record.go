package autograd

import (
	"cmp"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/internal/trace"
	"github.com/spoolml/spool/tensor"
)

// A node is the tape's record of one tensor that a gradient flows through.
type node struct {
	tape      *Tape
	place     int // among the tape's nodes
	op, layer string
	shape     []int
	dtype     tensor.DType
	order     layout.Order

	inputs []*node     // nil where an input needs no gradient
	pull   func(*step) // sends the inputs their gradients; nil for a leaf
	saved  []saved
	free   func() // releases what pull holds besides saved
	// pairs says that pull takes a second gradient and adds it at no cost.
	pairs bool
	// parts, for a slice, are the views that lead to it from its input.
	parts []func(*tensor.Tensor) *tensor.Tensor

	param    *Param
	watched  bool
	consumed bool

	// During Backward:
	listed, wanted bool
	grad, second   *tensor.Tensor
}

// Leaf reports whether the gradient ends at n, so that its tensor may be overwritten.
func (n *node) Leaf() bool { return n.inputs == nil }

type saved struct {
	x       *tensor.Tensor
	version uint64
}

// save returns x, which may be nil, as a tensor that lasts until n is consumed.
func (n *node) save(x *tensor.Tensor) *tensor.Tensor {
	if x == nil {
		return nil
	}
	x = x.Retain()
	n.saved = append(n.saved, saved{x, kernel.Handle(x).Buffer.Version()})
	return x
}

func (n *node) dropGrad() {
	n.grad.Release()
	n.second.Release()
	n.grad, n.second = nil, nil
}

// consume releases everything that n holds.
func (n *node) consume() {
	n.dropGrad()
	for _, s := range n.saved {
		s.x.Release()
	}
	if n.free != nil {
		n.free()
	}
	n.consumed = n.consumed || n.pull != nil
	n.saved, n.free, n.pull = nil, nil, nil
}

// source returns the node that x's gradient goes to, or nil if it needs none.
func (t *Tape) source(x *tensor.Tensor) *node {
	if x == nil || !t.recording {
		return nil
	}
	switch n := kernel.Handle(x).Node.(type) {
	case *node:
		if n.tape == t {
			return n
		}
	case store.Bare:
		if p, ok := n.From.(*Param); ok && p.Trainable() {
			kernel.Failf("no gradient would reach %s through its Value: use the tape's Param, or Detach first", cmp.Or(p.Name(), "a parameter"))
		}
		if n.From == t.over {
			kernel.Failf("no gradient would flow through a tensor of shape %v from Keep: use Hold in place of Keep, or Detach first", x.Shape())
		}
	case store.OffTape:
		kernel.Failf("a view of shape %v was taken with a method of the tensor, so no gradient can flow through it: use the tape's method of that name, or Detach first", x.Shape())
	}
	return nil
}

// takes is tracks for the inputs from which op has just made y.
func (t *Tape) takes(op string, y *tensor.Tensor, inputs []*tensor.Tensor) bool {
	if h := kernel.Handle(y); h != nil && h.Lineage != nil {
		h.Lineage = nil
	}
	if t.checkCuts {
		for _, x := range inputs {
			t.checkCut(op, x)
		}
	}
	return t.tracks(inputs...)
}

// tracks reports whether any of xs needs a gradient.
func (t *Tape) tracks(xs ...*tensor.Tensor) bool {
	found := false
	for _, x := range xs {
		found = t.source(x) != nil || found
	}
	return found
}

func (t *Tape) attach(op string, y *tensor.Tensor) *node {
	n := &node{tape: t, op: op, layer: t.exec.Place().Layer, shape: kernel.Shape(y), dtype: y.DType(), order: kernel.Order(y)}
	kernel.Handle(t.descend(y, viaRetain)).Node = n
	t.exec.Claim()
	n.place, t.nodes = len(t.nodes), append(t.nodes, n)
	t.exec.Yield()
	return n
}

// An operation names a call and its arguments that are not tensors.
type operation struct {
	name string
	args []any
}

func call(name string, args ...any) operation { return operation{name, args} }

func (t *Tape) report(op operation, y *tensor.Tensor, inputs ...*tensor.Tensor) {
	if t.trace != nil {
		t.trace(trace.Call{Op: op.name, Args: op.args, Layer: t.exec.Place().Layer, Inputs: append([]*tensor.Tensor(nil), inputs...), Output: y})
	}
}

// node notes that op made y from the inputs. It returns nil if none of them
// needs a gradient, and otherwise a node whose pull the caller sets. This is for
// adjoints that share work between inputs; record serves the rest.
func (t *Tape) node(op operation, y *tensor.Tensor, inputs ...*tensor.Tensor) *node {
	t.report(op, y, inputs...)
	if !t.takes(op.name, y, inputs) {
		return nil
	}
	n := t.attach(op.name, y)
	n.inputs = make([]*node, len(inputs))
	for i, x := range inputs {
		n.inputs[i] = t.source(x)
	}
	return n
}

// An edge is one input of an operation, with the function from the result's
// gradient to its own. That may be in the broadcast shape and in any float
// type. The tensors in needs are saved only if the input needs a gradient.
type edge struct {
	input *tensor.Tensor
	needs [2]*tensor.Tensor
	pull  func(t *Tape, dy, a, b *tensor.Tensor) *tensor.Tensor
}

func constant(x *tensor.Tensor) edge { return edge{input: x} }

func grad(x *tensor.Tensor, f func(t *Tape, dy *tensor.Tensor) *tensor.Tensor) edge {
	return edge{input: x, pull: func(t *Tape, dy, _, _ *tensor.Tensor) *tensor.Tensor { return f(t, dy) }}
}

func grad1(x *tensor.Tensor, f func(t *Tape, dy, a *tensor.Tensor) *tensor.Tensor, a *tensor.Tensor) edge {
	return edge{x, [2]*tensor.Tensor{a}, func(t *Tape, dy, a, _ *tensor.Tensor) *tensor.Tensor { return f(t, dy, a) }}
}

func grad2(x *tensor.Tensor, f func(t *Tape, dy, a, b *tensor.Tensor) *tensor.Tensor, a, b *tensor.Tensor) edge {
	return edge{x, [2]*tensor.Tensor{a, b}, f}
}

func identity(_ *Tape, dy *tensor.Tensor) *tensor.Tensor { return dy }

// record notes that op made y, a tensor that no tape knows yet, and returns it.
func (t *Tape) record(op operation, y *tensor.Tensor, edges ...edge) *tensor.Tensor {
	var all, live [3]*tensor.Tensor
	for i, e := range edges {
		if all[i] = e.input; e.pull != nil && y.DType().IsFloat() {
			live[i] = e.input
		}
	}
	t.report(op, y, all[:len(edges)]...)
	if !t.takes(op.name, y, live[:]) {
		return y
	}
	n := t.attach(op.name, y)
	kept := make([]edge, 0, len(edges))
	for i, e := range edges {
		if from := t.source(live[i]); from != nil {
			n.inputs = append(n.inputs, from)
			kept = append(kept, edge{needs: [2]*tensor.Tensor{n.save(e.needs[0]), n.save(e.needs[1])}, pull: e.pull})
		}
	}
	n.pull = func(s *step) {
		for i, e := range kept {
			if s.wants(i) {
				s.send(i, e.pull(t, s.dy, e.needs[0], e.needs[1]))
			}
		}
	}
	return y
}
