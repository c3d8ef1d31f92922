package nn

import (
	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// WithProjection makes an LSTM multiply each output by a further weight, W_hr, which leaves
// size features in place of hidden, in the state H too. It is PyTorch's proj_size. It saves
// weights but no time: a step costs what it would with no projection.
func WithProjection(size int) RecurrentOption {
	return recurrentOption(func(r *recurrent) { r.projected = size })
}

// project is the tape's Recurrent, for a weight [directions, 4·hidden, size] and a projection
// [directions, size, hidden]. The kernel runs on the outputs as they are before the projection,
// with the product of the two for its weight.
func (r *recurrent) project(t *autograd.Tape, x, weight, projection *tensor.Tensor, cfg ops.RecurrentConfig) (y, h, c *tensor.Tensor) {
	batch, length, start := x.Dim(0), x.Dim(1), cfg.H
	lengths := cfg.Lengths
	if cfg.H = nil; start != nil {
		if lengths == nil {
			lengths = t.Full(tensor.Int64, float64(length), batch)
		}
		// No such output need give the starting state, so its term joins each direction's first input.
		firsts := t.Mul(t.Unsqueeze(t.Shift(lengths, -1), 1), t.Arange(tensor.Int64, 0, float64(r.directions), 1))
		first := t.Equal(t.Unsqueeze(firsts, 1), t.Unsqueeze(t.Arange(tensor.Int64, 0, float64(length), 1), 1))
		term := t.Einsum("dbp,dgp->bdg", t.Cast(start, weight.DType()), weight)
		x = t.Add(x, t.Flatten(t.Mul(t.Unsqueeze(first, 3), t.Unsqueeze(term, 1)), 2))
	}
	y, h, c = t.Recurrent(x, t.MatMul(weight, projection), cfg)
	narrow := func(equation string, x *tensor.Tensor) *tensor.Tensor {
		return t.Cast(t.Einsum(equation, t.Cast(x, projection.DType()), projection), x.DType())
	}
	y = t.Flatten(narrow("bldh,dph->bldp", t.Reshape(y, batch, length, r.directions, r.hidden)), 2)
	if h = narrow("dbh,dph->dbp", h); start != nil {
		h = t.Where(t.Unsqueeze(t.Not(lengths), 1), start, h)
	}
	return y, h, c
}
