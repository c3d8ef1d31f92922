package program

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/spoolml/spool/internal/cpu/parallel"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/tensor"
)

// A plan is a program that is ready to run on whatever buffers have its values' places.
type plan struct {
	steps   []step
	values  []value
	arena   int
	backend kernel.Backend // with the engines chosen
}

type step struct {
	instruction
	handles      []store.Handle // in the call's fields, one for each operand
	starts, ends []int          // the values whose use begins here, and ends here
}

func newPlan(p *program, device kernel.Backend) *plan {
	made := &plan{steps: make([]step, len(p.instructions)), values: p.values, arena: p.arena, backend: device}
	// It copies what it needs of the program, whose memory is then free.
	n := 0
	for _, in := range p.instructions {
		n += len(in.operands)
	}
	operands, handles := slab[operand]{free: make([]operand, n)}, slab[store.Handle]{free: make([]store.Handle, n)}
	for i, in := range p.instructions {
		s := &made.steps[i]
		s.instruction, s.handles = *in, handles.take(len(in.operands))
		s.operands = operands.copyOf(in.operands...)
		for k, o := range in.operands {
			h := &s.handles[k]
			h.Offset, h.Dims, h.Steps, h.Rank, h.DType = o.offset, o.dims, o.steps, o.rank, uint8(o.dtype)
			*o.slot = kernel.Tensor(h)
		}
	}
	for v := range p.values {
		if first, last := p.values[v].first, p.values[v].last; first >= 0 {
			made.steps[first].starts, made.steps[last].ends = append(made.steps[first].starts, v), append(made.steps[last].ends, v)
		}
	}
	if planner, ok := device.(kernel.Planner); ok {
		made.backend = planner.Plan(made.rehearsals(device.Allocator().Home()))
	}
	return made
}

func (p *plan) rehearsals(home *store.Home) (calls []func(kernel.Backend)) {
	for i := range p.steps {
		s := &p.steps[i]
		if _, external := s.call.args.(*External); external {
			continue
		}
		for k, o := range s.operands {
			s.handles[k].Buffer = store.Foreign(home, store.Region{Size: p.values[o.value].size}, nil)
		}
		calls = append(calls, func(b kernel.Backend) { s.call.run(b) })
	}
	return calls
}

// An execution is a plan with its buffers.
type execution struct {
	*plan
	runner  *Runner
	buffers []*store.Buffer // of each value; a temporary has one only while it is in use
	next    int             // the step that is running; -1 before the first
	// captured says that the steps only go into a graph, so that a failure leaves all unrun.
	captured bool

	ctx     context.Context // if not nil, it can cancel the steps before the first barrier
	release func(v int)     // if not nil, it is told when a recorded buffer is no longer needed
}

func (p *plan) execution(r *Runner, recorded []*store.Buffer) *execution {
	e := &execution{plan: p, runner: r, buffers: make([]*store.Buffer, len(p.values))}
	for v, buf := range recorded {
		if p.values[v].kind != temporary {
			e.buffers[v] = buf
		}
	}
	return e
}

// run runs all the steps now.
func (e *execution) run() {
	e.prepare()
	e.walk(e.backend, e.runner.Observe)
}

// prepare gets the arena, if there is to be one. A failure is the largest value's.
func (e *execution) prepare() {
	if e.next = -1; e.runner.replays {
		e.runner.reserve(e.arena)
	}
}

func (e *execution) walk(b kernel.Backend, observe func(Event)) {
	sideBySide := observe == nil && b.Allocator().Home().OnHost()
	for e.next = 0; e.next < len(e.steps); {
		if sideBySide && e.steps[e.next].aside {
			e.fork(b)
		} else {
			e.advance(b, observe)
		}
	}
}

// advance runs the next step.
func (e *execution) advance(b kernel.Backend, observe func(Event)) {
	s := e.ready(b)
	e.take(s, b, observe)
	for _, v := range s.ends {
		e.finish(v, b)
	}
	e.next++
}

// ready returns the next step, once its values have memory.
func (e *execution) ready(b kernel.Backend) *step {
	s := &e.steps[e.next]
	if e.ctx != nil {
		kernel.Check(e.ctx.Err())
	}
	if b.Allocator().Home().Closed.Load() {
		kernel.Fail(tensor.ErrClosed)
	}
	for _, v := range s.starts {
		e.start(v)
	}
	if s.barrier {
		e.ctx = nil
	}
	return s
}

