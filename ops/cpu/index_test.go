package cpu

import (
	"math"
	"runtime"
	"slices"
	"testing"

	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

// indexing returns an index, the shape that it picks from, and the row-major
// place in that shape of each pick.
func (l *lab) indexing() (index *tensor.Tensor, axis int, table, picks []int) {
	shape := l.shape(1 + l.IntN(3))
	axis, table = l.IntN(len(shape)), slices.Clone(shape)
	table[axis] = 1 + l.IntN(min(2*shape[axis], 9))
	index = l.strided(tensor.Int64, shape, oneOf(l, l.strides(shape, true), rowMajor(shape, len(shape)-1)), func() float64 { return float64(l.IntN(table[axis])) })
	picks = slices.Collect(layout.Offsets(shape, rowMajor(table, axis)))
	pitch := rowMajor(table)[axis]
	for i, v := range valuesOf(index) {
		picks[i] += int(v) * pitch
	}
	return index, axis, table, picks
}

func TestGather(t *testing.T) {
	trials(t, func(l *lab) {
		index, axis, table, picks := l.indexing()
		dtype := oneOf(l, everyDType...)
		src, out := l.view(dtype, table, true), l.view(dtype, index.Shape(), false)
		l.b.Gather(out, src, index, axis)
		values := valuesOf(src)
		l.expect("out", out, tabulate(len(picks), func(i int) float64 { return values[picks[i]] }), 0)
	})
}

func TestGatherCountingDown(t *testing.T) {
	trials(t, func(l *lab) {
		rows, n, first := 1+l.IntN(3), oneOf(l, 1+l.IntN(40), tile+9), l.IntN(3)
		picks := tabulate(n, func(i int) float64 { return float64(first + n - 1 - i) })
		if l.coin() {
			picks[l.IntN(n)] = 0
		}
		index := tensor.FromSlice(tensor.ToSlice[int64](tensor.FromSlice(picks))).Expand(rows, n)
		dtype := oneOf(l, tensor.Float32, oneOf(l, everyDType...))
		src, out := l.contiguous(dtype, rows, n+3), l.contiguous(dtype, rows, n)
		l.b.Gather(out, src, index, 1)
		values := valuesOf(src)
		l.expect("out", out, tabulate(rows*n, func(i int) float64 { return values[i/n*(n+3)+int(picks[i%n])] }), 0)
	})
}

func TestScatterAdd(t *testing.T) {
	trials(t, func(l *lab) {
		index, axis, table, picks := l.indexing()
		dtype := oneOf(l, tensor.Int64, oneOf(l, floatDTypes...), oneOf(l, floatDTypes...))
		dst, src := l.dense(dtype, l.order(len(table)), table...), l.view(dtype, index.Shape(), true)
		want := valuesOf(dst)
		for i, v := range valuesOf(src) {
			want[picks[i]] += v
		}
		l.b.ScatterAdd(dst, src, index, axis)
		l.expect("dst", dst, want, 0)
	})
}

func TestScatterAddOfManyShortRows(t *testing.T) {
	inEveryLab(t, func(l *lab) {
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(3))
		rows, width := 1+l.IntN(50), 2+l.IntN(60)
		depth := 3 * grain / width
		index := l.strided(tensor.Int64, []int{depth, width}, []int{1, 0}, func() float64 { return float64(l.IntN(rows)) })
		dst, src := l.contiguous(tensor.Int64, rows, width), l.contiguous(tensor.Int64, depth, width)
		want, picks := valuesOf(dst), valuesOf(index)
		for i, v := range valuesOf(src) {
			want[int(picks[i])*width+i%width] += v
		}
		l.b.ScatterAdd(dst, src, index, 0)
		l.expect("dst", dst, want, 0)
	})
}

func TestTopK(t *testing.T) {
	trials(t, func(l *lab) {
		rows, n := 1+l.IntN(4), oneOf(l, 1, 2, 9, 100, 300, 300, tile+5)
		k, largest, dtype := 1+l.IntN(oneOf(l, n, min(n, 5))), l.coin(), oneOf(l, tensor.Int64, oneOf(l, floatDTypes...), tensor.Float32)
		x, values, indices := l.contiguous(dtype, rows, n), l.contiguous(dtype, rows, k), l.contiguous(tensor.Int64, rows, k)
		var wantValues, wantIndices []float64
		for row := range slices.Chunk(valuesOf(x), n) {
			order := tabulate(n, func(i int) float64 { return float64(i) })
			above := func(a, b float64) float64 { return oneIf(a > b || math.IsNaN(a) && !math.IsNaN(b)) }
			slices.SortStableFunc(order, func(i, j float64) int {
				a, b := row[int(i)], row[int(j)]
				return int((above(a, b) - above(b, a)) * (1 - 2*oneIf(largest)))
			})
			for _, i := range order[:k] {
				wantValues, wantIndices = append(wantValues, row[int(i)]), append(wantIndices, i)
			}
		}
		l.b.TopK(values, indices, x, largest)
		l.expect("values", values, wantValues, 0)
		l.expect("indices", indices, wantIndices, 0)
	})
}
