package interp

import (
	"context"
	"slices"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// Turning a quantized model's weights into floats would take most of each run, so it is done once, at import.

// An unpacking is a way to make floats of stored integers. Nodes that share one share its result.
type unpacking struct {
	weight, scale, zero *slot // the last two may be nil
	axis                int   // along which those vary
	dtype               tensor.DType
}

func (n *node) input(i int) *slot { return first(n.inputs[min(i, len(n.inputs)):], nil) }

// unpack gives an integer product its right factor less its zero point. For a DequantizeLinear
// node it returns a constant to take its place, or else nil.
func (b *builder) unpack(n *node) *slot {
	u := unpacking{weight: n.input(1), zero: n.input(3)}
	switch n.op {
	case "MatMulInteger":
		u.axis, u.dtype = -1, tensor.Float32
	case "ConvInteger":
		u.axis, u.dtype = 0, tensor.Float64
	case "DequantizeLinear":
		if scale := n.input(1); scale != nil && scale.constant != nil && !n.is("block_size") && !n.is("output_dtype") && scale.constant.DType() == tensor.Float32 {
			return b.unpacked(unpacking{n.input(0), scale, n.input(2), n.int("axis", 1), tensor.Float32})
		}
		return nil
	default:
		return nil
	}
	if s := b.unpacked(u); s != nil {
		n.inputs = []*slot{n.inputs[0], s, n.input(2)}
	}
	return nil
}

// stored reports whether the file has all of u's tensors, in shapes that fit.
func (u unpacking) stored() bool {
	if u.weight == nil || u.weight.constant == nil || u.weight.constant.DType().IsFloat() {
		return false
	}
	x := u.weight.constant
	return !slices.ContainsFunc([]*slot{u.scale, u.zero}, func(s *slot) bool {
		if s == nil || s.constant == nil {
			return s != nil
		}
		v := s.constant
		return v.Len() != 1 && (v.Rank() != 1 || u.axis < -x.Rank() || u.axis >= x.Rank() || v.Len() != x.Dim(u.axis))
	})
}

// unpacked returns u's result, or nil if it must wait for a run.
func (b *builder) unpacked(u unpacking) *slot {
	if b.unpackings[u] != nil || !u.stored() {
		return b.unpackings[u]
	}
	x, s := u.weight.constant, b.slot(u.weight.name)
	b.charge(u.weight, x.Len())
	kernel.Check(autograd.Infer(context.Background(), tensor.Host(), func(t *autograd.Tape) error {
		c := &call{Tape: t}
		spread := func(s *slot) *tensor.Tensor {
			switch {
			case s == nil:
				return nil
			case s.constant.Len() == 1:
				return c.Reshape(s.constant)
			}
			return c.along(s.constant, within(u.axis, x.Rank()), x.Rank())
		}
		y := c.centred(x, spread(u.zero), u.dtype)
		if u.scale != nil {
			y = c.Mul(y, spread(u.scale))
		}
		s.constant = exec.HostCopy(y)
		return nil
	}))
	b.unpackings[u] = s
	return s
}
