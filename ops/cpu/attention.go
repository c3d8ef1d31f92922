package cpu

import (
	"math"

	"github.com/spoolml/spool/internal/cpu/dense"
	"github.com/spoolml/spool/internal/cpu/parallel"
	"github.com/spoolml/spool/internal/cpu/vec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// Attention takes a band of queries at a time against all the keys that they see.
// The band's scores stay in the core's cache from one product to the next.

const (
	bandQueries = 48      // whole tiles of a product
	productWork = 1 << 19 // the fewest multiply-adds that are worth another core
)

func (*backend) Attends(tensor.DType, int, int) bool { return true }

func (b *backend) Attention(a *kernel.Attention) string {
	computing(a.Q.DType(), attend[float32], attend[float64], nil)(b, a)
	return "banded"
}

// A band is some adjacent queries of one head.
type band struct {
	item, head, first, rows int
	keys                    int // that its last query may see
}

// at returns the offset of the band's ith row in a tensor [batch, heads, queries, …].
func (d band) at(x *tensor.Tensor, i int) int {
	s := kernel.Strides(x)
	return d.item*s[0] + d.head*s[1] + (d.first+i)*s[2]
}

// A rowSet is the rows of one of attention's operands, as products read them.
type rowSet[T dense.Float] struct {
	x          *tensor.Tensor
	data       []T
	rows, cols []int // offsets within a head
}

func rowsOf[T dense.Float](l *loan, x *tensor.Tensor) rowSet[T] {
	return rowSet[T]{x, widened[T](l, x), dense.Offsets(x.Dim(2), kernel.Strides(x)[2]), dense.Offsets(x.Dim(3), 1)}
}

// pack packs the rows of a band.
func (s *rowSet[T]) pack(room []T, d band) dense.Panels[T] {
	return dense.Pack(room, s.data[d.at(s.x, 0):], s.rows[:d.rows], s.cols)
}

// packTransposed packs them as columns.
func (s *rowSet[T]) packTransposed(room []T, d band) dense.Panels[T] {
	return dense.Pack(room, s.data[d.at(s.x, 0):], s.cols, s.rows[:d.rows])
}

// gather copies a band's rows, scaled, next to one another, where they cannot
// crowd into one set of the cache.
func (s *rowSet[T]) gather(room []T, d band, scales []T) dense.Left[T] {
	n := len(s.cols)
	vec.For[T]().ScaleRows(room[:d.rows*n], s.data[d.at(s.x, 0):], scales[:d.rows], n, n, kernel.Strides(s.x)[2])
	return dense.Left[T]{Data: room, Rows: d.rows, Stride: n, Cols: s.cols}
}

// An attention is what the forward and the backward share. A task is one of the
// parts into which the bands of one group of heads are dealt.
type attention[T dense.Float] struct {
	*kernel.Attention
	loops   *vec.Kernels[T]
	q, k, v rowSet[T]
	bias    array[T]
	blocked []bool
	stream  stream
	never   T // −Inf
	// Factors for the rows of a band.
	scales, ones [bandQueries]T

	queries, keys, groups int
	parts, tasks, workers int
	stride                int   // between the rows of a band's scores
	keyOffsets            []int // along such a row
}

func newAttention[T dense.Float](l *loan, k *kernel.Attention) *attention[T] {
	a := &attention[T]{
		Attention: k, loops: vec.For[T](), q: rowsOf[T](l, k.Q), k: rowsOf[T](l, k.K), v: rowsOf[T](l, k.V),
		bias: arrayOf[T](k.Bias), blocked: kernel.Data[bool](k.Blocked),
		queries: k.Q.Dim(2), keys: k.K.Dim(2), groups: k.K.Dim(1),
	}
	if k.State != nil {
		a.stream = as[stream](kernel.Data[uint64](k.State))[0]
	}
	a.stride, a.keyOffsets = dense.Padded(a.keys)|16, dense.Offsets(a.keys, 1) // an odd number of cache lines
	a.never = T(math.Inf(-1))
	fill(a.scales[:], T(k.Scale))
	fill(a.ones[:], 1)
	all := k.Q.Dim(0) * a.groups
	// The constants stand for packing the keys, and for the calls that each row takes.
	work := float64(k.Q.Dim(0)*k.Q.Dim(1)) * float64(a.queries+8) * float64(a.keys+32) * float64(k.Q.Dim(3)+k.V.Dim(3)+32)
	a.workers = int(min(float64(parallel.Workers()), 1+work/productWork))
	a.parts = 1
	if all%a.workers != 0 && all < 4*a.workers {
		a.parts = min(ceilDiv(4*a.workers, all), a.workers, a.bandCount())
	}
	a.tasks = all * a.parts
	a.workers = min(a.workers, a.tasks)
	return a
}

// bandCount counts the bands of one group.
func (a *attention[T]) bandCount() int {
	return a.Q.Dim(1) / a.groups * ceilDiv(a.queries, bandQueries)
}

// group returns the keys or values of a task, as a band.
func (a *attention[T]) group(task int) band {
	return band{item: task / a.parts / a.groups, head: task / a.parts % a.groups, rows: a.keys}
}

// bands yields those of a task.
func (a *attention[T]) bands(task int) func(yield func(band) bool) {
	group, size := a.group(task), a.Q.Dim(1)/a.groups
	return func(yield func(band) bool) {
		for i := task % a.parts; i < a.bandCount(); i += a.parts {
			d := band{item: group.item, head: group.head*size + i%size, first: i / size * bandQueries}
			d.rows = min(bandQueries, a.queries-d.first)
			d.keys = max(a.seen(d, d.rows-1), 1)
			if !yield(d) {
				return
			}
		}
	}
}

// seen returns how many keys a band's ith query may see.
func (a *attention[T]) seen(d band, i int) int { return min(max(d.first+i+a.Reach+1, 0), a.keys) }

// place returns the number of a band's ith query among all.
func (a *attention[T]) place(d band, i int) int {
	return (d.item*a.Q.Dim(1)+d.head)*a.queries + d.first + i
}

// weights returns a band's scores, or what has become of them, as an operand.
func (a *attention[T]) weights(scores []T, d band) dense.Left[T] {
	return dense.Left[T]{Data: scores, Rows: d.rows, Stride: a.stride, Cols: a.keyOffsets[:d.keys]}
}

// mask returns the scores of the keys that a band's ith query may see, with its
// bias and mask applied, and zeroes the rest. The row is filled up to whole vectors
// with −Inf, since loops take as long over each odd element. spare is room for a row.
func (a *attention[T]) mask(scores, spare []T, d band, i int) []T {
	n := a.seen(d, i)
	padded := scores[i*a.stride:][:dense.Padded(n)]
	if clear(padded[n:max(d.keys, n)]); n == 0 {
		return nil
	}
	row := padded[:n]
	for j := n; j < len(padded); j++ {
		padded[j] = a.never
	}
	if a.Bias != nil {
		a.loops.Map[kernel.Add](row, row, a.bias.read(spare, d.at(a.Bias, i), kernel.Strides(a.Bias)[3], n), nil, 0, 0)
	}
	if a.Blocked != nil {
		blocked, step := a.blocked[d.at(a.Blocked, i):], kernel.Strides(a.Blocked)[3]
		for j := range row {
			if blocked[j*step] {
				row[j] = a.never
			}
		}
	}
	return padded
}

// factors fills row with what dropout multiplies the weights of a band's ith query by.
func (a *attention[T]) factors(w *workspace, row []T, d band, i int) []T {
	const piece = tile - 4
	least, gain := T((&kernel.Dropout{P: a.Dropout}).Threshold()), T(1/(1-a.Dropout))
	for lo := 0; lo < len(row); lo += piece {
		part, first := row[lo:min(lo+piece, len(row))], a.place(d, i)*a.keys+lo
		uniforms := a.stream.uniforms(tileOf[float32](w, 0), first&^3, first+len(part))[first&3:]
		if own, ok := any(uniforms).([]T); ok {
			copy(part, own)
		} else {
			convert(part, 1, uniforms, 1, len(part))
		}
		limit := tileOf[T](w, 1)[:len(part)]
		a.loops.Map[kernel.Fill](limit, nil, nil, nil, least, 0)
		a.loops.Map[kernel.LessEqual](part, limit, part, nil, 0, 0)
	}
	a.loops.Map[kernel.Affine](row, row, nil, nil, gain, 0)
	return row
}

func attend[T dense.Float](b *backend, k *kernel.Attention) {
	l := &loan{b: b}
	defer l.release()
	a, features, values := newAttention[T](l, k), k.Q.Dim(3), k.V.Dim(3)
	rows, width := min(bandQueries, a.queries), dense.Padded(values)
	room := rooms[T](l, a.workers, features*a.stride, a.keys*width, rows*features, rows*a.stride, rows*width, a.stride, rows, rows, rows)
	parallel.Do(a.tasks, a.workers, func(task, worker int) {
		w, r := borrowWorkspace(), room[worker]
		defer w.release()
		keysT, vals := a.k.packTransposed(r[0], a.group(task)), a.v.pack(r[1], a.group(task))
		scores, mixed, spare, tops, sums, shares := r[3], r[4], r[5], r[6], r[7], r[8]
		for d := range a.bands(task) {
			keysT.Multiply(scores, a.stride, a.q.gather(r[2], d, a.scales[:]), d.keys)
			for i := range d.rows {
				row := a.mask(scores, spare, d, i)
				if tops[i], sums[i] = exponentiate(a.loops, row); k.Dropout != 0 {
					a.loops.Map[kernel.Mul](row, row, a.factors(w, spare[:len(row)], d, i), nil, 0, 0)
				}
			}
			vals.Multiply(mixed, width, a.weights(scores, d), values)
			for i, sum := range sums[:d.rows] {
				if shares[i] = 1 / sum; sum == 0 {
					shares[i] = 0
					clear(mixed[i*width:][:values])
				}
			}
			a.storeRows(k.Y, mixed, d, shares)
			if k.LogSumExp != nil {
				a.saveSums(d, tops, sums[:d.rows])
			}
		}
	})
}

// storeRows scales the padded rows of src, which it may overwrite, and writes them to a band of x.
func (a *attention[T]) storeRows(x *tensor.Tensor, src []T, d band, scales []T) {
	dst, n, step := arrayOf[T](x), x.Dim(3), kernel.Strides(x)[2]
	width := dense.Padded(n)
	for lo := 0; lo < d.rows; lo += len(scales) {
		rows, at, scales := src[lo*width:], d.at(x, lo), scales[:min(len(scales), d.rows-lo)]
		if dst.own != nil {
			a.loops.ScaleRows(dst.own[at:], rows, scales, n, step, width)
			continue
		}
		a.loops.ScaleRows(rows, rows, scales, n, width, width)
		for i := range scales {
			dst.store(rows[i*width:][:n], at+i*step, 1)
		}
	}
}

// saveSums writes a band's LogSumExp and Residue. It overwrites sums.
func (a *attention[T]) saveSums(d band, tops, sums []T) {
	logs := kernel.Data[T](a.LogSumExp)[a.place(d, 0):][:d.rows]
	a.loops.Map[kernel.Log](sums, sums, nil, nil, 0, 0)
	a.loops.Map[kernel.Add](logs, tops, sums, nil, 0, 0)
	if a.Residue == nil {
		return
	}
	residues := kernel.Data[T](a.Residue)[a.place(d, 0):]
	for i, log := range logs {
		if residues[i] = tops[i] - log + sums[i]; log == a.never {
			residues[i] = 0
		}
	}
}

// exponentiate replaces each score by exp(score − top), and returns their sum. It gives zeros if none is above −Inf.
func exponentiate[T dense.Float](k *vec.Kernels[T], row []T) (top, sum T) {
	if len(row) == 0 {
		return 0, 0
	}
	if top = k.Largest(row); float64(top) < -math.MaxFloat64 {
		clear(row)
		return 0, 0
	}
	for lo := 0; lo < len(row); lo += tile {
		part := row[lo:min(lo+tile, len(row))]
		sum += k.ExpSum(part, part, top)
	}
	return top, sum
}
