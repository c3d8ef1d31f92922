package program

import (
	"slices"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// recompute looks at each temporary that one group would store for others to load. Where
// that costs more than computing it again from values that are stored anyway,
// each reader gets its own copy of the maps that make it, and it is never stored.
//
// So the backward pass repeats an activation in place of saving it. The copy is made for
// the reader's own view, so slices, transposes and casts fold into their readers too.
func recompute(p *program) {
	r := recomputer{program: p, usages: p.usages(), stored: slices.Repeat([]bool{true}, len(p.values)), compared: p.compared()}
	dissolved := make([]*group, len(p.values)) // the group that computed each value that has gone
	for _, in := range p.instructions {
		if !in.isMap() {
			continue
		}
		v := in.operands[0].value
		if def, _ := p.definition(r.usages, v); def == nil || p.values[v].kind != temporary {
			continue
		}
		if !slices.ContainsFunc(r.usages[v].reads, func(i int) bool { return p.instructions[i].group != in.group }) {
			r.stored[v] = false
		} else if r.pays(v, in.group) {
			r.stored[v], dissolved[v] = false, in.group
		}
	}

	// The copies are taken from the instructions as they were.
	out := make([]*instruction, 0, len(p.instructions))
	for i, in := range p.instructions {
		reader := in
		for k := 1; in.call == nil && k < len(in.operands); k++ {
			o := &in.operands[k]
			if maker := dissolved[o.value]; maker == nil || maker == in.group {
				continue
			}
			if reader == in {
				reader = p.clone(in)
			}
			reader.operands[k].view = r.repeat(o.view, i, &out)
		}
		out = append(out, reader)
	}
	p.instructions = out
}

// A groupView is a view that some member of a group reads.
type groupView struct {
	*group
	view
}

type recomputer struct {
	*program
	usages   []usage
	stored   []bool
	compared []bool
	bill     bill // of the value in hand
}

// compared returns which values are tested for equality, or give an extreme that may be.
// Unless the back end is exact, computing one again could give other bits, and no match.
func (p *program) compared() []bool {
	all := make([]bool, len(p.values))
	for _, in := range p.instructions {
		if in.isFold() && in.fold != kernel.Sum || in.isMap() && (in.op == kernel.Equal || in.op == kernel.NotEqual) {
			for _, o := range in.operands[1:] {
				all[o.value] = !p.fusion.Exact && o.dtype.IsFloat()
			}
		}
	}
	return all
}

// The most work, in kernel.Cost, that is repeated for one reader, and for one that
// broadcasts the result and so repeats it many times over.
const (
	mostRepeated  = 24
	mostBroadcast = 3
)

// A bill is what computing one value again would cost and save, in bytes moved.
type bill struct {
	saved, spent float64
	held         int         // by values that would be kept for longer
	loads        []groupView // that the readers would no longer make
	repeats      []groupView // the values that they would load or compute
}

// bytesPerCost returns how many bytes can be moved in the time of one unit of kernel.Cost.
func (p *program) bytesPerCost() float64 {
	if p.fusion.Toils {
		return 0.75
	}
	return 0.25
}

// pays reports whether a value that maker would store can be computed again by all its readers, and should.
func (r *recomputer) pays(v int, maker *group) bool {
	size := r.values[v].size
	b := &r.bill
	*b = bill{saved: float64(size), loads: b.loads[:0], repeats: b.repeats[:0]}
	for _, i := range r.usages[v].reads {
		in := r.instructions[i]
		if in.group == maker {
			continue
		}
		if in.call != nil || len(b.loads) > kernel.MaxFusedLoads {
			return false
		}
		for _, o := range in.operands[1:] {
			if o.value == v && !r.charge(i, o.view) {
				return false
			}
		}
	}
	if b.spent >= b.saved || b.held > size {
		return false
	}
	for _, at := range b.repeats {
		at.repeated = append(at.repeated, at.view)
	}
	return true
}

// charge adds one operand of instruction i to the bill, if it can be computed there. What
// is broadcast is small beside the rest, and is not counted.
func (r *recomputer) charge(i int, v view) bool {
	b, in := &r.bill, r.instructions[i]
	if at := (groupView{in.group, v}); !slices.Contains(b.loads, at) {
		b.loads, b.saved = append(b.loads, at), b.saved+float64(v.bytes())
	}
	budget, ok := r.budget(in, &v)
	axes := in.group.axes
	return ok && r.trace(v, i, &budget, true, func(part view, cost kernel.Cost) bool {
		at := groupView{in.group, part}
		if part.distinct() == part.len() && !slices.Contains(at.repeated, part) && !slices.Contains(b.repeats, at) {
			switch b.repeats = append(b.repeats, at); {
			case cost > 0:
				b.spent += r.bytesPerCost() * float64(cost) * float64(part.len())
			case !in.group.reads(&part):
				if b.spent += float64(part.bytes()); r.prolongs(part.value, i) {
					b.held += part.bytes()
				}
			}
		}
		wide, ok := in.group.widen(&part)
		return cost > 0 || ok && axes.fit(wide)
	})
}

// budget returns how much work in may repeat for an operand.
func (r *recomputer) budget(in *instruction, v *view) (_ int, ok bool) {
	switch {
	case v.random || in.isFold() && r.fusion.Exact && !v.inOrder(): // its sum would have another order
		return 0, false
	case v.distinct() < v.len():
		return mostBroadcast, r.fusion.Repeats
	}
	return mostRepeated, true
}

// near is a number of instructions for which holding a value longer does not matter.
const near = 32

// prolongs reports whether reading a value at an instruction would keep it longer.
func (r *recomputer) prolongs(value, reader int) bool {
	return r.values[value].kind == temporary && r.usages[value].last()+near < reader
}

// trace visits the values that an instruction would compute on its way to v, with their
// cost, and the stored ones that it would start from, with none. It reports whether that
// can be done within the budget.
func (r *recomputer) trace(v view, reader int, budget *int, first bool, visit func(view, kernel.Cost) bool) bool {
	if !first && r.stored[v.value] {
		return !v.crosswise() && visit(v, 0)
	}
	def, at := r.definition(r.usages, v.value)
	cost := def.cost()
	if r.fusion.Toils && v.dtype == tensor.Float64 && cost == kernel.Dear && def.op != kernel.Div {
		cost = kernel.Slow // float64 has vector loops only for arithmetic
	}
	if *budget -= int(cost); *budget < 0 || r.compared[v.value] || v.random || !visit(v, cost) {
		return false
	}
	var axes grid
	for k := 1; k < len(def.operands); k++ {
		from, ok := def.operands[k].at(&v)
		if !ok || !axes.fit(&from) || r.usages[from.value].writtenIn(at, reader) || !r.trace(from, reader, budget, false, visit) {
			return false
		}
	}
	return true
}

// repeat appends the maps that compute v for an instruction, and returns their result.
func (r *recomputer) repeat(v view, reader int, out *[]*instruction) view {
	if r.stored[v.value] {
		return v
	}
	g := r.instructions[reader].group
	for i := range g.copies {
		if g.copies[i][0] == v {
			return g.copies[i][1]
		}
	}
	def, _ := r.definition(r.usages, v.value)
	twin := r.clone(def)
	for k := 1; k < len(twin.operands); k++ {
		from, _ := twin.operands[k].at(&v)
		twin.operands[k].view = r.repeat(from, reader, out)
	}
	twin.operands[0].view, twin.at, twin.feeds = r.newTemporary(v.dtype, v.len()), r.instructions[reader].at, true
	*out, g.copies = append(*out, twin), append(g.copies, [2]view{v, twin.operands[0].view})
	return twin.operands[0].view
}
