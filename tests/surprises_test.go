package tests_test

import (
	"context"
	"math"
	"runtime"
	"slices"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/checkpoint"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/ops/cpu"
	"github.com/spoolml/spool/ops/cudnn"
	"github.com/spoolml/spool/optim"
	"github.com/spoolml/spool/tensor"
)

func TestSettingsMayChangeAfterTheCall(t *testing.T) {
	dev := testdev.Shared(t)
	for name, op := range map[string]func(tp *autograd.Tape, x *tensor.Tensor, padding []int) *tensor.Tensor{
		"Conv": func(tp *autograd.Tape, x *tensor.Tensor, padding []int) *tensor.Tensor {
			return tp.Conv(x, tp.Input(coreRandom(2, 1, 1, 2)), nil, ops.ConvConfig{Stride: []int{3}, Padding: padding})
		},
		"MaxPool": func(tp *autograd.Tape, x *tensor.Tensor, padding []int) *tensor.Tensor {
			return tp.MaxPool(x, ops.PoolConfig{Size: []int{2}, Stride: []int{3}, Padding: padding})
		},
		"AvgPool": func(tp *autograd.Tape, x *tensor.Tensor, padding []int) *tensor.Tensor {
			return tp.AvgPool(x, ops.PoolConfig{Size: []int{2}, Stride: []int{3}, Padding: padding})
		},
	} {
		var grads [2][]float64
		for later := range grads {
			coreTrain(t, dev, func(tp *autograd.Tape) {
				x, padding := tp.Watch(coreRandom(1, 1, 1, 5)), []int{0}
				y := op(tp, x, padding)
				padding[0] = later
				grads[later] = coreValues(tp.Backward(tp.Sum(y)).Input(x))
			})
		}
		coreClose(t, name, grads[1], grads[0], 0)
	}

	steps := []int{5}
	schedule := optim.Milestones(0.1, steps...)
	if steps[0] = 0; schedule(1) != 1 {
		t.Errorf("the factor before the milestone is %g", schedule(1))
	}
}

func TestCustomPullbackRunsAtTheForwardsPrecision(t *testing.T) {
	product := autograd.Op{
		Name: "Product",
		Forward: func(tp *autograd.Tape, in []*tensor.Tensor) (*tensor.Tensor, []*tensor.Tensor) {
			return tp.MatMul(in[0], in[1]), in[1:]
		},
		Pullback: func(tp *autograd.Tape, dy *tensor.Tensor, saved []*tensor.Tensor) []*tensor.Tensor {
			return []*tensor.Tensor{tp.MatMul(dy, tp.Transpose(saved[0], 0, 1)), nil}
		},
	}
	coreTrain(t, testdev.Shared(t), func(tp *autograd.Tape) {
		x := tp.Watch(coreRandom(1, 1, 2))
		y := tp.Custom(product, x, tp.Input(tensor.FromSlice([]float32{1, 2, 3, 4}, 2, 2)))
		coreClose(t, "dx", coreValues(tp.Backward(tp.Sum(y)).Input(x)), []float64{3, 7}, 0)
	}, autograd.WithPrecision(tensor.BFloat16))
}

func TestNaNCheckLeaksNothing(t *testing.T) {
	dev := testdev.Open(t)
	for _, layer := range []nn.Module{nn.NewBatchNorm(2), nn.NewDropout(0.01)} {
		expect.OK(t, nn.To(layer, dev))
		forward := func(value float64) func(*autograd.Tape) {
			return func(tp *autograd.Tape) {
				layer.Forward(tp, tp.Add(tp.Watch(coreRandom(1, 64, 2)), tp.Full(tensor.Float32, value)))
			}
		}
		coreTrain(t, dev, forward(0))
		before := dev.Memory().Live
		_ = coreTry(dev, forward(math.Inf(1)), autograd.WithNaNCheck()) // Dropout may pass it
		if live := dev.Memory().Live; live != before {
			t.Errorf("%T: %d bytes are live, from %d", layer, live, before)
		}
	}
}

