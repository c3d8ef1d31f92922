package cpu

import (
	"math"
	"slices"

	"github.com/spoolml/spool/internal/cpu/parallel"
	"github.com/spoolml/spool/internal/cpu/vec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// expGrain is grain for work that takes an exponential of each element.
const expGrain = grain / 4

func (b *backend) Softmax(y, x *tensor.Tensor, log bool) {
	if y.Dim(2) == 1 {
		computing(y.DType(), softmaxRows[float32], softmaxRows[float64], nil)(b, y, x, log)
		return
	}
	b.viaFloat32(y, []*tensor.Tensor{x}, func(y *tensor.Tensor, in []*tensor.Tensor) {
		computing(y.DType(), softmaxColumns[float32], softmaxColumns[float64], nil)(y, in[0], log)
	})
}

// Scores are a few rows that go through each pass of a softmax together, since a short
// row by itself would be all waiting: for its maximum, then its sum, then a division.
type scores[T number] struct {
	k           *vec.Kernels[T]
	w           *workspace
	all         array[T]
	width, rows int
	room        []T // for the rows, if they must be widened
}

// eachScores calls body, in parallel, for the rows of x [rows, width] from lo up to hi.
func eachScores[T number](b *backend, x *tensor.Tensor, body func(s *scores[T], lo, hi int)) {
	width := x.Dim(1)
	step := max(tile/2/width, 1)
	parallel.For(x.Dim(0), expGrain/width, func(first, end int) {
		s := scores[T]{k: vec.For[T](), w: borrowWorkspace(), all: arrayOf[T](x), width: width}
		defer s.w.release()
		if s.all.own == nil {
			room, buf := scratch[T](b, step*width)
			defer buf.Release()
			s.room = room
		}
		for lo := first; lo < end; lo += step {
			s.rows = min(step, end-lo)
			body(&s, lo, lo+s.rows)
		}
	})
}

// read returns the rows, the first of which is lo.
func (s *scores[T]) read(lo int) []T { return s.all.read(s.room, lo*s.width, 1, s.rows*s.width) }

// The slots of the workspace: those of exponentials and scale, and then the first that a caller may use.
const (
	workSlot = iota
	topsSlot
	sumsSlot
	zerosSlot
	freeSlot
)

// byRow returns a slot's room for a value for each row.
func (s *scores[T]) byRow(slot int) []T { return tileOf[T](s.w, slot)[:s.rows] }

// exponentials returns each row's maximum and Σ exp(x − maximum). It leaves the terms
// in y, which may be x or nil.
func (s *scores[T]) exponentials(y, x []T) (tops, sums []T) {
	const wide = 24 // columns are worth calls for each row
	tops, sums = s.byRow(topsSlot), s.byRow(sumsSlot)
	rows, work := s.rows, tileOf[T](s.w, workSlot)
	if s.width >= wide || dtypeOf[T]() == tensor.Float64 { // float64 has no vector exponential
		for i := range rows {
			tops[i] = s.k.Largest(x[i*s.width:][:s.width])
		}
		for i := range rows {
			row, sum := x[i*s.width:][:s.width], 0.0
			for lo := 0; lo < len(row); lo += tile {
				if y != nil {
					work = y[i*s.width+lo:]
				}
				part := row[lo:min(lo+tile, len(row))]
				sum += float64(s.k.ExpSum(work[:len(part)], part, tops[i]))
			}
			sums[i] = T(sum)
		}
		return tops, sums
	}
	work = work[:len(x)]
	s.k.Transpose(work, x, s.width, rows, rows, s.width)
	fold := func(op kernel.MapOp, out []T) {
		copy(out, work)
		for at := rows; at < len(work); at += rows {
			s.k.Map[op](out, out, work[at:], nil, 0, 0)
		}
	}
	fold(kernel.Max, tops)
	for column := range slices.Chunk(work, rows) {
		s.k.Map[kernel.Sub](column, column, tops, nil, 0, 0)
	}
	s.k.Map[kernel.Exp](work, work, nil, nil, 0, 0)
	fold(kernel.Add, sums)
	if y != nil {
		s.k.Transpose(y, work, rows, s.width, s.width, rows)
	}
	return tops, sums
}

// scale sets y = (x − shift)·gain + bias, with coefficients for each row. shift or bias may be nil.
func (s *scores[T]) scale(y, x, shift, gain, bias []T) {
	zeros := s.byRow(zerosSlot)
	clear(zeros)
	if shift == nil {
		shift = zeros
	}
	if bias == nil {
		bias = zeros
	}
	s.k.Normalize[vec.ByRow](y, x, nil, shift, gain, bias, s.width, 1, T(math.Inf(1)))
}

func softmaxRows[T number](b *backend, out, in *tensor.Tensor, log bool) {
	ys := arrayOf[T](out)
	eachScores(b, in, func(s *scores[T], lo, _ int) {
		x := s.read(lo)
		y, ones := ys.target(s.room, lo*s.width, 1, len(x)), s.byRow(freeSlot)
		fill(ones, 1)
		if log {
			tops, sums := s.exponentials(nil, x)
			s.k.Map[kernel.Log](sums, sums, nil, nil, 0, 0)
			s.k.Map[kernel.Affine](sums, sums, nil, nil, -1, 0)
			s.scale(y, x, tops, ones, sums) // apart, or a large maximum would swallow the logarithm
		} else {
			_, sums := s.exponentials(y, x)
			s.k.Map[kernel.Div](sums, ones, sums, nil, 0, 0)
			s.scale(y, y, nil, sums, nil)
		}
		ys.write(y, lo*s.width, 1)
	})
}

func softmaxColumns[T number](y, x *tensor.Tensor, log bool) {
	const block = 64 // terms that are added in T
	k, dst, src, n, inner := vec.For[T](), kernel.Data[T](y), kernel.Data[T](x), x.Dim(1), x.Dim(2)
	apply := func(op kernel.MapOp, out, a, b []T) { k.Map[op](out, a, b, nil, 0, 0) }
	width := min(inner, tile/8)
	across := ceilDiv(inner, width)
	stack := min(max(tile/16/inner, 1), n) // narrow rows go side by side, so many at a time
	// join folds the values of a stack's rows, and gives each row the result.
	join := func(op kernel.MapOp, values []T) {
		foldRows(k.Map[op], values, len(values)/stack)
		repeatRow(values, len(values)/stack)
	}
	parallel.For(x.Dim(0)*across, expGrain/(n*width), func(lo, hi int) {
		w := borrowWorkspace()
		defer w.release()
		for i := lo; i < hi; i++ {
			cols, first := min(width, inner-i%across*width), i/across*n*inner+i%across*width
			rows := func(s []T, r int) []T { return s[first+r*inner:][:min(stack, n-r)*cols] }
			top, sum, part := tileOf[T](w, 0)[:stack*cols], tileOf[T](w, 1)[:stack*cols], tileOf[T](w, 2)[:stack*cols]
			copy(top, rows(src, 0))
			for r := stack; r < n; r += stack {
				x := rows(src, r)
				apply(kernel.Max, top[:len(x)], top, x)
			}
			join(kernel.Max, top)
			clear(sum)
			clear(part)
			for r, added := 0, 1; r < n; r, added = r+stack, added+1 {
				y := rows(dst, r)
				terms := y
				if log {
					terms = tileOf[T](w, 3)[:len(y)]
				}
				apply(kernel.Sub, y, rows(src, r), top)
				apply(kernel.Exp, terms, y, nil)
				apply(kernel.Add, part[:len(y)], part, terms)
				if added%block == 0 || r+stack >= n {
					apply(kernel.Add, sum, sum, part)
					clear(part)
				}
			}
			join(kernel.Add, sum)
			last := kernel.Div
			if log {
				apply(kernel.Log, sum, sum, nil)
				last = kernel.Sub
			}
			for r := 0; r < n; r += stack {
				apply(last, rows(dst, r), rows(dst, r), sum)
			}
		}
	})
}
