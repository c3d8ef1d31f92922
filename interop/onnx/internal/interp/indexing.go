package interp

import (
	"cmp"
	"slices"

	"github.com/spoolml/spool/tensor"
)

var indexing = map[string]operator{
	"Gather": gather, "GatherND": gatherND, "Scatter": scatterElements, "ScatterElements": scatterElements,
	"ScatterND": scatterND, "OneHot": oneHot, "Unique": unique, "ReverseSequence": reverseSequence,
	"NonMaxSuppression": suppress, "TensorScatter": writeCache,
	"GatherElements": func(c *call) *tensor.Tensor {
		x, axis := c.in(0), c.axis(0)
		return c.Gather(x, axis, c.places(1, x.Dim(axis)))
	},
	"NonZero": func(c *call) *tensor.Tensor { return c.Transpose(c.NonZero(c.in(0)), 0, 1) },
	"Compress": func(c *call) *tensor.Tensor {
		x, axis := c.flatUnlessAxis()
		return c.IndexSelect(x, axis, c.Squeeze(c.NonZero(c.in(1)), 1))
	},
	"TopK": func(c *call) *tensor.Tensor {
		if k := first(c.list(1, "k"), 0); c.int("largest", 1) == 0 {
			return c.outputs(c.BottomK(c.in(0), k, c.axis(-1)))
		}
		return c.outputs(c.TopK(c.in(0), first(c.list(1, "k"), 0), c.axis(-1)))
	},
}

func (c *call) flat(x *tensor.Tensor) *tensor.Tensor { return c.Reshape(x, x.Len()) }

func (c *call) flatUnlessAxis() (x *tensor.Tensor, axis int) {
	if _, ok := c.attrs["axis"]; ok {
		return c.in(0), c.axis(0)
	}
	return c.flat(c.in(0)), 0
}

// places returns an input of indices, with the negative ones counted from the end of so many.
func (c *call) places(i, size int) *tensor.Tensor {
	index := c.in(i)
	if c.args[i].known && c.args[i].twin == nil && !slices.ContainsFunc(c.list(i, ""), func(at int) bool { return at < 0 }) {
		return index
	}
	return c.fromFront(index, size)
}

func (c *call) fromFront(index *tensor.Tensor, size int) *tensor.Tensor {
	return c.Where(c.Less(index, c.scalar(index, 0)), c.Shift(index, float64(size)), index)
}

func gather(c *call) *tensor.Tensor {
	x, axis := c.in(0), c.axis(0)
	if c.isNumber(1) && c.peek(1).Rank() == 0 {
		return c.Select(x, axis, c.list(1, "")[0])
	}
	y := c.IndexSelect(x, axis, c.flat(c.places(1, x.Dim(axis))))
	return c.Reshape(y, slices.Replace(x.Shape(), axis, axis+1, c.peek(1).Shape()...)...)
}

// coordinates splits indices […, k] into one tensor for each of k axes.
func (c *call) coordinates(index *tensor.Tensor) []*tensor.Tensor {
	return mapped(upTo(index.Dim(-1)), func(i int) *tensor.Tensor { return c.Select(index, -1, i) })
}

func gatherND(c *call) *tensor.Tensor {
	x, index := c.in(0), c.in(1)
	var at []*tensor.Tensor
	for axis := range c.int("batch_dims", 0) {
		at = append(at, c.along(c.count(x.Dim(axis)), axis, index.Rank()-1))
	}
	return c.Index(x, append(at, c.coordinates(index)...)...)
}

func scatterND(c *call) *tensor.Tensor { return c.scatter(c.coordinates(c.in(1))) }

func scatterElements(c *call) *tensor.Tensor {
	index := c.in(1)
	at := mapped(upTo(index.Rank()), func(axis int) *tensor.Tensor {
		return c.Expand(c.along(c.count(index.Dim(axis)), axis, index.Rank()), index.Shape()...)
	})
	at[c.axis(0)] = index
	return c.scatter(at)
}

// writeCache puts each sample's new steps into its cache, from a place of its own on.
func writeCache(c *call) *tensor.Tensor {
	cache, update, axis := c.in(0), c.in(1), c.axis(-2)
	at := c.along(c.count(update.Dim(axis)), axis, update.Rank())
	if c.has(2) {
		at = c.Add(at, c.along(c.in(2), 0, update.Rank()))
	}
	if choice(c, "mode", "linear", map[string]bool{"linear": false, "circular": true}) {
		at = c.Remainder(at, c.scalar(at, float64(cache.Dim(axis))))
	}
	return c.Scatter(cache, axis, c.Expand(at, update.Shape()...), update)
}

