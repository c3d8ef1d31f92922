package tests_test

import (
	"math"
	"slices"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/checkpoint"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/optim"
	"github.com/spoolml/spool/tensor"
)

func TestBadBatchesAreSkippedAndCounted(t *testing.T) {
	for _, dtype := range []tensor.DType{tensor.Float32, tensor.BFloat16, tensor.Float16} {
		r, scaler := coreStart(t, testdev.Shared(t), 0), autograd.NewLossScaler()
		expect.OK(t, scaler.Restore(map[string]*tensor.Tensor{"scale": tensor.Scalar(64.0), "growth_tracker": tensor.Scalar(0)}))
		step := autograd.Compile(r.dev, func(tp *autograd.Tape, in []*tensor.Tensor) ([]*tensor.Tensor, error) {
			return nil, r.opt.Step(tp.Backward(r.loss(tp, in[0], in[1])).ClipNorm(1))
		}, autograd.WithPrecision(dtype), autograd.WithLossScaler(scaler))
		defer step.Release()
		bad := 0
		for i, first := range []float64{math.NaN(), 1, 1, math.Inf(1), 1, math.Inf(-1), math.NaN(), 1} {
			x, y := coreBatch(uint64(i), 4)
			values := tensor.ToSlice[float32](x)
			values[0] = float32(first)
			before := r.weights()
			_, err := step.Run(t.Context(), tensor.FromSlice(values, x.Shape()...), y)
			expect.OK(t, err)
			if first != 1 {
				bad++
			}
			skipped, err := r.opt.Skipped()
			if expect.OK(t, err); skipped != bad || slices.Equal(before, r.weights()) != (first != 1) {
				t.Fatalf("%v, step %d: %d are counted as skipped, want %d, and the weights to move otherwise", dtype, i, skipped, bad)
			}
		}
		if slices.ContainsFunc(coreState(r.model), func(v float64) bool { return math.IsNaN(v - v) }) {
			t.Errorf("%v: the model is no longer finite", dtype)
		}
		expect.OK(t, restoreItself(r.opt))
		if skipped, _ := r.opt.Skipped(); skipped != bad || r.opt.Steps() != 8 {
			t.Errorf("%v: restored as %d skipped of %d", dtype, skipped, r.opt.Steps())
		}
	}
}

func TestEstimateStatsRefusesABadBatch(t *testing.T) {
	bn := nn.NewBatchNorm(1)
	expect.OK(t, nn.To(bn, testdev.Shared(t)))
	err := nn.EstimateStats(t.Context(), testdev.Shared(t), bn, func(yield func(*tensor.Tensor, error) bool) {
		yield(tensor.FromSlice([]float32{1, float32(math.NaN())}, 2, 1), nil)
	})
	coreRefused(t, err, tensor.ErrInvalid, "NaN")
}

func TestAnAverageSavedWhileSwappedResumesSo(t *testing.T) {
	dev := testdev.Shared(t)
	build := func() (*nn.Linear, *optim.Average) {
		model := nn.NewLinear(1, 1, nn.WithoutBias())
		expect.OK(t, nn.To(model, dev))
		return model, optim.NewAverage(nn.Params(model))
	}
	model, average := build()
	for _, value := range []float64{1, 5} {
		nn.Constant(model.Weight, value)
		expect.OK(t, autograd.Train(t.Context(), dev, average.Update))
	}
	expect.OK(t, average.Swap())
	file, err := checkpoint.NewFile(model, checkpoint.WithState("average", average))
	expect.OK(t, err)
	model, average = build()
	expect.OK(t, file.Load(model, checkpoint.WithState("average", average)))
	coreRefused(t, autograd.Train(t.Context(), dev, average.Update), tensor.ErrInvalid, "Swap")
	for _, want := range []float64{3, 5} {
		if got := coreState(model)[0]; got != want || average.Swapped() != (want == 3) {
			t.Errorf("the weight is %v, want %v", got, want)
		}
		expect.OK(t, average.Swap())
	}
}

