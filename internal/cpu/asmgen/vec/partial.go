package main

import "math"

// partialLoops cover the ordinary range of their functions, and give NaN outside it.
// Package vec lists them, and computes each such NaN again in Go.
func partialLoops() []loop {
	return []loop{
		unary("Sin", func(w *writer, a vector) vector { return w.flip(w.sine(w.abs(a), 0), a) }),
		unary("Cos", func(w *writer, a vector) vector { return w.sine(w.abs(a), 1) }),
		unary("Tan", func(w *writer, a vector) vector {
			quadrant, sin, cos := w.circle(w.abs(a))
			even := w.isEven(quadrant)
			return w.flip(w.div(w.choose(even, sin, w.sub(w.c(0), cos)), w.choose(even, cos, sin)), a)
		}),
		unary("Atan", func(w *writer, a vector) vector { return w.angle(a, w.c(1)) }),
		unary("Asin", func(w *writer, a vector) vector { return w.angle(a, w.otherSide(a)) }),
		unary("Acos", func(w *writer, a vector) vector { return w.angle(w.otherSide(a), a) }),
		binary("Atan2", (*writer).angle),
		unary("Expm1", func(w *writer, a vector) vector { return w.flip(w.abs(w.expm1(a)), a) }),
		unary("Sinh", func(w *writer, a vector) vector {
			t := w.expm1(w.abs(a))
			return w.flip(w.mul(w.add(t, w.div(t, w.add(t, w.c(1)))), w.c(0.5)), a)
		}),
		unary("Cosh", func(w *writer, a vector) vector {
			e := w.exp(w.upTo(w.abs(a), 88))
			return w.fma(e, w.c(0.5), w.div(w.c(0.5), e))
		}),
		unary("Asinh", func(w *writer, a vector) vector {
			x := w.upTo(w.abs(a), 1e18)
			return w.flip(w.log1p(w.fma(x, w.div(x, w.add(w.sqrt(w.fma(x, x, w.c(1))), w.c(1))), x)), a)
		}),
		unary("Acosh", func(w *writer, a vector) vector {
			t := w.sub(w.upTo(a, 1e18), w.c(1))
			return w.log1p(w.add(t, w.mul(w.sqrt(t), w.sqrt(w.add(t, w.c(2))))))
		}),
		unary("Atanh", func(w *writer, a vector) vector {
			x := w.upTo(w.abs(a), 1)
			return w.flip(w.mul(w.log1p(w.div(w.add(x, x), w.sub(w.c(1), x))), w.c(0.5)), a)
		}),
		binary("Fmod", func(w *writer, a, b vector) vector {
			_, rest := w.divide(a, b)
			return w.flip(rest, a)
		}),
		binary("Quotient", func(w *writer, a, b vector) vector {
			times, _ := w.divide(a, b)
			return w.flip(times, w.choose(w.compare(equal, times, w.c(0)), b, w.do(xor, a, b))) // a 0 is (a − a)/b
		}),
		binary("Pow", (*writer).pow),
		tuned("PowScalar", 1, func(w *writer, p, _ vector) formula {
			return func(x func(int) vector) vector { return w.pow(x(0), p) }
		}),
	}
}

// divide returns how many whole times |b| goes into |a|, and exactly what is left.
func (w *writer) divide(a, b vector) (times, rest vector) {
	a, b = w.abs(a), w.upTo(w.abs(b), math.MaxFloat32)
	times = w.nearest(w.upTo(w.div(a, b), 0x1p22))
	// That may be one too many. The rest is then negative, even where it is rounded.
	times = w.sub(times, w.truth(less, w.fma(w.sub(w.c(0), times), b, a), w.c(0)))
	return times, w.fma(w.sub(w.c(0), times), b, a)
}

// upTo returns x, or NaN where that is above the limit.
func (w *writer) upTo(x vector, limit float64) vector {
	return w.choose(w.compare(lessEqual, x, w.c(limit)), x, w.c(math.NaN()))
}

// flip negates v where x has its sign bit set.
func (w *writer) flip(v, x vector) vector { return w.do(xor, v, w.do(and, x, w.constant(1<<31))) }

func (w *writer) isEven(n vector) mask { return w.compare(equalInt, w.shiftLeft(n, 31), w.constant(0)) }

// circle returns the integer n, and the sine and the cosine of x − n·π/2, which is within ±π/4.
func (w *writer) circle(x vector) (n, sin, cos vector) {
	const rounder = 0x1.8p23
	x = w.upTo(x, 1e5)
	n = w.fma(x, w.c(2/math.Pi), w.c(rounder))
	whole := w.sub(n, w.c(rounder))
	for _, part := range []float64{0x1.921fb6p0, -0x1.777a5cp-25, -0x1.ee59dap-50} { // of π/2
		x = w.fma(whole, w.c(-part), x)
	}
	square := w.mul(x, x)
	sin = w.fma(w.mul(square, x), w.polynomial(square, -1./6, 1./120, -1./5040, 1./362880), x)
	return n, sin, w.polynomial(square, 1, -1./2, 1./24, -1./720, 1./40320, -1./3628800)
}

