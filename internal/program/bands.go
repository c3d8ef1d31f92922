package program

import (
	"slices"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// nestBands lets a temporary live in a band of the wider tensor that it is copied to or
// from, if a BatchNorm uses it. So a BatchNorm writes its result straight into a
// concatenation and reads its gradient from a slice, and concatenations that each extend
// the last are all one tensor.
func nestBands(p *program) {
	if !p.fusion.Bands {
		return
	}
	n := nester{epilogues{p, p.usages()}}
	n.extendConcatenations()
	n.usages = p.usages()
	// The widest tensors come last, and so are settled before those that they hold.
	for i, in := range slices.Backward(p.instructions) {
		if in.moves() && (n.nestSource(i, in) || n.nestCopy(i, in)) {
			p.instructions[i] = nil
		}
	}
	p.dropNil()
}

type nester struct{ epilogues }

// moves reports whether in copies elements, as they are, from one value to another.
func (in *instruction) moves() bool {
	return in != nil && in.isMap() && in.op == kernel.Copy && !in.operands[1].random &&
		in.operands[0].dtype == in.operands[1].dtype && in.operands[0].value != in.operands[1].value
}

// pieces returns the places of the copies that fill a value from left to right, or nil.
func (n *nester) pieces(value int) []int {
	writes, end := n.usages[value].writes, 0
	for k, i := range writes {
		in := n.instructions[i]
		if !in.moves() || i != writes[0]+k {
			return nil
		}
		out := &in.operands[0].view
		if out.rank != 2 || out.steps[1] != 1 || out.offset != end || out.dims[0]*out.steps[0] != n.elements(out) ||
			out.steps != n.instructions[writes[0]].operands[0].steps {
			return nil
		}
		if end += out.dims[1]; k == len(writes)-1 && end != out.steps[0] {
			return nil
		}
	}
	return writes
}

// extendConcatenations makes one that starts with all the pieces of an earlier one copy
// that in their place.
func (n *nester) extendConcatenations() {
	type concatenation struct {
		value, at, rows int
		sources         []view
	}
	latest := map[view]concatenation{} // by the first piece
	for v := range n.usages {
		pieces := n.pieces(v)
		if len(pieces) == 0 || n.values[v].kind != temporary {
			continue
		}
		first := n.instructions[pieces[0]]
		now := concatenation{value: v, at: pieces[0], rows: first.operands[0].dims[0]}
		for _, i := range pieces {
			now.sources = append(now.sources, n.instructions[i].operands[1].view)
		}
		old, ok := latest[now.sources[0]]
		latest[now.sources[0]] = now
		shared := len(old.sources)
		if !ok || old.rows != now.rows || old.at > now.at || shared >= len(pieces) || !slices.Equal(old.sources, now.sources[:shared]) ||
			n.usages[old.value].last() < now.at || // it would be kept for longer
			slices.ContainsFunc(old.sources, func(s view) bool { return n.usages[s.value].writtenIn(old.at, now.at) }) {
			continue
		}
		dst, src := &first.operands[0].view, &first.operands[1].view
		*src = view{value: old.value, dtype: src.dtype}
		src.push(n.elements(src), 1)
		dst.dims[1] = src.len() / now.rows
		for _, i := range pieces[1:shared] {
			n.instructions[i] = nil
		}
	}
	n.dropNil()
}

// nestSource makes a copy's source be made where it is copied to.
func (n *nester) nestSource(at int, in *instruction) bool {
	dst, src := in.operands[0].view, in.operands[1].view
	u := &n.usages[src.value]
	return len(u.writes) > 0 && u.writes[len(u.writes)-1] < at && n.values[dst.value].kind != outside &&
		n.fits(&src, &dst) && !n.touched(&dst, u.writes[0], at, false) && !n.touched(&dst, at+1, u.last()+1, true) && n.nest(at, src.value, dst)
}

// nestCopy makes a copy's readers read its source.
func (n *nester) nestCopy(at int, in *instruction) bool {
	dst, src := in.operands[0].view, in.operands[1].view
	u := &n.usages[dst.value]
	return len(u.writes) == 1 && n.fits(&dst, &src) && !n.touched(&src, at, u.last()+1, true) && n.nest(at, dst.value, src)
}

// fits reports whether inner is all of a temporary, and place is rows with gaps between them.
func (n *nester) fits(inner, place *view) bool {
	return n.values[inner.value].kind == temporary && n.isWhole(inner) && place.rank == 2 && place.steps[1] == 1 && place.steps[0] > place.dims[1]
}

// touched reports whether one of the instructions [from, to) may use v's elements, or only write them.
func (n *nester) touched(v *view, from, to int, onlyWrites bool) bool {
	u := &n.usages[v.value]
	return slices.ContainsFunc(slices.Concat(u.reads, u.writes), func(i int) bool {
		return from <= i && i < to && n.instructions[i] != nil && slices.ContainsFunc(n.instructions[i].operands, func(o operand) bool {
			return o.value == v.value && (o.writes() || !onlyWrites) && !n.apart(&o.view, v)
		})
	})
}

// nest moves a value to a place in another, if all its users but the copy can follow it there.
func (n *nester) nest(copied, value int, place view) bool {
	u, moved, forNorm := &n.usages[value], map[*operand]view{}, false
	for _, i := range slices.Concat(u.reads, u.writes) {
		in := n.instructions[i]
		if in == nil || i == copied {
			continue
		}
		var axes grid
		for k := range in.operands {
			o := &in.operands[k]
			v, ok := o.view, true
			switch {
			case o.value != value:
			case o.random || o.dtype != place.dtype || in.isFold():
				return false
			case in.isMap():
				v, ok = place.at(&o.view)
				moved[o] = v
			default:
				ok, forNorm = n.takesBand(in, o, place.dims[1]), true
				moved[o] = place
			}
			if !ok || in.isMap() && !axes.fit(&v) {
				return false
			}
		}
	}
	if !forNorm { // maps alone are fused with the copy
		return false
	}
	for o, v := range moved {
		o.view = v
	}
	outer := &n.usages[place.value]
	outer.reads, outer.writes = merged(outer.reads, u.reads), merged(outer.writes, u.writes)
	return true
}

func merged(a, b []int) []int {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

// takesBand reports whether o is a field of a BatchNorm's call that can be a band of so many channels.
func (p *program) takesBand(in *instruction, o *operand, channels int) bool {
	n := normOf(in)
	if n == nil || n.Inner != 1 || n.Channels != channels || !p.covers(&o.view) {
		return false
	}
	fields := []**tensor.Tensor{&n.X}
	if k, ok := callOf[kernel.BatchNorm](in); ok {
		fields = append(fields, &k.Y)
	} else {
		fields = append(fields, &normGrad(in).DY, &normGrad(in).Addend)
	}
	return slices.Contains(fields, o.slot)
}
