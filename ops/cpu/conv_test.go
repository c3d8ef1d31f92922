package cpu

import (
	"errors"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"github.com/spoolml/spool/internal/cpu/dense"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/tensor"
)

func TestKeptWeightsFollowTheirVersionAndView(t *testing.T) {
	b := store.Unseal(New()).(*backend)
	x, out := tensor.FromSlice([]float32{1, 10}, 1, 1, 2), tensor.Zeros(tensor.Float32, 1, 1, 2)
	weights := tensor.FromSlice([]float32{1, 2, 3, 4, 5, 6, 7, 8}, 2, 2, 2)
	first := weights.Slice(0, 0, 1, 1)
	check := func(name string, w *tensor.Tensor, want ...float32) {
		t.Helper()
		for use := range 3 { // unkept, packed to keep, and kept
			if b.MatMul(&kernel.MatMul{Out: out, A: x, B: w}); !slices.Equal(kernel.Data[float32](out), want) {
				t.Errorf("%s, use %d: got %v, want %v", name, use, kernel.Data[float32](out), want)
			}
		}
	}
	check("first", first, 31, 42)
	check("second", weights.Slice(0, 1, 2, 1), 75, 86)
	check("transposed", first.Transpose(1, 2), 21, 43)
	kernel.Data[float32](weights)[0] = 2
	check("changed unannounced, which shows that it was kept", first, 31, 42)
	kernel.Handle(weights).Buffer.Touch()
	check("changed", first, 32, 42)
}

func TestConvEpilogue(t *testing.T) {
	b := store.Unseal(New()).(*backend)
	for act, want := range map[kernel.Rectifier][]float32{
		{}:                             {-4, 2, 8},
		{Max: math.Inf(1)}:             {0, 2, 8},
		{Max: 6}:                       {0, 2, 6},
		{Slope: 0.5, Max: math.Inf(1)}: {-2, 2, 8},
	} {
		for _, dtype := range []tensor.DType{tensor.Float32, tensor.Float64, tensor.Float16, tensor.BFloat16} {
			x := tensor.Zeros(dtype, 1, 1, 3)
			values := arrayOf[float64](x)
			values.store([]float64{-3, 0, 3}, 0, 1)
			c := &kernel.Conv{
				Y: tensor.Zeros(dtype, 1, 1, 3), X: x, W: tensor.Full(dtype, 2, 1, 1, 1), Bias: tensor.Full(dtype, 2, 1),
				Window: kernel.Window{Stride: [3]int{1}, Dilation: [3]int{1}}, Groups: 1, Act: act,
			}
			b.Conv(c)
			got, y := make([]float32, 3), arrayOf[float32](c.Y)
			if y.load(got, 0, 1); !slices.Equal(got, want) {
				t.Errorf("%v with %+v: got %v, want %v", dtype, act, got, want)
			}
		}
	}
}

func TestNaNStaysInItsGroup(t *testing.T) {
	const channels, groups = 32, 16
	values := slices.Repeat([]float32{1}, channels)
	values[5] = float32(math.NaN())
	b := store.Unseal(New()).(*backend)
	for name, pass := range map[string]func(c *kernel.Conv, in, out *tensor.Tensor){
		"forward":  func(c *kernel.Conv, in, out *tensor.Tensor) { c.X, c.Y = in, out; b.Conv(c) },
		"backward": func(c *kernel.Conv, in, out *tensor.Tensor) { c.Y, c.X = in, out; b.ConvInputGrad(c) },
	} {
		c := &kernel.Conv{W: tensor.Full(tensor.Float32, 1, channels, 2, 1), Window: kernel.Window{Stride: [3]int{1}, Dilation: [3]int{1}}, Groups: groups}
		out := tensor.Zeros(tensor.Float32, 1, channels, 1)
		pass(c, tensor.FromSlice(values, 1, channels, 1), out)
		for i, v := range tensor.ToSlice[float32](out) {
			if (v == 2) == (i/2 == 2) {
				t.Errorf("%s: channel %d is %v", name, i, v)
			}
		}
	}
}

