package autograd

import (
	"iter"
	"math"
	"slices"

	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

var (
	errConsumed = store.Invalid("an earlier Backward has freed what this operation saved: give that one WithRetainedGraph")
	errModified = store.Invalid("a tensor saved for the backward pass was changed in place before it")
)

// Grads holds the results of one Backward. They belong to its tape. No method
// waits for the device.
type Grads struct {
	tape   *Tape
	params []*Param
	grads  []*tensor.Tensor
	index  map[*Param]int
	rows   map[*Param]*tensor.Tensor // of the sparse ones

	inputs     map[*node]*tensor.Tensor
	inputGrads []*tensor.Tensor

	guard *tensor.Tensor
}

func (g *Grads) add(n *node, grad *tensor.Tensor) {
	if n.param != nil {
		g.params, g.grads = append(g.params, n.param), append(g.grads, grad)
	} else {
		if g.inputs == nil {
			g.inputs = map[*node]*tensor.Tensor{}
		}
		g.inputs[n], g.inputGrads = grad, append(g.inputGrads, grad)
	}
}

// sort turns the order of Backward into the order of use.
func (g *Grads) sort() {
	slices.Reverse(g.params)
	slices.Reverse(g.grads)
	g.index = make(map[*Param]int, len(g.params))
	for i, p := range g.params {
		g.index[p] = i
	}
}

// Param returns p's gradient, laid out like p, or nil if it has none. A sparse
// one has only the rows that [Grads.Rows] lists.
func (g *Grads) Param(p *Param) *tensor.Tensor {
	if i, ok := g.index[p]; ok {
		return g.grads[i]
	}
	return nil
}

// Input returns the gradient of a tensor that [Tape.Watch] returned, or nil if
// the loss does not depend on it.
func (g *Grads) Input(x *tensor.Tensor) *tensor.Tensor {
	var n *node
	if x != nil {
		n, _ = kernel.Handle(x).Node.(*node)
	}
	if n == nil || !n.watched {
		kernel.Failf("Grads.Input takes a tensor that Watch returned")
	}
	return g.inputs[n]
}

// All yields each parameter that has a gradient, in the order of first use.
func (g *Grads) All() iter.Seq2[*Param, *tensor.Tensor] {
	return func(yield func(*Param, *tensor.Tensor) bool) {
		for i, p := range g.params {
			if !yield(p, g.grads[i]) {
				return
			}
		}
	}
}

// Tape returns the tape that owns the gradients.
func (g *Grads) Tape() *Tape { return g.tape }

// Guard is for optimizers. Under mixed precision it returns a float64 scalar
// that is finite unless the step must be skipped, and otherwise nil; Norm then
// serves the same end.
func (g *Grads) Guard() *tensor.Tensor { return g.guard }

// Norm returns the 2-norm of all the parameters' gradients, as a float64 scalar.
func (g *Grads) Norm() *tensor.Tensor {
	return g.tape.descend(ops.Sqrt(g.tape.ops, g.tape.sumSquares(g.grads)), viaBackward)
}

// Scale multiplies the parameters' gradients by factor, and returns g.
func (g *Grads) Scale(factor float64) *Grads {
	g.tape.scaleAll(g.grads, ops.Full(g.tape.ops, tensor.Float64, factor))
	return g
}

// ClipNorm scales the parameters' gradients down so that their Norm is at most
// limit, and returns g.
func (g *Grads) ClipNorm(limit float64) *Grads {
	checkLimit(limit)
	c := g.tape.ops
	factor := ops.Div(c, ops.Full(c, tensor.Float64, limit), ops.Affine(c, g.Norm(), 1, 1e-6))
	g.tape.scaleAll(g.grads, ops.Clamp(c, factor, math.Inf(-1), 1))
	return g
}

// ClipValue clamps each element of the parameters' gradients to ±limit, and
// returns g.
func (g *Grads) ClipValue(limit float64) *Grads {
	checkLimit(limit)
	o := g.tape.exec.Begin("ClipValue", g.grads...)
	o.Writes(g.grads...)
	for _, x := range g.grads {
		o.Map(kernel.Map{Op: kernel.Clamp, Out: x, A: x, P: -limit, Q: limit})
	}
	o.End()
	return g
}

func checkLimit(limit float64) {
	if !(limit >= 0) {
		kernel.Failf("cannot clip gradients to %g", limit)
	}
}

func nonEmpty(xs []*tensor.Tensor) []*tensor.Tensor {
	return slices.DeleteFunc(slices.Clone(xs), func(x *tensor.Tensor) bool { return x.Len() == 0 })
}

func (t *Tape) sumSquares(xs []*tensor.Tensor) *tensor.Tensor {
	o := t.exec.Begin("SumSquares", xs...)
	sum := o.New(tensor.Float64, layout.RowMajor)
	if xs = nonEmpty(xs); len(xs) == 0 {
		return o.End(o.Fill(sum, 0))
	}
	o.Backend().SumSquares(sum, xs)
	return o.End(sum)
}

// scaleAll multiplies xs in place; a nil factor is 1.
func (t *Tape) scaleAll(xs []*tensor.Tensor, factor *tensor.Tensor) {
	if factor == nil {
		return
	}
	o := t.exec.Begin("ScaleAll", xs...)
	if xs = nonEmpty(xs); len(xs) > 0 {
		o.Writes(xs...)
		o.Backend().ScaleAll(xs, factor)
	}
	o.End()
}

// An Accumulator sums parameters' gradients across tapes, for a batch too large
// for one. The zero value is empty.
type Accumulator struct {
	params  []*Param `spool:"-"`
	sums    map[*Param]*tensor.Tensor
	lookups map[*Param][]lookup // sparse gradients, which Take sums
	guarded bool
}

// Add adds g to the sums. If it fails, they are as they were.
func (a *Accumulator) Add(g *Grads) {
	exec.Require("the Grads", g != nil && g.tape != nil)
	o := g.tape.exec.Begin("Accumulator.Add", g.grads...)
	refuseCapture(g.tape)
	sums := make([]*tensor.Tensor, len(g.params))
	for i, p := range g.params {
		if g.rows[p] != nil {
			sums[i] = ops.Clone(g.tape.ops, g.grads[i])
			continue
		}
		o.Optional(a.sums[p])
		exec.Expect("an earlier gradient of "+p.Name(), a.sums[p], g.grads[i].DType(), kernel.Shape(g.grads[i])...)
		if sums[i] = a.sums[p]; sums[i] == nil {
			sums[i] = o.Fill(o.Like(g.grads[i], g.grads[i].DType()), 0)
		}
	}
	if a.sums == nil {
		a.sums = map[*Param]*tensor.Tensor{}
	}
	for i, p := range g.params {
		if a.lacks(p) {
			a.params = append(a.params, p)
		}
		if g.rows[p] != nil {
			a.addLookup(o, p, lookup{g.rows[p], sums[i]})
			continue
		}
		o.Writes(sums[i])
		o.Map(kernel.Map{Op: kernel.Add, Out: sums[i], A: sums[i], B: g.grads[i]})
		if a.sums[p] == nil {
			a.sums[p] = sums[i].Retain()
			o.Undo(func() { a.forget(p) })
		}
	}
	a.guarded = a.guarded || g.guard != nil
	o.End()
}

func (a *Accumulator) forget(p *Param) {
	a.sums[p].Release()
	delete(a.sums, p)
	a.prune(p)
}

func (a *Accumulator) lacks(p *Param) bool { return a.sums[p] == nil && len(a.lookups[p]) == 0 }

func (a *Accumulator) prune(p *Param) {
	a.params = slices.DeleteFunc(a.params, func(other *Param) bool { return other == p && a.lacks(p) })
}

func refuseCapture(t *Tape) {
	if t.exec.Capturing() {
		kernel.Failf("a compiled step cannot use an Accumulator: sum the losses on one tape instead, or add WithoutReplay")
	}
}

// Take hands the sums to t, and leaves a empty.
func (a *Accumulator) Take(t *Tape) *Grads {
	refuseCapture(t)
	g := &Grads{tape: t, params: a.params, index: map[*Param]int{}}
	for i, p := range a.params {
		var whole *tensor.Tensor
		if a.sums[p] != nil {
			whole = t.exec.Alias(a.sums[p])
		}
		g.grads, g.index[p] = append(g.grads, g.sum(p, whole, a.lookups[p])), i
	}
	if a.guarded {
		g.guard = t.sumSquares(g.grads)
	}
	a.Release()
	return g
}

// Release frees the sums, and leaves a empty.
func (a *Accumulator) Release() {
	for _, sum := range a.sums {
		sum.Release()
	}
	for _, lookups := range a.lookups {
		releaseLookups(lookups)
	}
	*a = Accumulator{}
}
