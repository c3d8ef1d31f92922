package cpu

import (
	"math"

	"github.com/spoolml/spool/internal/cpu/parallel"
	"github.com/spoolml/spool/internal/cpu/vec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

func (b *backend) RowNorm(n *kernel.RowNorm) {
	if _, ok := asRows(n.X, n.Groups); ok {
		computing(n.X.DType(), rowNorm[float32], rowNorm[float64], nil)(b, n)
	} else {
		computing(n.X.DType(), groupNorm[float32], groupNorm[float64], nil)(b, n)
	}
}

func (b *backend) RowNormGrad(g *kernel.RowNormGrad) {
	if _, ok := asRows(g.X, g.Groups); ok {
		computing(g.X.DType(), rowNormGrad[float32], rowNormGrad[float64], nil)(b, g)
	} else {
		computing(g.X.DType(), groupNormGrad[float32], groupNormGrad[float64], nil)(b, g)
	}
}

// normRows sees a RowNorm's input as samples of so many columns, in which each group is a row.
type normRows struct {
	samples, columns int
	groups, width    int // the rows of a sample, and the columns of a row
	places           int // the neighbouring columns that have one channel
}

// asRows reports false unless the groups are rows, and a value for each column costs less
// than a call for each channel would.
func asRows(x *tensor.Tensor, groups int) (normRows, bool) {
	const fewPlaces, enoughSamples = 64, 16
	columns := x.Len() / x.Dim(0)
	n := normRows{x.Dim(0), columns, groups, columns / groups, columns / x.Dim(1)}
	return n, x.Rank() == 2 || (kernel.Planar(x) || n.places == 1) && n.places <= fewPlaces && n.samples >= enoughSamples && columns <= kernel.MaxRow
}

// perColumn returns a value for each column, in room if need be, from x's for each channel.
// A nil x stands for absent in every channel.
func perColumn[T number](n normRows, room []T, x *tensor.Tensor, absent T) []T {
	switch {
	case x == nil:
		fill(room, absent)
	case n.places == 1:
		return kernel.Data[T](x)
	default:
		repeatEach(room, kernel.Data[T](x), n.places)
	}
	return room
}

// A rowBlock is one task's room for a few samples, which stay in the nearest cache through
// all the passes over them.
type rowBlock[T number] struct {
	normRows
	k    *vec.Kernels[T]
	rows int
	room []T
}

const rowBlockSlots = 8

// eachRowBlock cuts the samples into parts, and calls body on the rows of each part's blocks in turn.
func eachRowBlock[T number](b *backend, n normRows, parts int, body func(r *rowBlock[T], part, lo, hi int)) {
	workers, step := min(parts, parallel.Workers()), max(tile/2/n.columns, 1)
	size := rowBlockSlots * (step*n.columns + 16)
	room, buf := scratch[T](b, workers*size)
	defer buf.Release()
	parallel.Do(parts, workers, func(part, worker int) {
		r := rowBlock[T]{normRows: n, k: vec.For[T](), room: room[worker*size:][:size]}
		for lo, end := parallel.Span(n.samples, parts, part); lo < end; lo += step {
			r.rows = min(step, end-lo) * n.groups
			body(&r, part, lo*n.groups, lo*n.groups+r.rows)
		}
	})
}

// slot returns room for a value for each element.
func (r *rowBlock[T]) slot(i int) []T { return r.room[i*(len(r.room)/rowBlockSlots):][:r.rows*r.width] }

// zeros returns a slot's room for a value for each row.
func (r *rowBlock[T]) zeros(i int) []T {
	clear(r.slot(i)[:r.rows])
	return r.slot(i)[:r.rows]
}

func (r *rowBlock[T]) read(a *array[T], slot, lo int) []T {
	return a.read(r.slot(slot), lo*r.width, 1, r.rows*r.width)
}

// byRow sets y = (x − mean)·gain + bias + z, with coefficients for each row.
func (r *rowBlock[T]) byRow(y, x, z, mean, gain, bias []T) {
	r.k.Normalize[vec.ByRow](y, x, z, mean, gain, bias, r.width, 1, T(math.Inf(1)))
}

// byColumn is byRow with coefficients for each column.
func (r *rowBlock[T]) byColumn(y, x, mean, gain, bias []T) {
	r.k.Normalize[vec.ByColumn](y, x, nil, mean, gain, bias, r.columns, 1, T(math.Inf(1)))
}

func rowNorm[T number](b *backend, n *kernel.RowNorm) {
	all, _ := asRows(n.X, n.Groups)
	columns, width := all.columns, all.width
	constants, buf := scratch[T](b, 3*columns)
	defer buf.Release()
	zero := constants[:columns]
	clear(zero)
	scale, bias := perColumn(all, constants[columns:][:columns], n.Scale, 1), perColumn(all, constants[2*columns:], n.Bias, 0)
	xs, ys, means, invStds := arrayOf[T](n.X), arrayOf[T](n.Y), kernel.Data[T](n.Mean), kernel.Data[T](n.InvStd)
	eachRowBlock(b, all, parallel.Chunks(all.samples, grain/2/columns), func(r *rowBlock[T], _, lo, hi int) {
		x, mean, invStd := r.read(&xs, 0, lo), r.zeros(1), invStds[lo:hi]
		for i := range rest(means, lo)[:min(len(means), r.rows)] {
			mean[i] = r.k.Sum(x[i*width:][:width]) / T(width)
		}
		sums, squares := r.zeros(2), r.zeros(3)
		r.k.Moments[vec.ByRow](sums, squares, x, mean, width)
		for i := range invStd {
			variance := float64(squares[i]) / float64(width)
			if miss := float64(sums[i]) / float64(width); means != nil {
				mean[i], variance = mean[i]+T(miss), max(variance-miss*miss, 0)
				means[lo+i] = mean[i]
			}
			invStd[i] = T(1 / math.Sqrt(variance+n.Eps))
		}
		y := ys.target(r.slot(4), lo*width, 1, len(x))
		r.byRow(y, x, nil, mean, invStd, r.zeros(2))
		if n.Scale != nil || n.Bias != nil {
			r.byColumn(y, y, zero, scale, bias)
		}
		ys.write(y, lo*width, 1)
	})
}

func rowNormGrad[T number](b *backend, g *kernel.RowNormGrad) {
	const terms = 128 // that a column's sum takes in T
	all, _ := asRows(g.X, g.Groups)
	columns, width := all.columns, all.width
	parts, pitch := parallel.Parts(all.samples, max(grain/2/columns, 16)), 2*columns+32
	room, buf := scratch[T](b, 2*columns+parts*pitch)
	defer buf.Release()
	totals, totalsBuf := scratch[float64](b, parts*pitch)
	defer totalsBuf.Release()
	zero, scale := room[:columns], perColumn(all, room[columns:2*columns], g.Scale, 1)
	clear(zero)
	xs, dys, addends, dxs := arrayOf[T](g.X), arrayOf[T](g.DY), arrayOf[T](g.Addend), arrayOf[T](g.DX)
	means, invStds, inf := kernel.Data[T](g.Mean), kernel.Data[T](g.InvStd), T(math.Inf(1))

	eachRowBlock(b, all, parts, func(r *rowBlock[T], part, lo, hi int) {
		dy, normal, none, invStd := r.read(&dys, 0, lo), r.slot(1), r.zeros(2), invStds[lo:hi]
		mean := none
		if means != nil {
			mean = means[lo:hi]
		}
		r.byRow(normal, r.read(&xs, 1, lo), nil, mean, invStd, none)
		if g.DScale != nil || g.DBias != nil {
			sums, totals := room[2*columns+part*pitch:][:2*columns], totals[part*pitch:][:pitch]
			first, end := parallel.Span(all.samples, parts, part)
			if lo == first*all.groups {
				clear(sums)
				clear(totals)
			}
			r.k.GradSums[vec.ByColumn](sums, sums[columns:], normal, dy, zero, zero, nil, columns, 1, inf)
			if hi == end*all.groups || hi/all.groups/terms != lo/all.groups/terms {
				for i, sum := range sums {
					totals[i] += float64(sum)
				}
				clear(sums)
			}
		}
		if g.DX == nil {
			return
		}
		scaled, drift, tilt := r.slot(3), r.zeros(4), r.zeros(5)
		r.byColumn(scaled, dy, zero, scale, zero)
		r.k.GradSums[vec.ByRow](drift, tilt, normal, scaled, none, none, nil, width, 1, inf)
		for i := range drift {
			if drift[i], tilt[i] = drift[i]/T(width), tilt[i]/T(width); means == nil {
				drift[i] = 0
			}
		}
		dx := dxs.target(r.slot(6), lo*width, 1, len(dy))
		if g.Addend == nil {
			r.k.GradInput[vec.ByRow](dx, normal, scaled, none, invStd, nil, drift, tilt, width, 1, inf)
		} else {
			r.k.GradInput[vec.ByRow](scaled, normal, scaled, none, invStd, nil, drift, tilt, width, 1, inf)
			r.k.Map[kernel.Add](dx, scaled, r.read(&addends, 7, lo), nil, 0, 0)
		}
		dxs.write(dx, lo*width, 1)
	})
	writeSums[T](g, totals, pitch, all.places)
}

// writeSums adds up parts, which are pitch apart. Each has so many sums for each channel of DBias,
// and then of DScale.
func writeSums[T number](g *kernel.RowNormGrad, parts []float64, pitch, places int) {
	if g.DBias == nil && g.DScale == nil {
		return
	}
	channels, k := g.X.Dim(1), vec.For[float64]()
	all := parts[:2*channels*places]
	for at := pitch; at < len(parts); at += pitch {
		k.Map[kernel.Add](all, all, parts[at:], nil, 0, 0)
	}
	for c := 0; c < 2*channels && places > 1; c++ {
		all[c] = k.Sum(all[c*places:][:places])
	}
	for i, out := range [][]T{kernel.Data[T](g.DBias), kernel.Data[T](g.DScale)} {
		convert(out, 1, all[i*channels:], 1, len(out))
	}
}
