package onnx_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/interop/onnx"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/tensor"
)

func ExampleExport() {
	dir, err := os.MkdirTemp("", "export")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	model := nn.NewSequential(nn.NewConv2d(1, 8, 3), nn.NewBatchNorm(8), nn.NewReLU(), nn.NewFlatten(), nn.NewLinear(8*26*26, 10))
	example := tensor.Zeros(tensor.Float32, 1, 1, 28, 28)
	err = onnx.Export(context.Background(), tensor.Host(), filepath.Join(dir, "digits.onnx"), model, example,
		onnx.WithInputNames("images"), onnx.WithOutputNames("scores"))
	fmt.Println(err)
	// Output: <nil>
}

// written exports a small network, for the examples to import.
func written(opts ...onnx.Option) (path string, remove func()) {
	dir, err := os.MkdirTemp("", "import")
	if err != nil {
		log.Fatal(err)
	}
	path = filepath.Join(dir, "model.onnx")
	model := nn.NewSequential(nn.NewConv2d(1, 8, 3), nn.NewBatchNorm(8), nn.NewReLU())
	if err := onnx.Export(context.Background(), tensor.Host(), path, model, tensor.Zeros(tensor.Float32, 1, 1, 12, 12), opts...); err != nil {
		log.Fatal(err)
	}
	return path, func() { os.RemoveAll(dir) }
}

func ExampleImport() {
	path, remove := written()
	defer remove()

	model, err := onnx.Import(path)
	if err != nil {
		log.Fatal(err)
	}
	for _, p := range nn.Params(model) {
		fmt.Println(p.Name(), p.Value().Shape())
	}
	compiled := autograd.CompileInfer(tensor.Host(), func(t *autograd.Tape, inputs []*tensor.Tensor) ([]*tensor.Tensor, error) {
		return model.Run(t, inputs), nil
	})
	defer compiled.Release()
	outputs, err := compiled.Run(context.Background(), tensor.Zeros(tensor.Float32, 5, 1, 12, 12))
	if err != nil {
		log.Fatal(err)
	}
	defer outputs[0].Release()
	fmt.Println(outputs[0].Shape())
	// Output:
	// 0.bias [8]
	// 0.weight [8 1 3 3]
	// 1.weight [8]
	// 1.bias [8]
	// [5 8 10 10]
}

func ExampleWithDynamicAxis() {
	path, remove := written(onnx.WithDynamicAxis("height", 2), onnx.WithDynamicAxis("width", 3))
	defer remove()

	model, err := onnx.Import(path)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(model.Inputs(), model.Outputs())
	// Output: [{input float32 [-1 1 -1 -1]}] [{output float32 [-1 8 -1 -1]}]
}
