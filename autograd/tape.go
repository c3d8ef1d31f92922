// Package autograd runs tensor operations eagerly on a tape, and differentiates
// them in reverse.
//
//	err := autograd.Train(ctx, dev, func(t *autograd.Tape) error {
//		loss := t.CrossEntropy(model.Forward(t, t.Input(x)), t.Input(y))
//		return opt.Step(t.Backward(loss))
//	})
//
// The tape carries the mode and the precision, and owns every tensor made under
// it. Its methods mean what PyTorch's do; package ops documents the shapes and
// settings of those that it shares. Misuse and device failure panic with a
// [*tensor.Error], which [Train] and [Infer] return, with all memory freed.
package autograd

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"

	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/program"
	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/internal/trace"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// A Tape runs operations and records those that a gradient will flow through.
// It is for one goroutine at a time, and only until the function that received it
// returns. If two overlap on it, the later one's operation panics, and the work fails.
type Tape struct {
	settings
	ops   *ops.Context
	exec  *exec.Context // the same, from the inside
	trace func(trace.Call)
	meet  func(*Param) // if set, it is told of each parameter before its use

	nodes   []*node // inputs before outputs
	made    int     // nodes, those that Recompute has taken back included
	leaves  map[*Param]*node
	held    []*tensor.Tensor
	regions []*region
	// over says that the tape has ended. It also stands for the tape in tensors that
	// outlive it, which must not keep the tape itself alive.
	over *atomic.Bool
}

type settings struct {
	training, recording bool
	precision           tensor.DType // Float16, BFloat16, or 0 for no mixing
	scaler              *LossScaler
	lossScale           *tensor.Tensor // by which gradients are multiplied, while a Backward scales them
	profile             *Profile
	checkNaN, checkCuts bool
	substitutes         *substitution

	// For a compiled step:
	replay  *bool // nil to replay where the device has graphs
	program program.Options
}

// An Option changes how a tape runs.
type Option func(*settings)

func (s *settings) apply(opts []Option) {
	for _, opt := range kernel.Options(opts) {
		opt(s)
	}
}

// WithEvalMode makes Train record gradients while layers behave as under Infer.
func WithEvalMode() Option { return func(s *settings) { s.training = false } }

// WithPrecision runs convolutions and matrix products of float32 tensors in
// tensor.BFloat16 or tensor.Float16; tensor.Float32 changes nothing. Parameters,
// statistics, sums and losses stay float32.
// Training in Float16 also needs [WithLossScaler].
func WithPrecision(dtype tensor.DType) Option { return func(s *settings) { s.precision = dtype } }

// WithLossScaler keeps Float16 gradients in range. At any other precision it
// does nothing.
func WithLossScaler(scaler *LossScaler) Option { return func(s *settings) { s.scaler = scaler } }

// WithNaNCheck fails the first operation, forward or backward, whose result
// holds a NaN. It waits for the device after each, so it is for debugging.
func WithNaNCheck() Option { return func(s *settings) { s.checkNaN = true } }

// ErrNaN is the cause of the failure that [WithNaNCheck] asks for.
var ErrNaN = exec.ErrNaN

// Train calls f with a tape that records, in training mode, and then frees
// every tensor made under it. It returns f's error, or that of the operation
// that failed or found ctx cancelled. It does not wait for the device.
func Train(ctx context.Context, dev tensor.Device, f func(t *Tape) error, opts ...Option) error {
	return exec.Run(ctx, dev, func(c *exec.Context) error { return run(c, true, opts, f) })
}

// Infer is Train in evaluation mode, with nothing recorded. It writes to no
// model, so any number of calls can share one.
func Infer(ctx context.Context, dev tensor.Device, f func(t *Tape) error, opts ...Option) error {
	return exec.Run(ctx, dev, func(c *exec.Context) error { return run(c, false, opts, f) })
}

func run(c *exec.Context, train bool, opts []Option, f func(*Tape) error) error {
	t := &Tape{ops: (*ops.Context)(c), exec: c, trace: trace.From(c.Context()), over: new(atomic.Bool)}
	t.training, t.recording = train, train
	exec.Require("the function", f != nil)
	t.apply(opts)
	switch t.precision {
	case 0, tensor.Float32:
		t.precision = 0
	case tensor.Float16, tensor.BFloat16:
	default:
		kernel.Failf("precision %v is not float32, bfloat16 or float16", t.precision)
	}
	inspection := exec.Inspection{NaN: t.checkNaN}
	if t.profile != nil {
		var events []exec.Event
		inspection.Event = func(e exec.Event) { events = append(events, e) }
		defer func() { t.profile.add(events) }()
	}
	c.Inspect(inspection)
	c.AtEnd(func() {
		for _, n := range t.nodes {
			n.consume()
		}
		for _, r := range t.regions {
			r.release()
		}
		releaseAll(t.held)
		t.over.Store(true)
	})
	return f(t)
}

// Training reports whether layers such as BatchNorm and Dropout are active.
func (t *Tape) Training() bool { return t.training }

// Recording reports whether operations are being recorded.
func (t *Tape) Recording() bool { return t.recording }

// Device returns where the tape's operations run.
func (t *Tape) Device() tensor.Device { return t.ops.Device() }

// Ops returns the tape's context for package ops, whose calls are not recorded.
func (t *Tape) Ops() *ops.Context { return t.ops }

// Input returns x on the tape's device, copying it only if it is elsewhere.
func (t *Tape) Input(x *tensor.Tensor) *tensor.Tensor {
	return t.record(call("Input"), t.ops.Input(x), grad(x, identity))
}

