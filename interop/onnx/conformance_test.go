package onnx

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/interop/onnx/internal/interp"
	"github.com/spoolml/spool/interop/onnx/internal/proto"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/tensor"
)

// A sample is a folder laid out as ONNX's tests are: a model, inputs and expected outputs.
type sample struct {
	model        *Model
	inputs, want []*tensor.Tensor
}

func folders(t *testing.T, variable string) []string {
	t.Helper()
	if os.Getenv(variable) == "" {
		t.Skipf("set %s; see step_onnx in .ci/run", variable)
	}
	paths, _ := filepath.Glob(filepath.Join(os.Getenv(variable), "*", "model.onnx"))
	for i, path := range paths {
		paths[i] = filepath.Dir(path)
	}
	return paths
}

func readSample(dev tensor.Device, folder string) (s sample, err error) {
	if s.model, err = Import(filepath.Join(folder, "model.onnx")); err != nil {
		return s, err
	}
	defer kernel.Catch(&err)
	read := func(kind string, n int) (xs []*tensor.Tensor) {
		for i := range n {
			data, err := os.ReadFile(filepath.Join(folder, "test_data_set_0", fmt.Sprintf("%s_%d.pb", kind, i)))
			kernel.Check(err)
			xs = append(xs, proto.DecodeTensor(data).Load(nil))
		}
		return xs
	}
	s.inputs, s.want = read("input", len(s.model.Inputs())), read("output", len(s.model.Outputs()))
	return s, nn.To(s.model, dev)
}

// evaluate returns a model's outputs on the host.
func evaluate(t *testing.T, m *Model, inputs ...*tensor.Tensor) (outputs []*tensor.Tensor, err error) {
	dev := testdev.Shared(t)
	if err := nn.To(m, dev); err != nil {
		return nil, err
	}
	err = autograd.Infer(t.Context(), dev, func(t *autograd.Tape) error {
		for _, y := range m.Run(t, inputs) {
			outputs = append(outputs, exec.HostCopy(y))
		}
		return nil
	})
	return outputs, err
}

// differ describes the first difference beyond absolute + relative·|want|.
func differ(got, want []*tensor.Tensor, absolute, relative float64) error {
	for i, w := range want {
		if got[i].DType() != w.DType() || !slices.Equal(got[i].Shape(), w.Shape()) {
			return fmt.Errorf("output %d is %v %v, want %v %v", i, got[i].DType(), got[i].Shape(), w.DType(), w.Shape())
		}
		values := tensor.ToSlice[float64](got[i])
		for j, v := range tensor.ToSlice[float64](w) {
			near := w.DType().IsFloat() && !math.IsInf(v, 0) && math.Abs(values[j]-v) <= absolute+relative*math.Abs(v)
			if !near && values[j] != v && (!math.IsNaN(v) || !math.IsNaN(values[j])) {
				return fmt.Errorf("element %d of output %d is %v, want %v", j, i, values[j], v)
			}
		}
	}
	return nil
}

// TestNodes runs ONNX's own tests, with their own tolerance. A model that imports must pass.
func TestNodes(t *testing.T) {
	var passed, random, refused int
	for _, folder := range folders(t, "SPOOL_ONNX_NODES") {
		name := filepath.Base(folder)
		s, err := readSample(testdev.Shared(t), folder)
		if errors.Is(err, errors.ErrUnsupported) {
			refused++
			continue
		}
		var got []*tensor.Tensor
		if err == nil {
			got, err = evaluate(t, s.model, s.inputs...)
		}
		if err != nil {
			t.Errorf("%s: %v", name, err)
			continue
		}
		// These expect the very numbers of NumPy's generator.
		if strings.HasPrefix(name, "test_bernoulli") || strings.HasPrefix(name, "test_training_dropout") && !strings.Contains(name, "zero_ratio") {
			if random++; !slices.Equal(got[0].Shape(), s.want[0].Shape()) || got[0].DType() != s.want[0].DType() {
				t.Errorf("%s: the result is %v %v", name, got[0].DType(), got[0].Shape())
			}
			continue
		}
		if strings.HasPrefix(name, "test_dft_inverse") { // which has NumPy's rounding error where the sums are 0
			values := tensor.ToSlice[float32](s.want[0])
			for i, v := range values {
				if v == 1.9073487e-07 {
					values[i] = 0
				}
			}
			s.want[0] = tensor.FromSlice(values, s.want[0].Shape()...)
		}
		if err := differ(got, s.want, 1e-7, 1e-3); err != nil {
			t.Errorf("%s: %v", name, err)
			continue
		}
		passed++
	}
	t.Logf("%d passed, %d are random, and %d were refused at import", passed, random, refused)
	if passed < 1000 {
		t.Errorf("only %d passed", passed)
	}
}

// TestPublishedModels compares with onnxruntime, eagerly and replayed, and takes a gradient.
func TestPublishedModels(t *testing.T) {
	all := folders(t, "SPOOL_ONNX_MODELS")
	if len(all) == 0 {
		t.Fatal("there are no models")
	}
	for _, folder := range all {
		t.Run(filepath.Base(folder), func(t *testing.T) {
			dev := testdev.Shared(t)
			s, err := readSample(dev, folder)
			expect.OK(t, err)
			if norms := maps.Collect(nn.Find[*nn.BatchNorm](s.model)); strings.HasPrefix(filepath.Base(folder), "resnet") && norms["model.layer1.0.bn1"] == nil {
				t.Errorf("the BatchNorm layers are %q", slices.Sorted(maps.Keys(norms)))
			}
			got, err := evaluate(t, s.model, s.inputs...)
			expect.OK(t, err)
			expect.OK(t, differ(got, s.want, 1e-4, 0))

			compiled := autograd.CompileInfer(dev, func(t *autograd.Tape, in []*tensor.Tensor) ([]*tensor.Tensor, error) {
				return s.model.Run(t, in), nil
			}, autograd.WithReplay())
			defer compiled.Release()
			for range 3 {
				got, err = compiled.Run(t.Context(), s.inputs...)
				expect.OK(t, err)
				expect.OK(t, differ(got, s.want, 1e-4, 0))
				got[0].Release()
			}

			expect.OK(t, autograd.Train(t.Context(), dev, func(tape *autograd.Tape) error {
				grads := maps.Collect(tape.Backward(tape.Mean(tape.Square(s.model.Run(tape, s.inputs)[0]))).All())
				for _, p := range nn.Params(s.model) {
					if g := grads[p]; g == nil || !tensor.Item[bool](tape.Min(tape.IsFinite(g))) {
						t.Errorf("%s has no finite gradient", p.Name())
					}
				}
				return nil
			}))
		})
	}
}

func TestManualListsTheOperators(t *testing.T) {
	text, err := os.ReadFile("../../docs/onnx.md")
	expect.OK(t, err)
	_, list, _ := strings.Cut(string(text), "### Operators\n\n")
	list, _, _ = strings.Cut(list, "\n\n")
	if got, want := strings.Join(strings.Fields(list), " "), strings.Join(interp.Operators(), ", ")+"."; got != want {
		t.Errorf("the list should be: %s", want)
	}
}
