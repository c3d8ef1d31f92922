package interp

import (
	"math"
	"slices"
	"strings"

	"github.com/spoolml/spool/interop/onnx/internal/proto"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

var recurrent = map[string]operator{
	"RNN":  recur(cell{(*pass).plain, ops.RNNCell, []int{0}, []string{"Tanh"}}),
	"GRU":  recur(cell{(*pass).gru, ops.GRUCell, []int{1, 0, 2}, []string{"Sigmoid", "Tanh"}}),
	"LSTM": recur(cell{(*pass).lstm, ops.LSTMCell, []int{0, 2, 3, 1}, []string{"Sigmoid", "Tanh", "Tanh"}}),
}

type cell struct {
	step        func(p *pass, x, h, memory *tensor.Tensor) (_, _ *tensor.Tensor) // x is projected already
	own         ops.Cell
	gates       []int // ONNX's, in the order of the tape's
	activations []string
}

// A pass is one direction of a layer.
type pass struct {
	*call
	cell
	direction    int
	weight, bias *tensor.Tensor // of the state; the bias may be nil
}

func recur(kind cell) operator {
	return func(c *call) *tensor.Tensor {
		// The work is done with the batch first.
		swap := func(x *tensor.Tensor) *tensor.Tensor {
			if c.is("layout") {
				return x
			}
			return c.Transpose(x, 0, 1)
		}
		x, lengths := swap(c.in(0)), c.optional(4)
		var ys, hs, memories []*tensor.Tensor
		for d, backwards := range choice(c, "direction", "forward", map[string][]bool{"forward": {false}, "reverse": {true}, "bidirectional": {false, true}}) {
			p := &pass{call: c, cell: kind, direction: d, weight: c.Select(c.in(2), 0, d)}
			start := func(i int) *tensor.Tensor {
				if !c.has(i) {
					return c.Zeros(x.DType(), x.Dim(0), p.weight.Dim(1))
				}
				return c.Select(swap(c.in(i)), 1, d)
			}
			turn := func(x *tensor.Tensor) *tensor.Tensor {
				if backwards {
					return c.reversed(x, lengths, 1, 0)
				}
				return x
			}
			var bias *tensor.Tensor
			if c.has(3) {
				both := c.Chunk(c.Select(c.in(3), 0, d), 2, 0)
				bias, p.bias = both[0], both[1]
			}
			y, h, memory := p.sequence(turn(x), c.Select(c.in(1), 0, d), bias, start(5), start(6))
			ys, hs, memories = append(ys, turn(y)), append(hs, h), append(memories, memory)
		}
		y := c.Stack(2, ys...)
		if !c.is("layout") {
			y = c.Permute(y, 1, 2, 0, 3)
		}
		return c.outputs(y, swap(c.Stack(1, hs...)), swap(c.Stack(1, memories...)))
	}
}

func (p *pass) sequence(x, weight, bias, h, memory *tensor.Tensor) (_, _, _ *tensor.Tensor) {
	names, lengths := p.attrs["activations"].Strings, p.optional(4)
	usual := len(names) == 0 || slices.Equal(names, slices.Repeat(p.activations, len(names)/len(p.activations)))
	// The tape's layer needs the weights in another order, and one step does not repay copying them.
	if !usual || x.Dim(1) == 1 || p.has(7) || p.float("clip", 0) != 0 || p.is("input_forget") || p.op == "GRU" && !p.is("linear_before_reset") {
		return p.stepByStep(p.Linear(x, weight, bias), h, memory)
	}
	cfg := ops.RecurrentConfig{Cell: p.own, H: p.Unsqueeze(h, 0), Lengths: lengths}
	if p.op == "LSTM" {
		cfg.C = p.Unsqueeze(memory, 0)
	}
	if bias != nil {
		cfg.Bias = p.Unsqueeze(p.reordered(p.bias, 0), 0)
	}
	y, h, end := p.Recurrent(p.reordered(p.Linear(x, weight, bias), -1), p.Unsqueeze(p.reordered(p.weight, 0), 0), cfg)
	if p.op == "LSTM" {
		memory = p.like(p.Squeeze(end, 0))
	}
	return p.like(y), p.like(p.Squeeze(h, 0)), memory
}

func (p *pass) reordered(x *tensor.Tensor, axis int) *tensor.Tensor {
	parts := p.Chunk(x, len(p.gates), axis)
	return p.Concat(axis, mapped(p.gates, func(gate int) *tensor.Tensor { return parts[gate] })...)
}

func (p *pass) stepByStep(x, h, memory *tensor.Tensor) (_, _, _ *tensor.Tensor) {
	var ys []*tensor.Tensor
	for i := range x.Dim(1) {
		state := p.MultiScope(func() []*tensor.Tensor {
			nextH, nextMemory := p.step(p, p.Select(x, 1, i), h, memory)
			if !p.has(4) {
				return []*tensor.Tensor{nextH, nextH, nextMemory}
			}
			going := p.Unsqueeze(p.Greater(p.in(4), p.Full(tensor.Int64, float64(i))), 1)
			return []*tensor.Tensor{p.Where(going, nextH, p.scalar(h, 0)), p.Where(going, nextH, h), p.Where(going, nextMemory, memory)}
		})
		ys, h, memory = append(ys, state[0]), state[1], state[2]
	}
	return p.Stack(1, ys...), h, memory
}

var gateFunctions = map[string]unaryFunc{"sigmoid": (*tape).Sigmoid, "tanh": (*tape).Tanh, "relu": (*tape).ReLU, "softplus": (*tape).Softplus}

// activate applies the ith of the cell's functions.
func (p *pass) activate(i int, x *tensor.Tensor) *tensor.Tensor {
	name := p.activations[i]
	if names := p.attrs["activations"].Strings; len(names) > 0 {
		name = names[p.direction*len(p.activations)+i]
	}
	f := gateFunctions[strings.ToLower(name)]
	if f == nil {
		proto.Unsupported("the activation %s", name)
	}
	if limit := p.float("clip", math.Inf(1)); !math.IsInf(limit, 1) && i < 2 {
		x = p.Clamp(x, -limit, limit)
	}
	return f(p.Tape, x)
}

func (p *pass) plain(x, h, memory *tensor.Tensor) (_, _ *tensor.Tensor) {
	return p.activate(0, p.Add(x, p.Linear(h, p.weight, p.bias))), memory
}

func (p *pass) gru(x, h, memory *tensor.Tensor) (_, _ *tensor.Tensor) {
	xs, hs := p.Chunk(x, 3, 1), p.Chunk(p.Linear(h, p.weight, p.bias), 3, 1)
	update, reset := p.activate(0, p.Add(xs[0], hs[0])), p.activate(0, p.Add(xs[1], hs[1]))
	recalled := p.Mul(reset, hs[2])
	if !p.is("linear_before_reset") {
		recalled = p.Chunk(p.Linear(p.Mul(reset, h), p.weight, p.bias), 3, 1)[2]
	}
	fresh := p.activate(1, p.Add(xs[2], recalled))
	return p.MulAdd(update, p.Sub(h, fresh), fresh), memory
}

func (p *pass) lstm(x, h, memory *tensor.Tensor) (_, _ *tensor.Tensor) {
	const input, output, forget, candidate = 0, 1, 2, 3
	sums := p.Chunk(p.Add(x, p.Linear(h, p.weight, p.bias)), 4, 1)
	gate := func(i int) *tensor.Tensor {
		if p.has(7) { // peepholes
			sums[i] = p.MulAdd(p.Chunk(p.Select(p.in(7), 0, p.direction), 3, 0)[i], memory, sums[i])
		}
		return p.activate(0, sums[i])
	}
	in, keep := gate(input), gate(forget)
	if p.is("input_forget") {
		keep = p.Affine(in, -1, 1)
	}
	memory = p.MulAdd(keep, memory, p.Mul(in, p.activate(1, sums[candidate])))
	return p.Mul(gate(output), p.activate(2, memory)), memory
}
