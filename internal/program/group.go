package program

import (
	"cmp"
	"slices"
)

// groupLoops decides which loops become one kernel, and where in the program it runs.
// It changes no instruction but for its group, so that it can be done again.
//
// It goes through the program once. A group is open until something outside it depends
// on it, and runs in the place of its last member; so an open group can take any loop
// that fits, and no cycle can arise. A closed group can still take a loop whose other
// inputs are ready by the time that it runs.
func groupLoops(p *program) {
	p.grouping.rewind()
	g := grouper{program: p, usages: p.usages(), histories: make([]history, len(p.values)), floor: -1}
	first := 0
	for i, in := range p.instructions {
		if in.feeds && i+1 < len(p.instructions) {
			continue
		}
		if !g.placeTogether(i, p.instructions[first:i+1]) {
			for ; first <= i; first++ {
				g.placeAlone(first, p.instructions[first])
			}
		}
		first = i + 1
	}
	for _, in := range p.instructions {
		in.group = in.group.root()
	}
}

// A group is the loops of one kernel, or a single call.
type group struct {
	contents
	into *group // the group that it was merged into

	position float64 // among the instructions; it is fixed once the group is closed
	earliest float64 // the latest position of what it depends on
	closed   bool

	// These are the notes of later passes.
	repeated []view         // what it loads or computes for the values that recompute has dissolved
	copies   [][2]view      // each view of such a value that it has a copy of, and that copy
	inOrder  []*instruction // the members in the program's order
}

func (g *group) root() *group {
	for g.into != nil {
		g = g.into
	}
	return g
}

// A history is the recent uses of one value. Older ones are known only by the latest
// of their positions, which keeps the pass linear.
type history struct {
	uses                  []use
	lastRead, lastWritten float64 // plus one, so that zero is none
}

type use struct {
	*operand
	by *group
}

const longestHistory = 16

// leastShared is the size from which a broadcast table is worth reading once for two loops.
const leastShared = 1 << 15

type grouper struct {
	*program
	usages    []usage
	histories []history
	floor     float64 // the position of the last barrier
	lastCall  float64 // and of the last call, plus one

	needs, siblings []*group // room for neighbours
}

// A grouping is the memory of a program's groups, which the next ones take over.
type grouping struct {
	groups  slab[group]
	members slab[*instruction]
	touches slab[touch]
	uses    slab[use]
}

func (g *grouping) rewind() {
	g.groups.rewind()
	g.members.rewind()
	g.touches.rewind()
	g.uses.rewind()
}

// placeTogether puts loops into one group, if they fit. now is the place of the last.
func (g *grouper) placeTogether(now int, loops []*instruction) bool {
	if slices.ContainsFunc(loops, func(in *instruction) bool { return in.call != nil }) {
		return false
	}
	mine := g.grouping.groups.hold(group{position: float64(now), earliest: g.floor})
	mine.members, mine.touches = g.grouping.members.take(len(loops))[:0], g.grouping.touches.take(3 * len(loops))[:0]
	for _, in := range loops {
		if !mine.add(g.program, in) {
			return false
		}
	}
	needs, siblings := g.neighbours(loops, mine)
	if !g.joinClosed(now, mine, needs) && !g.joinOpen(now, mine, needs, siblings) {
		// What it needs will not wait for it, so it may as well run with that.
		for _, other := range needs {
			other.closed = true
		}
		g.joinClosed(now, mine, needs)
	}
	g.follow(loops, mine.root(), needs)
	return true
}

func (g *grouper) placeAlone(now int, in *instruction) {
	one := g.instructions[now : now+1]
	if g.placeTogether(now, one) {
		return
	}
	mine := g.grouping.groups.hold(group{position: float64(now), earliest: g.floor, closed: true})
	if in.call == nil { // it moves elements within one value
		mine.places = in.places()
		for k := range in.operands {
			mine.axes.fit(&in.operands[k].view)
		}
	} else if g.lastCall = mine.position + 1; in.barrier {
		g.floor = mine.position
	}
	needs, _ := g.neighbours(one, mine)
	g.follow(one, mine, needs)
}

// follow makes instructions members of a group that comes after those which they need.
func (g *grouper) follow(instructions []*instruction, mine *group, needs []*group) {
	for _, other := range needs {
		if other = other.root(); other != mine {
			other.closed, mine.earliest = true, max(mine.earliest, other.position)
		}
	}
	for _, in := range instructions {
		in.group = mine
		g.remember(in, mine)
	}
}

