package autograd

import (
	"slices"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

// mixRows returns sum, which may be nil, plus for each k the rows of the contiguous table [rows, width] at places[k]
// times weights[k]. The places are in range and have one shape, to which the weights broadcast.
func (t *Tape) mixRows(sum, table *tensor.Tensor, places, weights []*tensor.Tensor) *tensor.Tensor {
	if t.composes(table) || places[0].Len() == 0 || t.exec.Backend().Mixer() == nil {
		return t.composedMix(sum, table, places, weights)
	}
	points := places[0].Shape()
	stacked := func(xs []*tensor.Tensor) *tensor.Tensor {
		xs = slices.Clone(xs)
		for k, x := range xs {
			xs[k] = t.Reshape(t.Expand(x, points...), -1)
		}
		return t.Contiguous(t.Stack(0, xs...))
	}
	y := t.Reshape(t.mix(table, stacked(places), stacked(weights)), append(points, table.Dim(1))...)
	if sum == nil {
		return y
	}
	return t.Add(sum, y)
}

func (t *Tape) composedMix(sum, table *tensor.Tensor, places, weights []*tensor.Tensor) *tensor.Tensor {
	if sum == nil {
		sum = t.Zeros(table.DType())
	}
	sum = t.Input(sum)
	for k, place := range places {
		sum = t.replace(sum, func() *tensor.Tensor { return t.MulAdd(t.Embedding(table, place), t.Unsqueeze(weights[k], -1), sum) })
	}
	return sum
}

// mix runs the kernel, whose adjoint looks the rows up again in place of saving them.
func (t *Tape) mix(table, places, weights *tensor.Tensor) *tensor.Tensor {
	o := t.exec.Begin("MixRows", table, places, weights)
	y := o.New(table.DType(), layout.RowMajor, places.Dim(1), table.Dim(1))
	o.Backend().Mixer().Mix(&kernel.Mix{Y: y, Table: table, Places: places, Weights: weights})
	if n := t.node(call("MixRows"), y, table, weights); n != nil {
		k := kernel.Mix{Table: n.save(table), Places: n.save(places), Weights: n.save(weights)}
		n.pull = func(s *step) { t.pullMix(s, k) }
	}
	return o.End(y)
}

func (t *Tape) pullMix(s *step, k kernel.Mix) {
	if t.recording {
		s.through(func(in []*tensor.Tensor) []*tensor.Tensor {
			return list(t.Sum(t.Mul(t.Embedding(in[0], k.Places), t.Unsqueeze(in[1], -1)), 0))
		}, k.Table, k.Weights)
		return
	}
	o := t.exec.Begin("MixRowsBackward", s.dy, k.Table)
	var fresh *tensor.Tensor
	if s.wants(0) {
		// As in sendScattered, many mixes of one table do not cost a pass over it each.
		if k.DTable = s.pass.at(s.inputs[0]).grad; k.DTable == nil || !writable(k.DTable) || !k.DTable.IsContiguous() {
			fresh = o.Fill(o.Like(k.Table, s.dtype), 0)
			k.DTable = fresh
		}
		kernel.Handle(k.DTable).Buffer.Touch()
	}
	if s.wants(1) {
		k.DWeights = o.Like(k.Weights, s.dtype)
	}
	k.Y = o.Contiguous(s.dy)
	o.Backend().Mixer().MixGrad(&k)
	o.End(fresh, k.DWeights)
	s.sendAll(fresh, k.DWeights)
}
