package optim

import (
	"maps"
	"slices"
	"strings"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// A Rule is an update rule of your own, for [New].
type Rule struct {
	// State gives the name and shape of each tensor that the rule keeps for p. They
	// have p's type, and start as zeros. A rule that keeps none leaves State nil.
	State func(p *autograd.Param) map[string][]int
	// Update takes one parameter's step: it replaces u.Value, and entries of u.State,
	// with new tensors of the same shapes, and writes to none. The optimizer stores
	// them unless the step is skipped.
	//
	// A replayed step does not call Update, so whatever changes from step to step
	// must come from u's tensors. Give c.DependOn any variable that changes now and then.
	Update func(c *ops.Context, u *Update)
}

// An Update is one parameter's step, as a [Rule] sees it. Its tensors have the parameter's type.
type Update struct {
	Param       *autograd.Param
	Value, Grad *tensor.Tensor // Grad is negated under [WithMaximize]
	State       map[string]*tensor.Tensor
	// Rate is a scalar: the learning rate, times the schedule's factor and the group's.
	Rate *tensor.Tensor
	// Step is a scalar that is 1 at the parameter's first step. Skipped ones do not count.
	Step *tensor.Tensor
	// Decay is the parameter's weight decay, for the rule to apply.
	Decay float64
}

// New returns an optimizer with a rule of your own. Like the others, it can be compiled
// and saved, follows schedules and groups, and skips gradients that are not finite.
func New(params []*autograd.Param, rate float64, rule Rule, opts ...Option) *Optimizer {
	s := defaults(kernel.Rule{})
	s.custom = &rule
	for _, opt := range kernel.Options(opts) {
		opt.applySGD(&s)
	}
	return newOptimizer(params, rate, s)
}

// assignRules gives each member its rule, and the slots of that rule's state.
func (o *Optimizer) assignRules() error {
	if o.custom != nil && o.custom.Update == nil {
		return store.Invalid("the Rule has no Update")
	}
	for _, m := range o.members {
		if o.custom == nil || m.plain || o.muon != nil && m.param.Value().Rank() < 2 {
			for _, name := range o.stateNames() {
				m.slots = append(m.slots, slot{name: name})
			}
		} else if err := m.adopt(o.custom); err != nil {
			return err
		}
		m.state = make([]*tensor.Tensor, len(m.slots))
	}
	return nil
}

func (m *member) adopt(rule *Rule) error {
	if m.rule = rule; rule.State == nil {
		return nil
	}
	shapes := rule.State(m.param)
	for _, name := range slices.Sorted(maps.Keys(shapes)) {
		if name == "" || name == "step" || strings.Contains(name, "/") {
			return store.Invalid(`the Rule's state cannot be named %q: a name is not empty, is not "step", and has no slash`, name)
		}
		s := slot{name: name}
		if !slices.Equal(shapes[name], m.param.Value().Shape()) {
			s.shape = append([]int{}, shapes[name]...)
		}
		m.slots = append(m.slots, s)
	}
	return nil
}

// A change is a member's step by a Rule.
type change struct {
	*member
	rule   *Rule
	grad   *tensor.Tensor
	rows   *tensor.Tensor // nil unless grad is sparse
	writes []write
}

// A write is what a tensor is to hold after the step or, under a sparse gradient, what its rows gain.
type write struct{ to, from *tensor.Tensor }

// compute runs the rules, and changes nothing yet.
func (o *Optimizer) compute(op exec.Op, changes []*change, rate *tensor.Tensor) {
	place := op.Place()
	outer := place.Layer
	for _, c := range changes {
		place.Layer = describe(c.param)
		mark := op.Mark()
		c.run(op, rate, o.rule.Maximize)
		var results []*tensor.Tensor
		for _, w := range c.writes {
			results = append(results, w.from)
		}
		op.ReleaseSince(mark, results...)
	}
	place.Layer = outer
}

func (c *change) run(op exec.Op, rate *tensor.Tensor, maximize bool) {
	ctx, value := (*ops.Context)(op.Context), c.param.Value()
	u := &Update{
		Param: c.param, Value: c.view(op, value), Grad: c.grad, State: map[string]*tensor.Tensor{}, Decay: c.decay,
		Rate: op.Cast(ops.Affine(ctx, rate, c.rateFactor, 0), value.DType()),
		Step: ops.Affine(ctx, op.Cast(c.step, value.DType()), 1, 1),
	}
	if maximize {
		u.Grad = ops.Affine(ctx, u.Grad, -1, 0)
	}
	versions := map[*store.Buffer]uint64{bufferOf(value): bufferOf(value).Version()}
	for i, s := range c.slots {
		if x := c.state[i]; x != nil {
			u.State[s.name], versions[bufferOf(x)] = c.view(op, x), bufferOf(x).Version()
		}
	}
	before, was := u.Value, maps.Clone(u.State)
	c.rule.Update(ctx, u)
	for buffer, version := range versions {
		if buffer.Version() != version {
			kernel.Failf("the Rule wrote to the parameter or its state, which a skipped step could not undo: put new tensors in the Update instead")
		}
	}
	if len(u.State) > len(was) {
		kernel.Failf("the Rule's Update added to the state, %q: name every tensor in the Rule's State", slices.Sorted(maps.Keys(u.State)))
	}
	note := func(name string, to, old, from *tensor.Tensor) {
		exec.Require("the Rule's new "+name, from != nil)
		op.Optional(from)
		exec.Expect("the Rule's new "+name, from, from.DType(), kernel.Shape(old)...)
		if _, shared := versions[bufferOf(from)]; shared { // another write may come first
			from = ops.Clone(ctx, from)
		} else if c.rows != nil {
			from = ops.Sub(ctx, from, old)
		}
		c.writes = append(c.writes, write{to, op.Cast(from, to.DType())})
	}
	note("value", value, before, u.Value)
	for i, s := range c.slots {
		if c.state[i] != nil {
			note(s.name, c.state[i], was[s.name], u.State[s.name])
		}
	}
}

func bufferOf(x *tensor.Tensor) *store.Buffer { return kernel.Handle(x).Buffer }

// newProbe returns an update of nothing, and its count of steps. That ends as 1 or 0, and so
// tells what only the device's kernel knows: whether a gradient or an index was bad.
func newProbe(op exec.Op) (_ *update, taken *tensor.Tensor) {
	zero := func(dtype tensor.DType) *tensor.Tensor { return op.Fill(op.New(dtype, layout.RowMajor), 0) }
	p := kernel.ParamUpdate{Value: zero(tensor.Float32), Grad: zero(tensor.Float32), Step: zero(tensor.Int64)}
	return &update{kernel.Update{Params: []kernel.ParamUpdate{p}}, group{rateFactor: 1}}, p.Step
}

// commit stores what the rules computed, if taken is 1.
func commit(op exec.Op, changes []*change, taken *tensor.Tensor) {
	ok := op.Cast(taken, tensor.Bool)
	for _, c := range changes {
		if c.rows != nil {
			c.commitRows(op, ok)
		} else {
			for _, w := range c.writes {
				op.Writes(w.to)
				op.Map(kernel.Map{Op: kernel.Where, Out: w.to, A: w.from, B: w.to, C: ok})
			}
		}
		op.Writes(c.step)
		op.Map(kernel.Map{Op: kernel.Add, Out: c.step, A: c.step, B: taken})
	}
}
