package dense

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/spoolml/spool/internal/cpu/isa"
)

func needUnit(b *testing.B) *trial {
	if isa.ActiveUnit() == isa.NoUnit {
		b.Skip("there is neither AMX nor AVX-512 BF16")
	}
	return &trial{rng: rand.New(rand.NewPCG(1, 1))}
}

// BenchmarkBFloatKernels times each kernel on one core, within its caches, for a square of its work.
func BenchmarkBFloatKernels(b *testing.B) {
	const deep, across, stride = 16, 8, 8*side + line
	t, k := needUnit(b), activeSquareKernels()
	src, dst := narrowed(t, random[float32](t, across*deep*squareSize)), narrowed(t, random[float32](t, across*deep*squareSize))
	sums, rows, steps := random[float32](t, side*stride), Offsets(side, 17*side), straight(8*side, 1)
	pieces := steps.pieces(nil, 0, steps.len(), 0, squareSize)
	each := func(name string, squares int, call func()) {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				call()
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*squares), "ns/square")
		})
	}
	for _, s := range [][2]int{{1, 0}, {1, 1}, {1, 8}, {across, 2}, {across, deep}} {
		each(fmt.Sprintf("multiply-%dx%d", s[0], s[1]), max(s[0]*s[1], 1), func() { k.multiplySquares(sums, src, dst, side, s[0], s[1], stride, overwrite) })
	}
	each("copy", len(pieces), func() { k.copyRows(dst, src, rows, pieces) })
	each("pair", len(pieces), func() { k.pairRows(dst, src, rows, pieces) })
	each("turn", 8, func() { k.turnSquares(dst, 8, squareSize) })
	each("finish", across, func() { k.finishSums(dst, nil, sums, nil, nil, nil, rows, stride, across*side, 0) })
}

func BenchmarkBFloatMatMul(b *testing.B) {
	turned := operandLayout{transposed: true}
	for _, c := range []matMulCase{
		{m: 2048, n: 2048, k: 2048}, {m: 1576, n: 1536, k: 384, b: turned}, {m: 1536, n: 384, k: 1576, a: turned},
		{m: 128, n: 128, k: 3136, b: turned}, {m: 1, n: 2048, k: 2048, b: turned}, {m: 64, n: 64, k: 64},
	} {
		b.Run(fmt.Sprintf("%dx%dx%d", c.m, c.n, c.k), func(b *testing.B) {
			c.batch = 1
			t, mem := needUnit(b), recycled()
			m := narrowedMatMul(t, randomMatMul[float32](t, c))
			measure(b, float64(c.m)*float64(c.n)*float64(c.k), func() { m.Run(mem) })
		})
	}
}

func BenchmarkBFloatConv(b *testing.B) {
	t := needUnit(b)
	for _, s := range typicalLayers() {
		forward, input, weight := narrowedPasses(t, randomConv[float32](t, s))
		work, mem := float64(forward.output().pixels())*float64(len(forward.W)), recycled()
		b.Run(s.name()+"/y", func(b *testing.B) { measure(b, work, func() { forward.Forward(mem) }) })
		b.Run(s.name()+"/dx", func(b *testing.B) { measure(b, work, func() { input.InputGrad(mem) }) })
		b.Run(s.name()+"/dw", func(b *testing.B) { measure(b, work, func() { weight.WeightGrad(mem) }) })
	}
}
