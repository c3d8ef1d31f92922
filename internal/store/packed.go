package store

import (
	"maps"
	"runtime"
	"slices"
	"sync"
)

// A buffer's packed forms may take packedShare times its own size, plus
// packedSlack. That leaves room for a weight's forward and backward forms, widened
// from half precision, and bounds what ever new slices of one tensor can pile up.
const (
	packedShare = 5
	packedSlack = 1 << 20
	formCost    = 512 // the bytes that remembering a form takes
)

// packs holds the packed forms of one buffer's contents. They are collected
// memory, so they may be dropped while a kernel on another goroutine reads them.
// Nothing here leads back to the buffer or to a device, which would keep it alive.
type packs struct {
	mu      sync.Mutex
	forms   map[any]*form
	cost    int
	shelves []*shelf // those that count any of the forms
	watched bool     // the buffer's collection will drop the forms
}

type form struct {
	once  sync.Once
	value any
}

// A shelf counts the packed forms that one device has made.
type shelf struct {
	mu    sync.Mutex
	packs map[*packs]int64
	bytes int64
}

// Packed returns what pack made of b's contents for a comparable key, now or
// earlier; pack also returns its size in bytes. A kernel calls it as it runs.
//
// It returns nil, and the kernel packs for itself, the first time that a key is
// seen since b was written: training never uses a form twice, and so keeps none.
// It always does if b is exposed.
func (a *Allocator) Packed(b *Buffer, key any, pack func() (value any, size int)) any {
	if b.Exposed() {
		return nil
	}
	if b.packs.Load() == nil {
		b.packs.CompareAndSwap(nil, new(packs))
	}
	p := b.packs.Load()
	f := p.lookup(key, packedShare*int64(b.Size)+packedSlack)
	if f == nil {
		return nil
	}
	f.once.Do(func() {
		var size int
		f.value, size = pack()
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.forms[key] != f { // a write has ended meanwhile
			return
		}
		if p.cost += size; a.shelf.add(p, size) {
			p.shelves = append(p.shelves, a.shelf)
		}
		if !p.watched {
			p.watched = true
			runtime.AddCleanup(b, (*packs).drop, p)
		}
	})
	return f.value
}

// lookup returns the form for key, or notes the key and returns nil.
func (p *packs) lookup(key any, budget int64) *form {
	p.mu.Lock()
	defer p.mu.Unlock()
	if f := p.forms[key]; f != nil {
		return f
	}
	if int64(p.cost) > budget {
		p.clear()
	}
	if p.forms == nil {
		p.forms = map[any]*form{}
	}
	p.forms[key] = new(form)
	p.cost += formCost
	return nil
}

func (p *packs) drop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.clear()
}

func (p *packs) clear() {
	for _, s := range p.shelves {
		s.remove(p)
	}
	p.forms, p.cost, p.shelves = nil, 0, nil
}

// add counts size more bytes of p's, and reports whether they are the first.
func (s *shelf) add(p *packs, size int) (first bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, known := s.packs[p]
	s.packs[p] += int64(size)
	s.bytes += int64(size)
	return !known
}

func (s *shelf) remove(p *packs) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.bytes -= s.packs[p]
	delete(s.packs, p)
}

func (s *shelf) size() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.bytes
}

// empty drops every form that the shelf counts.
func (s *shelf) empty() {
	s.mu.Lock()
	all := slices.Collect(maps.Keys(s.packs))
	s.mu.Unlock()
	for _, p := range all {
		p.drop()
	}
}
