package main

import (
	"math"
	"slices"

	"github.com/spoolml/spool/tensor"
)

type (
	reducer = func(t *Tape, x *Tensor, axes ...int) *Tensor
	ranker  = func(t *Tape, x *Tensor, k, axis int) (values, indices *Tensor)
)

var reductionRows = []row{
	reduction("sum", (*Tape).Sum),
	reduction("mean", (*Tape).Mean),
	reduction("amax max.reduction_no_dim", (*Tape).Max),
	reduction("amin min.reduction_no_dim", (*Tape).Min),
	reduction("logsumexp", (*Tape).LogSumExp),
	reduction("count_nonzero", func(t *Tape, x *Tensor, axes ...int) *Tensor { return t.Sum(truth(t, x), axes...) }),
	reduction("nansum", func(t *Tape, x *Tensor, axes ...int) *Tensor {
		return t.Sum(t.MaskedFill(x, t.IsNaN(x), 0), axes...)
	}),
	reduction("nanmean", func(t *Tape, x *Tensor, axes ...int) *Tensor {
		return t.Div(t.Sum(t.MaskedFill(x, t.IsNaN(x), 0), axes...), t.Sum(t.Equal(x, x), axes...))
	}),
	reduction("prod", func(t *Tape, x *Tensor, axes ...int) *Tensor {
		if len(axes) == 0 {
			return t.Prod(flat(t, x), 0)
		}
		return t.Prod(x, axes[0])
	}),
	logical("any", (*Tape).Max),
	logical("all", (*Tape).Min),
	{"aminmax", "x dim keepdim", func(t *Tape, a *args) any {
		return []*Tensor{reduce(t, a, a.x, (*Tape).Min), reduce(t, a, a.x, (*Tape).Max)}
	}},

	{"var var.unbiased", spreadParams, func(t *Tape, a *args) any { return variance(t, a) }},
	{"std std.unbiased", spreadParams, func(t *Tape, a *args) any { return deviation(t, a) }},
	{"var_mean var_mean.unbiased", spreadParams, func(t *Tape, a *args) any {
		return []*Tensor{variance(t, a), reduce(t, a, a.x, (*Tape).Mean)}
	}},
	{"std_mean std_mean.unbiased", spreadParams, func(t *Tape, a *args) any {
		return []*Tensor{deviation(t, a), reduce(t, a, a.x, (*Tape).Mean)}
	}},

	{"norm norm.fro norm.inf linalg.vector_norm", "x ord dim keepdim", func(t *Tape, a *args) any { return norm(t, a, a.x) }},
	{"linalg.norm", "x ord dim keepdim", func(t *Tape, a *args) any {
		require(!a.has("ord") || a.values["ord"] == "fro" || a.x.Rank() == 1 || len(a.ints("dim")) == 1, "no matrix norm but Frobenius's")
		return norm(t, a, a.x)
	}},
	{"linalg.matrix_norm", "x ord dim keepdim", func(t *Tape, a *args) any {
		require(a.values["ord"] == "fro", "no matrix norm but Frobenius's")
		return norm(t, a, a.x)
	}},
	{functional("pdist"), "x p", func(t *Tape, a *args) any {
		return t.Index(t.CDist(a.x, a.x, a.float("p", 2)), t.Triu(t.Ones(tensor.Bool, a.x.Dim(0), a.x.Dim(0)), 1))
	}},
	{"trapezoid trapz", trapezoidParams, func(t *Tape, a *args) any { return t.Sum(trapezoids(t, a), a.int("dim", -1)) }},
	{"cumulative_trapezoid", trapezoidParams, func(t *Tape, a *args) any { return t.CumSum(trapezoids(t, a), a.int("dim", -1)) }},
	{"cdist", "x y p compute_mode", func(t *Tape, a *args) any { return t.CDist(a.x, a.tensor("y"), a.float("p", 2)) }},
	{"dist", "x y ord", func(t *Tape, a *args) any { return norm(t, a, t.Sub(a.pair(t))) }},

	{"cumsum", "x dim dtype", func(t *Tape, a *args) any { return t.CumSum(a.typed(t), a.int("dim", 0)) }},
	{"cumprod", "x dim dtype", func(t *Tape, a *args) any { return t.CumProd(a.typed(t), a.int("dim", 0)) }},
	{"softmax softmax.with_dtype", "x dim dtype", func(t *Tape, a *args) any {
		return t.Softmax(a.typed(t), a.int("dim", 0))
	}},
	{"log_softmax log_softmax.with_dtype", "x dim dtype", func(t *Tape, a *args) any {
		return t.LogSoftmax(a.typed(t), a.int("dim", 0))
	}},
	{functional("softmin softmin.with_dtype"), "x dim dtype", func(t *Tape, a *args) any {
		return t.Softmax(t.Neg(a.typed(t)), a.int("dim", 0))
	}},

	masked("sum", 0, func(t *Tape, a *args, x *Tensor) *Tensor { return reduce(t, a, x, (*Tape).Sum) }),
	masked("mean", 0, func(t *Tape, a *args, x *Tensor) *Tensor {
		return t.Div(reduce(t, a, x, (*Tape).Sum), reduce(t, a, t.Expand(a.tensor("mask"), x.Shape()...), (*Tape).Sum))
	}),
	masked("amax", math.Inf(-1), func(t *Tape, a *args, x *Tensor) *Tensor { return reduce(t, a, x, (*Tape).Max) }),
	masked("amin", math.Inf(1), func(t *Tape, a *args, x *Tensor) *Tensor { return reduce(t, a, x, (*Tape).Min) }),
	masked("logsumexp", math.Inf(-1), func(t *Tape, a *args, x *Tensor) *Tensor { return reduce(t, a, x, (*Tape).LogSumExp) }),
	masked("softmax", math.Inf(-1), along((*Tape).Softmax)),
	masked("log_softmax", math.Inf(-1), along((*Tape).LogSoftmax)),
	masked("cumsum", 0, along((*Tape).CumSum)),
	masked("cumprod", 1, along((*Tape).CumProd)),

	argExtreme("argmax", (*Tape).ArgMax),
	argExtreme("argmin", (*Tape).ArgMin),
	extreme("max.reduction_with_dim", (*Tape).TopK),
	extreme("min.reduction_with_dim", (*Tape).BottomK),
	{"median", "x dim keepdim", func(t *Tape, a *args) any {
		if !a.has("dim") {
			values, _ := t.Median(flat(t, a.x), 0)
			return values
		}
		a.leeway = leeway{ranked: a.x, axis: a.int("dim", 0)}
		values, indices := t.Median(a.x, a.int("dim", 0))
		return []*Tensor{keep(t, a, values), keep(t, a, indices)}
	}},
	{"kthvalue", "x k dim keepdim", func(t *Tape, a *args) any {
		ys, axis := rank(t, a, (*Tape).BottomK, a.int("k", 0)), a.int("dim", -1)
		a.values["dim"] = axis
		return []*Tensor{keep(t, a, t.Select(ys[0], axis, -1)), keep(t, a, t.Select(ys[1], axis, -1))}
	}},
	{"quantile", "x q dim keepdim interpolation", quantile},
	{"topk", "x k dim largest sorted", func(t *Tape, a *args) any {
		require(a.bool("sorted", true), "the order is PyTorch's choice")
		if a.bool("largest", true) {
			return rank(t, a, (*Tape).TopK, a.int("k", 0))
		}
		return rank(t, a, (*Tape).BottomK, a.int("k", 0))
	}},
	{"sort", "x dim descending stable", func(t *Tape, a *args) any { return sorted(t, a) }},
	{"argsort", "x dim descending stable", func(t *Tape, a *args) any { return sorted(t, a)[1] }},
	unary("msort", func(t *Tape, x *Tensor) *Tensor {
		values, _ := t.Sort(x, 0)
		return values
	}),
}

