package onnx

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// A size is one that the exported model leaves open, on some axes of its inputs.
type size struct {
	name    string
	places  []inputAxis
	example int
}

type inputAxis struct{ input, axis int }

const batch = "batch"

// openSizes lists the batch, unless it is fixed, and those from WithDynamicAxis.
func (s *settings) openSizes(examples []*tensor.Tensor) (sizes []size) {
	wanted, taken := s.dynamic, map[inputAxis]bool{}
	if !s.fixed {
		wanted = append([]dynamicAxis{{name: batch}}, wanted...)
	}
	for _, d := range wanted {
		i := slices.IndexFunc(sizes, func(other size) bool { return other.name == d.name })
		if i < 0 {
			i, sizes = len(sizes), append(sizes, size{name: d.name})
		}
		inputs := d.inputs
		if len(inputs) == 0 {
			inputs = slices.DeleteFunc(upTo(len(examples)), func(input int) bool { return examples[input].Rank() <= d.axis })
		}
		switch {
		case len(inputs) == 0 && d.name == batch:
			kernel.Failf("no example has a batch axis: use WithFixedBatch")
		case len(inputs) == 0 || d.name == "":
			kernel.Failf("the dynamic axis %d, %q, needs a name and an example that has it", d.axis, d.name)
		}
		for _, input := range inputs {
			at := inputAxis{input, d.axis}
			if input < 0 || input >= len(examples) || d.axis < 0 || d.axis >= examples[input].Rank() || taken[at] {
				kernel.Failf("axis %d of input %d, for %q, does not exist or is dynamic already", d.axis, input, d.name)
			}
			n := examples[input].Dim(d.axis)
			if n == 0 || sizes[i].example > 0 && n != sizes[i].example {
				kernel.Failf("example %d has shape %v, but all need the same size, at least 1, on axis %d", input, examples[input].Shape(), d.axis)
			}
			taken[at], sizes[i].example, sizes[i].places = true, n, append(sizes[i].places, at)
		}
	}
	return sizes
}

// trials returns the values that a size is traced at. Odd ones show how the model
// rounds, and multiples suit a model that takes nothing else.
func (s size) trials() (list []int) {
	n := s.example
	all := []int{n + 1, n - 1, n + 2, n - 3, n + 7, n - 10, n + 20, n / 2, 2 * n, n * 3 / 2, n + 32, n + 64, n - 32, 3 * n}
	if s.name == batch {
		all = []int{3, 5, 1, n}
	}
	for _, v := range all {
		if (s.name == batch && v != 2 || s.name != batch && v > 1 && v != n) && !slices.Contains(list, v) {
			list = append(list, v)
		}
	}
	return list
}

// A probe is the graph of a pass with some value for each size.
type probe struct {
	*graph
	at []int
}

// A survey is the probes of one pass.
type survey struct {
	sizes  []size
	probes []probe
}

// newSurvey moves each size by itself, and then all at once.
func newSurvey(sizes []size, examples []*tensor.Tensor, trace func([]*tensor.Tensor) (*graph, error)) (*survey, error) {
	sv := &survey{sizes: sizes}
	// An optional probe is passed over if the model refuses it, and so has no answer to differ from.
	try := func(at []int, optional bool) (ok bool, err error) {
		g, err := trace(sv.stretched(examples, at))
		switch _, failed := errors.AsType[*tensor.Error](err); {
		case failed && optional && errors.Is(err, tensor.ErrInvalid):
			return false, nil
		case failed && sizes[0].name == batch:
			return false, fmt.Errorf("with a batch of %d (see WithFixedBatch): %w", at[0], err)
		case err != nil:
			return false, err
		}
		sv.probes = append(sv.probes, probe{g, at})
		return true, nil
	}
	base, accepted := make([]int, len(sizes)), make([][]int, len(sizes))
	for i, s := range sizes {
		if base[i] = s.example; s.name == batch {
			base[i] = 2
		}
	}
	if _, err := try(base, false); err != nil {
		return nil, err
	}
	for i, s := range sizes {
		for _, v := range s.trials() {
			at := slices.Clone(base)
			at[i] = v
			if ok, err := try(at, s.name != batch || v == 1); err != nil {
				return nil, err
			} else if ok {
				accepted[i] = append(accepted[i], v)
			}
		}
		if len(accepted[i]) < 2 {
			kernel.Failf("the model takes hardly any %s but the example's %d; %v were tried", s.name, s.example, s.trials())
		}
	}
	for round := 0; round < 3 && len(sizes) > 1; round++ {
		at := make([]int, len(sizes))
		for i, values := range accepted {
			at[i] = values[(round+i)%len(values)]
		}
		if _, err := try(at, true); err != nil {
			return nil, err
		}
	}
	return sv, nil
}

