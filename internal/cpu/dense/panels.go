package dense

import "sync"

// Panels is the right operand of many small products, packed once. Unlike
// [MatMul] it works on the caller's goroutine and borrows no memory, so that a
// kernel can put products inside loops of its own.
type Panels[T Float] struct {
	k     *kernels[T]
	data  []T
	depth int
	width int // in whole vectors
}

// panelDepth is the rows in one block of Panels. So many of a panel, and of the left operand,
// stay in the first-level cache together.
const panelDepth = 128

// Padded returns the room that a row of n columns takes: in [Panels], and in the
// result of a product, which is written in whole vectors.
func Padded(n int) int { return roundUp(n, line) }

// Offsets returns n offsets that are stride apart, for [Pack] and [Panels.Multiply].
func Offsets(n, stride int) []int {
	offsets := make([]int, n)
	for i := range offsets {
		offsets[i] = i * stride
	}
	return offsets
}

// Pack packs the matrix of the elements src[rows[k]+cols[j]] into room, which has
// len(rows)·Padded(len(cols)) elements. Offsets are not negative, and the last of
// each list is its largest. A nil room stands for collected memory.
func Pack[T Float](room, src []T, rows, cols []int) Panels[T] {
	k := activeKernels[T]()
	if room == nil {
		room = aligned[T](len(rows) * Padded(len(cols)))
	}
	p := Panels[T]{k, room, len(rows), roundUp(len(cols), k.lanes)}
	need("the room", room, p.depth*p.width)
	need("the matrix", src, rows[len(rows)-1]+cols[len(cols)-1]+1)
	for lo := 0; lo < p.depth; lo += panelDepth {
		k.pack(room[lo*p.width:], src, rows[lo:min(lo+panelDepth, p.depth)], cols, k.panel)
	}
	return p
}

// A Left is the left operand of a product with [Panels]: the matrix of the
// elements Data[i·Stride+Cols[k]] for i below Rows. The last of Cols is the largest.
type Left[T Float] struct {
	Data         []T
	Rows, Stride int
	Cols         []int
}

// Multiply sets c, whose rows are stride apart, to the product of a with the first
// len(a.Cols) rows and at least the first n columns of p. Each row of c needs
// room for all of p's columns, Padded.
func (p *Panels[T]) Multiply(c []T, stride int, a Left[T], n int) {
	p.product(c, stride, a, n, overwrite)
}

// MultiplyAdd is Multiply, but adds to c.
func (p *Panels[T]) MultiplyAdd(c []T, stride int, a Left[T], n int) { p.product(c, stride, a, n, 0) }

func (p *Panels[T]) product(c []T, stride int, a Left[T], n, mode int) {
	k, depth := p.k, len(a.Cols)
	if depth > p.depth || n > p.width {
		panic("dense: the product reaches beyond its packed operand")
	}
	need("A", a.Data, (a.Rows-1)*a.Stride+a.Cols[depth-1]+1)
	need("C", c, (a.Rows-1)*stride+p.width)
	room := rowTables.Get().(*rowTable)
	defer rowTables.Put(room)
	for first := 0; first < a.Rows; first += chunkRows {
		rows := min(chunkRows, a.Rows-first)
		for i := range rows {
			room.c[i], room.a[i] = (first+i)*stride, (first+i)*a.Stride
		}
		blk := block[T]{a: a.Data, cRows: fillTile(room.c[:rows]), aRows: fillTile(room.a[:rows])}
		blk.mode = mode
		for lo := 0; lo < depth; lo += panelDepth {
			blk.aCols = a.Cols[lo:min(lo+panelDepth, depth)]
			for col := 0; col < n; col += k.panel {
				blk.c, blk.b, blk.width = c[col:], p.data[lo*p.width+col*min(panelDepth, p.depth-lo):], min(k.panel, p.width-col)
				k.multiply(&blk)
			}
			blk.mode = 0
		}
	}
}

// A rowTable would escape from the stack, since the kernels are function values.
type rowTable struct{ c, a [chunkRows + maxRepeats]int }

var rowTables = sync.Pool{New: func() any { return new(rowTable) }}
