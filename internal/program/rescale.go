package program

import "slices"

// rescale stores no tensor for a late call that is only another, which is stored anyway,
// scaled or shifted by something small. It makes it again just before that call. So the
// gated input of a convolution does not wait in memory for the weight's gradient.
func rescale(p *program) {
	u := p.usages()
	again := map[int][]*instruction{} // by the call that they come before
	for v := range u {
		reads := u[v].reads
		if p.values[v].kind != temporary || len(reads) < 2 {
			continue
		}
		late := reads[len(reads)-1]
		if late < reads[len(reads)-2]+near || p.instructions[late].call == nil {
			continue
		}
		def, at := p.definition(u, v)
		if def == nil || !def.scales(u, at, late) {
			continue
		}
		twin := p.clone(def)
		twin.operands[0].value, twin.at = p.newTemporary(def.operands[0].dtype, def.places()).value, p.instructions[late].at
		for k := range p.instructions[late].operands {
			if o := &p.instructions[late].operands[k]; o.value == v {
				o.value = twin.operands[0].value
			}
		}
		again[late] = append(again[late], twin)
	}
	p.insert(again)
}

// scales reports whether the map at a place joins a small tensor to one that lasts until
// a later place, and would give the same there.
func (in *instruction) scales(u []usage, at, later int) bool {
	const small = 16 // times fewer elements
	operands := in.operands[1:]
	if len(operands) != 2 || slices.ContainsFunc(operands, func(o operand) bool { return o.random || u[o.value].writtenIn(at, later) }) {
		return false
	}
	large, factor := &operands[0], &operands[1]
	if large.distinct() < factor.distinct() {
		large, factor = factor, large
	}
	return large.distinct() == in.places() && small*factor.distinct() <= in.places() && u[large.value].last() > later
}
