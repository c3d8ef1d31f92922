package program

import (
	"context"
	"encoding/binary"
	"slices"
	"sync"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/tensor"
)

// A Recorder is a back end that runs nothing until it must. Its results are promised
// buffers, and most never get memory of their own.
//
// What it has noted runs when it is closed, or earlier if anybody else needs one of
// the buffers, as to read a value. That ends one segment of the step, and each segment
// is a program by itself.
type Recorder struct {
	runner *Runner
	ctx    context.Context
	origin func() Origin
	began  store.Epoch
	inputs []*store.Buffer

	mu sync.Mutex // since any goroutine may settle a buffer
	// whole says that the step is to be replayed, and is still one segment.
	whole bool
	segment
	failure *tensor.Error
	undos   []undo
	done    int // the instructions of earlier segments, or those before the failure
}

// A segment is the work that has been noted and has not run.
type segment struct {
	instructions []*instruction
	buffers      []*store.Buffer
	accesses     []store.Access
	key          []byte // tells it from every other program
	exposed      bool   // the last instruction uses memory that the user can also write

	stock             // of the instructions
	draft instruction // between begin and append
}

type undo struct {
	at int // how many instructions came before the change
	f  func()
}

// Record starts a recording. origin says which operation is running. The user does not
// write to the inputs meanwhile, even if they could. With replay, [Recorder.Seal] may
// follow, and reading a value that the step computes is an error.
func (r *Runner) Record(ctx context.Context, origin func() Origin, inputs []*tensor.Tensor, replay bool) *Recorder {
	rec := &Recorder{runner: r, ctx: ctx, origin: origin, began: store.NewEpoch(), whole: replay, segment: r.spare}
	r.spare = segment{}
	for _, x := range inputs {
		buf := kernel.Handle(x).Buffer
		rec.inputs = append(rec.inputs, buf)
		v := rec.value(buf, store.Read) // with or without replay, so that both have one plan
		if replay {
			// What the step decides from an input's values would not hold for the next.
			buf.Book(rec, v, store.Write)
		}
	}
	return rec
}

// begin locks r until append, and returns a new instruction.
func (r *Recorder) begin(name string) *instruction {
	origin := r.origin()
	r.mu.Lock()
	if r.failure != nil {
		r.mu.Unlock()
		panic(r.failure)
	}
	r.noteText(name)
	r.noteText(origin.Op)
	r.noteText(origin.Layer)
	r.noteFlag(origin.Backward)
	r.draft = instruction{operands: r.draft.operands[:0], origin: origin, at: len(r.instructions)}
	return &r.draft
}

func (r *Recorder) append(in *instruction) {
	defer r.mu.Unlock()
	r.instructions = append(r.instructions, r.clone(in))
	if r.exposed && !r.whole {
		if r.flush(); r.failure != nil {
			panic(r.failure)
		}
	}
}

func (s *segment) note(n int)           { s.key = binary.AppendVarint(s.key, int64(n)) }
func (s *segment) noteText(text string) { s.note(len(text)); s.key = append(s.key, text...) }

func (s *segment) noteFlag(flag bool) {
	if flag {
		s.note(1)
	} else {
		s.note(0)
	}
}

// operand adds x to an instruction.
func (r *Recorder) operand(in *instruction, x *tensor.Tensor, access store.Access) *operand {
	buf := kernel.Handle(x).Buffer
	o := operand{view: viewOf(x, r.value(buf, access)), access: access}
	r.note(o.value)
	r.note(o.offset)
	r.note(int(o.dtype)<<4 | int(o.rank))
	for axis := range o.rank {
		r.note(o.dims[axis])
		r.note(o.steps[axis])
	}
	if buf.Exposed() {
		// Another buffer may be the same memory, which no operand would show.
		in.barrier = in.barrier || in.call != nil && o.writes()
		r.exposed = r.exposed || !slices.Contains(r.inputs, buf)
		r.noteFlag(in.barrier)
	}
	in.operands = append(in.operands, o)
	return &in.operands[len(in.operands)-1]
}

// value returns a buffer's number, and books it.
func (r *Recorder) value(buf *store.Buffer, access store.Access) int {
	v, known := buf.Booked(r)
	if !known {
		return r.newValue(buf, access)
	}
	if access&^r.accesses[v]&store.Write != 0 {
		buf.Book(r, v, access)
	}
	r.accesses[v] |= access
	return v
}

