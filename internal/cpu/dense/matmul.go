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

// MatMul is C[Batch, M, N] = A[Batch, M, K]·B[Batch, K, N] + Bias[N].
type MatMul[T Float] struct {
	Batch, M, N, K int
	C, Bias        []T // contiguous; Bias may be nil
	A, B           Operand[T]
	ReLU           bool   // rectifies C
	Keep           Keeper // of B
}

// Run writes C.
func (m *MatMul[T]) Run(mem Memory) {
	need("C", m.C, m.Batch*m.M*m.N)
	if m.Bias != nil {
		need("the bias", m.Bias, m.N)
	}
	p := product[T]{
		kernels: activeKernels[T](), batch: m.Batch, bias: m.Bias, relu: m.ReLU, keep: m.Keep,
		c: matrix[T]{data: m.C, rows: straight(m.M, m.N), step: m.M * m.N},
		a: m.A.matrix("A", m.Batch, m.M, m.K),
		b: m.B.matrix("B", m.Batch, m.K, m.N),
	}
	if m.runRow(mem) {
		return
	}
	if m.B.Batch == 0 { // one tall product
		p.batch = 1
		p.c.rows, p.a.rows = straight(m.Batch*m.M, m.N), newAxis(0, dim{m.Batch, m.A.Batch}, dim{m.M, m.A.Row})
	}
	p.run(mem)
}
