package main

import (
	"math"
	"slices"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/ops"
)

var shapeRows = []row{
	unary("contiguous clone", (*Tape).Contiguous),
	unary("positive real conj conj_physical resolve_conj resolve_neg alias_copy", (*Tape).Input),
	atLeast("atleast_1d", 1), atLeast("atleast_2d", 2),
	unary("ravel", flat),
	{"reshape view view_copy", "x shape", func(t *Tape, a *args) any { return t.Reshape(a.x, a.ints("shape")...) }},
	{"expand expand_copy broadcast_to", "x shape", func(t *Tape, a *args) any { return t.Expand(a.x, a.ints("shape")...) }},
	binary("reshape_as view_as", func(t *Tape, x, y *Tensor) *Tensor { return t.Reshape(x, y.Shape()...) }),
	binary("expand_as", func(t *Tape, x, y *Tensor) *Tensor { return t.Expand(x, y.Shape()...) }),
	{"flatten", "x start_dim end_dim", func(t *Tape, a *args) any {
		end := a.int("end_dim", -1)
		require(end == -1 || end == a.x.Rank()-1, "Flatten always ends at the last axis")
		return t.Flatten(a.x, a.int("start_dim", 0))
	}},
	{"unflatten", "x dim sizes", func(t *Tape, a *args) any {
		axis := (a.int("dim", 0) + a.x.Rank()) % a.x.Rank()
		return t.Reshape(a.x, slices.Replace(a.x.Shape(), axis, axis+1, a.ints("sizes")...)...)
	}},
	{"squeeze squeeze_copy", "x dim", func(t *Tape, a *args) any {
		require(a.has("dim"), "Squeeze needs an axis")
		return t.Squeeze(a.x, a.int("dim", 0))
	}},
	{"unsqueeze unsqueeze_copy", "x dim", func(t *Tape, a *args) any { return t.Unsqueeze(a.x, a.int("dim", 0)) }},
	{"permute permute_copy", "x dims", func(t *Tape, a *args) any { return t.Permute(a.x, a.ints("dims")...) }},
	{"transpose transpose_copy", "x dim0 dim1", func(t *Tape, a *args) any {
		return t.Transpose(a.x, a.int("dim0", 0), a.int("dim1", 0))
	}},
	unary("t t_copy T H", func(t *Tape, x *Tensor) *Tensor { return t.Transpose(x, 0, -1) }),
	unary("mT mH", func(t *Tape, x *Tensor) *Tensor { return t.Transpose(x, -2, -1) }),

	{"movedim", "x from to", func(t *Tape, a *args) any { return moveAxes(t, a.x, a.ints("from"), a.ints("to")) }},
	{"unbind unbind_copy", "x dim", func(t *Tape, a *args) any { return unbind(t, a.x, a.int("dim", 0)) }},
	{"meshgrid.list_of_tensors", "xs indexing", func(t *Tape, a *args) any { return meshgrid(t, a, a.tensors("xs")) }},
	{"meshgrid.variadic_tensors", "x y z indexing", func(t *Tape, a *args) any {
		return meshgrid(t, a, slices.Concat(a.tensors("x"), a.tensors("y"), a.tensors("z")))
	}},
	{"rot90", "x k dims", func(t *Tape, a *args) any {
		y, axes := a.x, append(a.ints("dims"), 0, 1)
		for range a.int("k", 1) & 3 {
			y = t.Transpose(t.Flip(y, axes[1]), axes[0], axes[1])
		}
		return y
	}},
	{"diff", "x n dim prepend append", func(t *Tape, a *args) any {
		require(a.int("n", 1) > 0, "no difference of order 0")
		axis := a.int("dim", -1)
		y := t.Concat(axis, slices.Concat(a.tensors("prepend"), a.tensors("x"), a.tensors("append"))...)
		for range a.int("n", 1) {
			y = t.Sub(t.Slice(y, axis, 1, math.MaxInt, 1), t.Slice(y, axis, 0, -1, 1))
		}
		return y
	}},
	joining("hstack column_stack", 1), joining("vstack", 0), joining("dstack", 2),
	splitting("tensor_split vsplit", 0), splitting("hsplit", 1), splitting("dsplit", 2),
	{functional("channel_shuffle"), "x groups", func(t *Tape, a *args) any {
		return t.Reshape(t.Transpose(t.Reshape(a.x, a.x.Dim(0), a.int("groups", 0), a.x.Dim(1)/a.int("groups", 0), -1), 1, 2), a.x.Shape()...)
	}},
	{functional("pixel_unshuffle"), "x downscale_factor", func(t *Tape, a *args) any {
		r := a.int("downscale_factor", 0)
		return t.Reshape(t.Unfold(a.x, []int{r}, ops.ConvConfig{Stride: []int{r}}), a.x.Dim(0), a.x.Dim(1)*r*r, a.x.Dim(2)/r, a.x.Dim(3)/r)
	}},

	{"select", "x dim index", func(t *Tape, a *args) any { return t.Select(a.x, a.int("dim", 0), a.int("index", 0)) }},
	{"slice", "x dim start end step", func(t *Tape, a *args) any {
		return t.Slice(a.x, a.int("dim", 0), a.int("start", 0), a.int("end", math.MaxInt), a.int("step", 1))
	}},
	{"narrow narrow_copy", "x dim start length", func(t *Tape, a *args) any {
		axis, start := a.int("dim", 0), a.int("start", 0)
		if start < 0 {
			start += a.x.Dim(axis)
		}
		return t.Slice(a.x, axis, start, start+a.int("length", 0), 1)
	}},
	{"chunk unsafe_chunk", "x chunks dim", func(t *Tape, a *args) any {
		return t.Chunk(a.x, a.int("chunks", 0), a.int("dim", 0))
	}},
	{"split.list_args split_with_sizes split_with_sizes_copy", "x sizes dim", func(t *Tape, a *args) any {
		return t.Split(a.x, a.int("dim", 0), a.ints("sizes")...)
	}},
	{"split unsafe_split", "x size dim", func(t *Tape, a *args) any {
		axis, size := a.int("dim", 0), a.int("size", 0)
		require(size > 0 && a.x.Dim(axis)%size == 0, "no split by one size that leaves a remainder")
		return t.Chunk(a.x, a.x.Dim(axis)/size, axis)
	}},
	{"cat", "xs dim", func(t *Tape, a *args) any { return t.Concat(a.int("dim", 0), a.tensors("xs")...) }},
	{"stack", "xs dim", func(t *Tape, a *args) any { return t.Stack(a.int("dim", 0), a.tensors("xs")...) }},

	{"flip", "x dims", func(t *Tape, a *args) any {
		require(len(a.ints("dims")) > 0, "no flip along no axes")
		return t.Flip(a.x, a.ints("dims")...)
	}},
	unary("flipud", func(t *Tape, x *Tensor) *Tensor { return t.Flip(x, 0) }),
	unary("fliplr", func(t *Tape, x *Tensor) *Tensor { return t.Flip(x, 1) }),
	{"roll", "x shifts dims", func(t *Tape, a *args) any {
		y, shifts := a.x, a.ints("shifts")
		if len(a.ints("dims")) == 0 {
			return t.Reshape(t.Roll(flat(t, y), shifts[0], 0), y.Shape()...)
		}
		for i, axis := range a.ints("dims") {
			y = t.Roll(y, shifts[i], axis)
		}
		return y
	}},
	{"repeat tile", "x counts", func(t *Tape, a *args) any {
		counts := a.ints("counts")
		return t.Repeat(a.x, append(slices.Repeat([]int{1}, max(a.x.Rank()-len(counts), 0)), counts...)...)
	}},
	{"repeat_interleave", "x repeats dim", func(t *Tape, a *args) any {
		if !a.has("dim") {
			return t.RepeatInterleave(flat(t, a.x), a.int("repeats", 0), 0)
		}
		return t.RepeatInterleave(a.x, a.int("repeats", 0), a.int("dim", 0))
	}},
	{"tril", "x diagonal", func(t *Tape, a *args) any { return t.Tril(a.x, a.int("diagonal", 0)) }},
	{"triu", "x diagonal", func(t *Tape, a *args) any { return t.Triu(a.x, a.int("diagonal", 0)) }},

	{"constant_pad_nd", "x pad value", pad},
	{functional("pad.constant"), "x pad mode value", pad},
	border("pad.reflect", autograd.Reflect),
	border("pad.replicate pad.replicate_negative", autograd.Replicate),
	border("pad.circular", autograd.Circular),
}

