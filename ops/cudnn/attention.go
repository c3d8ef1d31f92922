package cudnn

import (
	"slices"
	"sync"

	"github.com/spoolml/spool/internal/cuda/dnn"
	"github.com/spoolml/spool/internal/kernel"
)

// Attention has two engines, which save the same statistics, so that either can take the
// gradient of the other's call. Spool's own takes every call, and its kernels serve all
// lengths. cuDNN's is faster for some, but compiles for a second for each shape, so it is
// only built for those that last.

const (
	// leastCuDNNWork is the fewest multiply-adds for the scores that can repay a compile.
	leastCuDNNWork = 1 << 28
	// plannedShapes is how many shapes of one kind the compiled steps may wait for.
	plannedShapes = 3
	// lastingCalls is how often an eager call must come before it is compiled for.
	lastingCalls = 100
)

func (b *backend) Attention(a *kernel.Attention) string {
	return b.AttentionGrad(&kernel.AttentionGrad{Attention: *a})
}

// AttentionGrad makes the forward call too, which it knows by a nil DY.
func (b *backend) AttentionGrad(g *kernel.AttentionGrad) string {
	forced := b.engine == EngineGraph
	large := g.Q.Dim(2) > 64 && float64(g.Q.Len())*float64(g.K.Dim(2)) >= leastCuDNNWork
	if (forced || large && b.engine != EngineSpool) && b.fitsCuDNN(g) {
		if p := newAttentionProblem(g); forced || !b.measured || b.attentionShapes.admit(p) {
			return b.solve(p, g)
		}
	}
	return ownAttention{}.run(b, g)
}

func (p attentionProblem) families(b *backend, call any) []family {
	own, theirs := family{prefix: string(EngineSpool), list: listed(ready(string(EngineSpool), ownAttention{}))}, p.cudnnFamily(b)
	switch {
	case b.engine == EngineGraph:
		own.spare = true
		return []family{theirs, own}
	case b.measured:
		return []family{own, theirs}
	case cuDNNLeads(b, call.(*kernel.AttentionGrad)):
		own.list = listed(ready(string(EngineSpool), &stopgapAttention{better: theirs}))
	}
	return []family{own}
}

// cuDNNLeads guesses, for a call that is not measured, that cuDNN's engine is the faster.
func cuDNNLeads(b *backend, g *kernel.AttentionGrad) bool {
	return !b.hasWarpgroups() || g.Q.Dim(2) > 128 && (g.DY == nil || max(g.Q.Dim(3), g.V.Dim(3)) > 64)
}

// attentionShapes holds the shapes that have been measured, by their kind: all but
// the batch and the lengths.
type attentionShapes struct {
	mu     sync.Mutex
	byKind map[attentionProblem][]attentionProblem
}

// admit reports whether p is one of the first few of its kind.
func (s *attentionShapes) admit(p attentionProblem) bool {
	kind := p
	for i, h := range kind.Layouts {
		kind.Layouts[i] = dnn.Heads{Dims: [4]int{1: h.Dims[1], 3: h.Dims[3]}}
	}
	kind.Layouts[dnn.Bias], kind.Padded = dnn.Heads{}, false
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byKind == nil {
		s.byKind = map[attentionProblem][]attentionProblem{}
	}
	if known := s.byKind[kind]; len(known) < plannedShapes && !slices.Contains(known, p) {
		s.byKind[kind] = append(known, p)
	}
	return slices.Contains(s.byKind[kind], p)
}

// A stopgapAttention runs eager calls on Spool's engine, until their shape has lasted and
// a better one has been built in the background.
type stopgapAttention struct {
	better family
	calls  int

	mu        sync.Mutex
	built     solution
	destroyed bool
}

func (s *stopgapAttention) run(b *backend, call any) string {
	s.mu.Lock()
	better := s.built.engine
	s.mu.Unlock()
	if better != nil {
		return better.run(b, call)
	}
	if s.calls++; s.calls == lastingCalls {
		main := b.main
		b.background.Go(func() { s.improve(main) })
	}
	return ownAttention{}.run(b, call)
}

func (s *stopgapAttention) improve(b *backend) {
	b.building <- struct{}{}
	defer func() { <-b.building }()
	_ = b.pinned(func() { // after a failure the stopgap stays
		built, err := s.better.first("")
		kernel.Check(err)
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.destroyed {
			built.destroy()
		} else {
			s.built = built
		}
	})
}

func (s *stopgapAttention) destroy() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.destroyed = true; s.built.engine != nil {
		s.built.destroy()
	}
}
