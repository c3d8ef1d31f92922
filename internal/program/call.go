package program

import (
	"encoding/binary"
	"math"
	"reflect"
	"slices"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/tensor"
)

// A call is a kernel with its own copy of the arguments. A plan puts tensors into
// their fields.
type call struct {
	name string
	args any // a pointer to a struct
	run  func(kernel.Backend) (engine string)
}

func newCall[K any](args *K, method func(kernel.Backend, *K) string) *call {
	return &call{reflect.TypeFor[K]().Name(), args, func(b kernel.Backend) string { return method(b, args) }}
}

// plain adapts a kernel that has only one engine.
func plain[K any](method func(kernel.Backend, *K)) func(kernel.Backend, *K) string {
	return func(b kernel.Backend, args *K) string {
		method(b, args)
		return ""
	}
}

// A role says how a kernel uses the tensors in some fields of its arguments. It only
// reads those that have none.
type role struct {
	access store.Access
	has    func(field **tensor.Tensor) bool
}

func among(fields []**tensor.Tensor) func(**tensor.Tensor) bool {
	const few = 16
	if len(fields) <= few {
		return func(field **tensor.Tensor) bool { return slices.Contains(fields, field) }
	}
	set := make(map[**tensor.Tensor]bool, len(fields))
	for _, field := range fields {
		set[field] = true
	}
	return func(field **tensor.Tensor) bool { return set[field] }
}

// writes is for results, of which the kernel sets every element and reads none.
func writes(fields ...**tensor.Tensor) role { return role{store.Write, among(fields)} }

// updates is for tensors that the kernel changes in place.
func updates(fields ...**tensor.Tensor) role { return role{store.Read | store.Write, among(fields)} }

// each returns the fields that are the elements of xs.
func each(xs []*tensor.Tensor) []**tensor.Tensor {
	fields := make([]**tensor.Tensor, len(xs))
	for i := range xs {
		fields[i] = &xs[i]
	}
	return fields
}

// record notes a call of a kernel. Its tensors are found by walking the arguments, in
// the order of the fields, so that a new field cannot be forgotten.
func record[K any](r *Recorder, name string, args *K, method func(kernel.Backend, *K) string, uses ...role) string {
	r.append(describe(r, name, args, method, uses...))
	return ""
}

// describe is the first half of record, and leaves r locked.
func describe[K any](r *Recorder, name string, args *K, method func(kernel.Backend, *K) string, uses ...role) *instruction {
	own := new(K)
	*own = *args
	in := r.begin(name)
	in.call = newCall(own, method)
	in.call.name = name
	w := walker{r, in, uses}
	w.walk(reflect.ValueOf(args).Elem(), reflect.ValueOf(own).Elem())
	return in
}

// A walker turns a call's tensors into operands, and adds all else to the recording's key.
type walker struct {
	*Recorder
	in   *instruction
	uses []role
}

var tensorType = reflect.TypeFor[*tensor.Tensor]()

func (w *walker) walk(given, own reflect.Value) {
	switch kind := given.Kind(); {
	case given.Type() == tensorType:
		w.tensor((**tensor.Tensor)(given.Addr().UnsafePointer()), (**tensor.Tensor)(own.Addr().UnsafePointer()))
	case kind == reflect.Struct:
		for i := range given.NumField() {
			w.walk(given.Field(i), own.Field(i))
		}
	case kind == reflect.Slice:
		w.note(given.Len())
		own.Set(reflect.AppendSlice(reflect.Zero(given.Type()), given))
		fallthrough
	case kind == reflect.Array:
		for i := range given.Len() {
			w.walk(given.Index(i), own.Index(i))
		}
	case kind == reflect.Bool:
		w.noteFlag(given.Bool())
	case kind == reflect.String:
		w.noteText(given.String())
	case given.CanInt():
		w.key = binary.AppendVarint(w.key, given.Int())
	case given.CanUint():
		w.key = binary.AppendUvarint(w.key, given.Uint())
	case given.CanFloat():
		w.key = binary.BigEndian.AppendUint64(w.key, math.Float64bits(given.Float()))
	case kind != reflect.Func:
		panic("spool: a kernel's arguments cannot hold a " + given.Type().String())
	}
}

func (w *walker) tensor(given, own **tensor.Tensor) {
	if w.noteFlag(*given != nil); *given == nil {
		return
	}
	access := store.Read
	for _, use := range w.uses {
		if use.has(given) {
			access = use.access
		}
	}
	w.operand(w.in, *given, access).slot, *own = own, nil
}
