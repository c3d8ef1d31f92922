package cpu

import (
	"github.com/spoolml/spool/internal/cpu/vec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
)

// A patch is a strided rectangle of at most a tile of an array's elements.
// Reading one packs it row by row, so a single call of a vec loop covers many
// short rows, and a change of layout goes through the cache in squares.
type patch struct{ at, rows, cols, rowStep, colStep int }

// even reports whether the elements are colStep apart from first to last.
func (p patch) even() bool { return p.rows == 1 || p.rowStep == p.cols*p.colStep }

// narrow reports whether the rows are too short to repay a call each, and so close
// together that they stay in the cache from one column to the next.
func (p patch) narrow() bool {
	return p.cols <= tinyRow && p.cols < p.rows && (p.cols == 1 || p.rowStep < 256)
}

// crosswise reports whether the columns lie in memory, not the rows.
func (p patch) crosswise() bool { return p.rowStep == 1 && p.colStep > 1 }

// turnsWidened reports whether elements of another type do best to be converted a column at a
// time, and then transposed as numbers.
func (p patch) turnsWidened() bool { return p.crosswise() && p.rows >= 32 && p.cols >= 16 }

// packed returns the patch of the same shape that has no gaps.
func (p patch) packed() patch { return patch{0, p.rows, p.cols, p.cols, 1} }

// movePatch copies a patch, an element at a time.
func movePatch[E element](dst, src []E, to, from patch) {
	if to.narrow() || from.narrow() {
		to, from = to.turned(), from.turned()
	}
	for r := range to.rows {
		convert(dst[to.at+r*to.rowStep:], to.colStep, src[from.at+r*from.rowStep:], from.colStep, to.cols)
	}
}

func (p patch) turned() patch { return patch{p.at, p.cols, p.rows, p.colStep, p.rowStep} }

// moveSmall is movePatch for elements of one or two bytes.
func moveSmall(dst, src []byte, to, from patch, size int) {
	if size == 1 {
		movePatch(dst, src, to, from)
	} else {
		movePatch(as[uint16](dst), as[uint16](src), to, from)
	}
}

// longPacking is the fewest elements that repay loadPacking.
const longPacking = 48

// loadPacking closes the gaps between elements of one or two bytes, so that a vector loop can convert them.
func (a *array[T]) loadPacking(dst []T, p patch) {
	room := borrowScrap()
	defer room.Release()
	moveSmall(room[:], a.bytes, p.packed(), p, a.dtype.Size())
	(&array[T]{bytes: room[:], dtype: a.dtype}).load(dst, 0, 1)
}

// storeUnpacking is the inverse of loadPacking.
func (a *array[T]) storeUnpacking(src []T, p patch) {
	room := borrowScrap()
	defer room.Release()
	(&array[T]{bytes: room[:], dtype: a.dtype}).store(src, 0, 1)
	moveSmall(a.bytes, room[:], p, p.packed(), a.dtype.Size())
}

// readPatch is read for a patch.
func (a *array[T]) readPatch(buf []T, p patch) []T {
	switch n := p.rows * p.cols; {
	case p.even():
		return a.read(buf, p.at, p.colStep, n)
	case a.own != nil && p.narrow():
		movePatch(buf, a.own, p.packed(), p)
	case a.dtype.Size() <= 2 && p.narrow():
		a.loadPacking(buf[:n], p)
	case a.own != nil && p.colStep == 0:
		fill := vec.For[T]().Map[kernel.Fill]
		for r := range p.rows {
			fill(buf[r*p.cols:][:p.cols], nil, nil, nil, a.own[p.at+r*p.rowStep], 0)
		}
	case a.own != nil && p.crosswise():
		vec.For[T]().Transpose(buf[:n], a.own[p.at:], p.rows, p.cols, p.cols, p.colStep)
	case p.turnsWidened():
		room := borrowScrap()
		defer room.Release()
		vec.For[T]().Transpose(buf[:n], a.readPatch(as[T](room[:]), p.turned()), p.rows, p.cols, p.cols, p.rows)
	default:
		for r := range p.rows {
			a.load(buf[r*p.cols:][:p.cols], p.at+r*p.rowStep, p.colStep)
		}
	}
	return buf[:p.rows*p.cols]
}

// targetPatch is target for a patch.
func (a *array[T]) targetPatch(buf []T, p patch) []T {
	if p.even() {
		return a.target(buf, p.at, p.colStep, p.rows*p.cols)
	}
	return buf[:p.rows*p.cols]
}

// writePatch is write for a patch.
func (a *array[T]) writePatch(src []T, p patch) {
	switch {
	case p.even():
		a.write(src, p.at, p.colStep)
	case a.own != nil && p.narrow():
		movePatch(a.own, src, p, p.packed())
	case a.dtype.Size() <= 2 && p.narrow():
		a.storeUnpacking(src, p)
	default:
		for r := range p.rows {
			a.store(src[r*p.cols:][:p.cols], p.at+r*p.rowStep, p.colStep)
		}
	}
}

// places has a place, or a distance, for each operand of a loop.
type places = [layout.MaxOperands]int

// locate returns the i-th position of a loop's outermost rank axes.
func locate(l *layout.Loop, rank, i int) (at places) {
	for axis := rank - 1; i > 0; axis-- {
		index := i
		if i = 0; index >= l.Shape[axis] {
			i, index = index/l.Shape[axis], index%l.Shape[axis]
		}
		for k := range at {
			at[k] += index * l.Strides[k][axis]
		}
	}
	return at
}

// innermost returns the size and the strides of a loop's last axis, and the
// number of positions of the others.
func innermost(l *layout.Loop) (size int, steps places, lines int) {
	last := l.Rank - 1
	for k := range steps {
		steps[k] = l.Strides[k][last]
	}
	return l.Shape[last], steps, layout.Len(l.Shape[:last])
}

// swapAxes changes the order in which a loop is walked.
func swapAxes(l *layout.Loop, i, j int) {
	l.Shape[i], l.Shape[j] = l.Shape[j], l.Shape[i]
	for k := range l.Strides {
		s := &l.Strides[k]
		s[i], s[j] = s[j], s[i]
	}
}
