package autograd

import (
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// BatchNorm runs [ops.BatchNorm], residual and activation included, as one
// operation with gradients for x, Weight, Bias and Residual. cfg.Training sets
// the mode, whatever the tape's; the layer nn.BatchNorm follows the tape.
//
// The call keeps a cache of its own, so its gradient uses the statistics as they
// were then, and cfg can have no Cache and no Blend.
func (t *Tape) BatchNorm(x *tensor.Tensor, cfg ops.BatchNormConfig) *tensor.Tensor {
	if cfg.Cache != nil || cfg.Output != nil || cfg.WeightGrad != nil || cfg.BiasGrad != nil {
		kernel.Failf("BatchNorm on a tape takes no Cache and no Blend: call ops.BatchNorm for those")
	}
	if z := cfg.Residual; t.precision != 0 && x != nil && z != nil && z.DType() != x.DType() {
		cfg.Residual = t.Cast(z, x.DType())
	}
	op := call("BatchNorm", cfg)
	if t.tracks(x, cfg.Weight, cfg.Bias, cfg.Residual) {
		cfg.Cache = new(ops.BNCache)
	}
	y := ops.BatchNorm(t.ops, x, cfg)
	n := t.node(op, y, x, cfg.Weight, cfg.Bias, cfg.Residual)
	if n == nil {
		return y
	}
	x = n.save(x)
	back := ops.BatchNormConfig{
		Training: cfg.Training, Eps: cfg.Eps, Activation: cfg.Activation, PerActivation: cfg.PerActivation,
		Weight: n.save(cfg.Weight), Bias: n.save(cfg.Bias), Cache: cfg.Cache, Group: cfg.Group,
	}
	n.free, n.pairs = cfg.Cache.Release, true
	n.pull = func(s *step) {
		if t.recording {
			s.composeBatchNorm(x, back)
			return
		}
		back := back
		back.Group = t.gradientGroup(back.Group)
		g := ops.BatchNormBackward(t.ops, x, s.dy, back, ops.WithSecondGrad(s.dy2), ops.WithInputGrads(s.wants(0), s.wants(3)))
		s.sendAll(g.X, g.Weight, g.Bias, g.Residual)
	}
	return y
}

// composeBatchNorm is BatchNorm's adjoint from operations that can be recorded. The
// saved mean and inverse deviation will not do for that, since they depend on x.
func (s *step) composeBatchNorm(x *tensor.Tensor, cfg ops.BatchNormConfig) {
	t, group := s.tape, cfg.Group
	if cfg.Activation != (ops.Rectifier{}) {
		slopes := ops.BatchNormBackward(t.ops, x, t.Ones(s.dtype, s.shape...), cfg, ops.WithInputGrads(false, true)).Residual
		s.dy = t.Mul(s.dy, slopes)
	}
	axes, stats := []int{0}, x.Shape()[1:]
	for axis := 2; axis < x.Rank() && !cfg.PerActivation; axis++ {
		axes, stats[axis-1] = append(axes, axis), 1
	}
	mean := func(v *tensor.Tensor) *tensor.Tensor { return t.Reshape(t.Mean(v, axes...), stats...) }
	if cfg.Training && group != nil && group.Size() > 1 {
		count := t.groupSum(t.Full(kernel.Wide(x.DType()), float64(x.Len()/max(layout.Len(stats), 1))), group)
		mean = func(v *tensor.Tensor) *tensor.Tensor {
			return t.Div(t.groupSum(t.Reshape(t.Sum(v, axes...), stats...), group), count)
		}
	}
	s.through(func(in []*tensor.Tensor) []*tensor.Tensor {
		y, weight, bias, residual := t.precise(in[0]), in[1], in[2], in[3]
		if cfg.Cache.Variance != nil {
			y = t.normalized(y, mean, cfg.Eps, true)
		} else {
			y = t.Mul(t.Sub(y, cfg.Cache.Mean.Reshape(stats...)), cfg.Cache.InvStd.Reshape(stats...))
		}
		if weight != nil {
			y = t.Mul(y, t.Reshape(weight, stats...))
		}
		if bias != nil {
			y = t.Add(y, t.Reshape(bias, stats...))
		}
		if residual != nil {
			y = t.Add(y, residual)
		}
		return list(y)
	}, x, cfg.Weight, cfg.Bias, nil)
}
