package program

import (
	"slices"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/tensor"
)

// batchCasts joins small casts into calls of CastAll, where a launch would cost more than
// each. Those of weights move up to the first that is needed, and those of gradients down
// to their first reader.
func batchCasts(p *program) {
	if !p.fusion.Batches {
		return
	}
	u := p.usages()
	due := make([][]*batch, len(p.instructions)+1) // the batches that run before each instruction
	var open [2]*batch                             // of weights, and of gradients
	end := func(b *batch) {
		if b != nil && len(b.casts) > 1 {
			due[b.latest] = append(due[b.latest], b)
			for _, i := range b.casts {
				b.members, p.instructions[i] = append(b.members, p.instructions[i]), nil
			}
		}
	}
	var barriers []int
	for i, in := range p.instructions {
		if in.barrier {
			barriers = append(barriers, i)
		}
	}
	for i := range p.instructions {
		kind, ok := p.batchable(i, u)
		if !ok {
			continue
		}
		one := p.window(i, u, barriers)
		if b := open[kind]; b == nil || !b.take(one) {
			end(b)
			open[kind] = one
		}
	}
	end(open[0])
	end(open[1])

	var out []*instruction
	for i, batches := range due {
		for _, b := range batches {
			out = append(out, b.call())
		}
		if i < len(p.instructions) && p.instructions[i] != nil {
			out = append(out, p.instructions[i])
		}
	}
	p.instructions = out
}

// A batch is casts that can all run just before any instruction from earliest to latest.
type batch struct {
	casts            []int
	members          []*instruction
	earliest, latest int
	bytes            int
}

// mostBatched bounds the bytes that a batch makes, which are then held for longer.
const mostBatched = 32 << 20

// batchable reports whether instruction i is a small cast: from a tensor that was there
// before (kind 0), or to float32 from one that has no other use (kind 1).
func (p *program) batchable(i int, u []usage) (kind int, ok bool) {
	in := p.instructions[i]
	if !in.copies() || in.barrier {
		return 0, false
	}
	dst, src := &in.operands[0].view, &in.operands[1].view
	if !p.isWhole(dst) || !src.inOrder() || dst.bytes() > mostBatched/4 || p.values[dst.value].kind == outside || u[dst.value].writes[0] != i {
		return 0, false
	}
	switch {
	case src.dtype == tensor.Float32 && dst.dtype.Size() == 2:
		return 0, p.values[src.value].kind == outside
	case src.dtype.Size() == 2 && dst.dtype == tensor.Float32:
		// A cast that makes it might be moving too.
		return 1, p.values[src.value].kind == temporary && u[src.value].last() == i &&
			!slices.ContainsFunc(u[src.value].writes, func(i int) bool { return p.instructions[i] == nil || p.instructions[i].copies() })
	}
	return 0, false
}

func (in *instruction) copies() bool {
	k, ok := in.call.args.(*kernel.Map)
	return ok && k.Op == kernel.Copy
}

// window returns a batch of the cast at i alone.
func (p *program) window(i int, u []usage, barriers []int) *batch {
	in := p.instructions[i]
	dst, src := &u[in.operands[0].value], &u[in.operands[1].value]
	b := &batch{casts: []int{i}, latest: len(p.instructions), bytes: in.operands[0].bytes()}
	for _, others := range [...][]int{barriers, src.writes, dst.writes, dst.reads} {
		at, own := slices.BinarySearch(others, i)
		if at > 0 {
			b.earliest = max(b.earliest, others[at-1]+1)
		}
		if own {
			at++
		}
		if at < len(others) {
			b.latest = min(b.latest, others[at])
		}
	}
	return b
}

func (b *batch) take(one *batch) bool {
	earliest, latest := max(b.earliest, one.earliest), min(b.latest, one.latest)
	if earliest > latest || b.bytes+one.bytes > mostBatched {
		return false
	}
	b.casts, b.earliest, b.latest, b.bytes = append(b.casts, one.casts...), earliest, latest, b.bytes+one.bytes
	return true
}

func (b *batch) call() *instruction {
	k := &kernel.CastAll{To: make([]*tensor.Tensor, len(b.members)), From: make([]*tensor.Tensor, len(b.members))}
	in := &instruction{call: newCall(k, plain(kernel.Backend.CastAll)), origin: jointOrigin(b.members), at: b.members[0].at}
	in.origin.Layer = ""
	for i, m := range b.members {
		in.operands = append(in.operands, operand{&k.To[i], store.Write, m.operands[0].view}, operand{&k.From[i], store.Read, m.operands[1].view})
	}
	return in
}
