package autograd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// ErrWrongGradient is the cause of the error with which [CheckGrad] reports a
// disagreement.
var ErrWrongGradient = errors.New("the gradient disagrees with finite differences")

// A CheckOption is [WithStep], [WithTolerance], [WithSamples], [WithOrder] or an
// [Option] for the tapes.
type CheckOption interface{ applyCheck(*checker) }

type checkOption func(*checker)

func (f checkOption) applyCheck(c *checker) { f(c) }
func (o Option) applyCheck(c *checker)      { c.opts = append(c.opts, o) }

// WithStep sets how far each way CheckGrad moves a value, in place of 1e-6.
func WithStep(step float64) CheckOption { return checkOption(func(c *checker) { c.step = step }) }

// WithTolerance sets the relative difference that CheckGrad allows beyond
// rounding, in place of 1e-5.
func WithTolerance(tolerance float64) CheckOption {
	return checkOption(func(c *checker) { c.tolerance = tolerance })
}

// WithSamples sets how many elements of each tensor CheckGrad moves one at a
// time, in place of 100.
func WithSamples(n int) CheckOption { return checkOption(func(c *checker) { c.samples = n }) }

// WithOrder has CheckGrad check [Tape.Grad] too, and derivatives up to the nth.
func WithOrder(n int) CheckOption { return checkOption(func(c *checker) { c.order = n }) }

// CheckGrad compares the gradients that Backward gives for f's result, of any
// shape, with central differences. It checks each float input, and each
// trainable parameter that f reads; all of them must be float64 (see nn.Cast).
// In each it moves a sample of the elements one at a time, and then all at once
// in a random direction. The first disagreement is returned as an error that
// wraps [ErrWrongGradient].
//
// f runs many times under [Train], and must give the same result each time:
// seed any generator inside it. Parameters and buffers are left as they were.
// Keep the values away from kinks, such as a ReLU's at 0. The float inputs are watched.
func CheckGrad(ctx context.Context, dev tensor.Device, f func(t *Tape, inputs []*tensor.Tensor) *tensor.Tensor, inputs []*tensor.Tensor, opts ...CheckOption) (err error) {
	c := &checker{
		ctx: ctx, dev: dev, f: f, inputs: slices.Clone(inputs), rng: rand.New(rand.NewPCG(1, 1)),
		step: 1e-6, tolerance: 1e-5, samples: 100, order: 1, state: map[*Param]*tensor.Tensor{},
	}
	defer func() {
		for p, x := range c.state {
			err = cmp.Or(err, p.Set(x))
		}
	}()
	defer kernel.Catch(&err)
	for _, opt := range kernel.Options(opts) {
		opt.applyCheck(c)
	}
	if !(c.step > 0 && c.tolerance >= 0 && c.samples >= 0 && c.order >= 1) {
		kernel.Failf("CheckGrad cannot use step %g, tolerance %g, %d samples and order %d", c.step, c.tolerance, c.samples, c.order)
	}
	for first := c.order; c.order > 0; c.order-- {
		if err := c.checkAll(); err != nil && c.order < first {
			return fmt.Errorf("%w, in the derivative of order %d", err, first-c.order+1)
		} else if err != nil {
			return err
		}
		c.f = c.gradientsOf(c.f)
	}
	return nil
}

// gradientsOf returns a function whose result holds all of f's gradients, for an
// output gradient that depends on the output.
func (c *checker) gradientsOf(f func(*Tape, []*tensor.Tensor) *tensor.Tensor) func(*Tape, []*tensor.Tensor) *tensor.Tensor {
	variables, weights, scale := c.variables, tensor.FromSlice(c.weights), 1/(1+c.size)
	return func(t *Tape, inputs []*tensor.Tensor) *tensor.Tensor {
		y := f(t, slices.Clone(inputs))
		dy := t.Add(t.Reshape(t.Input(weights), y.Shape()...), t.Scale(t.MaskedFill(y, t.Not(t.IsFinite(y)), 0), scale))
		grads := t.VJP(y, dy, onTape(t, variables, inputs)...)
		for i, g := range grads {
			grads[i] = t.Reshape(g, g.Len())
		}
		return t.Concat(0, grads...)
	}
}

