package autograd

import (
	"math"
	"slices"

	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// Grad returns the gradient of the scalar y for each of xs. Those are watched
// tensors, results of [Tape.Param], or results of operations on either. An x that y
// does not depend on gets zeros.
//
// Unlike Backward's, the results are recorded, so they can be part of a loss or be
// differentiated again, to any order. Under [Tape.NoGrad] they are not, which is
// faster. Grad frees nothing that Backward needs.
//
// Like PyTorch's autograd.grad it takes no part in loss scaling, since only a Backward
// can correct a scale that overflows. In float16, give it a sum over the samples, or
// multiply a mean of many terms by a factor such as 1024, and divide the results by that.
func (t *Tape) Grad(y *tensor.Tensor, xs ...*tensor.Tensor) []*tensor.Tensor {
	t.checkScalar("Grad", y)
	return t.vjp("Grad", y, t.Ones(y.DType(), y.Shape()...), xs)
}

// VJP is Grad of the sum of y·dy with dy held still, for y of any shape. It is the
// product of dy and the Jacobian.
func (t *Tape) VJP(y, dy *tensor.Tensor, xs ...*tensor.Tensor) []*tensor.Tensor {
	return t.vjp("VJP", y, dy, xs)
}

// JVP returns how fast y changes as each of xs moves along its direction in dxs. It
// is the product of the Jacobian and dxs, and costs about two calls of Grad.
func (t *Tape) JVP(y *tensor.Tensor, xs, dxs []*tensor.Tensor) *tensor.Tensor {
	return t.Scope(func() *tensor.Tensor {
		t.checkDirections("JVP", xs, dxs)
		t.checkVariables("JVP", y, xs)
		// The gradients are linear in dy, so their own gradient for dy is the product.
		dy, recording := t.Zeros(y.DType(), y.Shape()...), t.recording
		t.attach("JVP", dy)
		t.recording = true
		grads := t.pullBack(list(y), list(dy), xs)
		t.recording = recording
		return t.orZeros(t.pullBack(grads, dxs, list(dy)), list(dy))[0]
	})
}

// HVP returns the product of the scalar y's Hessian and the directions dxs, as one
// tensor for each of xs. It never forms the Hessian.
func (t *Tape) HVP(y *tensor.Tensor, xs, dxs []*tensor.Tensor) []*tensor.Tensor {
	return t.MultiScope(func() []*tensor.Tensor {
		t.checkDirections("HVP", xs, dxs)
		return t.orZeros(t.pullBack(t.recordedGrad("HVP", y, xs), dxs, xs), xs)
	})
}

// maxRows bounds the passes that one Jacobian takes.
const maxRows = 1 << 16

// Jacobian returns the derivative of each element of y for each element of x, with
// y's shape followed by x's. It takes a pass for each element of y, of which there
// can be 65,536.
func (t *Tape) Jacobian(y, x *tensor.Tensor) *tensor.Tensor {
	return t.Scope(func() *tensor.Tensor {
		t.checkVariables("Jacobian", y, list(x))
		shape := slices.Concat(y.Shape(), x.Shape())
		switch n := y.Len(); {
		case n > maxRows:
			kernel.Failf("a Jacobian of %d rows is above the limit of %d: use VJP, JVP or HVP", n, maxRows)
		case n == 0:
			return t.Zeros(x.DType(), shape...)
		}
		places := t.Reshape(t.Arange(tensor.Int64, 0, float64(y.Len()), 1), y.Shape()...)
		rows := make([]*tensor.Tensor, y.Len())
		for i := range rows {
			rows[i] = t.Scope(func() *tensor.Tensor {
				return t.Reshape(t.VJP(y, t.Cast(t.Equal(places, t.Full(tensor.Int64, float64(i))), y.DType()), x)[0], x.Len())
			})
		}
		return t.Reshape(t.Stack(0, rows...), shape...)
	})
}

// Hessian returns the Jacobian of the scalar y's gradient for x: x's shape, twice.
func (t *Tape) Hessian(y, x *tensor.Tensor) *tensor.Tensor {
	return t.Scope(func() *tensor.Tensor { return t.Jacobian(t.recordedGrad("Hessian", y, list(x))[0], x) })
}

func list(xs ...*tensor.Tensor) []*tensor.Tensor { return xs }

// recordedGrad is Grad, even under NoGrad.
func (t *Tape) recordedGrad(name string, y *tensor.Tensor, xs []*tensor.Tensor) []*tensor.Tensor {
	t.checkScalar(name, y)
	defer func(was bool) { t.recording = was }(t.recording)
	t.recording = true
	return t.vjp(name, y, t.Ones(y.DType(), y.Shape()...), xs)
}

func (t *Tape) vjp(name string, y, dy *tensor.Tensor, xs []*tensor.Tensor) []*tensor.Tensor {
	t.checkVariables(name, y, xs)
	t.checkDirections(name, list(y), list(dy))
	return t.orZeros(t.pullBack(list(y), list(dy), xs), xs)
}

func (t *Tape) checkScalar(name string, y *tensor.Tensor) {
	o := t.exec.Begin(name, y)
	if y.Len() != 1 {
		kernel.Failf("the result has %d elements: Sum it to one, or use VJP or Jacobian", y.Len())
	}
	o.End()
}

func (t *Tape) checkVariables(name string, y *tensor.Tensor, xs []*tensor.Tensor) {
	o := t.exec.Begin(name, append(list(y), xs...)...)
	exec.Float("the result", y)
	if t.checkCuts {
		t.checkCut(name, y)
	}
	for i, x := range xs {
		if t.origin(x) == nil {
			kernel.Failf("variable %d, of shape %v, has no gradient: under Train, pass it through Watch before it is used, or take a parameter that is not frozen, outside NoGrad", i+1, x.Shape())
		}
	}
	o.End()
}

func (t *Tape) checkDirections(name string, xs, dxs []*tensor.Tensor) {
	o := t.exec.Begin(name, slices.Concat(xs, dxs)...)
	if len(xs) != len(dxs) {
		kernel.Failf("there are %d directions for %d variables", len(dxs), len(xs))
	}
	for i, dx := range dxs {
		exec.Float("a direction", dx)
		exec.Expect("a direction", dx, dx.DType(), kernel.Shape(xs[i])...)
	}
	o.End()
}

func (t *Tape) orZeros(grads, xs []*tensor.Tensor) []*tensor.Tensor {
	for i, x := range xs {
		if grads[i] == nil {
			grads[i] = t.Zeros(x.DType(), x.Shape()...)
		}
	}
	return grads
}

// pullBack returns the gradients of xs, given those of ys. In all four lists nil
// stands for no gradient.
func (t *Tape) pullBack(ys, dys, xs []*tensor.Tensor) []*tensor.Tensor {
	t.exec.Claim()
	roots, asked, first := make([]*node, len(ys)), map[*node][]int{}, math.MaxInt
	for i, y := range ys {
		if dys[i] != nil {
			roots[i] = t.origin(y)
		}
	}
	for i, x := range xs {
		if n := t.origin(x); n != nil {
			asked[n], first = append(asked[n], i), min(first, n.place)
		}
	}
	nodes := ancestry(first, roots...)
	p, tallies := &pass{t, make(map[*node]*tally, len(nodes))}, make([]tally, len(nodes))
	for i, n := range nodes {
		tallies[i] = tally{asked: asked[n] != nil, wanted: asked[n] != nil || slices.ContainsFunc(n.inputs, p.wants)}
		p.tallies[n] = &tallies[i]
	}
	settings, place := t.settings, t.exec.Place()
	outer := *place
	defer func() {
		t.settings = settings
		for i := range tallies {
			tallies[i].drop()
		}
	}()
	t.precision, t.checkCuts, place.Backward = 0, false, true

	for i, root := range roots {
		if p.wants(root) {
			p.accumulate(root, dys[i])
		}
	}
	grads := make([]*tensor.Tensor, len(xs))
	for i, n := range slices.Backward(nodes) {
		if tallies[i].empty() {
			continue
		}
		place.Layer = n.layer
		p.recordSum(n)
		for _, j := range asked[n] {
			grads[j] = t.Input(tallies[i].grad)
		}
		p.visit(n)
	}
	*place = outer
	t.exec.Yield()
	return grads
}

// through stands in for an adjoint that is one kernel, when it must be recorded. It
// differentiates f, which composes the operation from simpler ones. values has the
// inputs, with nil for one that is absent, or is only added and so was not saved.
func (s *step) through(f func(in []*tensor.Tensor) []*tensor.Tensor, values ...*tensor.Tensor) {
	t, wanted := s.tape, make([]*tensor.Tensor, len(s.inputs))
	for i, from := range s.inputs {
		if from == nil {
			continue
		}
		if values[i] == nil {
			values[i] = t.Expand(t.Zeros(from.dtype), from.shape...)
		}
		// A node for each keeps apart the roles of a tensor that is given twice.
		if values[i] = t.Input(from.claim(t.exec.Alias(values[i]))); s.wants(i) {
			wanted[i] = values[i]
		}
	}
	dys := s.dys
	if dys == nil {
		dys = list(s.dy)
	}
	s.sendAll(t.pullBack(f(values), dys, wanted)...)
}

// A linearMap is a function that is linear in v. Which one it is may depend on a
// tensor that has no gradient, such as the winners of a pooling.
type linearMap func(v, fixed *tensor.Tensor) *tensor.Tensor

// linear records y = apply(x, fixed). The adjoint of its adjoint is apply again, so
// the two give derivatives of every order.
func (t *Tape) linear(op operation, y, x, fixed *tensor.Tensor, apply, adjoint linearMap) *tensor.Tensor {
	return t.record(op, y, grad1(x, func(t *Tape, dy, fixed *tensor.Tensor) *tensor.Tensor {
		recording := t.recording
		t.recording = false
		dx := adjoint(dy, fixed)
		if t.recording = recording; !recording {
			return dx
		}
		return t.linear(call(op.name+"Backward"), t.exec.Alias(dx), dy, fixed, adjoint, apply)
	}, fixed))
}
