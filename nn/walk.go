package nn

import (
	"cmp"
	"fmt"
	"iter"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode"
	"unsafe"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/ops"
)

// Find yields each part of model that is a T, once, with its name. Parts come
// before what holds them, so the model itself, named "", is last.
//
//	for name, bn := range nn.Find[*nn.BatchNorm](model) { … }
//
// It looks through pointers, struct fields (unexported ones too), slices, arrays,
// maps (in the order of their keys) and interfaces, but not into functions,
// channels or structs whose types show no sign of a layer or parameter. A pointer back
// to an enclosing part is not followed.
//
// Names are PyTorch's: the steps joined by dots, with fields in snake case, so
// Layer1[0].BN1.RunningVar is "layer1.0.bn1.running_var". An embedded struct
// adds no step. Conv2D, BNs and ReLU are each one word. The field tag
// `spool:"name"` sets the step, `spool:",inline"` leaves it out, and `spool:"-"`
// hides the field.
//
// Find renames nothing, so it may be given any piece or list of models. Only a parameter
// or layer that has no name yet takes the one that it is found under; see [Params].
func Find[T any](model any) iter.Seq2[string, T] {
	return func(yield func(string, T) bool) {
		those[T](walk(model, walker{}))(yield)
	}
}

// Params returns the model's parameters, frozen ones included, with tied ones
// once. Buffers are left out.
//
// Like [StateDict], [Init] and [To], it also names the parameters and layers after their
// places in the model, for errors and profiles. A piece of a model keeps its longer names.
func Params(model any) []*autograd.Param {
	var params []*autograd.Param
	for _, p := range those[*autograd.Param](rename(walk(model, walker{}))) {
		if !p.IsBuffer() {
			params = append(params, p)
		}
	}
	return params
}

// StateDict yields the model's parameters and buffers as PyTorch's state_dict
// does: a tied one comes under each of its names.
func StateDict(model any) iter.Seq2[string, *autograd.Param] {
	return func(yield func(string, *autograd.Param) bool) {
		those[*autograd.Param](rename(walk(model, walker{repeats: true})))(yield)
	}
}

// those yields the parts that are a T.
func those[T any](parts []part) iter.Seq2[string, T] {
	return func(yield func(string, T) bool) {
		for _, p := range parts {
			if v, ok := p.value.(T); ok && !yield(p.name, v) {
				return
			}
		}
	}
}

// A part is a pointer to a struct in a model.
type part struct {
	name   string
	value  any
	repeat bool // it has come before, under another name
}

// walk lists the model's parts, and gives a first name to those that have none: an
// optimizer takes a nameless parameter for one that no walk can reach.
func walk(model any, w walker) []part {
	parts := w.list(model)
	for _, p := range parts {
		if p.known() == "" {
			p.tell()
		}
	}
	return parts
}

// rename tells the parts their names, and returns them.
func rename(parts []part) []part {
	for _, p := range parts {
		// A walk over some of a model must not shorten the names from all of it.
		if !endsWith(p.known(), p.name) {
			p.tell()
		}
	}
	return parts
}

// layer returns the base of a part that is one of this package's layers, or nil.
func (p part) layer() *layer {
	if l, ok := p.value.(interface{ base() *layer }); ok && builtIn(p.value) {
		return l.base()
	}
	return nil
}

// known returns the name that a parameter or layer has been told, if any.
func (p part) known() string {
	if param, ok := p.value.(*autograd.Param); ok {
		return param.Name()
	}
	if l := p.layer(); l != nil && l.place.Load() != nil {
		return l.place.Load().path
	}
	return ""
}

// tell gives a parameter or layer the name that it was first found under.
func (p part) tell() {
	if p.repeat || p.name == "" {
		return
	}
	if param, ok := p.value.(*autograd.Param); ok {
		param.SetName(p.name)
	} else if l := p.layer(); l != nil {
		l.place.Store(&place{p.name, p.name + " (" + reflect.TypeOf(p.value).Elem().Name() + ")"})
	}
}

// builtIn reports whether a part is of this package, and does not just embed one that is.
func builtIn(part any) bool { return reflect.TypeOf(part).Elem().PkgPath() == layerType.PkgPath() }

func endsWith(path, tail string) bool { return path == tail || strings.HasSuffix(path, "."+tail) }

func (w *walker) list(model any) []part {
	w.state = map[identity]visit{}
	w.walk(reflect.ValueOf(model), "")
	return w.parts
}

type walker struct {
	// repeats lists a shared part under each of its names, of which there can be
	// exponentially many.
	repeats bool
	limit   int // on the depth, unless it is 0

	depth int
	parts []part
	state map[identity]visit
}

type identity struct {
	at  unsafe.Pointer
	typ reflect.Type
	len int // of a slice or map
}

