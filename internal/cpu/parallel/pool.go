package parallel

import (
	"errors"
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
)

// Promise tells the helpers that more jobs are coming, until [Settle] is called, so that
// they wait through a kernel that runs on one core. They do not if the program has fewer
// threads than the machine has cores, since polling might then use up a quota.
func Promise() { shared.promises.Add(1) }

// Settle ends one Promise.
func Settle() { shared.promises.Add(-1) }

func (p *pool) promised() bool { return p.promises.Load() > 0 && Workers() >= runtime.NumCPU() }

var errGoexit = errors.New("parallel: a task called runtime.Goexit")

// A job is one call of [Do].
type job struct {
	body   func(task, worker int)
	seats  []seat
	seated int // guarded by the pool's mutex

	unfinished atomic.Int64
	failure    atomic.Pointer[any]
	done       sync.WaitGroup
}

// A seat is one worker's share of the tasks. Kernels cut their operands alike, so a worker
// that keeps its seat from job to job finds its part of them in its own core's cache.
type seat struct {
	next  atomic.Int64 // the first unclaimed task
	end   int64
	taken bool      // guarded by the pool's mutex
	_     [104]byte // the rest of a pair of cache lines
}

func newJob(tasks, workers int, body func(task, worker int)) *job {
	j := &job{body: body, seats: make([]seat, workers), seated: 1}
	for i := range j.seats {
		lo, hi := Span(tasks, workers, i)
		j.seats[i].next.Store(int64(lo))
		j.seats[i].end = int64(hi)
	}
	j.seats[0].taken = true
	j.unfinished.Store(int64(tasks))
	j.done.Add(1)
	return j
}

func (j *job) finished() bool { return j.unfinished.Load() == 0 }

// work runs the tasks of its seat, and then those that are left at the others.
func (j *job) work(worker int) {
	var claimed int64
	returned := false
	defer func() {
		if !returned {
			failure := recover()
			if failure == nil {
				failure = errGoexit
			}
			j.failure.CompareAndSwap(nil, &failure)
			for i := range j.seats {
				s := &j.seats[i]
				claimed += max(s.end-s.next.Swap(s.end), 0)
			}
		}
		shared.withdraw(j)
		if claimed > 0 && j.unfinished.Add(-claimed) == 0 {
			j.done.Done()
		}
	}()
	for i := range j.seats {
		for s := &j.seats[(worker+i)%len(j.seats)]; s.next.Load() < s.end; {
			if task := s.next.Add(1) - 1; task < s.end {
				claimed++
				j.body(int(task), worker)
			}
		}
	}
	returned = true
}

// A pool matches helper goroutines with jobs. Helpers start on demand and end
// when they find no work, so an idle program has none.
type pool struct {
	mu       spinLock
	open     []*job       // jobs with a free seat, oldest first
	waiting  atomic.Int32 // len(open), for polling without the lock
	present  []bool       // which seats, from the second on, are some helper's usual one
	promises atomic.Int32
}

var shared pool

// offer opens j to the helpers, and starts those that are missing.
func (p *pool) offer(j *job) {
	limit := Workers() - 1
	p.mu.lock()
	p.open = append(p.open, j)
	p.waiting.Add(1)
	wanted := 0
	for _, o := range p.open {
		wanted += len(o.seats) - 1
	}
	var missing []int
	for range min(wanted, limit) - p.helpers() {
		missing = append(missing, p.enlist())
	}
	p.mu.unlock()
	for _, usual := range missing {
		go p.help(usual)
	}
}

// withdraw closes j, whose tasks are all claimed.
func (p *pool) withdraw(j *job) {
	if p.waiting.Load() == 0 {
		return
	}
	p.mu.lock()
	p.remove(j)
	p.mu.unlock()
}

func (p *pool) remove(j *job) {
	if i := slices.Index(p.open, j); i >= 0 {
		p.open = slices.Delete(p.open, i, i+1)
		p.waiting.Add(-1)
	}
}

// join takes a seat in the open job that has the fewest workers, which is what
// shares the helpers fairly: the usual one, if that is free. It returns nil if no job is open.
func (p *pool) join(usual int) (j *job, worker int) {
	p.mu.lock()
	defer p.mu.unlock()
	if len(p.open) == 0 {
		return nil, 0
	}
	j = slices.MinFunc(p.open, func(a, b *job) int { return a.seated - b.seated })
	for worker = usual % len(j.seats); j.seats[worker].taken; {
		worker = (worker + 1) % len(j.seats)
	}
	j.seats[worker].taken = true
	if j.seated++; j.seated == len(j.seats) {
		p.remove(j)
	}
	return j, worker
}

func (p *pool) help(usual int) {
	retired := false
	defer func() {
		if !retired { // a task ended the goroutine
			p.mu.lock()
			p.dismiss(usual)
			p.mu.unlock()
		}
	}()
	wanted := func() bool { return p.waiting.Load() > 0 }
	for !retired {
		if !poll(linger, wanted) && p.promised() {
			poll(expect, func() bool { return wanted() || p.promises.Load() == 0 })
		}
		if !wanted() {
			retired = p.retire(usual)
		} else if j, worker := p.join(usual); j != nil {
			j.work(worker)
			poll(patience, func() bool { return j.finished() || wanted() })
		}
	}
}

// retire takes a helper off the count, unless a job has just counted on it.
func (p *pool) retire(usual int) bool {
	p.mu.lock()
	defer p.mu.unlock()
	if len(p.open) > 0 {
		return false
	}
	p.dismiss(usual)
	return true
}

func (p *pool) helpers() (n int) {
	for _, present := range p.present {
		if present {
			n++
		}
	}
	return n
}

// enlist counts a new helper, and returns the first seat that is no other's usual one.
func (p *pool) enlist() (usual int) {
	i := slices.Index(p.present, false)
	if i < 0 {
		i, p.present = len(p.present), append(p.present, false)
	}
	p.present[i] = true
	return i + 1
}

func (p *pool) dismiss(usual int) { p.present[usual-1] = false }

// poll reports whether ready became true within limit. It lets other goroutines
// run meanwhile.
func poll(limit time.Duration, ready func() bool) bool {
	if ready() {
		return true
	}
	for start := time.Now(); time.Since(start) < limit; runtime.Gosched() {
		for range 2000 {
			if ready() {
				return true
			}
		}
	}
	return ready()
}

// A spinLock guards a few instructions that all helpers reach at the same
// moment. A sync.Mutex would put most of them to sleep there.
type spinLock struct{ held atomic.Bool }

func (l *spinLock) lock() {
	for tries := 1; l.held.Load() || !l.held.CompareAndSwap(false, true); tries++ {
		if tries%2000 == 0 {
			runtime.Gosched()
		}
	}
}

func (l *spinLock) unlock() { l.held.Store(false) }
