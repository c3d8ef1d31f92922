package program

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/tensor"
)

// fuse turns each group of loops into one call: of Fused, or of the Map or Reduce that
// its only member came from. What no other group reads is not stored.
func fuse(p *program) {
	shared, owners := make([]bool, len(p.values)), make([]*group, len(p.values))
	var groups []*group
	var members slab[*instruction]
	for _, in := range p.instructions {
		g := in.group
		if g.inOrder == nil {
			groups, g.inOrder = append(groups, g), members.take(max(len(g.members), 1))[:0]
		}
		g.inOrder = append(g.inOrder, in)
		for k := range in.operands {
			v := in.operands[k].value
			owners[v] = cmp.Or(owners[v], in.group)
			shared[v] = shared[v] || owners[v] != in.group || p.values[v].kind != temporary
		}
	}
	slices.SortStableFunc(groups, func(a, b *group) int { return cmp.Compare(a.position, b.position) })
	p.instructions = p.instructions[:0]
	w := &termWriter{views: map[int]view{}, holds: map[view]int{}, computed: map[termKey]int{}}
	for _, g := range groups {
		switch all := g.inOrder; {
		case all[0].call != nil:
			p.instructions = append(p.instructions, all[0])
		case len(all) == 1 && !p.gainsAlone(all[0]):
			p.instructions = append(p.instructions, lower(all[0]))
		default:
			p.instructions = append(p.instructions, p.fused(w, g, all, shared))
		}
	}
	for _, in := range p.instructions {
		in.loop = loop{}
	}
}

// gainsAlone reports whether a loop with nothing to join is a Fused all the same. Only
// that can draw numbers, or use the rougher formulas that do for half precision.
func (p *program) gainsAlone(in *instruction) bool {
	return slices.ContainsFunc(in.operands, func(o operand) bool { return o.random }) ||
		!p.fusion.Exact && in.isMap() && in.operands[0].dtype.Size() == 2 && in.cost() >= kernel.Dear
}

// lower makes a call of a lone loop.
func lower(in *instruction) *instruction {
	for k := range in.operands {
		in.operands[k].view = in.group.axes.shaped(&in.operands[k].view)
	}
	var slots []**tensor.Tensor
	if in.isMap() {
		k := &kernel.Map{Op: in.op, P: in.p, Q: in.q}
		in.call, slots = newCall(k, plain(kernel.Backend.Map)), []**tensor.Tensor{&k.Out, &k.A, &k.B, &k.C}
	} else {
		k, out := &kernel.Reduce{Op: in.fold, Scale: in.p}, &in.operands[0]
		in.call, slots = newCall(k, plain(kernel.Backend.Reduce)), []**tensor.Tensor{&k.Out, &k.X}
		for axis, step := range out.strides() {
			if step == 0 {
				out.dims[axis] = 1
			}
		}
	}
	for k := range in.operands {
		in.operands[k].slot = slots[k]
	}
	return in
}

// A termWriter builds the terms of one kernel.
type termWriter struct {
	terms    []kernel.Term
	views    map[int]view // of the terms that have a tensor
	holds    map[view]int // the term that each view has at present
	computed map[termKey]int
}

// A termKey tells terms apart by their bits, so that 0 is not −0.
type termKey struct {
	kernel.Term
	p, q uint64
}

func (w *termWriter) reset() {
	w.terms = w.terms[:0]
	clear(w.views)
	clear(w.holds)
	clear(w.computed)
}

func (w *termWriter) add(t kernel.Term) int {
	w.terms = append(w.terms, t)
	return len(w.terms) - 1
}

func (w *termWriter) read(v view) int {
	i, ok := w.holds[v]
	if !ok {
		t := kernel.Term{Kind: kernel.Load, DType: v.dtype, Args: [3]int{-1, -1, -1}}
		if v.random {
			t.Kind = kernel.Draw
		}
		i = w.add(t)
		w.holds[v], w.views[i] = i, v
	}
	return i
}

// compute returns t's place, which is that of an earlier term if one does the same.
func (w *termWriter) compute(t kernel.Term) int {
	key := termKey{t, math.Float64bits(t.P), math.Float64bits(t.Q)}
	key.P, key.Q = 0, 0
	i, ok := w.computed[key]
	if !ok || t.Kind == kernel.Fold { // each fold has a Store of its own
		i = w.add(t)
		w.computed[key] = i
	}
	return i
}

func (p *program) fused(w *termWriter, g *group, members []*instruction, shared []bool) *instruction {
	w.reset()
	var results []view
	for _, in := range members {
		t := kernel.Term{Kind: kernel.Apply, DType: in.operands[0].dtype, Args: [3]int{-1, -1, -1}, Op: in.op, P: in.p, Q: in.q}
		if in.isFold() {
			t.Kind, t.Fold, t.Length, t.Spacing = kernel.Fold, in.fold, in.length, in.spacing
		}
		for k := range in.operands[1:] {
			v, _ := g.widen(&in.operands[1+k].view)
			t.Args[k] = w.read(*v)
		}
		out, _ := g.widen(&in.operands[0].view)
		if w.holds[*out] = w.compute(t); shared[out.value] && !slices.Contains(results, *out) {
			results = append(results, *out)
		}
	}
	for _, out := range results {
		w.views[w.add(kernel.Term{Kind: kernel.Store, DType: out.dtype, Args: [3]int{w.holds[out], -1, -1}})] = out
	}
	setRounding(w.terms, p.fusion.Exact)

	k := &kernel.Fused{Terms: slices.Clone(w.terms), Exact: p.fusion.Exact}
	in := p.instructionSlab.hold(instruction{
		operands: p.operandSlab.take(len(w.views))[:0], call: newCall(k, plain(kernel.Backend.Fused)), origin: jointOrigin(members), at: members[0].at,
	})
	for i := range k.Terms {
		if v, ok := w.views[i]; ok {
			o := operand{&k.Terms[i].X, store.Read, g.axes.shaped(&v)}
			if k.Terms[i].Kind == kernel.Store {
				o.access = store.Write
			}
			in.operands = append(in.operands, o)
		}
	}
	k.Shape = slices.Clone(in.operands[0].shape())
	return in
}

// setRounding says which half-precision values lose their extra digits before another
// term uses them. On an exact back end all do. Otherwise only those do that must: a
// cast or a constant, a value that is also stored, and one that is compared.
func setRounding(terms []kernel.Term, exact bool) {
	used, must := make([]bool, len(terms)), make([]bool, len(terms))
	for i, t := range terms {
		applies := t.Kind == kernel.Apply
		must[i] = exact || applies && (t.Op == kernel.Copy || t.Op == kernel.Fill)
		for _, arg := range t.Args {
			if arg >= 0 {
				used[arg] = used[arg] || t.Kind != kernel.Store
				must[arg] = must[arg] || t.Kind == kernel.Store || applies && t.Op.Compares() || t.Kind == kernel.Fold && t.Fold != kernel.Sum
			}
		}
	}
	for i := range terms {
		terms[i].Round = used[i] && must[i] && terms[i].DType.Size() == 2
	}
}

// jointOrigin names the members' operations, and the layer of the last.
func jointOrigin(members []*instruction) Origin {
	const mostNames = 5
	var names []string
	for _, in := range members {
		if !slices.Contains(names, in.origin.Op) {
			names = append(names, in.origin.Op)
		}
	}
	if len(names) > mostNames {
		names = append(names[:mostNames], "…")
	}
	origin := members[len(members)-1].origin
	origin.Op = strings.Join(names, "+")
	return origin
}
