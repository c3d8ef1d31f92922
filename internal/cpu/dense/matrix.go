package dense

import (
	"sync"

	"github.com/spoolml/spool/internal/cpu/parallel"
)

// A dim is one of the nested loops that make up an axis.
type dim struct{ size, stride int }

// An axis maps the row or column numbers of a matrix to offsets in memory.
type axis struct {
	first int
	dims  [4]dim // innermost first; the unused ones have size 1
}

// newAxis nests dims, which come outermost first, merging those it can.
func newAxis(first int, dims ...dim) axis {
	a, n := axis{first, [4]dim{{1, 1}, {1, 1}, {1, 1}, {1, 1}}}, 0
	for i := len(dims) - 1; i >= 0; i-- {
		switch d := dims[i]; {
		case d.size == 1:
		case n > 0 && d.stride == a.dims[n-1].size*a.dims[n-1].stride:
			a.dims[n-1].size *= d.size
		default:
			a.dims[n] = d
			n++
		}
	}
	return a
}

func straight(size, stride int) axis { return newAxis(0, dim{size, stride}) }

func (a *axis) len() int { return a.dims[0].size * a.dims[1].size * a.dims[2].size * a.dims[3].size }

// runsOf reports whether each aligned group of n places is adjacent in memory.
func (a *axis) runsOf(n int) bool {
	return a.dims[0].stride == 1 && (a.dims[0].size%n == 0 || a.dims[1].size == 1)
}

// offset returns that of one place.
func (a *axis) offset(place int) int {
	offset := a.first
	for i := 0; place > 0; i++ {
		d := a.dims[i]
		offset += place % d.size * d.stride
		place /= d.size
	}
	return offset
}

// offsets returns those of the places in [lo, hi), plus shift, in room.
func (a *axis) offsets(room []int, lo, hi, shift int) []int {
	inner := a.dims[0]
	for rest := room[:hi-lo]; len(rest) > 0; {
		at := hi - len(rest)
		offset, run := a.offset(at)+shift, rest[:min(inner.size-at%inner.size, len(rest))]
		for j := range run {
			run[j] = offset
			offset += inner.stride
		}
		rest = rest[len(run):]
	}
	return room[:hi-lo]
}

// A matrix is a batch of matrices, step elements apart, in which an element's
// offset is the sum of its row's and its column's.
type matrix[T Element] struct {
	data       []T
	rows, cols axis
	step       int
}

// transposed reports whether each column is adjacent in memory, and no row is.
func (m *matrix[T]) transposed() bool {
	return m.rows.dims[0] == dim{m.rows.len(), 1} && m.cols.dims[0].stride > 1
}

// flipped returns the transpose of m.
func (m *matrix[T]) flipped() matrix[T] { return matrix[T]{m.data, m.cols, m.rows, m.step} }

// leadingRun returns how many of the first offsets are adjacent.
func leadingRun(offsets []int) int {
	for i, offset := range offsets {
		if offset != offsets[0]+i {
			return i
		}
	}
	return len(offsets)
}

func adjacent(offsets []int) bool { return leadingRun(offsets) == len(offsets) }

// pack copies the elements src[rows[k]+cols[j]] to dst as panels of the given
// width. The last panel may be narrower, and is filled up to whole vectors with
// zeros.
func (k *kernels[T]) pack(dst, src []T, rows, cols []int, panel int) {
	k.packRows(dst, src, rows, cols, panel, 0, len(rows))
}

// packRows is pack for those from first on, among the depth rows of each panel.
func (k *kernels[T]) packRows(dst, src []T, rows, cols []int, panel, first, depth int) {
	upright := adjacent(rows)
	for len(cols) > 0 && len(rows) > 0 {
		n := min(panel, len(cols))
		width := roundUp(n, k.lanes)
		to := dst[first*width:]
		// Panels that several cores fill lie in the caches of those that read the last ones.
		// Clearing takes them over in one sweep, where scattered stores would wait for each line.
		if n < width || len(rows) < depth {
			clear(to[:len(rows)*width])
		}
		switch {
		case n == width && adjacent(cols[:n]):
			for n+width <= len(cols) && adjacent(cols[n-1:n+width]) {
				n += width
			}
			k.gather[width/k.lanes-1](to, src, rows, cols[0], n/width, depth)
		case upright:
			k.turn(to, width, src, cols[:n], rows[0], len(rows))
		default:
			for i, run := 0, 0; i < len(rows); i += run {
				run = leadingRun(rows[i:])
				k.turn(to[i*width:], width, src, cols[:n], rows[i], run)
			}
		}
		dst, cols = dst[depth*roundUp(n, width):], cols[n:]
	}
}

