// Package nn holds layers, and the functions that work on whole models.
//
// A model is a plain struct with a Forward method:
//
//	type Block struct {
//		Conv *nn.Conv2d
//		BN   *nn.BatchNorm
//	}
//
//	func (b *Block) Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
//		return b.BN.ForwardAdd(t, b.Conv.Forward(t, x), x)
//	}
//
// Nothing is registered: [Find] says how layers and parameters are found and
// named. Defaults and initialisation are PyTorch's. A new layer lives on the
// host and works at once on a CPU; [To] moves a model to a GPU. A constructor
// given an impossible size panics with a [*tensor.Error].
package nn

import (
	"reflect"
	"runtime"
	"sync/atomic"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/tensor"
)

// A Module maps one tensor to another.
type Module interface {
	Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor
}

// Func makes a Module of a function with no parameters, such as
// nn.Func((*autograd.Tape).Tanh).
type Func func(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor

// Forward calls f.
func (f Func) Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor { return f(t, x) }

// isNil reports whether m is nil, or holds a nil pointer or function.
func isNil(m Module) bool {
	v := reflect.ValueOf(m)
	return m == nil || (v.Kind() == reflect.Pointer || v.Kind() == reflect.Func) && v.IsNil()
}

// forward is m.Forward for a module that a user gave, which an error calls what.
// A nil one is called too, since its type may allow for that.
func forward(t *autograd.Tape, what string, m Module, x *tensor.Tensor) *tensor.Tensor {
	if isNil(m) {
		defer func() {
			switch r := recover().(type) {
			case nil:
			case runtime.Error:
				kernel.Failf("%s is nil (%T)", what, m)
			default:
				panic(r)
			}
		}()
	}
	return observed(t, m, m.Forward(t, x))
}

// A Mode says whether a layer such as BatchNorm or Dropout is active.
type Mode uint8

// The modes.
const (
	FollowTape  Mode = iota // active under Train, and not under Infer
	AlwaysTrain             // as for Monte Carlo dropout
	AlwaysEval              // as for frozen BatchNorm
)

func (m Mode) training(t *autograd.Tape) bool {
	return m == AlwaysTrain || m == FollowTape && t.Training()
}

// layer is embedded in each of this package's layers. It knows the layer's
// place in its model, for errors and profiles.
type layer struct{ place atomic.Pointer[place] }

type place struct{ path, label string }

func (l *layer) base() *layer { return l }

// label returns the layer's name in its model, or its kind if it is in none.
func (l *layer) label(kind string) string {
	if p := l.place.Load(); p != nil {
		return p.label
	}
	return kind
}

// run calls f in a scope named after the layer.
func (l *layer) run(t *autograd.Tape, kind string, f func() *tensor.Tensor) *tensor.Tensor {
	return observed(t, l, t.Layer(l.label(kind), f))
}

// require panics unless a constructor's arguments are ok.
func require(ok bool, constructor, format string, args ...any) {
	if !ok {
		panic(&tensor.Error{Op: constructor, Err: store.Invalid(format, args...)})
	}
}
