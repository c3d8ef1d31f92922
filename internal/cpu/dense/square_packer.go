package dense

// A squarePacker packs blocks of one operand of a [squareProduct]. It reads along whichever
// axis has the longer runs in memory, which gives squares of a if that is the shared axis and
// of b if not, and turns them if the other kind is wanted.
type squarePacker struct {
	*squareKernels
	src          []BFloat
	lines, steps *axis
	isLeft       bool
	alongSteps   bool

	// Each worker has its own of these.
	squares []BFloat
	rows    []int
	pieces  []piece
	depth   int
}

// newSquarePacker returns one for the matrix m, whose rows are the lines.
func newSquarePacker(k *squareKernels, m *matrix[BFloat], isLeft bool) squarePacker {
	return squarePacker{
		squareKernels: k, src: m.data, lines: &m.rows, steps: &m.cols,
		isLeft: isLeft, alongSteps: m.cols.run() >= m.rows.run(),
	}
}

// run returns how many places in a row are adjacent in memory.
func (a *axis) run() int {
	if a.dims[0].stride != 1 {
		return 1
	}
	return a.dims[0].size
}

// pieces cuts the places in [lo, hi), plus shift, for squares that are stride apart.
func (a *axis) pieces(room []piece, lo, hi, shift, stride int) []piece {
	pieces, run := room[:0], a.run()
	for at := lo; at < hi; {
		lane := (at - lo) % side
		n := min(hi-at, side-lane, run-at%run)
		pieces = append(pieces, piece{a.offset(at) + shift - lane, (at - lo) / side * stride, ^uint32(0) >> (side - n) << lane})
		at += n
	}
	return pieces
}

// seek chooses the steps that pack takes, in the matrix that starts at shift.
func (p *squarePacker) seek(lo, hi, shift int) {
	if p.depth = hi - lo; p.alongSteps {
		p.pieces = p.steps.pieces(p.pieces, lo, hi, shift, squareSize)
	} else {
		p.rows = p.steps.offsets(p.rows, lo, hi, shift)
	}
}

// pack fills p.squares with the lines in [lo, hi). Spare steps are zeros. Spare lines are
// left as they were, since they only reach sums that nobody reads.
func (p *squarePacker) pack(lo, hi int) {
	if p.depth == 0 {
		return
	}
	deep, wide := ceilDiv(p.depth, side), ceilDiv(hi-lo, side)
	panel := deep * squareSize
	for i := 1; i <= wide && p.depth%side != 0; i++ {
		clear(p.squares[i*panel-squareSize : i*panel])
	}

	// One call of move takes 32 rows into count squares that are stride apart.
	move, count, stride, next := p.copyRows, deep, squareSize, panel
	if p.alongSteps {
		p.rows = p.lines.offsets(p.rows, lo, hi, 0)
	} else {
		move, count, stride, next = p.pairRows, wide, panel, squareSize
		p.pieces = p.lines.pieces(p.pieces, lo, hi, 0, stride)
	}
	for i := 0; i < len(p.rows); i += side {
		dst := p.squares[i/side*next:]
		if move(dst, p.src, p.rows[i:min(i+side, len(p.rows))], p.pieces); p.alongSteps != p.isLeft {
			p.turnSquares(dst, count, stride)
		}
	}
}