// stretched returns the examples, repeated or cut to the given sizes.
func (sv *survey) stretched(examples []*tensor.Tensor, at []int) []*tensor.Tensor {
	out := slices.Clone(examples)
	for i, s := range sv.sizes {
		for _, p := range s.places {
			x := out[p.input].Transpose(0, p.axis)
			var data []byte
			for j := range at[i] {
				data = append(data, tensor.ToBytes(x.Select(0, j%s.example))...)
			}
			out[p.input] = tensor.FromBytes(x.DType(), data, append([]int{at[i]}, x.Shape()[1:]...)...).Transpose(0, p.axis)
		}
	}
	return out
}

func (sv *survey) onlyBatch() bool { return len(sv.sizes) == 1 && sv.sizes[0].name == batch }

func (sv *survey) refuse(what string) {
	if sv.onlyBatch() {
		unsupported("%s depends on the batch size in a way that a trace cannot follow; WithFixedBatch exports for one size", what)
	}
	unsupported("%s depends on the %s in a way that a trace cannot follow", what, strings.Join(sv.names(), " or the "))
}

func (sv *survey) names() (names []string) {
	for _, s := range sv.sizes {
		names = append(names, s.name)
	}
	return names
}

// mustAgree fails unless two graphs differ only in the values of their literals.
func (sv *survey) mustAgree(g, other *graph) {
	for i, n := range g.nodes {
		if i >= len(other.nodes) || !bytes.Equal(n.encode(), other.nodes[i].encode()) {
			sv.refuse(n.origin)
		}
	}
	if len(g.nodes) != len(other.nodes) || len(g.literals) != len(other.literals) || len(g.weights) != len(other.weights) {
		sv.refuse("the number of operations")
	}
	for i, l := range g.literals {
		if len(l.values) != len(other.literals[i].values) {
			sv.refuse(l.origin)
		}
	}
	for i, w := range g.weights {
		if v := other.weights[i]; w.value != v.value && !bytes.Equal(w.encode(), v.encode()) {
			user := slices.IndexFunc(g.nodes, func(n node) bool { return slices.Contains(n.inputs, w.name) })
			sv.refuse(fmt.Sprintf("a tensor that was made in Go for %s", g.nodes[user].origin))
		}
	}
}

// openPorts marks the sizes of the first probe's ports that differ in another's.
func (sv *survey) openPorts(ports func(*graph) []port) {
	for i, p := range ports(sv.probes[0].graph) {
		if slices.ContainsFunc(sv.probes, func(other probe) bool { return len(ports(other.graph)[i].shape) != len(p.shape) }) {
			sv.refuse(fmt.Sprintf("the rank of %q", p.name))
		}
		for axis := range p.shape {
			seen := sv.across(func(other probe) float64 { return float64(ports(other.graph)[i].shape[axis]) })
			if varies(seen) {
				p.shape[axis] = anySize
			}
			for j := range sv.sizes {
				if slices.Equal(seen, sv.across(func(other probe) float64 { return float64(other.at[j]) })) {
					p.shape[axis] = firstNamedSize - j
				}
			}
		}
	}
}

// across returns a number for each probe.
func (sv *survey) across(f func(probe) float64) []float64 {
	values := make([]float64, len(sv.probes))
	for i, p := range sv.probes {
		values[i] = f(p)
	}
	return values
}
