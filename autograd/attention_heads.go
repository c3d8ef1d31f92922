package autograd

import (
	"slices"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

// heads is a result of Attention in two layouts. The caller's is row-major: views and
// dropout's masks depend on that. But most callers go on to merge the heads, and the
// kernel wrote them merged. Such a caller gets the kernel's memory in place of a second
// copy, and a compiled step then drops the first as unused.
type heads struct {
	split, merged *tensor.Tensor // both [batch, queries, heads, values]
	version       uint64         // of split
}

// splitHeads returns the kernel's result y in row-major order.
func (t *Tape) splitHeads(y *tensor.Tensor) *tensor.Tensor {
	t.heads.release()
	if y.IsContiguous() {
		return y
	}
	split := t.Contiguous(y)
	t.heads = heads{split.Transpose(1, 2).Retain(), y.Transpose(1, 2).Retain(), kernel.Handle(split).Buffer.Version()}
	return split
}

// holds reports whether x is the split form, as it was made.
func (h *heads) holds(x *tensor.Tensor) bool {
	if h.split == nil || x == nil {
		return false
	}
	mine, theirs := kernel.Handle(h.split), kernel.Handle(x)
	return theirs.Buffer == mine.Buffer && theirs.Err() == nil && mine.Buffer.Version() == h.version && theirs.Offset == mine.Offset &&
		slices.Equal(theirs.Shape(), mine.Shape()) && slices.Equal(theirs.Strides(), mine.Strides())
}

// source returns where a row-major copy of x is best taken from.
func (h *heads) source(t *Tape, x *tensor.Tensor) *tensor.Tensor {
	if !h.holds(x) {
		return x
	}
	defer h.release()
	return t.exec.Alias(h.merged)
}

// sourceFor is source for a Reshape, which copies only if no view will do.
func (h *heads) sourceFor(t *Tape, x *tensor.Tensor, shape []int) *tensor.Tensor {
	if !h.holds(x) {
		return x
	}
	shape, err := layout.Infer(shape, x.Len())
	if err != nil || layout.Reshape(make([]int, len(shape)), shape, kernel.Shape(x), kernel.Strides(x)) {
		return x
	}
	return h.source(t, x)
}

func (h *heads) release() {
	h.split.Release()
	h.merged.Release()
	*h = heads{}
}
