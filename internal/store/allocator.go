package store

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A Source is a device's own slow allocator.
type Source interface {
	// Alloc returns size bytes, aligned to Align. When there are none to be
	// had, its error wraps ErrOutOfMemory.
	Alloc(size int) (Region, error)
	// Free takes back a whole region once the work queued on it has run.
	Free(Region)
	// Poison sets every bit of a region, in stream order: NaN in each float type.
	Poison(Region)
}

// A Hoarder is a Source that also keeps memory for uses of its own. That counts as reserved,
// and goes with the allocator's idle segments.
type Hoarder interface {
	Hoarded() (bytes int64)
	Trim()
}

// Align is the alignment of every buffer from an Allocator.
const Align = 256

const (
	smallBlock   = 1 << 20 // blocks up to this size share segments of their own
	segmentGrain = 2 << 20
)

// The debug switches.
var (
	// poison fills freed and fresh blocks with NaN.
	poison = os.Getenv("SPOOL_POISON") == "1"
	// exact gives each buffer on a GPU a segment of just its size, so that a memory
	// checker sees where it ends.
	exact = os.Getenv("SPOOL_EXACT_ALLOC") == "1"
)

// Poisoning reports whether memory that holds no value should be filled with NaN.
func Poisoning() bool { return poison }

// Stats counts bytes. Reserved includes packed forms.
type Stats struct{ Live, Peak, Reserved int64 }

// An Allocator carves buffers out of segments that it keeps for reuse: best
// fit, with splitting and merging. A freed block is lent again at once, which
// is safe because all work on a device is ordered.
type Allocator struct {
	*ledger
	home     *Home
	source   Source
	lender   *Allocator // if not nil, this one only promises what that one will lend
	private  bool       // a captured graph holds addresses in its segments
	closed   bool
	idle     [2]idleBlocks // large and small
	segments map[*segment]struct{}

	held, lent, most int64 // bytes in its segments, in its buffers, and the most that was
}

// A ledger is shared by a device's allocator and its pools.
type ledger struct {
	mu      sync.Mutex
	stats   Stats
	serial  int
	members []*Allocator
	fault   func() error
	gate    gate
	shelf   *shelf
	spares

	orphanMu sync.Mutex
	orphans  []*block // whose buffers were collected unreleased
}

type segment struct {
	Region
	owner  *Allocator
	serial int
	class  int // index into idle
}

type block struct {
	segment      *segment
	offset, size int
	prev, next   *block
	lent         bool
}

func (b *block) region() Region { return b.segment.Slice(b.offset, b.size) }

// NewAllocator returns an allocator whose buffers live in home.
func NewAllocator(home *Home, source Source) *Allocator {
	l := &ledger{shelf: &shelf{packs: map[*packs]int64{}}}
	return l.join(home, source, false)
}

// Pool returns an allocator for a captured graph. It shares a's counters, but has segments
// of its own, and gives none back until Retire.
func (a *Allocator) Pool(home *Home, source Source) *Allocator { return a.join(home, source, true) }

func (l *ledger) join(home *Home, source Source, private bool) *Allocator {
	l.mu.Lock()
	defer l.mu.Unlock()
	a := &Allocator{ledger: l, home: home, source: source, private: private, segments: map[*segment]struct{}{}}
	l.members = append(l.members, a)
	if home.gate == nil {
		home.gate = &l.gate
		home.Closed.Store(l.gate.end != nil)
	}
	return a
}

// Home returns where the allocator's buffers live.
func (a *Allocator) Home() *Home { return a.home }

// Alloc returns an uninitialised buffer with one reference.
func (a *Allocator) Alloc(size int) (*Buffer, error) {
	if size == 0 {
		return Foreign(a.home, Region{}, nil), nil
	}
	b := newBuffer(a.home, Region{Size: size})
	if a.lender != nil {
		b.promise.lender.Store(a.lender)
		return b, nil
	}
	if err := a.lend(b); err != nil {
		return nil, err
	}
	return b, nil
}

// lend gives b its memory.
func (a *Allocator) lend(b *Buffer) error {
	l, err := a.take(b.Size, false)
	if errors.Is(err, ErrOutOfMemory) && !errors.Is(err, errInjected) {
		// Forgotten tensors may hold the memory. Their cleanups run on another
		// goroutine, shortly after a collection.
		runtime.GC()
		time.Sleep(10 * time.Millisecond)
		l, err = a.take(b.Size, true)
	}
	if err != nil {
		return err
	}
	r := l.block.region()
	b.Host, b.Addr, b.loan = r.Host, r.Addr, l
	return nil
}

func roundUp(n, grain int) int { return (n + grain - 1) / grain * grain }

