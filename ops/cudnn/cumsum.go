package cudnn

import (
	"math/bits"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

// CumSum doubles the run that each element has summed, until it is the whole axis.
func (b *backend) CumSum(y, x *tensor.Tensor, backwards bool) {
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
		b.Map(&kernel.Map{Op: kernel.Add, Out: span(next, run, n), A: span(x, run, n), B: span(x, 0, n-run)})
		x, next, other = next, other, next
	}
}
