package optim

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// An LBFGS minimises a smooth loss that is the same at every evaluation, such as that of a
// whole data set. It estimates the curvature from its last moves, and for each of those it
// keeps two copies of the parameters. It is for one goroutine at a time.
type LBFGS struct {
	params                           []*autograd.Param `spool:"-"`
	rate                             float64
	iterations, evaluations, history int
	gradTolerance, changeTolerance   float64
	search                           bool
	memory                           memory `spool:"-"`
}

// An LBFGSOption is a setting of [NewLBFGS].
type LBFGSOption func(*LBFGS)

// NewLBFGS returns L-BFGS for parameters of one type. Each Step has up to 20 iterations, which
// remember 100 moves. They move by rate times their estimate, so the rate is usually 1.
func NewLBFGS(params []*autograd.Param, rate float64, opts ...LBFGSOption) *LBFGS {
	l := &LBFGS{rate: rate, iterations: 20, history: 100, gradTolerance: 1e-7, changeTolerance: 1e-9}
	seen := map[*autograd.Param]bool{}
	for _, p := range params {
		if !seen[p] {
			l.params, seen[p] = append(l.params, p), true
		}
	}
	for _, opt := range kernel.Options(opts) {
		opt(l)
	}
	if l.evaluations == 0 {
		l.evaluations = l.iterations + l.iterations/4
	}
	return l
}

// WithStrongWolfe makes each iteration search along its direction for a point where the
// loss has fallen and its slope has flattened. Without it the loss may rise, or diverge.
func WithStrongWolfe() LBFGSOption { return func(l *LBFGS) { l.search = true } }

// WithIterations sets the most iterations in a Step.
func WithIterations(n int) LBFGSOption { return func(l *LBFGS) { l.iterations = n } }

// WithEvaluations ends a Step once the loss has been evaluated n times. The default is 1.25 times the iterations.
func WithEvaluations(n int) LBFGSOption { return func(l *LBFGS) { l.evaluations = n } }

// WithHistory sets how many moves are remembered.
func WithHistory(n int) LBFGSOption { return func(l *LBFGS) { l.history = n } }

// WithTolerances ends a Step when no element of the gradient is above grad, by default 1e-7,
// or when the loss or the parameters change by less than change, by default 1e-9.
func WithTolerances(grad, change float64) LBFGSOption {
	return func(l *LBFGS) { l.gradTolerance, l.changeTolerance = grad, change }
}

// Step takes several iterations, and returns the loss from before the first, as PyTorch does. It
// calls f under [autograd.Train], with opts, for each evaluation of the scalar loss, and takes the
// gradient itself. A parameter that is frozen, or that the loss does not depend on, stays as it is.
//
// If f fails or panics, or ctx is cancelled, the parameters and the state are as they were before
// the Step. So too if the loss or its gradient is not finite, which is [autograd.ErrNaN]; but a line
// search backs away from such a point. Step waits for the device, and cannot be part of a compiled step.
func (l *LBFGS) Step(ctx context.Context, dev tensor.Device, f func(t *autograd.Tape) (*tensor.Tensor, error), opts ...autograd.Option) (loss float64, err error) {
	defer kernel.Catch(&err)
	exec.Require("the context", ctx != nil)
	exec.Require("the function", f != nil)
	// Only the evaluations are cancelled, so that the parameters can always be put back.
	err = ops.Run(context.WithoutCancel(ctx), dev, func(c *ops.Context) (err error) {
		l.check(c)
		d := &descent{LBFGS: l, c: c, train: func(g func(*autograd.Tape) error) error { return autograd.Train(ctx, dev, g, opts...) }, f: f}
		start := d.flatten(func(p *autograd.Param) *tensor.Tensor { return p.Value() })
		d.now = l.memory.on(c, start).retain()
		done := false
		defer func() {
			if d.now.release(); !done {
				err = errors.Join(err, ops.Run(context.WithoutCancel(ctx), dev, func(c *ops.Context) error { l.place(c, start); return nil }))
			}
		}()
		if loss, err = d.run(start); err == nil {
			l.memory, d.now, done = d.now, l.memory, true
		}
		return err
	})
	return loss, err
}

