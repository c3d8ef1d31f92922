package cudnn

import (
	"github.com/spoolml/spool/internal/cuda/dnn"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

// isProduct reports whether the windows lie within the input and do not overlap, as in a
// 1×1 convolution or a patch embedding. With a row for each, the work is a matrix product.
func (p convProblem) isProduct() bool {
	for i, size := range p.shape(convW)[2:] {
		if p.window.Padding[i] != 0 || size > 1 && (p.window.Dilation[i] > 1 || size > p.window.Stride[i]) {
			return false
		}
	}
	return p.dims[convW][1] == p.dims[convX][1]
}

// A productConv is a convolution by one of cuBLASLt's algorithms.
type productConv struct {
	engine
	pass dnn.Pass
}

func productFamilies(b *backend, pass dnn.Pass, c *kernel.Conv) []family {
	patches := c.X
	if !inRows(c) {
		patches = ghost(c.X.DType(), 0, []int{patchCount(c), c.W.Len() / c.W.Dim(0)}, nil)
	}
	m := convProduct(pass, c, patches)
	list := b.productProblem(m).families(b, m)
	for i, f := range list {
		list[i] = f.wrapped("", func(e engine) engine { return productConv{e, pass} })
	}
	return list
}

func patchCount(c *kernel.Conv) int { return c.Y.Len() / c.Y.Dim(1) }

// inRows reports whether each pixel of X is a window.
func inRows(c *kernel.Conv) bool {
	return c.W.Len() == c.W.Dim(0)*c.W.Dim(1) && c.X.Len() == patchCount(c)*c.X.Dim(1)
}

func convProduct(pass dnn.Pass, c *kernel.Conv, patches *tensor.Tensor) *kernel.MatMul {
	matrix := func(x *tensor.Tensor, rows, columns int) *tensor.Tensor {
		return x.Strided(0, []int{1, rows, columns}, []int{0, columns, 1})
	}
	count, outputs := patchCount(c), c.W.Dim(0)
	x, w, y := matrix(patches, count, c.W.Len()/outputs), matrix(c.W, outputs, c.W.Len()/outputs), matrix(c.Y, count, outputs)
	switch pass {
	case dnn.Fprop:
		return &kernel.MatMul{Out: y, A: x, B: w.Transpose(1, 2), Bias: c.Bias}
	case dnn.Dgrad:
		return &kernel.MatMul{Out: x, A: y, B: w}
	default:
		return &kernel.MatMul{Out: w, A: y.Transpose(1, 2), B: x}
	}
}

// windows views X as [N, windows…, kernel…, C].
func windows(c *kernel.Conv) *tensor.Tensor {
	dense, axes := denseStrides(layout.ChannelsLast(c.X.Rank()), kernel.Shape(c.X)), c.X.Rank()-2
	shape, strides := []int{c.X.Dim(0)}, []int{dense[0]}
	for i := range axes {
		shape, strides = append(shape, c.Y.Dim(2+i)), append(strides, dense[2+i]*c.Stride[i])
	}
	shape, strides = append(shape, kernel.Shape(c.W)[2:]...), append(strides, dense[2:]...)
	return c.X.Strided(0, append(shape, c.X.Dim(1)), append(strides, 1))
}

func (e productConv) run(b *backend, call any) string {
	c := call.(*kernel.Conv)
	if inRows(c) {
		return e.engine.run(b, convProduct(e.pass, c, c.X))
	}
	x := windows(c)
	patches := kernel.New(b.alloc, x.DType(), layout.RowMajor, kernel.Shape(x)...)
	defer patches.Release()
	if e.pass != dnn.Dgrad {
		b.Map(&kernel.Map{Op: kernel.Copy, Out: patches, A: x})
	}
	name := e.engine.run(b, convProduct(e.pass, c, patches))
	if e.pass == dnn.Dgrad {
		if x.Len() < c.X.Len() {
			b.Map(&kernel.Map{Op: kernel.Fill, Out: c.X})
		}
		b.Map(&kernel.Map{Op: kernel.Copy, Out: x, A: patches})
	}
	return name
}
