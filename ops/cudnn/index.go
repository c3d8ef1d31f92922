package cudnn

import (
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

type indexKernel struct {
	entry string
	dtype tensor.DType
	width width
}

func (k indexKernel) program() program {
	return newProgram("index.cu", k.entry, macros{"T": k.dtype, "V": k.width})
}

type indexArgs struct {
	listed, index, indexed            uintptr
	fault                             faultArgs
	bound, stride                     int
	loop                              loop[[3]int]
	length, listedStride, indexStride int
}

// indexing describes a walk over shape through listed, which is shaped like the
// index, and through indexed, whose place on axis the index gives.
func (b *backend) indexing(entry string, shape []int, listed, index, indexed *tensor.Tensor, axis int) (indexKernel, indexArgs) {
	strides := kernel.Handle(indexed).Steps
	args := indexArgs{
		listed: kernel.Addr(listed), index: kernel.Addr(index), indexed: kernel.Addr(indexed), fault: b.faults(),
		bound: indexed.Dim(axis), stride: strides[axis],
		length: index.Dim(axis), listedStride: kernel.Strides(listed)[axis], indexStride: kernel.Strides(index)[axis],
	}
	strides[axis] = 0
	l := layout.NewLoop(shape, kernel.Strides(listed), kernel.Strides(index), strides[:])
	k, inner := indexKernel{entry, listed.DType(), 1}, l.Rank-1
	if l.Strides[0][inner] == 1 && l.Strides[1][inner] == 0 && l.Strides[2][inner] == 1 { // as in an embedding's rows
		k.width = min(widthOf(listed.DType()), widthOf(indexed.DType())).aligned(listed, indexed)
		k.width = k.width.dividing(l.Shape[inner]).dividing(args.stride).dividing(args.listedStride)
		for i := range inner {
			k.width = k.width.dividing(l.Strides[0][i]).dividing(l.Strides[2][i])
		}
		coarsen(&l, inner, int(k.width))
	}
	args.loop = newLoop[[3]int](&l)
	return k, args
}

func (b *backend) Gather(out, src, index *tensor.Tensor, axis int) {
	k, args := b.indexing("gather", kernel.Shape(out), out, index, src, axis)
	enqueue(b, k, threads(args.loop.size), &args)
}

func (b *backend) ScatterAdd(dst, src, index *tensor.Tensor, axis int) {
	if dst.DType().Size() > 2 {
		b.scatterAdd(dst, src, index, axis)
		return
	}
	// A half-precision sum would soon stop growing.
	sums := kernel.New(b.Allocator(), tensor.Float32, kernel.Order(dst), kernel.Shape(dst)...)
	defer sums.Release()
	b.Map(&kernel.Map{Op: kernel.Copy, Out: sums, A: dst})
	b.scatterAdd(sums, src, index, axis)
	b.Map(&kernel.Map{Op: kernel.Copy, Out: dst, A: sums})
}

func (b *backend) scatterAdd(dst, src, index *tensor.Tensor, axis int) {
	if !b.deterministic || dst.DType() == tensor.Int64 {
		k, args := b.indexing("scatter_add", kernel.Shape(src), src, index, dst, axis)
		enqueue(b, k, threads(args.loop.size), &args)
		return
	}
	lines := kernel.Handle(src).Dims
	lines[axis] = 1
	k, args := b.indexing("scatter_add_ordered", lines[:src.Rank()], src, index, dst, axis)
	config := threads(args.loop.size)
	config.Grid[1] = ceilPow2(min(args.bound, ceilDiv(2*b.info.Multiprocessors, config.Grid[0])))
	enqueue(b, k, config, &args)
}

type topKArgs struct {
	values, indices, x uintptr
	rows, n, k         int
	largest            bool
}

func (b *backend) TopK(values, indices, x *tensor.Tensor, largest bool) {
	args := topKArgs{kernel.Addr(values), kernel.Addr(indices), kernel.Addr(x), x.Dim(0), x.Dim(1), values.Dim(1), largest}
	enqueue(b, typedKernel{"topk.cu", "top_k", x.DType()}, blocks(min(args.rows, 1<<20)), &args)
}

// Mixer returns nil, since a compiled step fuses the products that follow the lookups.
func (*backend) Mixer() kernel.Mixer { return nil }
