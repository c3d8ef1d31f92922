package tests_test

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/optim"
	"github.com/spoolml/spool/tensor"
)

// coreRecovers checks that a failed step leaks and changes nothing, and that the next works.
func coreRecovers(t *testing.T, fail func(r *coreRun, x, y *tensor.Tensor)) {
	t.Helper()
	r := coreStart(t, testdev.Open(t), 0)
	x, y := coreBatch(1, 8)
	expect.OK(t, r.step(x, y))
	live, weights := r.dev.Memory().Live, r.weights()
	fail(r, x, y)
	if now := r.dev.Memory().Live; now != live || !slices.Equal(r.weights(), weights) {
		t.Errorf("the failure changed the weights, or leaked %d bytes", now-live)
	}
	expect.OK(t, r.step(x, y))
	if now := r.weights(); slices.Equal(now, weights) || slices.ContainsFunc(now, math.IsNaN) {
		t.Error("the next step did not train")
	}
}

func TestWrongShape(t *testing.T) {
	coreRecovers(t, func(r *coreRun, x, y *tensor.Tensor) {
		coreRefused(t, r.step(coreRandom(1, 8, 2, 8, 8), y), tensor.ErrInvalid, "0 (Conv2d)", "[8 2 8 8]", "2 channels", "takes 3")
		coreRefused(t, r.step(coreRandom(1, 8, 3, 6, 6), y), tensor.ErrInvalid, "9 (Linear)", "72 features", "128")
		coreRefused(t, r.step(x, y.Slice(0, 0, 7, 1)), tensor.ErrInvalid, "CrossEntropy", "[7]", "[8]")
		coreRefused(t, r.step(tensor.Zeros(tensor.Uint8, 8, 3, 8, 8), y), tensor.ErrInvalid, "uint8", "float32")
		coreRefused(t, r.step(x, tensor.Zeros(tensor.Float32, 8)), tensor.ErrInvalid, "labels", "int64")
		coreRefused(t, r.step(nil, y), tensor.ErrInvalid, "nil")
	})
}

func TestLabelOutOfRange(t *testing.T) {
	coreRecovers(t, func(r *coreRun, x, _ *tensor.Tensor) {
		coreRefused(t, r.step(x, tensor.FromSlice([]int{0, 1, 2, 3, 4, 5, 0, 1})), tensor.ErrInvalid, "label 5", "0 to 4")
		coreRefused(t, r.step(x, tensor.FromSlice([]int{0, -1, 2, 3, 4, 0, 0, 1})), tensor.ErrInvalid, "label -1")
		// The host cannot see labels that a GPU made, so that error may wait for a read.
		err := autograd.Train(context.Background(), r.dev, func(tp *autograd.Tape) error {
			return r.opt.Step(tp.Backward(r.loss(tp, x, tp.Full(tensor.Int64, 77, 8))))
		})
		if err = errors.Join(err, r.dev.Synchronize()); !errors.Is(err, tensor.ErrInvalid) {
			t.Errorf("label 77 gave %v", err)
		}
	})
}

func TestWrongDevice(t *testing.T) {
	testdev.NeedGPU(t)
	coreRecovers(t, func(r *coreRun, x, _ *tensor.Tensor) {
		coreRefused(t, coreTry(r.dev, func(tp *autograd.Tape) { r.model.Forward(tp, x) }), tensor.ErrInvalid, "on host", "cuda:0", "Input")
		coreRefused(t, coreTry(r.dev, func(tp *autograd.Tape) { nn.NewLinear(8, 2).Forward(tp, tp.Input(x)) }), tensor.ErrInvalid, "nn.To")
		coreRefused(t, coreTry(tensor.Host(), func(tp *autograd.Tape) { r.model.Forward(tp, x) }), tensor.ErrInvalid, "on cuda:0")
	})
}

func TestUserPanicPassesThrough(t *testing.T) {
	coreRecovers(t, func(r *coreRun, x, y *tensor.Tensor) {
		defer func() {
			if got := recover(); got != "mine" {
				t.Errorf("recovered %v", got)
			}
		}()
		_ = coreTry(r.dev, func(tp *autograd.Tape) { r.loss(tp, x, y); panic("mine") })
	})
}

func TestCancellation(t *testing.T) {
	coreRecovers(t, func(r *coreRun, x, y *tensor.Tensor) {
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()
		for range 2 { // while running, then before starting
			err := autograd.Train(ctx, r.dev, func(tp *autograd.Tape) error {
				loss := r.loss(tp, x, y)
				cancel()
				return r.opt.Step(tp.Backward(loss))
			})
			if !errors.Is(err, context.Canceled) {
				t.Errorf("got %v", err)
			}
		}
	})
}

