package dense

import (
	"github.com/spoolml/spool/internal/cpu/parallel"
	"github.com/spoolml/spool/internal/cpu/vec"
	"github.com/spoolml/spool/internal/kernel"
)

// The blocking. Six rows of a stay in the first-level cache while a packed
// block of b streams past them from the second.
const (
	maxDepth   = 384       // steps along the shared axis in one block
	blockBytes = 256 << 10 // of b
	chunkRows  = 96        // rows in one call of a kernel: whole tiles and whole vectors
	bandRows   = 16 * 96   // rows that share a packed block of b
	mostShared = 1 << 22   // elements of b that are packed once for all tasks
	taskWork   = 1 << 19   // the fewest multiply-adds that are worth another core
)

// factors are the matrices of c = a·b, for each of a batch.
type factors[T Element] struct {
	batch   int
	c, a, b matrix[T] // c's columns are adjacent, and c.cols is not used
}

// A product multiplies its factors, and gives the sums their ending.
type product[T Float] struct {
	*kernels[T]
	factors[T]
	keep    Keeper // of b
	end     ending[T]
	grouped bool // each matrix has columns of its own in the ending's gain and bias
	alone   bool // as in MatMul

	m, n, k      int
	depth, width int // of a block of b
	parts        extents
	slices       int // of each part's rows, which one worker takes in turn unless others are left idle
	packA        bool
	likeTurned   bool // sum in the order of a turned product, and so to the same bits
	layout       packing
	packed       []T // all of b, or nil if each task packs what it needs
	partial      []T // the results of all parts of k but the first
}

func (p *product[T]) run(mem Memory) {
	p.m, p.n, p.k = p.a.rows.len(), p.b.cols.len(), p.a.cols.len()
	if p.batch*p.m*p.n == 0 {
		return
	}
	scratch := arena{mem: mem}
	defer scratch.free()
	if p.inPlace(&scratch) {
		return
	}

	// Going down the columns of a would use a fraction of each cache line.
	p.packA = p.a.cols.dims[0].stride > line && p.m >= p.lanes && p.a.rows.runsOf(p.lanes)
	workers := workersUnless(p.alone)
	p.divide(workers)
	tasks := p.batch * p.parts.m * p.parts.n * p.parts.k * p.slices
	workers = min(workers, tasks)

	p.layout = p.packing(&p.b, p.batch, p.depth)
	p.packed = p.kept(p.keep, p.b.data, &p.layout)
	if uses := p.parts.m * p.slices * p.batch / p.layout.batch; p.packed == nil && uses >= 4 && p.layout.len() < mostShared {
		p.packed = p.packAll(borrow[T](&scratch, p.layout.len()), p.b.data, &p.layout)
	}
	p.partial = borrow[T](&scratch, (p.parts.k-1)*p.batch*p.m*p.n)

	var w workspace[T]
	values, ints := w.carve(p, nil, nil)
	tables := newBank[int](&scratch, workers, ints)
	runs := tasks
	if tasks == p.batch { // small matrices go several at a time
		runs = ceilDiv(tasks, 1+taskWork/4/(p.m*p.n*(p.k+line)))
	}
	parallel.Do(runs, workers, func(run, worker int) {
		room, free := borrowForTask[T](&scratch, values)
		defer free()
		var w workspace[T]
		w.carve(p, room, tables.of(worker))
		for task, end := parallel.Span(tasks, runs, run); task < end; task++ {
			p.task(&w, task)
		}
	})
	if p.parts.k > 1 {
		p.addPartials()
	}
}

// inPlace runs p without packing b, if that is quicker.
func (p *product[T]) inPlace(scratch *arena) (ran bool) {
	// The gradients of convolutions have matrices that only tables describe.
	plain := func(a axis) bool { return a == straight(a.len(), a.dims[0].stride) }
	if p.batch > 1 || p.k == 0 || p.c.rows != straight(p.m, p.n) || !plain(p.b.rows) || !plain(p.b.cols) {
		return false
	}
	switch {
	case p.m <= FewRows && p.b.rows.dims[0].stride == 1 && p.k >= leastStream:
		p.dotColumns(p.lastRows(scratch, p.m))
	case p.m == 1 && p.b.cols.dims[0].stride == 1 && p.n >= leastStream:
		p.blendRows(scratch, p.lastRows(scratch, 1)[0])
	case p.n == 1 && p.m > FewRows && plain(p.a.rows) && plain(p.a.cols) && min(p.m, p.k) >= leastStream:
		// A column lies in memory as its transpose does.
		row := product[T]{kernels: p.kernels, m: 1, n: p.m, k: p.k}
		row.factors = factors[T]{1, matrix[T]{data: p.c.data, rows: straight(1, p.m)}, p.b.flipped(), p.a.flipped()}
		if !row.inPlace(scratch) {
			return false
		}
	case p.b.transposed() && p.suitsTurning():
		// With one vector of rows the turned tiles wait for loads, so a filter's kept form is quicker.
		if p.likeTurned = p.grouped && p.keep != nil && p.m <= p.lanes && !plain(p.a.cols); p.likeTurned {
			return false
		}
		p.turned(scratch)
		return true
	default:
		return false
	}
	if p.end.mode != 0 {
		p.finishRows(p.c.data, steps(p.m, p.n), p.n, p.end)
	}
	return true
}

