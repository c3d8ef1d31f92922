package main

func moveLoops() []loop {
	const widening, narrowing = "(dst []float32, src []uint16)", "(dst []uint16, src []float32)"
	same := func(_ *writer, v vector) vector { return v }
	return []loop{
		{"Uniforms", "(dst []float32, key0, key1, count0, count1 uint32)", uniforms},
		{"Transpose", "(dst, src []float32, rows, cols, dstStep, srcStep int)", transpose},
		{"Evens", "(dst, src []float32)", evens},
		{"Reverse", "(dst, src []float32)", reverse},
		{"ScaleRows", "(dst, src, scales []float32, width, dstStep, srcStep int)", scaleRows},
		{"Prefetch", "(x []float32)", func(w *writer) {
			const line = 64 // bytes
			x := w.base("x")
			w.while(x, w.offset(x, w.length("x"), 4, 0), func() {
				w.prefetch(f32, x, position{})
				w.advance(x, nil, 1, line)
			})
		}},
		{"FromBytes", "(dst []float32, src []byte)", conversion(f32, u8, (*writer).intToFloat)},
		{"ToTruths", "(dst []byte, src []float32)", conversion(u8, f32, func(w *writer, v vector) vector {
			return w.keep(w.compare(notEqual, v, w.c(0)), w.constant(1))
		})},
		{"FromFloat16", widening, conversion(f32, f16, same)},
		{"ToFloat16", narrowing, conversion(f16, f32, same)},
		{"FromBFloat16", widening, conversion(f32, u16, func(w *writer, v vector) vector { return w.shiftLeft(v, 16) })},
		{"ToBFloat16", narrowing, conversion(u16, f32, func(w *writer, v vector) vector {
			return w.do(and, w.shiftRight(w.bfloat(v, w.constant(quietBit), w.constant(1), w.constant(0x7fff)), 16), w.constant(0xffff))
		})},
		{"numbersToBFloat16", narrowing + " float32", numbersToBFloat16},
		{"RoundToBFloat16", "(dst, src []float32)", roundToBFloat16},
	}
}

// quietBit is set in a NaN, which rounding could turn into an infinity.
const quietBit = 0x40 << 16

// bfloat returns what has the bfloat16 nearest to v in its upper half.
func (w *writer) bfloat(v, quiet, one, belowHalf vector) vector {
	return w.choose(w.isNaN(v), w.do(or, v, quiet), w.bfloatOfNumber(v, one, belowHalf))
}

func (w *writer) bfloatOfNumber(v, one, belowHalf vector) vector {
	odd := w.do(and, w.shiftRight(v, 16), one)
	return w.do(addInt, w.do(addInt, v, belowHalf), odd)
}

// roundToBFloat16 keeps its constants in registers, since loading them would take longer than its arithmetic.
func roundToBFloat16(w *writer) {
	dst, src := w.base("dst"), w.base("src")
	one, belowHalf, quiet, upper := w.constant(1), w.constant(0x7fff), w.constant(quietBit), w.constant(0xffff<<16)
	w.eachLine(w.length("dst"), func(at position) {
		w.put(dst, at, w.do(and, w.bfloat(w.stream(src, at), quiet, one, belowHalf), upper))
	})
}

// numbersToBFloat16 takes whole pairs of vectors, and little more than half of ToBFloat16's
// instructions. It returns their sum, which shows whether there was a NaN that it got wrong.
func numbersToBFloat16(w *writer) {
	dst, src, sum := w.base("dst"), w.base("src"), w.variable(w.c(0))
	one, belowHalf := w.constant(1), w.constant(0x7fff)
	w.vectors(w.number(0), w.length("dst"), 2, func(at []position) {
		a, b := w.stream(src, at[0]), w.stream(src, at[1])
		w.assign(sum, w.add(sum, w.add(a, b)))
		w.expect(u16, dst, position{})
		w.put(dst, position{}, w.upperHalves(w.bfloatOfNumber(a, one, belowHalf), w.bfloatOfNumber(b, one, belowHalf)))
		w.advance(dst, nil, 1, 4*w.lanes())
	})
	w.result(w.across(sum, w.summing()))
}

