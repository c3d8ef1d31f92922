package ops

import (
	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

// BatchNormGrads holds the gradients of one BatchNorm call.
type BatchNormGrads struct {
	X, Weight, Bias *tensor.Tensor
	// Residual is nil unless the call had one.
	Residual *tensor.Tensor
}

// A BatchNormBackwardOption changes what BatchNormBackward computes.
type BatchNormBackwardOption func(*backwardOptions)

type backwardOptions struct {
	second         *tensor.Tensor
	skipX, withRes bool
}

// WithSecondGrad adds another gradient of y to dy, at less cost than Add.
func WithSecondGrad(dy2 *tensor.Tensor) BatchNormBackwardOption {
	return func(b *backwardOptions) { b.second = dy2 }
}

// WithInputGrads says which activation-sized gradients to return. By default
// they are x's and, if cfg.Residual is given, the residual's. With a cache the
// residual itself is not needed, and can be freed after the forward.
func WithInputGrads(x, residual bool) BatchNormBackwardOption {
	return func(b *backwardOptions) { b.skipX, b.withRes = !x, residual }
}

// BatchNormBackward returns the gradients of BatchNorm(c, x, cfg), given dy in
// any layout. With g the gradient before the activation, and x̂ the normalised x:
//
//	dβ = Σ g        dγ = Σ g·x̂        dresidual = g
//	dx = γ/√(σ²+ε)·(g − mean(g) − x̂·mean(g·x̂))   by batch statistics
//	dx = γ/√(σ²+ε)·g                              by running statistics
//
// It uses cfg.Cache if that is filled. Otherwise it recomputes the statistics,
// and the activation's input as it goes, with no activation-sized temporary. It
// never changes the running statistics.
func BatchNormBackward(c *Context, x, dy *tensor.Tensor, cfg BatchNormConfig, opts ...BatchNormBackwardOption) BatchNormGrads {
	o := c.begin("BatchNormBackward", x, dy)
	want := backwardOptions{withRes: cfg.Residual != nil}
	for _, opt := range kernel.Options(opts) {
		opt(&want)
	}
	order := cfg.order(x)
	if cfg.Cache != nil && cfg.Cache.Mask != nil && x.Len() > 0 && cfg.Cache.order != (layout.Order{}) {
		order = cfg.Cache.order
	}
	n, k := prepareBackward(o, x, dy, want.second, &cfg, order)

	var g BatchNormGrads
	wide := kernel.Wide(n.dtype)
	if !want.skipX {
		g.X = cfg.Output.target(o, "Output", n.dtype, n.order, n.shape, x, dy, want.second, cfg.Residual)
	}
	g.Weight = cfg.WeightGrad.target(o, "WeightGrad", wide, layout.RowMajor, n.stats, cfg.Weight, cfg.Bias)
	g.Bias = cfg.BiasGrad.target(o, "BiasGrad", wide, layout.RowMajor, n.stats, cfg.Weight, cfg.Bias, g.Weight)
	k.DX, k.DScale, k.DBias = n.view(g.X), flat(g.Weight), flat(g.Bias)
	switch {
	case !want.withRes:
	case n.Act.On() || want.second != nil:
		g.Residual = o.New(n.dtype, n.order, n.shape...)
		k.DResidual = n.view(g.Residual)
	default:
		g.Residual = o.Alias(dy)
	}

	switch {
	case cfg.synced() && g.X != nil:
		n.backwardSynced(o, cfg.Group, k)
	case x.Len() > 0:
		k.Total = nil // without dx, the local sums are all there is to compute
		o.Engine(o.Backend().BatchNormGrad(k))
	default:
		zero(o, g.Weight, g.Bias)
	}
	if g.X != nil {
		g.X = cfg.Output.finish(o, g.X)
	}
	g.Weight, g.Bias = cfg.WeightGrad.finish(o, g.Weight), cfg.BiasGrad.finish(o, g.Bias)
	o.End(g.X, g.Weight, g.Bias, g.Residual)
	return g
}

// prepareBackward returns the kernel's inputs, the statistics among them.
func prepareBackward(o exec.Op, x, dy, dy2 *tensor.Tensor, cfg *BatchNormConfig, order layout.Order) (*norm, *kernel.BatchNormGrad) {
	cache := cfg.Cache
	cached := cache != nil && cache.Mean != nil && cache.InvStd != nil
	if cached && !cfg.Training && cache.Variance == nil && cfg.RunningMean == nil {
		// The cache has the running statistics as they were, and stands in for them.
		stats := kernel.Shape(x)[min(1, x.Rank()):min(2, x.Rank())]
		if cfg.PerActivation {
			stats = kernel.Shape(x)[min(1, x.Rank()):]
		}
		cfg.RunningMean = cache.Mean.Reshape(stats...)
		cfg.RunningVar = cfg.RunningMean
	}
	n := prepareNorm(o, x, cfg, order)
	o.Optional(dy2)
	exec.Expect("dy", dy, n.dtype, n.shape...)
	exec.Expect("the second dy", dy2, n.dtype, n.shape...)
	k := &kernel.BatchNormGrad{Norm: n.Norm, DY: n.arrange(o, dy), DY2: n.arrange(o, dy2)}
	wide := kernel.Wide(n.dtype)
	switch {
	case cached:
		o.Optional(cache.Mean, cache.InvStd, cache.Mask)
		exec.Expect("the cached mean", cache.Mean, wide, n.Channels)
		exec.Expect("the cached inverse standard deviation", cache.InvStd, wide, n.Channels)
		if cache.Mask != nil && cache.Mask.Len() < (x.Len()+7)/8 {
			kernel.Failf("the cached mask has %d bits for %d elements", 8*cache.Mask.Len(), x.Len())
		}
		k.Mean, k.InvStd = o.Contiguous(cache.Mean), o.Contiguous(cache.InvStd)
		k.Mask = cache.Mask
		if k.Total = cache.total; cfg.synced() != (k.Total != nil) {
			kernel.Failf("the forward that filled the cache and this backward must both have a Group, or neither")
		}
	case cfg.synced():
		whole := n.pooled(o, cfg.Group)
		k.Mean, k.InvStd, k.Total = whole.mean, invert(o, n.vector(o), whole.variance, n.Eps), whole.total
	case x.Len() == 0:
	case n.Training:
		k.Mean, k.InvStd = n.vector(o), n.vector(o)
		o.Backend().BatchNorm(&kernel.BatchNorm{Norm: n.statistics(k.Mean, k.InvStd)})
	default:
		k.Mean = flat(o.Contiguous(cfg.RunningMean))
		k.InvStd = invert(o, n.vector(o), flat(o.Contiguous(cfg.RunningVar)), n.Eps)
	}
	if k.Mask != nil || !n.Act.On() {
		k.Residual = nil
	}
	return n, k
}

// A BatchNormPlan is BatchNormBackward prepared for inputs of one shape and
// type. Its results are allocated once, so that Run allocates nothing of an
// activation's size. It is for one goroutine at a time.
type BatchNormPlan struct {
	cfg  BatchNormConfig
	held []*tensor.Tensor
}

// NewBatchNormPlan prepares the backward of BatchNorm(c, x, cfg) for inputs
// laid out like x. Runs see the values that cfg's tensors and cache have then.
// The plan outlives the Context: release it.
func NewBatchNormPlan(c *Context, x *tensor.Tensor, cfg BatchNormConfig) *BatchNormPlan {
	o := c.begin("NewBatchNormPlan", x)
	n := prepareNorm(o, x, &cfg, cfg.order(x))
	wide := kernel.Wide(n.dtype)
	blend := func(b *Blend, dtype tensor.DType, order layout.Order, shape []int) *Blend {
		if b == nil {
			return &Blend{Into: o.New(dtype, order, shape...), Alpha: 1}
		}
		o.Optional(b.Into)
		return new(*b)
	}
	cfg.Output = blend(cfg.Output, n.dtype, n.order, n.shape)
	cfg.WeightGrad = blend(cfg.WeightGrad, wide, layout.RowMajor, n.stats)
	cfg.BiasGrad = blend(cfg.BiasGrad, wide, layout.RowMajor, n.stats)
	p := &BatchNormPlan{cfg: cfg}
	for _, x := range []**tensor.Tensor{
		&p.cfg.Weight, &p.cfg.Bias, &p.cfg.RunningMean, &p.cfg.RunningVar, &p.cfg.Batches, &p.cfg.Residual,
		&cfg.Output.Into, &cfg.WeightGrad.Into, &cfg.BiasGrad.Into,
	} {
		*x = retain(*x)
		p.held = append(p.held, *x)
	}
	o.End()
	return p
}

// Run returns the gradients for x and dy. The next Run overwrites them.
func (p *BatchNormPlan) Run(c *Context, x, dy *tensor.Tensor) BatchNormGrads {
	return BatchNormBackward(c, x, dy, p.cfg)
}

// Release frees the plan.
func (p *BatchNormPlan) Release() {
	for _, x := range p.held {
		x.Release()
	}
}