func (r *Recorder) newValue(buf *store.Buffer, access store.Access) int {
	v := len(r.buffers)
	r.buffers, r.accesses = append(r.buffers, buf), append(r.accesses, access)
	buf.Book(r, v, access)
	return v
}

// Pending reports whether work that has not run writes to buf.
func (r *Recorder) Pending(buf *store.Buffer) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.pending(buf)
}

func (r *Recorder) pending(buf *store.Buffer) bool {
	v, known := buf.Booked(r)
	return known && r.accesses[v]&store.Write != 0
}

// Made reports whether buf is younger than the recording.
func (r *Recorder) Made(buf *store.Buffer) bool { return buf.Since(r.began) }

// Undo has f called if the work noted so far fails. It is for a change on Go's side
// that an ordinary step would not have reached then. It returns how many instructions
// have been noted.
func (r *Recorder) Undo(f func()) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	at := r.done + len(r.instructions)
	if r.failure != nil {
		at++
	}
	r.undos = append(r.undos, undo{at, f})
	return at
}

// Failed reports whether err is the failure of deferred work, which names its own operation.
func (r *Recorder) Failed(err *tensor.Error) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return err == r.failure
}

// ErrCapturing refuses to read what a step that is to be replayed has yet to compute.
var ErrCapturing = store.Invalid("a value cannot be read while its step is being captured: nothing has run yet")

// Settle implements store.Recorder.
func (r *Recorder) Settle(buf *store.Buffer, access store.Access) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, known := buf.Booked(r); !known {
		return nil // it has run meanwhile
	}
	if r.whole && access == store.Read && buf.Promised() {
		return ErrCapturing
	}
	r.whole = false
	if r.flush(); r.failure != nil {
		return r.failure
	}
	return nil
}

// Close runs what is left, and returns the first failure of any segment. Go's side is
// then as it was when the failed kernel was asked for.
func (r *Recorder) Close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.flush()
	r.runner.spare, r.segment = r.segment, segment{}
	if r.failure == nil {
		return nil
	}
	for _, u := range slices.Backward(r.undos) {
		if u.at > r.done {
			u.f()
		}
	}
	return r.failure
}

// flush runs the segment and starts the next.
func (r *Recorder) flush() {
	defer r.clear()
	if len(r.instructions) == 0 {
		return
	}
	e := r.execution()
	defer e.end()
	e.release = func(v int) { r.unbook(v) }
	if r.ctx.Err() == nil { // an ordinary step would have got this far before the cancellation
		e.ctx = r.ctx
	}
	r.conclude(e, e.run)
}

// conclude takes note of how running the segment went.
func (r *Recorder) conclude(e *execution, run func()) {
	if r.failure = e.try(run); r.failure == nil {
		r.done += len(r.instructions)
		return
	}
	r.done += e.failedAt()
	for _, s := range e.steps[e.next:] {
		for _, o := range s.operands {
			// A step that ran beside the failure may have finished with its result.
			if !o.reads() && e.values[o.value].kind == result && r.buffers[o.value] != nil {
				r.buffers[o.value].Break()
			}
		}
	}
}

// execution returns the segment's plan, with its buffers.
func (r *Recorder) execution() *execution {
	kind := func(buf *store.Buffer) valueKind {
		switch {
		case !buf.Promised():
			return outside
		case buf.Refs() > 1:
			return result
		}
		return temporary
	}
	// A result may be released at any moment, so each is asked only once.
	values := make([]value, len(r.buffers))
	for v, buf := range r.buffers {
		values[v] = value{size: buf.Size, kind: kind(buf)}
		r.note(buf.Size<<2 | int(values[v].kind))
	}
	p, known := r.runner.plans[string(r.key)]
	if !known {
		p = r.runner.plan(r.key, r.instructions, values)
	}
	return p.execution(r.runner, r.buffers)
}

func (r *Recorder) unbook(v int) {
	if buf := r.buffers[v]; buf != nil {
		r.buffers[v] = nil
		buf.Unbook(r)
	}
}

func (r *Recorder) clear() {
	for v := range r.buffers {
		r.unbook(v)
	}
	r.rewind()
	r.instructions, r.buffers, r.accesses, r.key, r.exposed = r.instructions[:0], r.buffers[:0], r.accesses[:0], r.key[:0], false
}
