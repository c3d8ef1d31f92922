// Package optim holds the rules that update parameters, and the schedules of
// their learning rates. Rules and defaults are PyTorch's.
//
//	opt := optim.NewAdamW(nn.Params(model), 2e-3, optim.WithSchedule(optim.Cosine(steps)))
//	…
//	return opt.Step(t.Backward(loss))
package optim

import (
	"math"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/tensor"
)

// An Optimizer updates a set of parameters by one rule. Its state is made at the
// first step, on the parameters' device, and follows them if they move. It is
// for one goroutine at a time.
type Optimizer struct {
	settings `spool:"-"` // so that a model may keep its optimizer in a field
	rate     float64
	steps    int
	skips    *tensor.Tensor              // counted on the device; nil before the first step
	members  []*member                   `spool:"-"`
	mine     map[*autograd.Param]*member `spool:"-"`
	err      error                       // of the construction, for Step to return
}

// A member is one parameter, with its settings and its state.
type member struct {
	param *autograd.Param
	group
	rule  *Rule // nil if the device's own kernel updates it
	slots []slot
	state []*tensor.Tensor // for each slot
	step  *tensor.Tensor   // nil until there is state
}

// A slot is a tensor of a member's state. One with no name is not used.
type slot struct {
	name  string
	shape []int // nil for the parameter's own shape and layout
}

func newOptimizer(params []*autograd.Param, rate float64, s settings) *Optimizer {
	o := &Optimizer{settings: s, rate: rate, mine: map[*autograd.Param]*member{}}
	if o.err = o.enrol(params); o.err == nil {
		o.err = o.assignRules()
	}
	return o
}

func (o *Optimizer) enrol(params []*autograd.Param) error {
	type address struct {
		buffer *store.Buffer
		offset int
	}
	holders := map[address]*autograd.Param{}
	for i, p := range params {
		switch {
		case p == nil || p.Value() == nil:
			return store.Invalid("parameter %d is nil", i)
		case p.IsBuffer():
			return store.Invalid("%s is a buffer, not a parameter", describe(p))
		case o.mine[p] != nil:
			continue
		case p.Name() == "":
			p.SetName(unnamed)
		}
		h := kernel.Handle(p.Value())
		at := address{h.Buffer, h.Offset}
		if other := holders[at]; other != nil && p.Value().Len() > 0 && other.Value().Len() > 0 {
			// They would be tied on a CPU, and come apart on the way to a GPU.
			return store.Invalid("%s and %s were made from one tensor: give each its own, or tie them by sharing the *Param", describe(other), describe(p))
		}
		holders[at] = p
		m := &member{param: p, group: o.base}
		if o.noVectorDecay && p.Value().Rank() <= 1 {
			m.decay = 0
		}
		o.members, o.mine[p] = append(o.members, m), m
	}
	for _, g := range o.groups {
		for _, p := range g.params {
			if o.mine[p] == nil {
				return store.Invalid("%s is in a group, but is not among the optimizer's parameters", describe(p))
			}
			for _, opt := range g.opts {
				opt.applyGroup(&o.mine[p].group)
			}
		}
	}
	return o.check()
}

// unnamed marks a parameter that is in no model but does have an optimizer.
const unnamed = "parameter"

func describe(p *autograd.Param) string {
	if p == nil || p.Value() == nil {
		return "a nil parameter"
	}
	if name := p.Name(); name != "" && name != unnamed {
		return name
	}
	return "a parameter of shape " + shapeOf(p.Value())
}

// Params returns the parameters, each once, in the order in which State numbers them.
func (o *Optimizer) Params() []*autograd.Param {
	params := make([]*autograd.Param, len(o.members))
	for i, m := range o.members {
		params[i] = m.param
	}
	return params
}

// Steps returns how many steps have been taken, skipped ones included.
func (o *Optimizer) Steps() int { return o.steps }

