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
		if n := len(tp.source(loss).ancestry()); n != 3 {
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
