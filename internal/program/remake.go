package program

import (
	"slices"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/store"
)

// remakeProducts drops a 1×1 convolution that widens its input, if only BatchNorm's kernels read
// the result. They multiply again in each pass, which moves fewer bytes than reading the wide
// tensor, and so it is never stored. The input's gradient of one that narrows goes the same way.
func remakeProducts(p *program) {
	if p.fusion.Remakes == 0 {
		return
	}
	u := p.usages()
	for i, in := range p.instructions {
		k, ok := callOf[kernel.Conv](in)
		if !ok {
			continue
		}
		w := widening{p, in, k, in.field(&k.X), in.field(&k.Y)}
		if w.narrow.writes() {
			w.narrow, w.wide = w.wide, w.narrow
		}
		readers := u[w.wide.value].reads
		if !w.pays() || len(u[w.wide.value].writes) != 1 || slices.ContainsFunc(readers, func(j int) bool {
			return w.field(p.instructions[j]) == nil ||
				slices.ContainsFunc(in.operands, func(o operand) bool { return o.reads() && u[o.value].writtenIn(i, j+1) })
		}) {
			continue
		}
		for _, j := range readers {
			w.moveInto(p.instructions[j])
		}
		p.instructions[i] = nil
	}
	p.dropNil()
}

// A widening is a convolution, or its input's gradient, that may make a wide tensor of a narrow one.
type widening struct {
	*program
	call         *instruction
	conv         *kernel.Conv
	narrow, wide *operand
}

func (w *widening) forward() bool { return w.wide.slot == &w.conv.Y }

// pays reports whether the result is a large temporary, each of whose pixels is a much
// narrower one times a matrix.
func (w *widening) pays() bool {
	k, channels, depth, axes := w.conv, w.wide.dims[1], w.narrow.dims[1], int(w.wide.rank)-2
	return w.wide.writes() && w.values[w.wide.value].kind == temporary && w.covers(&w.wide.view) && w.startsBuffer(w.narrow) && w.startsBuffer(w.call.field(&k.W)) &&
		w.wide.bytes() >= w.fusion.Remakes && w.wide.dtype.Size() == 2 && !k.Act.On() && !w.call.has(&k.Addend, &k.Gain) &&
		k.Groups == 1 && w.call.field(&k.W).len() == channels*depth && slices.Max(k.Stride[:axes]) == 1 && slices.Max(k.Padding[:axes]) == 0 &&
		depth <= kernel.MaxFilterDepth && 2*depth <= channels && channels <= kernel.MaxFilterChannels && depth%8 == 0 && channels%8 == 0
}

// startsBuffer reports whether o has the alignment of a fresh allocation.
func (p *program) startsBuffer(o *operand) bool {
	return o.offset == 0 && p.values[o.value].kind != outside
}

// field returns the one operand in which a call reads the wide tensor, if it can take the factors instead.
func (w *widening) field(in *instruction) (reader *operand) {
	n := normOf(in)
	if n == nil || !n.Training || n.Inner != 1 || n.Channels != w.wide.dims[1] || !in.has(&n.Mean) || !in.has(&n.InvStd) {
		return nil
	}
	for k := range in.operands {
		o := &in.operands[k]
		if large := o.len() == w.wide.len(); (large || o.slot == &n.Mask) && (!w.startsBuffer(o) || !o.dense()) {
			return nil
		}
		if o.value == w.wide.value {
			if reader != nil || !w.covers(&o.view) {
				return nil
			}
			reader = o
		}
	}
	takes := w.forward() && reader.slot == &n.X && !in.has(&n.Filter)
	if k, ok := callOf[kernel.BatchNorm](in); ok {
		takes = takes && in.has(&k.Y)
	} else {
		g := normGrad(in)
		takes = takes || !w.forward() && (reader.slot == &g.DY || reader.slot == &g.DY2) && !in.has(&g.DYFilter)
		takes = takes && in.has(&g.DX) && !in.has(&g.Total, &g.Addend)
	}
	if !takes {
		return nil
	}
	return reader
}

func (w *widening) moveInto(in *instruction) {
	reader, n := w.field(in), normOf(in)
	reader.view = w.narrow.view
	filter := operand{&n.Filter, store.Read, w.call.field(&w.conv.W).view}
	if g := normGrad(in); !w.forward() {
		in.field(&g.DY).slot, reader.slot, filter.slot = reader.slot, &g.DY, &g.DYFilter
	} else if bias := w.call.field(&w.conv.Bias); bias != nil {
		in.operands = append(in.operands, operand{&n.Offset, store.Read, bias.view})
	}
	in.operands = append(in.operands, filter)
}
