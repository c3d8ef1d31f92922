package cudnn

import (
	"math"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

// This file holds what Spool's own convolutions share.

// ownFamilies lists Spool's engines for the tensor cores.
func (p convProblem) ownFamilies(b *backend, forms []convForm) (list []family) {
	plain := convForm{convProblem: p}
	if engines := p.conv3x3(); len(engines) > 0 && b.hasWarpgroups() {
		list = append(list, plain.wrap(ownFamily(engines)))
	}
	for _, form := range append([]convForm{plain}, forms...) {
		if engines := form.grouped(b.info); len(engines) > 0 && form.span <= 1 {
			return append(list, form.wrap(ownFamily(engines)))
		}
	}
	return list
}

func (f convForm) wrap(inner family) family {
	return inner.wrapped(f.name, func(e engine) engine { return formedConv{e, f} })
}

// An ownConv is one of Spool's own engines.
type ownConv interface {
	engine
	name() string
}

func ownFamily[E ownConv](engines []E) family {
	candidates := make([]candidate, len(engines))
	for i, e := range engines {
		candidates[i] = ready(e.name(), e)
	}
	return family{list: listed(candidates...)}
}

// A formedConv is an engine for one of a problem's forms.
type formedConv struct {
	engine
	form convForm
}

func (e formedConv) run(b *backend, call any) (name string) {
	e.form.through(b, call.(*kernel.Conv), func(formed *kernel.Conv) { name = e.engine.run(b, formed) })
	return name
}

// suitsTensorCores reports whether Spool's kernels for those can read p's operands, and count their elements.
func (p convProblem) suitsTensorCores() bool {
	return p.rank == 4 && p.dtype.Size() == 2 && min(p.alignment[convX], p.alignment[convW], p.alignment[convY]) >= accessBytes &&
		max(p.bytes(convX), p.bytes(convY)) <= math.MaxInt32
}

// sumParts sets dw to the sum of so many float32 parts, which fill writes.
func (b *backend) sumParts(dw *tensor.Tensor, count int, fill func(parts *tensor.Tensor)) {
	n := dw.Len()
	parts := kernel.New(b.alloc, tensor.Float32, layout.RowMajor, count, n)
	defer parts.Release()
	fill(parts)
	b.Reduce(&kernel.Reduce{Op: kernel.Sum, Out: dw.Strided(0, []int{1, n}, []int{n, 1}), X: parts, Scale: 1})
}
