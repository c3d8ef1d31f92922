package tests_test

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"path"
	"reflect"
	"runtime"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/ops/cpu"
	"github.com/spoolml/spool/tensor"
)

// A careless caller makes arguments of any type, most of them wrong.
type careless struct {
	*rand.Rand
	tape *autograd.Tape
	last *tensor.Tensor
	log  []string
}

func oneOf[T any](c *careless, values ...T) T { return values[c.IntN(len(values))] }

func (c *careless) tensor() *tensor.Tensor {
	switch c.IntN(24) {
	case 0:
		return nil
	case 1:
		return new(tensor.Tensor)
	case 2:
		x := tensor.Zeros(tensor.Float32, 2)
		x.Release()
		return x
	case 3, 4, 5, 6, 7, 8, 9, 10, 11:
		if c.last != nil {
			return c.last
		}
	}
	shape := make([]int, oneOf(c, 0, 1, 1, 2, 2, 3, 4, 8))
	for i := range shape {
		shape[i] = oneOf(c, 0, 1, 1, 2, 2, 2, 2)
	}
	dtype := oneOf(c, tensor.Float32, tensor.Float32, tensor.Float32, tensor.Float64, tensor.BFloat16, tensor.Int64, tensor.Uint8, tensor.Bool)
	if c.last = tensor.Full(dtype, 1, shape...); dtype.IsFloat() {
		c.last = c.tape.Watch(c.last)
	}
	return c.last
}

func (c *careless) make(typ reflect.Type) reflect.Value {
	v := reflect.New(typ).Elem()
	switch {
	case typ == reflect.TypeFor[*tensor.Tensor]():
		x := c.tensor()
		if v.Set(reflect.ValueOf(x)); x != nil {
			c.log = append(c.log, fmt.Sprint(x.DType(), x.Shape()))
			return v
		}
	case typ == reflect.TypeFor[*autograd.Tape]():
		return reflect.ValueOf(c.tape)
	case typ == reflect.TypeFor[*ops.Context]():
		return reflect.ValueOf(c.tape.Ops())
	case typ.Kind() == reflect.Bool:
		v.SetBool(c.IntN(2) == 0)
	case v.CanInt():
		v.SetInt(oneOf[int64](c, 0, 0, 0, 1, 1, 1, 1, 2, 2, -1, -1, -2, 9, math.MaxInt, math.MinInt, math.MaxInt/2+1))
	case v.CanUint():
		v.SetUint(oneOf[uint64](c, 0, 1, 2, 3, 5, 6, 6, 200))
	case v.CanFloat():
		v.SetFloat(oneOf(c, 0, 0.5, 0.5, 1, 1, -1, 1e300, math.Inf(1), math.NaN()))
	case typ.Kind() == reflect.Slice && typ.Elem().Kind() != reflect.Interface && typ.Elem().Kind() != reflect.Func:
		for range c.IntN(3) {
			v.Set(reflect.Append(v, c.make(typ.Elem())))
		}
		return v
	case typ.Kind() == reflect.Pointer && c.IntN(3) > 0:
		return c.make(typ.Elem()).Addr()
	case typ.Kind() == reflect.Struct:
		for field, f := range v.Fields() {
			if field.IsExported() && c.IntN(3) == 0 {
				c.log = append(c.log, field.Name+":")
				f.Set(c.make(field.Type))
			}
		}
		return v
	}
	c.log = append(c.log, fmt.Sprint(v))
	return v
}

// call runs an operation, and the backward of whatever it returns.
func (c *careless) call(f reflect.Value) {
	var args []reflect.Value
	for typ := range f.Type().Ins() {
		args = append(args, c.make(typ))
	}
	call := f.Call
	if f.Type().IsVariadic() {
		call = f.CallSlice
	}
	for _, result := range call(args) {
		if y, ok := result.Interface().(*tensor.Tensor); ok && y != nil {
			defer y.Release() // for Keep
			c.tape.Backward(c.tape.Sum(y))
		}
	}
}

// The checks are above the kernels, so the CPU stands for every device.
func TestNoArgumentsCrashAnOperationOrLeak(t *testing.T) {
	dev := cpu.New()
	defer func() { expect.OK(t, dev.Close()) }()
	operations := map[string]reflect.Value{}
	for m := range reflect.TypeFor[*autograd.Tape]().Methods() {
		operations[m.Name] = m.Func
	}
	for _, f := range []any{ // what no method passes its own arguments to
		ops.Copy, ops.Clone, ops.ChannelsLast, ops.ConvBackwardInput, ops.ConvBackwardWeight, ops.MaxPoolBackward,
		ops.AvgPoolBackward, ops.CrossEntropy, ops.CrossEntropyBackward, ops.DropoutBackward, ops.BatchNormBackward,
	} {
		f := reflect.ValueOf(f)
		operations[path.Base(runtime.FuncForPC(f.Pointer()).Name())] = f
	}
	for name, f := range operations {
		t.Run(name, func(t *testing.T) {
			c := careless{Rand: rand.New(rand.NewPCG(1, 2))}
			defer func() {
				if failure := recover(); failure != nil {
					t.Errorf("%v: %v", c.log, failure)
				}
			}()
			for i := range 600 {
				c.last, c.log = nil, nil
				err := coreTry(dev, func(tp *autograd.Tape) { c.tape = tp; c.call(f) },
					autograd.WithPrecision([]tensor.DType{tensor.Float32, tensor.BFloat16}[i%2]))
				if _, ok := errors.AsType[*tensor.Error](err); err != nil && !ok || dev.Memory().Live != 0 {
					t.Fatalf("%v: %v, with %d bytes live", c.log, err, dev.Memory().Live)
				}
			}
		})
	}
}
