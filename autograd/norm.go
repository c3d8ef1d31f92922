package autograd

import (
	"math"

	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// LayerNorm returns weight·(x − mean)/√(variance + eps) + bias, with the
// statistics taken over x's axes from the given one to the last. The weight and
// the bias have those axes' shape, or are nil.
func (t *Tape) LayerNorm(x *tensor.Tensor, from int, weight, bias *tensor.Tensor, eps float64) *tensor.Tensor {
	return t.lastAxesNorm("LayerNorm", x, from, weight, bias, rowNorm{eps: eps})
}

// RMSNorm returns weight·x/√(mean(x²) + eps), over axes as for LayerNorm.
func (t *Tape) RMSNorm(x *tensor.Tensor, from int, weight *tensor.Tensor, eps float64) *tensor.Tensor {
	return t.lastAxesNorm("RMSNorm", x, from, weight, nil, rowNorm{eps: eps, rms: true})
}

// GroupNorm is LayerNorm over each group of channels in each sample of
// x [N, C, …], with a weight and a bias of one value for each channel, or nil.
func (t *Tape) GroupNorm(x *tensor.Tensor, groups int, weight, bias *tensor.Tensor, eps float64) *tensor.Tensor {
	return t.normalization("GroupNorm", x, eps, func(dtype tensor.DType) *tensor.Tensor {
		if x.Rank() < 2 || groups < 1 || x.Dim(1)%groups != 0 {
			kernel.Failf("the input is not [batch, channels, …] with channels that split into %d groups", groups)
		}
		return t.groupNorm("GroupNorm", x, weight, bias, rowNorm{groups: groups, eps: eps, dtype: dtype})
	})
}

// InstanceNorm is GroupNorm with a group for each channel, for x [N, C, spatial…].
func (t *Tape) InstanceNorm(x, weight, bias *tensor.Tensor, eps float64) *tensor.Tensor {
	return t.normalization("InstanceNorm", x, eps, func(dtype tensor.DType) *tensor.Tensor {
		if x.Rank() < 3 || layout.Len(kernel.Shape(x)[2:]) == 1 {
			kernel.Failf("the input is not [batch, channels, spatial…] with more than one value for each channel")
		}
		return t.groupNorm("InstanceNorm", x, weight, bias, rowNorm{groups: max(x.Dim(1), 1), eps: eps, dtype: dtype})
	})
}

// normalization is statistic for an f that takes x in its own type, and is told the result's.
func (t *Tape) normalization(name string, x *tensor.Tensor, eps float64, f func(tensor.DType) *tensor.Tensor) *tensor.Tensor {
	return t.derive(name, x, func() *tensor.Tensor {
		exec.Float("the input", x)
		if !(eps >= 0) || math.IsInf(eps, 0) {
			kernel.Failf("eps is %g, want a finite number that is not negative", eps)
		}
		dtype := x.DType()
		if t.precision != 0 {
			dtype = kernel.Wide(dtype)
		}
		return t.as(f(dtype), dtype)
	})
}

func (t *Tape) lastAxesNorm(name string, x *tensor.Tensor, from int, weight, bias *tensor.Tensor, r rowNorm) *tensor.Tensor {
	return t.normalization(name, x, r.eps, func(dtype tensor.DType) *tensor.Tensor {
		from := exec.Axis(x, from)
		shape := x.Shape()[from:]
		rows, size := layout.Len(kernel.Shape(x)[:from]), layout.Len(shape)
		r.order, r.groups = layout.RowMajor, 1
		var y *tensor.Tensor
		switch composed := t.composes(x) || size == 1; {
		case composed && r.rms:
			y = t.overRMS(t.precise(x), from, r.eps)
		case composed:
			y = t.standardize(t.precise(x), from, r.eps)
		case size > kernel.MaxRow:
			r.shape, r.dtype = []int{rows, 1, size}, kernel.Wide(dtype)
			y = t.rowNorm(name, r, x, nil, nil, nil)
		default:
			r.shape, r.dtype = []int{rows, size}, dtype
			if y = t.rowNorm(name, r, x, weight, bias, shape); r.rms {
				return t.laidOutLike(y, x)
			}
			return y
		}
		if r.rms {
			y = t.laidOutLike(y, x)
		}
		return t.rescale(y, shape, x.Rank()-1, weight, bias)
	})
}

func (t *Tape) groupNorm(name string, x, weight, bias *tensor.Tensor, r rowNorm) *tensor.Tensor {
	shape := x.Shape()
	places, size := layout.Len(shape[2:]), layout.Len(shape[1:])/r.groups
	if t.composes(x) || places == 1 {
		grouped := t.Reshape(t.precise(x), shape[0], r.groups, size)
		return t.byChannel(t.Reshape(t.standardize(grouped, 2, r.eps), shape...), x, weight, bias)
	}
	r.shape, r.order = []int{shape[0], shape[1], places}, imageOrder(x)
	return t.laidOutLike(t.rowNorm(name, r, x, weight, bias, shape[1:2]), x)
}

// imageOrder returns the nearer to x's layout of row-major and channels-last.
func imageOrder(x *tensor.Tensor) layout.Order {
	if kernel.Order(x)[x.Rank()-1] == 1 {
		return layout.ChannelsLast(x.Rank())
	}
	return layout.RowMajor
}

// overRMS divides x by its root mean square over its axes from one on.
func (t *Tape) overRMS(x *tensor.Tensor, from int, eps float64) *tensor.Tensor {
	var axes []int
	for axis := from; axis < x.Rank(); axis++ {
		axes = append(axes, axis)
	}
	return t.normalized(x, func(v *tensor.Tensor) *tensor.Tensor { return t.kept(t.Mean(v, axes...), x, axes) }, eps, false)
}

// byChannel rescales each channel of y, and returns it laid out like x.
func (t *Tape) byChannel(y, x, weight, bias *tensor.Tensor) *tensor.Tensor {
	return t.rescale(t.laidOutLike(y, x), kernel.Shape(x)[1:2], 1, weight, bias)
}

// rescale returns weight·y + bias. Each is nil, or has the given shape, which
// ends at y's axis last.
func (t *Tape) rescale(y *tensor.Tensor, shape []int, last int, weight, bias *tensor.Tensor) *tensor.Tensor {
	fit := func(name string, p *tensor.Tensor) *tensor.Tensor {
		exec.Expect(name, p, p.DType(), shape...)
		return t.along(t.as(p, y.DType()), last, y.Rank())
	}
	switch {
	case weight != nil && bias != nil:
		return t.MulAdd(y, fit("the weight", weight), fit("the bias", bias))
	case weight != nil:
		return t.Mul(y, fit("the weight", weight))
	case bias != nil:
		return t.Add(y, fit("the bias", bias))
	}
	return y
}

// standardize gives x mean 0 and variance 1 over its axes from one on. To
// BatchNorm's kernels, that is one sample with a channel for each of the rest.
func (t *Tape) standardize(x *tensor.Tensor, from int, eps float64) *tensor.Tensor {
	shape := x.Shape()
	channels, size := layout.Len(shape[:from]), layout.Len(shape[from:])
	if channels == 0 || size < 2 {
		return t.Scale(x, 0)
	}
	rows := func(x *tensor.Tensor) *tensor.Tensor {
		return ops.Reshape(t.ops, ops.Contiguous(t.ops, x), 1, channels, size)
	}
	cfg := ops.BatchNormConfig{Training: true, Eps: eps}
	if t.tracks(x) {
		cfg.Cache = new(ops.BNCache)
	}
	in := rows(x)
	y := ops.Reshape(t.ops, ops.BatchNorm(t.ops, in, cfg), shape...)
	if n := t.node(call("Standardize", from, eps), y, x); n != nil {
		in, n.free = n.save(in), cfg.Cache.Release
		n.pull = func(s *step) {
			if !t.recording {
				s.send(0, ops.Reshape(t.ops, ops.BatchNormBackward(t.ops, in, rows(s.dy), cfg).X, shape...))
				return
			}
			s.through(func(x []*tensor.Tensor) []*tensor.Tensor {
				return list(t.Reshape(t.normalized(t.Reshape(x[0], channels, size), t.rowMeans, eps, true), shape...))
			}, in.Reshape(shape...))
		}
	}
	return y
}

// normalized divides x by its root mean square, after taking out its mean if asked to.
func (t *Tape) normalized(x *tensor.Tensor, mean func(*tensor.Tensor) *tensor.Tensor, eps float64, centre bool) *tensor.Tensor {
	if centre {
		x = t.Sub(x, mean(x))
	}
	return t.Mul(x, t.Rsqrt(t.Shift(mean(t.Square(x)), eps)))
}

func (t *Tape) rowMeans(x *tensor.Tensor) *tensor.Tensor { return t.Unsqueeze(t.Mean(x, -1), -1) }
