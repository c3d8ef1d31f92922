package autograd

import (
	"slices"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

// An Interpolation says how [Tape.Resize] finds values between the input's.
type Interpolation uint8

// The interpolations. Each works along every spatial axis, so Linear is bilinear on images.
const (
	Nearest           Interpolation = iota // place i comes from ⌊i·in/out⌋
	Linear                                 // the outer edges of the corner elements line up
	LinearAligned                          // their centres do: PyTorch's align_corners
	NearestExact                           // the element that covers the centre of place i
	NearestAligned                         // the nearest element, with the centres of the corners lined up
	Cubic                                  // four elements an axis, lined up as for Linear
	CubicAligned                           // the same, as for LinearAligned
	LinearAntialiased                      // Linear, smoothed where it shrinks, as Pillow does
	CubicAntialiased                       // Pillow's bicubic filter
)

// Resize gives x [N, C, spatial…] another size for each spatial axis.
func (t *Tape) Resize(x *tensor.Tensor, how Interpolation, size ...int) *tensor.Tensor {
	y := t.derive("Resize", x, func() *tensor.Tensor {
		switch {
		case how > CubicAntialiased:
			kernel.Failf("interpolation %d is unknown", how)
		case len(size) == 0 || x.Rank() != 2+len(size):
			kernel.Failf("the size %v does not have one value for each spatial axis of [batch, channels, spatial…]", size)
		case slices.Min(size) < 1 || slices.Min(kernel.Shape(x)[2:]) < 1:
			kernel.Failf("cannot resize %v to %v", x.Shape()[2:], size)
		}
		switch {
		case slices.Equal(size, kernel.Shape(x)[2:]):
			return x
		case how > LinearAligned:
			return t.resample(x, how, size, nil)
		case t.composes(x) || !x.DType().IsFloat() || len(size) > 3 || max(slices.Max(size), slices.Max(kernel.Shape(x))) >= 1<<30:
			return t.resizeAxes(x, kernel.Interpolation(how), size)
		}
		return t.laidOutLike(t.resize(x, kernel.Interpolation(how), size), x)
	})
	return t.whole("Resize", list(x), y, how, []float64(nil))
}

// resize runs the kernel.
func (t *Tape) resize(x *tensor.Tensor, how kernel.Interpolation, size []int) *tensor.Tensor {
	order, shape := imageOrder(x), x.Shape()
	own(&size)
	view := func(x *tensor.Tensor) *tensor.Tensor {
		if order != layout.RowMajor {
			return x
		}
		return x.Reshape(slices.Concat([]int{-1, 1}, kernel.Shape(x)[2:])...) // images of one channel
	}
	resize := func(x, _ *tensor.Tensor) *tensor.Tensor {
		o := t.exec.Begin("Resize", x)
		y := o.New(x.DType(), order, slices.Concat(shape[:2], size)...)
		o.Backend().Resize(&kernel.Resize{Y: view(y), X: view(o.Arrange(x, x.DType(), order)), How: how})
		return o.End(y)
	}
	return t.linear(call("Resize"), resize(x, nil), x, nil, resize, func(dy, _ *tensor.Tensor) *tensor.Tensor {
		o := t.exec.Begin("ResizeBackward", dy)
		dx := o.New(dy.DType(), order, shape...)
		o.Backend().ResizeGrad(&kernel.Resize{Y: view(o.Arrange(dy, dy.DType(), order)), X: view(dx), How: how})
		return o.End(dx)
	})
}

// resizeAxes composes a resizing, an axis at a time.
func (t *Tape) resizeAxes(x *tensor.Tensor, how kernel.Interpolation, size []int) *tensor.Tensor {
	y := x
	for i, out := range slices.Backward(size) {
		switch axis, in := 2+i, x.Dim(2+i); {
		case in == out:
		case how == kernel.Nearest:
			y = t.pick(y, axis, out, func(i int) int {
				below, _ := how.Source(in, out, i)
				return below
			})
		default:
			y = t.blend(t.precise(y), axis, out, how)
		}
	}
	return t.as(y, x.DType())
}

// blend resizes one axis by linear interpolation.
func (t *Tape) blend(x *tensor.Tensor, axis, out int, how kernel.Interpolation) *tensor.Tensor {
	in := x.Dim(axis)
	below, near, far := make([]int, axisLength(out)), make([]float64, out), make([]float64, out)
	for i := range out {
		below[i], far[i] = how.Source(in, out, i)
		near[i] = 1 - far[i]
	}
	weights := func(w []float64) *tensor.Tensor {
		return t.along(t.as(t.Input(tensor.FromSlice(w)), x.DType()), axis, x.Rank())
	}
	first := t.Mul(t.pick(x, axis, out, func(i int) int { return below[i] }), weights(near))
	return t.MulAdd(t.pick(x, axis, out, func(i int) int { return min(below[i]+1, in-1) }), weights(far), first)
}

// PixelShuffle turns channels into resolution: [N, C·r², H, W] becomes [N, C, H·r, W·r].
func (t *Tape) PixelShuffle(x *tensor.Tensor, r int) *tensor.Tensor {
	return t.derive("PixelShuffle", x, func() *tensor.Tensor {
		if x.Rank() != 4 || r < 1 || x.Dim(1)%r != 0 || x.Dim(1)/r%r != 0 {
			kernel.Failf("the input is not [batch, channels, height, width] with channels a multiple of %d²", r)
		}
		n, c, h, w := x.Dim(0), x.Dim(1)/r/r, x.Dim(2), x.Dim(3)
		// The one copy is made channels-last, as a convolution will want it.
		pixels := t.Permute(t.Reshape(x, n, c, r, r, h, w), 0, 4, 2, 5, 3, 1)
		return t.Permute(t.Reshape(pixels, n, h*r, w*r, c), 0, 3, 1, 2)
	})
}
