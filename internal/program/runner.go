package program

import (
	"reflect"
	"slices"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/store"
)

// A Runner records and runs the steps of one function, one at a time, and keeps
// their plans.
type Runner struct {
	Options
	// Observe, if not nil, is told of each kernel that runs outside a replay.
	Observe func(Event)

	device   kernel.Backend
	promises *store.Allocator
	spare    segment // room for the next recording
	declined string  // the last reason for not replaying that was listed

	plans          map[string]*plan
	steps, longest int // of all plans together, and of one

	// replays says that temporaries lie in the arena, which all the plans share. Without
	// it they are borrowed one by one, so that no memory is held between steps.
	replays bool
	arena   *store.Buffer
}

// An Event is one kernel's run. Its receiver releases the marks.
type Event struct {
	Origin
	Engine     string
	Bytes      int64 // that it reads and writes
	Start, End kernel.Moment
}

// NewRunner returns a Runner on a device. replays says whether any step will be replayed.
func NewRunner(device kernel.Backend, replays bool, opts Options) *Runner {
	return &Runner{Options: opts, device: device, promises: device.Allocator().Promising(), replays: replays}
}

// Release frees the arena and the plans.
func (r *Runner) Release() {
	r.dropArena()
	r.plans, r.steps, r.longest, r.spare = nil, 0, 0, segment{}
}

func (r *Runner) dropArena() {
	if r.arena != nil {
		r.arena.Release()
		r.arena = nil
	}
}

// reserve makes the arena at least so large.
func (r *Runner) reserve(size int) {
	if size == 0 || r.arena != nil && r.arena.Size >= size {
		return
	}
	if r.arena != nil {
		r.dropArena()
		r.device.Allocator().Trim() // or it would lie idle, too small for any step
	}
	arena, err := r.device.Allocator().Alloc(size)
	kernel.Check(err)
	r.arena = arena
}

// The plans together have at most so many times the steps of the longest, or this
// many. Past that they are all dropped, since planning again is quick.
const (
	plansKept = 16
	stepsKept = 4096
)

// plan makes and keeps the plan for a recording, whose instructions it rewrites.
func (r *Runner) plan(key []byte, instructions []*instruction, values []value) *plan {
	p := &program{instructions: slices.Clone(instructions), values: values, fusion: r.device.Fusion(), Options: r.Options}
	p.recorded = map[reflect.Type]bool{}
	for _, in := range instructions {
		if in.call != nil {
			p.recorded[reflect.TypeOf(in.call.args)] = true
		}
	}
	p.rewrite()
	made := newPlan(p, r.device)
	size := len(instructions)
	r.longest = max(r.longest, size)
	if r.steps += size; r.plans == nil || r.steps > max(stepsKept, plansKept*r.longest) {
		r.plans, r.steps = map[string]*plan{}, size
	}
	r.plans[string(key)] = made
	return made
}
