package autograd

import (
	"math"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// PNorm returns (Σ|x|ᵖ)^(1/p) along the axes, as for Sum. For p = ±∞ that is the largest or
// the smallest |x|, and for p = 0 it counts the elements that are not 0. Its gradient is 0
// where x or the norm is.
func (t *Tape) PNorm(x *tensor.Tensor, p float64, axes ...int) *tensor.Tensor {
	return t.statistic("PNorm", x, func(x *tensor.Tensor) *tensor.Tensor {
		switch {
		case math.IsNaN(p):
			kernel.Failf("p is NaN")
		case p == 0:
			return t.Sum(t.Where(t.IsNaN(x), t.Ones(x.DType()), t.Abs(t.Sign(x))), axes...)
		case p == 1:
			return t.Sum(t.Abs(x), axes...)
		case p == 2:
			return t.Norm(x, axes...)
		case math.IsInf(p, 1):
			return t.Max(t.Abs(x), axes...)
		case math.IsInf(p, -1):
			return t.Min(t.Abs(x), axes...)
		}
		power := func(x *tensor.Tensor, p float64) *tensor.Tensor {
			zero := t.Not(x)
			return t.MaskedFill(t.PowScalar(t.MaskedFill(x, zero, 1), p), zero, math.Pow(0, p))
		}
		return power(t.Sum(power(t.Abs(x), p), axes...), 1/p)
	})
}

// CDist returns the distances […, m, n], by PNorm, between the rows of a […, m, features] and
// those of b […, n, features]. The leading axes broadcast. As in PyTorch, Euclidean distances
// with more than 25 rows come from a product, which is quicker but cancels for close points.
func (t *Tape) CDist(a, b *tensor.Tensor, p float64) *tensor.Tensor {
	return t.derive("CDist", a, func() *tensor.Tensor {
		if a.Rank() < 2 || b.Rank() < 2 || a.Dim(-1) != b.Dim(-1) {
			kernel.Failf("the inputs are not […, rows, features] with the same features")
		}
		if !(p >= 0) {
			kernel.Failf("p is %g, want at least 0", p)
		}
		dtype := kernel.Wider(t.widened(a).DType(), t.widened(b).DType())
		a, b := t.as(t.precise(a), kernel.Wide(dtype)), t.as(t.precise(b), kernel.Wide(dtype))
		if a.Dim(-1) == 0 {
			p = 1 // no maximum is taken of nothing
		}
		if p != 2 || max(a.Dim(-2), b.Dim(-2)) <= 25 {
			return t.as(t.PNorm(t.Sub(t.Unsqueeze(a, -2), t.Unsqueeze(b, -3)), p, -1), dtype)
		}
		defer func(was tensor.DType) { t.precision = was }(t.precision)
		t.precision = 0 // half precision would leave nothing of the difference
		lengths := t.Add(t.Unsqueeze(t.Sum(t.Square(a), -1), -1), t.Unsqueeze(t.Sum(t.Square(b), -1), -2))
		return t.as(t.root(t.ReLU(t.Add(lengths, t.MatMul(t.Scale(a, -2), t.Transpose(b, -1, -2))))), dtype)
	}, b)
}
