package exec

import (
	"slices"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/tensor"
)

// A Journal notes what a run of operations took from outside it: the random
// numbers that it drew, and the memory that it read and wrote. That is enough to
// run them again with the same results, and with no further effect.
type Journal struct {
	draws []*tensor.Tensor // a generator's state before each
	// These are nil in a journal of draws alone.
	made     map[*store.Buffer]bool
	read     map[*store.Buffer]bool
	handles  map[*store.Handle]bool
	versions map[*store.Buffer]uint64 // of what was only read
	changes  []change
	pins     []*store.Handle

	repeating bool
	next      int // draw
}

// A change is memory from outside, and what it held before it was written.
type change struct {
	x, before *tensor.Tensor
	version   uint64
}

// LogDraws calls f, and notes in j the random numbers that it draws.
func (c *Context) LogDraws(j *Journal, f func()) {
	defer func(outer []*Journal) { c.journals = outer }(c.journals)
	c.journals = append(slices.Clip(c.journals), j)
	f()
}

// Log is LogDraws for memory too. The tensors that f uses, and did not make, then
// last until j is released, whoever owns them.
func (c *Context) Log(j *Journal, f func()) {
	j.made, j.read, j.handles = map[*store.Buffer]bool{}, map[*store.Buffer]bool{}, map[*store.Handle]bool{}
	mark := len(c.owned)
	c.LogDraws(j, f)
	for _, x := range c.owned[min(mark, len(c.owned)):] {
		delete(j.handles, kernel.Handle(x))
	}
	for h := range j.handles {
		if h.Pin() {
			j.pins = append(j.pins, h)
		}
	}
	j.changes = slices.DeleteFunc(j.changes, func(ch change) bool {
		if kernel.Handle(ch.x).Buffer.Version() == ch.version {
			ch.release()
			return true
		}
		delete(j.read, kernel.Handle(ch.x).Buffer)
		return false
	})
	j.versions = make(map[*store.Buffer]uint64, len(j.read))
	for buf := range j.read {
		j.versions[buf] = buf.Version()
	}
	j.made, j.read, j.handles = nil, nil, nil
}

// Stale reports whether memory that was only read has been written since.
func (j *Journal) Stale() bool {
	for buf, version := range j.versions {
		if buf.Version() != version {
			return true
		}
	}
	return false
}

// Repeat calls f, which must do what the logged function did. It finds that one's
// random numbers and memory, and what it writes outside is undone.
func (c *Context) Repeat(j *Journal, f func()) {
	defer func(outer []*Journal) { c.journals = outer }(c.journals)
	c.journals = nil
	for _, ch := range slices.Backward(j.changes) {
		now, version := c.clone(ch.x), kernel.Handle(ch.x).Buffer.Version()
		c.overwrite(ch.x, ch.before)
		defer func() {
			c.overwrite(ch.x, now)
			kernel.Handle(ch.x).Buffer.Rewind(version)
		}()
	}
	c.journals, j.repeating, j.next = []*Journal{j}, true, 0
	f()
}

// Repeating reports whether the operations in progress have run before.
func (c *Context) Repeating() bool { return len(c.journals) > 0 && c.journals[0].repeating }

// Logging reports whether they have, or may run again.
func (c *Context) Logging() bool { return len(c.journals) > 0 }

// Release frees what the journal holds.
func (j *Journal) Release() {
	for _, x := range j.draws {
		x.Release()
	}
	for _, ch := range j.changes {
		ch.release()
	}
	for _, h := range j.pins {
		h.Unpin()
	}
	*j = Journal{}
}

func (ch change) release() {
	ch.x.Release()
	ch.before.Release()
}

// Draw returns the state to draw from, given the generator's own.
func (c *Context) Draw(state *tensor.Tensor) *tensor.Tensor {
	for _, j := range c.journals {
		switch {
		case !j.repeating:
			j.draws = append(j.draws, c.clone(state).Retain())
		case j.next == len(j.draws):
			kernel.Failf("a function that is run again drew more random numbers than it did the first time")
		default:
			state, j.next = c.clone(j.draws[j.next]), j.next+1
		}
	}
	return state
}

// Preserve notes the value of x, which may be about to change.
func (c *Context) Preserve(x *tensor.Tensor) {
	h := kernel.Handle(x)
	known := func(ch change) bool {
		k := kernel.Handle(ch.x)
		return k.Buffer == h.Buffer && k.Offset == h.Offset && k.Dims == h.Dims && k.Steps == h.Steps
	}
	for _, j := range c.journals {
		if j.made != nil && !j.made[h.Buffer] && c.Holds(x) && !slices.ContainsFunc(j.changes, known) {
			before := c.clone(x)
			j.changes = append(j.changes, change{x.Retain(), before.Retain(), h.Buffer.Version()})
			before.Release()
		}
	}
}

func (c *Context) noteRead(x *tensor.Tensor) {
	for _, j := range c.journals {
		if h := kernel.Handle(x); j.made != nil && !j.made[h.Buffer] {
			j.read[h.Buffer], j.handles[h.Root()] = true, true
		}
	}
}

func (c *Context) noteMade(x *tensor.Tensor) *tensor.Tensor {
	for _, j := range c.journals {
		if j.made != nil {
			j.made[kernel.Handle(x).Buffer] = true
		}
	}
	return x
}

func (c *Context) clone(x *tensor.Tensor) *tensor.Tensor {
	c.settle(x, store.Read)
	return c.Copy(c.Like(x, x.DType()), x)
}

func (c *Context) overwrite(dst, src *tensor.Tensor) {
	c.settle(dst, store.Write)
	kernel.Handle(c.Copy(dst, src)).Buffer.Touch()
}
