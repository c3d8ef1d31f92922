package program

import (
	"math"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/tensor"
)

// takeEpilogues gives a call the map that alone reads its result, where the kernel can do
// that map as it writes: a bias, a gradient sum, an activation or a cast.
func takeEpilogues(p *program) {
	e := epilogues{p, p.usages()}
	for i, in := range p.instructions {
		if in == nil || in.call == nil {
			continue
		}
		switch k := in.call.args.(type) {
		case *kernel.MatMul:
			for e.product(i, k) {
			}
		case *kernel.Conv:
			e.convolution(i, k)
		case *kernel.RowNorm:
			e.narrow(i, &k.Y)
		case *kernel.RowNormGrad:
			if in.field(&k.DX) != nil && in.field(&k.Addend) == nil && !p.fusion.Exact {
				e.add(i, &k.DX, &k.Addend)
			}
		}
	}
	p.dropNil()
}

type epilogues struct {
	*program
	usages []usage
}

func (e *epilogues) product(i int, k *kernel.MatMul) (taken bool) {
	in := e.instructions[i]
	bare := in.field(&k.Bias) == nil && in.field(&k.Addend) == nil
	switch {
	case k.Act.On():
		return false
	case e.fusion.Rectifies && in.field(&k.Out).dtype == in.field(&k.A).dtype && e.rectify(i, &k.Out, &k.Act):
		return true
	case e.fusion.Exact && !e.finishes(in.field(&k.A)): // the others round less often, or add in another order
		return false
	}
	return bare && (e.widen(i, &k.Out) || e.bias(i, k)) || in.field(&k.Addend) == nil && e.add(i, &k.Out, &k.Addend)
}

func (e *epilogues) convolution(i int, k *kernel.Conv) {
	y := e.instructions[i].field(&k.Y)
	if !y.writes() {
		return
	}
	if e.finishes(y) && !k.Act.On() {
		e.add(i, &k.Y, &k.Addend)
	}
	if e.fusion.Rectifies {
		e.rectify(i, &k.Y, &k.Act)
	}
}

// finishes reports whether a product of o's type adds a bias or an addend exactly as a map would.
func (e *epilogues) finishes(o *operand) bool { return e.fusion.Finishes && o.dtype.Size() > 2 }

// next returns the map that alone reads the result in a field of call i, element by
// element, with its place and its other operands. It returns nil if there is none.
func (e *epilogues) next(i int, field **tensor.Tensor) (m *instruction, at int, others []operand) {
	result := e.instructions[i].field(field)
	u := &e.usages[result.value]
	if e.values[result.value].kind != temporary || !e.covers(&result.view) || len(u.reads) != 1 || len(u.writes) != 1 {
		return nil, 0, nil
	}
	at = u.reads[0]
	if m = e.instructions[at]; m == nil || !m.isMap() {
		return nil, 0, nil
	}
	for _, o := range m.operands[1:] {
		switch {
		case o.value != result.value:
			others = append(others, o)
		case !e.isWhole(&o.view):
			return nil, 0, nil
		}
	}
	if out := m.operands[0].value; len(others) != len(m.operands)-2 || e.values[out].kind == outside ||
		len(e.usages[out].writes) != 1 || !e.isWhole(&m.operands[0].view) {
		return nil, 0, nil
	}
	return m, at, others
}

// absorb makes call i write what the map at a place did, and drops that.
func (e *epilogues) absorb(i int, field **tensor.Tensor, at int) bool {
	result, out := e.instructions[i].field(field), &e.instructions[at].operands[0]
	result.value, result.dtype = out.value, out.dtype
	e.usages[out.value].writes[0], e.instructions[at] = i, nil
	return true
}

// ready reports whether call i would find in o what the map at a place does.
func (e *epilogues) ready(o *operand, i, at int) bool {
	return !o.random && !e.usages[o.value].writtenIn(i, at)
}

func (e *epilogues) rectify(i int, field **tensor.Tensor, act *kernel.Rectifier) bool {
	m, at, _ := e.next(i, field)
	// Other rectifiers cost the kernels a pass of their own.
	if m == nil || m.op != kernel.Rectify || act.On() || m.p != 0 || !math.IsInf(m.q, 1) {
		return false
	}
	*act = kernel.Rectifier{Max: m.q}
	return e.absorb(i, field, at)
}

func (e *epilogues) bias(i int, k *kernel.MatMul) bool {
	in := e.instructions[i]
	m, at, others := e.next(i, &k.Out)
	out := in.field(&k.Out)
	if m == nil || m.op != kernel.Add || !e.ready(&others[0], i, at) || out.dtype != in.field(&k.A).dtype {
		return false
	}
	columns, bias := out.dims[2], others[0].emptied()
	want := bias
	want.push(out.len()/columns, 0)
	if want.push(columns, 1); want != others[0].view {
		return false
	}
	bias.rank, bias.dims[0], bias.steps[0] = 1, columns, 1
	in.operands = append(in.operands, operand{&k.Bias, store.Read, bias})
	return e.absorb(i, &k.Out, at)
}

// addend returns what the next map adds to a result of call i, and that map's place. It
// returns nil unless that is a tensor which is in memory anyway.
func (e *epilogues) addend(i int, result **tensor.Tensor) (other *operand, at int) {
	m, at, others := e.next(i, result)
	if m == nil || m.op != kernel.Add || !e.ready(&others[0], i, at) {
		return nil, 0
	}
	if def, _ := e.definition(e.usages, others[0].value); def != nil && len(e.usages[others[0].value].reads) == 1 {
		return nil, 0 // it would fuse with the sum
	}
	return &others[0], at
}

func (e *epilogues) add(i int, result, addend **tensor.Tensor) bool {
	other, at := e.addend(i, result)
	if other == nil || !other.inOrder() || other.offset != 0 {
		return false
	}
	in := e.instructions[i]
	in.add(in.field(result).view, other.value, store.Read, addend)
	return e.absorb(i, result, at)
}

// widen takes a cast from half precision, unless it would fuse with its readers and so cost nothing.
func (e *epilogues) widen(i int, field **tensor.Tensor) bool {
	m, at, _ := e.next(i, field)
	if m == nil || !m.widens() {
		return false
	}
	for _, reader := range e.usages[m.operands[0].value].reads {
		if in := e.instructions[reader]; in != nil && in.call == nil {
			return false
		}
	}
	return e.absorb(i, field, at)
}

// narrow takes a cast to half precision.
func (e *epilogues) narrow(i int, field **tensor.Tensor) {
	if m, at, _ := e.next(i, field); m != nil && m.op == kernel.Copy && m.operands[0].dtype.Size() == 2 && m.operands[1].dtype == tensor.Float32 {
		e.absorb(i, field, at)
	}
}
