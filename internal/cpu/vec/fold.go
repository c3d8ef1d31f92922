package vec

import (
	"math"
	"slices"
)

// pairwise adds what leaf makes of short pieces of x, in a balanced tree.
func pairwise[T Number](x []T, leaf func([]T) T) T {
	if len(x) <= 64 {
		return leaf(x)
	}
	return pairwise(x[:len(x)/2], leaf) + pairwise(x[len(x)/2:], leaf)
}

// sum returns Σ x. Callers keep x to a few thousand elements, for accuracy.
func sum[T Number](x []T) T {
	return pairwise(x, func(x []T) (s T) {
		for _, v := range x {
			s += v
		}
		return s
	})
}

// sumSquares returns Σ x².
func sumSquares[T Number](x []T) T {
	return pairwise(x, func(x []T) (s T) {
		for _, v := range x {
			s += v * v
		}
		return s
	})
}

// largest returns the maximum of x, which is not empty, or NaN if it has one.
func largest[T Number](x []T) T { return slices.Max(x) }

// smallest is largest's mirror image.
func smallest[T Number](x []T) T { return slices.Min(x) }

// expSum sets y = exp(x − shift), and returns Σ y. No x is more than 40 above the shift.
func expSum[T Number](y, x []T, shift T) T {
	for i := range y {
		y[i] = T(math.Exp(float64(x[i] - shift)))
	}
	return sum(y)
}

// expSlopes turns scores x into the weights of a softmax, exp(x − shift), and the gradient dy of
// those into that of the scores, (dy − mean)·weight. The shift is as for expSum.
func expSlopes[T Number](x, dy []T, shift, mean T) {
	for i := range x {
		x[i] = T(math.Exp(float64(x[i] - shift)))
		dy[i] = (dy[i] - mean) * x[i]
	}
}
