package optim

import (
	"math"
	"slices"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// NewMuon returns Muon, with momentum μ 0.95 and decoupled weight decay 0.1. It moves a matrix
// along its momentum made nearly orthogonal, by five Newton–Schulz iterations in bfloat16:
//
//	v = μ·v + (1−μ)·g        p −= rate·√max(1, rows/columns)·orthogonal(μ·v + (1−μ)·g)
//
// A parameter of more axes, such as a convolution's weight, counts as a matrix with a row for
// each place on its first. Vectors and scalars get AdamW, with the same rate and decay, and so
// do the parameters of [WithAdamW]. [WithBetas], [WithEps] and [WithAMSGrad] are that AdamW's.
func NewMuon(params []*autograd.Param, rate float64, opts ...MuonOption) *Optimizer {
	s := defaults(kernel.Rule{Method: kernel.Adam, Decoupled: true, Beta1: 0.9, Beta2: 0.999, Eps: 1e-8, Momentum: 0.95})
	s.base.decay = 0.1
	m := &muon{nesterov: true, iterations: 5, coefficients: [3]float64{3.4445, -4.7750, 2.0315}}
	s.muon, s.custom = m, &Rule{State: m.state, Update: m.update}
	for _, opt := range kernel.Options(opts) {
		opt.applyMuon(&s)
	}
	m.momentum = s.rule.Momentum
	return newOptimizer(params, rate, s)
}

// WithAdamW leaves some of Muon's matrices to AdamW, which suits embeddings and the last layer better.
func WithAdamW(params []*autograd.Param) MuonOption {
	return WithGroup(params, option(func(s *settings) { s.base.plain = true }))
}

// WithMatchedRMS scales Muon's update by 0.2·√max(rows, columns), so that a rate and
// a decay that were tuned for AdamW carry over. It is PyTorch's "match_rms_adamw".
func WithMatchedRMS() MuonOption { return option(func(s *settings) { s.muon.matched = true }) }

// WithoutNesterov makes Muon follow the momentum itself, and not look ahead along it.
func WithoutNesterov() MuonOption { return option(func(s *settings) { s.muon.nesterov = false }) }

// WithNewtonSchulz sets how many times Muon maps each singular value s to a·s + b·s³ + c·s⁵.
func WithNewtonSchulz(iterations int, a, b, c float64) MuonOption {
	return option(func(s *settings) { s.muon.iterations, s.muon.coefficients = iterations, [3]float64{a, b, c} })
}

type muon struct {
	momentum          float64
	nesterov, matched bool
	iterations        int
	coefficients      [3]float64
}

const (
	muonState = "momentum_buffer"
	muonEps   = 1e-7 // the least norm that is divided by
)

func (*muon) state(p *autograd.Param) map[string][]int {
	return map[string][]int{muonState: p.Value().Shape()}
}

func (m *muon) update(c *ops.Context, u *Update) {
	direction := mix(c, m.momentum, u.State[muonState], 1-m.momentum, u.Grad)
	if u.State[muonState] = direction; m.nesterov {
		direction = mix(c, m.momentum, direction, 1-m.momentum, u.Grad)
	}
	direction = ops.Reshape(c, ops.Cast(c, direction, tensor.BFloat16), u.Value.Dim(0), -1)
	rows, columns := float64(direction.Dim(0)), float64(direction.Dim(1))
	if rows > columns {
		direction = m.orthogonal(c, direction.Transpose(0, 1)).Transpose(0, 1)
	} else {
		direction = m.orthogonal(c, direction)
	}
	gain := math.Sqrt(max(1, rows/columns))
	if m.matched {
		gain = 0.2 * math.Sqrt(max(rows, columns))
	}
	direction = ops.Reshape(c, ops.Cast(c, direction, u.Value.DType()), u.Value.Shape()...)
	decayed := ops.Mul(c, u.Value, ops.Affine(c, u.Rate, -u.Decay, 1))
	u.Value = ops.MulAdd(c, direction, ops.Affine(c, u.Rate, -gain, 0), decayed)
}

// orthogonal brings the singular values of a wide matrix near 1. It rounds where PyTorch does.
func (m *muon) orthogonal(c *ops.Context, x *tensor.Tensor) *tensor.Tensor {
	wide := func(x *tensor.Tensor) *tensor.Tensor { return ops.Cast(c, x, tensor.Float32) }
	round := func(x *tensor.Tensor) *tensor.Tensor { return ops.Cast(c, x, tensor.BFloat16) }
	x = wide(ops.Contiguous(c, x))
	norm := round(ops.Clamp(c, ops.Sqrt(c, ops.Sum(c, ops.Mul(c, x, x))), muonEps, math.Inf(1)))
	x = round(ops.Div(c, x, wide(norm)))
	k := m.coefficients
	for range m.iterations {
		x = c.Scope(func() *tensor.Tensor {
			gram := ops.MatMul(c, x, x.Transpose(0, 1))
			factor := round(mix(c, k[1], wide(gram), k[2], wideProduct(c, gram, gram)))
			return round(mix(c, k[0], wide(x), 1, wideProduct(c, factor, x)))
		})
	}
	return x
}

// mix returns p·a + q·b.
func mix(c *ops.Context, p float64, a *tensor.Tensor, q float64, b *tensor.Tensor) *tensor.Tensor {
	op := (*exec.Context)(c).Begin("Axpby", a, b)
	return op.End(op.Apply(kernel.Map{Op: kernel.Axpby, A: a, B: b, P: p, Q: q}, a.DType()))
}

// wideProduct multiplies two contiguous half-precision matrices, and does not round the float32 sums.
func wideProduct(c *ops.Context, a, b *tensor.Tensor) *tensor.Tensor {
	op := (*exec.Context)(c).Begin("MatMul", a, b)
	y := op.New(tensor.Float32, layout.RowMajor, a.Dim(0), b.Dim(1))
	batch := func(x *tensor.Tensor) *tensor.Tensor {
		return x.Strided(0, slices.Insert(x.Shape(), 0, 1), []int{x.Len(), x.Dim(1), 1})
	}
	op.Backend().MatMul(&kernel.MatMul{Out: batch(y), A: batch(a), B: batch(b)})
	return op.End(y)
}
