package optim

import (
	"fmt"
	"maps"
	"slices"

	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// A memory is what L-BFGS carries from one iteration to the next. Its tensors are
// vectors with an element for each of the parameters'.
type memory struct {
	iterations int
	// The last move was length·direction, from where the gradient was grad.
	direction, grad *tensor.Tensor
	length          float64
	scale           float64 // the inverse Hessian's estimate starts as this times the identity
	pairs           []pair  // oldest first
}

// A pair is a move, the change of the gradient along it, and 1 over their dot product.
type pair struct {
	move, change *tensor.Tensor
	inverse      float64
}

// with returns a copy of m that has f of each tensor.
func (m memory) with(f func(*tensor.Tensor) *tensor.Tensor) memory {
	if m.iterations == 0 {
		return m
	}
	m.direction, m.grad, m.pairs = f(m.direction), f(m.grad), slices.Clone(m.pairs)
	for i, p := range m.pairs {
		m.pairs[i].move, m.pairs[i].change = f(p.move), f(p.change)
	}
	return m
}

func (m memory) retain() memory { return m.with((*tensor.Tensor).Retain) }

func (m memory) release() {
	m.with(func(x *tensor.Tensor) *tensor.Tensor { x.Release(); return nil })
}

// on returns m on c's device, in the type of like.
func (m memory) on(c *ops.Context, like *tensor.Tensor) memory {
	return m.with(func(x *tensor.Tensor) *tensor.Tensor {
		exec.Expect("the optimizer's state", x, x.DType(), like.Len())
		return ops.Cast(c, c.Input(x), like.DType())
	})
}

// State returns a copy, on the host, of what a checkpoint needs to go on from here: "rate", and
// PyTorch's entries, such as "n_iter", "d" and "old_dirs.0". It waits for the device.
func (l *LBFGS) State() (_ map[string]*tensor.Tensor, err error) {
	defer kernel.Catch(&err)
	m := l.memory.with(exec.HostCopy)
	state := map[string]*tensor.Tensor{"rate": tensor.Scalar(l.rate), "n_iter": tensor.Scalar(m.iterations)}
	if m.iterations > 0 {
		state["d"], state["prev_flat_grad"], state["t"], state["H_diag"] = m.direction, m.grad, tensor.Scalar(m.length), tensor.Scalar(m.scale)
	}
	for i, p := range m.pairs {
		state[fmt.Sprint("old_stps.", i)], state[fmt.Sprint("old_dirs.", i)], state[fmt.Sprint("ro.", i)] = p.move, p.change, tensor.Scalar(p.inverse)
	}
	return state, nil
}

// Restore returns to what State gave, for the same parameters in the same order. It also takes
// the state_dict of PyTorch's LBFGS, as checkpoint.Load gives it. On an error nothing changes.
func (l *LBFGS) Restore(state map[string]*tensor.Tensor) (err error) {
	defer kernel.Catch(&err)
	if groups := torchGroups(state); groups != nil {
		state = l.fromTorch(groups)
	}
	r, n := reader(maps.Clone(state)), l.size()
	number := func(name string) float64 { return tensor.Item[float64](r.take(name)) }
	rate, m := number("rate"), memory{iterations: r.count("n_iter")}
	if m.iterations > 0 {
		m.direction, m.grad, m.length, m.scale = r.take("d", n), r.take("prev_flat_grad", n), number("t"), number("H_diag")
		for i := 0; r[fmt.Sprint("ro.", i)] != nil; i++ {
			m.pairs = append(m.pairs, pair{r.take(fmt.Sprint("old_stps.", i), n), r.take(fmt.Sprint("old_dirs.", i), n), number(fmt.Sprint("ro.", i))})
		}
	}
	r.finish()
	l.Release()
	l.rate, l.memory = rate, m
	return nil
}

// Release frees the remembered moves. A later Step starts afresh, as it should when the loss has changed.
func (l *LBFGS) Release() {
	l.memory.release()
	l.memory = memory{}
}
