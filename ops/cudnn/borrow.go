package cudnn

import (
	"github.com/spoolml/spool/internal/cuda/driver"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/tensor"
)

// Stream returns the CUstream (or cudaStream_t) that the device's work runs on.
// Work that another library queues there is ordered with it.
func (d *Device) Stream() uintptr { return uintptr(d.b.stream) }

// Pointer returns the address on the card of x's first element. It is valid
// until x is released, for work that is ordered with the device's.
func Pointer(x *tensor.Tensor) (uintptr, error) {
	if _, err := deviceOf(x); err != nil {
		return 0, err
	}
	kernel.Handle(x).Buffer.Expose()
	return kernel.Addr(x), nil
}

func deviceOf(x *tensor.Tensor) (*Device, error) {
	if x == nil {
		return nil, store.Invalid("the tensor is nil")
	}
	d, ok := x.Device().(*Device)
	if !ok {
		return nil, store.Invalid("the tensor is on %v, and not on a GPU", x.Device())
	}
	if err := kernel.Handle(x).Err(); err != nil {
		return nil, err
	}
	// The caller is about to go round the kernels, so a compiled step must catch up.
	return d, kernel.Handle(x).Buffer.Settle(nil, store.Read|store.Write)
}

// Wrap returns a tensor over memory that another library allocated on this card,
// with no copy. Strides count elements; nil means row-major.
//
// The other library's writes must be finished, or be queued on the device's
// stream. Spool cannot see later ones, so make none while a tape uses the tensor.
// If free is not nil, it is called once when Spool is done with the memory:
// after the last release and the work queued before it, or at Close. It is not
// called if Wrap fails.
func (d *Device) Wrap(pointer uintptr, dtype tensor.DType, shape, strides []int, free func()) (*tensor.Tensor, error) {
	if err := layout.Check(shape); err != nil {
		return nil, store.Invalid("cannot wrap device memory: %v", err)
	}
	if strides == nil {
		strides = denseStrides(layout.RowMajor, shape)
	}
	switch {
	case dtype.Size() == 0:
		return nil, store.Invalid("cannot wrap device memory of the unknown type %v", dtype)
	case !stridesFit(shape, strides):
		return nil, store.Invalid("cannot wrap device memory of shape %v with strides %v: each axis needs one that is not negative, nor beyond any memory", shape, strides)
	case pointer%uintptr(dtype.Size()) != 0:
		return nil, store.Invalid("cannot wrap the address %#x, which is not aligned for %v", pointer, dtype)
	}
	region := store.Region{Addr: pointer, Size: layout.Span(shape, strides) * dtype.Size()}
	if err := d.b.home().Enter(); err != nil {
		return nil, err
	}
	defer d.b.home().Leave()
	if err := d.b.with(func() error { return d.b.checkRegion(region) }); err != nil {
		return nil, err
	}
	var done func()
	if free != nil {
		l := &loan{d.b.card, free}
		d.b.own(l)
		done = func() { d.b.release(l) }
	}
	x := kernel.Over(store.Foreign(d.b.alloc.Home(), region, done), dtype, layout.RowMajor, shape...)
	copy(kernel.Strides(x), strides)
	kernel.Handle(x).Buffer.Expose()
	return x, nil
}

func stridesFit(shape, strides []int) bool {
	if len(strides) != len(shape) {
		return false
	}
	for i, stride := range strides {
		if stride < 0 || shape[i] > 1 && stride > layout.MaxElements/(shape[i]-1) {
			return false
		}
	}
	return true
}

// checkRegion refuses memory that a kernel would fault on, losing the device.
func (c *card) checkRegion(r store.Region) error {
	if r.Size == 0 {
		return nil
	}
	for _, addr := range []uintptr{r.Addr, r.Addr + uintptr(r.Size-1)} {
		ordinal, err := driver.PointerOrdinal(addr)
		if err != nil {
			return store.Invalid("cannot wrap %d bytes at %#x: %#x is not in memory that CUDA allocated (%v)", r.Size, r.Addr, addr, err)
		}
		if ordinal != c.info.Ordinal {
			return store.Invalid("cannot wrap memory of cuda:%d on cuda:%d", ordinal, c.info.Ordinal)
		}
	}
	return nil
}

// A loan is another library's memory, which goes back when no kernel needs it.
type loan struct {
	card *card
	free func()
}

func (l *loan) destroy() {
	l.card.drain()
	l.free()
}

// Enqueue calls f with the context current and the stream that the back end
// queues on, for package dist's collectives.
func (b *backend) Enqueue(f func(stream uintptr) error) {
	kernel.Check(b.home().Enter())
	defer b.home().Leave()
	kernel.Check(b.with(func() error { return f(uintptr(b.stream)) }))
}

// Card describes the hardware, for package dist.
func (b *backend) Card() *driver.Device { return b.info }
