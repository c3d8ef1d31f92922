package dense

import "github.com/spoolml/spool/internal/cpu/parallel"

// extents has a number for each axis of a product: the rows, the columns and the shared one.
type extents struct{ m, n, k int }

// A sharing is a rule by which a product is cut into tasks.
type sharing struct {
	grain     extents // the least of each axis in a task
	leastWork int     // the fewest multiply-adds that are worth another core
	roomy     int     // an extent beyond which one more cut costs next to nothing
}

// workersUnless returns for how many workers to cut something.
func workersUnless(alone bool) int {
	if alone {
		return 1
	}
	return parallel.Workers()
}

// rounds returns how long workers take over equal tasks, in the time of one. Among many cores some
// are slow, and the rest wait for those, which favours shorter tasks even if they repeat some work.
func rounds(tasks, workers int) float64 {
	const lag = 0.15
	if workers < parallel.Many {
		return float64(ceilDiv(tasks, workers))
	}
	return float64(ceilDiv(tasks, workers)) + lag
}

// parts returns into how many each axis is cut. Cutting one makes the tasks repeat
// the traffic of the matrix that lacks it, so it cuts the longest.
func (s sharing) parts(size extents, batch, workers int) extents {
	const partialCost = 6 // of adding up partial results, relative to reading an operand again
	parts := extents{1, 1, 1}
	cut := func(by, atLeast int) {
		m, n, k := size.m/parts.m, size.n/parts.n, size.k/parts.k
		if float64(m)*float64(n)*float64(k+s.grain.k) < float64(2*s.leastWork) {
			return
		}
		if m < by*s.grain.m {
			m = 0
		}
		if n < by*s.grain.n {
			n = 0
		}
		if k /= partialCost; k < by*s.grain.k {
			k = 0
		}
		switch longest := max(m, n, k); {
		case longest < by*atLeast:
		case longest == m:
			parts.m *= by
		case longest == n:
			parts.n *= by
		default:
			parts.k *= by
		}
	}
	if batch < 4*workers && workers > 1 {
		for by, left := 2, workers/gcd(workers, batch); left > 1; by++ {
			for ; left%by == 0; left /= by {
				cut(by, 1)
			}
		}
		// Spare tasks make up for a core that is slow or late.
		cut(2, s.roomy)
		cut(2, s.roomy)
	}
	return parts
}
