package program

import (
	"slices"

	"github.com/spoolml/spool/internal/kernel"
)

// readGatesInPlace gives a recurrence the weights that its own are a copy of, with the gates in
// another order, as other libraries store them. The copy is then dead work, unless a gradient needs it.
func readGatesInPlace(p *program) {
	if !p.fusion.Gates || !calls[kernel.Recurrent](p) {
		return
	}
	u := p.usages()
	for i, in := range p.instructions {
		k, ok := callOf[kernel.Recurrent](in)
		if !ok {
			continue
		}
		w := in.field(&k.W)
		writes := u[w.value].writes
		if p.values[w.value].kind != temporary || !p.covers(&w.view) || w.dims[0] != 1 || w.dtype.Size() == 2 ||
			len(writes) != k.Cell.Gates() || writes[len(writes)-1] > i {
			continue
		}
		if source, order, ok := p.shuffled(writes, w); ok && !u[source.value].writtenIn(writes[0], i) {
			w.value, w.offset, k.Order = source.value, source.offset, order
		}
	}
}

// shuffled reports whether some instructions each copy one of the equal blocks of w, from blocks that
// lie side by side too. It returns the first of those, and which of them each of w's is.
func (p *program) shuffled(copies []int, w *operand) (first view, order []int, ok bool) {
	size, sources := w.len()/len(copies), make([]view, len(copies))
	for _, at := range copies {
		in := p.instructions[at]
		if !in.isMap() || in.op != kernel.Copy || in.places() != size {
			return first, nil, false
		}
		dst, src := &in.operands[0], &in.operands[1]
		if !dst.inOrder() || !src.inOrder() || dst.offset%size != 0 || dst.dtype != w.dtype || src.random {
			return first, nil, false
		}
		sources[dst.offset/size] = src.view
	}
	first = slices.MinFunc(sources, func(a, b view) int { return a.offset - b.offset })
	for _, src := range sources {
		block := (src.offset - first.offset) / size
		if src.value != first.value || src.dtype != w.dtype || src.offset != first.offset+block*size || block >= len(sources) || slices.Contains(order, block) {
			return first, nil, false
		}
		order = append(order, block)
	}
	return first, order, true
}
