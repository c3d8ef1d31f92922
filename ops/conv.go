package ops

import (
	"slices"

	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

// ConvConfig holds a convolution's settings. Each list has one value for every
// spatial axis, or one for all; the zero ConvConfig has PyTorch's defaults.
type ConvConfig struct {
	Stride, Padding, Dilation []int
	Groups                    int
	// OutputPadding lengthens the result of ConvTranspose at the far end.
	OutputPadding []int
	// Activation follows the bias, in the same pass. The gradient functions
	// ignore it.
	Activation Rectifier
}

// maxSetting keeps the arithmetic of windows from overflowing.
const maxSetting = 1 << 24

// perAxis spreads a setting over n spatial axes and checks it.
func perAxis(name string, values []int, n, otherwise, least int) [3]int {
	if len(values) > 1 && len(values) != n {
		kernel.Failf("%s %v has %d values for %d spatial axes", name, slices.Clone(values), len(values), n)
	}
	each := [3]int{otherwise, otherwise, otherwise}
	for i := range n {
		if len(values) > 0 {
			each[i] = values[i%len(values)]
		}
		if each[i] < least || each[i] > maxSetting {
			kernel.Failf("%s %d is out of range: want %d to %d", name, each[i], least, maxSetting)
		}
	}
	return each
}

// spatialAxes checks that shape is [N, C, spatial…].
func spatialAxes(name string, shape []int) int {
	if len(shape) < 3 || len(shape) > 5 {
		kernel.Failf("%s has shape %v, want [batch, channels] and 1 to 3 spatial axes", name, slices.Clone(shape))
	}
	if err := layout.Check(shape); err != nil {
		kernel.Failf("%v", err)
	}
	return len(shape) - 2
}

func (cfg *ConvConfig) kernel(x, weight []int) kernel.Conv {
	n := spatialAxes("the weight", weight)
	if len(x) != len(weight) {
		kernel.Failf("the input has shape %v, want [batch, channels] and %d spatial axes", slices.Clone(x), n)
	}
	if layout.Len(weight) == 0 {
		kernel.Failf("the weight is empty")
	}
	if cfg.Groups < 0 || weight[0]%max(cfg.Groups, 1) != 0 {
		kernel.Failf("%d channels do not split into %d groups", weight[0], cfg.Groups)
	}
	return kernel.Conv{Groups: max(cfg.Groups, 1), Window: kernel.Window{
		Stride:   perAxis("stride", cfg.Stride, n, 1, 1),
		Padding:  perAxis("padding", cfg.Padding, n, 0, 0),
		Dilation: perAxis("dilation", cfg.Dilation, n, 1, 1),
	}}
}

// convShape returns the shape of the result.
func convShape(k *kernel.Conv, x, weight []int) []int {
	spatialAxes("the input", x)
	if x[1] != weight[1]*k.Groups {
		kernel.Failf("the input has %d channels, but the weight takes %d", x[1], weight[1]*k.Groups)
	}
	y := []int{x[0], weight[0], 0, 0, 0}[:len(x)]
	for i, size := range x[2:] {
		reach, padded := k.Dilation[i]*(weight[2+i]-1)+1, size+2*k.Padding[i]
		if size == 0 || reach > padded {
			kernel.Failf("the kernel spans %d on axis %d, but the input only %d, padding included", reach, 2+i, min(padded, size*padded))
		}
		y[2+i] = (padded-reach)/k.Stride[i] + 1
	}
	return y
}

func newChannelsLast(o exec.Op, dtype tensor.DType, shape []int) *tensor.Tensor {
	return o.New(dtype, layout.ChannelsLast(len(shape)), shape...)
}

// Conv returns the convolution (PyTorch's: a cross-correlation) of x
// [N, C, spatial…] with weight [O, C/groups, kernel…], plus bias [O], which may
// be nil. There are 1 to 3 spatial axes. The result is channels-last.
func Conv(c *Context, x, weight, bias *tensor.Tensor, cfg ConvConfig) *tensor.Tensor {
	o := c.begin("Conv", x, weight)
	o.Optional(bias)
	k := cfg.kernel(kernel.Shape(x), kernel.Shape(weight))
	shape := convShape(&k, kernel.Shape(x), kernel.Shape(weight))
	exec.Float("the weight", weight)
	exec.Expect("the input", x, weight.DType(), kernel.Shape(x)...)
	exec.Expect("the bias", bias, weight.DType(), weight.Dim(0))
	if len(cfg.OutputPadding) > 0 {
		kernel.Failf("output padding is for ConvTranspose only")
	}
	k.Act, k.Y = cfg.Activation.kernel(), newChannelsLast(o, x.DType(), shape)
	if k.Y.Len() > 0 {
		k.X, k.W, k.Bias = o.ChannelsLast(x), o.ChannelsLast(weight), o.Contiguous(bias)
		o.Engine(o.Backend().Conv(&k))
	}
	return o.End(k.Y)
}

// ConvBackwardInput returns the gradient of Conv for an input of shape xShape.
func ConvBackwardInput(c *Context, dy, weight *tensor.Tensor, xShape []int, cfg ConvConfig) *tensor.Tensor {
	o := c.begin("ConvBackwardInput", dy, weight)
	k := cfg.kernel(xShape, kernel.Shape(weight))
	exec.Float("the weight", weight)
	exec.Expect("dy", dy, weight.DType(), convShape(&k, xShape, kernel.Shape(weight))...)
	return o.End(inputGrad(o, &k, dy, weight, xShape))
}

func inputGrad(o exec.Op, k *kernel.Conv, dy, weight *tensor.Tensor, shape []int) *tensor.Tensor {
	if k.X = newChannelsLast(o, dy.DType(), shape); k.X.Len() > 0 {
		k.Y, k.W = o.ChannelsLast(dy), o.ChannelsLast(weight)
		o.Engine(o.Backend().ConvInputGrad(k))
	}
	return k.X
}

// ConvBackwardWeight returns the gradient of Conv for a weight of shape weightShape.
func ConvBackwardWeight(c *Context, dy, x *tensor.Tensor, weightShape []int, cfg ConvConfig) *tensor.Tensor {
	o := c.begin("ConvBackwardWeight", dy, x)
	k := cfg.kernel(kernel.Shape(x), weightShape)
	exec.Float("the input", x)
	exec.Expect("dy", dy, x.DType(), convShape(&k, kernel.Shape(x), weightShape)...)
	if k.W = newChannelsLast(o, x.DType(), weightShape); x.Len() == 0 {
		return o.End(o.Fill(k.W, 0))
	}
	k.Y, k.X = o.ChannelsLast(dy), o.ChannelsLast(x)
	o.Engine(o.Backend().ConvWeightGrad(&k))
	return o.End(k.W)
}

// lengthen returns x with zeros at the far ends, up to shape. An output padding of
// a whole stride makes room for windows that x has no element for.
func lengthen(o exec.Op, x *tensor.Tensor, shape []int) *tensor.Tensor {
	if slices.Equal(kernel.Shape(x), shape) {
		return x
	}
	long := o.Fill(newChannelsLast(o, x.DType(), shape), 0)
	o.Copy(long.Strided(0, x.Shape(), long.Strides()), x)
	return long
}

// ConvTranspose returns the transposed convolution of x [N, C, spatial…] with
// weight [C, O/groups, kernel…], plus bias [O], which may be nil. An axis of n
// grows to (n−1)·stride − 2·padding + dilation·(kernel−1) + outputPadding + 1.
func ConvTranspose(c *Context, x, weight, bias *tensor.Tensor, cfg ConvConfig) *tensor.Tensor {
	o := c.begin("ConvTranspose", x, weight)
	o.Optional(bias)
	k := cfg.kernel(kernel.Shape(x), kernel.Shape(weight))
	if x.Dim(1) != weight.Dim(0) {
		kernel.Failf("the input has %d channels, but the weight takes %d", x.Dim(1), weight.Dim(0))
	}
	exec.Float("the weight", weight)
	exec.Expect("the input", x, weight.DType(), kernel.Shape(x)...)
	shape := x.Shape()
	shape[1] = weight.Dim(1) * k.Groups
	exec.Expect("the bias", bias, weight.DType(), shape[1])
	extra := perAxis("output padding", cfg.OutputPadding, x.Rank()-2, 0, 0)
	for i, size := range shape[2:] {
		if extra[i] >= max(k.Stride[i], k.Dilation[i]) {
			kernel.Failf("output padding %d is not less than stride %d or dilation %d", extra[i], k.Stride[i], k.Dilation[i])
		}
		shape[2+i] = (size-1)*k.Stride[i] - 2*k.Padding[i] + k.Dilation[i]*(weight.Dim(2+i)-1) + extra[i] + 1
		if size == 0 || shape[2+i] < 1 {
			kernel.Failf("axis %d, of size %d, would leave no output", 2+i, size)
		}
	}
	y := inputGrad(o, &k, lengthen(o, x, convShape(&k, shape, kernel.Shape(weight))), weight, shape)
	if bias != nil {
		o.Map(kernel.Map{Op: kernel.Add, Out: y, A: y, B: bias.Reshape([]int{-1, 1, 1, 1}[:y.Rank()-1]...)})
	}
	return o.End(Rectify(c, y, cfg.Activation))
}
