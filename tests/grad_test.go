package tests_test

import (
	"fmt"
	"math"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

func watchedOf(tp *autograd.Tape, values ...float64) *tensor.Tensor {
	return tp.Watch(tensor.FromSlice(values))
}

func doubleRandom(seed uint64, shape ...int) *tensor.Tensor {
	return tensor.FromSlice(coreValues(coreRandom(seed, shape...)), shape...)
}

func TestGradToAnyOrder(t *testing.T) {
	coreTrain(t, testdev.Shared(t), func(tp *autograd.Tape) {
		x, unused := watchedOf(tp, 2), watchedOf(tp, 1, 1)
		y := tp.PowScalar(x, 4)
		for _, want := range []float64{32, 48, 48, 24, 0, 0} {
			grads := tp.Grad(y, x, unused)
			coreClose(t, "the derivative", coreValues(grads[0]), []float64{want}, 1e-12)
			coreClose(t, "that for an unused tensor", coreValues(grads[1]), []float64{0, 0}, 0)
			y = grads[0]
		}
	})
}

func TestSecondDerivativesThatOthersGotWrong(t *testing.T) {
	coreTrain(t, testdev.Shared(t), func(tp *autograd.Tape) {
		second := func(at float64, f func(x *tensor.Tensor) *tensor.Tensor) []float64 {
			x := watchedOf(tp, at)
			return coreValues(tp.Hessian(tp.Sum(f(x)), x))
		}
		zero := tp.Zeros(tensor.Float64, 1)
		coreClose(t, "softplus", second(0, tp.Softplus), []float64{0.25}, 1e-12)
		coreClose(t, "log-sigmoid", second(0, tp.LogSigmoid), []float64{-0.25}, 1e-12)
		coreClose(t, "Huber", second(0, func(x *tensor.Tensor) *tensor.Tensor { return tp.Huber(x, zero, 1) }), []float64{1}, 1e-12)
		coreClose(t, "BCE", second(0, func(x *tensor.Tensor) *tensor.Tensor { return tp.BCEWithLogits(x, zero) }), []float64{0.25}, 1e-12)
		coreClose(t, "LayerNorm", second(2, func(x *tensor.Tensor) *tensor.Tensor {
			return tp.Select(tp.LayerNorm(tp.Concat(0, x, zero), 0, nil, nil, 1), 0, 0)
		}), []float64{-0.75 / math.Pow(2, 2.5)}, 1e-12)
	})
}

func TestGradOfIntermediateResults(t *testing.T) {
	coreTrain(t, testdev.Shared(t), func(tp *autograd.Tape) {
		x := watchedOf(tp, 3)
		h := tp.Square(x)
		y := tp.Mul(h, x)
		grads := tp.Grad(y, h, x, y, x)
		for i, want := range []float64{3, 27, 1, 27} {
			coreClose(t, fmt.Sprint("gradient ", i), coreValues(grads[i]), []float64{want}, 1e-12)
		}
		// A gradient that is its seed is still a tensor of its own.
		seed := watchedOf(tp, 5)
		same := tp.VJP(tp.Shift(x, 1), seed, x)[0]
		coreClose(t, "the gradient for a gradient", coreValues(tp.Grad(tp.Add(tp.Scale(same, 2), seed), same)[0]), []float64{2}, 0)
		coreClose(t, "Backward's, afterwards", coreValues(tp.Backward(y).Input(x)), []float64{27}, 1e-12)
	})
}

func TestProductsAgreeWithTheirMatrices(t *testing.T) {
	coreTrain(t, testdev.Shared(t), func(tp *autograd.Tape) {
		x, v, u := watchedOf(tp, 1, 2), tp.Input(tensor.FromSlice([]float64{3, -1})), tp.Input(tensor.FromSlice([]float64{1, 10, 100}))
		a, b := tp.Select(x, 0, 0), tp.Select(x, 0, 1)
		y := tp.Stack(0, tp.Mul(a, b), tp.PowScalar(b, 3), a)
		loss := tp.Sum(y)
		all := func() *tensor.Tensor {
			coreClose(t, "Jacobian", coreValues(tp.Jacobian(y, x)), []float64{2, 1, 0, 12, 1, 0}, 1e-12)
			coreClose(t, "VJP", coreValues(tp.VJP(y, u, x)[0]), []float64{102, 121}, 1e-12)
			coreClose(t, "JVP", coreValues(tp.JVP(y, tensors{x}, tensors{v})), []float64{5, -12, 3}, 1e-12)
			coreClose(t, "Hessian", coreValues(tp.Hessian(loss, x)), []float64{0, 1, 1, 12}, 1e-12)
			coreClose(t, "HVP", coreValues(tp.HVP(loss, tensors{x}, tensors{v})[0]), []float64{-1, -9}, 1e-12)
			return nil
		}
		all()
		tp.NoGrad(all)
		coreClose(t, "JVP's gradient", coreValues(tp.Grad(tp.Sum(tp.JVP(y, tensors{x}, tensors{v})), x)[0]), []float64{-1, -9}, 1e-12)
	})
}

func TestRandomGraphsHaveSecondDerivatives(t *testing.T) {
	for seed := range uint64(150) {
		f := func(tp *autograd.Tape, in tensors) *tensor.Tensor { return randomGraph(tp, seed, in...) }
		if err := autograd.CheckGrad(t.Context(), tensor.Host(), f, tensors{doubleRandom(1, 4, 4), doubleRandom(2, 4, 4)}, autograd.WithOrder(2), autograd.WithSamples(1)); err != nil {
			t.Errorf("graph %d: %v", seed, err)
		}
	}
}

func TestLayersHaveThirdDerivatives(t *testing.T) {
	frozen := nn.NewBatchNorm(4, nn.WithMode(nn.AlwaysEval))
	model := nn.NewSequential(nn.NewSpectralNorm(nn.NewConv2d(2, 4, 3, nn.WithPadding(1))), nn.NewBatchNorm(4), nn.NewReLU(), nn.NewMaxPool2d(2),
		nn.NewRecompute(nn.NewSequential(nn.NewWeightNorm(nn.NewConvTranspose2d(4, 4, 2, nn.WithStride(2))), frozen, nn.NewGELU())), nn.NewGlobalAvgPool())
	nn.Init(model, 1)
	expect.OK(t, nn.Cast(model, tensor.Float64))
	expect.OK(t, nn.To(model, testdev.Shared(t)))
	// In evaluation mode power iteration rests, so the weight's gradient is exact.
	model.Layers[1].(*nn.BatchNorm).Mode = nn.AlwaysTrain
	f := func(tp *autograd.Tape, in tensors) *tensor.Tensor { return model.Forward(tp, in[0]) }
	expect.OK(t, autograd.CheckGrad(t.Context(), testdev.Shared(t), f, tensors{doubleRandom(1, 3, 2, 4, 4)}, autograd.WithOrder(3), autograd.WithSamples(1), autograd.WithEvalMode()))
}

var cube = autograd.Op{
	Name:    "Cube",
	Forward: func(tp *autograd.Tape, in tensors) (*tensor.Tensor, tensors) { return tp.PowScalar(in[0], 3), in },
	Pullback: func(tp *autograd.Tape, dy *tensor.Tensor, saved tensors) tensors {
		return tensors{tp.Mul(dy, tp.Scale(tp.Square(saved[0]), 3))}
	},
}

func TestGradRefusesWhatItCannotKnow(t *testing.T) {
	stray := cube
	stray.Differentiable = true
	stray.Forward = func(tp *autograd.Tape, in tensors) (*tensor.Tensor, tensors) {
		return tp.PowScalar(in[0], 3), tensors{tp.Abs(in[0])}
	}
	for want, f := range map[string]func(tp *autograd.Tape, x *tensor.Tensor){
		"Cube cannot be differentiated": func(tp *autograd.Tape, x *tensor.Tensor) { tp.Grad(tp.Sum(tp.Custom(cube, x)), x) },
		"neither an input nor a result": func(tp *autograd.Tape, x *tensor.Tensor) { tp.Grad(tp.Sum(tp.Custom(stray, x)), x) },
		"has 2 elements":                func(tp *autograd.Tape, x *tensor.Tensor) { tp.Grad(x, x) },
		"variable 2, of shape [2]":      func(tp *autograd.Tape, x *tensor.Tensor) { tp.Grad(tp.Sum(x), x, tp.Detach(x)) },
		"is nil":                        func(tp *autograd.Tape, x *tensor.Tensor) { tp.Grad(tp.Sum(x), nil) },
		"0 directions for 1":            func(tp *autograd.Tape, x *tensor.Tensor) { tp.JVP(x, tensors{x}, nil) },
		"a direction has shape []":      func(tp *autograd.Tape, x *tensor.Tensor) { tp.VJP(x, tp.Sum(x), x) },
		"above the limit":               func(tp *autograd.Tape, x *tensor.Tensor) { tp.Jacobian(tp.Expand(x, 1<<20, 2), x) },
		"an earlier Backward": func(tp *autograd.Tape, x *tensor.Tensor) {
			y := tp.Sum(tp.Exp(x))
			tp.Backward(y)
			tp.Grad(y, x)
		},
	} {
		coreRefused(t, coreTry(testdev.Shared(t), func(tp *autograd.Tape) { f(tp, watchedOf(tp, 1, 2)) }), tensor.ErrInvalid, want)
	}
	coreTrain(t, testdev.Shared(t), func(tp *autograd.Tape) {
		x := watchedOf(tp, 2)
		y := tp.Custom(cube, x)
		coreClose(t, "an unrecorded gradient", coreValues(tp.NoGrad(func() *tensor.Tensor { return tp.Grad(y, x)[0] })), []float64{12}, 1e-12)
	})
}

func TestCustomOperationWithSeveralResults(t *testing.T) {
	op := autograd.MultiOp{
		Name: "SinExp", Differentiable: true,
		Forward: func(tp *autograd.Tape, in tensors) (ys, saved tensors) {
			exp := tp.Exp(in[0])
			return tensors{tp.Sin(in[0]), tp.ArgMax(in[0], 0), exp}, tensors{in[0], exp}
		},
		Pullback: func(tp *autograd.Tape, dys, saved tensors) tensors {
			return tensors{tp.MulAdd(dys[0], tp.Cos(saved[0]), tp.Mul(dys[2], saved[1]))}
		},
	}
	for name, use := range map[string]func(*autograd.Tape, tensors) *tensor.Tensor{
		"both": func(tp *autograd.Tape, ys tensors) *tensor.Tensor { return tp.Mul(ys[0], ys[2]) },
		"one":  func(_ *autograd.Tape, ys tensors) *tensor.Tensor { return ys[2] },
	} {
		f := func(tp *autograd.Tape, in tensors) *tensor.Tensor { return use(tp, tp.MultiCustom(op, in[0])) }
		if err := autograd.CheckGrad(t.Context(), testdev.Shared(t), f, tensors{doubleRandom(1, 5)}, autograd.WithOrder(3)); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestMaxPoolIndicesPointAtTheMaxima(t *testing.T) {
	type s = []int
	coreTrain(t, testdev.Shared(t), func(tp *autograd.Tape) {
		for _, cfg := range []ops.PoolConfig{
			{Size: s{2}}, {Size: s{3, 2}, Stride: s{2, 1}, Padding: s{1}, Dilation: s{1, 2}, Ceil: true}, {Output: s{3, 4}}, {Output: s{5, 7}}, {Size: s{17}, Stride: s{1}},
		} {
			x := tp.Input(coreRandom(1, 2, 3, 18, 20))
			y, indices := tp.MaxPoolIndices(x, cfg)
			coreClose(t, fmt.Sprint(cfg), coreValues(tp.Gather(tp.Flatten(x, 2), 2, tp.Flatten(indices, 2))), coreValues(y), 0)
		}
		y, indices := tp.MaxPoolIndices(tp.Input(tensor.FromSlice([]float32{1, 5, 2, 3}, 1, 1, 4)), ops.PoolConfig{Size: s{2}, Stride: s{1}})
		coreClose(t, "unpooled", coreValues(tp.MaxUnpool(y, indices, 4)), []float64{0, 5, 0, 3}, 0)
	})
}