func TestEndedTapeTakesNoViews(t *testing.T) {
	dev := testdev.Shared(t)
	var ended *autograd.Tape
	coreTrain(t, dev, func(tp *autograd.Tape) { ended = tp })
	coreRefused(t, coreTry(dev, func(tp *autograd.Tape) { ended.Transpose(tp.Ones(tensor.Float32, 2, 2), 0, 1) }), tensor.ErrReleased, "ended")
}

func TestWalkPassesOverTrainingState(t *testing.T) {
	var m struct {
		Opt     *optim.Optimizer
		Average *optim.Average
		Sums    autograd.Accumulator
		Net     *nn.Linear
	}
	m.Net = nn.NewLinear(2, 2)
	params := nn.Params(&m)
	m.Opt, m.Average = optim.NewSGD(params, 1, optim.WithGroup(params)), optim.NewAverage(params)
	coreTrain(t, tensor.Host(), func(tp *autograd.Tape) { m.Sums.Add(tp.Backward(tp.Sum(tp.Param(m.Net.Bias)))) })
	defer m.Sums.Release()
	var names []string
	for name := range nn.StateDict(&m) {
		names = append(names, name)
	}
	if !slices.Equal(names, []string{"net.weight", "net.bias"}) {
		t.Errorf("the state is %q", names)
	}
}

func TestParametersOnACPUOutlastIt(t *testing.T) {
	dev, model := cpu.New(), nn.NewLinear(1, 1)
	coreTrain(t, dev, func(tp *autograd.Tape) { model.Bias.Replace(tp.Full(tensor.Float32, 3, 1)) })
	expect.OK(t, nn.To(model, tensor.Host()))
	expect.OK(t, dev.Close())
	coreClose(t, "y", coreInfer(t, tensor.Host(), model, tensor.Zeros(tensor.Float32, 1)), []float64{3}, 0)
}

func TestNilAndZeroValuesAreRefused(t *testing.T) {
	ctx, dev, x := context.Background(), tensor.Host(), coreRandom(1, 2, 2)
	model := nn.NewLinear(2, 2)
	params := nn.Params(model)
	onTape := func(f func(*autograd.Tape, *autograd.Grads) error) error {
		return autograd.Train(ctx, dev, func(tp *autograd.Tape) error { return f(tp, tp.Backward(tp.Sum(model.Forward(tp, x)))) })
	}
	step := func(opt *optim.Optimizer) error {
		return onTape(func(_ *autograd.Tape, g *autograd.Grads) error { return opt.Step(g) })
	}
	update := func(a *optim.Average) error {
		return onTape(func(tp *autograd.Tape, _ *autograd.Grads) error { return a.Update(tp) })
	}
	for name, f := range map[string]func() error{
		"Train":  func() error { return autograd.Train(ctx, dev, nil) },
		"option": func() error { return coreTry(dev, func(*autograd.Tape) {}, nil) },
		"loss option": func() error {
			return coreTry(dev, func(tp *autograd.Tape) { tp.BCEWithLogits(x, x, autograd.WithSum(), nil) })
		},
		"load option":        func() error { return new(checkpoint.File).Load(model, nil) },
		"save option":        func() error { _, err := checkpoint.NewFile(model, nil); return err },
		"check option":       func() error { return autograd.CheckGrad(ctx, dev, nil, nil, nil) },
		"GPU option":         func() error { _, err := cudnn.Open(0, nil); return err },
		"Run":                func() error { return ops.Run(ctx, dev, nil) },
		"Compile":            func() error { _, err := autograd.Compile(dev, nil).Run(ctx); return err },
		"Step":               func() error { return optim.NewSGD(params, 1).Step(nil) },
		"zero Grads":         func() error { return optim.NewSGD(params, 1).Step(new(autograd.Grads)) },
		"zero Optimizer":     func() error { return step(new(optim.Optimizer)) },
		"zero Param":         func() error { return step(optim.NewSGD([]*autograd.Param{{}}, 1)) },
		"Set":                func() error { return new(autograd.Param).Set(x) },
		"zero Average":       func() error { return update(new(optim.Average)) },
		"average of nothing": func() error { return update(optim.NewAverage([]*autograd.Param{nil})) },
		"Sequential": func() error {
			return coreTry(dev, func(tp *autograd.Tape) { (&nn.Sequential{Layers: []nn.Module{model, nil}}).Forward(tp, x) })
		},
		"Fold":          func() error { _, err := nn.Fold(ctx, dev, nil, x); return err },
		"EstimateStats": func() error { return nn.EstimateStats(ctx, dev, model, nil) },
	} {
		t.Run(name, func(t *testing.T) {
			defer func() {
				if failure := recover(); failure != nil {
					t.Error(failure)
				}
			}()
			coreRefused(t, f(), tensor.ErrInvalid)
		})
	}
}

