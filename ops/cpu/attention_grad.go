package cpu

import (
	"github.com/spoolml/spool/internal/cpu/dense"
	"github.com/spoolml/spool/internal/cpu/parallel"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

func (b *backend) AttentionGrad(g *kernel.AttentionGrad) string {
	computing(g.Q.DType(), attendGrad[float32], attendGrad[float64], nil)(b, g)
	return "banded"
}

// attendGrad computes each band's weights again. A task sums its bands' shares
// of the gradients of the keys and values.
func attendGrad[T dense.Float](b *backend, g *kernel.AttentionGrad) {
	l := &loan{b: b}
	defer l.release()
	a, y, dy := newAttention[T](l, &g.Attention), rowsOf[T](l, g.Y), rowsOf[T](l, g.DY)
	features, values, rows := g.Q.Dim(3), g.V.Dim(3), min(bandQueries, a.queries)
	kWidth, vWidth := dense.Padded(features), dense.Padded(values)
	room := rooms[T](l, a.workers, features*a.stride, values*a.stride, a.keys*kWidth,
		rows*a.stride, rows*a.stride, rows*max(kWidth, vWidth), max(a.stride, values))
	holders := a.workers
	if a.parts > 1 { // their sums are wanted after they end
		holders = a.tasks
	}
	sums := rooms[T](l, holders, a.keys*kWidth, a.keys*vWidth)
	logs, dBias, downwards := kernel.Data[T](g.LogSumExp), kernel.Data[T](g.DBias), dense.Offsets(rows, a.stride)
	finish := func(task int, sum [][]T) {
		a.storeRows(g.DK, sum[0], a.group(task), T(g.Scale))
		a.storeRows(g.DV, sum[1], a.group(task), 1)
	}

	parallel.Do(a.tasks, a.workers, func(task, worker int) {
		w, r, group, sum := borrowWorkspace(), room[worker], a.group(task), sums[worker]
		defer w.release()
		if a.parts > 1 {
			sum = sums[task]
		}
		clear(sum[0])
		clear(sum[1])
		keysT, valuesT, keys := a.k.packTransposed(r[0], group), a.v.packTransposed(r[1], group), a.k.pack(r[2], group)
		weights, slopes, small, spare := r[3], r[4], r[5], r[6]
		for d := range a.bands(task) {
			keysT.Multiply(weights, a.stride, a.q.gather(small, d, T(g.Scale)), d.keys)
			valuesT.Multiply(slopes, a.stride, dy.gather(small, d, 1), d.keys)
			for i := range d.rows {
				a.loops.Map[kernel.Mul](spare[:values], y.row(d, i), dy.row(d, i), nil, 0, 0)
				mean := a.loops.Sum(spare[:values])
				slope := a.differentiate(w, weights, slopes, spare, logs, mean, d, i)
				if dBias != nil {
					row := dBias[a.place(d, i)*a.keys:][:a.keys]
					clear(row[copy(row, slope):])
				}
			}
			keys.Multiply(small, kWidth, a.weights(slopes, d), features)
			a.storeRows(g.DQ, small, d, T(g.Scale))
			byKey := dense.Left[T]{Data: slopes, Rows: d.keys, Stride: 1, Cols: downwards[:d.rows]}
			packed := a.q.pack(small, d)
			packed.MultiplyAdd(sum[0], kWidth, byKey, features)
			byKey.Data, packed = weights, dy.pack(small, d)
			packed.MultiplyAdd(sum[1], vWidth, byKey, values)
		}
		if a.parts == 1 {
			finish(task, sum)
		}
	})
	if a.parts == 1 {
		return
	}
	parallel.Do(a.tasks/a.parts, a.workers, func(group, _ int) {
		parts := sums[group*a.parts:][:a.parts]
		for _, part := range parts[1:] {
			for i, total := range parts[0] {
				a.loops.Map[kernel.Add](total, total, part[i], nil, 0, 0)
			}
		}
		finish(group*a.parts, parts[0])
	})
}

// differentiate turns the scores of a band's ith query into its weights, after
// dropout, and the gradient of those into that of the scores, which it returns.
// mean is the weighted mean of the former gradient.
func (a *attention[T]) differentiate(w *workspace, weights, slopes, spare, logs []T, mean T, d band, i int) []T {
	row, n, log := a.mask(weights, spare, d, i), a.seen(d, i), logs[a.place(d, i)]
	if log == a.never[0] {
		clear(row)
		row, n = nil, 0
	}
	slope, mul, affine := slopes[i*a.stride:][:len(row)], a.loops.Map[kernel.Mul], a.loops.Map[kernel.Affine]
	clear(slope[n:max(d.keys, len(row))])
	if a.Residue != nil {
		affine(row, row, nil, nil, 1, -log)
		log = kernel.Data[T](a.Residue)[a.place(d, i)]
	}
	a.loops.ExpSum(row, row, log)
	if spare = spare[:len(row)]; a.Dropout != 0 {
		mul(slope, slope, a.factors(w, spare, d, i), nil, 0, 0)
	}
	affine(slope, slope, nil, nil, 1, -mean)
	mul(slope, slope, row, nil, 0, 0)
	if a.Dropout != 0 {
		mul(row, row, spare, nil, 0, 0)
	}
	return slope
}

// storeRows scales the padded rows of src, and writes them to a band of x.
func (a *attention[T]) storeRows(x *tensor.Tensor, src []T, d band, scale T) {
	dst, n := arrayOf[T](x), x.Dim(3)
	for i := range d.rows {
		row, at := src[i*dense.Padded(n):][:n], d.at(x, i)
		scaled := dst.target(row, at, 1, n)
		a.loops.Map[kernel.Affine](scaled, row, nil, nil, scale, 0)
		dst.write(scaled, at, 1)
	}
}
