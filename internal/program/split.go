package program

import (
	"cmp"
	"slices"

	"github.com/spoolml/spool/internal/kernel"
)

// split follows up on values that are written in bands, as by Concat or by the gradient
// of Chunk. It divides a map that uses all of such a value into one for each band, so
// that every band has a chain of its own. The chains then fuse side by side, and the
// value may never be put together at all.
func split(p *program) {
	u, tilings := p.usages(), p.tilings()
	out := make([]*instruction, 0, len(p.instructions))
	for _, in := range p.instructions {
		pieces := p.divide(in, p.tilingFor(in, u, tilings))
		if pieces == nil {
			out = append(out, in)
			continue
		}
		out = append(out, pieces...)
		if result := &in.operands[0]; tilings[result.value] == nil && p.isWhole(&result.view) && p.values[result.value].kind != outside {
			tilings[result.value] = p.tilingFor(in, u, tilings)
		}
	}
	p.instructions = out
}

// A tiling is bands that have each element of a value once, in rising order.
type tiling []band

// even reports whether the bands are few and of one length, so that maps over them can
// be one kernel.
func (t tiling) even() bool {
	const most = 8
	return len(t) > 0 && len(t) <= most && !slices.ContainsFunc(t, func(b band) bool { return b.length != t[0].length })
}

// tilings returns, for each value of the program's own, the tiling in which maps write
// parts of it, or nil.
func (p *program) tilings() []tiling {
	all := make([]tiling, len(p.values))
	for _, in := range p.instructions {
		if !in.isMap() {
			continue
		}
		if out := &in.operands[0]; p.values[out.value].kind != outside && !p.isWhole(&out.view) {
			b, _ := out.band(p.elements(&out.view)) // one that is not spoils the tiling
			all[out.value] = append(all[out.value], b)
		}
	}
	for v, t := range all {
		slices.SortFunc(t, func(a, b band) int { return cmp.Or(a.start-b.start, a.length-b.length, a.period-b.period) })
		t = slices.Compact(t)
		end := 0
		for _, b := range t {
			if b.start != end || b.length == 0 || b.period != t[0].period {
				end = -1
				break
			}
			end += b.length
		}
		if all[v] = t; len(t) < 2 || end != t[0].period {
			all[v] = nil
		}
	}
	return all
}

// tilingFor returns the tiling by which in is worth dividing, or nil.
func (p *program) tilingFor(in *instruction, u []usage, tilings []tiling) tiling {
	if !in.isMap() {
		return nil
	}
	for k := range in.operands {
		o := &in.operands[k]
		switch t := tilings[o.value]; {
		case t == nil || o.random || !p.isWhole(&o.view):
		case k == 0 && (t.even() || in.op == kernel.Fill):
			return t
		case t.even() && p.onlyMapsRead(u, o.value):
			return t
		}
	}
	return nil
}

func (p *program) onlyMapsRead(u []usage, value int) bool {
	return p.values[value].kind == temporary &&
		!slices.ContainsFunc(u[value].reads, func(i int) bool { return !p.instructions[i].isMap() })
}

// divide returns a map for each band of in's places, or nil if it cannot.
func (p *program) divide(in *instruction, t tiling) (pieces []*instruction) {
	for _, b := range t {
		piece, places := p.clone(in), b.view(in.places())
		var axes grid
		for k := range piece.operands {
			o, ok := &piece.operands[k], false
			if o.view, ok = o.at(&places); !ok || !axes.fit(&o.view) {
				return nil
			}
		}
		pieces = append(pieces, piece)
	}
	return pieces
}
