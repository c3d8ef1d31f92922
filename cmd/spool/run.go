package main

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/spoolml/spool"
	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/checkpoint"
	"github.com/spoolml/spool/interop/onnx"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/tensor"
)

func runModel(device, modelPath, inPath, outPath string) error {
	model, err := onnx.Import(modelPath)
	if err != nil {
		return err
	}
	inputs, err := readInputs(inPath, model)
	if err != nil {
		return err
	}
	dev, err := spool.Open(device)
	if err != nil {
		return err
	}
	defer dev.Close()
	if err := nn.To(model, dev); err != nil {
		return err
	}
	return autograd.Infer(context.Background(), dev, func(t *autograd.Tape) error {
		for i, port := range model.Inputs() {
			// NumPy's floats are float64 unless asked, and its masks are bool.
			if have := inputs[i].DType(); have.IsFloat() && port.DType.IsFloat() || !have.IsFloat() && port.DType == tensor.Int64 {
				inputs[i] = t.Cast(t.Input(inputs[i]), port.DType)
			}
		}
		file, ports := &checkpoint.File{Tensors: map[string]*tensor.Tensor{}}, model.Outputs()
		for i, y := range model.Run(t, inputs) {
			file.Tensors[ports[i].Name] = y
		}
		return checkpoint.Write(outPath, file)
	})
}

func readInputs(path string, model *onnx.Model) (inputs []*tensor.Tensor, err error) {
	file, err := checkpoint.Read(path)
	if err != nil {
		return nil, err
	}
	if len(model.Inputs()) == 1 && len(file.Tensors) == 1 { // whatever its name, since a .npy file has none
		return slices.Collect(maps.Values(file.Tensors)), nil
	}
	for _, port := range model.Inputs() {
		x := file.Tensors[port.Name]
		if x == nil {
			return nil, fmt.Errorf("spool: the model takes the input %q, but %s has only %q", port.Name, path, slices.Sorted(maps.Keys(file.Tensors)))
		}
		inputs = append(inputs, x)
	}
	return inputs, nil
}
