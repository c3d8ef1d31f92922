package main

import (
	"math"
	"slices"
)

// lengthy lists the common maps whose formulas are long enough to gain from [abreast],
// and short enough to fit twice into AVX2's registers.
var lengthy = []string{"Exp", "Log", "Tanh", "Sigmoid", "Softplus", "SiLU", "GELU", "GELUTanh", "Erf", "SiLUGrad", "GELUGrad", "LogLoss", "ELU", "ELUGrad"}

// A formula is an element-wise function of operands a, b and c, which it gets
// from x(0), x(1) and x(2).
type formula func(x func(i int) vector) vector

func mapLoops() []loop {
	return []loop{
		tuned("Fill", 0, func(_ *writer, p, _ vector) formula { return func(func(int) vector) vector { return p } }),
		tuned("Affine", 1, func(w *writer, p, q vector) formula {
			return func(x func(int) vector) vector { return w.fma(p, x(0), q) }
		}),
		unary("Abs", (*writer).abs),
		unary("Sign", func(w *writer, a vector) vector {
			return w.sub(w.truth(less, w.c(0), a), w.truth(less, a, w.c(0)))
		}),
		tuned("Clamp", 1, func(w *writer, p, q vector) formula {
			return func(x func(int) vector) vector { return w.min(w.max(x(0), p), q) }
		}),
		unary("Floor", func(w *writer, a vector) vector {
			near := w.nearest(a)
			return w.choose(w.compare(less, w.abs(a), w.c(0x1p23)), w.sub(near, w.truth(less, a, near)), a)
		}),
		unary("Round", func(w *writer, a vector) vector {
			return w.choose(w.compare(less, w.abs(a), w.c(0x1p23)), w.nearest(a), a)
		}),
		unary("Erf", (*writer).erf),
		unary("HardSigmoid", func(w *writer, a vector) vector { return w.mul(w.ramp(a), w.c(1.0/6)) }),
		unary("HardSwish", func(w *writer, a vector) vector { return w.mul(a, w.div(w.ramp(a), w.c(6))) }),
		unary("Exp", (*writer).exp),
		unary("Log", (*writer).log),
		unary("Log1p", (*writer).log1p),
		unary("Sqrt", (*writer).sqrt),
		unary("Rsqrt", func(w *writer, a vector) vector { return w.div(w.c(1), w.sqrt(a)) }),
		unary("Tanh", (*writer).tanh),
		unary("Sigmoid", (*writer).sigmoid),
		unary("Softplus", func(w *writer, a vector) vector { return w.add(w.softTail(a), w.do(atLeast, a, w.c(0))) }),
		unary("SiLU", func(w *writer, a vector) vector { return w.mul(a, w.sigmoid(a)) }),
		unary("GELU", func(w *writer, a vector) vector {
			cdf, _ := w.normal(a)
			return w.mul(a, cdf)
		}),
		unary("GELUTanh", func(w *writer, a vector) vector { return w.mul(a, w.sigmoid(w.geluCubic(a, 1))) }),
		tuned("ELU", 1, func(w *writer, p, _ vector) formula {
			return func(x func(int) vector) vector {
				a := x(0)
				return w.choose(w.compare(less, w.c(0), a), a, w.mul(p, w.expm1(a)))
			}
		}),
		tuned("Rectify", 1, func(w *writer, p, q vector) formula {
			r := w.rectifier(p, q)
			return func(x func(int) vector) vector { return r.apply(x(0)) }
		}),

		binary("Add", (*writer).add),
		binary("Sub", (*writer).sub),
		binary("Mul", (*writer).mul),
		binary("Div", (*writer).div),
		binary("Min", (*writer).min),
		binary("Max", (*writer).max),
		tuned("Axpby", 2, func(w *writer, p, q vector) formula {
			return func(x func(int) vector) vector { return w.fma(p, x(0), w.mul(q, x(1))) }
		}),
		binary("Waive", func(w *writer, a, b vector) vector {
			return w.drop(w.compare(equal, w.keep(w.compare(equal, b, w.c(0)), w.abs(a)), w.c(math.Inf(1))), a)
		}),
		binary("LogLoss", func(w *writer, a, b vector) vector {
			tail := w.softTail(a)
			miss := w.sub(w.truth(less, w.c(0), a), b)
			return w.add(tail, w.drop(w.compare(equal, miss, w.c(0)), w.mul(miss, a)))
		}),
		binary("LogLossSlope", func(w *writer, a, b vector) vector {
			tail := w.sigmoid(w.negAbs(a))
			return w.choose(w.compare(less, w.c(0), a), w.sub(w.sub(w.c(1), b), tail), w.sub(tail, b))
		}),

		binary("Equal", func(w *writer, a, b vector) vector { return w.truth(equal, a, b) }),
		binary("NotEqual", func(w *writer, a, b vector) vector { return w.truth(notEqual, a, b) }),
		binary("Less", func(w *writer, a, b vector) vector { return w.truth(less, a, b) }),
		binary("LessEqual", func(w *writer, a, b vector) vector { return w.truth(lessEqual, a, b) }),

		tuned("RectifyGrad", 2, func(w *writer, p, q vector) formula {
			r := w.rectifier(p, q)
			return func(x func(int) vector) vector { return r.undo(x(0), x(1)) }
		}),
		tuned("ClampGrad", 2, func(w *writer, p, q vector) formula {
			return func(x func(int) vector) vector {
				b := x(1)
				return w.keep(w.compare(lessEqual, p, b), w.keep(w.compare(lessEqual, b, q), x(0)))
			}
		}),
		binary("TanhGrad", func(w *writer, a, b vector) vector { return w.mul(a, w.sub(w.c(1), w.mul(b, b))) }),
		binary("SigmoidGrad", func(w *writer, a, b vector) vector { return w.mul(w.mul(a, b), w.sub(w.c(1), b)) }),
		binary("SiLUGrad", func(w *writer, a, b vector) vector { return w.mul(a, w.gatedSlope(b, b)) }),
		binary("HardSigmoidGrad", func(w *writer, a, b vector) vector {
			return w.drop(w.compare(lessEqual, w.c(3), w.abs(b)), w.mul(a, w.c(1.0/6)))
		}),
		binary("HardSwishGrad", func(w *writer, a, b vector) vector {
			slope := w.choose(w.compare(lessEqual, w.c(3), b), w.c(1), w.add(w.div(b, w.c(3)), w.c(0.5)))
			return w.drop(w.compare(lessEqual, b, w.c(-3)), w.mul(a, slope))
		}),
		tuned("ELUGrad", 2, func(w *writer, p, _ vector) formula {
			return func(x func(int) vector) vector {
				b := x(1)
				slope := w.mul(p, w.decay(w.negAbs(b)))
				return w.mul(x(0), w.choose(w.compare(less, w.c(0), b), w.c(1), slope))
			}
		}),
		binary("GELUGrad", func(w *writer, a, b vector) vector {
			cdf, bell := w.normal(b)
			return w.mul(a, w.fma(w.mul(b, w.c(1/(math.Sqrt2*math.SqrtPi))), bell, cdf))
		}),
		binary("GELUTanhGrad", func(w *writer, a, b vector) vector {
			b = w.choose(w.compare(equal, w.abs(b), w.c(math.Inf(1))), b, w.limit(b, 1e6)) // or its cube would overflow
			return w.mul(a, w.gatedSlope(w.geluCubic(b, 1), w.geluCubic(b, 3)))
		}),

		tuned("MulAdd", 3, func(w *writer, _, _ vector) formula {
			return func(x func(int) vector) vector { return w.fma(x(0), x(1), x(2)) }
		}),
		tuned("Where", 3, func(w *writer, _, _ vector) formula {
			return func(x func(int) vector) vector { return w.choose(w.compare(equal, x(2), w.c(0)), x(1), x(0)) }
		}),
	}
}

