package cpu

import (
	"slices"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/internal/store"
)

// A chainSource computes the operand of a Fold when Reduce asks for it, and with
// that all else that the kernel stores for those places. It is asked only for neighbours.
type chainSource[T number] struct {
	*hand
	term int
}

// shortestStrip is the fewest places that repay a call of each link.
const shortestStrip = 128

func foldChain[T number](b *backend, k *kernel.Fused, fold int) {
	t := &k.Terms[fold]
	stored := slices.IndexFunc(k.Terms, func(t kernel.Term) bool { return t.Kind == kernel.Store && t.Args[0] == fold })
	out := kernel.Handle(k.Terms[stored].X).View()
	for axis, stride := range out.Strides() {
		if stride == 0 {
			out.Dims[axis] = 1
		}
	}
	x := kernel.Over(new(store.Buffer), k.Terms[t.Args[0]].DType, layout.RowMajor, k.Shape...)
	r := &kernel.Reduce{Op: t.Fold, Out: kernel.Tensor(out), X: x, Scale: t.P}
	d := newReduction[T, float64](r)
	if d.run() >= min(shortestStrip, x.Len()) {
		c := newChain(k)
		d.reduce(b, r, func() source[T] { return chainSource[T]{c.newHand(), t.Args[0]} })
		return
	}
	// A Copy takes the Fold's place, and Reduce follows.
	r.X = kernel.New(b.alloc, x.DType(), layout.RowMajor, k.Shape...)
	defer r.X.Release()
	unfolded := kernel.Fused{Shape: k.Shape, Terms: slices.Clone(k.Terms), Exact: k.Exact}
	unfolded.Terms[fold] = kernel.Term{Kind: kernel.Apply, Op: kernel.Copy, DType: x.DType(), Args: t.Args}
	unfolded.Terms[stored].DType, unfolded.Terms[stored].X = x.DType(), r.X
	b.Fused(&unfolded)
	b.Reduce(r)
}

func (s chainSource[T]) read(buf []T, at, _, n int) []T { //nolint:unused // called through source
	for done := 0; done < n; done += strip {
		s.run(at+done, min(strip, n-done))
		values := as[T](s.values[s.term])
		if len(values) == n {
			return values
		}
		copy(buf[done:], values)
	}
	return buf[:n]
}

func (s chainSource[T]) readPatch(buf []T, p patch) []T { //nolint:unused // called through source
	if p.even() {
		return s.read(buf, p.at, p.colStep, p.rows*p.cols)
	}
	for r := range p.rows {
		row := buf[r*p.cols:][:p.cols]
		copy(row, s.read(row, p.at+r*p.rowStep, p.colStep, p.cols))
	}
	return buf[:p.rows*p.cols]
}
