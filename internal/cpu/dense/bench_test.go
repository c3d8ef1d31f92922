package dense

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"
	"unsafe"

	"github.com/spoolml/spool/internal/cpu/parallel"
)

// recycled returns a Memory that, like the device's, reuses its blocks.
func recycled() Memory {
	idle := map[int][][]float64{}
	var mu sync.Mutex
	return func(bytes int, _ bool) (unsafe.Pointer, func()) {
		mu.Lock()
		defer mu.Unlock()
		if len(idle[bytes]) == 0 {
			idle[bytes] = append(idle[bytes], aligned[float64](ceilDiv(bytes, 8)))
		}
		block := idle[bytes][0]
		idle[bytes] = idle[bytes][1:]
		return unsafe.Pointer(&block[0]), func() {
			mu.Lock()
			defer mu.Unlock()
			idle[bytes] = append(idle[bytes], block)
		}
	}
}

// peak measures the float32 GFLOP/s of multiply-adds alone, on all cores.
func peak(k *kernels[float32]) (best float64) {
	const rounds = 1 << 18
	tasks := 16 * parallel.Workers()
	for range 20 {
		start := time.Now()
		parallel.Do(tasks, parallel.Workers(), func(_, _ int) { k.peak(rounds) })
		best = max(best, float64(tasks)*rounds*12*2*float64(k.lanes)/float64(time.Since(start)))
	}
	return best
}

// measure reports the rate of the fastest call, as peak does.
func measure(b *testing.B, multiplyAdds float64, call func()) (gflops float64) {
	call()
	for b.Loop() {
		start := time.Now()
		call()
		gflops = max(gflops, 2*multiplyAdds/float64(time.Since(start)))
	}
	b.ReportMetric(gflops, "best-GFLOP/s")
	return gflops
}

func benchmarkMatMul[T Float](b *testing.B, m, n, k int, turnA, turnB bool) {
	t, mem := &trial{rng: rand.New(rand.NewPCG(1, 1))}, recycled()
	p := MatMul[T]{
		Batch: 1, M: m, N: n, K: k, C: blank[T](t, m*n),
		A: randomOperand[T](t, operandLayout{transposed: turnA}, 1, m, k),
		B: randomOperand[T](t, operandLayout{transposed: turnB}, 1, k, n),
	}
	work := float64(m) * float64(n) * float64(k)
	measure(b, work, func() { p.Run(mem) })
	if single := activeKernels[float32](); single.peak != nil {
		limit, mean := peak(single)*4/float64(sizeOf[T]()), 2*work*float64(b.N)/float64(b.Elapsed())
		b.ReportMetric(limit, "peak-GFLOP/s")
		b.ReportMetric(100*mean/limit, "mean-%-of-peak")
	}
}

func BenchmarkMatMul(b *testing.B) {
	b.Run("2048", func(b *testing.B) { benchmarkMatMul[float32](b, 2048, 2048, 2048, false, false) })
	b.Run("2048-transposed", func(b *testing.B) { benchmarkMatMul[float32](b, 2048, 2048, 2048, true, true) })
	b.Run("1024-float64", func(b *testing.B) { benchmarkMatMul[float64](b, 1024, 1024, 1024, false, false) })
	b.Run("linear", func(b *testing.B) { benchmarkMatMul[float32](b, 128, 128, 3136, false, true) })
	b.Run("32", func(b *testing.B) { benchmarkMatMul[float32](b, 32, 32, 32, false, false) })
}

func typicalLayers() []convCase {
	return []convCase{
		square(128, 1, 32, 28, 3, 1), square(128, 32, 64, 14, 3, 1),
		square(32, 64, 64, 32, 3, 1), square(32, 128, 128, 16, 3, 1), square(32, 256, 256, 8, 3, 1), square(32, 512, 512, 4, 3, 1),
		square(32, 64, 128, 32, 3, 2), square(32, 256, 512, 8, 3, 2),
		square(8, 3, 64, 224, 7, 2), square(8, 64, 256, 56, 1, 1), square(8, 256, 64, 56, 1, 1),
		square(8, 1024, 256, 14, 1, 1), square(8, 512, 2048, 7, 1, 1),
	}
}

func (s convCase) name() string {
	return fmt.Sprintf("k%ds%d-%dx%d-%dto%d", s.axes[2].Kernel, s.axes[2].Stride, s.batch, s.axes[2].Input, s.in, s.out)
}

// BenchmarkConv counts the operations of the direct algorithm, so Winograd's can exceed the peak.
func BenchmarkConv(b *testing.B) {
	depthwise := square(8, 144, 144, 56, 3, 1)
	depthwise.groups = 144
	for _, s := range append(typicalLayers(), depthwise) {
		c, mem := randomConv[float32](&trial{rng: rand.New(rand.NewPCG(1, 1))}, s), recycled()
		work := float64(c.output().pixels()) * float64(len(c.W))
		forward, input, weight := *c, *c, *c
		forward.Y, input.X, weight.W = aligned[float32](len(c.Y)), aligned[float32](len(c.X)), aligned[float32](len(c.W))
		b.Run(s.name()+"/y", func(b *testing.B) { measure(b, work, func() { forward.Forward(mem) }) })
		b.Run(s.name()+"/dx", func(b *testing.B) { measure(b, work, func() { input.InputGrad(mem) }) })
		b.Run(s.name()+"/dw", func(b *testing.B) { measure(b, work, func() { weight.WeightGrad(mem) }) })
	}
}
