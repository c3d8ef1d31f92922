package main

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// A formula is a layer as a user would write it from plain operations. It has no
// matrix product, so its time is that of moving its operands through memory.
type formula struct {
	// operands returns the shapes of those that get a gradient, and of those that do not.
	operands func(shape []int) (watched, fixed [][]int)
	forward  func(t *autograd.Tape, g *ops.Generator, in []*tensor.Tensor) *tensor.Tensor
}

func withVector(shape []int) (watched, fixed [][]int) { return [][]int{shape, shape[1:2]}, nil }

var (
	rmsNorm = formula{withVector, func(t *autograd.Tape, _ *ops.Generator, in []*tensor.Tensor) *tensor.Tensor {
		x := t.Cast(in[0], tensor.Float32)
		scale := t.Rsqrt(t.Shift(t.Mean(t.Square(x), -1), 1e-6))
		return t.Mul(t.Cast(t.Mul(x, t.Unsqueeze(scale, -1)), in[0].DType()), in[1])
	}}

	swiGLU = formula{
		func(shape []int) (watched, fixed [][]int) { return [][]int{{shape[0], 2 * shape[1]}}, nil },
		func(t *autograd.Tape, _ *ops.Generator, in []*tensor.Tensor) *tensor.Tensor {
			halves := t.Chunk(in[0], 2, -1)
			return t.Mul(t.Mul(halves[0], t.Sigmoid(halves[0])), halves[1])
		},
	}

	rotary = formula{
		func(shape []int) (watched, fixed [][]int) { return [][]int{shape}, [][]int{shape[2:], shape[2:]} },
		func(t *autograd.Tape, _ *ops.Generator, in []*tensor.Tensor) *tensor.Tensor {
			x, cos, sin := in[0], in[1], in[2]
			halves := t.Chunk(x, 2, -1)
			return t.Add(t.Mul(x, cos), t.Mul(t.Concat(-1, t.Neg(halves[1]), halves[0]), sin))
		},
	}

	geluDropout = formula{withVector, func(t *autograd.Tape, g *ops.Generator, in []*tensor.Tensor) *tensor.Tensor {
		x := t.Add(in[0], in[1])
		inner := t.Scale(t.Add(x, t.Scale(t.Mul(t.Mul(x, x), x), 0.044715)), math.Sqrt(2/math.Pi))
		return t.Dropout(g, t.Mul(t.Scale(x, 0.5), t.Shift(t.Tanh(inner), 1)), 0.1)
	}}

	excitation = formula{
		func(shape []int) (watched, fixed [][]int) { return [][]int{shape, shape[1:2], shape[1:2]}, nil },
		func(t *autograd.Tape, _ *ops.Generator, in []*tensor.Tensor) *tensor.Tensor {
			gate := t.Sigmoid(t.Add(t.Mul(t.Mean(in[0], 2, 3), in[1]), in[2]))
			return t.Mul(in[0], t.Reshape(gate, gate.Dim(0), gate.Dim(1), 1, 1))
		},
	}

	focalLoss = formula{
		func(shape []int) (watched, fixed [][]int) { return [][]int{shape}, [][]int{shape} },
		func(t *autograd.Tape, _ *ops.Generator, in []*tensor.Tensor) *tensor.Tensor {
			x, y := in[0], t.Clamp(in[1], 0, 1)
			p, entropy := t.Sigmoid(x), t.Sub(t.Softplus(x), t.Mul(x, y))
			right := t.Add(t.Mul(p, y), t.Mul(t.Affine(p, -1, 1), t.Affine(y, -1, 1)))
			return t.Mean(t.Mul(t.Affine(y, -0.5, 0.75), t.Mul(entropy, t.PowScalar(t.Affine(right, -1, 1), 2))))
		},
	}

	attentionWeights = formula{withVector, func(t *autograd.Tape, _ *ops.Generator, in []*tensor.Tensor) *tensor.Tensor {
		return t.Cast(t.Softmax(t.Add(t.Scale(in[0], 0.125), in[1]), -1), in[0].DType())
	}}

	lstmGates = formula{
		func(shape []int) (watched, fixed [][]int) { return [][]int{shape, {shape[0], shape[1] / 4}}, nil },
		func(t *autograd.Tape, _ *ops.Generator, in []*tensor.Tensor) *tensor.Tensor {
			gates := t.Chunk(in[0], 4, -1)
			cell := t.Add(t.Mul(t.Sigmoid(gates[1]), in[1]), t.Mul(t.Sigmoid(gates[0]), t.Tanh(gates[2])))
			return t.Concat(-1, t.Mul(t.Sigmoid(gates[3]), t.Tanh(cell)), cell)
		},
	}
)

// workload times the formula forward and backward, on a CPU's shape and a GPU's.
func (f formula) workload(cpu, gpu []int) workload {
	return workload{cpu: [][]int{cpu}, gpu: [][]int{gpu}, anyLayout: len(cpu) != 4, setup: f.setup}
}

func (f formula) setup(j *job, c *ops.Context) error {
	watched, fixed := f.operands(j.shape)
	var operands []*tensor.Tensor
	for _, shape := range append(watched, fixed...) {
		if len(fixed) > 0 { // its axes are no image's, so it has no layout
			operands = append(operands, j.keep(c, ops.Normal(c, j.rng, j.dtype, 0, 1, shape...)))
		} else {
			operands = append(operands, j.random(c, j.dtype, shape...))
		}
	}
	var dy *tensor.Tensor
	if err := autograd.Infer(context.Background(), j.dev, func(t *autograd.Tape) error {
		y := f.forward(t, j.rng, operands)
		dy = j.keep(t.Ops(), ops.Clone(t.Ops(), y))
		ops.Copy(t.Ops(), dy, ops.Normal(t.Ops(), j.rng, j.dtype, 0, 1, y.Shape()...))
		return nil
	}); err != nil {
		return err
	}
	pass := func(t *autograd.Tape, dtype tensor.DType) []*tensor.Tensor {
		in := make([]*tensor.Tensor, len(operands))
		for i, x := range operands {
			if in[i] = t.Cast(x, dtype); i < len(watched) {
				in[i] = t.Watch(in[i])
			}
		}
		y := f.forward(t, j.rng, in)
		results, grads := []*tensor.Tensor{y}, t.Backward(y, autograd.WithOutputGrad(t.Cast(dy, y.DType())))
		for _, x := range in[:len(watched)] {
			results = append(results, grads.Input(x))
		}
		return results
	}
	j.opts = nil // the operands have the precision already
	j.step = func(t *autograd.Tape) ([]*tensor.Tensor, error) { return pass(t, j.dtype), nil }
	j.check = func() error {
		j.rng.Seed(2) // so that both passes drop the same elements
		if err := j.take(); err != nil {
			return err
		}
		j.rng.Seed(2)
		return autograd.Train(context.Background(), j.dev, func(t *autograd.Tape) (err error) {
			for i, want := range pass(t, tensor.Float32) {
				err = errors.Join(err, j.agree(fmt.Sprint("result ", i), func(*ops.Context) (_, _ *tensor.Tensor) { return j.results[i], want }))
			}
			return err
		})
	}
	return nil
}
