package ops

import (
	"math"

	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

// BatchNormConfig holds the arguments of BatchNorm and of its backward, besides
// the input. Every tensor may be nil. Weight, Bias and the statistics have one
// value for each channel, float64 for a float64 input and float32 otherwise.
type BatchNormConfig struct {
	// Training normalises by the batch's statistics, and updates the running
	// ones. Otherwise the running ones are used, if there are any, and left alone.
	Training bool

	Weight, Bias            *tensor.Tensor // γ and β
	RunningMean, RunningVar *tensor.Tensor
	// Batches is an int64 scalar that counts the updates of the running statistics.
	Batches *tensor.Tensor

	// Eps is added to the variance, and never clamped. PyTorch's is 1e-5.
	Eps float64
	// Momentum is the batch's share in the new running statistics; 0 keeps the
	// old ones. PyTorch's is 0.1.
	Momentum float64
	// Cumulative replaces Momentum by 1/(Batches + 1): a plain average.
	Cumulative bool

	// Residual, shaped like the input, is added before the Activation.
	Residual   *tensor.Tensor
	Activation Rectifier

	// PerActivation takes statistics over the batch axis only. Weight, Bias and
	// the statistics then have the shape of one sample.
	PerActivation bool

	// Group, if not nil, makes Training's batch that of all its processes, each of
	// which must make the same calls. dγ and dβ stay each process's own share.
	Group Group

	// Cache, if not nil, is filled by the forward and spares the backward from
	// recomputing it.
	Cache *BNCache

	// Output, if not nil, receives y from the forward, or dx from the backward.
	// WeightGrad and BiasGrad receive dγ and dβ.
	Output, WeightGrad, BiasGrad *Blend
}

// A BNCache is what one call of BatchNorm leaves for its backward. The zero
// value is empty. It outlives the Context: release it, or pass it to the next
// forward, which replaces its contents.
type BNCache struct {
	// Mean and InvStd, 1/√(variance + ε), are what the call normalised by, as vectors.
	Mean, InvStd *tensor.Tensor
	// Variance is the batch's biased variance, or nil if the call used the
	// running statistics.
	Variance *tensor.Tensor
	// Mask has a bit for each element, lowest first, in memory order, set where
	// the activation passed its input. It is nil where the backward can do without.
	Mask *tensor.Tensor
	// Engine names the kernels that ran.
	Engine string

	order layout.Order   // of the elements under Mask
	total *tensor.Tensor // a Group's number of values for each channel
}

// Release frees the cache and leaves it empty.
func (b *BNCache) Release() {
	for _, x := range []*tensor.Tensor{b.Mean, b.InvStd, b.Variance, b.Mask, b.total} {
		x.Release()
	}
	*b = BNCache{}
}

// BatchNorm normalises each channel of x [N, C, …], of any rank from 2:
//
//	y = Activation(Weight·(x − mean)/√(variance + Eps) + Bias + Residual)
//
// Training uses the batch's biased variance, and moves the running statistics
// towards its mean and unbiased variance. A channel whose batch statistics are
// not finite keeps its running ones, and an empty batch changes nothing. Any
// dense layout runs as it is, and y has the same.
func BatchNorm(c *Context, x *tensor.Tensor, cfg BatchNormConfig) *tensor.Tensor {
	o := c.begin("BatchNorm", x)
	n := prepareNorm(o, x, &cfg, cfg.order(x))
	if cfg.Training && cfg.Cumulative && cfg.RunningMean != nil && cfg.Batches == nil {
		kernel.Failf("a cumulative average needs the count of batches")
	}
	y := cfg.Output.target(o, "Output", n.dtype, n.order, n.shape, x, cfg.Residual)
	k := kernel.BatchNorm{Norm: n.Norm, Y: n.view(y), Momentum: cfg.Momentum}
	if n.Training || cfg.Cache != nil {
		k.Mean, k.InvStd = n.vector(o), n.vector(o)
	}
	if n.Training && cfg.Cache != nil {
		k.Variance = n.vector(o)
	}
	var mask *tensor.Tensor
	if cfg.Cache != nil && x.Len() > 0 && n.masked() {
		k.Mask = o.New(tensor.Uint8, layout.RowMajor, (x.Len()+31)/32*4)
		mask = k.Mask.Slice(0, 0, (x.Len()+7)/8, 1)
	}
	var engine string
	var total *tensor.Tensor
	switch {
	case cfg.synced():
		engine, total = cfg.normaliseSynced(o, n, &k)
	case x.Len() > 0:
		engine = cfg.normalise(o, &k)
	default:
		zero(o, k.Mean, k.InvStd, k.Variance)
	}
	y = cfg.Output.finish(o, y)
	if cfg.Cache == nil {
		return o.End(y)
	}
	// The caller's cache is filled last, so that a failure leaves it as it was.
	cache := BNCache{o.Disown(k.Mean), o.Disown(k.InvStd), o.Disown(k.Variance), o.Disown(mask), engine, n.order, o.Disown(total)}
	defer cache.Release()
	o.End(y)
	cache, *cfg.Cache = *cfg.Cache, cache
	return y
}

// normalise runs the forward kernel, with the running statistics.
func (cfg *BatchNormConfig) normalise(o exec.Op, k *kernel.BatchNorm) (engine string) {
	mean, variance := o.Contiguous(cfg.RunningMean), o.Contiguous(cfg.RunningVar)
	k.RunningMean, k.RunningVar = flat(mean), flat(variance)
	update := cfg.Training && mean != nil
	if update {
		o.Writes(cfg.RunningMean, cfg.RunningVar, cfg.Batches)
		k.Count, k.Cumulative = cfg.Batches, cfg.Cumulative
	}
	engine = o.Backend().BatchNorm(k)
	o.Engine(engine)
	if update && mean != cfg.RunningMean {
		o.Copy(cfg.RunningMean, mean)
	}
	if update && variance != cfg.RunningVar {
		o.Copy(cfg.RunningVar, variance)
	}
	return engine
}

func zero(o exec.Op, xs ...*tensor.Tensor) {
	for _, x := range xs {
		if x != nil {
			o.Fill(x, 0)
		}
	}
}

// order returns the layout in which the kernels take x.
func (cfg *BatchNormConfig) order(x *tensor.Tensor) layout.Order {
	switch {
	case cfg.PerActivation:
		return layout.RowMajor
	case kernel.Dense(x):
		return kernel.Order(x)
	}
	return layout.ChannelsLast(x.Rank())
}

// A norm is a checked BatchNorm call, in the form that the kernels take.
type norm struct {
	kernel.Norm
	dtype         tensor.DType
	shape, stats  []int // of the input, and of each per-channel argument
	order         layout.Order
	perActivation bool
}

func prepareNorm(o exec.Op, x *tensor.Tensor, cfg *BatchNormConfig, order layout.Order) *norm {
	o.Optional(cfg.Weight, cfg.Bias, cfg.Residual, cfg.RunningMean, cfg.RunningVar, cfg.Batches)
	exec.Float("the input", x)
	if x.Rank() < 2 {
		kernel.Failf("the input has rank %d, want [batch, channels, …]", x.Rank())
	}
	n := &norm{dtype: x.DType(), shape: kernel.Shape(x), stats: kernel.Shape(x)[1:2], order: order, perActivation: cfg.PerActivation}
	if n.perActivation {
		n.stats = n.shape[1:]
	}
	n.check(cfg)
	n.Eps, n.Act, n.Training = cfg.Eps, cfg.Activation.kernel(), cfg.Training || cfg.RunningMean == nil
	if n.Channels = layout.Len(n.stats); n.Training && x.Len() == n.Channels && n.Channels > 0 && !cfg.synced() {
		kernel.Failf("batch statistics need more than one value for each channel; drop a last batch of one sample, or run in evaluation mode")
	}
	n.X, n.Residual = n.arrange(o, x), n.arrange(o, cfg.Residual)
	n.Scale, n.Bias = flat(o.Contiguous(cfg.Weight)), flat(o.Contiguous(cfg.Bias))
	if x.Len() > 0 {
		n.Outer, _, n.Inner = around(n.X, 1)
	}
	return n
}

func (n *norm) check(cfg *BatchNormConfig) {
	for i, p := range [...]*tensor.Tensor{cfg.Weight, cfg.Bias, cfg.RunningMean, cfg.RunningVar} {
		name := [...]string{"the weight", "the bias", "the running mean", "the running variance"}[i]
		if p != nil && !n.perActivation && p.Rank() == 1 && p.Len() != n.shape[1] {
			kernel.Failf("the input has %d channels, but %s has %d", n.shape[1], name, p.Len())
		}
		exec.Expect(name, p, kernel.Wide(n.dtype), n.stats...)
	}
	exec.Expect("the count of batches", cfg.Batches, tensor.Int64)
	exec.Expect("the residual", cfg.Residual, n.dtype, n.shape...)
	switch {
	case (cfg.RunningMean == nil) != (cfg.RunningVar == nil):
		kernel.Failf("the running mean and variance come together, or not at all")
	case !(cfg.Eps >= 0) || math.IsInf(cfg.Eps, 0):
		kernel.Failf("eps is %g, want a finite number that is not negative", cfg.Eps)
	case !(0 <= cfg.Momentum && cfg.Momentum <= 1):
		kernel.Failf("momentum %g is not between 0 and 1", cfg.Momentum)
	}
}

// masked reports whether the forward leaves a mask for the backward. That will not
// have the residual, and cuDNN's fused one, which is for channels-last, cannot recompute a ReLU.
func (n *norm) masked() bool {
	if n.Residual != nil {
		return n.Act.On()
	}
	return n.Training && n.Inner == 1 && n.Act == ReLU().kernel() && !kernel.Handle(n.X).Buffer.Home.OnHost()
}

// view gives an activation in the call's layout the shape that the kernels see.
func (n *norm) view(x *tensor.Tensor) *tensor.Tensor {
	if x == nil || !n.perActivation {
		return x
	}
	return x.Reshape(n.shape[0], n.Channels)
}

func (n *norm) arrange(o exec.Op, x *tensor.Tensor) *tensor.Tensor {
	return n.view(o.Arrange(x, n.dtype, n.order))
}

// statistics returns the kernel's arguments for the batch's statistics alone.
func (n *norm) statistics(mean, invStd *tensor.Tensor) kernel.Norm {
	return kernel.Norm{Outer: n.Outer, Channels: n.Channels, Inner: n.Inner, X: n.X, Mean: mean, InvStd: invStd, Eps: n.Eps, Training: true}
}

// invert sets invStd to 1/√(variance + eps), and returns it.
func invert(o exec.Op, invStd, variance *tensor.Tensor, eps float64) *tensor.Tensor {
	o.Map(kernel.Map{Op: kernel.Affine, Out: invStd, A: variance, P: 1, Q: eps})
	return o.Map(kernel.Map{Op: kernel.Rsqrt, Out: invStd, A: invStd})
}

func (n *norm) vector(o exec.Op) *tensor.Tensor {
	return o.New(kernel.Wide(n.dtype), layout.RowMajor, n.Channels)
}