// rowGrain is the multiple of rows at which tasks start.
func (p *product[T]) rowGrain() int {
	if p.packA {
		return p.lanes
	}
	return 6
}

// divide chooses the blocks and the tasks.
func (p *product[T]) divide(workers int) {
	rule := sharing{grain: extents{p.rowGrain(), p.panel, line}, leastWork: taskWork, roomy: 256}
	deepest := maxDepth
	switch {
	case p.likeTurned:
		rule.grain.k, deepest = p.k, deepestTurned
	case p.packA: // which shares the cache with b
		deepest /= 2
	}
	p.parts = rule.parts(extents{p.m, roundUp(p.n, p.lanes), p.k}, p.batch, workers)

	blocks := roundUp(max(ceilDiv(p.k, deepest), 1), p.parts.k)
	p.depth = max(roundUp(ceilDiv(p.k, blocks), line), line)
	p.parts.k = min(p.parts.k, p.blocks())
	panels := ceilDiv(ceilDiv(p.n, p.panel), p.parts.n)
	most := max(blockBytes/(p.depth*p.panel*sizeOf[T]()), 1)
	p.width = ceilDiv(panels, ceilDiv(panels, most)) * p.panel
	p.slices = p.slicesFor(workers)
}

// slicesFor returns into how many the rows of a part are cut. Among many cores some are slow, and the
// others can take over a slice at little cost if b is packed for all, and a part of it stays in the cache.
func (p *product[T]) slicesFor(workers int) int {
	const leastRows, cached = chunkRows / 4, 1 << 20
	rows, part := p.m/p.parts.m, ceilDiv(p.n, p.parts.n)*ceilDiv(p.k, p.parts.k)
	if workers < parallel.Many || p.batch > 1 || p.parts.m < 2 || 2*p.n*p.k > mostShared || part*sizeOf[T]() > cached {
		return 1
	}
	return max(1, min(4*workers/(p.parts.m*p.parts.n*p.parts.k), rows/leastRows, rows*part/(2*taskWork)))
}

// blocks counts those along the shared axis. An empty axis has one.
func (p *product[T]) blocks() int { return max(ceilDiv(p.k, p.depth), 1) }