func TestHalfPrecisionGoesInPortions(t *testing.T) {
	b := store.Unseal(New()).(*backend)
	// Small whole numbers make every sum exact in float32, so that only its rounding is left.
	image := func(dtype tensor.DType, shape ...int) *tensor.Tensor {
		x, rng := kernel.New(b.alloc, dtype, layout.ChannelsLast(len(shape)), shape...), rand.New(rand.NewPCG(1, uint64(shape[1])))
		t.Cleanup(x.Release)
		values, dst := make([]float32, x.Len()), arrayOf[float32](x)
		for i := range values {
			values[i] = float32(rng.IntN(5) - 2)
		}
		dst.store(values, 0, 1)
		return x
	}
	for name, pass := range map[string]func(convolution, *kernel.Conv) *tensor.Tensor{
		"y":  func(v convolution, c *kernel.Conv) *tensor.Tensor { v.Forward(b.lend); return c.Y },
		"dx": func(v convolution, c *kernel.Conv) *tensor.Tensor { v.InputGrad(b.lend); return c.X },
		"dw": func(v convolution, c *kernel.Conv) *tensor.Tensor { v.WeightGrad(b.lend); return c.W },
	} {
		// A pointwise convolution is cut within its samples, and here into more portions than runs.
		for width, length := range map[int]int{3: 4000, 1: 14001} {
			var results [2][]uint16
			for i, dtype := range []tensor.DType{tensor.Float32, tensor.BFloat16} {
				c := &kernel.Conv{
					X: image(dtype, 7, 8, length), W: image(dtype, 12, 8, width), Y: image(dtype, 7, 12, length),
					Bias: image(dtype, 1, 12, 1).Reshape(12), Addend: image(dtype, 7, 12, length),
					Window: kernel.Window{Stride: [3]int{1}, Padding: [3]int{width / 2}, Dilation: [3]int{1}}, Groups: 1,
				}
				v := b.convolution(c)
				if h, ok := v.(*halfConv); (ok && h.portions > 1) != (i == 1) {
					t.Fatalf("%v should go in several portions only if it is half precision", dtype)
				}
				y := pass(v, c)
				rounded := b.like(y, tensor.BFloat16)
				t.Cleanup(rounded.Release)
				b.Map(&kernel.Map{Op: kernel.Copy, Out: rounded, A: y})
				results[i] = kernel.Data[uint16](rounded)
			}
			if !slices.Equal(results[0], results[1]) {
				t.Errorf("%s is not float32's, rounded, with a filter of %d", name, width)
			}
		}
	}
}

func TestPortionsOutOfMemory(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(3))
	b := newBackend(newMemory())
	ones := func(shape ...int) *tensor.Tensor {
		x := kernel.New(b.alloc, tensor.BFloat16, layout.ChannelsLast(len(shape)), shape...)
		t.Cleanup(x.Release)
		b.Map(&kernel.Map{Op: kernel.Fill, Out: x, P: 1})
		return x
	}
	c := &kernel.Conv{
		X: ones(4, 16, 3072), W: ones(16, 16, 1), Y: ones(4, 16, 3072),
		Window: kernel.Window{Stride: [3]int{1}, Dilation: [3]int{1}}, Groups: 1,
	}
	if n := newHalfConv(b, c).portions; n != 6 {
		t.Fatalf("it goes in %d portions", n)
	}
	live := b.alloc.Stats().Live
	for _, pass := range []func(convolution, dense.Memory) string{convolution.Forward, convolution.InputGrad, convolution.WeightGrad} {
		for nth, fired := 0, true; fired; nth++ {
			stop := b.alloc.FailAt(nth)
			err := func() (err error) {
				defer kernel.Catch(&err)
				pass(b.convolution(c), b.lend)
				return nil
			}()
			if fired = stop(); fired != errors.Is(err, tensor.ErrOutOfMemory) || b.alloc.Stats().Live != live {
				t.Fatalf("allocation %d: error %v, with %+v", nth, err, b.alloc.Stats())
			}
		}
	}
}
