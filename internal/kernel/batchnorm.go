package kernel

import "github.com/spoolml/spool/tensor"

// Norm is what BatchNorm's forward and backward share:
//
//	y = Act(Scale·(X − Mean)·InvStd + Bias + Residual)
//
// All activation-sized tensors of one call have X's shape, [N, C, spatial…], its
// float type and one dense layout, which in memory is [Outer, Channels, Inner]:
// NHWC has Inner 1, and CHWN has Outer 1. Per-channel tensors are contiguous and
// of X's Wide type. Scale and Bias may each be nil.
//
// Where Fusion has Bands and Inner is 1, each of X, Y, DY and Addend may instead be a matrix
// [Outer, Channels] whose rows are further apart.
type Norm struct {
	Outer, Channels, Inner int

	X, Residual  *tensor.Tensor
	Scale, Bias  *tensor.Tensor
	Mean, InvStd *tensor.Tensor
	Eps          float64
	Act          Rectifier
	// Training says that the statistics are the batch's own.
	Training bool
	// Mask is nil, or uint8 with one bit for each element of X, lowest first, in
	// memory order, set where Act passed its input unchanged. Where it is clear,
	// the gradient is multiplied by Act.Slope; no Act has both a slope and a
	// bound. The forward writes it, in whole words of four bytes, and the backward
	// reads it. A pair of calls with no Residual may both do without.
	Mask *tensor.Tensor
	// Curve, where Fusion allows one, stands in for Act and a Residual. The forward's
	// gives y, and the backward's gives g.
	Curve Curve
	// Filter [Channels, depth, 1…], where Fusion allows one, makes X only a factor: what is
	// normalised is X·Filterᵀ + Offset, for X laid out as [Outer, depth]. All three are of one
	// half type, and Offset may be nil. Such a call is in training, has an Inner of 1, and
	// makes Y, Mean and InvStd, or DX, which is the product's gradient. It has no Total, no
	// Addend and no bands, and 8 divides Channels and depth. Its filter and its
	// activation-sized tensors start their buffers.
	Filter, Offset *tensor.Tensor
}

// The bounds of a Norm's Filter.
const (
	MaxFilterChannels = 8192
	MaxFilterDepth    = 128
)

// A Curve is an element-wise function, computed in the Wide type: the last of its terms.
// The first two are its arguments, and its steps make the others.
type Curve []CurveStep

// The numbers of a Curve's terms.
const (
	CurveInput    = iota // Scale·x̂ + Bias
	CurveGradient        // DY
	CurveSteps           // the first step's result
)

// MaxCurve bounds the steps of a Curve.
const MaxCurve = 24

// A CurveStep is a Map of earlier terms. Only a Copy rounds to its DType, except
// on an exact back end, where every term does, the input included.
type CurveStep struct {
	Op    MapOp
	Args  []int
	P, Q  float64
	DType tensor.DType
}

// BatchNorm is the forward pass. It reads X, Residual, Scale and Bias, and writes
// Y and Mask.
//
// In training it writes Mean, InvStd = 1/√(biased variance + Eps) and, if wanted,
// that Variance; the variance stays accurate under a large mean. It then sets
// running += Momentum·(batch − running), with the unbiased variance, and adds 1
// to the int64 scalar Count. A channel whose batch statistics are not finite
// keeps its running ones. With a nil Y it computes the statistics alone, and
// only then may a channel have a single value.
//
// In evaluation it normalises by RunningMean and RunningVar, changes neither,
// and writes Mean and InvStd from them if they are wanted.
type BatchNorm struct {
	Norm
	Y, Variance             *tensor.Tensor
	RunningMean, RunningVar *tensor.Tensor
	Count                   *tensor.Tensor
	Momentum                float64
	// Cumulative replaces Momentum by 1/(Count + 1), read on the device.
	Cumulative bool
}

// BatchNormGrad is the backward pass. With g = Act′·(DY + DY2), x̂ = (X − Mean)·InvStd
// and n values for each channel:
//
//	DResidual = g      DBias = Σ g      DScale = Σ g·x̂
//	DX = Scale·InvStd·(g − DBias/n − x̂·DScale/n) + Addend   in training
//	DX = Scale·InvStd·g + Addend                            in evaluation
//
// Mean and InvStd are always given. Act′ comes from Mask or else is recomputed,
// from Residual too if that is given. It reads all of Norm, and writes DX,
// DResidual and, unless there is a Total, DScale and DBias.
type BatchNormGrad struct {
	Norm
	// DY2, if given, is the gradient from a second consumer of y: adding it here
	// saves two passes over memory.
	DY, DY2       *tensor.Tensor
	DX, DResidual *tensor.Tensor
	Addend        *tensor.Tensor // only where Fusion has Bands
	DScale, DBias *tensor.Tensor // never nil
	// DYFilter [depth, Channels, 1…] does for DY what a Filter does for X, on the same terms:
	// the gradient is DY·DYFilter.
	DYFilter *tensor.Tensor
	// Total, a scalar of the Wide type, makes DScale and DBias inputs: the sums
	// over a larger batch of that many values for each channel. Synchronised
	// BatchNorm uses it.
	Total *tensor.Tensor
}