// A wired model is layers, and a function that uses them.
type wired struct {
	Layers []nn.Module
	nn.Func
}

func TestFoldLeavesWhatItCannotSeeAlone(t *testing.T) {
	ctx, dev, x := context.Background(), testdev.Shared(t), coreRandom(1, 3, 2)
	for name, wire := range map[string]func(a, b *nn.Linear, bn *nn.BatchNorm) nn.Func{
		"a weight tied to an idle layer": func(a, b *nn.Linear, bn *nn.BatchNorm) nn.Func {
			b.Weight = a.Weight
			return nn.NewSequential(a, bn).Forward
		},
		"a weight used outside its layer": func(a, _ *nn.Linear, bn *nn.BatchNorm) nn.Func {
			return func(tp *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
				return bn.Forward(tp, tp.Linear(x, tp.Param(a.Weight), nil))
			}
		},
	} {
		a, b, bn := nn.NewLinear(2, 2, nn.WithoutBias()), nn.NewLinear(2, 2, nn.WithoutBias()), nn.NewBatchNorm(2)
		nn.Constant(bn.Weight, 2)
		nn.Constant(bn.Bias, 1)
		model := &wired{[]nn.Module{a, b, bn}, wire(a, b, bn)}
		expect.OK(t, nn.To(model, dev))
		want := append(coreInfer(t, dev, model, x), coreInfer(t, dev, b, x)...)
		_, err := nn.Fold(ctx, dev, model, x)
		expect.OK(t, err)
		coreClose(t, name, append(coreInfer(t, dev, model, x), coreInfer(t, dev, b, x)...), want, 1e-5)
	}
}

func TestFoldedBackbone(t *testing.T) {
	dev, x := testdev.Shared(t), coreRandom(1, 2, 1, 6)
	conv, bn := nn.NewConv1d(1, 2, 2, nn.WithoutBias(), nn.WithSamePadding()), nn.NewBatchNorm(2)
	backbone := nn.NewSequential(conv, bn, nn.NewReLU())
	nn.Init(backbone, 1)
	expect.OK(t, nn.To(backbone, dev))
	nn.Freeze(backbone)
	want := coreInfer(t, dev, backbone, x)
	if n, err := nn.Fold(context.Background(), dev, backbone, x); n != 1 || err != nil {
		t.Fatal(n, err)
	}
	coreClose(t, "y", coreInfer(t, dev, backbone, x), want, 1e-5)
	if conv.Bias.Trainable() {
		t.Error("the frozen layer's new bias learns")
	}
	// The ReLU is in the convolution now, so nothing can come before it.
	coreRefused(t, coreTry(dev, func(tp *autograd.Tape) { bn.Forward(tp, conv.Forward(tp, tp.Input(x))) }), tensor.ErrInvalid, "folded")
}