func (a *Allocator) take(size int, trim bool) (*loan, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.home.Closed.Load() {
		return nil, ErrClosed
	}
	if a.fault != nil {
		if err := a.fault(); err != nil {
			return nil, err
		}
	}
	a.adoptOrphans()
	if trim {
		a.trimAll()
	}
	alone := exact && !a.home.OnHost()
	reserve := size
	if !alone {
		size, reserve = roundUp(size, Align), roundUp(size, segmentGrain)
	}
	class := 0
	if size <= smallBlock {
		class = 1
	}
	b := a.idle[class].bestFit(size)
	if b != nil && (b.size == size || !alone) {
		a.unlist(b)
	} else {
		a.shed(size, reserve)
		r, err := a.source.Alloc(reserve)
		if err != nil {
			return nil, fmt.Errorf("%v cannot allocate %d bytes, with %d in use: %w", a.home.Device, size, a.stats.Live, err)
		}
		a.serial++
		b = &block{segment: &segment{r, a, a.serial, class}, size: r.Size}
		a.segments[b.segment] = struct{}{}
		a.held += int64(r.Size)
		if poison {
			a.source.Poison(r)
		}
	}
	if b.size > size {
		rest := a.newBlock(block{segment: b.segment, offset: b.offset + size, size: b.size - size, prev: b, next: b.next})
		if b.next != nil {
			b.next.prev = rest
		}
		b.size, b.next = size, rest
		a.list(rest)
	}
	b.lent = true
	a.lent += int64(size)
	a.most = max(a.most, a.lent)
	a.stats.Live += int64(size)
	a.stats.Peak = max(a.stats.Peak, a.stats.Live)
	return a.newLoan(b), nil
}

// allowance returns how much an allocator may hold, given the most that it ever lent at once,
// before it gives back idle segments. That is cheap on the host, and on a GPU waits for the queued work.
func (a *Allocator) allowance(most int64) int64 {
	if a.home.OnHost() {
		return most + most/16 + 4<<20
	}
	return most + most/2 + 128<<20
}

// shed makes room for a new segment, for a request that no idle block fits. Only
// segments smaller than the new one go, so work that repeats soon stops shedding.
func (a *Allocator) shed(size, reserve int) {
	limit := a.allowance(max(a.most, a.lent+int64(size))) - int64(reserve)
	if a.private || a.held <= limit {
		return
	}
	for class := range a.idle {
		for _, b := range a.idle[class].segments() {
			if a.held > limit && b.size < reserve {
				a.unlist(b)
				a.drop(b.segment)
			}
		}
	}
}

func (a *Allocator) free(l *loan) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.put(a.endLoan(l))
}

func (a *Allocator) put(b *block) {
	if a.closed {
		return
	}
	if poison {
		a.source.Poison(b.region())
	}
	a.lent -= int64(b.size)
	a.stats.Live -= int64(b.size)
	b.lent = false
	if next := b.next; next != nil && !next.lent {
		a.unlist(next)
		a.absorbNext(b)
	}
	if prev := b.prev; prev != nil && !prev.lent {
		a.unlist(prev)
		a.absorbNext(prev)
		b = prev
	}
	a.list(b)
}

func (a *Allocator) absorbNext(b *block) {
	gone := b.next
	b.size += gone.size
	if b.next = gone.next; b.next != nil {
		b.next.prev = b
	}
	a.endBlock(gone)
}

func (a *Allocator) list(b *block) { a.idle[b.segment.class].add(b) }

func (a *Allocator) unlist(b *block) { a.idle[b.segment.class].remove(b) }

func (a *Allocator) drop(s *segment) {
	a.source.Free(s.Region)
	a.held -= int64(s.Size)
	delete(a.segments, s)
}

// trim gives the source back each segment of which nothing is lent.
func (a *Allocator) trim() {
	for class := range a.idle {
		for _, b := range a.idle[class].segments() {
			a.unlist(b)
			a.drop(b.segment)
		}
	}
	if h, ok := a.source.(Hoarder); ok {
		h.Trim()
	}
}

func (l *ledger) trimAll() {
	for _, a := range l.members {
		if !a.private {
			a.trim()
		}
	}
	l.shelf.empty()
}

// Trim gives back the device's unused segments, and drops its packed forms.
func (l *ledger) Trim() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.adoptOrphans()
	l.trimAll()
	l.spares = spares{}
	for _, a := range l.members {
		a.most = a.lent
	}
}

// Retire ends a Pool. Buffers that are still lent stay valid.
func (a *Allocator) Retire() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.private = false
	a.trim()
	if len(a.segments) == 0 {
		a.members = slices.DeleteFunc(a.members, func(m *Allocator) bool { return m == a })
	}
}

// FreeAll frees all of a closed device's memory, lent or not.
func (l *ledger) FreeAll() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, a := range l.members {
		a.closed, a.idle = true, [2]idleBlocks{}
		for s := range a.segments {
			a.drop(s)
		}
		a.trim()
	}
	l.shelf.empty()
	l.stats.Live = 0
}

// Stats returns the device's counters.
func (l *ledger) Stats() Stats {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.adoptOrphans()
	stats := l.stats
	stats.Reserved = l.shelf.size()
	for _, a := range l.members {
		stats.Reserved += a.held + a.Hoarded()
	}
	return stats
}

// Hoarded returns the part of the reserved bytes that a's source keeps for itself.
func (a *Allocator) Hoarded() int64 {
	if h, ok := a.source.(Hoarder); ok {
		return h.Hoarded()
	}
	return 0
}

// ResetPeak lowers the peak to what is live now.
func (l *ledger) ResetPeak() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stats.Peak = l.stats.Live
}

var errInjected = fmt.Errorf("injected fault: %w", ErrOutOfMemory)

// FailAt makes the nth allocation from now, counting from 0, run out of memory.
// The function that it returns disarms it and says whether it fired.
func (l *ledger) FailAt(n int) (stop func() bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.fault = func() error {
		if n--; n == -1 {
			return errInjected
		}
		return nil
	}
	return func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.fault = nil
		return n < 0
	}
}

// Shared is the allocator of the CPU device that serves tensor.Host, once there is one.
var Shared atomic.Pointer[Allocator]

// TrimShared trims it.
func TrimShared() {
	if a := Shared.Load(); a != nil {
		a.Trim()
	}
}
