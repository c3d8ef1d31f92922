package kernel

import "github.com/spoolml/spool/tensor"

// MatMul writes Out[B,M,N] = Act(A[B,M,K]·B[B,K,N] + Bias[N] + Addend), and reads the rest.
//
// A and B have one float type. They have stride 1 on one of their last two axes, at
// least that axis's size on the other, and any batch stride, 0 included; for axes of
// size 1 this holds as far as any stride could make it so. Out is contiguous, and of
// their type or, with no Bias, of its Wide. Addend is like Out, and may be Out itself.
//
// On a CPU, Addend and Act give the bits of separate calls of Map.
type MatMul struct {
	Out, A, B    *tensor.Tensor
	Bias, Addend *tensor.Tensor
	Act          Rectifier
}
