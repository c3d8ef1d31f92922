package cpu

import (
	"slices"

	"github.com/spoolml/spool/internal/cpu/parallel"
	"github.com/spoolml/spool/internal/cpu/vec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

func (b *backend) Resize(r *kernel.Resize) { b.resize(r, r.Y, r.X) }

func (b *backend) ResizeGrad(r *kernel.Resize) { b.resize(r, r.X, r.Y) }

func (b *backend) resize(r *kernel.Resize, to, from *tensor.Tensor) {
	b.viaFloat32(to, []*tensor.Tensor{from}, func(out *tensor.Tensor, in []*tensor.Tensor) {
		computing(out.DType(), resize[float32], resize[float64], nil)(b, out, in[0], r.How, to == r.X)
	})
}

// resize takes a line of the outermost axis at a time through the other axes, so that what lies
// between them stays in the core's cache.
func resize[T number](b *backend, to, from *tensor.Tensor, how kernel.Interpolation, adjoint bool) {
	var first *stage[T]
	room := 16 // for each worker; these keep two off one cache line
	for axis := to.Rank() - 1; axis >= 2; axis-- {
		if from.Dim(axis) == to.Dim(axis) {
			continue
		}
		line := func(x *tensor.Tensor) int { return x.Dim(1) * layout.Len(x.Shape()[axis+1:]) }
		first = &stage[T]{newBlend[T](how, from.Dim(axis), to.Dim(axis), adjoint), from.Dim(axis), line(from), line(to), first}
		if first.inner != nil {
			room += max(first.in, 2*first.out)
		}
	}
	dst, src := kernel.Data[T](to), kernel.Data[T](from)
	lines := len(dst) / first.out
	tasks := parallel.Chunks(lines, grain*lines/max(len(dst), len(src)))
	workers := min(parallel.Workers(), tasks)
	rooms, buf := scratch[T](b, workers*room)
	defer buf.Release()
	parallel.Do(tasks, workers, func(task, worker int) {
		lo, hi := parallel.Span(lines, tasks, task)
		first.apply(dst, src, lo, hi, rooms[worker*room:])
	})
}

// A stage resizes [outer, length, in] to [outer, places, out]. Its inner stage turns a line of
// in elements into one of out; with none, those are equal.
type stage[T number] struct {
	blend[T]
	length, in, out int
	inner           *stage[T]
}

// apply writes the lines of dst from lo up to hi.
func (s *stage[T]) apply(dst, src []T, lo, hi int, room []T) {
	places := len(s.starts) - 1
	for i := lo / places; i*places < hi; i++ {
		dst, src, lo, hi := dst[i*places*s.out:], src[i*s.length*s.in:], max(lo-i*places, 0), min(hi-i*places, places)
		// The inner stages have the shortest lines, so they go on the side that has fewer.
		switch {
		case s.inner == nil && s.out == 1: // as in every image that is not channels-last
			clear(dst[lo:hi])
			for _, t := range s.of(lo, hi) {
				dst[t.to] += t.weight * src[t.from]
			}
		case s.inner == nil:
			s.sum(dst[lo*s.out:], src, lo, hi, s.out, everyLine)
		case places < s.length:
			for place := lo; place < hi; place++ {
				s.sum(room, src, place, place+1, s.in, everyLine)
				s.inner.apply(dst[place*s.out:], room, 0, s.out/s.inner.out, room[s.in:])
			}
		default:
			held := [2]int{-1, -1} // on an axis that grows, a place needs at most two neighbouring lines
			for place := lo; place < hi; place++ {
				for _, t := range s.of(place, place+1) {
					if slot := t.from & twoLines; held[slot] != t.from {
						held[slot] = t.from
						s.inner.apply(room[slot*s.out:], src[t.from*s.in:], 0, s.out/s.inner.out, room[2*s.out:])
					}
				}
				s.sum(dst[place*s.out:], room, place, place+1, s.out, twoLines)
			}
		}
	}
}

// A blend is a sparse matrix: each place along an axis is a weighted sum of places in the source.
type blend[T number] struct {
	starts []int // of each place's terms, and then their end
	terms  []term[T]
}

type term[T number] struct {
	to, from int
	weight   T
}

func newBlend[T number](how kernel.Interpolation, from, to int, adjoint bool) blend[T] {
	in, out := from, to
	if adjoint {
		in, out = to, from
	}
	terms := make([]term[T], 0, 2*out)
	for i := range out {
		below, share := how.Source(in, out, i)
		if terms = append(terms, term[T]{i, below, T(1 - share)}); how != kernel.Nearest {
			terms = append(terms, term[T]{i, min(below+1, in-1), T(share)})
		}
	}
	if adjoint {
		for i, t := range terms {
			terms[i].to, terms[i].from = t.from, t.to
		}
		slices.SortStableFunc(terms, func(a, b term[T]) int { return a.to - b.to })
	}
	starts := make([]int, to+1)
	for _, t := range terms {
		starts[t.to+1]++
	}
	for i := range to {
		starts[i+1] += starts[i]
	}
	return blend[T]{starts, terms}
}

// of returns the terms of the places from lo up to hi.
func (m *blend[T]) of(lo, hi int) []term[T] { return m.terms[m.starts[lo]:m.starts[hi]] }

// Masks that turn the number of a line into its position in a source.
const everyLine, twoLines = -1, 1

// sum writes the places from lo up to hi, as lines of n elements, at the start of dst.
func (m *blend[T]) sum(dst, src []T, lo, hi, n, mask int) {
	if n <= tinyRow {
		clear(dst[:(hi-lo)*n])
		for i := range n {
			for _, t := range m.of(lo, hi) {
				dst[(t.to-lo)*n+i] += t.weight * src[(t.from&mask)*n+i]
			}
		}
		return
	}
	k := vec.For[T]()
	for place := lo; place < hi; place++ {
		out, terms := dst[(place-lo)*n:][:n], m.of(place, place+1)
		if len(terms) == 0 {
			clear(out)
			continue
		}
		sum, weight := src[(terms[0].from&mask)*n:], terms[0].weight
		switch {
		case len(terms) > 1:
			for _, t := range terms[1:] {
				k.Map[kernel.Axpby](out, sum, src[(t.from&mask)*n:], nil, weight, t.weight)
				sum, weight = out, 1
			}
		case weight == 1:
			copy(out, sum)
		default:
			k.Map[kernel.Affine](out, sum, nil, nil, weight, 0)
		}
	}
}
