package main

// This file gives a row its sample's arguments.

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spoolml/spool/tensor"
)

// inexpressible is the panic that ends a sample which has no spelling in Spool.
type inexpressible string

// require ends the sample as not expressible, for the given reason, unless ok.
func require(ok bool, reason string) {
	if !ok {
		panic(inexpressible(reason))
	}
}

// args holds a sample's arguments by name. A getter returns its fallback for one
// that is absent or None; one of another kind makes the sample not expressible.
type args struct {
	x      *Tensor // the argument named x, if that is a tensor
	values map[string]any
	leeway leeway
	// Why docs/pytorch.md expects other results, or other derivatives, than PyTorch's.
	valueExcuse, gradientExcuse string
}

// bind names a sample's arguments by a row's parameters. Its tensors are inputs.
func bind(params string, s *sample, inputs []*Tensor) *args {
	names := strings.Fields(params)
	input := func(i int) any { return inputs[i] }
	a := &args{values: map[string]any{}}
	for i, v := range s.Args {
		require(i < len(names) || v == nil, fmt.Sprint("no counterpart of argument ", i))
		if v != nil {
			require(s.Kwargs[names[i]] == nil, fmt.Sprint("no counterpart of argument ", i))
			a.values[names[i]] = decode(v, input)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.Kwargs)) {
		if v := s.Kwargs[name]; v != nil {
			require(slices.Contains(names, name), "no counterpart of "+name)
			a.values[name] = decode(v, input)
		}
	}
	a.x, _ = a.values["x"].(*Tensor)
	return a
}

// differs says that, if the condition holds, the sample falls under a row of "What differs" in
// docs/pytorch.md. A mismatch then counts as documented, and not as a pass.
func (a *args) differs(condition bool, how string) {
	if condition {
		a.valueExcuse = how
	}
}

// gradientDiffers is differs for the derivatives alone.
func (a *args) gradientDiffers(condition bool, how string) {
	if condition {
		a.gradientExcuse = how
	}
}

// mismatch returns the outcome of a difference.
func (a *args) mismatch(v verdict, diff string) outcome {
	switch {
	case v == wrongValue && a.valueExcuse != "":
		return outcome{documented, a.valueExcuse}
	case v == wrongGradient && a.gradientExcuse != "":
		return outcome{documented, a.gradientExcuse}
	case v == secondWrong && a.gradientExcuse != "":
		return outcome{secondDocumented, a.gradientExcuse}
	}
	return outcome{v, diff}
}

func as[T any](name string, v any) T {
	typed, ok := v.(T)
	require(ok, fmt.Sprintf("%s is a %T, not a %T", name, v, typed))
	return typed
}

func get[T any](a *args, name string, fallback T) T {
	if !a.has(name) {
		return fallback
	}
	return as[T](name, a.values[name])
}

// list reads a list, and takes a single value for a list of one.
func list[T any](a *args, name string) []T {
	items, ok := a.values[name].([]any)
	if !ok && a.has(name) {
		items = []any{a.values[name]}
	}
	return each[T](name, items)
}

func each[T any](name string, items []any) (typed []T) {
	for _, item := range items {
		typed = append(typed, as[T](name, item))
	}
	return typed
}

func (a *args) has(name string) bool                 { return a.values[name] != nil }
func (a *args) bool(name string, fallback bool) bool { return get(a, name, fallback) }
func (a *args) int(name string, fallback int) int    { return get(a, name, fallback) }
func (a *args) str(name, fallback string) string     { return get(a, name, fallback) }
func (a *args) tensor(name string) *Tensor           { return get[*Tensor](a, name, nil) }
func (a *args) ints(name string) []int               { return list[int](a, name) }
func (a *args) tensors(name string) []*Tensor        { return list[*Tensor](a, name) }

// float reads any Python number.
func (a *args) float(name string, fallback float64) float64 {
	switch v := a.values[name].(type) {
	case int:
		return float64(v)
	case bool:
		if v {
			return 1
		}
		return 0
	}
	return get(a, name, fallback)
}

// dtype reads the argument "dtype".
func (a *args) dtype(fallback tensor.DType) tensor.DType {
	return parseDType(a.str("dtype", fallback.String()))
}

// typed returns x in the type that the argument "dtype" asks for.
func (a *args) typed(t *Tape) *Tensor { return t.Cast(a.x, a.dtype(a.x.DType())) }

// operand reads a tensor, or makes a scalar one of a Python number. A float takes
// the type of the argument named partner if that is a float tensor, as in PyTorch.
func (a *args) operand(t *Tape, name, partner string) *Tensor {
	switch v := a.values[name].(type) {
	case bool:
		return t.Input(tensor.Scalar(v))
	case int:
		return t.Input(tensor.Scalar(v))
	case float64:
		if p, ok := a.values[partner].(*Tensor); ok && p.DType().IsFloat() {
			return t.Full(p.DType(), v)
		}
		return t.Full(tensor.Float32, v)
	}
	return a.tensor(name)
}

// pair returns the operands x and y.
func (a *args) pair(t *Tape) (x, y *Tensor) { return a.operand(t, "x", "y"), a.operand(t, "y", "x") }
