package main

import (
	"math"
	"slices"

	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

var indexRows = []row{
	{"gather", "x dim index", func(t *Tape, a *args) any { return t.Gather(a.x, a.int("dim", 0), a.tensor("index")) }},
	{"take_along_dim", "x index dim", func(t *Tape, a *args) any {
		index, axis := a.tensor("index"), a.int("dim", 0)
		if !a.has("dim") {
			return t.Gather(flat(t, a.x), 0, flat(t, index))
		}
		shape := a.x.Shape()
		shape[(axis+len(shape))%len(shape)] = index.Dim(axis)
		require(slices.Equal(shape, index.Shape()), "Gather does not broadcast")
		return t.Gather(a.x, axis, index)
	}},
	{"index_select", "x dim index", func(t *Tape, a *args) any {
		return t.IndexSelect(a.x, a.int("dim", 0), a.tensor("index"))
	}},
	{"scatter_add", "x dim index src", func(t *Tape, a *args) any { return scatter(t, a, true) }},
	{"scatter", "x dim index src reduce", func(t *Tape, a *args) any {
		require(a.str("reduce", "") != "multiply", "no scatter that multiplies")
		return scatter(t, a, a.has("reduce"))
	}},
	{"scatter_reduce.sum", "x dim index src reduce include_self", func(t *Tape, a *args) any {
		return scatter(t, a, a.bool("include_self", true))
	}},

	{"__getitem__", "x index", getItem},
	binary("take", func(t *Tape, x, index *Tensor) *Tensor { return t.Index(flat(t, x), index) }),
	binary("masked_select", func(t *Tape, x, mask *Tensor) *Tensor { return t.Index(broadcast(t, x, mask)) }),
	{"masked_scatter", "x mask source", func(t *Tape, a *args) any {
		x, mask := broadcast(t, a.x, a.tensor("mask"))
		return t.IndexPut(x, t.Slice(flat(t, a.tensor("source")), 0, 0, tensor.Item[int](t.Sum(mask)), 1), mask)
	}},
	{"index_put", "x indices values accumulate", func(t *Tape, a *args) any {
		return put(a)(t, a.x, a.tensor("values"), a.tensors("indices")...)
	}},
	{"put", "x index values accumulate", func(t *Tape, a *args) any {
		return t.Reshape(put(a)(t, flat(t, a.x), flat(t, a.tensor("values")), flat(t, a.tensor("index"))), a.x.Shape()...)
	}},
	{"index_add", "x dim index src alpha", func(t *Tape, a *args) any {
		return t.IndexAdd(a.x, a.int("dim", 0), a.tensor("index"), scaled(t, a.tensor("src"), a.float("alpha", 1)))
	}},
	{"index_copy", "x dim index values", func(t *Tape, a *args) any {
		a.gradientDiffers(repeats(a.tensor("index"), 1), "a value that is overwritten gets no gradient")
		return putAlong(t, a, a.tensor("index"), a.tensor("values"))
	}},
	{"index_fill", "x dim index value", func(t *Tape, a *args) any {
		return putAlong(t, a, a.tensor("index"), t.Cast(a.operand(t, "value", "x"), a.x.DType()))
	}},
	{"select_scatter", "x src dim index", func(t *Tape, a *args) any {
		return putAlong(t, a, a.operand(t, "index", ""), a.tensor("src"))
	}},
	{"slice_scatter", "x src dim start end step", func(t *Tape, a *args) any {
		places := t.Slice(count(t, a.x.Dim(a.int("dim", 0))), 0, a.int("start", 0), a.int("end", math.MaxInt), a.int("step", 1))
		return putAlong(t, a, places, a.tensor("src"))
	}},

	{"nonzero argwhere", "x as_tuple", func(t *Tape, a *args) any {
		if a.bool("as_tuple", false) {
			require(a.x.Rank() > 0, "a scalar has no axis")
			return unbind(t, t.NonZero(a.x), 1)
		}
		return t.NonZero(a.x)
	}},
	unique("unique", (*Tape).Unique),
	unique("unique_consecutive", (*Tape).UniqueConsecutive),
	{"bincount", "x weights minlength", func(t *Tape, a *args) any {
		return t.BinCount(a.x, a.tensor("weights"), a.int("minlength", 0))
	}},
	{"searchsorted", "x y right side out_int32", search},
	{"bucketize", "y x right out_int32", search},
	binary("isin", func(t *Tape, x, y *Tensor) *Tensor { return t.Max(t.Equal(t.Unsqueeze(x, -1), flat(t, y)), -1) }),

	{"diagonal diagonal_copy", "x offset dim1 dim2", func(t *Tape, a *args) any {
		return t.Diagonal(a.x, a.int("offset", 0), a.int("dim1", 0), a.int("dim2", 1))
	}},
	{"linalg.diagonal", "x offset dim1 dim2", func(t *Tape, a *args) any {
		return t.Diagonal(a.x, a.int("offset", 0), a.int("dim1", -2), a.int("dim2", -1))
	}},
	{"diag_embed", "x offset dim1 dim2", func(t *Tape, a *args) any {
		return moveAxes(t, t.DiagEmbed(a.x, a.int("offset", 0)), []int{-2, -1}, []int{a.int("dim1", -2), a.int("dim2", -1)})
	}},
	{"diagflat", "x offset", func(t *Tape, a *args) any { return t.DiagEmbed(flat(t, a.x), a.int("offset", 0)) }},
	{"diag", "x diagonal", func(t *Tape, a *args) any {
		if a.x.Rank() == 1 {
			return t.DiagEmbed(a.x, a.int("diagonal", 0))
		}
		return t.Diagonal(a.x, a.int("diagonal", 0), 0, 1)
	}},
	triangleIndices("tril_indices", (*Tape).Tril),
	triangleIndices("triu_indices", (*Tape).Triu),
	{"unfold unfold_copy", "x dim size step", func(t *Tape, a *args) any {
		return t.Windows(a.x, a.int("dim", 0), a.int("size", 0), a.int("step", 0))
	}},
}

func scatter(t *Tape, a *args, add bool) *Tensor {
	index := a.tensor("index")
	src, ok := a.values["src"].(*Tensor)
	if !ok {
		src = t.Full(a.x.DType(), a.float("src", 0), index.Shape()...)
	}
	if add {
		return t.ScatterAdd(a.x, a.int("dim", 0), index, src)
	}
	return t.Scatter(a.x, a.int("dim", 0), index, src)
}

// getItem is x[index], for an index of tensors, lists of numbers, colons and at most one ellipsis.
func getItem(t *Tape, a *args) any {
	items, ok := a.values["index"].([]any)
	if !ok {
		items = []any{a.values["index"]}
	}
	var indices []*Tensor
	for _, item := range items {
		switch item := item.(type) {
		case *Tensor:
			indices = append(indices, item)
		case []any:
			indices = append(indices, t.Input(tensor.FromSlice(each[int]("index", item))))
		case string:
			indices = append(indices, make([]*Tensor, a.x.Rank()+1-len(items))...)
		default:
			require(item == wholeAxis{}, "numbers and ranges are calls of Select and Slice")
			indices = append(indices, nil)
		}
	}
	return t.Index(a.x, indices...)
}

func put(a *args) func(t *Tape, x, values *Tensor, indices ...*Tensor) *Tensor {
	if a.bool("accumulate", false) {
		return (*Tape).IndexPutAdd
	}
	return (*Tape).IndexPut
}

// putAlong is IndexPut on the axis "dim".
func putAlong(t *Tape, a *args, index, values *Tensor) *Tensor {
	return t.IndexPut(a.x, values, append(make([]*Tensor, positive(a.int("dim", 0), a.x.Rank())), index)...)
}

func unique(name string, f func(t *Tape, x *Tensor, axis int) (values, inverse, counts *Tensor)) row {
	return row{name, "x sorted return_inverse return_counts dim", func(t *Tape, a *args) any {
		x := a.x
		if !a.has("dim") {
			x = flat(t, x)
		}
		values, inverse, counts := f(t, x, a.int("dim", 0))
		if !a.has("dim") {
			inverse = t.Reshape(inverse, a.x.Shape()...)
		}
		ys := []*Tensor{values}
		if a.bool("return_inverse", false) {
			ys = append(ys, inverse)
		}
		if a.bool("return_counts", false) {
			ys = append(ys, counts)
		}
		return ys
	}}
}

func search(t *Tape, a *args) any {
	if a.bool("right", false) || a.str("side", "left") == "right" {
		return t.SearchSortedRight(a.pair(t))
	}
	return t.SearchSorted(a.pair(t))
}

func triangleIndices(name string, f func(t *Tape, x *Tensor, diagonal int) *Tensor) row {
	return row{name, "row col offset dtype", func(t *Tape, a *args) any {
		return t.Transpose(t.NonZero(f(t, t.Ones(tensor.Bool, a.int("row", 0), a.int("col", 0)), a.int("offset", 0))), 0, 1)
	}}
}

// repeats reports whether index names a place twice within its last axes.
func repeats(index *Tensor, axes int) bool {
	size := layout.Len(index.Shape()[max(index.Rank()-axes, 0):])
	for places := range slices.Chunk(tensor.ToSlice[int](index), max(size, 1)) {
		if slices.Sort(places); len(slices.Compact(places)) < size {
			return true
		}
	}
	return false
}
