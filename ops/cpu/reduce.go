package cpu

import (
	"slices"

	"github.com/spoolml/spool/internal/cpu/dense"
	"github.com/spoolml/spool/internal/cpu/parallel"
	"github.com/spoolml/spool/internal/cpu/vec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
)

func (b *backend) Reduce(r *kernel.Reduce) {
	if r.Op == kernel.ArgMax || r.Op == kernel.ArgMin {
		computing(r.X.DType(), argExtreme[float32], argExtreme[float64], argExtreme[int64])(r)
		return
	}
	computing(r.X.DType(), reduceStored[float32, float64], reduceStored[float64, float64], reduceStored[int64, int64])(b, r)
}

// A source gives one goroutine the elements that it folds, each once.
type source[T number] interface {
	read(buf []T, at, step, n int) []T
	readPatch(buf []T, p patch) []T
	release()
}

func (*array[T]) release() {} //nolint:unused // called through source

func reduceStored[T, A number](b *backend, r *kernel.Reduce) {
	x := arrayOf[T](r.X)
	newReduction[T, A](r).reduce(b, r, func() source[T] { return &x })
}

// splitAxes returns a loop over the axes that stay, in X and Out, and one over
// those that are folded, in X.
func splitAxes(r *kernel.Reduce) (kept, folded layout.Loop) {
	shape := r.X.Shape()
	for axis, size := range kernel.Shape(r.Out) {
		shape[axis] /= size
	}
	return layout.NewLoop(kernel.Shape(r.Out), kernel.Strides(r.X), kernel.Strides(r.Out)), layout.NewLoop(shape, kernel.Strides(r.X))
}

// A reduction folds patches whose rows run along a folded axis, and whose
// columns are neighbouring results. It computes in T, and keeps totals in A.
type reduction[T, A number] struct {
	kept, folded layout.Loop
	rows, cols   int  // of a whole patch
	down         int  // patches along the innermost folded axis
	together     int  // patches that are read at once, since each starts where the last ends
	apart        bool // the columns lie in memory, not the rows

	whole func([]T) T    // folds a slice
	pairs vec.MapFunc[T] // folds one slice into another
	join  func(a, b A) A
	joins vec.MapFunc[A] // pairs for totals
}

func newReduction[T, A number](r *kernel.Reduce) *reduction[T, A] {
	const short, span = 8, 256
	k, d := vec.For[T](), new(reduction[T, A])
	op := kernel.Add
	switch r.Op {
	case kernel.Largest:
		op, d.whole, d.join = kernel.Max, k.Largest, func(a, b A) A { return max(a, b) }
	case kernel.Smallest:
		op, d.whole, d.join = kernel.Min, k.Smallest, func(a, b A) A { return min(a, b) }
	default:
		d.whole, d.join = k.Sum, func(a, b A) A { return a + b }
	}
	d.pairs, d.joins = k.Map[op], vec.For[A]().Map[op]
	d.kept, d.folded = splitAxes(r)
	depth, along, sheets := innermost(&d.folded)
	// A few results from a few terms would be all overhead, so a longer axis gives the columns.
	const fewTerms, longAxis = 16, 32
	if shape, last := &d.kept.Shape, d.kept.Rank-1; last > 0 && shape[last] <= tinyRow && depth*sheets < fewTerms && shape[last-1] > longAxis {
		swapAxes(&d.kept, last-1, last)
	}
	width, across, _ := innermost(&d.kept)
	switch d.apart = width == 1 || across[0] >= along[0] && depth >= short; {
	case d.apart:
		d.rows, d.cols = tile, min(width, max(tile/depth, 1))
	case depth < short:
		d.rows, d.cols = 1, min(width, tile/4)
	default:
		d.rows, d.cols = max(span/width, 1), min(width, dense.Padded(ceilDiv(width, ceilDiv(width, tile/4))))
	}
	d.rows = min(d.rows, depth)
	d.down, d.together = ceilDiv(depth, d.rows), 1
	if !d.apart && across[0] == 1 && along[0] == d.cols {
		d.together = max(strip/(d.rows*d.cols), 1)
	}
	return d
}

// patch returns as one the n patches from the i-th, of so many results, the first at a place in x.
func (d *reduction[T, A]) patch(at, cols, i, n int) patch {
	last := d.folded.Rank - 1
	row, along := i%d.down*d.rows, d.folded.Strides[0][last]
	at += locate(&d.folded, last, i/d.down)[0] + row*along
	return patch{at, min(n*d.rows, d.folded.Shape[last]-row), cols, along, d.kept.Strides[0][d.kept.Rank-1]}
}

// run returns how many neighbours in memory a source is asked for at a time.
func (d *reduction[T, A]) run() int {
	p := d.patch(0, d.cols, 0, d.together)
	if d.apart {
		p = p.turned()
	}
	switch {
	case p.colStep != 1:
		return 1
	case p.even():
		return p.rows * p.cols
	}
	return p.cols
}

