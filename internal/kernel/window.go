package kernel

import "github.com/spoolml/spool/tensor"

// A Window says how a kernel slides over 1 to 3 spatial axes. Entries past the
// last axis are unused. Padding applies to both ends.
type Window struct{ Stride, Padding, Dilation [3]int }

// Conv is Y = Act(Gain·(X ⋆ W) + Bias + Addend), a cross-correlation as in PyTorch.
//
// X is [N, C, spatial…], W is [O, C/Groups, kernel…] and Y is [N, O, spatial…],
// all dense channels-last and of one float type, as is the contiguous Bias [O].
// The gradients use none of Gain, Bias, Addend and Act.
type Conv struct {
	Y, X, W, Bias *tensor.Tensor
	// Gain is [O], of the Wide type. Addend is like Y, and elsewhere in memory. Only a back
	// end whose Fusion has Finishes is given either.
	Gain, Addend *tensor.Tensor
	Window
	Groups int
	Act    Rectifier
	// Lean asks the back end to keep no copy of W, even if that would speed up the next call.
	Lean bool
}

// Pool takes the maximum or the mean of each window, for each channel.
//
// X and Y are dense channels-last floats, [N, C, spatial…]. Y's shape says how
// many windows there are; the last may overhang the padding, and the overhang is
// never counted. The maximum is the first in row-major order, and a NaN wins.
type Pool struct {
	Y, X *tensor.Tensor
	// Indices, laid out like Y, places each maximum. As uint8 it counts
	// row-major within the whole window, padding included; as int64, used for
	// adaptive windows and those of more than 256 places, within X's spatial axes.
	Indices *tensor.Tensor
	Window
	Size [3]int
	Max  bool
	// CountPadding makes a mean divide by the padded places too.
	CountPadding bool
	// Adaptive replaces Window and Size: output i of m covers the inputs from
	// ⌊i·n/m⌋ up to ⌈(i+1)·n/m⌉.
	Adaptive bool
}
