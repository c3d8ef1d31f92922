package dense

import (
	"unsafe"

	"github.com/spoolml/spool/internal/cpu/parallel"
	"github.com/spoolml/spool/internal/cpu/vec"
	"github.com/spoolml/spool/internal/kernel"
)

// The blocking, in elements. A chunk of a stays in the first-level cache while a block
// of b streams past it from the second, where the sums of a band wait for the next block.
const (
	chunkSize      = 18 << 10  // of a
	chunkSums      = 8 << 10   // which are finished before they leave the first-level cache
	blockSize      = 160 << 10 // of b
	bandSums       = 128 << 10
	widestBlock    = 1024
	leastCrossRows = 4 * side // in a chunk of an a that is read across its rows, so that its runs are not too short
)

var squareSharing = sharing{grain: extents{side, side, side}, leastWork: 4 * taskWork, roomy: 512}

// A squareProduct is a [product] of bfloat16 that is not widened. Each task packs all that it reads: fetching
// squares that another core has packed would take nearly as long.
type squareProduct struct {
	factors[BFloat]
	unrounded []float32 // in place of c's data, if the ending says so
	end       bfloatEnding
	grouped   bool // each matrix has columns of its own in the ending's gain and bias

	*squareKernels
	size, parts  extents
	depth, width int       // of a block of b
	band, chunk  int       // rows that share a packed block of b, and rows in one call of a kernel
	deep         bool      // a task has several blocks along the shared axis
	stride       int       // between rows of sums: an odd number of cache lines
	partial      []float32 // the sums of every part of the shared axis, if there are several
}

// A squareWorker is the scratch memory of one task.
type squareWorker struct {
	a, b  squarePacker
	sums  []float32
	cRows []int
}

func (p *squareProduct) run(mem Memory) {
	p.squareKernels, p.size = activeSquareKernels(), extents{p.a.rows.len(), p.b.cols.len(), p.a.cols.len()}
	if p.batch*p.size.m*p.size.n == 0 {
		return
	}
	scratch := arena{mem: mem}
	defer scratch.free()

	columns, workers := p.b.flipped(), parallel.Workers()
	a, b := newSquarePacker(p.squareKernels, &p.a, true), newSquarePacker(p.squareKernels, &columns, false)
	p.divide(workers, a.alongSteps)
	tasks := p.batch * p.parts.m * p.parts.n * p.parts.k
	work := float64(p.batch*p.size.m*p.size.n) * float64(p.size.k+side)
	workers = int(min(float64(min(workers, tasks)), 1+work/float64(squareSharing.leastWork)))

	sumRows := p.chunk
	if p.parts.k > 1 {
		sumRows, p.partial = 0, borrow[float32](&scratch, p.partialAt(p.parts.k, 0, 0))
	} else if p.deep {
		sumRows = p.band
	}
	table := max(p.chunk, p.depth, p.width)
	squareCount := (p.chunk + p.width) * p.depth // two lie in each float32
	rows, pieces := newBank[int](&scratch, 3*workers, table), newBank[piece](&scratch, 2*workers, table)
	parallel.Do(tasks, workers, func(task, worker int) {
		room, free := borrowForTask[float32](&scratch, squareCount/2+sumRows*p.stride)
		defer free()
		squares := unsafe.Slice((*BFloat)(unsafe.Pointer(&room[0])), squareCount)
		w := squareWorker{a, b, room[squareCount/2:], rows.of(3 * worker)}
		w.a.squares, w.a.rows, w.a.pieces = squares[:p.chunk*p.depth], rows.of(3*worker+1), pieces.of(2*worker)
		w.b.squares, w.b.rows, w.b.pieces = squares[p.chunk*p.depth:], rows.of(3*worker+2), pieces.of(2*worker+1)
		p.task(&w, task)
	})
	if p.parts.k > 1 {
		p.addPartials()
	}
}

