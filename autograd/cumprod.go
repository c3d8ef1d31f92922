package autograd

import (
	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

// CumProd returns the running products along an axis. Integers and bools give int64. Its
// gradient is exact where some elements are 0.
func (t *Tape) CumProd(x *tensor.Tensor, axis int) *tensor.Tensor {
	return t.derive("CumProd", x, func() *tensor.Tensor {
		x := t.widened(x)
		x = t.as(x, max(x.DType(), tensor.Int64))
		axis, shape := exec.Axis(x, axis), x.Shape()
		rows := t.Reshape(x, layout.Len(shape[:axis]), shape[axis], layout.Len(shape[axis+1:]))
		if t.composes(x) || !x.DType().IsFloat() || shape[axis] < 2 {
			return t.Reshape(t.runningProducts(rows), shape...)
		}
		return t.Reshape(t.as(t.scanProducts(t.precise(rows)), x.DType()), shape...)
	})
}

const longestBlock = 8

// runningProducts is CumProd along the middle one of three axes. It goes through all the blocks
// of that axis side by side, and then multiplies each by the product of the earlier ones.
func (t *Tape) runningProducts(x *tensor.Tensor) *tensor.Tensor {
	outer, n, inner := x.Dim(0), x.Dim(1), x.Dim(2)
	if n < 2 {
		return x
	}
	size := min(n, longestBlock)
	if short := -n % size; short < 0 {
		return t.Contiguous(t.Slice(t.runningProducts(t.Pad(x, 1, 0, 0, 0, size+short)), 1, 0, n, 1))
	}
	work := tensor.Int64
	if x.DType().IsFloat() {
		work = tensor.Float64 // a run in the middle may be out of range where no running product is
	}
	factors := t.Contiguous(t.Permute(t.Reshape(x, outer, n/size, size, inner), 2, 0, 1, 3))
	products := make([]*tensor.Tensor, size)
	for i := range products {
		if products[i] = t.as(t.Select(factors, 0, i), work); i > 0 {
			products[i] = t.Mul(products[i-1], products[i])
		}
	}
	earlier := t.Pad(t.runningProducts(products[size-1]), 1, 0, 0, 1, -1)
	for i, within := range products {
		products[i] = t.as(t.Mul(earlier, within), x.DType())
	}
	return t.Reshape(t.Contiguous(t.Permute(t.Stack(0, products...), 1, 2, 0, 3)), outer, n, inner)
}

// scanProducts is runningProducts for floats, through the kernels.
func (t *Tape) scanProducts(x *tensor.Tensor) *tensor.Tensor {
	o := t.exec.Begin("CumProd", x)
	y := o.New(x.DType(), layout.RowMajor, x.Shape()...)
	o.Backend().CumProd(y, o.Contiguous(x))
	if n := t.node(call("CumProd"), y, x); n != nil {
		x, y := n.save(x), n.save(y)
		n.pull = func(s *step) {
			if t.recording {
				s.through(func(in []*tensor.Tensor) []*tensor.Tensor { return list(t.runningProducts(in[0])) }, x)
				return
			}
			o := t.exec.Begin("CumProdBackward", s.dy, x)
			dx := o.Like(y, y.DType())
			o.Backend().CumProdGrad(dx, o.Contiguous(s.dy), o.Contiguous(x), y)
			s.send(0, o.End(dx))
		}
	}
	return o.End(y)
}
