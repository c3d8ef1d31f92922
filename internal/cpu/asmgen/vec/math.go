package main

import (
	"math"
	"slices"
)

// ln 2 in two parts, the first so short that its small multiples are exact.
const (
	ln2High = 0x1.62ep-1
	ln2Low  = math.Ln2 - ln2High
)

// polynomial returns c₀ + c₁·x + c₂·x² + …
func (w *writer) polynomial(x vector, c ...float64) vector {
	p := w.c(c[len(c)-1])
	for _, c := range slices.Backward(c[:len(c)-1]) {
		p = w.fma(p, x, w.c(c))
	}
	return p
}

// splitExp returns the integer n and the q for which eˣ = 2ⁿ·(1 + q).
func (w *writer) splitExp(x vector) (n, q vector) {
	const rounder = 0x1.8p23 // a sum with it has a whole number in its last bits
	biased := w.fma(x, w.c(math.Log2E), w.c(rounder))
	whole := w.sub(biased, w.c(rounder))
	r := w.fma(whole, w.c(-ln2Low), w.fma(whole, w.c(-ln2High), x))
	// Taylor's series; |r| ≤ ½·ln 2, so the next term is below 2⁻²⁷.
	q = w.fma(w.mul(r, r), w.polynomial(r, 1./2, 1./6, 1./24, 1./120, 1./720, 1./5040), r)
	return w.do(subInt, biased, w.c(rounder)), q
}

// power returns 2ⁿ, for −127 < n < 128.
func (w *writer) power(n vector) vector { return w.do(addInt, w.shiftLeft(n, 23), w.c(1)) }

func (w *writer) exp(x vector) vector {
	// What would round to 0 is set to 0, because some processors take a
	// hundred cycles to underflow, and masked attention does it half the time.
	tiny := w.compare(less, x, w.c(-104))
	n, q := w.splitExp(w.drop(tiny, w.do(atMost, x, w.c(89))))
	// Scaling in two steps reaches both the subnormals and infinity.
	half := w.shiftRight(n, 1)
	scale := w.power(half)
	return w.drop(tiny, w.mul(w.fma(q, scale, scale), w.power(w.do(subInt, n, half))))
}

// decay is exp for an x that is not above 40, in little more than half the instructions.
func (w *writer) decay(x vector) vector {
	// The power of two is 2⁶⁴ too large and the polynomial as much too small, so one product
	// reaches the subnormals. The last bits of a sum with the rounder are that power's exponent.
	const rounder, small = 0x1.8p23 + 127 + 64, 0x1p-64
	tiny := w.compare(less, x, w.c(-104))
	x = w.drop(tiny, x)
	biased := w.fma(x, w.c(math.Log2E), w.c(rounder))
	whole := w.sub(biased, w.c(rounder))
	r := w.fma(whole, w.c(-ln2Low), w.fma(whole, w.c(-ln2High), x))
	// A minimax fit of the relative error, which is below 2⁻²⁸ for |r| ≤ ½·ln 2.
	p := w.polynomial(r, small, small, 0.49999994*small, 0.166665211*small, 0.041668389*small, 0.00836874545*small, 0.00138145394*small)
	return w.mul(p, w.drop(tiny, w.shiftLeft(biased, 23)))
}

func (w *writer) log(x vector) vector {
	subnormal := w.compare(less, x, w.c(0x1p-126))
	normal := w.choose(subnormal, w.mul(x, w.c(0x1p24)), x)
	// normal = 2ⁿ·m, with √½ ≤ m < √2.
	n := w.shiftRight(w.do(subInt, normal, w.c(math.Sqrt2/2)), 23)
	f := w.sub(w.do(subInt, normal, w.shiftLeft(n, 23)), w.c(1))
	whole := w.sub(w.intToFloat(n), w.keep(subnormal, w.c(24)))
	// With s = f/(2 + f), ln m = 2·atanh s = f + s·(⅔s² + ⅖s⁴ + … − f).
	s := w.div(f, w.add(f, w.c(2)))
	square := w.mul(s, s)
	series := w.mul(square, w.polynomial(square, 2./3, 2./5, 2./7, 2./9))
	y := w.fma(whole, w.c(ln2High), w.fma(whole, w.c(ln2Low), w.fma(s, w.sub(series, f), f)))

	y = w.choose(w.compare(less, x, w.c(math.Inf(1))), y, x)
	y = w.choose(w.compare(equal, x, w.c(0)), w.c(math.Inf(-1)), y)
	return w.choose(w.compare(less, x, w.c(0)), w.c(math.NaN()), y)
}

