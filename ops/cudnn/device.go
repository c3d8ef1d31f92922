package cudnn

import (
	"fmt"
	"time"

	"github.com/spoolml/spool/internal/cuda/dnn"
	"github.com/spoolml/spool/internal/cuda/driver"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/tensor"
)

// A Device is an opened card: a [tensor.Device] whose work runs in order on one
// stream. It is safe for concurrent use.
type Device struct {
	store.Seal
	b *backend
}

// String returns the name that opens the device, such as "cuda:0".
func (d *Device) String() string { return fmt.Sprint("cuda:", d.b.info.Ordinal) }

// Description names the card and the libraries that drive it.
func (d *Device) Description() string {
	v, cuda := dnn.Version(), dnn.CUDAVersion()
	return fmt.Sprintf("%s, %.0f GiB, cuDNN %d.%d.%d, CUDA %d.%d", d.b.info.Name, float64(d.b.info.Memory)/(1<<30),
		v/10000, v/100%100, v%100, cuda/1000, cuda/10%100)
}

// Capability returns the card's compute capability, as 10·major + minor. Tensor cores
// take float16 from 70 on, and bfloat16 from 80 on.
func (d *Device) Capability() int { return d.b.info.Arch }

// Memory returns the allocator's counters.
func (d *Device) Memory() tensor.MemoryStats { return tensor.MemoryStats(d.b.alloc.Stats()) }

// ResetPeak lowers the peak counter to what is live now.
func (d *Device) ResetPeak() { d.b.alloc.ResetPeak() }

// Trim gives the driver back the memory that is only cached for reuse. It waits for
// the queued work. A compiled step's memory stays until the step is released.
func (d *Device) Trim() {
	if d.b.home().Enter() == nil {
		defer d.b.home().Leave()
		d.b.alloc.Trim()
	}
}

// Synchronize waits for the queued work and returns any failure of it.
func (d *Device) Synchronize() error {
	if err := d.b.home().Enter(); err != nil {
		return err
	}
	defer d.b.home().Leave()
	if err := d.b.with(d.b.stream.Synchronize); err != nil {
		return err
	}
	return d.b.takeFault()
}

// Close waits for the queued work, then frees the device and every tensor and
// graph on it. Work that is under way fails with [tensor.ErrClosed] at its next
// operation, and the freeing then happens as the last of it returns. A second call
// does nothing. The card's CUDA context stays until the process ends.
func (d *Device) Close() error { return d.b.close() }

// A backend queues kernels on one stream: the device's, or one that is being
// captured. kernel.Backend documents its exported methods.
type backend struct {
	*card
	stream  driver.Stream
	alloc   *store.Allocator
	capture *capture // nil on the device's own stream
	// tickets is ticketBytes of zeros, for kernels that count their finished blocks and
	// leave zeros behind. Replays are ordered with all other work, so captures share the
	// device's, and their forks a second set that follows it.
	tickets uintptr

	measured  bool       // its engines are those that were chosen by timing
	rehearsal *rehearsal // nil unless it is dry
}

func (b *backend) Device() tensor.Device { return b.device }

func (b *backend) Allocator() *store.Allocator { return b.alloc }

// scratch returns size bytes for the kernels that are queued before its release.
func (b *backend) scratch(size int) *store.Buffer {
	buf, err := b.alloc.Alloc(size)
	kernel.Check(err)
	return buf
}

// withScratch calls f with the address of size bytes of scratch, or with 0 for none.
func (b *backend) withScratch(size int, f func(addr uintptr)) {
	if size == 0 {
		f(0)
		return
	}
	buf := b.scratch(size)
	defer buf.Release()
	f(buf.Addr)
}

// copyBytes queues a copy of size bytes within the device.
func (b *backend) copyBytes(dst, src uintptr, size int) {
	kernel.Check(b.with(func() error { return b.stream.Copy(dst, src, size) }))
}

// A moment is an event that has been recorded.
type moment struct {
	card  *card
	event driver.Event
}

func (b *backend) Now() kernel.Moment {
	if b.capture != nil {
		kernel.Failf("a step cannot be timed while it is being captured")
	}
	b.pin()
	defer b.unpin()
	event, err := driver.NewEvent(true)
	b.check(err)
	m := &moment{b.card, event}
	b.own(m)
	b.check(event.Record(b.stream))
	return m
}

func (m *moment) Since(earlier kernel.Moment) time.Duration {
	m.card.pin()
	defer m.card.unpin()
	m.card.check(m.event.Synchronize())
	elapsed, err := m.event.Since(earlier.(*moment).event)
	m.card.check(err)
	return elapsed
}

func (m *moment) Release() { m.card.release(m) }

func (m *moment) destroy() { _ = m.event.Destroy() }
