package exec

import (
	"runtime"
	"slices"
	"sync/atomic"

	"github.com/spoolml/spool/internal/goid"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/store"
)

var (
	errShared = store.Invalid("two goroutines used one tape or context at the same time: give each its own, with a call of Train, Infer or ops.Run")
	// The turns of two goroutines may also interleave without overlapping.
	errInterleaved = store.Invalid("a tensor was used after its release, on a tape or context that several goroutines have used: " +
		"the scopes of one free the results of another, so give each its own")
)

// A claim lets goroutines take turns with a Context, and catches them overlapping.
type claim struct {
	holder   atomic.Uintptr // the goroutine that is inside, or 0
	overlaps atomic.Bool    // another came meanwhile, so the work has failed

	// The rest is the holder's.
	count   int
	creator uintptr
	handed  bool // a goroutine other than the creator has had a turn
}

// Claim reserves the Context, and the tape on it, for the calling goroutine until
// Yield. Claims nest, and Try undoes those that a failure cut short.
func (c *Context) Claim() {
	switch l := &c.claim; {
	case !l.take():
		l.overlaps.Store(true)
	case l.count == 1 && l.overlaps.Load():
		c.Yield()
	default:
		return
	}
	kernel.Fail(errShared)
}

// Yield undoes a Claim.
func (c *Context) Yield() { c.claim.rewind(c.claim.count - 1) }

// Lend calls a user's function with no claim held, since it may hand the tape to
// a goroutine and wait for that.
func (c *Context) Lend(f func()) {
	count := c.claim.count
	c.claim.rewind(0)
	f()
	c.Claim()
	c.claim.count = count
}

// take reports whether the calling goroutine is now the holder.
func (l *claim) take() bool {
	me := goid.Current()
	if l.holder.Load() != me && !l.holder.CompareAndSwap(0, me) {
		return false
	}
	l.count++
	l.handed = l.handed || me != l.creator
	return true
}

// seize is take after a failure. Unless goroutines have overlapped, a holder is one
// whose operation failed, and whose panic was passed on.
func (l *claim) seize() bool {
	if !l.overlaps.Load() {
		l.holder.Store(goid.Current())
	}
	return l.take()
}

func (l *claim) rewind(count int) {
	if l.count = count; count == 0 {
		l.holder.Store(0)
	}
}

// AtEnd has f called when the Context ends, before its tensors are freed.
func (c *Context) AtEnd(f func()) { c.atEnd = append(c.atEnd, f) }

// visit keeps another device's memory in being until the Context ends.
func (c *Context) visit(home *store.Home) {
	if !slices.Contains(c.homes, home) {
		kernel.Check(home.Enter())
		c.homes = append(c.homes, home)
	}
}

// end frees what the Context owns, unless another goroutine is inside it.
func (c *Context) end() (whole bool) {
	if !c.claim.take() {
		// A kernel may still be running, so the collector must do the freeing.
		runtime.AddCleanup(c, leave, c.homes)
		return false
	}
	defer leave(c.homes)
	defer c.claim.rewind(0)
	for _, f := range c.atEnd {
		f()
	}
	c.endWrites(0)
	c.ReleaseSince(0)
	c.ended = true
	return true
}

func leave(homes []*store.Home) {
	for _, home := range homes {
		home.Leave()
	}
}
