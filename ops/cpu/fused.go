package cpu

import (
	"math"
	"slices"
	"sync"

	"github.com/spoolml/spool/internal/cpu/parallel"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

// A fused kernel takes a strip of places at a time through all of its terms. Each
// term is one call of the loop that Map would use, so the bits are the same, and
// its values stay in the first-level cache.
const strip = 1024

// Fusion allows one Fold, because Reduce then decides the order of the walk.
func (*backend) Fusion() kernel.Fusion {
	f := kernel.Fusion{Exact: true, Toils: true, Folds: kernel.OneFold, Rectifies: true, Finishes: true, Curves: true, Gates: true}
	if parallel.Workers() >= parallel.Many {
		f.Forks = math.MaxInt
	}
	return f
}

func (b *backend) Fused(k *kernel.Fused) {
	if i := slices.IndexFunc(k.Terms, func(t kernel.Term) bool { return t.Kind == kernel.Fold }); i >= 0 {
		computing(k.Terms[i].DType, foldChain[float32], foldChain[float64], nil)(b, k, i)
		return
	}
	c := newChain(k)
	// Strips hold whole rows, or stay within one, so that operands repeat or lie in place.
	n, row := layout.Len(k.Shape), k.Shape[len(k.Shape)-1]
	if row <= strip {
		row *= strip / row
	}
	each := ceilDiv(row, strip)
	parallel.For(ceilDiv(n, row)*each, 2*grain/strip/len(c.links), func(first, end int) {
		h := c.newHand()
		defer h.release()
		for i := first; i < end; i++ {
			start := i / each * row
			lo := start + i%each*strip
			h.run(lo, min(lo+strip, start+row, n)-lo)
		}
	})
}

// A chain is a fused kernel made ready for strips.
type chain struct {
	*kernel.Fused
	links []func(h *hand, lo, n int)
	held  []tensor.DType // the type in which each term's values are kept
	slots int
}

// The first slots are a link's own to use: one for each operand, and one more.
const spareSlots = 4

func newChain(k *kernel.Fused) *chain {
	c := &chain{Fused: k, held: make([]tensor.DType, len(k.Terms)), slots: spareSlots}
	lastUse := make([]int, len(k.Terms))
	for i, t := range k.Terms {
		for _, arg := range t.Args {
			switch {
			case arg < 0:
			case t.Kind == kernel.Fold:
				lastUse[arg] = len(k.Terms)
			default:
				lastUse[arg] = max(lastUse[arg], i)
			}
		}
	}
	slots, free := make([]int, len(k.Terms)), []int(nil)
	for i := range k.Terms {
		t := &k.Terms[i]
		switch {
		case t.Kind == kernel.Fold || t.Kind == kernel.Store:
		case len(free) == 0 || c.cycles(t):
			slots[i] = c.slots
			c.slots++
		default:
			slots[i], free = free[len(free)-1], free[:len(free)-1]
		}
		c.add(i, slots[i], lastUse)
		for _, arg := range t.Args {
			if arg >= 0 && lastUse[arg] == i && slots[arg] != 0 && !c.cycles(&k.Terms[arg]) {
				free, slots[arg] = append(free, slots[arg]), 0
			}
		}
	}
	return c
}

// A cycle says that a term's values come round again after a period of places, for as long as a
// stretch of places lasts. Such a term keeps its slot, and is not computed again needlessly.
type cycle struct{ period, stretch int }

// cycle returns that of a term, or a zero one.
func (c *chain) cycle(t *kernel.Term) cycle {
	if t.Kind == kernel.Apply && t.Op == kernel.Fill {
		return cycle{1, math.MaxInt}
	}
	if t.Kind != kernel.Load {
		return cycle{}
	}
	strides := kernel.Strides(t.X)
	first := slices.Index(strides, 0)
	if first < 0 || first > 0 && layout.Len(c.Shape[first:]) <= strip {
		return cycle{}
	}
	end := first
	for end < len(strides) && strides[end] == 0 {
		end++
	}
	return cycle{layout.Len(c.Shape[end:]), layout.Len(c.Shape[first:])}
}

func (c *chain) cycles(t *kernel.Term) bool { return c.cycle(t) != cycle{} }

// extent returns what tells n places from lo from those with other values.
func (c cycle) extent(lo, n int) extent {
	if start := lo % c.stretch; start+n <= c.stretch {
		lo += start%c.period - start
	}
	return extent{lo, n}
}

// A hand is one goroutine's room for a strip of each term.
type hand struct {
	*chain
	values [][]byte // of each term: in a slot, or in a tensor's own memory
	last   []extent // what the values of a term with a cycle are for
	room   []slot
}

// The padding keeps slots out of one another's cache sets.
type slot [strip + 40]uint64

type extent struct{ lo, n int }

var hands = sync.Pool{New: func() any { return new(hand) }}

func (c *chain) newHand() *hand {
	h := hands.Get().(*hand)
	h.chain, h.room = c, slices.Grow(h.room[:0], c.slots)[:c.slots]
	h.values, h.last = append(h.values[:0], make([][]byte, len(c.Terms))...), append(h.last[:0], make([]extent, len(c.Terms))...)
	return h
}

func (h *hand) release() {
	h.chain = nil
	clear(h.values)
	hands.Put(h)
}

func (h *hand) run(lo, n int) {
	for _, link := range h.links {
		link(h, lo, n)
	}
}
