package main

// A table walks the rows of one of BatchNorm's loops.
type table struct {
	*writer
	byRow bool
	width word
	// The pointers that move on after each row. Those that are nil stay so.
	data, lanes []word
}

// rows calls body for each row of the slice x, whose base is the first of data.
func (t *table) rows(body func()) {
	t.while(t.data[0], t.offset(t.data[0], t.length("x"), 4, 0), func() {
		body()
		for _, p := range t.data {
			if p != nil {
				t.advance(p, t.width, 4, 0)
			}
		}
		for _, p := range t.lanes {
			if p != nil && t.byRow {
				t.advance(p, nil, 1, 4)
			}
		}
	})
}

// coefficient returns a way to get this row's values by lane, or nil for nil.
func (t *table) coefficient(p word) func(position) vector {
	switch {
	case p == nil:
		return nil
	case t.byRow:
		v := t.field(p, 0)
		return func(position) vector { return v }
	}
	return func(at position) vector { return t.get(p, at) }
}

// tally adds Σ a to sums and Σ a·b to products, over a row, by lane.
func (t *table) tally(sums, products word, unroll int, terms func(at position) (a, b vector)) {
	if !t.byRow {
		t.eachLine(t.width, func(at position) {
			a, b := terms(at)
			t.put(sums, at, t.add(a, t.get(sums, at)))
			t.put(products, at, t.fma(a, b, t.get(products, at)))
		})
		return
	}
	totals := t.fold(t.width, t.summing(), 2, unroll, func(at position, acc []vector) {
		a, b := terms(at)
		t.assign(acc[0], t.add(a, acc[0]))
		t.assign(acc[1], t.fma(a, b, acc[1]))
	})
	for i, p := range []word{sums, products} {
		t.put(p, position{single: true}, t.add(totals[i], t.field(p, 0)))
	}
}

func normLoops() []loop {
	loops := []loop{
		{"RectifyMask", "(y []float32, mask []byte, slope, bound float32)", rectifyMask},
		{"ApplyMask", "(y, a, b []float32, mask []byte, set, unset float32)", applyMask},
	}
	for _, by := range []string{"[ByColumn]", "[ByRow]"} {
		walk := func(body func(*table)) func(*writer) {
			return func(w *writer) { body(&table{writer: w, byRow: by == "[ByRow]", width: w.word("width")}) }
		}
		const settings = " []float32, width int, slope, bound float32)"
		loops = append(loops,
			loop{"Moments" + by, "(sum, squares, x, mean []float32, width int)", walk(moments)},
			loop{"Normalize" + by, "(y, x, z, mean, gain, bias" + settings, walk(normalize)},
			loop{"GradSums" + by, "(sum, dot, x, dy, mean, gain, bias" + settings, walk(gradSums)},
			loop{"GradInput" + by, "(dx, x, dy, mean, gain, bias, drift, tilt" + settings, walk(gradInput)},
		)
	}
	return loops
}

func moments(t *table) {
	sum, squares, x, mean := t.base("sum"), t.base("squares"), t.base("x"), t.base("mean")
	t.data, t.lanes = []word{x}, []word{sum, squares, mean}
	t.rows(func() {
		mean := t.coefficient(mean)
		t.tally(sum, squares, 4, func(at position) (a, b vector) {
			d := t.sub(t.stream(x, at), mean(at))
			return d, d
		})
	})
}

func normalize(t *table) {
	y, x, mean, gain, bias := t.base("y"), t.base("x"), t.base("mean"), t.base("gain"), t.base("bias")
	walk := func(z word, r rectifier) {
		t.data, t.lanes = []word{x, y, z}, []word{mean, gain, bias}
		t.rows(func() {
			mean, gain, bias := t.coefficient(mean), t.coefficient(gain), t.coefficient(bias)
			t.eachLine(t.width, func(at position) {
				v := t.fma(t.sub(t.stream(x, at), mean(at)), gain(at), bias(at))
				if z != nil {
					v = t.add(v, t.stream(z, at))
				}
				t.deliver(y, at, r.apply(v))
			})
		})
	}
	t.optional("z", func(z word) { t.rectifiers(func(r rectifier) { walk(z, r) }) })
}

