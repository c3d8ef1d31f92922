package program

import (
	"slices"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// takeCurves moves the activation after a BatchNorm into its kernels, whatever maps it is
// made of. The forward then writes only the activation's result, and the backward computes
// the activation's input again from x, so that tensor never exists.
func takeCurves(p *program) {
	if !p.fusion.Curves || !calls[kernel.BatchNorm](p) {
		return
	}
	u := p.usages()
	for _, in := range p.instructions {
		k, ok := callOf[kernel.BatchNorm](in)
		if !ok || in.field(&k.Y) == nil || in.field(&k.Residual) != nil {
			continue
		}
		if k.Act.On() {
			p.dropMask(u, in.field(&k.Mask))
		} else {
			(&curveFinder{program: p, usages: u, norm: in, y: in.field(&k.Y)}).take(k)
		}
	}
	p.dropNil()
}

// dropMask spares a rectifier with no residual its mask, since the backward can do without.
func (p *program) dropMask(u []usage, mask *operand) {
	if mask == nil || p.values[mask.value].kind != temporary {
		return
	}
	value := mask.value
	users := slices.Concat(u[value].writes, u[value].reads)
	if slices.ContainsFunc(u[value].reads, func(i int) bool { return normGrad(p.instructions[i]) == nil }) {
		return
	}
	for _, i := range users {
		in := p.instructions[i]
		in.operands = slices.DeleteFunc(in.operands, func(o operand) bool { return o.value == value })
	}
}

func normGrad(in *instruction) *kernel.BatchNormGrad {
	k, _ := callOf[kernel.BatchNormGrad](in)
	return k
}

// normOf returns the Norm of a call of BatchNorm or of its gradient, or nil.
func normOf(in *instruction) *kernel.Norm {
	if k, ok := callOf[kernel.BatchNorm](in); ok {
		return &k.Norm
	}
	if g := normGrad(in); g != nil {
		return &g.Norm
	}
	return nil
}

// A curveFinder looks at what follows from the result of one BatchNorm.
type curveFinder struct {
	*program
	usages []usage
	norm   *instruction
	y      *operand
	// follows has the values that plain maps make from y, and says of each whether
	// they make it from y alone.
	follows map[int]bool
	taken   map[int]bool // the instructions that the curves stand in for
}

// plainMap returns the map that alone writes a value, and its place, if each of its
// elements comes from the elements at the same place in operands like y.
func (f *curveFinder) plainMap(value int) (*instruction, int) {
	if len(f.usages[value].writes) != 1 || f.instructions[f.usages[value].writes[0]] == nil {
		return nil, 0
	}
	m, at := f.definition(f.usages, value)
	if m == nil || m.places() != f.y.len() || slices.ContainsFunc(m.operands, func(o operand) bool {
		return o.random || !f.isWhole(&o.view) || o.dtype != f.y.dtype && o.dtype != kernel.Wide(f.y.dtype) && o.dtype != tensor.Bool
	}) || m.op == kernel.Copy && m.operands[0].dtype == tensor.Bool {
		return nil, 0
	}
	return m, at
}

func (f *curveFinder) isConstant(value int) bool {
	m, _ := f.plainMap(value)
	return m != nil && m.op == kernel.Fill
}

// spread fills follows, going no further than a curve could.
func (f *curveFinder) spread() {
	f.follows = map[int]bool{f.y.value: true}
	waiting := slices.Clone(f.usages[f.y.value].reads)
	for len(waiting) > 0 && len(f.follows) < 2*kernel.MaxCurve {
		first := slices.Min(waiting)
		waiting = slices.DeleteFunc(waiting, func(i int) bool { return i == first })
		if in := f.instructions[first]; in != nil && in.isMap() {
			out := in.operands[0].value
			if m, _ := f.plainMap(out); m != nil {
				f.follows[out] = !slices.ContainsFunc(m.operands[1:], func(o operand) bool { return !f.follows[o.value] && !f.isConstant(o.value) })
				waiting = append(waiting, f.usages[out].reads...)
			}
		}
	}
}

// A tracer writes out a curve. Its one other input is the gradient.
type tracer struct {
	*curveFinder
	curve    kernel.Curve
	terms    map[int]int // by value
	gradient *operand
	since    int // the first instruction that reads the gradient
	failed   bool
}

func (f *curveFinder) newTracer() *tracer {
	return &tracer{curveFinder: f, terms: map[int]int{f.y.value: kernel.CurveInput}}
}

// term returns the number of the term for an operand of instruction reader.
func (t *tracer) term(o *operand, reader int) int {
	if term, ok := t.terms[o.value]; ok {
		return term
	}
	if _, follows := t.follows[o.value]; !follows && !t.isConstant(o.value) {
		if t.gradient == nil {
			t.gradient, t.since = o, reader
		}
		t.failed, t.since = t.failed || o.value != t.gradient.value || o.dtype != t.y.dtype, min(t.since, reader)
		return kernel.CurveGradient
	}
	m, at := t.plainMap(o.value)
	step := kernel.CurveStep{Op: m.op, P: m.p, Q: m.q, DType: m.operands[0].dtype}
	for k := range m.operands[1:] {
		step.Args = append(step.Args, t.term(&m.operands[1+k], at))
	}
	if m.op != kernel.Fill { // others may read a constant
		t.taken[at] = true
	}
	t.terms[o.value] = t.add(step)
	return t.terms[o.value]
}

func (t *tracer) add(step kernel.CurveStep) int {
	t.curve = append(t.curve, step)
	t.failed = t.failed || len(t.curve) > kernel.MaxCurve
	return kernel.CurveSteps + len(t.curve) - 1
}

// backward traces the gradient that a call of BatchNormGrad takes, or returns nil.
func (f *curveFinder) backward(at int) *tracer {
	in, t := f.instructions[at], f.newTracer()
	k := normGrad(in)
	var terms []int
	for _, dy := range []*operand{in.field(&k.DY), in.field(&k.DY2)} {
		if dy != nil {
			terms = append(terms, t.term(dy, at))
			t.failed = t.failed || !f.covers(&dy.view)
		}
	}
	if len(terms) == 2 {
		terms[0] = t.add(kernel.CurveStep{Op: kernel.Add, Args: slices.Clone(terms), DType: kernel.Wide(f.y.dtype)})
	}
	if t.failed || t.gradient == nil || terms[0] < kernel.CurveSteps || f.usages[t.gradient.value].writtenIn(t.since, at) ||
		k.Act.On() || in.field(&k.DResidual) != nil || !f.repeats(at) {
		return nil
	}
	return t
}

// repeats reports whether a call of BatchNormGrad has all that the forward made y from.
func (f *curveFinder) repeats(at int) bool {
	in, forward := f.instructions[at], &f.norm.call.args.(*kernel.BatchNorm).Norm
	backward, since := &normGrad(in).Norm, f.usages[f.y.value].writes[0]+1
	for _, pair := range [...][2]**tensor.Tensor{
		{&forward.X, &backward.X}, {&forward.Scale, &backward.Scale}, {&forward.Bias, &backward.Bias},
		{&forward.Mean, &backward.Mean}, {&forward.InvStd, &backward.InvStd},
	} {
		a, b := f.norm.field(pair[0]), in.field(pair[1])
		if (a == nil) != (b == nil) || a != nil && (a.view != b.view || f.usages[a.value].writtenIn(since, at)) {
			return false
		}
	}
	return true
}

func (f *curveFinder) take(k *kernel.BatchNorm) {
	if f.values[f.y.value].kind != temporary || len(f.usages[f.y.value].writes) != 1 || !f.covers(&f.y.view) {
		return
	}
	f.spread()
	f.taken = map[int]bool{}
	for value, alone := range f.follows {
		if alone && value != f.y.value {
			f.taken[f.usages[value].writes[0]] = true
		}
	}
	backwards := map[int]*tracer{}
	if mean := f.norm.field(&k.Mean); mean != nil {
		for _, at := range f.usages[mean.value].reads {
			if normGrad(f.instructions[at]) == nil {
				continue
			}
			if backwards[at] = f.backward(at); backwards[at] == nil {
				return
			}
		}
	}
	result := f.result(backwards)
	if result == nil {
		return
	}
	forward := f.newTracer()
	if forward.term(result, 0); forward.failed || forward.gradient != nil {
		return
	}

	f.usages[result.value].writes[0] = f.usages[f.y.value].writes[0]
	k.Curve, f.y.value = forward.curve, result.value
	for at, t := range backwards {
		in := f.instructions[at]
		g := normGrad(in)
		g.Curve, in.field(&g.DY).value = t.curve, t.gradient.value
		in.operands = slices.DeleteFunc(in.operands, func(o operand) bool { return o.slot == &g.DY2 })
		reads := &f.usages[t.gradient.value].reads
		*reads = append(*reads, at)
		slices.Sort(*reads)
	}
	for at := range f.taken {
		f.instructions[at] = nil
	}
}

// result returns the one value, of those that would no longer be made, that anything
// else wants. It returns nil unless there is just one, and the kernel can write it.
func (f *curveFinder) result(backwards map[int]*tracer) (result *operand) {
	wanted := func(value int) bool {
		return f.values[value].kind != temporary || slices.ContainsFunc(f.usages[value].reads, func(i int) bool {
			return f.instructions[i] != nil && !f.taken[i] && backwards[i] == nil
		})
	}
	if wanted(f.y.value) {
		return nil
	}
	for at := range f.taken {
		if out := &f.instructions[at].operands[0]; wanted(out.value) {
			if result != nil || !f.follows[out.value] || out.dtype != f.y.dtype {
				return nil
			}
			result = out
		}
	}
	return result
}
