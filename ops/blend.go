package ops

import (
	"slices"

	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

// A Blend sends a result into a tensor of the caller's, as cuDNN does:
//
//	Into = Alpha·result + Beta·Into
//
// With Beta 0 the old contents are not read, so they may be anything.
type Blend struct {
	Into        *tensor.Tensor
	Alpha, Beta float64
}

// target returns where a kernel should write: Into itself if that will do, or
// else a new tensor. b may be nil.
func (b *Blend) target(o exec.Op, name string, dtype tensor.DType, order layout.Order, shape []int, inputs ...*tensor.Tensor) *tensor.Tensor {
	if b != nil {
		if b.Into == nil {
			kernel.Failf("%s has no tensor to blend into", name)
		}
		o.Optional(b.Into)
		exec.Expect(name, b.Into, dtype, shape...)
		o.Writes(b.Into)
		overlaps := slices.ContainsFunc(inputs, func(x *tensor.Tensor) bool { return shareMemory(b.Into, x) })
		if b.Beta == 0 && !overlaps && order.Matches(shape, kernel.Strides(b.Into)) {
			return b.Into
		}
	}
	return o.New(dtype, order, shape...)
}

// finish blends what the kernel wrote to the target, and returns the outcome as a tensor of o's own.
func (b *Blend) finish(o exec.Op, result *tensor.Tensor) *tensor.Tensor {
	switch {
	case b == nil:
		return result
	case b.Beta != 0:
		o.Map(kernel.Map{Op: kernel.Axpby, Out: b.Into, A: result, B: b.Into, P: b.Alpha, Q: b.Beta})
	case b.Into != result || b.Alpha != 1:
		o.Map(kernel.Map{Op: kernel.Affine, Out: b.Into, A: result, P: b.Alpha})
	}
	return o.Alias(b.Into)
}