func TestIntegersKeepTheirBits(t *testing.T) {
	const big = 1<<53 + 1
	coreTrain(t, testdev.Shared(t), func(tp *autograd.Tape) {
		x := tp.Input(tensor.FromSlice([]int64{-big, big}))
		for name, c := range map[string]struct {
			y    *tensor.Tensor
			want []int64
		}{
			"ReLU":   {tp.ReLU(x), []int64{0, big}},
			"ReLU6":  {tp.Rectify(x, ops.ClampedReLU(6)), []int64{0, 6}},
			"Clamp":  {tp.Clamp(x, math.Inf(-1), 0), []int64{-big, 0}},
			"Shift":  {tp.Shift(tp.Abs(x), 2), []int64{big + 2, big + 2}},
			"Round":  {tp.Round(tp.Ceil(tp.Floor(x))), []int64{-big, big}},
			"CumSum": {tp.CumSum(tp.Flip(x), 0), []int64{big, 0}},
			"Max":    {tp.Max(x), []int64{big}},
			"Square": {tp.Square(tp.Less(x, tp.Neg(x))), []int64{1, 0}},
		} {
			if got := tensor.ToSlice[int64](c.y); c.y.DType() != tensor.Int64 || !slices.Equal(got, c.want) {
				t.Errorf("%s: got %v %v, want int64 %v", name, c.y.DType(), got, c.want)
			}
		}
		// What has no integer result is that of the same floats.
		for name, f := range map[string]func(x *tensor.Tensor) *tensor.Tensor{
			"ELU": func(x *tensor.Tensor) *tensor.Tensor { return tp.ELU(x, 1) }, "Mish": tp.Mish, "LogSigmoid": tp.LogSigmoid, "HardSwish": tp.HardSwish,
			"PReLU": func(x *tensor.Tensor) *tensor.Tensor { return tp.PReLU(x, tp.Full(tensor.Float32, 0.25, 1)) },
		} {
			for _, x := range []*tensor.Tensor{tensor.FromSlice([]int64{-2, -1, 1}), tensor.FromSlice([]uint8{0, 1, 254})} {
				coreClose(t, name, coreValues(f(tp.Input(x))), coreValues(f(tp.Cast(tp.Input(x), tensor.Float32))), 0)
			}
		}
	})
}

// Each loss is that of scores of ±1000, which no exponential can tell from infinite.
func TestWhatHasNoWeightCostsNothingEvenIfInfinite(t *testing.T) {
	row := func(tp *autograd.Tape, values ...float64) *tensor.Tensor {
		return tp.Input(tensor.FromSlice(values, 1, -1))
	}
	weights := autograd.WithClassWeights(tensor.FromSlice([]float64{1, 0, 2}))
	label := func(tp *autograd.Tape, class int64) *tensor.Tensor { return tp.Input(tensor.FromSlice([]int64{class})) }
	for name, loss := range map[string]func(tp *autograd.Tape, x *tensor.Tensor) *tensor.Tensor{
		"SoftCrossEntropy": func(tp *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
			return tp.SoftCrossEntropy(x, row(tp, 0.25, 0, 0.75))
		},
		"with weights": func(tp *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
			return tp.SoftCrossEntropy(x, row(tp, 0.25, 0.25, 0.5), weights, autograd.WithSmoothing(0.1))
		},
		"a target that learns": func(tp *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
			return tp.SoftCrossEntropy(x, tp.Softmax(tp.Scale(x, 2), 1))
		},
		"NLL": func(tp *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
			return tp.NLL(x, label(tp, 1), weights, autograd.WithSum())
		},
		"smoothed NLL": func(tp *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
			return tp.NLL(x, label(tp, 0), weights, autograd.WithSmoothing(0.1))
		},
		"KLDiv": func(tp *autograd.Tape, x *tensor.Tensor) *tensor.Tensor { return tp.KLDiv(x, row(tp, 0.25, 0, 0.75)) },
		"BCEWithLogits": func(tp *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
			return tp.BCEWithLogits(x, row(tp, 0.25, 0, 1))
		},
		"a binary target that learns": func(tp *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
			return tp.BCEWithLogits(x, tp.Sigmoid(tp.Scale(x, 2)))
		},
		"and +Inf": func(tp *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
			return tp.BCEWithLogits(tp.Neg(x), row(tp, 0.25, 1, 1))
		},
	} {
		results := func(masked float64) (values []float64) {
			coreTrain(t, testdev.Shared(t), func(tp *autograd.Tape) {
				x := tp.Watch(row(tp, 1, masked, 2))
				y := loss(tp, x)
				values = append(coreValues(y), coreValues(tp.Backward(y).Input(x))...)
			})
			return values
		}
		coreClose(t, name, results(math.Inf(-1)), results(-1000), 1e-14)
		if name != "KLDiv" && !math.IsNaN(results(math.NaN())[0]) {
			t.Errorf("%s hides a NaN", name)
		}
	}
}

