package cpu

import (
	"github.com/spoolml/spool/internal/cpu/dense"
	"github.com/spoolml/spool/internal/cpu/parallel"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// halfMatMul multiplies m's operands in float32, adds its bias, and rounds the sums into product.
func (b *backend) halfMatMul(product *tensor.Tensor, m *kernel.MatMul, relu bool) {
	l := loan{b: b}
	defer l.release()
	whole := matMulOf[float32](product, m.A, m.B)
	whole.Bias, whole.ReLU = widened[float32](&l, m.Bias), relu
	x, y, out := arrayOf[float32](m.A), arrayOf[float32](m.B), arrayOf[float32](product)
	right := len(y.bytes) / 2
	if portions, workers := cutRows(whole, right); portions > 0 {
		size := portionRoom
		if portions == 1 {
			size = dense.Padded(right) + dense.Padded(m.A.Len()) + dense.Padded(product.Len())
		}
		all := rooms[float32](&l, workers, size)
		parallel.Do(portions, workers, func(i, worker int) {
			lo, hi := parallel.Span(whole.M, portions, i)
			b.multiplyRows(*whole, lo, hi, &out, &x, &y, all[worker][0])
		})
		return
	}
	whole.A.Data, whole.B.Data, whole.Keep = widened[float32](&l, m.A), widened[float32](&l, m.B), b.keeper(m.B)
	if whole.C = out.own; out.own == nil {
		whole.C = borrow[float32](&l, product.Len())
	}
	if whole.Run(b.lend); out.own == nil {
		out.storeAll(whole.C, 0)
	}
}

// portionRoom is how many elements stay in a core's cache. Every product that is cut takes
// that many, so that each core tends to get the memory that it had before.
const portionRoom = 1<<17 + 64

// cutRows returns into how many portions of rows to cut a product whose right operand spans so many
// elements. It returns none if widening and packing that operand for each would cost too much.
func cutRows(m *dense.MatMul[float32], right int) (portions, workers int) {
	const leastRows = 32
	fit := (portionRoom - 64 - right) / max(m.K+m.N, 1)
	if m.Batch != 1 || m.M*m.N*m.K == 0 || fit < min(m.M, 3*leastRows) {
		return 0, 0
	}
	workers = min(parallel.Workers(), ceilDiv(m.M*(m.K+m.N+m.K*m.N/64), grain))
	portions = ceilDiv(ceilDiv(m.M, fit), workers) * workers
	if portions > 1 && m.M < portions*leastRows {
		return 0, 0
	}
	return portions, workers
}

// multiplyRows widens, multiplies and rounds some rows of m on one core, whose cache the copies never leave.
func (b *backend) multiplyRows(m dense.MatMul[float32], lo, hi int, out, x, y *array[float32], room []float32) {
	m.M, m.Alone = hi-lo, true
	take := func(n int) (taken []float32) {
		taken, room = room[:n], room[dense.Padded(n):]
		return taken
	}
	m.B.Data, m.A.Data, m.C = take(len(y.bytes)/2), take(m.M*m.K), take(m.M*m.N)
	y.load(m.B.Data, 0, 1)
	p := patch{lo * m.A.Row, m.M, m.K, m.A.Row, m.A.Col}
	if m.A.Col == 1 {
		m.A.Row = m.K
	} else {
		p, m.A.Row, m.A.Col = p.turned(), 1, m.M
	}
	if p.even() {
		p.rows, p.cols = 1, len(m.A.Data)
	}
	for r := range p.rows {
		x.load(m.A.Data[r*p.cols:][:p.cols], p.at+r*p.rowStep, p.colStep)
	}
	m.Run(b.lend)
	out.store(m.C, lo*m.N, 1)
}
