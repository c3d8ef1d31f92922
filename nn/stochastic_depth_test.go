package nn_test

import (
	"slices"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/tensor"
)

func TestStochasticDepthDropsWholeSamples(t *testing.T) {
	layer, x := nn.NewStochasticDepth(0.25), tensor.Full(tensor.Float32, 3, 1000, 2, 3)
	nn.Init(layer, 1)
	counts := map[float32]int{}
	pass := func(tp *autograd.Tape) error {
		for sample := range slices.Chunk(tensor.ToSlice[float32](layer.Forward(tp, tp.Input(x))), 6) {
			if counts[sample[0]]++; slices.Min(sample) != slices.Max(sample) {
				t.Fatalf("a sample is %v", sample)
			}
		}
		return nil
	}
	for _, err := range []error{autograd.Train(t.Context(), testdev.Shared(t), pass), autograd.Infer(t.Context(), testdev.Shared(t), pass)} {
		if err != nil {
			t.Fatal(err)
		}
	}
	if counts[3] != 1000 || counts[0]+counts[4] != 1000 || counts[0] < 200 || counts[0] > 300 {
		t.Errorf("the samples' values are %v", counts)
	}
}
