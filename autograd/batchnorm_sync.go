package autograd

import (
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// gradientGroup returns the group through which an adjoint exchanges gradients.
func (t *Tape) gradientGroup(g ops.Group) ops.Group {
	if g == nil || t.precision != tensor.Float16 {
		return g
	}
	return rescaling{g, t.scaler}
}

// rescaling gathers gradients at this process's loss scale. Another's may differ,
// after an overflow in a pass that exchanged nothing else.
type rescaling struct {
	ops.Group
	scaler *LossScaler
}

func (r rescaling) AllGather(c *ops.Context, x *tensor.Tensor) *tensor.Tensor {
	scale := ops.Cast(c, r.scaler.state.Select(0, 0), x.DType())
	return ops.Mul(c, r.Group.AllGather(c, ops.Div(c, x, scale)), scale)
}

// groupSum returns the sum of every process's x. Gradients are summed over another
// form of the group.
func (t *Tape) groupSum(x *tensor.Tensor, values, gradients ops.Group) *tensor.Tensor {
	over := func(g ops.Group) linearMap {
		return func(v, _ *tensor.Tensor) *tensor.Tensor { return ops.Sum(t.ops, g.AllGather(t.ops, v), 0) }
	}
	return t.linear(call("GroupSum"), over(values)(x, nil), x, nil, over(values), over(gradients))
}
