package autograd

import (
	"slices"

	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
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
		for axis, size := range x.Shape() {
			if before[axis] == 0 && after[axis] == 0 {
				continue
			}
			if head, tail := max(-before[axis], 0), max(-after[axis], 0); border == Circular && head+tail > 0 && head < size-tail {
				// As in PyTorch, only what is left after cropping wraps around.
				x, size = t.Slice(x, axis, head, size-tail, 1), size-head-tail
				before[axis], after[axis] = max(before[axis], 0), max(after[axis], 0)
			}
			wide, length := max(before[axis], after[axis]), before[axis]+size+after[axis]
			if size == 0 || length < 0 || border == Reflect && wide >= size || border == Circular && wide > size {
				kernel.Failf("widths %d and %d are too large for axis %d, of size %d", before[axis], after[axis], axis, size)
			}
			x = t.extend(x, border, axis, max(before[axis], 0), max(after[axis], 0))
			if start := max(-before[axis], 0); length < x.Dim(axis) {
				x = t.Slice(x, axis, start, start+length, 1)
			}
			x = t.laidOutLike(x, given)
		}
		return t.whole("PadBorder", list(given), x, border, before[:], after[:])
	})
}

// extend joins to x the borders of one axis.
func (t *Tape) extend(x *tensor.Tensor, border Border, axis, before, after int) *tensor.Tensor {
	n := x.Dim(axis)
	// side returns a border from where it would start in x if reflected, replicated or wrapped.
	side := func(width, reflected, replicated, wrapped int) *tensor.Tensor {
		switch {
		case border == Replicate:
			shape := x.Shape()
			shape[axis] = width
			return t.Expand(t.Slice(x, axis, replicated, replicated+1, 1), shape...)
		case border == Circular:
			return t.Slice(x, axis, wrapped, wrapped+width, 1)
		case width < 2:
			return t.Slice(x, axis, reflected, reflected+width, 1)
		}
		return t.Flip(t.Slice(x, axis, reflected, reflected+width, 1), axis)
	}
	return t.Concat(axis, side(before, 1, 0, n-before), x, side(after, n-1-after, n-1, 0))
}
