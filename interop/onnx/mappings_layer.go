package onnx

import (
	"math"
	"slices"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

func layers() map[string]mapping {
	return map[string]mapping{
		"Linear": linear, "Conv": conv, "ConvTranspose": conv, "MaxPool": pool, "AvgPool": pool, "BatchNorm": batchNorm,
		"Standardize": func(s *site) string {
			axis := s.axis(s.int(0))
			ones := s.op("Expand", s.number(1), s.ints(s.Output.Shape()[axis:]...))
			return s.with("LayerNormalization", attrs{"axis": axis, "epsilon": s.float(1)}, s.centre(s.in(0), upTo(s.Output.Rank())[axis:]), ones)
		},
		"Dropout": dropout, "MaxPoolIndices": poolIndices,
	}
}

// centre takes the mean off x. An engine may find a variance as E[x²] − E[x]², which
// cancels unless the mean is small, and its own mean may be rounded.
func (s *site) centre(x string, axes []int) string {
	return s.op("Sub", x, s.op("ReduceMean", x, s.ints(axes...)))
}

// dropout is one that is active in evaluation. It is spelt out, since
// onnxruntime removes the operator of that name whatever its training_mode.
func dropout(s *site) string {
	p := s.float(0)
	if p == 1 {
		return s.full(0)
	}
	dropped := s.op("Less", s.op("RandomUniformLike", s.in(0)), s.number(p))
	return s.op("Where", dropped, s.number(0), s.affine(s.in(0), 1/(1-p), 0))
}

func linear(s *site) string {
	inputs := s.all()
	if s.Output.Rank() == 2 {
		return s.with("Gemm", attrs{"transB": 1}, inputs...)
	}
	y := s.op("MatMul", inputs[0], s.op("Transpose", inputs[1]))
	if len(inputs) > 2 {
		y = s.op("Add", y, inputs[2])
	}
	return y
}

// spatial returns a setting for each spatial axis.
func (s *site) spatial(values []int, otherwise ...int) []int {
	if len(values) == 0 {
		values = otherwise
	}
	return slices.Repeat(values, (s.Output.Rank()-2)/len(values))
}

func conv(s *site) string {
	cfg := s.Args[0].(ops.ConvConfig)
	a := attrs{
		"kernel_shape": s.Inputs[1].Shape()[2:], "group": max(cfg.Groups, 1), "strides": s.spatial(cfg.Stride, 1),
		"dilations": s.spatial(cfg.Dilation, 1), "pads": slices.Repeat(s.spatial(cfg.Padding, 0), 2),
	}
	if s.Op == "ConvTranspose" {
		a["output_padding"] = s.spatial(cfg.OutputPadding, 0)
	}
	return s.rectify(s.with(s.Op, a, s.all()...), cfg.Activation)
}

// pool writes Ceil as padding at the far end, since engines read ceil_mode in
// different ways.
func pool(s *site) string {
	cfg := s.Args[0].(ops.PoolConfig)
	x, in, out := s.in(0), s.Inputs[0].Shape()[2:], s.Output.Shape()[2:]
	if len(cfg.Output) > 0 {
		return s.adaptivePool(x, in, out)
	}
	size, dilation, before := s.spatial(cfg.Size), s.spatial(cfg.Dilation, 1), s.spatial(cfg.Padding, 0)
	stride, after := s.spatial(cfg.Stride, size...), slices.Clone(before)
	if cfg.Ceil && s.tr.dynamic {
		return s.ceilingPool(x, attrs{"kernel_shape": size, "strides": stride, "pads": slices.Concat(before, after), "ceil_mode": 1}, dilation)
	}
	wide := false // onnxruntime wants less padding than the window has taps
	for i := range in {
		after[i] = max(after[i], (out[i]-1)*stride[i]+(size[i]-1)*dilation[i]+1-in[i]-before[i])
		wide = wide || after[i] >= size[i]
	}
	padded := func(before, after []int, value float64) string {
		return s.pad(x, append([]int{0, 0}, before...), append([]int{0, 0}, after...), value)
	}
	op, a := "AveragePool", attrs{"kernel_shape": size, "strides": stride}
	switch {
	case s.Op == "MaxPool":
		if op, a["dilations"] = "MaxPool", dilation; wide {
			x = padded(before, after, math.Inf(-1))
			clear(before)
			clear(after)
		}
	case cfg.ExcludePadding || slices.Max(before) == 0:
	case slices.Equal(before, after):
		a["count_include_pad"] = 1
	default:
		// The padding counts and the overhang does not. A Pad with zeros would be
		// merged into the pool by onnxruntime, which then counts both.
		x = s.op("Max", padded(before, before, 0), s.number(math.Inf(-1)))
		for i := range after {
			before[i], after[i] = 0, after[i]-before[i]
		}
	}
	a["pads"] = slices.Concat(before, after)
	return s.with(op, a, x)
}

// poolIndices counts within a channel, where ONNX counts through the whole batch.
func poolIndices(s *site) string {
	cfg := s.Args[1].(ops.PoolConfig)
	if len(cfg.Output) > 0 {
		unsupported("%s is adaptive", s.origin)
	}
	size, x := s.spatial(cfg.Size), s.raw(0)
	s.with("MaxPool", attrs{
		"kernel_shape": size, "strides": s.spatial(cfg.Stride, size...), "dilations": s.spatial(cfg.Dilation, 1),
		"pads": slices.Repeat(s.spatial(cfg.Padding, 0), 2), "ceil_mode": int(kernel.Choose[int64](cfg.Ceil, 1, 0)),
	}, x)
	places := s.further("places")
	return s.op("Mod", places, s.op("ReduceProd", s.with("Shape", attrs{"start": 2}, x)))
}

// ceilingPool is for sizes that vary, where the overhang does too.
func (s *site) ceilingPool(x string, a attrs, dilation []int) string {
	if s.Op == "MaxPool" {
		a["dilations"] = dilation
		return s.with("MaxPool", a, x)
	}
	if cfg := s.Args[0].(ops.PoolConfig); !cfg.ExcludePadding && slices.Max(s.spatial(cfg.Padding, 0)) > 0 {
		// The padding counts and the overhang does not; see pool.
		widths := append([]int{0, 0}, s.spatial(cfg.Padding, 0)...)
		ones := s.op("Expand", s.number(1), s.op("Shape", x))
		counted := s.with("AveragePool", attrs{"kernel_shape": a["kernel_shape"], "strides": a["strides"], "ceil_mode": 1},
			s.op("Max", s.pad(ones, widths, widths, 0), s.number(math.Inf(-1))))
		y := s.with("AveragePool", a, x)
		for axis := 2; axis < s.Output.Rank(); axis++ { // less a window that starts in the padding
			counted = s.op("Slice", counted, s.ints(0), s.sizeOf(y, axis), s.ints(axis))
		}
		return s.op("Mul", y, counted)
	}
	return s.with("AveragePool", a, x)
}

func (s *site) adaptivePool(x string, in, out []int) string {
	op, reduction := "AveragePool", "ReduceMean"
	if s.Op == "MaxPool" {
		op, reduction = "MaxPool", "ReduceMax"
	}
	if slices.Max(out) == 1 {
		return s.op("Global"+op, x)
	}
	// Uneven windows are taken one by one, an axis at a time, and the rest at once.
	size := make([]int, len(in))
	for i := range in {
		if size[i] = in[i] / out[i]; in[i]%out[i] == 0 && !s.tr.dynamic {
			continue
		}
		windows, length := make([]string, out[i]), s.sizeOf(x, 2+i)
		edge := func(j, up int) string {
			return s.op("Div", s.op("Add", s.op("Mul", length, s.ints(j)), s.ints(up)), s.ints(out[i]))
		}
		for j := range windows {
			window := s.op("Slice", x, edge(j, 0), edge(j+1, out[i]-1), s.ints(2+i))
			windows[j] = s.op(reduction, window, s.ints(2+i))
		}
		x, size[i] = s.with("Concat", attrs{"axis": 2 + i}, windows...), 1
	}
	if slices.Max(size) == 1 {
		return x
	}
	return s.with(op, attrs{"kernel_shape": size, "strides": size}, x)
}

func batchNorm(s *site) string {
	cfg := s.Args[0].(ops.BatchNormConfig)
	if s.work.Size() == 2 {
		s.work, s.result = tensor.Float32, tensor.Float32
	}
	var y string
	if running := !cfg.Training && cfg.RunningMean != nil; running && !cfg.PerActivation {
		x := s.in(0)
		orAll := func(p *tensor.Tensor, v float64) string {
			if p == nil {
				return s.op("Expand", s.number(v), s.ints(s.Output.Dim(1)))
			}
			return s.of(p)
		}
		y = s.with("BatchNormalization", attrs{"epsilon": cfg.Eps}, x, orAll(cfg.Weight, 1), orAll(cfg.Bias, 0), s.of(cfg.RunningMean), s.of(cfg.RunningVar))
	} else {
		y = s.normalize(cfg, running)
	}
	if cfg.Residual != nil {
		y = s.op("Add", y, s.of(cfg.Residual))
	}
	return s.rectify(y, cfg.Activation)
}

// normalize spells out the kinds of BatchNorm that have no operator.
func (s *site) normalize(cfg ops.BatchNormConfig, running bool) string {
	shape, axes := s.Output.Shape()[1:], []int{0}
	for axis := 2; axis <= len(shape) && !cfg.PerActivation; axis++ {
		shape[axis-1], axes = 1, append(axes, axis)
	}
	spread := func(p *tensor.Tensor) string { return s.reshape(s.of(p), shape...) }
	var y, variance string
	if x := s.in(0); running {
		y, variance = s.op("Sub", x, spread(cfg.RunningMean)), spread(cfg.RunningVar)
	} else {
		y = s.centre(s.centre(x, axes), axes)
		variance = s.op("ReduceMean", s.op("Mul", y, y), s.ints(axes...))
	}
	y = s.op("Div", y, s.op("Sqrt", s.affine(variance, 1, cfg.Eps)))
	if cfg.Weight != nil {
		y = s.op("Mul", y, spread(cfg.Weight))
	}
	if cfg.Bias != nil {
		y = s.op("Add", y, spread(cfg.Bias))
	}
	return y
}