// An adjoint has what the two backward loops share.
type adjoint struct {
	x, dy, mean, gain, bias word
	r                       rectifier
}

// adjoints calls body for a loop with a rectifier to undo, and for one without.
func (t *table) adjoints(body func(adjoint)) {
	a := adjoint{x: t.base("x"), dy: t.base("dy"), mean: t.base("mean"), gain: t.base("gain")}
	t.optional("bias", func(bias word) {
		if a.bias = bias; bias == nil {
			body(a)
			return
		}
		t.rectifiers(func(r rectifier) {
			a.r = r
			body(a)
		})
	})
}

// terms returns a way to get this row's g, x − mean and gain.
func (a adjoint) terms(t *table) func(position) (g, d, gain vector) {
	means, gains, biases := t.coefficient(a.mean), t.coefficient(a.gain), t.coefficient(a.bias)
	return func(at position) (g, d, gain vector) {
		g, d, gain = t.stream(a.dy, at), t.sub(t.stream(a.x, at), means(at)), gains(at)
		if biases != nil {
			g = a.r.undo(g, t.fma(d, gain, biases(at)))
		}
		return g, d, gain
	}
}

func gradSums(t *table) {
	sum, dot := t.base("sum"), t.base("dot")
	t.adjoints(func(a adjoint) {
		t.data, t.lanes = []word{a.x, a.dy}, []word{sum, dot, a.mean, a.gain, a.bias}
		t.rows(func() {
			terms := a.terms(t)
			t.tally(sum, dot, 2, func(at position) (g, d vector) {
				g, d, _ = terms(at)
				return g, d
			})
		})
	})
}

func gradInput(t *table) {
	dx, tilt := t.base("dx"), t.base("tilt")
	t.adjoints(func(a adjoint) {
		t.optional("drift", func(drift word) {
			tilt := tilt
			if drift == nil {
				tilt = nil
			}
			t.data, t.lanes = []word{a.x, a.dy, dx}, []word{a.mean, a.gain, a.bias, drift, tilt}
			t.rows(func() {
				terms, drift, tilt := a.terms(t), t.coefficient(drift), t.coefficient(tilt)
				t.eachLine(t.width, func(at position) {
					g, d, gain := terms(at)
					if drift != nil {
						g = t.sub(g, t.fma(tilt(at), d, drift(at)))
					}
					t.deliver(dx, at, t.mul(gain, g))
				})
			})
		})
	})
}

// masked covers the whole vectors of y, giving body the place of their bits.
func (w *writer) masked(body func(y word, at position, bits word)) {
	y, bits := w.base("y"), w.base("mask")
	w.vectors(w.number(0), w.length("y"), 1, func(group []position) {
		body(y, group[0], bits)
		w.advance(bits, nil, 1, w.lanes()/8)
	})
}

func rectifyMask(w *writer) {
	w.rectifiers(func(r rectifier) {
		w.masked(func(y word, at position, bits word) {
			v := w.get(y, at)
			w.put(y, at, r.apply(v))
			w.storeBits(bits, r.passes(v))
		})
	})
}

func applyMask(w *writer) {
	a, set, unset := w.base("a"), w.float("set"), w.float("unset")
	leaks := w.nonzero(unset)
	w.optional("b", func(b word) {
		w.masked(func(y word, at position, bits word) {
			v := w.stream(a, at)
			if b != nil {
				v = w.add(v, w.stream(b, at))
			}
			w.deliver(y, at, w.choose(w.loadBits(bits), w.mul(v, set), w.do(and, w.mul(v, unset), leaks)))
		})
	})
}
