package cudnn

import (
	"math"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

// asWritten keeps the compiler from contracting products and sums, so that a
// formula gives the same bits alone and within a fused kernel.
const asWritten = "--fmad=false"

const mapTile = 64 // the side of the tiled kernel's square

type mapKernel struct {
	op             kernel.MapOp
	in, out, third tensor.DType
	arity          int
	width          width // 0 for the tiled kernel
}

func (k mapKernel) program() program {
	p := newProgram("map.cu", "map", macros{
		"T": k.in, "OUT": k.out, "THIRD": k.third, "ARITY": k.arity, "V": k.width, "FORMULA": kernel.Formulas[k.op].C,
	})
	p.options = asWritten
	return p
}

type mapArgs struct {
	data           [4]uintptr // out, a, b, c
	p, q           float64
	wholeP, wholeQ int64
	length         int
	loop           loop[[4]int]
	breadth        int
}

func (b *backend) Map(m *kernel.Map) {
	all := [...]*tensor.Tensor{m.Out, m.A, m.B, m.C}
	args := mapArgs{p: m.P, q: m.Q, wholeP: saturate(m.P), wholeQ: saturate(m.Q)}
	var strides [len(all)][]int
	n := 0
	for ; n < len(all) && all[n] != nil; n++ {
		args.data[n], strides[n] = kernel.Addr(all[n]), kernel.Strides(all[n])
	}
	k := mapKernel{op: m.Op, out: m.Out.DType(), in: all[min(n-1, 1)].DType(), third: all[n-1].DType(), arity: n - 1}
	l := layout.NewLoop(kernel.Shape(m.Out), strides[:n]...)
	inner := l.Rank - 1
	args.length = l.Shape[inner]

	perBlock := 1
	if across, ok := turnedAxis(&l); ok {
		args.breadth = l.Shape[across]
		swapAxes(&l, across, inner-1)
		coarsen(&l, inner, mapTile)
		coarsen(&l, inner-1, mapTile)
	} else {
		k.width, perBlock = 1, 4*blockThreads
		if w := min(widthOf(k.in), widthOf(k.out)); inRuns(&l, w) {
			k.width, perBlock = w, 2*blockThreads
			coarsen(&l, inner, int(w))
		}
	}
	args.loop = newLoop[[4]int](&l)
	enqueue(b, k, blocks(ceilDiv(args.loop.size, perBlock)), &args)
}

// inRuns reports whether the innermost axis divides into runs of w elements, along
// which the result is dense and each operand dense or constant.
func inRuns(l *layout.Loop, w width) bool {
	inner := l.Rank - 1
	for k := range l.Strides {
		if l.Strides[k][inner] > 1 {
			return false
		}
	}
	return l.Rank == 1 || l.Shape[inner]%int(w) == 0
}

// turnedAxis finds an outer axis along which an operand is dense, if it and the
// innermost are long enough to be worth tiling.
func turnedAxis(l *layout.Loop) (axis int, ok bool) {
	const short = mapTile / 4
	inner := l.Rank - 1
	if l.Shape[inner] < short {
		return 0, false
	}
	for k := 1; k < len(l.Strides); k++ {
		for axis := range inner {
			if l.Strides[k][inner] > 1 && l.Strides[k][axis] == 1 && l.Shape[axis] >= short {
				return axis, true
			}
		}
	}
	return 0, false
}

func swapAxes(l *layout.Loop, i, j int) {
	l.Shape[i], l.Shape[j] = l.Shape[j], l.Shape[i]
	for k := range l.Strides {
		s := &l.Strides[k]
		s[i], s[j] = s[j], s[i]
	}
}

// saturate returns the int64 nearest to a whole or infinite number.
func saturate(v float64) int64 {
	if v >= math.MaxInt64 {
		return math.MaxInt64
	}
	return int64(max(v, math.MinInt64))
}

// filled returns a new vector of n equal values.
func (b *backend) filled(dtype tensor.DType, value float64, n int) *tensor.Tensor {
	x := kernel.New(b.Allocator(), dtype, layout.RowMajor, n)
	defer x.Release()
	b.Map(&kernel.Map{Op: kernel.Fill, Out: x, P: value})
	return x.Retain()
}
