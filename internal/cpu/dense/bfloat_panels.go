package dense

// BFloatPanels is to [Panels] what [BFloatMatMul] is to [MatMul].
type BFloatPanels struct {
	k            *squareKernels
	squares      []BFloat
	depth, width int
}

// BFloatPanelsPay reports whether BFloatPanels can run here, and sooner than [Panels] at
// products of m×k by k×n.
func BFloatPanelsPay(m, n, k int) bool {
	return squaresPay(activeUnit(), extents{m, n, k}, 1)
}

// Squared returns the room that n rows or columns take in [BFloatPanels], and in its products.
func Squared(n int) int { return roundUp(n, side) }

// PackBFloat packs a batch of k×n matrices, side by side, into room, which has
// Squared(k)·Squared(batch·n) elements.
func PackBFloat(room []BFloat, b Operand[BFloat], batch, k, n int) *BFloatPanels {
	p := &BFloatPanels{k: activeSquareKernels(), squares: room, depth: k, width: batch * n}
	need("the room", room, Squared(k)*Squared(p.width))
	need("the matrix", b.Data, (batch-1)*b.Batch+(k-1)*b.Row+(n-1)*b.Col+1)
	columns := matrix[BFloat]{data: b.Data, rows: newAxis(0, dim{batch, b.Batch}, dim{n, b.Col}), cols: straight(k, b.Row)}
	p.packer(&columns, false, room).pack(0, p.width)
	return p
}

// Multiplier returns a function that sets c to the product of a with p. a has so many rows,
// stride apart, and is packed into room, which has Squared(rows)·Squared(k) elements. Both
// of c's sizes are Squared.
func (p *BFloatPanels) Multiplier(room []BFloat, rows, stride int) func(c []float32, a []BFloat) {
	need("the room", room, Squared(rows)*Squared(p.depth))
	left := p.packer(&matrix[BFloat]{rows: straight(rows, stride), cols: straight(p.depth, 1)}, true, room)
	return func(c []float32, a []BFloat) {
		need("A", a, (rows-1)*stride+p.depth)
		need("C", c, Squared(rows)*Squared(p.width))
		left.src = a
		left.pack(0, rows)
		p.k.multiplySquares(c, room, p.squares, rows, ceilDiv(p.width, side), ceilDiv(p.depth, side), Squared(p.width), overwrite)
	}
}

// packer returns one that takes all of m's steps at once.
func (p *BFloatPanels) packer(m *matrix[BFloat], isLeft bool, room []BFloat) *squarePacker {
	packer := newSquarePacker(p.k, m, isLeft)
	packer.squares, packer.rows = room, make([]int, max(m.rows.len(), p.depth))
	packer.seek(0, p.depth, 0)
	return &packer
}
