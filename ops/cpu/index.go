package cpu

import (
	"github.com/spoolml/spool/internal/cpu/dense"
	"github.com/spoolml/spool/internal/cpu/parallel"
	"github.com/spoolml/spool/internal/cpu/vec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

// indexGrain is grain for work that follows an index for each element.
const indexGrain = grain / 4

func (*backend) Gather(out, src, index *tensor.Tensor, axis int) {
	switch out.DType().Size() {
	case 1:
		gather[uint8](out, src, index, axis)
	case 2:
		gather[uint16](out, src, index, axis)
	case 4:
		gather[uint32](out, src, index, axis)
	default:
		gather[uint64](out, src, index, axis)
	}
}

// eachRun cuts a loop's innermost axis into runs of at most length, and calls
// body on each, in parallel. An element is worth cost.
func eachRun(l layout.Loop, length, cost int, body func(at, steps places, n int)) {
	size, steps, lines := innermost(&l)
	across := ceilDiv(size, length)
	parallel.For(lines*across, indexGrain/(min(size, length)*cost), func(lo, hi int) {
		for i := lo; i < hi; i++ {
			at, start := locate(&l, l.Rank-1, i/across), i%across*length
			for k := range at {
				at[k] += start * steps[k]
			}
			body(at, steps, min(length, size-start))
		}
	})
}

func gather[T any](out, src, index *tensor.Tensor, axis int) {
	to, from, indices := kernel.Data[T](out), kernel.Data[T](src), kernel.Data[int64](index)
	strides := src.Strides()
	pitch := strides[axis]
	strides[axis] = 0
	loop := layout.NewLoop(kernel.Shape(out), kernel.Strides(out), strides, kernel.Strides(index))
	eachRun(loop, tile, 1, func(at, steps places, n int) {
		if steps == (places{1, 1, 0}) { // a row of an embedding
			copy(to[at[0]:][:n], from[at[1]+int(indices[at[2]])*pitch:])
			return
		}
		if steps == (places{1, 0, 1}) { // along the last axis
			pick(to[at[0]:][:n], from[at[1]:], indices[at[2]:], pitch)
			return
		}
		for i := range n {
			to[at[0]+i*steps[0]] = from[at[1]+i*steps[1]+int(indices[at[2]+i*steps[2]])*pitch]
		}
	})
}

// pick and deal are functions of their own so that their loops stay in registers.
//
//go:noinline
func pick[T any](dst, src []T, places []int64, pitch int) {
	for i, place := range places[:len(dst)] {
		dst[i] = src[int(place)*pitch]
	}
}

//go:noinline
func deal[T number](dst, src []T, places []int64, pitch int) {
	for i, place := range places[:len(src)] {
		dst[int(place)*pitch] += src[i]
	}
}

func (b *backend) ScatterAdd(dst, src, index *tensor.Tensor, axis int) {
	if dst.DType() == tensor.Int64 {
		scatterAdd[int64](dst, src, index, axis)
		return
	}
	b.viaFloat32(dst, []*tensor.Tensor{src}, func(sums *tensor.Tensor, in []*tensor.Tensor) {
		if sums != dst {
			b.Map(&kernel.Map{Op: kernel.Copy, Out: sums, A: dst})
		}
		computing(sums.DType(), scatterAdd[float32], scatterAdd[float64], nil)(sums, in[0], index, axis)
	})
}

// scatterAdd shares out the other axes and walks the indexed one in order, so
// no two workers meet and the sums do not depend on timing.
func scatterAdd[T number](dst, src, index *tensor.Tensor, axis int) {
	to, from, indices := kernel.Data[T](dst), kernel.Data[T](src), kernel.Data[int64](index)
	shape := src.Shape()
	depth, add := shape[axis], vec.For[T]().Map[kernel.Add]
	shape[axis] = 1
	pitch := places{kernel.Strides(dst)[axis], kernel.Strides(src)[axis], kernel.Strides(index)[axis]}
	loop := layout.NewLoop(shape, kernel.Strides(dst), kernel.Strides(src), kernel.Strides(index))
	// Runs are as long as the workers allow, since memory serves long ones best.
	size, _, lines := innermost(&loop)
	length := max(dense.Padded(ceilDiv(size, ceilDiv(parallel.Workers(), lines))), 64)
	eachRun(loop, length, depth, func(at, steps places, n int) {
		if pitch[1] < steps[1] || n == 1 { // each place's terms lie together
			for i := range n {
				row, values, picks := to[at[0]+i*steps[0]:], from[at[1]+i*steps[1]:], indices[at[2]+i*steps[2]:]
				if pitch[1] == 1 && pitch[2] == 1 {
					deal(row, values[:depth], picks, pitch[0])
					continue
				}
				for d := range depth {
					row[int(picks[d*pitch[2]])*pitch[0]] += values[d*pitch[1]]
				}
			}
			return
		}
		for d := range depth {
			values, picks := from[at[1]+d*pitch[1]:], indices[at[2]+d*pitch[2]:]
			if steps == (places{1, 1, 0}) {
				row := to[at[0]+int(picks[0])*pitch[0]:][:n]
				add(row, row, values[:n], nil, 0, 0)
				continue
			}
			for i := range n {
				to[at[0]+i*steps[0]+int(picks[i*steps[2]])*pitch[0]] += values[i*steps[1]]
			}
		}
	})
}
