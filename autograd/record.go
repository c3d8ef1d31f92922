package autograd

import (
	"cmp"
	"slices"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/internal/trace"
	"github.com/spoolml/spool/tensor"
)

// A node is the tape's record of one tensor that a gradient flows through.
type node struct {
	tape      *Tape
	place     int // in the order of making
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
	// part, for a slice, takes it from its input.
	part func(*tensor.Tensor) *tensor.Tensor
	// region, if set, must be computed again before there is a pull.
	region *region

	param    *Param
	watched  bool
	consumed bool

	listed bool // by ancestry
	tally       // of Backward
}

func (n *node) fits(dtype tensor.DType, shape []int) bool {
	return n.dtype == dtype && slices.Equal(n.shape, shape)
}

// claim sends x's gradient to n, unless that is nil, and returns x.
func (n *node) claim(x *tensor.Tensor) *tensor.Tensor {
	if n != nil {
		kernel.Handle(x).Node = n
	}
	return x
}

// Leaf reports whether the gradient ends at n, so that its tensor may be overwritten.
func (n *node) Leaf() bool { return n.inputs == nil }

type saved struct {
	x       *tensor.Tensor
	version uint64
	from    *node // for an adjoint that is itself recorded
}

// save returns x, which may be nil, as a tensor that lasts until n is consumed.
func (n *node) save(x *tensor.Tensor) *tensor.Tensor {
	if x == nil {
		return nil
	}
	from, _ := kernel.Handle(x).Node.(*node)
	x = x.Retain()
	if n.saved == nil {
		n.saved = make([]saved, 0, len(n.inputs))
	}
	n.saved = append(n.saved, saved{x, kernel.Handle(x).Buffer.Version(), from})
	return x
}

// empty releases n's adjoint and what it needs.
func (n *node) empty() {
	for _, s := range n.saved {
		s.x.Release()
	}
	if n.free != nil {
		n.free()
	}
	n.free, n.pull, n.region = nil, nil, nil
}

// consume releases everything that n holds, for good.
func (n *node) consume() {
	n.drop()
	n.empty()
	n.saved, n.consumed = nil, !n.Leaf()
}

// retain is Retain for a tensor, or nil, that keeps its place on the tape.
func (t *Tape) retain(x *tensor.Tensor) *tensor.Tensor {
	if x == nil {
		return nil
	}
	y := x.Retain()
	kernel.Handle(y).Node = kernel.Handle(x).Node
	return y
}

// source returns the node that x's gradient goes to, or nil if it needs none.
func (t *Tape) source(x *tensor.Tensor) *node {
	if !t.recording {
		return nil
	}
	return t.origin(x)
}

// origin is source, whether or not the tape is recording now.
func (t *Tape) origin(x *tensor.Tensor) *node {
	if x == nil {
		return nil
	}
	switch n := kernel.Handle(x).Node.(type) {
	case *node:
		if n.tape == t {
			return n
		}
	case store.Untracked:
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
	n := t.push(&node{op: op, shape: kernel.Shape(y), dtype: y.DType(), order: kernel.Order(y)})
	n.claim(t.descend(y, viaRetain))
	return n
}

func (t *Tape) push(n *node) *node {
	t.exec.Claim()
	n.tape, n.layer, n.place = t, t.exec.Place().Layer, t.made
	t.nodes, t.made = append(t.nodes, n), t.made+1
	t.exec.Yield()
	return n
}

func (t *Tape) sources(xs []*tensor.Tensor) []*node {
	nodes := make([]*node, len(xs))
	for i, x := range xs {
		nodes[i] = t.source(x)
	}
	return nodes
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
	n.inputs = t.sources(inputs)
	return n
}

// multiNode is node for several results, any of which may be nil, and reports
// nothing to a tracer. The node's step has their gradients as dys.
func (t *Tape) multiNode(op string, ys []*tensor.Tensor, inputs ...*tensor.Tensor) (n *node) {
	count := len(ys)
	for i, y := range ys {
		if y == nil || !y.DType().IsFloat() || !t.takes(op, y, inputs) {
			continue
		}
		if n == nil {
			n = t.push(&node{op: op, inputs: t.sources(inputs)})
		}
		result := t.attach(op, y)
		result.inputs = []*node{n}
		result.pull = func(s *step) {
			a := s.pass.at(s.inputs[0])
			if a.results == nil {
				a.results = make([]*tensor.Tensor, count)
			}
			a.results[i] = t.retain(s.dy)
		}
	}
	return n
}

// An edge is one input of an operation, with the function from the result's
// gradient to its own. That may be in the broadcast shape and in any float
// type. The tensors in needs are saved only if the input needs a gradient.
type edge struct {
	input *tensor.Tensor
	needs [2]*tensor.Tensor
	pull  any // the function that grad, grad1 or grad2 took; wrapping it would allocate
}

func (e *edge) gradient(t *Tape, dy *tensor.Tensor) *tensor.Tensor {
	switch f := e.pull.(type) {
	case func(t *Tape, dy *tensor.Tensor) *tensor.Tensor:
		return f(t, dy)
	case func(t *Tape, dy, a *tensor.Tensor) *tensor.Tensor:
		return f(t, dy, e.needs[0])
	}
	return e.pull.(func(t *Tape, dy, a, b *tensor.Tensor) *tensor.Tensor)(t, dy, e.needs[0], e.needs[1])
}

func constant(x *tensor.Tensor) edge { return edge{input: x} }

func grad(x *tensor.Tensor, f func(t *Tape, dy *tensor.Tensor) *tensor.Tensor) edge {
	return edge{input: x, pull: f}
}

func grad1(x *tensor.Tensor, f func(t *Tape, dy, a *tensor.Tensor) *tensor.Tensor, a *tensor.Tensor) edge {
	return edge{x, [2]*tensor.Tensor{a}, f}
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
				s.send(i, e.gradient(t, s.dy))
			}
		}
	}
	return y
}