// foldApart is fold for results that lie far apart: it takes one at a time.
func (d *reduction[T, A]) foldApart(w *workspace, x source[T], totals []A, at, lo, hi int) {
	buf := tileOf[T](w, 0)
	for i := lo; i < hi; i++ {
		p := d.patch(at, len(totals), i, 1)
		var all []T
		if p.rowStep == 1 && p.colStep == p.rows {
			all = x.read(buf, p.at, 1, p.rows*p.cols)
		}
		for c := range totals {
			var v A
			if all != nil {
				v = A(d.whole(all[c*p.rows:][:p.rows]))
			} else {
				v = A(d.whole(x.read(buf, p.at+c*p.colStep, p.rowStep, p.rows)))
			}
			if i > lo {
				v = d.join(totals[c], v)
			}
			totals[c] = v
		}
	}
}

// fold sets totals, for the results that start at a place in x, from the
// patches numbered lo to hi.
func (d *reduction[T, A]) fold(w *workspace, x source[T], totals []A, at, lo, hi int) {
	const block = 64 // patches that are added in T
	if d.apart {
		d.foldApart(w, x, totals, at, lo, hi)
		return
	}
	for first := lo; first < hi; first += block {
		acc := tileOf[T](w, 1)[:0]
		for i, end := first, min(first+block, hi); i < end; {
			n := min(d.together, end-i, d.down-i%d.down)
			for values := range slices.Chunk(x.readPatch(tileOf[T](w, 0), d.patch(at, len(totals), i, n)), d.rows*len(totals)) {
				both := min(len(acc), len(values))
				d.pairs(acc[:both], acc, values, nil, 0, 0)
				acc = append(acc, values[both:]...)
			}
			i += n
		}
		acc = foldRows(d.pairs, acc, len(totals))
		if first == lo {
			convert(totals, 1, acc, 1, len(acc))
			continue
		}
		for c, v := range acc {
			totals[c] = d.join(totals[c], A(v))
		}
	}
}

// reduce takes only the layout of r.X, and its elements from what open returns.
func (d *reduction[T, A]) reduce(b *backend, r *kernel.Reduce, open func() source[T]) {
	out := arrayOf[A](r.Out)
	width, steps, lines := innermost(&d.kept)
	_, _, sheets := innermost(&d.folded)
	across, patches := ceilDiv(width, d.cols), sheets*d.down
	groups := lines * across
	group := func(g int) (at places, cols int) {
		at, c := locate(&d.kept, d.kept.Rank-1, g/across), g%across*d.cols
		return places{at[0] + c*steps[0], at[1] + c*steps[1]}, min(d.cols, width-c)
	}
	finish := func(totals []A, at int) {
		if r.Op == kernel.Sum && r.X.DType().IsFloat() && r.Scale != 1 {
			for c := range totals {
				totals[c] *= A(r.Scale)
			}
		}
		out.store(totals, at, max(steps[1], 1))
	}

	// Where the results are too few to go round, their patches are shared out.
	parts := min(ceilDiv(parallel.Chunks(r.X.Len(), grain), groups), patches, parallel.Parts(r.X.Len()/groups, max(grain, 8*d.cols)))
	if parts == 1 {
		parallel.For(groups, grain/(r.X.Len()/groups), func(lo, hi int) {
			w, x := borrowWorkspace(), open()
			defer w.release()
			defer x.release()
			for g := lo; g < hi; g++ {
				at, cols := group(g)
				totals := tileOf[A](w, 2)[:cols]
				d.fold(w, x, totals, at[0], 0, patches)
				finish(totals, at[1])
			}
		})
		return
	}
	partial, buf := scratch[A](b, groups*parts*d.cols)
	defer buf.Release()
	parallel.Do(groups*parts, parallel.Workers(), func(task, _ int) {
		w, x := borrowWorkspace(), open()
		defer w.release()
		defer x.release()
		at, cols := group(task % groups) // a worker reads whole rows, as it wrote them
		lo, hi := parallel.Span(patches, parts, task/groups)
		totals := tileOf[A](w, 2)[:cols]
		d.fold(w, x, totals, at[0], lo, hi)
		copy(partial[task*d.cols:], totals)
	})
	for g := range groups {
		at, cols := group(g)
		totals := partial[g*d.cols:][:cols]
		for part := 1; part < parts; part++ {
			d.joins(totals, totals, partial[(part*groups+g)*d.cols:], nil, 0, 0)
		}
		finish(totals, at[1])
	}
}

// argExtreme finds the tile that holds the extreme at the speed of a fold, and
// only then searches it.
func argExtreme[T number](r *kernel.Reduce) {
	x, out := arrayOf[T](r.X), kernel.Data[int64](r.Out)
	kept, folded := splitAxes(r)
	depth, along, _ := innermost(&folded)
	extreme := vec.For[T]().Largest
	if r.Op == kernel.ArgMin {
		extreme = vec.For[T]().Smallest
	}
	parallel.For(len(out), grain/(depth+16), func(lo, hi int) {
		w := borrowWorkspace()
		defer w.release()
		for i := lo; i < hi; i++ {
			at := locate(&kept, kept.Rank, i)
			var best T
			for start := 0; start < depth && !vec.IsNaN(best); start += tile {
				values := x.read(tileOf[T](w, 0), at[0]+start*along[0], along[0], min(tile, depth-start))
				v := extreme(values)
				if start > 0 && (r.Op == kernel.ArgMax && v <= best || r.Op == kernel.ArgMin && v >= best) {
					continue
				}
				place := 0
				for values[place] != v && !vec.IsNaN(values[place]) {
					place++
				}
				best, out[at[1]] = v, int64(start+place)
			}
		}
	})
}
