package cpu

import (
	"math"
	"runtime"
	"testing"

	"github.com/spoolml/spool/internal/cpu/dense"
	"github.com/spoolml/spool/internal/cpu/isa"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

// withUnit runs f on the processor's unit for bfloat16, or on what emulates AMX.
func withUnit(f func()) {
	if isa.ActiveUnit() == isa.NoUnit {
		defer dense.EmulateAMX()()
	}
	f()
}

// onUnit runs test for some seeds.
func onUnit(t *testing.T, test func(l *lab)) {
	t.Helper()
	for seed := range uint64(24) {
		l := newLab(t, seed)
		withUnit(func() { test(l) })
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
	onUnit(t, func(l *lab) {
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
	onUnit(t, func(l *lab) {
		const narrow, in, out, length = tensor.BFloat16, 30, 60, 31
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

func TestBFloatRecurrenceIsTheWidenedOne(t *testing.T) {
	for seed := range uint64(12) {
		l := newLab(t, seed)
		const narrow, wide, length = tensor.BFloat16, tensor.Float32, 3
		cell, batch, directions, hidden := oneOf(l, kernel.LSTM, kernel.GRU), 22+l.IntN(30), 1+l.IntN(2), 113+l.IntN(16)
		random := func(dtype tensor.DType, shape ...int) *tensor.Tensor {
			return l.filled(dtype, layout.RowMajor, func() float64 { return l.NormFloat64() / 8 }, shape...)
		}
		steps := func(dtype tensor.DType, n int) *tensor.Tensor {
			return random(dtype, batch, length, directions, n*hidden)
		}
		state := func() *tensor.Tensor { return random(wide, directions, batch, hidden) }
		x, w, dy := steps(narrow, cell.Gates()), random(narrow, directions, cell.Gates()*hidden, hidden), steps(wide, 1)
		run := func(engine string) (y, dh *tensor.Tensor) {
			r := kernel.Recurrent{Cell: cell, X: x, W: w, Y: steps(wide, 1), EndH: state(), Notes: steps(narrow, cell.Notes()), Entered: steps(narrow, 1), Carried: steps(wide, 1)}
			g := kernel.RecurrentGrad{Cell: cell, W: w, Notes: r.Notes, Carried: r.Carried, DY: dy, DStartH: state(), DX: steps(narrow, cell.Gates())}
			if cell == kernel.LSTM {
				r.EndC, g.DStartC = state(), state()
			} else {
				g.DU = steps(narrow, cell.Gates())
			}
			if forward, backward := l.b.Recurrent(&r), l.b.RecurrentGrad(&g); forward != engine || backward != engine {
				t.Errorf("ran %s and %s, not %s", forward, backward, engine)
			}
			return r.Y, g.DStartH
		}
		procs, restore := runtime.GOMAXPROCS(oneOf(l, 1, 2, 4)), isa.Use(isa.Go)
		y, dh := run("packed")
		restore()
		withUnit(func() {
			const flips = 1 << 12 // of float32's roundings: sums in another order may round a message the other way
			gotY, gotDH := run(dense.Squares)
			l.expect("y", gotY, valuesOf(y), flips)
			l.expect("dh", gotDH, valuesOf(dh), flips)
		})
		runtime.GOMAXPROCS(procs)
		l.close()
	}
}
