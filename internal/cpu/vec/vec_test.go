package vec

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/spoolml/spool/internal/cpu/isa"
	"github.com/spoolml/spool/internal/kernel"
)

// The same cases on every run, unless the command line has another seed.
func init() { _, _ = flag.Set("rapid.seed", "1"), flag.Set("rapid.nofailfile", "true") }

var (
	inf      = float32(math.Inf(1))
	specials = []float32{float32(math.NaN()), inf, -inf, 0, float32(math.Copysign(0, -1))}
)

// eachAssembly runs test for every set of assembly loops that this processor has.
func eachAssembly(t *testing.T, test func(*testing.T, *Kernels[float32])) {
	t.Helper()
	sets := isa.Available()[1:]
	if len(sets) == 0 {
		t.Skip("this build has no assembly for this processor")
	}
	for _, set := range sets {
		t.Run(set.String(), func(t *testing.T) { test(t, float32s[set]) })
	}
}

// An arena hands out the slices for one call. Each lies at a random offset
// between sentinels, and is compared afterwards together with them.
type arena struct {
	*rand.Rand
	wild     bool // whether values include NaN and the infinities
	contents []func() []float64
}

func lend[T float32 | float64 | uint16 | byte](a *arena, n int, value func() T) []T {
	before := 16 + a.IntN(16)
	all := make([]T, before+n+32)
	for i := range all {
		all[i] = 113
	}
	for i := range n {
		all[before+i] = value()
	}
	a.contents = append(a.contents, func() []float64 {
		wide := make([]float64, len(all))
		for i, v := range all {
			wide[i] = float64(v)
		}
		return wide
	})
	return all[before : before+n : before+n]
}

// float returns a small multiple of ¼, on which sums and products are exact in
// any order, fused or not.
func (a *arena) float() float32 {
	if a.wild && a.IntN(12) == 0 {
		return specials[a.IntN(len(specials))]
	}
	return float32(a.IntN(25)-12) / 4
}

func (a *arena) floats(n int) []float32 { return lend(a, n, a.float) }

func (a *arena) bytes(n, limit int) []byte {
	return lend(a, n, func() byte { return byte(a.IntN(limit)) })
}

// maybe returns floats or, half the time, nil.
func (a *arena) maybe(n int) []float32 {
	if a.IntN(2) == 0 {
		return nil
	}
	return a.floats(n)
}

func (a *arena) result(v float32) { a.floats(1)[0] = v }

func (a *arena) rectifier() (slope, bound float32) {
	return []float32{0, 0.25, 1, -0.5}[a.IntN(4)], []float32{inf, 1.5}[a.IntN(2)]
}

func near(got, want, tolerance float64) bool {
	return got == want || math.IsNaN(got) && math.IsNaN(want) ||
		!math.IsInf(want, 0) && math.Abs(got-want) <= tolerance*(1+math.Abs(want))
}

// twins checks that call leaves the same memory behind with the assembly as with
// plain Go. It gets two sizes, each at least 1.
func twins(t *testing.T, name string, tolerance float64, call func(k *Kernels[float32], a *arena, long, short int)) {
	t.Helper()
	t.Run(name, func(t *testing.T) {
		eachAssembly(t, func(t *testing.T, assembly *Kernels[float32]) {
			t.Helper()
			rapid.Check(t, func(t *rapid.T) {
				seed, wild := rapid.Uint64().Draw(t, "seed"), rapid.Bool().Draw(t, "wild")
				long, short := rapid.IntRange(1, 200).Draw(t, "long"), rapid.IntRange(1, 40).Draw(t, "short")
				var arenas [2]arena
				for i, k := range []*Kernels[float32]{assembly, float32s[isa.Go]} {
					arenas[i] = arena{Rand: rand.New(rand.NewPCG(seed, 0)), wild: wild}
					call(k, &arenas[i], long, short)
				}
				for i, contents := range arenas[0].contents {
					got := contents()
					for j, want := range arenas[1].contents[i]() {
						if !near(got[j], want, tolerance) {
							t.Fatalf("slice %d, place %d of %d with sentinels: got %v, want %v", i, j, len(got), got[j], want)
						}
					}
				}
			})
		})
	})
}

