package parallel

import (
	"runtime"
	"sync/atomic"
)

// Rounds calls body for each task of each round, and starts a round when the last
// has ended. It suits rounds too short for a [Do] each. A goroutine keeps to one task
// from round to round, so that the task's data stays in its core's cache, but takes
// over those whose own goroutines are late.
func Rounds(rounds, tasks int, body func(round, task int)) {
	type counter struct {
		atomic.Int64
		_ [120]byte // the rest of a pair of cache lines
	}
	var failed atomic.Bool
	done, begun := new(counter), make([]counter, tasks)
	Do(tasks, Workers(), func(own, _ int) {
		returned := false
		defer func() {
			if !returned {
				failed.Store(true)
			}
		}()
		for round := int64(0); round < int64(rounds) && !failed.Load(); round = done.Load() / int64(tasks) {
			for i := range tasks {
				if task := (own + i) % tasks; begun[task].Load() == round && begun[task].CompareAndSwap(round, round+1) {
					body(int(round), task)
					done.Add(1)
				}
			}
			for !poll(patience, func() bool { return done.Load() >= (round+1)*int64(tasks) || failed.Load() }) {
				runtime.Gosched()
			}
		}
		returned = true
	})
}
