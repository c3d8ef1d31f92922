package program

import (
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/tensor"
)

// A builder writes loops that do the work of a call, or some of it.
type builder struct {
	*program
	of   *instruction // the call
	made []*instruction
}

// flatField returns an operand of a call as a flat view in memory order.
func flatField(in *instruction, field **tensor.Tensor) (_ view, given bool) {
	o := in.field(field)
	if o == nil {
		return view{}, false
	}
	return o.flat(layout.OrderOf(o.shape(), o.strides())), true
}

// into appends a loop, and returns its result.
func (b *builder) into(out view, l loop, operands ...view) view {
	in := &instruction{loop: l, origin: b.of.origin, at: b.of.at, operands: []operand{{view: out, access: store.Write}}}
	for _, v := range operands {
		in.operands = append(in.operands, operand{view: v, access: store.Read})
	}
	b.made = append(b.made, in)
	return out
}

// apply appends a map into a new temporary of its operands' type.
func (b *builder) apply(op kernel.MapOp, operands ...view) view {
	return b.into(b.newTemporary(operands[0].dtype, operands[0].len()), loop{op: op}, operands...)
}

func (b *builder) affine(v view, scale, shift float64) view {
	return b.into(b.newTemporary(v.dtype, v.len()), loop{op: kernel.Affine, p: scale, q: shift}, v)
}

func (b *builder) cast(v view, dtype tensor.DType) view {
	if v.dtype == dtype {
		return v
	}
	return b.into(b.newTemporary(dtype, v.len()), loop{op: kernel.Copy}, v)
}

// take returns the loops that have been appended since the last call.
func (b *builder) take() []*instruction {
	made := b.made
	b.made = nil
	return made
}
