package cudnn

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/spoolml/spool/internal/cuda/blaslt"
	"github.com/spoolml/spool/internal/cuda/dnn"
	"github.com/spoolml/spool/internal/cuda/driver"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/tensor"
)

// This file chooses engines by timing them. It goes in heats: a few candidates for each
// of a few problems are built on all cores, and then timed while the host is quiet.

const (
	heatContests = 16
	heatEntries  = 4 // for each contest

	// Later candidates hardly ever win.
	maxQuickEntries = 32
	maxSlowEntries  = 2
	// A problem that takes less than this is not worth more than two heats, nor a compiler.
	trifle = 15 * time.Microsecond
)

// A contest is the search for one problem's engine.
type contest struct {
	problem
	call  any // made of ghosts
	calls int // how often the step makes it

	waiting []*entry
	shared  []resource
	heats   int
	best    *entry
	// unfair says that a candidate lacked memory, which it may have another day.
	unfair bool
}

type entry struct {
	candidate
	shared resource
	engine engine
	took   time.Duration
	err    error
}

func newContest(p problem, call any) *contest {
	return &contest{problem: p, call: recast(call, ghostOf), calls: 1}
}

// choice returns the name of the engine that b must use for p, or "" for any.
func (b *backend) choice(p problem) string {
	if name, ok := b.choices.Load(p); ok && b.measured {
		return name.(string)
	}
	return ""
}

func (b *backend) winnerKey(p problem) string {
	return fmt.Sprintf("%s with %d multiprocessors, cuDNN %d, cuBLASLt %d, budget %v, deterministic %t, TF32 %t, engine %q: %T%+[9]v",
		b.info.Name, b.info.Multiprocessors, dnn.Version(), blaslt.Version(), b.tuning, b.deterministic, b.tf32, b.engine, p)
}

// settle puts an engine for each problem into the plan cache, with its kernels loaded. If b
// measures, that is the one remembered or else the fastest found within the budget.
func (b *backend) settle(contests []*contest, budget time.Duration) {
	b.settling.Lock()
	defer b.settling.Unlock()
	deadline, dry := time.Now().Add(budget), b.dried()
	b.makeRoom()
	defer func() {
		for _, c := range contests {
			b.cleanUp(c.destroy)
		}
	}()
	inParallel(len(contests), func(i int) {
		if c := contests[i]; b.measured && !b.recall(c.problem) {
			_ = b.pinned(func() { c.enter(b) })
		}
	})
	// The time may run over by half for problems that have had no heat at all.
	timed := false
	for start := time.Now(); !timed || time.Since(start) < budget+budget/2; timed = true {
		if !b.heat(dry, contests, deadline) {
			break
		}
	}
	if timed {
		b.alloc.Trim() // the step will want other sizes
	}
	// What fails here is left for the real call to report.
	inParallel(len(contests), func(i int) { _ = b.pinned(func() { b.conclude(dry, contests[i]) }) })
}

// pinned runs f pinned, and returns the failure of a kernel in it.
func (b *backend) pinned(f func()) error {
	return try(func() {
		b.pin()
		defer b.unpin()
		f()
	})
}

// recall reports whether p's engine has been chosen, by this process or another.
func (b *backend) recall(p problem) bool {
	if _, ok := b.choices.Load(p); ok {
		return true
	}
	name, ok := b.winners.Get(b.winnerKey(p))
	if ok {
		b.choices.Store(p, string(name))
	}
	return ok
}

// enter lists the candidates. The families take turns, so that a short budget sees the
// best of each.
func (c *contest) enter(b *backend) {
	var lists [][]*entry
	for _, f := range c.families(b, c.call) {
		if f.spare {
			continue
		}
		candidates, shared, _ := f.list()
		list := make([]*entry, len(candidates))
		for i, candidate := range candidates {
			list[i] = &entry{candidate: candidate, shared: shared}
		}
		lists, c.shared = append(lists, list), append(c.shared, shared)
	}
	var quick, slow []*entry
	for place := 0; slices.ContainsFunc(lists, func(list []*entry) bool { return place < len(list) }); place++ {
		for _, list := range lists {
			switch {
			case place >= len(list):
			case list[place].slow:
				slow = append(slow, list[place])
			default:
				quick = append(quick, list[place])
			}
		}
	}
	if len(quick)+len(slow) > 1 {
		c.waiting = append(quick[:min(len(quick), maxQuickEntries)], slow[:min(len(slow), maxSlowEntries)]...)
	}
}

// stake guesses what another heat would gain for what it costs, and is 0 if there should be none.
func (c *contest) stake() float64 {
	switch {
	case len(c.waiting) == 0:
		return 0
	case c.best == nil:
		return math.Inf(1)
	case c.best.took < trifle && (c.heats >= 2 || c.waiting[0].slow):
		return 0
	}
	stake := float64(c.calls) * float64(c.best.took) / float64(c.heats*c.heats)
	if c.waiting[0].slow {
		return stake / 10
	}
	return stake
}

