package cudnn

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/spoolml/spool/internal/cuda/dl"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

// generator returns a random state whose offset is about to pass 32 bits.
func (b *bench) generator() *tensor.Tensor {
	return b.own(b.Upload(tensor.FromSlice([]int64{-0x123456789abc, 1<<32 - 100})))
}

func TestRandomAndOwnDropoutDrawTheCPUsStream(t *testing.T) {
	dev := openGPU(t, WithDeterminism())
	for _, dtype := range floatTypes {
		for _, n := range []int{1, 1003, 300_002} {
			agree(t, dev, fmt.Sprint(dtype, " ", n), func(b *bench) results {
				x := b.random(dtype, layout.RowMajor, n+1).Slice(0, n%2, n+n%2, 1)
				r := results{"state": b.generator(), "uniform": b.like(x), "normal": b.like(x), "y": b.like(x), "dx": b.like(x)}
				b.Random(&kernel.Random{Out: r["uniform"], State: r["state"], P: -1, Q: 2})
				reserve := b.own(b.Dropout(&kernel.Dropout{Y: r["y"], X: x, State: r["state"], P: 0.3}))
				b.Random(&kernel.Random{Out: r["normal"], State: r["state"], Normal: true, P: 1, Q: 3})
				b.DropoutGrad(&kernel.Dropout{Y: r["dx"], X: r["normal"], P: 0.3}, reserve)
				return r
			})
		}
	}
}

func TestDropout(t *testing.T) {
	const n = 40_000
	for _, engine := range []Engine{EngineAuto, EngineClassic} {
		for _, dtype := range floatTypes {
			t.Run(fmt.Sprint(dtype, " on engine ", engine), func(t *testing.T) {
				dev := openGPU(t, WithEngine(engine))
				b := newBench(dev)
				ones, state := b.full(dtype, 1, n), b.generator()
				y, dx := b.like(ones), b.like(ones)
				step := func(on kernel.Backend, state *tensor.Tensor, p float64) {
					reserve := on.Dropout(&kernel.Dropout{Y: y, X: ones, State: state, P: p})
					defer reserve.Release()
					on.DropoutGrad(&kernel.Dropout{Y: dx, X: ones, P: p}, reserve)
				}
				mask := func(p float64) []float64 {
					t.Helper()
					got, kept := tensor.ToSlice[float64](y), 0.0
					for _, v := range got {
						if v != 0 && v != 1/(1-p) {
							t.Fatalf("an output is %v at rate %v", v, p)
						}
						kept += v * (1 - p) / n
					}
					if math.Abs(kept-(1-p)) > 0.0125 { // five standard deviations
						t.Errorf("kept %v at rate %v", kept, p)
					}
					if !slices.Equal(got, tensor.ToSlice[float64](dx)) {
						t.Error("the gradient has another mask")
					}
					return got
				}

				calls := dl.Record(func() { step(b, state, 0.5) })
				if used := find(calls, "cudnnDropoutForward") != nil; dtype == tensor.Float32 && used == (engine == EngineAuto) {
					t.Errorf("went through cuDNN: %v", used)
				}
				masks := [][]float64{mask(0.5)}
				step(b, state, 0.75)
				mask(0.75)
				graph := b.Backend.(kernel.Capturer).Capture(func(c kernel.Backend) { step(c, state, 0.5) })
				for range 3 {
					graph.Launch()
					if next := mask(0.5); slices.ContainsFunc(masks, func(m []float64) bool { return slices.Equal(m, next) }) {
						t.Error("a replay repeats a mask")
					} else {
						masks = append(masks, next)
					}
				}
				graph.Release()
				if step(b, b.generator(), 0.5); !slices.Equal(mask(0.5), masks[0]) {
					t.Error("the same seed gives another mask")
				}
				if b.release(); dev.Memory().Live != 0 {
					t.Errorf("%d bytes are left", dev.Memory().Live)
				}
			})
		}
	}
}

// find returns the first recorded call of a function, or nil.
func find(calls []dl.Call, name string) *dl.Call {
	if i := slices.IndexFunc(calls, func(c dl.Call) bool { return c.Name == name }); i >= 0 {
		return &calls[i]
	}
	return nil
}
