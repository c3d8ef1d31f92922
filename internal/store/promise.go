package store

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
)

// This file is what lets kernels run later than they are asked for. A buffer can be
// promised, and get its memory only when that work runs. A Recorder books the
// buffers that its pending work uses, and anyone else settles a buffer first.

// An Access is a way of using a buffer.
type Access uint8

// The accesses.
const (
	Read Access = 1 << iota
	Write
)

// A Recorder holds work that has not run yet.
type Recorder interface {
	// Settle runs that work, because somebody else wants such an access to b. It may
	// be called from any goroutine.
	Settle(b *Buffer, access Access) error
}

type booking struct {
	by     Recorder
	number int // which it knows the buffer by
	writes bool
}

type promise struct {
	lender atomic.Pointer[Allocator] // until the buffer has its memory
	broken atomic.Bool

	booked   atomic.Int32 // len(bookings)
	writers  atomic.Int32
	mu       sync.Mutex
	bookings []booking
}

// find returns the place of r's booking, or -1.
func (p *promise) find(r Recorder) int {
	return slices.IndexFunc(p.bookings, func(k booking) bool { return k.by == r })
}

var errBroken = fmt.Errorf("the step that was to compute the tensor failed first: %w", ErrReleased)

// Promising returns an allocator whose buffers get their memory from a, when they
// are fulfilled.
func (a *Allocator) Promising() *Allocator {
	return &Allocator{ledger: a.ledger, home: a.home, lender: a}
}

// Promised reports whether b is still without its memory.
func (b *Buffer) Promised() bool { return b.promise.lender.Load() != nil }

// Fulfil gives b its memory, unless it has it.
func (b *Buffer) Fulfil() error {
	lender := b.promise.lender.Load()
	if lender == nil {
		return nil
	}
	if err := lender.lend(b); err != nil {
		return err
	}
	b.promise.lender.Store(nil)
	return nil
}

// Break notes that b will never get its values, so that any use of it fails.
func (b *Buffer) Break() { b.promise.broken.Store(true) }

// Book notes that r's pending work uses b, under a number of r's choosing, and holds a
// reference until Unbook. A second call can only add a Write, and change the number.
func (b *Buffer) Book(r Recorder, number int, access Access) {
	p := &b.promise
	p.mu.Lock()
	defer p.mu.Unlock()
	i := p.find(r)
	if i < 0 {
		i, p.bookings = len(p.bookings), append(p.bookings, booking{by: r})
		p.booked.Add(1)
		b.Retain()
	}
	p.bookings[i].number = number
	if access&Write != 0 && !p.bookings[i].writes {
		p.bookings[i].writes = true
		p.writers.Add(1)
	}
}

// Booked returns the number under which r has booked b, if it has.
func (b *Buffer) Booked(r Recorder) (number int, ok bool) {
	p := &b.promise
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := p.find(r); i >= 0 {
		return p.bookings[i].number, true
	}
	return 0, false
}

// Unbook undoes Book.
func (b *Buffer) Unbook(r Recorder) {
	p := &b.promise
	p.mu.Lock()
	i := p.find(r)
	if p.bookings[i].writes {
		p.writers.Add(-1)
	}
	p.bookings = slices.Delete(p.bookings, i, i+1)
	p.booked.Add(-1)
	p.mu.Unlock()
	b.Release()
}

// Settle makes b ready for an access by own, or by a kernel that runs at once if
// that is nil: it runs the pending work of others that must come first.
func (b *Buffer) Settle(own Recorder, access Access) error {
	p := &b.promise
	if p.writers.Load() > 0 || access&Write != 0 && p.booked.Load() > 0 {
		for _, other := range p.conflicts(own, access) {
			if err := other.Settle(b, access); err != nil {
				return err
			}
		}
	}
	switch {
	case p.broken.Load():
		return errBroken
	case own == nil:
		return b.Fulfil() // if nothing has written it
	}
	return nil
}

func (p *promise) conflicts(own Recorder, access Access) (others []Recorder) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, k := range p.bookings {
		if k.by != own && (k.writes || access&Write != 0) {
			others = append(others, k.by)
		}
	}
	return others
}

// An Epoch is a moment, which tells the buffers made since from older ones.
type Epoch uint64

var epoch atomic.Uint64

// NewEpoch returns the present moment.
func NewEpoch() Epoch { return Epoch(epoch.Add(1)) }

// Since reports whether b was made after e.
func (b *Buffer) Since(e Epoch) bool { return b.born >= e }
