package autograd

import (
	"slices"
	"testing"

	"github.com/spoolml/spool/tensor"
)

func TestBackwardLooksOnlyAtItsOwnGraph(t *testing.T) {
	err := Train(t.Context(), tensor.Host(), func(tp *Tape) error {
		x := tp.Watch(tensor.Scalar[float32](3))
		for range 100 {
			tp.Exp(x)
		}
		loss := tp.Add(tp.Square(x), x)
		if n := len(ancestry(0, tp.source(loss))); n != 3 {
			t.Errorf("the pass has %d nodes, want 3", n)
		}
		all := slices.Clone(tp.nodes)
		clear(tp.nodes) // so that a look at any of them would crash
		defer copy(tp.nodes, all)
		if got := tensor.Item[float32](tp.Backward(loss).Input(x)); got != 7 {
			t.Errorf("the gradient is %v, want 7", got)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestAPartOfAPartGoesStraightToTheWhole(t *testing.T) {
	err := Train(t.Context(), tensor.Host(), func(tp *Tape) error {
		x := tp.Watch(tensor.Zeros(tensor.Float32, 2, 12))
		row := tp.Select(x, 0, 1)
		element := tp.Select(tp.Slice(row, 0, 1, 12, 2), 0, 2)
		if got := tensor.ToSlice[int](tp.Grad(element, row)[0]); slices.Index(got, 1) != 5 {
			t.Errorf("the gradient of the row is %v", got)
		}
		tp.source(element).inputs[0].pull = func(*step) { t.Error("the part between got a gradient") }
		rest := row
		for range 11 { // past the depth up to which parts are joined
			rest = tp.Slice(rest, 0, 1, 12, 1)
		}
		g := tp.Backward(tp.Add(tp.Add(tp.Sum(row), tp.Scale(element, 2)), tp.Scale(tp.Sum(rest), 4))).Input(x)
		if got, want := tensor.ToSlice[int](g), []int{12: 1, 1, 1, 1, 1, 3, 1, 1, 1, 1, 1, 5}; !slices.Equal(got, want) {
			t.Errorf("the gradient is %v, want %v", got, want)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}
