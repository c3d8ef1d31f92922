package cpu

import (
	"math/bits"
	"sync"
	"sync/atomic"

	"github.com/spoolml/spool/internal/store"
)

// A desk is a task's scratch memory, which stays with its core from one kernel to the next. Among
// many cores each has only a task or two of a kernel, and would spend much of them on fetching
// memory that another core had last.
type desk struct {
	store.Region
	busy atomic.Bool
	_    [100]byte // the rest of a pair of cache lines
}

// A desk doubles as it must, up to a size that no core's cache would hold.
const largestDesk = 4 << 20

func (d *desk) claim() bool { return !d.busy.Load() && d.busy.CompareAndSwap(false, true) }

func (d *desk) Release() { d.busy.Store(false) }

// usualDesks holds the number of the desk that each core had last, since a sync.Pool gives a
// core back what it put there.
var usualDesks = sync.Pool{New: func() any { return new(int) }}

// borrowDesk returns a desk of at least so many bytes, or nil if there is none.
func (m *memory) borrowDesk(bytes int) *desk {
	if bytes > largestDesk {
		return nil
	}
	d := m.claimDesk()
	if d == nil {
		return nil
	}
	if d.Size < bytes {
		m.empty(d)
		var err error
		if d.Region, err = m.Alloc(1 << bits.Len(uint(bytes-1))); err != nil {
			d.Release()
			return nil
		}
		m.hoarded.Add(int64(d.Size))
	}
	if store.Poisoning() {
		m.Poison(d.Slice(0, bytes))
	}
	return d
}

// claimDesk takes the core's usual desk, or else the first that is free, so that no more get
// memory than are in use at once.
func (m *memory) claimDesk() *desk {
	usual := usualDesks.Get().(*int)
	defer usualDesks.Put(usual)
	if *usual < len(m.desks) && m.desks[*usual].claim() {
		return &m.desks[*usual]
	}
	for i := range m.desks {
		if m.desks[i].claim() {
			*usual = i
			return &m.desks[i]
		}
	}
	return nil
}

func (m *memory) empty(d *desk) {
	if d.Size > 0 {
		m.Free(d.Region)
		m.hoarded.Add(-int64(d.Size))
		d.Region = store.Region{}
	}
}

func (m *memory) Hoarded() int64 { return m.hoarded.Load() }

// Trim gives back the memory of the desks that are not in use.
func (m *memory) Trim() {
	for i := range m.desks {
		if d := &m.desks[i]; d.claim() {
			m.empty(d)
			d.Release()
		}
	}
}
