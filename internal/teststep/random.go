// Package teststep makes random steps, for testing that a compiled step does what an
// ordinary one does.
package teststep

import (
	"math/rand/v2"
	"slices"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// A Step is a seeded random function with state of its own.
type Step struct {
	seed uint64
	// smooth keeps to functions and types in which a small error stays small.
	smooth bool
	dtypes []tensor.DType
	shape  []int
	nudge  float64 // the share by which the inputs are moved

	Weight, Buffer *autograd.Param
	Generator      *ops.Generator
}

// Any returns a step of every type and operation, whose results can only be compared bit for bit.
func Any(seed uint64) *Step {
	return newStep(seed, false, tensor.Float32, tensor.Float32, tensor.Float32, tensor.BFloat16, tensor.Float16,
		tensor.Float64, tensor.Int64, tensor.Uint8, tensor.Bool)
}

// Smooth returns a step in one float type whose results can be compared to within its rounding.
func Smooth(seed uint64, dtype tensor.DType) *Step { return newStep(seed, true, dtype) }

func newStep(seed uint64, smooth bool, dtypes ...tensor.DType) *Step {
	rng := rand.New(rand.NewPCG(seed, 1))
	s := &Step{seed: seed, smooth: smooth, dtypes: dtypes, Generator: ops.NewGenerator(seed)}
	for range 1 + rng.IntN(4) {
		s.shape = append(s.shape, pick(rng, 1, 2, 3, 4, 4, 6, 8, 8, 12, 16))
	}
	switch last := &s.shape[len(s.shape)-1]; rng.IntN(12) {
	case 0:
		s.shape[rng.IntN(len(s.shape))] = 0
	case 1, 2:
		s.shape = s.shape[max(len(s.shape)-2, 0):]
		*last = pick(rng, 1030, 2048, 4100, 9000)
	case 3, 4, 5:
		s.shape = s.shape[max(len(s.shape)-3, 0):]
		*last = pick(rng, 33, 64, 96, 250)
	}
	s.Weight = autograd.NewParam(values(rng, tensor.Float32, s.shape[len(s.shape)-1:]))
	s.Buffer = autograd.NewBuffer(values(rng, tensor.Float32, s.shape))
	return s
}

func pick[T any](rng *rand.Rand, choices ...T) T { return choices[rng.IntN(len(choices))] }

func values(rng *rand.Rand, dtype tensor.DType, shape []int) *tensor.Tensor {
	data := tensor.ToSlice[float64](tensor.Zeros(tensor.Float64, shape...))
	for i := range data {
		data[i] = rng.NormFloat64()
	}
	if dtype == tensor.Float64 {
		return tensor.FromSlice(data, shape...)
	}
	return tensor.FromSlice(tensor.ToSlice[float32](tensor.FromSlice(data)), shape...)
}

// Inputs returns those for one run.
func (s *Step) Inputs(run int) []*tensor.Tensor {
	rng := rand.New(rand.NewPCG(s.seed, uint64(2+run)))
	inputs := make([]*tensor.Tensor, 2)
	for i := range inputs {
		data := tensor.ToSlice[float64](values(rng, tensor.Float64, s.shape))
		for j := range data {
			data[j] *= 1 + s.nudge
		}
		inputs[i] = tensor.FromSlice(data, s.shape...)
	}
	return inputs
}

// Func is the step. It returns some of its intermediate results, and gradients.
func (s *Step) Func(t *autograd.Tape, in []*tensor.Tensor) ([]*tensor.Tensor, error) {
	b := &builder{Step: s, t: t, rng: rand.New(rand.NewPCG(s.seed, 0))}
	x := t.Watch(t.Cast(in[0], b.floatType()))
	b.made = []*tensor.Tensor{t.Cast(in[1], b.anyType()), x, t.Mul(x, t.Cast(t.Param(s.Weight), x.DType()))}
	for range 4 + b.rng.IntN(20) {
		b.made = append(b.made, t.Scope(b.next))
	}
	outputs := []*tensor.Tensor{b.made[len(b.made)-1], pick(b.rng, b.made...)}
	loss := t.Mean(t.Sin(t.Cast(b.made[2], tensor.Float32)))
	for range 2 {
		loss = t.Add(loss, t.Sum(t.Sin(t.Cast(b.float(), tensor.Float32))))
	}
	grads := t.Backward(loss)
	return append(outputs, grads.Input(x), grads.Param(s.Weight)), nil
}

type builder struct {
	*Step
	t    *autograd.Tape
	rng  *rand.Rand
	made []*tensor.Tensor
}

func (b *builder) anyType() tensor.DType { return pick(b.rng, b.dtypes...) }

func (b *builder) floatType() tensor.DType {
	for {
		if dtype := b.anyType(); dtype.IsFloat() {
			return dtype
		}
	}
}

// recent returns one of the last few results.
func (b *builder) recent() *tensor.Tensor {
	return b.made[len(b.made)-1-b.rng.IntN(min(len(b.made), 1+b.rng.IntN(6)))]
}

func (b *builder) float() *tensor.Tensor { return b.floated(b.recent()) }

func (b *builder) floated(x *tensor.Tensor) *tensor.Tensor {
	if x.DType().IsFloat() {
		return x
	}
	return b.t.Cast(x, b.floatType())
}

// like returns an earlier result of x's shape, or a part of one that broadcasts to it.
func (b *builder) like(x *tensor.Tensor) *tensor.Tensor {
	same := slices.DeleteFunc(append(slices.Clone(b.made), x), func(y *tensor.Tensor) bool { return !slices.Equal(x.Shape(), y.Shape()) })
	y := pick(b.rng, same...)
	for axis := range y.Rank() {
		if y.Dim(axis) > 0 && b.rng.IntN(6) == 0 {
			y = b.t.Slice(y, axis, 0, 1, 1)
		}
	}
	return y
}

// next adds one operation, or a few that usually go together.
func (b *builder) next() *tensor.Tensor {
	kinds := []func(x *tensor.Tensor, axis int) *tensor.Tensor{b.curve, b.curve, b.pair, b.pair, b.pair, b.view, b.join, b.fold, b.fold, b.write, b.call}
	if !b.smooth {
		kinds = append(kinds, b.jump, b.jump)
	}
	x := b.recent()
	return pick(b.rng, kinds...)(x, b.rng.IntN(x.Rank()))
}

func (b *builder) curve(x *tensor.Tensor, _ int) *tensor.Tensor {
	t, x := b.t, b.floated(x)
	return pick(b.rng, t.Tanh, t.Sigmoid, t.Softplus, t.SiLU, t.GELU, t.GELUTanh, t.Cos, t.Neg,
		func(x *tensor.Tensor) *tensor.Tensor { return t.Affine(x, 0.3, -0.7) },
		func(x *tensor.Tensor) *tensor.Tensor { return t.Exp(t.Tanh(x)) },
		func(x *tensor.Tensor) *tensor.Tensor { return t.Log1p(t.Square(x)) },
		func(x *tensor.Tensor) *tensor.Tensor { return t.Rsqrt(t.Shift(t.Square(x), 1)) },
		func(x *tensor.Tensor) *tensor.Tensor {
			return t.PowScalar(t.Shift(t.Sigmoid(x), 0.5), pick(b.rng, 2, 3, 0.5, 1.5, -1))
		},
		func(x *tensor.Tensor) *tensor.Tensor { return t.Dropout(b.Generator, x, 0.3) },
	)(x)
}

func (b *builder) pair(x *tensor.Tensor, _ int) *tensor.Tensor {
	t, y := b.t, b.like(x)
	switch b.rng.IntN(6) {
	case 0:
		return t.Sub(b.floated(x), y)
	case 1:
		return t.Div(x, t.Shift(t.Sigmoid(y), 1))
	case 2:
		return t.MulAdd(x, t.Tanh(y), b.like(x))
	case 3:
		return t.Mul(x, t.Sigmoid(y))
	}
	return t.Add(y, x)
}

// jump is for functions that are not continuous, and for other types.
func (b *builder) jump(x *tensor.Tensor, axis int) *tensor.Tensor {
	t, y := b.t, b.like(x)
	switch b.rng.IntN(10) {
	case 0, 1, 2:
		return t.Cast(t.Clamp(x, 0, 100), b.anyType())
	case 3:
		return t.Where(t.Less(x, y), x, b.like(x))
	case 4:
		return t.Maximum(x, t.Mul(x, y))
	case 5:
		return t.Equal(t.Floor(x), t.Sign(y))
	case 6:
		return t.Affine(t.Abs(x), 3, 1)
	case 7:
		if x.Len() > 0 {
			return t.Sub(b.floated(x), t.Unsqueeze(t.Max(x, axis), axis))
		}
	case 8:
		return t.Add(x, ops.Uniform(t.Ops(), b.Generator, b.floatType(), 0, 1, x.Shape()...))
	}
	return t.LeakyReLU(b.floated(x), pick(b.rng, 0, 0.1))
}

func (b *builder) view(x *tensor.Tensor, axis int) *tensor.Tensor {
	t, size := b.t, x.Dim(axis)
	switch b.rng.IntN(6) {
	case 0:
		return t.Transpose(x, axis, b.rng.IntN(x.Rank()))
	case 1:
		return t.Contiguous(t.Permute(x, b.rng.Perm(x.Rank())...))
	case 2:
		return t.Slice(x, axis, b.rng.IntN(size/2+1), size, 1+b.rng.IntN(2))
	case 3:
		return t.Flatten(x, axis)
	case 4:
		if size%2 == 0 && x.Rank() < 5 {
			return t.Reshape(x, slices.Replace(x.Shape(), axis, axis+1, size/2, 2)...)
		}
	}
	if size == 0 {
		return t.Detach(x)
	}
	return t.Expand(t.Slice(x, axis, size-1, size, 1), x.Shape()...)
}

// join takes a tensor apart, and puts it together otherwise.
func (b *builder) join(x *tensor.Tensor, axis int) *tensor.Tensor {
	t, x, size := b.t, b.floated(x), x.Dim(axis)
	pieces := t.Chunk(x, 2+b.rng.IntN(3), axis)
	if size%2 == 0 && x.Rank() < 5 && b.rng.IntN(3) == 0 {
		even, odd := t.Slice(x, axis, 0, size, 2), t.Slice(x, axis, 1, size, 2)
		return t.Reshape(t.Stack(axis+1, t.Sub(even, odd), t.Mul(even, t.Tanh(odd))), x.Shape()...)
	}
	if slices.Equal(pieces[0].Shape(), pieces[len(pieces)-1].Shape()) && b.rng.IntN(3) == 0 {
		return t.Mul(t.Sigmoid(pieces[0]), pieces[len(pieces)-1])
	}
	slices.Reverse(pieces)
	pieces[0] = t.Neg(pieces[0])
	return t.Concat(axis, pieces...)
}

func (b *builder) fold(x *tensor.Tensor, axis int) *tensor.Tensor {
	t, x, kept := b.t, b.floated(x), x.Shape()
	if x.Len() == 0 {
		return t.Add(x, t.Sum(x))
	}
	axes := []int{pick(b.rng, axis, x.Rank()-1)}
	for other := range x.Rank() {
		if other != axes[0] && b.rng.IntN(4) == 0 {
			axes = append(axes, other)
		}
	}
	for _, axis := range axes {
		kept[axis] = 1
	}
	mean := func(x *tensor.Tensor) *tensor.Tensor { return t.Reshape(t.Mean(x, axes...), kept...) }
	switch b.rng.IntN(3) {
	case 0:
		return t.Mul(x, t.Rsqrt(t.Shift(mean(t.Square(x)), 0.5)))
	case 1:
		return t.Sub(x, mean(x))
	}
	return t.Add(x, mean(t.Mul(x, t.Tanh(b.like(x)))))
}

// write changes a tensor in place, between a read of its old values and one of its new.
func (b *builder) write(x *tensor.Tensor, axis int) *tensor.Tensor {
	t, c, x := b.t, b.t.Ops(), b.floated(x)
	target := ops.Clone(c, t.Detach(x))
	if slices.Equal(x.Shape(), b.shape) && b.rng.IntN(2) == 0 {
		target = t.Param(b.Buffer)
	}
	before, size := ops.Tanh(c, target), x.Dim(axis)
	from, to := b.rng.IntN(size/2+1), b.rng.IntN(size/2+1)
	switch part := target.Slice(axis, to, to+size/2, 1); b.rng.IntN(4) {
	case 0:
		ops.Copy(c, target, ops.Add(c, before, t.Detach(x)))
	case 1:
		ops.Copy(c, part, target.Slice(axis, from, from+size/2, 1))
	case 2:
		ops.Copy(c, part, ops.Full(c, target.DType(), 0.1))
	default:
		ops.Copy(c, part, ops.Cos(c, t.Detach(x).Slice(axis, from, from+size/2, 1)))
	}
	return t.Add(x, t.Cast(ops.Sub(c, target, before), x.DType()))
}

// call puts a kernel that does not fuse between the loops.
func (b *builder) call(x *tensor.Tensor, axis int) *tensor.Tensor {
	t, x := b.t, b.floated(x)
	n := x.Dim(-1)
	if n > 4 && b.rng.IntN(3) == 0 {
		weight := t.Shift(t.Cos(t.Arange(tensor.Float32, 0, float64(n), 1)), 1)
		if x.Len() > 0 && b.rng.IntN(2) == 0 {
			weight = t.Mean(t.Reshape(t.Tanh(x), -1, n), 0) // which has a gradient
		}
		if b.rng.IntN(2) == 0 {
			return t.RMSNorm(x, -1, weight, 0.1)
		}
		return t.LayerNorm(x, -1, weight, weight, 0.1)
	}
	if n == 0 || n > 100 || b.rng.IntN(3) == 0 {
		return t.Softmax(x, axis)
	}
	weight := t.Scale(t.Cos(t.Reshape(t.Cast(t.Arange(tensor.Float32, 0, float64(n*n), 1), x.DType()), n, n)), 1/float64(n))
	y := t.MatMul(x, weight)
	switch b.rng.IntN(4) {
	case 0:
		y = t.Add(y, t.Select(weight, 0, 0))
	case 1:
		y = t.Add(y, x)
	}
	if !b.smooth && b.rng.IntN(2) == 0 {
		y = t.ReLU(y)
	}
	return y
}
