package exec

import (
	"math"
	"slices"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

// New returns an uninitialised dense tensor.
func (c *Context) New(dtype tensor.DType, order layout.Order, shape ...int) *tensor.Tensor {
	if dtype.Size() == 0 {
		kernel.Failf("%v is no element type", dtype)
	}
	return c.noteMade(c.Own(kernel.New(c.backend.Allocator(), dtype, order, shape...)))
}

// Like is New with x's shape and order.
func (c *Context) Like(x *tensor.Tensor, dtype tensor.DType) *tensor.Tensor {
	return c.New(dtype, kernel.Order(x), kernel.Shape(x)...)
}

// Map runs m, with its operands broadcast to m.Out, which it returns.
func (c *Context) Map(m kernel.Map) *tensor.Tensor {
	shape := kernel.Shape(m.Out)
	for _, x := range [...]**tensor.Tensor{&m.A, &m.B, &m.C} {
		if *x != nil && !slices.Equal(kernel.Shape(*x), shape) {
			*x = (*x).Expand(shape...)
		}
	}
	if m.Out.Len() > 0 {
		c.backend.Map(&m)
	}
	return m.Out
}

// Apply runs m into a new tensor of the operands' broadcast shape, laid out
// like the first of them that is dense and has that shape.
func (c *Context) Apply(m kernel.Map, dtype tensor.DType) *tensor.Tensor {
	operands := slices.DeleteFunc([]*tensor.Tensor{m.A, m.B, m.C}, func(x *tensor.Tensor) bool { return x == nil })
	shape := kernel.Shape(m.A)
	for _, x := range operands[1:] {
		if slices.Equal(shape, kernel.Shape(x)) {
			continue
		}
		both, ok := layout.Broadcast(shape, kernel.Shape(x))
		if !ok {
			kernel.Failf("shapes %v and %v do not broadcast", shape, x.Shape())
		}
		shape = both
	}
	order := layout.RowMajor
	for _, x := range slices.Backward(operands) {
		if slices.Equal(shape, kernel.Shape(x)) && (order == layout.RowMajor || kernel.Dense(x)) {
			order = kernel.Order(x)
		}
	}
	m.Out = c.New(dtype, order, shape...)
	return c.Map(m)
}

// Fill sets every element of x, and returns it.
func (c *Context) Fill(x *tensor.Tensor, value float64) *tensor.Tensor {
	whole := value == math.Trunc(value) && math.Abs(value) < 1<<63
	if dtype := x.DType(); !dtype.IsFloat() && !whole || dtype == tensor.Uint8 && (value < 0 || value > math.MaxUint8) {
		kernel.Failf("%v cannot hold %g", dtype, value)
	}
	return c.Map(kernel.Map{Op: kernel.Fill, Out: x, P: value})
}

// Copy broadcasts and converts src into dst, and returns dst.
func (c *Context) Copy(dst, src *tensor.Tensor) *tensor.Tensor {
	return c.Map(kernel.Map{Op: kernel.Copy, Out: dst, A: src})
}

// Arrange returns x dense in the given type and order: x itself if it is so,
// or is nil.
func (c *Context) Arrange(x *tensor.Tensor, dtype tensor.DType, order layout.Order) *tensor.Tensor {
	if x == nil || x.DType() == dtype && order.Matches(kernel.Shape(x), kernel.Strides(x)) {
		return x
	}
	return c.Copy(c.New(dtype, order, kernel.Shape(x)...), x)
}

// Contiguous is Arrange in row-major order.
func (c *Context) Contiguous(x *tensor.Tensor) *tensor.Tensor {
	if x == nil {
		return nil
	}
	return c.Arrange(x, x.DType(), layout.RowMajor)
}

// ChannelsLast is Arrange with axis 1 innermost.
func (c *Context) ChannelsLast(x *tensor.Tensor) *tensor.Tensor {
	return c.Arrange(x, x.DType(), layout.ChannelsLast(x.Rank()))
}

// Cast returns x in the given type: x itself if it has it, or is nil.
func (c *Context) Cast(x *tensor.Tensor, dtype tensor.DType) *tensor.Tensor {
	if x == nil || x.DType() == dtype {
		return x
	}
	return c.Copy(c.Like(x, dtype), x)
}

// Reshape returns a view of x, or of a copy if the strides allow none.
func (c *Context) Reshape(x *tensor.Tensor, shape ...int) *tensor.Tensor {
	shape, err := layout.Infer(shape, x.Len())
	if err != nil {
		kernel.Failf("%v", err)
	}
	var strides [layout.MaxRank]int
	if !layout.Reshape(strides[:len(shape)], shape, kernel.Shape(x), kernel.Strides(x)) {
		x = c.Contiguous(x)
	}
	return x.Reshape(shape...)
}

// Axes is a set of axes, a bit for each.
type Axes uint16

// All is every axis.
const All = ^Axes(0)

// Has reports whether the set holds an axis.
func (a Axes) Has(axis int) bool { return a>>axis&1 != 0 }

// Axis checks an axis of x, and returns it counted from the first.
func Axis(x *tensor.Tensor, axis int) int {
	if axis < -x.Rank() || axis >= x.Rank() {
		kernel.Failf("axis %d is out of range for rank %d", axis, x.Rank())
	}
	return (axis + x.Rank()) % x.Rank()
}

// AxesOf checks a list of x's axes. An empty list is All.
func AxesOf(x *tensor.Tensor, list []int) (axes Axes) {
	if len(list) == 0 {
		return All
	}
	for _, axis := range list {
		if axis = Axis(x, axis); axes.Has(axis) {
			kernel.Failf("axis %d is given twice", axis)
		}
		axes |= 1 << axis
	}
	return axes
}

// Kept returns shape with size 1 on the axes.
func (a Axes) Kept(shape []int) []int {
	kept := slices.Clone(shape)
	for i := range kept {
		if a.Has(i) {
			kept[i] = 1
		}
	}
	return kept
}

// Dropped returns shape without the axes.
func (a Axes) Dropped(shape []int) []int {
	rest := make([]int, 0, len(shape))
	for i, size := range shape {
		if !a.Has(i) {
			rest = append(rest, size)
		}
	}
	return rest
}

// Count returns how many elements of shape fold into one along the axes.
func (a Axes) Count(shape []int) int { return layout.Len((^a).Dropped(shape)) }

// Reduce folds x along the axes, which keep size 1. scale multiplies a sum.
func (c *Context) Reduce(op kernel.ReduceOp, x *tensor.Tensor, dtype tensor.DType, axes Axes, scale float64) *tensor.Tensor {
	out := c.New(dtype, layout.RowMajor, axes.Kept(kernel.Shape(x))...)
	switch {
	case x.Len() > 0:
		c.backend.Reduce(&kernel.Reduce{Op: op, Out: out, X: x, Scale: scale})
	case op == kernel.Sum:
		c.Fill(out, 0*scale) // the mean of nothing is NaN
	case axes.Count(kernel.Shape(x)) == 0:
		kernel.Failf("an empty axis has no extreme")
	}
	return out
}

// SumTo undoes broadcasting: it sums x down to shape, or returns x itself.
func (c *Context) SumTo(x *tensor.Tensor, shape []int) *tensor.Tensor {
	if slices.Equal(kernel.Shape(x), shape) {
		return x
	}
	lead := x.Rank() - len(shape)
	var axes Axes
	for i, size := range kernel.Shape(x) {
		if size != 1 && (i < lead || shape[i-lead] == 1) {
			axes |= 1 << i
		}
	}
	if axes != 0 {
		x = c.Reduce(kernel.Sum, x, kernel.Wide(x.DType()), axes, 1)
	}
	return x.Reshape(shape...)
}

// Float fails unless x, which the message calls name, has a float type.
func Float(name string, x *tensor.Tensor) {
	if !x.DType().IsFloat() {
		kernel.Failf("%s is %v, not a float type", name, x.DType())
	}
}

// Expect fails unless x is nil or has this type and shape.
func Expect(name string, x *tensor.Tensor, dtype tensor.DType, shape ...int) {
	switch {
	case x == nil:
	case !slices.Equal(kernel.Shape(x), shape):
		kernel.Failf("%s has shape %v, want %v", name, x.Shape(), slices.Clone(shape))
	case x.DType() != dtype:
		kernel.Failf("%s is %v, want %v", name, x.DType(), dtype)
	}
}

// Padding sorts PyTorch's list of widths by axis.
func Padding(x *tensor.Tensor, widths []int) (before, after []int) {
	if len(widths)%2 != 0 || len(widths) > 2*x.Rank() {
		kernel.Failf("the widths %v are not a pair for each of up to %d axes", widths, x.Rank())
	}
	before, after = make([]int, x.Rank()), make([]int, x.Rank())
	for i, pair := range slices.Collect(slices.Chunk(widths, 2)) {
		before[x.Rank()-1-i], after[x.Rank()-1-i] = pair[0], pair[1]
	}
	return before, after
}
