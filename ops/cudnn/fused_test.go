package cudnn

import (
	"fmt"
	"os"
	"testing"

	"github.com/spoolml/spool/internal/cuda/driver"
	"github.com/spoolml/spool/internal/cuda/nvrtc"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/teststep"
	"github.com/spoolml/spool/ops/cpu"
)

// This needs NVRTC, but no card.
func TestFusedKernelsOfRandomStepsCompile(t *testing.T) {
	if err := nvrtc.Library.Load(); err != nil {
		if os.Getenv("SPOOL_CUDA_INCLUDE") == "" {
			t.Skip(err)
		}
		t.Fatal(err)
	}
	seeds := uint64(24)
	if testing.Short() {
		seeds = 2
	}
	seen := map[program]bool{}
	for seed := range seeds {
		claimed, step := fusion, func() *teststep.Step { return teststep.Any(seed) }
		switch seed % 3 {
		case 0:
			claimed = exactFusion
		case 1:
			step = func() *teststep.Step { return teststep.Smooth(seed, floatTypes[seed/3%4]) }
		}
		dev := teststep.Fusing(cpu.New(), claimed, func(k *kernel.Fused) {
			p := writeFused(newFusedLaunch(k, &driver.Device{Multiprocessors: 1, L2Size: int(seed%2) << 20})).program
			if seen[p] {
				return
			}
			seen[p] = true
			arch := []int{90, 75, 86, 80}[len(seen)%4]
			t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
				t.Parallel()
				if binary, err := nvrtc.Compile(p.source(arch)); err != nil {
					t.Errorf("%v\n%s", err, p.text)
				} else if binary.Log != "" {
					t.Errorf("%s\n%s", binary.Log, p.text)
				}
			})
		})
		if err := teststep.Run(dev, step()); err != nil {
			t.Error(err)
		}
	}
}

// With no L2 to speak of, small tensors take the accesses of those that stream through it.
func TestStreamingKernelsHaveTheSameBits(t *testing.T) {
	dev := openGPU(t, WithDeterminism())
	info := *dev.b.info
	info.L2Size, dev.b.info = 0, &info
	for seed := range uint64(16) {
		if err := teststep.Compare(dev, func() *teststep.Step { return teststep.Any(seed) }, 0); err != nil {
			t.Errorf("seed %d: %v", seed, err)
		}
	}
}
