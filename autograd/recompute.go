package autograd

import (
	"slices"

	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/tensor"
)

// Recompute returns f(xs...), and frees what f's operations saved for their
// gradients. It calls f again when those are needed, which trades time for memory;
// PyTorch calls this activation checkpointing.
//
// The gradients are the same as without it, those of the parameters and other
// tensors that f uses included. The second call draws the same random numbers, and
// finds buffers such as BatchNorm's statistics as the first did; what it writes to
// them is undone. It must make the same operations, and whatever else f does in Go
// happens twice. xs, and the other tensors that f uses from outside, last until the
// second call. Any of xs may be nil.
func (t *Tape) Recompute(f func(xs ...*tensor.Tensor) *tensor.Tensor, xs ...*tensor.Tensor) *tensor.Tensor {
	exec.Require("Recompute's function", f != nil)
	if !t.recording {
		return t.Scope(func() *tensor.Tensor { return f(xs...) })
	}
	o := t.exec.Begin("Recompute")
	o.Optional(xs...)
	r := &region{tape: t, f: f, settings: t.settings, layer: t.exec.Place().Layer, hooks: *t.exec.Hooks()}
	t.regions = append(t.regions, r)
	for _, x := range xs {
		r.xs = append(r.xs, t.retain(x))
	}
	o.End()

	start := len(t.nodes)
	y := t.Scope(func() (y *tensor.Tensor) {
		t.exec.Log(&r.journal, func() { y = f(slices.Clone(r.xs)...) })
		if y == nil {
			return nil
		}
		// It may be one of r.xs. A node of its own would add up its gradients in another way.
		return t.same(t.ops.Input(y), y)
	})
	r.nodes = operations(t.nodes[start:])
	for _, n := range r.nodes {
		if n.region != nil {
			n.region.release()
		}
		n.empty()
		n.region = r
	}
	if len(r.nodes) == 0 {
		r.release()
	}
	return y
}

// A region is a call of Recompute. Its nodes stay on the tape, but with no adjoint
// until a second call has made theirs again.
type region struct {
	tape     *Tape
	f        func(...*tensor.Tensor) *tensor.Tensor
	xs       []*tensor.Tensor
	settings settings
	layer    string
	hooks    exec.Hooks
	journal  exec.Journal
	nodes    []*node
}

func (r *region) release() {
	releaseAll(r.xs)
	r.journal.Release()
}

// operations returns the nodes that are not leaves. A parameter gets its leaf only once.
func operations(nodes []*node) []*node { return slices.DeleteFunc(slices.Clone(nodes), (*node).Leaf) }

var errOtherwise = store.Invalid("the function made other operations when it was called again: it must depend only on its arguments, the model and the tape")

// refill calls the function again, and moves each new node's adjoint to the old one.
func (r *region) refill() {
	t := r.tape
	if r.journal.Stale() {
		panic(&tensor.Error{Op: "Recompute", Err: errModified})
	}
	start, held, regions, mark := len(t.nodes), len(t.held), len(t.regions), t.exec.Mark()
	r.repeat()
	t.exec.ReleaseSince(mark)
	releaseAll(t.held[held:])
	again := operations(t.nodes[start:])
	if !slices.EqualFunc(again, r.nodes, (*node).repeats) {
		panic(&tensor.Error{Op: "Recompute", Err: errOtherwise})
	}
	old := make(map[*node]*node, len(again))
	for i, n := range r.nodes {
		old[again[i]] = n
		if n.region == r {
			n.adopt(again[i])
		}
		again[i].consume()
	}
	for _, inner := range t.regions[regions:] {
		for i, n := range inner.nodes {
			inner.nodes[i] = old[n]
		}
	}
	t.nodes, t.held = t.nodes[:start], t.held[:held]
	r.release()
}

func (r *region) repeat() {
	t, place := r.tape, r.tape.exec.Place()
	outer := *place
	defer func(s settings, hooks exec.Hooks) { t.settings, *t.exec.Hooks() = s, hooks }(t.settings, *t.exec.Hooks())
	t.settings, *t.exec.Hooks(), *place = r.settings, r.hooks, exec.Place{Layer: r.layer}
	t.exec.Repeat(&r.journal, func() {
		t.exec.Lend(func() { r.f(slices.Clone(r.xs)...) })
	})
	*place = outer
}

// repeats reports whether n is the same operation as first, with gradients for the same inputs.
func (n *node) repeats(first *node) bool {
	return n.op == first.op && n.fits(first.dtype, first.shape) && len(n.saved) == len(first.saved) &&
		slices.EqualFunc(n.inputs, first.inputs, func(a, b *node) bool { return (a == nil) == (b == nil) })
}

// adopt takes over the adjoint of a node that repeats n.
func (n *node) adopt(again *node) {
	for i, s := range again.saved {
		// Memory from outside the region must still be as the first call saw it.
		if kernel.Handle(s.x).Buffer != kernel.Handle(n.saved[i].x).Buffer {
			n.saved[i].version = s.version
		}
		n.saved[i].x = s.x
	}
	n.pull, n.free, n.region = again.pull, again.free, again.region
	again.saved, again.free = nil, nil
}
