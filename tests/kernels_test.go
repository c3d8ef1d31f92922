package tests_test

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/internal/trace"
	"github.com/spoolml/spool/tensor"
)

// This file holds the operations that have both a kernel and a composed form.

type twoForms struct {
	name   string
	shapes [][]int // of the inputs
	f      func(tp *autograd.Tape, in []*tensor.Tensor) *tensor.Tensor
}

// results returns the output and the gradients, with the first input in a type and a layout.
func (c twoForms) results(t *testing.T, dtype tensor.DType, last, composed bool, opts ...autograd.Option) (all [][]float64) {
	t.Helper()
	ctx := context.Background()
	if composed {
		ctx = trace.With(ctx, func(trace.Call) {}) // an exporter sees the composed form
	}
	expect.OK(t, autograd.Train(ctx, testdev.Shared(t), func(tp *autograd.Tape) error {
		var in []*tensor.Tensor
		for i, shape := range c.shapes {
			x := tp.Shift(tp.Input(coreRandom(uint64(i+1), shape...)), 0.5)
			if i == 0 && last && x.Rank() > 2 {
				x = tp.Transpose(tp.Contiguous(tp.Transpose(x, 1, -1)), 1, -1)
				if x.Rank() == 4 {
					x = tp.Permute(tp.Contiguous(tp.Permute(x, 0, 2, 3, 1)), 0, 3, 1, 2)
				}
			}
			in = append(in, tp.Watch(tp.Cast(x, dtype)))
		}
		y := c.f(tp, in)
		grads := tp.Backward(y, autograd.WithOutputGrad(tp.Cast(tp.Input(coreRandom(9, y.Shape()...)), dtype)))
		all = append(all, coreValues(y))
		for _, x := range in {
			all = append(all, coreValues(grads.Input(x)))
		}
		return nil
	}, opts...))
	return all
}

func (c twoForms) check(t *testing.T) {
	t.Helper()
	for dtype, tol := range map[tensor.DType]float64{tensor.Float64: 1e-10, tensor.Float32: 2e-5, tensor.Float16: 2e-3, tensor.BFloat16: 1.6e-2} {
		want := c.results(t, dtype, false, true)
		for _, last := range []bool{false, true} {
			for i, got := range c.results(t, dtype, last, false) {
				coreClose(t, fmt.Sprint(c.name, c.shapes, " in ", dtype, ", channels-last ", last, ": result ", i), got, want[i], tol)
			}
		}
	}
	var in []*tensor.Tensor
	for i, shape := range c.shapes {
		in = append(in, tensor.FromSlice(coreValues(coreRandom(uint64(i+1), shape...)), shape...))
	}
	if err := autograd.CheckGrad(t.Context(), testdev.Shared(t), c.f, in, autograd.WithSamples(4), autograd.WithOrder(2)); err != nil {
		t.Errorf("%s%v: %v", c.name, c.shapes, err)
	}
}

func optionalInput(in []*tensor.Tensor, i int) *tensor.Tensor {
	if i < len(in) {
		return in[i]
	}
	return nil
}

func TestNormKernels(t *testing.T) {
	layer := func(tp *autograd.Tape, in []*tensor.Tensor) *tensor.Tensor {
		return tp.LayerNorm(in[0], 2, optionalInput(in, 1), optionalInput(in, 2), 1e-5)
	}
	rms := func(tp *autograd.Tape, in []*tensor.Tensor) *tensor.Tensor {
		return tp.RMSNorm(in[0], 2, optionalInput(in, 1), 1e-5)
	}
	groups := func(n int) func(*autograd.Tape, []*tensor.Tensor) *tensor.Tensor {
		return func(tp *autograd.Tape, in []*tensor.Tensor) *tensor.Tensor {
			return tp.GroupNorm(in[0], n, optionalInput(in, 1), optionalInput(in, 2), 1e-5)
		}
	}
	for _, c := range []twoForms{
		{"LayerNorm", [][]int{{5, 61, 96}, {96}, {96}}, layer},
		{"LayerNorm", [][]int{{3, 2, 7, 5}, {7, 5}}, layer},
		{"LayerNorm", [][]int{{2, 3, 2600}}, layer},
		{"LayerNorm", [][]int{{1, 2, 130, 130}, {130, 130}, {130, 130}}, layer},
		{"RMSNorm", [][]int{{4, 9, 200}, {200}}, rms},
		{"RMSNorm", [][]int{{1, 2, 17000}}, rms},
		{"GroupNorm", [][]int{{3, 24, 20, 18}, {24}, {24}}, groups(2)},
		{"GroupNorm", [][]int{{2, 9, 5}, {9}}, groups(3)},
		{"GroupNorm", [][]int{{2, 1, 3, 4}}, groups(1)},
		{"GroupNorm", [][]int{{37, 12, 3, 5}, {12}, {12}}, groups(4)}, // many small samples
		{"GroupNorm", [][]int{{300, 6, 2}, {6}}, groups(2)},
		{"GroupNorm", [][]int{{17, 96, 7, 7}, {96}, {96}}, groups(32)},
		{"GroupNorm", [][]int{{40, 10, 1, 1}, {10}, {10}}, groups(2)},
		{"InstanceNorm", [][]int{{2, 8, 3, 4, 5}, {8}, {8}}, func(tp *autograd.Tape, in []*tensor.Tensor) *tensor.Tensor {
			return tp.InstanceNorm(in[0], in[1], in[2], 1e-5)
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			c.check(t)
			want := c.results(t, tensor.BFloat16, true, true, autograd.WithPrecision(tensor.BFloat16))
			got := c.results(t, tensor.BFloat16, true, false, autograd.WithPrecision(tensor.BFloat16))
			coreClose(t, "the float32 result of mixed precision", got[0], want[0], 2e-5)
			coreClose(t, "its gradient", got[1], want[1], 1.6e-2)
		})
	}
}

