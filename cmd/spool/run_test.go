package main

import (
	"cmp"
	"path/filepath"
	"slices"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/checkpoint"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/interop/onnx"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/tensor"
)

func TestRun(t *testing.T) {
	dir := t.TempDir()
	model, in, out := filepath.Join(dir, "m.onnx"), filepath.Join(dir, "in.safetensors"), filepath.Join(dir, "out.safetensors")
	a, b := tensor.FromSlice([]float32{5, 7}), tensor.FromSlice([]float32{1, 2})
	f := func(t *autograd.Tape, x []*tensor.Tensor) []*tensor.Tensor {
		return []*tensor.Tensor{t.Sub(x[0], x[1]), t.Mul(x[0], x[1])}
	}
	err := onnx.ExportFunc(t.Context(), tensor.Host(), model, f, []*tensor.Tensor{a, b}, onnx.WithInputNames("z", "a"), onnx.WithOutputNames("less", "times"))
	if err != nil {
		t.Fatal(err)
	}
	write := func(tensors map[string]*tensor.Tensor) {
		if err := checkpoint.Write(in, &checkpoint.File{Tensors: tensors}); err != nil {
			t.Fatal(err)
		}
	}
	write(map[string]*tensor.Tensor{"z": a, "a": b})
	expect(t, []string{"run", model, in, out}, 0)
	expect(t, []string{"run", "-device", testdev.Name(), model, in, out}, 0)
	expect(t, []string{"run", "-device=" + testdev.Name(), model, in, out}, 0)
	write(map[string]*tensor.Tensor{"z": a})
	expect(t, []string{"run", model, in, out}, 1, `takes the input "a", but .* has only \["z"\]`)
	expect(t, []string{"run", in, in, out}, 1, "no ONNX model")

	file, err := checkpoint.Read(out)
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string][]float32{"less": {4, 5}, "times": {5, 14}} {
		if got := tensor.ToSlice[float32](file.Tensors[name]); !slices.Equal(got, want) {
			t.Errorf("%s is %v, want %v", name, got, want)
		}
	}
}

func TestRunTakesWhatNumPyMakes(t *testing.T) {
	for _, c := range [][2]*tensor.Tensor{
		{tensor.FromSlice([]float32{0, 0}), tensor.FromSlice([]float64{1, 0})},
		{tensor.FromSlice([]int64{0, 0}), tensor.FromSlice([]bool{true, false})},
	} {
		dir := t.TempDir()
		model, in, out := filepath.Join(dir, "m.onnx"), filepath.Join(dir, "in.safetensors"), filepath.Join(dir, "out.safetensors")
		err := cmp.Or(onnx.Export(t.Context(), tensor.Host(), model, nn.Func((*autograd.Tape).Neg), c[0], onnx.WithOutputNames("y")),
			checkpoint.Write(in, &checkpoint.File{Tensors: map[string]*tensor.Tensor{"any name": c[1]}}))
		if err != nil {
			t.Fatal(err)
		}
		expect(t, []string{"run", model, in, out}, 0)
		file, err := checkpoint.Read(out)
		if err != nil {
			t.Fatal(err)
		}
		if y := file.Tensors["y"]; y.DType() != c[0].DType() || !slices.Equal(tensor.ToSlice[int](y), []int{-1, 0}) {
			t.Errorf("%v gives %v", c[1], y)
		}
	}
}
