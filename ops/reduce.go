package ops

import (
	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

func fold(o exec.Op, op kernel.ReduceOp, x *tensor.Tensor, dtype tensor.DType, axes exec.Axes, scale float64) *tensor.Tensor {
	return o.Fresh(o.Reduce(op, x, dtype, axes, scale).Reshape(axes.Dropped(kernel.Shape(x))...))
}

// Sum adds x up along the given axes, or along all if none is given, and drops
// them. Integers and bools sum to int64.
func Sum(c *Context, x *tensor.Tensor, axes ...int) *tensor.Tensor {
	o := c.begin("Sum", x)
	return fold(o, kernel.Sum, x, max(x.DType(), tensor.Int64), exec.AxesOf(x, axes), 1)
}

// Mean is Sum over the number of elements summed, for floats.
func Mean(c *Context, x *tensor.Tensor, axes ...int) *tensor.Tensor {
	o := c.begin("Mean", x)
	exec.Float("x", x)
	set := exec.AxesOf(x, axes)
	return fold(o, kernel.Sum, x, x.DType(), set, 1/float64(set.Count(kernel.Shape(x))))
}

// Max returns the largest element along the axes, as for Sum. A NaN wins.
func Max(c *Context, x *tensor.Tensor, axes ...int) *tensor.Tensor {
	o := c.begin("Max", x)
	return fold(o, kernel.Largest, x, x.DType(), exec.AxesOf(x, axes), 1)
}

// Min returns the smallest element along the axes, as for Sum. A NaN wins.
func Min(c *Context, x *tensor.Tensor, axes ...int) *tensor.Tensor {
	o := c.begin("Min", x)
	return fold(o, kernel.Smallest, x, x.DType(), exec.AxesOf(x, axes), 1)
}

// ArgMax returns the int64 place of the first largest element along an axis.
func ArgMax(c *Context, x *tensor.Tensor, axis int) *tensor.Tensor {
	o := c.begin("ArgMax", x)
	return fold(o, kernel.ArgMax, x, tensor.Int64, 1<<exec.Axis(x, axis), 1)
}

// ArgMin returns the int64 place of the first smallest element along an axis.
func ArgMin(c *Context, x *tensor.Tensor, axis int) *tensor.Tensor {
	o := c.begin("ArgMin", x)
	return fold(o, kernel.ArgMin, x, tensor.Int64, 1<<exec.Axis(x, axis), 1)
}

// Softmax returns eˣ/Σeˣ along an axis.
func Softmax(c *Context, x *tensor.Tensor, axis int) *tensor.Tensor {
	return softmax(c.begin("Softmax", x), x, axis, false)
}

// LogSoftmax returns x − log Σeˣ along an axis.
func LogSoftmax(c *Context, x *tensor.Tensor, axis int) *tensor.Tensor {
	return softmax(c.begin("LogSoftmax", x), x, axis, true)
}

func softmax(o exec.Op, x *tensor.Tensor, axis int, log bool) *tensor.Tensor {
	exec.Float("x", x)
	return o.End(along(o, x, x.DType(), axis, func(y, x *tensor.Tensor) { o.Backend().Softmax(y, x, log) }))
}

// CumSum returns the running sums along an axis. Integers and bools sum to int64.
func CumSum(c *Context, x *tensor.Tensor, axis int) *tensor.Tensor {
	return cumSum(c.begin("CumSum", x), x, axis, false)
}

// CumSumBackward returns the gradient of CumSum's input: the running sums from the axis's end.
func CumSumBackward(c *Context, dy *tensor.Tensor, axis int) *tensor.Tensor {
	return cumSum(c.begin("CumSumBackward", dy), dy, axis, true)
}

func cumSum(o exec.Op, x *tensor.Tensor, axis int, backwards bool) *tensor.Tensor {
	dtype, work := max(x.DType(), tensor.Int64), tensor.Int64
	if dtype.IsFloat() {
		work = kernel.Wide(dtype)
	}
	return o.End(o.Cast(along(o, x, work, axis, func(y, x *tensor.Tensor) { o.Backend().CumSum(y, x, backwards) }), dtype))
}

// along returns the result, laid out like x, of a kernel that sees both as contiguous
// [outer, n, inner] tensors of the given type, where n is the axis.
func along(o exec.Op, x *tensor.Tensor, dtype tensor.DType, axis int, run func(y, x *tensor.Tensor)) *tensor.Tensor {
	axis = exec.Axis(x, axis)
	x = o.Arrange(x, dtype, kernel.Order(x))
	y := o.Like(x, dtype)
	if x.Len() > 0 {
		outer, n, inner := around(x, axis)
		shape, strides := []int{outer, n, inner}, []int{n * inner, inner, 1}
		run(y.Strided(0, shape, strides), x.Strided(0, shape, strides))
	}
	return y
}

// around splits the memory of a dense tensor with elements at one axis.
func around(x *tensor.Tensor, axis int) (outer, n, inner int) {
	n, inner = x.Dim(axis), 1
	if n > 1 {
		inner = kernel.Strides(x)[axis]
	}
	return x.Len() / (n * inner), n, inner
}

// TopK returns the k largest elements along an axis, largest first, and their
// int64 places. NaN counts as largest.
func TopK(c *Context, x *tensor.Tensor, k, axis int) (values, indices *tensor.Tensor) {
	return topK(c.begin("TopK", x), x, k, axis, true)
}

// BottomK is TopK for the smallest elements, smallest first.
func BottomK(c *Context, x *tensor.Tensor, k, axis int) (values, indices *tensor.Tensor) {
	return topK(c.begin("BottomK", x), x, k, axis, false)
}

func topK(o exec.Op, x *tensor.Tensor, k, axis int, largest bool) (values, indices *tensor.Tensor) {
	rows := o.Arrange(x.Transpose(axis, -1), max(x.DType(), tensor.Int64), layout.RowMajor)
	shape, n := rows.Shape(), rows.Dim(-1)
	if k < 0 || k > n {
		kernel.Failf("cannot take %d of %d elements", k, n)
	}
	shape[len(shape)-1] = k
	values, indices = o.New(rows.DType(), layout.RowMajor, shape...), o.New(tensor.Int64, layout.RowMajor, shape...)
	if values.Len() > 0 {
		o.Backend().TopK(values.Reshape(-1, k), indices.Reshape(-1, k), rows.Reshape(-1, n), largest)
	}
	values, indices = o.Alias(o.Cast(values, x.DType()).Transpose(axis, -1)), o.Alias(indices.Transpose(axis, -1))
	return o.End(values, indices), indices
}
