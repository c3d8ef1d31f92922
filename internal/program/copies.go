package program

import (
	"slices"

	"github.com/spoolml/spool/internal/kernel"
)

// dropCopies removes a plain copy of a temporary that is not used afterwards: whatever
// wrote the temporary writes to the copy's place instead.
func dropCopies(p *program) {
	u, to := p.usages(), slices.Repeat([]int{-1}, len(p.values))
	for i, in := range p.instructions {
		if !in.isMap() || in.op != kernel.Copy {
			continue
		}
		dst, src := &in.operands[0].view, &in.operands[1].view
		if dst.dtype == src.dtype && dst.value != src.value && p.isWhole(dst) && p.isWhole(src) &&
			p.values[src.value].kind == temporary && u[src.value].last() == i &&
			p.values[dst.value].kind != outside && u[dst.value].writes[0] == i {
			to[src.value], p.instructions[i] = dst.value, nil
		}
	}
	p.dropNil()
	p.replaceValues(to)
}

// inlineConstants gives each loop that reads a filled value a Fill of its own, which
// fuses with it and touches no memory.
func inlineConstants(p *program) {
	u := p.usages()
	out, fills := make([]*instruction, 0, len(p.instructions)), make([]*instruction, len(p.values))
	for _, in := range p.instructions {
		if in.isMap() && in.op == kernel.Fill {
			fills[in.operands[0].value], _ = p.definition(u, in.operands[0].value)
		}
		for k := 1; in.isMap() && k < len(in.operands); k++ {
			if o := &in.operands[k]; fills[o.value] != nil && !o.random {
				fill := p.clone(fills[o.value])
				o.view = p.newTemporary(o.dtype, o.len())
				fill.operands[0].view, fill.at, fill.feeds = o.view, in.at, true
				out = append(out, fill)
			}
		}
		out = append(out, in)
	}
	p.instructions = out
}
