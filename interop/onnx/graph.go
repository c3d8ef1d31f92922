package onnx

import (
	"strconv"

	"github.com/spoolml/spool/tensor"
)

// A graph is an ONNX graph. Its values are known by their names.
type graph struct {
	inputs, outputs []port
	weights         []weight
	literals        []literal
	nodes           []node

	sizes  []string         // the names of those that are left open
	shapes map[string][]int // of the inputs and the results of calls, in this pass
	uses   map[string]int
}

// A port is an input or an output.
type port struct {
	name  string
	dtype tensor.DType
	shape []int // of sizes, anySize, or firstNamedSize less a place in the graph's sizes
}

const (
	anySize        = -1
	firstNamedSize = -2
)

// A weight is a tensor of the model's.
type weight struct {
	name  string
	value *tensor.Tensor
}

// A literal is a scalar or a list from an operation's settings. Unlike a weight
// or an attribute, it may depend on the sizes that are left open.
type literal struct {
	name, origin string
	dtype        tensor.DType
	values       []float64
	scalar       bool
	reshape      bool // it is Reshape's target, in which one size can be left open
	bound        bool // it is one of Slice's, which clamps them
}

type node struct {
	op, origin      string
	inputs, outputs []string
	attrs           attrs
	order           int // of the call that it is for
}

// attrs maps names to values of type int, []int, float64 or string.
type attrs map[string]any

// unique returns base, with a number if it has been used.
func (g *graph) unique(base string) string {
	name := base
	for g.uses[name] > 0 {
		name = base + "_" + strconv.Itoa(g.uses[base])
		g.uses[base]++
	}
	g.uses[name]++
	return name
}

// A builder adds to a graph on behalf of one traced operation.
type builder struct {
	*graph
	origin string // describes the operation, for errors
	order  int
}

func (b builder) op(op string, inputs ...string) string { return b.with(op, nil, inputs...) }

func (b builder) with(op string, a attrs, inputs ...string) string {
	output := b.unique(op)
	b.nodes = append(b.nodes, node{op, b.origin, inputs, []string{output}, a, b.order})
	return output
}

// further gives the last node one more output.
func (b builder) further(base string) string {
	n, name := &b.nodes[len(b.nodes)-1], b.unique(base)
	n.outputs = append(n.outputs, name)
	return name
}

func (b builder) cast(x string, from, to tensor.DType) string {
	if from == to {
		return x
	}
	return b.with("Cast", attrs{"to": elementTypes[to]}, x)
}

func (b builder) literal(l literal) string {
	l.name, l.origin = b.unique("constant"), b.origin
	b.literals = append(b.literals, l)
	return l.name
}

func (b builder) scalar(dtype tensor.DType, v float64) string {
	return b.literal(literal{dtype: dtype, values: []float64{v}, scalar: true})
}

func (b builder) ints(values ...int) string { return b.literal(intList(values)) }

func (b builder) reshape(x string, shape ...int) string {
	l := intList(shape)
	l.reshape = true
	return b.with("Reshape", attrs{"allowzero": 1}, x, b.literal(l))
}

func intList(values []int) literal {
	const huge = 1 << 50 // beyond any size, and exact as a float
	l := literal{dtype: tensor.Int64, values: make([]float64, len(values))}
	for i, v := range values {
		l.values[i] = max(-huge, min(float64(v), huge))
	}
	return l
}
