package autograd

import (
	"math/bits"
	"slices"

	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

// followsData refuses, in a step that is to be replayed, an operation whose shapes follow from values.
func (t *Tape) followsData() {
	if t.exec.Capturing() {
		kernel.Failf("its shapes depend on the data, so a compiled step cannot replay it: keep the shapes fixed, as Where and MaskedFill do, or compile it WithoutReplay")
	}
}

// truePlaces returns the places, in row-major order, where mask is true.
func (t *Tape) truePlaces(mask *tensor.Tensor) *tensor.Tensor {
	t.followsData()
	if !kernel.Handle(mask).Buffer.Home.OnHost() {
		mask = t.Reshape(mask, -1)
		return t.SearchSortedRight(t.CumSum(mask, 0), t.count(tensor.Item[int](t.Sum(mask))))
	}
	// Neither loop branches on the mask, which could not be predicted.
	set, n := tensor.ToSlice[bool](mask), 0
	for _, s := range set {
		n += int(kernel.Choose[int64](s, 1, 0))
	}
	places, next := make([]int64, n+1), 0
	for i, s := range set {
		places[next] = int64(i)
		next += int(kernel.Choose[int64](s, 1, 0))
	}
	return t.Input(tensor.FromSlice(places[:n]))
}

// NonZero returns the int64 coordinates [n, rank] of x's elements that are not 0, in
// row-major order.
//
// Since n depends on the data, it waits for the device, and it fails in a compiled step that
// is replayed, as one on a GPU is unless it is compiled [WithoutReplay].
func (t *Tape) NonZero(x *tensor.Tensor) *tensor.Tensor {
	return t.derive("NonZero", x, func() *tensor.Tensor {
		places, shape := t.Unsqueeze(t.truePlaces(t.as(x, tensor.Bool)), 1), x.Shape()
		strides := make([]int, len(shape))
		for axis := range shape {
			strides[axis] = layout.Len(shape[axis+1:])
		}
		return t.Fmod(t.quotient(places, t.Input(tensor.FromSlice(strides)), tensor.Int64), t.Input(tensor.FromSlice(shape)))
	})
}

// Unique returns the distinct slices of x along an axis, in rising order; for each of x's
// slices, its int64 place among those; and how often each occurs. For distinct elements,
// reshape x to a vector. No NaN equals another, and no gradient flows. Like NonZero, it
// cannot be replayed.
func (t *Tape) Unique(x *tensor.Tensor, axis int) (values, inverse, counts *tensor.Tensor) {
	o := t.exec.Begin("Unique", x)
	x = t.Detach(x)
	keys, order := t.keys(x, axis), t.count(x.Dim(axis))
	for i := keys.Dim(0) - 1; i >= 0; i-- { // stable sorts, the least telling key first
		order = t.Scope(func() *tensor.Tensor {
			_, moves := t.Sort(t.Gather(t.Select(keys, 0, i), 0, order), 0)
			return t.Gather(order, 0, moves)
		})
	}
	values, inverse, counts = t.UniqueConsecutive(t.IndexSelect(x, axis, order), axis)
	inverse = t.ScatterAdd(t.Zeros(tensor.Int64, order.Len()), 0, order, inverse)
	return o.End(values, inverse, counts), inverse, counts
}

// UniqueConsecutive is Unique with no sorting: it keeps one slice of each run of equal ones.
func (t *Tape) UniqueConsecutive(x *tensor.Tensor, axis int) (values, inverse, counts *tensor.Tensor) {
	o := t.exec.Begin("UniqueConsecutive", x)
	x = t.Detach(x)
	keys, n := t.keys(x, axis), x.Dim(axis)
	changes := t.Sum(t.NotEqual(t.Slice(keys, 1, 1, n, 1), t.Slice(keys, 1, 0, -1, 1)), 0)
	first := t.Pad(t.Cast(changes, tensor.Bool), 1, min(n, 1), 0)
	starts := t.truePlaces(first)
	values, inverse = t.IndexSelect(x, axis, starts), t.Shift(t.CumSum(first, 0), -1)
	counts = t.Sub(t.Slice(t.Pad(starts, float64(n), 0, 1), 0, 1, n+1, 1), starts)
	return o.End(values, inverse, counts), inverse, counts
}

// keys returns a matrix with a column for each slice of x along an axis.
func (t *Tape) keys(x *tensor.Tensor, axis int) *tensor.Tensor {
	x = t.toEnd(x, axis)
	return t.Reshape(x, layout.Len(x.Shape()[:x.Rank()-1]), x.Dim(-1))
}

// BinCount returns how often each number from 0 up occurs in the int64 vector x, in at least
// minBins bins. Given weights, one for each element, it returns their sums, as floats. Like
// NonZero, it cannot be replayed; for a known number of bins, IndexAdd can.
func (t *Tape) BinCount(x, weights *tensor.Tensor, minBins int) *tensor.Tensor {
	return t.derive("BinCount", x, func() *tensor.Tensor {
		exec.Expect("the input", x, tensor.Int64, x.Len())
		if minBins < 0 {
			kernel.Failf("the least number of bins, %d, is negative", minBins)
		}
		t.followsData()
		if weights == nil {
			weights = t.Expand(t.Ones(tensor.Int64), x.Len())
		} else if exec.Expect("the tensor of weights", weights, weights.DType(), x.Len()); weights.DType() != tensor.Float32 {
			weights = t.as(weights, tensor.Float64)
		}
		if x.Len() > 0 {
			if least := tensor.Item[int](t.Min(x)); least < 0 {
				kernel.Failf("the input holds %d, and no bin is negative", least)
			}
			minBins = max(minBins, tensor.Item[int](t.Max(x))+1)
		}
		return t.IndexAdd(t.Zeros(weights.DType(), minBins), 0, x, weights)
	}, present([]*tensor.Tensor{weights})...)
}

// SearchSorted returns, for each of the values, the first int64 place along the last axis of
// sorted at which it could be inserted to keep the rising order. sorted is a vector, or has
// the values' sizes on its other axes. NaN goes last.
func (t *Tape) SearchSorted(sorted, values *tensor.Tensor) *tensor.Tensor {
	return t.search("SearchSorted", sorted, values, t.LessEqual)
}

// SearchSortedRight is SearchSorted for the last such place.
func (t *Tape) SearchSortedRight(sorted, values *tensor.Tensor) *tensor.Tensor {
	return t.search("SearchSortedRight", sorted, values, t.Less)
}

// search bisects for all values at once, deciding one bit of their places in each round.
func (t *Tape) search(name string, sorted, values *tensor.Tensor, before func(value, element *tensor.Tensor) *tensor.Tensor) *tensor.Tensor {
	return t.derive(name, sorted, func() *tensor.Tensor {
		n, last, shape := sorted.Dim(-1), sorted.Rank()-1, values.Shape()
		if last == 0 {
			values = t.Reshape(values, -1)
		} else if values.Rank() != sorted.Rank() || !slices.Equal(shape[:last], sorted.Shape()[:last]) {
			kernel.Failf("the values have shape %v, which differs from %v on more than the last axis", shape, sorted.Shape())
		}
		sorted, places := t.Detach(sorted), t.Zeros(tensor.Int64, values.Shape()...)
		for bit := bits.Len(uint(n)) - 1; bit >= 0; bit-- {
			places = t.replace(places, func() *tensor.Tensor {
				further := t.Clamp(t.Shift(places, float64(int(1)<<bit)), 0, float64(n))
				return t.Where(before(values, t.Gather(sorted, -1, t.Shift(further, -1))), places, further)
			})
		}
		return t.Reshape(places, shape...)
	}, values)
}

// replace is Scope for a round of a loop, which also frees the last round's result.
func (t *Tape) replace(last *tensor.Tensor, f func() *tensor.Tensor) *tensor.Tensor {
	defer last.Release()
	return t.Scope(f)
}
