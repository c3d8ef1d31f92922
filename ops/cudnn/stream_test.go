package cudnn

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/spoolml/spool/internal/cuda/driver"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

func TestUploadsKeepTheirOrderAndBytes(t *testing.T) {
	dev := openGPU(t)
	rng := rand.NewChaCha8([32]byte{})
	// With the stream held back, each upload gets the block that the last one's copy still has to read.
	launch(dev.b, dev.b.function(program{file: "delay.cu", entry: "delay"}), driver.Config{}, new(int64(300_000_000)))
	var want [][]byte
	var kept []*tensor.Tensor
	counts := countCalls(func() {
		for _, size := range []int{1, smallUpload, smallUpload + 1, stageSize, 3*stageSize + 5, 3*stageSize + 5, 7, 1 << 20, 1 << 20} {
			data := make([]byte, size)
			_, _ = rng.Read(data)
			want = append(want, slices.Clone(data))
			x := dev.b.Upload(tensor.Wrap(data))
			clear(data)
			kept = append(kept, kernel.New(dev.b.alloc, tensor.Uint8, layout.RowMajor, size))
			dev.b.copyBytes(kernel.Addr(kept[len(kept)-1]), kernel.Addr(x), size)
			x.Release()
		}
	})
	if counts["cuStreamSynchronize"]+counts["cuEventSynchronize"] > 0 || counts["cuStreamWaitEvent"] == 0 {
		t.Errorf("the uploads waited, or did not use their own stream: %v", counts)
	}
	for i, x := range kept {
		if !bytes.Equal(tensor.ToBytes(x), want[i]) {
			t.Errorf("upload %d, of %d bytes, arrived changed", i, len(want[i]))
		}
	}
	stages := len(dev.b.uploads.full)
	for range 50 {
		dev.b.Upload(tensor.Zeros(tensor.Uint8, stageSize)).Release()
		expect.OK(t, dev.Synchronize())
	}
	if now := len(dev.b.uploads.full); now > stages {
		t.Errorf("there are %d stages, from %d", now, stages)
	}
}

func TestCaptureReplays(t *testing.T) {
	dev := openGPU(t)
	b := newBench(dev)
	defer b.release()
	conv := convCases[1].operands(tensor.BFloat16, b.random)
	total, square := b.full(tensor.Float32, 0, 1, 2, 2), b.full(tensor.Float32, 0, 1, 2, 2)
	step := func(on kernel.Backend) {
		on.Conv(conv)
		x := on.Upload(tensor.FromSlice([]float32{1, 2, 3, 4}, 1, 2, 2))
		defer x.Release()
		on.Map(&kernel.Map{Op: kernel.Affine, Out: x, A: x, P: 2})
		on.Map(&kernel.Map{Op: kernel.Add, Out: total, A: total, B: x})
		on.MatMul(&kernel.MatMul{Out: square, A: total, B: total})
	}
	step(dev.b)
	eager, live := tensor.ToSlice[float32](conv.Y), dev.Memory().Live
	graph := dev.b.Capture(func(on kernel.Backend) {
		step(on)
		x := on.Upload(tensor.Scalar(1.0))
		defer x.Release()
		wantError(t, attempt(func() { tensor.Item[float64](x) }), tensor.ErrInvalid, "being captured")
		// The device's own stream carries on.
		agree(t, dev, "during the capture", convCases[0].scenario(tensor.Float32))
	})
	b.Map(&kernel.Map{Op: kernel.Fill, Out: conv.Y})
	dev.b.lock()
	dev.b.plans.clear() // the graph must keep what it needs
	dev.b.unlock()
	graph.Launch()
	graph.Launch()
	if got, want := tensor.ToSlice[float32](square), []float32{36 * 7, 36 * 10, 36 * 15, 36 * 22}; !slices.Equal(got, want) {
		t.Errorf("after one step and two replays: %v, want %v", got, want)
	}
	if !slices.Equal(tensor.ToSlice[float32](conv.Y), eager) {
		t.Error("the replayed convolution differs")
	}
	graph.Release()
	graph.Release()
	wantError(t, attempt(graph.Launch), tensor.ErrInvalid, "after its release")

	wantError(t, attempt(func() {
		dev.b.Capture(func(on kernel.Backend) {
			step(on)
			kernel.Failf("cut short")
		})
	}), tensor.ErrInvalid, "cut short")
	if now := dev.Memory().Live; now != live {
		t.Errorf("%d bytes are live, from %d", now, live)
	}
	agree(t, dev, "after a failed capture", convCases[0].scenario(tensor.Float32))
}