func TestNormsOfHardValues(t *testing.T) {
	z := math.Sqrt(1.5)
	coreTrain(t, testdev.Shared(t), func(tp *autograd.Tape) {
		far := tp.Input(tensor.FromSlice([]float32{10000, 10001, 10002}, 1, 1, 3))
		coreClose(t, "LayerNorm under a large mean", coreValues(tp.LayerNorm(far, 2, nil, nil, 0)), []float64{-z, 0, z}, 1e-6)
		coreClose(t, "GroupNorm under a large mean", coreValues(tp.GroupNorm(far, 1, nil, nil, 0)), []float64{-z, 0, z}, 1e-6)
		large := tp.Cast(tp.Input(tensor.FromSlice([]float32{300, 400}, 1, 2)), tensor.Float16)
		coreClose(t, "RMSNorm in float16", coreValues(tp.RMSNorm(large, 1, nil, 1e-6)), []float64{0.8485, 1.1314}, 1e-3)
		coreClose(t, "a constant row", coreValues(tp.LayerNorm(tp.Full(tensor.Float32, 1234.567, 1, 777), 1, nil, nil, 1e-12)), make([]float64, 777), 0)

		// Float32 holds such a mean to 0.001 of the spread.
		x := tp.Cast(tp.Shift(tp.Input(coreRandom(1, 2, 8, 40, 50)), 1e4), tensor.Float32)
		exact := tp.Cast(x, tensor.Float64)
		coreClose(t, "long rows", coreValues(tp.LayerNorm(x, 2, nil, nil, 0)), coreValues(tp.LayerNorm(exact, 2, nil, nil, 0)), 2e-3)
		coreClose(t, "large groups", coreValues(tp.GroupNorm(x, 2, nil, nil, 0)), coreValues(tp.GroupNorm(exact, 2, nil, nil, 0)), 2e-3)
	})
}

func TestCrossEntropyOfAClassThatCountsForNothing(t *testing.T) {
	coreTrain(t, testdev.Shared(t), func(tp *autograd.Tape) {
		scores := tp.Input(tensor.FromSlice([]float64{0, 0, math.Inf(-1), 0, 0, math.Inf(-1)}, 2, 3))
		weights := autograd.WithClassWeights(tensor.FromSlice([]float64{1, 1, 0}))
		loss := tp.CrossEntropy(scores, tp.Input(tensor.FromSlice([]int64{0, 2})), weights, autograd.WithSmoothing(0.3), autograd.WithoutReduction())
		coreClose(t, "the losses", coreValues(loss), []float64{0.9 * math.Ln2, 0.2 * math.Ln2}, 1e-12)
	})
}

func TestResizeKernels(t *testing.T) {
	for _, how := range []autograd.Interpolation{autograd.Nearest, autograd.Linear, autograd.LinearAligned} {
		for _, c := range []struct{ shape, size []int }{
			{[]int{2, 16, 5, 7}, []int{10, 14}},
			{[]int{2, 3, 23, 9}, []int{4, 31}},
			{[]int{1, 8, 1, 6}, []int{5, 6}},
			{[]int{2, 16, 6, 5}, []int{1, 1}},
			{[]int{2, 3, 14}, []int{46}},
			{[]int{5, 32, 20, 20}, []int{33, 40}},
			{[]int{1, 64, 41, 30}, []int{19, 23}},
			{[]int{1, 8, 3, 4, 5}, []int{7, 2, 9}},
		} {
			t.Run(fmt.Sprint(how, c), func(t *testing.T) {
				t.Parallel()
				twoForms{"Resize", [][]int{c.shape}, func(tp *autograd.Tape, in []*tensor.Tensor) *tensor.Tensor {
					return tp.Resize(in[0], how, c.size...)
				}}.check(t)
			})
		}
	}
}

