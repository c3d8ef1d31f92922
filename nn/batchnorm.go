package nn

import (
	"context"
	"errors"
	"iter"
	"math/rand/v2"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// BatchNorm normalises each channel of an input [batch, channels, …] of rank 2
// to 8, and so stands for PyTorch's BatchNorm1d, 2d and 3d:
//
//	y = Activation(Weight·(x − mean)/√(variance + Eps) + Bias + residual)
//
// In training the statistics are the batch's, and the running ones move towards
// them. In evaluation they are the running ones, if it keeps any. Only a tape in
// training mode ever changes the layer.
type BatchNorm struct {
	layer
	Weight, Bias            *autograd.Param // γ and β; nil when left out
	RunningMean, RunningVar *autograd.Param // nil when left out
	NumBatchesTracked       *autograd.Param

	Eps float64
	// Momentum is the batch's share in the new running statistics.
	Momentum float64
	// Cumulative makes the running statistics a plain average over all batches.
	Cumulative bool
	Mode       Mode
	// Activation may be nil. ReLU, LeakyReLU and ClampedReLU are fused.
	Activation Module
	// Group, if not nil, shares each training batch; see [WithSync].
	Group ops.Group

	channels int
	folded   folding
}

// A BatchNormOption is [WithEps], [WithMomentum], [WithCumulativeAverage],
// [WithoutAffine], [WithoutBias], [WithoutRunningStats], [WithActivation],
// [WithMode] or [WithSync].
type BatchNormOption interface{ applyBatchNorm(*BatchNorm) }

type batchNormOption func(*BatchNorm)

func (f batchNormOption) applyBatchNorm(b *BatchNorm)  { f(b) }
func (o EpsOption) applyBatchNorm(b *BatchNorm)        { b.Eps = float64(o) }
func (o ModeOption) applyBatchNorm(b *BatchNorm)       { b.Mode = Mode(o) }
func (AffineOption) applyBatchNorm(b *BatchNorm)       { b.Weight, b.Bias = nil, nil }
func (o ActivationOption) applyBatchNorm(b *BatchNorm) { b.Activation = o.module }
func (BiasOption) applyBatchNorm(b *BatchNorm)         { b.Bias = nil }

// WithMomentum sets the batch's share in the new running statistics, in place
// of 0.1. With 0 they never change.
func WithMomentum(momentum float64) BatchNormOption {
	return batchNormOption(func(b *BatchNorm) { b.Momentum, b.Cumulative = momentum, false })
}

// WithCumulativeAverage weighs all batches alike, as PyTorch's momentum=None does.
func WithCumulativeAverage() BatchNormOption {
	return batchNormOption(func(b *BatchNorm) { b.Cumulative = true })
}

// WithoutRunningStats makes the layer use each batch's statistics in every mode.
func WithoutRunningStats() BatchNormOption {
	return batchNormOption(func(b *BatchNorm) { b.RunningMean, b.RunningVar, b.NumBatchesTracked = nil, nil, nil })
}

// NewBatchNorm returns a BatchNorm layer.
func NewBatchNorm(channels int, opts ...BatchNormOption) *BatchNorm {
	require(channels > 0, "NewBatchNorm", "the number of channels, %d, must be positive", channels)
	b := &BatchNorm{
		Weight: newParam(channels), Bias: newParam(channels),
		RunningMean:       autograd.NewBuffer(tensor.Zeros(tensor.Float32, channels)),
		RunningVar:        autograd.NewBuffer(tensor.Zeros(tensor.Float32, channels)),
		NumBatchesTracked: autograd.NewBuffer(tensor.Zeros(tensor.Int64)),
		Eps:               1e-5, Momentum: 0.1, channels: channels,
	}
	for _, opt := range kernel.Options(opts) {
		opt.applyBatchNorm(b)
	}
	b.Init(nil)
	return b
}

// Init sets γ to 1 and β to 0, and resets the running statistics.
func (b *BatchNorm) Init(*rand.Rand) {
	Constant(b.Weight, 1)
	Constant(b.Bias, 0)
	b.ResetStats()
}

// ResetStats forgets every batch: the running mean is 0 and the variance 1.
func (b *BatchNorm) ResetStats() {
	Constant(b.RunningMean, 0)
	Constant(b.RunningVar, 1)
	Constant(b.NumBatchesTracked, 0)
}

// Forward applies the layer.
func (b *BatchNorm) Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	return b.forward(t, x, nil, b.Activation)
}

