package checkpoint

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/tensor"
)

// Stateful is a part of a training run that a checkpoint can hold, such as an
// optimizer, a loss scaler, a generator or a loader.
//
// If it also has the method Params() []*autograd.Param, as optimizers do, its
// entry "i.KEY" belongs to the ith of those, and is stored under that parameter's
// name in the model. Only the order of those outside the model then matters.
type Stateful interface {
	// State returns a copy of what is needed to go on from here.
	State() (map[string]*tensor.Tensor, error)
	// Restore returns to what State gave. On an error nothing changes.
	Restore(state map[string]*tensor.Tensor) error
}

type perParam interface{ Params() []*autograd.Param }

const (
	// statePrefix starts every key that is not the model's.
	statePrefix = "spool/"
	// generatorPrefix starts the name of a part that is a generator in the model.
	generatorPrefix = "model."
)

// A part is training state, and its name in a file.
type part struct {
	name string
	Stateful
	inModel bool
}

func (p part) prefix() string { return statePrefix + p.name + "/" }

// numbered splits a key "i.KEY", if i is below n.
func numbered(key string, n int) (i int, rest string, ok bool) {
	place, rest, _ := strings.Cut(key, ".")
	i, err := strconv.Atoi(place)
	return i, rest, err == nil && rest != "" && 0 <= i && i < n
}

// firstNames gives each of a model's tensors one name.
func firstNames(params map[string]*autograd.Param) map[*autograd.Param]string {
	names := map[*autograd.Param]string{}
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(params))) {
		names[params[name]] = name
	}
	return names
}

// outsiders returns the places of those of mine that have no name in the model.
func outsiders(mine []*autograd.Param, names map[*autograd.Param]string) (places []int) {
	for i, p := range mine {
		if _, ok := names[p]; !ok {
			places = append(places, i)
		}
	}
	return places
}

// saved returns p's state with each "i.KEY" as "KEY/NAME" or, for parameters
// outside the model, numbered among those alone.
func (p part) saved(names map[*autograd.Param]string) (map[string]*tensor.Tensor, error) {
	state, err := p.State()
	holder, ok := p.Stateful.(perParam)
	if err != nil || !ok {
		return state, err
	}
	mine, stored := holder.Params(), map[string]*tensor.Tensor{}
	outside := outsiders(mine, names)
	for key, x := range state {
		if strings.Contains(key, "/") {
			return nil, invalidf("the key %q has a slash, which would read as a parameter's name", key)
		}
		if i, kind, ok := numbered(key, len(mine)); ok {
			key = kind + "/" + names[mine[i]]
			if place, ok := slices.BinarySearch(outside, i); ok {
				key = fmt.Sprint(place, ".", kind)
			}
		}
		stored[key] = x
	}
	return stored, nil
}

// savedParts sorts a file's training state by the part that it belongs to, in one
// pass for all parts.
type savedParts struct {
	named, generators map[string]map[string]*tensor.Tensor
	renameErr         error
}

func (f *File) savedParts(renames []rename) savedParts {
	group := func(tensors map[string]*tensor.Tensor, slash func(s, substr string) int) map[string]map[string]*tensor.Tensor {
		groups := map[string]map[string]*tensor.Tensor{}
		for key, x := range tensors {
			if i := slash(key, "/"); i >= 0 {
				if groups[key[:i]] == nil {
					groups[key[:i]] = map[string]*tensor.Tensor{}
				}
				groups[key[:i]][key[i+1:]] = x
			}
		}
		return groups
	}
	generators, err := renamed(under(f.Tensors, statePrefix+generatorPrefix), renames)
	// A generator's name may have a slash, and its keys have none.
	return savedParts{group(under(f.Tensors, statePrefix), strings.Index), group(generators, strings.LastIndex), err}
}

// state returns what the file has for p, as its Restore takes it.
func (s savedParts) state(p part, params map[string]*autograd.Param, names map[*autograd.Param]string, renames []rename) (map[string]*tensor.Tensor, error) {
	if p.inModel {
		return s.generators[strings.TrimPrefix(p.name, generatorPrefix)], s.renameErr
	}
	stored := s.named[p.name]
	if stored == nil {
		stored = map[string]*tensor.Tensor{}
	}
	holder, ok := p.Stateful.(perParam)
	if !ok {
		return stored, nil
	}
	mine, places := holder.Params(), map[*autograd.Param][]int{}
	for i, param := range mine {
		places[param] = append(places[param], i)
	}
	outside, state := outsiders(mine, names), map[string]*tensor.Tensor{}
	for _, key := range slices.Sorted(maps.Keys(stored)) {
		var owners []int
		kind, name, named := strings.Cut(key, "/")
		switch i, rest, isNumbered := numbered(key, len(mine)); {
		case named:
			if name = newName(name, renames); params[name] != nil {
				owners = places[params[name]]
			}
			if owners == nil {
				return nil, invalidf("the file has %q for %q, which is not one of its parameters in the model", kind, name)
			}
		case !isNumbered:
			state[key] = stored[key]
		case i < len(outside):
			kind, owners = rest, outside[i:i+1]
		default:
			return nil, invalidf("the file has %q for a parameter outside the model, and it has %d of those", key, len(outside))
		}
		for _, i := range owners {
			state[fmt.Sprint(i, ".", kind)] = stored[key]
		}
	}
	return state, nil
}

// restore restores every part or, by undoing those before a failure, none.
func (f *File) restore(parts []part, params map[string]*autograd.Param, renames []rename, partial bool) error {
	type change struct {
		part
		from, to map[string]*tensor.Tensor
	}
	var changes []change
	saved, names, optimizers := f.savedParts(renames), firstNames(params), 0
	for _, p := range parts {
		if p.isOptimizer() {
			optimizers++
		}
	}
	for _, p := range parts {
		from, stateErr := p.State()
		to, fileErr := saved.state(p, params, names, renames)
		if len(to) == 0 && fileErr == nil && p.isOptimizer() {
			to, fileErr = f.torchOptimizers(p.name, optimizers == 1)
		}
		switch err := errors.Join(stateErr, fileErr); {
		case err != nil:
			return fmt.Errorf("state %q: %w", p.name, err)
		case len(to) > 0 || len(from) == 0:
			changes = append(changes, change{p, from, to})
		case !p.inModel:
			return invalidf("the file has no state named %q", p.name)
		case !partial && len(f.nested) == 0: // PyTorch's files have none
			return invalidf("the file has no position for the model's %q; WithPartial leaves it as it is", strings.TrimPrefix(p.name, generatorPrefix))
		}
	}
	for i, c := range changes {
		if err := c.Restore(c.to); err != nil {
			err = fmt.Errorf("state %q: %w", c.name, err)
			for _, done := range slices.Backward(changes[:i]) {
				err = errors.Join(err, done.Restore(done.from))
			}
			return err
		}
	}
	return nil
}
