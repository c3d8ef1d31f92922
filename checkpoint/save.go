package checkpoint

import (
	"fmt"
	"reflect"
	"strconv"
	"strings"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/errctx"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

const (
	version    = 1
	versionKey = "spool.format_version"
)

// Save writes the model's parameters and buffers to path, under the names that
// nn.StateDict gives. Whenever it fails or the process dies, path holds what it
// did before, or the whole new checkpoint. Call it between steps.
//
// PyTorch loads the file with strict=True, once the keys that [WithState] adds,
// which start with "spool/", are dropped.
func Save(path string, model any, opts ...SaveOption) error {
	f, err := NewFile(model, opts...)
	if err != nil {
		return err
	}
	return Write(path, f)
}

// NewFile returns what [Save] would write. It borrows the model's tensors, so
// use it before the model changes.
func NewFile(model any, opts ...SaveOption) (_ *File, err error) {
	defer errctx.Add(&err, "saving a checkpoint")
	defer kernel.Catch(&err)
	f := newFile()
	f.Metadata["format"] = "pt" // asked for by Hugging Face's loaders
	s := settings{metadata: f.Metadata}
	for _, opt := range kernel.Options(opts) {
		opt.applySave(&s)
	}
	f.Metadata[versionKey] = strconv.Itoa(version)
	params, parts, err := contents(model, s.parts)
	if err != nil {
		return nil, err
	}
	for name, p := range params {
		f.Tensors[name] = p.Value()
	}
	names := firstNames(params)
	for _, p := range parts {
		state, err := p.saved(names)
		if err != nil {
			return nil, fmt.Errorf("state %q: %w", p.name, err)
		}
		for key, x := range state {
			f.Tensors[p.prefix()+key] = x
		}
	}
	return f, nil
}

// contents returns what a checkpoint of the model and the given parts holds.
func contents(model any, parts []part) (map[string]*autograd.Param, []part, error) {
	params := map[string]*autograd.Param{}
	for name, p := range nn.StateDict(model) {
		if other := params[name]; other != nil && other != p {
			return nil, nil, invalidf("the model has two tensors named %q: give one a `spool:\"name\"` tag", name)
		}
		if strings.HasPrefix(name, statePrefix) {
			return nil, nil, invalidf("the model has a tensor named %q, but %q starts the names of training state", name, statePrefix)
		}
		params[name] = p
	}
	if len(params) == 0 && len(parts) == 0 {
		return nil, nil, invalidf("the model, a %T, has no parameters or buffers", model)
	}
	for _, p := range parts {
		if v := reflect.ValueOf(p.Stateful); !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
			return nil, nil, invalidf("state %q is nil", p.name)
		}
		if p.name == "" || strings.Contains(p.name, "/") {
			return nil, nil, invalidf("the name of state %q is empty or has a slash", p.name)
		}
	}
	if len(parts) > 0 {
		for name, g := range nn.Find[*ops.Generator](model) {
			parts = append(parts, part{generatorPrefix + name, g, true})
		}
	}
	seen := map[string]bool{}
	for _, p := range parts {
		if seen[p.name] {
			return nil, nil, invalidf("two states are named %q", p.name)
		}
		seen[p.name] = true
	}
	return params, parts, nil
}

func invalidf(format string, args ...any) error {
	return fmt.Errorf("%s: %w", fmt.Sprintf(format, args...), tensor.ErrInvalid)
}