func TestWhatWouldBeAWrongValueIsAnError(t *testing.T) {
	dev := testdev.Shared(t)
	for word, f := range map[string]func(tp *autograd.Tape, x *tensor.Tensor){
		"subtracted": func(tp *autograd.Tape, x *tensor.Tensor) { tp.Sub(tp.Less(x, x), tp.Equal(x, x)) },
		"hold 300":   func(tp *autograd.Tape, _ *tensor.Tensor) { tp.Full(tensor.Uint8, 300) },
		"hold 0.5":   func(tp *autograd.Tape, x *tensor.Tensor) { tp.Pad(tp.Cast(x, tensor.Int64), 0.5, 1, 1) },
		"result":     func(tp *autograd.Tape, x *tensor.Tensor) { ops.Copy(tp.Ops(), tp.Neg(x), x) },
		"view":       func(tp *autograd.Tape, x *tensor.Tensor) { ops.Copy(tp.Ops(), tp.Neg(x).Select(0, 0), tp.Sum(x)) },
	} {
		coreRefused(t, coreTry(dev, func(tp *autograd.Tape) { f(tp, tp.Watch(coreRandom(1, 2))) }), tensor.ErrInvalid, word)
	}

	zeros := tensor.Zeros(tensor.Float32)
	a, b := autograd.NewParam(zeros), autograd.NewParam(zeros)
	coreRefused(t, autograd.Train(context.Background(), tensor.Host(), func(tp *autograd.Tape) error {
		return optim.NewSGD([]*autograd.Param{a, b}, 1).Step(tp.Backward(tp.Sub(tp.Param(a), tp.Param(b))))
	}), tensor.ErrInvalid, "one tensor")
}

func TestNarrowTypesAtTheirLimits(t *testing.T) {
	coreTrain(t, testdev.Shared(t), func(tp *autograd.Tape) {
		coreClose(t, "clamped bools", coreValues(tp.Clamp(tp.Ones(tensor.Bool, 1), 2, 3)), []float64{2}, 0)
		x := tp.Watch(tp.Ones(tensor.Float16, 1<<16)) // more ties than float16 can count
		coreClose(t, "a tie's share", coreValues(tp.Backward(tp.Max(x)).Input(x))[:1], []float64{0x1p-16}, 0)
	})
}

func TestWatchedParameterHasBothGradients(t *testing.T) {
	dev := testdev.Shared(t)
	p := coreParam(t, dev, 1, 2)
	coreTrain(t, dev, func(tp *autograd.Tape) {
		w := tp.Watch(tp.Param(p))
		g := tp.Backward(tp.Sum(tp.Mul(w, tp.Param(p)))).Scale(10)
		coreClose(t, "the watched use", coreValues(g.Input(w)), []float64{1, 2}, 0)
		coreClose(t, "both uses", coreValues(g.Param(p)), []float64{20, 40}, 0)
	})
}

func TestHugeHostTensorIsAnError(t *testing.T) {
	if runtime.GOOS != "linux" && store.Afford(8<<40) == nil {
		t.Skip("this system promises any amount of memory")
	}
	for _, f := range []func(*autograd.Tape){
		func(*autograd.Tape) { tensor.Zeros(tensor.Float64, 1<<40) },
		func(*autograd.Tape) { tensor.ToSlice[float64](tensor.Scalar(1.0).Expand(1 << 40)) },
	} {
		coreRefused(t, coreTry(tensor.Host(), f), tensor.ErrOutOfMemory, "host")
	}
}

func TestEstimateStatsSurvivesAPanic(t *testing.T) {
	bn := nn.NewBatchNorm(2)
	nn.Constant(bn.RunningMean, 3)
	want := coreState(bn)
	defer func() {
		if recover() == nil {
			t.Error("the panic did not pass through")
		}
		coreClose(t, "the state", coreState(bn), want, 0)
	}()
	_ = nn.EstimateStats(context.Background(), tensor.Host(), bn, func(yield func(*tensor.Tensor, error) bool) {
		yield(coreRandom(1, 4, 2), nil)
		panic("a fault in the dataset")
	})
}