// sine returns that of x plus so many right angles.
func (w *writer) sine(x vector, rightAngles uint32) vector {
	n, sin, cos := w.circle(x)
	n = w.do(addInt, n, w.constant(rightAngles))
	return w.flip(w.choose(w.isEven(n), sin, cos), w.shiftLeft(n, 30))
}

// otherSide returns √(1 − x²).
func (w *writer) otherSide(x vector) vector { return w.sqrt(w.mul(w.sub(w.c(1), x), w.add(w.c(1), x))) }

// angle is atan2.
func (w *writer) angle(y, x vector) vector {
	steep := w.compare(less, w.abs(x), w.abs(y))
	t := w.abs(w.div(w.choose(steep, x, y), w.choose(steep, y, x)))
	// Past tan(π/8), the series is taken around π/4.
	far := w.compare(less, w.c(math.Sqrt2-1), t)
	t = w.choose(far, w.div(w.sub(t, w.c(1)), w.add(t, w.c(1))), t)
	square := w.mul(t, t)
	series := w.polynomial(square, -1./3, 1./5, -1./7, 1./9, -1./11, 1./13, -1./15, 1./17, -1./19)
	a := w.add(w.fma(w.mul(square, t), series, t), w.keep(far, w.c(math.Pi/4)))
	a = w.choose(steep, w.sub(w.c(math.Pi/2), a), a)
	return w.flip(w.choose(w.compare(less, x, w.c(0)), w.sub(w.c(math.Pi), a), a), y)
}

func (w *writer) expm1(x vector) vector {
	n, q := w.splitExp(w.do(atLeast, w.upTo(x, 88), w.c(-30)))
	scale := w.power(n)
	return w.fma(q, scale, w.sub(scale, w.c(1)))
}

// A long is a number of twice the precision: a rounded value, and what that lost.
type long struct{ high, low vector }

// sum returns a + b, given that a is 0 or has the larger exponent.
func (w *writer) sum(a, b vector) long {
	high := w.add(a, b)
	return long{high, w.add(w.sub(a, high), b)}
}

// longLog is log for a normal x, with twice the precision.
func (w *writer) longLog(x vector) long {
	n := w.shiftRight(w.do(subInt, x, w.c(math.Sqrt2/2)), 23)
	f := w.sub(w.do(subInt, x, w.shiftLeft(n, 23)), w.c(1))
	// As in log, but with u = 2s, and with the remainder of its division.
	inverse := w.div(w.c(2), w.add(f, w.c(2)))
	u := w.mul(f, inverse)
	rest := w.mul(w.fma(w.mul(u, w.c(-0.5)), f, w.sub(f, u)), inverse)
	square := w.mul(u, u)
	rest = w.fma(w.mul(square, u), w.polynomial(square, 1./12, 1./80, 1./448, 1./2304, 1./11264), w.fma(w.mul(square, w.c(0.25)), rest, rest))
	whole := w.intToFloat(n)
	first := w.sum(w.mul(whole, w.c(ln2High)), u)
	return w.sum(first.high, w.add(first.low, w.fma(whole, w.c(ln2Low), rest)))
}

// pow works in longs throughout, so that a power which a float32 holds exactly comes out so.
func (w *writer) pow(x, p vector) vector {
	const rounder = 0x1.8p23
	log := w.longLog(w.abs(x))
	y := w.mul(p, log.high)
	low := w.fma(p, log.low, w.fma(p, log.high, w.sub(w.c(0), y)))
	biased := w.fma(y, w.c(math.Log2E), w.c(rounder))
	whole := w.sub(biased, w.c(rounder))
	r := w.sum(w.fma(whole, w.c(-ln2High), y), w.fma(whole, w.c(-ln2Low), low))
	e := w.sum(w.c(1), r.high)
	series := w.mul(w.mul(r.high, r.high), w.polynomial(r.high, 1./2, 1./6, 1./24, 1./120, 1./720, 1./5040, 1./40320))
	v := w.mul(w.add(e.high, w.add(series, w.fma(r.low, e.high, e.low))), w.power(w.do(subInt, biased, w.c(rounder))))

	nan := w.c(math.NaN())
	v = w.choose(w.compare(less, w.abs(y), w.c(87)), v, nan)
	v = w.choose(w.compare(less, w.abs(x), w.c(math.Inf(1))), v, nan)
	zero := w.choose(w.compare(equal, x, w.c(0)), w.choose(w.compare(less, w.c(0), p), w.c(0), nan), nan)
	v = w.choose(w.compare(less, w.abs(x), w.c(0x1p-126)), zero, v)
	// A negative x needs a whole p, and gives its sign if that is odd.
	biased = w.add(w.upTo(w.abs(p), 0x1p22), w.c(rounder))
	signed := w.choose(w.compare(equal, w.sub(biased, w.c(rounder)), w.abs(p)), w.flip(v, w.shiftLeft(biased, 31)), nan)
	return w.choose(w.compare(equalInt, w.abs(x), x), v, signed)
}
