package ops

import (
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// Clone returns a dense copy of x, in x's order of axes.
func Clone(c *Context, x *tensor.Tensor) *tensor.Tensor {
	o := c.begin("Clone", x)
	return o.End(o.Copy(o.Like(x, x.DType()), x))
}

// Cast returns x in another type; floats truncate to integers. Like Contiguous,
// ChannelsLast and Reshape, it shares x's elements when no copy is needed.
func Cast(c *Context, x *tensor.Tensor, dtype tensor.DType) *tensor.Tensor {
	o := c.begin("Cast", x)
	return o.Fresh(o.Cast(x, dtype))
}

// Contiguous returns x laid out in row-major order.
func Contiguous(c *Context, x *tensor.Tensor) *tensor.Tensor {
	o := c.begin("Contiguous", x)
	return o.Fresh(o.Contiguous(x))
}

// ChannelsLast returns x, with the same shape, laid out with axis 1 innermost.
func ChannelsLast(c *Context, x *tensor.Tensor) *tensor.Tensor {
	o := c.begin("ChannelsLast", x)
	return o.Fresh(o.ChannelsLast(x))
}

// Reshape returns x's elements, in row-major order, in another shape. One size
// may be -1, for whatever is left.
func Reshape(c *Context, x *tensor.Tensor, shape ...int) *tensor.Tensor {
	o := c.begin("Reshape", x)
	return o.Fresh(o.Reshape(x, shape...))
}

// Copy overwrites dst with src, broadcast and converted. They may overlap.
func Copy(c *Context, dst, src *tensor.Tensor) {
	o := c.begin("Copy", dst, src)
	src = src.Expand(kernel.Shape(dst)...)
	if shareMemory(dst, src) {
		src = Clone(c, src)
	}
	o.Writes(dst)
	o.End(o.Copy(dst, src)) // as a result, so that a check for cut gradients follows it
}

func shareMemory(a, b *tensor.Tensor) bool {
	return b != nil && kernel.Handle(a).Buffer == kernel.Handle(b).Buffer
}
