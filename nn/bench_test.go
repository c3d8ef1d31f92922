package nn_test

import (
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// BenchmarkLayers times the composed layers, forward and backward, in float32.
func BenchmarkLayers(b *testing.B) {
	images, tokens := []int{8, 64, 32, 32}, []int{16, 128, 256}
	for _, c := range []struct {
		name  string
		layer nn.Module
		shape []int
	}{
		{"LayerNorm", nn.NewLayerNorm(256), tokens},
		{"RMSNorm", nn.NewRMSNorm(256), tokens},
		{"GroupNorm", nn.NewGroupNorm(8, 64), images},
		{"nearest", nn.NewUpsample(2, autograd.Nearest), images},
		{"bilinear", nn.NewUpsample(2, autograd.Linear), images},
		{"depthwise3", nn.NewConv2d(64, 64, 3, nn.WithPadding(1), nn.WithGroups(64)), images},
		{"depthwise7", nn.NewConv2d(64, 64, 7, nn.WithPadding(3), nn.WithGroups(64)), images},
		{"depthwise5by2", nn.NewConv2d(64, 64, 5, nn.WithStride(2), nn.WithPadding(2), nn.WithGroups(64)), images},
		{"grouped", nn.NewConv2d(64, 64, 3, nn.WithPadding(1), nn.WithGroups(16)), images},
		{"attention", nn.NewMultiheadAttention(256, 4, nn.WithCausalMask()), tokens},
		{"transformer", nn.NewTransformerEncoderLayer(256, 4, 1024, nn.WithDropout(0)), tokens},
		{"LSTM", nn.NewLSTM(256, 256), tokens},
		{"GRU", nn.NewGRU(256, 256), tokens},
	} {
		b.Run(c.name, func(b *testing.B) {
			dev := testdev.Shared(b)
			var x, dy *tensor.Tensor
			err := nn.To(c.layer, dev)
			if err == nil {
				err = autograd.Infer(b.Context(), dev, func(t *autograd.Tape) error {
					if x = t.Normal(ops.NewGenerator(1), tensor.Float32, 0, 1, c.shape...); x.Rank() == 4 {
						x = ops.ChannelsLast(t.Ops(), x)
					}
					x, dy = t.Keep(x), t.Keep(c.layer.Forward(t, x))
					return nil
				})
				defer x.Release()
				defer dy.Release()
			}
			for err == nil && b.Loop() {
				err = autograd.Train(b.Context(), dev, func(t *autograd.Tape) error {
					t.Backward(c.layer.Forward(t, t.Watch(x)), autograd.WithOutputGrad(dy))
					return dev.Synchronize()
				})
			}
			if err != nil {
				b.Fatal(err)
			}
		})
	}
}
