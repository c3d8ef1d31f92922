package dense

import "github.com/spoolml/spool/internal/cpu/parallel"

// An Operand is a batch of matrices with any strides that are not negative.
type Operand[T Element] struct {
	Data            []T
	Batch, Row, Col int // the strides
}

func (o Operand[T]) matrix(name string, batch, rows, cols int) matrix[T] {
	if batch*rows*cols > 0 {
		need(name, o.Data, (batch-1)*o.Batch+(rows-1)*o.Row+(cols-1)*o.Col+1)
	}
	return matrix[T]{o.Data, straight(rows, o.Row), straight(cols, o.Col), o.Batch}
}

func matMulFactors[T Element](c []T, a, b Operand[T], batch, m, n, k int) factors[T] {
	f := factors[T]{batch, matrix[T]{data: c, rows: straight(m, n), step: m * n}, a.matrix("A", batch, m, k), b.matrix("B", batch, k, n)}
	if b.Batch == 0 || batch == 1 { // one tall product
		f.batch, f.c.rows, f.a.rows = 1, straight(batch*m, n), newAxis(0, dim{batch, a.Batch}, dim{m, a.Row})
	}
	return f
}

// MatMul is C[Batch, M, N] = A[Batch, M, K]·B[Batch, K, N], and its epilogue.
type MatMul[T Float] struct {
	Batch, M, N, K int
	C              []T // contiguous
	A, B           Operand[T]
	Epilogue[T]
	Keep Keeper // of B; not used if B is transposed, as a layer's weights are
	// Alone says that the other cores have work of their own, so that cutting this for them would be in vain.
	Alone bool
}

// Run writes C.
func (m *MatMul[T]) Run(mem Memory) {
	need("C", m.C, m.Batch*m.M*m.N)
	p := product[T]{
		kernels: activeKernels[T](), end: m.ending(m.N, m.Batch*m.M*m.N),
		factors: matMulFactors(m.C, m.A, m.B, m.Batch, m.M, m.N, m.K), alone: m.Alone,
	}
	if p.batch > 1 && m.N < p.lanes && max(m.M, m.K) <= line && m.M*m.N*m.K <= tinyProduct {
		m.plainly(p.end)
		return
	}
	if !p.b.transposed() {
		p.keep = m.Keep
	}
	p.run(mem)
}

// tinyProduct is the most multiply-adds that take less time than setting up a tile does.
const tinyProduct = 100

// plainly multiplies a batch of tiny matrices, such as rotations, without packing them.
func (m *MatMul[T]) plainly(end ending[T]) {
	finished := end.mode == 0
	end.mode |= overwrite
	parallel.For(m.Batch, copyGrain/tinyProduct, func(lo, hi int) {
		for item := lo; item < hi; item++ {
			at := item * m.M * m.N
			c := m.C[at:][:m.M*m.N]
			if m.K == 0 {
				clear(c)
			} else {
				m.multiplyTiny(c, m.A.Data[item*m.A.Batch:], m.B.Data[item*m.B.Batch:])
			}
			for row := 0; row < len(c) && !finished; row += m.N {
				end.finish(m.C, c[row:][:m.N], at+row, 0)
			}
		}
	})
}

// multiplyTiny takes squares of 2×2 results, whose sums stay in registers. Where a size is odd,
// the last square has one row or column twice.
func (m *MatMul[T]) multiplyTiny(c, a, b []T) {
	for i := 0; i < m.M; i += 2 {
		down := min(m.M-1-i, 1)
		for j := 0; j < m.N; j += 2 {
			right, at := min(m.N-1-j, 1), i*m.N+j
			var c00, c01, c10, c11 T
			for k, x, y := m.K, i*m.A.Row, j*m.B.Col; k > 0; k, x, y = k-1, x+m.A.Col, y+m.B.Row {
				a0, a1, b0, b1 := a[x], a[x+down*m.A.Row], b[y], b[y+right*m.B.Col]
				c00, c01, c10, c11 = c00+a0*b0, c01+a0*b1, c10+a1*b0, c11+a1*b1
			}
			c[at], c[at+right], c[at+down*m.N], c[at+down*m.N+right] = c00, c01, c10, c11
		}
	}
}
