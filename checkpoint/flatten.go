package checkpoint

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spoolml/spool/tensor"
)

const (
	maxNotes = 1 << 18   // values that are unfolded though they lead to no tensor
	maxNames = 256 << 20 // bytes of all names and notes
)

// A flattener files what pickles hold under dotted names. A pickle can share its
// parts, or contain itself, so every kind of work is counted.
type flattener struct {
	file     *File
	budget   *budget
	storages map[string]*storage
	views    map[string]view
	disputed map[string]bool // names that two tensors have

	open                map[any]string // the containers being unfolded, and every object so far
	leads               map[any]bool   // to a tensor
	notes, visits, text int
}

func newFlattener(b *budget) *flattener {
	return &flattener{
		file: newFile(), budget: b, storages: map[string]*storage{}, views: map[string]view{},
		disputed: map[string]bool{}, open: map[any]string{}, leads: map[any]bool{},
	}
}

// A place is where a value is in a file.
type place struct {
	name  string
	depth int
	loose bool // inside an object, so perhaps no weight
}

func (p place) child(key string) place {
	if p.depth > 0 {
		key = p.name + "." + key
	}
	return place{key, p.depth + 1, p.loose}
}

func (t *flattener) flatten(at place, v any) error {
	t.visits++
	// What is not shared takes a byte of the file or more.
	maxVisits := 2*maxNotes + int(min(t.budget.fileSize, maxInstructions))
	if t.text += len(at.name); t.visits > maxVisits || t.text > maxNames {
		return badf("the pickle unfolds to more than the limit of %d values, or %d bytes of names", maxVisits, maxNames)
	}
	switch v := v.(type) {
	case nil:
	case bool, int64, float64, string, global:
		t.note(at.name, fmt.Sprint(v))
	case *object:
		switch {
		case isTensor(v):
			x, err := t.view(v)
			x.loose = x.loose || at.loose
			return t.add(at.name, x, err)
		case isArray(v):
			return t.pickledArray(at, v)
		}
		return t.unfold(at, v)
	case *dict, *list, tuple:
		return t.unfold(at, v)
	case []byte:
		t.file.skip(at.name, fmt.Sprintf("it is %d raw bytes", len(v)))
	default:
		t.file.skip(at.name, "it is a bare storage, a huge integer or the like")
	}
	return nil
}

func (t *flattener) note(name, value string) {
	t.text += len(value)
	value = strings.ToValidUTF8(value, "\ufffd")
	if old, taken := t.file.Metadata[name]; !taken {
		t.file.Metadata[name] = value
	} else if old != value {
		t.file.skip(name, fmt.Sprintf("a second value, %.40q, has this name", value))
	}
}

// add files a tensor, or why it cannot be had.
func (t *flattener) add(name string, x view, err error) error {
	if err != nil {
		return t.file.skipTensor(name, err)
	}
	old, taken := t.views[name]
	if taken {
		t.file.skip(name, "two tensors have this name")
		t.disputed[name] = t.disputed[name] || old.loose == x.loose
	}
	if !taken || old.loose {
		t.views[name] = x
	}
	return nil
}

// unfold flattens the members of a container or an object.
func (t *flattener) unfold(at place, v any) error {
	id := identity(v)
	if first, ok := t.open[id]; ok {
		t.file.skip(at.name, fmt.Sprintf("it is the same object as %.200q", first))
		return nil
	}
	o, isObject := v.(*object)
	_, isDict := v.(*dict)
	n := size(v)
	switch tooMany := t.notes+n > maxNotes && !t.leadsToTensor(v, 0); {
	case at.depth >= maxNesting:
		t.file.skip(at.name, fmt.Sprintf("it is nested above the limit of %d", maxNesting))
		return nil
	case tooMany && at.depth > 0:
		t.open[id] = at.name
		if x := numbers(sequence(v)); x != nil {
			return t.add(at.name, whole(x), nil)
		}
		t.file.skip(at.name, fmt.Sprintf("it holds no tensor, and its %d values would take the metadata above the limit of %d", n, maxNotes))
		return nil
	case n <= maxNotes-t.notes:
		t.notes += n
	}
	// Objects often point to each other in every direction, so each is unfolded once.
	if t.open[id] = at.name; !isObject || len(o.pairs) > 0 {
		defer delete(t.open, id)
	}
	if isDict || isObject {
		t.file.nested[at.child("").name] = true
	}
	at.loose = at.loose || isObject
	pairs := members(v)
	if isObject && len(pairs) == 0 && !isModule(o) || isObject && len(o.args) > 0 {
		if !t.leadsToTensor(o.args, 0) {
			t.file.skip(at.name, fmt.Sprintf("it is a Python object, made by %.200q", o.class))
		} else { // as in a named tuple
			pairs = append(members(o.args), pairs...)
		}
	}
	for pair := range slices.Chunk(pairs, 2) {
		if err := t.flatten(at.child(keyName(pair[0], t.visits)), pair[1]); err != nil {
			return err
		}
	}
	return nil
}

