package autograd

import (
	"slices"

	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// MaxPool returns the largest element of each window of x [N, C, spatial…].
func (t *Tape) MaxPool(x *tensor.Tensor, cfg ops.PoolConfig) *tensor.Tensor {
	if !t.tracks(x) {
		return t.record(call("MaxPool", cfg), ops.MaxPool(t.ops, x, cfg), constant(x))
	}
	y, winners := t.maxPool(x, cfg)
	winners.Release()
	return y
}

// MaxPoolIndices is MaxPool, and also returns the int64 place of each maximum within
// its channel, counted in row-major order.
func (t *Tape) MaxPoolIndices(x *tensor.Tensor, cfg ops.PoolConfig) (y, indices *tensor.Tensor) {
	o := t.exec.Begin("MaxPoolIndices", x)
	y, winners := t.maxPool(x, cfg)
	indices = t.whole("MaxPoolIndices", list(x), t.winningPlaces(winners, kernel.Shape(x), cfg), cfg)
	return o.End(y, indices), indices
}

// MaxUnpool returns zeros of the given spatial size, with each element of x at the
// place that MaxPoolIndices gave for it. A place that is named twice gets their mean.
func (t *Tape) MaxUnpool(x, indices *tensor.Tensor, size ...int) *tensor.Tensor {
	return t.derive("MaxUnpool", x, func() *tensor.Tensor {
		exec.Float("the input", x)
		exec.Expect("the tensor of indices", indices, tensor.Int64, kernel.Shape(x)...)
		if len(size) == 0 || x.Rank() != 2+len(size) || slices.Min(size) < 0 {
			kernel.Failf("the size %v does not have one value for each spatial axis of [batch, channels, spatial…]", size)
		}
		zeros := t.Flatten(t.Zeros(kernel.Wide(x.DType()), slices.Concat(x.Shape()[:2], size)...), 2)
		places, values := t.Flatten(indices, 2), t.Flatten(t.precise(x), 2)
		counts := t.Gather(t.ScatterAdd(zeros, 2, places, t.Ones(values.DType(), values.Shape()...)), 2, places)
		y := t.ScatterAdd(zeros, 2, places, t.Div(values, counts))
		return t.as(t.Reshape(y, slices.Concat(x.Shape()[:2], size)...), x.DType())
	}, indices)
}

func (t *Tape) maxPool(x *tensor.Tensor, cfg ops.PoolConfig) (y, winners *tensor.Tensor) {
	y, winners = ops.MaxPoolWinners(t.ops, x, cfg)
	own(&cfg.Size, &cfg.Stride, &cfg.Padding, &cfg.Dilation, &cfg.Output)
	shape := kernel.Shape(x)
	pick := func(v, winners *tensor.Tensor) *tensor.Tensor {
		places := t.winningPlaces(winners, shape, cfg)
		return t.Reshape(t.Gather(t.Flatten(v, 2), 2, t.Flatten(places, 2)), winners.Shape()...)
	}
	return t.linear(call("MaxPool", cfg), y, x, winners, pick, func(dy, winners *tensor.Tensor) *tensor.Tensor {
		return ops.MaxPoolBackward(t.ops, dy, winners, shape, cfg)
	}), winners
}

// winningPlaces turns the kernel's record of the maxima, which may count within each
// window, into places within a channel of an input of the given shape.
func (t *Tape) winningPlaces(winners *tensor.Tensor, shape []int, cfg ops.PoolConfig) *tensor.Tensor {
	if winners.DType() == tensor.Int64 {
		return winners
	}
	setting := func(values []int, axis, otherwise int) int {
		if len(values) == 0 {
			return otherwise
		}
		return values[axis%len(values)]
	}
	offsets, starts := []int{0}, t.Zeros(tensor.Int64) // within a window, and of each
	for axis, length := range shape[2:] {
		windows, step := winners.Dim(2+axis), layout.Len(shape[3+axis:])
		size := setting(cfg.Size, axis, length/windows)
		var longer []int
		for _, offset := range offsets {
			for i := range size {
				longer = append(longer, offset+i*setting(cfg.Dilation, axis, 1)*step)
			}
		}
		along := t.Affine(t.Arange(tensor.Int64, 0, float64(windows), 1), float64(setting(cfg.Stride, axis, size)*step), float64(-setting(cfg.Padding, axis, 0)*step))
		offsets, starts = longer, t.Add(t.Unsqueeze(starts, -1), along)
	}
	return t.Add(starts, t.Embedding(t.Input(tensor.FromSlice(offsets)), t.Cast(winners, tensor.Int64)))
}

// AvgPool returns the mean of each window of x [N, C, spatial…].
func (t *Tape) AvgPool(x *tensor.Tensor, cfg ops.PoolConfig) *tensor.Tensor {
	own(&cfg.Size, &cfg.Stride, &cfg.Padding, &cfg.Dilation, &cfg.Output)
	pool := func(v, _ *tensor.Tensor) *tensor.Tensor { return ops.AvgPool(t.ops, v, cfg) }
	y := pool(x, nil)
	shape := kernel.Shape(x)
	return t.linear(call("AvgPool", cfg), y, x, nil, pool, func(dy, _ *tensor.Tensor) *tensor.Tensor {
		return ops.AvgPoolBackward(t.ops, dy, shape, cfg)
	})
}
