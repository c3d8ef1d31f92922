package cudnn

import (
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// The tensors that fit in the arguments of kernels/casts.cu, and the elements that one block takes.
const castTensors, castChunk = 140, 16 * blockThreads

type castEntry struct {
	to, from uintptr
	n        int
}

type castArgs struct {
	count   int
	ends    [castTensors]uint32
	entries [castTensors]castEntry
}

// CastAll launches once for each run of tensors with the same types.
func (b *backend) CastAll(k *kernel.CastAll) {
	kernelOf := func(i int) typedKernel {
		if k.To[i].DType() == tensor.Float32 {
			return typedKernel{"casts.cu", "widen_all", k.From[i].DType()}
		}
		return typedKernel{"casts.cu", "narrow_all", k.To[i].DType()}
	}
	var args castArgs
	n := 0
	for i, to := range k.To {
		n += ceilDiv(to.Len(), castChunk)
		args.entries[args.count], args.ends[args.count] = castEntry{kernel.Addr(to), kernel.Addr(k.From[i]), to.Len()}, uint32(n)
		if args.count++; args.count == castTensors || i+1 == len(k.To) || kernelOf(i+1) != kernelOf(i) {
			enqueue(b, kernelOf(i), blocks(n), &args)
			args.count, n = 0, 0
		}
	}
}
