package interp

import (
	"maps"
	"slices"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/interop/onnx/internal/proto"
	"github.com/spoolml/spool/tensor"
)

// A scope has the names of one graph, or of one call of a function, while it is built.
type scope struct {
	*builder
	graph *graph // that gets the nodes
	outer *scope // whose names it sees
	depth int

	names        map[string]*slot
	initializers map[string]*proto.Tensor
	makers       map[string]*proto.Node
	read         map[string]bool
	started      map[*proto.Node]bool
	arguments    map[string]proto.Attribute // of the function's call
}

func (b *builder) scope(from *proto.Graph, into *graph, depth int) *scope {
	if depth > proto.MaxDepth {
		kernel.Failf("graphs and functions are nested more than %d deep, or a function calls itself", proto.MaxDepth)
	}
	if b.nodes += 1 + len(from.Nodes) + len(from.Initializers)/8; b.nodes > maxNodes {
		kernel.Failf("the model has more than %d nodes", maxNodes)
	}
	sc := &scope{
		builder: b, graph: into, depth: depth, names: map[string]*slot{}, initializers: map[string]*proto.Tensor{},
		makers: map[string]*proto.Node{}, read: map[string]bool{}, started: map[*proto.Node]bool{},
	}
	for _, t := range from.Initializers {
		sc.initializers[t.Name] = t
	}
	for _, p := range from.Outputs {
		sc.read[p.Name] = true
	}
	for _, n := range from.Nodes {
		for _, name := range n.Inputs {
			sc.read[name] = true
		}
		for _, name := range n.Outputs {
			if name != "" && (sc.makers[name] != nil || sc.initializers[name] != nil) {
				kernel.Failf("the value %q is made twice", name)
			}
			sc.makers[name] = n
		}
	}
	return sc
}

// graph builds a graph, and returns its inputs but for those that have initializers.
func (b *builder) graph(from *proto.Graph, outer *scope) (g *graph, inputs []proto.Port) {
	var sc *scope
	if g = new(graph); outer == nil {
		sc = b.scope(from, g, 0)
	} else {
		sc = b.scope(from, g, outer.depth+1)
		sc.outer, sc.arguments = outer, outer.arguments
	}
	for _, p := range from.Inputs {
		if sc.initializers[p.Name] == nil {
			sc.names[p.Name] = b.slot(p.Name)
			sc.names[p.Name].declared = p.Type
			g.inputs, inputs = append(g.inputs, sc.names[p.Name]), append(inputs, p)
		}
	}
	g.outputs, g.ports = sc.results(from), from.Outputs
	g.shorten()
	g.noteDeaths()
	return g, inputs
}

func (sc *scope) results(from *proto.Graph) []*slot {
	return mapped(from.Outputs, func(p proto.Port) *slot {
		s := sc.resolve(p.Name)
		if s == nil {
			kernel.Failf("the output %q has no value", p.Name)
		}
		s.used = true
		return s
	})
}

// inline adds the body of one of the file's functions in place of a call of it.
func (sc *scope) inline(body *proto.Graph, call *proto.Node, attrs map[string]proto.Attribute) []*slot {
	inner := sc.scope(body, sc.graph, sc.depth+1)
	inner.arguments = maps.Clone(body.Defaults)
	maps.Copy(inner.arguments, attrs)
	for i, p := range body.Inputs {
		if inner.names[p.Name] = nil; i < len(call.Inputs) {
			inner.names[p.Name] = sc.resolve(call.Inputs[i])
		}
	}
	return inner.results(body)
}

func (sc *scope) attributes(n *proto.Node) map[string]proto.Attribute {
	attrs := map[string]proto.Attribute{}
	for name, a := range n.Attributes {
		if a.Refers == "" {
			attrs[name] = a
		} else if given, ok := sc.arguments[a.Refers]; ok {
			attrs[name] = given
		}
	}
	return attrs
}

// resolve returns the slot of a name, and first builds what makes it.
func (sc *scope) resolve(name string) *slot {
	if s, ok := sc.names[name]; ok || name == "" {
		return s
	}
	switch t, n := sc.initializers[name], sc.makers[name]; {
	case t != nil:
		s := sc.slot(name)
		s.constant, s.weight = sc.load(t), t.Type.DType().IsFloat() && len(t.Shape) > 0 && !slices.Contains(t.Shape, 0)
		sc.names[name], s.declared = s, t.Type
	case sc.started[n]:
		kernel.Failf("the graph has a cycle through the value %q", name)
	case n != nil:
		sc.started[n] = true
		outputs := sc.node(n)
		if len(outputs) < len(n.Outputs) {
			kernel.Failf("the function %s has %d outputs, not %d", n.Op, len(outputs), len(n.Outputs))
		}
		for i, name := range n.Outputs {
			if name != "" {
				sc.names[name] = outputs[i]
			}
		}
	case sc.outer != nil:
		sc.names[name] = sc.outer.resolve(name)
		sc.graph.captured = append(sc.graph.captured, sc.names[name])
	default:
		kernel.Failf("nothing makes the value %q", name)
	}
	return sc.names[name]
}

func (sc *scope) isRead(name string) bool { return name != "" && sc.read[name] }

// initializer returns the one that a name stands for, perhaps through an Identity node, or nil.
func (sc *scope) initializer(name string) *proto.Tensor {
	if n := sc.makers[name]; n != nil && n.Op == "Identity" && len(n.Inputs) == 1 {
		name = n.Inputs[0]
	}
	return sc.initializers[name]
}

// noteDeaths tells each node which of the graph's values are needed no longer after it.
func (g *graph) noteDeaths() {
	later := map[*slot]bool{nil: true}
	for _, s := range slices.Concat(g.outputs, g.captured) {
		later[s] = true
	}
	for _, n := range slices.Backward(g.nodes) {
		used := slices.Concat(n.inputs, n.outputs)
		for _, body := range n.bodies {
			used = append(used, body.captured...)
		}
		for _, s := range used {
			if !later[s] {
				later[s], n.dying = true, append(n.dying, s)
			}
		}
	}
}

// maxRepeated bounds the elements of the tensors that are loaded more than once, for
// each call of a function, each BatchNorm layer or each way to unpack them.
const maxRepeated = 1 << 26

func (b *builder) load(t *proto.Tensor) *tensor.Tensor {
	if !b.needType(t.Type) {
		return nil
	}
	x := t.Load(b.folder)
	b.charge(t, x.Len())
	return x
}

// charge counts elements against maxRepeated, unless they are the first to be made of their source.
func (b *builder) charge(source any, elements int) {
	if b.charged[source] {
		if b.repeated += elements; b.repeated > maxRepeated {
			kernel.Failf("the model repeats more than %d elements of its tensors", maxRepeated)
		}
	}
	b.charged[source] = true
}
