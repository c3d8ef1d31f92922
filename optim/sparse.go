package optim

import (
	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// sparseRule returns the rule for the rows of m that a sparse gradient has. It
// refuses whatever would have to move the other rows too.
func (o *Optimizer) sparseRule(m *member) *Rule {
	r, refuse := o.rule, func(what, remedy string) {
		kernel.Failf("%s has a sparse gradient, which %s cannot take: %s", describe(m.param), what, remedy)
	}
	const separate = "give it an optimizer of its own, which is Adam, Adagrad or plain SGD"
	switch {
	case m.rule != nil && o.muon != nil:
		refuse("Muon", "see WithAdamW")
	case m.rule != nil:
		refuse("a Rule", separate)
	case r.Method == kernel.RMSprop:
		refuse("RMSprop", separate)
	case r.AMSGrad:
		refuse("AMSGrad", separate)
	case r.Method == kernel.SGD && r.Momentum != 0:
		refuse("momentum", separate)
	case m.decay != 0:
		refuse("weight decay", "put it in a group with WithWeightDecay(0)")
	}
	return &Rule{Update: func(c *ops.Context, u *Update) {
		direction, rate := u.Grad, u.Rate
		over := func(x, squares *tensor.Tensor) *tensor.Tensor {
			return ops.Div(c, x, ops.Affine(c, ops.Sqrt(c, squares), 1, r.Eps))
		}
		switch r.Method {
		case kernel.Adam: // as SparseAdam, which adds ε before it undoes the bias
			mean := mix(c, r.Beta1, u.State["exp_avg"], 1-r.Beta1, u.Grad)
			squares := mix(c, r.Beta2, u.State["exp_avg_sq"], 1-r.Beta2, ops.Mul(c, u.Grad, u.Grad))
			u.State["exp_avg"], u.State["exp_avg_sq"], direction = mean, squares, over(mean, squares)
			bias := func(beta float64) *tensor.Tensor {
				return ops.Affine(c, ops.Pow(c, ops.Full(c, tensor.Float64, beta), ops.Cast(c, u.Step, tensor.Float64)), -1, 1)
			}
			rate = ops.Mul(c, rate, ops.Cast(c, ops.Div(c, ops.Sqrt(c, bias(r.Beta2)), bias(r.Beta1)), rate.DType()))
		case kernel.Adagrad:
			u.State["sum"] = ops.MulAdd(c, u.Grad, u.Grad, u.State["sum"])
			direction, rate = over(u.Grad, u.State["sum"]), ops.Div(c, rate, ops.Affine(c, u.Step, r.RateDecay, 1-r.RateDecay))
		}
		u.Value = ops.MulAdd(c, direction, ops.Affine(c, rate, -1, 0), u.Value)
	}}
}

// view returns what the rule sees of x: all of it, or the gradient's rows.
func (c *change) view(op exec.Op, x *tensor.Tensor) *tensor.Tensor {
	if c.rows == nil {
		return op.Alias(x)
	}
	return ops.Gather((*ops.Context)(op.Context), x, 0, exec.Spread(c.rows, c.grad.Shape()))
}

// commitRows adds the writes, which are differences, if ok. Of a row's repeats only the first counts.
func (c *change) commitRows(op exec.Op, ok *tensor.Tensor) {
	n := c.rows.Len()
	if n == 0 {
		return
	}
	counts := op.Copy(op.Like(c.rows, tensor.Bool), ok)
	later := counts.Slice(0, 1, n, 1)
	differs := op.Apply(kernel.Map{Op: kernel.NotEqual, A: c.rows.Slice(0, 1, n, 1), B: c.rows.Slice(0, 0, n-1, 1)}, tensor.Bool)
	op.Map(kernel.Map{Op: kernel.Mul, Out: later, A: later, B: differs})
	ctx := (*ops.Context)(op.Context)
	for _, w := range c.writes {
		op.Writes(w.to)
		op.AddRows(w.to, c.rows, ops.Where(ctx, exec.Spread(counts, w.from.Shape()), w.from, ops.Full(ctx, w.from.DType(), 0)))
	}
}
