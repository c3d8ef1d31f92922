package dense

import (
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/spoolml/spool/internal/cpu/isa"
	"github.com/spoolml/spool/internal/half"
)

// squareSets lists the plain kernels, and those of the processor's unit.
func squareSets() []kernelSet {
	sets := []kernelSet{{"emulated amx", EmulateAMX}}
	if unit := isa.ActiveUnit(); unit != isa.NoUnit && !raceDetector() {
		sets = append(sets, kernelSet{unit.String(), func() func() { return func() {} }})
	}
	return sets
}

// checkSquares runs a property on random cases, and on some that are large enough to be cut up.
func checkSquares[C any](t *testing.T, cases *rapid.Generator[C], large []C, property func(*trial, C)) {
	t.Helper()
	count := 120
	if raceDetector() { // under which the plain kernels are very slow
		count, large = count/12, large[len(large)-2:]
	} else if testing.Short() {
		count /= 4
	}
	for seed := range count {
		runWith(t, squareSets(), seed, cases.Example(seed), property)
	}
	for i, c := range large {
		if !raceDetector() {
			runWith(t, squareSets(), 0, c, property) // on one thread, so that the blocks are whole
		}
		runWith(t, squareSets(), 1+i%5, c, property)
	}
}

// narrowed rounds x in place, and returns its bits.
func narrowed(t *trial, x []float32) []BFloat {
	if x == nil {
		return nil
	}
	bits := blank[BFloat](t, len(x))
	for i := range x {
		bits[i] = BFloat(half.ToBFloat16(x[i]))
		x[i] = widen(bits[i])
	}
	return bits
}

func narrowedEpilogue(t *trial, e Epilogue[float32]) BFloatEpilogue {
	return BFloatEpilogue{e.Gain, e.Bias, narrowed(t, e.Addend), e.ReLU}
}

func narrowedMatMul(t *trial, m *MatMul[float32]) *BFloatMatMul {
	operand := func(o Operand[float32]) Operand[BFloat] {
		return Operand[BFloat]{narrowed(t, o.Data), o.Batch, o.Row, o.Col}
	}
	return &BFloatMatMul{m.Batch, m.M, m.N, m.K, blank[BFloat](t, len(m.C)), nil, operand(m.A), operand(m.B), narrowedEpilogue(t, m.Epilogue)}
}

// narrowedPasses returns the three passes of c, each with a fresh buffer for its result.
func narrowedPasses(t *trial, c *Conv[float32]) (forward, input, weight BFloatConv) {
	data := ConvData[BFloat]{c.Batch, c.In, c.Out, c.Groups, c.Axes, narrowed(t, c.X), narrowed(t, c.W), narrowed(t, c.Y)}
	forward = BFloatConv{data, narrowedEpilogue(t, c.Epilogue)}
	input, weight = forward, forward
	forward.Y, input.X, weight.W = blank[BFloat](t, len(c.Y)), blank[BFloat](t, len(c.X)), blank[BFloat](t, len(c.W))
	return forward, input, weight
}

// agreeRounded is agree for the numbers, nearest to those wanted, that would round to the results.
func agreeRounded(t *trial, name string, got []BFloat, want []float64) {
	unrounded := make([]float32, len(got))
	for i, bits := range got {
		x := float64(widen(bits))
		_, exponent := math.Frexp(x)
		reach := math.Ldexp(1, exponent-9) // half a unit in the last place
		if x == 0 {
			reach = 0
		}
		unrounded[i] = float32(min(max(want[i], x-reach), x+reach))
	}
	agree(t, name, unrounded, want)
}

func TestBFloatMatMul(t *testing.T) {
	const all = withGain | withBias | withAddend | withReLU
	turned := operandLayout{transposed: true}
	large := []matMulCase{
		{batch: 1, m: 40, n: widestBlock + 70, k: 45, a: turned, ending: all},
		{batch: 1, m: 33, n: 515, k: chunkSize/side + 3, b: turned, ending: all},
		{batch: 1, m: bandSums/side + 40, n: 3, k: chunkSize/side + 1},
		{batch: 2, m: 33, n: 35, k: 5001, a: turned, ending: all},
		{batch: 1, m: 270, n: 260, k: 130, a: turned, b: turned, ending: all},
	}
	checkSquares(t, matMulCases(), large, func(t *trial, c matMulCase) {
		wide := randomMatMul[float32](t, c)
		m := narrowedMatMul(t, wide)
		m.Run(t.memory)
		rounded := m.C
		m.C, m.Unrounded = nil, wide.C
		m.Run(t.memory)
		agree(t, "C", m.Unrounded, wide.byDefinition())
		if !slices.Equal(rounded, narrowed(t, m.Unrounded)) {
			t.Error("the result is not the sums of another run, rounded")
		}
	})
}

