package program

import "slices"

// rename undoes writes in place. Where a value of the program's own, or one band of it,
// is overwritten, what it held until then becomes a temporary of its own. So does a
// temporary's band that is only ever used as a band. Most values then have one writer.
func rename(p *program) {
	r := renamer{program: p, tilings: p.tilings(), versions: map[part]*version{}, lastOther: make([]int, len(p.values))}
	for i, in := range p.instructions {
		for _, written := range [...]bool{false, true} { // an instruction reads the old versions
			for k := range in.operands {
				if o := &in.operands[k]; o.writes() == written && p.values[o.value].kind != outside {
					r.visit(i+1, in, o)
				}
			}
		}
	}
	for v, t := range r.tilings {
		for _, b := range t {
			if p.values[v].kind == temporary {
				r.retire(part{v, b})
			}
		}
	}
}

// A part is one band of a value, or all of it if the band is zero.
type part struct {
	value int
	band  band
}

// A version is the uses of a part from one overwriting of it to the next.
type version struct {
	since int
	uses  []*operand
}

type renamer struct {
	*program
	tilings   []tiling
	versions  map[part]*version
	lastOther []int // when a tiled value was last used otherwise than by a map over a band
}

func (r *renamer) visit(now int, in *instruction, o *operand) {
	at, overwrites := part{value: o.value}, !o.reads()
	if t := r.tilings[o.value]; t == nil {
		overwrites = overwrites && (r.covers(&o.view) || in.isFold() && o.distinct() == r.elements(&o.view))
	} else {
		at.band, _ = o.band(r.elements(&o.view))
		i, _ := slices.BinarySearchFunc(t, at.band.start, func(b band, start int) int { return b.start - start })
		if !in.isMap() || i == len(t) || t[i] != at.band {
			r.lastOther[o.value] = now
			return
		}
	}
	if overwrites {
		r.retire(at)
		r.versions[at] = &version{since: now}
	}
	if v := r.versions[at]; v != nil {
		v.uses = append(v.uses, o)
	}
}

// retire moves a part's present version to a new temporary, if all its uses are known.
func (r *renamer) retire(at part) {
	v := r.versions[at]
	switch {
	case v == nil || r.lastOther[at.value] >= v.since:
	case at.band == band{}:
		r.values = append(r.values, value{size: r.values[at.value].size})
		for _, o := range v.uses {
			o.value = len(r.values) - 1
		}
	default:
		fresh := r.newTemporary(v.uses[0].dtype, v.uses[0].len())
		for _, o := range v.uses {
			o.view = fresh
		}
	}
}
