package tests_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// These tests are of the programs that a GPU gets for layers written by hand, among products.

// besideProducts returns the kernels of a step on x [4, 256, 128] and w [128, 128] in bfloat16,
// but for its products and what is tiny.
func besideProducts(t *testing.T, f func(tp *autograd.Tape, x, w *tensor.Tensor) *tensor.Tensor) []autograd.ProfileEvent {
	t.Helper()
	var profile autograd.Profile
	step := compiledOf(t, fusingDevice(t), func(tp *autograd.Tape, in tensors) *tensor.Tensor { return f(tp, in[0], in[1]) }, autograd.WithProfile(&profile))
	_, err := step.Run(t.Context(), tensor.Zeros(tensor.BFloat16, 4, 256, 128), tensor.Zeros(tensor.BFloat16, 128, 128))
	expect.OK(t, err)
	return slices.DeleteFunc(profile.Events(), func(e autograd.ProfileEvent) bool {
		return e.Bytes < activation || e.Engine != "" && e.Engine != "fused"
	})
}

const activation = 4 * 256 * 128 * 2 // bytes

func TestLayersBetweenProductsAreOneKernel(t *testing.T) {
	table, g := coreRandom(3, 128), ops.NewGenerator(1)
	for name, layer := range map[string]nn.Func{
		"a rotation": func(tp *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
			halves, table := tp.Chunk(x, 2, -1), tp.Input(table)
			return tp.Add(tp.Mul(x, table), tp.Mul(tp.Concat(-1, tp.Neg(halves[1]), halves[0]), table))
		},
		"attention's weights": func(tp *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
			return tp.Dropout(g, tp.Softmax(tp.Add(tp.Scale(x, 0.1), tp.Input(table)), -1), 0.1)
		},
	} {
		if kernels := besideProducts(t, func(tp *autograd.Tape, x, w *tensor.Tensor) *tensor.Tensor {
			y, later := layer(tp, tp.MatMul(x, w)), tp.MatMul(w, w)
			return tp.MatMul(tp.Cast(y, tensor.BFloat16), later)
		}); len(kernels) != 1 {
			t.Errorf("%s takes %d kernels: %v", name, len(kernels), kernels)
		}
	}
}

func TestBackwardRepeatsSmallPowers(t *testing.T) {
	var bytes int64
	for _, e := range besideProducts(t, func(tp *autograd.Tape, x, w *tensor.Tensor) *tensor.Tensor {
		x = tp.Watch(x)
		h := tp.Cast(tp.MatMul(x, w), tensor.Float32)
		y := tp.MatMul(tp.Cast(tp.Tanh(tp.Add(h, tp.PowScalar(h, 3))), tensor.BFloat16), w)
		return tp.Backward(y, autograd.WithOutputGrad(tp.Detach(y))).Input(x)
	}) {
		bytes += e.Bytes
	}
	// The forward pass reads one and writes one, and the backward pass reads two.
	if bytes != 5*activation {
		t.Errorf("the step moves %g activations, want 5", float64(bytes)/activation)
	}
}

func TestProductsShareATransposingCopy(t *testing.T) {
	if kernels := besideProducts(t, func(tp *autograd.Tape, x, w *tensor.Tensor) *tensor.Tensor {
		x = tp.Transpose(tp.Reshape(x, 8, 128, 128), 1, 2)
		return tp.MatMul(tp.MatMul(x, w), tp.MatMul(x, tp.MatMul(w, w)).Reshape(8, 128, 128))
	}); len(kernels) != 1 {
		t.Errorf("there are %d copies: %v", len(kernels), kernels)
	}
}

func TestGradientsOfTransposedOperandsLieAsTheyDo(t *testing.T) {
	for name, product := range map[string]func(tp *autograd.Tape, a, b *tensor.Tensor) *tensor.Tensor{
		"MatMul": func(tp *autograd.Tape, a, b *tensor.Tensor) *tensor.Tensor {
			return tp.MatMul(tp.Transpose(a, 1, 2), tp.Transpose(b, 1, 2))
		},
		"Einsum": func(tp *autograd.Tape, a, b *tensor.Tensor) *tensor.Tensor { return tp.Einsum("nki,njk->nij", a, b) },
	} {
		if kernels := besideProducts(t, func(tp *autograd.Tape, x, _ *tensor.Tensor) *tensor.Tensor {
			a, b := tp.Watch(x), tp.Watch(x.Reshape(4, 128, 256))
			y := product(tp, a, b)
			grads := tp.Backward(y, autograd.WithOutputGrad(tp.Detach(y)))
			return tp.MatMul(grads.Input(b).Reshape(1, 128, -1), grads.Input(a).Reshape(1, -1, 128))
		}); len(kernels) != 0 {
			t.Errorf("%s needs %v", name, kernels)
		}
	}
}

