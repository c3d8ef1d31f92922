package cpu

import (
	"math"

	"github.com/spoolml/spool/internal/cpu/parallel"
	"github.com/spoolml/spool/internal/cpu/vec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// expGrain is grain for work that takes an exponential of each element.
const expGrain = grain / 4

func (b *backend) Softmax(y, x *tensor.Tensor, log bool) {
	b.viaFloat32(y, []*tensor.Tensor{x}, func(y *tensor.Tensor, in []*tensor.Tensor) {
		if y.Dim(2) == 1 {
			computing(y.DType(), softmaxRows[float32], softmaxRows[float64], nil)(y, in[0], log)
		} else {
			computing(y.DType(), softmaxColumns[float32], softmaxColumns[float64], nil)(y, in[0], log)
		}
	})
}

// exponentials returns x's maximum and Σ exp(x − maximum). It leaves the terms
// in y, which is as long as x or else a tile to work in.
func exponentials[T number](k *vec.Kernels[T], y, x []T) (top T, sum float64) {
	top = k.Largest(x)
	for lo := 0; lo < len(x); lo += tile {
		part := x[lo:min(lo+tile, len(x))]
		sum += float64(k.ExpSum(y[lo%len(y):][:len(part)], part, top))
	}
	return top, sum
}

func softmaxRows[T number](y, x *tensor.Tensor, log bool) {
	k, dst, src, n := vec.For[T](), kernel.Data[T](y), kernel.Data[T](x), x.Dim(1)
	affine := k.Map[kernel.Affine]
	parallel.For(x.Dim(0), expGrain/n, func(lo, hi int) {
		for row := lo; row < hi; row++ {
			y, x := dst[row*n:][:n], src[row*n:][:n]
			top, sum := exponentials(k, y, x)
			if log {
				// In two steps, or a large maximum would swallow the logarithm.
				affine(y, x, nil, nil, 1, -top)
				affine(y, y, nil, nil, 1, T(-math.Log(sum)))
			} else {
				affine(y, y, nil, nil, T(1/sum), 0)
			}
		}
	})
}

func softmaxColumns[T number](y, x *tensor.Tensor, log bool) {
	const block = 64 // terms that are added in T
	k, dst, src, n, inner := vec.For[T](), kernel.Data[T](y), kernel.Data[T](x), x.Dim(1), x.Dim(2)
	apply := func(op kernel.MapOp, out, a, b []T) { k.Map[op](out, a, b, nil, 0, 0) }
	width := min(inner, tile/8)
	across := ceilDiv(inner, width)
	parallel.For(x.Dim(0)*across, expGrain/(n*width), func(lo, hi int) {
		w := borrowWorkspace()
		defer w.release()
		for i := lo; i < hi; i++ {
			cols := min(width, inner-i%across*width)
			row := func(s []T, r int) []T { return s[(i/across*n+r)*inner+i%across*width:][:cols] }
			top, sum, part, terms := tileOf[T](w, 0)[:cols], tileOf[T](w, 1)[:cols], tileOf[T](w, 2)[:cols], tileOf[T](w, 3)[:cols]
			copy(top, row(src, 0))
			for r := 1; r < n; r++ {
				apply(kernel.Max, top, top, row(src, r))
			}
			clear(sum)
			clear(part)
			for r := range n {
				y := row(dst, r)
				if !log {
					terms = y
				}
				apply(kernel.Sub, y, row(src, r), top)
				apply(kernel.Exp, terms, y, nil)
				apply(kernel.Add, part, part, terms)
				if (r+1)%block == 0 || r+1 == n {
					apply(kernel.Add, sum, sum, part)
					clear(part)
				}
			}
			last := kernel.Div
			if log {
				apply(kernel.Log, sum, sum, nil)
				last = kernel.Sub
			}
			for r := range n {
				apply(last, row(dst, r), row(dst, r), sum)
			}
		}
	})
}
