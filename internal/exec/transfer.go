package exec

import (
	"slices"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/tensor"
)

// Import returns x on the Context's device: x itself if it is there.
func (c *Context) Import(x *tensor.Tensor) *tensor.Tensor {
	Alive(x)
	c.visit(kernel.Handle(x).Buffer.Home)
	switch {
	case c.Holds(x):
		c.settle(x, store.Read)
		c.noteRead(x)
		return x
	case x.Len() == 0:
		return c.Like(x, x.DType())
	case !kernel.Handle(x).Buffer.Home.OnHost() || !kernel.Dense(x):
		return c.Import(HostCopy(x))
	}
	kernel.Check(kernel.Handle(x).Buffer.Settle(nil, store.Read))
	y := c.noteMade(c.Own(c.backend.Upload(x)))
	if x.DType() == tensor.Int64 && x.Len() <= maxShadow {
		setShadow(y, slices.Clone(kernel.Data[int64](x)))
	}
	return y
}

// Move takes over x, which outlives the Context, and returns it on the Context's device.
// The caller releases the result in place of x.
func (c *Context) Move(x *tensor.Tensor) *tensor.Tensor {
	o := c.Begin("Input")
	here := o.Fresh(o.Import(x))
	if c.Holds(x) {
		return x
	}
	x.Release()
	return here.Retain()
}

// Refill overwrites dst, which fills its buffer and was made Like src, keeping
// the host's knowledge of the values.
func (o Op) Refill(dst, src *tensor.Tensor) {
	o.Writes(dst)
	o.Copy(dst, src)
	if src.Len() > 0 && kernel.Dense(src) && src.DType() == tensor.Int64 && visible(src) != nil {
		setShadow(dst, visible(src))
	}
}

// HostCopy returns a dense copy of x on Go's heap, in x's order. It waits for
// x's device.
func HostCopy(x *tensor.Tensor) *tensor.Tensor {
	order := kernel.Order(x)
	axes, inverse := make([]int, x.Rank()), make([]int, x.Rank())
	for i := range axes {
		axes[i], inverse[order[i]] = int(order[i]), i
	}
	inMemory := x.Permute(axes...)
	return tensor.FromBytes(x.DType(), tensor.ToBytes(inMemory), inMemory.Shape()...).Permute(inverse...).Retain()
}