// heat runs one for the contests with most at stake, and reports whether there were any.
func (b *backend) heat(dry *backend, contests []*contest, deadline time.Time) bool {
	contests = slices.DeleteFunc(slices.Clone(contests), func(c *contest) bool { return c.stake() == 0 || c.best != nil && time.Now().After(deadline) })
	slices.SortStableFunc(contests, func(x, y *contest) int { return cmp.Compare(y.stake(), x.stake()) })
	contests = contests[:min(len(contests), heatContests)]
	var builds []func()
	entrants := make([][]*entry, len(contests))
	for i, c := range contests {
		n := 1
		for n < min(len(c.waiting), heatEntries) && c.waiting[n].slow == c.waiting[0].slow {
			n++
		}
		entrants[i], c.waiting, c.heats = c.waiting[:n], c.waiting[n:], c.heats+1
		for _, e := range entrants[i] {
			builds = append(builds, func() {
				if e.err = errLate; c.best == nil || time.Now().Before(deadline) {
					e.err = b.pinned(func() { e.prepare(dry, c.call) })
				}
			})
		}
	}
	defer b.cleanUp(func() {
		b.drain()
		for i, c := range contests {
			for _, e := range entrants[i] {
				if e != c.best {
					e.destroy()
				}
			}
		}
	})
	inParallel(len(builds), func(i int) { builds[i]() })
	for i, c := range contests {
		c.judge(try(func() { b.race(c, entrants[i]) }))
	}
	return len(contests) > 0
}

var errLate = errors.New("the budget is spent")

func (e *entry) prepare(dry *backend, call any) {
	built, err := e.build()
	kernel.Check(err)
	e.engine = built
	built.run(dry, call)
}

func (e *entry) destroy() {
	if e != nil && e.engine != nil {
		e.engine.destroy()
		e.engine = nil
	}
}

func (c *contest) destroy() {
	c.best.destroy()
	for _, shared := range c.shared {
		destroy(shared)
	}
}

// judge takes note of a trial's failure, and passes on that of the whole device.
func (c *contest) judge(err error) {
	if errors.Is(err, store.ErrDeviceLost) || errors.Is(err, store.ErrClosed) {
		panic(err)
	}
	c.unfair = c.unfair || errors.Is(err, store.ErrOutOfMemory)
}

// race times the entrants on scratch memory.
func (b *backend) race(c *contest, entrants []*entry) {
	b.lock()
	defer b.unlock()
	var scratch []*tensor.Tensor
	defer func() {
		for _, x := range scratch {
			x.Release()
		}
	}()
	stream := b.filled(tensor.Int64, 0, 2)
	scratch = append(scratch, stream)
	call := recast(c.call, func(x *tensor.Tensor) *tensor.Tensor {
		h := kernel.Handle(x)
		room := kernel.New(b.alloc, x.DType(), layout.RowMajor, h.Buffer.Size/x.DType().Size())
		if scratch = append(scratch, room); x.DType().IsFloat() {
			b.Random(&kernel.Random{Out: room, State: stream, P: -1, Q: 2}) // zeros would run faster than real data
		}
		return room.Strided(h.Offset, h.Shape(), h.Strides())
	})
	for _, e := range entrants {
		toBeat := time.Duration(math.MaxInt64)
		if c.best != nil {
			toBeat = c.best.took - c.best.took/50 // a tie goes to the earlier
		}
		if e.err == nil {
			e.err = try(func() { e.took = b.trial(func() { e.engine.run(b, call) }, toBeat) })
		}
		if c.judge(e.err); e.err == nil && e.took < toBeat {
			c.best.destroy() // the trial has waited for its work
			c.best = e
		}
	}
}

// conclude remembers the winner, or with none builds the engine that a call would, and
// hands it to the plan cache.
func (b *backend) conclude(dry *backend, c *contest) {
	name := ""
	if c.best != nil {
		name = c.best.name
	}
	if b.measured {
		if _, known := b.choices.LoadOrStore(c.problem, name); !known && !c.unfair && (c.best != nil || len(c.waiting) == 0) {
			b.winners.Put(b.winnerKey(c.problem), []byte(name))
		}
	}
	b.provide(solutionKey{c.problem, b.measured}, func() resource {
		var s solution
		if c.best != nil {
			s, c.best = solution{c.best.engine, c.best.shared}, nil
			c.shared = slices.DeleteFunc(c.shared, func(r resource) bool { return r == s.shared })
		} else {
			s = b.solution(c.problem, c.call)
		}
		_ = try(func() { s.run(dry, c.call) })
		return s
	})
}

// trial returns the time of one run, with little care if that is far above the one to beat.
func (b *backend) trial(run func(), toBeat time.Duration) time.Duration {
	run() // loads its kernels
	took := b.timeRuns(run, 1)
	if took-took/4 > toBeat {
		return took
	}
	repeats := int(min(max(200*time.Microsecond/max(took, 1), 2), 6))
	return min(b.timeRuns(run, repeats), b.timeRuns(run, repeats))
}

// timeRuns returns the card's mean time for n runs. It holds the stream back
// while they are queued, so that the host's time stays out of the figure.
func (b *backend) timeRuns(run func(), n int) time.Duration {
	const cyclesPerRun = 100_000
	launch(b, b.function(program{file: "delay.cu", entry: "delay"}), driver.Config{}, new(int64(n)*cyclesPerRun))
	start := b.Now()
	defer start.Release()
	for range n {
		run()
	}
	end := b.Now()
	defer end.Release()
	return end.Since(start) / time.Duration(n)
}
