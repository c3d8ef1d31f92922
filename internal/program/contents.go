package program

import (
	"slices"

	"github.com/spoolml/spool/internal/kernel"
)

// The contents of a group are loops that one kernel can do. Adding to a copy leaves
// the original as it was, until the original is added to.
type contents struct {
	members []*instruction
	touches []touch
	places  int
	axes    grid
	frame   kernel.Frame

	folds, loads, layouts int
	alone                 bool // its one member can have no other
}

// A touch is a different way in which the members use a value. Its view may be a member's own,
// so a pass that changes operands must group the loops again before it reads touches.
type touch struct {
	*view
	writes bool
	late   bool // it is a fold's result that exists only once the kernel has ended
}

// maxFolds keeps a kernel's running totals in a GPU's registers.
const maxFolds = 8

// widen returns one of a loop's views over the group's places. A loop over the rows
// of a group that folds them is repeated along each.
func (c *contents) widen(v *view) (_ *view, ok bool) {
	repeats := c.places / v.len()
	if repeats == 1 {
		return v, true
	}
	wide := *v
	return &wide, wide.push(repeats, 0)
}

// add reports whether in can be one of the members, and if so makes it one. After a
// refusal c is spoilt.
func (c *contents) add(p *program, in *instruction) bool {
	if len(c.members) == 0 {
		c.places = in.places()
	}
	perRow := in.isMap() && c.frame.Resident && in.places()*c.frame.Columns == c.places
	if in.places() != c.places && !perRow || len(c.members) == kernel.MaxFusedWork {
		return false
	}
	late := false
	if in.isFold() {
		var ok bool
		if late, ok = c.addFold(p.fusion, in); !ok {
			return false
		}
	}
	for k := range slices.Backward(in.operands) { // the result last
		v, ok := c.widen(&in.operands[k].view)
		if !ok || !c.touch(p, touch{v, k == 0, late && k == 0}) {
			return false
		}
	}
	c.members = append(c.members, in)
	return (!c.alone || len(c.members) == 1) && c.loads <= kernel.MaxFusedLoads && c.layouts <= kernel.MaxFusedLayouts
}

func (c *contents) addFold(f kernel.Fusion, in *instruction) (late, ok bool) {
	c.folds++
	if !c.axes.cut(in.spacing, c.places) || !c.axes.cut(in.spacing*in.length, c.places) {
		return false, false
	}
	if f.Folds == kernel.OneFold {
		// The order of its sum follows the operand's layout, which a fused kernel takes to be dense.
		c.alone = c.alone || !in.operands[1].inOrder()
		return true, c.folds == 1
	}
	reach := f.ReachOf(c.places, in.length, in.spacing)
	c.frame, ok = c.frame.With(reach, in.length, in.spacing)
	return reach != kernel.AlongRow, ok && c.folds <= maxFolds
}

// touch notes t, unless a place of the kernel would then depend on another.
func (c *contents) touch(p *program, t touch) bool {
	seen, known, layout := false, false, false
	for i := range c.touches {
		other := &c.touches[i]
		layout = layout || other.rank == t.rank && other.dims == t.dims && other.steps == t.steps
		if other.value != t.value {
			continue
		}
		same := *other.view == *t.view
		if (t.writes || other.writes) && (!same || t.late || other.late) && !p.apart(t.view, other.view) {
			return false
		}
		seen, known = seen || same, known || same && (other.writes || !t.writes)
	}
	if !seen && !t.writes {
		c.loads++
	}
	if !layout {
		c.layouts++
	}
	if !known {
		c.touches = append(c.touches, t)
	}
	return layout || c.axes.fit(t.view)
}

// with returns the contents of c and other together, if one kernel can do them.
func (c contents) with(p *program, other contents) (_ contents, ok bool) {
	if other.places > c.places || other.places == c.places && len(other.members) > len(c.members) {
		c, other = other, c
	}
	for _, in := range other.members {
		if !c.add(p, in) {
			return c, false
		}
	}
	return c, true
}

// reads reports whether a member uses v already.
func (c *contents) reads(v *view) bool {
	v, _ = c.widen(v)
	return slices.ContainsFunc(c.touches, func(t touch) bool { return *t.view == *v })
}
