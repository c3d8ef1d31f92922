package dense

import (
	"math"

	"github.com/spoolml/spool/internal/cpu/vec"
	"github.com/spoolml/spool/internal/kernel"
)

// An Epilogue is what becomes of the sums of a product as they are written:
// sum·Gain + Bias + Addend, perhaps rectified. Any slice may be nil. Each step is
// rounded, as in a pass of its own.
type Epilogue[T Float] struct {
	Gain, Bias []T // for each column or channel
	Addend     []T // laid out like the result
	ReLU       bool
}

// ending checks e against a result of so many columns and elements.
func (e Epilogue[T]) ending(columns, elements int) ending[T] {
	end := ending[T]{gain: e.Gain, bias: e.Bias, addend: e.Addend}
	given := func(name string, s []T, n, bit int) {
		if s != nil {
			need(name, s, n)
			end.mode |= bit
		}
	}
	given("the gain", e.Gain, columns, withGain)
	given("the bias", e.Bias, columns, withBias)
	given("the addend", e.Addend, elements, withAddend)
	if e.ReLU {
		end.mode |= withReLU
	}
	return end
}

// An ending is an Epilogue as the kernels take it. Unless its mode says to overwrite the
// result, the sums are first added to that.
type ending[T Float] struct {
	gain, bias, addend []T
	mode               int
}

// from returns the ending for the columns from col on.
func (e ending[T]) from(col int) ending[T] {
	return ending[T]{rest(e.gain, col), rest(e.bias, col), rest(e.addend, col), e.mode}
}

func rest[T any](s []T, from int) []T {
	if s == nil {
		return nil
	}
	return s[from:]
}

// finish stores sums in the row of c that is at an offset, from a column on.
func (e *ending[T]) finish(c, sums []T, row, col int) {
	for j, sum := range sums {
		at := row + col + j
		if e.mode&overwrite == 0 {
			sum += c[at]
		}
		if e.mode&withGain != 0 {
			sum = T(sum * e.gain[col+j]) //nolint:unconvert // it keeps the compiler from fusing this with the next sum
		}
		if e.mode&withBias != 0 {
			sum += e.bias[col+j]
		}
		if e.mode&withAddend != 0 {
			sum += e.addend[at]
		}
		if e.mode&withReLU != 0 {
			sum = max(sum, 0)
		}
		c[at] = sum
	}
}

// finishEdge is finish for many rows of n sums, which lie pitch apart in edge. It takes them all
// through one step at a time, and the last step writes to c.
func (e *ending[T]) finishEdge(c, edge []T, cRows []int, col, n, pitch int) {
	const (
		fewColumns = 4         // are not worth a call for each step
		withResult = overwrite // the step of adding to c takes that bit, inverted
	)
	if n <= fewColumns && e.mode != overwrite {
		for i, row := range cRows {
			e.finish(c, edge[i*pitch:][:n], row, col)
		}
		return
	}
	loops, left := vec.For[T](), (e.mode^overwrite)&(withResult|withGain|withBias|withAddend|withReLU)
	if left == 0 {
		for i, row := range cRows {
			copy(c[row+col:][:n], edge[i*pitch:])
		}
		return
	}
	// An operand has a value for each column if rowStep is 0, and lies like c if it is 1.
	step := func(bit int, op kernel.MapOp, operand []T, rowStep int) {
		if left&bit == 0 {
			return
		}
		left &^= bit
		for i, row := range cRows {
			sums := edge[i*pitch:][:n]
			out := sums
			if left == 0 {
				out = c[row+col:][:n]
			}
			loops.Map[op](out, sums, rest(operand, row*rowStep+col), nil, 0, T(math.Inf(1)))
		}
	}
	step(withResult, kernel.Add, c, 1)
	step(withGain, kernel.Mul, e.gain, 0)
	step(withBias, kernel.Add, e.bias, 0)
	step(withAddend, kernel.Add, e.addend, 1)
	step(withReLU, kernel.Clamp, nil, 0)
}

// finishRows finishes the sums that some rows of c hold. cRows has room for [fillTile].
func (k *kernels[T]) finishRows(c []T, cRows []int, width int, end ending[T]) {
	whole := width - width%k.lanes
	for _, row := range cRows {
		var zeros [line]T
		end.finish(c, zeros[:width-whole], row, whole)
	}
	cRows = fillTile(cRows)
	k.multiply(&block[T]{c: c, ending: end, cRows: cRows, aRows: cRows, width: whole}) // of no depth
}
