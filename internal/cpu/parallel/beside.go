package parallel

import (
	"sync"

	"github.com/spoolml/spool/internal/goid"
)

// partners maps each of the two goroutines of a call of Beside to the other.
var partners sync.Map

// Beside calls main, and has a helper call aside meanwhile, or calls it afterwards if none was
// free. The jobs of each then fill the time in which those of the other wait for a slow core.
// It returns when both are done. If both panic, the caller gets aside's panic.
func Beside(aside, main func()) {
	j := newJob(1, 2, nil)
	j.body = func(_, _ int) {
		j.close()
		// A build that cannot tell goroutines apart has no partners, since it would take
		// strangers' work, perhaps while it holds a lock that such work needs.
		if helper := goid.Current(); helper != j.caller {
			partners.Store(j.caller, helper)
			partners.Store(helper, j.caller)
			defer partners.Delete(j.caller)
			defer partners.Delete(helper)
		}
		aside()
	}
	shared.offer(j)
	defer j.complete()
	main()
}

// helpPartner works on the jobs of the caller's partner, if it has one, until j is finished.
// Neither is among the helpers, so the other's jobs would otherwise be a core short.
func (j *job) helpPartner() {
	var seen *[]*job
	news := func() bool { return shared.open.Load() != seen || j.finished() }
	for !j.finished() {
		partner, paired := partners.Load(j.caller)
		if !paired {
			return
		}
		seen = shared.open.Load()
		for _, other := range shared.jobs() {
			if other.caller == partner.(uintptr) && !j.finished() {
				if worker, ok := other.takeAny(); ok {
					other.workUntil(worker, j.finished)
				}
			}
		}
		if !poll(2*expect, news) {
			return
		}
	}
}