func TestMap(t *testing.T) {
	for op := range kernel.NumMapOps {
		if op == kernel.Iota || op == kernel.Copy {
			continue
		}
		twins(t, fmt.Sprint("op", op), 5e-7, func(k *Kernels[float32], a *arena, n, _ int) {
			n-- // empty too
			x, y, z, out := a.floats(n), a.floats(n), a.floats(n), a.floats(n)
			p, q := a.float(), a.float()
			if op == kernel.Rectify || op == kernel.RectifyGrad {
				p, q = a.rectifier()
			}
			k.Map[op]([][]float32{out, x, y}[a.IntN(3)], x, y, z, p, q)
		})
	}
}

func TestDoubles(t *testing.T) {
	doubles := func(a *arena, n int) []float64 {
		return lend(a, n, func() float64 { return float64(a.float()) * a.Float64() })
	}
	for _, op := range []kernel.MapOp{kernel.Add, kernel.Sub, kernel.Mul, kernel.Div, kernel.MulAdd} {
		twins(t, kernel.Formulas[op].Name, 0, func(k *Kernels[float32], a *arena, n, _ int) {
			x, y, z, out := doubles(a, n), doubles(a, n), doubles(a, n), doubles(a, n)
			float64s[slices.Index(float32s[:], k)].Map[op]([][]float64{out, x, y}[a.IntN(3)], x, y, z, 0, 0)
		})
	}
	twins(t, "conversions", 0, func(k *Kernels[float32], a *arena, n, _ int) {
		k.FromFloat64(a.floats(n), doubles(a, n))
		k.ToFloat64(doubles(a, n), a.floats(n))
		k.Prefetch(a.floats(n))
	})
}

// TestAccuracy covers every binade, and densely where the functions bend.
func TestAccuracy(t *testing.T) {
	x := specials
	for bits := uint32(1); bits < 0x7f800000; bits += 104729 {
		x = append(x, math.Float32frombits(bits), -math.Float32frombits(bits))
	}
	for v := -110.0; v < 110; v += 0.0137 {
		x = append(x, float32(v), float32(v/8), float32(1+v/256))
	}
	ones, got, want := make([]float32, len(x)), make([]float32, len(x)), make([]float32, len(x))
	fill(ones, nil, nil, nil, 1, 0)

	const ulp, subnormal = 0x1p-23, 0x1p-149
	eachAssembly(t, func(t *testing.T, k *Kernels[float32]) {
		t.Helper()
		for _, c := range []struct {
			name            string
			op              kernel.MapOp
			relative, floor float64
		}{
			{"Exp", kernel.Exp, ulp, subnormal},
			{"Log", kernel.Log, 2 * ulp, 0},
			{"Log1p", kernel.Log1p, 2 * ulp, 0},
			{"Floor", kernel.Floor, 0, 0},
			{"Round", kernel.Round, 0, 0},
			{"Sin", kernel.Sin, 2 * ulp, 0},
			{"Cos", kernel.Cos, 2 * ulp, 0},
			{"Tan", kernel.Tan, 3 * ulp, 0},
			{"Asin", kernel.Asin, 3 * ulp, 0},
			{"Acos", kernel.Acos, 3 * ulp, 0},
			{"Atan", kernel.Atan, 3 * ulp, 0},
			{"Expm1", kernel.Expm1, 2 * ulp, 0},
			{"Sinh", kernel.Sinh, 3 * ulp, 0},
			{"Cosh", kernel.Cosh, 2 * ulp, 0},
			{"Asinh", kernel.Asinh, 3 * ulp, 0},
			{"Acosh", kernel.Acosh, 3 * ulp, 0},
			{"Atanh", kernel.Atanh, 3 * ulp, 0},
			{"Erf", kernel.Erf, 2 * ulp, subnormal},
			{"HardSwish", kernel.HardSwish, 2 * ulp, ulp},
			{"Tanh", kernel.Tanh, 3 * ulp, subnormal},
			{"Sigmoid", kernel.Sigmoid, 3 * ulp, subnormal},
			{"Softplus", kernel.Softplus, 3 * ulp, subnormal},
			{"SiLU", kernel.SiLU, 3 * ulp, 128 * subnormal},
			{"ELU", kernel.ELU, 2 * ulp, 0},
			{"ELUGrad", kernel.ELUGrad, 2 * ulp, subnormal},
			// GELU's far tail inherits the rounding of x², and the slopes cross zero.
			{"GELU", kernel.GELU, 4 * ulp, 1e-8},
			{"GELUTanh", kernel.GELUTanh, 4 * ulp, 1e-8},
			{"SiLUGrad", kernel.SiLUGrad, 3 * ulp, ulp},
			{"GELUGrad", kernel.GELUGrad, 3 * ulp, ulp},
			{"GELUTanhGrad", kernel.GELUTanhGrad, 3 * ulp, ulp},
		} {
			a := x
			if c.op >= kernel.RectifyGrad {
				a = ones
			}
			k.Map[c.op](got, a, x, nil, 1, 0)
			float32s[isa.Go].Map[c.op](want, a, x, nil, 1, 0)
			for i := range x {
				g, w := float64(got[i]), float64(want[i])
				if !near(g, w, 0) && (math.IsInf(w, 0) || !(math.Abs(g-w) <= c.relative*math.Abs(w)+c.floor)) {
					t.Errorf("%s(%v) = %v, want %v", c.name, x[i], got[i], want[i])
					break
				}
			}
		}
	})
}

