package cpu

import (
	"github.com/spoolml/spool/internal/cpu/dense"
	"github.com/spoolml/spool/internal/cpu/parallel"
	"github.com/spoolml/spool/internal/kernel"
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
		rows*a.stride, rows*a.stride, rows*max(kWidth, vWidth), a.stride, rows*values)
	holders := a.workers
	if a.parts > 1 { // their sums are wanted after they end
		holders = a.tasks
	}
	sums := rooms[T](l, holders, a.keys*kWidth, a.keys*vWidth)
	logs, dBias, downwards := kernel.Data[T](g.LogSumExp), kernel.Data[T](g.DBias), dense.Offsets(rows, a.stride)
	finish := func(task int, sum [][]T) {
		a.storeRows(g.DK, sum[0], a.group(task), a.scales[:])
		a.storeRows(g.DV, sum[1], a.group(task), a.ones[:])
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
		weights, slopes, small, spare, terms := r[3], r[4], r[5], r[6], r[7]
		for d := range a.bands(task) {
			keysT.Multiply(weights, a.stride, a.q.gather(small, d, a.scales[:]), d.keys)
			valuesT.Multiply(slopes, a.stride, dy.gather(small, d, a.ones[:]), d.keys)
			y.gather(terms, d, a.ones[:])
			a.loops.Map[kernel.Mul](terms[:d.rows*values], terms, small, nil, 0, 0)
			for i := range d.rows {
				mean := a.loops.Sum(terms[i*values:][:values])
				slope := a.differentiate(w, weights, slopes, spare, logs, mean, d, i)
				if dBias != nil {
					row := dBias[a.place(d, i)*a.keys:][:a.keys]
					clear(row[copy(row, slope):])
				}
			}
			keys.Multiply(small, kWidth, a.weights(slopes, d), features)
			a.storeRows(g.DQ, small, d, a.scales[:])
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
	if log == a.never {
		clear(row)
		row, n = nil, 0
	}
	slope, mul := slopes[i*a.stride:][:len(row)], a.loops.Map[kernel.Mul]
	clear(slope[n:max(d.keys, len(row))])
	if a.Residue != nil {
		a.loops.Map[kernel.Affine](row, row, nil, nil, 1, -log)
		log = kernel.Data[T](a.Residue)[a.place(d, i)]
	}
	if spare = spare[:len(row)]; a.Dropout != 0 {
		mul(slope, slope, a.factors(w, spare, d, i), nil, 0, 0)
	}
	if a.loops.ExpSlopes(row, slope, log, mean); a.Dropout != 0 {
		mul(row, row, spare, nil, 0, 0)
	}
	return slope
}
