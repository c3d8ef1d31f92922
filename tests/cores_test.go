package tests_test

import (
	"errors"
	"runtime"
	"strings"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/ops/cpu"
	"github.com/spoolml/spool/optim"
	"github.com/spoolml/spool/tensor"
)

// On many cores a compiled step works on weights' gradients beside the rest of the backward pass.
func TestCompiledStepsOnManyCores(t *testing.T) {
	if testdev.GPU() {
		t.Skip("it is about a CPU")
	}
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(6))
	t.Run("random steps", TestRandomStepsHaveTheSameBitsCompiled)
	t.Run("networks", TestNetworksHaveTheSameBitsCompiled)
	t.Run("failed allocations", TestCompiledStepSurvivesEachFailedAllocation)
	t.Run("a failure beside other kernels", func(t *testing.T) { testFailureAside(t, 4, "2 (Conv2d) backward") })
	t.Run("a failure before a write in place", func(t *testing.T) { testFailureAside(t, 3, "0 (Conv2d) backward") })
	t.Run("failed allocations of gradients that are returned", testReturnedGradientsFail)
}

// A faultyCPU cannot compute the gradient of a filter with so many input channels.
type faultyCPU struct {
	kernel.Backend
	channels int
}

func (b faultyCPU) ConvWeightGrad(c *kernel.Conv) string {
	if c.W.Dim(1) == b.channels {
		kernel.Fail(tensor.ErrOutOfMemory)
	}
	return b.Backend.ConvWeightGrad(c)
}

func testFailureAside(t *testing.T, channels int, layer string) {
	type methods struct{ tensor.Device }
	host := cpu.New()
	dev := &struct {
		store.Seal
		methods
	}{store.NewSeal(kernel.Backend(faultyCPU{exec.Backend(host), channels})), methods{host}}

	model := nn.NewSequential(nn.NewConv2d(3, 4, 3), nn.NewReLU(), nn.NewConv2d(4, 5, 3))
	nn.Init(model, 1)
	before, opt := coreState(model), optim.NewSGD(nn.Params(model), 0.1)
	total := autograd.NewBuffer(tensor.Zeros(tensor.Float32, 1))
	var listing strings.Builder
	step := autograd.Compile(dev, func(tp *autograd.Tape, in tensors) (tensors, error) {
		x := tp.Watch(in[0])
		grads := tp.Backward(tp.Sum(model.Forward(tp, x)))
		ops.Copy(tp.Ops(), tp.Param(total), tp.Shift(tp.Param(total), 1))
		return tensors{grads.Input(x)}, opt.Step(grads)
	}, autograd.WithListing(&listing))
	_, err := step.Run(t.Context(), coreRandom(1, 2, 3, 9, 9))
	step.Release()

	expect.Error(t, err, layer)
	coreClose(t, "a later write", coreValues(total.Value()), []float64{0}, 0)
	coreClose(t, "the weights", coreState(model), before, 0)
	if !strings.Contains(listing.String(), "2 (Conv2d) backward; aside") || opt.Steps() != 0 {
		t.Errorf("%d steps were counted, or nothing was set aside", opt.Steps())
	}
	if opt.Release(); host.Memory().Live != 0 {
		t.Errorf("%d bytes are left", host.Memory().Live)
	}
}

func testReturnedGradientsFail(t *testing.T) {
	dev := cpu.New()
	model := nn.NewSequential(nn.NewConv2d(3, 6, 3), nn.NewBatchNorm(6), nn.NewConv2d(6, 6, 3), nn.NewConv2d(6, 2, 1))
	nn.Init(model, 1)
	blamed := map[string]bool{}
	for n, fired := 0, true; fired; n++ {
		step := autograd.Compile(dev, func(tp *autograd.Tape, in tensors) (all tensors, _ error) {
			grads := tp.Backward(tp.Sum(model.Forward(tp, in[0])))
			for _, p := range nn.Params(model) {
				all = append(all, grads.Param(p))
			}
			return all, nil
		})
		stop := exec.Backend(dev).Allocator().FailAt(n)
		_, err := step.Run(t.Context(), coreRandom(1, 2, 3, 9, 9))
		if fired = stop(); fired {
			coreRefused(t, err, tensor.ErrOutOfMemory)
			failure, _ := errors.AsType[*tensor.Error](err)
			blamed[failure.Layer+" "+failure.Op] = true
		}
		if step.Release(); dev.Memory().Live != 0 {
			t.Fatalf("allocation %d leaks %d bytes", n, dev.Memory().Live)
		}
	}
	if !blamed["2 (Conv2d) backward ConvBackwardWeight"] || !blamed["2 (Conv2d) backward ConvBackwardBias"] {
		t.Errorf("the failures were those of %v", blamed)
	}
}
