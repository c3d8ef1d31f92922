package program

import "slices"

// rename undoes writes in place. Where a value of the program's own, or one band of it,
// is overwritten, what it held until then becomes a temporary of its own. So does a
// temporary's band that is only ever used as a band. Most values then have one writer.
func rename(p *program) {
	r := renamer{program: p, tilings: p.tilings(), parts: make([][]version, len(p.values)), lastOther: make([]int, len(p.values))}
	var versions slab[version]
	for v, t := range r.tilings {
		r.parts[v] = versions.take(max(len(t), 1))
	}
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
		for part := range t {
			if p.values[v].kind == temporary {
				r.retire(v, part)
			}
		}
	}
}

// A version is the uses of a part of a value from one overwriting of it to the next.
type version struct {
	since int // 0 before the first
	uses  []*operand
}

type renamer struct {
	*program
	tilings   []tiling
	parts     [][]version // of each value: one for each band of its tiling, or else one for all of it
	lastOther []int       // when a tiled value was last used otherwise than by a map over a band
	uses      slab[*operand]
}

func (r *renamer) visit(now int, in *instruction, o *operand) {
	part, overwrites := 0, !o.reads()
	if t := r.tilings[o.value]; t == nil {
		overwrites = overwrites && (r.covers(&o.view) || in.isFold() && o.distinct() == r.elements(&o.view))
	} else {
		used, _ := o.band(r.elements(&o.view))
		part, _ = slices.BinarySearchFunc(t, used.start, func(b band, start int) int { return b.start - start })
		if !in.isMap() || part == len(t) || t[part] != used {
			r.lastOther[o.value] = now
			return
		}
	}
	v := &r.parts[o.value][part]
	if overwrites {
		r.retire(o.value, part)
		*v = version{now, r.uses.take(usualUses)[:0]}
	}
	if v.since > 0 {
		v.uses = append(v.uses, o)
	}
}

// retire moves a part's present version to a new temporary, if all its uses are known.
func (r *renamer) retire(of, part int) {
	switch v := &r.parts[of][part]; {
	case r.lastOther[of] >= v.since:
	case r.tilings[of] == nil:
		r.values = append(r.values, value{size: r.values[of].size})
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
