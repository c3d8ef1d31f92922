package autograd

import (
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// gradientGroup returns the group through which an adjoint exchanges gradients.
func (t *Tape) gradientGroup(g ops.Group) ops.Group {
	if g == nil || t.lossScale == nil {
		return g
	}
	return rescaling{g, t.lossScale}
}

// rescaling gathers gradients at this process's loss scale. Another's may differ,
// after an overflow in a pass that exchanged nothing else.
type rescaling struct {
	ops.Group
	scale *tensor.Tensor
}

func (r rescaling) AllGather(c *ops.Context, x *tensor.Tensor) *tensor.Tensor {
	scale := ops.Cast(c, r.scale, x.DType())
	return ops.Mul(c, r.Group.AllGather(c, ops.Div(c, x, scale)), scale)
}

// groupSum returns the sum of every process's x.
func (t *Tape) groupSum(x *tensor.Tensor, g ops.Group) *tensor.Tensor {
	over := func(g ops.Group, v *tensor.Tensor) *tensor.Tensor { return ops.Sum(t.ops, g.AllGather(t.ops, v), 0) }
	adjoint := func(dy, _ *tensor.Tensor) *tensor.Tensor { return over(t.gradientGroup(g), dy) }
	return t.linear(call("GroupSum"), over(g, x), x, nil, adjoint, adjoint)
}
