package cpu

import (
	"math"
	"testing"

	"github.com/spoolml/spool/internal/cpu/dense"
	"github.com/spoolml/spool/internal/cpu/isa"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

// onAMX runs test for some seeds, on AMX or on what emulates it.
func onAMX(t *testing.T, test func(l *lab)) {
	t.Helper()
	if isa.ActiveUnit() != isa.Tiles {
		defer dense.EmulateAMX()()
	}
	for seed := range uint64(24) {
		l := newLab(t, seed)
		test(l)
		l.close()
	}
}

// whole returns small whole numbers, which make every sum exact in float32.
func (l *lab) whole(dtype tensor.DType, order layout.Order, shape ...int) *tensor.Tensor {
	return l.filled(dtype, order, func() float64 { return float64(l.IntN(9) - 4) }, shape...)
}

func (l *lab) wide(x *tensor.Tensor) *tensor.Tensor {
	if x == nil {
		return nil
	}
	return l.copyOf(x, tensor.Float32)
}

func (l *lab) exactRectifier() kernel.Rectifier {
	return oneOf(l, kernel.Rectifier{}, kernel.Rectifier{Max: math.Inf(1)}, kernel.Rectifier{Slope: 0.25, Max: 6})
}

func TestBFloatMatMulIsFloat32sRounded(t *testing.T) {
	onAMX(t, func(l *lab) {
		whole := func(dtype tensor.DType, shape ...int) *tensor.Tensor {
			return l.whole(dtype, layout.RowMajor, shape...)
		}
		const narrow, m, n, k = tensor.BFloat16, 60, 50, 90
		dtype := oneOf(l, narrow, tensor.Float32)
		got := kernel.MatMul{
			Out: whole(dtype, 2, m, n), A: whole(narrow, 2, m, k), Act: l.exactRectifier(),
			B: oneOf(l, whole(narrow, 2, k, n), whole(narrow, 2, n, k).Transpose(1, 2)),
		}
		if got.Addend = oneOf(l, nil, got.Out, whole(dtype, 2, m, n)); dtype == narrow {
			got.Bias = whole(narrow, n)
		}
		sums := l.wide(got.Out)
		l.b.MatMul(&kernel.MatMul{Out: sums, A: l.wide(got.A), B: l.wide(got.B), Bias: l.wide(got.Bias)})
		want := l.copyOf(sums, dtype)
		if got.Addend != nil {
			l.b.Map(&kernel.Map{Op: kernel.Add, Out: want, A: want, B: got.Addend})
		}
		if got.Act.On() {
			l.b.Map(&kernel.Map{Op: kernel.Rectify, Out: want, A: want, P: got.Act.Slope, Q: got.Act.Max})
		}
		if engine := l.b.MatMul(&got); engine != dense.Squares {
			t.Errorf("ran %s", engine)
		}
		l.expect("the product", got.Out, valuesOf(want), 0)
	})
}

func TestBFloatConvIsFloat32sRounded(t *testing.T) {
	onAMX(t, func(l *lab) {
		const narrow, in, out, length = tensor.BFloat16, 24, 40, 30
		image := func(shape ...int) *tensor.Tensor { return l.whole(narrow, layout.ChannelsLast(3), shape...) }
		got := kernel.Conv{
			X: image(2, in, length), W: image(out, in, 3), Y: image(2, out, length), Addend: oneOf(l, nil, image(2, out, length)),
			Gain: oneOf(l, nil, l.whole(tensor.Float32, layout.RowMajor, out)), Bias: oneOf(l, nil, l.whole(narrow, layout.RowMajor, out)),
			Window: kernel.Window{Stride: [3]int{1}, Padding: [3]int{1}, Dilation: [3]int{1}}, Groups: 1, Act: l.exactRectifier(),
		}
		want := got
		want.X, want.W, want.Y, want.Bias, want.Addend = l.wide(got.X), l.wide(got.W), l.wide(got.Y), l.wide(got.Bias), l.wide(got.Addend)
		pass := oneOf(l, l.b.Conv, l.b.Conv, l.b.ConvInputGrad, l.b.ConvWeightGrad)
		pass(&want)
		if engine := pass(&got); engine != dense.Squares {
			t.Errorf("ran %s", engine)
		}
		l.expect("x", got.X, valuesOf(l.copyOf(want.X, narrow)), 0)
		l.expect("w", got.W, valuesOf(l.copyOf(want.W, narrow)), 0)
		l.expect("y", got.Y, valuesOf(l.copyOf(want.Y, narrow)), 0)
	})
}
