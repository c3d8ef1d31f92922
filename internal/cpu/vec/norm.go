package vec

import "github.com/spoolml/spool/internal/kernel"

// Lanes says how BatchNorm's loops find an element's coefficients and sums. They
// see x as a whole number of rows of some width, and index those slices by the
// element's column or by its row.
type Lanes int

// The choices, which index the arrays in [Kernels].
const (
	ByColumn Lanes = iota // for channels-last
	ByRow                 // for a long run of each channel
)

// norm has BatchNorm's loops.
type norm[T Number] struct{ by Lanes }

// row returns a row's range of places, its first lane, and the step to the next.
func (by Lanes) row(r, width int) (lo, hi, lane, step int) {
	return r * width, (r + 1) * width, r * int(by), 1 - int(by)
}

// moments adds Σ (x − mean) to sum and Σ (x − mean)² to squares. A rough mean
// is enough to keep the variance from cancelling.
func (n norm[T]) moments(sum, squares, x, mean []T, width int) {
	for r := range len(x) / width {
		var rowSum, rowSquares float64 // a long row is too many terms for T
		for i, end, l, step := n.by.row(r, width); i < end; i, l = i+1, l+step {
			if d := x[i] - mean[l]; n.by == ByRow {
				rowSum, rowSquares = rowSum+float64(d), rowSquares+float64(d*d)
			} else {
				sum[l], squares[l] = sum[l]+d, squares[l]+d*d
			}
		}
		if n.by == ByRow {
			sum[r], squares[r] = sum[r]+T(rowSum), squares[r]+T(rowSquares)
		}
	}
}

// normalize sets y = kernel.Rectified((x − mean)·gain + bias + z). z may be empty.
func (n norm[T]) normalize(y, x, z, mean, gain, bias []T, width int, slope, bound T) {
	for r := range len(x) / width {
		for i, end, l, step := n.by.row(r, width); i < end; i, l = i+1, l+step {
			v := (x[i]-mean[l])*gain[l] + bias[l]
			if len(z) > 0 {
				v += z[i]
			}
			y[i] = kernel.Rectified(v, slope, bound)
		}
	}
}

// gradSums adds Σ g to sum and Σ g·(x − mean) to dot. If bias is empty g is dy,
// and otherwise dy taken back through normalize's rectifier.
func (n norm[T]) gradSums(sum, dot, x, dy, mean, gain, bias []T, width int, slope, bound T) {
	for r := range len(x) / width {
		var rowSum, rowDot float64
		for i, end, l, step := n.by.row(r, width); i < end; i, l = i+1, l+step {
			d, g := x[i]-mean[l], dy[i]
			if len(bias) > 0 {
				g = kernel.RectifiedGrad(g, d*gain[l]+bias[l], slope, bound)
			}
			if n.by == ByRow {
				rowSum, rowDot = rowSum+float64(g), rowDot+float64(g*d)
			} else {
				sum[l], dot[l] = sum[l]+g, dot[l]+g*d
			}
		}
		if n.by == ByRow {
			sum[r], dot[r] = sum[r]+T(rowSum), dot[r]+T(rowDot)
		}
	}
}

// gradInput sets dx = gain·(g − drift − tilt·(x − mean)), with g as in gradSums.
// If drift is empty, dx = gain·g.
func (n norm[T]) gradInput(dx, x, dy, mean, gain, bias, drift, tilt []T, width int, slope, bound T) {
	for r := range len(x) / width {
		for i, end, l, step := n.by.row(r, width); i < end; i, l = i+1, l+step {
			d, g := x[i]-mean[l], dy[i]
			if len(bias) > 0 {
				g = kernel.RectifiedGrad(g, d*gain[l]+bias[l], slope, bound)
			}
			if len(drift) > 0 {
				g -= drift[l] + tilt[l]*d
			}
			dx[i] = gain[l] * g
		}
	}
}
