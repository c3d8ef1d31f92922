package cudnn

import (
	"slices"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

type reduceKernel struct {
	op      kernel.ReduceOp
	in, out tensor.DType
	width   width
	along   bool
}

func (k reduceKernel) program() program {
	order := map[kernel.ReduceOp]int{kernel.Largest: 1, kernel.ArgMax: 1, kernel.Smallest: -1, kernel.ArgMin: -1}[k.op]
	return newProgram("reduce.cu", "reduce", macros{
		"T": k.in, "OUT": k.out, "ORDER": order, "PLACE": k.op == kernel.ArgMax || k.op == kernel.ArgMin, "V": k.width, "ALONG": k.along,
	})
}

type reduceArgs struct {
	out, x         [mostAlike]uintptr
	scale          [mostAlike]float64
	parts, tickets uintptr
	teams          teams
	kept           loop[[2]int]
	folded         loop[[1]int]
}

// mostAlike is how many reductions one launch takes.
const mostAlike = 4

func (b *backend) Reduce(r *kernel.Reduce) { b.reduceAlike(r) }

// reduceAll does independent reductions in as few launches as it can.
func (b *backend) reduceAll(all []*kernel.Reduce) {
	for len(all) > 0 {
		var these, others []*kernel.Reduce
		for _, r := range all {
			if len(these) < mostAlike && r.Op == all[0].Op && laidAlike(r.X, all[0].X) && laidAlike(r.Out, all[0].Out) {
				these = append(these, r)
			} else {
				others = append(others, r)
			}
		}
		b.reduceAlike(these...)
		all = others
	}
}

func laidAlike(x, y *tensor.Tensor) bool {
	return x.DType() == y.DType() && slices.Equal(kernel.Shape(x), kernel.Shape(y)) && slices.Equal(kernel.Strides(x), kernel.Strides(y))
}

// reduceAlike launches reductions that differ only in their addresses and scales.
func (b *backend) reduceAlike(all ...*kernel.Reduce) {
	const partBytes = 16 // a value and its place, at most

	r := all[0]
	shape, strides := kernel.Handle(r.X).Dims, kernel.Strides(r.X)
	for axis, size := range kernel.Shape(r.Out) {
		shape[axis] /= size
	}
	kept := layout.NewLoop(kernel.Shape(r.Out), strides, kernel.Strides(r.Out))
	folded := layout.NewLoop(shape[:len(strides)], strides)

	// Accesses run the way that x is densest.
	k := reduceKernel{op: r.Op, in: r.X.DType(), out: r.Out.DType(), width: 1}
	keptStep, foldedStep := kept.Strides[0][kept.Rank-1], folded.Strides[0][folded.Rank-1]
	k.along = keptStep == 0 || 0 < foldedStep && foldedStep < keptStep
	run, other := &kept, &folded
	if k.along {
		run, other = other, run
	}
	if inner := run.Rank - 1; run.Strides[0][inner] == 1 {
		w := widthOf(k.in).dividing(run.Shape[inner])
		for _, r := range all {
			w = w.aligned(r.X)
		}
		for axis := range layout.MaxRank {
			if w = w.dividing(other.Strides[0][axis]); axis < inner {
				w = w.dividing(run.Strides[0][axis])
			}
		}
		k.width = w
		coarsen(run, inner, int(w))
	}

	args := reduceArgs{tickets: b.tickets, kept: newLoop[[2]int](&kept), folded: newLoop[[1]int](&folded)}
	for i, r := range all {
		args.out[i], args.x[i], args.scale[i] = kernel.Addr(r.Out), kernel.Addr(r.X), r.Scale
	}
	rows, n := args.kept.size, args.folded.size
	args.teams = newTeams(rows, n, 8, k.along)
	config := blocks(args.teams.blocks(rows))
	config.Grid[2] = len(all)
	room := min(4*b.info.Multiprocessors, ticketCount) / (config.Grid[0] * len(all))
	idle := 2*config.Grid[0]*len(all) < 3*b.info.Multiprocessors
	if splits := min(room, n/(16*int(args.teams.size))); splits > 1 && idle {
		parts := b.scratch(len(all) * splits * r.Out.Len() * partBytes)
		defer parts.Release()
		config.Grid[1], args.parts = splits, parts.Addr
	}
	enqueue(b, k, config, &args)
}
