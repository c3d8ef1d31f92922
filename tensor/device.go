package tensor

import "github.com/spoolml/spool/internal/store"

// A Device holds tensors and runs kernels on them, in the order of the calls.
// It is safe for concurrent use. Get one from spool.Open; the interface is
// sealed, so it can gain methods.
type Device interface {
	// String returns the name that opens the device, such as "cuda:0".
	String() string
	// Description names the hardware and what drives it, for people.
	Description() string
	// Memory returns the allocator's counters.
	Memory() MemoryStats
	// ResetPeak lowers the peak counter to what is live now.
	ResetPeak()
	// Trim gives the system back the memory that is only cached for reuse, packed
	// weights included. The cache is bounded without it; call it to make room for
	// another process, or after work that was unusually large.
	Trim()
	// Synchronize waits for the queued work and returns any failure of it.
	Synchronize() error
	// Close frees the device and every tensor on it. Work that is under way fails
	// with [ErrClosed] at its next operation, and the freeing then happens as the
	// last of it returns. A second call does nothing.
	Close() error

	store.Sealed
}

// MemoryStats counts a device's bytes.
type MemoryStats struct {
	Live     int64 // in tensors and workspaces
	Peak     int64 // the most that was live
	Reserved int64 // taken from the system: live, cached for reuse, or holding packed weights and scratch
}

// Host returns the device of tensors on Go's heap, such as those of
// [FromSlice] and a new layer's. Every CPU device reads them in place, and they
// need no release. Work given to Host itself runs on a shared CPU device.
func Host() Device { return host{} }

type host struct{ store.Seal }

func (host) String() string      { return "host" }
func (host) Description() string { return "Go's heap" }
func (host) Memory() MemoryStats { return MemoryStats{} }
func (host) ResetPeak()          {}
func (host) Trim()               { store.TrimShared() }
func (host) Synchronize() error  { return nil }
func (host) Close() error        { return nil }

var heap = &store.Home{Device: host{}}
