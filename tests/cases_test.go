package tests_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/checkpoint"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

const ownCases = "testdata/cases"

// TestCases runs the folder that SPOOL_CASES names, or else the project's own,
// in float32 and in both memory layouts.
func TestCases(t *testing.T) { checkCases(t, false) }

func TestCasesCompiled(t *testing.T) { checkCases(t, true) }

func checkCases(t *testing.T, compiled bool) {
	dir := ownCases
	if named := os.Getenv("SPOOL_CASES"); named != "" {
		dir = fromRoot(named)
	}
	eachCase(t, dir, func(t *testing.T, c *testCase) {
		c.compiled = compiled
		for name, arrange := range map[string]layout{"row-major": ops.Contiguous, "channels-last": channelsLast} {
			if err := c.check(t.Context(), testdev.Shared(t), variant{tensor.Float32, arrange, c.tol}); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
	})
}

// fromRoot lets a relative path start where go test was typed, at the module's
// root, as well as in this folder, where the test runs.
func fromRoot(path string) string {
	if _, err := os.Stat(path); err != nil && !filepath.IsAbs(path) {
		return filepath.Join("..", path)
	}
	return path
}

func caseFiles(dir string) (paths []string, err error) {
	entries, err := os.ReadDir(dir)
	for _, e := range entries {
		if strings.HasSuffix(e.Name(), ".safetensors") {
			paths = append(paths, filepath.Join(dir, e.Name()))
		}
	}
	if err == nil && len(paths) == 0 {
		err = fmt.Errorf("%s holds no .safetensors case", dir)
	}
	return paths, err
}

func eachCase(t *testing.T, dir string, f func(*testing.T, *testCase)) {
	paths, err := caseFiles(dir)
	if err != nil {
		t.Fatal(err)
	}
	for _, path := range paths {
		t.Run(strings.TrimSuffix(filepath.Base(path), ".safetensors"), func(t *testing.T) {
			c, err := readCase(path)
			if err != nil {
				t.Fatal(err)
			}
			f(t, c)
		})
	}
}

type testCase struct {
	op       func(*run) *tensor.Tensor
	meta     map[string]string
	attrs    map[string]json.RawMessage
	tol      float64
	refused  bool
	compiled bool                      // whether to run it as a compiled step
	inputs   map[string]*tensor.Tensor // without dy
	dy       *tensor.Tensor
	expected map[string]*tensor.Tensor // under "out.NAME" and "grad.NAME"
}

func readCase(path string) (*testCase, error) {
	f, err := checkpoint.Read(path)
	if err != nil {
		return nil, err
	}
	return parseCase(f)
}

func parseCase(f *checkpoint.File) (c *testCase, err error) {
	c = &testCase{op: operations[f.Metadata["op"]], meta: f.Metadata, inputs: map[string]*tensor.Tensor{}, expected: map[string]*tensor.Tensor{}}
	if c.op == nil {
		return nil, fmt.Errorf("unknown op %q", f.Metadata["op"])
	}
	if attrs, ok := f.Metadata["attrs"]; ok {
		if err := json.Unmarshal([]byte(attrs), &c.attrs); err != nil {
			return nil, fmt.Errorf("attrs: %w", err)
		}
	}
	for key, x := range f.Tensors {
		switch part, name, _ := strings.Cut(key, "."); {
		case key == "in.dy":
			c.dy = x
		case part == "in":
			c.inputs[name] = x
		case part == "out" || part == "grad":
			c.expected[key] = x
		default:
			return nil, fmt.Errorf("unknown tensor %q", key)
		}
	}
	if _, c.refused = f.Metadata["refused"]; c.refused {
		return c, nil
	}
	if len(c.expected) == 0 {
		return nil, errors.New("the case expects nothing")
	}
	if c.tol, err = strconv.ParseFloat(f.Metadata["tol"], 64); err != nil {
		return nil, fmt.Errorf("tol: %w", err)
	}
	return c, nil
}

// A layout arranges an input in memory.
type layout func(*ops.Context, *tensor.Tensor) *tensor.Tensor

// channelsLast also stores a matrix by columns, as it has no other second layout.
func channelsLast(c *ops.Context, x *tensor.Tensor) *tensor.Tensor {
	if x.Rank() == 2 {
		return ops.Contiguous(c, x.Transpose(0, 1)).Transpose(0, 1)
	}
	return ops.ChannelsLast(c, x)
}

// A variant is one way to compute a case.
type variant struct {
	dtype   tensor.DType
	arrange layout
	tol     float64
}

// stateInputs stay float32 when activations have half precision.
var stateInputs = []string{"weight", "bias", "running_mean", "running_var", "param", "grads", "losses"}

// place returns a copy of an input on the tape, as the variant has it.
func (v variant) place(t *autograd.Tape, name string, x *tensor.Tensor) *tensor.Tensor {
	c, dtype := t.Ops(), v.dtype
	if slices.Contains(stateInputs, name) {
		dtype = max(dtype, tensor.Float32)
	}
	if x = c.Input(x); x.DType().IsFloat() {
		x = ops.Cast(c, x, dtype)
	}
	return v.arrange(c, ops.Clone(c, x))
}

// check runs the case, and returns all that is wrong with the outcome.
func (c *testCase) check(ctx context.Context, dev tensor.Device, v variant, opts ...autograd.Option) error {
	r := newRun(ctx, c, v.dtype)
	keys := slices.Sorted(maps.Keys(c.expected))
	judge := func(got map[string]*tensor.Tensor) error {
		for _, key := range keys {
			if err := compare(got[key], c.expected[key], v.tol); err != nil {
				r.problem("%s: %w", key, err)
			}
		}
		return nil
	}
	var err error
	if c.compiled {
		// The results are read only after the step, which is then one program.
		got := map[string]*tensor.Tensor{}
		step := autograd.Compile(dev, func(t *autograd.Tape, _ []*tensor.Tensor) ([]*tensor.Tensor, error) {
			for key, y := range r.forwardAndBack(t, v) {
				if y != nil {
					got[key] = y.Retain()
				}
			}
			return nil, nil
		}, opts...)
		if _, err = step.Run(ctx); err == nil {
			err = judge(got)
		}
		for _, y := range got {
			y.Release()
		}
		step.Release()
	} else {
		err = autograd.Train(ctx, dev, func(t *autograd.Tape) error { return judge(r.forwardAndBack(t, v)) }, opts...)
	}
	if err == nil {
		err = dev.Synchronize()
	}
	for name := range c.attrs {
		if !r.used["attrs."+name] {
			r.problem("unknown setting %q", name)
		}
	}
	if c.refused {
		if _, typed := errors.AsType[*tensor.Error](err); !typed || !errors.Is(err, tensor.ErrInvalid) {
			r.problem("want a *tensor.Error for %s, got %v", c.meta["refused"], err)
		}
		return errors.Join(r.problems...)
	}
	for name := range c.inputs {
		if err == nil && !r.used["in."+name] {
			r.problem("unknown input %q", name)
		}
	}
	return errors.Join(append(r.problems, err)...)
}

// forwardAndBack returns the results under the keys of the expected ones.
func (r *run) forwardAndBack(t *autograd.Tape, v variant) map[string]*tensor.Tensor {
	inputs := map[string]*tensor.Tensor{}
	for name, x := range r.c.inputs {
		if inputs[name] = v.place(t, name, x); r.c.expected["grad."+name] != nil {
			inputs[name] = t.Watch(inputs[name])
		}
	}
	y := r.forward(t, inputs)
	got := r.results
	if r.c.refused && y != nil {
		tensor.ToBytes(y) // a GPU reports a bad index at the next read
	}
	wanted := slices.DeleteFunc(slices.Collect(maps.Keys(inputs)), func(name string) bool { return r.c.expected["grad."+name] == nil })
	if len(wanted) == 0 {
		return got
	}
	var opts []autograd.BackwardOption
	if r.c.dy != nil {
		opts = append(opts, autograd.WithOutputGrad(ops.Cast(t.Ops(), v.place(t, "dy", r.c.dy), y.DType())))
	}
	grads := t.Backward(y, opts...)
	for _, name := range wanted {
		if p := r.state[name]; p != nil {
			got["grad."+name] = grads.Param(p)
		} else {
			got["grad."+name] = grads.Input(inputs[name])
		}
	}
	return got
}

// compare applies the cases' measure: ‖got − want‖ ≤ tol·(‖want‖ + 0.01·√n).
func compare(got, want *tensor.Tensor, tol float64) error {
	switch {
	case got == nil:
		return errors.New("there is no such result")
	case !slices.Equal(got.Shape(), want.Shape()):
		return fmt.Errorf("the shape is %v, want %v", got.Shape(), want.Shape())
	case !want.DType().IsFloat() && got.DType() != want.DType():
		return fmt.Errorf("the type is %v, want %v", got.DType(), want.DType())
	}
	var distance, size, n float64
	g := tensor.ToSlice[float64](got)
	for i, w := range tensor.ToSlice[float64](want) {
		switch {
		case math.IsNaN(w) && math.IsNaN(g[i]), math.IsInf(w, 0) && w == g[i]:
		case math.IsNaN(w-g[i]) || math.IsInf(w-g[i], 0), !want.DType().IsFloat() && w != g[i]:
			return fmt.Errorf("element %d is %g, want %g", i, g[i], w)
		default:
			distance, size, n = math.Hypot(distance, w-g[i]), math.Hypot(size, w), n+1
		}
	}
	if scale := size + 0.01*math.Sqrt(n); !(distance <= tol*scale) {
		return fmt.Errorf("the relative error is %.3g, over %.3g", distance/scale, tol)
	}
	return nil
}
