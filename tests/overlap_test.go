package tests_test

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/goid"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/ops/cpu"
	"github.com/spoolml/spool/tensor"
)

// An interruption is a context that calls a function in the middle of the next
// operation, which asks it whether to stop.
type interruption struct {
	context.Context
	next atomic.Pointer[func()]
}

func (i *interruption) Err() error {
	if f := i.next.Swap(nil); f != nil {
		(*f)()
	}
	return nil
}

// elsewhere calls f on another goroutine, waits, and returns what it panicked with.
func elsewhere(f func()) (failure any) {
	var wg sync.WaitGroup
	wg.Go(func() {
		defer func() { failure = recover() }()
		f()
	})
	wg.Wait()
	return failure
}

func productOfOnes(t *testing.T, dev tensor.Device, w *tensor.Tensor) (y float64) {
	t.Helper()
	coreTrain(t, dev, func(tp *autograd.Tape) {
		y = coreValues(tp.MatMul(tp.Full(tensor.Float32, 1, 2, w.Dim(0)), tp.Input(w)))[0]
	})
	return y
}

func TestProductsFollowAWrappedSlice(t *testing.T) {
	values := make([]float32, 16*16)
	w := tensor.Wrap(values, 16, 16)
	for round := range 4 {
		values[0] = float32(round)
		if got := productOfOnes(t, testdev.Shared(t), w); got != float64(round) {
			t.Fatalf("round %d gives %v", round, got)
		}
	}
}

func TestProductsDuringAWriteLeaveNothingStale(t *testing.T) {
	dev, w := cpu.New(), tensor.Zeros(tensor.Float32, 16, 16)
	expect.OK(t, exec.Run(t.Context(), dev, func(c *exec.Context) error {
		o := c.Begin("Load", w)
		o.Writes(w)
		for range 3 {
			productOfOnes(t, dev, w)
		}
		o.Fill(w, 2)
		o.End()
		return nil
	}))
	if got := productOfOnes(t, dev, w); got != 32 {
		t.Errorf("got %v, want 32", got)
	}
}

func TestCompileInferHoldsTheWeightsOnce(t *testing.T) {
	if testdev.GPU() {
		t.Skip("only a CPU packs weights")
	}
	for name, c := range map[string]struct {
		model nn.Module
		x     *tensor.Tensor
	}{
		"one row":   {nn.NewLinear(1024, 1024), coreRandom(1, 1, 1024)},
		"rows":      {nn.NewLinear(1024, 1024), coreRandom(1, 24, 1024)},
		"pointwise": {nn.NewConv2d(1024, 1024, 1), coreRandom(1, 1, 1024, 3, 3)},
		"winograd":  {nn.NewConv2d(336, 336, 3), coreRandom(1, 1, 336, 10, 10)},
		"recurrent": {nn.NewLSTM(8, 512), coreRandom(1, 1, 3, 8)},
	} {
		dev := testdev.Open(t)
		expect.OK(t, nn.To(c.model, dev))
		step := autograd.CompileInfer(dev, func(tp *autograd.Tape, in tensors) (tensors, error) { return tensors{c.model.Forward(tp, in[0])}, nil })
		defer step.Release()
		run := func() { expect.Must(step.Run(t.Context(), c.x))[0].Release() }
		run()
		once := reservedForTensors(dev)
		run()
		run()
		if grown := reservedForTensors(dev) - once; grown > 1<<20 {
			t.Errorf("%s: later passes kept %d more bytes, for weights of 4 MiB", name, grown)
		}
	}
}

// reservedForTensors leaves out the cores' scratch memory, which depends on how many happened to join in.
func reservedForTensors(dev tensor.Device) int64 {
	return dev.Memory().Reserved - exec.Backend(dev).Allocator().Hoarded()
}

func TestAReplacedFilterLeavesNoPackedCopy(t *testing.T) {
	if testdev.GPU() {
		t.Skip("only a CPU packs weights")
	}
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1)) // more threads than cores also borrow scratch from the allocator
	dev, conv, x := testdev.Open(t), nn.NewConv2d(336, 336, 3), coreRandom(1, 1, 336, 10, 10)
	coreInfer(t, dev, conv, x)
	once := reservedForTensors(dev)
	if coreInfer(t, dev, conv, x); reservedForTensors(dev) < once+3<<20 {
		t.Fatal("the filter was not kept in packed form")
	}
	old := conv.Weight.Value().Retain()
	if conv.Weight.Replace(coreRandom(2, old.Shape()...)); reservedForTensors(dev) > once {
		t.Errorf("%d bytes more are held than at first", reservedForTensors(dev)-once)
	}
	old.Release()
}

func TestTrimGivesBackTheCacheAndPackedWeights(t *testing.T) {
	dev, model, x := testdev.Open(t), nn.NewConvTranspose1d(1024, 1024, 1), coreRandom(1, 2, 1024, 8)
	expect.OK(t, nn.To(model, dev))
	want := coreInfer(t, dev, model, x)
	once := dev.Memory()
	coreInfer(t, dev, model, x)
	if grown := dev.Memory().Reserved - once.Reserved; !testdev.GPU() && grown < 4<<20 {
		t.Errorf("a packed weight of 4 MiB counts as %d bytes", grown)
	}
	coreTrain(t, dev, func(tp *autograd.Tape) { tp.Zeros(tensor.Float32, 16<<20) })
	// A GPU's weights keep their segments.
	if dev.Trim(); dev.Memory().Reserved > once.Reserved || !testdev.GPU() && dev.Memory().Reserved != 0 {
		t.Errorf("%+v is left, and the first pass took %+v", dev.Memory(), once)
	}
	if got := coreInfer(t, dev, model, x); !slices.Equal(got, want) {
		t.Error("the result changed")
	}
}

