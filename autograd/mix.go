package autograd

import (
	"runtime"
	"slices"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

// mixRows returns sum plus, for each k, the rows of table [rows, width] at places[k] times
// weights[k]. The places are in range and have one shape, to which the weights broadcast.
func (t *Tape) mixRows(sum, table *tensor.Tensor, places, weights []*tensor.Tensor) *tensor.Tensor {
	if t.composes(table) || places[0].Len() == 0 || t.exec.Backend().Fusion().Batches {
		return t.composedMix(sum, table, places, weights)
	}
	points, width := places[0].Shape(), table.Dim(1)
	columns := func(xs []*tensor.Tensor) (flat []*tensor.Tensor) {
		for _, x := range xs {
			flat = append(flat, t.Reshape(t.Expand(x, points...), -1, 1))
		}
		return flat
	}
	shape := slices.Concat(points, []int{width})
	m := mix{t, table, columns(places), columns(weights)}
	return t.Reshape(m.addTo(t.Reshape(t.Expand(sum, shape...), -1, width)), shape...)
}

func (t *Tape) composedMix(sum, table *tensor.Tensor, places, weights []*tensor.Tensor) *tensor.Tensor {
	sum = t.Input(sum)
	for k, place := range places {
		sum = t.replace(sum, func() *tensor.Tensor { return t.MulAdd(t.Embedding(table, place), t.Unsqueeze(weights[k], -1), sum) })
	}
	return sum
}

// A mix is mixRows where calling a kernel costs little. It takes a band of points at a time, so the
// rows that it looks up stay in the cache, and its adjoint looks them up again in place of saving them.
type mix struct {
	*Tape
	table           *tensor.Tensor
	places, weights []*tensor.Tensor // [points, 1]
}

// A band takes some rows of a matrix.
type band func(*tensor.Tensor) *tensor.Tensor

func (m mix) eachBand(f func(of band)) {
	const cached = 1 << 17 // elements for each core
	points, size := m.places[0].Len(), max(cached*runtime.GOMAXPROCS(0)/m.table.Dim(1), 1)
	for lo := 0; lo < points; lo += size {
		mark := m.exec.Mark()
		f(func(x *tensor.Tensor) *tensor.Tensor { return x.Slice(0, lo, min(lo+size, points), 1) })
		m.exec.ReleaseSince(mark)
	}
}

// index returns the k-th places of a band, for each column of the table.
func (m mix) index(k int, of band) *tensor.Tensor { return of(m.places[k]).Expand(-1, m.table.Dim(1)) }

func (m mix) addTo(sum *tensor.Tensor) *tensor.Tensor {
	c := m.exec
	y := c.New(sum.DType(), layout.RowMajor, sum.Shape()...)
	m.eachBand(func(of band) {
		rows, total := c.Like(of(y), y.DType()), of(sum)
		for k, weight := range m.weights {
			c.Backend().Gather(rows, m.table, m.index(k, of), 0)
			total = c.Map(kernel.Map{Op: kernel.MulAdd, Out: of(y), A: rows, B: of(weight), C: total})
		}
	})
	if n := m.node(call("MixRows"), y, slices.Concat(list(sum, m.table), m.weights)...); n != nil {
		m.table = n.save(m.table)
		for k := range m.places {
			m.places[k], m.weights[k] = n.save(m.places[k]), n.save(m.weights[k])
		}
		n.pull = m.pull
	}
	return y
}

// pull sends gradients to the sum, the table and each of the weights.
func (m mix) pull(s *step) {
	if m.recording {
		s.through(func(in []*tensor.Tensor) []*tensor.Tensor {
			terms := m.composedMix(m.Zeros(s.dtype), in[1], m.places, in[2:])
			if terms = m.Squeeze(terms, 1); in[0] != nil {
				terms = m.Add(terms, in[0])
			}
			return list(terms)
		}, slices.Concat(list(nil, m.table), m.weights)...)
		return
	}
	o, grads := m.exec.Begin("MixRowsBackward", s.dy, m.table), make([]*tensor.Tensor, len(s.inputs))
	var dTable *tensor.Tensor
	if s.wants(1) {
		// As in sendScattered, many mixes of one table do not cost a pass over it each.
		if dTable = s.pass.at(s.inputs[1]).grad; dTable == nil || !writable(dTable) {
			dTable = o.Fill(o.Like(m.table, s.dtype), 0)
			grads[1] = dTable
		}
		kernel.Handle(dTable).Buffer.Touch()
	}
	for k, weight := range m.weights {
		if s.wants(2 + k) {
			grads[2+k] = o.Like(weight, s.dtype)
		}
	}
	m.eachBand(func(of band) {
		dy := o.Contiguous(of(s.dy))
		rows := o.New(s.dtype, layout.RowMajor, dy.Shape()...)
		for k, weight := range m.weights {
			if dw := grads[2+k]; dw != nil {
				o.Backend().Gather(rows, m.table, m.index(k, of), 0)
				o.Map(kernel.Map{Op: kernel.Mul, Out: rows, A: rows, B: dy})
				o.Backend().Reduce(&kernel.Reduce{Op: kernel.Sum, Out: of(dw), X: rows, Scale: 1})
			}
			if dTable != nil {
				o.Map(kernel.Map{Op: kernel.Mul, Out: rows, A: dy, B: of(weight)})
				o.Backend().ScatterAdd(dTable, rows, m.index(k, of), 0)
			}
		}
	})
	o.End(grads...)
	grads[0] = s.dy
	s.sendAll(grads...)
}
