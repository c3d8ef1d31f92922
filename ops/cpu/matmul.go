package cpu

import (
	"math"
	"unsafe"

	"github.com/spoolml/spool/internal/cpu/dense"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

func (b *backend) MatMul(m *kernel.MatMul) string {
	product, keep := m.Out, b.keeper(m.B)
	if m.Addend != nil && kernel.Region(m.Addend).Host == kernel.Region(m.Out).Host {
		product = b.like(m.Out, m.Out.DType())
		defer product.Release()
	}
	relu := m.Addend == nil && m.Act == kernel.Rectifier{Max: math.Inf(1)} && m.Out.DType().Size() > 2
	x := b.widen(m.A)
	defer x.Release()
	y := b.widen(m.B)
	defer y.Release()
	b.viaFloat32(product, []*tensor.Tensor{m.Bias}, func(out *tensor.Tensor, in []*tensor.Tensor) {
		if out.DType() == tensor.Float64 {
			matMulOf[float64](out, x, y, in[0], relu, keep).Run(b.lend)
		} else {
			matMulOf[float32](out, x, y, in[0], relu, keep).Run(b.lend)
		}
	})
	if m.Addend != nil {
		b.Map(&kernel.Map{Op: kernel.Add, Out: m.Out, A: product, B: m.Addend})
	}
	if m.Act.On() && !relu {
		b.Map(&kernel.Map{Op: kernel.Rectify, Out: m.Out, A: m.Out, P: m.Act.Slope, Q: m.Act.Max})
	}
	return "packed"
}

func matMulOf[T dense.Float](out, x, y, bias *tensor.Tensor, relu bool, keep dense.Keeper) *dense.MatMul[T] {
	operand := func(t *tensor.Tensor) dense.Operand[T] {
		s := kernel.Strides(t)
		return dense.Operand[T]{Data: kernel.Data[T](t), Batch: s[0], Row: s[1], Col: s[2]}
	}
	return &dense.MatMul[T]{
		Batch: out.Dim(0), M: out.Dim(1), N: out.Dim(2), K: x.Dim(2),
		C: kernel.Data[T](out), A: operand(x), B: operand(y), Bias: kernel.Data[T](bias), ReLU: relu, Keep: keep,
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
