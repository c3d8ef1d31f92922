package cudnn

import (
	"math"
	"runtime"
	"slices"
	"unsafe"

	"github.com/spoolml/spool/internal/cuda/dnn"
	"github.com/spoolml/spool/internal/half"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/tensor"
)

// Execute queues the built graph on the device, and does not wait for it.
//
// tensors gives, for each input and output, a tensor on the device with the same
// dimensions, strides and type, at an address that 16 divides. For a
// [Graph.Scalar] it may give a host tensor of one element. If any is missing or
// wrong, nothing runs.
func (g *Graph) Execute(tensors map[*GraphTensor]*tensor.Tensor) (err error) {
	if g.b == nil {
		return errNoGraphDevice
	}
	defer kernel.Catch(&err)
	kernel.Check(g.b.home().Enter())
	defer g.b.home().Leave()
	for _, x := range tensors {
		if x != nil && kernel.Handle(x).Err() == nil {
			kernel.Check(kernel.Handle(x).Buffer.Settle(nil, store.Read|store.Write)) // a compiled step must catch up
		}
	}
	g.b.lock()
	defer g.b.unlock()
	if err := g.ready(built); err != nil {
		return err
	}
	for t := range tensors {
		if t == nil || t.graph != g || t.virtual {
			return store.Invalid("cuDNN graph: a tensor is given for (%v), which is not one of its inputs or outputs", t)
		}
	}
	for _, t := range g.operands {
		if err := t.accept(tensors[t]); err != nil {
			return err
		}
	}
	g.run(g.b)
	for _, t := range g.operands {
		if t.producer != nil {
			kernel.Handle(tensors[t]).Buffer.Touch()
		}
	}
	runtime.KeepAlive(tensors)
	return nil
}

// accept binds x to t if it fits.
func (t *GraphTensor) accept(x *tensor.Tensor) error {
	if x == nil && t.byValue {
		t.set(t.value)
		return nil
	}
	refuse := func(format string, args ...any) error {
		return store.Invalid("cuDNN graph: the tensor for (%v) "+format, append([]any{t}, args...)...)
	}
	if x == nil {
		return refuse("is missing")
	}
	h := kernel.Handle(x)
	dtype, dims, strides := t.storage()
	switch err := h.Err(); {
	case err != nil:
		return err
	case t.byValue && (!h.Buffer.Home.OnHost() || x.Len() != 1):
		return refuse("must be one element on the host, and is %v on %v", x.Shape(), x.Device())
	case t.byValue:
		t.set(tensor.Item[float64](x))
		return nil
	case x.Device() != t.graph.b.device:
		return refuse("is on %v, and not on the graph's device", x.Device())
	case x.DType() != dtype || !slices.Equal(h.Shape(), dims):
		return refuse("is %v%v, and must be %v%v", x.DType(), x.Shape(), dtype, dims)
	case kernel.Addr(x)%uintptr(t.alignment) != 0:
		return refuse("starts at %#x, which %d does not divide", kernel.Addr(x), t.alignment)
	}
	for i, stride := range h.Strides() {
		if dims[i] > 1 && stride != strides[i] {
			return refuse("has strides %v", x.Strides())
		}
	}
	t.bind(x)
	return nil
}

// storage describes the tensor that holds t's data.
func (t *GraphTensor) storage() (dtype tensor.DType, dims, strides []int) {
	if t.DType() == tensor.Bool {
		return tensor.Uint8, []int{(layout.Len(t.dims) + 7) / 8}, []int{1}
	}
	return t.DType(), t.dims, t.strides
}

// Alloc returns a tensor on the device that Execute accepts for t, holding the
// given host tensor's values, converted and laid out as t needs, or zeros for nil.
// The caller releases it.
func (t *GraphTensor) Alloc(values *tensor.Tensor) (x *tensor.Tensor, err error) {
	b := t.graph.b
	dtype, dims, strides := t.storage()
	switch {
	case t.graph.err != nil:
		return nil, t.graph.err
	case b == nil:
		return nil, errNoGraphDevice
	case t.virtual || t.byValue:
		return nil, store.Invalid("cuDNN graph: (%v) has no place in the device's memory", t)
	case values != nil && !slices.Equal(values.Shape(), dims):
		return nil, store.Invalid("cuDNN graph: the values for (%v) are %v, and must be %v", t, values.Shape(), dims)
	}
	defer kernel.Catch(&err)
	flat := make([]float64, layout.Span(dims, strides))
	if values != nil {
		next := tensor.ToSlice[float64](values)
		for offset := range layout.Offsets(dims, strides) {
			flat[offset], next = next[0], next[1:]
		}
	}
	size := dtype.Size()
	data := make([]byte, len(flat)*size)
	for i, v := range flat {
		bits := encode(dtype, v)
		copy(data[i*size:], unsafe.Slice((*byte)(unsafe.Pointer(&bits)), size))
	}
	x = b.Upload(tensor.FromBytes(dtype, data, len(flat)))
	defer x.Release()
	return x.Strided(0, dims, strides).Retain(), nil
}

// encode returns the bits of v in a type.
func encode(dtype tensor.DType, v float64) uint64 {
	switch dtype {
	case tensor.Float64:
		return math.Float64bits(v)
	case tensor.Float32:
		return uint64(math.Float32bits(float32(v)))
	case tensor.Float16:
		return uint64(half.ToFloat16(float32(v)))
	case tensor.BFloat16:
		return uint64(half.ToBFloat16(float32(v)))
	default:
		return uint64(int64(v))
	}
}

// bind makes the next run use x for t. A nil t, for a tensor that this graph
// lacks, is ignored. Like set and run, it needs the lock.
func (t *GraphTensor) bind(x *tensor.Tensor) { t.bindAddr(kernel.Addr(x)) }

func (t *GraphTensor) bindAddr(addr uintptr) {
	if t != nil {
		t.graph.addrs[t.slot] = addr
	}
}

// set makes the next run use v for a scalar, which is otherwise its declared value.
func (t *GraphTensor) set(v float64) {
	if t != nil {
		t.bits = encode(t.DType(), v)
		t.bindAddr(uintptr(unsafe.Pointer(&t.bits)))
	}
}

// run queues the graph on b's stream, with the tensors last bound.
func (g *Graph) run(b *backend) { g.runPlan(b, g.plan) }

func (g *Graph) runPlan(b *backend, plan *dnn.Plan) {
	for i, t := range g.operands {
		if t.byValue && g.addrs[i] == 0 {
			t.set(t.value)
		}
	}
	b.withScratch(plan.Workspace, func(workspace uintptr) { b.check(plan.Execute(g.addrs, workspace)) })
}
