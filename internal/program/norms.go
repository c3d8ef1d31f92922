package program

import (
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// expandNorms writes each LayerNorm and RMS norm as loops, where one fused kernel can do
// them. That kernel then takes in its neighbours too: the residual sum before the norm,
// and after its gradient the cast and the bias's gradient.
func expandNorms(p *program) {
	if p.fusion.Folds != kernel.ManyFolds {
		return
	}
	var out []*instruction
	for _, in := range p.instructions {
		r := rowBuilder{builder: builder{program: p, of: in}}
		if in.call != nil {
			switch k := in.call.args.(type) {
			case *kernel.RowNorm:
				if r.fits(&k.X) {
					r.forward(k)
				}
			case *kernel.RowNormGrad:
				if r.fits(&k.X) && in.field(&k.DX) != nil && in.field(&k.Addend) == nil {
					r.backward(k)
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

// fits takes the matrix in a field. Its gradient holds about twice as much of a row in
// registers as the longest that a kernel takes.
func (r *rowBuilder) fits(field **tensor.Tensor) bool {
	x := r.of.field(field)
	r.rows, r.columns, r.wide = x.dims[0], x.dims[1], kernel.Wide(x.dtype)
	return x.rank == 2 && min(r.rows, r.columns) >= shortestFold && 2*r.columns <= r.fusion.LongestRow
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

func (r *rowBuilder) meanInto(out, v view) view {
	return r.into(out, loop{fold: kernel.Sum, p: 1 / float64(r.columns), length: r.columns, spacing: 1}, v)
}

func (r *rowBuilder) mean(v view) view {
	return r.meanInto(r.spread(r.newTemporary(r.wide, r.rows), 1, 0), v)
}

func (r *rowBuilder) forward(k *kernel.RowNorm) {
	x := r.cast(r.matrix(&k.X), r.wide)
	if mean, given := r.byRow(&k.Mean); given {
		x = r.apply(kernel.Sub, x, r.meanInto(mean, x))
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
