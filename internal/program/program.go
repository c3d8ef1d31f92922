// Package program sees a step as a whole. A [Recorder] stands in for a back end and
// notes each kernel call. The passes then rewrite that list, and a plan runs what
// is left of it, at once or as a replay.
//
// A pass knows instructions, and never layers or networks.
package program

import (
	"reflect"
	"slices"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/tensor"
)

// A program is kernel calls in order, and the values that they use.
type program struct {
	instructions []*instruction
	// values begins with one for each buffer that was recorded.
	values []value

	recorded map[reflect.Type]bool // the arguments of the calls

	fusion kernel.Fusion
	Options
	arena int // bytes

	stock            // of the instructions that passes add
	used     []usage // room for usages
	usedAt   []int
	grouping grouping
}

// A value is the memory of one buffer.
type value struct {
	size int // in bytes
	kind valueKind
	// A temporary's place in the arena, and the instructions between which any value
	// is in use, are set by the last pass.
	offset, first, last int
}

type valueKind uint8

const (
	temporary valueKind = iota // nobody holds it when the program ends
	result                     // the program makes it, and somebody holds it
	outside                    // it was there before, and keeps its order of writes
)

// An Origin says which operation asked for a kernel, for errors and profiles.
type Origin struct {
	Op, Layer string
	Backward  bool
}

// An instruction is a call of one kernel. Between the passes lift and fuse, a Map or
// a Reduce may be a loop instead: its views are then flat and of one length, and the
// first is its result.
type instruction struct {
	operands []operand
	call     *call // nil for a loop
	loop
	// A barrier can fail or take effect in ways that its operands do not show, so
	// nothing moves across it.
	barrier bool
	// aside says that it may run beside what follows, up to the next join.
	aside bool

	origin Origin
	at     int // its place in the recording
}

// A loop is the work of a Map, or of a Reduce if length is not 0.
type loop struct {
	op       kernel.MapOp
	p, q     float64 // p is also a sum's scale
	implicit bool    // as in kernel.Map

	fold            kernel.ReduceOp
	length, spacing int // as in kernel.Term

	// feeds says that the loop was made for the next one that does not, and goes with it.
	feeds bool
	group *group // the kernel that it will be part of
}

// Most passes read only an operand's access and value, which are side by side for the cache.
type operand struct {
	slot   **tensor.Tensor // the field of a call that takes it
	access store.Access
	view
}

func (o *operand) reads() bool  { return o.access&store.Read != 0 }
func (o *operand) writes() bool { return o.access&store.Write != 0 }

func (in *instruction) isMap() bool  { return in.call == nil && in.length == 0 }
func (in *instruction) isFold() bool { return in.call == nil && in.length != 0 }

// cost returns that of a map. Every back end multiplies the smallest powers out.
func (in *instruction) cost() kernel.Cost {
	switch {
	case in.op == kernel.PowScalar && (in.p == 1 || in.p == 2 || in.p == 3):
		return kernel.Cheap
	case in.op == kernel.PowScalar && (in.p == -1 || in.p == -2):
		return kernel.Dear
	}
	return kernel.Formulas[in.op].Cost
}

// places returns the length of a loop.
func (in *instruction) places() int { return in.operands[0].len() }

// bytes returns how much memory the instruction moves.
func (in *instruction) bytes() (n int) {
	for k := range in.operands {
		n += in.operands[k].bytes()
	}
	return n
}

// field returns the operand that a call has in one of its fields, or nil.
func (in *instruction) field(slot **tensor.Tensor) *operand {
	for i := range in.operands {
		if in.operands[i].slot == slot {
			return &in.operands[i]
		}
	}
	return nil
}

// has reports whether a call has an operand in any of the fields.
func (in *instruction) has(fields ...**tensor.Tensor) bool {
	return slices.ContainsFunc(fields, func(field **tensor.Tensor) bool { return in.field(field) != nil })
}

// calls reports whether a call with such arguments was recorded. A pass that is about
// those asks first, since that is quicker than finding the usages.
func calls[K any](p *program) bool { return p.recorded[reflect.TypeFor[*K]()] }