func (w *writer) truth(c comparison, a, b vector) vector { return w.keep(w.compare(c, a, b), w.c(1)) }

// ramp returns six times the hard sigmoid.
func (w *writer) ramp(v vector) vector {
	return w.do(atMost, w.do(atLeast, w.add(v, w.c(3)), w.c(0)), w.c(6))
}

func (w *writer) limit(v vector, size float64) vector {
	return w.do(atMost, w.do(atLeast, v, w.c(-size)), w.c(size))
}

// tuned is an operation on so many operands whose formula may depend on P and Q.
func tuned(op string, operands int, prepare func(w *writer, p, q vector) formula) loop {
	return loop{"Map[kernel." + op + "]", "(out, a, b, c []float32, p, q float32)", func(w *writer) {
		var in []word
		for _, name := range []string{"a", "b", "c"}[:operands] {
			in = append(in, w.base(name))
		}
		out, f := w.base("out"), prepare(w, w.float("p"), w.float("q"))
		each := w.eachLine
		if slices.Contains(lengthy, op) {
			each = w.eachAbreast
		}
		each(w.length("out"), func(at position) {
			w.deliver(out, at, f(func(i int) vector { return w.stream(in[i], at) }))
		})
	}}
}

func unary(op string, f func(w *writer, a vector) vector) loop {
	return tuned(op, 1, func(w *writer, _, _ vector) formula {
		return func(x func(int) vector) vector { return f(w, x(0)) }
	})
}

func binary(op string, f func(w *writer, a, b vector) vector) loop {
	return tuned(op, 2, func(w *writer, _, _ vector) formula {
		return func(x func(int) vector) vector { return f(w, x(0), x(1)) }
	})
}

func foldLoops() []loop {
	over := func(field string, how func(*writer) folding, step func(w *writer, acc, x vector) vector) loop {
		return loop{field, "(x []float32) float32", func(w *writer) {
			x := w.base("x")
			w.result(w.fold(w.length("x"), how(w), 1, 4, func(at position, acc []vector) {
				w.assign(acc[0], step(w, acc[0], w.stream(x, at)))
			})[0])
		}}
	}
	return []loop{
		over("Sum", (*writer).summing, (*writer).add),
		over("SumSquares", (*writer).summing, func(w *writer, acc, x vector) vector { return w.fma(x, x, acc) }),
		over("Largest", func(w *writer) folding { return folding{math.Inf(-1), w.max} }, (*writer).max),
		over("Smallest", func(w *writer) folding { return folding{math.Inf(1), w.min} }, (*writer).min),
		{"ExpSum", "(y, x []float32, shift float32) float32", func(w *writer) {
			y, x, shift := w.base("y"), w.base("x"), w.float("shift")
			w.result(w.sumAbreast(w.length("y"), func(at position) vector {
				e := w.decay(w.sub(w.stream(x, at), shift))
				w.deliver(y, at, e)
				return e
			}))
		}},
		{"ExpSlopes", "(x, dy []float32, shift, mean float32)", func(w *writer) {
			x, dy, shift, mean := w.base("x"), w.base("dy"), w.float("shift"), w.float("mean")
			w.eachAbreast(w.length("x"), func(at position) {
				y := w.decay(w.sub(w.get(x, at), shift))
				w.put(x, at, y)
				w.put(dy, at, w.mul(w.sub(w.get(dy, at), mean), y))
			})
		}},
	}
}
