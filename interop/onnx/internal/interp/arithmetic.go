package interp

import (
	"math"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/interop/onnx/internal/proto"
	"github.com/spoolml/spool/tensor"
)

type (
	tape       = autograd.Tape
	unaryFunc  = func(t *tape, x *tensor.Tensor) *tensor.Tensor
	binaryFunc = func(t *tape, a, b *tensor.Tensor) *tensor.Tensor
)

func unary(f unaryFunc) operator { return func(c *call) *tensor.Tensor { return f(c.Tape, c.in(0)) } }

// folded joins any number of inputs, from the left.
func folded(f binaryFunc) operator {
	return func(c *call) *tensor.Tensor {
		y := c.in(0)
		for i := 1; i < len(c.args); i++ {
			y = f(c.Tape, y, c.in(i))
		}
		return y
	}
}

var arithmetic = map[string]operator{
	"Abs": unary((*tape).Abs), "Neg": unary((*tape).Neg), "Sign": unary((*tape).Sign),
	"Ceil": unary((*tape).Ceil), "Floor": unary((*tape).Floor), "Round": unary((*tape).Round),
	"Exp": unary((*tape).Exp), "Log": unary((*tape).Log), "Sqrt": unary((*tape).Sqrt), "Erf": unary((*tape).Erf),
	"Sin": unary((*tape).Sin), "Cos": unary((*tape).Cos), "Tan": unary((*tape).Tan),
	"Asin": unary((*tape).Asin), "Acos": unary((*tape).Acos), "Atan": unary((*tape).Atan),
	"Sinh": unary((*tape).Sinh), "Cosh": unary((*tape).Cosh), "Tanh": unary((*tape).Tanh),
	"Asinh": unary((*tape).Asinh), "Acosh": unary((*tape).Acosh), "Atanh": unary((*tape).Atanh),
	"Not": unary((*tape).Not), "IsNaN": unary((*tape).IsNaN),

	"Add": folded((*tape).Add), "Sub": folded((*tape).Sub), "Mul": folded((*tape).Mul), "Sum": folded((*tape).Add),
	"Max": folded((*tape).Maximum), "Min": folded((*tape).Minimum),
	"And": folded((*tape).And), "Or": folded((*tape).Or), "Xor": folded((*tape).NotEqual),
	"Equal": folded((*tape).Equal), "Less": folded((*tape).Less), "Greater": folded((*tape).Greater),
	"LessOrEqual": folded((*tape).LessEqual), "GreaterOrEqual": folded((*tape).GreaterEqual),

	"BitwiseAnd": folded(commonBits),
	"BitwiseOr":  folded(func(t *tape, a, b *tensor.Tensor) *tensor.Tensor { return t.Add(a, t.Sub(b, commonBits(t, a, b))) }),
	"BitwiseXor": folded(func(t *tape, a, b *tensor.Tensor) *tensor.Tensor {
		both := commonBits(t, a, b)
		return t.Add(t.Sub(a, both), t.Sub(b, both))
	}),
	"BitwiseNot": func(c *call) *tensor.Tensor {
		x := c.in(0)
		ones := either(x.DType() == tensor.Uint8, 255.0, -1)
		if least, count, narrow := c.inputs[0].declared.Narrow(); narrow && least == 0 {
			ones = count - 1
		}
		return c.Sub(c.scalar(x, ones), x)
	},

	"Reciprocal": func(c *call) *tensor.Tensor { return c.Div(c.scalar(c.peek(0), 1), c.in(0)) },
	"Mean":       func(c *call) *tensor.Tensor { return c.Scale(folded((*tape).Add)(c), 1/float64(len(c.args))) },
	"Where":      func(c *call) *tensor.Tensor { return c.Where(c.in(0), c.in(1), c.in(2)) },
	"CastLike":   func(c *call) *tensor.Tensor { return c.as(c.in(0), c.peek(1).DType()) },
	"Cast":       cast, "Pow": pow, "Clip": clip, "IsInf": isInf,
	"Div": func(c *call) *tensor.Tensor {
		if c.peek(0).DType().IsFloat() {
			return c.Div(c.in(0), c.in(1))
		}
		return c.TruncDiv(c.in(0), c.in(1))
	},
	"Mod": func(c *call) *tensor.Tensor {
		if c.is("fmod") {
			return c.Fmod(c.in(0), c.in(1))
		}
		return c.Remainder(c.in(0), c.in(1))
	},
}

