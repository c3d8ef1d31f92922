package cudnn

import (
	"math/bits"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

func (b *backend) CumSum(y, x *tensor.Tensor, backwards bool) { b.scan(kernel.Add, y, x, backwards) }

func (b *backend) CumProd(y, x *tensor.Tensor) {
	room := b.wideRoom(x, 2)
	defer room.Release()
	factors, products := room.Select(0, 0), room.Select(0, 1)
	b.Map(&kernel.Map{Op: kernel.Copy, Out: factors, A: x})
	b.scan(kernel.Mul, products, factors, false)
	b.Map(&kernel.Map{Op: kernel.Copy, Out: y, A: products})
}

// CumProdGrad doubles the run of terms in each tail, and the run of factors that lies between it and the next.
func (b *backend) CumProdGrad(dx, dy, x, y *tensor.Tensor) {
	n := x.Dim(1)
	span := func(x *tensor.Tensor, start, stop int) *tensor.Tensor { return x.Slice(1, start, stop, 1) }
	room := b.wideRoom(x, 3)
	defer room.Release()
	tails, factors, spare := room.Select(0, 0), room.Select(0, 1), room.Select(0, 2)
	b.Map(&kernel.Map{Op: kernel.Copy, Out: tails, A: dy})
	b.Map(&kernel.Map{Op: kernel.Copy, Out: factors, A: x})
	for run := 1; run < n; run *= 2 {
		later, earlier := span(spare, 0, n-run), span(tails, 0, n-run)
		b.Map(&kernel.Map{Op: kernel.Mul, Out: later, A: span(factors, 1, 1+n-run), B: span(tails, run, n)})
		b.Map(&kernel.Map{Op: kernel.Add, Out: earlier, A: earlier, B: later})
		if end := 1 + n - 2*run; end > 1 {
			b.Map(&kernel.Map{Op: kernel.Mul, Out: span(spare, 1, end), A: span(factors, 1, end), B: span(factors, 1+run, end+run)})
			factors, spare = spare, factors
		}
	}
	if n > 1 {
		before, rest := span(spare, 1, n), span(tails, 1, n)
		b.Map(&kernel.Map{Op: kernel.Copy, Out: before, A: span(y, 0, n-1)})
		b.Map(&kernel.Map{Op: kernel.Mul, Out: rest, A: rest, B: before})
	}
	b.Map(&kernel.Map{Op: kernel.Copy, Out: dx, A: tails})
}

// wideRoom returns n float64 tensors shaped like x, as one that the caller releases.
func (b *backend) wideRoom(x *tensor.Tensor, n int) *tensor.Tensor {
	return kernel.New(b.alloc, tensor.Float64, layout.RowMajor, n, x.Dim(0), x.Dim(1), x.Dim(2))
}

// scan doubles the run that each element has added up or multiplied, until it is the whole axis.
func (b *backend) scan(op kernel.MapOp, y, x *tensor.Tensor, backwards bool) {
	n := x.Dim(1)
	if n == 1 {
		b.Map(&kernel.Map{Op: kernel.Copy, Out: y, A: x})
		return
	}
	span := func(x *tensor.Tensor, start, stop int) *tensor.Tensor {
		if backwards {
			start, stop = n-stop, n-start
		}
		return x.Slice(1, start, stop, 1)
	}
	spare := kernel.New(b.alloc, x.DType(), layout.RowMajor, kernel.Shape(x)...)
	defer spare.Release()
	next, other := y, spare
	if rounds := bits.Len(uint(n - 1)); rounds%2 == 0 { // so that the last writes y
		next, other = other, next
	}
	for run := 1; run < n; run *= 2 {
		b.Map(&kernel.Map{Op: kernel.Copy, Out: span(next, 0, run), A: span(x, 0, run)})
		b.Map(&kernel.Map{Op: op, Out: span(next, run, n), A: span(x, run, n), B: span(x, 0, n-run)})
		x, next, other = next, other, next
	}
}
