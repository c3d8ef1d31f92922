package interp

import (
	"maps"
	"slices"
	"strings"

	"github.com/spoolml/spool/tensor"
)

// Exporters spell out some operations that the tape has as one. A run of nodes that matches
// such an idiom becomes one node. Whether the idiom fits often depends on shapes and on
// computed constants, so that node keeps the others, and runs them if it does not.

// An idiom is a pattern, and the operation that it may stand for.
type idiom struct {
	name   string
	steps  map[string]step // by the names of their results; any other name is an operand
	result string
	run    func(s *saying) *tensor.Tensor // nil if the operands do not fit
}

type step struct {
	op       string
	args     []string
	optional bool // without it, its result is its first argument
}

// newIdiom reads steps such as "y = Add a b", of which the last gives the result. A question
// mark after an operator makes the step optional.
func newIdiom(name string, run func(*saying) *tensor.Tensor, steps string) *idiom {
	d := &idiom{name: name, steps: map[string]step{}, run: run}
	for text := range strings.SplitSeq(steps, ";") {
		words := strings.Fields(text)
		op, optional := strings.CutSuffix(words[2], "?")
		d.result, d.steps[words[0]] = words[0], step{op, words[3:], optional}
	}
	return d
}

// A phrase is an idiom as a graph has it.
type phrase struct {
	*idiom
	slots    map[string]*slot // by the idiom's names
	nodes    map[string]*node // by the names of their results
	operands []string         // in the order of the inputs of the node that stands for it
	spelled  *graph
}

// A matcher finds the phrases of one graph.
type matcher struct {
	phrase
	readers map[*slot]int
	free    map[*node]int // the graph's nodes that are in no phrase, with their places
}

// shorten puts one node in the place of each phrase.
func (g *graph) shorten() {
	m := &matcher{readers: map[*slot]int{}, free: map[*node]int{}}
	read := slices.Clone(g.outputs)
	for i, n := range g.nodes {
		m.free[n], read = i, append(read, n.inputs...)
		for _, body := range n.bodies {
			read = append(read, body.captured...)
		}
	}
	for _, s := range read {
		m.readers[s]++
	}
	m.slots, m.nodes = map[string]*slot{}, map[string]*node{}
	for _, m.idiom = range idioms {
		for i, n := range slices.Backward(g.nodes) { // so that the longest match is met first
			if n != nil && len(n.outputs) == 1 && m.match(m.result, n.outputs[0], m.private) {
				g.nodes[i] = m.take(g, n)
			}
		}
	}
	g.nodes = slices.DeleteFunc(g.nodes, func(n *node) bool { return n == nil })
}

// match binds a name to a slot in each way that it can, until rest succeeds.
func (m *matcher) match(name string, s *slot, rest func() bool) bool {
	if bound := m.slots[name]; bound != nil || s == nil {
		return bound == s && s != nil && rest()
	}
	m.slots[name] = s
	step, isStep := m.steps[name]
	if !isStep && rest() || isStep && m.matchStep(name, s.maker, rest) || step.optional && m.match(step.args[0], s, rest) {
		return true
	}
	delete(m.slots, name)
	return false
}

func (m *matcher) matchStep(name string, n *node, rest func() bool) bool {
	step := m.steps[name]
	// Newer operator sets give a reduction its axes as a last input.
	if _, free := m.free[n]; !free || n.op != step.op || len(n.outputs) != 1 ||
		len(n.inputs) != len(step.args) && (n.op != "ReduceMean" || len(n.inputs) != 2) {
		return false
	}
	args := append(slices.Clip(step.args), name+" axes")
	var all func(inputs []*slot, i int) bool
	all = func(inputs []*slot, i int) bool {
		if i == len(inputs) {
			return rest()
		}
		return m.match(args[i], inputs[i], func() bool { return all(inputs, i+1) })
	}
	m.nodes[name] = n
	if all(n.inputs, 0) || (n.op == "Add" || n.op == "Mul") && all([]*slot{n.inputs[1], n.inputs[0]}, 0) {
		return true
	}
	delete(m.nodes, name)
	return false
}

// private reports whether the matched nodes differ, and only their steps read what they make on the way.
func (m *matcher) private() bool {
	inside, nodes := map[*slot]int{}, map[*node]bool{}
	for _, n := range m.nodes {
		nodes[n] = true
		for _, s := range n.inputs {
			inside[s]++
		}
	}
	for name, s := range m.slots {
		_, isStep := m.steps[name]
		if nodes[s.maker] && (!isStep || s != m.slots[m.result] && inside[s] != m.readers[s]) {
			return false
		}
	}
	return len(nodes) == len(m.nodes)
}

// take removes the matched nodes from g, and returns the one that stands for them.
func (m *matcher) take(g *graph, last *node) *node {
	p := m.phrase
	m.slots, m.nodes = map[string]*slot{}, map[string]*node{}
	label, _, _ := strings.Cut(last.label, "(")
	n := &node{op: p.name, label: label + "(" + p.name + ")", outputs: last.outputs, phrase: &p}
	for _, name := range slices.Sorted(maps.Keys(p.slots)) {
		if _, isStep := p.steps[name]; !isStep {
			p.operands, n.inputs = append(p.operands, name), append(n.inputs, p.slots[name])
		}
	}
	p.spelled = &graph{outputs: last.outputs, captured: n.inputs}
	p.spelled.nodes = slices.SortedFunc(maps.Values(p.nodes), func(a, b *node) int { return m.free[a] - m.free[b] })
	p.spelled.noteDeaths()
	for _, taken := range p.nodes {
		g.nodes[m.free[taken]] = nil
		delete(m.free, taken)
	}
	return n
}

// A saying is one run of a phrase.
type saying struct {
	*call
	*phrase
}

func (f *frame) say(n *node, inputs []value) []value {
	// What the host can work out, it does node by node.
	if slices.ContainsFunc(inputs, func(v value) bool { return !v.known }) && !slices.ContainsFunc(inputs, func(v value) bool { return v.x == nil }) {
		if y := n.phrase.run(&saying{&call{Tape: f.tape, node: n, frame: f, args: inputs}, n.phrase}); y != nil {
			return []value{{x: y}}
		}
	}
	return f.graph(n.phrase.spelled, nil)
}

// at returns the place of an operand among the inputs, or one past them if its step was left out.
func (s *saying) at(name string) int {
	if i := slices.Index(s.operands, name); i >= 0 {
		return i
	}
	return len(s.operands)
}

// constant returns an operand that is one known number, and adds no axes to x.
func (s *saying) constant(name string, x *tensor.Tensor) (_ float64, ok bool) {
	if i := s.at(name); s.isNumber(i) && s.peek(i).Rank() <= x.Rank() {
		return s.number(i, "", 0), true
	}
	return 0, false
}
