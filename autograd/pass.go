package autograd

import (
	"slices"

	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

// A pass carries gradients from results back to inputs, for Backward or for Grad.
// If the tape is recording meanwhile, those gradients have gradients of their own.
type pass struct {
	tape *Tape
	// tallies is nil for Backward, which uses those in the nodes. Grad has its own,
	// since it can be called from an adjoint.
	tallies map[*node]*tally
}

// A tally is what a pass has gathered for one node.
type tally struct {
	wanted bool // it leads to a gradient that was asked for
	asked  bool // its own was
	// second is a term that the node's adjoint will add, if it pairs.
	grad, second *tensor.Tensor
	terms        []addend         // the recorded tensors that grad is the sum of
	results      []*tensor.Tensor // in place of grad, for an operation with several
	lookups      []lookup         // sparse terms of a parameter's gradient
}

// An addend was added to a gradient: to all of it, or to the view that part takes.
type addend struct {
	from *node
	part func(*tensor.Tensor) *tensor.Tensor
}

// at returns n's tally, or nil if the pass does not reach n.
func (p *pass) at(n *node) *tally {
	if p.tallies == nil && n != nil {
		return &n.tally
	}
	return p.tallies[n]
}

func (p *pass) wants(n *node) bool {
	a := p.at(n)
	return a != nil && a.wanted
}

func (a *tally) empty() bool { return a.grad == nil && a.results == nil && a.lookups == nil }

func (a *tally) drop() {
	a.grad.Release()
	a.second.Release()
	releaseAll(a.results)
	releaseLookups(a.lookups)
	a.grad, a.second, a.terms, a.results, a.lookups = nil, nil, nil, nil, nil
}

func (a *tally) replace(g *tensor.Tensor) {
	old := a.grad
	a.grad = g.Retain()
	old.Release()
}

// ancestry returns the roots and the nodes that they depend on, from a place on, in
// the tape's order. A pass looks at no others, so it costs nothing for what else
// the tape holds.
func ancestry(first int, roots ...*node) []*node {
	nodes := make([]*node, 0, 8)
	list := func(some []*node) {
		for _, n := range some {
			if n != nil && !n.listed && n.place >= first {
				n.listed, nodes = true, append(nodes, n)
			}
		}
	}
	list(roots)
	for i := 0; i < len(nodes); i++ {
		list(nodes[i].inputs)
	}
	for _, n := range nodes {
		n.listed = false
	}
	slices.Reverse(nodes) // which is nearly the order
	slices.SortFunc(nodes, func(a, b *node) int { return a.place - b.place })
	return nodes
}

// A step is one node's turn in a pass.
type step struct {
	*node
	pass    *pass
	dy, dy2 *tensor.Tensor   // dy2 is nil unless the node pairs
	dys     []*tensor.Tensor // for several results; nil stands for zeros
}

// wants reports whether input i needs its gradient.
func (s *step) wants(i int) bool { return s.pass.wants(s.inputs[i]) }

// send adds to the gradient of input i, if it wants one.
func (s *step) send(i int, g *tensor.Tensor) {
	if s.wants(i) {
		s.pass.accumulate(s.inputs[i], g)
	}
}

// sendAll is send for each input, where nil stands for zeros.
func (s *step) sendAll(grads ...*tensor.Tensor) {
	for i, g := range grads {
		if g != nil {
			s.send(i, g)
		}
	}
}

// sendPart is the adjoint of a slice. It adds dy to that part of the input's gradient,
// in place, so that slicing a tensor into n pieces does not cost n passes over it.
func (s *step) sendPart() {
	n, part := s.inputs[0], s.part
	// A part of a part goes straight to the whole, so that x[i][j] in a loop does not
	// cost all of x[i] each time.
	for range layout.MaxRank {
		if n.part == nil || s.pass.at(n).asked {
			break
		}
		inner, outer := part, n.part
		n, part = n.inputs[0], func(x *tensor.Tensor) *tensor.Tensor { return inner(outer(x)) }
	}
	a := s.pass.at(n)
	o := s.tape.exec.Begin("Accumulate", s.dy)
	switch {
	case a.grad == nil:
		a.grad = o.Fill(o.New(n.dtype, n.order, n.shape...), 0).Retain()
	case !writable(a.grad):
		a.replace(o.Copy(o.New(n.dtype, n.order, n.shape...), a.grad))
	}
	dst := part(a.grad)
	o.Map(kernel.Map{Op: kernel.Add, Out: dst, A: dst, B: s.dy})
	kernel.Handle(dst).Buffer.Touch()
	s.pass.note(a, s.dy, part)
	o.End()
}

// sendScattered is the adjoint of a gather whose input has a gradient already. It adds dy at
// the indexed places, so that n lookups in a table do not cost n passes over it. It reports
// false, and does nothing, if that gradient cannot take the terms in place.
func (s *step) sendScattered(axis int, index *tensor.Tensor) bool {
	sum, along := s.pass.at(s.inputs[0]).grad, exec.Axes(1<<axis)
	if sum == nil || s.tape.recording || !writable(sum) || sum.DType() != kernel.Wide(sum.DType()) ||
		!slices.Equal(along.Dropped(kernel.Shape(sum)), along.Dropped(kernel.Shape(index))) {
		return false
	}
	o := s.tape.exec.Begin("Accumulate", s.dy)
	if index.Len() > 0 {
		o.Backend().ScatterAdd(sum, o.Cast(s.dy, sum.DType()), index, axis)
		kernel.Handle(sum).Buffer.Touch()
	}
	o.End()
	return true
}

// visit runs n's adjoint, if any input wants a gradient, and reports whether it did.
func (p *pass) visit(n *node) bool {
	t, a := p.tape, p.at(n)
	defer a.drop()
	if !slices.ContainsFunc(n.inputs, p.wants) {
		return false
	}
	if n.consumed {
		panic(&tensor.Error{Op: n.op, Err: errConsumed})
	}
	for n.region != nil {
		n.region.refill()
	}
	for _, s := range n.saved {
		if kernel.Handle(s.x).Buffer.Version() != s.version {
			panic(&tensor.Error{Op: n.op, Shapes: [][]int{s.x.Shape()}, Err: errModified})
		}
		if t.recording {
			s.from.claim(s.x)
		}
	}
	mark := t.exec.Mark()
	n.pull(&step{n, p, a.grad, a.second, a.results})
	t.exec.ReleaseSince(mark)
	for _, s := range n.saved {
		kernel.Handle(s.x).Node = nil
	}
	return true
}

// writable reports whether a gradient can be changed with nobody else seeing it.
func writable(g *tensor.Tensor) bool { return kernel.Handle(g).Buffer.Exclusive() && kernel.Dense(g) }

func (p *pass) accumulate(n *node, g *tensor.Tensor) {
	t, a := p.tape, p.at(n)
	p.note(a, g, nil)
	if a.grad == nil && n.fits(g.DType(), kernel.Shape(g)) {
		a.grad = g.Retain()
		return
	}
	o := t.exec.Begin("Accumulate", g)
	if g = o.SumTo(g, n.shape); g.DType() != n.dtype {
		g = o.Map(kernel.Map{Op: kernel.Copy, Out: o.Like(g, n.dtype), A: g, Implicit: true})
	}
	switch {
	case a.grad == nil:
		a.grad = g.Retain()
	case n.pairs && a.second == nil && !a.asked && !t.recording:
		a.second = g.Retain()
	case writable(a.grad):
		o.Map(kernel.Map{Op: kernel.Add, Out: a.grad, A: a.grad, B: g})
		kernel.Handle(a.grad).Buffer.Touch()
	default:
		a.replace(o.Apply(kernel.Map{Op: kernel.Add, A: a.grad, B: g}, n.dtype))
	}
	o.End()
}

func (p *pass) note(a *tally, g *tensor.Tensor, part func(*tensor.Tensor) *tensor.Tensor) {
	if from := p.tape.source(g); from != nil {
		a.terms = append(a.terms, addend{from, part})
	}
}

// recordSum records n's complete gradient as the sum of its terms.
func (p *pass) recordSum(n *node) {
	t, a := p.tape, p.at(n)
	terms := a.terms
	switch {
	case len(terms) == 0:
		return
	case len(terms) == 1 && terms[0].part == nil && n.fits(terms[0].from.dtype, terms[0].from.shape):
		terms[0].from.claim(a.grad)
		return
	}
	sum := t.attach("Accumulate", a.grad)
	for _, term := range terms {
		sum.inputs = append(sum.inputs, term.from)
	}
	sum.pull = func(s *step) {
		for i, term := range terms {
			switch {
			case !s.wants(i):
			case term.part != nil:
				s.send(i, t.view(s.dy, term.part))
			default:
				s.send(i, t.Expand(s.dy, term.from.shape...))
			}
		}
	}
}
