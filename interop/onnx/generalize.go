package onnx

import (
	"iter"
	"math"
	"slices"

	"github.com/spoolml/spool/tensor"
)

// A term is an integer that the graph can compute from the shapes of its values.
type term struct {
	seen []float64              // in each probe
	emit func(b builder) string // as an int64 vector of one
}

// A generalizer makes one graph for every size from a survey's.
type generalizer struct {
	*survey
	// inputs and computed are the distinct sizes of the values so far, the latest first. Those of
	// computed values have the model's own rounding, as of a convolution with a stride.
	inputs, computed []term
}

// generalize replaces each literal that differs between the probes by the nodes that compute it.
func (sv *survey) generalize() *graph {
	first := sv.probes[0].graph
	for _, other := range sv.probes[1:] {
		sv.mustAgree(first, other.graph)
	}
	g, gen := new(*first), &generalizer{survey: sv}
	g.nodes, g.literals, g.sizes = nil, nil, sv.names()
	pending := map[string]int{}
	for i, l := range first.literals {
		pending[l.name] = i
	}
	for _, p := range g.inputs {
		gen.measure(p.name, &gen.inputs)
	}
	for _, n := range first.nodes {
		for _, name := range n.inputs {
			if i, ok := pending[name]; ok {
				delete(pending, name)
				gen.literal(builder{graph: g, origin: n.origin}, i)
			}
		}
		g.nodes = append(g.nodes, n)
		for _, name := range n.outputs {
			gen.measure(name, &gen.computed)
		}
	}
	sv.openPorts(func(g *graph) []port { return g.inputs })
	sv.openPorts(func(g *graph) []port { return g.outputs })
	return g
}

func varies(seen []float64) bool {
	return slices.ContainsFunc(seen, func(v float64) bool { return math.Float64bits(v) != math.Float64bits(seen[0]) })
}

// measure adds a value's open sizes to a list.
func (gen *generalizer) measure(name string, list *[]term) {
	shape := gen.probes[0].shapes[name]
	if slices.ContainsFunc(gen.probes, func(p probe) bool { return len(p.shapes[name]) != len(shape) }) {
		return
	}
	for axis := range shape {
		seen, made := gen.across(func(p probe) float64 { return float64(p.shapes[name][axis]) }), ""
		same := func(t term) bool { return slices.Equal(t.seen, seen) }
		if !varies(seen) || slices.ContainsFunc(gen.inputs, same) {
			continue
		}
		*list = slices.Insert(slices.DeleteFunc(*list, same), 0, term{seen, func(b builder) string {
			if made == "" {
				made = b.sizeOf(name, axis)
			}
			return made
		}})
	}
}

func (b builder) sizeOf(x string, axis int) string {
	return b.with("Shape", attrs{"start": axis, "end": axis + 1}, x)
}

// literal adds the ith literal, or the nodes that compute it.
func (gen *generalizer) literal(b builder, i int) {
	l := gen.probes[0].literals[i]
	l.values = slices.Clone(l.values)
	seen := make([][]float64, len(l.values))
	var varying []int
	for j := range seen {
		seen[j] = gen.across(func(p probe) float64 {
			if l.bound && gen.sizes[0].name == batch && p.at[0] == 1 && len(gen.probes) > 3 {
				return math.NaN() // many bounds give the same of a single sample, as Roll's do
			}
			return p.literals[i].values[j]
		})
		if varies(slices.DeleteFunc(slices.Clone(seen[j]), func(v float64) bool { return l.bound && math.IsNaN(v) })) {
			varying = append(varying, j)
		}
	}
	open := l.reshape && !slices.Contains(l.values, 0) // one size may be left to Reshape
	if open && len(varying) == 1 {
		l.values[varying[0]], varying = -1, nil
	}
	if len(varying) == 0 {
		b.literals = append(b.literals, l)
		return
	}
	work := tensor.Int64
	if l.dtype.IsFloat() {
		work = tensor.Float64
	}
	parts := make([]string, len(seen))
	for j, v := range l.values {
		if slices.Contains(varying, j) {
			if parts[j] = gen.explain(b, seen[j], work, l.bound); parts[j] != "" {
				continue
			}
			if !open {
				gen.refuse(l.origin)
			}
			v, open = -1, false
		}
		parts[j] = b.literal(literal{dtype: work, values: []float64{v}})
	}
	y := b.cast(b.with("Concat", attrs{"axis": 0}, parts...), work, l.dtype)
	if l.scalar {
		b.op("Squeeze", y)
	}
	b.nodes[len(b.nodes)-1].outputs[0] = l.name
}

