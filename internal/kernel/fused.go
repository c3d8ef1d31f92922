package kernel

import "github.com/spoolml/spool/tensor"

// Fused does the work of several Maps and Reduces in one pass over memory.
//
// Its terms are computed for each place in Shape. Every tensor has that shape,
// and a stride of 0 where it repeats. A Store may overwrite the very elements of
// a Load, which sees the old values; otherwise what is stored overlaps nothing.
type Fused struct {
	Shape []int
	Terms []Term // each after those that it uses
	// Exact asks for the very bits that the separate kernels would give.
	Exact bool
	// Forwards says that the first places are likelier to be in the cache than the last.
	Forwards bool
}

// CastAll converts each of From to its twin in To. All are contiguous vectors, of float32
// on one side and half precision on the other.
type CastAll struct{ To, From []*tensor.Tensor }

// A Term is one value of a Fused kernel, or the storing of one.
type Term struct {
	Kind  TermKind
	DType tensor.DType
	// Args are the terms that it uses, and then -1.
	Args [3]int
	// X is a Load's, Draw's or Store's tensor.
	X *tensor.Tensor

	Op MapOp // an Apply's; its operands are first converted to the Wide type of the first
	// P and Q are an Apply's scalars. P also multiplies a Fold that is a Sum.
	P, Q float64
	// Round makes a half-precision value lose the digits that its type lacks.
	// Without it, it stays a float32 until it is stored.
	Round bool

	// A Fold joins Length places, Spacing apart in Shape's row-major order, and has
	// its result at each of them. Length and Spacing are products of whole axes.
	Fold            ReduceOp // Sum, Largest or Smallest, of floats
	Length, Spacing int
}

// A TermKind says where a term's value comes from.
type TermKind uint8

// The kinds of term.
const (
	Load TermKind = iota
	// Draw is a float32 uniform of a random stream, as Random numbers them. X's
	// buffer holds that stream's State, which does not advance; X's offset and
	// strides count uniforms.
	Draw
	Apply
	Fold
	Store
)

// Fusion says which Fused kernels a back end runs. All take any Loads, Draws,
// Applies and Stores within the limits below.
type Fusion struct {
	// Exact says that a program must have the bits of the separate kernels.
	Exact bool
	Folds FoldSupport
	// LongestRow bounds the Length of a Fold with a Spacing of 1 whose result other
	// terms use. No other Fold's result is used, except to be stored.
	LongestRow int
	// Repeats says that computing a cheap value again at each place that it is
	// broadcast to costs less than a kernel of its own.
	Repeats bool
	// Toils says that arithmetic is slow beside memory, so that little is worth computing twice.
	Toils bool
	// Batches says that a launch costs more than a small kernel, so that CastAll pays.
	Batches bool
	// Rectifies says that a ReLU costs Conv and MatMul nothing.
	Rectifies bool
	// Finishes says that Conv takes a Gain and an Addend, and that in float32 and float64
	// a Bias, an Addend or BatchNorm's Residual gives the bits of a separate Map.
	Finishes bool
	// Curves says that BatchNorm takes a Curve, and has no use for a Mask without a Residual.
	Curves bool
	// Bands says that BatchNorm takes slices of wider tensors, and its gradient an Addend.
	Bands bool
	// Remakes, unless it is 0, says that BatchNorm takes a Filter and a DYFilter, and that they
	// pay for a product of at least so many bytes.
	Remakes int
	// Gates says that Recurrent takes an Order in float32 and float64.
	Gates bool
	// Forks, unless it is 0, says that two kernels can run at once: on a CPU, or in a replay on a
	// Forker. That pays for a convolution of at most so many bytes.
	Forks int
}

// FoldSupport says how many Folds one kernel may have.
type FoldSupport uint8

// The levels of support.
const (
	NoFold FoldSupport = iota
	OneFold
	// ManyFolds allows any that can see Shape as one [batch, rows, columns], and fold
	// its columns, its rows, both, or everything.
	ManyFolds
)

// Limits on a Fused kernel, which keep its arguments within a GPU's 4 KiB.
const (
	MaxFusedWork    = 96 // Applies and Folds
	MaxFusedLoads   = 16 // Loads and Draws
	MaxFusedLayouts = 16 // different sets of strides
)

// A Frame sees a kernel's places as [batch, Rows, Columns], as far as its Folds
// call for that. Sizes that none has fixed are 0.
type Frame struct {
	Rows, Columns int
	Sheet         int  // Rows·Columns
	Resident      bool // some Fold is along the columns
}

// A Reach is which axes of a Frame a Fold joins.
type Reach uint8

// The reaches.
const (
	AlongRow Reach = iota
	DownColumns
	OverSheet
	OverAll
)

// ReachOf classifies a Fold among n places.
func (f Fusion) ReachOf(n, length, spacing int) Reach {
	switch {
	case length == n:
		return OverAll
	case spacing > 1:
		return DownColumns
	case length > f.LongestRow:
		return OverSheet
	}
	return AlongRow
}

// With returns the frame that also has a Fold, if there is one.
func (f Frame) With(reach Reach, length, spacing int) (_ Frame, ok bool) {
	ok = true
	fix := func(size *int, to int) {
		ok = ok && (*size == 0 || *size == to)
		*size = to
	}
	switch reach {
	case AlongRow:
		f.Resident = true
		fix(&f.Columns, length)
	case DownColumns:
		fix(&f.Rows, length)
		fix(&f.Columns, spacing)
		fix(&f.Sheet, length*spacing)
	case OverSheet:
		fix(&f.Sheet, length)
	}
	return f, ok && (f.Columns == 0 || f.Sheet%f.Columns == 0)
}
