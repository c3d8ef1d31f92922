package tests_test

import (
	"math"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// Short names keep the tables' rows on one line.
type (
	tape  = *autograd.Tape
	array = *tensor.Tensor
)

func unary(f func(tape, array) array) func(*run) array {
	return func(r *run) array { return f(r.Tape, r.x()) }
}

func binary(f func(tape, array, array) array) func(*run) array {
	return func(r *run) array { return f(r.Tape, r.x(), r.in("other")) }
}

// withInt is for an operation with one integer setting.
func withInt(f func(tape, array, int) array, name string) func(*run) array {
	return func(r *run) array { return f(r.Tape, r.x(), r.whole(name, 0)) }
}

// withList is for an operation with one list of integers.
func withList(f func(tape, array, ...int) array, name string) func(*run) array {
	return func(r *run) array { return f(r.Tape, r.x(), r.list(name)...) }
}

func (r *run) dim() int { return r.whole("dim", 0) }

// joined makes one y of several results.
func (r *run) joined(xs ...array) array {
	var flat []array
	for _, x := range xs {
		if x != nil {
			flat = append(flat, r.Reshape(x, x.Len()))
		}
	}
	return r.Concat(0, flat...)
}

func (r *run) ranked(values, indices array) array {
	r.out("indices", indices)
	return values
}

// tensorOps have the names of PyTorch's functions, and their arguments for settings.
var tensorOps = opTable{
	"full":   func(r *run) array { return r.Full(r.dtype, r.num("value", 0), r.list("size")...) },
	"arange": func(r *run) array { return r.Arange(r.dtype, r.num("start", 0), r.num("end", 0), r.num("step", 1)) },
	"linspace": func(r *run) array {
		return r.Linspace(r.dtype, r.num("start", 0), r.num("end", 0), r.whole("steps", 0))
	},
	"eye":     func(r *run) array { return r.Eye(r.dtype, r.whole("n", 0)) },
	"one_hot": func(r *run) array { return r.OneHot(r.x(), r.whole("num_classes", 0), tensor.Int64) },
	"to":      func(r *run) array { return r.Cast(r.x(), setting(r, "dtype", r.dtype)) },

	"abs": unary(tape.Abs), "neg": unary(tape.Neg), "sign": unary(tape.Sign), "square": unary(tape.Square),
	"exp": unary(tape.Exp), "log": unary(tape.Log), "log1p": unary(tape.Log1p), "sqrt": unary(tape.Sqrt), "rsqrt": unary(tape.Rsqrt),
	"sin": unary(tape.Sin), "cos": unary(tape.Cos), "floor": unary(tape.Floor), "ceil": unary(tape.Ceil), "round": unary(tape.Round),
	"tanh": unary(tape.Tanh), "sigmoid": unary(tape.Sigmoid), "relu": unary(tape.ReLU), "silu": unary(tape.SiLU),
	"softplus": unary(tape.Softplus), "mish": unary(tape.Mish), "logsigmoid": unary(tape.LogSigmoid),
	"hardsigmoid": unary(tape.HardSigmoid), "hardswish": unary(tape.HardSwish), "glu": withInt(tape.GLU, "dim"),

	"relu6":      func(r *run) array { return r.Rectify(r.x(), ops.ClampedReLU(6)) },
	"leaky_relu": func(r *run) array { return r.LeakyReLU(r.x(), r.num("negative_slope", 0.01)) },
	"elu":        func(r *run) array { return r.ELU(r.x(), r.num("alpha", 1)) },
	"prelu":      func(r *run) array { return r.PReLU(r.x(), r.in("weight")) },
	"clamp":      func(r *run) array { return r.Clamp(r.x(), r.num("min", math.Inf(-1)), r.num("max", math.Inf(1))) },
	"affine":     func(r *run) array { return r.Affine(r.x(), r.num("scale", 1), r.num("shift", 0)) },
	"pow_scalar": func(r *run) array { return r.PowScalar(r.x(), r.num("exponent", 1)) },
	"gelu": func(r *run) array {
		return choice(r, "approximate", "none", opTable{"none": unary(tape.GELU), "tanh": unary(tape.GELUTanh)})(r)
	},

	"add": binary(tape.Add), "sub": binary(tape.Sub), "mul": binary(tape.Mul), "div": binary(tape.Div), "pow": binary(tape.Pow),
	"maximum": binary(tape.Maximum), "minimum": binary(tape.Minimum), "matmul": binary(tape.MatMul),
	"eq": binary(tape.Equal), "ne": binary(tape.NotEqual), "lt": binary(tape.Less), "le": binary(tape.LessEqual),
	"gt": binary(tape.Greater), "ge": binary(tape.GreaterEqual), "logical_and": binary(tape.And), "logical_or": binary(tape.Or),
	"logical_not": unary(tape.Not), "isnan": unary(tape.IsNaN), "isfinite": unary(tape.IsFinite),

	"mul_add":     func(r *run) array { return r.MulAdd(r.x(), r.in("other"), r.in("addend")) },
	"where":       func(r *run) array { return r.Where(r.in("mask"), r.x(), r.in("other")) },
	"masked_fill": func(r *run) array { return r.MaskedFill(r.x(), r.in("mask"), r.num("value", 0)) },

	"sum": withList(tape.Sum, "dim"), "mean": withList(tape.Mean, "dim"), "amax": withList(tape.Max, "dim"), "amin": withList(tape.Min, "dim"),
	"std": withList(tape.Std, "dim"), "norm": withList(tape.Norm, "dim"), "logsumexp": withList(tape.LogSumExp, "dim"),
	"argmax": withInt(tape.ArgMax, "dim"), "argmin": withInt(tape.ArgMin, "dim"), "cumsum": withInt(tape.CumSum, "dim"),
	"softmax": withInt(tape.Softmax, "dim"), "log_softmax": withInt(tape.LogSoftmax, "dim"), "normalize": withInt(tape.Normalize, "dim"),
	"prod": withInt(tape.Prod, "dim"),
	"var": func(r *run) array {
		return []func(array, ...int) array{r.BiasedVar, r.Var}[r.whole("correction", 1)](r.x(), r.list("dim")...)
	},
	"sort": func(r *run) array { return r.ranked(r.Sort(r.x(), r.dim())) },
	"topk": func(r *run) array {
		if !r.flag("largest", true) {
			return r.ranked(r.BottomK(r.x(), r.whole("k", 0), r.dim()))
		}
		return r.ranked(r.TopK(r.x(), r.whole("k", 0), r.dim()))
	},

	"reshape": withList(tape.Reshape, "shape"), "permute": withList(tape.Permute, "dims"), "expand": withList(tape.Expand, "size"),
	"repeat": withList(tape.Repeat, "repeats"), "flip": withList(tape.Flip, "dims"), "flatten": withInt(tape.Flatten, "start_dim"),
	"squeeze": withInt(tape.Squeeze, "dim"), "unsqueeze": withInt(tape.Unsqueeze, "dim"), "tril": withInt(tape.Tril, "diagonal"),
	"triu": withInt(tape.Triu, "diagonal"), "pixel_shuffle": withInt(tape.PixelShuffle, "upscale_factor"),

	"transpose":         func(r *run) array { return r.Transpose(r.x(), r.whole("dim0", 0), r.whole("dim1", 0)) },
	"select":            func(r *run) array { return r.Select(r.x(), r.dim(), r.whole("index", 0)) },
	"cat":               func(r *run) array { return r.Concat(r.dim(), r.x(), r.in("other"), r.in("third")) },
	"stack":             func(r *run) array { return r.Stack(r.dim(), r.x(), r.in("other"), r.in("third")) },
	"split":             func(r *run) array { return r.joined(r.Split(r.x(), r.dim(), r.list("sizes")...)...) },
	"chunk":             func(r *run) array { return r.joined(r.Chunk(r.x(), r.whole("chunks", 0), r.dim())...) },
	"roll":              func(r *run) array { return r.Roll(r.x(), r.whole("shifts", 0), r.whole("dims", 0)) },
	"repeat_interleave": func(r *run) array { return r.RepeatInterleave(r.x(), r.whole("repeats", 0), r.dim()) },
	"gather":            func(r *run) array { return r.Gather(r.x(), r.dim(), r.in("index")) },
	"scatter_add":       func(r *run) array { return r.ScatterAdd(r.x(), r.dim(), r.in("index"), r.in("src")) },
	"scatter":           func(r *run) array { return r.Scatter(r.x(), r.dim(), r.in("index"), r.in("src")) },
	"index_select":      func(r *run) array { return r.IndexSelect(r.x(), r.dim(), r.in("index")) },
	"interpolate":       func(r *run) array { return r.Resize(r.x(), r.interpolation(), r.list("size")...) },
	"slice": func(r *run) array {
		return r.Slice(r.x(), r.dim(), r.whole("start", 0), r.whole("end", math.MaxInt), r.whole("step", 1))
	},
	"pad": func(r *run) array {
		if border := r.border("mode", "constant"); border != 0 {
			return r.PadBorder(r.x(), border, r.list("pad")...)
		}
		return r.Pad(r.x(), r.num("value", 0), r.list("pad")...)
	},
	"einsum": func(r *run) array {
		return r.Einsum(setting(r, "equation", ""), []array{r.x(), r.optional("other"), r.optional("third")}[:len(r.c.inputs)]...)
	},
	"attention": func(r *run) array {
		cfg := autograd.AttentionConfig{Causal: r.flag("is_causal", false), Scale: r.num("scale", 0), Bias: r.optional("attn_mask")}
		cfg.CausalOffset = r.whole("offset", 0)
		if cfg.Bias != nil && cfg.Bias.DType() == tensor.Bool {
			cfg.Blocked, cfg.Bias = r.Not(cfg.Bias), nil
		}
		return r.Attention(r.x(), r.in("key"), r.in("value"), cfg)
	},
}

func (r *run) border(name, none string) autograd.Border {
	return choice(r, name, none, map[string]autograd.Border{none: 0, "reflect": autograd.Reflect, "replicate": autograd.Replicate, "circular": autograd.Circular})
}

func (r *run) interpolation() autograd.Interpolation {
	linear := autograd.Linear
	if r.flag("align_corners", false) {
		linear = autograd.LinearAligned
	}
	return choice(r, "mode", "nearest", map[string]autograd.Interpolation{"nearest": autograd.Nearest, "linear": linear, "bilinear": linear, "trilinear": linear})
}
