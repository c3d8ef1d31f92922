package program

import (
	"cmp"
	"slices"

	"github.com/spoolml/spool/internal/store"
)

// planMemory finds when each value is in use, and gives each temporary a place in one
// arena, which others have before and after it.
//
// The large ones decide the arena's size, and are placed with care: largest first, each
// as low as it fits. That is quadratic, so all others go by a sweep through time, into
// a stretch of their own.
func planMemory(p *program) {
	for v := range p.values {
		p.values[v].first = -1
	}
	lastBarrier := len(p.instructions)
	for i, in := range p.instructions {
		if in.barrier {
			lastBarrier = i
		}
	}
	var temporaries []*value
	for i, in := range p.instructions {
		for k := range in.operands {
			v := &p.values[in.operands[k].value]
			if v.last = i; v.first >= 0 {
				continue
			}
			// The counts that follow an update must not run out of memory once it has been made.
			if v.first = i; v.size <= store.Align {
				v.first = min(i, lastBarrier)
			}
			if v.kind == temporary {
				temporaries = append(temporaries, v)
			}
		}
	}
	const mostWithCare = 1024
	slices.SortStableFunc(temporaries, func(a, b *value) int { return b.size - a.size })
	large := min(len(temporaries), mostWithCare)
	p.arena = sweep(temporaries[large:], pack(temporaries[:large]))
}

func (v *value) end() int { return v.offset + (v.size+store.Align-1)/store.Align*store.Align }

func byOffset(a, b *value) int { return cmp.Compare(a.offset, b.offset) }

// pack places values in the order given, and returns the end of the highest.
func pack(values []*value) (end int) {
	placed := make([]*value, 0, len(values)) // by offset
	for _, v := range values {
		v.offset = 0
		for _, other := range placed {
			if other.first > v.last || other.last < v.first {
				continue
			}
			if v.end() <= other.offset {
				break
			}
			v.offset = max(v.offset, other.end())
		}
		i, _ := slices.BinarySearchFunc(placed, v, byOffset)
		placed, end = slices.Insert(placed, i, v), max(end, v.end())
	}
	return end
}

// sweep places values from base on, each where one of its size was, if one has ended.
// Sizes are rounded up to a quarter of a power of two. It returns the end of the highest.
func sweep(values []*value, base int) (end int) {
	class := func(v *value) int {
		grain := store.Align
		for 8*grain <= v.size {
			grain *= 2
		}
		return (v.size + grain - 1) / grain * grain
	}
	ending := slices.Clone(values)
	slices.SortStableFunc(values, func(a, b *value) int { return a.first - b.first })
	slices.SortStableFunc(ending, func(a, b *value) int { return a.last - b.last })
	free, end := map[int][]int{}, base
	for _, v := range values {
		for ; ending[0].last < v.first; ending = ending[1:] {
			size := class(ending[0])
			free[size] = append(free[size], ending[0].offset)
		}
		if size := class(v); len(free[size]) == 0 {
			v.offset, end = end, end+size
		} else {
			last := len(free[size]) - 1
			v.offset, free[size] = free[size][last], free[size][:last]
		}
	}
	return end
}
