package cudnn

import (
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spoolml/spool/internal/cuda/blaslt"
	"github.com/spoolml/spool/internal/cuda/diskcache"
	"github.com/spoolml/spool/internal/cuda/dnn"
	"github.com/spoolml/spool/internal/cuda/driver"
	"github.com/spoolml/spool/internal/goid"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/store"
)

// A card is what a device's back end shares with those that capture graphs.
//
// Driver calls and kernel launches need only pin, which nests. cuDNN, cuBLASLt
// and the plan cache need backend.lock, which does not nest, but under which
// one may allocate and launch.
type card struct {
	options
	info    *driver.Device
	context driver.Context
	device  *Device
	main    *backend

	overlaps bool // a kernel may start before the last has ended

	// fault is the device's address of the faultWord.
	fault uintptr

	cubins, winners diskcache.Cache
	functions       functions
	uploads         uploads
	reads           reads

	mu     sync.Mutex     // backend.lock
	holder atomic.Uintptr // the goroutine that is between that and unlock
	dnn    dnn.Handle
	blas   blaslt.Handle
	plans  planCache

	settling sync.Mutex // one caller at a time times engines
	choices  sync.Map   // from a problem to the name of its fastest engine

	background sync.WaitGroup            // builds that no call waits for
	building   chan struct{}             // has a token for each that is running
	lastBuild  atomic.Pointer[time.Time] // when a call last waited for a plan or a kernel
	foreseen   sync.Once

	attentionShapes attentionShapes

	failure atomic.Pointer[error] // the device is lost or closed
	closers []func() error
	ownedMu sync.Mutex
	owned   map[resource]struct{}
}

// A resource is something of a library's that must be freed. destroy runs with
// the context current, and even on a lost device.
type resource interface{ destroy() }

// enter pins the goroutine to its thread and makes the context current there.
func (c *card) enter() error {
	if failure := c.failure.Load(); failure != nil {
		return *failure
	}
	if c.holdsLock() {
		return nil
	}
	runtime.LockOSThread()
	if err := c.context.Push(); err != nil {
		runtime.UnlockOSThread()
		return c.explain(err)
	}
	return nil
}

// pin is enter for kernels, which fail by panicking. Defer unpin.
func (c *card) pin() { kernel.Check(c.enter()) }

func (c *card) unpin() {
	if !c.holdsLock() {
		_ = driver.Pop() // it cannot fail after a Push
		runtime.UnlockOSThread()
	}
}

// holdsLock reports whether the goroutine is known to have the lock, and so to be pinned already.
func (c *card) holdsLock() bool { return goid.Distinct && c.holder.Load() == goid.Current() }

// with runs f pinned.
func (c *card) with(f func() error) error {
	if err := c.enter(); err != nil {
		return err
	}
	defer c.unpin()
	return c.explain(f())
}

// cleanUp runs f pinned whatever the device's state, for freeing things.
func (c *card) cleanUp(f func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if c.context.Push() == nil {
		defer func() { _ = driver.Pop() }()
	}
	f()
}

// lock pins the goroutine and takes the libraries' handles. Defer unlock.
func (b *backend) lock() {
	b.mu.Lock()
	err := b.enter()
	if err == nil && b.capture != nil {
		if err = b.explain(b.dnn.SetStream(b.stream)); err != nil {
			b.unpin()
		}
	}
	if err != nil {
		b.mu.Unlock()
		kernel.Fail(err)
	}
	b.holder.Store(goid.Current())
}

// unlock leaves cuDNN's handle on the device's own stream. The next change of stream looks
// at the old one, and would crash if another goroutine were ending a capture on that.
func (b *backend) unlock() {
	if b.capture != nil {
		_ = b.dnn.SetStream(b.main.stream) // only a lost device refuses
	}
	b.holder.Store(0)
	b.unpin()
	b.mu.Unlock()
}

// check fails the operation if a library call did. The goroutine is pinned.
func (c *card) check(err error) { kernel.Check(c.explain(err)) }

