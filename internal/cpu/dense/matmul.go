package dense

// An Operand is a batch of matrices with any strides that are not negative.
type Operand[T Float] struct {
	Data            []T
	Batch, Row, Col int // the strides
}

func (o Operand[T]) matrix(name string, batch, rows, cols int) matrix[T] {
	if batch*rows*cols > 0 {
		need(name, o.Data, (batch-1)*o.Batch+(rows-1)*o.Row+(cols-1)*o.Col+1)
	}
	return matrix[T]{o.Data, straight(rows, o.Row), straight(cols, o.Col), o.Batch}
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
		kernels: activeKernels[T](), batch: m.Batch, end: m.ending(m.N, m.Batch*m.M*m.N),
		c: matrix[T]{data: m.C, rows: straight(m.M, m.N), step: m.M * m.N},
		a: m.A.matrix("A", m.Batch, m.M, m.K),
		b: m.B.matrix("B", m.Batch, m.K, m.N),
	}
	if m.B.Batch == 0 || m.Batch == 1 { // one tall product
		p.batch = 1
		p.c.rows, p.a.rows = straight(m.Batch*m.M, m.N), newAxis(0, dim{m.Batch, m.A.Batch}, dim{m.M, m.A.Row})
	}
	if !p.b.transposed() {
		p.keep = m.Keep
	}
	p.run(mem)
}
