package cudnn

import (
	"errors"
	"strings"
	"time"

	"github.com/spoolml/spool/internal/kernel"
)

// A problem is all of a call that the choice of its engine depends on. It is comparable,
// and prints the same in every process. The call is a pointer to a struct of tensors.
type problem interface {
	// families lists the ways of making calls like this one, in order of preference.
	families(b *backend, call any) []family
}

// An engine makes the calls of one problem.
type engine interface {
	resource
	// run returns the engine's name for the profiler. It needs the lock, unless b is dry.
	run(b *backend, call any) string
}

// A family is candidates that are found together. Listing and building them needs a
// pinned goroutine, but not the lock.
type family struct {
	prefix string // of its candidates' names
	// spare says that it is not timed, and serves only if those before it fail.
	spare bool
	// list also returns what the candidates share, if anything, which must outlast them.
	list func() ([]candidate, resource, error)
}

// A candidate is an engine that has not been built.
type candidate struct {
	name  string // tells it from the others, in every process
	slow  bool   // cuDNN compiles it, which takes about a second
	build func() (engine, error)
}

// ready is the candidate for an engine that needs no building.
func ready(name string, e engine) candidate {
	return candidate{name: name, build: func() (engine, error) { return e, nil }}
}

func listed(candidates ...candidate) func() ([]candidate, resource, error) {
	return func() ([]candidate, resource, error) { return candidates, nil, nil }
}

// wrapped returns f with each engine inside another, and a prefix before its name.
func (f family) wrapped(prefix string, wrap func(engine) engine) family {
	return family{prefix + f.prefix, f.spare, func() ([]candidate, resource, error) {
		candidates, shared, err := f.list()
		for i, inner := range candidates {
			candidates[i] = candidate{prefix + inner.name, inner.slow, func() (engine, error) {
				e, err := inner.build()
				return wrap(e), err
			}}
		}
		return candidates, shared, err
	}}
}

var errUnfit = errors.New("the engine cannot make the call")

// refused reports whether another candidate may do better.
func refused(err error) bool { return errors.Is(err, ErrNotSupported) || errors.Is(err, errUnfit) }

// A solution is a built engine, with what it shared with its family.
type solution struct {
	engine
	shared resource
}

func (s solution) destroy() {
	s.engine.destroy()
	destroy(s.shared)
}

func destroy(r resource) {
	if r != nil {
		r.destroy()
	}
}

// A solutionKey keeps a measured choice apart from the one that eager calls use.
type solutionKey struct {
	problem
	measured bool
}

// solve makes a call on its problem's engine.
func (b *backend) solve(p problem, call any) string {
	if b.dry() {
		b.rehearsal.note(p, call)
		return ""
	}
	if b.tuning > 0 && b.capture == nil {
		if _, chosen := b.choices.Load(p); !chosen {
			b.settle([]*contest{newContest(p, call)}, b.tuning)
		}
	}
	b.lock()
	defer b.unlock()
	return planFor(b, solutionKey{p, b.measured}, func() solution {
		defer func() { b.lastBuild.Store(new(time.Now())) }()
		return b.solution(p, call)
	}).run(b, call)
}

// solution builds the engine that was chosen for p, or else the first that accepts it.
func (b *backend) solution(p problem, call any) solution {
	families := p.families(b, call)
	if name := b.choice(p); name != "" {
		if s, err := firstOf(families, name); err == nil {
			return s
		}
	}
	s, err := firstOf(families, "")
	kernel.Check(err)
	return s
}

// firstOf builds the first candidate that it can, of those with a name or, for "", of all.
func firstOf(families []family, name string) (solution, error) {
	refusal := ErrNotSupported
	for _, f := range families {
		if name != "" && !strings.HasPrefix(name, f.prefix) {
			continue
		}
		s, err := f.first(name)
		if !refused(err) {
			return s, err
		}
		refusal = err
	}
	return solution{}, refusal
}

func (f family) first(name string) (solution, error) {
	candidates, shared, err := f.list()
	if err != nil {
		return solution{}, err
	}
	err = ErrNotSupported
	for _, c := range candidates {
		if name != "" && c.name != name {
			continue
		}
		var e engine
		if e, err = c.build(); err == nil {
			return solution{e, shared}, nil
		} else if !refused(err) {
			break
		}
	}
	destroy(shared)
	return solution{}, err
}
