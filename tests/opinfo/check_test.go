package main

import (
	"math"
	"testing"

	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/tensor"
)

// TestVerdicts spoils the square of 3 in each way that must not pass.
func TestVerdicts(t *testing.T) {
	scalars := func(values ...float64) (arrays []*array) {
		for _, v := range values {
			arrays = append(arrays, &array{DType: "float64", data: tensor.ToBytes(tensor.Scalar(v))})
		}
		return arrays
	}
	s := &sample{
		Args: []any{map[string]any{"input": 0}}, Inputs: scalars(3), Outputs: scalars(9),
		Watched: []int{0}, Cotangents: scalars(1), Grads: scalars(6), Directions: scalars(1), Second: scalars(2, 6),
	}
	cut := func(t *Tape, x *Tensor) *Tensor { return t.Mul(x, t.Detach(x)) }
	for i, c := range []struct {
		first, second verdict
		call          func(t *Tape, a *args) any
	}{
		{pass, secondPass, func(t *Tape, a *args) any { return t.Square(a.x) }},
		{wrongValue, secondPass, func(t *Tape, a *args) any { return t.Shift(t.Square(a.x), 1e-5) }},
		{wrongValue, secondPass, func(t *Tape, a *args) any { return t.Shift(t.Square(a.x), math.NaN()) }},
		{wrongValue, secondPass, func(t *Tape, a *args) any { return t.Cast(t.Square(a.x), tensor.Float32) }},
		{wrongValue, secondPass, func(t *Tape, a *args) any { return t.Unsqueeze(t.Square(a.x), 0) }},
		{wrongGradient, secondWrong, func(t *Tape, a *args) any { return cut(t, a.x) }},
		{wrongGradient, secondWrong, func(t *Tape, a *args) any { a.differs(true, "values only"); return cut(t, a.x) }},
		{documented, secondDocumented, func(t *Tape, a *args) any { a.gradientDiffers(true, "cut"); return cut(t, a.x) }},
		{pass, secondWrong, func(t *Tape, a *args) any { return t.Affine(a.x, 6, -9) }},
		{refused, secondAbsent, func(t *Tape, a *args) any { return t.Sum(a.x, 1) }},
		{panicked, secondWrong, func(*Tape, *args) any { panic("fault") }},
	} {
		r, dev := row{"square", "x", c.call}, testdev.Shared(t)
		if first, second := check(dev, r, s), checkSecond(dev, r, s); first.verdict != c.first || second.verdict != c.second {
			t.Errorf("case %d: got %v and %v, want %v and %v", i, first, second, c.first, c.second)
		}
	}
}