func reduction(names string, f reducer) row {
	return row{names, "x dim keepdim dtype", func(t *Tape, a *args) any { return reduce(t, a, a.typed(t), f) }}
}

// reduce applies f along the argument "dim", and puts the axes back for "keepdim".
func reduce(t *Tape, a *args, x *Tensor, f reducer) *Tensor {
	return keep(t, a, f(t, x, a.ints("dim")...))
}

// keep gives y, a reduction along "dim", its axes back if "keepdim" says so.
func keep(t *Tape, a *args, y *Tensor) *Tensor {
	if !a.bool("keepdim", false) {
		return y
	}
	axes := a.ints("dim")
	if len(axes) == 0 {
		return t.Reshape(y, slices.Repeat([]int{1}, a.x.Rank())...)
	}
	rank := y.Rank() + len(axes)
	for axis := range rank {
		if slices.Contains(axes, axis) || slices.Contains(axes, axis-rank) {
			y = t.Unsqueeze(y, axis)
		}
	}
	return y
}

// masked is f of x with a neutral value wherever the mask is false.
func masked(name string, neutral float64, f func(t *Tape, a *args, x *Tensor) *Tensor) row {
	return row{"masked." + name, "x dim keepdim mask", func(t *Tape, a *args) any {
		if !a.has("mask") {
			a.values["mask"] = t.Ones(tensor.Bool)
		}
		return f(t, a, t.MaskedFill(a.x, t.Not(a.tensor("mask")), neutral))
	}}
}

