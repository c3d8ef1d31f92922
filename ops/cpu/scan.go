package cpu

import (
	"github.com/spoolml/spool/internal/cpu/parallel"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

func (*backend) CumSum(y, x *tensor.Tensor, backwards bool) {
	computing(x.DType(), cumSum[float32, float64], cumSum[float64, float64], cumSum[int64, int64])(y, x, backwards)
}

func (*backend) CumProd(y, x *tensor.Tensor) {
	computing(x.DType(), cumProd[float32], cumProd[float64], nil)(y, x)
}

func (*backend) CumProdGrad(dx, dy, x, y *tensor.Tensor) {
	computing(x.DType(), cumProdGrad[float32], cumProdGrad[float64], nil)(dx, dy, x, y)
}

// eachStrip calls scan for strips of neighbouring columns of x [outer, n, inner], with the place of
// the first element that it should visit, the distance to the next, and a value to carry for each column.
func eachStrip[A number](x *tensor.Tensor, backwards bool, start A, scan func(at, step int, carried []A)) {
	const strip = 256
	n, inner := x.Dim(1), x.Dim(2)
	first, step, strips := 0, inner, ceilDiv(inner, strip)
	if backwards {
		first, step = (n-1)*inner, -inner
	}
	parallel.For(x.Dim(0)*strips, indexGrain/(n*min(inner, strip)), func(lo, hi int) {
		room := make([]A, min(strip, inner))
		for i := lo; i < hi; i++ {
			column := i % strips * strip
			carried := room[:min(strip, inner-column)]
			for j := range carried {
				carried[j] = start
			}
			scan(i/strips*n*inner+first+column, step, carried)
		}
	})
}

// Each scan has a loop for a single column, in which the carried value stays in a register.

func cumSum[T, A number](y, x *tensor.Tensor, backwards bool) {
	dst, src, n := kernel.Data[T](y), kernel.Data[T](x), x.Dim(1)
	eachStrip(x, backwards, 0, func(at, step int, totals []A) {
		if total := totals[0]; len(totals) == 1 {
			for range n {
				total += A(src[at])
				dst[at], at = T(total), at+step
			}
			return
		}
		for range n {
			for j, v := range src[at:][:len(totals)] {
				totals[j] += A(v)
				dst[at+j] = T(totals[j])
			}
			at += step
		}
	})
}

func cumProd[T number](y, x *tensor.Tensor) {
	dst, src, n := kernel.Data[T](y), kernel.Data[T](x), x.Dim(1)
	eachStrip(x, false, 1, func(at, step int, products []float64) {
		if product := products[0]; len(products) == 1 {
			for range n {
				product *= float64(src[at])
				dst[at], at = T(product), at+step
			}
			return
		}
		for range n {
			for j, v := range src[at:][:len(products)] {
				products[j] *= float64(v)
				dst[at+j] = T(products[j])
			}
			at += step
		}
	})
}

func cumProdGrad[T number](dx, dy, x, y *tensor.Tensor) {
	dst, terms, factors, products, n := kernel.Data[T](dx), kernel.Data[T](dy), kernel.Data[T](x), kernel.Data[T](y), x.Dim(1)
	eachStrip(x, true, 0, func(at, step int, handed []float64) {
		if tail := float64(terms[at]); len(handed) == 1 {
			for range n - 1 {
				dst[at] = T(tail * float64(products[at+step]))
				tail, at = float64(terms[at+step])+tail*float64(factors[at]), at+step
			}
			dst[at] = T(tail)
			return
		}
		for range n - 1 {
			for j, term := range terms[at:][:len(handed)] {
				tail := float64(term) + handed[j]
				dst[at+j], handed[j] = T(tail*float64(products[at+step+j])), tail*float64(factors[at+j])
			}
			at += step
		}
		for j, term := range terms[at:][:len(handed)] {
			dst[at+j] = T(float64(term) + handed[j])
		}
	})
}
