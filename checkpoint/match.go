package checkpoint

import (
	"bytes"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/tensor"
)

// A Mismatch lists, in order, the keys on which a file and a model disagree.
// It is the error of a strict load, and the report of a partial one.
type Mismatch struct {
	Missing    []string // in the model, and not in the file
	Unexpected []string // in the file, and not in the model
	Misshapen  []string // in both, with different shapes, or floats in only one
	// Skipped are the file's entries that Spool cannot represent, as in File.Skipped.
	// They do not fail a load, unless the model needs one, which is then Missing.
	Skipped []string

	reasons map[string]string // for each of Misshapen, and some of Missing
	hint    string
}

// Error lists every key, one a line.
func (m *Mismatch) Error() string {
	var b strings.Builder
	fmt.Fprintf(&b, "the file does not fit the model: %d missing, %d unexpected, %d misshapen", len(m.Missing), len(m.Unexpected), len(m.Misshapen))
	b.WriteString(m.hint)
	for _, key := range m.Missing {
		fmt.Fprintf(&b, "\n\tmissing    %q%s", key, m.reasons[key])
	}
	for _, key := range m.Unexpected {
		fmt.Fprintf(&b, "\n\tunexpected %q", key)
	}
	for _, key := range m.Misshapen {
		fmt.Fprintf(&b, "\n\tmisshapen  %q%s", key, m.reasons[key])
	}
	return b.String()
}

func (m *Mismatch) empty() bool { return len(m.Missing)+len(m.Unexpected)+len(m.Misshapen) == 0 }

// match pairs the model's parameters with their new values.
func (f *File) match(params map[string]*autograd.Param, weights map[string]*tensor.Tensor) (map[*autograd.Param]*tensor.Tensor, *Mismatch, error) {
	m := &Mismatch{reasons: map[string]string{}}
	values := map[*autograd.Param]*tensor.Tensor{}
	source := map[*autograd.Param]string{}
	names := slices.Sorted(maps.Keys(params))
	for _, name := range names {
		p, x := params[name], weights[name]
		if x == nil {
			continue
		}
		old := p.Value()
		if old.Rank() == 0 && slices.Equal(x.Shape(), []int{1}) {
			x = x.Reshape() // before version 0.4, PyTorch had no scalars
		}
		switch first := values[p]; {
		case !slices.Equal(x.Shape(), old.Shape()) || x.DType().IsFloat() != old.DType().IsFloat() && !isCounter(name):
			m.Misshapen = append(m.Misshapen, name)
			m.reasons[name] = fmt.Sprintf(": %v %v in the file, %v %v in the model", x.DType(), x.Shape(), old.DType(), old.Shape())
		case first == nil:
			values[p], source[p] = x, name
		case !bytes.Equal(tensor.ToBytes(first), tensor.ToBytes(x)):
			return nil, nil, invalidf("%q and %q are tied in the model, but differ in the file", source[p], name)
		}
	}
	for _, name := range names {
		// Files often hold a tied tensor under only one of its names.
		if weights[name] == nil && values[params[name]] == nil && !isCounter(name) {
			m.Missing = append(m.Missing, name)
		}
	}
	looseWeights := slices.ContainsFunc(names, func(name string) bool { return f.loose[weights[name]] })
	for _, name := range slices.Sorted(maps.Keys(weights)) {
		if params[name] == nil && (looseWeights || !f.loose[weights[name]]) {
			m.Unexpected = append(m.Unexpected, name)
		}
	}
	return values, m, nil
}

// explain adds what was skipped, and where the missing keys may be found.
func (f *File) explain(m *Mismatch, params map[string]*autograd.Param, matched int) {
	m.Skipped = slices.Sorted(maps.Keys(f.Skipped))
	for _, key := range m.Skipped {
		for _, name := range splits(key) {
			if _, missing := slices.BinarySearch(m.Missing, name); missing {
				m.reasons[name] = fmt.Sprintf(": %q was skipped, since %s", key, f.Skipped[key])
			}
		}
	}
	if len(m.Missing) > 0 && matched+len(m.Misshapen) == 0 {
		if found := prefixes(f.Tensors, params); len(found) > 0 && found[0] != "" {
			m.hint = fmt.Sprintf("; the model's names are found behind %q: see WithRenamedPrefix", found[:min(len(found), 4)])
		}
	}
}

// splits yields each way to cut a key into a prefix and a name.
func splits(key string) iter.Seq2[string, string] {
	return func(yield func(prefix, name string) bool) {
		for i := range len(key) {
			if (i == 0 || key[i-1] == '.') && !yield(key[:i], key[i:]) {
				return
			}
		}
	}
}

// prefixes returns those behind which the most of the model's names are found.
func prefixes(tensors map[string]*tensor.Tensor, params map[string]*autograd.Param) []string {
	counts, most := map[string]int{}, 0
	for key := range tensors {
		for prefix, name := range splits(key) {
			if params[name] != nil {
				counts[prefix]++
				most = max(most, counts[prefix])
			}
		}
	}
	maps.DeleteFunc(counts, func(_ string, n int) bool { return n < most })
	return slices.Sorted(maps.Keys(counts))
}

