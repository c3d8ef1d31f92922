package optim

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// A torchGroup is one of the param_groups in the state_dict of a PyTorch optimizer. The
// dictionary is flat, with names such as "state.0.exp_avg" and "param_groups.0.betas.1".
// Numbers and truth values are scalars, and a string is a vector of bytes.
type torchGroup struct {
	all          map[string]*tensor.Tensor
	dict, prefix string // of the state_dict's names, and of the group's
}

// torchGroups returns the groups of all the state_dicts in state.
func torchGroups(state map[string]*tensor.Tensor) (groups []torchGroup) {
	for _, name := range slices.Sorted(maps.Keys(state)) {
		dict, ok := strings.CutSuffix(name, "param_groups.0.lr")
		for i := 0; ok; i++ {
			g := torchGroup{state, dict, fmt.Sprint(dict, "param_groups.", i, ".")}
			if ok = g.has("lr"); ok {
				groups = append(groups, g)
			}
		}
	}
	return groups
}

func (g torchGroup) has(name string) bool { return g.all[g.prefix+name] != nil }

// number returns a setting, or 0 if there is none.
func (g torchGroup) number(name string) float64 {
	if !g.has(name) {
		return 0
	}
	return tensor.Item[float64](g.all[g.prefix+name])
}

func (g torchGroup) text(name string) string {
	if !g.has(name) {
		return ""
	}
	return string(tensor.ToBytes(g.all[g.prefix+name]))
}

// states returns the prefix of the state of each of the group's parameters.
func (g torchGroup) states() (prefixes []string) {
	for i := 0; g.has(fmt.Sprint("params.", i)); i++ {
		prefixes = append(prefixes, fmt.Sprint(g.dict, "state.", int(g.number(fmt.Sprint("params.", i))), "."))
	}
	return prefixes
}

// kind tells the optimizer by its settings, since the dictionary does not name it.
func (g torchGroup) kind() string {
	switch {
	case g.has("ns_steps"):
		return "Muon"
	case g.has("amsgrad"), g.has("betas.0") && !g.has("weight_decay"): // the second is SparseAdam
		return "Adam"
	case g.has("dampening"):
		return "SGD"
	case g.has("centered"):
		return "RMSprop"
	case g.has("lr_decay"):
		return "Adagrad"
	case g.has("history_size"):
		return "LBFGS"
	}
	return "another optimizer"
}

// difference names a setting on which g and ours disagree, if there is one.
func (g torchGroup) difference(kind string, ours map[string]float64) string {
	if g.kind() != kind && kind != "" {
		return fmt.Sprintf("the file has the state of %s, not of %s", g.kind(), kind)
	}
	for _, name := range slices.Sorted(maps.Keys(ours)) {
		if g.has(name) && !near(g.number(name), ours[name]) {
			return fmt.Sprintf("%s is %g in the file, and %g here", name, g.number(name), ours[name])
		}
	}
	return ""
}

// near allows for a setting that was a float32 tensor.
func near(a, b float64) bool { return math.Abs(a-b) <= 1e-7*math.Abs(b) }

