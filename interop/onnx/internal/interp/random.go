package interp

import (
	"strings"

	"github.com/spoolml/spool/tensor"
)

func isRandom(op string) bool {
	return strings.HasPrefix(op, "Random") || op == "Bernoulli" || op == "Multinomial" || op == "Dropout"
}

var random = map[string]operator{
	"RandomUniform": uniform, "RandomUniformLike": uniform, "RandomNormal": normal, "RandomNormalLike": normal,
	"Bernoulli": func(c *call) *tensor.Tensor {
		p := c.in(0)
		return c.Cast(c.Less(c.Uniform(c.frame.generator, p.DType(), 0, 1, p.Shape()...), p), c.dtype("dtype", p.DType()))
	},
	"Multinomial": func(c *call) *tensor.Tensor {
		return c.Categorical(c.frame.generator, c.Expand(c.Unsqueeze(c.in(0), 1), -1, c.int("sample_size", 1), -1))
	},
	"Dropout": func(c *call) *tensor.Tensor {
		x := c.in(0)
		active := c.has(2) && tensor.Item[bool](c.peek(2))
		switch {
		case !active && !c.wants(1):
			return x
		case !active:
			return c.outputs(x, c.Ones(tensor.Bool, x.Shape()...))
		}
		factors := c.Dropout(c.frame.generator, c.Ones(x.DType(), x.Shape()...), c.number(1, "ratio", 0.5))
		return c.outputs(c.Mul(x, factors), c.Cast(factors, tensor.Bool))
	},
}

// drawn returns the type and the shape of what is to be drawn.
func (c *call) drawn() (tensor.DType, []int) {
	if c.has(0) {
		return c.dtype("dtype", c.peek(0).DType()), c.peek(0).Shape()
	}
	return c.dtype("dtype", tensor.Float32), c.attrs["shape"].Ints
}

func uniform(c *call) *tensor.Tensor {
	dtype, shape := c.drawn()
	return c.Uniform(c.frame.generator, dtype, c.float("low", 0), c.float("high", 1), shape...)
}

func normal(c *call) *tensor.Tensor {
	dtype, shape := c.drawn()
	return c.Normal(c.frame.generator, dtype, c.float("mean", 0), c.float("scale", 1), shape...)
}
