package main

// doubleLoops are the arithmetic of float64, and its conversions. They take only as many
// elements as fill whole vectors of float32, and package vec does the rest.
func doubleLoops() []loop {
	// each calls body for each vector's worth of elements. Its two positions are those of float64s.
	each := func(w *writer, n word, body func(single position, doubles [2]position)) {
		twice := w.number(0)
		w.vectors(w.number(0), n, 1, func(at []position) {
			body(at[0], [2]position{{index: twice}, {index: twice, offset: w.lanes()}})
			w.advance(twice, nil, 1, 2*w.lanes())
		})
	}
	arithmetic := func(name string, steps ...operation) loop {
		return loop{"doubles[kernel." + name + "]", "(out, a, b, c []float64, p, q float64)", func(w *writer) {
			out, in := w.base("out"), []word{w.base("a"), w.base("b"), w.base("c")}
			each(w, w.length("out"), func(_ position, doubles [2]position) {
				for _, at := range doubles {
					v := w.stream(in[0], at)
					for i, op := range steps {
						v = w.do(op, v, w.stream(in[i+1], at))
					}
					w.deliver(out, at, v)
				}
			})
		}}
	}
	return []loop{
		arithmetic("Add", addDoubles), arithmetic("Sub", subDoubles), arithmetic("Mul", mulDoubles), arithmetic("Div", divDoubles),
		arithmetic("MulAdd", mulDoubles, addDoubles),
		{"FromFloat64", "(dst []float32, src []float64)", func(w *writer) {
			dst, src := w.base("dst"), w.base("src")
			each(w, w.length("dst"), func(at position, doubles [2]position) {
				w.deliver(dst, at, w.fromDoubles(w.stream(src, doubles[0]), w.stream(src, doubles[1])))
			})
		}},
		{"ToFloat64", "(dst []float64, src []float32)", func(w *writer) {
			dst, src := w.base("dst"), w.base("src")
			each(w, w.length("dst"), func(at position, doubles [2]position) {
				lo, hi := w.toDoubles(w.stream(src, at))
				w.deliver(dst, doubles[0], lo)
				w.deliver(dst, doubles[1], hi)
			})
		}},
	}
}
