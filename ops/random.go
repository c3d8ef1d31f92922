package ops

import (
	"errors"
	"fmt"
	"sync"

	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

// A Generator is a seeded stream of random numbers (Philox), the same on every
// device. Its position lives on the device that last drew from it, so a
// replayed step draws new numbers. It is safe for concurrent use.
type Generator struct {
	mu    sync.Mutex
	start [2]int64       // seed and position when state was made
	state *tensor.Tensor // nil until the first draw
}

// NewGenerator returns a generator at the start of seed's stream.
func NewGenerator(seed uint64) *Generator { return &Generator{start: [2]int64{int64(seed)}} }

// Seed moves to the start of seed's stream.
func (g *Generator) Seed(seed uint64) { g.reset([2]int64{int64(seed)}) }

func (g *Generator) reset(start [2]int64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.state.Release()
	g.start, g.state = start, nil
}

// State returns a copy of the seed and the position, for a checkpoint.
func (g *Generator) State() (_ map[string]*tensor.Tensor, err error) {
	defer kernel.Catch(&err)
	g.mu.Lock()
	defer g.mu.Unlock()
	now := g.position()
	return map[string]*tensor.Tensor{"seed": tensor.Scalar(now[0]), "offset": tensor.Scalar(now[1])}, nil
}

// Restore returns to what State gave.
func (g *Generator) Restore(state map[string]*tensor.Tensor) (err error) {
	defer kernel.Catch(&err)
	if len(state) != 2 || state["seed"] == nil || state["offset"] == nil {
		return fmt.Errorf(`spool: a generator's state is "seed" and "offset", and nothing else: %w`, tensor.ErrInvalid)
	}
	g.reset([2]int64{tensor.Item[int64](state["seed"]), tensor.Item[int64](state["offset"])})
	return nil
}

func (g *Generator) position() [2]int64 {
	if g.state == nil || errors.Is(kernel.Handle(g.state).Err(), tensor.ErrClosed) {
		return g.start
	}
	return [2]int64(tensor.ToSlice[int64](g.state))
}

// draw calls f with the generator's state on o's device.
func (g *Generator) draw(o exec.Op, f func(state *tensor.Tensor)) {
	if g == nil {
		kernel.Failf("the generator is nil")
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.state == nil || kernel.Handle(g.state).Err() != nil || !o.Holds(g.state) {
		start := g.position()
		state := o.Import(tensor.FromSlice(start[:])).Retain()
		g.state.Release()
		g.start, g.state = start, state
	}
	o.Optional(g.state)
	f(o.Draw(g.state))
}

// Uniform returns floats drawn evenly from [lo, hi).
func Uniform(c *Context, g *Generator, dtype tensor.DType, lo, hi float64, shape ...int) *tensor.Tensor {
	o := c.begin("Uniform")
	if !(lo <= hi) {
		kernel.Failf("the range from %g to %g is empty", lo, hi)
	}
	return sample(o, g, kernel.Random{P: lo, Q: hi - lo}, dtype, shape)
}

// Normal returns floats drawn from a normal distribution.
func Normal(c *Context, g *Generator, dtype tensor.DType, mean, std float64, shape ...int) *tensor.Tensor {
	o := c.begin("Normal")
	if !(std >= 0) {
		kernel.Failf("the standard deviation, %g, is negative", std)
	}
	return sample(o, g, kernel.Random{Normal: true, P: mean, Q: std}, dtype, shape)
}

func sample(o exec.Op, g *Generator, r kernel.Random, dtype tensor.DType, shape []int) *tensor.Tensor {
	r.Out = o.New(dtype, layout.RowMajor, shape...)
	exec.Float("the result", r.Out)
	if r.Out.Len() > 0 {
		g.draw(o, func(state *tensor.Tensor) {
			r.State = state
			o.Backend().Random(&r)
		})
	}
	return o.End(r.Out)
}

// A DropoutMask says which elements a call of Dropout dropped. Release it when
// its backward is done.
type DropoutMask struct {
	p       float64
	shape   []int
	order   layout.Order
	reserve *tensor.Tensor // the engine's own record
	state   *tensor.Tensor
}

// Release frees the mask.
func (m *DropoutMask) Release() {
	m.reserve.Release()
	m.state.Release()
}

// Dropout zeroes each element of x with probability p, and divides the others
// by 1−p. If mask is not nil, it is filled in for DropoutBackward.
func Dropout(c *Context, g *Generator, x *tensor.Tensor, p float64, mask *DropoutMask) *tensor.Tensor {
	o := c.begin("Dropout", x)
	exec.Float("x", x)
	if !(0 <= p && p <= 1) {
		kernel.Failf("probability %g is not between 0 and 1", p)
	}
	m := DropoutMask{p: p, shape: x.Shape(), order: kernel.Order(x)}
	y := m.apply(o, x, func(d *kernel.Dropout) {
		g.draw(o, func(state *tensor.Tensor) {
			d.State, d.Repeatable = state, o.Logging()
			m.reserve, m.state = o.Own(o.Backend().Dropout(d)), o.Alias(state)
		})
	})
	y = o.End(o.Alias(y), m.reserve, m.state) // before the mask, which a failure would leak
	if mask != nil {
		mask.Release()
		*mask = m
		mask.reserve, mask.state = retain(m.reserve), retain(m.state)
	}
	m.Release()
	return y
}

// DropoutBackward returns the gradient of the Dropout call that filled mask.
func DropoutBackward(c *Context, dy *tensor.Tensor, mask *DropoutMask) *tensor.Tensor {
	o := c.begin("DropoutBackward", dy)
	if mask == nil {
		kernel.Failf("the mask is nil")
	}
	o.Optional(mask.reserve, mask.state)
	exec.Float("dy", dy)
	exec.Expect("dy", dy, dy.DType(), mask.shape...)
	return o.Fresh(mask.apply(o, dy, func(d *kernel.Dropout) {
		d.State = mask.state
		o.Backend().DropoutGrad(d, mask.reserve)
	}))
}

// apply leaves to run only the cases that need a kernel.
func (m *DropoutMask) apply(o exec.Op, x *tensor.Tensor, run func(*kernel.Dropout)) *tensor.Tensor {
	switch {
	case m.p == 0 || x.Len() == 0:
		return x
	case m.p == 1:
		return o.Fill(o.Like(x, x.DType()), 0)
	}
	x = o.Arrange(x, x.DType(), m.order)
	y := o.Like(x, x.DType())
	run(&kernel.Dropout{Y: y, X: x, P: m.p})
	return y
}

// retain is Retain for a tensor that may be absent.
func retain(x *tensor.Tensor) *tensor.Tensor {
	if x == nil {
		return nil
	}
	return x.Retain()
}