func TestCloseDuringWorkFailsTheWork(t *testing.T) {
	dev, ctx := testdev.Open(t), &interruption{Context: t.Context()}
	err := autograd.Infer(ctx, dev, func(tp *autograd.Tape) error {
		x := tp.Full(tensor.Float32, 1, 64, 64)
		ctx.next.Store(new(func() {
			expect.OK(t, dev.Close())
			if dev.Memory().Live == 0 {
				t.Error("Close freed memory that an operation was using")
			}
		}))
		tp.MatMul(x, x)
		return nil
	})
	if !errors.Is(err, tensor.ErrClosed) || dev.Memory().Reserved != 0 {
		t.Errorf("got %v, and %+v is left", err, dev.Memory())
	}
}

func TestCloseAmongManyUsers(t *testing.T) {
	dev := testdev.Open(t)
	var kept *tensor.Tensor
	coreTrain(t, dev, func(tp *autograd.Tape) { kept = tp.Keep(tp.Full(tensor.Float32, 1, 256, 256)) })
	square := func(dev tensor.Device) func() error {
		return func() error {
			return ops.Run(t.Context(), dev, func(c *ops.Context) error {
				x := c.Input(kept)
				if y := coreValues(ops.MatMul(c, x, x)); slices.Min(y) != 256 {
					t.Errorf("the product holds %v", slices.Min(y))
				}
				return nil
			})
		}
	}
	var started, done sync.WaitGroup
	for _, use := range []func() error{square(dev), square(dev), square(cpu.New()), dev.Synchronize} {
		started.Add(1)
		done.Go(func() {
			err := use()
			for started.Done(); err == nil; {
				err = use()
			}
			if !errors.Is(err, tensor.ErrClosed) {
				t.Error(err)
			}
		})
	}
	started.Wait()
	expect.OK(t, dev.Close())
	if done.Wait(); dev.Memory().Reserved != 0 {
		t.Errorf("%+v is left", dev.Memory())
	}
}

func TestGoroutinesOverlappingOnATapeAreNamed(t *testing.T) {
	if elsewhereLooksTheSame() {
		t.Skip("this build cannot tell goroutines apart")
	}
	dev, w := testdev.Open(t), autograd.NewParam(coreRandom(1, 1))
	expect.OK(t, nn.To(w, dev))
	live := dev.Memory().Live
	for name, second := range map[string]func(tp *autograd.Tape, x *tensor.Tensor){
		"an operation": func(tp *autograd.Tape, x *tensor.Tensor) { tp.Add(x, x) },
		"a view":       func(tp *autograd.Tape, x *tensor.Tensor) { tp.Unsqueeze(x, 0) },
		"a parameter":  func(tp *autograd.Tape, _ *tensor.Tensor) { tp.Param(w) },
		"Backward":     func(tp *autograd.Tape, x *tensor.Tensor) { tp.Backward(x) },
	} {
		ctx := &interruption{Context: t.Context()}
		err := autograd.Train(ctx, dev, func(tp *autograd.Tape) error {
			x := tp.Param(w)
			ctx.next.Store(new(func() {
				if elsewhere(func() { second(tp, x) }) == nil {
					t.Errorf("%s went through", name)
				}
			}))
			tp.Exp(x)
			return nil
		})
		coreRefused(t, err, tensor.ErrInvalid, "two goroutines")
		if dev.Memory().Live != live {
			t.Errorf("%s leaves %+v", name, dev.Memory())
		}
	}

	// One goroutine's scope ends, and frees what the other made meanwhile.
	coreRefused(t, coreTry(dev, func(tp *autograd.Tape) {
		var y *tensor.Tensor
		tp.Scope(func() *tensor.Tensor {
			elsewhere(func() { y = tp.Zeros(tensor.Float32, 1) })
			return nil
		})
		tp.Exp(y)
	}), tensor.ErrInvalid, "several goroutines")
}

func elsewhereLooksTheSame() bool {
	var other uintptr
	elsewhere(func() { other = goid.Current() })
	return other == goid.Current()
}

func TestGoroutinesMayTakeTurnsWithATape(t *testing.T) {
	coreTrain(t, testdev.Shared(t), func(tp *autograd.Tape) {
		turn := func(f func()) {
			if failure := elsewhere(f); failure != nil {
				panic(failure)
			}
		}
		triple := func(tp *autograd.Tape, x *tensor.Tensor) (y *tensor.Tensor) {
			turn(func() { y = tp.Add(x, tp.Add(x, x)) })
			return y
		}
		x := tp.Watch(tensor.Scalar[float32](2))
		y := tp.Custom(autograd.Op{
			Forward: func(tp *autograd.Tape, in []*tensor.Tensor) (*tensor.Tensor, []*tensor.Tensor) {
				return triple(tp, in[0]), nil
			},
			Pullback: func(tp *autograd.Tape, dy *tensor.Tensor, _ []*tensor.Tensor) []*tensor.Tensor {
				return []*tensor.Tensor{triple(tp, dy)}
			},
		}, x)
		var g *autograd.Grads
		turn(func() { g = tp.Backward(triple(tp, y)) })
		coreClose(t, "the gradient", coreValues(g.Input(x)), []float64{9}, 0)
	})
}
