package program

import (
	"math"
	"slices"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/tensor"
)

// takeResiduals gives a BatchNorm the sum that follows it, and a rectifier after that. The
// end of a residual block that was written as three operations then runs as one, both ways.
func takeResiduals(p *program) {
	if !calls[kernel.BatchNorm](p) {
		return
	}
	e := epilogues{p, p.usages()}
	for i, in := range p.instructions {
		k, ok := callOf[kernel.BatchNorm](in)
		if !ok || k.Act.On() || in.field(&k.Y) == nil || in.field(&k.Residual) != nil {
			continue
		}
		if exact := p.fusion.Finishes && in.field(&k.Y).dtype.Size() > 2; p.fusion.Exact && !exact || !e.residual(i, k) {
			continue
		}
		if m, at, _ := e.next(i, &k.Y); m != nil && m.op == kernel.Rectify && m.p >= 0 && math.IsInf(m.q, 1) {
			k.Act = kernel.Rectifier{Slope: m.p, Max: m.q}
			e.absorb(i, &k.Y, at)
			e.maskGradient(in, k)
		}
	}
	p.dropNil()
}

// takeAddends gives BatchNorm's gradient the sum that follows it, where its input has
// another reader too: a skip connection, or a concatenation.
func takeAddends(p *program) {
	if !p.fusion.Bands {
		return
	}
	e := epilogues{p, p.usages()}
	for i, in := range p.instructions {
		g := normGrad(in)
		if g == nil || in.field(&g.DX) == nil {
			continue
		}
		other, at := e.addend(i, &g.DX)
		switch {
		case other == nil:
			continue
		case e.like(other, in.field(&g.DX).view):
			in.add(in.field(&g.DX).view, other.value, store.Read, &g.Addend)
		case g.Inner == 1 && other.rank == 2 && other.dims[1] == g.Channels && other.steps[1] == 1 && other.steps[0] > g.Channels:
			in.add(other.view, other.value, store.Read, &g.Addend)
		default:
			continue
		}
		e.absorb(i, &g.DX, at)
	}
	p.dropNil()
}

func (e *epilogues) residual(i int, k *kernel.BatchNorm) bool {
	in := e.instructions[i]
	m, at, others := e.next(i, &k.Y)
	y := in.field(&k.Y).view
	if m == nil || m.op != kernel.Add || !e.like(&others[0], y) || m.operands[0].dtype != y.dtype || !e.ready(&others[0], i, at) {
		return false
	}
	in.add(y, others[0].value, store.Read, &k.Residual)
	return e.absorb(i, &k.Y, at)
}

// like reports whether a map's operand is all of a value that is laid out like y.
func (e *epilogues) like(o *operand, y view) bool {
	return !o.random && o.dtype == y.dtype && o.len() == y.len() && e.isWhole(&o.view)
}

// add gives a call another operand: a value, seen as v sees its own.
func (in *instruction) add(v view, value int, access store.Access, slot **tensor.Tensor) {
	v.value = value
	in.operands = append(in.operands, operand{slot, access, v})
}

// maskGradient moves the gradient of the rectifier that a BatchNorm has taken into its
// backward, with the sum of two gradients before it.
func (e *epilogues) maskGradient(forward *instruction, k *kernel.BatchNorm) {
	y, mean := forward.field(&k.Y).view, forward.field(&k.Mean)
	if mean == nil || len(e.usages[mean.value].reads) != 1 {
		return
	}
	i := e.usages[mean.value].reads[0]
	in := e.instructions[i]
	g := normGrad(in)
	if g == nil || g.Act.On() || in.has(&g.DY2, &g.DResidual, &g.Total) {
		return
	}
	dy := in.field(&g.DY).view
	// source returns the map that makes a value out of whole ones, which call i could read.
	source := func(value int, op kernel.MapOp) (*instruction, int) {
		m, at := e.definition(e.usages, value)
		if m == nil || m.op != op || slices.ContainsFunc(m.operands[1:], func(o operand) bool { return !e.like(&o, y) || !e.ready(&o, at, i) }) {
			return nil, 0
		}
		return m, at
	}
	m, at := source(dy.value, kernel.RectifyGrad)
	if m == nil || m.operands[2].value != y.value || m.p != k.Act.Slope || m.q != k.Act.Max || e.usages[dy.value].reads[0] != i || !e.covers(&dy) {
		return
	}
	mask := e.newTemporary(tensor.Uint8, (y.len()+31)/32*4)
	forward.add(mask, mask.value, store.Write, &k.Mask)
	in.add(mask, mask.value, store.Read, &g.Mask)
	if len(e.usages[dy.value].reads) > 1 || e.values[dy.value].kind != temporary {
		in.add(dy, dy.value, store.Write, &g.DResidual)
	}
	g.Act, e.instructions[at], e.usages[dy.value].writes[0] = k.Act, nil, i

	terms := m.operands[1:2]
	if sum, at := source(terms[0].value, kernel.Add); sum != nil && len(e.usages[terms[0].value].reads) == 1 && e.values[terms[0].value].kind == temporary {
		terms, e.instructions[at] = sum.operands[1:], nil
		in.add(dy, terms[1].value, store.Read, &g.DY2)
	}
	in.field(&g.DY).value = terms[0].value
}
