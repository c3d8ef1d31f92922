package program

import (
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// expandRows writes each LayerNorm, RMS norm and softmax as loops, where one fused kernel
// can do them. That kernel then takes in its neighbours too: the residual sum before a norm,
// the cast and the bias's gradient after its gradient, the mask and the dropout around a softmax.
func expandRows(p *program) {
	if p.fusion.Folds != kernel.ManyFolds {
		return
	}
	var out []*instruction
	for _, in := range p.instructions {
		r := rowBuilder{builder: builder{program: p, of: in}}
		if in.call != nil {
			switch k := in.call.args.(type) {
			case *kernel.RowNorm:
				if r.fits(&k.X, 2) {
					r.forward(k)
				}
			case *kernel.RowNormGrad:
				if r.fits(&k.X, 2) && in.field(&k.DX) != nil && in.field(&k.Addend) == nil {
					r.backward(k)
				}
			case *softmax:
				if r.fits(&k.X, 3) {
					r.softmax(k)
				}
			}
		}
		for _, l := range r.made {
			l.feeds = true
			out = append(out, l)
		}
		if len(r.made) == 0 {
			out = append(out, in)
		} else {
			out[len(out)-1].feeds = false
		}
	}
	p.instructions = out
}

// A rowBuilder writes loops over a matrix.
type rowBuilder struct {
	builder
	rows, columns int
	wide          tensor.DType
}

// fits takes the matrix in a field of that rank, whose further axes must be of one element. Its
// gradient holds about twice as much of a row in registers as the longest that a kernel takes.
func (r *rowBuilder) fits(field **tensor.Tensor, rank uint8) bool {
	x := r.of.field(field)
	r.rows, r.columns, r.wide = x.dims[0], x.dims[1], kernel.Wide(x.dtype)
	return x.rank == rank && x.len() == r.rows*r.columns && min(r.rows, r.columns) >= shortestFold && 2*r.columns <= r.fusion.LongestRow
}

// spread returns a vector over the matrix, with the given steps down and across.
func (r *rowBuilder) spread(vector view, down, across int) view {
	v := vector.emptied()
	v.push(r.rows, down)
	v.push(r.columns, across)
	return v
}

func (r *rowBuilder) matrix(field **tensor.Tensor) view {
	v, _ := flatField(r.of, field)
	return v
}

func (r *rowBuilder) byRow(field **tensor.Tensor) (_ view, given bool) {
	v, given := flatField(r.of, field)
	return r.spread(v, 1, 0), given
}

func (r *rowBuilder) byColumn(field **tensor.Tensor) (_ view, given bool) {
	v, given := flatField(r.of, field)
	return r.spread(v, 0, 1), given
}

func (r *rowBuilder) foldInto(out view, op kernel.ReduceOp, scale float64, v view) view {
	return r.into(out, loop{fold: op, p: scale, length: r.columns, spacing: 1}, v)
}

// fold returns each row's result at each of its places.
func (r *rowBuilder) fold(op kernel.ReduceOp, scale float64, v view) view {
	return r.foldInto(r.spread(r.newTemporary(r.wide, r.rows), 1, 0), op, scale, v)
}

func (r *rowBuilder) mean(v view) view { return r.fold(kernel.Sum, 1/float64(r.columns), v) }

func (r *rowBuilder) softmax(k *softmax) {
	x := r.cast(r.matrix(&k.X), r.wide)
	x = r.apply(kernel.Sub, x, r.fold(kernel.Largest, 1, x))
	y := r.apply(kernel.Exp, x)
	if sum := r.fold(kernel.Sum, 1, y); k.Log {
		y = r.apply(kernel.Sub, x, r.apply(kernel.Log, sum))
	} else {
		y = r.apply(kernel.Div, y, sum)
	}
	r.into(r.matrix(&k.Y), loop{op: kernel.Copy}, y)
}

func (r *rowBuilder) forward(k *kernel.RowNorm) {
	x := r.cast(r.matrix(&k.X), r.wide)
	if mean, given := r.byRow(&k.Mean); given {
		x = r.apply(kernel.Sub, x, r.foldInto(mean, kernel.Sum, 1/float64(r.columns), x))
	}
	squares := r.mean(r.apply(kernel.Mul, x, x))
	variance := squares.emptied()
	variance.push(r.rows, 1)
	invStd := r.into(r.matrix(&k.InvStd), loop{op: kernel.Rsqrt}, r.affine(variance, 1, k.Eps))
	y := r.apply(kernel.Mul, x, r.spread(invStd, 1, 0))
	if scale, given := r.byColumn(&k.Scale); given {
		y = r.apply(kernel.Mul, y, scale)
	}
	if bias, given := r.byColumn(&k.Bias); given {
		y = r.apply(kernel.Add, y, bias)
	}
	r.into(r.matrix(&k.Y), loop{op: kernel.Copy}, y)
}

func (r *rowBuilder) backward(k *kernel.RowNormGrad) {
	x, dy := r.cast(r.matrix(&k.X), r.wide), r.cast(r.matrix(&k.DY), r.wide)
	mean, centred := r.byRow(&k.Mean)
	if centred {
		x = r.apply(kernel.Sub, x, mean)
	}
	invStd, _ := r.byRow(&k.InvStd)
	x = r.apply(kernel.Mul, x, invStd)
	down := loop{fold: kernel.Sum, p: 1, length: r.rows, spacing: r.columns}
	if dScale, given := r.byColumn(&k.DScale); given {
		r.into(dScale, down, r.apply(kernel.Mul, dy, x))
	}
	if dBias, given := r.byColumn(&k.DBias); given {
		r.into(dBias, down, dy)
	}
	if scale, given := r.byColumn(&k.Scale); given {
		dy = r.apply(kernel.Mul, dy, scale)
	}
	dx := r.apply(kernel.Sub, dy, r.apply(kernel.Mul, x, r.mean(r.apply(kernel.Mul, dy, x))))
	if centred {
		dx = r.apply(kernel.Sub, dx, r.mean(dy))
	}
	r.into(r.matrix(&k.DX), loop{op: kernel.Copy}, r.apply(kernel.Mul, dx, invStd))
}
