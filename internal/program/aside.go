package program

import (
	"slices"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/tensor"
)

// setAside marks the work on weights' gradients, which nothing needs before the update, to run
// beside the rest of the backward pass. Each side then fills the gaps that the other leaves.
//
// A join ends each run of such work. It has the run's operands as its own, so that their memory
// is not used again before.
func setAside(p *program) {
	if p.fusion.Forks == 0 {
		return
	}
	p.markAside()
	var out []*instruction
	var open run
	for _, in := range p.instructions {
		if open.mustEnd(in) || !in.aside && p.changesOutside(in) {
			out = open.end(out, in.at)
		}
		if out = append(out, in); in.aside {
			open.add(in)
		} else if len(open.members) > 0 {
			open.beside++
		}
	}
	if len(open.members) > 0 {
		out = open.end(out, out[len(out)-1].at)
	}
	p.instructions = out
}

// changesOutside reports whether in has an effect that would be seen even if earlier work failed.
func (p *program) changesOutside(in *instruction) bool {
	return slices.ContainsFunc(in.operands, func(o operand) bool { return o.writes() && p.values[o.value].kind == outside })
}

// markAside marks the products and sums whose results only go to the update, and the maps on their way there.
func (p *program) markAside() {
	urgent := make([]bool, len(p.values))
	for _, in := range slices.Backward(p.instructions) {
		leisurely := in.origin.Backward && !slices.ContainsFunc(in.operands, func(o operand) bool { return o.writes() && urgent[o.value] })
		passesOn := false
		switch in.call.args.(type) {
		case *kernel.Update, *kernel.CastAll, *many, *External:
			passesOn = true
		case *kernel.Map:
			in.aside = leisurely
			passesOn = leisurely
		case *kernel.Conv:
			in.aside = leisurely && in.bytes() <= p.fusion.Forks
		case *kernel.MatMul, *kernel.Reduce:
			in.aside = leisurely
		}
		for _, o := range in.operands {
			urgent[o.value] = urgent[o.value] || o.reads() && !passesOn
		}
	}
}

// A run is instructions that are set aside one after another.
type run struct {
	operands []operand
	members  []*instruction
	beside   int // the instructions that have been passed since it began
}

func (r *run) add(in *instruction) {
	r.operands, r.members = append(r.operands, in.operands...), append(r.members, in)
}

// mostBeside is how many instructions may pass a run.
const mostBeside = 4

// mustEnd reports whether the run must be joined before an instruction. It is also
// ended where it would otherwise hold its memory for long.
func (r *run) mustEnd(in *instruction) bool {
	switch {
	case len(r.operands) == 0:
		return false
	case in.barrier || r.beside >= mostBeside:
		return true
	case in.aside:
		return r.beside >= 2 || len(r.operands) > near
	}
	return r.clashes(in)
}

func (r *run) clashes(in *instruction) bool {
	return slices.ContainsFunc(in.operands, func(o operand) bool {
		return slices.ContainsFunc(r.operands, func(other operand) bool { return o.value == other.value && (o.writes() || other.writes()) })
	})
}

type join struct{ Held []*tensor.Tensor }

func (in *instruction) joins() bool {
	_, ok := callOf[join](in)
	return ok
}

// end appends the run's join to a list, and empties the run. One with nothing beside it needs none.
func (r *run) end(list []*instruction, at int) []*instruction {
	defer func() { *r = run{} }()
	if r.beside == 0 {
		for _, in := range r.members {
			in.aside = false
		}
		return list
	}
	k := &join{make([]*tensor.Tensor, len(r.operands))}
	in := &instruction{origin: Origin{Op: "Join", Backward: true}, at: at, call: newCall(k, plain(func(b backend, _ *join) {
		if forker, ok := b.(kernel.Forker); ok {
			forker.Join()
		}
	}))}
	in.call.name = "Join"
	for i, o := range r.operands {
		in.operands = append(in.operands, operand{&k.Held[i], store.Read, o.view})
	}
	return append(list, in)
}
