// Latency times autograd.CompileInfer on one sample, for bench/latency.py, which
// writes the folder that it reads and takes turns with it in onnxruntime.
//
//	latency [-layers NAME] [-replay] [-profile] FOLDER
//
// The folder has model.onnx, and data.safetensors with the inputs under their names and
// onnxruntime's first output as "expected". For each number on standard input, latency
// runs the model so many times and prints one JSON object.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/checkpoint"
	"github.com/spoolml/spool/interop/onnx"
	"github.com/spoolml/spool/models"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/ops/cpu"
	"github.com/spoolml/spool/tensor"
)

// layers has the same networks as latency.py, made of Spool's own layers with random weights.
var layers = map[string]func() nn.Module{
	"resnet50": func() nn.Module { return models.NewResNet50(1000) },
	"lstm":     func() nn.Module { return nn.NewLSTM(256, 512, nn.WithLayers(2)) },
	"bert": func() nn.Module {
		net := nn.NewSequential(nn.NewEmbedding(30522, 768), nn.NewLayerNorm(768))
		for range 12 {
			net.Layers = append(net.Layers, nn.NewTransformerEncoderLayer(768, 12, 3072, nn.WithActivation(nn.NewGELU())))
		}
		return net
	},
}

func main() {
	name := flag.String("layers", "", "in place of the file's model, time resnet50, bert or lstm made of Spool's layers")
	replay := flag.Bool("replay", false, "compile with autograd.WithReplay")
	profile := flag.Bool("profile", false, "at the end, print one run's time by operation on standard error")
	flag.Parse()
	var opts []autograd.Option
	if *replay {
		opts = append(opts, autograd.WithReplay())
	}
	w, err := load(flag.Arg(0), *name)
	if err == nil {
		err = w.serve(os.Stdin, os.Stdout, opts)
	}
	if err == nil && *profile {
		err = w.profile(os.Stderr)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "latency:", err)
		os.Exit(1)
	}
}

type workload struct {
	dev      tensor.Device
	model    nn.Module
	f        autograd.StepFunc
	inputs   []*tensor.Tensor
	expected []float32
}

func load(folder, name string) (*workload, error) {
	data, err := checkpoint.Read(filepath.Join(folder, "data.safetensors"))
	if err != nil {
		return nil, err
	}
	imported, err := onnx.Import(filepath.Join(folder, "model.onnx"))
	if err != nil {
		return nil, err
	}
	w := &workload{dev: cpu.New()}
	for _, port := range imported.Inputs() {
		w.inputs = append(w.inputs, data.Tensors[port.Name])
	}
	if name == "" {
		w.model, w.expected = imported, tensor.ToSlice[float32](data.Tensors["expected"])
		w.f = func(t *autograd.Tape, in []*tensor.Tensor) ([]*tensor.Tensor, error) { return imported.Run(t, in), nil }
		return w, nn.To(w.model, w.dev)
	}
	if layers[name] == nil {
		return nil, fmt.Errorf("there is no network %q", name)
	}
	w.model = layers[name]()
	w.f = func(t *autograd.Tape, in []*tensor.Tensor) ([]*tensor.Tensor, error) {
		return []*tensor.Tensor{w.model.Forward(t, in[0])}, nil
	}
	nn.Init(w.model, 1)
	if err := nn.To(w.model, w.dev); err != nil {
		return nil, err
	}
	return w, autograd.Infer(context.Background(), w.dev, func(t *autograd.Tape) error {
		w.expected = tensor.ToSlice[float32](w.model.Forward(t, t.Input(w.inputs[0])))
		return nil
	})
}

type report struct {
	Times   []float64 `json:"ms"`
	Weights float64   `json:"weights_mib"`
	Held    float64   `json:"held_mib"` // on Go's heap and by the device
}

func (w *workload) serve(in io.Reader, out io.Writer, opts []autograd.Option) error {
	compiled := autograd.CompileInfer(w.dev, w.f, opts...)
	defer compiled.Release()
	for {
		var runs int
		if _, err := fmt.Fscan(in, &runs); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		var r report
		for range runs {
			ms, err := w.time(compiled)
			if err != nil {
				return err
			}
			r.Times = append(r.Times, ms)
		}
		for _, p := range nn.StateDict(w.model) {
			r.Weights += float64(p.Value().Len()*p.Value().DType().Size()) / (1 << 20)
		}
		var heap runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&heap)
		r.Held = (float64(heap.HeapAlloc) + float64(w.dev.Memory().Reserved)) / (1 << 20)
		if err := json.NewEncoder(out).Encode(r); err != nil {
			return err
		}
	}
}

// time runs the model once, and checks its result.
func (w *workload) time(compiled *autograd.Inference) (ms float64, err error) {
	start := time.Now()
	outputs, err := compiled.Run(context.Background(), w.inputs...)
	if err != nil {
		return 0, err
	}
	got := tensor.ToSlice[float32](outputs[0])
	for _, y := range outputs {
		y.Release()
	}
	ms = time.Since(start).Seconds() * 1000
	var largest, worst float64
	for i, want := range w.expected {
		largest, worst = max(largest, math.Abs(float64(want))), max(worst, math.Abs(float64(got[i]-want)))
	}
	if right := worst <= 1e-4*largest; !right {
		return 0, fmt.Errorf("the result is off by %g, in values of up to %g", worst, largest)
	}
	return ms, nil
}

func (w *workload) profile(out io.Writer) error {
	var profile autograd.Profile
	compiled := autograd.CompileInfer(w.dev, w.f, autograd.WithProfile(&profile))
	defer compiled.Release()
	if _, err := w.time(compiled); err != nil {
		return err
	}
	_, err := fmt.Fprintln(out, &profile)
	return err
}