func pad(t *Tape, a *args) any { return t.Pad(a.x, a.float("value", 0), a.ints("pad")...) }

func border(names string, b autograd.Border) row {
	return row{functional(names), "x pad mode", func(t *Tape, a *args) any { return t.PadBorder(a.x, b, a.ints("pad")...) }}
}

func unbind(t *Tape, x *Tensor, axis int) []*Tensor {
	ys := make([]*Tensor, x.Dim(axis))
	for i := range ys {
		ys[i] = t.Select(x, axis, i)
	}
	return ys
}

// moveAxes is the Permute that takes each axis of from to its place in to.
func moveAxes(t *Tape, x *Tensor, from, to []int) *Tensor {
	order := slices.Repeat([]int{-1}, x.Rank())
	for i := range from {
		order[positive(to[i], x.Rank())] = positive(from[i], x.Rank())
	}
	for axis := range order {
		if !slices.Contains(order, axis) {
			order[slices.Index(order, -1)] = axis
		}
	}
	return t.Permute(x, order...)
}

func joining(names string, axis int) row {
	return row{names, "xs", func(t *Tape, a *args) any {
		xs := a.tensors("xs")
		require(!slices.ContainsFunc(xs, func(x *Tensor) bool { return x.Rank() < max(axis+1, 2) }), "Concat adds no axes")
		return t.Concat(axis, xs...)
	}}
}

func splitting(names string, axis int) row {
	return row{names, "x sections dim", func(t *Tape, a *args) any {
		axis := a.int("dim", min(axis, a.x.Rank()-1))
		if n, ok := a.values["sections"].(int); ok {
			require(a.x.Dim(axis)%n == 0, "Chunk shares out a remainder in another way")
			return t.Chunk(a.x, n, axis)
		}
		var ys []*Tensor
		start := 0
		for _, stop := range append(a.ints("sections"), math.MaxInt) {
			ys, start = append(ys, t.Slice(a.x, axis, start, stop, 1)), stop
		}
		return ys
	}}
}

func meshgrid(t *Tape, a *args, xs []*Tensor) []*Tensor {
	require(len(xs) == 2, "the line is for two axes")
	x, y := t.Reshape(xs[0], -1, 1), t.Reshape(xs[1], 1, -1)
	if a.str("indexing", "ij") == "xy" {
		x, y = t.Transpose(x, 0, 1), t.Transpose(y, 0, 1)
	}
	x, y = broadcast(t, x, y)
	return []*Tensor{x, y}
}

func atLeast(name string, rank int) row {
	return row{name, "x", func(t *Tape, a *args) any {
		x := a.tensor("x")
		return t.Reshape(x, append(slices.Repeat([]int{1}, max(rank-x.Rank(), 0)), x.Shape()...)...)
	}}
}
