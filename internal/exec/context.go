// Package exec is the inside of an ops.Context: who owns which tensor, which
// operation is running, and the few steps that every operation is made of.
package exec

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/spoolml/spool/internal/cpu/parallel"
	"github.com/spoolml/spool/internal/goid"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/ops/cpu"
	"github.com/spoolml/spool/tensor"
)

// A Context runs operations on one device for one goroutine.
type Context struct {
	state // so that ops.Context, which is this struct, shows no field
}

type state struct {
	backend kernel.Backend
	ctx     context.Context
	owned   []*tensor.Tensor // oldest first
	written []*store.Buffer  // by the operations in progress
	homes   []*store.Home    // that it has entered
	atEnd   []func()
	ended   bool
	claim   claim

	countings map[*tensor.Tensor]Counting
	journals  []*Journal // outermost first

	place   Place
	current operation // the outermost one
	depth   int

	hooks      Hooks
	inspection Inspection
	recording  *recording // nil if kernels run at once

	// room is where the lists begin, so that a short step does not pay for their growth.
	room struct {
		owned   [32]*tensor.Tensor
		inputs  [12]*tensor.Tensor
		written [4]*store.Buffer
	}
}

// A Place says on whose behalf operations run, for errors and the profiler.
type Place struct {
	Layer    string
	Backward bool
}

var hostDevice = sync.OnceValue(func() tensor.Device {
	dev := cpu.New()
	store.Shared.Store(store.Unseal(dev).(kernel.Backend).Allocator())
	return dev
})

// Backend returns the kernels behind dev.
func Backend(dev tensor.Device) kernel.Backend {
	switch dev {
	case nil:
		kernel.Failf("the device is nil")
	case tensor.Host():
		dev = hostDevice()
	}
	return store.Unseal(dev).(kernel.Backend)
}

// Require fails unless the argument that the message calls name was given.
func Require(name string, given bool) {
	if !given {
		kernel.Failf("%s is nil", name)
	}
}

// Run calls f with a new Context, turns a failed operation into an error, and
// frees what the Context owns, whatever happens.
func Run(ctx context.Context, dev tensor.Device, f func(*Context) error) (err error) {
	defer kernel.Catch(&err)
	Require("the context", ctx != nil)
	return run(ctx, Backend(dev), nil, f)
}

func run(ctx context.Context, backend kernel.Backend, r *recording, f func(*Context) error) (err error) {
	if err := ctx.Err(); err != nil {
		return err
	}
	home := backend.Allocator().Home()
	if err := home.Enter(); err != nil {
		return &tensor.Error{Err: err}
	}
	if home.OnHost() {
		parallel.Promise()
		defer parallel.Settle()
	}
	c := &Context{state{backend: backend, ctx: ctx, recording: r}}
	c.owned, c.current.inputs, c.written = c.room.owned[:0], c.room.inputs[:0], c.room.written[:0]
	if r != nil {
		r.context = c
	}
	c.homes, c.claim.creator = append(make([]*store.Home, 0, 2), home), goid.Current()
	defer func() {
		// A claim is also left behind by a goroutine whose operation failed, with err.
		if whole := c.end(); c.claim.overlaps.Load() || !whole && err == nil {
			c.claim.overlaps.Store(true)
			err = &tensor.Error{Err: errShared}
		}
	}()
	if failure := c.Try(func() { err = f(c) }); failure != nil {
		return failure
	}
	return err
}

// Try returns the failure of an operation in f, and frees what f made if so.
func (c *Context) Try(f func()) (err error) {
	defer kernel.Catch(&err)
	c.Claim()
	mark, writes, depth, place, claims := len(c.owned), len(c.written), c.depth, c.place, c.claim.count-1
	c.Yield()
	defer func() {
		if e, ok := errors.AsType[*tensor.Error](err); ok && c.claim.seize() {
			c.describe(e)
			c.endWrites(writes)
			c.ReleaseSince(min(mark, len(c.owned)))
			c.depth, c.place = depth, place
			c.claim.rewind(claims)
		}
	}()
	defer kernel.Catch(&err)
	f()
	return nil
}

// describe adds to a failure what only the Context knows.
func (c *Context) describe(e *tensor.Error) {
	if c.recording != nil && c.recording.Failed(e) {
		return
	}
	if c.claim.handed && errors.Is(e.Err, tensor.ErrReleased) && !c.ended {
		e.Err = errInterleaved
	}
	if e.Layer == "" {
		e.Layer = c.place.Layer
		if c.place.Backward {
			e.Layer = strings.TrimSpace(e.Layer + " backward")
		}
	}
	if c.depth == 0 {
		return
	}
	e.Op, e.Shapes = c.current.name, nil
	for _, x := range c.current.inputs[:min(len(c.current.inputs), 4)] {
		e.Shapes = append(e.Shapes, x.Shape())
	}
}

// Backend returns the kernels that the Context runs.
func (c *Context) Backend() kernel.Backend { return c.backend }

// Context returns what cancels the work.
func (c *Context) Context() context.Context { return c.ctx }

// Place returns where the Context is, to read or to set.
func (c *Context) Place() *Place { return &c.place }

// Own makes the Context responsible for releasing x, which may be nil.
func (c *Context) Own(x *tensor.Tensor) *tensor.Tensor {
	if x != nil {
		c.owned = append(c.owned, x)
	}
	return x
}

// Alias returns a new tensor of the Context's that shares x's elements.
func (c *Context) Alias(x *tensor.Tensor) *tensor.Tensor {
	c.Claim()
	defer c.Yield()
	if c.ended {
		kernel.Fail(errEnded)
	}
	y := c.Own(x.Retain())
	c.noteRead(x)
	if c.Capturing() && c.Holds(x) {
		c.settle(x, store.Read)
	}
	return y
}

// Mark returns the present moment, for ReleaseSince.
func (c *Context) Mark() int { return len(c.owned) }

// ReleaseSince frees the tensors made since mark, except those in keep and
// those of which keep has views.
func (c *Context) ReleaseSince(mark int, keep ...*tensor.Tensor) {
	c.Claim()
	defer c.Yield()
	if mark > len(c.owned) {
		kernel.Fail(errInterleaved)
	}
	kept := func(h *store.Handle) bool {
		return slices.ContainsFunc(keep, func(k *tensor.Tensor) bool { return k != nil && kernel.Handle(k).Root() == h })
	}
	if len(keep) > fewResults {
		roots := rootsOf(keep)
		kept = func(h *store.Handle) bool { return roots[h] }
	}
	rest := slices.DeleteFunc(c.owned[mark:], func(x *tensor.Tensor) bool {
		if kept(kernel.Handle(x)) {
			return false
		}
		x.Release()
		return true
	})
	c.owned = c.owned[:mark+len(rest)]
}

// fewResults is as many as are quicker to search than to index.
const fewResults = 16

func rootsOf(xs []*tensor.Tensor) map[*store.Handle]bool {
	roots := make(map[*store.Handle]bool, len(xs))
	for _, x := range xs {
		if x != nil {
			roots[kernel.Handle(x).Root()] = true
		}
	}
	return roots
}

// Holds reports whether the Context's kernels can use x where it is.
func (c *Context) Holds(x *tensor.Tensor) bool {
	mine, its := c.backend.Allocator().Home(), kernel.Handle(x).Buffer.Home
	return mine == its || mine.Device == its.Device || mine.OnHost() && its.OnHost()
}
