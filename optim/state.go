package optim

import (
	"fmt"
	"maps"
	"slices"

	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

func shapeOf(x *tensor.Tensor) string { return fmt.Sprint(x.Shape()) }

// State returns a copy, on the host, of what a checkpoint needs to go on from
// here: "steps", "rate" and, if any step was, "skipped"; and for the ith parameter
// "i.step" and PyTorch's tensors, such as "i.exp_avg". It waits for the device.
func (o *Optimizer) State() (_ map[string]*tensor.Tensor, err error) {
	defer kernel.Catch(&err)
	state := map[string]*tensor.Tensor{"steps": tensor.Scalar(o.steps), "rate": tensor.Scalar(o.rate)}
	if skipped, err := o.Skipped(); err != nil {
		return nil, err
	} else if skipped > 0 {
		state["skipped"] = tensor.Scalar(skipped)
	}
	for i, m := range o.members {
		if m.step == nil {
			continue
		}
		state[key(i, "step")] = exec.HostCopy(m.step)
		for j, s := range m.slots {
			if s.name != "" {
				state[key(i, s.name)] = exec.HostCopy(m.state[j])
			}
		}
	}
	return state, nil
}

func (m *member) shapeOf(s slot) []int {
	if s.shape == nil {
		return m.param.Value().Shape()
	}
	return s.shape
}

func key(i int, name string) string { return fmt.Sprintf("%d.%s", i, name) }

// Restore returns to what State gave, for an optimizer of the same kind over
// the same parameters in the same order. It also takes the state_dict of PyTorch's
// optimizer, as checkpoint.Load gives it. On an error nothing changes.
func (o *Optimizer) Restore(state map[string]*tensor.Tensor) (err error) {
	defer kernel.Catch(&err)
	kernel.Check(o.err)
	if groups := torchGroups(state); groups != nil {
		state = o.fromTorch(groups)
	}
	r := reader(maps.Clone(state))
	steps, rate := r.count("steps"), tensor.Item[float64](r.take("rate"))
	skipped := r.optionalCount("skipped")
	restored := make([]member, len(o.members))
	for i, m := range o.members {
		if restored[i].state = make([]*tensor.Tensor, len(m.slots)); r[key(i, "step")] == nil {
			continue
		}
		restored[i].step = tensor.Scalar(r.count(key(i, "step")))
		for j, s := range m.slots {
			if s.name != "" {
				restored[i].state[j] = r.take(key(i, s.name), m.shapeOf(s)...)
			}
		}
	}
	r.finish()
	o.Release()
	o.steps, o.rate, o.skips = steps, rate, tensor.Scalar(skipped)
	for i, m := range o.members {
		m.state, m.step = restored[i].state, restored[i].step
	}
	return nil
}

// A reader takes a saved state apart, and fails at whatever does not fit.
type reader map[string]*tensor.Tensor

// take returns a copy of one entry.
func (r reader) take(name string, shape ...int) *tensor.Tensor {
	x := r[name]
	if x == nil {
		kernel.Failf("the saved state has no %q: is it from another kind of optimizer?", name)
	}
	exec.Expect(fmt.Sprintf("the saved %q", name), x, x.DType(), shape...)
	delete(r, name)
	return exec.HostCopy(x)
}

func (r reader) count(name string) int {
	n := tensor.Item[int](r.take(name))
	if n < 0 {
		kernel.Failf("the saved %q is %d", name, n)
	}
	return n
}

// optionalCount is count for an entry that is left out when it is 0.
func (r reader) optionalCount(name string) int {
	if r[name] == nil {
		return 0
	}
	return r.count(name)
}

func (r reader) finish() {
	if names := slices.Sorted(maps.Keys(r)); len(names) > 0 {
		kernel.Failf("the saved state has %d entries that nothing here uses, such as %q", len(names), names[0])
	}
}
