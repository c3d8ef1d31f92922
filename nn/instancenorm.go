package nn

import (
	"math/rand/v2"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// InstanceNorm normalises each channel of each sample of [batch, channels, spatial…].
// As in PyTorch it has no Weight and no Bias, unless given [WithAffine].
type InstanceNorm struct {
	norm
	// These are nil without [WithRunningStats]. The count is there for PyTorch's files, and stays 0.
	RunningMean, RunningVar, NumBatchesTracked *autograd.Param
	// Momentum is the batch's share in the new running statistics.
	Momentum float64
}

type runningStats float64

func (o runningStats) applyInstanceNorm(s *normSettings) { s.running, s.momentum = true, float64(o) }

// WithRunningStats makes an InstanceNorm keep running means of its samples' statistics in
// training, and normalise by those in evaluation. PyTorch's momentum is 0.1.
func WithRunningStats(momentum float64) InstanceNormOption { return runningStats(momentum) }

// NewInstanceNorm returns an InstanceNorm layer.
func NewInstanceNorm(channels int, opts ...InstanceNormOption) *InstanceNorm {
	n := new(InstanceNorm)
	s := buildNorm(&n.norm, "NewInstanceNorm", normSettings{shape: []int{channels}, eps: 1e-5}, opts, InstanceNormOption.applyInstanceNorm)
	if s.running {
		require(0 <= s.momentum && s.momentum <= 1, "NewInstanceNorm", "momentum %g is not between 0 and 1", s.momentum)
		n.RunningMean = autograd.NewBuffer(tensor.Zeros(tensor.Float32, channels))
		n.RunningVar = autograd.NewBuffer(tensor.Full(tensor.Float32, 1, channels))
		n.NumBatchesTracked, n.Momentum = autograd.NewBuffer(tensor.Zeros(tensor.Int64)), s.momentum
	}
	return n
}

// Init sets γ to 1 and β to 0, and resets the running statistics.
func (n *InstanceNorm) Init(rng *rand.Rand) {
	n.norm.Init(rng)
	Constant(n.RunningMean, 0)
	Constant(n.RunningVar, 1)
}

// Forward applies the layer.
func (n *InstanceNorm) Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	return n.run(t, "InstanceNorm", func() *tensor.Tensor {
		expectChannels(x, 3, n.shape[0])
		weight, bias := t.Param(n.Weight), t.Param(n.Bias)
		if n.RunningMean != nil && !t.Training() {
			return t.BatchNorm(x, ops.BatchNormConfig{
				Weight: weight, Bias: bias, RunningMean: t.Param(n.RunningMean), RunningVar: t.Param(n.RunningVar), Eps: n.Eps,
			})
		}
		y := t.InstanceNorm(x, weight, bias, n.Eps)
		if n.RunningMean != nil {
			values := t.Flatten(t.Cast(t.Detach(x), t.Param(n.RunningMean).DType()), 2)
			n.track(t, n.RunningMean, t.Mean(values, 0, 2))
			n.track(t, n.RunningVar, t.Mean(t.Var(values, 2), 0))
		}
		return y
	})
}

// track moves a running statistic towards the batch's, where that is finite.
func (n *InstanceNorm) track(t *autograd.Tape, running *autograd.Param, batch *tensor.Tensor) {
	t.Ops().DependOn(&n.Momentum)
	old := t.Param(running)
	ops.Copy(t.Ops(), old, t.Where(t.IsFinite(batch), t.Add(t.Scale(old, 1-n.Momentum), t.Scale(batch, n.Momentum)), old))
}