// turn sets dst[i·stride+j] = src[cols[j]+first+i] for every i below n.
func (k *kernels[T]) turn(dst []T, stride int, src []T, cols []int, first, n int) {
	quad := 16 / sizeOf[T]()
	quads, wide := n/quad, len(cols)-len(cols)%k.strip
	for j := 0; j < wide && quads > 0; j += k.strip {
		k.transpose(dst[j:], src, cols[j:j+k.strip], first, stride, quads, k.strip*(cols[j+1]-cols[j]))
	}
	for j, col := range cols {
		i := 0
		if j < wide {
			i = quads * quad
		}
		for ; i < n; i++ {
			dst[i*stride+j] = src[col+first+i]
		}
	}
}

// transposeAll transposes each of a batch of contiguous matrices.
func (k *kernels[T]) transposeAll(dst, src []T, batch, rows, cols int) {
	strips := ceilDiv(rows, line)
	parallel.For(batch*strips, copyGrain/(line*cols), func(lo, hi int) {
		room, starts := make([]int, line), straight(rows, cols)
		for i := lo; i < hi; i++ {
			base, row := i/strips*rows*cols, i%strips*line
			k.turn(dst[base+row:], rows, src, starts.offsets(room, row, min(row+line, rows), 0), base, cols)
		}
	})
}

// copyGrain is the fewest elements to move that are worth another core.
const copyGrain = 1 << 12

// A packing is a way to pack a whole matrix: in blocks of depth rows, each cut
// into panels. It is also the key under which the result is kept.
type packing struct {
	rows, cols          axis
	width               int // the first columns, which are all that is packed
	batch, step         int
	depth, lanes, panel int
}

func (k *kernels[T]) packing(b *matrix[T], batch, depth int) packing {
	if b.step == 0 {
		batch = 1
	}
	return packing{b.rows, b.cols, b.cols.len(), batch, b.step, depth, k.lanes, k.panel}
}

// offset locates the panel of a matrix in the batch that starts at row and col.
func (p *packing) offset(item, row, col int) int {
	rows := p.rows.len()
	return item%p.batch*p.extent(rows) + p.extent(row) + col*min(p.depth, rows-row)
}

// extent returns the room that some rows take. A gap after each block keeps
// those that are read side by side out of one another's cache sets.
func (p *packing) extent(rows int) int {
	return rows*roundUp(p.width, p.lanes) + ceilDiv(rows, p.depth)*line
}

func (p *packing) len() int { return p.batch * p.extent(p.rows.len()) }

// packWidth is the most columns in one piece of packAll's work. A quarter is a whole number of any panels.
const packWidth = 16 * line

// packTables spares each call memory that is new, and so in no cache.
var packTables = sync.Pool{New: func() any { return new([deepestTurned + packWidth]int) }}

func (k *kernels[T]) packAll(dst, src []T, p *packing) []T {
	width := packWidth
	if p.cols.dims[0].stride > 1 { // narrower pieces share better, and cost a transposition nothing
		width /= 4
	}
	rows, cols := p.rows.len(), p.width
	blocks, across := ceilDiv(rows, p.depth), ceilDiv(cols, width)
	// Memory delivers long runs best, so more pieces come from cutting each block's rows.
	slices := max(1, min(ceilDiv(3*(parallel.Workers()-1), max(p.batch*blocks*across, 1)), p.depth/(2*line)))
	down := blocks * slices
	parallel.For(p.batch*down*across, copyGrain*slices/(p.depth*min(width, cols)), func(lo, hi int) {
		table := packTables.Get().(*[deepestTurned + packWidth]int)
		defer packTables.Put(table)
		room := table[:]
		for i := lo; i < hi; i++ {
			item, row, col := i/down/across, i%down/slices*p.depth, i/down%across*width
			depth := min(p.depth, rows-row)
			first, end := span(depth, line, slices, i%slices)
			k.packRows(dst[p.offset(item, row, col):], src,
				p.rows.offsets(room, row+first, row+end, item*p.step),
				p.cols.offsets(room[p.depth:], col, min(col+width, cols), 0), p.panel, first, depth)
		}
	})
	return dst
}

// kept returns src, packed, from keep, or nil.
func (k *kernels[T]) kept(keep Keeper, src []T, p *packing) []T {
	if keep == nil {
		return nil
	}
	packed, _ := keep(*p, func() (any, int) { return k.packAll(aligned[T](p.len()), src, p), p.len() * sizeOf[T]() }).([]T)
	return packed
}
