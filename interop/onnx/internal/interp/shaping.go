package interp

import (
	"slices"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

var shaping = map[string]operator{
	"Size":    func(c *call) *tensor.Tensor { return tensor.Scalar(c.peek(0).Len()) },
	"Concat":  func(c *call) *tensor.Tensor { return c.Concat(c.int("axis", 1), c.all()...) },
	"Tile":    func(c *call) *tensor.Tensor { return c.Repeat(c.in(0), c.list(1, "")...) },
	"Reshape": reshape, "Squeeze": squeeze, "Unsqueeze": unsqueeze, "Expand": expand, "Split": split, "Slice": slice,
	"Pad": pad, "CenterCropPad": centerCropPad, "DepthToSpace": depthToSpace, "SpaceToDepth": spaceToDepth, "Range": arange,
	"Shape": func(c *call) *tensor.Tensor {
		shape := c.peek(0).Shape()
		start, end := bound(c.int("start", 0), len(shape), 0, len(shape)), bound(c.int("end", len(shape)), len(shape), 0, len(shape))
		return tensor.FromSlice(shape[start:max(start, end)])
	},
	"Flatten": func(c *call) *tensor.Tensor {
		shape, axis := c.peek(0).Shape(), c.int("axis", 1)
		if axis != len(shape) {
			axis = c.axis(1)
		}
		return c.Reshape(c.in(0), product(shape[:axis]), product(shape[axis:]))
	},
	"Transpose": func(c *call) *tensor.Tensor {
		order := c.attrs["perm"].Ints
		if len(order) == 0 {
			order = upTo(c.peek(0).Rank())
			slices.Reverse(order)
		}
		return c.Permute(c.in(0), order...)
	},
	"ConstantOfShape": func(c *call) *tensor.Tensor {
		element := examples[tensor.Float32]
		if c.value != nil {
			element = c.value
		}
		return c.Expand(c.Reshape(onTape(c.Tape, known(element))), c.list(0, "")...)
	},
	"EyeLike": func(c *call) *tensor.Tensor {
		x := c.peek(0)
		rows := c.Shift(c.Unsqueeze(c.count(x.Dim(0)), 1), float64(c.int("k", 0)))
		return c.Cast(c.Equal(rows, c.count(x.Dim(1))), c.dtype("dtype", x.DType()))
	},
	"Trilu": func(c *call) *tensor.Tensor {
		if c.int("upper", 1) != 0 {
			return c.Triu(c.in(0), first(c.list(1, ""), 0))
		}
		return c.Tril(c.in(0), first(c.list(1, ""), 0))
	},
}

// bound counts a negative place from the end of so many, and then clamps it.
func bound(at, size, lo, hi int) int {
	if at < 0 {
		at += size
	}
	return min(max(at, lo), hi)
}

func reshape(c *call) *tensor.Tensor {
	shape := c.list(1, "shape")
	for i, size := range shape {
		if size == 0 && !c.is("allowzero") {
			shape[i] = c.peek(0).Dim(i)
		}
	}
	return c.Reshape(c.in(0), shape...)
}

func squeeze(c *call) *tensor.Tensor {
	y, given := c.in(0), c.list(1, "axes")
	for _, axis := range slices.Backward(slices.Sorted(slices.Values(axes(given, y.Rank())))) {
		if len(given) > 0 || y.Dim(axis) == 1 {
			y = c.Squeeze(y, axis)
		}
	}
	return y
}

func unsqueeze(c *call) *tensor.Tensor {
	y, given := c.in(0), c.list(1, "axes")
	rank := y.Rank() + len(given)
	for _, axis := range slices.Sorted(slices.Values(mapped(given, func(axis int) int { return within(axis, rank) }))) {
		y = c.Unsqueeze(y, axis)
	}
	return y
}

// expand broadcasts both ways: a size of 1 keeps the input's.
func expand(c *call) *tensor.Tensor {
	x, shape := c.in(0), c.list(1, "")
	shape = append(slices.Repeat([]int{1}, max(x.Rank()-len(shape), 0)), shape...)
	for i := 1; i <= x.Rank(); i++ {
		if shape[len(shape)-i] == 1 {
			shape[len(shape)-i] = x.Dim(-i)
		}
	}
	return c.Expand(x, shape...)
}

func split(c *call) *tensor.Tensor {
	x, axis, sizes := c.in(0), c.axis(0), c.list(1, "split")
	if parts, left := len(c.node.outputs), x.Dim(axis); len(sizes) == 0 {
		for range parts {
			size := min((x.Dim(axis)+parts-1)/parts, left)
			sizes, left = append(sizes, size), left-size
		}
	}
	return c.outputs(c.Split(x, axis, sizes...)...)
}

func slice(c *call) *tensor.Tensor {
	y, starts, ends, steps := c.in(0), c.list(1, "starts"), c.list(2, "ends"), c.list(4, "")
	along := axes(c.list(3, "axes"), y.Rank())
	if len(steps) == 0 {
		steps = slices.Repeat([]int{1}, len(starts))
	}
	if len(ends) != len(starts) || len(steps) != len(starts) || len(along) < len(starts) {
		kernel.Failf("the starts %v, ends %v, axes %v and steps %v differ in length", starts, ends, along, steps)
	}
	for i, start := range starts {
		axis := along[i]
		n := y.Dim(axis)
		if step := max(min(steps[i], n+1), -n-1); step >= 0 {
			y = c.Slice(y, axis, bound(start, n, 0, n), bound(ends[i], n, 0, n), step)
		} else if n > 0 {
			y = c.Slice(c.Flip(y, axis), axis, n-1-bound(start, n, 0, n-1), n-1-bound(ends[i], n, -1, n-1), -step)
		}
	}
	return y
}

// widths turns the padding before and after each of the last axes into the tape's order.
func widths(before, after []int) (pairs []int) {
	for i := range slices.Backward(before) {
		pairs = append(pairs, before[i], after[i])
	}
	for len(pairs) > 0 && pairs[len(pairs)-1] == 0 && pairs[len(pairs)-2] == 0 {
		pairs = pairs[:len(pairs)-2]
	}
	return pairs
}

func (c *call) padded(x *tensor.Tensor, value float64, before, after []int) *tensor.Tensor {
	if pairs := widths(before, after); len(pairs) > 0 {
		return c.Pad(x, value, pairs...)
	}
	return x
}

func pad(c *call) *tensor.Tensor {
	x, pads := c.in(0), c.list(1, "pads")
	along := axes(c.list(3, ""), x.Rank())
	if len(pads) != 2*len(along) {
		kernel.Failf("the pads %v are not two for each of %d axes", pads, len(along))
	}
	before, after := make([]int, x.Rank()), make([]int, x.Rank())
	for i, axis := range along {
		before[axis], after[axis] = pads[i], pads[len(along)+i]
	}
	border := choice(c, "mode", "constant", map[string]autograd.Border{
		"constant": 0, "reflect": autograd.Reflect, "edge": autograd.Replicate, "wrap": autograd.Circular,
	})
	if pairs := widths(before, after); border != 0 && len(pairs) > 0 {
		return c.PadBorder(x, border, pairs...)
	}
	return c.padded(x, c.number(2, "value", 0), before, after)
}

func centerCropPad(c *call) *tensor.Tensor {
	x, sizes := c.in(0), c.list(1, "")
	before, after := make([]int, x.Rank()), make([]int, x.Rank())
	for i, axis := range axes(c.attrs["axes"].Ints, x.Rank()) {
		more := sizes[i] - x.Dim(axis)
		before[axis], after[axis] = more/2, more-more/2
	}
	return c.padded(x, 0, before, after)
}

func depthToSpace(c *call) *tensor.Tensor {
	x, r := c.in(0), c.int("blocksize", 1)
	if choice(c, "mode", "DCR", map[string]bool{"DCR": true, "CRD": false}) {
		blocks := c.Reshape(x, x.Dim(0), r*r, x.Dim(1)/(r*r), x.Dim(2), x.Dim(3))
		x = c.Reshape(c.Transpose(blocks, 1, 2), x.Shape()...)
	}
	return c.PixelShuffle(x, r)
}

func spaceToDepth(c *call) *tensor.Tensor {
	x, r := c.in(0), c.int("blocksize", 1)
	n, channels, h, w := x.Dim(0), x.Dim(1), x.Dim(2)/r, x.Dim(3)/r
	return c.Reshape(c.Permute(c.Reshape(x, n, channels, h, r, w, r), 0, 3, 5, 1, 2, 4), n, channels*r*r, h, w)
}

func arange(c *call) *tensor.Tensor {
	dtype, start, stop, step := c.peek(0).DType(), c.number(0, "", 0), c.number(1, "", 0), c.number(2, "", 1)
	if step != 0 && (stop-start)/step <= 0 {
		return c.Zeros(dtype, 0)
	}
	return c.Arange(dtype, start, stop, step)
}
