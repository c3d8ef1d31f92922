package autograd

import (
	"slices"

	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

// Index returns x[indices…], as in NumPy and PyTorch. Each index stands for the next axes of x:
//
//   - an int64 tensor names places on one axis, and negative ones count from its end;
//   - a bool mask covers as many axes as it has, and names the places where it is true;
//   - nil keeps one axis whole, as a colon does.
//
// The places broadcast to one shape. That replaces the indexed axes if they are neighbours,
// and otherwise comes first. With a mask, a step cannot be replayed: see [Tape.NonZero].
func (t *Tape) Index(x *tensor.Tensor, indices ...*tensor.Tensor) *tensor.Tensor {
	return t.derive("Index", x, func() *tensor.Tensor {
		s := t.subscript(x, indices)
		picked := t.IndexSelect(s.rows, 0, s.places)
		return t.Permute(t.Reshape(picked, s.shape...), s.order...)
	}, present(indices)...)
}

// IndexPut returns a copy of x after x[indices…] = values, which have x's type and broadcast
// to the shape that Index would give. A place that is named twice gets the last of its values.
func (t *Tape) IndexPut(x, values *tensor.Tensor, indices ...*tensor.Tensor) *tensor.Tensor {
	return t.derive("IndexPut", x, func() *tensor.Tensor {
		x, values := t.matched(x, values)
		s := t.subscript(x, indices)
		values, n := s.spread(t, values), s.rows.Dim(0)
		// Each row comes from itself, or from among the values that are joined after the rows.
		places, from := s.places, t.count(s.places.Len())
		if !s.distinct {
			places, from = t.Sort(places, 0)
		}
		moves := t.Sub(t.Shift(from, float64(n)), places)
		if !s.distinct && places.Len() > 0 {
			moves = t.Mul(moves, t.NotEqual(places, t.Pad(places, -1, -1, 1)))
		}
		return s.restore(t, t.IndexSelect(t.Concat(0, s.rows, values), 0, t.ScatterAdd(t.count(n), 0, places, moves)))
	}, append(present(indices), values)...)
}

// IndexPutAdd is IndexPut with the values added to x's elements, all of them where a place
// is named twice.
func (t *Tape) IndexPutAdd(x, values *tensor.Tensor, indices ...*tensor.Tensor) *tensor.Tensor {
	return t.derive("IndexPutAdd", x, func() *tensor.Tensor {
		x, values := t.matched(x, values)
		s := t.subscript(x, indices)
		return s.restore(t, t.IndexAdd(s.rows, 0, s.places, s.spread(t, values)))
	}, append(present(indices), values)...)
}

// IndexAdd returns a copy of x with the slices of src along an axis added to those that the
// int64 vector index names. It is the adjoint of IndexSelect.
func (t *Tape) IndexAdd(x *tensor.Tensor, axis int, index, src *tensor.Tensor) *tensor.Tensor {
	return t.derive("IndexAdd", x, func() *tensor.Tensor {
		x, src := t.matched(x, src)
		axis, shape := exec.Axis(x, axis), x.Shape()
		exec.Expect("the index", index, tensor.Int64, index.Len())
		shape[axis] = index.Len()
		exec.Expect("src", src, x.DType(), shape...)
		work := max(x.DType(), tensor.Int64)
		if work.IsFloat() {
			work = kernel.Wide(work)
		}
		index := t.Expand(t.along(index, axis, x.Rank()), shape...)
		return t.as(t.ScatterAdd(t.as(x, work), axis, index, t.as(src, work)), x.DType())
	}, index, src)
}

func present(xs []*tensor.Tensor) []*tensor.Tensor {
	return slices.DeleteFunc(slices.Clone(xs), func(x *tensor.Tensor) bool { return x == nil })
}

// count returns the int64 vector 0, 1, …, n−1.
func (t *Tape) count(n int) *tensor.Tensor { return t.Arange(tensor.Int64, 0, float64(n), 1) }

// A subscript is x[indices…] as a choice of rows.
type subscript struct {
	rows     *tensor.Tensor // x with the indexed axes merged into a first one
	places   *tensor.Tensor // a vector of rows
	distinct bool           // no place can be named twice

	axes, sizes  []int // x's axes and their sizes, the indexed ones first
	shape, order []int // the chosen rows' shape, and the permutation that makes the result of it
}

func (t *Tape) subscript(x *tensor.Tensor, indices []*tensor.Tensor) subscript {
	s := subscript{places: t.Zeros(tensor.Int64), distinct: true}
	axis, rows := 0, 1
	before, end, together := -1, 0, true // where the indexed axes start and end
	// Choosing the rows checks a place's range, unless a sum over several axes or an empty x hides it.
	hidden := len(present(indices)) > 1 || x.Len() == 0
	for i, index := range indices {
		span := 1
		if index != nil && index.DType() == tensor.Bool {
			span = index.Rank()
		}
		if axis += span; axis > x.Rank() {
			kernel.Failf("the indices cover more than %d axes", x.Rank())
		}
		if index == nil {
			continue
		}
		if before < 0 {
			before, end = axis-span, axis-span
		}
		together, end = together && end == axis-span, axis
		covered := x.Shape()[axis-span : axis]
		size := layout.Len(covered)
		switch index.DType() {
		case tensor.Bool:
			exec.Expect("the mask", index, tensor.Bool, covered...)
			index = t.truePlaces(index)
		case tensor.Int64:
			index, s.distinct = t.fromFront(index, size), s.distinct && index.Len() == 1
			if hidden {
				index = t.checked(index, size)
			}
		default:
			kernel.Failf("index %d is %v, want int64 or bool", i, index.DType())
		}
		if len(s.axes) > 0 || s.places.Rank() > 0 {
			index = t.Add(t.Scale(s.places, float64(size)), index)
		}
		s.places, rows = index, rows*size
		for a := axis - span; a < axis; a++ {
			s.axes = append(s.axes, a)
		}
	}
	indexed := len(s.axes)
	if before < 0 || !together {
		before = 0
	}
	for a := range x.Rank() {
		if !slices.Contains(s.axes, a) {
			s.axes = append(s.axes, a)
		}
	}
	x = t.Permute(x, s.axes...)
	s.sizes = x.Shape()
	s.rows = t.Reshape(x, slices.Concat([]int{rows}, s.sizes[indexed:])...)
	s.shape = slices.Concat(s.places.Shape(), s.sizes[indexed:])
	all, rank := inOrder(len(s.shape)), s.places.Rank()
	s.order = slices.Concat(all[rank:rank+before], all[:rank], all[rank+before:])
	s.places = t.Reshape(s.places, -1)
	return s
}

// fromFront returns places among n with the negative ones counted from the end.
func (t *Tape) fromFront(index *tensor.Tensor, n int) *tensor.Tensor {
	o := t.exec.Begin("FromEnd", index)
	o.CheckSubscripts(index, n) // the host cannot see what a GPU makes of them
	places := o.End(o.Apply(kernel.Map{Op: kernel.FromEnd, A: index, P: float64(n)}, tensor.Int64))
	return t.record(call("FromEnd", float64(n)), places, constant(index))
}

// checked returns places, and fails unless they are among n. A look-up does that on any device.
func (t *Tape) checked(places *tensor.Tensor, n int) *tensor.Tensor {
	if t.exec.SeesIndices() && t.trace == nil { // fromFront has done it, which no exported model would
		return places
	}
	return t.Reshape(t.Gather(t.count(n), 0, t.Reshape(places, -1)), places.Shape()...)
}

// spread returns values as one row for each place.
func (s *subscript) spread(t *Tape, values *tensor.Tensor) *tensor.Tensor {
	exec.Expect("the tensor of values", values, s.rows.DType(), kernel.Shape(values)...)
	shape := make([]int, len(s.shape))
	for i, axis := range s.order {
		shape[i] = s.shape[axis]
	}
	for values.Rank() > len(shape) && values.Dim(0) == 1 {
		values = t.Squeeze(values, 0)
	}
	broadcasts("the tensor of values", values, shape)
	values = t.Permute(t.Expand(values, shape...), inverted(s.order)...)
	return t.Reshape(values, slices.Concat([]int{s.places.Len()}, s.rows.Shape()[1:])...)
}

// restore gives rows the shape of x.
func (s *subscript) restore(t *Tape, rows *tensor.Tensor) *tensor.Tensor {
	return t.Permute(t.Reshape(rows, s.sizes...), inverted(s.axes)...)
}

// inOrder returns the permutation that moves none of n axes.
func inOrder(n int) []int {
	axes := make([]int, n)
	for i := range axes {
		axes[i] = i
	}
	return axes
}

// inverted returns the permutation that undoes axes.
func inverted(axes []int) []int {
	inverse := make([]int, len(axes))
	for i, axis := range axes {
		inverse[axis] = i
	}
	return inverse
}

// toEnd returns a view of x in which the given axes come last, in that order.
func (t *Tape) toEnd(x *tensor.Tensor, axes ...int) *tensor.Tensor {
	order := slices.DeleteFunc(inOrder(x.Rank()), exec.AxesOf(x, axes).Has)
	return t.Permute(x, append(order, axes...)...)
}

// Diagonal returns the elements of x whose place on axis b is offset more than on axis a.
// They make a last axis, in place of those two.
func (t *Tape) Diagonal(x *tensor.Tensor, offset, a, b int) *tensor.Tensor {
	return t.derive("Diagonal", x, func() *tensor.Tensor {
		rows, columns := x.Dim(a), x.Dim(b)
		offset := min(max(offset, -rows), columns)
		i, j := max(-offset, 0), max(offset, 0)
		start, step := i*columns+j, columns+1
		return t.Slice(t.Flatten(t.toEnd(x, a, b), -2), -1, start, start+min(rows-i, columns-j)*step, step)
	})
}

// DiagEmbed turns the last axis of x into a diagonal, numbered as for Tril, of square
// matrices that are 0 elsewhere.
func (t *Tape) DiagEmbed(x *tensor.Tensor, offset int) *tensor.Tensor {
	return t.derive("DiagEmbed", x, func() *tensor.Tensor {
		byColumn := t.Pad(x, 0, max(offset, 0), max(-offset, 0))
		n := byColumn.Dim(-1)
		return t.Where(t.Equal(t.grid(n, n, offset)), t.Unsqueeze(byColumn, -2), t.Zeros(x.DType()))
	})
}
