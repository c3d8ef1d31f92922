package cpu

import (
	"runtime"
	"testing"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

// No unit takes float16, so it is always widened.
func TestWidenedMatMulIsFloat32sRounded(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	const narrow = tensor.Float16
	var whole, once, several int
	for seed := range uint64(80) {
		l := newLab(t, seed)
		runtime.GOMAXPROCS(1 + l.IntN(4))
		// A matrix is a slice of a wider one, and perhaps transposed.
		matrix := func(rows, cols int) *tensor.Tensor {
			if gap := l.IntN(3); l.coin() {
				return l.whole(narrow, layout.RowMajor, 1, rows, cols+gap).Slice(2, gap, gap+cols, 1)
			}
			return l.whole(narrow, layout.RowMajor, 1, cols, rows+1).Slice(2, 1, rows+1, 1).Transpose(1, 2)
		}
		m, n, k := oneOf(l, 1, 7, 65, 257, 1300), oneOf(l, 1, 2, 33, 190), oneOf(l, 1, 3, 70, 200)
		got := kernel.MatMul{A: matrix(m, k), B: matrix(k, n), Act: l.exactRectifier()}
		if got.Out = l.contiguous(oneOf(l, narrow, tensor.Float32), 1, m, n); got.Out.DType() == narrow {
			got.Bias = oneOf(l, nil, l.whole(narrow, layout.RowMajor, n))
		}
		switch portions, workers := cutRows(matMulOf[float32](got.Out, got.A, got.B), len(kernel.Data[uint16](got.B))); portions {
		case 0:
			whole++
		case workers:
			once++
		default:
			several++
		}
		wide := func(x *tensor.Tensor) *tensor.Tensor {
			y := l.contiguous(tensor.Float32, x.Shape()...)
			l.b.Map(&kernel.Map{Op: kernel.Copy, Out: y, A: x})
			return y
		}
		sums := l.contiguous(tensor.Float32, 1, m, n)
		l.b.MatMul(&kernel.MatMul{Out: sums, A: wide(got.A), B: wide(got.B), Bias: l.wide(got.Bias), Act: got.Act})
		l.b.MatMul(&got)
		l.expect("the product", got.Out, valuesOf(l.copyOf(sums, got.Out.DType())), 0)
		l.close()
	}
	if min(whole, once, several) == 0 {
		t.Errorf("%d products ran whole, %d in a portion for each core, and %d in more", whole, once, several)
	}
}
