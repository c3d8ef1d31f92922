package onnx

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/trace"
	"github.com/spoolml/spool/tensor"
)

// A translator turns the calls of one pass into a graph. It works back from the
// outputs, so what they do not depend on is left out.
type translator struct {
	*graph
	calls  map[*tensor.Tensor]trace.Call // by their outputs
	orders map[*tensor.Tensor]int        // in which they were made
	names  map[*tensor.Tensor]string
	ends   map[*tensor.Tensor][]string // the last states of recurrent layers, by their outputs
	flow   *flow
	// dynamic says that sizes other than the batch's vary, so that no attribute may follow them.
	dynamic bool
}

func (s *settings) trace(ctx context.Context, dev tensor.Device, f Func, examples []*tensor.Tensor) (*graph, error) {
	g := &graph{uses: map[string]int{}, shapes: map[string][]int{}}
	tr := &translator{
		graph: g, calls: map[*tensor.Tensor]trace.Call{}, orders: map[*tensor.Tensor]int{}, names: map[*tensor.Tensor]string{},
		ends: map[*tensor.Tensor][]string{}, flow: newFlow(), dynamic: len(s.dynamic) > 0,
	}
	defer tr.flow.stop()
	record := func(c trace.Call) {
		tr.calls[c.Output], tr.orders[c.Output] = c, len(tr.orders)
		tr.flow.call(c)
	}
	var outputs []*tensor.Tensor
	err := autograd.Infer(trace.With(ctx, record), dev, func(t *autograd.Tape) error {
		tr.flow.watch((*exec.Context)(t.Ops()))
		inputs := make([]*tensor.Tensor, len(examples))
		for i, x := range examples {
			inputs[i] = t.Input(exec.HostCopy(x)) // which nobody else reads
			tr.flow.vary(inputs[i], "an input")
			tr.names[inputs[i]] = tr.portName(s.inputs, "input", i, len(examples))
			tr.shapes[tr.names[inputs[i]]] = x.Shape()
			tr.inputs = append(tr.inputs, port{tr.names[inputs[i]], x.DType(), x.Shape()})
		}
		outputs = f(t, inputs)
		tr.flow.use(outputs...)
		return nil
	})
	// A GPU reports an index that is out of range only now, and a survey's sizes may well give one.
	if late := dev.Synchronize(); err == nil && late != nil {
		err = &tensor.Error{Op: "Synchronize", Err: late}
	}
	if err != nil {
		return nil, err
	}
	if what := tr.flow.read.Load(); what != nil && !s.reads {
		unsupported("the pass reads %s into Go, and the graph would keep what it did with the example's; use the tape's operations or, if the value is only logged, WithLoggedValues", *what)
	}
	if len(outputs) == 0 {
		kernel.Failf("there are no outputs")
	}
	for i, y := range outputs {
		if y == nil {
			kernel.Failf("output %d is nil", i)
		}
		tr.outputs = append(tr.outputs, port{tr.portName(s.outputs, "output", i, len(outputs)), y.DType(), y.Shape()})
	}
	for i, y := range outputs {
		name := tr.outputs[i].name
		origin := fmt.Sprintf("output %q", name)
		x := tr.value(y, origin)
		tr.nodes = append(tr.nodes, node{op: "Identity", origin: origin, inputs: []string{x}, outputs: []string{name}, order: len(tr.orders)})
	}
	// In the order of the pass, a size that it read comes before the literal that it made of it.
	slices.SortStableFunc(tr.nodes, func(a, b node) int { return a.order - b.order })
	return tr.graph, nil
}

func unsupported(format string, args ...any) {
	kernel.Fail(fmt.Errorf("%s: %w", fmt.Sprintf(format, args...), errors.ErrUnsupported))
}

// value returns x's name in the graph, and first adds what makes it.
func (tr *translator) value(x *tensor.Tensor, user string) string {
	if tr.flow.overwritten[x] {
		unsupported("%s uses a tensor that was written in place, which the tape did not see: use its Where, Scatter or Concat", user)
	}
	if name, ok := tr.names[x]; ok {
		return name
	}
	if c, ok := tr.calls[x]; ok {
		tr.names[x] = tr.translate(c)
		tr.shapes[tr.names[x]] = x.Shape()
		return tr.names[x]
	}
	// The pass is over: what it made is gone, and what is left is a constant.
	if kernel.Handle(x).Err() != nil {
		unsupported("%s uses a tensor that the tape did not see made: it came from package ops, or from a view method of a tensor in place of the tape's", user)
	}
	tr.mustBeConstant(x, user)
	return tr.weight(x, "")
}

// mustBeConstant fails unless x has, now that the pass is over, the values that
// every pass would find in it.
func (tr *translator) mustBeConstant(x *tensor.Tensor, user string) {
	if tr.flow.use(x); tr.flow.varies(x) || tr.flow.overwritten[x] {
		unsupported("%s uses a tensor that the pass changes, or that it computes and brings back as a constant, as Keep and Retain do", user)
	}
}

func (tr *translator) weight(x *tensor.Tensor, name string) string {
	if _, ok := tr.names[x]; !ok {
		tr.names[x] = tr.unique(cmp.Or(name, "weight"))
		tr.weights = append(tr.weights, weight{tr.names[x], x})
	}
	return tr.names[x]
}

func (tr *translator) translate(c trace.Call) string {
	origin := c.Op
	if c.Op == "Custom" {
		origin = fmt.Sprintf("custom operation %q", c.Args[0])
	}
	if c.Layer != "" {
		origin += " in layer " + c.Layer
	}
	switch c.Op {
	case "Param":
		p := c.Args[0].(*autograd.Param)
		tr.mustBeConstant(c.Output, fmt.Sprintf("the parameter %q", p.Name()))
		return tr.weight(p.Value(), p.Name())
	case "Custom": // its Forward was traced like the rest
		return tr.value(c.Args[1].(*tensor.Tensor), origin)
	}
	m, ok := mappings[c.Op]
	if !ok {
		unsupported("%s has no mapping to ONNX", origin)
	}
	s := &site{builder: builder{tr.graph, origin, tr.orders[c.Output]}, Call: c, tr: tr, work: c.Output.DType()}
	s.result = s.work
	y := m(s)
	return s.cast(y, s.result, c.Output.DType())
}

// A site is a call that is being translated.
type site struct {
	builder
	trace.Call
	tr *translator
	// ONNX does not promote types, so operands are cast to work. The mapping gives
	// a value of type result. Both start as the type of the call's output.
	work, result tensor.DType
}

// of returns x in the working type.
func (s *site) of(x *tensor.Tensor) string { return s.cast(s.tr.value(x, s.origin), x.DType(), s.work) }

// in returns the ith input in the working type, and raw in its own.
func (s *site) in(i int) string  { return s.of(s.Inputs[i]) }
func (s *site) raw(i int) string { return s.tr.value(s.Inputs[i], s.origin) }

// all returns the inputs that are not absent, in the working type.
func (s *site) all() (names []string) {
	for _, x := range s.Inputs {
		if x != nil {
			names = append(names, s.of(x))
		}
	}
	return names
}

func (s *site) number(v float64) string { return s.scalar(s.work, v) }
func (s *site) int(arg int) int         { return s.Args[arg].(int) }
func (s *site) float(arg int) float64   { return s.Args[arg].(float64) }

// arithmetic moves the work to int64 from the types that ONNX hardly computes in.
func (s *site) arithmetic() *site {
	s.work = max(s.work, tensor.Int64)
	s.result = s.work
	return s
}