// Skipped returns how many steps changed nothing, because a gradient was NaN or
// infinite. A few are normal while a loss scaler finds its scale; any others come
// from a bad batch, or from training that has diverged. It waits for the device.
func (o *Optimizer) Skipped() (n int, err error) {
	defer kernel.Catch(&err)
	if o.skips != nil {
		n = tensor.Item[int](o.skips)
	}
	return n, nil
}

// Rate returns the learning rate of the next step, with the schedule applied.
func (o *Optimizer) Rate() float64 {
	if o.schedule == nil {
		return o.rate
	}
	return o.rate * o.schedule(o.steps)
}

// SetRate replaces the learning rate given at construction.
func (o *Optimizer) SetRate(rate float64) { o.rate = rate }

// SetSteps moves the schedule to where it is after so many steps.
func (o *Optimizer) SetSteps(steps int) { o.steps = max(steps, 0) }

// Step updates the parameters from g, and advances the schedule. SGD, Adam, RMSprop and
// Adagrad take one kernel for all that share their settings. It does not wait for the device.
//
// If a gradient is NaN or infinite, in any precision, the step is skipped: the
// parameters and the rule's state stay as they are, and [Optimizer.Skipped] counts
// it. The schedule advances all the same, since only the device knows.
//
// Frozen parameters are passed over. It is an error if any other has no gradient
// (see [WithUnusedParams]), or if g has one for a parameter that belongs to no
// model and no optimizer, as when a closure hides it from nn.Params. On an error
// nothing changes.
func (o *Optimizer) Step(g *autograd.Grads) (err error) {
	defer kernel.Catch(&err)
	exec.Require("the Grads for Step", g != nil && g.Tape() != nil)
	c := (*exec.Context)(g.Tape().Ops())
	return c.Try(func() {
		op := c.Begin("Step")
		kernel.Check(o.err)
		if len(o.members) == 0 {
			kernel.Failf("the optimizer has no parameters")
		}
		o.checkRate()
		for p := range g.All() {
			if p.Name() == "" {
				kernel.Failf("%s has a gradient, but nn.Params cannot reach it and no optimizer has it: keep it in a field of the model, or freeze it", describe(p))
			}
		}
		updates, changes := o.plan(op, g)
		guard := o.guard(op, updates, changes, g.Guard())
		c.Tick(&o.steps, o.Rate, func(rate *tensor.Tensor) {
			o.compute(op, changes, rate)
			var taken *tensor.Tensor
			if len(changes) > 0 {
				var probe *update
				probe, taken = newProbe(op)
				updates = append(updates, probe)
			}
			o.apply(op, updates, rate, guard)
			commit(op, changes, taken)
		})
		op.End()
	})
}

func (o *Optimizer) apply(op exec.Op, updates []*update, rate, guard *tensor.Tensor) {
	for i, u := range updates {
		if u.Guard = guard; i == 0 {
			u.Skips = o.skips
		}
		if u.Rate = rate; u.rateFactor != 1 {
			u.Rate = op.Apply(kernel.Map{Op: kernel.Affine, A: rate, P: u.rateFactor}, tensor.Float64)
		}
	}
	for _, u := range updates {
		for _, p := range u.Params {
			op.Writes(p.Value)
		}
		op.Backend().Update(&u.Update)
	}
}

func (o *Optimizer) checkRate() {
	if rate := o.Rate(); !(rate >= 0) || math.IsInf(rate, 0) {
		kernel.Failf("the learning rate is %g", rate)
	}
}

// An update is the work for the members that share a group's settings and a type.
type update struct {
	kernel.Update
	group
}

