package program

import (
	"slices"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
)

// lift turns the calls of Map and Reduce that a fused kernel could do into loops over
// flat views. Shapes then no longer matter: a chain goes on through a reshape or a
// change of layout, as long as each link visits memory in the same order.
func lift(p *program) {
	for _, in := range p.instructions {
		if in.call == nil || in.barrier {
			continue
		}
		switch k := in.call.args.(type) {
		case *kernel.Map:
			liftMap(in, k)
		case *kernel.Reduce:
			if p.fusion.Folds != kernel.NoFold {
				liftReduce(in, k)
			}
		}
	}
}

func liftMap(in *instruction, k *kernel.Map) {
	var flat [layout.MaxOperands]view
	out := &in.operands[0]
	order := layout.OrderOf(out.shape(), out.strides())
	for i := range in.operands {
		if flat[i] = in.operands[i].flat(order); flat[i].crosswise() {
			return
		}
	}
	if k.Op == kernel.Iota {
		return
	}
	in.call, in.loop = nil, loop{op: k.Op, p: k.P, q: k.Q, implicit: k.Implicit}
	for i := range in.operands {
		in.operands[i].view, in.operands[i].slot = flat[i], nil
	}
}

// shortestFold is the least that a thread or a strip has enough of to fold.
const shortestFold = 8

// liftReduce takes a fold over axes that are neighbours in memory.
func liftReduce(in *instruction, k *kernel.Reduce) {
	out, x := in.operands[0], in.operands[1]
	if k.Op > kernel.Smallest || !x.dtype.IsFloat() || x.distinct() != x.len() {
		return
	}
	order := layout.OrderOf(x.shape(), x.strides())
	length, spacing, beyond := 1, 1, false
	for _, axis := range slices.Backward(order[:x.rank]) {
		switch size := x.dims[axis]; {
		case size == 1:
		case out.dims[axis] == size && length == 1:
			spacing *= size
		case out.dims[axis] == size:
			beyond = true
		case beyond:
			return
		default:
			length, out.dims[axis], out.steps[axis] = length*size, size, 0
		}
	}
	if length < shortestFold {
		return
	}
	in.call, in.loop = nil, loop{fold: k.Op, p: k.Scale, length: length, spacing: spacing}
	in.operands[0], in.operands[1] = operand{view: out.flat(order), access: out.access}, operand{view: x.flat(order), access: x.access}
}
