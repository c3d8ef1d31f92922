package interp

import (
	"maps"
	"slices"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/interop/onnx/internal/proto"
	"github.com/spoolml/spool/tensor"
)

// An operator returns its first output. It passes any others to [call.outputs].
type operator func(c *call) *tensor.Tensor

var operators = func() map[string]operator {
	all := map[string]operator{}
	for _, family := range []map[string]operator{
		arithmetic, activations, shaping, indexing, reductions, products, windows, norms, sampling, recurrent, random,
		regions, quantized, spectra, tabular,
	} {
		maps.Copy(all, family)
	}
	return all
}()

// Operators lists those that can be run.
func Operators() []string {
	names := slices.AppendSeq(slices.AppendSeq([]string{"Constant"}, maps.Keys(operators)), maps.Keys(flows))
	names = slices.AppendSeq(names, maps.Keys(sequences))
	slices.Sort(names)
	return names
}

// A call is one run of a node.
type call struct {
	*autograd.Tape
	*node
	frame *frame
	args  []value
	rest  []*tensor.Tensor
}

func (c *call) has(i int) bool { return i < len(c.args) && c.args[i].x != nil }

// peek returns an input wherever it is, for its shape or to be read into Go.
func (c *call) peek(i int) *tensor.Tensor {
	if !c.has(i) {
		kernel.Failf("input %d is missing", i)
	}
	return c.args[i].x
}

// in returns an input as an operand.
func (c *call) in(i int) *tensor.Tensor {
	c.peek(i)
	return onTape(c.Tape, c.args[i])
}

// optional is in, or nil for an input that was left out.
func (c *call) optional(i int) *tensor.Tensor {
	if !c.has(i) {
		return nil
	}
	return c.in(i)
}

func (c *call) all() []*tensor.Tensor { return mapped(upTo(len(c.args)), c.in) }

// wants reports whether anything reads an output.
func (c *call) wants(i int) bool {
	return i < len(c.node.outputs) && !slices.Contains(c.dying, c.node.outputs[i])
}

func (c *call) outputs(ys ...*tensor.Tensor) *tensor.Tensor {
	c.rest = ys[1:]
	return ys[0]
}

// list returns a setting that is input i, or in older operator sets an attribute. It is nil if neither is there.
func (c *call) list(i int, name string) []int {
	if c.has(i) {
		return tensor.ToSlice[int](c.peek(i))
	}
	return slices.Clone(c.attrs[name].Ints)
}

// number is list for one number.
func (c *call) number(i int, name string, otherwise float64) float64 {
	if c.has(i) {
		return tensor.Item[float64](c.peek(i))
	}
	return c.float(name, otherwise)
}

// isNumber reports whether an input is one known number.
func (c *call) isNumber(i int) bool { return c.has(i) && c.args[i].known && c.peek(i).Len() == 1 }

func first[T any](list []T, otherwise T) T {
	if len(list) == 0 {
		return otherwise
	}
	return list[0]
}

func either[T any](cond bool, yes, no T) T {
	if cond {
		return yes
	}
	return no
}

func (n *node) int(name string, otherwise int) int { return first(n.attrs[name].Ints, otherwise) }
func (n *node) is(name string) bool                { return n.int(name, 0) != 0 }
func (n *node) text(name, otherwise string) string { return first(n.attrs[name].Strings, otherwise) }

func (n *node) float(name string, otherwise float64) float64 {
	return first(n.attrs[name].Floats, otherwise)
}

// ints returns an attribute that has count values.
func (n *node) ints(name string, count, otherwise int) []int {
	list := n.attrs[name].Ints
	if len(list) == 0 {
		return slices.Repeat([]int{otherwise}, max(count, 0))
	}
	if len(list) != count {
		kernel.Failf("the attribute %s is %v, but needs %d values", name, list, count)
	}
	return slices.Clone(list)
}

// dtype returns the type that an attribute names.
func (n *node) dtype(name string, otherwise tensor.DType) tensor.DType {
	if t := proto.Type(n.int(name, 0)); t != 0 {
		return t.DType()
	}
	return otherwise
}

// choice returns what a table has for a text attribute.
func choice[T any](c *call, name, otherwise string, table map[string]T) T {
	v, ok := table[c.text(name, otherwise)]
	if !ok {
		proto.Unsupported("%s %q", name, c.text(name, otherwise))
	}
	return v
}

// axis returns the attribute of that name, counted from the front of the first input.
func (c *call) axis(otherwise int) int { return within(c.int("axis", otherwise), c.peek(0).Rank()) }

func within(axis, rank int) int {
	if axis < -rank || axis >= rank {
		kernel.Failf("axis %d is out of range for %d axes", axis, rank)
	}
	return (axis + rank) % rank
}

// axes counts a list from the front. An empty one stands for all.
func axes(list []int, rank int) []int {
	if len(list) == 0 {
		return upTo(rank)
	}
	return mapped(list, func(axis int) int { return within(axis, rank) })
}

func upTo(n int) []int {
	list := make([]int, n)
	for i := range list {
		list[i] = i
	}
	return list
}

func product(sizes []int) int {
	n := 1
	for _, size := range sizes {
		n *= size
	}
	return n
}

func (c *call) as(x *tensor.Tensor, dtype tensor.DType) *tensor.Tensor {
	if x.DType() == dtype {
		return x
	}
	return c.Cast(x, dtype)
}

// like gives y the type of the first input.
func (c *call) like(y *tensor.Tensor) *tensor.Tensor { return c.as(y, c.peek(0).DType()) }

// floating holds integers in float64, for an operation that takes floats only.
func (c *call) floating(x *tensor.Tensor) *tensor.Tensor {
	if x.DType().IsFloat() {
		return x
	}
	return c.Cast(x, tensor.Float64)
}

// restored undoes floating, and otherwise leaves y in the tape's precision.
func (c *call) restored(y *tensor.Tensor) *tensor.Tensor {
	if c.peek(0).DType().IsFloat() {
		return y
	}
	return c.like(y)
}

// along shapes a vector to lie on one of so many axes.
func (c *call) along(v *tensor.Tensor, axis, rank int) *tensor.Tensor {
	shape := slices.Repeat([]int{1}, rank)
	shape[axis] = v.Len()
	return c.Reshape(v, shape...)
}

func (c *call) count(n int) *tensor.Tensor { return c.Arange(tensor.Int64, 0, float64(n), 1) }

func (c *call) scalar(like *tensor.Tensor, v float64) *tensor.Tensor { return c.Full(like.DType(), v) }