// ForwardAdd applies the layer with a residual, shaped like x, added before the
// activation. That is the end of a ResNet block, in one operation.
func (b *BatchNorm) ForwardAdd(t *autograd.Tape, x, residual *tensor.Tensor) *tensor.Tensor {
	return b.forward(t, x, residual, b.Activation)
}

func (b *BatchNorm) forward(t *autograd.Tape, x, residual *tensor.Tensor, activation Module) *tensor.Tensor {
	return b.run(t, "BatchNorm", func() *tensor.Tensor {
		if b.folded != notFolded {
			return b.afterFolding(t, x, residual, activation)
		}
		if x != nil && x.Rank() > 1 && b.channels > 0 && x.Dim(1) != b.channels {
			kernel.Failf("the input, of shape %v, has %d channels, but the layer has %d", x.Shape(), x.Dim(1), b.channels)
		}
		cfg := b.config(t)
		cfg.Residual = residual
		rectifier, fused := fusable(activation)
		cfg.Activation = rectifier
		y := t.BatchNorm(x, cfg)
		if activation != nil && !fused {
			y = forward(t, "the activation", activation, y)
		}
		return y
	})
}

func (b *BatchNorm) config(t *autograd.Tape) ops.BatchNormConfig {
	t.Ops().DependOn(&b.Mode, &b.Eps, &b.Momentum, &b.Cumulative, &b.Activation, &b.Group)
	cfg := ops.BatchNormConfig{
		Training: b.Mode.training(t), Weight: t.Param(b.Weight), Bias: t.Param(b.Bias),
		Eps: b.Eps, Momentum: b.Momentum, Cumulative: b.Cumulative,
	}
	if t.Training() {
		cfg.Group = b.Group
	}
	if t.Training() || !cfg.Training {
		cfg.RunningMean, cfg.RunningVar, cfg.Batches = t.Param(b.RunningMean), t.Param(b.RunningVar), t.Param(b.NumBatchesTracked)
	}
	return cfg
}

// EstimateStats replaces the running statistics of the model's BatchNorm layers
// by their plain average over the inputs, as is needed after weight averaging or
// a change of data. Layers pinned to evaluation are left alone. On an error, or
// if there is no input, the old statistics stay.
func EstimateStats(ctx context.Context, dev tensor.Device, model Module, inputs iter.Seq2[*tensor.Tensor, error], opts ...autograd.Option) (err error) {
	old := map[*autograd.Param]*tensor.Tensor{} // what to put back, after an error or a panic
	defer func() {
		for p, x := range old {
			err = errors.Join(err, p.Set(x))
		}
	}()
	defer kernel.Catch(&err)
	exec.Require("the model", model != nil)
	exec.Require("the sequence of inputs", inputs != nil)
	for _, b := range Find[*BatchNorm](model) {
		if b.RunningMean == nil || b.Mode == AlwaysEval {
			continue
		}
		for _, p := range []*autograd.Param{b.RunningMean, b.RunningVar, b.NumBatchesTracked} {
			if p != nil {
				old[p] = exec.HostCopy(p.Value())
			}
		}
		defer func(was bool) { b.Cumulative = was }(b.Cumulative)
		b.Cumulative = true
		b.ResetStats()
	}
	err = errors.New("spool: EstimateStats was given no input")
	for x, readErr := range inputs {
		if readErr != nil {
			return readErr
		}
		err = autograd.Train(ctx, dev, func(t *autograd.Tape) error {
			x := t.Input(x)
			finite := func(x *tensor.Tensor) bool {
				return x == nil || x.Len() == 0 || tensor.Item[bool](t.Min(t.IsFinite(x)))
			}
			// Unless the model fills in such values, they would count as a batch, and so
			// leave a share to the starting statistics.
			if y := t.NoGrad(func() *tensor.Tensor { return forward(t, "the model", model, x) }); !finite(x) && !finite(y) {
				kernel.Failf("an input of EstimateStats holds a NaN or an infinity")
			}
			return nil
		}, opts...)
		if err != nil {
			break
		}
	}
	if err == nil {
		clear(old)
	}
	return err
}
