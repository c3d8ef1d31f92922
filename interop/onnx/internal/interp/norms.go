package interp

import (
	"slices"

	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

var norms = map[string]operator{
	"BatchNormalization": batchNorm, "LayerNormalization": layerNorm, "LRN": localResponse,
	"InstanceNormalization": func(c *call) *tensor.Tensor { return c.InstanceNorm(c.in(0), c.in(1), c.in(2), c.epsilon()) },
	"RMSNormalization": func(c *call) *tensor.Tensor {
		return c.RMSNorm(c.in(0), c.axis(-1), c.trailing(1), c.epsilon())
	},
	"GroupNormalization": func(c *call) *tensor.Tensor {
		x := c.in(0)
		perChannel := func(v *tensor.Tensor) *tensor.Tensor { // operator set 18 has a value for each group
			return c.RepeatInterleave(v, x.Dim(1)/v.Len(), 0)
		}
		return c.GroupNorm(x, c.int("num_groups", 1), perChannel(c.in(1)), perChannel(c.in(2)), c.epsilon())
	},
	"LpNormalization": func(c *call) *tensor.Tensor {
		x, axis := c.in(0), c.axis(-1)
		norm := c.like(c.Unsqueeze(c.PNorm(x, float64(c.int("p", 2)), axis), axis))
		return c.Div(x, c.MaskedFill(norm, c.Not(norm), 1))
	},
	"MeanVarianceNormalization": func(c *call) *tensor.Tensor {
		along := c.attrs["axes"].Ints
		if len(along) == 0 {
			along = []int{0, 2, 3}
		}
		centred := c.Sub(c.in(0), c.means(c.in(0), along))
		return c.Div(centred, c.Shift(c.Sqrt(c.means(c.Square(centred), along)), 1e-9))
	},
}

func (n *node) epsilon() float64 { return n.float("epsilon", 1e-5) }

// usesBatch reports whether a BatchNormalization node takes the statistics of its input.
func (n *node) usesBatch(opset, outputs int) bool {
	return n.is("training_mode") || opset < 14 && outputs > 1
}

// means keeps the axes.
func (c *call) means(x *tensor.Tensor, along []int) *tensor.Tensor {
	shape := x.Shape()
	for _, axis := range axes(along, x.Rank()) {
		shape[axis] = 1
	}
	return c.Reshape(c.Mean(x, along...), shape...)
}

// trailing broadcasts an optional input to the axes that are normalised.
func (c *call) trailing(i int) *tensor.Tensor {
	v, shape := c.optional(i), c.peek(0).Shape()[c.axis(-1):]
	if v == nil || slices.Equal(v.Shape(), shape) {
		return v
	}
	for v.Rank() > len(shape) {
		v = c.Squeeze(v, 0)
	}
	return c.Expand(v, shape...)
}

func layerNorm(c *call) *tensor.Tensor {
	x, axis := c.in(0), c.axis(-1)
	y := c.LayerNorm(x, axis, c.trailing(1), c.trailing(2), c.epsilon())
	if !c.wants(1) && !c.wants(2) {
		return y
	}
	x, along := c.as(x, tensor.Float32), upTo(x.Rank())[axis:]
	mean := c.means(x, along)
	return c.outputs(y, mean, c.Rsqrt(c.Shift(c.means(c.Square(c.Sub(x, mean)), along), c.epsilon())))
}

// batchNorm is for a node whose state is computed or passed in, or which gives its new
// statistics. Any other is a layer.
func batchNorm(c *call) *tensor.Tensor {
	x := c.in(0)
	cfg := ops.BatchNormConfig{Training: c.usesBatch(c.frame.opset, len(c.node.outputs)), Weight: c.in(1), Bias: c.in(2), Eps: c.epsilon()}
	if !cfg.Training {
		cfg.RunningMean, cfg.RunningVar = c.Detach(c.in(3)), c.Detach(c.in(4))
		return c.BatchNorm(x, cfg)
	}
	along, momentum := slices.Delete(upTo(x.Rank()), 1, 2), c.float("momentum", 0.9)
	moved := func(old, batch *tensor.Tensor) *tensor.Tensor {
		return c.Add(c.Scale(old, momentum), c.Scale(batch, 1-momentum))
	}
	return c.outputs(c.BatchNorm(x, cfg), moved(c.in(3), c.Mean(x, along...)), moved(c.in(4), c.BiasedVar(x, along...)))
}

func localResponse(c *call) *tensor.Tensor {
	x, size := c.in(0), c.int("size", 1)
	before, after := make([]int, x.Rank()), make([]int, x.Rank())
	before[1], after[1] = (size-1)/2, size/2
	means := c.Mean(c.Windows(c.padded(c.Square(x), 0, before, after), 1, size, 1), -1)
	return c.Div(x, c.PowScalar(c.Affine(means, c.float("alpha", 1e-4), c.float("bias", 1)), c.float("beta", 0.75)))
}
