package autograd

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/program"
	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/tensor"
)

// A Param is a model's state: a parameter that learns, or a buffer that does
// not, such as a running mean. Its identity lasts while its value changes or
// moves. Read it on a tape with [Tape.Param].
type Param struct {
	value          *tensor.Tensor
	buffer, frozen bool
	name           atomic.Pointer[string]
}

// NewParam returns a parameter that shares the elements of a float tensor with
// no gaps or repeats. Give each its own tensor; to tie weights, share the *Param.
func NewParam(value *tensor.Tensor) *Param {
	p := new(Param)
	p.Replace(value)
	return p
}

// NewBuffer is NewParam for state of any type that gets no gradient.
func NewBuffer(value *tensor.Tensor) *Param {
	p := &Param{buffer: true}
	p.Replace(value)
	return p
}

// Value returns the tensor, which stays p's own: do not release it. To compute
// with it, use [Tape.Param]; a recording tape refuses the Value of a trainable p.
func (p *Param) Value() *tensor.Tensor { return p.value }

// Set overwrites the value with x, which has the same shape and may have
// another type or device. It is for use between steps; within one, write to a
// buffer with ops.Copy(t.Ops(), t.Param(p), x), which a compiled step replays.
func (p *Param) Set(x *tensor.Tensor) (err error) {
	defer kernel.Catch(&err)
	exec.Require("the parameter", p != nil && p.value != nil)
	computed(x)
	return exec.Run(context.Background(), p.value.Device(), func(c *exec.Context) error {
		c.Place().Layer = p.Name()
		o := c.Begin("Set", p.value)
		x := o.Import(x)
		exec.Expect("the new value", x, x.DType(), kernel.Shape(p.value)...)
		if kernel.Handle(x).Buffer == kernel.Handle(p.value).Buffer {
			x = o.Copy(o.Like(x, x.DType()), x)
		}
		o.Writes(p.value)
		o.Copy(p.value, x)
		o.End()
		return nil
	})
}

// Replace makes p share x's elements in place of its own, and so take on x's
// type, shape and device. It panics unless x would do for NewParam or NewBuffer.
func (p *Param) Replace(x *tensor.Tensor) {
	computed(x)
	if !p.buffer {
		exec.Float("a parameter", x)
	}
	if !kernel.Dense(x) {
		kernel.Failf("a parameter needs a tensor with no gaps or repeats, not one of shape %v and strides %v", x.Shape(), x.Strides())
	}
	old := p.value
	p.value = x.Retain()
	h := kernel.Handle(p.value)
	h.Node, h.Lineage = store.Untracked{From: p}, nil
	if old != nil && kernel.Handle(old).Err() == nil {
		kernel.Handle(old).Buffer.Written() // or its packed copies would wait for the collector
	}
	old.Release()
}

// computed fails unless x has its values, or the work for them is queued.
func computed(x *tensor.Tensor) {
	exec.Alive(x)
	err := kernel.Handle(x).Buffer.Settle(nil, store.Read)
	if errors.Is(err, program.ErrCapturing) {
		kernel.Failf("a compiled step cannot Set or Replace a Param, since no replay would: use ops.Copy(t.Ops(), t.Param(p), x)")
	}
	kernel.Check(err)
}

// IsBuffer reports whether p came from NewBuffer.
func (p *Param) IsBuffer() bool { return p.buffer }

// Trainable reports whether p gets a gradient: it is neither frozen nor a buffer.
func (p *Param) Trainable() bool { return !p.buffer && !p.frozen }

// SetFrozen stops or resumes p's learning. Optimizers pass over a frozen parameter.
func (p *Param) SetFrozen(frozen bool) { p.frozen = frozen }

// Name returns p's place in its model, such as "layer1.0.bn1.weight". It is
// empty until a function of package nn has walked the model.
func (p *Param) Name() string {
	if name := p.name.Load(); name != nil {
		return *name
	}
	return ""
}

// SetName sets what Name returns.
func (p *Param) SetName(name string) { p.name.Store(&name) }