func TestPowerIsExactWhereItCanBe(t *testing.T) {
	var x, p []float32
	pair := func(a, b float64) { x, p = append(x, float32(a)), append(p, float32(b)) }
	for base := -300.0; base <= 300; base++ {
		for n := 0.0; n < 24 && math.Abs(math.Pow(base, n)) < 1<<24; n++ {
			pair(base, n)
			pair(base/8, n)
		}
		pair(base*base, 0.5)
		pair(2, base/2-math.Mod(base/2, 1))
	}
	exact := len(x)
	for _, a := range specials {
		for _, b := range specials {
			pair(float64(a), float64(b))
		}
	}
	rng := rand.New(rand.NewPCG(1, 1))
	for range 20000 {
		a := math.Exp(rng.NormFloat64() * math.Pow(10, 1.5-4*rng.Float64()))
		pair(a, (200*rng.Float64()-100)/math.Log(a))
	}
	got, want := make([]float32, len(x)), make([]float32, len(x))
	eachAssembly(t, func(t *testing.T, k *Kernels[float32]) {
		t.Helper()
		for op, tolerance := range map[kernel.MapOp]float64{kernel.Pow: 0x1p-22, kernel.Atan2: 0x1.8p-22} {
			k.Map[op](got, x, p, nil, 0, 0)
			float32s[isa.Go].Map[op](want, x, p, nil, 0, 0)
			for i := range x {
				g, w := float64(got[i]), float64(want[i])
				same := math.Float64bits(g) == math.Float64bits(w) || math.IsNaN(g) && math.IsNaN(w)
				if !same && (op == kernel.Pow && i < exact || !(math.Abs(g-w) <= tolerance*math.Abs(w)+0x1p-149) || g == w) {
					t.Fatalf("%s(%v, %v) = %v, want %v", kernel.Formulas[op].Name, x[i], p[i], got[i], want[i])
				}
			}
		}
	})
}

