package dense

import (
	"testing"

	"pgregory.net/rapid"
)

// A panelsCase multiplies by the first depth rows and width columns of a k×n matrix.
type panelsCase struct {
	m, n, k, depth, width int
	a, b                  operandLayout
	add                   bool
}

func checkPanels[T Float](t *trial, c panelsCase) {
	a, b, stride := randomOperand[T](t, c.a, 1, c.m, c.depth), randomOperand[T](t, c.b, 1, c.k, c.n), Padded(c.n)
	panels := Pack(blank[T](t, c.k*stride), b.Data, Offsets(c.k, b.Row), Offsets(c.n, b.Col))
	result, multiply := blank[T](t, c.m*stride), panels.Multiply
	if c.add {
		result, multiply = random[T](t, c.m*stride), panels.MultiplyAdd
	}
	want, got := make([]float64, c.m*c.width), make([]T, 0, c.m*c.width)
	for i := range want {
		row, col := i/c.width, i%c.width
		if c.add {
			want[i] = float64(result[row*stride+col])
		}
		for k := range c.depth {
			want[i] += float64(a.Data[row*a.Row+k*a.Col]) * float64(b.Data[k*b.Row+col*b.Col])
		}
	}
	multiply(result, stride, Left[T]{a.Data, c.m, a.Row, Offsets(c.depth, a.Col)}, c.width)
	for row := range c.m {
		got = append(got, result[row*stride:][:c.width]...)
	}
	agree(t, "C", got, want)
}

func TestPanels(t *testing.T) {
	cases := rapid.Custom(func(t *rapid.T) panelsCase {
		layout := func() operandLayout { return operandLayout{transposed: oneOf(t, true, false), gap: oneOf(t, 0, 3)} }
		limits := oneOf(t, [3]int{14, 140, 20}, [3]int{200, 40, 20}, [3]int{9, 70, 300})
		n, k := size(t, 1, limits[1]), size(t, 1, limits[2])
		return panelsCase{size(t, 1, limits[0]), n, k, size(t, 1, k), size(t, 1, n), layout(), layout(), oneOf(t, true, false)}
	})
	check(t, cases, 100, checkPanels[float32], checkPanels[float64])
}
