package nn_test

import (
	"math"
	"slices"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/tensor"
)

// The values are those of PyTorch's InstanceNorm1d(1, momentum=0.5, track_running_stats=True).
func TestInstanceNormKeepsRunningStats(t *testing.T) {
	dev, norm := testdev.Shared(t), nn.NewInstanceNorm(1, nn.WithRunningStats(0.5))
	if err := nn.To(norm, dev); err != nil {
		t.Fatal(err)
	}
	expect := func(what string, x *tensor.Tensor, want ...float64) {
		if got := tensor.ToSlice[float64](x); !slices.EqualFunc(got, want, func(a, b float64) bool { return math.Abs(a-b) < 1e-4 }) {
			t.Errorf("%s is %v, want %v", what, got, want)
		}
	}
	x := tensor.FromSlice([]float32{1, 3, 4, 8}, 2, 1, 2)
	step := autograd.Compile(dev, func(t *autograd.Tape, in []*tensor.Tensor) ([]*tensor.Tensor, error) {
		return []*tensor.Tensor{norm.Forward(t, in[0])}, nil
	}, autograd.WithReplay())
	defer step.Release()
	for range 3 {
		y, err := step.Run(t.Context(), x)
		if err != nil {
			t.Fatal(err)
		}
		expect("the result in training", y[0], -1, 1, -1, 1)
	}
	if err := autograd.Infer(t.Context(), dev, func(t *autograd.Tape) error {
		expect("the result in evaluation", norm.Forward(t, t.Input(x)), -1.1785, -0.2357, 0.2357, 2.1213)
		return nil
	}); err != nil {
		t.Fatal(err)
	}
	expect("the running mean", norm.RunningMean.Value(), 3.5)
	expect("the running variance", norm.RunningVar.Value(), 4.5)
	expect("the count", norm.NumBatchesTracked.Value(), 0)
}
