package tests_test

import (
	"cmp"
	"errors"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// withGaps returns x as a view that starts late and skips every other element.
func withGaps(c *ops.Context, x *tensor.Tensor) *tensor.Tensor {
	view := ops.Full(c, x.DType(), 1, append(x.Shape(), 2)...).Select(-1, 1)
	ops.Copy(c, view, x)
	return view
}

// TestOwnCasesInFloat64 holds the library to PyTorch's values almost to the
// last digit, on views with gaps.
func TestOwnCasesInFloat64(t *testing.T) {
	eachCase(t, ownCases, func(t *testing.T, c *testCase) {
		tol, err := strconv.ParseFloat(cmp.Or(c.meta["tol64"], "1e-11"), 64)
		if err = cmp.Or(err, c.check(t.Context(), testdev.Shared(t), variant{tensor.Float64, withGaps, tol})); err != nil {
			t.Error(err)
		}
	})
}

// TestOwnCasesInMixedPrecision gives each case bfloat16 activations, which hold
// the inputs exactly. The type has 8 bits, so 5% is about a dozen roundings.
func TestOwnCasesInMixedPrecision(t *testing.T) {
	eachCase(t, ownCases, func(t *testing.T, c *testCase) {
		v := variant{tensor.BFloat16, channelsLast, 0.05}
		if err := c.check(t.Context(), testdev.Shared(t), v, autograd.WithPrecision(tensor.BFloat16)); err != nil {
			t.Error(err)
		}
	})
}

// differentiable reports whether the case has gradients.
func (c *testCase) differentiable() bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(c.expected)), func(key string) bool { return strings.HasPrefix(key, "grad.") })
}

// gradientJumps lists the cases at whose inputs the gradient is not continuous.
var gradientJumps = []string{"maximum-tie", "minimum-tie", "norm-zero", "std-constant"}

// TestAdjoints checks derivatives of up to three orders against finite differences, a witness
// that owes nothing to PyTorch.
func TestAdjoints(t *testing.T) {
	samples := 4
	if testdev.GPU() {
		samples = 1 // each is two round trips; the random direction still covers every element
	}
	eachCase(t, ownCases, func(t *testing.T, c *testCase) {
		if !c.differentiable() || c.meta["kink"] != "" {
			return
		}
		var names []string
		var inputs []*tensor.Tensor
		for _, name := range slices.Sorted(maps.Keys(c.inputs)) {
			if x := c.inputs[name]; c.expected["grad."+name] != nil {
				names, inputs = append(names, name), append(inputs, tensor.FromSlice(tensor.ToSlice[float64](x)).Reshape(x.Shape()...))
			}
		}
		order := 2
		if slices.Contains(gradientJumps, path.Base(t.Name())) {
			order = 1
		} else if len(inputs) <= 3 && inputs[0].Len() <= 64 && !testdev.GPU() {
			order = 3
		}
		r, v := newRun(t.Context(), c, tensor.Float64), variant{dtype: tensor.Float64, arrange: ops.Contiguous}
		err := autograd.CheckGrad(t.Context(), testdev.Shared(t), func(t *autograd.Tape, moved []*tensor.Tensor) *tensor.Tensor {
			all := map[string]*tensor.Tensor{}
			for i, name := range names {
				all[name] = moved[i]
			}
			for name, x := range c.inputs {
				if all[name] == nil {
					all[name] = v.place(t, name, x)
				}
			}
			return r.forward(t, all)
		}, inputs, autograd.WithSamples(samples), autograd.WithOrder(order))
		if err = errors.Join(append(r.problems, err)...); err != nil {
			t.Errorf("%v; the inputs are %v", err, names)
		}
	})
}

// TestOwnCasesReplayed shows that no operation reads from the device, or keeps
// memory that a CUDA graph does not.
func TestOwnCasesReplayed(t *testing.T) {
	eachCase(t, ownCases, func(t *testing.T, c *testCase) {
		if !c.differentiable() || c.meta["follows_data"] != "" {
			return
		}
		keys, calls := slices.Sorted(maps.Keys(c.expected)), 0
		r := newRun(t.Context(), c, tensor.Float32)
		step := autograd.Compile(testdev.Shared(t), func(t *autograd.Tape, _ []*tensor.Tensor) (outputs []*tensor.Tensor, _ error) {
			calls++
			got := r.forwardAndBack(t, variant{dtype: tensor.Float32, arrange: channelsLast})
			for _, key := range keys {
				outputs = append(outputs, got[key])
			}
			return outputs, errors.Join(r.problems...)
		}, autograd.WithReplay())
		defer step.Release()
		for i := range 3 {
			outputs, err := step.Run(t.Context())
			for j, y := range outputs {
				err = errors.Join(err, compare(y, c.expected[keys[j]], c.tol))
			}
			if err != nil {
				t.Fatalf("run %d: %v", i, err)
			}
		}
		if calls != 2 {
			t.Error("the last run was no replay")
		}
	})
}
