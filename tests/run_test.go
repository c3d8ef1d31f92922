package tests_test

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/tensor"
)

// An opTable says how to compute each op of the cases. The function returns y.
type opTable = map[string]func(*run) *tensor.Tensor

var operations = merged(basicOps, tensorOps, composedOps, layerOps, trainingOps)

func merged(tables ...opTable) opTable {
	all := opTable{}
	for _, table := range tables {
		maps.Copy(all, table)
	}
	return all
}

// A run is a tape with one case's inputs and settings. It notes which are
// read, so that a case cannot pass with one ignored.
type run struct {
	*autograd.Tape
	ctx      context.Context
	c        *testCase
	dtype    tensor.DType
	inputs   map[string]*tensor.Tensor
	results  map[string]*tensor.Tensor
	used     map[string]bool
	problems []error

	model any // built once, however many tapes follow
	state map[string]*autograd.Param
}

func newRun(ctx context.Context, c *testCase, dtype tensor.DType) *run {
	return &run{ctx: ctx, c: c, dtype: dtype, used: map[string]bool{}}
}

func (r *run) forward(t *autograd.Tape, inputs map[string]*tensor.Tensor) *tensor.Tensor {
	r.Tape, r.inputs, r.results = t, inputs, map[string]*tensor.Tensor{}
	y := r.c.op(r)
	r.out("y", y)
	for name, p := range r.state {
		r.out(name, p.Value())
	}
	return y
}

func (r *run) problem(format string, args ...any) {
	r.problems = append(r.problems, fmt.Errorf(format, args...))
}

// must ends the run as a failed operation would, unless err is nil.
func (r *run) must(err error) {
	if err != nil {
		panic(&tensor.Error{Err: err})
	}
}

// optional returns an input, or nil.
func (r *run) optional(name string) *tensor.Tensor {
	r.used["in."+name] = true
	return r.inputs[name]
}

func (r *run) in(name string) *tensor.Tensor {
	if r.inputs[name] == nil {
		r.problem("input %q is missing", name)
	}
	return r.optional(name)
}

func (r *run) x() *tensor.Tensor { return r.in("x") }

func (r *run) out(name string, x *tensor.Tensor) { r.results["out."+name] = x }

func (r *run) has(name string) bool { return r.c.attrs[name] != nil }

// setting returns a setting, or the default if it is missing or null.
func setting[T any](r *run, name string, otherwise T) T {
	r.used["attrs."+name] = true
	var value *T
	if raw := r.c.attrs[name]; raw != nil {
		if err := json.Unmarshal(raw, &value); err != nil {
			r.problem("setting %q: %w", name, err)
		}
	}
	if value == nil {
		return otherwise
	}
	return *value
}

func (r *run) num(name string, otherwise float64) float64 { return setting(r, name, otherwise) }
func (r *run) whole(name string, otherwise int) int       { return setting(r, name, otherwise) }
func (r *run) flag(name string, otherwise bool) bool      { return setting(r, name, otherwise) }

// list returns a list of integers, for which one alone can stand.
func (r *run) list(name string, otherwise ...int) []int {
	if raw := r.c.attrs[name]; len(raw) > 0 && raw[0] != '[' && raw[0] != 'n' {
		return []int{r.whole(name, 0)}
	}
	return setting(r, name, otherwise)
}

// choice returns what a setting names.
func choice[T any](r *run, name, otherwise string, choices map[string]T) T {
	key := setting(r, name, otherwise)
	value, ok := choices[key]
	if !ok {
		r.problem("unknown %s %q", name, key)
		return choices[otherwise]
	}
	return value
}

// loaded returns the run's model, which the first call builds and fills from
// the inputs that have its state's names.
func loaded[M any](r *run, build func() M) M {
	if r.model != nil {
		return r.model.(M)
	}
	model := build()
	r.must(nn.Cast(model, max(r.dtype, tensor.Float32)))
	r.must(nn.To(model, r.Device()))
	r.model, r.state = model, maps.Collect(nn.StateDict(model))
	for name, p := range r.state {
		r.used["in."+name] = true
		r.must(p.Set(r.c.inputs[name]))
	}
	return model
}

// optionIf appends an option if a condition holds.
func optionIf[Option any](opts []Option, condition bool, opt Option) []Option {
	if condition {
		return append(opts, opt)
	}
	return opts
}
