// Package layout is the arithmetic of shapes and strides. Strides count
// elements and are never negative.
package layout

import (
	"fmt"
	"math"
	"slices"
)

const (
	// MaxRank is the most axes that a tensor has.
	MaxRank = 8
	// MaxElements bounds the product of a shape's non-zero sizes, so that no
	// stride or byte count overflows.
	MaxElements = min(1<<40, math.MaxInt/8)
)

// Check reports why no tensor can have this shape.
func Check(shape []int) error {
	if len(shape) > MaxRank {
		return fmt.Errorf("rank %d is above the limit of %d", len(shape), MaxRank)
	}
	n := 1
	for _, size := range shape {
		if size < 0 {
			return fmt.Errorf("shape %v has a negative size", slices.Clone(shape))
		}
		if size > MaxElements/n {
			return fmt.Errorf("shape %v is above the limit of %d elements", slices.Clone(shape), MaxElements)
		}
		n *= max(size, 1)
	}
	return nil
}

// Infer returns shape with its -1, if it has one, replaced so that it holds n
// elements, or the reason why it cannot hold them.
func Infer(shape []int, n int) ([]int, error) {
	full := shape
	open := slices.Index(shape, -1)
	if open >= 0 {
		full = slices.Clone(shape)
		full[open] = 1
	}
	if err := Check(full); err != nil {
		return nil, err
	}
	known := Len(full)
	if open >= 0 && known > 0 {
		full[open] = n / known
	}
	if Len(full) != n || open >= 0 && known == 0 {
		return nil, fmt.Errorf("%d elements do not make shape %v", n, slices.Clone(shape))
	}
	return full, nil
}

// Len returns the number of elements.
func Len(shape []int) int {
	n := 1
	for _, size := range shape {
		n *= size
	}
	return n
}

// Span returns the number of elements from the first to the last, gaps included.
func Span(shape, strides []int) int {
	n := 1
	for i, size := range shape {
		if size == 0 {
			return 0
		}
		n += (size - 1) * strides[i]
	}
	return n
}

// An Order lists the axes of a dense layout from outermost to innermost.
// Entries past the rank are ignored.
type Order [MaxRank]uint8

// RowMajor is the order of Go's and C's arrays.
var RowMajor = Order{0, 1, 2, 3, 4, 5, 6, 7}

// ChannelsLast is row-major with axis 1 moved innermost.
func ChannelsLast(rank int) Order {
	o := RowMajor
	if rank > 2 {
		copy(o[1:], o[2:rank])
		o[rank-1] = 1
	}
	return o
}

// OrderOf returns the dense order nearest to a layout. Axes that say nothing
// about it, being of size 1 or broadcast, keep their row-major places.
func OrderOf(shape, strides []int) Order {
	o := RowMajor
	telling := func(i int) bool { return shape[i] > 1 && strides[i] > 0 }
	for i := range shape {
		for j := i + 1; j < len(shape); j++ {
			if telling(i) && telling(j) && strides[o[j]] > strides[o[i]] {
				o[i], o[j] = o[j], o[i]
			}
		}
	}
	return o
}

// Strides fills strides with those of the dense layout.
func (o Order) Strides(strides, shape []int) {
	step := 1
	for _, axis := range slices.Backward(o[:len(shape)]) {
		strides[axis] = step
		step *= max(shape[axis], 1)
	}
}

// Matches reports whether the layout is dense in this order.
func (o Order) Matches(shape, strides []int) bool {
	step := 1
	for _, axis := range slices.Backward(o[:len(shape)]) {
		if shape[axis] > 1 && strides[axis] != step {
			return Len(shape) == 0
		}
		step *= shape[axis]
	}
	return true
}

// Dense reports whether the elements fill their span, in any order.
func Dense(shape, strides []int) bool { return OrderOf(shape, strides).Matches(shape, strides) }

// ByColumns reports whether the last two axes are those of a transposed matrix.
func ByColumns(shape, strides []int) bool {
	n := len(shape)
	return shape[n-2] > 1 && shape[n-1] > 1 && strides[n-2] == 1 && strides[n-1] > 1
}

// Broadcast returns the shape that NumPy's rules give to a and b together.
func Broadcast(a, b []int) (shape []int, ok bool) {
	if len(a) < len(b) {
		a, b = b, a
	}
	shape = slices.Clone(a)
	for i, size := range b {
		switch at := &shape[len(a)-len(b)+i]; {
		case *at == 1:
			*at = size
		case size != 1 && size != *at:
			return nil, false
		}
	}
	return shape, true
}

// Reshape fills newStrides so that newShape, of the same length, visits the
// same elements in the same row-major order. It reports whether any can.
func Reshape(newStrides, newShape, shape, strides []int) bool {
	if Len(shape) <= 1 {
		RowMajor.Strides(newStrides, newShape)
		return true
	}
	// From the innermost axis outwards, each new axis takes its elements from
	// a run of evenly spaced ones, which grows by whole old axes.
	old, run, step := len(shape)-1, 1, 1
	for i, size := range slices.Backward(newShape) {
		for ; run%size != 0; old-- {
			switch {
			case shape[old] == 1:
			case run == 1:
				run, step = shape[old], strides[old]
			case strides[old] == run*step:
				run *= shape[old]
			default:
				return false
			}
		}
		newStrides[i] = step
		run, step = run/size, step*size
	}
	return true
}

// Offsets yields the offset of each element in row-major order.
func Offsets(shape, strides []int) func(yield func(int) bool) {
	return func(yield func(int) bool) {
		var index [MaxRank]int
		offset := 0
		for range Len(shape) {
			if !yield(offset) {
				return
			}
			for axis := len(shape) - 1; axis >= 0; axis-- {
				index[axis]++
				offset += strides[axis]
				if index[axis] < shape[axis] {
					break
				}
				offset -= index[axis] * strides[axis]
				index[axis] = 0
			}
		}
	}
}
