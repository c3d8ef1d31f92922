package program

import (
	"slices"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/tensor"
)

// A Replay is a recorded step that runs again and again on the same buffers: as a graph
// where the back end can capture one, and otherwise kernel by kernel.
type Replay struct {
	*execution
	written []*store.Buffer
	graph   kernel.Graph
	over    *store.Buffer // the arena that the graph was captured on
}

// Seal runs the recording as a Replay, and returns that. It returns nil, and leaves the
// work to Close, if a replay would not do what the step does. Each of outputs holds its
// buffer once, on behalf of the step's caller.
func (r *Recorder) Seal(outputs []*tensor.Tensor) *Replay {
	r.mu.Lock()
	whole, stateful := r.whole, r.whole && r.leavesState(outputs)
	r.mu.Unlock()
	switch {
	case !whole:
		r.Decline("reads the values of an input, or of a tensor that it writes to")
		return nil
	case stateful:
		r.Decline("makes a tensor, changes it and keeps it")
		return nil
	}
	r.restartUploads()
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.whole {
		return nil
	}
	defer r.clear()
	p := &Replay{execution: r.execution()}
	for v, buf := range p.buffers {
		if buf == nil {
			continue
		}
		if buf.Retain(); r.accesses[v]&store.Write != 0 {
			p.written = append(p.written, buf)
		}
	}
	if r.conclude(p.execution, p.launch); r.failure != nil {
		p.Release()
		return nil
	}
	return p
}

// leavesState reports whether the step has made something that outlasts it, and then
// changed that: state, such as an optimizer's, which each replay would start again. What
// it only returns is no state, since the function too would start that again.
func (r *Recorder) leavesState(outputs []*tensor.Tensor) bool {
	returned := map[*store.Buffer]int{}
	for _, y := range outputs {
		if buf := kernel.Handle(y).Buffer; buf.Promised() { // no replay would write to an upload itself
			returned[buf]++
		}
	}
	started := make([]bool, len(r.buffers)) // with values that do not depend on the step
	for v, buf := range r.buffers {
		started[v] = r.Made(buf) && !buf.Promised()
	}
	written := make([]bool, len(r.buffers))
	for _, in := range r.instructions {
		for _, o := range in.operands {
			switch v := o.value; {
			case !o.writes() || r.buffers[v].Refs() == 1+returned[r.buffers[v]]:
			case started[v]:
				return true
			case !written[v] && r.buffers[v].Promised():
				written[v], started[v] = true, in.fills() && o.len()*o.dtype.Size() == r.buffers[v].Size
			}
		}
	}
	return false
}

func (in *instruction) fills() bool {
	k, ok := callOf[kernel.Map](in)
	return ok && k.Op == kernel.Fill
}

// restartUploads makes the step work on a copy of each upload that it changes, so that
// every replay starts from the same values.
func (r *Recorder) restartUploads() {
	for _, in := range slices.Clone(r.instructions) {
		for _, o := range in.operands {
			upload := r.buffers[o.value]
			if !o.writes() || upload.Promised() || !r.Made(upload) {
				continue
			}
			n := upload.Size / o.dtype.Size()
			work := kernel.New(r.Allocator(), o.dtype, layout.RowMajor, n)
			buf := kernel.Handle(work).Buffer
			buf.Book(r, o.value, store.Write)
			r.buffers[o.value] = buf
			r.newValue(upload, store.Read)
			r.Map(&kernel.Map{Op: kernel.Copy, Out: work, A: kernel.Over(upload, o.dtype, layout.RowMajor, n)})
			work.Release()
			last := len(r.instructions) - 1
			r.instructions = slices.Insert(r.instructions[:last], 0, r.instructions[last])
			r.instructions[0].at = 0
		}
	}
}

// Run runs the step again. If it fails, done is how many of the recorded instructions ran.
func (p *Replay) Run() (done int, failure *tensor.Error) {
	for _, buf := range p.buffers {
		if buf != nil {
			kernel.Check(buf.Settle(nil, store.Read))
		}
	}
	for _, buf := range p.written {
		kernel.Check(buf.Settle(nil, store.Write))
		buf.Touch()
	}
	if failure = p.try(p.launch); failure != nil {
		done = p.failedAt()
	}
	return done, failure
}

func (p *Replay) launch() {
	defer p.end()
	capturer, ok := p.backend.(kernel.Capturer)
	if !ok {
		p.run()
		return
	}
	p.captured = true
	// Another plan may have needed a larger arena meanwhile.
	if p.prepare(); p.graph == nil || p.over != p.runner.arena {
		p.dropGraph()
		p.graph, p.over = capturer.Capture(func(b kernel.Backend) { p.walk(b, nil) }), p.runner.arena
	}
	p.next = len(p.steps)
	p.graph.Launch()
}

func (p *Replay) dropGraph() {
	if p.graph != nil {
		p.graph.Release()
	}
	p.graph, p.over = nil, nil
}

// Release frees the graph, and lets go of the buffers.
func (p *Replay) Release() {
	p.dropGraph()
	for _, buf := range p.buffers {
		if buf != nil {
			buf.Release()
		}
	}
	p.buffers, p.written = nil, nil
}
