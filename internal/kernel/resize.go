package kernel

import "github.com/spoolml/spool/tensor"

// Resize interpolates along 1 to 3 spatial axes, each shorter than 2³⁰. X and Y are dense
// channels-last floats of one type, [N, C, spatial…], which differ on some axis.
type Resize struct {
	Y, X *tensor.Tensor
	How  Interpolation
}

// An Interpolation says where in the input an output lies.
type Interpolation uint8

// The interpolations, as in package autograd.
const (
	Nearest Interpolation = iota
	Linear
	LinearAligned
)

// Line returns the whole numbers with which a linear interpolation puts output i at
// max(step·i + start, 0)/unit.
func (how Interpolation) Line(in, out int) (step, start, unit int64) {
	if how == LinearAligned {
		return int64(in - 1), 0, int64(max(out-1, 1))
	}
	return 2 * int64(in), int64(in - out), 2 * int64(out)
}

// Source returns the input at or below output i, and the share in it of the next input.
// The last input is its own next.
func (how Interpolation) Source(in, out, i int) (below int, share float64) {
	if how == Nearest {
		scale := float32(in) / float32(out) // PyTorch's rounding decides the close calls
		return min(int(float32(i)*scale), in-1), 0
	}
	step, start, unit := how.Line(in, out)
	at := max(step*int64(i)+start, 0)
	return int(at / unit), float64(at%unit) / float64(unit)
}
