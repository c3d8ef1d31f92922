package dense

import "github.com/spoolml/spool/internal/cpu/parallel"

// A layer's weights are a transposed right operand. With few rows on the left, packing
// them would take a large share of the product's time, and keeping them packed would
// double their memory. The tiles read their left operand in place, so the two change roles.

const (
	turnedRows    = 192  // about the most rows of a in one task
	deepestTurned = 1024 // steps along the shared axis in one block
)

// suitsTurning reports whether that moves less than packing b would. A whole vector of
// lanes that hold no row would cost about half as much as packing b.
func (p *product[T]) suitsTurning() bool {
	m, n, k, unused := float64(p.m), float64(p.n), float64(p.k), float64(roundUp(p.m, p.lanes)-p.m)
	return p.k >= line && m*(n+k)+unused/float64(p.lanes)*n*k/2 < n*k
}

// oddRows counts the last rows that are too few for a vector of their own, as in a map of 7×7 pixels.
func (p *product[T]) oddRows() int {
	if odd := p.m % p.lanes; p.m > p.lanes && odd <= min(p.lanes/4, 2) && p.k >= 2*leastStream {
		return odd
	}
	return 0
}

// turned computes cᵀ = bᵀ·aᵀ, so that a is the operand that is packed. A task takes some
// columns of b through the whole shared axis, and turns their sums back as it finishes them.
func (p *product[T]) turned(scratch *arena) {
	odd := p.lastRows(scratch, p.oddRows())
	m := p.m - len(odd)
	height := roundUp(ceilDiv(m, ceilDiv(m, turnedRows+p.panel)), p.panel)
	depth := min(blockBytes/(height*sizeOf[T]()), deepestTurned)
	depth = roundUp(ceilDiv(p.k, ceilDiv(p.k, depth)), line)
	bands := ceilDiv(m, height)
	workers := int(min(float64(workersUnless(p.alone)), 1+float64(bands*height)*float64(p.n)*float64(p.k)/taskWork))
	width := chunkRows
	for width > chunkRows/4 && workers > 1 && bands*ceilDiv(p.n, width) < 4*workers {
		width /= 2
	}
	chunks, table := ceilDiv(p.n, width), width+line
	stride := roundUp(height+len(odd), line) | line // between rows of sums: an odd number of cache lines

	layout := p.packing(&matrix[T]{rows: p.a.cols, cols: p.a.rows}, 1, depth)
	layout.width = m
	values, ints := borrow[T](scratch, workers*width*stride+layout.len()), borrow[int](scratch, 4*table+depth+p.m)
	packed, steps := p.packAll(values[workers*width*stride:], p.a.data, &layout), straight(depth, 1)
	aCols, cRows := steps.offsets(ints[4*table:], 0, depth, 0), p.c.rows.offsets(ints[4*table+depth:], 0, p.m, 0)
	pitch := p.b.cols.dims[0].stride
	tiles := func(cols int, room []int) block[T] {
		bCols, sumCols := p.dealt(cols, pitch), p.dealt(cols, stride)
		return block[T]{
			ending: ending[T]{mode: overwrite},
			aRows:  fillTile(bCols.offsets(room, 0, cols, 0)), cRows: fillTile(sumCols.offsets(room[table:], 0, cols, 0)),
		}
	}
	whole, last := tiles(width, ints), tiles(p.n%width, ints[2*table:])

	parallel.Do(bands*chunks, workers, func(task, worker int) {
		row, col := task/chunks*height, task%chunks*width
		rows, cols := min(height, m-row), min(width, p.n-col)
		blk := whole
		if cols < width {
			blk = last
		}
		blk.c, blk.width = values[worker*width*stride:], roundUp(rows, p.lanes)
		var dots *Dots[T]
		if row+rows == m && len(odd) > 0 {
			dots = &Dots[T]{C: blk.c[rows:], X: make([][]T, len(odd)), Stride: 1, Step: stride, Column: pitch}
			rows += len(odd)
		}
		for k := 0; k < p.k; k += depth {
			blk.a, blk.aCols, blk.b = p.b.data[col*pitch+k:], aCols[:min(depth, p.k-k)], packed[layout.offset(0, k, row):]
			p.multiply(&blk)
			if dots != nil { // while the block of b is in the cache
				for i, x := range odd {
					dots.X[i] = x[k:][:len(blk.aCols)]
				}
				dots.W, dots.adds = blk.a, k > 0
				dots.Run(0, cols)
			}
			blk.mode = 0
		}
		p.turnAllBack(p.c.data[col:], blk.c, cRows[row:][:rows], stride, cols, p.end.from(col))
	})
}

// dealt returns an axis of n columns of b, in the order in which the tiles take them. A product
// that waits for memory gives each row of the tiles a run of its own, since a core fetches a
// few long runs more quickly than many short ones. They share cache sets, which slows any other.
func (p *product[T]) dealt(n, stride int) axis {
	const rows = 6
	if p.m > 2*line || n%rows != 0 {
		return straight(n, stride)
	}
	return newAxis(0, dim{n / rows, stride}, dim{rows, n / rows * stride})
}

// turnAllBack is [plainTurnBack] for any rows and width.
func (k *kernels[T]) turnAllBack(c, sums []T, cRows []int, stride, width int, e ending[T]) {
	quad, wide, i := 16/sizeOf[T](), width-width%k.strip, 0
	for ; i+quad <= len(cRows) && wide > 0; i += quad {
		k.turnBack(c, sums[i:], e.gain, e.bias, e.addend, cRows[i:i+quad], stride, wide, 2*quad*(cRows[i+1]-cRows[i]), e.mode)
	}
	if i < len(cRows) {
		plainTurnBack(c, sums[i:], e.gain, e.bias, e.addend, cRows[i:], stride, wide, 0, e.mode)
	}
	if wide < width {
		e = e.from(wide)
		plainTurnBack(c[wide:], sums[wide*stride:], e.gain, e.bias, e.addend, cRows, stride, width-wide, 0, e.mode)
	}
}
