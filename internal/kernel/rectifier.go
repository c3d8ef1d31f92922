package kernel

import "math"

// A Rectifier is ReLU and its kin: v for 0 < v < Max, Max above, and Slope·v for
// v ≤ 0 (exactly 0 when Slope is 0). NaN passes. Max is +Inf for no bound, and
// the zero Rectifier is no activation at all.
type Rectifier struct{ Slope, Max float64 }

// On reports whether there is an activation.
func (r Rectifier) On() bool { return r.Max != 0 }

// Rectified applies Rectifier{slope, bound}. A slope of 1 with an infinite bound
// is the identity.
func Rectified[T Number](v, slope, bound T) T {
	switch {
	case v <= 0:
		return Damp(v, slope)
	case v > bound:
		return bound
	}
	return v
}

// RectifiedGrad returns the gradient of Rectified's input v, from its output's.
func RectifiedGrad[T Number](dy, v, slope, bound T) T {
	switch {
	case v <= 0:
		return Damp(dy, slope)
	case Clipped(v, bound):
		return 0
	}
	return dy
}

// Damp is factor·v, but exactly 0 for a factor of 0, whatever v is.
func Damp[T Number](v, factor T) T {
	if factor == 0 {
		return 0
	}
	return factor * v
}

// Clipped reports whether v has reached a bound that is finite.
func Clipped[T Number](v, bound T) bool { return v >= bound && float64(bound) <= math.MaxFloat64 }
