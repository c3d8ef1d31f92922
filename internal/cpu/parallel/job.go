package parallel

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/spoolml/spool/internal/goid"
)

var errGoexit = errors.New("parallel: a task called runtime.Goexit")

// A job is one call of [Do].
type job struct {
	body   func(task, worker int)
	seats  []seat
	caller uintptr // the goroutine
	_      apart

	closed     atomic.Bool // all of its tasks are claimed
	unfinished atomic.Int64
	_          apart

	ended   atomic.Bool
	failure atomic.Pointer[any]
	done    sync.WaitGroup
}

// apart keeps what some cores write out of the pair of cache lines that others read.
type apart [128]byte

// A seat is one worker's share of the tasks. Kernels cut their operands alike, so a worker
// that keeps its seat from job to job finds its part of them in its own core's cache.
type seat struct {
	next  atomic.Int64 // the first unclaimed task
	end   int64
	taken atomic.Bool
	_     [104]byte // the rest of a pair of cache lines
}

func newJob(tasks, workers int, body func(task, worker int)) *job {
	j := &job{body: body, seats: make([]seat, workers), caller: goid.Current()}
	for i := range j.seats {
		lo, hi := Span(tasks, workers, i)
		j.seats[i].next.Store(int64(lo))
		j.seats[i].end = int64(hi)
	}
	j.take(0)
	j.unfinished.Store(int64(tasks))
	j.done.Add(1)
	return j
}

func (j *job) finished() bool { return j.ended.Load() }

// take reports whether the job has that seat and it was free.
func (j *job) take(worker int) bool {
	return worker < len(j.seats) && j.seats[worker].taken.CompareAndSwap(false, true)
}

// takeAny takes the first free seat.
func (j *job) takeAny() (worker int, ok bool) {
	for worker := range j.seats {
		if !j.seats[worker].taken.Load() && j.take(worker) {
			return worker, true
		}
	}
	return 0, false
}

func (j *job) seated() (n int) {
	for i := range j.seats {
		if j.seats[i].taken.Load() {
			n++
		}
	}
	return n
}

// close ends the offer of j to the helpers.
func (j *job) close() {
	if !j.closed.Swap(true) {
		shared.withdraw(j)
	}
}

// complete is the caller's part: it works on j, waits for the other workers, and raises their failure.
func (j *job) complete() {
	j.work(0)
	j.helpPartner()
	if !poll(patience, j.finished) {
		j.done.Wait()
	}
	if failure := j.failure.Load(); failure != nil {
		panic(*failure)
	}
}

// work runs the tasks of its seat, and then those that are left at the others.
func (j *job) work(worker int) { j.workUntil(worker, func() bool { return false }) }

// workUntil is work that gives up its seat when enough is true after a task.
func (j *job) workUntil(worker int, enough func() bool) {
	var claimed int64
	returned, early := false, false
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
		if early {
			j.seats[worker].taken.Store(false)
		} else {
			j.close()
		}
		if claimed > 0 && j.unfinished.Add(-claimed) == 0 {
			j.ended.Store(true)
			j.done.Done()
		}
	}()
	for i := range j.seats {
		for s := &j.seats[(worker+i)%len(j.seats)]; !early && s.next.Load() < s.end; {
			if task := s.next.Add(1) - 1; task < s.end {
				claimed++
				j.body(int(task), worker)
				early = enough()
			}
		}
	}
	returned = true
}
