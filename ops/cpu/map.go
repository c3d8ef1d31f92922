package cpu

import (
	"math"
	"slices"

	"github.com/spoolml/spool/internal/cpu/parallel"
	"github.com/spoolml/spool/internal/cpu/vec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

func (*backend) Map(m *kernel.Map) {
	dtype := m.Out.DType()
	switch {
	case m.Out.Len() > grain && kernel.Dense(m.Out) && givesZeros(m):
		size, out := dtype.Size(), kernel.Data[byte](m.Out)
		parallel.For(m.Out.Len(), grain, func(lo, hi int) { clear(out[lo*size : hi*size]) })
		return
	case m.Op == kernel.Iota:
		computing(dtype, count[float64], count[float64], count[int64])(m)
		return
	case m.Op == kernel.Copy && castAtOnce(m.Out, m.A):
		return
	case m.A != nil:
		dtype = workingType(m.Op, dtype, m.A.DType())
	}
	computing(dtype, mapAs[float32], mapAs[float64], mapAs[int64])(m)
}

// workingType returns the dtype in whose loops op makes a result from operands of the given types.
func workingType(op kernel.MapOp, result, operands tensor.DType) tensor.DType {
	switch {
	case op == kernel.Copy && operands.Size() == 1:
		return result // every type holds a byte exactly, so convert on the way in
	case operands == tensor.Bool && givesTruths(op, result):
		return tensor.Float32 // for its vector loops
	}
	return operands
}

// givesTruths reports whether op computes nothing but 0 and 1 on its way to a result of that type.
func givesTruths(op kernel.MapOp, result tensor.DType) bool {
	return op.Compares() || result == tensor.Bool && (op == kernel.Min || op == kernel.Max)
}

// givesZeros reports whether m plainly sets no bit, as at the start of many a gradient.
func givesZeros(m *kernel.Map) bool {
	if m.Op != kernel.Copy {
		return m.Op == kernel.Fill && math.Float64bits(m.P) == 0
	}
	return slices.Max(kernel.Strides(m.A)) == 0 && slices.Max(kernel.Data[byte](m.A)[:m.A.DType().Size()]) == 0
}

func (b *backend) CastAll(k *kernel.CastAll) {
	for i, to := range k.To {
		b.Map(&kernel.Map{Op: kernel.Copy, Out: to, A: k.From[i]})
	}
}

// count is Iota.
func count[T number](m *kernel.Map) {
	out, step := arrayOf[T](m.Out), kernel.Strides(m.Out)[0]
	eachTile(m.Out.Len(), grain, func(w *workspace, lo, hi int) {
		dst := out.target(tileOf[T](w, 0), lo*step, step, hi-lo)
		for i := range dst {
			dst[i] = T(m.P) + T(m.Q)*T(lo+i)
		}
		out.write(dst, lo*step, step)
	})
}

// saturate converts v, taking what is out of an integer's range to its ends.
func saturate[T number](v float64) T {
	if dtypeOf[T]() == tensor.Int64 && math.Abs(v) >= 1<<63 {
		end := int64(math.MaxInt64)
		if v < 0 {
			end = math.MinInt64
		}
		return T(end)
	}
	return T(v)
}

// mapAtOnce runs a map that is one small run of T in each operand, and reports whether it was.
func mapAtOnce[T number](m *kernel.Map) bool {
	if m.Op == kernel.Copy || m.Out.Len() > tile || !kernel.Dense(m.Out) {
		return false
	}
	for _, x := range [...]*tensor.Tensor{m.Out, m.A, m.B, m.C} {
		if x != nil && (x.DType() != dtypeOf[T]() || !slices.Equal(kernel.Strides(x), kernel.Strides(m.Out))) {
			return false
		}
	}
	data := kernel.Data[T]
	vec.For[T]().Map[m.Op](data(m.Out), data(m.A), data(m.B), data(m.C), saturate[T](m.P), saturate[T](m.Q))
	return true
}

// castAtOnce converts between float32 and half precision if both tensors are one run, and reports whether it did.
func castAtOnce(to, from *tensor.Tensor) bool {
	if !kernel.Dense(to) || !slices.Equal(kernel.Strides(to), kernel.Strides(from)) {
		return false
	}
	switch {
	case to.DType() == tensor.Float32 && from.DType().Size() == 2:
		src := arrayOf[float32](from)
		src.loadAll(kernel.Data[float32](to), 0)
	case from.DType() == tensor.Float32 && to.DType().Size() == 2:
		dst := arrayOf[float32](to)
		dst.storeAll(kernel.Data[float32](from), 0)
	default:
		return false
	}
	return true
}

func mapAs[T number](m *kernel.Map) {
	if !mapAtOnce[T](m) {
		mapByPatches[T](m)
	}
}

func mapByPatches[T number](m *kernel.Map) {
	var (
		arrays  [layout.MaxOperands]array[T]
		strides [layout.MaxOperands][]int
		n       int
	)
	for _, x := range [...]*tensor.Tensor{m.Out, m.A, m.B, m.C} {
		if x != nil {
			arrays[n], strides[n] = arrayOf[T](x), kernel.Strides(x)
			n++
		}
	}
	loop := layout.NewLoop(kernel.Shape(m.Out), strides[:n]...)
	out, f, p1, p2 := &arrays[0], vec.For[T]().Map[m.Op], saturate[T](m.P), saturate[T](m.Q)
	raw := m.Op == kernel.Copy && m.A.DType() == out.dtype
	inPlace := hasOwnRows(&loop, arrays[:n])
	q := newPatching(loop, inPlace)

	cost := min(int(kernel.Formulas[m.Op].Cost), 8)
	parallel.For(q.patches, grain/(cost*q.rows*q.cols), func(lo, hi int) {
		w := borrowWorkspace()
		defer w.release()
		var (
			p    [layout.MaxOperands]patch
			held [layout.MaxOperands]patch // a broadcast operand need not be read again
			in   [layout.MaxOperands][]T
		)
		for i := lo; i < hi; i++ {
			q.locate(p[:n], i)
			if raw && copyBits(out.bytes, arrays[1].bytes, p[0], p[1], out.dtype.Size()) {
				continue
			}
			if inPlace {
				for r := range p[0].rows {
					for k := range n {
						in[k] = arrays[k].own[p[k].at+r*p[k].rowStep:][:p[k].cols]
					}
					f(in[0], in[1], in[2], in[3], p1, p2)
				}
				continue
			}
			dst := out.targetPatch(tileOf[T](w, 0), p[0])
			if m.Op == kernel.Copy {
				out.writePatch(arrays[1].readPatch(dst, p[1]), p[0])
				continue
			}
			for k := 1; k < n; k++ {
				if p[k] != held[k] {
					held[k], in[k] = p[k], arrays[k].readPatch(tileOf[T](w, k), p[k])
				}
			}
			f(dst, in[1], in[2], in[3], p1, p2)
			out.writePatch(dst, p[0])
		}
	})
}

// hasOwnRows reports whether a map does best to take each row where it lies: the rows are
// long enough for a call each, need no converting, and have gaps that packing would cost a copy to close.
func hasOwnRows[T number](l *layout.Loop, arrays []array[T]) (gaps bool) {
	size, steps, _ := innermost(l)
	if l.Rank < 2 || size < 64 {
		return false
	}
	for k, a := range arrays {
		if a.own == nil || steps[k] != 1 {
			return false
		}
		gaps = gaps || l.Strides[k][l.Rank-2] > size
	}
	return gaps
}

// copyBits copies a patch as it is, unless going through a tile of numbers would be quicker.
func copyBits(dst, src []byte, to, from patch, size int) bool {
	switch {
	case to.colStep == 1 && from.colStep == 1 && !to.narrow():
		for r := range to.rows {
			copy(dst[(to.at+r*to.rowStep)*size:], src[(from.at+r*from.rowStep)*size:][:to.cols*size])
		}
	case size == 2 && to.colStep == 1 && from.turnsWidened():
		return false
	case size <= 2 && (from.colStep != 0 || to.narrow()):
		moveSmall(dst, src, to, from, size)
	default:
		return false
	}
	return true
}

// A patching covers a loop with patches over its last two axes.
type patching struct {
	loop         layout.Loop
	rows, cols   int // of a whole patch
	down, across int // patches along each of the two axes
	patches      int
}

// newPatching gives long rows a patch each, to spare a copy, unless they are all read in place anyway.
func newPatching(l layout.Loop, inPlace bool) patching {
	const (
		longRow = 512 // pays for a call of its own
		square  = 64  // √tile
	)
	if l.Rank == 1 {
		l.Rank, l.Shape[1] = 2, 1
		swapAxes(&l, 0, 1)
	}
	row, col := l.Rank-2, l.Rank-1
	q := patching{rows: 1}
	if axis, ok := crossAxis(&l); ok && l.Shape[axis]*l.Shape[col] >= longRow/2 {
		swapAxes(&l, axis, row)
		q.rows = min(l.Shape[row], tile/min(l.Shape[col], square))
	} else if l.Shape[col] < longRow {
		// Patches of a few elements would be all overhead, so a longer axis nearby gives the rows.
		for axis := row - 1; axis >= 0 && l.Shape[row]*l.Shape[col] < longRow/2; axis-- {
			if l.Shape[axis] > l.Shape[row] {
				swapAxes(&l, axis, row)
			}
		}
		q.rows = min(l.Shape[row], tile/l.Shape[col])
	} else if inPlace {
		q.rows = min(l.Shape[row], max(tile/l.Shape[col], 1))
	}
	q.loop, q.cols = l, min(l.Shape[col], tile/q.rows)
	q.down, q.across = ceilDiv(l.Shape[row], q.rows), ceilDiv(l.Shape[col], q.cols)
	q.patches = layout.Len(l.Shape[:row]) * q.down * q.across
	return q
}

// crossAxis finds an outer axis along which some operand lies in memory.
func crossAxis(l *layout.Loop) (axis int, ok bool) {
	last := l.Rank - 1
	for _, s := range l.Strides[1:] {
		for axis := range last {
			if s[axis] == 1 && s[last] > 1 {
				return axis, true
			}
		}
	}
	return 0, false
}

// locate sets p to the i-th patch of each operand.
func (q *patching) locate(p []patch, i int) {
	l := &q.loop
	row, col := l.Rank-2, l.Rank-1
	r, c, at := i/q.across%q.down*q.rows, i%q.across*q.cols, locate(l, row, i/q.across/q.down)
	for k := range p {
		p, s := &p[k], &l.Strides[k]
		p.at, p.rowStep, p.colStep = at[k]+r*s[row]+c*s[col], s[row], s[col]
		p.rows, p.cols = min(q.rows, l.Shape[row]-r), min(q.cols, l.Shape[col]-c)
	}
}
