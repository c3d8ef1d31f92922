package kernel

import "github.com/spoolml/spool/tensor"

// Reduce folds X along each axis on which Out has size 1.
//
// Out has X's rank and is dense; X has any strides. Sums are at least as
// accurate as blocked sums in the Wide type, and the same on every run.
type Reduce struct {
	Op     ReduceOp
	Out, X *tensor.Tensor
	Scale  float64 // multiplies a float Sum
}

// A ReduceOp is a way of folding.
type ReduceOp uint8

// The folds. A NaN beats every number in all the extremes.
const (
	Sum      ReduceOp = iota // Out is X's float type or its Wide; int64 for any other X
	Largest                  // any dtype
	Smallest                 // any dtype
	ArgMax                   // int64 place of the first extreme, over at most one axis
	ArgMin                   //
)