// divide chooses the tasks and the blocks.
func (p *squareProduct) divide(workers int, aAlongSteps bool) {
	p.parts = squareSharing.parts(p.size, p.batch, workers)
	share := func(n, parts int) int { return max(ceilDiv(ceilDiv(n, side), parts), 1) * side }
	// evenly returns the size of the fewest equal blocks, of whole squares, that cover n.
	evenly := func(n, most int) int { return share(n, ceilDiv(n, max(most/side, 1)*side)) }
	m, n, k := share(p.size.m, p.parts.m), share(p.size.n, p.parts.n), share(p.size.k, p.parts.k)

	p.depth = evenly(k, chunkSize/side)
	p.width = evenly(n, min(blockSize/p.depth, widestBlock))
	if p.band, p.deep = m, k > p.depth; p.deep {
		p.band = evenly(m, bandSums/p.width)
	}
	chunk := min(chunkSize/p.depth, chunkSums/p.width)
	if !aAlongSteps {
		chunk = max(chunk, leastCrossRows)
	}
	p.chunk = evenly(p.band, chunk)
	if p.stride = p.width + line; p.parts.k > 1 {
		p.stride = roundUp(p.size.n, side) + line
	}
}

// partialAt locates a row of the sums of one part of the shared axis.
func (p *squareProduct) partialAt(part, item, row int) int {
	return ((part*p.batch+item)*roundUp(p.size.m, side) + row) * p.stride
}

func (p *squareProduct) task(w *squareWorker, task int) {
	nPart, task := task%p.parts.n, task/p.parts.n
	mPart, task := task%p.parts.m, task/p.parts.m
	kPart, item := task%p.parts.k, task/p.parts.k
	m0, m1 := span(p.size.m, side, p.parts.m, mPart)
	n0, n1 := span(p.size.n, side, p.parts.n, nPart)
	k0, k1 := span(p.size.k, side, p.parts.k, kPart)

	for top := m0; top < m1; top += p.band {
		bottom := min(top+p.band, m1)
		for col := n0; col < n1; col += p.width {
			width := min(p.width, n1-col)
			for k, mode := k0, overwrite; k < k1 || mode == overwrite; k, mode = k+p.depth, 0 {
				depth := min(p.depth, k1-k)
				w.a.seek(k, k+depth, item*p.a.step)
				w.b.seek(k, k+depth, item*p.b.step)
				w.b.pack(col, col+width)
				for row := top; row < bottom; row += p.chunk {
					rows, sums := min(p.chunk, bottom-row), w.sums
					if p.parts.k > 1 {
						sums = p.partial[p.partialAt(kPart, item, row)+col:]
					} else if p.deep {
						sums = sums[(row-top)*p.stride:]
					}
					w.a.pack(row, row+rows)
					p.multiplySquares(sums, w.a.squares, w.b.squares, rows, ceilDiv(width, side), ceilDiv(depth, side), p.stride, mode)
					if k+depth == k1 && p.parts.k == 1 {
						p.finish(sums, p.c.rows.offsets(w.cRows, row, row+rows, item*p.c.step+col), item, col, width)
					}
				}
			}
		}
	}
}

// finish stores the sums of some columns, from col on, at the given places of c.
func (p *squareProduct) finish(sums []float32, cRows []int, item, col, width int) {
	if p.grouped {
		col += item * p.size.n
	}
	p.finishSums(p.c.data, p.unrounded, sums, rest(p.end.gain, col), rest(p.end.bias, col), p.end.addend, cRows, p.stride, width, p.end.mode)
}

// addPartials adds the parts of the shared axis in a fixed order, and finishes them.
func (p *squareProduct) addPartials() {
	m, n, add := p.size.m, p.size.n, vec.For[float32]().Map[kernel.Add]
	parallel.For(p.batch*m, copyGrain/(n*p.parts.k), func(lo, hi int) {
		room := make([]int, 1)
		for i := lo; i < hi; i++ {
			item, row := i/m, i%m
			sums := p.partial[p.partialAt(0, item, row):][:n]
			for part := 1; part < p.parts.k; part++ {
				add(sums, sums, p.partial[p.partialAt(part, item, row):][:n], nil, 0, 0)
			}
			p.finish(sums, p.c.rows.offsets(room, row, row+1, item*p.c.step), item, 0, n)
		}
	})
}