// scatter joins the updates to the data at coordinates of one shape.
func (c *call) scatter(at []*tensor.Tensor) *tensor.Tensor {
	y, updates := c.in(0), c.like(c.in(2))
	switch c.text("reduction", "none") {
	case "none":
		return c.IndexPut(y, updates, at...)
	case "add":
		return c.IndexPutAdd(y, updates, at...)
	}
	join := choice(c, "reduction", "", map[string]binaryFunc{"mul": (*tape).Mul, "max": (*tape).Maximum, "min": (*tape).Minimum})
	// The updates go in rounds, none of which names a place twice.
	at = mapped(at, c.flat)
	updates = c.Reshape(updates, append([]int{at[0].Len()}, y.Shape()[len(at):]...)...)
	place := c.Zeros(tensor.Int64, at[0].Len())
	for axis, index := range at {
		place = c.Add(c.Scale(place, float64(y.Dim(axis))), c.fromFront(index, y.Dim(axis)))
	}
	var rounds [][]int
	seen := map[int]int{}
	for i, p := range tensor.ToSlice[int](place) {
		if seen[p] == len(rounds) {
			rounds = append(rounds, nil)
		}
		rounds[seen[p]] = append(rounds[seen[p]], i)
		seen[p]++
	}
	for _, round := range rounds {
		y = c.Scope(func() *tensor.Tensor {
			which := c.vector(round)
			pick := func(x *tensor.Tensor) *tensor.Tensor { return c.IndexSelect(x, 0, which) }
			here := mapped(at, pick)
			return c.IndexPut(y, join(c.Tape, c.Index(y, here...), pick(updates)), here...)
		})
	}
	return y
}

func (c *call) vector(list []int) *tensor.Tensor { return c.Input(tensor.FromSlice(list)) }

func oneHot(c *call) *tensor.Tensor {
	depth, values := int(c.number(1, "", 0)), c.in(2)
	index := c.fromFront(c.as(c.in(0), tensor.Int64), depth)
	axis := within(c.int("axis", -1), index.Rank()+1)
	hot := c.Equal(c.Unsqueeze(index, axis), c.along(c.count(depth), axis, index.Rank()+1))
	return c.Where(hot, c.Select(values, 0, 1), c.Select(values, 0, 0))
}

func unique(c *call) *tensor.Tensor {
	x, axis := c.flatUnlessAxis()
	values, inverse, counts := c.Unique(x, axis)
	firsts := make([]int, counts.Len())
	for i, group := range slices.Backward(tensor.ToSlice[int](inverse)) {
		firsts[group] = i
	}
	order, rank := upTo(len(firsts)), make([]int, len(firsts))
	if c.int("sorted", 1) == 0 {
		slices.SortFunc(order, func(a, b int) int { return cmp.Compare(firsts[a], firsts[b]) })
	}
	for i, group := range order {
		rank[group] = i
	}
	by := c.vector(order)
	return c.outputs(c.IndexSelect(values, axis, by), c.IndexSelect(c.vector(firsts), 0, by),
		c.IndexSelect(c.vector(rank), 0, inverse), c.IndexSelect(counts, 0, by))
}

func reverseSequence(c *call) *tensor.Tensor {
	return c.reversed(c.in(0), c.in(1), c.int("time_axis", 0), c.int("batch_axis", 1))
}

// reversed turns round the start of each sequence, as far as its length.
func (c *call) reversed(x, lengths *tensor.Tensor, time, batch int) *tensor.Tensor {
	if lengths == nil {
		return c.Flip(x, time)
	}
	steps, ends := c.along(c.count(x.Dim(time)), time, x.Rank()), c.along(lengths, batch, x.Rank())
	from := c.Where(c.Less(steps, ends), c.Shift(c.Sub(ends, steps), -1), steps)
	return c.Gather(x, time, c.Expand(from, x.Shape()...))
}

// suppress gives a row of image, class and box for each box that is kept.
func suppress(c *call) *tensor.Tensor {
	boxes, scores, most := c.in(0), c.in(1), first(c.list(2, ""), 0)
	a, b := c.Slice(boxes, 2, 0, 2, 1), c.Slice(boxes, 2, 2, 4, 1)
	if c.is("center_point_box") {
		a, b = c.Sub(a, c.Scale(b, 0.5)), c.Add(a, c.Scale(b, 0.5))
	}
	boxes = c.Concat(2, c.Minimum(a, b), c.Maximum(a, b))
	var rows []int
	for image := range scores.Dim(0) {
		for class := range scores.Dim(1) {
			c.Scope(func() *tensor.Tensor {
				score, which := c.Select(c.Select(scores, 0, image), 0, class), c.count(scores.Dim(2))
				if c.has(4) {
					which = c.flat(c.NonZero(c.Greater(score, c.flat(c.in(4)))))
				}
				kept := c.NMS(c.IndexSelect(c.Select(boxes, 0, image), 0, which), c.IndexSelect(score, 0, which), c.number(3, "", 0))
				for _, box := range tensor.ToSlice[int](c.IndexSelect(which, 0, c.Slice(kept, 0, 0, max(most, 0), 1))) {
					rows = append(rows, image, class, box)
				}
				return nil
			})
		}
	}
	return c.Reshape(c.vector(rows), len(rows)/3, 3)
}
