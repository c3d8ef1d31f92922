package main

// abreast is a machine whose every load takes two neighbouring vectors, and which writes
// each instruction on them twice. A long formula is one chain of dependent steps, longer
// than a processor looks ahead, so two side by side take little more time than one.
type abreast struct{ machine }

// A couple is a vector or a mask of such a machine. Any other value stands for both members.
type couple [2]any

func member(v any, i int) any {
	if p, ok := v.(couple); ok {
		return p[i]
	}
	return v
}

func twice[V any](f func(i int) V) couple { return couple{f(0), f(1)} }

func (m abreast) lanes() int { return 2 * m.machine.lanes() }

func (m abreast) shifted(at position, i int) position {
	at.offset += i * m.machine.lanes()
	return at
}

func (m abreast) load(e element, base word, at position) vector {
	return twice(func(i int) vector { return m.machine.load(e, base, m.shifted(at, i)) })
}

func (m abreast) store(e element, base word, at position, v vector) {
	for i := range 2 {
		m.machine.store(e, base, m.shifted(at, i), member(v, i))
	}
}

func (m abreast) prefetch(e element, base word, at position) {
	const line = 16 // elements
	if m.machine.prefetch(e, base, at); m.lanes() > line {
		m.machine.prefetch(e, base, m.shifted(at, 1))
	}
}

func (m abreast) do(op operation, a, b vector) vector {
	return twice(func(i int) vector { return m.machine.do(op, member(a, i), member(b, i)) })
}

func (m abreast) fma(a, b, c vector) vector {
	return twice(func(i int) vector { return m.machine.fma(member(a, i), member(b, i), member(c, i)) })
}

func (m abreast) sqrt(v vector) vector {
	return twice(func(i int) vector { return m.machine.sqrt(member(v, i)) })
}

func (m abreast) intToFloat(v vector) vector {
	return twice(func(i int) vector { return m.machine.intToFloat(member(v, i)) })
}

func (m abreast) shiftLeft(v vector, bits int) vector {
	return twice(func(i int) vector { return m.machine.shiftLeft(member(v, i), bits) })
}

func (m abreast) shiftRight(v vector, bits int) vector {
	return twice(func(i int) vector { return m.machine.shiftRight(member(v, i), bits) })
}

func (m abreast) compare(c comparison, a, b vector) mask {
	return twice(func(i int) mask { return m.machine.compare(c, member(a, i), member(b, i)) })
}

func (m abreast) choose(k mask, a, b vector) vector {
	return twice(func(i int) vector { return m.machine.choose(member(k, i), member(a, i), member(b, i)) })
}

func (m abreast) keep(k mask, v vector) vector {
	return twice(func(i int) vector { return m.machine.keep(member(k, i), member(v, i)) })
}

func (m abreast) drop(k mask, v vector) vector {
	return twice(func(i int) vector { return m.machine.drop(member(k, i), member(v, i)) })
}

// eachAbreast is each, two vectors at a time for as long as they fit.
func (w *writer) eachAbreast(n word, body func(at position)) {
	i, single := w.number(0), w.machine
	first := func(group []position) { body(group[0]) }
	w.machine = abreast{single}
	w.vectors(i, n, 1, first)
	w.machine = single
	w.vectors(i, n, 1, first)
	w.singles(i, n, first)
}

// sumAbreast returns, in its first lane, the sum of the terms over [0, n).
func (w *writer) sumAbreast(n word, term func(at position) vector) vector {
	i, single, sum := w.number(0), w.machine, w.variable(w.c(0))
	tally := func(group []position) {
		v := term(group[0])
		if both, ok := v.(couple); ok {
			v = single.do(add, both[0], both[1])
		}
		single.assign(sum, single.do(add, sum, v))
	}
	w.machine = abreast{single}
	w.vectors(i, n, 1, tally)
	w.machine = single
	w.vectors(i, n, 1, tally)
	w.assign(sum, w.across(sum, w.summing()))
	w.singles(i, n, tally)
	return sum
}
