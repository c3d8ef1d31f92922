package cudnn

import (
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
	out, x, parts, tickets uintptr
	scale                  float64
	teams                  teams
	kept                   loop[[2]int]
	folded                 loop[[1]int]
}

func (b *backend) Reduce(r *kernel.Reduce) {
	const partBytes = 16 // a value and its place, at most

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
		w := widthOf(k.in).aligned(r.X).dividing(run.Shape[inner])
		for axis := range layout.MaxRank {
			if w = w.dividing(other.Strides[0][axis]); axis < inner {
				w = w.dividing(run.Strides[0][axis])
			}
		}
		k.width = w
		coarsen(run, inner, int(w))
	}

	args := reduceArgs{
		out: kernel.Addr(r.Out), x: kernel.Addr(r.X), tickets: b.tickets, scale: r.Scale,
		kept: newLoop[[2]int](&kept), folded: newLoop[[1]int](&folded),
	}
	rows, n := args.kept.size, args.folded.size
	args.teams = newTeams(rows, n, 8, k.along)
	config := blocks(args.teams.blocks(rows))
	room := min(4*b.info.Multiprocessors, ticketCount) / config.Grid[0]
	idle := 2*config.Grid[0] < 3*b.info.Multiprocessors
	if splits := min(room, n/(16*int(args.teams.size))); splits > 1 && idle {
		parts := b.scratch(splits * r.Out.Len() * partBytes)
		defer parts.Release()
		config.Grid[1], args.parts = splits, parts.Addr
	}
	enqueue(b, k, config, &args)
}
