package cudnn

import (
	"math"
	"slices"
	"testing"

	"github.com/spoolml/spool/internal/cuda/diskcache"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

// A toyStep has a call of each kind that is planned, and one that is only compiled.
type toyStep struct {
	stem, depthwise *kernel.Conv
	norm            *kernel.BatchNorm
	product         *kernel.MatMul
	tanh            *kernel.Map
}

func newToyStep(b *bench) toyStep {
	x := b.random(tensor.Float32, layout.RowMajor, 1, 96, 96)
	return toyStep{
		convCases[1].operands(tensor.BFloat16, b.random), convCases[6].operands(tensor.BFloat16, b.random),
		normCase{dtype: tensor.BFloat16, order: nhwc, shape: []int{8, 64, 9, 9}, act: plainReLU}.forward(b),
		&kernel.MatMul{Out: b.like(x), A: x, B: x}, &kernel.Map{Op: kernel.Tanh, Out: b.like(x), A: x},
	}
}

func (s toyStep) calls(stand func(*tensor.Tensor) *tensor.Tensor) []func(kernel.Backend) {
	return []func(kernel.Backend){
		func(b kernel.Backend) { b.Conv(recast(s.stem, stand).(*kernel.Conv)) },
		func(b kernel.Backend) { b.Conv(recast(s.depthwise, stand).(*kernel.Conv)) },
		func(b kernel.Backend) { b.BatchNorm(recast(s.norm, stand).(*kernel.BatchNorm)) },
		func(b kernel.Backend) { b.MatMul(recast(s.product, stand).(*kernel.MatMul)) },
		func(b kernel.Backend) { b.Map(recast(s.tanh, stand).(*kernel.Map)) },
	}
}

func (s toyStep) run(on kernel.Backend) {
	for _, call := range s.calls(func(x *tensor.Tensor) *tensor.Tensor { return x }) {
		call(on)
	}
}

func (s toyStep) results() results {
	return results{
		"stem": s.stem.Y, "depthwise": s.depthwise.Y, "norm": s.norm.Y, "running mean": s.norm.RunningMean,
		"count": s.norm.Count, "product": s.product.Out, "tanh": s.tanh.Out,
	}
}

func TestPlan(t *testing.T) {
	cache := diskcache.Cache(t.TempDir())
	for _, c := range []struct {
		name  string
		opts  []Option
		times bool
	}{{"cold", nil, true}, {"remembered", nil, false}, {"deterministic", []Option{WithDeterminism()}, false}} {
		dev := openGPU(t, c.opts...)
		dev.b.winners = cache
		agree(t, dev, c.name, func(b *bench) results {
			step := newToyStep(b)
			planner, ok := b.Backend.(kernel.Planner)
			if !ok {
				step.run(b)
				return step.results()
			}
			var planned kernel.Backend
			counts := countCalls(func() { planned = planner.Plan(step.calls(ghostOf)) })
			if timed := counts["cuEventElapsedTime_v2"]; (timed > 0) != c.times {
				t.Errorf("%s: there were %d timings", c.name, timed)
			}
			counts = countCalls(func() { step.run(planned) })
			for _, name := range []string{"cuModuleLoadData", "cublasLtMatmulDescCreate", "cuEventElapsedTime_v2"} {
				if counts[name] > 0 {
					t.Errorf("%s: the planned step called %s", c.name, name)
				}
			}
			return step.results()
		})
	}
}

func TestPlannedStepReplaysItsBits(t *testing.T) {
	dev := openGPU(t)
	b := newBench(dev)
	defer b.release()
	step := newToyStep(b)
	planned := dev.b.Plan(step.calls(ghostOf))
	outputs := []*tensor.Tensor{step.stem.Y, step.depthwise.Y, step.norm.Y, step.product.Out}
	take := func() (all []byte) {
		for _, x := range outputs {
			all = append(all, tensor.ToBytes(x)...)
			b.Map(&kernel.Map{Op: kernel.Fill, Out: x})
		}
		return all
	}
	step.run(planned)
	first := take()
	dev.b.lock()
	dev.b.plans.clear() // the choices must outlast the plans
	dev.b.unlock()
	step.run(planned)
	if !slices.Equal(take(), first) {
		t.Error("the second run differs")
	}
	graph := planned.(kernel.Capturer).Capture(step.run)
	defer graph.Release()
	if graph.Launch(); !slices.Equal(take(), first) {
		t.Error("the replay differs")
	}
}

// The sizes take cuDNN's kernels that hold the tensor on the chip, and those that read it twice.
func TestStopgapOverwritesItsGradient(t *testing.T) {
	for _, order := range []layout.Order{nhwc, nchw} {
		for _, shape := range [][]int{{3, 5, 7, 7}, {16, 64, 14, 14}, {24, 32, 96, 96}} {
			// Few elements lie so near 0 that rounding could decide their side.
			c := normCase{dtype: tensor.BFloat16, order: order, shape: shape, act: plainReLU, second: shape[1] == 64, value: math.Round}
			if got := c.check(t, openGPU(t), 2e-4); got != [2]Engine{EngineClassic, EngineClassic} {
				t.Errorf("%v ran on %v", c, got)
			}
		}
	}
}

func TestEagerBatchNormWaitsForNoCompiler(t *testing.T) {
	for _, dtype := range []tensor.DType{tensor.Float32, tensor.BFloat16} {
		for _, c := range []normCase{{}, {act: plainReLU}, {act: plainReLU, residual: true}, {act: plainReLU, residual: true, second: true}, {residual: true}} {
			c.dtype, c.order, c.shape = dtype, nhwc, []int{6, 24, 13, 11}
			t.Run(c.String(), func(t *testing.T) {
				t.Parallel()
				dev := openGPU(t)
				for range stopgapCalls {
					if got := c.check(t, dev, 0); got != [2]Engine{EngineClassic, EngineClassic} {
						t.Errorf("%v ran at first on %v", c, got)
					}
				}
				dev.b.background.Wait()
				want := [2]Engine{EngineGraph, EngineGraph}
				if c.second {
					want[1] = EngineSpool
				} else if c.residual && !c.act.On() {
					want = [2]Engine{EngineSpool, EngineSpool}
				}
				if got := c.check(t, dev, 0); got != want {
					t.Errorf("%v ran later on %v, want %v", c, got, want)
				}
			})
		}
	}
}
