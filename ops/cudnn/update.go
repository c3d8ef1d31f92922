package cudnn

import (
	"math"
	"slices"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// The tensors that fit in a kernel's 4 KiB of arguments, and the elements that one
// block takes, for kernels/update.cu and kernels/gradients.cu.
const (
	updateTensors, updateChunk     = 64, 8 * blockThreads
	gradientTensors, gradientChunk = 140, 32 * blockThreads
)

type updateKernel struct {
	dtype  tensor.DType
	method kernel.Method
}

func (k updateKernel) program() program {
	return newProgram("update.cu", "update", macros{"T": k.dtype, "METHOD": int(k.method)})
}

type updateEntry struct {
	value, grad uintptr
	state       [3]uintptr
	step        uintptr
	n           int
}

type updateArgs struct {
	rate, guard, skips                         uintptr
	fault                                      faultArgs
	ticket                                     uintptr
	decay, momentum, dampening, eps, rateDecay float64
	beta, logBeta                              [2]float64
	decoupled, maximize, nesterov, centered    bool

	count   int
	ends    [updateTensors]uint32
	entries [updateTensors]updateEntry
}

func (b *backend) Update(u *kernel.Update) {
	args := updateArgs{
		rate: kernel.Addr(u.Rate), guard: kernel.Addr(u.Guard), skips: kernel.Addr(u.Skips), fault: b.faults(), ticket: b.tickets,
		decay: u.WeightDecay, momentum: u.Momentum, dampening: u.Dampening, eps: u.Eps, rateDecay: u.RateDecay,
		beta: [2]float64{u.Beta1, u.Beta2}, logBeta: [2]float64{math.Log(u.Beta1), math.Log(u.Beta2)},
		decoupled: u.Decoupled, maximize: u.Maximize, nesterov: u.Nesterov, centered: u.Centered,
	}
	for params := range slices.Chunk(u.Params, updateTensors) {
		n := 0
		for i, p := range params {
			e := updateEntry{value: kernel.Addr(p.Value), grad: kernel.Addr(p.Grad), step: kernel.Addr(p.Step), n: p.Value.Len()}
			for s, state := range p.State {
				e.state[s] = kernel.Addr(state)
			}
			n += max(ceilDiv(e.n, updateChunk), 1)
			args.entries[i], args.ends[i] = e, uint32(n)
		}
		args.count = len(params)
		enqueue(b, updateKernel{params[0].Value.DType(), u.Method}, blocks(n), &args)
		args.skips = 0 // the first launch counts for all
	}
}

type gradientEntry struct {
	data     uintptr
	n, dtype int
}

type gradientArgs struct {
	scalar, parts, ticket uintptr
	more                  bool

	count   int
	ends    [gradientTensors]uint32
	entries [gradientTensors]gradientEntry
}

// list fills the table, and returns the number of blocks.
func (a *gradientArgs) list(xs []*tensor.Tensor) (n int) {
	for i, x := range xs {
		n += max(ceilDiv(x.Len(), gradientChunk), 1)
		a.entries[i], a.ends[i] = gradientEntry{kernel.Addr(x), x.Len(), int(x.DType())}, uint32(n)
	}
	a.count = len(xs)
	return n
}

func (b *backend) SumSquares(out *tensor.Tensor, xs []*tensor.Tensor) {
	if len(xs) == 0 {
		b.Map(&kernel.Map{Op: kernel.Fill, Out: out})
		return
	}
	most := len(xs)
	for _, x := range xs {
		most += x.Len() / gradientChunk
	}
	parts := b.scratch(most * tensor.Float64.Size())
	defer parts.Release()
	args := gradientArgs{scalar: kernel.Addr(out), parts: parts.Addr, ticket: b.tickets}
	for some := range slices.Chunk(xs, gradientTensors) {
		enqueue(b, typedKernel{file: "gradients.cu", entry: "sum_squares"}, blocks(args.list(some)), &args)
		args.more = true
	}
}

func (b *backend) ScaleAll(xs []*tensor.Tensor, factor *tensor.Tensor) {
	args := gradientArgs{scalar: kernel.Addr(factor)}
	for some := range slices.Chunk(xs, gradientTensors) {
		enqueue(b, typedKernel{file: "gradients.cu", entry: "scale_all"}, blocks(args.list(some)), &args)
	}
}