func onTape(t *Tape, variables []*variable, inputs []*tensor.Tensor) (xs []*tensor.Tensor) {
	for _, v := range variables {
		if v.param != nil {
			xs = append(xs, t.Param(v.param))
		} else {
			xs = append(xs, inputs[v.input])
		}
	}
	return xs
}

func (c *checker) checkAll() error {
	if err := cmp.Or(c.resetBuffers(), Train(c.ctx, c.dev, c.differentiate, c.opts...)); err != nil {
		return err
	}
	again, err := c.evaluate()
	if err != nil {
		return err
	}
	if !(math.Abs(c.slope(again, c.result)) <= c.noise) {
		kernel.Failf("CheckGrad's function gives NaN, or another result each time: seed its generators inside it")
	}
	for _, v := range c.variables {
		if err := c.check(v); err != nil {
			return err
		}
	}
	return nil
}

type checker struct {
	ctx             context.Context
	dev             tensor.Device
	f               func(*Tape, []*tensor.Tensor) *tensor.Tensor
	inputs          []*tensor.Tensor
	opts            []Option
	step, tolerance float64
	samples, order  int
	rng             *rand.Rand

	state     map[*Param]*tensor.Tensor // the first value of each that f reads
	variables []*variable
	// What is differentiated is the sum of the result times random weights.
	result, weights []float64
	size            float64 // the norm of the result
	noise           float64 // the slope that rounding alone can make
}

// A variable is an input or a parameter.
type variable struct {
	name  string
	param *Param // or else it is
	input int
	shape []int
	value []float64
	grads map[string][]float64 // by the method that gave it
}

func (c *checker) add(v *variable, x *tensor.Tensor) {
	if x.DType() != tensor.Float64 {
		kernel.Failf("%s is %v, but finite differences need float64", v.name, x.DType())
	}
	v.shape, v.value, v.grads = x.Shape(), tensor.ToSlice[float64](x), map[string][]float64{"Backward": make([]float64, x.Len())}
	c.variables = append(c.variables, v)
}

func (c *checker) set(v *variable, values []float64) error {
	x := tensor.FromSlice(values).Reshape(v.shape...)
	if v.param != nil {
		return v.param.Set(x)
	}
	c.inputs[v.input] = x
	return nil
}

// differentiate finds the variables, and their gradients by Backward.
func (c *checker) differentiate(t *Tape) error {
	inputs := c.upload(t)
	c.variables = nil
	for i, x := range inputs {
		if x != nil && x.DType().IsFloat() {
			c.add(&variable{name: fmt.Sprint("input ", i), input: i}, x)
		}
	}
	t.meet = c.meet
	y := c.f(t, slices.Clone(inputs))
	t.meet = nil
	exec.Alive(y)
	exec.Expect("the result", y, tensor.Float64, y.Shape()...)
	if len(c.variables) == 0 {
		kernel.Failf("there is nothing to check: no float input, and no trainable parameter")
	}
	c.result, c.weights = tensor.ToSlice[float64](y), c.direction(y.Len())
	c.size = 0
	for _, v := range c.result {
		if !math.IsInf(v, 0) {
			c.size = math.Hypot(c.size, v)
		}
	}
	c.noise = 0x1p-46 * c.size / c.step
	if !t.tracks(y) {
		return nil
	}
	dy := t.Input(tensor.FromSlice(c.weights).Reshape(y.Shape()...))
	if c.order > 1 {
		for i, g := range t.VJP(y, dy, onTape(t, c.variables, inputs)...) {
			c.variables[i].grads["Grad"] = tensor.ToSlice[float64](g)
		}
	}
	grads := t.Backward(y, WithOutputGrad(dy))
	for _, v := range c.variables {
		g := grads.whole(v.param)
		if v.param == nil {
			g = grads.Input(inputs[v.input])
		}
		if g != nil {
			v.grads["Backward"] = tensor.ToSlice[float64](g)
		}
	}
	return nil
}