func bit(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

// difference names a setting of m's that is not g's, the rate aside.
func (o *Optimizer) difference(m *member, g torchGroup) string {
	r := &o.rule
	kind, ours := "", map[string]float64{"maximize": bit(r.Maximize), "weight_decay": m.decay}
	add := func(more map[string]float64) { maps.Copy(ours, more) }
	switch k := o.muon; {
	case m.rule != nil && k == nil: // a user's rule is known by the names of its state alone
	case m.rule != nil:
		if kind = "Muon"; g.kind() == kind && k.matched != (g.text("adjust_lr_fn") == "match_rms_adamw") {
			return "only one of the two matches AdamW's RMS: see WithMatchedRMS"
		}
		add(map[string]float64{
			"momentum": k.momentum, "nesterov": bit(k.nesterov), "eps": muonEps, "ns_steps": float64(k.iterations),
			"ns_coefficients.0": k.coefficients[0], "ns_coefficients.1": k.coefficients[1], "ns_coefficients.2": k.coefficients[2],
		})
	case r.Method == kernel.SGD:
		kind = "SGD"
		add(map[string]float64{"momentum": r.Momentum, "dampening": r.Dampening, "nesterov": bit(r.Nesterov)})
	case r.Method == kernel.Adam:
		kind = "Adam"
		add(map[string]float64{"betas.0": r.Beta1, "betas.1": r.Beta2, "eps": r.Eps, "amsgrad": bit(r.AMSGrad)})
		if m.decay != 0 && g.number("weight_decay") != 0 {
			ours["decoupled_weight_decay"] = bit(r.Decoupled)
		}
	case r.Method == kernel.RMSprop:
		kind = "RMSprop"
		add(map[string]float64{"alpha": r.Beta2, "eps": r.Eps, "momentum": r.Momentum, "centered": bit(r.Centered)})
	default:
		kind = "Adagrad"
		add(map[string]float64{"lr_decay": r.RateDecay, "eps": r.Eps})
	}
	return g.difference(kind, ours)
}

// fromTorch returns what State would give in the place of PyTorch's optimizers.
//
// PyTorch numbers parameters group by group. So each of the file's goes to the first
// member that is still free and has its group's settings.
func (o *Optimizer) fromTorch(groups []torchGroup) map[string]*tensor.Tensor {
	free, rate := o.torchMembers(groups), 0.0
	if most := o.mostFactor(free); most > 0 {
		for _, g := range groups {
			if len(g.states()) > 0 {
				rate = max(rate, g.number("lr")/most)
			}
		}
	}
	state, steps, rest := map[string]*tensor.Tensor{}, -1, maps.Clone(groups[0].all)
	for _, g := range groups {
		difference := func(i int) string {
			m := o.members[i]
			d := o.difference(m, g)
			if lr := g.number("lr"); d == "" && !near(lr, rate*m.rateFactor) {
				d = fmt.Sprintf("the rate is %g in the file, and would be %g here: see WithRateFactor", lr, rate*m.rateFactor)
			}
			return d
		}
		for _, prefix := range g.states() {
			at := slices.IndexFunc(free, func(i int) bool { return difference(i) == "" })
			if at < 0 {
				kernel.Failf("PyTorch's %s does not fit %s: %s", strings.TrimSuffix(g.prefix, "."), describe(o.members[free[0]].param), difference(free[0]))
			}
			steps = max(steps, o.takeTorch(state, free[at], rest, prefix))
			free = slices.Delete(free, at, at+1)
		}
	}
	maps.DeleteFunc(rest, func(name string, _ *tensor.Tensor) bool { return strings.Contains(name, "param_groups.") })
	reader(rest).finish()
	counted := steps >= 0
	if !counted {
		steps = o.steps
	}
	if o.schedule != nil {
		// A loop that sets the rate by hand leaves that of the last step.
		if !counted && !near(rate, o.Rate()) && !near(rate, o.rate*o.schedule(max(steps-1, 0))) {
			kernel.Failf("PyTorch's optimizer has not counted its steps, and its rate is %g where the schedule has %g after %d: call SetSteps before loading", rate, o.Rate(), steps)
		}
		rate = o.rate
	}
	state["steps"], state["rate"] = tensor.Scalar(steps), tensor.Scalar(rate)
	return state
}

// torchMembers returns the places of the members that the groups list: all, or those that are not frozen.
func (o *Optimizer) torchMembers(groups []torchGroup) (places []int) {
	count := 0
	for _, g := range groups {
		count += len(g.states())
	}
	for i, m := range o.members {
		if count == len(o.members) || m.param.Trainable() {
			places = append(places, i)
		}
	}
	if len(places) != count {
		var dicts []string
		for _, g := range groups {
			dicts = append(dicts, g.dict+"param_groups")
		}
		kernel.Failf("the optimizer has %d parameters, and PyTorch's have %d in %q", len(o.members), count, slices.Compact(dicts))
	}
	return places
}

func (o *Optimizer) mostFactor(places []int) (most float64) {
	for _, i := range places {
		most = max(most, o.members[i].rateFactor)
	}
	return most
}

// takeTorch moves the entries behind prefix from all to the ith member. It returns their count of steps, or -1.
func (o *Optimizer) takeTorch(state map[string]*tensor.Tensor, i int, all map[string]*tensor.Tensor, prefix string) int {
	m, step := o.members[i], all[prefix+"step"]
	delete(all, prefix+"step")
	for _, s := range m.slots {
		x := all[prefix+s.name]
		if delete(all, prefix+s.name); x == nil {
			continue
		}
		if !slices.Equal(x.Shape(), m.shapeOf(s)) {
			kernel.Failf("PyTorch's %s%s has shape %v, and %s needs %v: give the optimizer its parameters in PyTorch's order",
				prefix, s.name, x.Shape(), describe(m.param), m.shapeOf(s))
		}
		state[key(i, s.name)], state[key(i, "step")] = x, tensor.Scalar(1) // SGD only asks whether a step is the first
	}
	if step == nil {
		return -1
	}
	steps := tensor.Item[int](step)
	state[key(i, "step")] = tensor.Scalar(steps)
	return steps
}

// fromTorch returns what State would give in the place of PyTorch's LBFGS.
func (l *LBFGS) fromTorch(groups []torchGroup) map[string]*tensor.Tensor {
	g := groups[0]
	if d := g.difference("LBFGS", nil); d != "" {
		kernel.Failf("%s", d)
	}
	if len(groups) > 1 || len(g.states()) != len(l.params) {
		kernel.Failf("L-BFGS has one group of %d parameters, and PyTorch's has %d, the first of %d", len(l.params), len(groups), len(g.states()))
	}
	state, first := map[string]*tensor.Tensor{"rate": g.all[g.prefix+"lr"], "n_iter": tensor.Scalar(0)}, g.dict+"state.0."
	for name, x := range g.all {
		name, ok := strings.CutPrefix(name, first)
		if ok && name != "func_evals" && name != "prev_loss" && !strings.HasPrefix(name, "al.") { // no later step reads those
			state[name] = x
		}
	}
	return state
}