var activations = map[string]operator{
	"Sigmoid": unary((*tape).Sigmoid), "Softplus": unary((*tape).Softplus),
	"HardSwish": unary((*tape).HardSwish), "Mish": unary((*tape).Mish),
	"LeakyRelu": func(c *call) *tensor.Tensor { return c.LeakyReLU(c.in(0), c.float("alpha", 0.01)) },
	"Elu":       func(c *call) *tensor.Tensor { return c.ELU(c.in(0), c.float("alpha", 1)) },
	"Softsign":  func(c *call) *tensor.Tensor { return c.Div(c.in(0), c.Shift(c.Abs(c.in(0)), 1)) },
	"Relu": func(c *call) *tensor.Tensor {
		if x := c.in(0); !x.DType().IsFloat() {
			return c.Maximum(x, c.scalar(x, 0))
		}
		return c.ReLU(c.in(0))
	},
	"Selu": func(c *call) *tensor.Tensor {
		return c.Scale(c.ELU(c.in(0), c.float("alpha", 1.6732632423543772)), c.float("gamma", 1.0507009873554805))
	},
	"Celu": func(c *call) *tensor.Tensor {
		alpha := c.float("alpha", 1)
		return c.Add(c.ReLU(c.in(0)), c.Scale(c.Expm1(c.Scale(c.Clamp(c.in(0), math.Inf(-1), 0), 1/alpha)), alpha))
	},
	"Gelu": func(c *call) *tensor.Tensor {
		return choice(c, "approximate", "none", map[string]unaryFunc{"none": (*tape).GELU, "tanh": (*tape).GELUTanh})(c.Tape, c.in(0))
	},
	"Swish": func(c *call) *tensor.Tensor {
		return c.Mul(c.in(0), c.Sigmoid(c.Scale(c.in(0), c.float("alpha", 1))))
	},
	"HardSigmoid": func(c *call) *tensor.Tensor {
		return c.Clamp(c.Affine(c.in(0), c.float("alpha", 0.2), c.float("beta", 0.5)), 0, 1)
	},
	"PRelu": func(c *call) *tensor.Tensor {
		x := c.in(0)
		return c.Where(c.Greater(x, c.scalar(x, 0)), x, c.Mul(x, c.in(1)))
	},
	"ThresholdedRelu": func(c *call) *tensor.Tensor {
		x := c.in(0)
		return c.Where(c.Greater(x, c.scalar(x, c.float("alpha", 1))), x, c.scalar(x, 0))
	},
	"Shrink": func(c *call) *tensor.Tensor {
		x := c.floating(c.in(0))
		outside := c.Greater(c.Abs(x), c.scalar(x, c.float("lambd", 0.5)))
		return c.restored(c.Where(outside, c.Sub(x, c.Scale(c.Sign(x), c.float("bias", 0))), c.scalar(x, 0)))
	},
}

func cast(c *call) *tensor.Tensor {
	to := proto.Type(c.int("to", 0))
	y := c.as(c.in(0), to.DType())
	if least, count, narrow := to.Narrow(); narrow {
		y = c.Shift(c.Remainder(c.Shift(y, -least), c.scalar(y, count)), least)
	}
	return y
}

// commonBits is a & b. No kernel works on bits, so it takes the numbers apart.
func commonBits(t *tape, a, b *tensor.Tensor) *tensor.Tensor {
	worths := t.Input(tensor.FromSlice(mapped(upTo(min(8*a.DType().Size(), 63)), func(i int) int64 { return 1 << i })))
	zero, two := t.Zeros(tensor.Int64), t.Full(tensor.Int64, 2)
	bits := func(x *tensor.Tensor) *tensor.Tensor { return t.Remainder(t.FloorDiv(t.Unsqueeze(x, -1), worths), two) }
	sign := t.Where(t.Less(t.Maximum(a, b), zero), t.Input(tensor.Scalar[int64](math.MinInt64)), zero)
	return t.Cast(t.Add(t.Sum(t.Mul(t.Mul(bits(a), bits(b)), worths), -1), sign), a.DType())
}

func pow(c *call) *tensor.Tensor {
	x := c.in(0)
	switch {
	case !x.DType().IsFloat():
		y := c.Pow(c.floating(x), c.as(c.in(1), tensor.Float64))
		return c.like(c.Scale(y, 1+0x1p-50)) // a whole power may have come out just short
	case !c.isNumber(1) || c.peek(1).Rank() > x.Rank():
		return c.like(c.Pow(x, c.as(c.in(1), max(x.DType(), c.peek(1).DType()))))
	case c.number(1, "", 0) == 2:
		return c.Square(x)
	}
	return c.PowScalar(x, c.number(1, "", 0))
}

func clip(c *call) *tensor.Tensor {
	y := c.in(0)
	if y.DType().IsFloat() && (!c.has(1) || c.isNumber(1)) && (!c.has(2) || c.isNumber(2)) {
		hi := c.number(2, "max", math.Inf(1))
		return c.Clamp(y, min(c.number(1, "min", math.Inf(-1)), hi), hi)
	}
	if c.has(1) {
		y = c.Maximum(y, c.in(1))
	}
	if c.has(2) {
		y = c.Minimum(y, c.in(2))
	}
	return y
}

func isInf(c *call) *tensor.Tensor {
	x := c.in(0)
	y := c.Zeros(tensor.Bool, x.Shape()...)
	if c.int("detect_positive", 1) != 0 {
		y = c.Or(y, c.Equal(x, c.scalar(x, math.Inf(1))))
	}
	if c.int("detect_negative", 1) != 0 {
		y = c.Or(y, c.Equal(x, c.scalar(x, math.Inf(-1))))
	}
	return y
}
