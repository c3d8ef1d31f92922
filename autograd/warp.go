package autograd

import (
	"slices"

	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

// GridSample reads x [N, C, spatial…] at the points of grid [N, size…, coordinates], and
// returns [N, C, size…]. A point has a coordinate for each spatial axis, the last axis first:
// (x, y) on an image. They run from −1 to 1 between the outer edges of the corner elements or,
// for an aligned interpolation, between their centres. Outside lie zeros if border is 0, and
// otherwise it is Reflect or Replicate.
func (t *Tape) GridSample(x, grid *tensor.Tensor, how Interpolation, border Border) *tensor.Tensor {
	return t.derive("GridSample", x, func() *tensor.Tensor {
		exec.Float("the grid", grid)
		switch {
		case how > CubicAligned:
			kernel.Failf("interpolation %d is not nearest, linear or cubic, with no antialiasing", how)
		case border > Replicate:
			kernel.Failf("border %d is not 0, Reflect or Replicate", border)
		case x.Rank() < 3 || slices.Min(kernel.Shape(x)[2:]) < 1:
			kernel.Failf("the input is not [batch, channels, spatial…] with elements on each spatial axis")
		case grid.Rank() != x.Rank() || grid.Dim(0) != x.Dim(0) || grid.Dim(-1) != x.Rank()-2:
			kernel.Failf("the grid has shape %v, want %d axes, the first of size %d and the last of size %d", grid.Shape(), x.Rank(), x.Dim(0), x.Rank()-2)
		}
		pixels := t.precise(x)
		grid := t.as(grid, pixels.DType())
		var axes [][]tap
		for i, n := range x.Shape()[2:] {
			scale := float64(n) / 2
			if how.aligned() {
				scale -= 0.5
			}
			axes = append(axes, t.taps(t.Affine(t.Select(grid, -1, -1-i), scale, float64(n-1)/2), n, how, border))
		}
		return t.as(t.interpolate(pixels, t.along(t.count(x.Dim(0)), 0, x.Rank()-1), axes), x.DType())
	}, grid)
}

// AffineGrid returns the grid with which GridSample, by the same interpolation, gives a result
// of the given spatial size. theta [N, axes, axes+1] maps each point of that result, with a 1
// after its coordinates, to a point of the input.
func (t *Tape) AffineGrid(theta *tensor.Tensor, how Interpolation, size ...int) *tensor.Tensor {
	return t.derive("AffineGrid", theta, func() *tensor.Tensor {
		axes := len(size)
		if axes == 0 || slices.Min(size) < 1 {
			kernel.Failf("the size %v is empty", size)
		}
		exec.Expect("theta", theta, theta.DType(), theta.Dim(0), axes, axes+1)
		wide := t.precise(theta)
		column := func(j int) *tensor.Tensor {
			return t.Reshape(t.Select(wide, 2, j), slices.Concat([]int{theta.Dim(0)}, slices.Repeat([]int{1}, axes), []int{axes})...)
		}
		grid := column(axes)
		for i, n := range size {
			end := 1 - 1/float64(n)
			if how.aligned() && n > 1 {
				end = 1
			}
			grid = t.MulAdd(t.along(t.Linspace(wide.DType(), -end, end, n), i, axes+1), column(axes-1-i), grid)
		}
		return t.as(grid, theta.DType())
	})
}

// A tap is one of the neighbours, along one axis, from which points are interpolated.
type tap struct {
	place, weight *tensor.Tensor
	outside       *tensor.Tensor // where it counts as 0, or nil
}

// taps returns the neighbours of coordinates that count n elements from 0.
func (t *Tape) taps(at *tensor.Tensor, n int, how Interpolation, border Border) []tap {
	last, curved := float64(n-1), how == Cubic || how == CubicAligned
	bound := func(at *tensor.Tensor) *tensor.Tensor {
		if border == Reflect && n > 1 {
			edge := kernel.Choose(how.aligned(), 0, 0.5)
			span := last + 2*edge
			turns := t.Fmod(t.Abs(t.Shift(at, edge)), t.Full(at.DType(), 2*span))
			at = t.Affine(t.Abs(t.Shift(turns, -span)), -1, span-edge)
		}
		// As in PyTorch, a point on the very edge has no gradient.
		inside := t.And(t.Greater(at, t.Zeros(at.DType())), t.Less(at, t.Full(at.DType(), last)))
		return t.Where(inside, at, t.Clamp(t.Detach(at), 0, last))
	}
	if border == 0 {
		at = t.Clamp(at, -3, last+3) // far enough for every neighbour to be outside
	} else if !curved {
		at = bound(at)
	}
	neighbour := func(at, weight *tensor.Tensor) tap {
		if border != 0 && curved {
			at = bound(at)
		}
		whole := t.Cast(at, tensor.Int64)
		p := tap{place: t.Clamp(whole, 0, last), weight: weight}
		if border == 0 {
			p.outside = t.NotEqual(p.place, whole)
		}
		return p
	}
	if how.nearest() {
		return []tap{neighbour(t.Round(t.Detach(at)), t.Affine(at, 0, 1))} // so the grid has a gradient, of 0
	}
	below := t.Floor(t.Detach(at))
	past := t.Sub(at, below)
	short := t.Affine(past, -1, 1)
	if !curved {
		return []tap{neighbour(below, short), neighbour(t.Shift(below, 1), past)}
	}
	near := func(d *tensor.Tensor) *tensor.Tensor {
		return t.Shift(t.Mul(t.Affine(d, cubicSlope+2, -cubicSlope-3), t.Square(d)), 1)
	}
	far := func(d, rest *tensor.Tensor) *tensor.Tensor { return t.Mul(t.Scale(d, cubicSlope), t.Square(rest)) }
	return []tap{
		neighbour(t.Shift(below, -1), far(past, short)), neighbour(below, near(past)),
		neighbour(t.Shift(below, 1), near(short)), neighbour(t.Shift(below, 2), far(short, past)),
	}
}

// interpolate sums, over each choice of one tap for every spatial axis of x [N, C, spatial…],
// the weighted elements of the given images. The images and the taps broadcast to
// [M, size…], and the result is [M, C, size…], channels-last.
func (t *Tape) interpolate(x, images *tensor.Tensor, axes [][]tap) *tensor.Tensor {
	shape := x.Shape()
	pixels := t.Contiguous(t.Reshape(t.toEnd(x, 1), shape[0]*layout.Len(shape[2:]), shape[1]))
	bordered := axes[0][0].outside != nil
	if bordered { // a first row of zeros stands for every place outside
		pixels = t.Concat(0, t.Zeros(x.DType(), 1, shape[1]), pixels)
	}
	choices := 1
	for _, taps := range axes {
		choices *= len(taps)
	}
	choose := func(choice int) (place, weight *tensor.Tensor) {
		place, weight, outside := images, t.Ones(x.DType()), t.Zeros(tensor.Bool)
		for i, taps := range axes {
			p := taps[choice%len(taps)]
			choice /= len(taps)
			place, weight = t.Add(t.Scale(place, float64(shape[2+i])), p.place), t.Mul(weight, p.weight)
			if bordered {
				outside = t.Or(outside, p.outside)
			}
		}
		if bordered {
			place = t.MaskedFill(t.Shift(place, 1), outside, 0)
		}
		return place, weight
	}
	const together = 16 // choices, whose places and weights are held at once
	var sum *tensor.Tensor
	for first := 0; first < choices; first += together {
		sum = t.replace(sum, func() *tensor.Tensor {
			n := min(together, choices-first)
			places, weights := make([]*tensor.Tensor, n), make([]*tensor.Tensor, n)
			for i := range n {
				places[i], weights[i] = choose(first + i)
			}
			return t.mixRows(sum, pixels, places, weights)
		})
	}
	return t.Permute(sum, slices.Insert(inOrder(sum.Rank()-1), 1, -1)...)
}
