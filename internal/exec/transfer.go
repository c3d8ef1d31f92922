package exec

import (
	"fmt"
	"slices"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/internal/program"
	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/tensor"
)

// An uploaded int64 tensor of up to maxShadow elements keeps a copy on the
// host, so that a bad label is refused at once and without waiting for the device.
const maxShadow = 1 << 20

type shadowKey struct{}

// Import returns x on the Context's device: x itself if it is there.
func (c *Context) Import(x *tensor.Tensor) *tensor.Tensor {
	Alive(x)
	c.visit(kernel.Handle(x).Buffer.Home)
	switch {
	case c.Holds(x):
		c.settle(x, store.Read)
		c.noteRead(x)
		return x
	case x.Len() == 0:
		return c.Like(x, x.DType())
	case !kernel.Handle(x).Buffer.Home.OnHost() || !kernel.Dense(x):
		return c.Import(HostCopy(x))
	}
	kernel.Check(kernel.Handle(x).Buffer.Settle(nil, store.Read))
	y := c.noteMade(c.Own(c.backend.Upload(x)))
	if x.DType() == tensor.Int64 && x.Len() <= maxShadow {
		setShadow(y, slices.Clone(kernel.Data[int64](x)))
	}
	return y
}

// Move takes over x, which outlives the Context, and returns it on the Context's device.
// The caller releases the result in place of x.
func (c *Context) Move(x *tensor.Tensor) *tensor.Tensor {
	o := c.Begin("Input")
	here := o.Fresh(o.Import(x))
	if c.Holds(x) {
		return x
	}
	x.Release()
	return here.Retain()
}

func setShadow(x *tensor.Tensor, values []int64) {
	kernel.Handle(x).Buffer.Derive(shadowKey{}, func() (any, func()) { return values, func() {} })
}

// visible returns the memory of an int64 tensor, from its first element on, if
// the host has it or a copy of it.
func visible(x *tensor.Tensor) []int64 {
	h := kernel.Handle(x)
	if h.Buffer.Home.OnHost() {
		return kernel.Data[int64](x)
	}
	if shadow, ok := h.Buffer.Derived(shadowKey{}).([]int64); ok && !h.Buffer.Exposed() {
		return shadow[h.Offset:]
	}
	return nil
}

// Refill overwrites dst, which fills its buffer and was made Like src, keeping
// the host's knowledge of the values.
func (o Op) Refill(dst, src *tensor.Tensor) {
	o.Writes(dst)
	o.Copy(dst, src)
	if src.Len() > 0 && kernel.Dense(src) && src.DType() == tensor.Int64 && visible(src) != nil {
		setShadow(dst, visible(src))
	}
}

// HostCopy returns a dense copy of x on Go's heap, in x's order. It waits for
// x's device.
func HostCopy(x *tensor.Tensor) *tensor.Tensor {
	order := kernel.Order(x)
	axes, inverse := make([]int, x.Rank()), make([]int, x.Rank())
	for i := range axes {
		axes[i], inverse[order[i]] = int(order[i]), i
	}
	inMemory := x.Permute(axes...)
	return tensor.FromBytes(x.DType(), tensor.ToBytes(inMemory), inMemory.Shape()...).Permute(inverse...).Retain()
}

// CheckIndices fails if the host can see that the int64 tensor x has an element
// outside [0, n) which is not among those to ignore. Kernels check the rest.
func (c *Context) CheckIndices(what string, x *tensor.Tensor, n int, ignore ...int64) {
	if x.DType() != tensor.Int64 {
		kernel.Failf("each %s must be int64, not %v", what, x.DType())
	}
	if x.Len() == 0 {
		return
	}
	buf := kernel.Handle(x).Buffer
	switch r := c.recording; {
	case r != nil && r.Pending(buf):
		if buf.Home.OnHost() {
			r.External(&program.External{Label: fmt.Sprint(what, n, ignore), Reads: []*tensor.Tensor{x},
				Run: func(_ kernel.Backend, e *program.External) { checkVisible(what, e.Reads[0], n, ignore) }})
		}
		return
	case c.Capturing() && !r.Made(buf):
		// The values change between replays, and x's handle will be gone.
		h := kernel.Handle(x).View()
		h.Owner, h.Node = nil, nil
		r.capture.indices = append(r.capture.indices, func() { checkVisible(what, kernel.Tensor(h), n, ignore) })
	}
	checkVisible(what, x, n, ignore)
}

func checkVisible(what string, x *tensor.Tensor, n int, ignore []int64) {
	data := visible(x)
	if data == nil {
		return
	}
	shape, strides := x.Shape(), kernel.Strides(x)
	for i, stride := range strides {
		if stride == 0 {
			shape[i] = 1
		}
	}
	if layout.Dense(shape, strides) && allBelow(data[:layout.Len(shape)], n) {
		return
	}
	for offset := range layout.Offsets(shape, strides) {
		if v := data[offset]; (v < 0 || v >= int64(n)) && !slices.Contains(ignore, v) {
			if n == 0 {
				kernel.Failf("%s %d is out of range: the axis is empty", what, v)
			}
			kernel.Failf("%s %d is out of range: want 0 to %d", what, v, n-1)
		}
	}
}

// allBelow reports whether all the values are from 0 to n−1.
func allBelow(values []int64, n int) bool {
	for _, v := range values {
		if uint64(v) >= uint64(n) {
			return false
		}
	}
	return true
}
