package onnx

import (
	"bytes"
	"fmt"
	"math"
	"slices"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// batchSizes returns those that a pass is traced at. The first two fix how a number
// follows the batch size, and the others check it.
func batchSizes(examples []*tensor.Tensor) []int {
	sizes := []int{2, 3, 5, 1}
	for _, x := range examples {
		if x.Rank() > 0 && x.Dim(0) > 0 && !slices.Contains(sizes, x.Dim(0)) {
			return append(sizes, x.Dim(0))
		}
	}
	return sizes
}

// A sized is the graph of a pass over a batch of some size.
type sized struct {
	*graph
	size int
}

// rebatch returns the examples with their samples repeated or cut to size.
func rebatch(examples []*tensor.Tensor, size int) []*tensor.Tensor {
	out, given := slices.Clone(examples), 0
	for i, x := range examples {
		if x.Rank() == 0 {
			continue
		}
		if x.Dim(0) == 0 || given > 0 && x.Dim(0) != given {
			kernel.Failf("example %d has shape %v, but all need the same size, at least 1, on axis 0", i, x.Shape())
		}
		given = x.Dim(0)
		var data []byte
		for sample := range size {
			data = append(data, tensor.ToBytes(x.Select(0, sample%given))...)
		}
		out[i] = tensor.FromBytes(x.DType(), data, append([]int{size}, x.Shape()[1:]...)...)
	}
	if given == 0 {
		kernel.Failf("no example has a batch axis: use WithFixedBatch")
	}
	return out
}

func batchDependent(what string) {
	unsupported("%s depends on the batch size in a way that a trace cannot follow; WithFixedBatch exports for one size", what)
}

// generalize makes one graph for every batch size from those for a few. They
// may differ only in literals of the form a·batch + b, or one over that.
func generalize(traces []sized) *graph {
	g := traces[0].graph
	for _, other := range traces[1:] {
		mustAgree(g, other.graph)
	}
	// g gets new literals, and its trace keeps the old.
	traces[0].graph = new(*g)
	body := g.nodes
	g.nodes, g.literals = nil, nil
	var batch string
	for i, l := range traces[0].literals {
		traces := traces
		if l.bound { // many bounds give the same of a single sample, as Roll's do
			traces = slices.DeleteFunc(slices.Clone(traces), func(t sized) bool { return t.size == 1 })
		}
		slopes, offsets, varying, linear := fit(traces, func(t sized) []float64 { return t.literals[i].values })
		inverse := !linear && l.scalar && l.dtype.IsFloat() // as in a mean over the batch
		if inverse {
			slopes, offsets, _, linear = fit(traces, func(t sized) []float64 { return []float64{1 / t.literals[i].values[0]} })
		}
		switch {
		case len(varying) == 1 && l.reshape && !slices.Contains(l.values, 0):
			l.values[varying[0]] = -1
			fallthrough
		case len(varying) == 0:
			g.literals = append(g.literals, l)
			continue
		case !linear:
			batchDependent(l.origin)
		}
		b := builder{g, l.origin}
		if batch == "" {
			input := g.inputs[slices.IndexFunc(g.inputs, func(p port) bool { return len(p.shape) > 0 })]
			batch = b.op("Gather", b.op("Shape", input.name), b.scalar(tensor.Int64, 0))
		}
		work := tensor.Int64
		if l.dtype.IsFloat() {
			work = tensor.Float64
		}
		term := func(values []float64) string {
			return b.literal(literal{dtype: work, values: values, scalar: l.scalar})
		}
		y := b.op("Add", b.op("Mul", b.cast(batch, tensor.Int64, work), term(slopes)), term(offsets))
		if inverse {
			y = b.op("Div", term([]float64{1}), y)
		}
		b.cast(y, work, l.dtype)
		g.nodes[len(g.nodes)-1].outputs[0] = l.name
	}
	g.nodes = append(g.nodes, body...)
	openSizes(traces, func(t sized) []port { return t.inputs })
	openSizes(traces, func(t sized) []port { return t.outputs })
	return g
}

func mustAgree(g, other *graph) {
	for i, n := range g.nodes {
		if i >= len(other.nodes) || !bytes.Equal(n.encode(), other.nodes[i].encode()) {
			batchDependent(n.origin)
		}
	}
	if len(g.nodes) != len(other.nodes) || len(g.literals) != len(other.literals) || len(g.weights) != len(other.weights) {
		batchDependent("the number of operations")
	}
	for i, l := range g.literals {
		if len(l.values) != len(other.literals[i].values) {
			batchDependent(l.origin)
		}
	}
	for i, w := range g.weights {
		if v := other.weights[i]; w.value != v.value && !bytes.Equal(w.encode(), v.encode()) {
			user := slices.IndexFunc(g.nodes, func(n node) bool { return slices.Contains(n.inputs, w.name) })
			batchDependent(fmt.Sprintf("a tensor that was made in Go for %s", g.nodes[user].origin))
		}
	}
}

// fit finds the straight lines through a list of values that each trace has, and
// the places at which they vary.
func fit(traces []sized, values func(sized) []float64) (slopes, offsets []float64, varying []int, linear bool) {
	a, b := values(traces[0]), values(traces[1])
	slopes, offsets, linear = make([]float64, len(a)), slices.Clone(a), true
	for i := range a {
		if !slices.ContainsFunc(traces, func(t sized) bool { return math.Float64bits(values(t)[i]) != math.Float64bits(a[i]) }) {
			continue
		}
		varying = append(varying, i)
		slopes[i] = (b[i] - a[i]) / float64(traces[1].size-traces[0].size)
		offsets[i] = a[i] - slopes[i]*float64(traces[0].size)
		for _, t := range traces[2:] {
			n, v := float64(t.size), values(t)[i]
			linear = linear && math.Abs(slopes[i]*n+offsets[i]-v) <= 1e-14*(n*math.Abs(a[i])+math.Abs(v))
		}
	}
	return slopes, offsets, varying, linear
}

// openSizes marks the sizes of the first trace's ports that differ in another's.
func openSizes(traces []sized, ports func(sized) []port) {
	for i, p := range ports(traces[0]) {
		if slices.ContainsFunc(traces, func(t sized) bool { return len(ports(t)[i].shape) != len(p.shape) }) {
			batchDependent(fmt.Sprintf("the rank of %q", p.name))
		}
		for axis, size := range p.shape {
			switch {
			case !slices.ContainsFunc(traces, func(t sized) bool { return ports(t)[i].shape[axis] != size }):
			case !slices.ContainsFunc(traces, func(t sized) bool { return ports(t)[i].shape[axis] != t.size }):
				p.shape[axis] = batchSize
			default:
				p.shape[axis] = anySize
			}
		}
	}
}
