package cpu

import (
	"slices"

	"github.com/spoolml/spool/internal/cpu/vec"
	"github.com/spoolml/spool/internal/kernel"
)

// Short rows are worked on side by side, as one long one. These functions go from one form to the other.

// tinyRow is the most elements that are not worth a call of a vector loop.
const tinyRow = 7

// foldRows folds the rows of x, by halves and in place, and returns the one that is left.
func foldRows[T number](pairs vec.MapFunc[T], x []T, width int) []T {
	for rows := len(x) / width; rows > 1; rows -= rows / 2 {
		pairs(x[:rows/2*width], x, x[(rows-rows/2)*width:], nil, 0, 0)
	}
	return x[:width]
}

// repeatRow fills x with copies of its first row.
func repeatRow[T any](x []T, width int) {
	for ; width < len(x); width *= 2 {
		copy(x[width:], x[:width])
	}
}

// repeatEach fills dst with n copies of each value. The two may start at one place.
func repeatEach[T number](dst, values []T, n int) {
	const long = 16 // pays for a call
	switch k := vec.For[T](); {
	case n == 1:
		copy(dst, values)
	case n >= long:
		for i, v := range slices.Backward(values) {
			k.Map[kernel.Fill](dst[i*n:][:n], nil, nil, nil, v, 0)
		}
	default:
		for i, v := range slices.Backward(values) {
			for j := range n {
				dst[i*n+j] = v
			}
		}
	}
}