// Without a weight the loss has a formula of its own, and with one it is composed.
func TestBCEWithLogitsKeepsItsTailsWithOrWithoutAWeight(t *testing.T) {
	for _, logit := range []float32{0, 0.5, -3, 20, -20, 60, -60, float32(math.Inf(1)), float32(math.Inf(-1)), float32(math.NaN())} {
		for _, target := range []float32{0, 0.25, 1} {
			results := func(opts ...autograd.BinaryLossOption) (values []float64) {
				coreTrain(t, testdev.Shared(t), func(tp *autograd.Tape) {
					x, y := tp.Watch(tp.Input(tensor.Scalar(logit))), tp.Watch(tp.Input(tensor.Scalar(target)))
					loss := tp.BCEWithLogits(x, y, opts...)
					grads := tp.Grad(loss, x, y)
					values = coreValues(tp.Stack(0, loss, grads[0], grads[1], tp.Grad(grads[0], y)[0]))
				})
				return values
			}
			got, want := results(), results(autograd.WithPositiveWeight(tensor.Scalar[float32](1)))
			for i, what := range []string{"loss", "slope for the logit", "slope for the target", "mixed derivative"} {
				if math.IsNaN(want[i]) && (i == 3 || math.IsNaN(got[i])) { // the mixed one is −1 for any logit
					continue
				}
				if got[i] != want[i] && !(math.Abs(got[i]/want[i]-1) < 1e-5) {
					t.Errorf("logit %v, target %v: the %s is %v, and with a weight of 1 it is %v", logit, target, what, got[i], want[i])
				}
			}
		}
	}
}

func TestLongCumProdsAreThoseOfALoop(t *testing.T) {
	for _, n := range []int{8, 9, 64, 75, 600} {
		coreTrain(t, testdev.Shared(t), func(tp *autograd.Tape) {
			factors := tensor.ToSlice[float64](coreRandom(1, 2, n, 3))
			for i, v := range factors {
				factors[i] = 1 + v/8
			}
			factors[3*(n-2)] = 0
			x := tp.Watch(tp.Input(tensor.FromSlice(factors, 2, n, 3)))
			steps := []*tensor.Tensor{tp.Select(x, 1, 0)}
			for i := 1; i < n; i++ {
				steps = append(steps, tp.Mul(steps[i-1], tp.Select(x, 1, i)))
			}
			got, want := tp.CumProd(x, 1), tp.Stack(1, steps...)
			coreClose(t, "the products", coreValues(got), coreValues(want), 1e-13)
			coreClose(t, "the gradient", coreValues(tp.Grad(tp.Sum(got), x)[0]), coreValues(tp.Grad(tp.Sum(want), x)[0]), 1e-13)
		})
	}
}

