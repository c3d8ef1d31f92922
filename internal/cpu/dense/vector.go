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
)

// A streamFunc works on that many vectors, at least one, of lines of w that are stride apart.
type streamFunc[T Float] func(out, x, w []T, stride, vectors int)

// plainDots sets the sth vector of out to sums that add up to the product of x and line s.
func plainDots[T Float](out, x, w []T, stride, vectors int) {
	x = x[:vectors*plainLanes]
	for s := range streams {
		var s0, s1, s2, s3 T
		for k := 0; k < len(x); k += plainLanes {
			a, b := (*[plainLanes]T)(x[k:]), (*[plainLanes]T)(w[s*stride+k:])
			s0, s1, s2, s3 = s0+a[0]*b[0], s1+a[1]*b[1], s2+a[2]*b[2], s3+a[3]*b[3]
		}
		copy(out[s*plainLanes:], []T{s0, s1, s2, s3})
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

// runRow writes C and reports true, if the product has one row and B has long lines.
func (m *MatMul[T]) runRow(mem Memory) bool {
	byColumns, byRows := m.B.Row == 1 && m.K >= leastStream, m.B.Col == 1 && m.N >= leastStream
	if m.Batch != 1 || m.M != 1 || m.A.Col != 1 || m.N*m.K == 0 || !byColumns && !byRows {
		return false
	}
	scratch := arena{mem: mem}
	defer scratch.free()
	if byColumns {
		m.dotColumns(&scratch)
	} else {
		m.blendRows(&scratch)
	}
	if m.Bias != nil {
		addTo(m.C[:m.N], m.Bias)
	}
	if m.ReLU {
		finish(m.C, m.C[:m.N], nil, 0, overwrite|noBias)
	}
	return true
}

// dotColumns gives each task some of the columns.
func (m *MatMul[T]) dotColumns(scratch *arena) {
	k, x, w := activeKernels[T](), m.A.Data[:m.K], m.B.Data
	tasks, vectors := parallel.Chunks(m.N, max(streamsGrain/m.K, streams)), m.K/k.lanes
	room := newBank[T](scratch, tasks, streams*k.lanes)
	parallel.Do(tasks, parallel.Workers(), func(task, _ int) {
		sums := room.of(task)
		dots := func(first, apart int) {
			k.dots(sums, x, w[first*m.B.Col:], apart*m.B.Col, vectors)
			for s := range streams {
				col, sum := first+s*apart, T(0)
				for _, part := range sums[s*k.lanes:][:k.lanes] {
					sum += part
				}
				for i := vectors * k.lanes; i < m.K; i++ {
					sum += x[i] * w[col*m.B.Col+i]
				}
				m.C[col] = sum
			}
		}
		lo, hi := span(m.N, streams, tasks, task)
		apart := (hi - lo) / streams
		for col := lo; col < lo+apart; col++ {
			dots(col, apart)
		}
		for col := lo + streams*apart; col < hi; col++ {
			dots(col, 0)
		}
	})
}

// blendRows gives each task some of the rows, and adds their results in a fixed order.
func (m *MatMul[T]) blendRows(scratch *arena) {
	k, x, w := activeKernels[T](), m.A.Data, m.B.Data
	tasks, vectors := parallel.Chunks(m.K, max(streamsGrain/m.N, 16*streams)), m.N/k.lanes
	room := newBank[T](scratch, tasks, m.N+streams)
	parallel.Do(tasks, parallel.Workers(), func(task, _ int) {
		sums, factors := room.of(task)[:m.N], room.of(task)[m.N:]
		clear(sums)
		addRow := func(row, from int) {
			for j := from; j < m.N; j++ {
				sums[j] += x[row] * w[row*m.B.Row+j]
			}
		}
		lo, hi := span(m.K, streams, tasks, task)
		apart := (hi - lo) / streams
		for row := lo; row < lo+apart; row++ {
			for s := range factors {
				factors[s] = x[row+s*apart]
				addRow(row+s*apart, vectors*k.lanes)
			}
			k.blend(sums, factors, w[row*m.B.Row:], apart*m.B.Row, vectors)
		}
		for row := lo + streams*apart; row < hi; row++ {
			addRow(row, 0)
		}
	})
	copy(m.C, room.of(0)[:m.N])
	for task := 1; task < tasks; task++ {
		addTo(m.C[:m.N], room.of(task))
	}
}