func TestForkedCapturesBesideEagerCalls(t *testing.T) {
	dev := openGPU(t)
	var wg sync.WaitGroup
	for range 4 {
		b := newBench(dev)
		defer b.release()
		eager, beside := convCases[0].operands(tensor.Float32, b.random), b.random(tensor.Float32, nhwc, convCases[0].w...)
		dw, doubled := *eager, b.like(beside)
		dw.W = beside
		b.ConvWeightGrad(&dw)
		want := tensor.ToSlice[float64](beside)
		for i := range want {
			want[i] *= 2
		}
		dx := &kernel.Conv{X: b.like(eager.X), W: eager.W, Y: eager.Y, Window: eager.Window, Groups: 1}
		wg.Go(func() {
			for round := range 40 {
				err := attempt(func() {
					b.ConvInputGrad(dx)
					graph := dev.b.Capture(func(on kernel.Backend) {
						on.Map(&kernel.Map{Op: kernel.Fill, Out: beside})
						on.(kernel.Forker).Fork().ConvWeightGrad(&dw)
						if on.ConvInputGrad(dx); round%8 == 3 {
							kernel.Failf("cut short")
						}
						on.(kernel.Forker).Join()
						on.Map(&kernel.Map{Op: kernel.Affine, Out: doubled, A: beside, P: 2})
					})
					defer graph.Release()
					graph.Launch()
					compare(t, "after the join", tensor.ToSlice[float64](doubled), want, tolerance(tensor.Float32))
				})
				if (err != nil) != (round%8 == 3) {
					t.Errorf("round %d: %v", round, err)
				}
			}
		})
	}
	wg.Wait()
}

func TestConcurrentUse(t *testing.T) {
	dev := openGPU(t)
	run := func() []float64 {
		b := newBench(dev)
		defer b.release()
		y := convCases[0].scenario(tensor.Float16)(b)["y"]
		out := matMulScenario(tensor.Float32, 1, 64, 64, 512, false, true, true)(b)["out"]
		return append(tensor.ToSlice[float64](y), tensor.ToSlice[float64](out)...)
	}
	want := run()
	var wg sync.WaitGroup
	for range 32 {
		wg.Go(func() {
			for range 10 {
				if !slices.Equal(run(), want) {
					t.Error("a result changed under concurrent use")
				}
			}
		})
	}
	wg.Wait()
}

func TestEverChangingShapes(t *testing.T) {
	dev := openGPU(t)
	b := newBench(dev)
	const most = maxPlans + 100
	x, w, out := b.full(tensor.Float32, 1, 1, most, 4), b.full(tensor.Float32, 2, 1, 4, 4), b.full(tensor.Float32, 0, 1, most, 4)
	counts := countCalls(func() {
		for n := 1; n <= most; n++ {
			b.MatMul(&kernel.MatMul{Out: out.Slice(1, 0, n, 1), A: x.Slice(1, 0, n, 1), B: w})
		}
	})
	if held := counts["cublasLtMatmulDescCreate"] - counts["cublasLtMatmulDescDestroy"]; held > maxPlans || held != len(dev.b.plans.byKey) {
		t.Errorf("%d plans are held, and %d cached", held, len(dev.b.plans.byKey))
	}
	if got := tensor.ToSlice[float32](out); slices.Min(got) != 8 || slices.Max(got) != 8 {
		t.Errorf("the products are from %v to %v, want 8", slices.Min(got), slices.Max(got))
	}
}

type countedPlan struct{ destroyed *int }

func (p countedPlan) destroy() { *p.destroyed++ }

func TestPlanCacheDropsTheOldest(t *testing.T) {
	b := openGPU(t).b
	built, destroyed := 0, 0
	get := func(key int) {
		planFor(b, key, func() countedPlan {
			built++
			return countedPlan{&destroyed}
		})
	}
	for _, key := range []int{0, 1, 2, 0} {
		get(key)
	}
	b.plans.dropOldest()
	get(0)
	get(2)
	if built != 3 || destroyed != 1 {
		t.Errorf("built %d and destroyed %d, want 3 and 1", built, destroyed)
	}
	if n := testing.AllocsPerRun(10, func() { get(0) }); n != 0 {
		t.Errorf("a cached plan costs %v allocations", n)
	}
}
