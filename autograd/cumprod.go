package autograd

import (
	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

// CumProd returns the running products along an axis. Integers and bools give int64. Its
// gradient is exact where some elements are 0.
func (t *Tape) CumProd(x *tensor.Tensor, axis int) *tensor.Tensor {
	return t.derive("CumProd", x, func() *tensor.Tensor {
		x := t.widened(x)
		x = t.as(x, max(x.DType(), tensor.Int64))
		axis, shape := exec.Axis(x, axis), x.Shape()
		rows := t.Reshape(x, layout.Len(shape[:axis]), shape[axis], layout.Len(shape[axis+1:]))
		if t.composes(x) || !x.DType().IsFloat() || shape[axis] < 2 {
			return t.Reshape(t.runningProducts(rows), shape...)
		}
		return t.Reshape(t.scanProducts(rows), shape...)
	})
}

const longestBlock = 8

// runningProducts is CumProd along the middle one of three axes. It goes through all the blocks
// of that axis side by side, and then multiplies each by the product of the earlier ones.
func (t *Tape) runningProducts(x *tensor.Tensor) *tensor.Tensor {
	outer, n, inner := x.Dim(0), x.Dim(1), x.Dim(2)
	if n < 2 {
		return x
	}
	size := min(n, longestBlock)
	if short := -n % size; short < 0 {
		return t.Contiguous(t.Slice(t.runningProducts(t.Pad(x, 1, 0, 0, 0, size+short)), 1, 0, n, 1))
	}
	work := tensor.Int64
	if x.DType().IsFloat() {
		work = tensor.Float64 // a run in the middle may be out of range where no running product is
	}
	factors := t.Contiguous(t.Permute(t.Reshape(x, outer, n/size, size, inner), 2, 0, 1, 3))
	products := make([]*tensor.Tensor, size)
	for i := range products {
		if products[i] = t.as(t.Select(factors, 0, i), work); i > 0 {
			products[i] = t.Mul(products[i-1], products[i])
		}
	}
	earlier := t.Pad(t.runningProducts(products[size-1]), 1, 0, 0, 1, -1)
	for i, within := range products {
		products[i] = t.as(t.Mul(earlier, within), x.DType())
	}
	return t.Reshape(t.Contiguous(t.Permute(t.Stack(0, products...), 1, 2, 0, 3)), outer, n, inner)
}

// scanProducts is runningProducts for floats, in place and with an adjoint of its own. Only
// the values that run through the blocks are float64, so it moves far less memory.
func (t *Tape) scanProducts(x *tensor.Tensor) *tensor.Tensor {
	o := t.exec.Begin("CumProd", x)
	c, y := t.exec, t.exec.New(x.DType(), layout.RowMajor, x.Shape()...)
	factors, products, earlier := scan(c, y, x)
	if n := t.node(call("CumProd"), y, x); n != nil {
		x, products, earlier := n.save(x), n.save(products), n.save(earlier)
		for i := range factors {
			factors[i] = n.save(factors[i])
		}
		n.pull = func(s *step) {
			if t.recording {
				s.through(func(in []*tensor.Tensor) []*tensor.Tensor { return list(t.runningProducts(in[0])) }, x)
				return
			}
			o := c.Begin("CumProdBackward", s.dy, x)
			dx, before := c.New(x.DType(), layout.RowMajor, x.Shape()...), wideSteps(c, products)
			// An element's gradient is its tail times the product before it, so nothing is divided.
			room := c.Like(earlier, tensor.Float64)
			scanTails(c, dx, s.dy, factors, func(i int, tail *tensor.Tensor) *tensor.Tensor {
				product := earlier
				if i > 0 {
					product = before(i - 1)
				}
				return c.Map(kernel.Map{Op: kernel.Mul, Out: room, A: tail, B: product})
			})
			s.send(0, o.End(dx))
		}
	}
	return o.End(y)
}

// scan writes x's running products to y. It returns the blocks of x, of their totals and so on,
// the blocks of y, and the product before each of those.
func scan(c *exec.Context, y, x *tensor.Tensor) (factors []*tensor.Tensor, products, earlier *tensor.Tensor) {
	own := toBlocks(c, x, 1)
	size, blocks, factor := own.Dim(0), own.Dim(2), wideSteps(c, own)
	earlier = c.Fill(c.Like(own.Select(0, 0), tensor.Float64), 1)
	running := c.Like(earlier, tensor.Float64)
	if blocks > 1 {
		c.Copy(running, own.Select(0, 0))
		for i := 1; i < size; i++ {
			multiplyBy(c, running, factor(i))
		}
		factors, _, _ = scan(c, earlier.Slice(1, 1, blocks, 1), running.Slice(1, 0, blocks-1, 1))
	}
	products, last := c.Like(own, own.DType()), earlier
	for i := range size {
		last = c.Map(kernel.Map{Op: kernel.Mul, Out: running, A: last, B: factor(i)})
		c.Copy(products.Select(0, i), last)
	}
	fromBlocks(c, y, products)
	return append(list(own), factors...), products, earlier
}

// scanTails computes tail[j] = dy[j] + x[j+1]·tail[j+1], given the factors that scan made of x.
// It writes to out what finish makes of the i-th tails of the blocks.
func scanTails(c *exec.Context, out, dy *tensor.Tensor, factors []*tensor.Tensor, finish func(i int, tail *tensor.Tensor) *tensor.Tensor) {
	terms := toBlocks(c, dy, 0)
	size, blocks, factor, term := terms.Dim(0), terms.Dim(2), wideSteps(c, factors[0]), wideSteps(c, terms)
	tail := c.Copy(c.Like(terms.Select(0, 0), tensor.Float64), terms.Select(0, size-1))
	back := func(tail *tensor.Tensor, i int) {
		c.Map(kernel.Map{Op: kernel.MulAdd, Out: tail, A: factor(i + 1), B: tail, C: term(i)})
	}
	if blocks > 1 {
		// What a block alone hands to the one before it is the gradient of that product of the totals.
		handed, carried := c.Copy(c.Like(tail, tensor.Float64), tail), c.Fill(c.Like(tail, tensor.Float64), 0)
		for i := size - 2; i >= 0; i-- {
			back(handed, i)
		}
		multiplyBy(c, handed, factor(0))
		scanTails(c, carried.Slice(1, 0, blocks-1, 1), handed.Slice(1, 1, blocks, 1), factors[1:],
			func(_ int, tail *tensor.Tensor) *tensor.Tensor { return tail })
		c.Map(kernel.Map{Op: kernel.Add, Out: tail, A: tail, B: carried})
	}
	for i := size - 1; i >= 0; i-- {
		if i < size-1 {
			back(tail, i)
		}
		c.Copy(terms.Select(0, i), finish(i, tail))
	}
	fromBlocks(c, out, terms)
}

// wideSteps returns a function that gives the i-th element of every block as a float64, until its next call.
func wideSteps(c *exec.Context, blocks *tensor.Tensor) func(i int) *tensor.Tensor {
	if blocks.DType() == tensor.Float64 {
		return func(i int) *tensor.Tensor { return blocks.Select(0, i) }
	}
	room := c.Like(blocks.Select(0, 0), tensor.Float64)
	return func(i int) *tensor.Tensor { return c.Copy(room, blocks.Select(0, i)) }
}

func multiplyBy(c *exec.Context, x, factor *tensor.Tensor) {
	c.Map(kernel.Map{Op: kernel.Mul, Out: x, A: x, B: factor})
}

// toBlocks returns rows [outer, n, inner] as [size, outer, blocks, inner], with a filler after their end.
func toBlocks(c *exec.Context, rows *tensor.Tensor, filler float64) *tensor.Tensor {
	n := rows.Dim(1)
	size := min(n, longestBlock)
	blocks := c.New(kernel.Wide(rows.DType()), layout.RowMajor, size, rows.Dim(0), (n+size-1)/size, rows.Dim(2))
	if n%size != 0 {
		c.Fill(blocks.Select(2, -1).Slice(0, n%size, size, 1), filler)
	}
	alignBlocks(rows, blocks, func(rows, blocks *tensor.Tensor) { c.Copy(blocks, rows) })
	return blocks
}

// fromBlocks undoes toBlocks into rows.
func fromBlocks(c *exec.Context, rows, blocks *tensor.Tensor) {
	alignBlocks(rows, blocks, func(rows, blocks *tensor.Tensor) { c.Copy(rows, blocks) })
}

// alignBlocks calls f with matching views of the whole blocks, and then of what is left.
func alignBlocks(rows, blocks *tensor.Tensor, f func(rows, blocks *tensor.Tensor)) {
	n, size := rows.Dim(1), blocks.Dim(0)
	whole, blocks := n/size, blocks.Permute(1, 2, 0, 3)
	f(rows.Slice(1, 0, whole*size, 1).Reshape(rows.Dim(0), whole, size, rows.Dim(2)), blocks.Slice(1, 0, whole, 1))
	if n%size != 0 {
		f(rows.Slice(1, whole*size, n, 1), blocks.Select(1, whole).Slice(1, 0, n%size, 1))
	}
}
