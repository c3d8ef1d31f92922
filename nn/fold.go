package nn

import (
	"context"
	"math"
	"slices"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/trace"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// folding says how much of a BatchNorm the layer before it has taken over.
type folding uint8

const (
	notFolded folding = iota
	normFolded
	allFolded // the activation too
)

func (b *BatchNorm) afterFolding(t *autograd.Tape, x, residual *tensor.Tensor, activation Module) *tensor.Tensor {
	if b.Mode.training(t) {
		kernel.Failf("the layer has been folded, and is for evaluation only")
	}
	if b.folded == allFolded && (residual != nil || activation == nil) {
		kernel.Failf("the layer has been folded with its activation, so it cannot run without that, or with a residual")
	}
	if residual != nil {
		x = t.Add(x, residual)
	}
	if activation != nil && b.folded != allFolded {
		x = forward(t, "the activation", activation, x)
	}
	return x
}

// A producer is a layer whose outputs a BatchNorm can be folded into.
type producer struct {
	*layer
	weight, bias **autograd.Param
	config       *ops.ConvConfig // nil for a Linear
}

func (c *conv) producer() producer { return producer{&c.layer, &c.Weight, &c.Bias, &c.config} }
func (l *Linear) producer() producer {
	return producer{layer: &l.layer, weight: &l.Weight, bias: &l.Bias}
}

// Fold merges each BatchNorm of a trained model into the convolution or linear
// layer before it, so that evaluation gives the same results in fewer passes:
//
//	w′ = w·γ/√(σ²+ε)        b′ = (b − μ)·γ/√(σ²+ε) + β
//
// It runs the model once on example, to see which layer feeds which. A pair is
// folded if each runs once and nothing else uses what passes between them; a
// fused ReLU moves into the convolution too. Fold returns how many it folded,
// and on an error changes nothing.
//
// The folded layers lose their state and can no longer train, so save or load a
// checkpoint first.
func Fold(ctx context.Context, dev tensor.Device, model Module, example *tensor.Tensor) (folded int, err error) {
	var calls []trace.Call
	ctx = trace.With(ctx, func(c trace.Call) { calls = append(calls, c) })
	err = autograd.Infer(ctx, dev, func(t *autograd.Tape) error {
		layers := foldables(model) // which names them for the trace
		y := forward(t, "the model", model, t.Input(example))
		var commits []func()
		for _, p := range layers.pairs(append(calls, trace.Call{Inputs: []*tensor.Tensor{y}})) {
			commits = append(commits, p.prepare(t.Ops()))
		}
		for _, commit := range commits {
			commit()
		}
		walk(model, walker{}) // to name the new biases
		folded = len(commits)
		return nil
	})
	return folded, err
}

type pair struct {
	producer
	bn         *BatchNorm
	activation ops.Rectifier // if it can move
}

// candidates are the layers that could fold, by weight and by running mean.
type candidates struct {
	producers map[*autograd.Param]producer
	norms     map[*autograd.Param]*BatchNorm
}

// foldables leaves out layers with tied state, whose other holders the example
// may not run.
func foldables(model Module) candidates {
	parts, names := rename(walk(model, walker{repeats: true})), map[any]int{}
	for _, p := range parts {
		names[p.value]++
	}
	found := candidates{map[*autograd.Param]producer{}, map[*autograd.Param]*BatchNorm{}}
	for _, p := range parts {
		own := func(state *autograd.Param) bool { return names[state] == names[p.value] }
		if !builtIn(p.value) {
			continue
		}
		switch l := p.value.(type) {
		case *BatchNorm:
			if own(l.RunningMean) {
				found.norms[l.RunningMean] = l
			}
		case interface{ producer() producer }:
			if p := l.producer(); own(*p.weight) && (*p.bias == nil || own(*p.bias)) {
				found.producers[*p.weight] = p
			}
		}
	}
	return found
}

func (layers candidates) pairs(calls []trace.Call) []pair {
	origin, uses := map[*tensor.Tensor]trace.Call{}, map[*tensor.Tensor]int{}
	reads := map[*autograd.Param]int{}
	for _, c := range calls {
		origin[c.Output] = c
		for _, x := range c.Inputs {
			uses[x]++
		}
		if c.Op == "Param" {
			reads[c.Args[0].(*autograd.Param)]++
		}
	}
	// param returns the Param behind x, if nothing else reads it.
	param := func(x *tensor.Tensor) *autograd.Param {
		for origin[x].Op == "Cast" {
			x = origin[x].Inputs[0]
		}
		if c := origin[x]; c.Op == "Param" && reads[c.Args[0].(*autograd.Param)] == 1 && uses[x] <= 1 {
			return c.Args[0].(*autograd.Param)
		}
		return nil
	}
	var pairs []pair
	for _, c := range calls {
		if c.Op != "BatchNorm" {
			continue
		}
		cfg, x := c.Args[0].(ops.BatchNormConfig), c.Inputs[0]
		before := origin[x]
		// A linear layer's features are the channels only at rank 2.
		if uses[x] != 1 || before.Op != "Conv" && (before.Op != "Linear" || x.Rank() != 2) {
			continue
		}
		p, ok := layers.producers[param(before.Inputs[1])]
		bn := layers.norms[param(cfg.RunningMean)]
		if !ok || bn == nil || *p.bias != param(before.Inputs[2]) || p.config != nil && p.config.Activation != (ops.Rectifier{}) {
			continue
		}
		if before.Layer != p.label("") || c.Layer != bn.label("") {
			continue // the caller used the layer's state, and not its Forward
		}
		pairs = append(pairs, pair{producer: p, bn: bn})
		if p.config != nil && cfg.Residual == nil {
			pairs[len(pairs)-1].activation = cfg.Activation
		}
	}
	return pairs
}

// prepare computes the new weights, in float64, and returns the function that
// installs them, which cannot fail.
func (p pair) prepare(c *ops.Context) (commit func()) {
	old := (*p.weight).Value()
	n := old.Dim(0)
	values := func(p *autograd.Param, otherwise float64) []float64 {
		if p == nil {
			return slices.Repeat([]float64{otherwise}, n)
		}
		return tensor.ToSlice[float64](p.Value())
	}
	scales, b := make([]float64, n), values(*p.bias, 0)
	gamma, beta := values(p.bn.Weight, 1), values(p.bn.Bias, 0)
	mean, variance := values(p.bn.RunningMean, 0), values(p.bn.RunningVar, 1)
	for i := range scales {
		scales[i] = gamma[i] / math.Sqrt(variance[i]+p.bn.Eps)
		b[i] = (b[i]-mean[i])*scales[i] + beta[i]
	}
	like := func(dst, values *tensor.Tensor) *tensor.Tensor {
		ops.Copy(c, dst, values)
		values.Release()
		if kernel.Handle(dst).Buffer.Home.OnHost() {
			defer dst.Release()
			return exec.HostCopy(dst) // to outlast the device, as the old ones would
		}
		return dst
	}
	column := append([]int{n}, slices.Repeat([]int{1}, old.Rank()-1)...)
	weight := like(ops.Clone(c, old), ops.Mul(c, old, c.Input(tensor.FromSlice(scales, column...))))
	bias := like(ops.Full(c, old.DType(), 0, n), c.Input(tensor.FromSlice(b)))
	return func() {
		(*p.weight).Replace(weight)
		if *p.bias == nil {
			*p.bias = autograd.NewParam(bias)
			(*p.bias).SetFrozen(!(*p.weight).Trainable())
		} else {
			(*p.bias).Replace(bias)
		}
		bn := p.bn
		bn.Weight, bn.Bias, bn.RunningMean, bn.RunningVar, bn.NumBatchesTracked = nil, nil, nil, nil, nil
		if bn.folded = normFolded; p.activation != (ops.Rectifier{}) {
			p.config.Activation, bn.folded = p.activation, allFolded
		}
	}
}
