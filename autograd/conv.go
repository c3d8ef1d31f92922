package autograd

import (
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
	n := t.node(call(name, cfg), y, x, weight, bias)
	if n == nil {
		return y
	}
	xShape, weightShape := kernel.Shape(x), kernel.Shape(weight)
	var savedX, savedWeight *tensor.Tensor
	if n.inputs[0] != nil {
		savedWeight = n.save(weight)
	}
	if n.inputs[1] != nil {
		savedX = n.save(x)
	}
	cfg.OutputPadding = nil // the shapes imply it
	own(&cfg.Stride, &cfg.Padding, &cfg.Dilation)
	n.pull = func(s *step) {
		// A transposed convolution is the input gradient of a plain one, so its
		// adjoints are that one's with x and dy exchanged.
		dy := t.convOperand(s.dy)
		switch {
		case !s.wants(1):
		case transposed:
			s.send(1, ops.ConvBackwardWeight(t.ops, savedX, dy, weightShape, cfg))
		default:
			s.send(1, ops.ConvBackwardWeight(t.ops, dy, savedX, weightShape, cfg))
		}
		if s.wants(2) {
			o := t.exec.Begin("ConvBackwardBias", dy)
			s.send(2, o.End(o.Reduce(kernel.Sum, dy, kernel.Wide(dy.DType()), exec.All&^(1<<1), 1).Reshape(-1)))
		}
		switch {
		case !s.wants(0):
		case transposed:
			s.send(0, ops.Conv(t.ops, dy, savedWeight, nil, cfg))
		default:
			s.send(0, ops.ConvBackwardInput(t.ops, dy, savedWeight, xShape, cfg))
		}
	}
	return y
}

// MaxPool returns the largest element of each window of x [N, C, spatial…].
func (t *Tape) MaxPool(x *tensor.Tensor, cfg ops.PoolConfig) *tensor.Tensor {
	if !t.tracks(x) {
		return t.record(call("MaxPool", cfg), ops.MaxPool(t.ops, x, cfg), constant(x))
	}
	y, winners := ops.MaxPoolWinners(t.ops, x, cfg)
	defer winners.Release()
	own(&cfg.Size, &cfg.Stride, &cfg.Padding, &cfg.Dilation, &cfg.Output)
	shape := kernel.Shape(x)
	return t.record(call("MaxPool", cfg), y, grad1(x, func(t *Tape, dy, winners *tensor.Tensor) *tensor.Tensor {
		return ops.MaxPoolBackward(t.ops, dy, winners, shape, cfg)
	}, winners))
}

// AvgPool returns the mean of each window of x [N, C, spatial…].
func (t *Tape) AvgPool(x *tensor.Tensor, cfg ops.PoolConfig) *tensor.Tensor {
	y := ops.AvgPool(t.ops, x, cfg)
	own(&cfg.Size, &cfg.Stride, &cfg.Padding, &cfg.Dilation, &cfg.Output)
	shape := kernel.Shape(x)
	return t.record(call("AvgPool", cfg), y, grad(x, func(t *Tape, dy *tensor.Tensor) *tensor.Tensor {
		return ops.AvgPoolBackward(t.ops, dy, shape, cfg)
	}))
}
