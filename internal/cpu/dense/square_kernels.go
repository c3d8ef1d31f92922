package dense

import (
	"github.com/spoolml/spool/internal/cpu/isa"
	"github.com/spoolml/spool/internal/half"
)

// AMX multiplies tiles of 16 rows of 64 bytes, and has eight: four for 32 × 32 sums, and two
// for each operand. So both operands are packed in squares, of 32 lines (rows of a, or
// columns of b) by 32 steps along the shared axis. A square is two tiles, of 16 lines each.
// In a tile of a, a row is one line. In a tile of b, a row holds a pair of steps of every
// line. Either is the other's transpose, if a pair counts as one element. AVX-512 BF16 takes
// the same squares: a row of b's tile is a vector, and a pair of a is copied to every lane.
const (
	side       = 32
	squareSize = side * side
	tileSide   = side / 2 // in pairs
	tileSize   = squareSize / 2
)

// squareKernels are the inner loops of a [squareProduct]. Those in this file are plain Go,
// and say what their twins in assembly do. No list or count is empty, unless it says so.
type squareKernels struct {
	copyRows, pairRows func(dst, src []BFloat, rows []int, pieces []piece)
	turnSquares        func(squares []BFloat, count, stride int)
	multiplySquares    func(sums []float32, a, b []BFloat, rows, across, deep, stride, mode int)
	finishSums         func(c []BFloat, wide, sums, gain, bias []float32, addend []BFloat, cRows []int, stride, width, mode int)
}

var (
	plainSquareKernels = squareKernels{plainCopyRows, plainPairRows, plainTurnSquares, plainMultiplySquares, plainFinishSums}
	squareKernelsOf    [isa.Units]*squareKernels // the generated file sets them
	emulated           bool
)

// activeSquareKernels returns nil if there is no unit, since the plain ones are slower than any vectors.
func activeSquareKernels() *squareKernels {
	if emulated {
		return &plainSquareKernels
	}
	return squareKernelsOf[isa.ActiveUnit()]
}

func activeUnit() isa.BFloatUnit {
	if emulated {
		return isa.Tiles
	}
	return isa.ActiveUnit()
}

// EmulateAMX makes plain Go stand in for AMX until restore is called. It is for tests.
func EmulateAMX() (restore func()) {
	previous := emulated
	emulated = true
	return func() { emulated = previous }
}

// A piece is adjacent elements of a row that go to one square. For each bit j of lanes,
// element from+j of the row is its j-th in the square that starts at to.
type piece struct {
	from, to int
	lanes    uint32
}

// plainCopyRows makes each of up to 32 rows, which start at src[rows[i]], a line of squares of a.
func plainCopyRows(dst, src []BFloat, rows []int, pieces []piece) {
	for i, row := range rows {
		for _, p := range pieces {
			for j := range side {
				if p.lanes>>j&1 != 0 {
					dst[p.to+i*side+j] = src[row+p.from+j]
				}
			}
		}
	}
}

// plainPairRows makes each of up to 32 rows a step of squares of b. An odd one out is paired with zeros.
func plainPairRows(dst, src []BFloat, rows []int, pieces []piece) {
	for i := 0; i < len(rows); i += 2 {
		for _, p := range pieces {
			for j := range side {
				if p.lanes>>j&1 == 0 {
					continue
				}
				pair := dst[p.to+j/tileSide*tileSize+i/2*side+j%tileSide*2:]
				if pair[0], pair[1] = src[rows[i]+p.from+j], 0; i+1 < len(rows) {
					pair[1] = src[rows[i+1]+p.from+j]
				}
			}
		}
	}
}

// plainTurnSquares turns squares of a, which are stride apart, into squares of b, or the reverse.
func plainTurnSquares(squares []BFloat, count, stride int) {
	for t := range 2 * count {
		tile := squares[t/2*stride+t%2*tileSize:]
		for i := range tileSide {
			for j := range i {
				x, y := (*[2]BFloat)(tile[i*side+2*j:]), (*[2]BFloat)(tile[j*side+2*i:])
				*x, *y = *y, *x
			}
		}
	}
}

// plainMultiplySquares adds a·b to rows of sums, which are stride apart and across squares long, or
// overwrites them if mode says so. Each operand has deep squares, perhaps none, for its first
// 32 lines, then as many for the next. The assembly may go on to the last square's last row,
// and takes subnormal factors and sums for zeros.
func plainMultiplySquares(sums []float32, a, b []BFloat, rows, across, deep, stride, mode int) {
	for i := range rows {
		row := sums[i*stride:][:across*side]
		if mode&overwrite != 0 {
			clear(row)
		}
		for t := range 2 * across {
			out := (*[tileSide]float32)(row[t*tileSide:])
			for k := range deep * tileSide {
				x := a[(i/side*deep+k/tileSide)*squareSize+i%side*side+k%tileSide*2:]
				y := (*[side]BFloat)(b[(t/2*deep+k/tileSide)*squareSize+t%2*tileSize+k%tileSide*side:])
				even, odd := widen(x[0]), widen(x[1])
				for j := range out {
					out[j] += even*widen(y[2*j]) + odd*widen(y[2*j+1])
				}
			}
		}
	}
}

// plainFinishSums finishes sums[i·stride+j] as an [ending] that overwrites does, for every j below
// width. It rounds that into c[cRows[i]+j], or stores it at that place of wide if mode says
// unrounded. The assembly rounds subnormal numbers to zero.
func plainFinishSums(c []BFloat, wide, sums, gain, bias []float32, addend []BFloat, cRows []int, stride, width, mode int) {
	for i, row := range cRows {
		for j, sum := range sums[i*stride:][:width] {
			if mode&withGain != 0 {
				sum = float32(sum * gain[j]) // the conversion keeps the compiler from fusing this with the next sum
			}
			if mode&withBias != 0 {
				sum += bias[j]
			}
			if mode&withAddend != 0 {
				sum += widen(addend[row+j])
			}
			if mode&withReLU != 0 {
				sum = max(sum, 0)
			}
			if mode&unrounded != 0 {
				wide[row+j] = sum
			} else {
				c[row+j] = BFloat(half.ToBFloat16(sum))
			}
		}
	}
}

func widen(x BFloat) float32 { return half.BFloat16(x).Float32() }
