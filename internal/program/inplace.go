package program

import (
	"slices"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

// writeInPlace lets a call whose results may have any strides write one straight where it
// would be copied to. So attention's heads are never merged, and the gradients of queries,
// keys and values that are views of one projection are never put together.
func writeInPlace(p *program) {
	if !calls[kernel.Attention](p) && !calls[kernel.AttentionGrad](p) {
		return
	}
	e := epilogues{p, p.usages()}
	var copies []int // they stay until the end, for usedBetween to see
	for i, in := range p.instructions {
		if in.call == nil {
			continue
		}
		switch k := in.call.args.(type) {
		case *kernel.Attention:
			if at, ok := e.reorder(in.field(&k.Y)); ok {
				copies = append(copies, at)
			}
		case *kernel.AttentionGrad:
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

// reorder gives attention's result the layout of a copy that only its adjoint does not
// use instead, and returns that copy.
func (e *epilogues) reorder(result *operand) (at int, ok bool) {
	u := &e.usages[result.value]
	if e.values[result.value].kind != temporary || !e.covers(&result.view) || len(u.reads) == 0 || len(u.writes) != 1 {
		return 0, false
	}
	at = u.reads[0]
	m := e.instructions[at]
	if !m.isMap() || m.op != kernel.Copy {
		return 0, false
	}
	dst, src := &m.operands[0].view, &m.operands[1].view
	if def, _ := e.definition(e.usages, dst.value); def != m || dst.dtype != result.dtype {
		return 0, false
	}
	users := []*operand{result}
	for _, i := range u.reads[1:] {
		in := e.instructions[i]
		for k := range in.operands {
			if o := &in.operands[k]; o.value == result.value {
				if !in.takesOutput(o) || o.view != result.view {
					return 0, false
				}
				users = append(users, o)
			}
		}
	}
	for _, order := range [...]layout.Order{{0, 2, 1, 3}, {2, 0, 1, 3}} { // with the batch or the queries first
		if result.flat(order) == *src {
			for _, o := range users {
				o.value = dst.value
				order.Strides(o.strides(), o.shape())
			}
			return at, true
		}
	}
	return 0, false
}

// takesOutput reports whether in is attention's adjoint, and o the result of its forward call.
func (in *instruction) takesOutput(o *operand) bool {
	k, ok := callOf[kernel.AttentionGrad](in)
	return ok && o.slot == &k.Y
}

// place moves the result in a field of call i into a band of a larger value, and returns
// the copy that is then needless.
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
