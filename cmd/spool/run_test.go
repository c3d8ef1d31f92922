package main

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/checkpoint"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/interop/onnx"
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
