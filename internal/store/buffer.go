// Package store is the memory under tensors: reference-counted buffers, the
// handles that hold them, and the caching allocator that back ends share.
package store

import (
	"runtime"
	"sync"
	"sync/atomic"
	"unsafe"
)

// A Region is a run of bytes in host memory or, when Host is nil, on a GPU.
type Region struct {
	Host unsafe.Pointer
	Addr uintptr // the GPU's address
	Size int
}

// Slice returns the size bytes that start offset bytes into r.
func (r Region) Slice(offset, size int) Region {
	switch {
	case size == 0:
	case r.Host != nil:
		r.Host = unsafe.Add(r.Host, offset)
	default:
		r.Addr += uintptr(offset)
	}
	r.Size = size
	return r
}

// Bytes returns a host region's memory.
func (r Region) Bytes() []byte { return unsafe.Slice((*byte)(r.Host), r.Size) }

// A Home is where buffers live: one for each device, and one for each capture.
type Home struct {
	// Device is the tensor.Device.
	Device any
	// Read waits for the device and copies src to dst. It is nil for host memory.
	Read func(dst []byte, src Region) error
	// Closed says that the memory has gone with its device.
	Closed atomic.Bool

	gate *gate // nil for Go's heap
}

// OnHost reports whether the processor can address the memory.
func (h *Home) OnHost() bool { return h.Read == nil }

// A Buffer is memory shared by the handles that refer to it.
type Buffer struct {
	Region
	Home *Home
	// OnRead, if set, is called before Go is given a copy of any of the values.
	OnRead atomic.Pointer[func()]

	refs    atomic.Int32
	exposed atomic.Bool
	version atomic.Uint64
	loan    *loan  // when an Allocator lent the memory
	free    func() // otherwise
	cleanup runtime.Cleanup

	packs   atomic.Pointer[packs]
	born    Epoch
	promise promise

	mu      sync.Mutex
	derived []derived
}

type derived struct {
	key, value any
	version    uint64
	release    func()
}

func newBuffer(home *Home, r Region) *Buffer {
	b := &Buffer{Region: r, Home: home, born: Epoch(epoch.Load())}
	b.refs.Store(1)
	return b
}

// Foreign wraps memory that no Allocator owns. If free is not nil, it runs
// once: after the last release, or when the buffer is collected.
func Foreign(home *Home, r Region, free func()) *Buffer {
	b := newBuffer(home, r)
	b.free = free
	if free != nil {
		b.cleanup = runtime.AddCleanup(b, func(free func()) { free() }, free)
	}
	return b
}

// Retain adds a reference.
func (b *Buffer) Retain() { b.refs.Add(1) }

// Release drops a reference; the last one frees the memory.
func (b *Buffer) Release() {
	if b.refs.Add(-1) != 0 {
		return
	}
	for _, d := range b.derived {
		d.release()
	}
	b.derived = nil
	b.Written()
	switch l := b.loan; {
	case l != nil:
		b.loan = nil // or a released buffer would keep a later one's loan alive
		l.block.segment.owner.free(l)
	case b.free != nil:
		b.cleanup.Stop()
		b.free()
	}
	runtime.KeepAlive(b)
}

// Refs returns the number of references.
func (b *Buffer) Refs() int { return int(b.refs.Load()) }

// Exclusive reports whether the caller holds the only reference to memory from
// an Allocator, and so may overwrite it unseen.
func (b *Buffer) Exclusive() bool {
	if b.Promised() {
		return b.refs.Load() == 1+b.promise.booked.Load()
	}
	return b.loan != nil && b.refs.Load() == 1
}

// Version counts the writes in place that Touch was told of.
func (b *Buffer) Version() uint64 { return b.version.Load() }

// Looking, if set, is told of each tensor whose values Go is given a copy of.
var Looking func(*Handle)

// Touch notes a write in place, in the order in which the program asks for them.
// It includes Written, so it is all that a write which has ended needs.
func (b *Buffer) Touch() {
	b.version.Add(1)
	b.Written()
}

// Rewind notes that the memory holds again what it held at an earlier version.
func (b *Buffer) Rewind(version uint64) {
	b.version.Store(version)
	b.Derived(nil) // which drops what was made of later versions
}

// Written notes that a kernel has finished writing to the memory. It drops the
// packed forms, which other goroutines may have made while the write was under way.
func (b *Buffer) Written() {
	if p := b.packs.Load(); p != nil {
		p.drop()
	}
}

// Expose notes that from now on the memory may be written with no notice, as when
// a user has its address. No copy of its contents can then be trusted.
func (b *Buffer) Expose() {
	b.exposed.Store(true)
	b.Written()
}

// Exposed reports whether Expose has been called.
func (b *Buffer) Exposed() bool { return b.exposed.Load() }

// Derive returns what build made of the buffer's present contents, such as a copy
// on the host. It calls build once for each comparable key and version; the
// release function runs when the value is outdated or the buffer freed.
func (b *Buffer) Derive(key any, build func() (value any, release func())) any {
	b.mu.Lock()
	defer b.mu.Unlock()
	if value := b.lookup(key); value != nil {
		return value
	}
	value, release := build()
	b.derived = append(b.derived, derived{key, value, b.Version(), release})
	return value
}

// Derived returns what Derive holds for the present contents, or nil.
func (b *Buffer) Derived(key any) any {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.lookup(key)
}

func (b *Buffer) lookup(key any) (value any) {
	current := b.derived[:0]
	for _, d := range b.derived {
		if d.version != b.Version() {
			d.release()
			continue
		}
		if current = append(current, d); d.key == key {
			value = d.value
		}
	}
	clear(b.derived[len(current):])
	b.derived = current
	return value
}
