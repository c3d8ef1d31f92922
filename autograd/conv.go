package autograd

import (
	"cmp"
	"slices"

	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// Conv returns the convolution of x [N, C, spatial…] with weight
// [O, C/groups, kernel…], plus bias [O], which may be nil.
func (t *Tape) Conv(x, weight, bias *tensor.Tensor, cfg ops.ConvConfig) *tensor.Tensor {
	return t.conv(x, weight, bias, cfg, false)
}

// ConvTranspose returns the transposed convolution of x [N, C, spatial…] with
// weight [C, O/groups, kernel…], plus bias [O], which may be nil.
func (t *Tape) ConvTranspose(x, weight, bias *tensor.Tensor, cfg ops.ConvConfig) *tensor.Tensor {
	return t.conv(x, weight, bias, cfg, true)
}

// own copies the lists of settings that an adjoint keeps, which their caller may
// change before it runs.
func own(lists ...*[]int) {
	all := make([]int, 0, 3*len(lists))
	for _, list := range lists {
		start := len(all)
		all = append(all, *list...)
		*list = slices.Clip(all[start:])
	}
}

// convOperand returns x as the convolution kernels take it.
func (t *Tape) convOperand(x *tensor.Tensor) *tensor.Tensor {
	if x == nil {
		return nil
	}
	return t.arranged(x, t.narrow(x), layout.ChannelsLast(x.Rank()))
}

// lengthen turns each whole stride of a valid output padding into a zero at the end
// of x, and returns the rest. The adjoints are then those of a plain convolution.
func (t *Tape) lengthen(x *tensor.Tensor, cfg ops.ConvConfig) (_ *tensor.Tensor, rest []int) {
	if x == nil || len(cfg.OutputPadding) == 0 || len(cfg.Dilation) == 0 {
		return x, cfg.OutputPadding
	}
	axes := x.Rank() - 2
	for _, list := range [][]int{cfg.OutputPadding, cfg.Stride, cfg.Dilation} {
		if len(list) > 1 && len(list) != axes {
			return x, cfg.OutputPadding
		}
	}
	var widths []int
	for i := range axes {
		extra, stride, whole := cfg.OutputPadding[i%len(cfg.OutputPadding)], 1, 0
		if len(cfg.Stride) > 0 {
			stride = cfg.Stride[i%len(cfg.Stride)]
		}
		if 0 < stride && stride <= extra && extra < cfg.Dilation[i%len(cfg.Dilation)] && x.Dim(2+i) > 0 {
			whole, extra = extra/stride, extra%stride
		}
		widths, rest = append([]int{0, whole}, widths...), append(rest, extra)
	}
	if slices.ContainsFunc(widths, func(n int) bool { return n > 0 }) {
		x = t.Pad(x, 0, widths...)
	}
	return x, rest
}

func (t *Tape) conv(x, weight, bias *tensor.Tensor, cfg ops.ConvConfig, transposed bool) *tensor.Tensor {
	if act := cfg.Activation; act != (ops.Rectifier{}) && t.tracks(x, weight, bias) {
		cfg.Activation = ops.Rectifier{}
		return t.Rectify(t.conv(x, weight, bias, cfg, transposed), act)
	}
	name, forward := "Conv", ops.Conv
	if transposed {
		name, forward = "ConvTranspose", ops.ConvTranspose
	}
	x, weight, bias = t.convOperand(x), t.convOperand(weight), t.narrowed(bias)
	if transposed && t.tracks(x, weight) {
		x, cfg.OutputPadding = t.lengthen(x, cfg)
	}
	y := forward(t.ops, x, weight, bias, cfg)
	op := call(name, cfg)
	if !t.tracks(x, weight, bias) {
		t.node(op, y, x, weight, bias)
		return y
	}
	cfg.OutputPadding = nil // the shapes imply it
	own(&cfg.Stride, &cfg.Padding, &cfg.Dilation)
	all, result := [...]*tensor.Tensor{x, weight, y}, convOutput
	if transposed { // it is the input gradient of a plain convolution
		all, result = [...]*tensor.Tensor{y, weight, x}, convInput
	}
	c := &convolution{cfg, [...][]int{kernel.Shape(all[0]), kernel.Shape(all[1]), kernel.Shape(all[2])}}
	c.record(t, op, result, all, bias)
	return y
}

// A convolution relates three tensors. Each can be computed from the other two, in
// which it is linear, and the adjoint of any such computation is another of them.
type convolution struct {
	cfg    ops.ConvConfig
	shapes [3][]int
}

const (
	convInput = iota
	convWeight
	convOutput
)

// solve returns one of the three tensors, given the others.
func (c *convolution) solve(t *Tape, result int, all [3]*tensor.Tensor) *tensor.Tensor {
	switch x, weight, y := all[convInput], all[convWeight], all[convOutput]; result {
	case convInput:
		all[result] = ops.ConvBackwardInput(t.ops, y, weight, c.shapes[result], c.cfg)
	case convWeight:
		all[result] = ops.ConvBackwardWeight(t.ops, y, x, c.shapes[result], c.cfg)
	default:
		all[result] = ops.Conv(t.ops, x, weight, nil, c.cfg)
	}
	if t.recording {
		c.record(t, call("ConvBackward"), result, all, nil)
	}
	return all[result]
}

// record notes that op made one of the three from the others, and added a bias.
func (c *convolution) record(t *Tape, op operation, result int, all [3]*tensor.Tensor, bias *tensor.Tensor) {
	roles := [...][2]int{convInput: {convOutput, convWeight}, convWeight: {convInput, convOutput}, convOutput: {convInput, convWeight}}[result]
	n := t.node(op, all[result], all[roles[0]], all[roles[1]], bias)
	if n == nil {
		return
	}
	var saved [3]*tensor.Tensor
	for i, other := range [...]int{roles[1], roles[0]} {
		if n.inputs[i] != nil {
			saved[other] = n.save(all[other])
		}
	}
	n.pull = func(s *step) {
		given := saved
		given[result] = t.convOperand(t.as(s.dy, cmp.Or(saved[roles[0]], saved[roles[1]], s.dy).DType()))
		if s.wants(1) {
			s.send(1, c.solve(t, roles[1], given))
		}
		if s.wants(2) {
			s.send(2, t.channelSums(given[result]))
		}
		if s.wants(0) {
			s.send(0, c.solve(t, roles[0], given))
		}
	}
}

// channelSums returns the sum of each channel of dy, in the type of statistics.
func (t *Tape) channelSums(dy *tensor.Tensor) *tensor.Tensor {
	o, shape := t.exec.Begin("ConvBackwardBias", dy), kernel.Shape(dy)
	sums := o.Fresh(o.Reduce(kernel.Sum, dy, kernel.Wide(dy.DType()), exec.All&^(1<<1), 1).Reshape(-1))
	return t.record(call("ConvBackwardBias"), sums, grad(dy, func(t *Tape, g *tensor.Tensor) *tensor.Tensor {
		return t.Expand(t.along(g, 1, len(shape)), shape...)
	}))
}
