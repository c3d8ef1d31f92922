package dist

import (
	"math"
	"slices"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// A gradient penalty through shares of a batch gives the whole batch's gradient,
// whatever each process's loss scale.
func testPenalty(t *testing.T, g *Group) {
	gradient := func(group ops.Group, lo, hi int, opts ...autograd.Option) (dx []float64) {
		model := nn.NewRecompute(nn.NewBatchNorm(2, nn.WithSync(group), nn.WithActivation(nn.NewLeakyReLU(0.1))))
		expect.OK(t, nn.To(model, g.dev))
		expect.OK(t, autograd.Train(t.Context(), g.dev, func(t *autograd.Tape) error {
			whole := t.Reshape(t.Sin(t.Square(t.Arange(tensor.Float32, 0, 2*batchSize, 1))), batchSize, 2)
			x := t.Watch(t.Slice(whole, 0, lo, hi, 1))
			y := t.Sum(t.Sin(model.Forward(t, x)))
			plain := t.NoGrad(func() *tensor.Tensor { return t.Grad(y, x)[0] })
			dx = tensor.ToSlice[float64](t.Add(plain, t.Backward(t.Sum(t.Square(t.Grad(y, x)[0]))).Input(x)))
			return nil
		}, opts...))
		return dx
	}
	whole := gradient(nil, 0, batchSize)
	for i, scaler := range []*autograd.LossScaler{autograd.NewLossScaler(), scalerAt(t, float64(int(16)<<g.Rank())), autograd.NewLossScaler()} {
		lo, hi := unequally(i, g.Rank(), g.Size()), unequally(i, g.Rank()+1, g.Size())
		got := gradient(g, lo, hi, autograd.WithPrecision(tensor.Float16), autograd.WithLossScaler(scaler))
		if want := whole[2*lo : 2*hi]; !slices.EqualFunc(got, want, func(v, w float64) bool { return math.Abs(v-w) <= 1e-4 }) {
			t.Errorf("case %d: the gradient is %v, want %v", i, got, want)
		}
	}
}
