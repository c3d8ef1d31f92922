package tests_test

import (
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
	t.Run("a failure of what is set aside", testFailureAside)
}

// A faultyCPU cannot compute the gradient of a filter with five output channels.
type faultyCPU struct{ kernel.Backend }

func (b faultyCPU) ConvWeightGrad(c *kernel.Conv) string {
	if c.W.Dim(0) == 5 {
		kernel.Fail(tensor.ErrOutOfMemory)
	}
	return b.Backend.ConvWeightGrad(c)
}

func testFailureAside(t *testing.T) {
	type methods struct{ tensor.Device }
	host := cpu.New()
	dev := &struct {
		store.Seal
		methods
	}{store.NewSeal(kernel.Backend(faultyCPU{exec.Backend(host)})), methods{host}}

	model := nn.NewSequential(nn.NewConv2d(3, 4, 3), nn.NewReLU(), nn.NewConv2d(4, 4, 3), nn.NewReLU(), nn.NewConv2d(4, 5, 3))
	nn.Init(model, 1)
	before, opt := coreState(model), optim.NewSGD(nn.Params(model), 0.1)
	var listing strings.Builder
	step := autograd.Compile(dev, func(tp *autograd.Tape, in tensors) (tensors, error) {
		return nil, opt.Step(tp.Backward(tp.Sum(model.Forward(tp, in[0]))))
	}, autograd.WithListing(&listing))
	_, err := step.Run(t.Context(), coreRandom(1, 2, 3, 9, 9))
	step.Release()

	expect.Error(t, err, "4 (Conv2d) backward")
	coreClose(t, "the weights", coreState(model), before, 0)
	if !strings.Contains(listing.String(), "4 (Conv2d) backward; aside") || opt.Steps() != 0 {
		t.Errorf("after %d steps, the listing is:\n%s", opt.Steps(), &listing)
	}
	if opt.Release(); host.Memory().Live != 0 {
		t.Errorf("%d bytes are left", host.Memory().Live)
	}
}
