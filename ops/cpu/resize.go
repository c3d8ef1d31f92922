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

func (b *backend) Resize(r *kernel.Resize) { b.resize(r, r.Y, r.X) }

func (b *backend) ResizeGrad(r *kernel.Resize) { b.resize(r, r.X, r.Y) }

func (b *backend) resize(r *kernel.Resize, to, from *tensor.Tensor) {
	b.viaFloat32(to, []*tensor.Tensor{from}, func(out *tensor.Tensor, in []*tensor.Tensor) {
		computing(out.DType(), resize[float32], resize[float64], nil)(b, out, in[0], r.How, to == r.X)
	})
}

// resize takes an axis at a time. The innermost has the shortest runs, so it goes where there is least
// of it to do. A task takes a few images through all the axes, so that what lies between stays in the cache.
func resize[T number](b *backend, to, from *tensor.Tensor, how kernel.Interpolation, adjoint bool) {
	const cached = 1 << 17 // elements
	var axes []int
	shape := from.Shape()
	for axis := 2; axis < len(shape); axis++ {
		if shape[axis] != to.Dim(axis) {
			axes = append(axes, axis)
		}
	}
	if to.Len() > from.Len() {
		slices.Reverse(axes)
	}
	stages := make([]stage[T], len(axes))
	for i, axis := range axes {
		length := shape[axis]
		shape[axis] = to.Dim(axis)
		stages[i] = stage[T]{newBlend[T](how, length, shape[axis], adjoint), length, shape[1] * layout.Len(shape[axis+1:])}
	}
	images := shape[0]
	parts := min(ceilDiv(to.Len()+from.Len(), cached), images)
	parallel.Do(parts, parallel.Workers(), func(part, _ int) {
		lo, hi := parallel.Span(images, parts, part)
		of := func(x *tensor.Tensor) []T { return kernel.Data[T](x)[x.Len()/images*lo : x.Len()/images*hi] }
		throughStages(b, stages, of(to), of(from))
	})
}

// A stage resizes the middle axis of [outer, length, run].
type stage[T number] struct {
	blend[T]
	length, run int
}

func throughStages[T number](b *backend, stages []stage[T], dst, src []T) {
	s := stages[0]
	if len(stages) == 1 {
		s.apply(dst, src, s.length, s.run)
		return
	}
	between, buf := scratch[T](b, len(src)/s.length*(len(s.starts)-1))
	defer buf.Release()
	s.apply(between, src, s.length, s.run)
	throughStages(b, stages[1:], dst, between)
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
	m := blend[T]{make([]int, to+1), make([]term[T], 0, 2*out)}
	for i := range out {
		below, share := how.Source(in, out, i)
		if m.terms = append(m.terms, term[T]{i, below, T(1 - share)}); how != kernel.Nearest {
			m.terms = append(m.terms, term[T]{i, min(below+1, in-1), T(share)})
		}
	}
	if adjoint {
		for i, t := range m.terms {
			m.terms[i].to, m.terms[i].from = t.from, t.to
		}
		slices.SortStableFunc(m.terms, func(a, b term[T]) int { return a.to - b.to })
	}
	for i := range m.starts {
		m.starts[i] = sort.Search(len(m.terms), func(j int) bool { return m.terms[j].to >= i })
	}
	return m
}

// apply blends src [outer, length, run] into dst [outer, places, run].
func (m blend[T]) apply(dst, src []T, length, run int) {
	const shortRun = 8 // is not worth a call
	k, places := vec.For[T](), len(m.starts)-1
	if run == 1 {
		parallel.For(len(dst)/places, grain/len(m.terms), func(lo, hi int) {
			clear(dst[lo*places : hi*places])
			for line := lo; line < hi; line++ {
				out, in := dst[line*places:][:places], src[line*length:][:length]
				for _, t := range m.terms {
					out[t.to] += t.weight * in[t.from]
				}
			}
		})
		return
	}
	parallel.For(len(dst)/run, grain/(run*max(len(m.terms)/places, 1)), func(lo, hi int) {
		place, image := lo%places, src[lo/places*length*run:]
		for line := lo; line < hi; line, place = line+1, place+1 {
			if place == places {
				place, image = 0, image[length*run:]
			}
			out, terms := dst[line*run:][:run], m.terms[m.starts[place]:m.starts[place+1]]
			switch {
			case run < shortRun || len(terms) == 0:
				for i := range out {
					var sum T
					for _, t := range terms {
						sum += t.weight * image[t.from*run+i]
					}
					out[i] = sum
				}
			case len(terms) == 1 && terms[0].weight == 1:
				copy(out, image[terms[0].from*run:])
			case len(terms) == 1:
				k.Map[kernel.Affine](out, image[terms[0].from*run:], nil, nil, terms[0].weight, 0)
			default:
				sum, weight := image[terms[0].from*run:], terms[0].weight
				for _, t := range terms[1:] {
					k.Map[kernel.Axpby](out, sum, image[t.from*run:], nil, weight, t.weight)
					sum, weight = out, 1
				}
			}
		}
	})
}
