package interp

import (
	"cmp"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/interop/onnx/internal/proto"
	"github.com/spoolml/spool/tensor"
)

// quantized has the operators on integers that stand for floats. Their products are taken in floats, and are exact.
var quantized = map[string]operator{
	"DynamicQuantizeLinear": quantizeDynamically,
	"QuantizeLinear": func(c *call) *tensor.Tensor {
		scale := c.spread(1)
		return c.saturated(c.Div(c.as(c.in(0), scale.DType()), scale), c.spread(2), c.integerType(2))
	},
	"DequantizeLinear": func(c *call) *tensor.Tensor {
		scale := c.spread(1)
		y := c.Mul(c.centred(c.in(0), c.spread(2), tensor.Float32), c.as(scale, tensor.Float32))
		return c.as(y, c.dtype("output_dtype", scale.DType()))
	},
	"MatMulInteger": integerProduct, "ConvInteger": integerConv,
}

const (
	uint8Type proto.Type = 2
	int8Type  proto.Type = 3
)

// integerType returns the type of a result whose zero point is an input. Narrow integers are
// all held as int64, so it takes the file's word.
func (c *call) integerType(i int) proto.Type {
	if !c.has(i) || c.peek(i).DType() == tensor.Uint8 {
		return proto.Type(cmp.Or(c.int("output_dtype", 0), int(uint8Type)))
	}
	return cmp.Or(c.node.inputs[i].declared, int8Type)
}

// spread shapes a scale or a zero point, which may be left out, to broadcast with the first input.
func (c *call) spread(i int) *tensor.Tensor {
	v, x := c.optional(i), c.peek(0)
	switch block := c.int("block_size", 0); {
	case v == nil:
		return nil
	case v.Len() == 1:
		return c.Reshape(v)
	case block > 0:
		return c.Slice(c.RepeatInterleave(v, block, c.axis(1)), c.axis(1), 0, x.Dim(c.axis(1)), 1)
	}
	return c.along(v, c.axis(1), x.Rank())
}

// centred returns x less a zero point, which may be nil.
func (c *call) centred(x, zero *tensor.Tensor, dtype tensor.DType) *tensor.Tensor {
	if x = c.as(x, dtype); zero != nil {
		x = c.Sub(x, c.as(zero, dtype))
	}
	return x
}

// saturated rounds x, adds a zero point that may be nil, and clamps that to the range of a type.
func (c *call) saturated(x, zero *tensor.Tensor, to proto.Type) *tensor.Tensor {
	least, count, narrow := to.Narrow()
	if !narrow {
		count = 256
	}
	if x = c.Round(c.as(x, max(x.DType(), tensor.Float32))); zero != nil {
		x = c.Add(x, c.as(zero, x.DType()))
	}
	return c.Cast(c.Clamp(x, least, least+count-1), to.DType())
}

// exactTerms is how many products of two bytes float32 can add with no rounding.
const exactTerms = 256

func integerProduct(c *call) (y *tensor.Tensor) {
	zero := c.optional(2)
	if zero != nil && zero.Rank() == 1 { // one for each row
		zero = c.Unsqueeze(zero, 1)
	}
	dtype := tensor.Float32
	if one := c.Ones(dtype, 1, 1); c.MatMul(one, one).DType() != dtype { // mixed precision spares only float64
		dtype = tensor.Float64
	}
	a, b := c.centred(c.in(0), zero, dtype), c.centred(c.in(1), c.optional(3), dtype)
	inner := max(b.Rank()-2, 0)
	if a.Dim(-1) != b.Dim(inner) {
		kernel.Failf("cannot multiply %v by %v", a.Shape(), b.Shape())
	}
	for from := 0; y == nil || from < a.Dim(-1); from += exactTerms {
		part := c.Cast(c.MatMul(c.Slice(a, -1, from, from+exactTerms, 1), c.Slice(b, inner, from, from+exactTerms, 1)), tensor.Int64)
		if y != nil {
			part = c.Add(y, part)
		}
		y = part
	}
	return y
}

// integerConv works in float64, since the quick ways to convolve in float32 round.
func integerConv(c *call) *tensor.Tensor {
	weight, zero := c.in(1), c.optional(3)
	if zero != nil {
		zero = c.along(zero, 0, weight.Rank())
	}
	return c.Cast(c.convolve(c.centred(c.in(0), c.optional(2), tensor.Float64), c.centred(weight, zero, tensor.Float64), nil), tensor.Int64)
}

func quantizeDynamically(c *call) *tensor.Tensor {
	x := c.in(0)
	zero := c.scalar(x, 0)
	lo, hi := c.Minimum(c.Min(x), zero), c.Maximum(c.Max(x), zero)
	scale := c.Div(c.Sub(hi, lo), c.scalar(x, 255))
	scale = c.MaskedFill(scale, c.Equal(scale, zero), 1)
	point := c.saturated(c.Div(c.Neg(lo), scale), nil, uint8Type)
	return c.outputs(c.saturated(c.Div(x, scale), point, uint8Type), scale, point)
}
