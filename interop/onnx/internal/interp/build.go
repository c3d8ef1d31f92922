// Package interp runs an ONNX graph as calls of a tape.
//
// Building resolves every name to a slot, and puts the nodes that the outputs need in
// order. Running walks them. The operators are rows of tables, with a file for each family.
package interp

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/interop/onnx/internal/proto"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

const (
	newestOpset = 26
	maxNodes    = 1 << 18
)

// A Program is a model that is ready to run. Running does not change it.
type Program struct {
	// State has the parameters, buffers and BatchNorm layers, and any generator, by name.
	State           map[string]any
	Inputs, Outputs []proto.Port

	main      *graph
	slots     []*slot
	opset     int
	producer  string
	generator *ops.Generator
}

// A slot is a value of any of the model's graphs. A nil one is an input that was left out.
type slot struct {
	index    int
	name     string
	declared proto.Type // by the file, for an input or a stored tensor
	maker    *node
	sources  []*slot // that an If, a Loop or a Scan passes on as this one
	// A tensor from the file ends as a constant or as a param.
	constant *tensor.Tensor
	param    *autograd.Param
	weight   bool // it is an initializer that could learn
	used     bool // by a node, or as an output
	reached  bool // by the gradient of an output
	// A convolution's filter and a product's right factor are quickest with their inputs innermost.
	filter, factor bool
}

type graph struct {
	inputs, outputs []*slot
	nodes           []*node
	captured        []*slot      // from the graphs around it
	ports           []proto.Port // of the outputs
}

type node struct {
	op, label       string
	attrs           map[string]proto.Attribute
	inputs, outputs []*slot
	run             operator
	bodies          map[string]*graph
	value           *tensor.Tensor // the attribute of that name
	dying           []*slot        // that no later node of its graph reads
	phrase          *phrase        // that it stands for
	forest          *forest        // that its attributes list
	memo            atomic.Pointer[memo]
}

type builder struct {
	*Program
	file            *proto.Model
	folder          *proto.Folder
	missing         map[string]bool
	charged         map[any]bool
	unpackings      map[unpacking]*slot
	nodes, repeated int
}

// Build makes a program of a file. It fails by [kernel.Fail].
func Build(file *proto.Model, folder *proto.Folder) *Program {
	b := &builder{
		Program: &Program{State: map[string]any{}, opset: file.Opset, producer: file.Producer},
		file:    file, folder: folder, missing: map[string]bool{}, charged: map[any]bool{}, unpackings: map[unpacking]*slot{},
	}
	if file.Opset > newestOpset {
		b.missing["operator set "+strconv.Itoa(file.Opset)] = true
	}
	if len(file.Graph.Outputs) == 0 {
		kernel.Failf("the graph has no outputs")
	}
	b.main, b.Inputs = b.graph(file.Graph, nil)
	b.Outputs = file.Graph.Outputs
	for _, p := range slices.Concat(b.Inputs, b.Outputs) {
		if p.Kind != "" {
			b.missing[p.Kind+" inputs or outputs"] = true
		} else if p.Type != 0 {
			b.needType(p.Type)
		}
	}
	if len(b.missing) > 0 {
		proto.Unsupported("the model needs %s", strings.Join(slices.Sorted(maps.Keys(b.missing)), ", "))
	}
	reach(b.main.outputs...)
	for _, s := range b.slots {
		b.place(s)
	}
	return b.Program
}

func (b *builder) needType(t proto.Type) bool {
	if t.DType() == 0 {
		b.missing["the type "+t.String()] = true
	}
	return t.DType() != 0
}

func (b *builder) slot(name string) *slot {
	b.slots = append(b.slots, &slot{index: len(b.slots), name: name})
	return b.slots[len(b.slots)-1]
}

