package cpu

import (
	"slices"
	"testing"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

func termOf(kind kernel.TermKind, dtype tensor.DType, x *tensor.Tensor, args ...int) kernel.Term {
	t := kernel.Term{Kind: kind, DType: dtype, X: x, Args: [3]int{-1, -1, -1}}
	copy(t.Args[:], args)
	return t
}

// larger returns a kernel whose third term is the larger of two loads, and stores it.
func larger(out, a, b *tensor.Tensor) (k *kernel.Fused, want []float64) {
	dtype, x, y := out.DType(), valuesOf(a), valuesOf(b)
	most := termOf(kernel.Apply, dtype, nil, 0, 1)
	most.Op = kernel.Max
	terms := []kernel.Term{termOf(kernel.Load, dtype, a), termOf(kernel.Load, dtype, b), most, termOf(kernel.Store, dtype, out, 2)}
	return &kernel.Fused{Shape: out.Shape(), Terms: terms, Exact: true}, tabulate(len(x), func(i int) float64 { return max(x[i], y[i]) })
}

func TestFusedKernelsTakeAnyViews(t *testing.T) {
	trials(t, func(l *lab) {
		shape, dtype := l.shape(1+l.IntN(5)), oneOf(l, everyDType...)
		out := l.view(dtype, shape, false)
		k, want := larger(out, oneOf(l, out, l.view(dtype, shape, true)), l.view(dtype, shape, true))
		l.b.Fused(k)
		l.expect("out", out, want, 0)
	})
}

// The sum may be of values that the kernel overwrites.
func TestFusedKernelsFoldAnyNeighbouringAxes(t *testing.T) {
	trials(t, func(l *lab) {
		shape, dtype := l.shape(1+l.IntN(4)), oneOf(l, floatDTypes...)
		out := l.view(dtype, shape, false)
		a := oneOf(l, out, l.view(dtype, shape, true))
		k, want := larger(out, a, l.view(dtype, shape, true))
		folded, terms := 2, want
		if l.coin() {
			folded, terms = 0, valuesOf(a)
		}

		first := l.IntN(len(shape))
		end, kept := first+1+l.IntN(len(shape)-first), slices.Clone(shape)
		fill(kept[first:end], 1)
		wide := kernel.Wide(dtype)
		fold, sums := termOf(kernel.Fold, wide, nil, folded), l.contiguous(wide, kept...)
		fold.Fold, fold.P, fold.Length, fold.Spacing = kernel.Sum, 0.25, layout.Len(shape[first:end]), layout.Len(shape[end:])
		k.Terms = append(slices.Insert(k.Terms, 3, fold), termOf(kernel.Store, wide, sums.Expand(shape...), 3))
		wantSums := make([]float64, sums.Len())
		for i, v := range terms {
			wantSums[i/(fold.Length*fold.Spacing)*fold.Spacing+i%fold.Spacing] += fold.P * v
		}

		l.b.Fused(k)
		l.expect("out", out, want, 0)
		l.expect("sums", sums, wantSums, 0)
	})
}

func TestFusedKernelsDrawAnyViewOfAStream(t *testing.T) {
	trials(t, func(l *lab) {
		shape := l.shape(1 + l.IntN(4))
		strides, offset := l.strides(shape, true), l.IntN(9)
		state := tensor.FromSlice([]int64{l.Int64(), 1<<32 - l.Int64N(500)}) // the low word may carry
		places := kernel.Handle(state).View()
		places.Offset, places.Rank = offset, uint8(len(shape))
		copy(places.Dims[:], shape)
		copy(places.Steps[:], strides)
		out := l.view(tensor.Float32, shape, false)
		l.b.Fused(&kernel.Fused{Shape: shape, Terms: []kernel.Term{
			termOf(kernel.Draw, tensor.Float32, kernel.Tensor(places)), termOf(kernel.Store, tensor.Float32, out, 0),
		}})

		all := tensor.Zeros(tensor.Float32, offset+layout.Span(shape, strides))
		l.b.Random(&kernel.Random{Out: all, State: state, Q: 1})
		l.expect("out", out, valuesOf(all.Strided(offset, shape, strides)), 0)
	})
}
