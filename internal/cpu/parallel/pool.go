package parallel

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Waking a sleeping thread takes longer than the gap between two kernels of a
// step, so a goroutine without work polls briefly before it gives up its core.
const (
	patience = time.Millisecond       // while others finish the job it worked on
	linger   = 100 * time.Microsecond // for the next job
	expect   = 2 * time.Millisecond   // for the next job, while one is promised
	courtesy = 5 * time.Microsecond   // before it takes a seat that is another's usual one
)

// yieldEach is what each thread beyond two adds to the time between a polling helper's yields.
const yieldEach = 10 * time.Microsecond

// Promise tells the helpers that more jobs are coming, until [Settle] is called, so that
// they wait through a kernel that runs on one core. They do not if the program has fewer
// threads than the machine has cores, since polling might then use up a quota.
func Promise() { shared.promises.Add(1) }

// Settle ends one Promise.
func Settle() { shared.promises.Add(-1) }

// A pool matches helper goroutines with jobs. Helpers start on demand and end
// when they find no work, so an idle program has none. They all see a new job at
// the same moment, and so join it without a lock.
type pool struct {
	open    atomic.Pointer[[]*job] // those with unclaimed tasks, oldest first, or nil; it is replaced, never changed
	threads atomic.Int32           // Workers(), which takes the scheduler's lock, as of the last job
	_       apart

	promises atomic.Int32
	mu       sync.Mutex // guards changes to open, and present
	present  []bool     // which seats are some helper's usual one
}

var shared pool

func (p *pool) promised() bool {
	return p.promises.Load() > 0 && int(p.threads.Load()) >= runtime.NumCPU()
}

func (p *pool) jobs() []*job {
	if open := p.open.Load(); open != nil {
		return *open
	}
	return nil
}

// offer opens j to the helpers, and starts those that are missing.
func (p *pool) offer(j *job) {
	threads := Workers()
	p.mu.Lock()
	defer p.mu.Unlock()
	open := append(slices.Clip(p.jobs()), j)
	if int(p.threads.Load()) != threads {
		p.threads.Store(int32(threads))
	}
	p.open.Store(&open)
	wanted := 0
	for _, o := range open {
		wanted += len(o.seats) - 1
	}
	for usual := 1; usual <= min(wanted, threads-1); usual++ {
		for len(p.present) <= usual {
			p.present = append(p.present, false)
		}
		if !p.present[usual] {
			p.present[usual] = true
			go p.help(usual)
		}
	}
}

// withdraw closes j, whose tasks are all claimed.
func (p *pool) withdraw(j *job) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if open := p.jobs(); len(open) > 1 {
		p.open.Store(new(slices.DeleteFunc(slices.Clone(open), func(o *job) bool { return o == j })))
	} else {
		p.open.Store(nil)
	}
}

// join takes a seat in the job that has the fewest workers, which is what shares the
// helpers fairly: the usual one, if that is free. It returns nil if no job has a seat.
func join(open []*job, usual int) (j *job, worker int) {
	if len(open) > 1 {
		open = slices.SortedStableFunc(slices.Values(open), func(a, b *job) int { return a.seated() - b.seated() })
	}
	for _, j := range open {
		if j.take(usual) {
			return j, usual
		}
		if poll(courtesy, j.finished) {
			continue
		}
		if worker, ok := j.takeAny(); ok {
			return j, worker
		}
	}
	return nil, 0
}

func (p *pool) help(usual int) {
	retired := false
	defer func() {
		if !retired { // a task ended the goroutine
			p.retire(usual, func() bool { return false })
		}
	}()
	var seen *[]*job
	wanted := func() bool {
		open := p.open.Load()
		return open != nil && open != seen
	}
	for !retired {
		if open := p.open.Load(); open != nil && open != seen {
			seen = open
			if j, worker := join(*open, usual); j != nil {
				j.work(worker)
				poll(patience, func() bool { return wanted() || j.finished() })
			}
		} else if !poll(linger, wanted) && !(p.promised() && poll(expect, func() bool { return wanted() || p.promises.Load() == 0 })) {
			retired = p.retire(usual, wanted)
		}
	}
}

// retire ends a helper's presence, unless a job has just counted on it.
func (p *pool) retire(usual int, wanted func() bool) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.present[usual] = wanted()
	return !p.present[usual]
}

// poll reports whether ready became true within limit. It lets other goroutines run
// meanwhile, but the more seldom the more threads there are: those that yield together
// queue for the scheduler's lock, and come back on each other's cores.
func poll(limit time.Duration, ready func() bool) bool {
	if ready() {
		return true
	}
	turn := time.Duration(shared.threads.Load()-2) * yieldEach
	for start, yielded := time.Now(), time.Duration(0); ; {
		for range 500 {
			if ready() {
				return true
			}
		}
		switch waited := time.Since(start); {
		case waited >= limit:
			return false
		case waited-yielded >= turn:
			runtime.Gosched()
			yielded = waited
		}
	}
}
