package autograd

import (
	"math"
	"slices"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// ResizeBy multiplies each spatial size of x [N, C, spatial…] by a factor, and rounds down.
// One factor serves all axes. As in PyTorch, the factor itself sets the spacing of the
// samples, so where a size is rounded the result is not that of Resize.
func (t *Tape) ResizeBy(x *tensor.Tensor, how Interpolation, factors ...float64) *tensor.Tensor {
	y := t.derive("ResizeBy", x, func() *tensor.Tensor {
		if len(factors) == 1 {
			factors = slices.Repeat(factors, max(x.Rank()-2, 1))
		}
		if len(factors) == 0 || x.Rank() != 2+len(factors) {
			kernel.Failf("the factors %v are not one for each spatial axis of [batch, channels, spatial…]", factors)
		}
		size, rounded := x.Shape()[2:], false
		for i, factor := range factors {
			exact := float64(size[i]) * factor
			if !(factor > 0 && 1 <= exact && exact < 1<<40) {
				kernel.Failf("cannot resize %d places by a factor of %g", size[i], factor)
			}
			size[i], rounded = int(exact), rounded || exact != math.Floor(exact)
		}
		if !rounded || how.aligned() || how > CubicAntialiased {
			return t.Resize(x, how, size...)
		}
		return t.resample(x, how, size, factors)
	})
	return t.whole("Resize", list(x), y, how, factors)
}

func (how Interpolation) aligned() bool {
	return how == NearestAligned || how == LinearAligned || how == CubicAligned
}

func (how Interpolation) nearest() bool {
	return how == Nearest || how == NearestExact || how == NearestAligned
}

// resample composes a resizing, an axis at a time. With no factors, the sizes give them.
func (t *Tape) resample(x *tensor.Tensor, how Interpolation, size []int, factors []float64) *tensor.Tensor {
	// Axes that shrink go first, and inner ones, whose runs are short, where the tensor is smallest.
	var order []int
	for i, out := range slices.Backward(size) {
		if out < x.Dim(2+i) {
			order = slices.Insert(order, 0, i)
		} else {
			order = append(order, i)
		}
	}
	y := x
	for _, i := range order {
		axis, in, out := 2+i, x.Dim(2+i), size[i]
		step := float64(in) / float64(out)
		if how.aligned() {
			step = float64(in-1) / float64(max(out-1, 1))
		} else if factors != nil {
			step = 1 / factors[i]
		}
		switch {
		case in == out && (step == 1 || how == Linear): // PyTorch's Linear ignores a factor that adds no place
		case how.nearest():
			y = t.pick(y, axis, out, func(i int) int { return min(how.source(i, step), in-1) })
		default:
			y = t.filter(t.precise(y), axis, out, func(i int) (int, []float64) { return how.weights(i, in, step) })
		}
	}
	return t.as(y, x.DType())
}

// source returns the input that is nearest to output i, where outputs lie step inputs apart.
// PyTorch's rounding, in float32, decides the close calls.
func (how Interpolation) source(i int, step float64) int {
	switch how {
	case NearestExact:
		return int((float32(i) + 0.5) * float32(step))
	case NearestAligned:
		return int(math.Round(float64(i) * step))
	}
	return int(float32(i) * float32(step))
}

// weights returns the shares in output i of the inputs from first on. Those beyond the n
// that there are stand for the nearer end.
func (how Interpolation) weights(i, n int, step float64) (first int, shares []float64) {
	at := (float64(i)+0.5)*step - 0.5
	if how.aligned() {
		at = float64(i) * step
	}
	reach, curve := 2.0, func(d float64) float64 { return cubic(d, cubicSlope) }
	switch how {
	case Linear, LinearAntialiased:
		reach, curve = 1, func(d float64) float64 { return max(1-d, 0) }
	case CubicAntialiased:
		curve = func(d float64) float64 { return cubic(d, -0.5) }
	}
	width, lowest, highest := 1.0, math.MinInt, math.MaxInt
	if how == LinearAntialiased || how == CubicAntialiased {
		width, lowest, highest = max(step, 1), 0, n-1
	}
	first = max(int(math.Floor(at-reach*width))+1, lowest)
	total := 0.0
	for j := first; j <= min(int(math.Floor(at+reach*width)), highest); j++ {
		share := curve(math.Abs(float64(j)-at) / width)
		shares, total = append(shares, share), total+share
	}
	for j := range shares {
		shares[j] /= total
	}
	return first, shares
}

// cubicSlope is PyTorch's slope, at a distance of 1, for cubic convolution.
const cubicSlope = -0.75

// cubic is Keys's kernel at a distance d of at most 2.
func cubic(d, slope float64) float64 {
	if d <= 1 {
		return ((slope+2)*d-(slope+3))*d*d + 1
	}
	return slope * (d - 1) * (d - 2) * (d - 2)
}

// filter makes each of out places along an axis a weighted sum of neighbouring inputs.
func (t *Tape) filter(x *tensor.Tensor, axis, out int, weights func(i int) (first int, shares []float64)) *tensor.Tensor {
	firsts, counts := make([]int, axisLength(out)), make([]int, out)
	var taps [][]float64 // the share of each output's kth input
	for i := range out {
		first, shares := weights(i)
		firsts[i], counts[i] = first, len(shares)
		for k, share := range shares {
			if k == len(taps) {
				taps = append(taps, make([]float64, out))
			}
			taps[k][i] = share
		}
	}
	sum := t.Zeros(x.DType())
	for k, shares := range taps {
		sum = t.replace(sum, func() *tensor.Tensor {
			inputs := t.pick(x, axis, out, func(i int) int { return min(max(firsts[i]+min(k, counts[i]-1), 0), x.Dim(axis)-1) })
			return t.MulAdd(inputs, t.along(t.as(t.Input(tensor.FromSlice(shares)), x.DType()), axis, x.Rank()), sum)
		})
	}
	return sum
}