// meet notes a parameter or buffer that f is about to use.
func (c *checker) meet(p *Param) {
	if c.state[p] == nil {
		c.state[p] = exec.HostCopy(p.value)
	}
	if p.Trainable() && !slices.ContainsFunc(c.variables, func(v *variable) bool { return v.param == p }) {
		c.add(&variable{name: "parameter " + cmp.Or(p.Name(), fmt.Sprint("of shape ", p.value.Shape())), param: p}, c.state[p])
	}
}

func (c *checker) upload(t *Tape) []*tensor.Tensor {
	inputs := slices.Clone(c.inputs)
	for i, x := range inputs {
		if x == nil {
			continue
		}
		if inputs[i] = t.Input(t.Detach(x)); x.DType().IsFloat() { // x may be a parameter's Value
			inputs[i] = t.Watch(inputs[i])
		}
	}
	return inputs
}

// direction returns random numbers of either sign, none of them near 0.
func (c *checker) direction(n int) []float64 {
	d := make([]float64, n)
	for i := range d {
		u := c.rng.Float64() - 0.5
		d[i] = u + math.Copysign(0.5, u)
	}
	return d
}

func (c *checker) resetBuffers() (err error) {
	for p, x := range c.state {
		if p.IsBuffer() {
			err = cmp.Or(err, p.Set(x))
		}
	}
	return err
}

// evaluate returns f's result, from the buffers' first values.
func (c *checker) evaluate() (y []float64, err error) {
	if err := c.resetBuffers(); err != nil {
		return nil, err
	}
	err = Train(c.ctx, c.dev, func(t *Tape) error {
		if y = tensor.ToSlice[float64](c.f(t, c.upload(t))); len(y) != len(c.result) {
			kernel.Failf("the result had %d elements, and now has %d", len(c.result), len(y))
		}
		return nil
	}, c.opts...)
	return y, err
}

func (c *checker) slope(above, below []float64) (sum float64) {
	for i, w := range c.weights {
		if above[i] != below[i] { // an infinity that stays is flat
			sum += w * (above[i] - below[i])
		}
	}
	return sum / (2 * c.step)
}

func (c *checker) check(v *variable) error {
	n := len(v.value)
	for _, i := range c.rng.Perm(n)[:min(n, c.samples)] {
		unit := make([]float64, n)
		unit[i] = 1
		if err := c.along(v, unit, fmt.Sprint("element ", i)); err != nil {
			return err
		}
	}
	if err := c.along(v, c.direction(n), "all elements at once"); err != nil {
		return err
	}
	return c.set(v, v.value)
}

// along compares the two derivatives in one direction.
func (c *checker) along(v *variable, direction []float64, what string) (err error) {
	var results [2][]float64
	for side, step := range [...]float64{c.step, -c.step} {
		moved := slices.Clone(v.value)
		for i, d := range direction {
			moved[i] += step * d
		}
		if err = c.set(v, moved); err == nil {
			results[side], err = c.evaluate()
		}
		if err != nil {
			return err
		}
	}
	numeric := c.slope(results[0], results[1])
	for _, method := range slices.Sorted(maps.Keys(v.grads)) {
		var exact, size float64
		for i, d := range direction {
			if term := d * v.grads[method][i]; d != 0 {
				exact, size = exact+term, math.Hypot(size, term)
			}
		}
		if math.IsInf(size, 0) || !(math.Abs(exact-numeric) <= c.tolerance*size+c.noise) {
			return fmt.Errorf("spool: %s, %s: %w: %s gives %.9g, and differences %.9g", v.name, what, ErrWrongGradient, method, exact, numeric)
		}
	}
	return nil
}
