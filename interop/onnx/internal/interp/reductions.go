package interp

import (
	"math"
	"slices"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/tensor"
)

// A reducer drops the given axes.
type reducer = func(t *tape, x *tensor.Tensor, axes ...int) *tensor.Tensor

type axisFunc = func(t *tape, x *tensor.Tensor, axis int) *tensor.Tensor

var reductions = map[string]operator{
	"ReduceSum": reduce((*tape).Sum, 0), "ReduceMax": reduce((*tape).Max, math.Inf(-1)), "ReduceMin": reduce((*tape).Min, math.Inf(1)),
	"ReduceMean": reduce(inFloats((*tape).Mean), math.NaN()), "ReduceL2": reduce(inFloats((*tape).Norm), 0),
	"ReduceLogSumExp": reduce(inFloats((*tape).LogSumExp), math.Inf(-1)),
	"ReduceL1":        reduce(sumAbs, 0),
	"ReduceSumSquare": reduce(func(t *tape, x *tensor.Tensor, axes ...int) *tensor.Tensor { return t.Sum(t.Square(x), axes...) }, 0),
	"ReduceLogSum":    reduce(func(t *tape, x *tensor.Tensor, axes ...int) *tensor.Tensor { return t.Log(t.Sum(x, axes...)) }, math.Inf(-1)),
	"ReduceProd": reduce(inFloats(func(t *tape, x *tensor.Tensor, axes ...int) *tensor.Tensor {
		for _, axis := range slices.Backward(slices.Sorted(slices.Values(axes))) {
			x = t.Prod(x, axis)
		}
		return x
	}), 1),
	"ArgMax": place((*tape).ArgMax), "ArgMin": place((*tape).ArgMin),
	"CumSum": running((*tape).CumSum, 0), "CumProd": running((*tape).CumProd, 1),
	"Softmax": softmax((*tape).Softmax), "LogSoftmax": softmax((*tape).LogSoftmax),
	"Hardmax": softmax(func(t *tape, x *tensor.Tensor, axis int) *tensor.Tensor {
		x = t.Transpose(x, axis, -1)
		return t.Transpose(t.OneHot(t.ArgMax(x, -1), x.Dim(-1), x.DType()), axis, -1)
	}),
	"NegativeLogLikelihoodLoss": func(c *call) *tensor.Tensor { return c.like(c.NLL(c.in(0), c.in(1), c.lossOptions()...)) },
	"SoftmaxCrossEntropyLoss": func(c *call) *tensor.Tensor {
		logProbs := c.LogSoftmax(c.in(0), 1)
		return c.outputs(c.like(c.NLL(logProbs, c.in(1), c.lossOptions()...)), logProbs)
	},
}

func sumAbs(t *tape, x *tensor.Tensor, axes ...int) *tensor.Tensor { return t.Sum(t.Abs(x), axes...) }

func inFloats(f reducer) reducer {
	return func(t *tape, x *tensor.Tensor, axes ...int) *tensor.Tensor {
		if !x.DType().IsFloat() {
			x = t.Cast(x, tensor.Float64)
		}
		return f(t, x, axes...)
	}
}

// reduce makes an operator that gives empty for no elements.
func reduce(f reducer, empty float64) operator {
	return func(c *call) *tensor.Tensor {
		x, given := c.in(0), c.list(1, "axes")
		if x.Rank() == 0 || len(given) == 0 && c.is("noop_with_empty_axes") {
			return c.like(f(c.Tape, c.Unsqueeze(x, 0), 0)) // each element by itself
		}
		along := axes(given, x.Rank())
		var shape []int
		for axis, size := range x.Shape() {
			if !slices.Contains(along, axis) {
				shape = append(shape, size)
			} else if c.int("keepdims", 1) != 0 {
				shape = append(shape, 1)
			}
		}
		switch {
		case x.Len() > 0:
			return c.Reshape(c.like(f(c.Tape, x, along...)), shape...)
		case x.DType() == tensor.Int64 && math.IsInf(empty, 1):
			return c.Expand(c.Input(tensor.Scalar[int64](math.MaxInt64)), shape...)
		case x.DType() == tensor.Bool || x.DType() == tensor.Uint8:
			return c.like(c.Full(tensor.Float32, min(max(empty, 0), 255), shape...))
		}
		return c.like(c.Full(tensor.Float64, empty, shape...))
	}
}

func place(f axisFunc) operator {
	return func(c *call) (y *tensor.Tensor) {
		x, axis := c.in(0), c.axis(0)
		if c.is("select_last_index") {
			y = c.Affine(f(c.Tape, c.Flip(x, axis), axis), -1, float64(x.Dim(axis)-1))
		} else {
			y = f(c.Tape, x, axis)
		}
		if c.int("keepdims", 1) != 0 {
			y = c.Unsqueeze(y, axis)
		}
		return y
	}
}

func running(f axisFunc, start float64) operator {
	return func(c *call) *tensor.Tensor {
		x := c.in(0)
		axis := within(tensor.Item[int](c.peek(1)), x.Rank())
		if c.is("reverse") {
			x = c.Flip(x, axis)
		}
		if c.is("exclusive") {
			before, after := make([]int, x.Rank()), make([]int, x.Rank())
			before[axis] = 1
			x = c.Slice(c.padded(x, start, before, after), axis, 0, -1, 1)
		}
		if x = c.like(f(c.Tape, x, axis)); c.is("reverse") {
			x = c.Flip(x, axis)
		}
		return x
	}
}

// softmax works along one axis or, before operator set 13, along all from that one on.
func softmax(f axisFunc) operator {
	return func(c *call) *tensor.Tensor {
		x := c.in(0)
		if c.frame.opset >= 13 {
			return f(c.Tape, x, c.axis(-1))
		}
		return c.Reshape(f(c.Tape, c.Flatten(x, c.axis(1)), c.axis(1)), x.Shape()...)
	}
}

func (c *call) lossOptions() []autograd.ClassLossOption {
	opts := choice(c, "reduction", "mean", map[string][]autograd.ClassLossOption{
		"mean": nil, "sum": {autograd.WithSum()}, "none": {autograd.WithoutReduction()},
	})
	if c.has(2) {
		opts = append(opts, autograd.WithClassWeights(c.in(2)))
	}
	return append(opts, autograd.WithIgnoredLabel(c.int("ignore_index", -100)))
}