// Output padding gives back what padding cropped, and adds zeros beyond that.
func TestOutputPaddingOfAWholeStride(t *testing.T) {
	cfg := ops.ConvConfig{Stride: []int{1, 2}, Dilation: []int{3, 4}, Padding: []int{1, 1}, OutputPadding: []int{2, 3}}
	results := func(f func(tp *autograd.Tape, x, w *tensor.Tensor) *tensor.Tensor) (values []float64) {
		coreTrain(t, testdev.Shared(t), func(tp *autograd.Tape) {
			x, w := tp.Watch(coreRandom(1, 2, 3, 4, 5)), tp.Watch(coreRandom(2, 3, 2, 2, 3))
			y := f(tp, x, w)
			g := tp.Backward(y, autograd.WithOutputGrad(tp.Input(coreRandom(3, y.Shape()...))))
			values = slices.Concat(coreValues(y), coreValues(ops.ConvTranspose(tp.Ops(), x, w, nil, cfg)), coreValues(g.Input(x)), coreValues(g.Input(w)))
			coreClose(t, "package ops", values[y.Len():2*y.Len()], values[:y.Len()], 1e-6)
		})
		return values
	}
	coreClose(t, "the result and gradients",
		results(func(tp *autograd.Tape, x, w *tensor.Tensor) *tensor.Tensor { return tp.ConvTranspose(x, w, nil, cfg) }),
		results(func(tp *autograd.Tape, x, w *tensor.Tensor) *tensor.Tensor {
			return tp.Pad(tp.ConvTranspose(x, w, nil, ops.ConvConfig{Stride: cfg.Stride, Dilation: cfg.Dilation}), 0, -1, 2, -1, 1)
		}), 1e-5)
}

func TestManyChunksAreAllKept(t *testing.T) {
	coreTrain(t, testdev.Shared(t), func(tp *autograd.Tape) {
		x := tp.Watch(coreRandom(1, 100))
		pieces := tp.Chunk(x, 100, 0)
		slices.Reverse(pieces)
		y := tp.Concat(0, pieces...)
		coreClose(t, "the gradient", coreValues(tp.Backward(tp.Sum(tp.Mul(y, tp.Flip(tp.Detach(x))))).Input(x)), coreValues(x), 0)
	})
}

func TestSmoothedNLLRoundsItsGradientOnce(t *testing.T) {
	coreTrain(t, testdev.Shared(t), func(tp *autograd.Tape) {
		half := tp.Cast(tp.Input(coreRandom(1, 7, 5)), tensor.BFloat16)
		labels, weights := tp.Input(tensor.FromSlice([]int64{0, 1, 2, 3, 4, 0, 1})), tensor.FromSlice([]float32{0.3, 1.7, 0.9, 2.3, 1.1})
		gradient := func(dtype tensor.DType) []float64 {
			x := tp.Watch(tp.Cast(half, dtype))
			loss := tp.NLL(x, labels, autograd.WithSmoothing(0.3), autograd.WithClassWeights(weights))
			return coreValues(tp.Cast(tp.Backward(loss).Input(x), tensor.BFloat16))
		}
		coreClose(t, "the gradient", gradient(tensor.BFloat16), gradient(tensor.Float32), 0)
	})
}

func TestFlipOfLongAxes(t *testing.T) {
	for _, n := range []int{4095, 4096, 5003, 4099 * 1024} {
		lines := min(3, 1<<23/n)
		counting, want := make([]float32, lines*n), make([]float64, lines*n)
		for i := range counting {
			counting[i], want[i] = float32(i), float64(i/n*n+n-1-i%n)
		}
		coreTrain(t, testdev.Shared(t), func(tp *autograd.Tape) {
			x := tp.Watch(tensor.FromSlice(counting, 1, lines, 1, n))
			y := tp.Flip(x, -1)
			last := tp.Flip(ops.ChannelsLast(tp.Ops(), tp.Detach(x)), -1)
			if !y.IsContiguous() || !last.IsChannelsLast() {
				t.Errorf("%d places: the results have strides %v and %v", n, y.Strides(), last.Strides())
			}
			dx := tp.Backward(y, autograd.WithOutputGrad(tp.Detach(x))).Input(x)
			for name, got := range map[string]*tensor.Tensor{"result": y, "result in channels-last": last, "gradient": dx} {
				if !slices.Equal(coreValues(got), want) {
					t.Errorf("%d places: the %s is not reversed", n, name)
				}
			}
		})
	}
}