func conversion(to, from element, f func(*writer, vector) vector) func(*writer) {
	return func(w *writer) {
		dst, src := w.base("dst"), w.base("src")
		w.eachLine(w.length("dst"), func(at position) {
			w.expect(from, src, at)
			w.expect(to, dst, at)
			w.store(to, dst, at, f(w, w.load(from, src, at)))
		})
	}
}

func evens(w *writer) {
	dst, src, n, i := w.base("dst"), w.base("src"), w.length("dst"), w.number(0)
	// The last element is left to the second loop, since src may end with it.
	w.vectors(i, w.offset(n, nil, 1, -1), 1, func(at []position) {
		w.deliver(dst, at[0], w.evens(w.stream(src, position{}), w.stream(src, position{offset: w.lanes()})))
		w.advance(src, nil, 1, 2*4*w.lanes())
	})
	w.singles(i, n, func(at []position) {
		w.put(dst, at[0], w.field(src, 0))
		w.advance(src, nil, 1, 2*4)
	})
}

func reverse(w *writer) {
	const ahead = 512 // elements
	dst, n := w.base("dst"), w.length("dst")
	src := w.offset(w.base("src"), n, 4, 0)
	w.each(n, func(at position) {
		if at.single {
			w.advance(src, nil, 1, -4)
			w.put(dst, at, w.field(src, 0))
			return
		}
		w.advance(src, nil, 1, -4*w.lanes())
		w.prefetch(f32, src, position{offset: -ahead})
		w.deliver(dst, at, w.reverse(w.get(src, position{})))
	})
}

// scaleRows fetches a later row as it goes, since the rows may be too far apart for the processor to do so.
func scaleRows(w *writer) {
	const ahead = 8 // rows
	dst, src, scale, dstStep, srcStep := w.base("dst"), w.base("src"), w.base("scales"), w.word("dstStep"), w.word("srcStep")
	nextDst, nextSrc := w.base("dst"), w.base("src")
	for range ahead {
		w.advance(nextDst, dstStep, 4, 0)
		w.advance(nextSrc, srcStep, 4, 0)
	}
	w.while(scale, w.offset(scale, w.length("scales"), 4, 0), func() {
		factor := w.field(scale, 0)
		w.each(w.word("width"), func(at position) {
			if !at.single {
				w.prefetch(f32, nextDst, at)
				w.prefetch(f32, nextSrc, at)
			}
			w.put(dst, at, w.mul(w.get(src, at), factor))
		})
		w.advance(scale, nil, 1, 4)
		w.advance(dst, dstStep, 4, 0)
		w.advance(nextDst, dstStep, 4, 0)
		w.advance(src, srcStep, 4, 0)
		w.advance(nextSrc, srcStep, 4, 0)
	})
}

// interleave returns the first lanes of all the rows, then their second, and so
// on. The rows are a power of two in number.
func (w *writer) interleave(rows []vector) []vector {
	n := len(rows)
	for left := n; left > 1; left /= 2 {
		next := make([]vector, n)
		for i := range n / 2 {
			next[2*i], next[2*i+1] = w.zip(rows[i], rows[i+n/2])
		}
		rows = next
	}
	return rows
}

// transpose does the whole squares, with a vector to a side.
func transpose(w *writer) {
	n, src, dstStep, srcStep := w.lanes(), w.base("src"), w.word("dstStep"), w.word("srcStep")
	w.vectors(w.number(0), w.word("cols"), 1, func(col []position) {
		dst := w.base("dst")
		w.vectors(w.number(0), w.word("rows"), 1, func(row []position) {
			square, from := make([]vector, n), w.offset(src, nil, 1, 0)
			for i := range square {
				square[i] = w.get(from, row[0])
				w.advance(from, srcStep, 4, 0)
			}
			for _, v := range w.interleave(square) {
				w.put(dst, col[0], v)
				w.advance(dst, dstStep, 4, 0)
			}
		})
		for range n {
			w.advance(src, srcStep, 4, 0)
		}
	})
}
