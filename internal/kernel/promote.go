package kernel

import "github.com/spoolml/spool/tensor"

// Promote returns PyTorch's common type: the widest, except that a tensor of
// rank 0 counts only where its kind (bool, integer, float) is higher.
func Promote(xs ...*tensor.Tensor) tensor.DType {
	var arrays, scalars tensor.DType
	for _, x := range xs {
		if x.Rank() == 0 {
			scalars = Wider(scalars, x.DType())
		} else {
			arrays = Wider(arrays, x.DType())
		}
	}
	if arrays <= tensor.Bool || scalars.IsFloat() && !arrays.IsFloat() {
		return Wider(arrays, scalars)
	}
	return arrays
}

// Wider returns the narrowest type that holds both a and b.
func Wider(a, b tensor.DType) tensor.DType {
	if min(a, b) == tensor.Float16 && max(a, b) == tensor.BFloat16 {
		return tensor.Float32
	}
	return max(a, b)
}