// fork runs the next steps, which are set aside, beside those that follow them. It is for a CPU,
// whose kernels are done when they return. No value's use ends at a step that is set aside.
func (e *execution) fork(b kernel.Backend) {
	next, end := e.next, e.next
	defer func() {
		if next < end { // that step has not run, whatever else has failed
			e.next = next
		}
	}()
	aside := func() {
		for ; next < end; next++ {
			e.take(&e.steps[next], b, nil)
		}
	}
	allReady := false
	defer func() {
		if !allReady { // all that comes before a failure runs
			aside()
		}
	}()
	for ; e.steps[e.next].aside; e.next++ {
		e.ready(b)
		end++
	}
	allReady = true
	parallel.Beside(aside, func() {
		for !e.steps[e.next].aside && !e.steps[e.next].joins() {
			e.advance(b, nil)
		}
	})
}

func (e *execution) take(s *step, b kernel.Backend, observe func(Event)) {
	for k := range s.operands {
		s.handles[k].Buffer = e.buffers[s.operands[k].value]
	}
	defer func() {
		for k := range s.operands {
			if s.operands[k].writes() {
				s.handles[k].Buffer.Written()
			}
			s.handles[k].Buffer = nil
		}
	}()
	if forker, ok := b.(kernel.Forker); ok && s.aside {
		b = forker.Fork()
	}
	if observe == nil || s.joins() {
		s.call.run(b)
		return
	}
	event := Event{Origin: s.origin, Start: b.Now()}
	defer func() {
		if event.End == nil {
			event.Start.Release()
		}
	}()
	event.Engine = s.call.run(b)
	event.End = b.Now()
	if _, fused := s.call.args.(*kernel.Fused); fused {
		event.Engine = "fused"
	}
	event.Bytes = int64(s.bytes())
	observe(event)
}

func (e *execution) start(v int) {
	switch value, alloc := &e.values[v], e.runner.device.Allocator(); {
	case value.kind != temporary:
		kernel.Check(e.buffers[v].Fulfil())
	case e.runner.replays:
		e.buffers[v] = store.Foreign(alloc.Home(), e.runner.arena.Slice(value.offset, value.size), nil)
	default:
		var err error
		e.buffers[v], err = alloc.Alloc(value.size)
		kernel.Check(err)
	}
}

func (e *execution) finish(v int, b kernel.Backend) {
	switch buf := e.buffers[v]; {
	case e.values[v].kind == temporary:
		if e.runner.replays && store.Poisoning() {
			b.Map(&kernel.Map{Op: kernel.Fill, Out: kernel.Over(buf, tensor.Uint8, layout.RowMajor, buf.Size), P: 0xff})
		}
		buf.Release()
		e.buffers[v] = nil
	case e.release != nil:
		e.release(v)
	}
}

// end frees the temporaries that a failure has left.
func (e *execution) end() {
	for v, buf := range e.buffers {
		if buf != nil && e.values[v].kind == temporary {
			buf.Release()
			e.buffers[v] = nil
		}
	}
}

// try calls run, and returns its failure as that of the step that was running.
func (e *execution) try(run func()) *tensor.Error {
	err := func() (err error) {
		defer kernel.Catch(&err)
		run()
		return nil
	}()
	failure, _ := errors.AsType[*tensor.Error](err)
	if failure == nil {
		return nil
	}
	blamed := e.next
	if e.next < 0 && e.arena > 0 {
		blamed = slices.MaxFunc(e.values, func(a, b value) int { return cmp.Compare(a.room(), b.room()) }).first
	}
	if blamed < 0 || blamed >= len(e.steps) { // the graph as a whole
		failure.Op = "Replay"
	} else {
		e.steps[blamed].describe(failure)
	}
	if e.next < 0 || e.captured {
		e.next = 0
	}
	return failure
}

// room returns the bytes that v takes in the arena.
func (v *value) room() int {
	if v.kind != temporary || v.first < 0 {
		return 0
	}
	return v.size
}

// failedAt returns the first recorded instruction that has not run.
func (e *execution) failedAt() int {
	if e.next == len(e.steps) {
		return 0
	}
	return slices.MinFunc(e.steps[e.next:], func(a, b step) int { return a.at - b.at }).at
}

func (s *step) describe(e *tensor.Error) {
	const mostShapes = 4
	e.Op, e.Layer, e.Shapes = s.origin.Op, s.origin.Layer, nil
	if s.origin.Backward {
		e.Layer = strings.TrimSpace(e.Layer + " backward")
	}
	for _, o := range s.operands {
		if o.reads() && len(e.Shapes) < mostShapes {
			e.Shapes = append(e.Shapes, slices.Clone(o.shape()))
		}
	}
}