// identity returns a comparable stand-in for a container.
func identity(v any) any {
	if t, ok := v.(tuple); ok {
		if len(t) == 0 {
			return nil
		}
		return &t[0]
	}
	return v
}

// size returns about how many members v has.
func size(v any) int {
	switch v := v.(type) {
	case *dict:
		return len(v.pairs) / 2
	case *object:
		return len(v.pairs)/2 + len(v.items) + len(v.args) + len(attributes(v))/2
	}
	return len(sequence(v))
}

// members returns v's keys and values in turn.
func members(v any) (pairs []any) {
	items := sequence(v)
	switch v := v.(type) {
	case *dict:
		return v.pairs
	case *object:
		if isModule(v) {
			return stateDict(v)
		}
		pairs, items = slices.Clone(v.pairs), v.items
		taken := map[string]bool{"_metadata": len(pairs) > 0} // the versions of a state dict's layers
		for pair := range slices.Chunk(pairs, 2) {
			taken[keyName(pair[0], 0)] = true
		}
		for pair := range slices.Chunk(attributes(v), 2) {
			if !taken[keyName(pair[0], 0)] {
				pairs = append(pairs, pair...)
			}
		}
	}
	for i, item := range items {
		pairs = append(pairs, int64(i), item)
	}
	return pairs
}

// attributes returns the names and values of an object's state, in turn.
func attributes(o *object) []any {
	if d, ok := o.state.(*dict); ok {
		return d.pairs
	}
	if both := sequence(o.state); len(both) == 2 { // a class with __slots__
		plain, isDict := both[0].(*dict)
		if slots, ok := both[1].(*dict); ok && isDict {
			return slices.Concat(plain.pairs, slots.pairs)
		} else if ok && both[0] == nil {
			return slots.pairs
		}
	}
	if o.state == nil {
		return nil
	}
	return []any{"state", o.state}
}

func attribute(o *object, name string) any {
	for pair := range slices.Chunk(attributes(o), 2) {
		if key, _ := pair[0].(string); key == name {
			return pair[1]
		}
	}
	return nil
}

func isModule(o *object) bool {
	_, hasParameters := attribute(o, "_parameters").(*dict)
	_, hasModules := attribute(o, "_modules").(*dict)
	return hasParameters && hasModules
}

// stateDict returns what a torch.nn.Module's state_dict would name.
func stateDict(module *object) (pairs []any) {
	transient := map[string]bool{}
	for _, name := range sequence(attribute(module, "_non_persistent_buffers_set")) {
		transient[keyName(name, 0)] = true
	}
	for _, kind := range []string{"_parameters", "_buffers", "_modules"} {
		if d, ok := attribute(module, kind).(*dict); ok {
			for pair := range slices.Chunk(d.pairs, 2) {
				if !transient[keyName(pair[0], 0)] {
					pairs = append(pairs, pair...)
				}
			}
		}
	}
	return pairs
}

func (t *flattener) leadsToTensor(v any, depth int) bool {
	var parts []any
	switch v := v.(type) {
	case *object:
		if isTensor(v) || isArray(v) && !isScalar(v) {
			return true
		}
		parts = []any{v.args, tuple(v.pairs), tuple(v.items), v.state}
	case *dict:
		parts = v.pairs
	default:
		parts = sequence(v)
	}
	if len(parts) == 0 || depth > 2*maxNesting {
		return false
	}
	id := identity(v)
	leads, known := t.leads[id]
	if !known {
		t.leads[id] = false // for a cycle to find
		leads = slices.ContainsFunc(parts, func(part any) bool { return t.leadsToTensor(part, depth+1) })
		t.leads[id] = leads
	}
	return leads
}

// numbers returns a list of integers, or of floats, as a tensor. For any other it is nil.
func numbers(items []any) *tensor.Tensor {
	if x := vector[int64](items); x != nil {
		return x
	}
	return vector[float64](items)
}

func vector[T int64 | float64](items []any) *tensor.Tensor {
	var values []T
	for _, item := range items {
		v, ok := item.(T)
		if !ok {
			return nil
		}
		values = append(values, v)
	}
	if values == nil {
		return nil
	}
	return tensor.Wrap(values)
}

// keyName returns a dictionary's key as text, or else a name made of serial.
func keyName(key any, serial int) string {
	switch key := key.(type) {
	case string:
		return key
	case bool, int64, float64:
		return fmt.Sprint(key)
	}
	return "#" + strconv.Itoa(serial)
}

// finish makes the tensors, once the storages are read.
func (t *flattener) finish() (*File, error) {
	for _, name := range slices.Sorted(maps.Keys(t.views)) {
		switch v := t.views[name]; {
		case t.disputed[name]:
		case v.storage.err != nil:
			if err := t.file.skipTensor(name, v.storage.err); err != nil {
				return nil, err
			}
		default:
			x := v.tensor()
			if t.file.Tensors[name] = x; v.loose {
				t.file.loose[x] = true
			}
		}
	}
	return t.file, nil
}
