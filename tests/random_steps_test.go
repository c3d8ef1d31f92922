package tests_test

import (
	"flag"
	"fmt"
	"math"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/internal/teststep"
	"github.com/spoolml/spool/ops/cpu"
	"github.com/spoolml/spool/ops/cudnn"
	"github.com/spoolml/spool/tensor"
)

var (
	randomSteps = flag.Uint64("steps", 200, "how many random steps each test compares")
	firstSeed   = flag.Uint64("seed", 0, "the first of their seeds")
)

func eachSeed(t *testing.T, compare func(seed uint64) error) {
	n := *randomSteps
	if testing.Short() {
		n /= 8
	}
	const lanes = 8 // a GPU's time goes to compiling
	for lane := range uint64(lanes) {
		t.Run(fmt.Sprint(lane), func(t *testing.T) {
			t.Parallel()
			for seed := *firstSeed + lane; seed < *firstSeed+n; seed += lanes {
				if err := compare(seed); err != nil {
					t.Errorf("seed %d: %v", seed, err)
				}
			}
		})
	}
}

func TestRandomStepsHaveTheSameBitsCompiled(t *testing.T) {
	dev := testdev.Open(t, cudnn.WithDeterminism())
	t.Cleanup(func() {
		if live := dev.Memory().Live; live != 0 {
			t.Errorf("%d bytes are left", live)
		}
	})
	eachSeed(t, func(seed uint64) error {
		opts := [][]autograd.Option{nil, {autograd.WithReplay()}, {autograd.WithReplay()}, {autograd.WithReplay(), autograd.WithoutFusion()}}
		return teststep.Compare(dev, func() *teststep.Step { return teststep.Any(seed) }, 0, opts[seed%4]...)
	})
}

// fusingDevice returns the GPU under test, or else a CPU that stands in with the same programs.
func fusingDevice(t *testing.T) tensor.Device {
	if testdev.GPU() {
		return testdev.Shared(t)
	}
	return teststep.Fusing(cpu.New(), kernel.Fusion{
		Folds: kernel.ManyFolds, LongestRow: 8192, Repeats: true, Batches: true, Curves: true, Bands: true, Remakes: 1, Forks: math.MaxInt,
	}, func(*kernel.Fused) {})
}

// Without determinism a GPU fuses sums too, in another order.
func TestRandomStepsAgreeWithSumsFused(t *testing.T) {
	dev := fusingDevice(t)
	eachSeed(t, func(seed uint64) error {
		dtype, tolerance := tensor.Float32, 1e-4
		if seed%4 == 3 {
			dtype = tensor.Float64 // the loss is float32 all the same
		}
		return teststep.Compare(dev, func() *teststep.Step { return teststep.Smooth(seed, dtype) }, tolerance, autograd.WithReplay())
	})
}
