package teststep

import (
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

// This file makes a BatchNorm with bands, filters or an Addend out of a plain one.

// A normCopies holds the dense matrices that stand in for one call's tensors.
type normCopies struct {
	kernel.Backend
	*kernel.Norm
	made []*tensor.Tensor
}

func (c *normCopies) fresh() *tensor.Tensor {
	c.made = append(c.made, kernel.New(c.Allocator(), c.X.DType(), layout.RowMajor, c.Outer, c.Channels))
	return c.made[len(c.made)-1]
}

func (c *normCopies) release() {
	for _, x := range c.made {
		x.Release()
	}
}

func (c *normCopies) isBand(x *tensor.Tensor) bool {
	return x != nil && !layout.Dense(kernel.Shape(x), kernel.Strides(x))
}

func (c *normCopies) dense(x *tensor.Tensor) *tensor.Tensor {
	if !c.isBand(x) {
		return x
	}
	y := c.fresh()
	c.Map(&kernel.Map{Op: kernel.Copy, Out: y, A: x})
	return y
}

func matrix(x *tensor.Tensor, rows int) *tensor.Tensor {
	return x.Strided(0, []int{1, rows, x.Len() / rows}, []int{0, x.Len() / rows, 1})
}

func (c *normCopies) product(narrow, filter, offset *tensor.Tensor) *tensor.Tensor {
	wide := c.fresh()
	c.MatMul(&kernel.MatMul{Out: matrix(wide, c.Outer), A: matrix(narrow, c.Outer), B: filter, Bias: offset})
	return wide
}

// simplify makes X the tensor that is normalised, and dense.
func (c *normCopies) simplify() {
	if c.X = c.dense(c.X); c.Filter != nil {
		c.X, c.Filter, c.Offset = c.product(c.X, matrix(c.Filter, c.Channels).Transpose(1, 2), c.Offset), nil, nil
	}
}

func (b *unfusing) BatchNorm(k *kernel.BatchNorm) string {
	plain := *k
	c := normCopies{Backend: b.Backend, Norm: &plain.Norm}
	defer c.release()
	if c.simplify(); c.isBand(k.Y) {
		plain.Y = c.fresh()
		defer b.Map(&kernel.Map{Op: kernel.Copy, Out: k.Y, A: plain.Y})
	}
	return b.Backend.BatchNorm(&plain)
}

func (b *unfusing) BatchNormGrad(k *kernel.BatchNormGrad) string {
	plain := *k
	c := normCopies{Backend: b.Backend, Norm: &plain.Norm}
	defer c.release()
	c.simplify()
	if plain.DY, plain.Addend = c.dense(k.DY), nil; k.DYFilter != nil {
		plain.DY, plain.DYFilter = c.product(k.DY, matrix(k.DYFilter, k.DYFilter.Dim(0)), nil), nil
	}
	engine := b.Backend.BatchNormGrad(&plain)
	if k.Addend != nil {
		flat := func(x *tensor.Tensor) *tensor.Tensor { return x.Strided(0, []int{x.Len()}, []int{1}) }
		b.Map(&kernel.Map{Op: kernel.Add, Out: flat(k.DX), A: flat(k.DX), B: flat(c.dense(k.Addend))})
	}
	return engine
}