// neighbours returns the groups that instructions must follow, latest first, and those
// that only share a value with them.
func (g *grouper) neighbours(instructions []*instruction, mine *group) (needs, siblings []*group) {
	needs, siblings = g.needs[:0], g.siblings[:0]
	for _, in := range instructions {
		for k := range in.operands {
			o := &in.operands[k]
			h := &g.histories[o.value]
			if mine.earliest = max(mine.earliest, h.lastWritten-1); o.writes() {
				mine.earliest = max(mine.earliest, h.lastRead-1)
			}
			for _, u := range h.uses {
				switch {
				case (o.writes() || u.writes()) && !g.apart(&o.view, &u.view):
					needs = append(needs, u.by.root())
				case in.call == nil && (o.distinct() == o.len() || o.distinct() >= leastShared):
					siblings = append(siblings, u.by.root())
				}
			}
		}
	}
	slices.SortStableFunc(needs, func(a, b *group) int { return cmp.Compare(b.position, a.position) })
	g.needs, g.siblings = needs, siblings
	return slices.Compact(needs), slices.Compact(siblings)
}

func (g *grouper) remember(in *instruction, mine *group) {
	for k := range in.operands {
		o := &in.operands[k]
		h := &g.histories[o.value]
		if h.uses == nil {
			h.uses = g.grouping.uses.take(usualUses)[:0]
		} else if len(h.uses) == longestHistory {
			old := h.uses[0].by.root()
			if old.closed = true; h.uses[0].writes() {
				h.lastWritten = max(h.lastWritten, old.position+1)
			} else {
				h.lastRead = max(h.lastRead, old.position+1)
			}
			h.uses = slices.Delete(h.uses, 0, 1)
		}
		h.uses = append(h.uses, use{o, mine})
	}
}

// joinable reports whether other is of loops, and has no barrier after it.
func (g *grouper) joinable(other *group) bool {
	return len(other.members) > 0 && other.position > g.floor
}

// acrossCall reports whether a call runs between other and the present instruction.
func (g *grouper) acrossCall(other *group) bool { return other.position < g.lastCall-1 }

// joinOpen merges into mine each open group that fits, which then runs later. It reports whether any did.
func (g *grouper) joinOpen(now int, mine *group, needs, siblings []*group) (joined bool) {
	for i, other := range slices.Concat(needs, siblings) {
		other = other.root()
		if other == mine || other.closed || !g.joinable(other) || g.acrossCall(other) && (i >= len(needs) || !g.canWait(now, other)) {
			continue
		}
		if both, ok := mine.with(g.program, other.contents); ok {
			mine.contents, mine.earliest, other.into = both, max(mine.earliest, other.earliest), mine
			other.contents, joined = contents{}, true
		}
	}
	return joined
}

// canWait reports whether running a group only now holds no more memory meanwhile:
// the temporaries that would wait for it are no larger than the results that would not.
func (g *grouper) canWait(now int, other *group) bool {
	const slack = 64 << 10
	held := -slack
	for _, t := range other.touches {
		switch last := g.usages[t.value].last(); {
		case g.values[t.value].kind != temporary:
		case t.writes && last >= now:
			held -= t.bytes()
		case !t.writes && last < now:
			held += t.bytes()
		}
	}
	return held <= 0
}

// joinClosed puts mine into the latest closed group that it
// needs. Open groups that it needs come along, or else move ahead of that one.
func (g *grouper) joinClosed(now int, mine *group, needs []*group) bool {
	i := slices.IndexFunc(needs, func(other *group) bool { return other.closed })
	if i < 0 {
		return false
	}
	host := needs[i]
	if !g.joinable(host) || mine.earliest >= host.position || g.acrossCall(host) && !g.canHurry(now, mine.members[len(mine.members)-1]) {
		return false
	}
	for _, other := range needs {
		if other != host && (other.position == host.position || other.earliest >= host.position ||
			other.position > host.position && g.acrossCall(host) && other.places > 1 && other.loads > 0) {
			return false
		}
	}
	both, ok := host.with(g.program, mine.contents)
	if !ok {
		return false
	}
	var moved, merged []*group
	for _, other := range needs {
		if other.closed {
			continue
		}
		if all, ok := both.with(g.program, other.contents); ok && g.joinable(other) {
			both, merged = all, append(merged, other)
		} else if other.position > host.position {
			if ahead(other, host) >= host.position || ahead(other, host) <= other.earliest {
				return false // no number is left between them
			}
			moved = append(moved, other)
		}
	}
	for _, other := range moved {
		other.position = ahead(other, host)
	}
	for _, other := range append(merged, mine) {
		host.earliest, other.into, other.contents = max(host.earliest, other.earliest), host, contents{}
	}
	host.contents = both
	return true
}

// ahead returns a position for g just before next.
func ahead(g, next *group) float64 { return (max(g.earliest, next.position-1) + next.position) / 2 }

// canHurry reports whether a loop may run before calls that came first. It must change
// nothing that is seen if they fail, and its result must take no more memory meanwhile
// than the operands that it frees.
func (g *grouper) canHurry(now int, in *instruction) bool {
	out := &in.operands[0]
	if g.values[out.value].kind == outside {
		return false
	}
	freed := 0
	for k := 1; k < len(in.operands); k++ {
		if o := &in.operands[k]; g.values[o.value].kind == temporary && g.usages[o.value].last() == now {
			freed = max(freed, o.bytes())
		}
	}
	return in.isFold() || out.bytes() <= freed
}
