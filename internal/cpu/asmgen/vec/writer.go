package main

import (
	"fmt"
	"math"
)

// A writer adds arguments, control flow and shorthand to a machine, for the
// length of one function.
type writer struct {
	machine
	signature
	labels int
}

func (w *writer) place(name string) int {
	offsets, _ := w.frame()
	offset, ok := offsets[name]
	if !ok {
		panic("no parameter " + name + " in " + string(w.signature))
	}
	return offset
}

func (w *writer) word(name string) word    { return w.wordArg(name, w.place(name)) }
func (w *writer) base(name string) word    { return w.wordArg(name+"_base", w.place(name)) }
func (w *writer) length(name string) word  { return w.wordArg(name+"_len", w.place(name)+8) }
func (w *writer) float(name string) vector { return w.floatArg(name, w.place(name)) }
func (w *writer) result(v vector)          { w.setResult(w.place("ret"), v) }

func (w *writer) newLabel(kind string) string {
	w.labels++
	return fmt.Sprint(kind, w.labels)
}

// optional writes body twice: for when a slice is empty, with a nil base, and
// for when it is not.
func (w *writer) optional(name string, body func(base word)) {
	w.ifPositive(w.length(name), func() { body(w.base(name)) }, func() { body(nil) })
}

func (w *writer) ifPositive(n word, then, otherwise func()) {
	other, done := w.newLabel("else"), w.newLabel("done")
	w.jumpIfLess(n, w.number(1), other)
	then()
	w.jump(done)
	w.label(other)
	otherwise()
	w.label(done)
}

// while repeats body as long as a < b.
func (w *writer) while(a, b word, body func()) {
	top, test := w.newLabel("loop"), w.newLabel("test")
	w.jump(test)
	w.label(top)
	body()
	w.label(test)
	w.jumpIfLess(a, b, top)
}

// vectors advances i towards n by groups of so many whole vectors.
func (w *writer) vectors(i, n word, count int, body func(group []position)) {
	group := make([]position, count)
	for j := range group {
		group[j] = position{index: i, offset: j * w.lanes()}
	}
	w.while(i, w.offset(n, nil, 1, 1-count*w.lanes()), func() {
		body(group)
		w.advance(i, nil, 1, count*w.lanes())
	})
}

// singles advances i to n by elements.
func (w *writer) singles(i, n word, body func(group []position)) {
	w.while(i, n, func() {
		body([]position{{index: i, single: true}})
		w.advance(i, nil, 1, 1)
	})
}

// groups covers [0, n), with groups of unroll vectors for as long as they fit.
func (w *writer) groups(n word, unroll int, body func(group []position)) {
	i := w.number(0)
	if unroll > 1 {
		w.vectors(i, n, unroll, body)
	}
	w.vectors(i, n, 1, body)
	w.singles(i, n, body)
}

// each covers [0, n).
func (w *writer) each(n word, body func(at position)) {
	w.groups(n, 1, func(group []position) { body(group[0]) })
}

// eachLine is each for a short body. It takes a cache line at a time, so that it fetches each once.
func (w *writer) eachLine(n word, body func(at position)) {
	w.groups(n, max(16/w.lanes(), 1), func(group []position) {
		for _, at := range group {
			body(at)
		}
	})
}

// A folding is a way to combine many values into one.
type folding struct {
	identity float64
	join     func(a, b vector) vector
}

func (w *writer) summing() folding { return folding{0, w.add} }

// fold covers [0, n) with a body that updates count accumulators, and returns
// their totals in the first lane. Each unrolled step has a set of its own.
func (w *writer) fold(n word, f folding, count, unroll int, body func(at position, acc []vector)) []vector {
	sets := make([][]vector, unroll)
	for j := range sets {
		for range count {
			sets[j] = append(sets[j], w.variable(w.c(f.identity)))
		}
	}
	step := func(group []position) {
		for j, at := range group {
			body(at, sets[j])
		}
	}
	i := w.number(0)
	w.vectors(i, n, len(sets), step)
	w.vectors(i, n, 1, step)
	for k, acc := range sets[0] {
		total := acc
		for _, set := range sets[1:] {
			total = f.join(total, set[k])
		}
		w.assign(acc, w.across(total, f))
	}
	w.singles(i, n, step)
	return sets[0]
}

// across folds the lanes of v into its first.
func (w *writer) across(v vector, f folding) vector {
	for left := w.lanes(); left > 1; left /= 2 {
		v = f.join(w.zip(v, v))
	}
	return v
}

func (w *writer) get(base word, at position) vector    { return w.load(f32, base, at) }
func (w *writer) put(base word, at position, v vector) { w.store(f32, base, at, v) }

// stream is get for data that comes from far, and is read in order.
func (w *writer) stream(base word, at position) vector {
	w.expect(f32, base, at)
	return w.get(base, at)
}

// deliver is put for data that goes far, and is written in order.
func (w *writer) deliver(base word, at position, v vector) {
	w.expect(f32, base, at)
	w.put(base, at, v)
}

// expect asks for the cache line that a loop will soon reach. Processors do so
// unasked, but not far enough ahead to fill one core's path to memory.
func (w *writer) expect(e element, base word, at position) {
	const line = 16 // float32s
	ahead := 2048   // bytes
	if e.size() == 2 {
		ahead = 8192 // halves are converted a tile at a time, so the next can arrive while this one is worked on
	}
	if !at.single && at.offset%line == 0 {
		w.prefetch(e, base, position{index: at.index, offset: at.offset + ahead/e.size()})
	}
}

// field returns the i-th 32 bits at p, in every lane.
func (w *writer) field(p word, i int) vector { return w.get(p, position{offset: i, single: true}) }

func (w *writer) c(v float64) vector     { return w.constant(math.Float32bits(float32(v))) }
func (w *writer) add(a, b vector) vector { return w.do(add, a, b) }
func (w *writer) sub(a, b vector) vector { return w.do(sub, a, b) }
func (w *writer) mul(a, b vector) vector { return w.do(mul, a, b) }
func (w *writer) div(a, b vector) vector { return w.do(div, a, b) }
func (w *writer) abs(v vector) vector    { return w.do(and, v, w.constant(1<<31-1)) }
func (w *writer) negAbs(v vector) vector { return w.do(or, v, w.constant(1<<31)) }
func (w *writer) isNaN(v vector) mask    { return w.compare(notEqual, v, v) }

// max and min pass on a NaN from either side.
func (w *writer) max(a, b vector) vector { return w.choose(w.isNaN(b), b, w.do(atLeast, a, b)) }
func (w *writer) min(a, b vector) vector { return w.choose(w.isNaN(b), b, w.do(atMost, a, b)) }

// nonzero returns all ones where v is not 0. A product that is and-ed with it
// is exactly 0 when v is, even if the other factor is not finite.
func (w *writer) nonzero(v vector) vector {
	return w.keep(w.compare(notEqual, v, w.c(0)), w.constant(math.MaxUint32))
}