func TestFusedSoftmaxOfExtremeRows(t *testing.T) {
	dev, inf := fusingDevice(t), float32(math.Inf(1))
	for _, n := range []int{8, 197, 4096} {
		values := tensor.ToSlice[float32](coreRandom(1, 8, n))
		for i := range n {
			values[i], values[n+i] = -3e38, -inf // rows that a mask covers
		}
		values[2*n], values[3*n], values[4*n], values[5*n] = -inf, inf, float32(math.NaN()), 1e30
		for name, softmax := range map[string]func(*autograd.Tape, *tensor.Tensor, int) *tensor.Tensor{
			"Softmax": (*autograd.Tape).Softmax, "LogSoftmax": (*autograd.Tape).LogSoftmax,
		} {
			f := func(tp *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
				return softmax(tp, tp.Mul(x, tp.Input(vectorOf(0.7))), 1)
			}
			x := tensor.FromSlice(values, 8, n)
			out, err := compiledOf(t, dev, func(tp *autograd.Tape, in tensors) *tensor.Tensor { return f(tp, in[0]) }).Run(t.Context(), x)
			expect.OK(t, err)
			got := coreValues(out[0])
			for i, want := range coreInfer(t, dev, nn.Func(f), x) {
				if got[i] != want && !(math.IsNaN(got[i]) && math.IsNaN(want)) && !(math.Abs(got[i]-want) <= 1e-5*math.Abs(want)) {
					t.Fatalf("%s of %d, row %d: got %g, want %g", name, n, i/n, got[i], want)
				}
			}
		}
	}
}

func TestProductsOfTransposedOperandsHaveTheSameGradients(t *testing.T) {
	dev := testdev.Shared(t)
	batches := [][]int{nil, {1}, {2}, {3, 1}, {3, 2}}
	for n := range len(batches) * len(batches) {
		left, right := batches[n/len(batches)], batches[n%len(batches)]
		a, b := coreRandom(1, slices.Concat(left, []int{4, 5})...), coreRandom(2, slices.Concat(right, []int{5, 6})...)
		var want []float64
		for turned := range 4 {
			var got []float64
			coreTrain(t, dev, func(tp *autograd.Tape) {
				watch := func(x *tensor.Tensor, turned bool) *tensor.Tensor {
					if x = tp.Input(x); turned {
						x = ops.Contiguous(tp.Ops(), x.Transpose(-1, -2)).Transpose(-1, -2)
					}
					return tp.Watch(x)
				}
				a, b := watch(a, turned&1 != 0), watch(b, turned&2 != 0)
				grads := tp.Backward(tp.Sum(tp.Sin(tp.MatMul(a, b))))
				got = append(coreValues(grads.Input(a)), coreValues(grads.Input(b))...)
			})
			if turned == 0 {
				want = got
			}
			coreClose(t, fmt.Sprintf("%v × %v, turned %02b", a.Shape(), b.Shape(), turned), got, want, 1e-5)
		}
	}
}

func TestAFilterAsLargeAsItsInputIsALinearLayer(t *testing.T) {
	dev := testdev.Shared(t)
	for _, size := range [][]int{{5}, {4, 3}, {2, 1, 3}} {
		x, w := coreRandom(1, slices.Concat([]int{3, 6}, size)...), coreRandom(2, slices.Concat([]int{7, 6}, size)...)
		results := func(layer func(tp *autograd.Tape, x, w *tensor.Tensor) *tensor.Tensor) (all []float64) {
			coreTrain(t, dev, func(tp *autograd.Tape) {
				x, w := tp.Watch(tp.Input(x)), tp.Watch(tp.Input(w))
				y := layer(tp, x, w)
				all = coreValues(y)
				grads := tp.Backward(tp.Sum(tp.Sin(y)))
				all = slices.Concat(all, coreValues(grads.Input(x)), coreValues(grads.Input(w)))
			})
			return all
		}
		got := results(func(tp *autograd.Tape, x, w *tensor.Tensor) *tensor.Tensor {
			return tp.Conv(x, w, nil, ops.ConvConfig{})
		})
		want := results(func(tp *autograd.Tape, x, w *tensor.Tensor) *tensor.Tensor {
			return tp.Linear(tp.Reshape(x, 3, -1), tp.Reshape(w, 7, -1), nil)
		})
		coreClose(t, fmt.Sprint(size), got, want, 1e-4)
	}
}
