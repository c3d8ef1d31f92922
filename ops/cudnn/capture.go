package cudnn

import (
	"sync/atomic"

	"github.com/spoolml/spool/internal/cuda/driver"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/store"
)

// A capture is a CUDA graph, and all that its kernels refer to.
type capture struct {
	card     *card
	graph    driver.Graph
	pool     *store.Allocator
	buffers  []*store.Buffer
	plans    []*cachedPlan
	released atomic.Bool
}

func (b *backend) Capture(record func(kernel.Backend)) kernel.Graph {
	if b.capture != nil {
		kernel.Failf("a step that is being captured cannot capture another")
	}
	g, memory := &capture{card: b.card}, &source{card: b.card}
	g.pool = b.alloc.Pool(&store.Home{Device: b.device, Read: func(dst []byte, src store.Region) error {
		if memory.recording.Load() != nil {
			return store.Invalid("a value cannot be read while its step is being captured: nothing has run yet")
		}
		return b.read(dst, src)
	}}, memory)
	b.makeRoom()
	b.own(g)
	defer func() {
		if g.graph == 0 {
			g.Release()
		}
	}()

	recorder := &backend{card: b.card, alloc: g.pool, capture: g, measured: b.measured}
	kernel.Check(b.with(func() (err error) {
		recorder.stream, err = driver.NewStream()
		return err
	}))
	defer recorder.closeStream()
	kernel.Check(b.with(recorder.stream.BeginCapture))
	memory.recording.Store(recorder)
	defer memory.recording.Store(nil)
	record(recorder)
	memory.recording.Store(nil)
	kernel.Check(b.with(func() (err error) {
		g.graph, err = recorder.stream.EndCapture()
		return err
	}))
	return g
}

// closeStream ends a capture's stream, abandoning the recording if a panic cut it short.
func (b *backend) closeStream() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.cleanUp(func() {
		if b.capture.graph == 0 {
			b.stream.AbandonCapture()
		}
		// cuDNN must not be left with a stream that is gone.
		if b.dnnStream == b.stream && b.dnn.SetStream(b.main.stream) == nil {
			b.dnnStream = b.main.stream
		}
		_ = b.stream.Destroy()
	})
}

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
	g.pool.Retire()
	g.card.mu.Lock()
	defer g.card.mu.Unlock()
	for _, p := range g.plans {
		p.unref()
	}
}
