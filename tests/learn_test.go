package tests_test

import (
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/optim"
	"github.com/spoolml/spool/tensor"
)

// smallUNet labels each pixel, from the image and from a halved copy of it.
type smallUNet struct{ Down, Middle, Up nn.Module }

func (u *smallUNet) Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	skip := u.Down.Forward(t, x)
	return u.Up.Forward(t, t.Concat(1, skip, u.Middle.Forward(t, skip)))
}

// TestComposedModelsLearn trains as a user would: compiled, in mixed precision,
// with dropout, on a new batch at each step.
func TestComposedModelsLearn(t *testing.T) {
	classesFirst := nn.Func(func(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor { return t.Transpose(x, 1, 2) })
	tokens := func(seed string) *tensor.Tensor { return noisyLabels(seed, 4, 16, 5) }
	for name, c := range map[string]struct {
		model  nn.Module
		batch  func(seed string) *tensor.Tensor
		labels func(*autograd.Tape, *tensor.Tensor) *tensor.Tensor
	}{
		"U-Net finds bright patches": {
			&smallUNet{
				nn.NewSequential(nn.NewConv2d(1, 8, 2, nn.WithSamePadding()), nn.NewGroupNorm(2, 8), nn.NewSiLU()),
				nn.NewSequential(nn.NewAvgPool2d(2), nn.NewDropout2d(0.05), nn.NewUpsample(2, autograd.Linear)),
				nn.NewConv2d(16, 2, 1),
			},
			func(seed string) *tensor.Tensor { return drawn(noise(seed), 8, 1, 8, 8) },
			func(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
				return t.Greater(t.Squeeze(x, 1), t.Zeros(x.DType()))
			},
		},
		"transformer recalls the largest token so far": {
			nn.NewSequential(nn.NewEmbedding(4, 16), nn.NewTransformerEncoderLayer(16, 2, 32, nn.WithCausalMask()), nn.NewLinear(16, 4), classesFirst),
			tokens,
			func(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
				return t.Max(t.Tril(t.Expand(t.Unsqueeze(x, 1), -1, 5, -1), 0), 2)
			},
		},
		"LSTM reads the next token backwards": {
			nn.NewSequential(nn.NewEmbedding(4, 8), nn.NewLSTM(8, 8, nn.WithBothDirections()), nn.NewLinear(16, 4), classesFirst),
			tokens,
			func(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor { return t.Pad(x, 0, -1, 1) },
		},
	} {
		t.Run(name, func(t *testing.T) {
			dev := testdev.Open(t)
			nn.Init(c.model, 1)
			expect.OK(t, nn.To(c.model, dev))
			opt := optim.NewAdamW(nn.Params(c.model), 0.03)
			step := autograd.Compile(dev, func(t *autograd.Tape, in []*tensor.Tensor) ([]*tensor.Tensor, error) {
				x := in[0]
				if x.DType().IsFloat() {
					x = t.Cast(x, tensor.Float32)
				}
				loss := t.CrossEntropy(c.model.Forward(t, x), t.Cast(c.labels(t, x), tensor.Int64))
				return []*tensor.Tensor{loss}, opt.Step(t.Backward(loss))
			}, autograd.WithPrecision(tensor.BFloat16))
			defer step.Release()
			var losses []float64
			var live []int64
			for i := range 80 {
				out, err := step.Run(t.Context(), c.batch(string(rune(i))))
				expect.OK(t, err)
				losses, live = append(losses, tensor.Item[float64](out[0])), append(live, dev.Memory().Live)
			}
			if !(losses[79] < losses[0]/5) || live[79] != live[9] {
				t.Errorf("the loss went from %.3f to %.3f, and the live bytes from %d to %d", losses[0], losses[79], live[9], live[79])
			}
		})
	}
}
