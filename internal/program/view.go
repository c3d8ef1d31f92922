package program

import (
	"slices"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

// A view is a tensor without its memory.
//
// A flat view is only a function from the places 0, 1, … to elements. Its axes are as
// few as can be, so two flat views are equal just if they visit the same elements in
// the same order, whatever shapes they came from.
type view struct {
	value, offset int
	rank          uint8
	dtype         tensor.DType
	// random says that the elements are uniforms of the stream whose state is the value.
	random      bool
	dims, steps [layout.MaxRank]int
}

func viewOf(x *tensor.Tensor, value int) view {
	h := kernel.Handle(x)
	v := view{value: value, offset: h.Offset, rank: h.Rank, dtype: x.DType()}
	copy(v.dims[:], h.Shape())
	copy(v.steps[:], h.Strides())
	return v
}

func (v *view) shape() []int   { return v.dims[:v.rank] }
func (v *view) strides() []int { return v.steps[:v.rank] }
func (v *view) len() int       { return layout.Len(v.shape()) }
func (v *view) dense() bool    { return layout.Dense(v.shape(), v.strides()) }

// inOrder reports whether a flat view is of neighbouring elements, first to last.
func (v *view) inOrder() bool { return v.rank == 0 || v.rank == 1 && v.steps[0] == 1 }

// distinct returns the number of elements, without repeats.
func (v *view) distinct() int {
	n := 1
	for axis, size := range v.shape() {
		if v.steps[axis] != 0 {
			n *= size
		}
	}
	return n
}

// bytes returns how much memory a kernel moves for v.
func (v *view) bytes() int {
	if v.random {
		return 0
	}
	return v.distinct() * v.dtype.Size()
}

// emptied returns v with no axes.
func (v *view) emptied() view {
	return view{value: v.value, offset: v.offset, dtype: v.dtype, random: v.random}
}

// push gives a flat view a new innermost axis, and reports whether there was room.
func (v *view) push(size, step int) bool {
	switch last := int(v.rank) - 1; {
	case size == 1:
	case last >= 0 && v.steps[last] == size*step:
		v.dims[last] *= size
		v.steps[last] = step
	case v.rank == layout.MaxRank:
		return false
	default:
		v.dims[v.rank], v.steps[v.rank] = size, step
		v.rank++
	}
	return true
}

// flat returns v as it is visited with its axes in the given order.
func (v *view) flat(order layout.Order) view {
	f := v.emptied()
	for _, axis := range order[:v.rank] {
		f.push(v.dims[axis], v.steps[axis])
	}
	return f
}

// crosswise reports whether a flat view lies in memory along an outer axis, so that
// only a kernel that works in squares reads it well.
func (v *view) crosswise() bool {
	const short = 8
	last := int(v.rank) - 1
	across := slices.Index(v.strides(), 1)
	return last > 0 && v.steps[last] >= short && v.dims[last] >= short && across >= 0 && v.dims[across] >= short
}

// at returns the elements of the flat v at the places that the flat view which gives
// as its offsets. It fails if they are not evenly spaced along few enough axes.
func (v *view) at(which *view) (_ view, ok bool) {
	type axis struct{ size, step int }
	var (
		weights, reached [layout.MaxRank]int // of each of v's axes: its step in places, and its highest index so far
		room             [2 * layout.MaxRank]axis
	)
	axes, out := room[:0], v.emptied()
	layout.RowMajor.Strides(weights[:], v.shape())
	for k, size := range v.shape() {
		reached[k] = which.offset / weights[k] % size
		out.offset += reached[k] * v.steps[k]
	}
	for j, size := range slices.Backward(which.shape()) {
		stride := which.steps[j]
		if stride == 0 {
			axes = append(axes, axis{size, 0})
			continue
		}
		for size > 1 { // it may run on into v's outer axes
			k := slices.IndexFunc(weights[:v.rank], func(w int) bool { return w <= stride })
			if k < 0 || stride%weights[k] != 0 {
				return out, false
			}
			jump, count := stride/weights[k], size
			if (count-1)*jump >= v.dims[k] {
				count = v.dims[k] / jump
			}
			reached[k] += (count - 1) * jump
			if count < 2 || size%count != 0 || reached[k] >= v.dims[k] {
				return out, false
			}
			axes, size, stride = append(axes, axis{count, jump * v.steps[k]}), size/count, stride*count
		}
	}
	for _, a := range slices.Backward(axes) {
		if !out.push(a.size, a.step) {
			return out, false
		}
	}
	return out, true
}

// A band is the elements e of a value for which start ≤ e mod period < start + length:
// a slice of a dense tensor along one axis.
type band struct{ period, start, length int }

// band returns the band that the flat v visits in order, among total elements.
func (v *view) band(total int) (b band, ok bool) {
	switch {
	case v.random:
	case v.inOrder():
		b = band{total, v.offset, v.len()}
	case v.rank == 1 && v.dims[0]*v.steps[0] == total:
		b = band{v.steps[0], v.offset, 1}
	case v.rank == 2 && v.dims[0]*v.steps[0] == total && v.steps[1] == 1:
		b = band{v.steps[0], v.offset, v.dims[1]}
	}
	return b, b.length > 0 && b.start+b.length <= b.period
}

// view returns the flat view of b among total elements.
func (b band) view(total int) view {
	v := view{offset: b.start}
	v.push(total/b.period, b.period)
	v.push(b.length, 1)
	return v
}

// apart reports whether two views of one value surely share no element.
func (p *program) apart(a, b *view) bool {
	if a.random || b.random || a.dtype != b.dtype {
		return false
	}
	if a.offset > b.offset {
		a, b = b, a
	}
	if a.offset+layout.Span(a.shape(), a.strides()) <= b.offset {
		return true
	}
	first, ok := a.band(p.elements(a))
	second, too := b.band(p.elements(b))
	return ok && too && first.period == second.period && first.start+first.length <= second.start
}

// A grid is the axes that several flat views of one length have in common. It lists,
// in rising order, the places' steps along all but the innermost.
type grid struct {
	cuts [layout.MaxRank - 1]int
	n    int
}

// cut makes an axis begin at a step among total places, and reports whether one can.
func (g *grid) cut(step, total int) bool {
	i, found := slices.BinarySearch(g.cuts[:g.n], step)
	switch {
	case found || step == 1 || step == total:
		return true
	case g.n == len(g.cuts) || i > 0 && step%g.cuts[i-1] != 0 || i < g.n && g.cuts[i]%step != 0:
		return false
	}
	copy(g.cuts[i+1:], g.cuts[i:g.n])
	g.cuts[i], g.n = step, g.n+1
	return true
}

// fit cuts g wherever v has an axis.
func (g *grid) fit(v *view) bool {
	step, total := 1, v.len()
	for _, size := range slices.Backward(v.shape()) {
		if step *= size; !g.cut(step, total) {
			return false
		}
	}
	return true
}

// shaped returns the flat v, which g fits, with g's axes. It has at least one.
func (g *grid) shaped(v *view) view {
	out := v.emptied()
	out.rank = uint8(g.n + 1)
	if v.rank == 0 {
		out.dims[0], out.steps[0] = 1, 1
		return out
	}
	k, below, within := int(v.rank)-1, 1, 1
	for i := 0; i <= g.n; i++ {
		end := v.len()
		if i < g.n {
			end = g.cuts[i]
		}
		axis := g.n - i
		out.dims[axis], out.steps[axis] = end/below, within*v.steps[k]
		if within, below = within*out.dims[axis], end; within == v.dims[k] {
			k, within = k-1, 1
		}
	}
	return out
}