func TestFolds(t *testing.T) {
	twins(t, "exact", 0, func(k *Kernels[float32], a *arena, n, _ int) {
		x := a.floats(n)
		x[a.IntN(n)], x[a.IntN(n)] = 9, -9
		for _, fold := range []func([]float32) float32{k.Sum, k.SumSquares, k.Largest, k.Smallest} {
			a.result(fold(x))
		}
	})
	twins(t, "ExpSum", 1e-6, func(k *Kernels[float32], a *arena, n, _ int) {
		x := a.floats(n)
		a.result(k.ExpSum(a.floats(n), x, slices.Max(x)+a.float()))
	})
	twins(t, "ExpSlopes", 1e-6, func(k *Kernels[float32], a *arena, n, _ int) {
		x := a.floats(n)
		k.ExpSlopes(x, a.floats(n), slices.Max(x)+a.float(), a.float())
	})
	twins(t, "ScaleRows", 0, func(k *Kernels[float32], a *arena, width, rows int) {
		dstStep, srcStep := width+a.IntN(3), a.IntN(width+3)
		k.ScaleRows(a.floats(rows*dstStep), a.floats(rows*srcStep+width), a.floats(rows), width, dstStep, srcStep)
	})
}

func TestNorm(t *testing.T) {
	twins(t, "exact", 0, func(k *Kernels[float32], a *arena, width, rows int) {
		rows = rows%4 + 1
		by, n := Lanes(a.IntN(2)), width*rows
		lanes := [...]int{ByColumn: width, ByRow: rows}[by]
		x, dy, mean, gain := a.floats(n), a.floats(n), a.floats(lanes), a.floats(lanes)
		slope, bound := a.rectifier()
		k.Moments[by](a.floats(lanes), a.floats(lanes), x, mean, width)
		k.Normalize[by](a.floats(n), x, a.maybe(n), mean, gain, a.floats(lanes), width, slope, bound)
		k.GradSums[by](a.floats(lanes), a.floats(lanes), x, dy, mean, gain, a.maybe(lanes), width, slope, bound)
		k.GradInput[by](a.floats(n), x, dy, mean, gain, a.maybe(lanes), a.maybe(lanes), a.floats(lanes), width, slope, bound)
	})
	twins(t, "masks", 0, func(k *Kernels[float32], a *arena, n, _ int) {
		slope, bound := a.rectifier()
		k.RectifyMask(a.floats(n), a.bytes((n+7)/8, 256), slope, bound)
		k.ApplyMask(a.floats(n), a.floats(n), a.maybe(n), a.bytes((n+7)/8, 256), 1.5, slope)
	})
}

func TestPool(t *testing.T) {
	twins(t, "exact", 0, func(k *Kernels[float32], a *arena, channels, _ int) {
		run := &Run{Pixels: 1 + a.IntN(3), Channels: channels, DstStep: channels * (1 + a.IntN(2)), SrcStep: channels * (1 + a.IntN(2))}
		taps := make([]Tap[float32], 1+a.IntN(5))
		for i := range taps {
			taps[i] = Tap[float32]{Offset: a.IntN(4) * channels, Place: int32(51 * (i + 1)), Weight: a.float()}
		}
		dst, src := (run.Pixels-1)*run.DstStep+channels, (run.Pixels-1)*run.SrcStep+4*channels
		x, some := a.floats(src), taps[:a.IntN(len(taps)+1)]
		k.PoolMax(a.floats(dst), a.bytes(dst, 256), x, taps, run)
		k.PoolMax(a.floats(dst), nil, x, taps, run)
		k.PoolSum(a.floats(dst), x, some, run)
		k.PoolRoute(a.floats(dst), lend(a, src, func() byte { return byte(51 * a.IntN(6)) }), x, some, run)
	})
}

