package cpu

import (
	"math"
	"slices"

	"github.com/spoolml/spool/internal/cpu/dense"
	"github.com/spoolml/spool/internal/cpu/parallel"
	"github.com/spoolml/spool/internal/cpu/vec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

// indexGrain is grain for work that follows an index for each element.
const indexGrain = grain / 4

// A short row that an index picks would end before the processor had begun to fetch ahead
// in it, so it is asked for some rows earlier.
const shortRow, rowsAhead = 256, 8

func (*backend) Gather(out, src, index *tensor.Tensor, axis int) {
	bySize(out.DType().Size(), gather[uint8], gather[uint16], gather[uint32], gather[uint64])(out, src, index, axis)
}

// eachRun cuts a loop's innermost axis into runs of at most length, and calls
// body on each, in parallel. An element is worth cost.
func eachRun(l layout.Loop, length, cost int, body func(to, from, index, n int)) {
	size, steps, lines := innermost(&l)
	across, outer := ceilDiv(size, length), l.Rank-2
	parallel.For(lines*across, indexGrain/(min(size, length)*cost), func(lo, hi int) {
		var at places
		// Dividing takes longer than a short run, so it is done only when the next axis ends.
		for i, line, start, left := lo, lo/across, lo%across*length, 0; i < hi; line, start, left = line+1, 0, left-1 {
			if left > 0 {
				at[0], at[1], at[2] = at[0]+l.Strides[0][outer], at[1]+l.Strides[1][outer], at[2]+l.Strides[2][outer]
			} else if at = locate(&l, l.Rank-1, line); outer >= 0 {
				left = l.Shape[outer] - line%l.Shape[outer]
			}
			for ; start < size && i < hi; start, i = start+length, i+1 {
				body(at[0]+start*steps[0], at[1]+start*steps[1], at[2]+start*steps[2], min(length, size-start))
			}
		}
	})
}

func gather[T any](out, src, index *tensor.Tensor, axis int) {
	dst, table, indices := kernel.Data[T](out), kernel.Data[T](src), kernel.Data[int64](index)
	strides := src.Strides()
	pitch := strides[axis]
	strides[axis] = 0
	loop := layout.NewLoop(kernel.Shape(out), kernel.Strides(out), strides, kernel.Strides(index))
	size, steps, _ := innermost(&loop)
	run := func(to, from, index, n int) { pickStrided(dst[to:], table[from:], indices[index:], steps, pitch, n) }
	switch alongLast := steps == (places{1, 0, 1}); {
	case size <= tinyRow && loop.Rank > 1: // a column at a time, of rows that stay in the cache
		loop.Rank--
		_, down, _ := innermost(&loop)
		eachRun(loop, tile/size, size, func(to, from, index, n int) {
			for c := range size {
				pickStrided(dst[to+c*steps[0]:], table[from+c*steps[1]:], indices[index+c*steps[2]:], down, pitch, n)
			}
		})
		return
	case steps == (places{1, 1, 0}) && loop.Rank == 2 && size <= shortRow:
		gatherShortRows(dst, table, indices, &loop, pitch)
		return
	case steps == (places{1, 1, 0}): // a row of an embedding
		run = func(to, from, index, n int) { copy(dst[to:][:n], table[from+int(indices[index])*pitch:]) }
	case alongLast && pitch == 1 && out.DType().Size() == 4 && len(indices) == size && countsDown(indices): // a flip
		reverse := vec.For[float32]().Reverse
		run = func(to, from, index, n int) {
			reverse(as[float32](dst[to:][:n]), as[float32](table[from+int(indices[index+n-1]):][:n]))
		}
	case alongLast:
		run = func(to, from, index, n int) { pick(dst[to:][:n], table[from:], indices[index:], pitch) }
	}
	eachRun(loop, tile, 1, run)
}

func gatherShortRows[T any](dst, table []T, indices []int64, l *layout.Loop, pitch int) {
	width, to, from, index := l.Shape[1], l.Strides[0][0], l.Strides[1][0], l.Strides[2][0]
	prefetch := vec.For[float32]().Prefetch
	parallel.For(l.Shape[0], indexGrain/width, func(lo, hi int) {
		row := func(i int) []T { return table[i*from+int(indices[i*index])*pitch:][:width] }
		for i := lo; i < hi; i++ {
			prefetch(as[float32](row(min(i+rowsAhead, hi-1))))
			copy(dst[i*to:], row(i))
		}
	})
}

func countsDown(indices []int64) bool {
	for i, v := range indices {
		if v != indices[0]-int64(i) {
			return false
		}
	}
	return true
}

// pick, pickStrided and deal are functions of their own so that their loops stay in registers.
//
//go:noinline
func pick[T any](dst, src []T, places []int64, pitch int) {
	for i, place := range places[:len(dst)] {
		dst[i] = src[int(place)*pitch]
	}
}

//go:noinline
func pickStrided[T any](dst, src []T, indices []int64, steps places, pitch, n int) {
	for to, from, index := 0, 0, 0; n > 0; to, from, index, n = to+steps[0], from+steps[1], index+steps[2], n-1 {
		dst[to] = src[from+int(indices[index])*pitch]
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
	sums, terms, indices := kernel.Data[T](dst), kernel.Data[T](src), kernel.Data[int64](index)
	shape := src.Shape()
	depth := shape[axis]
	shape[axis] = 1
	pitch := places{kernel.Strides(dst)[axis], kernel.Strides(src)[axis], kernel.Strides(index)[axis]}
	loop := layout.NewLoop(shape, kernel.Strides(dst), kernel.Strides(src), kernel.Strides(index))
	// Runs are as long as the workers allow, since memory serves long ones best.
	size, steps, lines := innermost(&loop)
	length := max(dense.Padded(ceilDiv(size, ceilDiv(parallel.Workers(), lines))), 64)
	wholeRows, shares := steps == places{1, 1, 0}, 1
	if wholeRows && min(depth, dst.Dim(axis)) >= 8*parallel.Workers() {
		length = size // a core that took part of a row would fetch ahead into the part that another writes
	}
	if each := parallel.Workers() / (lines * ceilDiv(size, length)); each > 1 {
		shares = min(each, ceilDiv(depth*min(size, length), grain))
	}
	eachRun(loop, length, depth, func(to, from, index, n int) {
		switch {
		case pitch[1] < steps[1] || n == 1: // each place's terms lie together
			for i := range n {
				row, values, picks := sums[to+i*steps[0]:], terms[from+i*steps[1]:], indices[index+i*steps[2]:]
				if pitch[1] == 1 && pitch[2] == 1 {
					deal(row, values[:depth], picks, pitch[0])
					continue
				}
				for d := range depth {
					row[int(picks[d*pitch[2]])*pitch[0]] += values[d*pitch[1]]
				}
			}
		case wholeRows && shares == 1:
			addRows(sums[to:], terms[from:], indices[index:], pitch, depth, n, 0, dst.Dim(axis))
		case wholeRows: // the runs are too few for the workers, so those share out dst's rows too
			bounds := evenShares(indices[index:], pitch[2], depth, shares)
			parallel.Do(shares, shares, func(share, _ int) {
				addRows(sums[to:], terms[from:], indices[index:], pitch, depth, n, bounds[share], bounds[share+1])
			})
		default:
			for d := range depth {
				values, picks := terms[from+d*pitch[1]:], indices[index+d*pitch[2]:]
				for i := range n {
					sums[to+i*steps[0]+int(picks[i*steps[2]])*pitch[0]] += values[i*steps[1]]
				}
			}
		}
	})
}

// evenShares returns the bounds of ranges of places that hold about as many as one another of
// n indices, which are step apart. It goes by a sample, since indices often crowd together.
func evenShares(indices []int64, step, n, shares int) []int {
	const samples = 16 // for each share
	sample, bounds := make([]int, samples*shares), make([]int, shares+1)
	for i := range sample {
		sample[i] = int(indices[samplePlace(i, n)*step])
	}
	slices.Sort(sample)
	for share := 1; share < shares; share++ {
		// Equal indices stay together, on the side where most of them are.
		at := share * samples
		first, _ := slices.BinarySearch(sample, sample[at])
		end, _ := slices.BinarySearch(sample, sample[at]+1)
		if bounds[share] = sample[at]; at-first > end-at {
			bounds[share]++
		}
	}
	bounds[shares] = math.MaxInt
	return bounds
}

// addRows adds, in order, those of so many rows of terms whose places are in [lo, hi) to those rows of sums.
func addRows[T number](sums, terms []T, indices []int64, pitch places, rows, width, lo, hi int) {
	k := vec.For[T]()
	var mine [256]struct{ to, from int }
	for first := 0; first < rows; first += len(mine) {
		n := 0
		for r := first; r < min(first+len(mine), rows); r++ {
			place := int(indices[r*pitch[2]])
			mine[n].to, mine[n].from = place*pitch[0], r*pitch[1]
			if uint(place-lo) < uint(hi-lo) { // compiles to no branch, which could not be predicted
				n++
			}
		}
		for i, at := range mine[:n] {
			row := sums[at.to:][:width]
			if width <= tinyRow {
				for j, v := range terms[at.from:][:width] {
					row[j] += v
				}
				continue
			}
			if width <= shortRow {
				k.Prefetch(sums[mine[min(i+rowsAhead, n-1)].to:][:width])
			}
			k.Map[kernel.Add](row, row, terms[at.from:][:width], nil, 0, 0)
		}
	}
}