// soleHome returns the one place in a pickle that can be meant for the model: a
// dictionary of any name, whose keys may all start alike, as Lightning's do.
func (f *File) soleHome(params map[string]*autograd.Param) (prefix string, ok bool) {
	found := prefixes(f.Tensors, params)
	if usual := slices.DeleteFunc(slices.Clone(found), func(p string) bool { return !strings.HasPrefix(p, nests[0]) }); len(usual) > 0 {
		found = usual
	}
	if len(found) != 1 {
		return "", false
	}
	dictionary := ""
	for outer := range splits(found[0] + " ") {
		if f.nested[outer] {
			dictionary, ok = outer, true
		}
	}
	return found[0], ok && dictionary != "" && f.holdsAll(under(f.Tensors, found[0]), under(f.Tensors, dictionary))
}

// isCounter reports whether name is BatchNorm's count, which old files lack.
func isCounter(name string) bool { return strings.HasSuffix("."+name, ".num_batches_tracked") }

// Training scripts nest a state dict under one of the first names, and
// DataParallel and torch.compile put the others before its keys.
var (
	nests    = []string{"state_dict.", "model_state_dict.", "model.", "net."}
	wrappers = []string{"module.", "_orig_mod."}
	// innerWrappers are left inside keys where only a part of a model was wrapped.
	innerWrappers = strings.NewReplacer("_orig_mod.", "", "_checkpoint_wrapped_module.", "", "_fsdp_wrapped_module.", "")
)

// weights returns the tensors of f that are meant for the model, under its names,
// and the renames that lead to those from the file's.
func (f *File) weights(params map[string]*autograd.Param, renames []rename) (best map[string]*tensor.Tensor, used []rename, err error) {
	all := maps.Clone(f.Tensors)
	maps.DeleteFunc(all, func(key string, x *tensor.Tensor) bool { return x == nil || strings.HasPrefix(key, statePrefix) })

	// Of the ways to unwrap the keys, the first that fits the most is taken.
	type view struct {
		prefix  string
		tensors map[string]*tensor.Tensor
	}
	views := []view{{"", all}}
	for _, nest := range nests {
		if inner := under(all, nest); len(inner) > 0 && (f.nested[nest] || f.holdsAll(inner, all) && nest == nests[0]) {
			views = append(views, view{nest, inner})
		}
	}
	for i := 0; i < len(views) && i < 32; i++ {
		for _, wrapper := range wrappers {
			if inner := under(views[i].tensors, wrapper); len(inner) > 0 && f.holdsAll(inner, views[i].tensors) {
				views = append(views, view{views[i].prefix + wrapper, inner})
			}
		}
	}
	most, prefix := -1, ""
	for _, v := range views {
		tensors, err := renamed(v.tensors, renames)
		if err != nil {
			return nil, nil, err
		}
		fits := 0
		for _, name := range slices.Sorted(maps.Keys(tensors)) {
			if plain := innerWrappers.Replace(name); params[name] == nil && params[plain] != nil && tensors[plain] == nil {
				tensors[plain] = tensors[name]
				delete(tensors, name)
				name = plain
			}
			if params[name] != nil {
				fits++
			}
		}
		if fits > most {
			best, most, prefix = tensors, fits, v.prefix
		}
	}
	if most == 0 && len(renames) == 0 {
		if home, ok := f.soleHome(params); ok {
			best, prefix = under(all, home), home
		}
	}
	for _, r := range renames {
		used = append(used, rename{prefix + r.from, r.to})
	}
	return best, append(used, rename{prefix, ""}), nil
}

// holdsAll reports whether a part of some tensors lacks none of them, except loose
// ones that lie beside real weights.
func (f *File) holdsAll(part, all map[string]*tensor.Tensor) bool {
	firm := func(tensors map[string]*tensor.Tensor) (n int) {
		for _, x := range tensors {
			if !f.loose[x] {
				n++
			}
		}
		return n
	}
	return len(part) == len(all) || firm(part) > 0 && firm(part) == firm(all)
}

// under returns the tensors whose keys start with prefix, without it.
func under(tensors map[string]*tensor.Tensor, prefix string) map[string]*tensor.Tensor {
	inner := map[string]*tensor.Tensor{}
	for key, x := range tensors {
		if rest, ok := strings.CutPrefix(key, prefix); ok {
			inner[rest] = x
		}
	}
	return inner
}

func renamed(tensors map[string]*tensor.Tensor, renames []rename) (map[string]*tensor.Tensor, error) {
	out := make(map[string]*tensor.Tensor, len(tensors))
	for key, x := range tensors {
		if key = newName(key, renames); out[key] != nil {
			return nil, invalidf("renaming gives two of the file's tensors the name %q", key)
		}
		out[key] = x
	}
	return out, nil
}

func newName(key string, renames []rename) string {
	for _, r := range renames {
		if rest, ok := strings.CutPrefix(key, r.from); ok {
			return r.to + rest
		}
	}
	return key
}
