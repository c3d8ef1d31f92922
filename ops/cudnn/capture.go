package cudnn

import (
	"errors"
	"sync/atomic"

	"github.com/spoolml/spool/internal/cuda/driver"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/store"
)

// A capture is a CUDA graph, and all that its kernels refer to.
type capture struct {
	card     *card
	graph    driver.Graph
	pools    []*store.Allocator
	buffers  []*store.Buffer
	plans    []*cachedPlan
	released atomic.Bool
}

func (b *backend) Capture(record func(kernel.Backend)) kernel.Graph {
	if b.capture != nil {
		kernel.Failf("a step that is being captured cannot capture another")
	}
	g := &capture{card: b.card}
	b.makeRoom()
	b.own(g)
	defer func() {
		if g.graph == 0 {
			g.Release()
		}
	}()

	var recording atomic.Bool
	home := &store.Home{Device: b.device, Read: func(dst []byte, src store.Region) error {
		if recording.Load() {
			return store.Invalid("a value cannot be read while its step is being captured: nothing has run yet")
		}
		return b.read(dst, src)
	}}
	f := forker{main: g.newLane(b, home, b.tickets)}
	defer f.main.close()
	f.side = g.newLane(b, home, b.tickets+ticketBytes)
	defer f.side.close()
	f.backend = f.main.backend

	kernel.Check(b.with(f.stream.BeginCapture))
	recording.Store(true)
	defer func() {
		if recording.Swap(false) { // a panic has cut it short
			b.cleanUp(f.stream.AbandonCapture)
		}
	}()
	record(&f)
	recording.Store(false)
	kernel.Check(b.with(func() (err error) {
		g.graph, err = f.stream.EndCapture()
		return err
	}))
	return g
}

// A lane is one of a capture's two streams. Kernels use scratch memory and tickets in
// the order of their stream, so each has its own.
type lane struct {
	*backend
	memory *source
	mark   driver.Event
}

func (g *capture) newLane(b *backend, home *store.Home, tickets uintptr) lane {
	l := lane{memory: &source{card: b.card}}
	l.backend = &backend{card: b.card, alloc: b.alloc.Pool(home, l.memory), tickets: tickets, capture: g, measured: b.measured}
	g.pools = append(g.pools, l.alloc)
	kernel.Check(b.with(func() (err error) {
		if l.mark, err = driver.NewEvent(false); err != nil {
			return err
		}
		if l.stream, err = driver.NewStream(); err != nil {
			_ = l.mark.Destroy()
		}
		return err
	}))
	l.memory.recording.Store(l.backend)
	return l
}

func (l lane) close() {
	l.memory.recording.Store(nil)
	l.cleanUp(func() { _, _ = l.stream.Destroy(), l.mark.Destroy() })
}

// follow makes the lane's next work wait for all of another's.
func (l lane) follow(other lane) {
	kernel.Check(l.with(func() error { return errors.Join(other.mark.Record(other.stream), l.stream.Wait(other.mark)) }))
}

// A forker is the back end that a capture records on.
type forker struct {
	*backend
	main, side lane
}

func (f *forker) Fork() kernel.Backend {
	f.side.follow(f.main)
	return f.side.backend
}

func (f *forker) Join() { f.main.follow(f.side) }

func (g *capture) Launch() {
	g.card.pin()
	defer g.card.unpin()
	if g.released.Load() {
		kernel.Failf("a captured step was run after its release")
	}
	g.card.check(g.graph.Launch(g.card.main.stream))
}

func (g *capture) Release() { g.card.release(g) }

func (g *capture) destroy() {
	g.released.Store(true)
	g.card.drain()
	if g.graph != 0 {
		_ = g.graph.Destroy()
	}
	for _, buf := range g.buffers {
		buf.Release()
	}
	for _, pool := range g.pools {
		pool.Retire()
	}
	g.card.mu.Lock()
	defer g.card.mu.Unlock()
	for _, p := range g.plans {
		p.unref()
	}
}
