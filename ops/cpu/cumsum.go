package cpu

import (
	"github.com/spoolml/spool/internal/cpu/parallel"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

func (*backend) CumSum(y, x *tensor.Tensor, backwards bool) {
	computing(x.DType(), cumSum[float32, float64], cumSum[float64, float64], cumSum[int64, int64])(y, x, backwards)
}

// cumSum keeps its totals in A, a strip of neighbouring columns at a time.
func cumSum[T, A number](y, x *tensor.Tensor, backwards bool) {
	const strip = 256
	dst, src, n, inner := kernel.Data[T](y), kernel.Data[T](x), x.Dim(1), x.Dim(2)
	first, step, strips := 0, inner, ceilDiv(inner, strip)
	if backwards {
		first, step = (n-1)*inner, -inner
	}
	parallel.For(x.Dim(0)*strips, indexGrain/(n*min(inner, strip)), func(lo, hi int) {
		var room [strip]A
		for i := lo; i < hi; i++ {
			column := i % strips * strip
			at, totals := i/strips*n*inner+first+column, room[:min(strip, inner-column)]
			if len(totals) == 1 {
				var total A // in a register
				for range n {
					total += A(src[at])
					dst[at], at = T(total), at+step
				}
				continue
			}
			clear(totals)
			for range n {
				for j, v := range src[at:][:len(totals)] {
					totals[j] += A(v)
					dst[at+j] = T(totals[j])
				}
				at += step
			}
		}
	})
}