// explain gives a library's error its cause: out of memory, or a lost device.
func (c *card) explain(err error) error {
	if err == nil || errors.Is(err, store.ErrOutOfMemory) || errors.Is(err, store.ErrDeviceLost) {
		return err
	}
	var exhausted interface{ OutOfMemory() bool }
	if errors.As(err, &exhausted) && exhausted.OutOfMemory() {
		return fmt.Errorf("%w: %w", store.ErrOutOfMemory, err)
	}
	cause, ok := errors.AsType[*driver.Error](err)
	if !ok && c.main != nil {
		// cuDNN and cuBLASLt have only vague words for a context that has died.
		_, state := c.main.stream.Done()
		cause, ok = errors.AsType[*driver.Error](state)
	}
	if ok && cause.Fatal() {
		c.failure.CompareAndSwap(nil, new(fmt.Errorf("%w until the process restarts: %w", store.ErrDeviceLost, cause)))
		return *c.failure.Load()
	}
	return err
}

// headroom is what the driver and the libraries may need to load new kernels.
const headroom = 512 << 20

// makeRoom gives the allocator's idle memory back if the card is nearly full, as
// it is after running out. The libraries allocate for themselves, and cannot ask.
func (c *card) makeRoom() {
	var free int64
	if c.with(func() (err error) {
		free, _, err = driver.MemInfo()
		return err
	}) == nil && free < headroom {
		c.main.alloc.Trim()
	}
}

// own makes Close destroy r, unless release does first.
func (c *card) own(r resource) {
	c.ownedMu.Lock()
	defer c.ownedMu.Unlock()
	if c.owned == nil {
		c.owned = map[resource]struct{}{}
	}
	c.owned[r] = struct{}{}
}

// home is what a call that comes from no tape must enter, so that Close cannot
// free the card under it.
func (c *card) home() *store.Home { return c.main.alloc.Home() }

// release destroys r, if the card still owns it and Close is not about to.
func (c *card) release(r resource) {
	if c.home().Enter() == nil {
		defer c.home().Leave()
		c.destroy(r)
	}
}

func (c *card) destroy(r resource) {
	c.ownedMu.Lock()
	_, owned := c.owned[r]
	delete(c.owned, r)
	c.ownedMu.Unlock()
	if owned {
		c.cleanUp(r.destroy)
	}
}

// atClose is defer for start.
func (c *card) atClose(f func() error) { c.closers = append(c.closers, f) }

// drain waits for the device's stream, before something that queued work may use is freed.
func (c *card) drain() { _ = c.main.stream.Synchronize() }

func (c *card) close() error { return c.main.alloc.Close(c.free) }

// free ends the card, once nothing is using it.
func (c *card) free() (err error) {
	err = c.with(c.main.stream.Synchronize)
	c.failure.Store(new(store.ErrClosed))
	c.background.Wait()
	c.ownedMu.Lock()
	owned := slices.Collect(maps.Keys(c.owned))
	c.ownedMu.Unlock()
	c.cleanUp(func() {
		for _, r := range owned {
			c.destroy(r)
		}
		c.plans.clear()
		c.functions.unload()
		c.main.alloc.FreeAll()
		for _, f := range slices.Backward(c.closers) {
			if failed := f(); err == nil {
				err = failed
			}
		}
	})
	return err
}

// A source is the driver's allocator, under the caching one.
type source struct {
	card *card
	// recording is the back end of the capture that allocates here, until it ends.
	recording atomic.Pointer[backend]
}

func (s *source) Alloc(size int) (store.Region, error) {
	r := store.Region{Size: size}
	err := s.card.with(func() (err error) {
		r.Addr, err = driver.Alloc(size)
		return err
	})
	return r, err
}

func (s *source) Free(r store.Region) {
	s.card.cleanUp(func() {
		s.card.drain()
		_ = driver.Free(r.Addr) // only a lost device refuses
	})
}

func (s *source) Poison(r store.Region) {
	b := s.recording.Load()
	if b == nil {
		b = s.card.main
	}
	_ = b.with(func() error { return b.stream.Memset(r.Addr, 0xff, r.Size) })
}
