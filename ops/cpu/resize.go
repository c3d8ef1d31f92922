package cpu

import (
	"slices"
	"sort"

	"github.com/spoolml/spool/internal/cpu/parallel"
	"github.com/spoolml/spool/internal/cpu/vec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

func (b *backend) Resize(r *kernel.Resize) { b.resize(r.Y, r.X, interpolating(r.How), false) }

func (b *backend) ResizeGrad(r *kernel.Resize) { b.resize(r.X, r.Y, interpolating(r.How), true) }

// A sampling gives the terms that take an axis from one length to another, in the order of their places.
type sampling func(in, out int) []term

func interpolating(how kernel.Interpolation) sampling {
	return func(in, out int) []term {
		terms := make([]term, 0, 2*out)
		for i := range out {
			below, share := how.Source(in, out, i)
			if terms = append(terms, term{i, below, 1 - share}); how != kernel.Nearest {
				terms = append(terms, term{i, min(below+1, in-1), share})
			}
		}
		return terms
	}
}

// averaging is the sampling of adaptive pooling, and so of windows that tile an axis.
func averaging(in, out int) []term {
	terms := make([]term, 0, in+out)
	for i := range out {
		start, end := adaptiveWindow(in, out, i)
		for at := start; at < end; at++ {
			terms = append(terms, term{i, at, 1 / float64(end-start)})
		}
	}
	return terms
}

// resize needs at least one axis to change its length.
func (b *backend) resize(to, from *tensor.Tensor, how sampling, adjoint bool) {
	computing(to.DType(), resize[float32], resize[float64], nil)(b, to, from, how, adjoint)
}

// resize takes a band of the outermost axis at a time through the other axes, so that what lies
// between them stays in the core's cache.
func resize[T number](b *backend, to, from *tensor.Tensor, how sampling, adjoint bool) {
	var first *stage[T]
	room := 16 // for each worker, padded so that workers share no cache line
	for axis := to.Rank() - 1; axis >= 2; axis-- {
		if from.Dim(axis) == to.Dim(axis) {
			continue
		}
		line := func(x *tensor.Tensor) int { return x.Dim(1) * layout.Len(x.Shape()[axis+1:]) }
		first = newStage(newBlend[T](how, from.Dim(axis), to.Dim(axis), adjoint), from.Dim(axis), line(from), line(to), first)
		room += first.room
	}
	samples := to.Dim(0)
	if to.DType().Size() == 2 { // so few at a time that their widened copies stay in the caches
		samples = max(1, portionRoom*parallel.Workers()/((to.Len()+from.Len())/samples))
	}
	for lo := 0; lo < to.Dim(0); lo += samples {
		hi := min(lo+samples, to.Dim(0))
		b.viaFloat32(to.Slice(0, lo, hi, 1), []*tensor.Tensor{from.Slice(0, lo, hi, 1)}, func(out *tensor.Tensor, in []*tensor.Tensor) {
			first.applyAll(b, kernel.Data[T](out), kernel.Data[T](in[0]), room)
		})
	}
}

// applyAll shares the lines of dst among workers, each of which gets room for so many elements.
func (s *stage[T]) applyAll(b *backend, dst, src []T, room int) {
	lines := len(dst) / s.out
	tasks := parallel.Chunks(lines, grain*lines/max(len(dst), len(src)))
	workers := min(parallel.Workers(), tasks)
	rooms, buf := scratch[T](b, workers*room)
	defer buf.Release()
	parallel.Do(tasks, workers, func(task, worker int) {
		lo, hi := parallel.Span(lines, tasks, task)
		s.apply(dst, src, lo, hi, rooms[worker*room:])
	})
}

// A stage resizes [outer, length, in] to [outer, places, out]. Its inner stage turns a line of
// in elements into one of out; with none, those are equal. The inner stages have the shortest
// lines, so they go on the side that has fewer.
type stage[T number] struct {
	blend[T]
	length, in, out int
	inner           *stage[T]
	band, room      int // the lines that lie between this stage and the inner one at a time, and their elements
}

func newStage[T number](m blend[T], length, in, out int, inner *stage[T]) *stage[T] {
	const leastGrown = 8 // neighbouring bands share a line, which is then resized twice
	s := &stage[T]{blend: m, length: length, in: in, out: out, inner: inner}
	switch {
	case inner == nil || m.picks:
	case m.places() < length:
		s.band = min(max(tile/in, 1), m.places())
		s.room = s.band * in
	default:
		s.band = min(max(tile/out, leastGrown), length)
		for place := range m.places() {
			_, lines := m.sources(place, place+1)
			s.band = max(s.band, lines)
		}
		s.room = s.band * out
	}
	return s
}

// apply writes the lines of dst from lo up to hi.
func (s *stage[T]) apply(dst, src []T, lo, hi int, room []T) {
	places := s.places()
	for i := lo / places; i*places < hi; i++ {
		dst, src, lo, hi := dst[i*places*s.out:], src[i*s.length*s.in:], max(lo-i*places, 0), min(hi-i*places, places)
		switch {
		case s.inner == nil && s.out == 1: // as in every image that is not channels-last
			clear(dst[lo:hi])
			for _, t := range s.of(lo, hi) {
				dst[t.to] += T(t.weight) * src[t.from]
			}
		case s.inner == nil:
			s.sum(dst[lo*s.out:], src, lo, hi, 0, s.out)
		case s.picks:
			s.pick(dst, src, lo, hi, room)
		case places < s.length:
			s.shrink(dst, src, lo, hi, room)
		default:
			s.grow(dst, src, lo, hi, room)
		}
	}
}

// pick has the inner stage work straight from src to dst.
func (s *stage[T]) pick(dst, src []T, lo, hi int, room []T) {
	for place := lo; place < hi; place++ {
		if from, line := s.terms[place].from, dst[place*s.out:][:s.out]; place > lo && from == s.terms[place-1].from {
			copy(line, dst[(place-1)*s.out:])
		} else {
			s.inner.apply(line, src[from*s.in:], 0, s.out/s.inner.out, room)
		}
	}
}

func (s *stage[T]) shrink(dst, src []T, lo, hi int, room []T) {
	for ; lo < hi; lo += s.band {
		lines := min(s.band, hi-lo)
		s.sum(room, src, lo, lo+lines, 0, s.in)
		s.inner.apply(dst[lo*s.out:], room, 0, lines*s.out/s.inner.out, room[s.room:])
	}
}

func (s *stage[T]) grow(dst, src []T, lo, hi int, room []T) {
	for end := hi; lo < hi; lo, end = end, hi {
		if s.band < s.length {
			end = lo + sort.Search(hi-lo, func(n int) bool {
				_, lines := s.sources(lo, lo+n+1)
				return lines > s.band
			})
		}
		first, lines := s.sources(lo, end)
		s.inner.apply(room, src[first*s.in:], 0, lines*s.out/s.inner.out, room[s.room:])
		s.sum(dst[lo*s.out:], room, lo, end, first, s.out)
	}
}

// A blend is a sparse matrix: each place along an axis is a weighted sum of places in the source.
type blend[T number] struct {
	starts []int // of each place's terms, and then their end
	terms  []term
	picks  bool // each place is one of the source's, unchanged
}

type term struct {
	to, from int
	weight   float64
}

func newBlend[T number](how sampling, from, to int, adjoint bool) blend[T] {
	in, out := from, to
	if adjoint {
		in, out = to, from
	}
	terms := how(in, out)
	if adjoint {
		for i, t := range terms {
			terms[i].to, terms[i].from = t.from, t.to
		}
		slices.SortStableFunc(terms, func(a, b term) int { return a.to - b.to })
	}
	starts, picks := make([]int, to+1), len(terms) == to
	for i, t := range terms {
		starts[t.to+1]++
		picks = picks && t.to == i && t.weight == 1
	}
	for i := range to {
		starts[i+1] += starts[i]
	}
	return blend[T]{starts, terms, picks}
}

// of returns the terms of the places from lo up to hi.
func (m *blend[T]) of(lo, hi int) []term { return m.terms[m.starts[lo]:m.starts[hi]] }

func (m *blend[T]) places() int { return len(m.starts) - 1 }

// sources returns the range of the source that those terms read, which is in their order.
func (m *blend[T]) sources(lo, hi int) (first, count int) {
	terms := m.of(lo, hi)
	if len(terms) == 0 {
		return 0, 0
	}
	return terms[0].from, terms[len(terms)-1].from - terms[0].from + 1
}

// sum writes the places from lo up to hi, as lines of n elements, at the start of dst.
// src starts with the source's line first.
func (m *blend[T]) sum(dst, src []T, lo, hi, first, n int) {
	if n <= tinyRow {
		clear(dst[:(hi-lo)*n])
		for i := range n {
			for _, t := range m.of(lo, hi) {
				dst[(t.to-lo)*n+i] += T(t.weight) * src[(t.from-first)*n+i]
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
		sum, weight := src[(terms[0].from-first)*n:], T(terms[0].weight)
		switch {
		case len(terms) > 1:
			for _, t := range terms[1:] {
				k.Map[kernel.Axpby](out, sum, src[(t.from-first)*n:], nil, weight, T(t.weight))
				sum, weight = out, 1
			}
		case weight == 1:
			copy(out, sum)
		default:
			k.Map[kernel.Affine](out, sum, nil, nil, weight, 0)
		}
	}
}
