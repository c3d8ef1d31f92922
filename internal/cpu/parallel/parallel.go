// Package parallel spreads the work of a CPU kernel over the cores.
//
// The caller always works on its own job, so a job never waits for a free
// helper, calls may nest, and concurrent callers cannot starve one another.
// How work is cut depends only on its size and on [Workers], never on timing:
// a kernel that keeps one partial result per task, and adds them in task
// order, gives the same bits on every run.
//
// A panic in a task cancels the tasks not yet begun, and is raised again in
// the caller once the others have finished.
package parallel

import "runtime"

// chunksPerWorker lets the other workers make up for one that starts late or
// shares its core.
const chunksPerWorker = 4

// Workers returns how many goroutines may work on one job: GOMAXPROCS.
func Workers() int { return runtime.GOMAXPROCS(0) }

// Many is the number of workers from which some are usually slow, and keep the rest waiting.
const Many = 4

// For calls body on disjoint ranges [lo, hi) that cover [0, n), and returns
// when all are done. A range has at least grain items, unless n is smaller;
// choose a grain that is worth about ten microseconds.
func For(n, grain int, body func(lo, hi int)) {
	switch chunks := Chunks(n, grain); chunks {
	case 0:
	case 1:
		body(0, n)
	default:
		Do(chunks, Workers(), func(i, _ int) { body(Span(n, chunks, i)) })
	}
}

// Chunks returns the number of ranges into which [For] cuts n items.
func Chunks(n, grain int) int {
	if n <= 0 {
		return 0
	}
	most := n / max(grain, 1)
	if most < 2 {
		return 1
	}
	workers := Workers()
	if workers == 1 {
		return 1
	}
	if most > workers {
		most -= most % workers // a whole number of rounds
	}
	return min(most, workers*chunksPerWorker)
}

// Parts is [Chunks] for work in which each range leaves sums for one core to add up. A worker
// gets several only if they are long.
func Parts(n, grain int) int {
	return max(min(Chunks(n, grain), Workers()), Chunks(n, 8*max(grain, 1)))
}

// Span returns the i-th of parts nearly equal ranges that cover [0, n).
func Span(n, parts, i int) (lo, hi int) {
	size, extra := n/parts, n%parts
	return i*size + min(i, extra), (i+1)*size + min(i+1, extra)
}

// spanOf returns the i whose [Span] holds an item. There are no more parts than items.
func spanOf(n, parts, item int) (i int) {
	size, extra := n/parts, n%parts
	return max(item/(size+1), (item-extra)/size)
}

// Do calls body once for each task in [0, tasks), on at most workers
// goroutines, and returns when all are done. Calls that overlap in time get
// different values of worker, all in [0, workers): use it to pick scratch
// memory, but not to group results, since it differs from run to run.
func Do(tasks, workers int, body func(task, worker int)) {
	workers = min(workers, tasks)
	if workers <= 1 {
		for task := range tasks {
			body(task, 0)
		}
		return
	}
	j := newJob(tasks, workers, body)
	shared.offer(j)
	j.complete()
}

// Backwards is Do with each worker's share of the tasks taken from its end, which
// the last job has left in that worker's cache.
func Backwards(tasks, workers int, body func(task, worker int)) {
	workers = min(workers, tasks)
	Do(tasks, workers, func(task, worker int) {
		lo, hi := Span(tasks, workers, spanOf(tasks, workers, task))
		body(lo+hi-1-task, worker)
	})
}
