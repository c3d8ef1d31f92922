package cudnn

import (
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

type rowKernel struct {
	entry  string
	dtype  tensor.DType
	width  width
	staged bool
}

func (k rowKernel) program() program {
	return newProgram("softmax.cu", k.entry, macros{"T": k.dtype, "V": k.width, "STAGED": k.staged})
}

// rowShare is the least of a row's accesses that one thread takes.
const rowShare = 4

// stagedShare is the most bytes that a thread takes of a row in shared memory.
const stagedShare = 128

// rowWidth returns the width for contiguous rows of n. If they are long it need not divide
// them, since the few elements at their ends can go singly.
func rowWidth(n int, xs ...*tensor.Tensor) width {
	w := widthOf(xs[0].DType()).aligned(xs...)
	if n < 8*int(w) {
		return w.dividing(n)
	}
	return w
}

type softmaxArgs struct {
	y, x    uintptr
	rows, n int
	inner   divisor
	teams   teams
	log     bool
}

func (b *backend) Softmax(y, x *tensor.Tensor, log bool) {
	n, inner := x.Dim(1), x.Dim(2)
	k := rowKernel{"softmax", x.DType(), 1, false}
	if inner == 1 {
		k.width = rowWidth(n, x, y)
	}
	args := softmaxArgs{y: kernel.Addr(y), x: kernel.Addr(x), rows: x.Dim(0) * inner, n: n, inner: newDivisor(inner), log: log}
	args.teams = newTeams(inner, ceilDiv(n, int(k.width)), rowShare, inner == 1)
	enqueue(b, k, blocks(args.teams.blocks(args.rows)), &args)
}

type lossArgs struct {
	x, target, weight      uintptr
	loss, logSumExp, total uintptr
	dx, dy                 uintptr
	parts, ticket          uintptr
	fault                  faultArgs
	rows, classes          int
	ignore                 int64
	smoothing              float64
	teams                  teams
	reduction              kernel.Reduction
}

func (b *backend) CrossEntropy(ce *kernel.CrossEntropy) { b.loss("cross_entropy", ce, nil, nil) }

func (b *backend) CrossEntropyGrad(ce *kernel.CrossEntropy, dx, dy *tensor.Tensor) {
	b.loss("cross_entropy_grad", ce, dx, dy)
}

func (b *backend) loss(entry string, ce *kernel.CrossEntropy, dx, dy *tensor.Tensor) {
	args := lossArgs{
		x: kernel.Addr(ce.X), target: kernel.Addr(ce.Target), weight: kernel.Addr(ce.Weight),
		loss: kernel.Addr(ce.Loss), logSumExp: kernel.Addr(ce.LogSumExp), total: kernel.Addr(ce.Total),
		dx: kernel.Addr(dx), dy: kernel.Addr(dy), ticket: b.tickets, fault: b.faults(),
		rows: ce.X.Dim(0), classes: ce.X.Dim(1), ignore: ce.Ignore, smoothing: ce.Smoothing, reduction: ce.Reduction,
	}
	k := rowKernel{entry, ce.X.DType(), rowWidth(args.classes, ce.X, dx), false}
	args.teams = newTeams(args.rows, ceilDiv(args.classes, int(k.width)), rowShare, true)
	stage := 0
	if rowBytes := args.classes * k.dtype.Size(); rowBytes%accessBytes != 0 && rowBytes <= 8*stagedShare && args.rows >= blockThreads {
		k.width, k.staged, args.teams = 1, true, newTeams(args.rows, rowBytes, stagedShare, true)
		stage = blockThreads / int(args.teams.size) * rowBytes
	}
	n := args.teams.blocks(args.rows)
	if dx == nil && n > 1 {
		parts := b.scratch(n * 2 * tensor.Float64.Size())
		defer parts.Release()
		args.parts = parts.Addr
	}
	config := blocks(n)
	config.Shared = stage
	enqueue(b, k, config, &args)
}
