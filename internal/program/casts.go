package program

import (
	"slices"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// simplifyCasts removes the casts that mixed precision makes in vain: a second one of the
// same tensor, one that the next undoes, and one for a kernel that takes either type.
func simplifyCasts(p *program) {
	c := casts{p, p.usages(), slices.Repeat([]int{-1}, len(p.values)), map[cast]int{}}
	for i, in := range p.instructions {
		switch {
		case in.isMap() && in.op == kernel.Copy:
			c.skipRounding(i, in)
			c.share(i, in)
		case in.call != nil:
			switch k := in.call.args.(type) {
			case *kernel.RowNormGrad:
				c.unwiden(i, in.field(&k.DY))
			case *kernel.Map: // one that transposes
				if k.Op == kernel.Copy {
					c.share(i, in)
				}
			}
		}
	}
	p.dropNil()
	p.replaceValues(c.to)
}

type casts struct {
	*program
	usages []usage
	to     []int        // the value that stands in for each, or -1
	first  map[cast]int // the place of the cast that later ones may share
}

// A cast is known by its operand, and by its result's view of no particular value.
type cast struct{ from, to view }

func (in *instruction) widens() bool {
	return in.op == kernel.Copy && in.operands[0].dtype == tensor.Float32 && in.operands[1].dtype.Size() == 2
}

// source returns the cast that alone makes a value, if its operand is still the same at i.
func (c *casts) source(value, i int) *instruction {
	def, at := c.definition(c.usages, value)
	if def == nil || def.op != kernel.Copy || c.usages[def.operands[1].value].writtenIn(at, i) {
		return nil
	}
	return def
}

// skipRounding makes a cast to float32 read the float32 that its operand was narrowed from
// only to match a type.
func (c *casts) skipRounding(i int, in *instruction) {
	from := &in.operands[1]
	def := c.source(from.value, i)
	if c.fusion.Exact || !in.widens() || def == nil || !def.implicit || def.operands[1].dtype != tensor.Float32 || !c.isWhole(&from.view) {
		return
	}
	if wide := def.operands[1].view; wide.inOrder() {
		from.view = wide
		u := &c.usages[wide.value]
		u.reads = append(u.reads, max(i, u.last()))
	}
}

// unwiden makes call i read the half-precision tensor that an operand is a cast of.
func (c *casts) unwiden(i int, o *operand) {
	if def := c.source(o.value, i); def != nil && def.widens() && def.operands[1].inOrder() && def.operands[1].offset == 0 {
		o.value, o.dtype = def.operands[1].value, def.operands[1].dtype
	}
}

// share makes one cast or copy serve where it is made again for another call, as an
// input's is for several products, or a weight's at each step of a loop.
func (c *casts) share(i int, in *instruction) {
	out := &in.operands[0]
	forCall := func(i int) bool { return c.instructions[i] != nil && c.instructions[i].call != nil }
	if u := &c.usages[out.value]; c.values[out.value].kind != temporary || len(u.writes) != 1 || !c.covers(&out.view) || !slices.ContainsFunc(u.reads, forCall) {
		return
	}
	key := cast{in.operands[1].view, out.view}
	key.to.value = 0
	earlier, ok := c.first[key]
	if !ok || c.usages[key.from.value].writtenIn(earlier, i) {
		c.first[key] = i
		return
	}
	// The earlier result must not have to wait long, unless it is held until then anyway.
	shared := c.instructions[earlier].operands[0].value
	if u := &c.usages[shared]; u.last()+near < i {
		c.first[key] = i
	} else {
		u.reads = append(u.reads, max(u.last(), c.usages[out.value].last()))
		c.to[out.value], c.instructions[i] = shared, nil
	}
}