// callOf returns the arguments of in, if it is a call that has such.
func callOf[K any](in *instruction) (k *K, ok bool) {
	if in != nil && in.call != nil {
		k, ok = in.call.args.(*K)
	}
	return k, ok
}

// newTemporary returns a flat view of all of a new value.
func (p *program) newTemporary(dtype tensor.DType, n int) view {
	p.values = append(p.values, value{size: n * dtype.Size()})
	v := view{value: len(p.values) - 1, dtype: dtype}
	v.push(n, 1)
	return v
}

// elements returns how many of v's type its value holds.
func (p *program) elements(v *view) int { return p.values[v.value].size / v.dtype.Size() }

// covers reports whether v has each element of its value once, in any order.
func (p *program) covers(v *view) bool { return v.dense() && v.len() == p.elements(v) }

// isWhole reports whether the flat v is its value from first to last.
func (p *program) isWhole(v *view) bool { return v.inOrder() && v.len() == p.elements(v) }

// usualUses is how often most values are used: they are written once, and read twice at most.
const usualUses = 3

// A usage lists the instructions that use one value, in order.
type usage struct{ reads, writes []int }

// usages returns the usage of each value. The next call overwrites them.
func (p *program) usages() []usage {
	// With the usual uses, a value needs no room of its own.
	n := len(p.values)
	p.used, p.usedAt = slices.Grow(p.used[:0], n)[:n], slices.Grow(p.usedAt[:0], 3*n)[:3*n]
	all, room := p.used, p.usedAt
	for v := range all {
		all[v] = usage{room[3*v : 3*v : 3*v+2], room[3*v+2 : 3*v+2 : 3*v+3]}
	}
	for i, in := range p.instructions {
		for k := range in.operands {
			o := &in.operands[k]
			u := &all[o.value]
			if o.reads() && !endsWith(u.reads, i) {
				u.reads = append(u.reads, i)
			}
			if o.writes() && !endsWith(u.writes, i) {
				u.writes = append(u.writes, i)
			}
		}
	}
	return all
}

func endsWith(list []int, i int) bool { return len(list) > 0 && list[len(list)-1] == i }

// last returns the last instruction that uses the value, or -1.
func (u *usage) last() int {
	last := -1
	for _, list := range [...][]int{u.reads, u.writes} {
		if len(list) > 0 {
			last = max(last, list[len(list)-1])
		}
	}
	return last
}

// writtenIn reports whether one of the instructions [from, to) writes the value.
func (u *usage) writtenIn(from, to int) bool {
	i, _ := slices.BinarySearch(u.writes, from)
	return i < len(u.writes) && u.writes[i] < to
}

// definition returns the map that alone writes a value of the program's own, all of
// it and in order, and its place. It returns nil if there is none.
func (p *program) definition(u []usage, value int) (*instruction, int) {
	if value >= len(u) || p.values[value].kind == outside || len(u[value].writes) != 1 {
		return nil, 0
	}
	at := u[value].writes[0]
	if in := p.instructions[at]; in != nil && in.isMap() && p.isWhole(&in.operands[0].view) {
		return in, at
	}
	return nil, 0
}

// replaceValues gives each operand the value that it leads to in to, where -1 ends the way.
func (p *program) replaceValues(to []int) {
	if !slices.ContainsFunc(to, func(v int) bool { return v >= 0 }) {
		return
	}
	for _, in := range p.instructions {
		for k := range in.operands {
			in.operands[k].value = follow(to, in.operands[k].value)
		}
	}
}

func follow(to []int, from int) int {
	end := from
	for to[end] >= 0 {
		end = to[end]
	}
	for from != end {
		from, to[from] = to[from], end
	}
	return end
}

// insert puts new instructions before those at the given places.
func (p *program) insert(before map[int][]*instruction) {
	if len(before) == 0 {
		return
	}
	var all []*instruction
	for i, in := range p.instructions {
		all = append(append(all, before[i]...), in)
	}
	p.instructions = all
}

// dropNil removes the instructions that a pass has set to nil.
func (p *program) dropNil() {
	p.instructions = slices.DeleteFunc(p.instructions, func(in *instruction) bool { return in == nil })
}
