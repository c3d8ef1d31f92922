package autograd

import (
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// MatMul returns the matrix product […, M, K] × […, K, N] = […, M, N]. Leading
// axes broadcast. A vector counts as a row on the left and a column on the right.
func (t *Tape) MatMul(a, b *tensor.Tensor) *tensor.Tensor {
	if a != nil && b != nil {
		switch {
		case b.Rank() == 1 && a.Rank() > 0:
			return t.Squeeze(t.MatMul(a, t.Unsqueeze(b, 1)), -1)
		case a.Rank() == 1 && b.Rank() > 1:
			return t.Squeeze(t.MatMul(t.Unsqueeze(a, 0), b), -2)
		}
	}
	a, b = t.narrowed(a), t.narrowed(b)
	y := ops.MatMul(t.ops, a, b)
	shared := b.Rank() == 2
	// The gradient of a transposed operand is made transposed, so that nothing has to turn it.
	turnedA := layout.ByColumns(kernel.Shape(a), kernel.Strides(a)) && (!shared || a.Rank() == 2)
	turnedB := layout.ByColumns(kernel.Shape(b), kernel.Strides(b))
	da := func(t *Tape, dy, b *tensor.Tensor) *tensor.Tensor { return t.product(dy, t.turned(b), turnedA) }
	db := func(t *Tape, dy, a *tensor.Tensor) *tensor.Tensor {
		if shared { // one product sums over the batch
			a, dy = t.rows(a), t.rows(dy)
		}
		return t.product(t.turned(a), dy, turnedB)
	}
	return t.record(call("MatMul"), y, grad1(a, da, b), grad1(b, db, a))
}

func (t *Tape) turned(x *tensor.Tensor) *tensor.Tensor { return t.Transpose(x, -1, -2) }

// product is MatMul, with a choice of how the result's matrices lie in memory.
func (t *Tape) product(a, b *tensor.Tensor, byColumns bool) *tensor.Tensor {
	if byColumns {
		return t.turned(t.MatMul(t.turned(b), t.turned(a)))
	}
	return t.MatMul(a, b)
}

// Linear returns x·weightᵀ + bias, for x […, in], weight [out, in] and bias
// [out], which may be nil.
func (t *Tape) Linear(x, weight, bias *tensor.Tensor) *tensor.Tensor {
	x, weight, bias = t.narrowed(x), t.narrowed(weight), t.narrowed(bias)
	dw := func(t *Tape, dy, x *tensor.Tensor) *tensor.Tensor {
		return t.MatMul(t.Transpose(t.rows(dy), 0, 1), t.rows(x))
	}
	return t.record(call("Linear"), ops.Linear(t.ops, x, weight, bias),
		grad1(x, (*Tape).MatMul, weight), grad1(weight, dw, x), grad(bias, identity))
}

// rows merges all of x's axes but the last.
func (t *Tape) rows(x *tensor.Tensor) *tensor.Tensor {
	return t.Reshape(x, layout.Len(kernel.Shape(x)[:x.Rank()-1]), x.Dim(-1))
}
