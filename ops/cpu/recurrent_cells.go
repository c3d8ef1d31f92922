package cpu

import (
	"github.com/spoolml/spool/internal/cpu/dense"
	"github.com/spoolml/spool/internal/cpu/vec"
	"github.com/spoolml/spool/internal/kernel"
)

// A cell does the arithmetic of one step for n units, by the formulas of ops.Cell.
type cell[T dense.Float] struct {
	loops *vec.Kernels[T]
	n     int
}

// part returns the ith of the parts of a row, each of which has a number for each unit.
func (c cell[T]) part(row []T, i int) []T { return row[i*c.n:][:c.n] }

func (c cell[T]) parts(row []T) (_, _, _, _ []T) {
	return c.part(row, 0), c.part(row, 1), c.part(row, 2), c.part(row, 3)
}

func (c cell[T]) apply(op kernel.MapOp, out, a, b []T) { c.loops.Map[op](out, a, b, nil, 0, 0) }

// mulAdd sets out to a·b + addend.
func (c cell[T]) mulAdd(out, a, b, addend []T) { c.loops.Map[kernel.MulAdd](out, a, b, addend, 0, 0) }

// advance moves the state on, and writes the step's notes.
func (c cell[T]) advance(kind kernel.Cell, notes, h, memory []T, x [4][]T, u []T) {
	switch kind {
	case kernel.LSTM:
		for gate := range 4 {
			c.apply(kernel.Add, c.part(notes, gate), x[gate], c.part(u, gate))
		}
		i, f, g, o := c.parts(notes)
		c.apply(kernel.Sigmoid, notes[:2*c.n], notes, nil)
		c.apply(kernel.Tanh, g, g, nil)
		c.apply(kernel.Sigmoid, o, o, nil)
		c.apply(kernel.Mul, h, i, g)
		c.mulAdd(memory, f, memory, h)
		c.apply(kernel.Tanh, h, memory, nil)
		c.apply(kernel.Mul, h, h, o)
	case kernel.GRU:
		r, z, m, un := c.parts(notes)
		c.apply(kernel.Add, r, x[0], u)
		c.apply(kernel.Add, z, x[1], c.part(u, 1))
		c.apply(kernel.Sigmoid, notes[:2*c.n], notes, nil)
		copy(un, c.part(u, 2))
		c.mulAdd(m, r, un, x[2])
		c.apply(kernel.Tanh, m, m, nil)
		c.apply(kernel.Sub, h, h, m)
		c.mulAdd(h, z, h, m)
	case kernel.RNN:
		c.apply(kernel.Add, h, x[0], u)
		c.apply(kernel.Tanh, h, h, nil)
		copy(notes, h)
	}
}

// retreat is advance's adjoint. It writes the gradient of x to slopes, followed for a GRU
// by that of uₙ. What it leaves in dh lacks the part that comes by way of u.
func (c cell[T]) retreat(kind kernel.Cell, slopes, dh, dc []T, notes [4][]T, carried, spare []T) {
	// through sets out to the gradient of a gate, given that of its product with a factor.
	through := func(op kernel.MapOp, out, gate, factor, slope []T) {
		c.apply(kernel.Mul, out, slope, factor)
		c.apply(op, out, out, gate)
	}
	tmp := c.part(spare, 0)
	switch kind {
	case kernel.LSTM:
		i, f, g, o := notes[0], notes[1], notes[2], notes[3]
		di, df, dg, do := c.parts(slopes)
		c.apply(kernel.Mul, tmp, i, g)
		c.mulAdd(tmp, f, carried, tmp)
		c.apply(kernel.Tanh, tmp, tmp, nil)
		through(kernel.SigmoidGrad, do, o, tmp, dh)
		through(kernel.TanhGrad, dh, tmp, o, dh)
		c.apply(kernel.Add, dc, dc, dh)
		through(kernel.SigmoidGrad, di, i, g, dc)
		through(kernel.SigmoidGrad, df, f, carried, dc)
		through(kernel.TanhGrad, dg, g, i, dc)
		c.apply(kernel.Mul, dc, dc, f)
		clear(dh)
	case kernel.GRU:
		r, z, m, un := notes[0], notes[1], notes[2], notes[3]
		dr, dz, dm, dun := c.parts(slopes)
		c.apply(kernel.Sub, tmp, carried, m)
		through(kernel.SigmoidGrad, dz, z, tmp, dh)
		c.loops.Map[kernel.Affine](tmp, z, nil, nil, -1, 1)
		through(kernel.TanhGrad, dm, m, tmp, dh)
		through(kernel.SigmoidGrad, dr, r, un, dm)
		c.apply(kernel.Mul, dun, dm, r)
		c.apply(kernel.Mul, dh, dh, z)
	case kernel.RNN:
		c.apply(kernel.TanhGrad, c.part(slopes, 0), dh, notes[0])
		clear(dh)
	}
}
