package interp

import (
	"math"
	"slices"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

var windows = map[string]operator{
	"Conv": conv, "ConvTranspose": convTranspose, "Col2Im": col2Im,
	"MaxPool": maxPool, "AveragePool": averagePool, "MaxUnpool": maxUnpool,
	"GlobalAveragePool": global((*tape).Mean), "GlobalMaxPool": global((*tape).Max),
	"LpPool": func(c *call) *tensor.Tensor {
		w, p := c.pooling(), float64(c.int("p", 2))
		return c.PowScalar(c.windowSums(c.padded(c.PowScalar(c.Abs(c.in(0)), p), 0, w.before, w.reach), w), 1/p)
	},
}

// A window has a setting for each spatial axis.
type window struct {
	size, stride, dilation []int
	before, after          []int // the padding
	reach                  []int // after, and any overhang of a pool's last window
}

func (w window) span(i int) int { return (w.size[i]-1)*w.dilation[i] + 1 }

// share divides an axis's padding between its ends.
func (w window) share(i, total int, oddAfter bool) {
	if w.before[i], w.after[i] = total>>1, total-total>>1; !oddAfter {
		w.before[i], w.after[i] = w.after[i], w.before[i]
	}
}

// window reads the attributes but for auto_pad.
func (c *call) window(size []int) window {
	n := len(size)
	pads := c.ints("pads", 2*n, 0)
	w := window{size: size, stride: c.ints("strides", n, 1), dilation: c.ints("dilations", n, 1), before: pads[:n], after: pads[n:]}
	if n == 0 || slices.Min(slices.Concat(w.size, w.stride, w.dilation)) < 1 {
		kernel.Failf("the window %v, strides %v and dilations %v must be positive", w.size, w.stride, w.dilation)
	}
	return w
}

// same reports whether auto_pad asks to keep the size, and whether an odd one goes after.
func (c *call) same() (same, upper bool) {
	mode := c.text("auto_pad", "")
	same = choice(c, "auto_pad", "", map[string]bool{"": false, "NOTSET": false, "VALID": false, "SAME_UPPER": true, "SAME_LOWER": true})
	return same, mode == "SAME_UPPER"
}

// sliding returns a window that slides over the first input.
func (c *call) sliding(size []int) window {
	w := c.window(size)
	if same, upper := c.same(); same {
		for i, stride := range w.stride {
			in := c.peek(0).Dim(2 + i)
			w.share(i, max((in-1)/stride*stride+w.span(i)-in, 0), upper)
		}
	}
	return w
}

func conv(c *call) *tensor.Tensor { return c.convolve(c.in(0), c.in(1), c.optional(2)) }

func (c *call) convolve(x, weight, bias *tensor.Tensor) *tensor.Tensor {
	w := c.sliding(weight.Shape()[2:])
	if !slices.Equal(w.before, w.after) {
		x, w.before = c.padded(x, 0, w.before, w.after), nil
	}
	return c.Conv(x, weight, bias, ops.ConvConfig{Stride: w.stride, Padding: w.before, Dilation: w.dilation, Groups: c.int("group", 1)})
}

func negated(list []int) []int { return mapped(list, func(v int) int { return -v }) }

func convTranspose(c *call) *tensor.Tensor {
	x, weight := c.in(0), c.in(1)
	w := c.window(weight.Shape()[2:])
	extra, wanted := c.ints("output_padding", len(w.size), 0), c.attrs["output_shape"].Ints
	same, upper := c.same()
	plain := true
	for i, stride := range w.stride {
		whole := (x.Dim(2+i)-1)*stride + w.span(i) + extra[i]
		if len(wanted) > 0 {
			total := whole - wanted[len(wanted)-len(w.size)+i]
			w.share(i, total, upper)
			if total < 0 {
				w.before[i], w.after[i] = 0, total
			}
		} else if same {
			w.share(i, whole-x.Dim(2+i)*stride, upper)
		}
		w.after[i] -= extra[i]
		extra[i] = w.before[i] - w.after[i]
		plain = plain && w.before[i] >= 0 && 0 <= extra[i] && extra[i] < stride
	}
	cfg := ops.ConvConfig{Stride: w.stride, Dilation: w.dilation, Groups: c.int("group", 1)}
	if plain {
		cfg.Padding, cfg.OutputPadding = w.before, extra
		return c.ConvTranspose(x, weight, c.optional(2), cfg)
	}
	y := c.padded(c.ConvTranspose(x, weight, nil, cfg), 0, negated(w.before), negated(w.after))
	if c.has(2) {
		y = c.Add(y, c.along(c.in(2), 1, y.Rank()))
	}
	return y
}

func col2Im(c *call) *tensor.Tensor {
	size, w := c.list(1, ""), c.window(c.list(2, ""))
	for i := range size {
		size[i] += w.before[i] + w.after[i]
	}
	y := c.Fold(c.in(0), size, w.size, ops.ConvConfig{Stride: w.stride, Dilation: w.dilation})
	return c.padded(y, 0, negated(w.before), negated(w.after))
}

func global(f reducer) operator {
	return func(c *call) *tensor.Tensor {
		x := c.in(0)
		shape := append(x.Shape()[:2], slices.Repeat([]int{1}, len(x.Shape()[2:]))...)
		return c.Reshape(f(c.Tape, x, upTo(x.Rank())[2:]...), shape...)
	}
}

func (c *call) pooling() window {
	w := c.sliding(c.ints("kernel_shape", c.peek(0).Rank()-2, 0))
	w.reach = slices.Clone(w.after)
	for i, stride := range w.stride {
		end := w.before[i] + c.peek(0).Dim(2+i)
		room := end + w.after[i] - w.span(i)
		// A last window may overhang, unless it would start past the input.
		if start := (room + stride - 1) / stride * stride; c.is("ceil_mode") && start < end {
			w.reach[i] += start - room
		}
	}
	return w
}

// config returns the tape's settings for a pool, if they can express its padding.
func (w window) config() (cfg ops.PoolConfig, ok bool) {
	ok = slices.Equal(w.before, w.after)
	for i, size := range w.size {
		ok = ok && w.before[i] <= size/2
	}
	return ops.PoolConfig{Size: w.size, Stride: w.stride, Padding: w.before, Ceil: !slices.Equal(w.after, w.reach)}, ok
}

func maxPool(c *call) *tensor.Tensor {
	x, w := c.floating(c.in(0)), c.pooling()
	cfg, ok := w.config()
	if cfg.Dilation = w.dilation; ok && !c.wants(1) {
		return c.restored(c.MaxPool(x, cfg))
	}
	cfg.Padding, cfg.Ceil = nil, false
	padded := c.padded(x, math.Inf(-1), w.before, w.reach)
	if !c.wants(1) {
		return c.restored(c.MaxPool(padded, cfg))
	}
	y, at := c.MaxPoolIndices(padded, cfg)
	shape, order := x.Shape(), upTo(x.Rank())
	if c.is("storage_order") {
		slices.Reverse(shape[2:])
		slices.Reverse(order[2:])
	}
	places := c.padded(c.Permute(c.Reshape(c.count(x.Len()), shape...), order...), -1, w.before, w.reach)
	return c.outputs(c.restored(y), c.Reshape(c.Gather(c.Flatten(places, 2), 2, c.Flatten(at, 2)), y.Shape()...))
}

func averagePool(c *call) *tensor.Tensor {
	x, w := c.in(0), c.pooling()
	if cfg, ok := w.config(); ok && slices.Max(w.dilation) == 1 {
		cfg.ExcludePadding = !c.is("count_include_pad")
		return c.AvgPool(x, cfg)
	}
	overhang := mapped(upTo(len(w.size)), func(i int) int { return w.reach[i] - w.after[i] })
	counted := c.Ones(x.DType(), append([]int{1, 1}, x.Shape()[2:]...)...)
	counted = c.padded(c.padded(counted, float64(min(c.int("count_include_pad", 0), 1)), w.before, w.after), 0, make([]int, len(w.size)), overhang)
	return c.Div(c.windowSums(c.padded(x, 0, w.before, w.reach), w), c.windowSums(counted, w))
}

// windowSums adds up each window of an input that has been padded.
func (c *call) windowSums(x *tensor.Tensor, w window) *tensor.Tensor {
	dtype := x.DType()
	for i := range w.size {
		x = c.Sum(c.Slice(c.Windows(x, 2+i, w.span(i), w.stride[i]), -1, 0, w.span(i), w.dilation[i]), -1)
	}
	return c.as(x, dtype)
}

func maxUnpool(c *call) *tensor.Tensor {
	x := c.in(0)
	w, shape := c.window(c.ints("kernel_shape", x.Rank()-2, 0)), x.Shape()
	for i, stride := range w.stride {
		shape[2+i] = (shape[2+i]-1)*stride + w.size[i] - w.before[i] - w.after[i]
	}
	y := c.Reshape(c.IndexPut(c.Zeros(x.DType(), product(shape)), x, c.in(1)), shape...)
	if !c.has(2) {
		return y
	}
	more := c.list(2, "")
	for i := range more {
		more[i] -= shape[i]
	}
	return c.padded(y, 0, make([]int, len(more)), more)
}
