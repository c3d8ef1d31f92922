package program

import (
	"slices"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// writeInPlace lets a call whose results may have any strides write one straight into the
// band of a larger value that it would be copied to. So the gradients of queries, keys and
// values that are views of one projection are never put together.
func writeInPlace(p *program) {
	e := epilogues{p, p.usages()}
	var copies []int // they stay until the end, for usedBetween to see
	for i, in := range p.instructions {
		if in.call == nil {
			continue
		}
		if k, ok := in.call.args.(*kernel.AttentionGrad); ok {
			for _, field := range [...]**tensor.Tensor{&k.DQ, &k.DK, &k.DV} {
				if at, ok := e.place(i, field); ok {
					copies = append(copies, at)
				}
			}
		}
	}
	for _, at := range copies {
		p.instructions[at] = nil
	}
	p.dropNil()
}

// place moves the result in a field of call i, and returns the copy that is then needless.
func (e *epilogues) place(i int, field **tensor.Tensor) (at int, ok bool) {
	result := e.instructions[i].field(field)
	u := &e.usages[result.value]
	if e.values[result.value].kind != temporary || !e.covers(&result.view) || len(u.reads) != 1 || len(u.writes) != 1 {
		return 0, false
	}
	at = u.reads[0]
	m := e.instructions[at]
	if !e.onlyMoves(m, result.value) {
		return 0, false
	}
	dst := &m.operands[0].view
	b, ok := dst.band(e.elements(dst))
	if !ok || dst.dtype != result.dtype || e.values[dst.value].kind == outside || e.usedBetween(dst, i, at) {
		return 0, false
	}
	placed, within := result.view, 0
	placed.value, placed.offset = dst.value, b.start
	for axis, step := range result.strides() {
		if step%b.length == 0 {
			placed.steps[axis] = step / b.length * b.period
		} else {
			within += (result.dims[axis] - 1) * step
		}
	}
	if within >= b.length || b.length == 1 {
		return 0, false
	}
	result.view = placed
	return at, true
}

// onlyMoves reports whether m is a copy of all of a value, or its sum with zeros. The sum
// would change the sign of a zero, which only an exact back end minds.
func (e *epilogues) onlyMoves(m *instruction, value int) bool {
	if !m.isMap() || m.op != kernel.Copy && (m.op != kernel.Add || e.fusion.Exact) {
		return false
	}
	moved := 0
	for _, o := range m.operands[1:] {
		if o.value == value && e.isWhole(&o.view) {
			moved++
		} else if def, _ := e.definition(e.usages, o.value); def == nil || def.op != kernel.Fill || def.p != 0 {
			return false
		}
	}
	return moved == 1
}

// usedBetween reports whether an instruction from i up to at may use v's elements.
func (e *epilogues) usedBetween(v *view, i, at int) bool {
	u := &e.usages[v.value]
	return slices.ContainsFunc(slices.Concat(u.reads, u.writes), func(user int) bool {
		return i <= user && user < at && slices.ContainsFunc(e.instructions[user].operands, func(o operand) bool {
			return o.value == v.value && !e.apart(&o.view, v)
		})
	})
}
