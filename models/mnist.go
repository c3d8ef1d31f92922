package models

import "github.com/spoolml/spool/nn"

// NewMNISTNet returns a small network for handwritten digits: two blocks of convolution,
// BatchNorm, ReLU and pooling, and two linear layers. It maps [batch, 1, 28, 28], with 0
// for the background and 1 for ink, to ten scores a sample.
func NewMNISTNet() *nn.Sequential {
	return nn.NewSequential(
		nn.NewConv2d(1, 32, 3, nn.WithPadding(1), nn.WithoutBias()),
		nn.NewBatchNorm(32),
		nn.NewReLU(),
		nn.NewMaxPool2d(2),

		nn.NewConv2d(32, 64, 3, nn.WithPadding(1), nn.WithoutBias()),
		nn.NewBatchNorm(64),
		nn.NewReLU(),
		nn.NewMaxPool2d(2),

		nn.NewFlatten(),
		nn.NewLinear(64*7*7, 128, nn.WithoutBias()),
		nn.NewBatchNorm(128),
		nn.NewReLU(),
		nn.NewLinear(128, 10),
	)
}
