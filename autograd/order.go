package autograd

import (
	"math"

	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

// Median returns the middle element along an axis, or the lower of the two, and its int64
// place. It drops the axis. A NaN wins.
func (t *Tape) Median(x *tensor.Tensor, axis int) (values, indices *tensor.Tensor) {
	o := t.exec.Begin("Median", x)
	indices = t.ranks(x, axis, (x.Dim(axis)-1)/2, 1)
	values, indices = t.Squeeze(t.Gather(x, axis, indices), axis), t.Squeeze(indices, axis)
	return o.End(values, indices), indices
}

// Quantile returns the value below which a share q of the floats along an axis lie, and drops
// the axis. Between two elements it interpolates linearly. A NaN wins.
func (t *Tape) Quantile(x *tensor.Tensor, q float64, axis int) *tensor.Tensor {
	return t.statistic("Quantile", x, func(x *tensor.Tensor) *tensor.Tensor {
		if !(0 <= q && q <= 1) {
			kernel.Failf("quantile %g is not between 0 and 1", q)
		}
		below, share := math.Modf(q * float64(x.Dim(axis)-1))
		if share == 0 {
			return t.Squeeze(t.Gather(x, axis, t.ranks(x, axis, int(below), 1)), axis)
		}
		pair := t.Gather(x, axis, t.ranks(x, axis, int(below), 2))
		low, high := t.Select(pair, axis, 0), t.Select(pair, axis, 1)
		return t.Add(low, t.Scale(t.Sub(high, low), share))
	})
}

// ranks returns the places along an axis of n elements in rising order, from the given rank
// on. Where there is a NaN, all are that of the first.
func (t *Tape) ranks(x *tensor.Tensor, axis, from, n int) *tensor.Tensor {
	if x.Dim(axis) == 0 {
		kernel.Failf("axis %d is empty", axis)
	}
	x = t.Detach(x)
	_, places := t.BottomK(x, from+n, axis)
	top, place := t.TopK(x, 1, axis)
	return t.Where(t.IsNaN(top), place, t.Slice(places, axis, from, from+n, 1))
}

// CumProd returns the running products along an axis. Integers and bools give int64. Its
// gradient is exact where some elements are 0.
func (t *Tape) CumProd(x *tensor.Tensor, axis int) *tensor.Tensor {
	return t.derive("CumProd", x, func() *tensor.Tensor {
		x := t.widened(x)
		x = t.as(x, max(x.DType(), tensor.Int64))
		axis, shape := exec.Axis(x, axis), x.Shape()
		rows := t.Reshape(x, layout.Len(shape[:axis]), shape[axis], layout.Len(shape[axis+1:]))
		return t.Reshape(t.runningProducts(rows), shape...)
	})
}

// runningProducts is CumProd along the middle one of three axes. It goes through all the blocks
// of that axis side by side, and then multiplies each by the product of the earlier ones.
func (t *Tape) runningProducts(x *tensor.Tensor) *tensor.Tensor {
	const longestBlock = 8
	outer, n, inner := x.Dim(0), x.Dim(1), x.Dim(2)
	if n < 2 {
		return x
	}
	size := min(n, longestBlock)
	if short := -n % size; short < 0 {
		return t.Contiguous(t.Slice(t.runningProducts(t.Pad(x, 1, 0, 0, 0, size+short)), 1, 0, n, 1))
	}
	work := tensor.Int64
	if x.DType().IsFloat() {
		work = tensor.Float64 // a run in the middle may be out of range where no running product is
	}
	factors := t.Contiguous(t.Permute(t.Reshape(x, outer, n/size, size, inner), 2, 0, 1, 3))
	products := make([]*tensor.Tensor, size)
	for i := range products {
		if products[i] = t.as(t.Select(factors, 0, i), work); i > 0 {
			products[i] = t.Mul(products[i-1], products[i])
		}
	}
	earlier := t.Pad(t.runningProducts(products[size-1]), 1, 0, 0, 1, -1)
	for i, within := range products {
		products[i] = t.as(t.Mul(earlier, within), x.DType())
	}
	return t.Reshape(t.Contiguous(t.Permute(t.Stack(0, products...), 1, 2, 0, 3)), outer, n, inner)
}
