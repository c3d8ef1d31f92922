package ops

import (
	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

// A Group is the processes that share a batch. Package dist makes one.
type Group interface {
	// Size returns the number of processes.
	Size() int
	// AllGather returns every process's x, stacked along a new first axis in an
	// order that all of them share.
	AllGather(c *Context, x *tensor.Tensor) *tensor.Tensor
}

// synced reports whether the call's statistics are those of a group's batch.
func (cfg *BatchNormConfig) synced() bool {
	return cfg.Training && cfg.Group != nil && cfg.Group.Size() > 1
}

// normaliseSynced is normalise by the whole batch's statistics. It also returns
// that batch's number of values for each channel.
func (cfg *BatchNormConfig) normaliseSynced(o exec.Op, n *norm, k *kernel.BatchNorm) (engine string, total *tensor.Tensor) {
	whole := n.pooled(o, cfg.Group)
	k.Variance = whole.variance
	if k.X.Len() > 0 {
		// To the kernel, statistics that it is given are running ones.
		given := kernel.BatchNorm{Norm: k.Norm, Y: k.Y, RunningMean: whole.mean, RunningVar: whole.variance}
		given.Training = false
		engine = o.Backend().BatchNorm(&given)
		o.Engine(engine)
	} else {
		o.Copy(k.Mean, whole.mean)
		invert(o, k.InvStd, whole.variance, n.Eps)
	}
	if cfg.RunningMean != nil {
		cfg.track(o, whole)
	}
	return engine, whole.total
}

// moments describe a batch, in the type of the statistics.
type moments struct {
	mean, variance *tensor.Tensor // for each channel; the variance is biased
	total          *tensor.Tensor // a scalar: the number of values in a channel
}

// pooled exchanges each process's count, means and sums of squared deviations,
// and merges them in float64. Unlike sums of squares, these lose nothing under a
// large mean.
func (n *norm) pooled(o exec.Op, g Group) moments {
	c, channels := (*Context)(o.Context), n.Channels
	parts := func(x *tensor.Tensor) (count, mean, m2 *tensor.Tensor) {
		return x.Slice(-1, 0, 1, 1), x.Slice(-1, 1, 1+channels, 1), x.Slice(-1, 1+channels, x.Dim(-1), 1)
	}
	values := float64(n.Outer * n.Inner)
	mine := o.Fill(o.New(tensor.Float64, layout.RowMajor, 1+2*channels), values)
	if values > 0 {
		k := kernel.BatchNorm{Norm: n.statistics(n.vector(o), n.vector(o)), Variance: n.vector(o)}
		o.Backend().BatchNorm(&k)
		_, mean, m2 := parts(mine)
		o.Copy(mean, k.Mean)
		o.Map(kernel.Map{Op: kernel.Affine, Out: m2, A: o.Copy(m2, k.Variance), P: values})
	}

	counts, means, m2s := parts(g.AllGather(c, mine))
	sum := func(x *tensor.Tensor) *tensor.Tensor {
		return o.Reduce(kernel.Sum, x, tensor.Float64, 1<<0, 1).Select(0, 0)
	}
	total := sum(counts).Reshape()
	if kernel.Handle(total).Buffer.Home.OnHost() && tensor.Item[float64](total) == 1 {
		kernel.Failf("batch statistics need more than one value for each channel, and all processes together have one; drop a last batch of one sample")
	}
	mean := Div(c, sum(Mul(c, counts, means)), total)
	shift := Sub(c, means, mean)
	variance := Div(c, sum(MulAdd(c, Mul(c, shift, shift), counts, m2s)), total)
	wide := kernel.Wide(n.dtype)
	return moments{o.Cast(mean, wide), o.Cast(variance, wide), o.Cast(total, wide)}
}

// track moves the running statistics towards a batch's, as the kernels do for
// their own. It decides everything on the device, so that it can be replayed.
func (cfg *BatchNormConfig) track(o exec.Op, batch moments) {
	c, wide := (*Context)(o.Context), batch.total.DType()
	spare := Affine(c, batch.total, 1, -1)
	mean, variance := batch.mean, Mul(c, batch.variance, Div(c, batch.total, spare))
	finite := Sub(c, variance, variance) // a mean that is not finite spoils the variance too
	finite = Equal(c, finite, finite)

	var share *tensor.Tensor
	if cfg.Cumulative {
		share = PowScalar(c, Affine(c, o.Cast(cfg.Batches, wide), 1, 1), -1)
	} else {
		share = Full(c, wide, cfg.Momentum)
	}
	o.Writes(cfg.RunningMean, cfg.RunningVar, cfg.Batches)
	for _, s := range [...]struct{ running, batch *tensor.Tensor }{{cfg.RunningMean, mean}, {cfg.RunningVar, variance}} {
		shape := kernel.Shape(s.running)
		moved := MulAdd(c, Sub(c, s.batch.Reshape(shape...), s.running), share, s.running)
		o.Map(kernel.Map{Op: kernel.Where, Out: s.running, A: moved, B: s.running, C: finite.Reshape(shape...)})
	}
	if cfg.Batches != nil {
		counts := o.Cast(Clamp(c, spare, 0, 1), tensor.Int64) // 0 for a batch too small to track
		o.Map(kernel.Map{Op: kernel.Add, Out: cfg.Batches, A: cfg.Batches, B: counts})
	}
}

// backwardSynced runs the backward kernel twice: for this process's two sums,
// which stay as its dγ and dβ, and then for dx from the sums of all.
func (n *norm) backwardSynced(o exec.Op, g Group, k *kernel.BatchNormGrad) {
	wide, empty := kernel.Wide(n.dtype), k.X.Len() == 0
	mine := o.New(wide, layout.RowMajor, 2, n.Channels)
	first := *k
	first.DX, first.Total, first.DScale, first.DBias = nil, nil, mine.Select(0, 0), mine.Select(0, 1)
	if empty {
		zero(o, mine)
	} else {
		o.Backend().BatchNormGrad(&first)
	}
	o.Copy(k.DScale, first.DScale)
	o.Copy(k.DBias, first.DBias)

	sums := o.Reduce(kernel.Sum, g.AllGather((*Context)(o.Context), mine), wide, 1<<0, 1).Select(0, 0)
	if empty {
		return
	}
	second := *k
	second.DScale, second.DBias = sums.Select(0, 0), sums.Select(0, 1)
	if k.DResidual != nil {
		// That is the gradient behind the activation, so nothing else need be read again.
		second.DY, second.DY2, second.DResidual = k.DResidual, nil, nil
		second.Act, second.Residual, second.Mask = kernel.Rectifier{}, nil, nil
	}
	o.Engine(o.Backend().BatchNormGrad(&second))
}
