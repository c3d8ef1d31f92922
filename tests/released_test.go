package tests_test

import (
	"math"
	"testing"

	"github.com/spoolml/spool"
	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// The tests of this file pass on the first release as they stand.

// TestReleasedDropoutMasks pins the layout of results, along with the random streams.
func TestReleasedDropoutMasks(t *testing.T) {
	dev, err := spool.Open("cpu")
	expect.OK(t, err)
	defer dev.Close()
	type f = func(tp *autograd.Tape, x *tensor.Tensor) *tensor.Tensor
	attend := func(tp *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
		return tp.Attention(x, x, x, autograd.AttentionConfig{Dropout: 0.25, Generator: ops.NewGenerator(2)})
	}
	layer := func(m nn.Module) f {
		nn.Init(m, 3)
		expect.OK(t, nn.To(m, dev))
		return func(tp *autograd.Tape, x *tensor.Tensor) *tensor.Tensor { return m.Forward(tp, tp.Select(x, 3, 0)) }
	}
	for name, c := range map[string]struct {
		f    f
		want float64
	}{
		"Attention": {attend, -7.3193},
		"transposed heads": {func(tp *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
			return tp.Reshape(tp.Transpose(attend(tp, x), 1, 2), 2, 3, 4, 5)
		}, -34.6740},
		"merged heads": {func(tp *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
			return tp.Reshape(tp.Transpose(attend(tp, x), 1, 2), 2, 3, 20)
		}, -10.3394},
		"LayerNorm":    {func(tp *autograd.Tape, x *tensor.Tensor) *tensor.Tensor { return tp.LayerNorm(x, -1, nil, nil, 1e-5) }, -5.3910},
		"RMSNorm":      {func(tp *autograd.Tape, x *tensor.Tensor) *tensor.Tensor { return tp.RMSNorm(x, -1, nil, 1e-5) }, -10.9244},
		"GroupNorm":    {func(tp *autograd.Tape, x *tensor.Tensor) *tensor.Tensor { return tp.GroupNorm(x, 2, nil, nil, 1e-5) }, -11.4776},
		"InstanceNorm": {func(tp *autograd.Tape, x *tensor.Tensor) *tensor.Tensor { return tp.InstanceNorm(x, nil, nil, 1e-5) }, -8.3035},
		"Resize":       {func(tp *autograd.Tape, x *tensor.Tensor) *tensor.Tensor { return tp.Resize(x, autograd.Linear, 6, 7) }, -11.5396},
		"GRU":          {layer(nn.NewGRU(3, 6, nn.WithLayers(2), nn.WithBothDirections(), nn.WithDropout(0.25))), 2.5413},
	} {
		coreTrain(t, dev, func(tp *autograd.Tape) {
			x := tp.Transpose(tp.Cast(tp.Input(coreRandom(1, 4, 2, 3, 5)), tensor.Float32), 0, 1)
			got := 0.0
			for i, v := range coreValues(tp.Dropout(ops.NewGenerator(1), c.f(tp, x), 0.5)) {
				got += v * math.Sin(float64(i))
			}
			if !(math.Abs(got-c.want) < 1e-3) {
				t.Errorf("%s: got %.4f, want %.4f", name, got, c.want)
			}
		})
	}
}

func TestReleasedTypesOfRecurrentLayers(t *testing.T) {
	dev := testdev.Shared(t)
	for m, want := range map[nn.Module]tensor.DType{
		nn.NewRNN(3, 4): tensor.Float16, nn.NewGRU(3, 4): tensor.Float32, nn.NewLSTM(3, 4): tensor.Float32,
	} {
		expect.OK(t, nn.To(m, dev))
		expect.OK(t, autograd.Infer(t.Context(), dev, func(tp *autograd.Tape) error {
			if got := m.Forward(tp, tp.Zeros(tensor.Float32, 2, 5, 3)).DType(); got != want {
				t.Errorf("%T gives %v, want %v", m, got, want)
			}
			return nil
		}, autograd.WithPrecision(tensor.Float16)))
	}
}

func TestReleasedEstimateStatsTakesMissingValues(t *testing.T) {
	dev, bn := testdev.Shared(t), nn.NewBatchNorm(1)
	fill := nn.Func(func(tp *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
		return tp.MaskedFill(x, tp.Not(tp.IsFinite(x)), 0)
	})
	model := nn.NewSequential(fill, bn)
	expect.OK(t, nn.To(model, dev))
	expect.OK(t, nn.EstimateStats(t.Context(), dev, model, func(yield func(*tensor.Tensor, error) bool) {
		yield(tensor.FromSlice([]float32{3, float32(math.NaN()), 6}, 3, 1), nil)
	}))
	coreClose(t, "the mean", coreValues(bn.RunningMean.Value()), []float64{3}, 1e-6)
}