func along(f func(t *Tape, x *Tensor, axis int) *Tensor) func(t *Tape, a *args, x *Tensor) *Tensor {
	return func(t *Tape, a *args, x *Tensor) *Tensor { return f(t, x, a.int("dim", 0)) }
}

const trapezoidParams = "x at dx dim"

func trapezoids(t *Tape, a *args) *Tensor {
	require(!a.has("at") && a.x.DType().IsFloat(), "the line is for evenly spaced floats")
	axis := a.int("dim", -1)
	return t.Scale(t.Add(t.Slice(a.x, axis, 1, math.MaxInt, 1), t.Slice(a.x, axis, 0, -1, 1)), a.float("dx", 1)/2)
}

func logical(name string, f reducer) row {
	return row{name, "x dim keepdim", func(t *Tape, a *args) any {
		require(!a.has("dim") || len(a.ints("dim")) > 0, "no reduction along no axes")
		return reduce(t, a, truth(t, a.x), f)
	}}
}

const spreadParams = "x unbiased dim keepdim correction"

func unbiased(a *args) bool {
	correction := a.float("correction", a.float("unbiased", 1))
	require(correction == 0 || correction == 1, "no correction but 0 and 1")
	return correction == 1
}

func variance(t *Tape, a *args) *Tensor {
	if unbiased(a) {
		return reduce(t, a, a.x, (*Tape).Var)
	}
	return reduce(t, a, a.x, (*Tape).BiasedVar)
}

func deviation(t *Tape, a *args) *Tensor {
	if unbiased(a) {
		return reduce(t, a, a.x, (*Tape).Std)
	}
	return t.Sqrt(variance(t, a))
}

// norm returns the vector norm of x of the order "ord".
func norm(t *Tape, a *args, x *Tensor) *Tensor {
	if a.values["ord"] == "fro" || !a.has("ord") {
		return reduce(t, a, x, (*Tape).Norm)
	}
	return keep(t, a, t.PNorm(x, a.float("ord", 2), a.ints("dim")...))
}

func quantile(t *Tape, a *args) any {
	require(a.str("interpolation", "linear") == "linear", "Quantile interpolates linearly")
	x := a.x
	if !a.has("dim") {
		x = flat(t, x)
	}
	return keep(t, a, t.Quantile(x, a.float("q", 0), a.int("dim", 0)))
}

func argExtreme(name string, f func(t *Tape, x *Tensor, axis int) *Tensor) row {
	return row{name, "x dim keepdim", func(t *Tape, a *args) any {
		a.leeway = leeway{ranked: a.x, axis: a.int("dim", 0)}
		if !a.has("dim") {
			a.leeway.ranked = flat(t, a.x)
		}
		return reduce(t, a, a.x, func(t *Tape, _ *Tensor, _ ...int) *Tensor { return f(t, a.leeway.ranked, a.leeway.axis) })
	}}
}

// rank returns k values along the argument "dim", and their places.
func rank(t *Tape, a *args, f ranker, k int) []*Tensor {
	axis := a.int("dim", -1)
	if !a.bool("stable", false) {
		a.leeway = leeway{ranked: a.x, axis: axis}
	}
	values, indices := f(t, a.x, k, axis)
	return []*Tensor{values, indices}
}

func extreme(name string, f ranker) row {
	return row{name, "x dim keepdim", func(t *Tape, a *args) any {
		ys, axis := rank(t, a, f, 1), a.int("dim", -1)
		if a.bool("keepdim", false) {
			return ys
		}
		return []*Tensor{t.Squeeze(ys[0], axis), t.Squeeze(ys[1], axis)}
	}}
}

func sorted(t *Tape, a *args) []*Tensor {
	if a.bool("descending", false) {
		return rank(t, a, (*Tape).TopK, a.x.Dim(a.int("dim", -1)))
	}
	return rank(t, a, func(t *Tape, x *Tensor, _, axis int) (*Tensor, *Tensor) { return t.Sort(x, axis) }, 0)
}
