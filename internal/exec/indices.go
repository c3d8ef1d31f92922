package exec

import (
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/spoolml/spool/internal/cpu/parallel"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/internal/program"
	"github.com/spoolml/spool/tensor"
)

// An uploaded int64 tensor of up to maxShadow elements keeps a copy on the
// host, so that a bad label is refused at once and without waiting for the device.
const maxShadow = 1 << 20

type shadowKey struct{}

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

// CheckIndices fails if the host can see that the int64 tensor x has an element
// outside [0, n) which is not among those to ignore. Kernels check the rest.
func (c *Context) CheckIndices(what string, x *tensor.Tensor, n int, ignore ...int64) {
	c.checkBounds(x, bounds{what, 0, int64(n), ignore})
}

// CheckSubscripts is CheckIndices for indices of which the negative ones count from the end.
func (c *Context) CheckSubscripts(x *tensor.Tensor, n int) {
	c.checkBounds(x, bounds{"index", -int64(n), int64(n), nil})
}

// SeesIndices reports whether CheckIndices and CheckSubscripts leave nothing for kernels to check.
func (c *Context) SeesIndices() bool { return c.backend.Allocator().Home().OnHost() }

// bounds allow the values in [first, end), and those to ignore.
type bounds struct {
	what       string
	first, end int64
	ignore     []int64
}

func (c *Context) checkBounds(x *tensor.Tensor, b bounds) {
	if x.DType() != tensor.Int64 {
		kernel.Failf("each %s must be int64, not %v", b.what, x.DType())
	}
	if x.Len() == 0 {
		return
	}
	buf := kernel.Handle(x).Buffer
	switch r := c.recording; {
	case r != nil && r.Pending(buf):
		if buf.Home.OnHost() {
			r.External(&program.External{Label: fmt.Sprint(b), Reads: []*tensor.Tensor{x},
				Run: func(_ kernel.Backend, e *program.External) { b.check(e.Reads[0]) }})
		}
		return
	case c.Capturing() && (!r.Made(buf) || buf.Exposed()):
		// The values change between replays, and x's handle will be gone.
		h := kernel.Handle(x).View()
		h.Owner, h.Node = nil, nil
		r.capture.indices = append(r.capture.indices, func() { b.check(kernel.Tensor(h)) })
	}
	b.check(x)
}

func (b bounds) excludes(v int64) bool { return uint64(v-b.first) >= uint64(b.end-b.first) }

// check fails for the first value out of bounds, if the host can see x.
func (b bounds) check(x *tensor.Tensor) {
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
	if layout.Dense(shape, strides) && b.includeAll(data[:layout.Len(shape)]) {
		return
	}
	for offset := range layout.Offsets(shape, strides) {
		if v := data[offset]; b.excludes(v) && !slices.Contains(b.ignore, v) {
			if b.end == 0 {
				kernel.Failf("%s %d is out of range: the axis is empty", b.what, v)
			}
			kernel.Failf("%s %d is out of range: want %d to %d", b.what, v, b.first, b.end-1)
		}
	}
}

func (b bounds) includeAll(values []int64) bool {
	const grain = 1 << 14
	var excluded atomic.Bool
	parallel.For(len(values), grain, func(lo, hi int) {
		if farthest(values[lo:hi], b.first) >= uint64(b.end-b.first) {
			excluded.Store(true)
		}
	})
	return !excluded.Load()
}

// farthest returns how far the values go beyond first, where one before it counts as very far.
func farthest(values []int64, first int64) uint64 {
	var even, odd uint64 // two chains, since each maximum waits for the last
	for i := 0; i+1 < len(values); i += 2 {
		even, odd = max(even, uint64(values[i]-first)), max(odd, uint64(values[i+1]-first))
	}
	return max(even, odd, uint64(values[len(values)-1]-first))
}
