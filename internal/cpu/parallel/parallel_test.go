package parallel

import (
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func withThreads(t *testing.T, n int) {
	t.Helper()
	previous := runtime.GOMAXPROCS(n)
	t.Cleanup(func() { runtime.GOMAXPROCS(previous) })
}

// eventually fails the test unless ready becomes true; its deadline only ends a hang.
func eventually(t *testing.T, what string, ready func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !ready(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Errorf("%s never happened", what)
			return
		}
	}
}

func idle() bool {
	shared.mu.Lock()
	defer shared.mu.Unlock()
	return !slices.Contains(shared.present, true) && shared.jobs() == nil
}

func TestForCoversEachItemOnce(t *testing.T) {
	for _, threads := range []int{1, 2, 5} {
		withThreads(t, threads)
		for _, n := range []int{0, 1, 7, 64, 1001} {
			for _, grain := range []int{0, 1, 10, 5000} {
				visits := make([]atomic.Int32, n)
				var calls atomic.Int32
				For(n, grain, func(lo, hi int) {
					if calls.Add(1); hi-lo < min(grain, n) {
						t.Errorf("n %d, grain %d: got the range [%d, %d)", n, grain, lo, hi)
					}
					for i := lo; i < hi; i++ {
						visits[i].Add(1)
					}
				})
				for i := range visits {
					if v := visits[i].Load(); v != 1 {
						t.Fatalf("n %d, grain %d: item %d was visited %d times", n, grain, i, v)
					}
				}
				if got, want := int(calls.Load()), Chunks(n, grain); got != want {
					t.Errorf("n %d, grain %d: %d ranges, but Chunks says %d", n, grain, got, want)
				}
			}
		}
	}
}

func TestWorkersFollowGOMAXPROCSAndThenEnd(t *testing.T) {
	for _, threads := range []int{2, 6, 3} {
		withThreads(t, threads)
		var arrived atomic.Int32
		Do(threads, Workers(), func(_, _ int) {
			arrived.Add(1)
			eventually(t, "a meeting of all workers", func() bool { return int(arrived.Load()) == threads })
		})
		eventually(t, "the end of the helpers", idle)
	}
}

func TestConcurrentAndNestedCallsKeepWorkersApart(t *testing.T) {
	withThreads(t, 4)
	var callers sync.WaitGroup
	var total atomic.Int64
	for range 8 {
		callers.Go(func() {
			for range 50 {
				var busy [3]atomic.Bool
				Do(10, len(busy), func(_, worker int) {
					if busy[worker].Swap(true) {
						t.Errorf("worker %d has two tasks at once", worker)
					}
					For(6, 1, func(lo, hi int) { total.Add(int64(hi - lo)) })
					busy[worker].Store(false)
				})
			}
		})
	}
	callers.Wait()
	if got := total.Load(); got != 8*50*10*6 {
		t.Errorf("counted %d items", got)
	}
}

func TestCallerDoesNotWaitForAnotherJob(t *testing.T) {
	withThreads(t, 4)
	release := make(chan struct{})
	var hog sync.WaitGroup
	hog.Go(func() { Do(100, 4, func(_, _ int) { <-release }) })
	eventually(t, "the start of the helpers", func() bool { return !idle() })
	var ran atomic.Int32
	Do(20, 4, func(_, _ int) { ran.Add(1) })
	close(release)
	hog.Wait()
	if ran.Load() != 20 {
		t.Errorf("ran %d of 20 tasks", ran.Load())
	}
}

func TestHelpersJoinTheJobWithFewestWorkers(t *testing.T) {
	crowded, lonely := newJob(8, 8, nil), newJob(3, 3, nil)
	crowded.take(1)
	crowded.take(2)
	for i, want := range []*job{lonely, lonely, crowded} {
		if got, _ := join([]*job{crowded, lonely}, 1); got != want {
			t.Errorf("helper %d joined the wrong job", i)
		}
	}
}

func TestAWorkerStartsOnItsOwnShare(t *testing.T) {
	var order []int
	j := newJob(7, 3, func(task, _ int) { order = append(order, task) })
	_, worker := join([]*job{j}, 2)
	if j.work(worker); !slices.Equal(order, []int{5, 6, 0, 1, 2, 3, 4}) || !j.finished() {
		t.Errorf("the helper of seat 2 took %v", order)
	}
}

func TestBackwardsRunsEachTaskOnce(t *testing.T) {
	withThreads(t, 4)
	for tasks := range 12 {
		runs := make([]atomic.Int32, tasks)
		Backwards(tasks, 4, func(task, _ int) { runs[task].Add(1) })
		for task := range runs {
			if n := runs[task].Load(); n != 1 {
				t.Errorf("task %d of %d ran %d times", task, tasks, n)
			}
		}
	}
}

func TestHelperFailureReachesTheCaller(t *testing.T) {
	withThreads(t, 4)
	errTask := errors.New("task failed")
	for want, fail := range map[error]func(){errTask: func() { panic(errTask) }, errGoexit: runtime.Goexit} {
		eventually(t, "the end of the helpers", idle)
		var running atomic.Int32
		var failed atomic.Bool
		func() {
			defer func() {
				if got, _ := recover().(error); !errors.Is(got, want) || running.Load() != 0 {
					t.Errorf("recovered %v with %d tasks running, want %v with none", got, running.Load(), want)
				}
			}()
			Do(1000, 4, func(_, worker int) {
				running.Add(1)
				defer running.Add(-1)
				if worker != 0 && !failed.Swap(true) {
					fail()
				}
				eventually(t, "a helper's failure", failed.Load)
			})
		}()
	}
}

func BenchmarkEmptyJob(b *testing.B) {
	for b.Loop() {
		Do(Workers(), Workers(), func(_, _ int) {})
	}
}
