package interp

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/interop/onnx/internal/proto"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// learning has, for each operator that gives no gradient to some float inputs, how many of the first get one.
var learning = map[string]int{
	"Shape": 0, "Size": 0, "Range": 0, "EyeLike": 0, "OneHot": 0, "NonZero": 0, "Unique": 0, "NonMaxSuppression": 0,
	"Equal": 0, "Less": 0, "Greater": 0, "LessOrEqual": 0, "GreaterOrEqual": 0, "IsNaN": 0, "IsInf": 0,
	"ArgMax": 0, "ArgMin": 0, "Hardmax": 0, "Bernoulli": 0, "Multinomial": 0, "RandomUniformLike": 0, "RandomNormalLike": 0,
	"CastLike": 1, "Resize": 1, "Upsample": 1, "Clip": 1, "Pad": 1, "Dropout": 1, "RotaryEmbedding": 1,
	"NegativeLogLikelihoodLoss": 1, "SoftmaxCrossEntropyLoss": 1, "BatchNormalization": 3, "RoiAlign": 1, "STFT": 1,
	"QuantizeLinear": 0, "DequantizeLinear": 0, "DynamicQuantizeLinear": 0,
	ml + "TreeEnsembleRegressor": 0, ml + "TreeEnsembleClassifier": 0, ml + "Binarizer": 0, ml + "OneHotEncoder": 0, ml + "LabelEncoder": 0,
}

// reach marks the slots that a gradient gets to from the given ones.
func reach(slots ...*slot) {
	for _, s := range slots {
		if s == nil || s.reached {
			continue
		}
		s.reached = true
		reach(s.sources...)
		n := s.maker
		if n == nil || n.bodies != nil || n.op == "Cast" && !n.dtype("to", 0).IsFloat() {
			continue
		}
		if count, ok := learning[n.op]; ok {
			reach(n.inputs[:min(count, len(n.inputs))]...)
			continue
		}
		for _, sibling := range n.outputs {
			sibling.reached = true
		}
		reach(n.inputs...)
	}
}

// linkBodies tells the outputs of an If, a Loop or a Scan, and the inputs of its body, where their values come from.
func (n *node) linkBodies() {
	link := func(to, from []*slot, skip int) {
		for i, s := range to {
			if i+skip < len(from) {
				s.sources = append(s.sources, from[i+skip])
			}
		}
	}
	for _, body := range n.bodies {
		if n.op != "Loop" {
			link(n.outputs, body.outputs, 0)
			link(body.inputs, n.inputs, 0)
			link(body.inputs[:max(len(body.inputs)-max(n.int("num_scan_inputs", 0), 0), 0)], body.outputs, 0)
			continue
		}
		carried := body.inputs[min(2, len(body.inputs)):] // after the count and the condition
		link(carried, n.inputs, 2)
		link(carried, body.outputs, 1)
		link(n.outputs, n.inputs, 2)
		link(n.outputs, body.outputs, 1)
	}
}

// place makes a parameter of each weight, and a buffer of each large constant so that it moves with the model.
func (b *builder) place(s *slot) {
	if !s.used { // integers that have been unpacked
		s.constant = nil
	}
	x := s.constant
	if x == nil || x.Len() <= hostLimit && (!s.weight || !s.reached) {
		return
	}
	switch {
	case s.filter && x.Rank() > 2:
		x = storedLast(x, 1)
	case s.factor && x.Rank() == 2:
		x = storedLast(x, 0)
	}
	if s.weight && s.reached {
		s.param = autograd.NewParam(x)
	} else {
		s.param = autograd.NewBuffer(x)
	}
	s.constant = nil
	b.keep(s.name, s.param)
}

// storedLast returns a copy of x with an axis innermost in memory.
func storedLast(x *tensor.Tensor, axis int) *tensor.Tensor {
	axes := upTo(x.Rank())
	stored := x.Permute(append(slices.Delete(slices.Clone(axes), axis, axis+1), axis)...)
	y := tensor.Zeros(x.DType(), stored.Shape()...)
	kernel.Check(ops.Run(context.Background(), tensor.Host(), func(c *ops.Context) error {
		ops.Copy(c, y, stored)
		return nil
	}))
	return y.Permute(slices.Insert(axes[:x.Rank()-1], axis, -1)...)
}

// keep adds to the state. Graphs inside others may use the same names.
func (b *builder) keep(name string, part any) {
	name = cmp.Or(strings.Trim(name, "."), "weight")
	for b.State[name] != nil {
		name += "_" + strconv.Itoa(len(b.State))
	}
	b.State[name] = part
}

// batchNorm returns a layer for a BatchNormalization node whose state is in the file, or else nil.
// The layer has its own copies, since exporters merge tensors that happen to be equal.
func (sc *scope) batchNorm(from *proto.Node, n *node) *nn.BatchNorm {
	if n.op != "BatchNormalization" || len(from.Inputs) != 5 || slices.ContainsFunc(from.Outputs[1:], sc.isRead) {
		return nil
	}
	var state []*tensor.Tensor
	for _, name := range from.Inputs[1:] {
		t := sc.initializer(name)
		if t == nil || !t.Type.DType().IsFloat() || len(t.Shape) != 1 || t.Shape[0] == 0 {
			return nil
		}
		state = append(state, sc.load(t))
	}
	layer := nn.NewBatchNorm(state[0].Len(), nn.WithEps(n.epsilon()), nn.WithMomentum(1-n.float("momentum", 0.9)))
	layer.Weight, layer.Bias = autograd.NewParam(state[0]), autograd.NewParam(state[1])
	layer.RunningMean, layer.RunningVar = autograd.NewBuffer(state[2]), autograd.NewBuffer(state[3])
	if n.usesBatch(sc.opset, len(from.Outputs)) {
		layer.Mode = nn.AlwaysTrain
	}
	sc.keep(strings.TrimSuffix(from.Inputs[1], ".weight"), layer)
	return layer
}
