package cpu

import (
	"github.com/spoolml/spool/internal/cpu/dense"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// Products and convolutions of bfloat16 run on AMX or AVX-512 BF16 where that pays, and are otherwise widened.

// bfloatConv returns c in bfloat16, without its epilogue, or nil.
func bfloatConv(c *kernel.Conv) *dense.BFloatConv {
	if c.X.DType() != tensor.BFloat16 {
		return nil
	}
	if d := (&dense.BFloatConv{ConvData: convData[dense.BFloat](c)}); d.Pays() {
		return d
	}
	return nil
}

func (b *backend) bfloatForward(d *dense.BFloatConv, c *kernel.Conv) string {
	l := loan{b: b}
	defer l.release()
	d.Gain, d.Bias, d.Addend = kernel.Data[float32](c.Gain), widened[float32](&l, c.Bias), kernel.Data[dense.BFloat](c.Addend)
	d.ReLU = isReLU(c.Act)
	engine := d.Forward(b.lend)
	if c.Act.On() && !d.ReLU {
		b.Map(&kernel.Map{Op: kernel.Rectify, Out: c.Y, A: c.Y, P: c.Act.Slope, Q: c.Act.Max})
	}
	return engine
}

// bfloatMatMul writes x·y + bias to out, perhaps rectified, if that pays without widening.
func (b *backend) bfloatMatMul(out, x, y, bias *tensor.Tensor, relu bool) (ran bool) {
	if x.DType() != tensor.BFloat16 {
		return false
	}
	m := dense.BFloatMatMul{
		Batch: out.Dim(0), M: out.Dim(1), N: out.Dim(2), K: x.Dim(2),
		A: operandOf(x, kernel.Data[dense.BFloat](x)), B: operandOf(y, kernel.Data[dense.BFloat](y)),
	}
	if !m.Pays() {
		return false
	}
	if out.DType() == tensor.Float32 {
		m.Unrounded = kernel.Data[float32](out)
	} else {
		m.C = kernel.Data[dense.BFloat](out)
	}
	l := loan{b: b}
	defer l.release()
	m.Bias, m.ReLU = widened[float32](&l, bias), relu
	m.Run(b.lend)
	return true
}
