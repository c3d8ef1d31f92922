package program

import (
	"slices"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
)

// addStrided shrinks the input's gradient of a strided 1×1 convolution, which is mostly zeros,
// where BatchNorm's gradient only adds it to another. It makes just the pixels that the
// filter saw, and adds those to the other in place.
func addStrided(p *program) {
	if p.fusion.Exact {
		return
	}
	u := p.usages()
	before := map[int][]*instruction{}
	readOnce := func(o *operand) bool {
		return p.values[o.value].kind == temporary && p.covers(&o.view) && len(u[o.value].writes) == 1 && len(u[o.value].reads) == 1
	}
	for j, in := range p.instructions {
		g := normGrad(in)
		if g == nil || !in.has(&g.DY2) || in.has(&g.DYFilter) {
			continue
		}
		dy, dy2 := in.field(&g.DY), in.field(&g.DY2)
		if !readOnce(dy) || !readOnce(dy2) || dy.value == dy2.value {
			continue
		}
		for _, pair := range [...][2]*operand{{dy, dy2}, {dy2, dy}} {
			conv, other := p.instructions[u[pair[0].value].writes[0]], pair[1].value
			if seen, ok := p.shrink(conv, other); ok {
				b := builder{program: p, of: in}
				small, _ := callOf[kernel.Conv](conv)
				part, _ := flatField(conv, &small.X)
				b.into(seen, loop{op: kernel.Add}, seen, part)
				before[j], dy.value = b.take(), other
				in.operands = slices.DeleteFunc(in.operands, func(o operand) bool { return o.slot == &g.DY2 })
				break
			}
		}
	}
	p.insert(before)
}

// shrink makes a strided 1×1 convolution's gradient write only the pixels that are not zero.
// It returns a flat view of their places in another value of the full size.
func (p *program) shrink(in *instruction, other int) (seen view, ok bool) {
	k, ok := callOf[kernel.Conv](in)
	if !ok {
		return seen, false
	}
	x, w, y := in.field(&k.X), in.field(&k.W), in.field(&k.Y)
	axes := int(x.rank) - 2
	if !x.writes() || w.len() != w.dims[0]*w.dims[1] || slices.Max(k.Stride[:axes]) == 1 || slices.Max(k.Padding[:axes]) > 0 {
		return seen, false
	}
	order := layout.ChannelsLast(int(x.rank))
	seen = x.view
	order.Strides(seen.strides(), seen.shape())
	for i := range axes {
		seen.dims[2+i], seen.steps[2+i] = y.dims[2+i], seen.steps[2+i]*k.Stride[i]
		k.Stride[i] = 1
	}
	x.dims, x.value, seen.value = seen.dims, p.newTemporary(x.dtype, seen.len()).value, other
	order.Strides(x.strides(), x.shape())
	return seen.flat(order), true
}
