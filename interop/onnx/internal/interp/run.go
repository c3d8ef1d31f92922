package interp

import (
	"cmp"
	"context"
	"runtime"
	"slices"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/trace"
	"github.com/spoolml/spool/tensor"
)

// A value is what a slot holds during a run.
type value struct {
	x *tensor.Tensor
	// known says that x is on Go's heap, never changes, and came from constants and shapes
	// alone. Reading it waits for no device, and does not hinder a replay.
	known bool
	items *[]value       // of a sequence, which has no x
	twin  *tensor.Tensor // of a known value, during an export
}

func known(x *tensor.Tensor) value { return value{x: x, known: true} }

// appendTo adds the tensors that v needs.
func (v value) appendTo(kept []*tensor.Tensor) []*tensor.Tensor {
	if v.items == nil {
		return append(kept, cmp.Or(v.twin, v.x))
	}
	for _, item := range *v.items {
		kept = append(kept, cmp.Or(item.twin, item.x))
	}
	return kept
}

// hostLimit is the most elements that a known value has.
const hostLimit = 1024

// A memo is the last work that a node did on the host. While shapes stay the same, so do
// the very tensors that come of them, and none is computed again.
type memo struct {
	inputs, outputs []value // no outputs if they are too large to be known
	shape           []int   // of the input that was measured
}

// A frame is one run of a program.
type frame struct {
	*Program
	tape   *autograd.Tape
	exec   *exec.Context
	values []value
	traced bool // by an exporter
}

// Run computes the outputs from inputs on the tape's device.
func (p *Program) Run(t *autograd.Tape, inputs []*tensor.Tensor) []*tensor.Tensor {
	defer func() {
		// Operators index their settings freely, and a file may have given too few.
		switch r := recover().(type) {
		case nil:
		case runtime.Error:
			kernel.Failf("the node's inputs and attributes do not fit its operator (%v)", r)
		default:
			panic(r)
		}
	}()
	c := (*exec.Context)(t.Ops())
	f := &frame{p, t, c, make([]value, len(p.slots)), trace.From(c.Context()) != nil}
	outputs := f.graph(p.main, mapped(inputs, func(x *tensor.Tensor) value { return value{x: x} }))
	return mapped(outputs, func(v value) *tensor.Tensor {
		if v.x == nil {
			kernel.Failf("an output of the model is not a tensor")
		}
		if v.known && v.twin == nil {
			return t.Input(exec.HostCopy(v.x))
		}
		return onTape(t, v)
	})
}

func (f *frame) read(s *slot) value {
	switch {
	case s == nil:
		return value{known: true}
	case s.param != nil:
		return value{x: f.tape.Param(s.param)}
	case s.constant != nil:
		return known(s.constant)
	}
	return f.values[s.index]
}

// graph runs g, and frees each tensor after its last use.
func (f *frame) graph(g *graph, inputs []value) []value {
	if len(inputs) != len(g.inputs) {
		kernel.Failf("the graph has %d inputs, but is given %d", len(g.inputs), len(inputs))
	}
	for i, s := range g.inputs {
		f.values[s.index] = inputs[i]
	}
	mark, place := f.exec.Mark(), f.exec.Place()
	outer := place.Layer
	var live []*slot
	var kept []*tensor.Tensor
	for _, n := range g.nodes {
		if f.recall(n) {
			continue
		}
		place.Layer = n.label
		outputs := f.node(n, mapped(n.inputs, f.read))
		for i, s := range n.outputs {
			if i >= len(outputs) || outputs[i].x == nil && outputs[i].items == nil {
				if !slices.Contains(n.dying, s) {
					kernel.Failf("the operator has no output %d", i)
				}
			} else if f.values[s.index] = outputs[i]; !outputs[i].known || outputs[i].twin != nil {
				live = append(live, s)
			}
		}
		live, kept = slices.DeleteFunc(live, func(s *slot) bool { return slices.Contains(n.dying, s) }), kept[:0]
		for _, s := range live {
			kept = f.values[s.index].appendTo(kept)
		}
		f.exec.ReleaseSince(mark, kept...)
	}
	place.Layer = outer
	return mapped(g.outputs, f.read)
}