// plan checks the members and divides them between the device's kernel and Rules. Nothing
// is written until all that can fail is done, so that a step is all or nothing.
func (o *Optimizer) plan(op exec.Op, g *autograd.Grads) (updates []*update, changes []*change) {
	type kind struct {
		group
		dtype tensor.DType
	}
	byKind := map[kind]*update{}
	for _, m := range o.members {
		value, grad := m.param.Value(), g.Param(m.param)
		switch {
		case !m.param.Trainable() || value.Len() == 0 || grad == nil && o.allowUnused:
			continue
		case grad == nil:
			kernel.Failf("%s has no gradient, so the loss does not depend on it: freeze it, or allow that with optim.WithUnusedParams", describe(m.param))
		}
		rule, rows, shape := m.rule, g.Rows(m.param), value.Shape()
		if rows != nil {
			rule, shape[0] = o.sparseRule(m), rows.Len()
		}
		exec.Expect("the gradient of "+m.param.Name(), grad, value.DType(), shape...)
		op.Optional(value, grad, rows)
		o.settle(op, m)
		op.Optional(m.state...)
		if op.Optional(m.step); rule != nil {
			changes = append(changes, &change{member: m, rule: rule, grad: grad, rows: rows})
			continue
		}
		u := byKind[kind{m.group, value.DType()}]
		if u == nil {
			u = &update{kernel.Update{Rule: o.rule}, m.group}
			u.WeightDecay = m.decay
			byKind[kind{m.group, value.DType()}], updates = u, append(updates, u)
		}
		grad = op.Arrange(grad, value.DType(), kernel.Order(value))
		u.Params = append(u.Params, kernel.ParamUpdate{Value: value, Grad: grad, State: [3]*tensor.Tensor(m.state), Step: m.step})
	}
	return updates, changes
}

// guard returns a scalar that is finite only if all gradients are. Under mixed
// precision Backward has computed one already.
func (o *Optimizer) guard(op exec.Op, updates []*update, changes []*change, guard *tensor.Tensor) *tensor.Tensor {
	if len(updates)+len(changes) == 0 {
		return nil
	}
	fit(op, &o.skips, 0, tensor.Int64, layout.RowMajor, nil)
	op.Optional(guard, o.skips)
	if guard == nil {
		var grads []*tensor.Tensor
		for _, u := range updates {
			for _, p := range u.Params {
				grads = append(grads, p.Grad)
			}
		}
		for _, c := range changes {
			if c.grad.Len() > 0 {
				grads = append(grads, c.grad)
			}
		}
		guard = op.New(tensor.Float64, layout.RowMajor)
		op.Backend().SumSquares(guard, grads)
	}
	return guard
}

// settle makes m's state exist, and match its parameter in device, type and layout.
func (o *Optimizer) settle(op exec.Op, m *member) {
	value := m.param.Value()
	if value.DType().Size() < 4 {
		kernel.Failf("%s is %v: keep parameters in float32, and use autograd.WithPrecision", describe(m.param), value.DType())
	}
	for i, s := range m.slots {
		switch {
		case s.name == "":
		case s.shape == nil:
			fit(op, &m.state[i], o.initialState, value.DType(), kernel.Order(value), kernel.Shape(value))
		default:
			fit(op, &m.state[i], 0, value.DType(), layout.RowMajor, s.shape)
		}
	}
	fit(op, &m.step, 0, tensor.Int64, layout.RowMajor, nil)
}

// fit makes *x a tensor of this kind on op's device, starting from initial if it is nil.
func fit(op exec.Op, x **tensor.Tensor, initial float64, dtype tensor.DType, order layout.Order, shape []int) {
	if *x == nil {
		*x = op.Fill(op.New(dtype, order, shape...), initial).Retain()
		op.Undo(func() { (*x).Release(); *x = nil })
		return
	}
	exec.Expect("the optimizer's state", *x, (*x).DType(), shape...)
	if y := op.Arrange(op.Import(*x), dtype, order); y != *x {
		// The old state goes only once the new has its values.
		kernel.Check(kernel.Handle(y).Buffer.Settle(nil, store.Read|store.Write))
		(*x).Release()
		*x = y.Retain()
	}
}

// Release frees the optimizer's state. A later step starts it, and the count of
// skipped steps, afresh.
func (o *Optimizer) Release() {
	o.skips.Release()
	o.skips = nil
	for _, m := range o.members {
		for _, x := range m.state {
			x.Release()
		}
		m.step.Release()
		clear(m.state)
		m.step = nil
	}
}
