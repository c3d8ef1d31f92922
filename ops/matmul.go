package ops

import (
	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

// MatMul returns the matrix product […, M, K] × […, K, N] = […, M, N] of floats
// of one type. Leading axes broadcast. A vector counts as a row on the left and
// as a column on the right, and that axis is dropped from the result.
func MatMul(c *Context, a, b *tensor.Tensor) *tensor.Tensor {
	o := c.begin("MatMul", a, b)
	return o.Fresh(product(o, a, b, nil))
}

// Linear returns x·weightᵀ + bias, for x […, in], weight [out, in] and bias
// [out], which may be nil.
func Linear(c *Context, x, weight, bias *tensor.Tensor) *tensor.Tensor {
	o := c.begin("Linear", x, weight)
	o.Optional(bias)
	if weight.Rank() != 2 {
		kernel.Failf("the weight has rank %d, want 2", weight.Rank())
	}
	if x.Rank() > 0 && x.Dim(-1) != weight.Dim(1) {
		kernel.Failf("the input has %d features, but the weight takes %d", x.Dim(-1), weight.Dim(1))
	}
	exec.Expect("the bias", bias, weight.DType(), weight.Dim(0))
	return o.Fresh(product(o, x, weight.Transpose(0, 1), o.Contiguous(bias)))
}

func product(o exec.Op, a, b, bias *tensor.Tensor) *tensor.Tensor {
	exec.Float("the left operand", a)
	switch {
	case a.DType() != b.DType():
		kernel.Failf("the operands are %v and %v, want one type", a.DType(), b.DType())
	case a.Rank() == 0 || b.Rank() == 0:
		kernel.Failf("a scalar is no matrix")
	case b.Rank() == 1:
		return product(o, a, b.Unsqueeze(1), bias).Squeeze(-1)
	case a.Dim(-1) != b.Dim(-2):
		kernel.Failf("the left operand has %d columns, but the right has %d rows", a.Dim(-1), b.Dim(-2))
	case a.Rank() == 1:
		return product(o, a.Unsqueeze(0), b, bias).Squeeze(-2)
	}
	m, k, n := a.Dim(-2), a.Dim(-1), b.Dim(-1)
	batch, ok := layout.Broadcast(kernel.Shape(a)[:a.Rank()-2], kernel.Shape(b)[:b.Rank()-2])
	if !ok {
		kernel.Failf("the leading axes do not broadcast")
	}
	count := layout.Len(batch)
	batch = batch[:len(batch):len(batch)] // so that each append below copies
	y := o.New(a.DType(), layout.RowMajor, append(batch, m, n)...)
	switch {
	case k == 0 && bias != nil:
		return o.Copy(y, bias)
	case k == 0 || y.Len() == 0:
		return o.Fill(y, 0)
	case b.Rank() == 2: // one tall product is faster than many
		m, count = m*count, 1
	case len(batch) > 0:
		a, b = a.Expand(append(batch, m, k)...), b.Expand(append(batch, k, n)...)
	}
	o.Engine(o.Backend().MatMul(&kernel.MatMul{
		Out: y.Reshape(count, m, n), A: matrices(o, a, count, m, k), B: matrices(o, b, count, k, n), Bias: bias,
	}))
	return y
}

// matrices returns x as [count, rows, cols] with strides that BLAS accepts.
func matrices(o exec.Op, x *tensor.Tensor, count, rows, cols int) *tensor.Tensor {
	// Merging several leading axes may take a copy, which need not turn the matrices.
	if x.Rank() > 3 && x.Dim(-2) == rows && layout.ByColumns(kernel.Shape(x), kernel.Strides(x)) {
		return matrices(o, x.Transpose(-2, -1), count, cols, rows).Transpose(1, 2)
	}
	x = o.Reshape(x, count, rows, cols)
	strides := kernel.Strides(x) // of a view that is ours to change
	rowMajor := (cols == 1 || strides[2] == 1) && (rows == 1 || strides[1] >= cols)
	colMajor := (rows == 1 || strides[1] == 1) && (cols == 1 || strides[2] >= rows)
	switch {
	case rowMajor:
		strides[1], strides[2] = max(strides[1], cols), 1
	case colMajor:
		strides[1], strides[2] = 1, max(strides[2], rows)
	default:
		return o.Copy(o.New(x.DType(), layout.RowMajor, count, rows, cols), x)
	}
	return x
}
