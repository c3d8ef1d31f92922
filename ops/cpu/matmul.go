package cpu

import (
	"math"

	"github.com/spoolml/spool/internal/cpu/dense"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

func (b *backend) MatMul(m *kernel.MatMul) string {
	// The product takes the addend itself, unless it is of half precision or would overwrite the
	// addend. It takes a ReLU unless that must wait for the addend.
	product, addend := m.Out, m.Addend
	if addend != nil && kernel.Region(addend).Host == kernel.Region(m.Out).Host {
		product, addend = b.like(m.Out, m.Out.DType()), nil
		defer product.Release()
	}
	if m.A.DType().Size() == 2 {
		addend = nil
	}
	engine, relu := dense.Squares, addend == m.Addend && isReLU(m.Act)
	if !b.bfloatMatMul(product, m.A, m.B, m.Bias, relu) {
		engine = "packed"
		switch m.A.DType() {
		case tensor.Float64:
			wideMatMul[float64](b, product, m, addend, relu)
		case tensor.Float32:
			wideMatMul[float32](b, product, m, addend, relu)
		default:
			b.halfMatMul(product, m, relu)
		}
	}
	if m.Addend != addend {
		b.Map(&kernel.Map{Op: kernel.Add, Out: m.Out, A: product, B: m.Addend})
	}
	if m.Act.On() && !relu {
		b.Map(&kernel.Map{Op: kernel.Rectify, Out: m.Out, A: m.Out, P: m.Act.Slope, Q: m.Act.Max})
	}
	return engine
}

func isReLU(act kernel.Rectifier) bool { return act == kernel.Rectifier{Max: math.Inf(1)} }

func wideMatMul[T dense.Float](b *backend, product *tensor.Tensor, m *kernel.MatMul, addend *tensor.Tensor, relu bool) {
	d := matMulOf[T](product, m.A, m.B)
	d.C, d.A.Data, d.B.Data, d.Keep = kernel.Data[T](product), kernel.Data[T](m.A), kernel.Data[T](m.B), b.keeper(m.B)
	d.Epilogue = dense.Epilogue[T]{Bias: kernel.Data[T](m.Bias), Addend: kernel.Data[T](addend), ReLU: relu}
	d.Run(b.lend)
}

func operandOf[T dense.Element](x *tensor.Tensor, data []T) dense.Operand[T] {
	s := kernel.Strides(x)
	return dense.Operand[T]{Data: data, Batch: s[0], Row: s[1], Col: s[2]}
}

// matMulOf returns the product's sizes and strides, without its arrays.
func matMulOf[T dense.Float](out, x, y *tensor.Tensor) *dense.MatMul[T] {
	return &dense.MatMul[T]{Batch: out.Dim(0), M: out.Dim(1), N: out.Dim(2), K: x.Dim(2), A: operandOf[T](x, nil), B: operandOf[T](y, nil)}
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
