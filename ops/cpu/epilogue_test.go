package cpu

import (
	"math"
	"testing"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

// What a compiled step folds into a kernel must give the bits of the separate calls.

func (l *lab) copyOf(x *tensor.Tensor, dtype tensor.DType) *tensor.Tensor {
	y := l.dense(dtype, kernel.Order(x), x.Shape()...)
	l.b.Map(&kernel.Map{Op: kernel.Copy, Out: y, A: x})
	return y
}

func TestMatMulEpilogue(t *testing.T) {
	trials(t, func(l *lab) {
		l.wild = false
		dtype, m, k, n := oneOf(l, floatDTypes...), 1+l.IntN(20), 1+l.IntN(20), 1+l.IntN(40)
		plain := kernel.MatMul{Out: l.contiguous(dtype, 2, m, n), A: l.contiguous(dtype, 2, m, k), B: l.contiguous(dtype, 2, k, n)}
		fused := plain
		fused.Out, fused.Act = l.contiguous(dtype, 2, m, n), oneOf(l, kernel.Rectifier{Max: math.Inf(1)}, l.rectifier())
		fused.Addend = oneOf(l, nil, fused.Out, l.contiguous(dtype, 2, m, n))
		if l.b.MatMul(&plain); fused.Addend != nil {
			l.b.Map(&kernel.Map{Op: kernel.Add, Out: plain.Out, A: plain.Out, B: fused.Addend})
		}
		l.b.Map(&kernel.Map{Op: kernel.Rectify, Out: plain.Out, A: plain.Out, P: fused.Act.Slope, Q: fused.Act.Max})
		l.b.MatMul(&fused)
		l.expect("the product", fused.Out, valuesOf(plain.Out), 0)
	})
}

func TestRowNormCastsAndAddend(t *testing.T) {
	trials(t, func(l *lab) {
		l.wild = false
		const wide, narrow = tensor.Float32, tensor.BFloat16
		shape, order, groups := []int{1 + l.IntN(300), 2 * (1 + l.IntN(30))}, layout.RowMajor, 1
		if l.coin() {
			shape, order, groups = []int{2, shape[1], shape[0]}, oneOf(l, order, layout.ChannelsLast(3)), 2
		}
		like := func(dtype tensor.DType) *tensor.Tensor { return l.dense(dtype, order, shape...) }
		plain := kernel.RowNorm{
			Y: like(wide), X: like(wide), Scale: l.contiguous(wide, shape[1]), Groups: groups, Eps: 0.25,
			Mean: oneOf(l, nil, l.contiguous(wide, shape[0], groups)), InvStd: l.contiguous(wide, shape[0], groups),
		}
		cast := plain
		cast.Y = like(narrow)
		l.b.RowNorm(&plain)
		l.b.RowNorm(&cast)
		l.expect("y", cast.Y, valuesOf(l.copyOf(plain.Y, narrow)), 0)

		fused := kernel.RowNormGrad{DX: like(wide), DY: like(narrow), X: plain.X, Scale: plain.Scale, Mean: plain.Mean, InvStd: plain.InvStd, Groups: groups}
		apart := fused
		apart.DX, apart.DY, fused.Addend = like(wide), l.copyOf(fused.DY, wide), fused.DX
		l.b.RowNormGrad(&apart)
		l.b.Map(&kernel.Map{Op: kernel.Add, Out: apart.DX, A: apart.DX, B: fused.Addend})
		l.b.RowNormGrad(&fused)
		l.expect("dx", fused.DX, valuesOf(apart.DX), 0)
	})
}

func TestCrossEntropyGradOverItsScores(t *testing.T) {
	trials(t, func(l *lab) {
		l.wild = false
		dtype, rows, classes := oneOf(l, floatDTypes...), 1+l.IntN(9), 1+l.IntN(70)
		ce := kernel.CrossEntropy{
			X: l.contiguous(dtype, rows, classes), Smoothing: 0.25, Reduction: kernel.NoReduction,
			Target: l.filled(tensor.Int64, layout.RowMajor, func() float64 { return float64(l.IntN(classes)) }, rows),
		}
		dx, dy := l.contiguous(dtype, rows, classes), l.contiguous(kernel.Wide(dtype), rows)
		l.b.CrossEntropyGrad(&ce, dx, dy)
		l.b.CrossEntropyGrad(&ce, ce.X, dy)
		l.expect("dx", ce.X, valuesOf(dx), 0)
	})
}

func TestProductsAddAsMapDoes(t *testing.T) {
	trials(t, func(l *lab) {
		l.wild = false
		dtype, m, k, n := oneOf(l, tensor.Float32, tensor.Float64), oneOf(l, 1, 3, 9, 100), oneOf(l, 5, 70, 900), 1+l.IntN(70)
		relu := kernel.Rectifier{Max: math.Inf(1)}
		finish := func(y, bias, addend *tensor.Tensor) []float64 {
			l.b.Map(&kernel.Map{Op: kernel.Add, Out: y, A: y, B: bias.Expand(y.Shape()...)})
			l.b.Map(&kernel.Map{Op: kernel.Add, Out: y, A: y, B: addend})
			l.b.Map(&kernel.Map{Op: kernel.Rectify, Out: y, A: y, Q: relu.Max})
			return valuesOf(y)
		}
		x, w, bias, addend := l.contiguous(dtype, 1, m, k), l.contiguous(dtype, n, 1, k), l.contiguous(dtype, n), l.contiguous(dtype, 1, m, n)
		plain, fused := l.contiguous(dtype, 1, m, n), l.contiguous(dtype, 1, m, n)

		b := oneOf(l, w.Permute(1, 2, 0), l.contiguous(dtype, 1, k, n))
		l.b.MatMul(&kernel.MatMul{Out: plain, A: x, B: b})
		l.b.MatMul(&kernel.MatMul{Out: fused, A: x, B: b, Bias: bias, Addend: addend, Act: relu})
		l.expect("the product", fused, finish(plain, bias, addend), 0)

		conv := kernel.Conv{
			Y: plain.Transpose(1, 2), X: x.Transpose(1, 2), W: w.Transpose(1, 2),
			Window: kernel.Window{Stride: [3]int{1}, Dilation: [3]int{1}}, Groups: 1,
		}
		l.b.Conv(&conv)
		conv.Y, conv.Bias, conv.Addend, conv.Act = fused.Transpose(1, 2), bias, addend.Transpose(1, 2), relu
		l.b.Conv(&conv)
		l.expect("the convolution", fused, finish(plain, bias, addend), 0)
	})
}
