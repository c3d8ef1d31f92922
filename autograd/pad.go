package autograd

import (
	"slices"

	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// Pad surrounds x with a value. As in PyTorch, the widths come in pairs, before
// and after, from the last axis backwards: for an image, left, right, top,
// bottom. A negative width crops.
func (t *Tape) Pad(x *tensor.Tensor, value float64, widths ...int) *tensor.Tensor {
	y := ops.Pad(t.ops, x, value, widths...)
	before, after := exec.Padding(x, widths)
	var undone []int // the opposite widths, if one of them crops
	if len(widths) > 0 && slices.Min(widths) < 0 {
		for _, width := range widths {
			undone = append(undone, -width)
		}
	}
	return t.record(call("Pad", before, after, value), y, grad(x, func(t *Tape, dy *tensor.Tensor) *tensor.Tensor {
		if undone != nil {
			return t.Pad(dy, 0, undone...)
		}
		return t.view(dy, func(dy *tensor.Tensor) *tensor.Tensor {
			for axis, size := range dy.Shape() {
				dy = dy.Slice(axis, before[axis], size-after[axis], 1)
			}
			return dy
		})
	}))
}

// A Border says how [Tape.PadBorder] continues a tensor past its ends.
type Border uint8

// The borders, and what each makes of 1 2 3 with two more on the left.
const (
	Reflect   Border = iota + 1 // 3 2 1 2 3
	Replicate                   // 1 1 1 2 3
	Circular                    // 2 3 1 2 3
)

// PadBorder is Pad with x's own elements in place of a value.
func (t *Tape) PadBorder(x *tensor.Tensor, border Border, widths ...int) *tensor.Tensor {
	return t.derive("PadBorder", x, func() *tensor.Tensor {
		if border < Reflect || border > Circular {
			kernel.Failf("border %d is not Reflect, Replicate or Circular", border)
		}
		given := x
		before, after := exec.Padding(x, widths)
		var heads, tails [layout.MaxRank]int // what is cropped at the end
		for axis, size := range x.Shape() {
			if before[axis] == 0 && after[axis] == 0 {
				continue
			}
			head, tail := max(-before[axis], 0), max(-after[axis], 0)
			if border == Circular && head+tail > 0 && head < size-tail {
				// As in PyTorch, only what is left after cropping wraps around.
				x, size = t.Slice(x, axis, head, size-tail, 1), size-head-tail
				before[axis], after[axis], head, tail = before[axis]+head, after[axis]+tail, 0, 0
			}
			wide := max(before[axis], after[axis])
			if size == 0 || before[axis]+size+after[axis] < 0 || border == Reflect && wide >= size || border == Circular && wide > size {
				kernel.Failf("widths %d and %d are too large for axis %d, of size %d", before[axis], after[axis], axis, size)
			}
			before[axis], after[axis], heads[axis], tails[axis] = before[axis]+head, after[axis]+tail, head, tail
		}
		y := t.extend(x, border, before[:], after[:])
		for axis, size := range y.Shape() {
			if heads[axis]+tails[axis] > 0 {
				y = t.Slice(y, axis, heads[axis], size-tails[axis], 1)
			}
		}
		return t.laidOutLike(y, given)
	})
}

// extend surrounds x with borders. It cuts every side and corner from x, so that x is copied once.
func (t *Tape) extend(x *tensor.Tensor, border Border, before, after []int) *tensor.Tensor {
	shape, pieces := x.Shape(), []piece{{x: x}}
	for axis, n := range x.Shape() {
		shape[axis] += before[axis] + after[axis]
		for i, p := range pieces {
			if width := before[axis]; width > 0 {
				pieces = append(pieces, piece{t.side(p.x, border, axis, width, 1, 0, n-width), p.corner})
			}
			if width := after[axis]; width > 0 {
				p.corner[axis] = before[axis] + n
				pieces = append(pieces, piece{t.side(p.x, border, axis, width, n-1-width, n-1, 0), p.corner})
			}
			pieces[i].corner[axis] = before[axis]
		}
	}
	if len(pieces) == 1 {
		return x
	}
	return t.whole("PadBorder", list(x), t.assemble(shape, pieces), border, before, after)
}

// side returns one border of an axis, from where it would start in x if reflected, replicated or wrapped.
func (t *Tape) side(x *tensor.Tensor, border Border, axis, width, reflected, replicated, wrapped int) *tensor.Tensor {
	switch {
	case border == Replicate:
		shape := x.Shape()
		shape[axis] = width
		return t.Expand(t.Slice(x, axis, replicated, replicated+1, 1), shape...)
	case border == Circular:
		return t.Slice(x, axis, wrapped, wrapped+width, 1)
	case width == 1:
		return t.Slice(x, axis, reflected, reflected+1, 1)
	}
	return t.Flip(t.Slice(x, axis, reflected, reflected+width, 1), axis)
}

// A piece is a tensor, and where it starts in a larger one.
type piece struct {
	x      *tensor.Tensor
	corner [layout.MaxRank]int
}

// assemble joins pieces that fill a shape without overlapping. The result is laid out like the first.
func (t *Tape) assemble(shape []int, pieces []piece) *tensor.Tensor {
	y := t.exec.New(pieces[0].x.DType(), kernel.Order(pieces[0].x), shape...)
	xs, places := make([]*tensor.Tensor, len(pieces)), make([]func(*tensor.Tensor) *tensor.Tensor, len(pieces))
	for i, p := range pieces {
		sizes := p.x.Shape()
		xs[i], places[i] = p.x, func(y *tensor.Tensor) *tensor.Tensor {
			for axis, size := range sizes {
				y = y.Slice(axis, p.corner[axis], p.corner[axis]+size, 1)
			}
			return y
		}
		t.exec.Copy(places[i](y), p.x)
	}
	if n := t.node(call("Assemble"), y, xs...); n != nil {
		n.pull = func(s *step) {
			for i, place := range places {
				s.send(i, t.view(s.dy, place))
			}
		}
	}
	return y
}
