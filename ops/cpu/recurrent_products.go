package cpu

import (
	"github.com/spoolml/spool/internal/cpu/dense"
	"github.com/spoolml/spool/internal/cpu/isa"
	"github.com/spoolml/spool/internal/cpu/parallel"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// These are the three ways to give a recurrence's shards their multiply.

// readInPlace takes the weights from alternate ends, so that each round starts on those
// that the last one left in the cache.
func (r *recurrence[T]) readInPlace(w []T) {
	const pieces = 4 // of each gate
	for i := range r.shards {
		p := &r.shards[i]
		d := dense.Dots[T]{X: make([][]T, p.rows), Stride: p.width, Step: 1, Column: r.hidden}
		p.multiply = func(round int) {
			for i := range d.X {
				d.X[i] = r.messages[r.messageAt(p, round)+i*r.stride:][:r.hidden]
			}
			for piece := range r.out * pieces {
				if round%2 == 1 {
					piece = r.out*pieces - 1 - piece
				}
				gate := piece / pieces
				d.C, d.W = p.products[gate*p.units:], w[((p.direction*r.out+r.order[gate])*r.hidden+p.unit)*r.hidden:]
				d.Run(parallel.Span(p.units, pieces, piece%pieces))
			}
		}
	}
}

// packBFloat is given the most rows and columns that a shard's products have.
func (r *recurrence[T]) packBFloat(l *loan, w *tensor.Tensor, backward bool, rows, cols int) {
	messages, depth := borrow[dense.BFloat](l, len(r.messages)), r.in*r.hidden
	r.narrowed = array[T]{bytes: as[byte](messages), dtype: tensor.BFloat16}
	right := rooms[dense.BFloat](l, r.directions*r.unitParts, dense.Squared(cols)*dense.Squared(depth))
	left := rooms[dense.BFloat](l, len(r.shards), dense.Squared(rows)*dense.Squared(depth))
	rowStride, colStride := r.weightStrides(backward)
	parallel.Do(len(right), parallel.Workers(), func(share, _ int) {
		unit, units := r.unitsOf(share)
		own := kernel.Data[dense.BFloat](w)[share/r.unitParts*w.Dim(1)*r.hidden+unit*colStride:]
		panels := dense.PackBFloat(right[share][0], dense.Operand[dense.BFloat]{Data: own, Batch: r.hidden * colStride, Row: rowStride, Col: colStride}, r.out, depth, units)
		for i := share * r.rowParts; i < (share+1)*r.rowParts; i++ {
			p := &r.shards[i]
			multiply := panels.Multiplier(left[i][0], p.rows, r.stride)
			p.multiply = func(round int) { multiply(as[float32](p.products), messages[r.messageAt(p, round):]) }
		}
	})
}

func (r *recurrence[T]) packWide(l *loan, w *tensor.Tensor, backward bool) {
	panels, cols := r.panels(l, w, backward), dense.Offsets(r.in*r.hidden, 1)
	for i := range r.shards {
		p := &r.shards[i]
		p.multiply = func(round int) {
			messages := dense.Left[T]{Data: r.messages[r.messageAt(p, round):], Rows: p.rows, Stride: r.stride, Cols: cols}
			panels[i/r.rowParts].Multiply(p.products, p.width, messages, r.out*p.units)
		}
	}
}

// weightStrides returns those of the weights as a right operand.
func (r *recurrence[T]) weightStrides(backward bool) (row, col int) {
	if backward {
		return r.hidden, 1
	}
	return 1, r.hidden
}

// panels returns the shares of w.
func (r *recurrence[T]) panels(l *loan, w *tensor.Tensor, backward bool) []dense.Panels[T] {
	pack := func(room func(n int) []T) []dense.Panels[T] {
		src, panels := widened[T](l, w), make([]dense.Panels[T], r.directions*r.unitParts)
		rowStride, colStride := r.weightStrides(backward)
		rooms := make([][]T, len(panels))
		rows := dense.Offsets(r.in*r.hidden, rowStride)
		for share := range rooms {
			_, units := r.unitsOf(share)
			rooms[share] = room(len(rows) * dense.Padded(r.out*units))
		}
		parallel.Do(len(panels), parallel.Workers(), func(share, _ int) {
			unit, units := r.unitsOf(share)
			cols := make([]int, r.out*units)
			for j := range cols {
				cols[j] = (r.order[j/units]*r.hidden + unit + j%units) * colStride
			}
			panels[share] = dense.Pack(rooms[share], src[share/r.unitParts*w.Dim(1)*r.hidden:], rows, cols)
		})
		return panels
	}
	type form struct {
		dtype                                 tensor.DType
		directions, gates, hidden, parts, set int
		order                                 [4]int
	}
	if !backward {
		kept := l.b.keeper(w)(form{w.DType(), r.directions, r.out, r.hidden, r.unitParts, int(isa.Active()), r.order}, func() (any, int) {
			return pack(func(int) []T { return nil }), w.Len() * kernel.Wide(w.DType()).Size()
		})
		if kept != nil {
			return kept.([]dense.Panels[T])
		}
	}
	return pack(func(n int) []T { return borrow[T](l, n) })
}
