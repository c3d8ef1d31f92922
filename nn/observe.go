package nn

import (
	"maps"
	"reflect"
	"strconv"
	"strings"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// A Probe holds the results of one layer, until its tape ends.
type Probe struct {
	name    string
	outputs []*tensor.Tensor
}

// Observe returns a probe for the layer with the given name, as [Find] spells it.
// Call it before the model runs on t. The layer is one of this package, an element
// of a [Sequential], or a call of the tape's Layer with that name.
//
// On a tape that records, each result is watched, even in a frozen model. Its
// gradient then comes from the tape's Grad, or from Grads.Input after Backward.
func Observe(t *autograd.Tape, model any, name string) *Probe {
	c, p := inner(t), &Probe{name: name}
	var key any = name
	for _, part := range walk(model, walker{repeats: true}) {
		if part.name == name {
			key = hookKey(part.value)
		}
		if s, ok := part.value.(*Sequential); ok {
			for i, m := range s.Layers {
				if !hasAddress(m) && strings.Trim(part.name+"."+strconv.Itoa(i), ".") == name {
					key = &s.Layers[i]
				}
			}
		}
	}
	before := *c.Hooks()
	hook := func(y *tensor.Tensor) *tensor.Tensor {
		if y = before.Pass(key, y); t.Recording() && y.DType().IsFloat() {
			y = t.Watch(y)
		}
		if y = t.Hold(y); !c.Repeating() {
			p.outputs = append(p.outputs, y)
		}
		return y
	}
	hooks := exec.Hooks{}
	maps.Copy(hooks, before)
	hooks[key] = hook
	*c.Hooks() = hooks
	return p
}

// Output returns the layer's latest result. It fails the work if there is none.
func (p *Probe) Output() *tensor.Tensor {
	if len(p.outputs) == 0 {
		kernel.Failf("no layer named %q has run since Observe: Find lists the names, and a layer of your own is seen only in a Sequential or through the tape's Layer", p.name)
	}
	return p.outputs[len(p.outputs)-1]
}

// Outputs returns the result of each call of the layer, in order.
func (p *Probe) Outputs() []*tensor.Tensor { return p.outputs }

// hookKey returns what a part of a model looks its hook up by.
func hookKey(part any) any {
	switch p := part.(type) {
	case *Sequential:
		return &p.Layers
	case *Recompute:
		return &p.Module
	case *WeightNorm:
		return &p.Module
	case *SpectralNorm:
		return &p.Module
	case interface{ base() *layer }:
		if builtIn(part) {
			return p.base()
		}
	}
	return part
}

// hasAddress reports whether m is a pointer that tells it from others. A function, a value
// and an empty struct are known only by their places in a Sequential.
func hasAddress(m Module) bool {
	typ := reflect.TypeOf(m)
	return typ != nil && typ.Kind() == reflect.Pointer && typ.Elem().Size() > 0
}

func observes(t *autograd.Tape, m Module) bool {
	hooks := *inner(t).Hooks()
	return hooks != nil && reflect.TypeOf(m).Kind() == reflect.Pointer && hooks[hookKey(m)] != nil
}

// observed returns y, the result of a layer that has the given key.
func observed(t *autograd.Tape, key any, y *tensor.Tensor) *tensor.Tensor {
	hooks := *inner(t).Hooks()
	if hooks == nil || reflect.TypeOf(key).Kind() != reflect.Pointer { // a function is no key
		return y
	}
	return hooks.Pass(key, y)
}

// inner returns the context that holds t's hooks. A user's layer meets them through the tape's Layer.
func inner(t *autograd.Tape) *exec.Context { return (*exec.Context)(t.Ops()) }