// node adds a node to the scope's graph, after those that it needs.
func (sc *scope) node(from *proto.Node) []*slot {
	n := &node{op: from.Op, label: strings.TrimSpace(from.Name + " (" + from.Op + ")"), attrs: sc.attributes(from), run: operators[from.Op]}
	if body := sc.file.Functions[n.op]; body != nil {
		return sc.inline(body, from, n.attrs)
	}
	if n.op == "Constant" && len(from.Outputs) == 1 {
		s := sc.slot(from.Outputs[0])
		if s.constant = sc.constant(n); n.attrs["value"].Tensor != nil {
			s.declared = n.attrs["value"].Tensor.Type
		}
		return []*slot{s}
	}
	inputs := from.Inputs
	if layer := sc.batchNorm(from, n); layer != nil {
		inputs, n.run = inputs[:1], func(c *call) *tensor.Tensor { return layer.Forward(c.Tape, c.in(0)) }
	}
	n.inputs = mapped(inputs, sc.resolve)
	if s := sc.unpack(n); s != nil {
		return []*slot{s}
	}
	for i, in := range n.inputs {
		if in == nil {
			continue
		}
		if in.used = true; i == 1 {
			in.filter = in.filter || strings.HasPrefix(n.op, "Conv")
			in.factor = in.factor || strings.HasPrefix(n.op, "MatMul") || n.op == "Gemm" && !n.is("transB")
		}
	}
	sc.require(n)
	if n.forest != nil {
		sc.charge(from, 32*n.forest.size) // a fork or a vote takes about as much as so many elements
	}
	for _, name := range from.Outputs {
		s := sc.slot(name)
		s.maker = n
		n.outputs = append(n.outputs, s)
	}
	n.linkBodies()
	sc.graph.nodes = append(sc.graph.nodes, n)
	return n.outputs
}

// require builds what a node's attributes hold, and notes what the node needs that we lack.
func (sc *scope) require(n *node) {
	if n.run == nil && flows[n.op] == nil && sequences[n.op] == nil {
		sc.missing[n.op] = true
	}
	if n.op == "Scan" && sc.opset < 9 {
		sc.missing["Scan from before operator set 9"] = true
	}
	if isRandom(n.op) && sc.generator == nil && (n.op != "Dropout" || len(n.inputs) > 2) {
		sc.generator = ops.NewGenerator(rand.Uint64())
		sc.keep("generator", sc.generator)
	}
	for _, name := range slices.Sorted(maps.Keys(n.attrs)) {
		switch a := n.attrs[name]; {
		case a.Graph != nil:
			if n.bodies == nil {
				n.bodies = map[string]*graph{}
			}
			n.bodies[name], _ = sc.builder.graph(a.Graph, sc)
		case a.Tensor != nil && name != "value" && n.run != nil:
			sc.missing[n.op+" with "+name] = true
		case len(a.Strings) > 0 && strings.HasSuffix(name, "_strings") && n.op != ml+"ZipMap":
			sc.missing["the type string"] = true
		case a.Tensor != nil:
			n.value = sc.load(a.Tensor)
		case (name == "to" || name == "dtype" || name == "output_dtype") && len(a.Ints) == 1 && a.Ints[0] != 0:
			sc.needType(proto.Type(a.Ints[0]))
		case name == "broadcast" && n.op != "Gemm":
			sc.missing[n.op+" from before operator set 7"] = true
		}
	}
	switch {
	case len(sc.missing) > 0:
	case n.op == ml+"TreeEnsembleRegressor":
		n.forest = newForest(n, "target_", n.int("n_targets", 1))
	case n.op == ml+"TreeEnsembleClassifier":
		n.forest = newForest(n, "class_", len(n.attrs["classlabels_int64s"].Ints))
	}
	for name, a := range n.attrs { // which would keep the whole file in memory
		a.Tensor, a.Graph = nil, nil
		n.attrs[name] = a
	}
}

func (sc *scope) constant(n *node) *tensor.Tensor {
	for name, a := range n.attrs {
		switch {
		case len(n.attrs) > 1:
		case name == "value" && a.Tensor != nil:
			return sc.load(a.Tensor)
		case name == "value_int" && len(a.Ints) == 1:
			return tensor.Scalar(a.Ints[0])
		case name == "value_float" && len(a.Floats) == 1:
			return tensor.Scalar(float32(a.Floats[0]))
		case name == "value_ints":
			return tensor.FromSlice(a.Ints)
		case name == "value_floats":
			return tensor.FromSlice(mapped(a.Floats, func(v float64) float32 { return float32(v) }))
		default:
			sc.missing["Constant with "+name] = true
			return nil
		}
	}
	kernel.Failf("node %s has %d values", n.label, len(n.attrs))
	return nil
}

func mapped[T, U any](list []T, f func(T) U) []U {
	out := make([]U, len(list))
	for i, v := range list {
		out[i] = f(v)
	}
	return out
}