func TestBFloatPanels(t *testing.T) {
	cases := rapid.Custom(func(t *rapid.T) matMulCase {
		b := operandLayout{transposed: oneOf(t, true, false), gap: oneOf(t, 0, 3)}
		return matMulCase{batch: size(t, 1, 4), m: size(t, 1, 70), n: size(t, 1, 50), k: size(t, 1, 100), a: operandLayout{gap: 5}, b: b}
	})
	large := []matMulCase{{batch: 4, m: 9, n: 64, k: 96}, {batch: 1, m: 64, n: 33, k: 300}}
	checkSquares(t, cases, large, func(t *trial, c matMulCase) {
		a, b := randomOperand[float32](t, c.a, 1, c.m, c.k), randomOperand[float32](t, c.b, c.batch, c.k, c.n)
		width := c.batch * c.n
		panels := PackBFloat(blank[BFloat](t, Squared(c.k)*Squared(width)), Operand[BFloat]{narrowed(t, b.Data), b.Batch, b.Row, b.Col}, c.batch, c.k, c.n)
		result := blank[float32](t, Squared(c.m)*Squared(width))
		panels.Multiplier(blank[BFloat](t, Squared(c.m)*Squared(c.k)), c.m, a.Row)(result, narrowed(t, a.Data))
		got, want := make([]float32, c.m*width), make([]float64, c.m*width)
		for i := range want {
			row, col := i/width, i%width
			got[i] = result[row*Squared(width)+col]
			for k := range c.k {
				want[i] += float64(a.Data[row*a.Row+k]) * float64(b.Data[col/c.n*b.Batch+k*b.Row+col%c.n*b.Col])
			}
		}
		agree(t, "C", got, want)
	})
}

func TestBFloatConv(t *testing.T) {
	grouped := square(2, 80, 96, 18, 3, 1)
	grouped.groups, grouped.ending = 2, withGain|withBias|withAddend
	large := []convCase{square(2, 3, 32, 60, 7, 2), square(2, 160, 64, 9, 3, 2), square(6, 64, 80, 28, 1, 2), grouped}
	checkSquares(t, convCases().Filter(func(c convCase) bool { return c.groups < 4 }), large, func(t *trial, s convCase) {
		c := randomConv[float32](t, s)
		forward, input, weight := narrowedPasses(t, c)
		forward.Forward(t.memory)
		input.InputGrad(t.memory)
		weight.WeightGrad(t.memory)
		y, dx, dw := byDefinition(c)
		agreeRounded(t, "y", forward.Y, y)
		agreeRounded(t, "dx", input.X, dx)
		agreeRounded(t, "dw", weight.W, dw)
	})
}

// Neither a square's padding nor the pairing of steps may carry a NaN to other sums.
func TestBFloatNaNStaysInItsLine(t *testing.T) {
	for i := range 4 {
		c := matMulCase{batch: 1, m: 35, n: 37, k: 33, a: operandLayout{transposed: i%2 == 0}, b: operandLayout{transposed: i < 2}, ending: withReLU}
		runWith(t, squareSets(), i, c, func(t *trial, c matMulCase) {
			m, nan := narrowedMatMul(t, randomMatMul[float32](t, c)), BFloat(half.ToBFloat16(float32(math.NaN())))
			m.A.Data[1*m.A.Row], m.B.Data[(c.k-1)*m.B.Row+2*m.B.Col] = nan, nan
			m.Run(t.memory)
			for i, bits := range m.C {
				if math.IsNaN(float64(widen(bits))) != (i/c.n == 1 || i%c.n == 2) {
					t.Errorf("C[%d] = %v", i, widen(bits))
					return
				}
			}
		})
	}
}

func TestSquaresPay(t *testing.T) {
	for size, want := range map[extents]bool{
		{512, 512, 512}: true, {10000, 64, 27}: true,
		{8, 8, 8}: false, {10000, 2, 9}: false, {1000, 1000, 1}: false, {1, 1, 100000}: false,
	} {
		if squaresPay(isa.Tiles, size, 1) != want {
			t.Errorf("%+v: got %v", size, !want)
		}
	}
}
