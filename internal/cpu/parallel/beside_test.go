package parallel

import (
	"sync/atomic"
	"testing"

	"github.com/spoolml/spool/internal/goid"
)

func TestBesideRunsBothOnAnyNumberOfThreads(t *testing.T) {
	for _, threads := range []int{1, 2, 5} {
		withThreads(t, threads)
		for range 200 {
			var counts [2]atomic.Int32
			count := func(side int) func() {
				return func() {
					for range 3 {
						Do(7, threads, func(_, _ int) { counts[side].Add(1) })
					}
				}
			}
			if Beside(count(0), count(1)); counts[0].Load() != 21 || counts[1].Load() != 21 {
				t.Fatalf("%d threads ran %d and %d of 21 tasks", threads, counts[0].Load(), counts[1].Load())
			}
		}
		eventually(t, "the end of the helpers", idle)
		partners.Range(func(_, _ any) bool { t.Error("a goroutine still has a partner"); return false })
	}
}

// The only helper is the job's caller, so a second task can start only on its partner.
func TestAGoroutineThatWaitsHelpsItsPartner(t *testing.T) {
	if !goid.Distinct {
		t.Skip("this build has no partners")
	}
	withThreads(t, 2)
	eventually(t, "the end of the helpers", idle)
	var running atomic.Int32
	Beside(func() {
		Do(2, 2, func(_, _ int) {
			running.Add(1)
			eventually(t, "the start of both tasks", func() bool { return running.Load() == 2 })
		})
	}, func() {
		eventually(t, "the start of a task", func() bool { return running.Load() > 0 })
	})
}

func TestBesideWaitsForBothAndRaisesTheFirstsPanic(t *testing.T) {
	withThreads(t, 4)
	for _, c := range []struct{ aside, main, want any }{{"aside", nil, "aside"}, {nil, "main", "main"}, {"aside", "main", "aside"}} {
		var ended atomic.Int32
		side := func(failure any) func() {
			return func() {
				if ended.Add(1); failure != nil {
					panic(failure)
				}
			}
		}
		func() {
			defer func() {
				if got := recover(); got != c.want || ended.Load() != 2 {
					t.Errorf("recovered %v after %d sides, want %v after both", got, ended.Load(), c.want)
				}
			}()
			Beside(side(c.aside), side(c.main))
		}()
	}
}