func (l *LBFGS) check(c *ops.Context) {
	op := (*exec.Context)(c).Begin("LBFGS.Step")
	switch {
	case len(l.params) == 0:
		kernel.Failf("the optimizer has no parameters")
	case !(l.rate >= 0) || math.IsInf(l.rate, 0):
		kernel.Failf("the learning rate is %g", l.rate)
	case min(l.iterations, l.evaluations, l.history) < 1:
		kernel.Failf("the iterations, evaluations and history are %d, %d and %d, want at least 1", l.iterations, l.evaluations, l.history)
	case !(l.gradTolerance >= 0 && l.changeTolerance >= 0):
		kernel.Failf("the tolerances are %g and %g, want at least 0", l.gradTolerance, l.changeTolerance)
	}
	for _, p := range l.params {
		exec.Require("a parameter", p != nil && p.Value() != nil)
		op.Optional(p.Value())
		if p.IsBuffer() {
			kernel.Failf("%s is a buffer, not a parameter", describe(p))
		}
		if dtype := p.Value().DType(); dtype < tensor.Float32 || dtype != l.params[0].Value().DType() {
			kernel.Failf("%s is %v, but the parameters must be all float32 or all float64", describe(p), dtype)
		}
	}
	op.End()
}

// size returns the length of a vector with all the parameters' elements.
func (l *LBFGS) size() (n int) {
	for _, p := range l.params {
		exec.Require("a parameter", p != nil && p.Value() != nil)
		n += p.Value().Len()
	}
	return n
}

// parts calls f with each parameter's part of such a vector.
func (l *LBFGS) parts(x *tensor.Tensor, f func(p *autograd.Param, part *tensor.Tensor)) {
	at := 0
	for _, p := range l.params {
		if n := p.Value().Len(); n > 0 {
			f(p, x.Slice(0, at, at+n, 1).Reshape(p.Value().Shape()...))
			at += n
		}
	}
}

// place sets the parameters to the vector x.
func (l *LBFGS) place(c *ops.Context, x *tensor.Tensor) {
	l.parts(x, func(p *autograd.Param, part *tensor.Tensor) {
		if p.Trainable() {
			ops.Copy(c, p.Value(), part)
		}
	})
}

// A descent is one Step of L-BFGS.
type descent struct {
	*LBFGS
	c     *ops.Context
	train func(func(*autograd.Tape) error) error
	f     func(*autograd.Tape) (*tensor.Tensor, error)
	now   memory
	calls int // of f
}

// A point is a value of the parameters, with the loss and its gradient there.
type point struct {
	x, grad        *tensor.Tensor
	loss, steepest float64 // the second is the gradient's largest magnitude
}

func (p point) finite() bool { return p.loss-p.loss == 0 && p.steepest-p.steepest == 0 }

// flatten joins a tensor for each parameter into a vector. nil stands for zeros.
func (d *descent) flatten(of func(*autograd.Param) *tensor.Tensor) *tensor.Tensor {
	x := ops.Full(d.c, d.params[0].Value().DType(), 0, d.size())
	d.parts(x, func(p *autograd.Param, part *tensor.Tensor) {
		if from := of(p); from != nil {
			ops.Copy(d.c, part, from)
		}
	})
	return x
}

func (d *descent) evaluate(x *tensor.Tensor) (point, error) {
	at := point{x: x}
	d.place(d.c, x)
	d.calls++
	err := d.train(func(t *autograd.Tape) error {
		loss, err := d.f(t)
		if err != nil {
			return err
		}
		grads := t.Backward(loss, autograd.WithParams(d.params))
		if i := slices.IndexFunc(d.params, func(p *autograd.Param) bool { return grads.Rows(p) != nil }); i >= 0 {
			kernel.Failf("%s has a sparse gradient, but L-BFGS moves every row: use an ordinary embedding", describe(d.params[i]))
		}
		at.grad = d.flatten(grads.Param)
		at.loss, at.steepest = tensor.Item[float64](loss), d.largest(at.grad)
		return nil
	})
	return at, err
}

// visit is evaluate for a point that the descent cannot back away from.
func (d *descent) visit(x *tensor.Tensor) (point, error) {
	at, err := d.evaluate(x)
	if err == nil && !at.finite() {
		err = &tensor.Error{Op: "LBFGS.Step", Err: fmt.Errorf("the loss is %g, and its gradient reaches %g: %w", at.loss, at.steepest, autograd.ErrNaN)}
	}
	return at, err
}

