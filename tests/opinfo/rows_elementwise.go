package main

import (
	"math"
	"slices"

	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

var elementwiseRows = []row{
	unary("abs", (*Tape).Abs),
	unary("ceil", (*Tape).Ceil),
	unary("cos", (*Tape).Cos),
	unary("exp", (*Tape).Exp),
	unary("floor", (*Tape).Floor),
	unary("isfinite", (*Tape).IsFinite),
	unary("isnan", (*Tape).IsNaN),
	unary("log", (*Tape).Log),
	unary("log1p", (*Tape).Log1p),
	unary("logical_not", (*Tape).Not),
	unary("neg", (*Tape).Neg),
	unary("round", (*Tape).Round),
	unary("rsqrt", (*Tape).Rsqrt),
	unary("sigmoid", (*Tape).Sigmoid),
	unary("sign sgn", (*Tape).Sign),
	unary("sin", (*Tape).Sin),
	unary("sqrt", (*Tape).Sqrt),
	unary("square", (*Tape).Square),
	unary("tanh", (*Tape).Tanh),
	unary("tan", (*Tape).Tan),
	unary("asin", (*Tape).Asin),
	unary("acos", (*Tape).Acos),
	unary("atan", (*Tape).Atan),
	unary("sinh", (*Tape).Sinh),
	unary("cosh", (*Tape).Cosh),
	unary("asinh", (*Tape).Asinh),
	unary("acosh", (*Tape).Acosh),
	unary("atanh", (*Tape).Atanh),
	unary("erf", (*Tape).Erf),
	unary("expm1", (*Tape).Expm1),
	unary("trunc", (*Tape).Trunc),
	unary("deg2rad", func(t *Tape, x *Tensor) *Tensor { return t.Scale(x, math.Pi/180) }),
	unary("rad2deg", func(t *Tape, x *Tensor) *Tensor { return t.Scale(x, 180/math.Pi) }),
	unary("exp2", func(t *Tape, x *Tensor) *Tensor { return t.Pow(t.Full(tensor.Int64, 2), x) }),
	unary("log2", func(t *Tape, x *Tensor) *Tensor { return t.Scale(t.Log(x), math.Log2E) }),
	unary("log10", func(t *Tape, x *Tensor) *Tensor { return t.Scale(t.Log(x), math.Log10E) }),
	unary("reciprocal", func(t *Tape, x *Tensor) *Tensor { return t.PowScalar(x, -1) }),
	unary("isinf", func(t *Tape, x *Tensor) *Tensor { return t.Not(t.Or(t.IsFinite(x), t.IsNaN(x))) }),
	unary("isposinf", func(t *Tape, x *Tensor) *Tensor { return t.Equal(x, t.Full(tensor.Float32, math.Inf(1))) }),
	unary("isneginf", func(t *Tape, x *Tensor) *Tensor { return t.Equal(x, t.Full(tensor.Float32, math.Inf(-1))) }),
	unary("erfc", func(t *Tape, x *Tensor) *Tensor { return t.Affine(t.Erf(x), -1, 1) }),
	unary("special.ndtr", func(t *Tape, x *Tensor) *Tensor { return t.Affine(t.Erf(t.Scale(x, 1/math.Sqrt2)), 0.5, 0.5) }),
	unary("frac", func(t *Tape, x *Tensor) *Tensor { return t.Sub(x, t.Trunc(x)) }),
	unary("sinc", func(t *Tape, x *Tensor) *Tensor {
		angle := t.MaskedFill(t.Scale(x, math.Pi), t.Not(x), 1e-20)
		return t.Div(t.Sin(angle), angle)
	}),
	{"logit", "x eps", func(t *Tape, a *args) any {
		eps := a.float("eps", math.Inf(-1))
		p := t.Clamp(a.x, eps, 1-eps)
		outside := func(v float64) bool { return v < 0 || v > 1 }
		a.gradientDiffers(slices.ContainsFunc(tensor.ToSlice[float64](p), outside), "a result that is NaN has no derivatives")
		return t.Log(t.Div(p, t.Affine(p, -1, 1)))
	}},
	{"round.decimals_0 round.decimals_3 round.decimals_neg_3", "x decimals", func(t *Tape, a *args) any {
		unit := t.Full(a.x.DType(), math.Pow10(max(a.int("decimals", 0), -a.int("decimals", 0))))
		if a.int("decimals", 0) < 0 {
			return t.Mul(t.Round(t.Div(a.x, unit)), unit)
		}
		return t.Div(t.Round(t.Mul(a.x, unit)), unit)
	}},
	unary("bitwise_not", func(t *Tape, x *Tensor) *Tensor { return t.Not(onlyBool(x)) }),

	binary("__radd__", (*Tape).Add),
	binary("mul __rmul__", (*Tape).Mul),
	binary("div.no_rounding_mode true_divide", (*Tape).Div),
	{"pow", "x y", power},
	{"__rpow__", "y x", power},
	binary("float_power", func(t *Tape, x, y *Tensor) *Tensor {
		return t.Pow(t.Cast(x, tensor.Float64), t.Cast(y, tensor.Float64))
	}),
	binary("fmax", func(t *Tape, x, y *Tensor) *Tensor { return t.Where(t.Or(t.IsNaN(y), t.GreaterEqual(x, y)), x, y) }),
	binary("fmin", func(t *Tape, x, y *Tensor) *Tensor { return t.Where(t.Or(t.IsNaN(y), t.LessEqual(x, y)), x, y) }),
	binary("heaviside", func(t *Tape, x, y *Tensor) *Tensor { return t.Where(t.Not(x), y, t.Greater(x, t.Zeros(x.DType()))) }),
	binary("logaddexp", func(t *Tape, x, y *Tensor) *Tensor {
		x, y = broadcast(t, x, y)
		return t.LogSumExp(t.Stack(0, x, y), 0)
	}),
	{"isclose", closeParams, func(t *Tape, a *args) any { return isClose(t, a) }},
	{"allclose", closeParams, func(t *Tape, a *args) any { return t.Not(t.Sum(t.Not(isClose(t, a)))) }},
	binary("equal", func(t *Tape, x, y *Tensor) *Tensor {
		return tensor.Scalar(slices.Equal(x.Shape(), y.Shape()) && tensor.Item[int](t.Sum(t.NotEqual(x, y))) == 0)
	}),
	binary("maximum max.binary clamp_min", (*Tape).Maximum),
	binary("minimum min.binary clamp_max", (*Tape).Minimum),
	binary("atan2", (*Tape).Atan2),
	binary("fmod", (*Tape).Fmod),
	binary("remainder", (*Tape).Remainder),
	reflected("__rmod__", (*Tape).Remainder),
	{"floor_divide div.floor_rounding", "x y rounding_mode", func(t *Tape, a *args) any { return t.FloorDiv(a.pair(t)) }},
	{"div.trunc_rounding", "x y rounding_mode", func(t *Tape, a *args) any { return t.TruncDiv(a.pair(t)) }},
	binary("eq", (*Tape).Equal),
	binary("ne", (*Tape).NotEqual),
	binary("lt", (*Tape).Less),
	binary("le", (*Tape).LessEqual),
	binary("gt", (*Tape).Greater),
	binary("ge", (*Tape).GreaterEqual),
	binary("logical_and", func(t *Tape, x, y *Tensor) *Tensor { return t.And(truth(t, x), truth(t, y)) }),
	binary("logical_or", func(t *Tape, x, y *Tensor) *Tensor { return t.Or(truth(t, x), truth(t, y)) }),
	binary("logical_xor", func(t *Tape, x, y *Tensor) *Tensor { return t.NotEqual(truth(t, x), truth(t, y)) }),
	binary("bitwise_and __rand__", func(t *Tape, x, y *Tensor) *Tensor { return t.And(onlyBool(x), onlyBool(y)) }),
	binary("bitwise_or __ror__", func(t *Tape, x, y *Tensor) *Tensor { return t.Or(onlyBool(x), onlyBool(y)) }),
	binary("bitwise_xor __rxor__", func(t *Tape, x, y *Tensor) *Tensor { return t.NotEqual(onlyBool(x), onlyBool(y)) }),
	reflected("__rsub__", (*Tape).Sub),
	reflected("__rdiv__", (*Tape).Div),
	{"add", "x y alpha", func(t *Tape, a *args) any {
		x, y := a.pair(t)
		return t.Add(x, scaled(t, y, a.float("alpha", 1)))
	}},
	{"sub", "x y alpha", subtract},
	{"rsub", "y x alpha", subtract},
	{"addcmul", "x y z value", func(t *Tape, a *args) any {
		y, value := a.tensor("y"), a.float("value", 1)
		require(value == 1 || y.DType() == a.x.DType(), "two steps would round in the narrower type")
		a.differs(!a.x.DType().IsFloat(), "MulAdd gives floats")
		return t.MulAdd(scaled(t, y, value), a.tensor("z"), a.x)
	}},
	{"addcdiv", "x y z value", func(t *Tape, a *args) any {
		y := a.tensor("y")
		require(y.DType() == a.x.DType(), "two steps would round in the narrower type")
		return t.Add(a.x, scaled(t, t.Div(y, a.tensor("z")), a.float("value", 1)))
	}},
	{"lerp", "x y weight", func(t *Tape, a *args) any {
		return t.MulAdd(t.Sub(a.tensor("y"), a.x), a.operand(t, "weight", "x"), a.x)
	}},
	{"nan_to_num", "x nan posinf neginf", func(t *Tape, a *args) any {
		return t.NaNToNum(a.x, a.float("nan", 0), a.float("posinf", math.Inf(1)), a.float("neginf", math.Inf(-1)))
	}},
	{"clamp", "x min max", clamp},
	{"where", "x cond y", func(t *Tape, a *args) any {
		x, y := a.pair(t)
		return t.Where(a.tensor("cond"), x, y)
	}},
	{"masked_fill", "x mask value", func(t *Tape, a *args) any {
		if value, ok := a.values["value"].(*Tensor); ok {
			return t.Where(a.tensor("mask"), t.Cast(value, a.x.DType()), a.x)
		}
		return t.MaskedFill(a.x, a.tensor("mask"), a.float("value", 0))
	}},

	cast("bool", tensor.Bool),
	cast("byte", tensor.Uint8),
	cast("long", tensor.Int64),
	cast("half", tensor.Float16),
	cast("bfloat16", tensor.BFloat16),
	cast("float", tensor.Float32),
	cast("double", tensor.Float64),
	{"to", "x target dtype non_blocking copy", func(t *Tape, a *args) any {
		if like, ok := a.values["target"].(*Tensor); ok {
			return t.Cast(a.x, like.DType())
		}
		if target := a.str("target", ""); target != "cpu" {
			return t.Cast(a.x, parseDType(target))
		}
		return a.typed(t)
	}},
	unary("item", func(_ *Tape, x *Tensor) *Tensor {
		switch x.DType() {
		case tensor.Bool:
			return tensor.Scalar(tensor.Item[bool](x))
		case tensor.Int64:
			return tensor.Scalar(tensor.Item[int64](x))
		}
		return tensor.Scalar(tensor.Item[float64](x))
	}),

	unary(functional("relu"), (*Tape).ReLU),
	unary(functional("silu"), (*Tape).SiLU),
	unary(functional("mish"), (*Tape).Mish),
	unary(functional("logsigmoid"), (*Tape).LogSigmoid),
	unary(functional("hardsigmoid"), (*Tape).HardSigmoid),
	unary(functional("hardswish"), (*Tape).HardSwish),
	unary(functional("relu6"), func(t *Tape, x *Tensor) *Tensor { return t.Rectify(x, ops.ClampedReLU(6)) }),
	unary(functional("softsign"), func(t *Tape, x *Tensor) *Tensor { return t.Div(x, t.Shift(t.Abs(x), 1)) }),
	unary(functional("tanhshrink"), func(t *Tape, x *Tensor) *Tensor { return t.Sub(x, t.Tanh(x)) }),
	{functional("elu"), "x alpha", func(t *Tape, a *args) any { return t.ELU(a.x, a.float("alpha", 1)) }},
	{functional("celu"), "x alpha", func(t *Tape, a *args) any {
		alpha := a.float("alpha", 1)
		return t.Scale(t.ELU(t.Scale(a.x, 1/alpha), 1), alpha)
	}},
	unary(functional("selu"), func(t *Tape, x *Tensor) *Tensor { return t.Scale(t.ELU(x, 1.6732632423543772), 1.0507009873554805) }),
	{functional("softshrink"), "x lambd", func(t *Tape, a *args) any {
		return t.Sub(a.x, t.Clamp(a.x, -a.float("lambd", 0.5), a.float("lambd", 0.5)))
	}},
	{functional("hardshrink"), "x lambd", func(t *Tape, a *args) any {
		return t.MaskedFill(a.x, t.LessEqual(t.Abs(a.x), t.Full(a.x.DType(), a.float("lambd", 0.5))), 0)
	}},
	{functional("leaky_relu"), "x negative_slope", func(t *Tape, a *args) any {
		return t.LeakyReLU(a.x, a.float("negative_slope", 0.01))
	}},
	{functional("prelu"), "x weight", func(t *Tape, a *args) any { return t.PReLU(a.x, flat(t, a.tensor("weight"))) }},
	{functional("gelu"), "x approximate", func(t *Tape, a *args) any {
		if a.str("approximate", "none") == "tanh" {
			return t.GELUTanh(a.x)
		}
		return t.GELU(a.x)
	}},
	{functional("softplus"), "x beta", func(t *Tape, a *args) any {
		beta := a.float("beta", 1)
		return scaled(t, t.Softplus(scaled(t, a.x, beta)), 1/beta)
	}},
	{functional("hardtanh"), "x min_val max_val", func(t *Tape, a *args) any {
		a.differs(!a.x.DType().IsFloat() && math.Mod(a.float("max_val", 1), 1) != 0, "Clamp gives floats for fractional bounds")
		return t.Clamp(a.x, a.float("min_val", -1), a.float("max_val", 1))
	}},
	{functional("threshold"), "x threshold value", func(t *Tape, a *args) any {
		return t.MaskedFill(a.x, t.LessEqual(a.x, a.operand(t, "threshold", "x")), a.float("value", 0))
	}},
}

func truth(t *Tape, x *Tensor) *Tensor { return t.Cast(x, tensor.Bool) }

func onlyBool(x *Tensor) *Tensor {
	require(x.DType() == tensor.Bool, "no bitwise operations on integers")
	return x
}

func power(t *Tape, a *args) any {
	x, y := a.pair(t)
	a.differs(!x.DType().IsFloat() && !y.DType().IsFloat(), "Pow gives floats")
	return t.Pow(x, y)
}

const closeParams = "x y rtol atol equal_nan"

func isClose(t *Tape, a *args) *Tensor {
	x, y := a.pair(t)
	require(!a.bool("equal_nan", false), "no NaN equals another")
	near := t.LessEqual(t.Abs(t.Sub(x, y)), t.Affine(t.Abs(y), a.float("rtol", 1e-5), a.float("atol", 1e-8)))
	return t.Or(t.Equal(x, y), t.And(near, t.IsFinite(y)))
}

func subtract(t *Tape, a *args) any {
	x, y := a.pair(t)
	return t.Sub(x, scaled(t, y, a.float("alpha", 1)))
}

func clamp(t *Tape, a *args) any {
	lo, _ := a.values["min"].(*Tensor)
	hi, _ := a.values["max"].(*Tensor)
	if lo == nil && hi == nil {
		return t.Clamp(a.x, a.float("min", math.Inf(-1)), a.float("max", math.Inf(1)))
	}
	y := a.x
	if a.has("min") {
		y = t.Maximum(y, a.operand(t, "min", "x"))
	}
	if a.has("max") {
		y = t.Minimum(y, a.operand(t, "max", "x"))
	}
	return y
}

// cast leaves unspecified what becomes of a float outside an integer type's range.
func cast(name string, dtype tensor.DType) row {
	return row{name, "x", func(t *Tape, a *args) any {
		bounds, ok := map[tensor.DType][2]float64{tensor.Uint8: {-1, 256}, tensor.Int64: {-1 << 63, 1 << 63}}[dtype]
		if ok && a.x.DType().IsFloat() {
			values := tensor.ToSlice[float64](a.x)
			a.leeway.skip = func(i int) bool { return !(bounds[0] < values[i] && values[i] < bounds[1]) }
		}
		return t.Cast(a.x, dtype)
	}}
}
