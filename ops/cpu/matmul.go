package cpu

import (
	"unsafe"

	"github.com/spoolml/spool/internal/cpu/dense"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

func (b *backend) MatMul(out, x, y, bias *tensor.Tensor) string {
	keep := b.keeper(y)
	b.viaFloat32(out, []*tensor.Tensor{x, y, bias}, func(out *tensor.Tensor, in []*tensor.Tensor) {
		if out.DType() == tensor.Float64 {
			matMulOf[float64](out, in[0], in[1], in[2], keep).Run(b.lend)
		} else {
			matMulOf[float32](out, in[0], in[1], in[2], keep).Run(b.lend)
		}
	})
	return "packed"
}

func matMulOf[T dense.Float](out, x, y, bias *tensor.Tensor, keep dense.Keeper) *dense.MatMul[T] {
	operand := func(t *tensor.Tensor) dense.Operand[T] {
		s := kernel.Strides(t)
		return dense.Operand[T]{Data: kernel.Data[T](t), Batch: s[0], Row: s[1], Col: s[2]}
	}
	return &dense.MatMul[T]{
		Batch: out.Dim(0), M: out.Dim(1), N: out.Dim(2), K: x.Dim(2),
		C: kernel.Data[T](out), A: operand(x), B: operand(y), Bias: kernel.Data[T](bias), Keep: keep,
	}
}

// lend is the device's dense.Memory.
func (b *backend) lend(bytes int) (p unsafe.Pointer, free func()) {
	_, buf := scratch[byte](b, bytes)
	return buf.Host, buf.Release
}

// keeper keeps the packed forms of w until it is next written.
func (b *backend) keeper(w *tensor.Tensor) dense.Keeper {
	type key struct {
		offset int
		form   any
	}
	h := kernel.Handle(w)
	return func(form any, pack func() (any, int)) any { return b.alloc.Packed(h.Buffer, key{h.Offset, form}, pack) }
}