// log1p corrects ln(1 + x) for what the sum rounded away.
func (w *writer) log1p(x vector) vector {
	u := w.add(x, w.c(1))
	lost := w.div(w.sub(x, w.sub(u, w.c(1))), u)
	return w.add(w.log(u), w.drop(w.isNaN(lost), lost))
}

// softTail is log(1 + e) for e = exp(−|x|). That is 2·atanh(s/2) for s = e/(1 + e/2), whose series is short.
func (w *writer) softTail(x vector) vector {
	e := w.decay(w.negAbs(x))
	s := w.div(e, w.fma(e, w.c(0.5), w.c(1)))
	square := w.mul(s, s)
	return w.fma(w.mul(s, square), w.polynomial(square, 0x1p-2/3, 0x1p-4/5, 0x1p-6/7, 0x1p-8/9, 0x1p-10/11, 0x1p-12/13), s)
}

// tanh is t/(t + 2) for t = e²ˣ − 1, which splitExp gives without cancellation.
func (w *writer) tanh(x vector) vector {
	size := w.do(atMost, w.abs(x), w.c(10))
	n, q := w.splitExp(w.add(size, size))
	scale := w.power(n)
	t := w.fma(q, scale, w.sub(scale, w.c(1)))
	return w.do(or, w.div(t, w.add(t, w.c(2))), w.do(and, x, w.constant(1<<31)))
}

// logistic returns the sigmoid of x, and a way to get that of −x.
func (w *writer) logistic(x vector) (y vector, complement func() vector) {
	e := w.decay(w.negAbs(x))
	negative, sum := w.compare(less, x, w.c(0)), w.add(e, w.c(1))
	return w.div(w.choose(negative, e, w.c(1)), sum), func() vector { return w.div(w.choose(negative, w.c(1), e), sum) }
}

func (w *writer) sigmoid(x vector) vector {
	y, _ := w.logistic(x)
	return y
}

// gatedSlope is the derivative of a·sigmoid(u), given u and a·u′.
func (w *writer) gatedSlope(u, au vector) vector {
	y, complement := w.logistic(u)
	return w.mul(y, w.fma(au, complement(), w.c(1)))
}

// geluCubic returns √(8/π)·(x + 0.044715·k·x³). For k = 1 that is the argument
// of the sigmoid in GELU's tanh form, and for k = 3 it is x times its slope.
func (w *writer) geluCubic(x vector, k float64) vector {
	const gain = 2 * math.Sqrt2 / math.SqrtPi
	return w.mul(x, w.polynomial(w.mul(x, x), gain, gain*0.044715*k))
}

// normal returns Φ(x) and exp(−x²/2).
func (w *writer) normal(x vector) (cdf, bell vector) {
	bell = w.decay(w.mul(w.mul(x, w.c(-0.5)), x))
	// Φ(−|x|) = bell·t·P(t). P is a least-squares fit of the relative error at
	// Chebyshev's nodes, for |x| up to 14.5, where the bell underflows.
	t := w.div(w.c(1), w.fma(w.abs(x), w.c(0.25), w.c(1)))
	p := w.polynomial(t, 0.09979498, 0.09855485, 0.10350681, 0.033751633, 0.20007327, -0.20367871, 0.29455394, -0.15217263, 0.025615832)
	tail := w.mul(bell, w.mul(t, p))
	return w.choose(w.compare(less, x, w.c(0)), tail, w.sub(w.c(1), tail)), bell
}

// erf takes Taylor's series near 0, where 2·Φ − 1 would cancel.
func (w *writer) erf(x vector) vector {
	terms, factor := make([]float64, 10), 2/math.SqrtPi
	for n := range terms {
		terms[n], factor = factor/float64(2*n+1), -factor/float64(n+1)
	}
	tail, _ := w.normal(w.mul(w.negAbs(x), w.c(math.Sqrt2)))
	far := w.flip(w.fma(tail, w.c(-2), w.c(1)), x)
	return w.choose(w.compare(less, w.abs(x), w.c(0.9)), w.mul(x, w.polynomial(w.mul(x, x), terms...)), far)
}

// nearest rounds a to a whole number, if |a| is below 2²³.
func (w *writer) nearest(a vector) vector {
	return w.flip(w.sub(w.add(w.abs(a), w.c(0x1p23)), w.c(0x1p23)), a)
}
