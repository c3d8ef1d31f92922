package parallel

import (
	"sync/atomic"
	"testing"
)

func TestRoundsRunEachTaskOnceAndInOrder(t *testing.T) {
	const rounds = 200
	for _, c := range []struct{ threads, tasks int }{{1, 3}, {2, 1}, {3, 3}, {2, 7}} {
		withThreads(t, c.threads)
		var ended atomic.Int64
		next := make([]int, c.tasks) // unguarded, for the race detector
		Rounds(rounds, c.tasks, func(round, task int) {
			if before := int(ended.Load()); before/c.tasks != round || next[task] != round {
				t.Errorf("%+v: task %d of round %d began after %d in all, and %d of its own", c, task, round, before, next[task])
			}
			next[task]++
			ended.Add(1)
		})
		if int(ended.Load()) != rounds*c.tasks {
			t.Errorf("%+v: %d calls", c, ended.Load())
		}
	}
}

func TestRoundsPassOnAPanic(t *testing.T) {
	withThreads(t, 4)
	defer func() {
		if got := recover(); got != "broken" {
			t.Errorf("recovered %v", got)
		}
	}()
	Rounds(100, 4, func(round, task int) {
		if round > 5 {
			t.Errorf("round %d began", round)
		} else if round == 5 && task == 2 {
			panic("broken")
		}
	})
}
