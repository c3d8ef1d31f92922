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
	return p.cols < 8 && p.cols < p.rows && (p.cols == 1 || p.rowStep < 256)
}

// readPatch is read for a patch.
func (a *array[T]) readPatch(buf []T, p patch) []T {
	switch n := p.rows * p.cols; {
	case p.even():
		return a.read(buf, p.at, p.colStep, n)
	case a.own != nil && p.narrow():
		for c := range p.cols {
			convert(buf[c:], p.cols, a.own[p.at+c*p.colStep:], p.rowStep, p.rows)
		}
	case a.own != nil && p.colStep == 0:
		fill := vec.For[T]().Map[kernel.Fill]
		for r := range p.rows {
			fill(buf[r*p.cols:][:p.cols], nil, nil, nil, a.own[p.at+r*p.rowStep], 0)
		}
	case a.own != nil && p.rowStep == 1 && p.colStep > 1:
		vec.For[T]().Transpose(buf[:n], a.own[p.at:], p.rows, p.cols, p.cols, p.colStep)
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
		for c := range p.cols {
			convert(a.own[p.at+c*p.colStep:], p.rowStep, src[c:], p.cols, p.rows)
		}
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
