// Package vec holds the inner loops of the CPU's memory-bound kernels: all but
// the matrix product and convolution.
//
// Each loop is a plain generic Go function, which defines what it computes. Most
// have float32 twins in assembly, and plain arithmetic has float64 ones, which the command
// asmgen/vec writes for AVX2, AVX-512 and NEON from one description. The assembly checks
// no bounds: every slice must be as long as its Go twin needs.
package vec

import (
	"github.com/spoolml/spool/internal/cpu/isa"
	"github.com/spoolml/spool/internal/kernel"
)

// Number is a type in which loops compute. Those that make sense only for
// floats are never called on int64.
type Number = kernel.Number

// Kernels is the loops for one type and instruction set. The function that a
// field is named after, in lower case, documents it.
type Kernels[T Number] struct {
	// Map lacks Iota, which depends on the place. Its Copy converts nothing.
	Map [kernel.NumMapOps]MapFunc[T]

	Sum, SumSquares, Largest, Smallest func(x []T) T
	ExpSum                             func(y, x []T, shift T) T
	ExpSlopes                          func(x, dy []T, shift, mean T)

	Moments   [2]func(sum, squares, x, mean []T, width int)
	Normalize [2]func(y, x, z, mean, gain, bias []T, width int, slope, bound T)
	GradSums  [2]func(sum, dot, x, dy, mean, gain, bias []T, width int, slope, bound T)
	GradInput [2]func(dx, x, dy, mean, gain, bias, drift, tilt []T, width int, slope, bound T)

	RectifyMask func(y []T, mask []byte, slope, bound T)
	ApplyMask   func(y, a, b []T, mask []byte, set, unset T)

	PoolMax   func(y []T, places []byte, x []T, taps []Tap[T], run *Run)
	PoolSum   func(y, x []T, taps []Tap[T], run *Run)
	PoolRoute func(dx []T, places []byte, dy []T, taps []Tap[T], run *Run)

	SGD, Adam, RMSprop UpdateFunc[T]

	Uniforms func(dst []T, key0, key1, count0, count1 uint32)

	Transpose                 func(dst, src []T, rows, cols, dstStep, srcStep int)
	Evens, Reverse            func(dst, src []T)
	ScaleRows                 func(dst, src, scales []T, width, dstStep, srcStep int)
	FromBytes                 func(dst []T, src []byte)
	ToTruths                  func(dst []byte, src []T) // 1 for all but 0
	FromFloat16, FromBFloat16 func(dst []T, src []uint16)
	ToFloat16, ToBFloat16     func(dst []uint16, src []T)
	RoundToBFloat16           func(dst, src []T)
	FromFloat64               func(dst []T, src []float64)
	ToFloat64                 func(dst []float64, src []T)
	Prefetch                  func(x []T)

	// These are only in assembly, for install to complete. doubles has some maps of float64.
	numbersToBFloat16 func(dst []uint16, src []float32) (sum float32)
	doubles           [kernel.NumMapOps]MapFunc[float64]
}

func plain[T Number]() *Kernels[T] {
	k := &Kernels[T]{
		Map: maps[T](),
		Sum: sum[T], SumSquares: sumSquares[T], Largest: largest[T], Smallest: smallest[T],
		ExpSum: expSum[T], ExpSlopes: expSlopes[T],
		RectifyMask: rectifyMask[T], ApplyMask: applyMask[T],
		PoolMax: poolMax[T], PoolSum: poolSum[T], PoolRoute: poolRoute[T],
		SGD: sgd[T], Adam: adam[T], RMSprop: rmsprop[T],
		Uniforms: uniforms[T], Transpose: transpose[T], Evens: evens[T], Reverse: reverse[T], ScaleRows: scaleRows[T],
		FromBytes: fromBytes[T], ToTruths: toTruths[T],
		FromFloat16: fromFloat16[T], FromBFloat16: fromBFloat16[T], ToFloat16: toFloat16[T], ToBFloat16: toBFloat16[T],
		RoundToBFloat16: roundToBFloat16[T], FromFloat64: convert[T, float64], ToFloat64: convert[float64, T], Prefetch: prefetch[T],
	}
	for _, by := range []Lanes{ByColumn, ByRow} {
		n := norm[T]{by}
		k.Moments[by], k.Normalize[by], k.GradSums[by], k.GradInput[by] = n.moments, n.normalize, n.gradSums, n.gradInput
	}
	return k
}

var (
	float32s = [isa.Count]*Kernels[float32]{isa.Go: plain[float32]()} // generated code adds the rest
	float64s = [isa.Count]*Kernels[float64]{isa.Go: plain[float64]()}
	int64s   = plain[int64]()
)

// For returns the loops of the active instruction set.
func For[T Number]() *Kernels[T] {
	var k any
	switch any(T(0)).(type) {
	case float32:
		k = float32s[isa.Active()]
	case float64:
		k = float64s[isa.Active()]
	default:
		k = int64s
	}
	return k.(*Kernels[T])
}
