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
}

// Run writes C.
func (m *MatMul[T]) Run(mem Memory) {
	need("C", m.C, m.Batch*m.M*m.N)
	p := product[T]{
		kernels: activeKernels[T](), end: m.ending(m.N, m.Batch*m.M*m.N),
		factors: matMulFactors(m.C, m.A, m.B, m.Batch, m.M, m.N, m.K),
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
			for i := range m.M {
				at := (item*m.M + i) * m.N
				row := m.C[at:][:m.N]
				clear(row)
				if m.K > 0 {
					addRowProduct(row, m.A.Data[item*m.A.Batch+i*m.A.Row:], m.B.Data[item*m.B.Batch:], m.K, m.A.Col, m.B.Row, m.B.Col)
				}
				if !finished {
					end.finish(m.C, row, at, 0)
				}
			}
		}
	})
}

// addRowProduct is a function of its own so that its loops stay in registers.
//
//go:noinline
func addRowProduct[T Float](row, a, b []T, depth, aCol, bRow, bCol int) {
	for k := range depth {
		x, at := a[k*aCol], k*bRow
		for j := range row {
			row[j], at = row[j]+x*b[at], at+bCol
		}
	}
}
