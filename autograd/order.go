package autograd

import (
	"math"

	"github.com/spoolml/spool/internal/kernel"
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
