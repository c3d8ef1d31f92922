package kernel

import "github.com/spoolml/spool/tensor"

// MaxRow bounds the channels of a RowNorm whose input has two axes.
const MaxRow = 16384

// RowNorm normalises each group of channels in each sample by its own statistics:
//
//	Y = Scale·(X − Mean)·InvStd + Bias
//
// It reads X, Scale and Bias, and writes Y, Mean and InvStd = 1/√(biased variance + Eps),
// which stays accurate under a large mean. With a nil Mean it is an RMS norm: the
// mean is taken to be 0.
//
// X is [rows, channels], contiguous, with one group: a LayerNorm. Or it is
// [N, channels, places], row-major or channels-last. Y has X's shape and strides, and
// any float type with the same Wide. The rest are contiguous and of that Wide type:
// Scale and Bias, which may each be nil, are [channels], and the statistics [N, Groups].
type RowNorm struct {
	Y, X         *tensor.Tensor
	Scale, Bias  *tensor.Tensor
	Mean, InvStd *tensor.Tensor
	Groups       int
	Eps          float64
}

// RowNormGrad is the backward pass. With x̂ = (X − Mean)·InvStd, g = Scale·DY, and means
// over a group:
//
//	DX = InvStd·(g − mean(g) − x̂·mean(g·x̂)) + Addend      DScale = Σ DY·x̂      DBias = Σ DY
//
// With a nil Mean there is no mean(g). It writes DX, DScale and DBias, of which any may
// be nil, and reads the rest. DY has any type that Y could have. DX and Addend are like X,
// and may be the very same elements.
type RowNormGrad struct {
	DX, DScale, DBias *tensor.Tensor
	DY, Addend, X     *tensor.Tensor
	Scale             *tensor.Tensor
	Mean, InvStd      *tensor.Tensor
	Groups            int
}

// Planar reports whether each channel of a RowNorm's x, of three axes, is one run.
func Planar(x *tensor.Tensor) bool { return x.Dim(1) == 1 || x.Dim(2) > 1 && Strides(x)[2] == 1 }