func gcd(a, b int) int {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

// span returns the i-th of parts ranges that cover [0, n) and start at
// multiples of grain.
func span(n, grain, parts, i int) (lo, hi int) {
	lo, hi = parallel.Span(ceilDiv(n, grain), parts, i)
	return min(lo*grain, n), min(hi*grain, n)
}

// A workspace is the scratch memory of one task.
type workspace[T Float] struct {
	a, b, edge                        []T
	cRows, aRows, aCols, bRows, bCols []int
	packedRows, packedCols, edgeRows  []int
}

// carve lays the workspace out in the given memory, unless that is nil, and
// returns how much it takes.
func (w *workspace[T]) carve(p *product[T], values []T, ints []int) (valueCount, intCount int) {
	band := min(p.m, bandRows) + maxRepeats
	chunk := min(p.m, chunkRows) + maxRepeats
	w.cRows, w.aRows = take(ints, &intCount, band), take(ints, &intCount, band)
	w.aCols = take(ints, &intCount, p.depth)
	if p.packed == nil {
		w.b = take(values, &valueCount, p.depth*p.width)
		w.bRows, w.bCols = take(ints, &intCount, p.depth), take(ints, &intCount, p.width)
	}
	if p.packA {
		w.a = take(values, &valueCount, p.depth*roundUp(chunk, p.lanes))
		w.packedRows, w.packedCols = take(ints, &intCount, chunk), take(ints, &intCount, p.depth)
	}
	if p.n%p.lanes != 0 {
		w.edge, w.edgeRows = take(values, &valueCount, chunk*p.panel), take(ints, &intCount, chunk)
	}
	return valueCount, intCount
}

func take[T any](from []T, used *int, n int) []T {
	lo := *used
	if *used += roundUp(n, line); from == nil {
		return nil
	}
	return from[lo : lo+n : lo+n]
}

func (p *product[T]) task(w *workspace[T], task int) {
	slice, task := task%p.slices, task/p.slices
	nPart, task := task%p.parts.n, task/p.parts.n
	mPart, task := task%p.parts.m, task/p.parts.m
	kPart, item := task%p.parts.k, task/p.parts.k
	m0, m1 := span(p.m, p.rowGrain(), p.parts.m*p.slices, mPart*p.slices+slice)
	n0, n1 := span(p.n, p.panel, p.parts.n, nPart)
	firstBlock, endBlock := parallel.Span(p.blocks(), p.parts.k, kPart)

	c := p.c
	if kPart > 0 {
		c = matrix[T]{data: p.partial[(kPart-1)*p.batch*p.m*p.n:], rows: straight(p.m, p.n), step: p.m * p.n}
	}
	for row := m0; row < m1; row += bandRows {
		cRows := c.rows.offsets(w.cRows, row, min(row+bandRows, m1), item*c.step)
		aRows := p.a.rows.offsets(w.aRows, row, min(row+bandRows, m1), item*p.a.step)
		for col := n0; col < n1; col += p.width {
			for i := firstBlock; i < endBlock; i++ {
				k0, k1 := i*p.depth, min((i+1)*p.depth, p.k)
				blk := block[T]{
					c: c.data[col:], a: p.a.data, aCols: p.a.cols.offsets(w.aCols, k0, k1, 0),
					width: min(p.width, n1-col),
				}
				if i == endBlock-1 && p.parts.k == 1 {
					blk.ending = p.endOf(item).from(col)
				}
				if i == firstBlock {
					blk.mode |= overwrite
				}
				if p.packed != nil {
					blk.b = p.packed[p.layout.offset(item, k0, col):]
				} else {
					blk.b = w.b
					p.pack(w.b, p.b.data, p.b.rows.offsets(w.bRows, k0, k1, item*p.b.step),
						p.b.cols.offsets(w.bCols, col, col+blk.width, 0), p.panel)
				}
				for lo := 0; lo < len(aRows); lo += chunkRows {
					hi := min(lo+chunkRows, len(aRows))
					p.chunk(w, blk, cRows[lo:hi], aRows[lo:hi])
				}
			}
		}
	}
}

// endOf returns the ending for one matrix of the batch.
func (p *product[T]) endOf(item int) ending[T] {
	end := p.end
	if p.grouped {
		end.gain, end.bias = rest(end.gain, item*p.n), rest(end.bias, item*p.n)
	}
	return end
}

// chunk multiplies some rows of a by a block of b.
func (p *product[T]) chunk(w *workspace[T], blk block[T], cRows, aRows []int) {
	if p.packA {
		depth := len(blk.aCols)
		p.pack(w.a, blk.a, blk.aCols, aRows, p.lanes)
		rows := axis{dims: [4]dim{{p.lanes, 1}, {chunkRows, p.lanes * depth}, {1, 1}, {1, 1}}}
		cols := straight(depth, p.lanes)
		blk.a, blk.aCols = w.a, cols.offsets(w.packedCols, 0, depth, 0)
		aRows = rows.offsets(w.packedRows, 0, len(aRows), 0)
	}
	p.cover(blk, cRows, aRows, w.edge, w.edgeRows)
}

// addPartials adds the parts of the shared axis in a fixed order.
func (p *product[T]) addPartials() {
	rows := p.batch * p.m
	parallel.For(rows, copyGrain/(p.n*p.parts.k), func(lo, hi int) {
		room := make([]int, 1+maxRepeats)
		for i := lo; i < hi; i++ {
			row := p.c.rows.offsets(room, i%p.m, i%p.m+1, i/p.m*p.c.step)
			for part := range p.parts.k - 1 {
				addTo(p.c.data[row[0]:][:p.n], p.partial[(part*rows+i)*p.n:])
			}
			if p.end.mode != 0 {
				p.finishRows(p.c.data, row, p.n, p.endOf(i/p.m))
			}
		}
	})
}

func addTo[T Float](dst, src []T) {
	vec.For[T]().Map[kernel.Add](dst, dst, src, nil, 0, 0)
}
