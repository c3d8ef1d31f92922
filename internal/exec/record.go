package exec

import (
	"sync"
	"sync/atomic"

	"github.com/spoolml/spool/internal/goid"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/program"
	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/tensor"
)

// A recording is the work of one Context, on its way to being run as a program.
type recording struct {
	*program.Recorder
	device  kernel.Backend
	capture *Capture // nil unless the work is to be replayed
	context *Context // once there is one
	// bypassed says that the step has written through another Context.
	bypassed atomic.Bool
	// seen has, by handle, the version of each older tensor that the step has read in Go or
	// through another Context. A replay is right only while those keep their values.
	seen sync.Map
}

func (r *recording) origin() program.Origin {
	c := r.context
	return program.Origin{Op: c.current.name, Layer: c.place.Layer, Backward: c.place.Backward}
}

// Record calls f with a Context whose kernels run as a program, when f has returned
// or as soon as it needs a value. Whatever happens, the device and Go's side end up
// as if each kernel had run at once.
//
// With replay it also returns a Capture that does the same again, unless f has done
// something that a replay would not. f returns the tensors that it has retained for its caller.
func (c *Context) Record(runner *program.Runner, inputs []*tensor.Tensor, replay bool, f func(*Context) ([]*tensor.Tensor, error)) (outputs []*tensor.Tensor, capture *Capture, err error) {
	r := &recording{device: c.backend}
	r.Recorder = runner.Record(c.ctx, r.origin, inputs, replay)
	if replay {
		r.capture = &Capture{used: map[*store.Handle]struct{}{}}
		defer r.watchGoroutine()()
	}
	defer func() {
		if failure := r.Close(); failure != nil {
			err = failure // it came first
		}
		if capture == nil && replay {
			r.capture.Release()
		}
	}()
	err = run(c.ctx, r.Recorder, r, func(c *Context) (err error) {
		outputs, err = f(c)
		return err
	})
	if err != nil || !replay || !r.capture.seal(r, outputs) {
		return outputs, nil, err
	}
	return outputs, r.capture, nil
}

// capturing holds the recordings for replay by goroutine, so that one can tell when its
// function goes round it: by reading a value, or through another Context, as Param.Set does.
var capturing struct {
	count atomic.Int32
	by    sync.Map
}

func (r *recording) watchGoroutine() (stop func()) {
	id := goid.Current()
	outer, nested := capturing.by.Swap(id, r)
	capturing.count.Add(1)
	return func() {
		if capturing.count.Add(-1); nested {
			capturing.by.Store(id, outer)
		} else {
			capturing.by.Delete(id)
		}
	}
}

// settle makes x ready for an access by the Context's next kernel.
func (c *Context) settle(x *tensor.Tensor, access store.Access) {
	buf := kernel.Handle(x).Buffer
	var own store.Recorder
	if c.recording != nil {
		own = c.recording.Recorder
		if capture := c.recording.capture; capture != nil {
			capture.used[kernel.Handle(x).Root()] = struct{}{}
		}
	}
	noteAccess(c.recording, kernel.Handle(x), access)
	kernel.Check(buf.Settle(own, access))
}

func init() { store.Looking = func(h *store.Handle) { noteAccess(nil, h, store.Read) } }

// noteAccess tells the goroutine's capture, if it is not own, of an access that no replay would make.
func noteAccess(own *recording, h *store.Handle, access store.Access) {
	if capturing.count.Load() == 0 {
		return
	}
	found, _ := capturing.by.Load(goid.Current())
	switch r, _ := found.(*recording); {
	case r == nil || r == own || r.Made(h.Buffer):
	case access == store.Write:
		r.bypassed.Store(true)
	default:
		r.seen.LoadOrStore(h.Root(), h.Buffer.Version())
	}
}

// Capturing reports whether the Context's work is to be replayed.
func (c *Context) Capturing() bool { return c.recording != nil && c.recording.capture != nil }

// Undo has f called if a kernel that has been asked for, and has not run yet, fails.
// It takes back a change on Go's side that the failure would have prevented.
func (c *Context) Undo(f func()) {
	if c.recording != nil {
		c.recording.Undo(f)
	}
}

// External runs work that is no kernel, in its turn among them.
func (c *Context) External(e *program.External) {
	if c.recording != nil {
		c.recording.External(e)
	} else {
		e.Run(c.backend, e)
	}
}
