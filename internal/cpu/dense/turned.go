package dense

import "github.com/spoolml/spool/internal/cpu/parallel"

// A layer's weights are a transposed right operand. With few rows on the left, packing
// them would take a large share of the product's time, and keeping them packed would
// double their memory. The tiles read their left operand in place, so the two change roles.

// turnedRows is about the most rows of a in one task.
const turnedRows = 192

// suitsTurning reports whether that moves less than packing b, which counts twice since it
// comes from further off. Lanes that hold no row count as if they moved too.
func (p *product[T]) suitsTurning() bool {
	m, n, k, unused := float64(p.m), float64(p.n), float64(p.k), float64(roundUp(p.m, p.lanes)-p.m)
	return p.k >= line && m*(n+k)+unused/float64(p.lanes)*n*k < 2*n*k
}

// turned computes cᵀ = bᵀ·aᵀ, so that a is the operand that is packed. A task takes some
// columns of b through the whole shared axis, and turns their sums back as it finishes them.
func (p *product[T]) turned(scratch *arena) {
	height := roundUp(ceilDiv(p.m, ceilDiv(p.m, turnedRows+p.panel)), p.panel)
	depth := blockBytes / (max(height, 4*line) * sizeOf[T]())
	depth = roundUp(ceilDiv(p.k, ceilDiv(p.k, depth)), line)
	layout := p.packing(&matrix[T]{rows: p.a.cols, cols: p.a.rows}, 1, depth)
	packed := p.packAll(borrow[T](scratch, layout.len()), p.a.data, &layout)

	bands, workers := ceilDiv(p.m, height), int(min(float64(parallel.Workers()), 1+float64(height)*float64(p.n)*float64(p.k)/taskWork))
	width := chunkRows
	for width > chunkRows/4 && workers > 1 && bands*ceilDiv(p.n, width) < 4*workers {
		width /= 2
	}
	stride := height | line // an odd number of cache lines
	chunks, sumRows, aCols := ceilDiv(p.n, width), steps(width+maxRepeats, stride), steps(depth, 1)
	cRows := p.c.rows.offsets(make([]int, p.m), 0, p.m, 0)
	sums, tables := newBank[T](scratch, workers, width*stride), newBank[int](scratch, workers, 2*(width+maxRepeats))
	parallel.Do(bands*chunks, workers, func(task, worker int) {
		row, col, table := task/chunks*height, task%chunks*width, tables.of(worker)
		rows, cols := min(height, p.m-row), min(width, p.n-col)
		blk := block[T]{c: sums.of(worker), ending: ending[T]{mode: overwrite}, width: roundUp(rows, p.lanes)}
		blk.aRows = fillTile(p.b.cols.offsets(table, col, col+cols, 0))
		blk.cRows = fillTile(append(table[width+maxRepeats:][:0], sumRows[:cols]...))
		for k := 0; k < p.k; k += depth {
			blk.a, blk.aCols, blk.b = p.b.data[k:], aCols[:min(depth, p.k-k)], packed[layout.offset(0, k, row):]
			p.multiply(&p.tile, &blk, false)
			blk.mode = 0
		}
		p.turnAllBack(p.c.data[col:], blk.c, cRows[row:][:rows], stride, cols, p.end.from(col))
	})
}

// turnAllBack is [plainTurnBack] for any rows and width.
func (k *kernels[T]) turnAllBack(c, sums []T, cRows []int, stride, width int, e ending[T]) {
	quad, wide, i := 16/sizeOf[T](), width-width%k.strip, 0
	for ; i+quad <= len(cRows) && wide > 0; i += quad {
		k.turnBack(c, sums[i:], e.gain, e.bias, e.addend, cRows[i:i+quad], stride, wide, e.mode)
	}
	plainTurnBack(c, sums[i:], e.gain, e.bias, e.addend, cRows[i:], stride, wide, e.mode)
	if wide < width {
		e = e.from(wide)
		plainTurnBack(c[wide:], sums[wide*stride:], e.gain, e.bias, e.addend, cRows, stride, width-wide, e.mode)
	}
}