func (d *descent) run(start *tensor.Tensor) (first float64, err error) {
	at, err := d.visit(start)
	if first = at.loss; err != nil || at.steepest <= d.gradTolerance {
		return first, err
	}
	c := (*exec.Context)(d.c)
	mark := c.Mark()
	for i, more := 1, true; more; i++ {
		if at, more, err = d.iterate(at, i == d.iterations); err != nil {
			return first, err
		}
		c.ReleaseSince(mark, at.x, at.grad)
	}
	d.place(d.c, at.x)
	return first, nil
}

// iterate makes one move, and says whether another is worth making.
func (d *descent) iterate(from point, last bool) (to point, more bool, err error) {
	next := d.recall(from.grad).retain()
	d.now.release()
	d.now = next
	m := &d.now
	if m.length = d.rate; m.iterations == 1 {
		m.length *= min(1, 1/tensor.Item[float64](ops.Sum(d.c, ops.Abs(d.c, from.grad))))
	}
	along := func(length float64) *tensor.Tensor { return mix(d.c, length, m.direction, 1, from.x) }
	slope, reach := d.dot(from.grad, m.direction), d.largest(m.direction)
	switch {
	case slope > -d.changeTolerance:
		return from, false, nil
	case d.search:
		s := lineSearch{origin: trial{from, 0, slope}, budget: d.evaluations - d.calls, reach: reach, tolerance: d.changeTolerance}
		s.try = func(length float64) (trial, error) {
			at, err := d.evaluate(along(length))
			if err != nil || !at.finite() {
				return trial{point{loss: math.Inf(1)}, length, math.NaN()}, err
			}
			return trial{at, length, d.dot(at.grad, m.direction)}, nil
		}
		var best trial
		best, err = s.run(m.length)
		to, m.length = best.point, best.length
	case last: // the next Step begins by evaluating it
		to = point{x: along(m.length)}
	default:
		to, err = d.visit(along(m.length))
	}
	return to, !last && d.calls < d.evaluations && to.steepest > d.gradTolerance &&
		reach*math.Abs(m.length) > d.changeTolerance && math.Abs(to.loss-from.loss) >= d.changeTolerance, err
}

// recall returns the memory after the last move has led to a gradient, with the next direction.
func (d *descent) recall(grad *tensor.Tensor) memory {
	m, c := d.now, d.c
	if m.iterations++; m.iterations == 1 {
		m.scale = 1
	} else {
		move, change := ops.Affine(c, m.direction, m.length, 0), ops.Sub(c, grad, m.grad)
		if curvature := d.dot(change, move); curvature > 1e-10 {
			m.pairs = slices.Concat(m.pairs[max(len(m.pairs)+1-d.history, 0):], []pair{{move, change, 1 / curvature}})
			m.scale = curvature / d.dot(change, change)
		}
	}
	// The two loops multiply by the inverse Hessian's estimate. Their scalars stay on the device.
	op := (*exec.Context)(c).Begin("LBFGS.Step", grad)
	q, terms, weights := ops.Affine(c, grad, -1, 0), op.Like(grad, grad.DType()), make([]*tensor.Tensor, len(m.pairs))
	project := func(x *tensor.Tensor, factor float64) *tensor.Tensor {
		return op.Reduce(kernel.Sum, op.Map(kernel.Map{Op: kernel.Mul, Out: terms, A: x, B: q}), q.DType(), exec.All, factor)
	}
	add := func(x, factor *tensor.Tensor) { op.Map(kernel.Map{Op: kernel.MulAdd, Out: q, A: x, B: factor, C: q}) }
	for i, p := range slices.Backward(m.pairs) {
		weights[i] = project(p.move, -p.inverse)
		add(p.change, weights[i])
	}
	op.Map(kernel.Map{Op: kernel.Affine, Out: q, A: q, P: m.scale})
	for i, p := range m.pairs {
		add(p.move, ops.Sub(c, project(p.change, -p.inverse), weights[i]))
	}
	m.direction, m.grad = op.End(q), grad
	return m
}

func (d *descent) read(f func() *tensor.Tensor) (value float64) {
	d.c.Scope(func() *tensor.Tensor { value = tensor.Item[float64](f()); return nil })
	return value
}

func (d *descent) dot(a, b *tensor.Tensor) float64 {
	return d.read(func() *tensor.Tensor { return ops.Sum(d.c, ops.Mul(d.c, a, b)) })
}

func (d *descent) largest(x *tensor.Tensor) float64 {
	return d.read(func() *tensor.Tensor { return ops.Max(d.c, ops.Abs(d.c, x)) })
}
