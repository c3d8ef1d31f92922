package autograd

import (
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// This file composes a recurrent layer from simpler operations. That form is what an
// exporter sees, what Grad differentiates, and what the kernels are tested against.

// stepByStep is Recurrent, for arguments that have been checked.
func (t *Tape) stepByStep(x, weight *tensor.Tensor, cfg ops.RecurrentConfig) (y, endH, endC *tensor.Tensor) {
	var active *tensor.Tensor // [batch, length, 1]
	if cfg.Lengths != nil {
		active = t.Unsqueeze(t.Less(t.Arange(tensor.Int64, 0, float64(x.Dim(1)), 1), t.Unsqueeze(cfg.Lengths, 1)), 2)
	}
	var ys, hs, cs []*tensor.Tensor
	for direction, x := range t.Chunk(x, weight.Dim(0), 2) {
		y, h, c := t.sweep(x, t.Select(weight, 0, direction), cfg, direction, active)
		ys, hs, cs = append(ys, y), append(hs, h), append(cs, c)
	}
	if y = t.Concat(2, ys...); active != nil {
		y = t.MaskedFill(y, t.Not(active), 0)
	}
	if cfg.Cell == ops.LSTMCell {
		endC = t.Stack(0, cs...)
	}
	return y, t.Stack(0, hs...), endC
}

// sweep makes the pass in one direction.
func (t *Tape) sweep(x, weight *tensor.Tensor, cfg ops.RecurrentConfig, direction int, active *tensor.Tensor) (y, h, c *tensor.Tensor) {
	wide := kernel.Wide(x.DType())
	own := func(all *tensor.Tensor, shape ...int) *tensor.Tensor {
		if all == nil {
			return t.Zeros(wide, shape...)
		}
		return t.as(t.Select(all, 0, direction), wide)
	}
	bias := t.as(own(cfg.Bias, weight.Dim(0)), x.DType())
	if h = own(cfg.H, x.Dim(0), weight.Dim(1)); cfg.Cell == ops.LSTMCell {
		c = own(cfg.C, x.Dim(0), weight.Dim(1))
	}
	outputs := make([]*tensor.Tensor, x.Dim(1))
	for i := range outputs {
		if direction == 1 {
			i = len(outputs) - 1 - i
		}
		mark := t.exec.Mark()
		nextH, nextC := t.cell(cfg.Cell, t.precise(t.Select(x, 1, i)), t.Linear(t.as(h, x.DType()), weight, bias), h, c)
		if active != nil {
			on := t.Select(active, 1, i)
			if nextH = t.Where(on, nextH, h); c != nil {
				nextC = t.Where(on, nextC, c)
			}
		}
		t.exec.ReleaseSince(mark, nextH, nextC)
		h, c, outputs[i] = nextH, nextC, nextH
	}
	return t.Stack(1, outputs...), h, c
}

// cell makes one step, by the formulas of [ops.Cell].
func (t *Tape) cell(kind ops.Cell, x, u, h, c *tensor.Tensor) (nextH, nextC *tensor.Tensor) {
	switch kind {
	case ops.LSTMCell:
		g := t.Chunk(t.Add(x, u), 4, 1)
		c = t.MulAdd(t.Sigmoid(g[1]), c, t.Mul(t.Sigmoid(g[0]), t.Tanh(g[2])))
		return t.Mul(t.Sigmoid(g[3]), t.Tanh(c)), c
	case ops.GRUCell:
		size := h.Dim(1)
		xs, us := t.Split(x, 1, 2*size, size), t.Split(u, 1, 2*size, size)
		gates := t.Chunk(t.Sigmoid(t.Add(xs[0], us[0])), 2, 1)
		m := t.Tanh(t.MulAdd(gates[0], us[1], xs[1]))
		return t.MulAdd(gates[1], t.Sub(h, m), m), nil
	default:
		return t.Tanh(t.Add(x, u)), nil
	}
}