func TestResizeBetweenRandomSizes(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for i := range 90 {
		how := []autograd.Interpolation{autograd.Nearest, autograd.Linear, autograd.LinearAligned}[i%3]
		shape, size := []int{1 + rng.IntN(3), 1 + rng.IntN(12)}, make([]int, 1+rng.IntN(3))
		for axis := range size {
			shape, size[axis] = append(shape, 1+rng.IntN(48/len(size))), 1+rng.IntN(48/len(size))
		}
		c := twoForms{"Resize", [][]int{shape}, func(tp *autograd.Tape, in []*tensor.Tensor) *tensor.Tensor {
			return tp.Resize(in[0], how, size...)
		}}
		want := c.results(t, tensor.Float64, false, true)
		for j, got := range c.results(t, tensor.Float64, i%4 > 0, false) {
			coreClose(t, fmt.Sprint(how, shape, size, ": result ", j), got, want[j], 1e-10)
		}
	}
}

// checkCompiled compares a compiled step with an eager one: bit for bit, on a CPU.
func (c twoForms) checkCompiled(t *testing.T) {
	t.Helper()
	f := func(tp *autograd.Tape, given tensors) (tensors, error) {
		var in tensors
		for _, x := range given {
			in = append(in, tp.Watch(tp.Cast(tp.Input(x), tensor.Float32)))
		}
		y := c.f(tp, in)
		results, grads := tensors{y}, tp.Backward(y, autograd.WithOutputGrad(tp.Sin(tp.Detach(y))))
		for _, x := range in {
			results = append(results, grads.Input(x))
		}
		return results, nil
	}
	step, tol := autograd.Compile(testdev.Shared(t), f), 0.0
	defer step.Release()
	if testdev.GPU() {
		tol = 2e-5
	}
	for run := range 3 {
		var in tensors
		for i, shape := range c.shapes {
			in = append(in, coreRandom(uint64(4*run+i), shape...))
		}
		got, err := step.Run(t.Context(), in...)
		expect.OK(t, err)
		coreTrain(t, testdev.Shared(t), func(tp *autograd.Tape) {
			want, _ := f(tp, in)
			for i := range want {
				coreClose(t, fmt.Sprint(c.name, c.shapes, " compiled: result ", i), coreValues(got[i]), coreValues(want[i]), tol)
			}
		})
	}
}

func TestAdjointsThatStandForCompositions(t *testing.T) {
	type tape = *autograd.Tape
	glu := func(tp tape, in tensors) *tensor.Tensor { return tp.GLU(in[0], 1) }
	cumProd := func(tp tape, in tensors) *tensor.Tensor { return tp.CumProd(tp.Affine(tp.Sin(in[0]), 0.05, -1), 1) }
	sample := func(how autograd.Interpolation, border autograd.Border) func(tape, tensors) *tensor.Tensor {
		return func(tp tape, in tensors) *tensor.Tensor { return tp.GridSample(in[0], in[1], how, border) }
	}
	for _, c := range []twoForms{
		{"ELU", [][]int{{3, 5, 37}}, func(tp tape, in tensors) *tensor.Tensor { return tp.ELU(in[0], 0.7) }},
		{"GLU", [][]int{{3, 10, 4, 5}}, glu},
		{"GLU", [][]int{{70, 1026}}, glu},
		{"CumProd", [][]int{{5, 2}}, cumProd},
		{"CumProd", [][]int{{2, 9, 3, 2}}, cumProd},
		{"CumProd", [][]int{{3, 72}}, cumProd},
		{"CumProd", [][]int{{2, 5, 257}}, cumProd},
		{"CumProd", [][]int{{40, 603}}, cumProd},
		{"GridSample", [][]int{{2, 3, 6, 5}, {2, 4, 7, 2}}, sample(autograd.Linear, autograd.Reflect)},
		{"GridSample", [][]int{{2, 200, 4, 5}, {2, 30, 41, 2}}, sample(autograd.Linear, 0)},
		{"GridSample", [][]int{{1, 2, 4, 5, 3}, {1, 2, 3, 2, 3}}, sample(autograd.Cubic, 0)},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			c.check(t)
			c.checkCompiled(t)
		})
	}
}

func TestCumProdOfRunsOutOfRange(t *testing.T) {
	coreTrain(t, testdev.Shared(t), func(tp *autograd.Tape) {
		factors := slices.Repeat([]float32{1}, 20)
		factors[0], factors[9], factors[10], factors[17] = 0x1p-100, 0x1p100, 0x1p100, 0
		x := tp.Watch(tp.Input(tensor.FromSlice(factors)))
		y := tp.CumProd(x, 0)
		dx := coreValues(tp.Backward(tp.Select(y, 0, 16), autograd.WithRetainedGraph()).Input(x))
		coreClose(t, "the product and its slopes", []float64{coreValues(y)[16], dx[1], dx[9], dx[17]}, []float64{0x1p100, 0x1p100, 1, 0}, 0)
		dx = coreValues(tp.Backward(tp.Select(y, 0, 19)).Input(x))
		coreClose(t, "the slopes around a zero", dx[16:], []float64{0, 0x1p100, 0, 0}, 0)
	})
}