func TestUpdates(t *testing.T) {
	twins(t, "rules", 1e-6, func(k *Kernels[float32], a *arena, n, _ int) {
		s := &Step[float32]{
			Rate: 0.125, Sign: -1, Decay: float32(a.IntN(2)) / 4, Shrink: 0.875, Keep1: 0.75, Take1: 0.375,
			Keep2: 0.9375, Take2: 0.0625, Unbias: 1.5, Eps: 0.5, Direct: float32(a.IntN(2)), Buffered: 0.625,
		}
		squares := func() []float32 { return lend(a, n, func() float32 { return 4 + a.float() }) }
		k.SGD(a.floats(n), a.floats(n), a.maybe(n), nil, nil, s)
		k.Adam(a.floats(n), a.floats(n), a.floats(n), squares(), a.maybe(n), s)
		k.RMSprop(a.floats(n), a.floats(n), squares(), a.maybe(n), a.maybe(n), s)
	})
}

func TestTranspose(t *testing.T) {
	twins(t, "exact", 0, func(k *Kernels[float32], a *arena, rows, cols int) {
		dstStep, srcStep := cols+a.IntN(3), rows+a.IntN(3)
		k.Transpose(a.floats((rows-1)*dstStep+cols), lend(a, (cols-1)*srcStep+rows, a.Float32), rows, cols, dstStep, srcStep)
	})
}

func TestShuffles(t *testing.T) {
	twins(t, "evens", 0, func(k *Kernels[float32], a *arena, n, _ int) { k.Evens(a.floats(n), lend(a, 2*n-1, a.Float32)) })
	twins(t, "reverse", 0, func(k *Kernels[float32], a *arena, n, more int) { k.Reverse(a.floats(n), lend(a, n+more, a.Float32)) })
}

func TestHalves(t *testing.T) {
	halves := func(a *arena, n int) []uint16 { return lend(a, n, func() uint16 { return uint16(a.Uint32()) }) }
	floats := func(a *arena, n int) []float32 {
		return lend(a, n, func() float32 {
			if a.IntN(8) == 0 {
				return a.float()
			}
			// Around float16's range, and often a tie for one type or the other.
			return math.Float32frombits(a.Uint32()&0x807fffff&(math.MaxUint32<<[]int{0, 12, 15}[a.IntN(3)]) | uint32(98+a.IntN(48))<<23)
		})
	}
	twins(t, "widening", 0, func(k *Kernels[float32], a *arena, n, _ int) {
		k.FromFloat16(a.floats(n), halves(a, n))
		k.FromBFloat16(a.floats(n), halves(a, n))
		bytes := make([]byte, n)
		k.ToTruths(bytes, a.floats(n))
		bytes[0] = 200
		k.FromBytes(a.floats(n), bytes)
	})
	twins(t, "ToFloat16", 0, func(k *Kernels[float32], a *arena, n, _ int) {
		k.ToFloat16(halves(a, n), floats(a, n))
	})
	twins(t, "ToBFloat16", 0, func(k *Kernels[float32], a *arena, n, _ int) {
		x := floats(a, n)
		k.ToBFloat16(halves(a, n), x)
		x[a.IntN(n)] = math.Float32frombits(0x7f800001) // a NaN that truncation would lose
		k.ToBFloat16(halves(a, n), x)
		k.RoundToBFloat16(a.floats(n), x)
		k.RoundToBFloat16(x, x)
	})
}

// The known-answer vectors of D. E. Shaw Research's Random123.
func TestPhilox(t *testing.T) {
	const ones = math.MaxUint32
	for in, want := range map[[6]uint32][4]uint32{
		{}:                                   {0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8},
		{ones, ones, ones, ones, ones, ones}: {0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd},
		{0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344, 0xa4093822, 0x299f31d0}: {0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1},
	} {
		var got [4]uint32
		got[0], got[1], got[2], got[3] = philox(in[0], in[1], in[2], in[3], in[4], in[5])
		if got != want {
			t.Errorf("philox(%x) = %x, want %x", in, got, want)
		}
	}
}

func TestUniforms(t *testing.T) {
	twins(t, "exact", 0, func(k *Kernels[float32], a *arena, blocks, _ int) {
		k.Uniforms(a.floats(4*blocks), a.Uint32(), a.Uint32(), min(a.Uint32(), math.MaxUint32-uint32(blocks)), a.Uint32())
	})
}
