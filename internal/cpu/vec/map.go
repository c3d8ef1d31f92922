package vec

import (
	"math"

	"github.com/spoolml/spool/internal/kernel"
)

// A MapFunc is a kernel.MapOp on len(out) elements. out may be an operand.
// Conditions, given or computed, are 0 or 1.
type MapFunc[T Number] func(out, a, b, c []T, p, q T)

// maps makes a loop of each formula. The busiest have loops of their own, into
// which the compiler can inline.
func maps[T Number]() (loops [kernel.NumMapOps]MapFunc[T]) {
	_, whole := any(T(0)).(int64)
	for op, f := range kernel.Formulas {
		if whole {
			loops[op] = each[T](f.Int)
		} else {
			loops[op] = each[T](f.Float)
		}
	}
	loops[kernel.Fill], loops[kernel.Affine], loops[kernel.Add], loops[kernel.Mul] = fill[T], affine[T], add[T], mul[T]
	loops[kernel.Copy], loops[kernel.Sub], loops[kernel.PowScalar] = same[T], sub[T], powScalar[T]
	loops[kernel.Equal], loops[kernel.Less], loops[kernel.MulAdd] = equal[T], less[T], mulAdd[T]
	loops[kernel.LessEqual], loops[kernel.Where], loops[kernel.Clamp] = lessEqual[T], where[T], clamp[T]
	loops[kernel.FromEnd], loops[kernel.NotEqual] = fromEnd[T], notEqual[T]
	if whole { // those of floats mind NaN and the sign of 0
		loops[kernel.Min], loops[kernel.Max], loops[kernel.Abs] = least[T], most[T], abs[T]
	}
	return loops
}

// each returns the loop that computes f in its own type, W.
func each[T, W Number](f func(a, b, c, p, q W) W) MapFunc[T] {
	if f == nil {
		return nil
	}
	return func(out, a, b, c []T, p, q T) {
		// An absent operand is ignored, so any other can stand in.
		if len(b) < len(out) {
			b = a
		}
		if len(c) < len(out) {
			c = a
		}
		for i := range out {
			out[i] = T(f(W(a[i]), W(b[i]), W(c[i]), W(p), W(q)))
		}
	}
}

func fill[T Number](out, _, _, _ []T, p, _ T) {
	for i := range out {
		out[i] = p
	}
}

func same[T Number](out, a, _, _ []T, _, _ T) { copy(out, a) }

func affine[T Number](out, a, _, _ []T, p, q T) {
	for i := range out {
		out[i] = p*a[i] + q
	}
}

func clamp[T Number](out, a, _, _ []T, p, q T) {
	for i := range out {
		out[i] = min(max(a[i], p), q)
	}
}

func fromEnd[T Number](out, a, _, _ []T, p, _ T) {
	for i, v := range a[:len(out)] {
		out[i] = kernel.Choose(-p <= v && v < 0, v+p, v)
	}
}

func add[T Number](out, a, b, _ []T, _, _ T) {
	for i := range out {
		out[i] = a[i] + b[i]
	}
}

func sub[T Number](out, a, b, _ []T, _, _ T) {
	for i := range out {
		out[i] = a[i] - b[i]
	}
}

func equal[T Number](out, a, b, _ []T, _, _ T) {
	for i := range out {
		out[i] = kernel.Choose[T](a[i] == b[i], 1, 0)
	}
}

func notEqual[T Number](out, a, b, _ []T, _, _ T) {
	for i := range out {
		out[i] = kernel.Choose[T](a[i] != b[i], 1, 0)
	}
}

func least[T Number](out, a, b, _ []T, _, _ T) {
	for i := range out {
		out[i] = min(a[i], b[i])
	}
}

func most[T Number](out, a, b, _ []T, _, _ T) {
	for i := range out {
		out[i] = max(a[i], b[i])
	}
}

func abs[T Number](out, a, _, _ []T, _, _ T) {
	for i := range out {
		out[i] = max(a[i], -a[i])
	}
}

func less[T Number](out, a, b, _ []T, _, _ T) {
	for i := range out {
		out[i] = kernel.Choose[T](a[i] < b[i], 1, 0)
	}
}

func lessEqual[T Number](out, a, b, _ []T, _, _ T) {
	for i := range out {
		out[i] = kernel.Choose[T](a[i] <= b[i], 1, 0)
	}
}

func where[T Number](out, a, b, c []T, _, _ T) {
	for i := range out {
		out[i] = kernel.Choose(c[i] != 0, a[i], b[i])
	}
}

func mul[T Number](out, a, b, _ []T, _, _ T) {
	for i := range out {
		out[i] = a[i] * b[i]
	}
}

// mulAdd rounds a product of float64s, as their assembly does, on every processor.
func mulAdd[T Number](out, a, b, c []T, _, _ T) {
	a, b, c = a[:len(out)], b[:len(out)], c[:len(out)]
	for i := range out {
		out[i] = T(float64(float64(a[i])*float64(b[i])) + float64(c[i]))
	}
}

// powScalar takes the short cuts that PyTorch does, as math.Pow is slow.
func powScalar[T Number](out, a, _, _ []T, p, _ T) {
	for i, v := range a[:len(out)] {
		switch float64(p) {
		case 1:
			out[i] = v
		case 2:
			out[i] = v * v
		case 0.5:
			out[i] = T(math.Sqrt(float64(v)))
		case -0.5:
			out[i] = T(1 / math.Sqrt(float64(v)))
		case 3:
			out[i] = v * v * v
		case -1:
			out[i] = 1 / v
		case -2:
			out[i] = 1 / (v * v)
		default:
			out[i] = T(math.Pow(float64(v), float64(p)))
		}
	}
}
