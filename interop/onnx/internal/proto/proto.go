// Package proto reads ONNX files. It trusts nothing in them: what it allocates is
// bounded by the size of the files. Field numbers are onnx.proto's.
//
// Its functions fail by [kernel.Fail].
package proto

import (
	"cmp"
	"math"

	"github.com/spoolml/spool/internal/kernel"
)

// A Model is a ModelProto.
type Model struct {
	Graph     *Graph
	Producer  string
	Opset     int               // of the standard operators
	Functions map[string]*Graph // by their names, as in Node.Op
}

// A Graph is a GraphProto, or the body of a FunctionProto.
type Graph struct {
	Nodes           []*Node
	Inputs, Outputs []Port
	Initializers    []*Tensor
	Defaults        map[string]Attribute // of a function
}

// A Port is a ValueInfoProto.
type Port struct {
	Name  string
	Kind  string // "" for a tensor, or else such as "sequence"
	Type  Type
	Shape []int // nil if the rank is unknown; -1 for an open size
}

// A Node is a NodeProto.
type Node struct {
	Name            string
	Op              string // after its domain and a dot, unless it is standard
	Inputs, Outputs []string
	Attributes      map[string]Attribute
}

// An Attribute is an AttributeProto. A single value is a list of one.
type Attribute struct {
	Ints    []int
	Floats  []float64
	Strings []string
	Tensor  *Tensor
	Graph   *Graph
	Refers  string // to an attribute of the enclosing function
}

const (
	// MaxDepth is the deepest nesting of graphs and functions.
	MaxDepth = 64
	// maxItems bounds the fields that become Go values, which are far larger than their encodings.
	maxItems = 1 << 23
)

type decoder struct{ items, depth int }

func (d *decoder) count() {
	if d.items++; d.items > maxItems {
		kernel.Failf("the file has more than %d names, nodes and attributes", maxItems)
	}
}

// Decode reads a model. Its tensors refer to data.
func Decode(data []byte) *Model {
	var d decoder
	m := &Model{Functions: map[string]*Graph{}}
	for f := range fields(data) {
		d.count()
		switch f.number {
		case 2:
			m.Producer = f.text()
		case 7:
			m.Graph = d.graph(f.bytes())
		case 8:
			if set := f.bytes(); qualified(string(last(set, 1).data), "") == "" {
				m.Opset = int(last(set, 2).value)
			}
		case 25:
			name, body := d.function(f.bytes())
			m.Functions[name] = body
		}
	}
	switch {
	case m.Graph == nil:
		damaged("it has no graph")
	case last(data, 8).number == 0:
		damaged("it names no operator set")
	}
	return m
}

func qualified(domain, op string) string {
	if domain == "" || domain == "ai.onnx" {
		return op
	}
	return domain + "." + op
}

func (d *decoder) graph(data []byte) *Graph {
	if d.depth++; d.depth > MaxDepth {
		kernel.Failf("graphs are nested more than %d deep", MaxDepth)
	}
	g := &Graph{}
	for f := range fields(data) {
		d.count()
		switch f.number {
		case 1:
			g.Nodes = append(g.Nodes, d.node(f.bytes()))
		case 5:
			g.Initializers = append(g.Initializers, DecodeTensor(f.bytes()))
		case 11:
			g.Inputs = append(g.Inputs, d.port(f.bytes()))
		case 12:
			g.Outputs = append(g.Outputs, d.port(f.bytes()))
		case 15:
			Unsupported("sparse initializers")
		}
	}
	d.depth--
	return g
}

func (d *decoder) function(data []byte) (string, *Graph) {
	var name, domain, overload string
	g := &Graph{Defaults: map[string]Attribute{}}
	for f := range fields(data) {
		d.count()
		switch f.number {
		case 1:
			name = f.text()
		case 4:
			g.Inputs = append(g.Inputs, Port{Name: f.text()})
		case 5:
			g.Outputs = append(g.Outputs, Port{Name: f.text()})
		case 7:
			g.Nodes = append(g.Nodes, d.node(f.bytes()))
		case 10:
			domain = f.text()
		case 11:
			d.attribute(g.Defaults, f.bytes())
		case 13:
			overload = f.text()
		}
	}
	return qualified(domain, name) + overload, g
}

func (d *decoder) node(data []byte) *Node {
	var domain, overload string
	n := &Node{Attributes: map[string]Attribute{}}
	for f := range fields(data) {
		d.count()
		switch f.number {
		case 1:
			n.Inputs = append(n.Inputs, f.text())
		case 2:
			n.Outputs = append(n.Outputs, f.text())
		case 3:
			n.Name = f.text()
		case 4:
			n.Op = f.text()
		case 5:
			d.attribute(n.Attributes, f.bytes())
		case 7:
			domain = f.text()
		case 8:
			overload = f.text()
		}
	}
	n.Op = qualified(domain, n.Op) + overload
	return n
}

func (d *decoder) attribute(into map[string]Attribute, data []byte) {
	var name string
	var a Attribute
	var kind uint64
	for f := range fields(data) {
		d.count()
		switch f.number {
		case 1:
			name = f.text()
		case 2, 7:
			for bits := range f.values(fixed32) {
				d.count()
				a.Floats = append(a.Floats, float64(math.Float32frombits(uint32(bits))))
			}
		case 3, 8:
			for v := range f.values(varint) {
				d.count()
				a.Ints = append(a.Ints, toInt(v))
			}
		case 4, 9:
			a.Strings = append(a.Strings, f.text())
		case 5:
			a.Tensor = DecodeTensor(f.bytes())
		case 6:
			a.Graph = d.graph(f.bytes())
		case 20:
			kind = f.value
		case 21:
			a.Refers = f.text()
		}
	}
	switch { // some writers leave out a value of 0
	case kind == 1 && a.Floats == nil:
		a.Floats = []float64{0}
	case kind == 2 && a.Ints == nil:
		a.Ints = []int{0}
	}
	into[name] = a
}

func toInt(v uint64) int { return int(max(math.MinInt, min(int64(v), math.MaxInt))) }

var kinds = map[int]string{4: "sequence", 5: "map", 8: "sparse tensor", 9: "optional"}

func (d *decoder) port(data []byte) Port {
	p := Port{Name: string(last(data, 1).data)}
	for f := range fields(last(data, 2).data) {
		if f.number == 4 && last(last(f.bytes(), 1).data, 5).number != 0 {
			return Port{Name: p.Name, Type: 1} // ZipMap's sequence of maps, which stays a matrix of float32
		}
		if p.Kind = cmp.Or(kinds[f.number], p.Kind); f.number != 1 {
			continue
		}
		p.Type = Type(last(f.bytes(), 1).value)
		shape := last(f.bytes(), 2)
		if shape.number != 0 {
			p.Shape = []int{}
		}
		for dim := range fields(shape.data) {
			d.count()
			size := -1
			if value := last(dim.bytes(), 1); value.number != 0 {
				size = max(toInt(value.value), -1)
			}
			p.Shape = append(p.Shape, size)
		}
	}
	return p
}
