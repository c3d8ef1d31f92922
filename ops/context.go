// Package ops holds Spool's operations without the tape: each checks its
// arguments, allocates its result and calls the device's kernels. Use it for
// the kernel alone, or to write an operation for autograd.Tape.Custom; models
// use the tape's methods of the same names.
//
// Every operation means what PyTorch's does, accepts any view, and returns a
// tensor that belongs to its [Context]. Arguments are borrowed. Misuse and
// device failure panic with a [*tensor.Error], which [Run] returns.
package ops

import (
	"context"
	"reflect"

	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// A Context runs operations on one device and owns their results. It is for
// one goroutine, and only until the function that received it returns.
type Context exec.Context

// Run calls f with a Context on dev, and then frees every tensor made under it.
// It returns f's error, or that of the operation that failed or found ctx
// cancelled. It does not wait for the device.
func Run(ctx context.Context, dev tensor.Device, f func(c *Context) error) error {
	return exec.Run(ctx, dev, func(c *exec.Context) error {
		exec.Require("the function", f != nil)
		return f((*Context)(c))
	})
}

func (c *Context) inner() *exec.Context { return (*exec.Context)(c) }

func (c *Context) begin(name string, inputs ...*tensor.Tensor) exec.Op {
	return c.inner().Begin(name, inputs...).Unrecorded()
}

// Device returns where the Context's operations run.
func (c *Context) Device() tensor.Device { return c.inner().Backend().Device() }

// Input returns x on the Context's device, copying it only if it is elsewhere.
// An upload does not wait for the device.
func (c *Context) Input(x *tensor.Tensor) *tensor.Tensor {
	o := c.begin("Input")
	return o.Fresh(o.Import(x))
}

// Keep returns a tensor that shares x's elements and outlives the Context.
// The caller releases it.
func (c *Context) Keep(x *tensor.Tensor) *tensor.Tensor { return x.Retain() }

// Scope calls f, and frees the tensors that it made except its result.
func (c *Context) Scope(f func() *tensor.Tensor) *tensor.Tensor {
	exec.Require("the scope's function", f != nil)
	mark := c.inner().Mark()
	y := f()
	c.inner().ReleaseSince(mark, y)
	return y
}

// DependOn declares that the work depends on the variables that the pointers lead to,
// such as a layer's fields. A compiled step that is replayed would keep their old values;
// it is now recorded again when one has changed between two runs. Other work needs no
// such notice. On a tape, call it as t.Ops().DependOn(&layer.Temperature).
//
// The variables must outlast the step, so a layer needs a pointer receiver. Only the
// variable itself is compared, not the elements of a slice or a map, nor what a pointer
// leads to. Recording takes time, so pass what changes at every step as a tensor.
func (c *Context) DependOn(pointers ...any) {
	for i, p := range pointers {
		if v := reflect.ValueOf(p); v.Kind() != reflect.Pointer || v.IsNil() {
			kernel.Failf("argument %d of DependOn, of type %T, is not the address of a variable", i+1, p)
		}
	}
	exec.Follow(c.inner(), pointers...)
}