func TestEachAllocationMayFail(t *testing.T) {
	for _, precision := range []tensor.DType{tensor.Float32, tensor.Float16} {
		r := coreStart(t, testdev.Open(t), 0.25)
		x, y := coreBatch(1, 8)
		opts := []autograd.Option{autograd.WithPrecision(precision), autograd.WithLossScaler(autograd.NewLossScaler())}
		expect.OK(t, r.step(x, y, opts...))
		live := r.dev.Memory().Live
		for n := 0; ; n++ {
			weights := r.weights()
			stop := exec.Backend(r.dev).Allocator().FailAt(n)
			err := r.step(x, y, opts...)
			if !stop() {
				if expect.OK(t, err); n < 20 {
					t.Errorf("a step made only %d allocations", n)
				}
				break
			}
			coreRefused(t, err, tensor.ErrOutOfMemory)
			if now := r.dev.Memory().Live; now != live || !slices.Equal(r.weights(), weights) {
				t.Fatalf("%v, allocation %d: %v changed the weights, or leaked %d bytes", precision, n, err, now-live)
			}
			expect.OK(t, r.step(x, y, opts...))
		}
	}
}

func TestExhaustionIsRecoverable(t *testing.T) {
	coreRecovers(t, func(r *coreRun, x, y *tensor.Tensor) {
		huge := 1 << 30 // samples: more than any machine holds
		err := coreTry(r.dev, func(tp *autograd.Tape) {
			r.model.Forward(tp, tp.Expand(tp.Input(x.Slice(0, 0, 1, 1)), huge, 3, 8, 8))
		})
		coreRefused(t, err, tensor.ErrOutOfMemory, "bytes")
	})
}

func TestUseAfterClose(t *testing.T) {
	dev := testdev.Open(t)
	var kept *tensor.Tensor
	coreTrain(t, dev, func(tp *autograd.Tape) { kept = tp.Keep(tp.Ones(tensor.Float32, 4)) })
	expect.OK(t, dev.Close())
	coreRefused(t, coreTry(dev, func(*autograd.Tape) {}), tensor.ErrClosed)
	coreRefused(t, coreTry(tensor.Host(), func(*autograd.Tape) { coreValues(kept) }), tensor.ErrClosed)
	coreRefused(t, nn.To(nn.NewLinear(2, 2), dev), tensor.ErrClosed)
	kept.Release()
}

func TestNaNCheckNamesTheFirstOperation(t *testing.T) {
	dev := testdev.Shared(t)
	root := nn.Func(func(tp *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
		return tp.Layer("root", func() *tensor.Tensor { return tp.Exp(tp.Sqrt(x)) })
	})
	coreRefused(t, coreTry(dev, func(tp *autograd.Tape) {
		root.Forward(tp, tp.Input(tensor.FromSlice([]float32{1, -1})))
	}, autograd.WithNaNCheck()), autograd.ErrNaN, "root", "Sqrt")
	coreRefused(t, coreTry(dev, func(tp *autograd.Tape) {
		tp.Backward(tp.Sum(tp.Scale(root.Forward(tp, tp.Watch(tensor.FromSlice([]float32{1, 0}))), 0)))
	}, autograd.WithNaNCheck()), autograd.ErrNaN, "root", "backward")
}

func TestInferenceBesideTraining(t *testing.T) {
	dev := testdev.Open(t)
	served, trained, alone := coreStart(t, dev, 0.5), coreStart(t, dev, 0), coreStart(t, dev, 0)
	x, y := coreBatch(1, 8)
	expect.OK(t, served.step(x, y))
	want, state := coreInfer(t, dev, served.model, x), coreState(served.model)
	var wg sync.WaitGroup
	for range 32 {
		wg.Go(func() {
			for range 10 {
				err := autograd.Infer(context.Background(), dev, func(tp *autograd.Tape) error {
					coreClose(t, "scores", coreValues(served.model.Forward(tp, tp.Input(x))), want, 1e-6)
					return nil
				})
				if err != nil {
					t.Error(err)
				}
			}
		})
	}
	train := func(r *coreRun) {
		r.opt = optim.NewSGD(nn.Params(r.model), 0.01)
		for range 20 {
			expect.OK(t, r.step(x, y))
		}
	}
	train(trained)
	wg.Wait()
	train(alone)
	coreClose(t, "weights trained in company", trained.weights(), alone.weights(), 1e-5)
	coreClose(t, "the served model", coreState(served.model), state, 0)
}