// recall reports whether a node's memo has given it its output. Most nodes of an exported
// model only compute shapes, and this is their quick way.
func (f *frame) recall(n *node) bool {
	m := n.memo.Load()
	if m == nil || f.traced || len(m.outputs) != 1 || len(n.outputs) != 1 || len(m.inputs) != len(n.inputs) {
		return false
	}
	for i, s := range n.inputs {
		if s != nil && s.param != nil || f.read(s) != m.inputs[i] {
			return false
		}
	}
	f.values[n.outputs[0].index] = m.outputs[0]
	return true
}

func (f *frame) node(n *node, inputs []value) []value {
	switch {
	case n.phrase != nil:
		return f.say(n, inputs)
	case n.run == nil && sequences[n.op] != nil:
		return []value{sequences[n.op](&call{Tape: f.tape, node: n, frame: f, args: inputs})}
	case n.run == nil:
		return flows[n.op](f, n, inputs)
	case n.op == "CastLike" && len(inputs) == 2 && inputs[0].known: // which needs only the type of the second
		inputs[1] = known(examples[inputs[1].x.DType()])
	}
	return f.compute(n, inputs)
}

// compute runs an ordinary operator, on the host if it can.
func (f *frame) compute(n *node, inputs []value) []value {
	if outputs := f.onHost(n, inputs); outputs != nil {
		return f.withTwins(n, inputs, outputs)
	}
	return mapped(f.apply(f.tape, n, inputs), func(y *tensor.Tensor) value { return value{x: y} })
}

var examples = func() (scalars [tensor.Float64 + 1]*tensor.Tensor) {
	for dtype := tensor.Bool; dtype <= tensor.Float64; dtype++ {
		scalars[dtype] = tensor.Zeros(dtype)
	}
	return scalars
}()

func (f *frame) apply(t *autograd.Tape, n *node, inputs []value) []*tensor.Tensor {
	c := &call{Tape: t, node: n, frame: f, args: inputs}
	first := n.run(c)
	return append([]*tensor.Tensor{first}, c.rest...)
}

// measures reports whether an operator looks only at its input's shape.
func measures(op string) bool { return op == "Shape" || op == "Size" }

// onHost returns a node's outputs if they can be known, or else nil.
func (f *frame) onHost(n *node, inputs []value) []value {
	if f.traced { // a memo outlives the tape
		inputs = mapped(inputs, func(v value) value { v.twin = nil; return v })
	}
	next := memo{inputs: inputs}
	if measures(n.op) {
		next = memo{shape: inputs[0].x.Shape()}
	} else if isRandom(n.op) || slices.ContainsFunc(inputs, func(v value) bool { return !v.known }) {
		return nil
	}
	if m := n.memo.Load(); m != nil && slices.Equal(m.inputs, next.inputs) && slices.Equal(m.shape, next.shape) {
		return m.outputs
	}
	err := autograd.Infer(context.Background(), tensor.Host(), func(t *autograd.Tape) error {
		ys := f.apply(t, n, inputs)
		if !slices.ContainsFunc(ys, func(y *tensor.Tensor) bool { return y == nil || y.Len() > hostLimit }) {
			next.outputs = mapped(ys, func(y *tensor.Tensor) value { return known(exec.HostCopy(y)) })
		}
		return nil
	})
	if err != nil {
		return nil // the tape meets the same failure, and reports it with its place
	}
	n.memo.Store(new(next))
	return next.outputs
}

// onTape returns a value as an operand.
func onTape(t *autograd.Tape, v value) *tensor.Tensor {
	if !v.known || v.x == nil {
		return v.x
	}
	if v.twin != nil {
		return v.twin
	}
	if v.x.Len() == 1 { // needs no upload, and a compiled step makes a constant of it
		if number := tensor.Item[float64](v.x); v.x.DType().IsFloat() || max(number, -number) < 1<<53 {
			return t.Full(v.x.DType(), number, v.x.Shape()...)
		}
	}
	return t.Input(v.x)
}
