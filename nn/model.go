package nn

import (
	"context"
	"fmt"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// To moves the model's parameters and buffers to dev: all of them or, on an
// error, none. On a CPU they live on Go's heap, and outlast the device. On a GPU
// they go with it, so to use the model after Close, move it to tensor.Host().
func To(model any, dev tensor.Device) error {
	return rewrite(model, dev, func(o exec.Op, x *tensor.Tensor) *tensor.Tensor {
		if x = o.Import(x); kernel.Handle(x).Buffer.Home.OnHost() && x.Device() != tensor.Host() {
			return exec.HostCopy(x) // a CPU device made it
		}
		return x
	})
}

// Cast converts the model's float parameters and buffers to tensor.Float32 or
// tensor.Float64, on the host; call To afterwards. For half precision, keep
// float32 and see autograd.WithPrecision.
func Cast(model any, dtype tensor.DType) error {
	if dtype != tensor.Float32 && dtype != tensor.Float64 {
		return fmt.Errorf("spool: a model's parameters are float32 or float64, not %v; for half precision use autograd.WithPrecision: %w", dtype, tensor.ErrInvalid)
	}
	return rewrite(model, tensor.Host(), func(o exec.Op, x *tensor.Tensor) *tensor.Tensor {
		if x = o.Import(x); !x.DType().IsFloat() || x.DType() == dtype {
			return x
		}
		return exec.HostCopy(o.Cast(x, dtype))
	})
}

// rewrite replaces each value by f of it, once all are made.
func rewrite(model any, dev tensor.Device, f func(exec.Op, *tensor.Tensor) *tensor.Tensor) error {
	return exec.Run(context.Background(), dev, func(c *exec.Context) error {
		values := map[*autograd.Param]*tensor.Tensor{}
		for name, p := range those[*autograd.Param](rename(walk(model, walker{}))) {
			c.Place().Layer = name
			o := c.Begin("To")
			if x := o.End(f(o, p.Value())); x != p.Value() {
				values[p] = x
			}
		}
		for p, x := range values {
			p.Replace(x)
		}
		return nil
	})
}

// Freeze stops the model from learning: its parameters get no gradient, and its
// BatchNorm layers are pinned to their running statistics. Its Dropout layers
// stay active; to stop them too, set their Mode.
func Freeze(model any) { setFrozen(model, true, AlwaysEval) }

// Unfreeze makes every parameter learn, and every BatchNorm follow the tape.
func Unfreeze(model any) { setFrozen(model, false, FollowTape) }

func setFrozen(model any, frozen bool, mode Mode) {
	for _, p := range Params(model) {
		p.SetFrozen(frozen)
	}
	for _, bn := range Find[*BatchNorm](model) {
		bn.Mode = mode
	}
}

// mustSet is Set for a value that is known to fit.
func mustSet(p *autograd.Param, x *tensor.Tensor) {
	if err := p.Set(x); err != nil {
		kernel.Fail(err)
	}
}
