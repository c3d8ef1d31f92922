package checkpoint

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spoolml/spool/optim"
	"github.com/spoolml/spool/tensor"
)

func (p part) isOptimizer() bool {
	switch p.Stateful.(type) {
	case *optim.Optimizer, *optim.LBFGS:
		return true
	}
	return false
}

// torchOptimizers returns the entries of PyTorch's optimizers that are filed under name,
// with metadata as tensors. If there are none, the only optimizer of a load gets all.
func (f *File) torchOptimizers(name string, only bool) (map[string]*tensor.Tensor, error) {
	var all []string
	for prefix := range f.nested {
		if dict, ok := strings.CutSuffix(prefix, "param_groups.0."); ok {
			all = append(all, dict)
		}
	}
	slices.Sort(all)
	dicts := slices.DeleteFunc(slices.Clone(all), func(dict string) bool { return !strings.HasPrefix(dict, name+".") })
	switch {
	case len(dicts) > 0 || len(all) == 0:
	case only:
		dicts = all
	default:
		return nil, invalidf("the file has PyTorch's optimizers behind %q: give WithState one of those names", all)
	}
	wanted := func(key string) bool {
		return slices.ContainsFunc(dicts, func(dict string) bool {
			rest, ok := strings.CutPrefix(key, dict)
			return ok && (strings.HasPrefix(rest, "state.") || strings.HasPrefix(rest, "param_groups."))
		})
	}
	for _, key := range slices.Sorted(maps.Keys(f.Skipped)) {
		if wanted(key) && !strings.Contains(key, "param_groups.") {
			return nil, invalidf("%q was skipped, since %s", key, f.Skipped[key])
		}
	}
	state := maps.Clone(f.Tensors)
	maps.DeleteFunc(state, func(key string, _ *tensor.Tensor) bool { return !wanted(key) })
	for key, text := range f.Metadata {
		if wanted(key) {
			state[key] = noteAsTensor(text)
		}
	}
	return state, nil
}

// noteAsTensor returns a number or a truth value as a scalar, and other text as its bytes.
func noteAsTensor(text string) *tensor.Tensor {
	if number, err := strconv.ParseFloat(text, 64); err == nil {
		return tensor.Scalar(number)
	}
	if text == "true" || text == "false" {
		return tensor.Scalar(text == "true")
	}
	return tensor.FromSlice([]uint8(text))
}