// Watch is Input for a tensor whose gradient is wanted; [Grads.Input] has it
// after Backward. x may also be a result on the tape. Use the returned tensor.
func (t *Tape) Watch(x *tensor.Tensor) *tensor.Tensor {
	x = t.Input(x)
	if !t.recording {
		kernel.Failf("Watch needs a tape that records: use Train, with WithEvalMode if need be")
	}
	exec.Float("a watched tensor", x)
	n := t.source(x)
	if n == nil {
		n = t.attach("Watch", x)
	}
	n.watched = true
	return x
}

// Param returns p's value for use on the tape. Unless p is frozen or a buffer,
// Backward gives its gradient. A nil p gives nil.
func (t *Tape) Param(p *Param) *tensor.Tensor {
	if p == nil {
		return nil
	}
	t.exec.Claim()
	defer t.exec.Yield()
	for s := t.substitutes; s != nil; s = s.outer {
		if x, ok := s.values[p]; ok {
			return t.same(t.exec.Alias(x), x)
		}
	}
	exec.Alive(p.value)
	exec.Follow(t.exec, &p.frozen)
	if t.meet != nil {
		t.meet(p)
	}
	if p.buffer {
		t.exec.Preserve(p.value) // Set would go unnoticed
	}
	h := kernel.Handle(p.value).View()
	h.Node = nil
	x := kernel.Tensor(h)
	t.report(call("Param", p), x)
	if !t.recording || !p.Trainable() {
		return x
	}
	if n, ok := t.leaves[p]; ok {
		h.Node = n
		return t.descend(x, viaRetain)
	}
	if t.leaves == nil {
		t.leaves = map[*Param]*node{}
	}
	t.leaves[p] = t.attach("Param", x)
	t.leaves[p].param = p
	return x
}

// A substitution is a call of Substitute, within those that enclose it.
type substitution struct {
	values map[*Param]*tensor.Tensor
	outer  *substitution
}

// Substitute is Scope for an f in which Param gives values[i] for params[i], with
// that value's gradient. A model can so run on weights that were computed, such as
// those after an inner step of meta-learning.
func (t *Tape) Substitute(params []*Param, values []*tensor.Tensor, f func() *tensor.Tensor) *tensor.Tensor {
	o := t.exec.Begin("Substitute", values...)
	if len(params) != len(values) || slices.Contains(params, nil) {
		kernel.Failf("each of the %d values needs a parameter that is not nil", len(values))
	}
	s := &substitution{make(map[*Param]*tensor.Tensor, len(params)), t.substitutes}
	for i, p := range params {
		exec.Alive(p.value)
		exec.Expect("the value for "+cmp.Or(p.Name(), "a parameter"), values[i], values[i].DType(), kernel.Shape(p.value)...)
		s.values[p] = values[i]
	}
	o.End()
	defer func() { t.substitutes = s.outer }()
	t.substitutes = s
	return t.Scope(f)
}

// Keep returns a tensor that shares x's elements, carries no gradient and
// outlives the tape. The caller releases it. If x has a gradient, this tape
// refuses to record a use of the result.
func (t *Tape) Keep(x *tensor.Tensor) *tensor.Tensor {
	kept := t.ops.Keep(x)
	if n, ok := kernel.Handle(x).Node.(*node); ok && n.tape == t {
		kernel.Handle(kept).Node = store.Untracked{From: t.over}
	}
	return kept
}

// Hold returns x, with its gradient, as a tensor that lasts until the tape ends.
// It lets a second result, such as a penalty or a feature map, out of a Scope, a
// Layer or an nn.Sequential.
func (t *Tape) Hold(x *tensor.Tensor) *tensor.Tensor {
	o := t.exec.Begin("Hold", x)
	held := x.Retain()
	t.held = append(t.held, held)
	o.End()
	return t.same(held, x)
}

// same returns y, which shares x's elements, at x's own place on the tape. Unlike
// a result of Input, it can then stand for x as a variable of Grad.
func (t *Tape) same(y, x *tensor.Tensor) *tensor.Tensor {
	t.report(call("Input"), y, x)
	if !x.DType().IsFloat() || !t.takes("Input", y, list(x)) {
		return y
	}
	return t.source(x).claim(t.descend(y, viaRetain))
}

// Detach returns x's value, through which no gradient flows.
func (t *Tape) Detach(x *tensor.Tensor) *tensor.Tensor {
	return t.record(call("Detach"), t.exec.Alias(x), constant(x))
}

// NoGrad returns f's result, and records nothing while f runs.
func (t *Tape) NoGrad(f func() *tensor.Tensor) *tensor.Tensor {
	exec.Require("NoGrad's function", f != nil)
	defer func(was bool) { t.recording = was }(t.recording)
	t.recording = false
	y := f()
	if y != nil && kernel.Handle(y).Lineage != nil && kernel.Handle(y).Node == nil {
		kernel.Handle(y).Lineage = nil // this cut is meant
	}
	return y
}

// Scope calls f, and frees the tensors that it made except its result and those
// from [Tape.Hold]. What Backward needs of them is kept.
func (t *Tape) Scope(f func() *tensor.Tensor) *tensor.Tensor { return t.ops.Scope(f) }

// MultiScope is Scope for a function with several results, any of which may be nil.
func (t *Tape) MultiScope(f func() []*tensor.Tensor) []*tensor.Tensor {
	exec.Require("the scope's function", f != nil)
	mark := t.exec.Mark()
	ys := f()
	t.exec.ReleaseSince(mark, ys...)
	return ys
}

// Layer is Scope with a name, which errors and profiles give for f's operations.
func (t *Tape) Layer(name string, f func() *tensor.Tensor) *tensor.Tensor {
	place := t.exec.Place()
	outer := place.Layer
	place.Layer = name
	y := t.exec.Hooks().Pass(name, t.Scope(f))
	place.Layer = outer // not deferred: a failure is described after the stack unwinds
	return y
}