// explain adds the simplest slope·term + offset, or one over that, which gives what was seen.
// It returns "" if none does. With gaps, a NaN is a probe to pass over.
func (gen *generalizer) explain(b builder, seen []float64, work tensor.DType, gaps bool) string {
	number := func(v float64) string { return b.literal(literal{dtype: work, values: []float64{v}}) }
	line := func(t term, slope, offset float64) string {
		y := b.cast(t.emit(b), tensor.Int64, work)
		if slope != 1 {
			y = b.op("Mul", y, number(slope))
		}
		if offset != 0 {
			y = b.op("Add", y, number(offset))
		}
		return y
	}
	inverse := combined(seen, seen, func(v, _ float64) float64 { return 1 / v })
	for t := range gen.terms(seen) {
		if slope, offset, ok := fit(t.seen, seen, gaps); ok && (work.IsFloat() || slope == math.Round(slope)) {
			return line(t, slope, offset)
		}
		if slope, offset, ok := fit(t.seen, inverse, false); ok && work.IsFloat() { // as in a mean
			return b.op("Div", number(1), line(t, slope, offset))
		}
	}
	return ""
}

// fit finds the straight line through the points, if there is one.
func fit(xs, ys []float64, gaps bool) (slope, offset float64, ok bool) {
	second := slices.IndexFunc(xs, func(x float64) bool { return x != xs[0] })
	if second < 0 {
		return 0, 0, false
	}
	slope = (ys[second] - ys[0]) / (xs[second] - xs[0])
	offset = ys[0] - slope*xs[0]
	for i, x := range xs {
		if near := math.Abs(slope*x+offset-ys[i]) <= 1e-14*(math.Abs(x*ys[0])+math.Abs(ys[i])); !near && (!gaps || !math.IsNaN(ys[i])) {
			return 0, 0, false
		}
	}
	return slope, offset, true
}

func combined(a, b []float64, f func(a, b float64) float64) []float64 {
	out := make([]float64, len(a))
	for i := range a {
		out[i] = f(a[i], b[i])
	}
	return out
}

var termOperators = map[string]func(a, b float64) float64{
	"Add": func(a, b float64) float64 { return a + b },
	"Sub": func(a, b float64) float64 { return a - b },
	"Mul": func(a, b float64) float64 { return a * b },
	"Div": func(a, b float64) float64 { return math.Trunc(a / b) },
	"Mod": func(a, b float64) float64 { return a - b*math.Floor(a/b) },
}

func (t term) join(op string, other term) term {
	return term{combined(t.seen, other.seen, termOperators[op]), func(b builder) string { return b.op(op, t.emit(b), other.emit(b)) }}
}

// maxDivisor is the largest patch or window that a size is divided by.
const maxDivisor = 64

// terms yields the candidates for a number, the simplest first. The batch's few probes can tell only sizes apart.
func (gen *generalizer) terms(wanted []float64) iter.Seq[term] {
	constant := func(v int) term {
		return term{slices.Repeat([]float64{float64(v)}, len(wanted)), func(b builder) string { return b.ints(v) }}
	}
	sizes := slices.Concat(gen.inputs, gen.computed)
	if i := slices.IndexFunc(sizes, func(t term) bool { return slices.Equal(t.seen, wanted) }); i >= 0 {
		return slices.Values(sizes[i : i+1])
	}
	if gen.onlyBatch() {
		return slices.Values(gen.inputs)
	}
	return func(yield func(term) bool) {
		all := func(terms ...term) bool { return !slices.ContainsFunc(terms, func(t term) bool { return !yield(t) }) }
		if !all(sizes...) {
			return
		}
		for i, a := range sizes {
			for _, b := range sizes[i:] {
				if !all(a.join("Mul", b), a.join("Sub", b), a.join("Add", b)) {
					return
				}
			}
		}
		for k := 2; k <= maxDivisor; k++ {
			for _, a := range sizes {
				up := a.join("Add", constant(k-1)).join("Div", constant(k))
				if !all(a.join("Div", constant(k)), up, a.join("Mod", constant(k)), constant(0).join("Sub", a).join("Mod", constant(k))) {
					return
				}
			}
		}
		for i, a := range sizes {
			for j, b := range sizes[i:] {
				for _, c := range sizes[i+j:] {
					if !yield(a.join("Mul", b).join("Mul", c)) {
						return
					}
				}
			}
		}
	}
}
