package autograd_test

import (
	"math"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/tensor"
)

// The score is share·w·x, so its slope is share·w. That has the norm 5·share, which is the
// penalty, and whose gradient for w is share·w/5.
func TestAGradientPenaltyInFloat16(t *testing.T) {
	dev := testdev.Shared(t)
	for name, c := range map[string]struct{ share, factor, want float64 }{
		"a sum, whose slope the loss scale would make infinite": {1, 1, 1},
		"a large mean, which underflows":                        {0x1p-26, 1, 0},
		"a large mean, with the documented factor":              {0x1p-26, 1024, 0x1p-26},
	} {
		w, scaler := autograd.NewParam(tensor.FromSlice([]float32{3, 4}, 1, 2)), autograd.NewLossScaler()
		expect.OK(t, nn.To(w, dev))
		expect.OK(t, autograd.Train(t.Context(), dev, func(tp *autograd.Tape) error {
			x := tp.Watch(tensor.FromSlice([]float32{1, 2}, 1, 2))
			score := tp.Scale(tp.Sum(tp.Linear(x, tp.Param(w), nil)), c.share)
			slope := tp.Scale(tp.Grad(tp.Scale(score, c.factor), x)[0], 1/c.factor)
			penalty := tp.Norm(slope)
			got := append(tensor.ToSlice[float64](penalty), tensor.ToSlice[float64](tp.Backward(penalty).Param(w))...)
			for i, want := range []float64{5 * c.want, 0.6 * c.want, 0.8 * c.want} {
				if !(math.Abs(got[i]-want) <= want/1024) {
					t.Errorf("%s: the penalty and its gradient are %g, want %g at %d", name, got, want, i)
				}
			}
			return nil
		}, autograd.WithPrecision(tensor.Float16), autograd.WithLossScaler(scaler)))
	}
}
