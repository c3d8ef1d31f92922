package dense

import "github.com/spoolml/spool/internal/cpu/parallel"

// A product with one row, as each token of a generated text has, uses every element of b
// once, so it goes as fast as b can be read. Packing b would only double its memory. It is
// read in place, at four places that are far apart: a core fetches those side by side, and
// so gets a third more from memory than from one.
const (
	streams      = 4
	leastStream  = 4 * line // elements in a line of b that repay a call of a kernel
	streamsGrain = 1 << 16  // the fewest elements of b that are worth another core

	// FewRows is the most rows of a for which [Dots] is quicker than tiles.
	FewRows = 3
)

// A streamFunc works on that many vectors, at least one, of lines of w that are stride apart.
type streamFunc[T Float] func(out, x, w []T, stride, vectors int)

// plainDots sets out[s] to the product of x and line s, for each s.
func plainDots[T Float](out, x, w []T, stride, vectors int) {
	x = x[:vectors*plainLanes]
	for s := range streams {
		var s0, s1, s2, s3 T
		for k := 0; k < len(x); k += plainLanes {
			a, b := (*[plainLanes]T)(x[k:]), (*[plainLanes]T)(w[s*stride+k:])
			s0, s1, s2, s3 = s0+a[0]*b[0], s1+a[1]*b[1], s2+a[2]*b[2], s3+a[3]*b[3]
		}
		out[s] = s0 + s1 + (s2 + s3)
	}
}

// plainBlend adds x[s] times line s to out, for each s.
func plainBlend[T Float](out, x, w []T, stride, vectors int) {
	n := vectors * plainLanes
	x0, x1, x2, x3, w0, w1, w2, w3 := x[0], x[1], x[2], x[3], w[:n], w[stride:][:n], w[2*stride:][:n], w[3*stride:][:n]
	for j, sum := range out[:n] {
		out[j] = sum + x0*w0[j] + x1*w1[j] + x2*w2[j] + x3*w3[j]
	}
}

// Dots multiplies a few rows by a transposed matrix that it reads in place, on the caller's goroutine.
type Dots[T Float] struct {
	C, W         []T
	X            [][]T // the rows, all of one length
	Stride, Step int   // between the rows of C, and between its columns
	Column       int   // between the columns of W
	adds         bool  // to C

	// Each call of the kernel writes sums, so they share no cache line with another goroutine's Dots.
	_    [line]T
	sums [streams]T
	_    [line]T
}

// Run sets C[i·Stride+j·Step] = Σₖ X[i][k]·W[j·Column+k] for every j from lo to hi.
func (d *Dots[T]) Run(lo, hi int) {
	k, depth := activeKernels[T](), len(d.X[0])
	need("W", d.W, (hi-1)*d.Column+depth)
	vectors := depth / k.lanes
	dots := func(first, apart int) {
		for i, x := range d.X {
			if clear(d.sums[:]); vectors > 0 {
				k.dots(d.sums[:], x[:depth], d.W[first*d.Column:], apart*d.Column, vectors)
			}
			for s, sum := range d.sums {
				col := first + s*apart
				for j := vectors * k.lanes; j < depth; j++ {
					sum += x[j] * d.W[col*d.Column+j]
				}
				at := i*d.Stride + col*d.Step
				if d.adds {
					sum += d.C[at]
				}
				d.C[at] = sum
				if apart == 0 { // the streams all read one column
					break
				}
			}
		}
	}
	apart := (hi - lo) / streams
	for col := lo; col < lo+apart; col++ {
		dots(col, apart)
	}
	for col := lo + streams*apart; col < hi; col++ {
		dots(col, 0)
	}
}

// lastRows returns at most [FewRows] rows of a, each adjacent in memory.
func (p *product[T]) lastRows(scratch *arena, n int) [][]T {
	var room [FewRows]int
	rows := make([][]T, n)
	for i, row := range p.a.rows.offsets(room[:], p.m-n, p.m, p.a.cols.first) {
		if p.a.cols.dims[0] == (dim{p.k, 1}) {
			rows[i] = p.a.data[row:][:p.k]
			continue
		}
		rows[i] = borrow[T](scratch, p.k)
		for k, col := range p.a.cols.offsets(borrow[int](scratch, p.k), 0, p.k, -p.a.cols.first) {
			rows[i][k] = p.a.data[row+col]
		}
	}
	return rows
}

// dotColumns gives each task some of the columns.
func (p *product[T]) dotColumns(x [][]T) {
	tasks := parallel.Chunks(p.n, max(streamsGrain/(p.m*p.k), streams))
	parallel.Do(tasks, parallel.Workers(), func(task, _ int) {
		d := Dots[T]{C: p.c.data, W: p.b.data, X: x, Stride: p.n, Step: 1, Column: p.b.cols.dims[0].stride}
		d.Run(span(p.n, streams, tasks, task))
	})
}

// blendRows gives each task some of the rows, and adds their results in a fixed order.
func (p *product[T]) blendRows(scratch *arena, x []T) {
	w, stride := p.b.data, p.b.rows.dims[0].stride
	tasks, vectors := parallel.Chunks(p.k, max(streamsGrain/p.n, 16*streams)), p.n/p.lanes
	room := newBank[T](scratch, tasks, p.n+streams)
	parallel.Do(tasks, parallel.Workers(), func(task, _ int) {
		sums, factors := room.of(task)[:p.n], room.of(task)[p.n:]
		clear(sums)
		addRow := func(row, from int) {
			for j := from; j < p.n; j++ {
				sums[j] += x[row] * w[row*stride+j]
			}
		}
		lo, hi := span(p.k, streams, tasks, task)
		apart := (hi - lo) / streams
		for row := lo; row < lo+apart; row++ {
			for s := range factors {
				factors[s] = x[row+s*apart]
				addRow(row+s*apart, vectors*p.lanes)
			}
			p.blend(sums, factors, w[row*stride:], apart*stride, vectors)
		}
		for row := lo + streams*apart; row < hi; row++ {
			addRow(row, 0)
		}
	})
	copy(p.c.data, room.of(0)[:p.n])
	for task := 1; task < tasks; task++ {
		addTo(p.c.data[:p.n], room.of(task))
	}
}
