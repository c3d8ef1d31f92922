package cpu

import (
	"math"

	"github.com/spoolml/spool/internal/cpu/parallel"
	"github.com/spoolml/spool/internal/cpu/vec"
	"github.com/spoolml/spool/internal/kernel"
)

func (b *backend) RowNorm(n *kernel.RowNorm) {
	if n.X.Rank() == 2 {
		computing(n.X.DType(), rowNorm[float32], rowNorm[float64], nil)(b, n)
	} else {
		computing(n.X.DType(), groupNorm[float32], groupNorm[float64], nil)(b, n)
	}
}

func (b *backend) RowNormGrad(g *kernel.RowNormGrad) {
	if g.X.Rank() == 2 {
		computing(g.X.DType(), rowNormGrad[float32], rowNormGrad[float64], nil)(b, g)
	} else {
		computing(g.X.DType(), groupNormGrad[float32], groupNormGrad[float64], nil)(b, g)
	}
}

// A rowBlock is one task's room for a few rows, which stay in the nearest cache through
// all the passes over them.
type rowBlock[T number] struct {
	k           *vec.Kernels[T]
	width, rows int
	room        []T
}

const rowBlockSlots = 8

// eachRowBlock cuts the rows into parts, and calls body on each part's blocks in turn.
func eachRowBlock[T number](b *backend, rows, width, parts int, body func(r *rowBlock[T], part, lo, hi int)) {
	workers, step := min(parts, parallel.Workers()), max(tile/2/width, 1)
	size := rowBlockSlots * (step*width + 16)
	room, buf := scratch[T](b, workers*size)
	defer buf.Release()
	parallel.Do(parts, workers, func(part, worker int) {
		r := rowBlock[T]{k: vec.For[T](), width: width, room: room[worker*size:][:size]}
		for lo, end := parallel.Span(rows, parts, part); lo < end; lo += step {
			r.rows = min(step, end-lo)
			body(&r, part, lo, lo+r.rows)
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
	r.k.Normalize[vec.ByColumn](y, x, nil, mean, gain, bias, r.width, 1, T(math.Inf(1)))
}

// orOnes returns scale, or if that is nil room filled with ones.
func orOnes[T number](scale, room []T) []T {
	if scale == nil {
		fill(room, 1)
		return room
	}
	return scale
}

func rowNorm[T number](b *backend, n *kernel.RowNorm) {
	rows, width := n.X.Dim(0), n.X.Dim(1)
	constants, buf := scratch[T](b, 2*width)
	defer buf.Release()
	clear(constants)
	zero, scale, bias := constants[:width], orOnes(kernel.Data[T](n.Scale), constants[width:]), kernel.Data[T](n.Bias)
	if bias == nil {
		bias = zero
	}
	xs, ys, means, invStds := arrayOf[T](n.X), arrayOf[T](n.Y), kernel.Data[T](n.Mean), kernel.Data[T](n.InvStd)
	eachRowBlock(b, rows, width, parallel.Chunks(rows, grain/2/width), func(r *rowBlock[T], _, lo, hi int) {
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
	rows, width := g.X.Dim(0), g.X.Dim(1)
	parts, pitch := parallel.Chunks(rows, max(grain/2/width, 16)), 2*width+32
	room, buf := scratch[T](b, 2*width+parts*pitch)
	defer buf.Release()
	totals, totalsBuf := scratch[float64](b, parts*pitch)
	defer totalsBuf.Release()
	clear(room)
	clear(totals)
	zero, scale := room[:width], orOnes(kernel.Data[T](g.Scale), room[width:2*width])
	xs, dys, addends, dxs := arrayOf[T](g.X), arrayOf[T](g.DY), arrayOf[T](g.Addend), arrayOf[T](g.DX)
	means, invStds, inf := kernel.Data[T](g.Mean), kernel.Data[T](g.InvStd), T(math.Inf(1))

	eachRowBlock(b, rows, width, parts, func(r *rowBlock[T], part, lo, hi int) {
		dy, normal, none, invStd := r.read(&dys, 0, lo), r.slot(1), r.zeros(2), invStds[lo:hi]
		mean := none
		if means != nil {
			mean = means[lo:hi]
		}
		r.byRow(normal, r.read(&xs, 1, lo), nil, mean, invStd, none)
		if g.DScale != nil || g.DBias != nil {
			sums := room[2*width+part*pitch:][:2*width]
			r.k.GradSums[vec.ByColumn](sums, sums[width:], normal, dy, zero, zero, nil, width, 1, inf)
			if _, end := parallel.Span(rows, parts, part); hi == end || hi/terms != lo/terms {
				for i, sum := range sums {
					totals[part*pitch+i] += float64(sum)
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
	writeSums[T](g, totals, pitch)
}

// writeSums adds up parts, which hold sums for DBias and then for DScale, pitch apart.
func writeSums[T number](g *kernel.RowNormGrad, parts []float64, pitch int) {
	channels, add := g.X.Dim(1), vec.For[float64]().Map[kernel.Add]
	all := parts[:2*channels]
	for at := pitch; at < len(parts); at += pitch {
		add(all, all, parts[at:], nil, 0, 0)
	}
	for i, out := range [][]T{kernel.Data[T](g.DBias), kernel.Data[T](g.DScale)} {
		convert(out, 1, all[i*channels:], 1, len(out))
	}
}
