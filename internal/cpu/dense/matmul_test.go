package dense

import (
	"strings"
	"testing"

	"pgregory.net/rapid"
)

type matMulCase struct {
	batch, m, n, k int
	a, b           operandLayout
	ending         int
	isKept         bool
}

type operandLayout struct {
	transposed, shared bool
	gap                int
}

func randomOperand[T Float](t *trial, l operandLayout, batch, rows, cols int) Operand[T] {
	o := Operand[T]{Row: cols + l.gap, Col: 1}
	if l.transposed {
		o.Row, o.Col = 1, rows+l.gap
	}
	span := max((rows-1)*o.Row+(cols-1)*o.Col+1, 0)
	if !l.shared {
		o.Batch = span + l.gap
	}
	o.Data = random[T](t, (batch-1)*o.Batch+span)
	return o
}

func randomMatMul[T Float](t *trial, c matMulCase) *MatMul[T] {
	m := &MatMul[T]{
		Batch: c.batch, M: c.m, N: c.n, K: c.k, C: blank[T](t, c.batch*c.m*c.n),
		A: randomOperand[T](t, c.a, c.batch, c.m, c.k), B: randomOperand[T](t, c.b, c.batch, c.k, c.n),
	}
	m.Epilogue = randomEpilogue[T](t, c.ending, c.n, len(m.C))
	if c.isKept {
		m.Keep = keepAll(new(int))
	}
	return m
}

func (m *MatMul[T]) byDefinition() []float64 {
	want := make([]float64, len(m.C))
	for i := range want {
		item, row, col := i/m.N/m.M, i/m.N%m.M, i%m.N
		for k := range m.K {
			want[i] += float64(m.A.Data[item*m.A.Batch+row*m.A.Row+k*m.A.Col]) * float64(m.B.Data[item*m.B.Batch+k*m.B.Row+col*m.B.Col])
		}
	}
	m.applyTo(want, m.N)
	return want
}

func checkMatMul[T Float](t *trial, c matMulCase) {
	m := randomMatMul[T](t, c)
	want := m.byDefinition()
	m.Run(t.memory)
	agree(t, "C", m.C, want)
}

func matMulCases() *rapid.Generator[matMulCase] {
	return rapid.Custom(func(t *rapid.T) matMulCase {
		layout := func() operandLayout {
			return operandLayout{oneOf(t, true, false), oneOf(t, true, false, false), oneOf(t, 0, 0, 3)}
		}
		limits := oneOf(t, [3]int{14, 70, 20}, [3]int{40, 140, 40}, [3]int{220, 70, 50}, [3]int{20, 40, 1500})
		return matMulCase{
			oneOf(t, 1, 1, 2, 5), size(t, 1, limits[0]), size(t, 1, limits[1]), size(t, 0, limits[2]),
			layout(), layout(), drawEnding(t), oneOf(t, true, false),
		}
	})
}

func TestMatMul(t *testing.T) {
	check(t, matMulCases(), 300, checkMatMul[float32], checkMatMul[float64])
}

func TestMatMulOfFewRows(t *testing.T) {
	cases := rapid.Custom(func(t *rapid.T) matMulCase {
		limits := oneOf(t, [2]int{9, 300}, [2]int{300, 9}, [2]int{700, 700})
		return matMulCase{
			batch: 1, m: oneOf(t, 1, 1, 2, FewRows), n: size(t, 1, limits[0]), k: size(t, 1, limits[1]), ending: drawEnding(t),
			b: operandLayout{transposed: oneOf(t, true, false), gap: oneOf(t, 0, 3)},
		}
	})
	check(t, cases, 60, checkMatMul[float32], checkMatMul[float64])
	for seed, turned := range []bool{false, true} {
		run(t, seed, matMulCase{batch: 1, m: 1, n: 771, k: 903, b: operandLayout{transposed: turned}}, checkMatMul[float32])
	}
}

func TestMatMulWithOddRows(t *testing.T) {
	cases := rapid.Custom(func(t *rapid.T) matMulCase {
		return matMulCase{
			batch: 1, m: line*oneOf(t, 1, 3, 4, 17) + size(t, 1, 2), n: size(t, 600, 620), k: oneOf(t, 600, 1043), ending: drawEnding(t),
			a: operandLayout{transposed: oneOf(t, false, false, true)}, b: operandLayout{transposed: true, gap: oneOf(t, 0, 3)},
		}
	})
	check(t, cases, 6, checkMatMul[float32], checkMatMul[float64])
}

func TestMatMulAcrossBlocks(t *testing.T) {
	turned := operandLayout{transposed: true}
	for seed, c := range []matMulCase{
		{batch: 1, m: 2*bandRows + 7, n: 19, k: 9, a: turned, ending: withGain | withBias | withAddend},
		{batch: 1, m: 13, n: 1101, k: 2*maxDepth + 5, b: turned, ending: withGain | withBias | withAddend},
		{batch: 1, m: 9, n: 1101, k: maxDepth + 1, isKept: true},
		{batch: 2, m: 33, n: 35, k: 9000, a: turned, ending: withGain | withBias | withAddend},
		{batch: 1, m: 800, n: 130, k: 120, b: turned},
		{batch: 1, m: turnedRows + 73, n: 571, k: 650, b: turned, ending: withBias | withAddend | withReLU},
		{batch: 1, m: FewRows, n: 1101, k: 320, a: turned, b: turned, ending: withAddend},
		{batch: 1, m: 260, n: 270, k: 280, a: turned, ending: withGain | withBias | withAddend},
	} {
		run(t, seed, c, checkMatMul[float32], checkMatMul[float64])
	}
}

func TestShortOperandPanics(t *testing.T) {
	defer func() {
		if message, _ := recover().(string); !strings.Contains(message, "B has 5 elements") {
			t.Errorf("got the panic %q", message)
		}
	}()
	m := MatMul[float32]{
		Batch: 1, M: 1, N: 2, K: 3, C: make([]float32, 2),
		A: Operand[float32]{Data: make([]float32, 3), Col: 1}, B: Operand[float32]{Data: make([]float32, 5), Row: 2, Col: 1},
	}
	m.Run(nil)
}
