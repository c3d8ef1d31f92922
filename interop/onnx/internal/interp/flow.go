package interp

import (
	"math"
	"slices"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// flows has the operators that pass on values of any kind. It is filled by init, since they lead back to it.
var flows map[string]func(f *frame, n *node, inputs []value) []value

func init() {
	flows = map[string]func(*frame, *node, []value) []value{
		"If": branch, "Loop": loop, "Scan": scan, "Identity": func(_ *frame, _ *node, inputs []value) []value { return inputs },
	}
}

func (n *node) body(name string) *graph {
	if n.bodies[name] == nil {
		kernel.Failf("the attribute %s is missing", name)
	}
	return n.bodies[name]
}

func branch(f *frame, n *node, inputs []value) []value {
	if tensor.Item[bool](inputs[0].x) {
		return f.graph(n.body("then_branch"), nil)
	}
	return f.graph(n.body("else_branch"), nil)
}

// loop takes a count, a condition and the values that are carried. Its body also gives
// values that are stacked.
func loop(f *frame, n *node, inputs []value) []value {
	body, count, conditional := n.body("body"), math.MaxInt, inputs[1].x != nil
	if inputs[0].x != nil {
		count = tensor.Item[int](inputs[0].x)
	}
	state := inputs[1:]
	if !conditional {
		state[0] = known(tensor.Scalar(true))
	}
	stacks := make([][]value, len(body.outputs)-len(state))
	mark := f.exec.Mark()
	for i := 0; i < count && (!conditional || tensor.Item[bool](state[0].x)); i++ {
		kernel.Check(f.exec.Context().Err())
		outputs := f.graph(body, append([]value{known(tensor.Scalar(i))}, state...))
		state = outputs[:len(state)]
		for j, v := range outputs[len(state):] {
			stacks[j] = append(stacks[j], v)
		}
		if len(stacks) == 0 || i&(i+1) == 0 { // with stacks, seldom enough to stay linear
			var kept []*tensor.Tensor
			for _, v := range append(slices.Concat(stacks...), state...) {
				kept = v.appendTo(kept)
			}
			f.exec.ReleaseSince(mark, kept...)
		}
	}
	outputs := state[1:len(state):len(state)]
	for j, stack := range stacks {
		if len(stack) > 0 {
			outputs = append(outputs, f.compute(n.worker(func(c *call) *tensor.Tensor { return c.Stack(0, c.all()...) }), stack)[0])
			continue
		}
		port := body.ports[len(state)+j]
		shape := append([]int{0}, mapped(port.Shape, func(size int) int { return max(size, 0) })...)
		outputs = append(outputs, value{x: f.tape.Zeros(port.Type.DType(), shape...)})
	}
	return outputs
}

// scan takes the values that are carried, and then those of which the body gets a slice at each step.
func scan(f *frame, n *node, inputs []value) []value {
	body, count := n.body("body"), n.int("num_scan_inputs", 0)
	state, stacks := inputs[:len(inputs)-count], make([][]*tensor.Tensor, len(body.outputs)+count-len(inputs))
	axes, backwards := n.ints("scan_input_axes", count, 0), n.ints("scan_input_directions", count, 0)
	scanned := mapped(inputs[len(state):], func(v value) *tensor.Tensor { return onTape(f.tape, v) })
	for step := range scanned[0].Dim(axes[0]) {
		kernel.Check(f.exec.Context().Err())
		args := slices.Clone(state)
		for i, x := range scanned {
			args = append(args, value{x: f.tape.Select(x, axes[i], either(backwards[i] != 0, -1-step, step))})
		}
		outputs := f.graph(body, args)
		state = outputs[:len(state)]
		for i, v := range outputs[len(state):] {
			stacks[i] = append(stacks[i], onTape(f.tape, v))
		}
	}
	outputs := slices.Clone(state)
	axes, backwards = n.ints("scan_output_axes", len(stacks), 0), n.ints("scan_output_directions", len(stacks), 0)
	for i, stack := range stacks {
		if backwards[i] != 0 {
			slices.Reverse(stack)
		}
		outputs = append(outputs, value{x: f.tape.Stack(axes[i], stack...)})
	}
	return outputs
}
