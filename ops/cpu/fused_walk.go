package cpu

import (
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

// A walk finds a kernel's places in one tensor.
type walk struct {
	loop      layout.Loop
	run, step int // of the innermost axis

	// Where runs are short, offsets says where each of the first places is. They cover a strip
	// from any place in the first sheet, which is all that lies within the given axis.
	offsets     []int64
	axis, sheet int
}

// shortRun is the most places that are quicker to look up one by one than to move with a call.
const shortRun = 16

func newWalk(x *tensor.Tensor) *walk {
	var dense [layout.MaxRank]int
	layout.RowMajor.Strides(dense[:], kernel.Shape(x))
	l := layout.NewLoop(kernel.Shape(x), dense[:], kernel.Strides(x))
	return &walk{loop: l, run: l.Shape[l.Rank-1], step: l.Strides[1][l.Rank-1]}
}

// tabulated gives w its offsets, if its runs are short.
func (w *walk) tabulated() *walk {
	l := &w.loop
	if l.Rank == 1 || w.run > shortRun {
		return w
	}
	for w.axis, w.sheet = l.Rank-1, 1; w.axis > 0 && w.sheet*l.Shape[w.axis] <= strip; w.axis-- {
		w.sheet *= l.Shape[w.axis]
	}
	w.offsets = make([]int64, min(w.sheet*l.Shape[w.axis], w.sheet+strip))
	for axis, period := l.Rank-1, 1; axis >= w.axis; axis, period = axis-1, period*l.Shape[axis] {
		for i := period; i < min(period*l.Shape[axis], len(w.offsets)); i++ {
			w.offsets[i] = w.offsets[i-period] + int64(l.Strides[1][axis])
		}
	}
	return w
}

// within returns where n places from lo are, if they are neighbours in memory.
func (w *walk) within(lo, n int) (at int, ok bool) {
	switch {
	case w.step != 1:
		return 0, false
	case w.loop.Rank == 1:
		return lo, true
	}
	return locate(&w.loop, w.loop.Rank, lo)[1], lo%w.run+n <= w.run
}

// runs calls f for each evenly spaced run of the n places from lo.
func (w *walk) runs(lo, n int, f func(done, at, count int)) {
	l, outer := &w.loop, w.loop.Rank-2
	row, skip := lo/w.run, lo%w.run
	for done, at, left := 0, 0, 0; done < n; row, skip, left = row+1, 0, left-1 {
		if left > 0 {
			at += l.Strides[1][outer]
		} else if at = locate(l, l.Rank-1, row)[1]; outer >= 0 {
			left = l.Shape[outer] - row%l.Shape[outer]
		}
		count := min(w.run-skip, n-done)
		f(done, at+skip*w.step, count)
		done += count
	}
}

// lookUps is runs for a walk that has offsets: f's places are at those from at.
func (w *walk) lookUps(lo, n int, f func(done, at int, offsets []int64)) {
	sheets := w.loop.Shape[w.axis]
	for done := 0; done < n; {
		sheet, skip := (lo+done)/w.sheet, (lo+done)%w.sheet
		count := min(n-done, (sheets-sheet%sheets)*w.sheet-skip)
		f(done, locate(&w.loop, w.axis+1, sheet)[1], w.offsets[skip:][:count])
		done += count
	}
}

// gather packs the elements at n places from lo, which have so many bytes each.
func (w *walk) gather(packed, x []byte, size, lo, n int) {
	move := bySize(size, gatherBits[uint8], gatherBits[uint16], gatherBits[uint32], gatherBits[uint64])
	w.lookUps(lo, n, func(done, at int, offsets []int64) { move(packed[done*size:], x[at*size:], offsets) })
}

// scatter is the inverse of gather.
func (w *walk) scatter(x, packed []byte, size, lo, n int) {
	move := bySize(size, scatterBits[uint8], scatterBits[uint16], scatterBits[uint32], scatterBits[uint64])
	w.lookUps(lo, n, func(done, at int, offsets []int64) { move(x[at*size:], packed[done*size:], offsets) })
}

func gatherBits[T any](dst, src []byte, offsets []int64) {
	pick(as[T](dst)[:len(offsets)], as[T](src), offsets, 1)
}

func scatterBits[T any](dst, src []byte, offsets []int64) {
	to, from := as[T](dst), as[T](src)[:len(offsets)]
	for i, at := range offsets {
		to[at] = from[i]
	}
}