type visit uint8

const (
	entered visit = iota + 1
	left
)

var (
	paramType     = reflect.TypeFor[autograd.Param]()
	generatorType = reflect.TypeFor[ops.Generator]()
	layerType     = reflect.TypeFor[layer]()
	moduleType    = reflect.TypeFor[Module]()
	tapeType      = reflect.TypeFor[*autograd.Tape]()
)

// walk visits v, which is the model or is inside a part of it.
func (w *walker) walk(v reflect.Value, name string) {
	switch v.Kind() {
	case reflect.Interface, reflect.Pointer:
		w.walk(v.Elem(), name)
	case reflect.Struct:
		if len(w.state) == 0 || holds(v.Type()) {
			w.enter(v, name)
		}
	case reflect.Slice, reflect.Array, reflect.Map:
		if elem := v.Type().Elem(); elem.Kind() == reflect.Interface || holds(elem) {
			w.enter(v, name)
		}
	}
}

func (w *walker) enter(v reflect.Value, name string) {
	if !v.CanAddr() {
		clone := reflect.New(v.Type()).Elem()
		clone.Set(v)
		v = clone
	}
	id := identity{at: v.Addr().UnsafePointer(), typ: v.Type()}
	if v.Kind() == reflect.Map || v.Kind() == reflect.Slice {
		id.at, id.len = v.UnsafePointer(), v.Len()
	}
	before := w.state[id]
	if before == entered || before == left && !w.repeats || w.limit > 0 && w.depth == w.limit {
		return
	}
	w.state[id] = entered
	w.depth++
	children(v, func(step string, child reflect.Value) { w.walk(child, strings.Trim(name+"."+step, ".")) })
	w.depth--
	w.state[id] = left
	if v.Kind() == reflect.Struct && !shared(v.Type()) {
		w.parts = append(w.parts, part{name, v.Addr().Interface(), before == left})
	}
}

// shared reports whether a type is one of those that this package's layers
// embed, such as conv. It is no part by itself: the layer is.
func shared(t reflect.Type) bool {
	return t.PkgPath() == layerType.PkgPath() && unicode.IsLower(rune(t.Name()[0]))
}

// children yields what the addressable v holds, each with its step in a name.
func children(v reflect.Value, yield func(string, reflect.Value)) {
	switch {
	case v.Type() == paramType || v.Type() == generatorType || v.Type() == layerType:
	case v.Kind() == reflect.Struct:
		for field, f := range v.Fields() {
			if step, ok := fieldStep(field); ok {
				// By its address, an unexported field reads like any other.
				yield(step, reflect.NewAt(field.Type, unsafe.Pointer(f.UnsafeAddr())).Elem())
			}
		}
	case v.Kind() == reflect.Map:
		keys := v.MapKeys()
		slices.SortFunc(keys, func(a, b reflect.Value) int {
			if a.CanInt() {
				return cmp.Compare(a.Int(), b.Int())
			}
			return cmp.Compare(fmt.Sprint(a), fmt.Sprint(b))
		})
		for _, key := range keys {
			yield(fmt.Sprint(key), v.MapIndex(key))
		}
	default:
		for i := range v.Len() {
			yield(strconv.Itoa(i), v.Index(i))
		}
	}
}

func fieldStep(f reflect.StructField) (step string, ok bool) {
	switch tag := f.Tag.Get("spool"); {
	case tag == "-":
		return "", false
	case tag == ",inline" || tag == "" && f.Anonymous && f.Type != reflect.PointerTo(paramType):
		return "", true
	case tag != "":
		return tag, true
	}
	return snakeCase(f.Name), true
}

var holders sync.Map // reflect.Type → bool

// holds reports whether values of a type can hold parts of a model. Loggers,
// devices and the like cannot, and are best left alone: they may be in use.
func holds(t reflect.Type) bool {
	found, ok := holders.Load(t)
	if !ok {
		found = search(t, map[reflect.Type]bool{})
		holders.Store(t, found)
	}
	return found.(bool)
}

func search(t reflect.Type, seen map[reflect.Type]bool) bool {
	if seen[t] {
		return false
	}
	seen[t] = true
	if t == paramType || t == generatorType || t == layerType || reflect.PointerTo(t).Implements(moduleType) {
		return true
	}
	switch t.Kind() {
	case reflect.Interface:
		for m := range t.Methods() {
			if m.Type.NumIn() > 0 && m.Type.In(0) == tapeType {
				return true
			}
		}
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return search(t.Elem(), seen)
	case reflect.Struct:
		for f := range t.Fields() {
			if _, ok := fieldStep(f); ok && search(f.Type, seen) {
				return true
			}
		}
	}
	return false
}
