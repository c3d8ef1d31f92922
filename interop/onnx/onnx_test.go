package onnx

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/checkpoint"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/internal/testpy"
	"github.com/spoolml/spool/internal/trace"
	"github.com/spoolml/spool/models"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

func unary(f func(tape, ten) []ten) Func { return func(t tape, in []ten) []ten { return f(t, in[0]) } }

func TestCasesCoverEveryMapping(t *testing.T) {
	seen := map[string]bool{"Param": true}
	ctx := trace.With(t.Context(), func(c trace.Call) { seen[c.Op] = true })
	for _, f := range cases {
		expect.OK(t, autograd.Infer(ctx, tensor.Host(), func(t tape) error {
			f(t, t.Input(noise(2, 4, 7, 6)))
			return nil
		}))
		expect.OK(t, ExportFunc(t.Context(), tensor.Host(), filepath.Join(t.TempDir(), "m"), unary(f), []ten{noise(1, 4, 7, 6)}))
	}
	for op := range mappings {
		if !seen[op] {
			t.Errorf("no case uses %s", op)
		}
	}
}

// A trial holds exported models, with inputs and Spool's outputs for them.
type trial struct {
	dir  string
	dev  tensor.Device
	want map[string][]ten // by the name of the run
}

func (tr *trial) path(name string) string { return filepath.Join(tr.dir, name) }

func (tr *trial) add(t *testing.T, name string, f Func, inputs ...ten) {
	name = fmt.Sprintf("%s.%d", name, inputs[0].Dim(0))
	feed := map[string]ten{"input": inputs[0]}
	for i, x := range inputs[1:] {
		feed[fmt.Sprintf("input_%d", i+1)] = x
	}
	expect.OK(t, checkpoint.Write(tr.path(name+".in.safetensors"), &checkpoint.File{Tensors: feed}))
	expect.OK(t, autograd.Infer(t.Context(), tr.dev, func(t tape) error {
		for i, x := range inputs {
			inputs[i] = t.Input(x)
		}
		for _, y := range f(t, inputs) {
			tr.want[name] = append(tr.want[name], tensor.FromBytes(y.DType(), tensor.ToBytes(y), y.Shape()...))
		}
		return nil
	}))
}

func (tr *trial) addModel(t *testing.T, name string, model nn.Module, sample ...int) {
	batch := func(n int) ten { return noise(append([]int{n}, sample...)...) }
	expect.OK(t, Export(t.Context(), tr.dev, tr.path(name+".onnx"), model, batch(2)))
	for _, n := range []int{1, 7} {
		tr.add(t, name, unary(func(t tape, x ten) []ten { return []ten{model.Forward(t, x)} }), batch(n))
	}
}

// compare checks one run, and returns the shapes that its model declares.
func (tr *trial) compare(t *testing.T, run string) map[string]string {
	model, _, _ := strings.Cut(run, ".")
	if text, err := os.ReadFile(tr.path(model + ".error")); err == nil {
		t.Fatal(string(text))
	}
	f, err := checkpoint.Read(tr.path(run + ".out.safetensors"))
	expect.OK(t, err)
	for i, want := range tr.want[run] {
		name := strings.TrimSuffix(fmt.Sprintf("output_%d", i), "_0")
		got := f.Tensors[name]
		if got.DType() != want.DType() || !slices.Equal(got.Shape(), want.Shape()) {
			t.Errorf("%s is %v %v, want %v %v", name, got.DType(), got.Shape(), want.DType(), want.Shape())
			continue
		}
		var difference, norm float64
		values := tensor.ToSlice[float64](got)
		for j, v := range tensor.ToSlice[float64](want) {
			difference, norm = math.Hypot(difference, values[j]-v), math.Hypot(norm, v)
		}
		if !(difference <= 1e-5*norm) {
			t.Errorf("%s has a relative error of %g", name, difference/norm)
		}
	}
	return f.Metadata
}

func TestOnnxruntimeAgrees(t *testing.T) {
	testpy.Need(t)
	tr := &trial{t.TempDir(), testdev.Shared(t), map[string][]ten{}}
	for name, f := range cases {
		expect.OK(t, ExportFunc(t.Context(), tr.dev, tr.path(name+".onnx"), unary(f), []ten{noise(1, 4, 7, 6)}))
		for _, n := range []int{1, 7} {
			tr.add(t, name, unary(f), noise(n, 4, 7, 6))
		}
	}

	resnet := trained(models.NewResNet18(10))
	expect.OK(t, nn.To(resnet, tr.dev))
	tr.addModel(t, "resnet18", resnet, 3, 64, 64)
	_, err := nn.Fold(t.Context(), tr.dev, resnet, noise(1, 3, 64, 64))
	expect.OK(t, err)
	tr.addModel(t, "folded", resnet, 3, 64, 64)

	mnist := mnistNet()
	expect.OK(t, nn.To(mnist, tr.dev))
	tr.addModel(t, "mnist", mnist, 1, 28, 28)

	sequence := trained(nn.NewSequential(nn.NewLSTM(3, 4), nn.NewGRU(4, 8), nn.NewTransformerEncoderLayer(8, 2, 16)))
	expect.OK(t, nn.To(sequence, tr.dev))
	tr.addModel(t, "sequence", sequence, 5, 3)

	several := func(t tape, in []ten) []ten { return []ten{t.MulAdd(in[0], in[1], in[2])} }
	expect.OK(t, ExportFunc(t.Context(), tr.dev, tr.path("several.onnx"), several, []ten{noise(2, 3), tensor.Scalar[float32](1), noise(2, 1)}))
	tr.add(t, "several", several, noise(4, 3), tensor.Scalar[float32](5), noise(4, 1))
	expect.OK(t, ExportFunc(t.Context(), tr.dev, tr.path("fixed.onnx"), unary(loop), []ten{noise(4, 3)}, WithFixedBatch()))
	tr.add(t, "fixed", unary(loop), noise(4, 3))

	testpy.Run(t, filepath.Join("testdata", "run.py"), tr.dir)
	declared := map[string]string{"resnet18.1": "['batch', 3, 64, 64] ['batch', 10]", "fixed.4": "[4, 3] [4, 3]"}
	for run := range tr.want {
		t.Run(run, func(t *testing.T) {
			shapes := tr.compare(t, run)
			if got, want := shapes["input"]+" "+shapes["output"], declared[run]; want != "" && got != want {
				t.Errorf("the model declares %s, want %s", got, want)
			}
		})
	}
}

// mnistNet is the network of examples/mnist, which is internal to the examples.
func mnistNet() nn.Module {
	stage := func(in, out int) nn.Module {
		return nn.NewSequential(nn.NewConv2d(in, out, 3, nn.WithPadding(1), nn.WithoutBias()), nn.NewBatchNorm(out), nn.NewReLU(), nn.NewMaxPool2d(2))
	}
	return trained(nn.NewSequential(stage(1, 32), stage(32, 64), nn.NewFlatten(),
		nn.NewLinear(64*7*7, 128, nn.WithoutBias()), nn.NewBatchNorm(128), nn.NewReLU(), nn.NewLinear(128, 10)))
}

// loop goes over the samples in Go.
func loop(t tape, x ten) []ten {
	var rows []ten
	for i := range x.Dim(0) {
		rows = append(rows, t.Scale(t.Select(x, 0, i), float64(i)))
	}
	return []ten{t.Stack(0, rows...)}
}

func TestRefusals(t *testing.T) {
	one := func(f func(t tape, x ten) ten) func(tape, ten) []ten {
		return func(t tape, x ten) []ten { return []ten{t.Layer("head", func() ten { return f(t, x) })} }
	}
	raw := autograd.Op{
		Name:     "Raw",
		Forward:  func(t tape, in []ten) (ten, []ten) { return ops.Exp(t.Ops(), in[0]), nil },
		Pullback: func(tape, ten, []ten) []ten { return nil },
	}
	fixed, state := []Option{WithFixedBatch()}, autograd.NewBuffer(noise(3))
	expect.OK(t, nn.To(state, testdev.Shared(t)))
	identity := one(func(_ tape, x ten) ten { return x })
	for _, c := range []struct {
		f     func(tape, ten) []ten
		opts  []Option
		cause error
		want  string
	}{
		{one(func(t tape, x ten) ten { return t.CrossEntropy(x, t.ArgMax(x, 1)) }), nil, errors.ErrUnsupported, "CrossEntropy in layer head has no mapping"},
		{one(func(t tape, x ten) ten { return t.Custom(raw, x) }), nil, errors.ErrUnsupported, `custom operation "Raw" in layer head uses a tensor that the tape did not see`},
		{one(func(t tape, x ten) ten { return t.Exp(x.Transpose(0, 1)) }), nil, errors.ErrUnsupported, "Exp in layer head uses a tensor"},
		{one(func(t tape, x ten) ten { return t.Scale(x, math.Sqrt(float64(x.Dim(0)))) }), nil, errors.ErrUnsupported, "Affine in layer head depends on the batch size"},
		{one(func(t tape, x ten) ten { return t.Add(x, t.Input(noise(x.Shape()...))) }), nil, errors.ErrUnsupported, "made in Go for Add in layer head depends on"},
		{one(func(t tape, x ten) ten { return t.Scale(x, tensor.Item[float64](t.Max(x))) }), nil, errors.ErrUnsupported, "reads a value computed from the input in layer head"},
		{one(func(t tape, x ten) ten { return t.Input(tensor.Scalar(tensor.ToSlice[float32](x.Select(0, 0))[0])) }), fixed, errors.ErrUnsupported, "reads an input"},
		{one(func(t tape, x ten) ten { return t.Scale(x, tensor.Item[float64](ops.Max(t.Ops(), x))) }), fixed, errors.ErrUnsupported, "WithLoggedValues"},
		{one(func(t tape, x ten) ten {
			return t.Scale(x, tensor.Item[float64](t.Uniform(ops.NewGenerator(1), tensor.Float32, 0, 1)))
		}), nil, errors.ErrUnsupported, "a random value"},
		{one(func(t tape, x ten) ten { return t.Add(x, t.Input(t.Keep(t.Exp(x)))) }), fixed, errors.ErrUnsupported, "as Keep and Retain do"},
		{one(func(t tape, x ten) ten { return t.Param(autograd.NewParam(t.Exp(x).Retain())) }), fixed, errors.ErrUnsupported, "as Keep and Retain do"},
		{one(func(t tape, x ten) ten {
			y := t.Exp(x)
			ops.Copy(t.Ops(), y.Select(1, 0), x.Select(1, 0))
			return t.Neg(y)
		}), nil, errors.ErrUnsupported, "written in place"},
		{one(func(t tape, x ten) ten {
			defer ops.Copy(t.Ops(), t.Param(state), t.Ones(tensor.Float32, 3))
			return t.Add(x, t.Param(state))
		}), nil, errors.ErrUnsupported, "that the pass changes"},
		{one(func(t tape, x ten) ten { return t.Scale(x, float64(max(x.Dim(0), 2))) }), nil, errors.ErrUnsupported, "depends on the batch size"},
		{one(func(t tape, x ten) ten { return t.Scale(x, map[bool]float64{true: 2}[x.Dim(0) == 4]) }), nil, errors.ErrUnsupported, "depends on the batch size"},
		{loop, nil, errors.ErrUnsupported, "WithFixedBatch"},
		{one(func(t tape, x ten) ten { return t.Reshape(x, 12) }), nil, tensor.ErrInvalid, "with a batch of 2"},
		{identity, []Option{WithOutputNames("a", "b")}, tensor.ErrInvalid, "2 output names for 1"},
		{identity, []Option{WithInputNames("a"), WithOutputNames("a")}, tensor.ErrInvalid, `"a" is empty or used twice`},
		{func(tape, ten) []ten { return nil }, nil, tensor.ErrInvalid, "no outputs"},
	} {
		dev, path := testdev.Shared(t), filepath.Join(t.TempDir(), "m.onnx")
		err := ExportFunc(t.Context(), dev, path, unary(c.f), []ten{noise(4, 3)}, c.opts...)
		if !errors.Is(err, c.cause) || !strings.Contains(err.Error(), c.want) || strings.Count(err.Error(), "spool: ") != 1 {
			t.Errorf("got error %v, want %v with %q", err, c.cause, c.want)
		}
		if _, err := os.Stat(path); err == nil {
			t.Errorf("%s: a file was written", c.want)
		}
	}
}

func TestHarmlessReadsAreAllowed(t *testing.T) {
	weight := autograd.NewParam(noise(3))
	expect.OK(t, nn.To(weight, testdev.Shared(t)))
	export := func(f func(t tape, x ten), opts ...Option) []byte {
		path := filepath.Join(t.TempDir(), "m.onnx")
		expect.OK(t, Export(t.Context(), testdev.Shared(t), path, nn.Func(func(t tape, x ten) ten {
			f(t, x)
			return t.Mul(x, t.Param(weight))
		}), noise(2, 3), opts...))
		data, err := os.ReadFile(path)
		expect.OK(t, err)
		return data
	}
	plain := export(func(tape, ten) {})
	constant := export(func(t tape, _ ten) { tensor.ToBytes(t.Exp(t.Param(weight))) })
	logged := export(func(t tape, x ten) { tensor.ToBytes(t.Exp(x)) }, WithLoggedValues())
	if !bytes.Equal(plain, constant) || !bytes.Equal(plain, logged) {
		t.Error("a read changed the file")
	}
}

func TestExportIsRepeatableAndLeavesTheModelAlone(t *testing.T) {
	dev := testdev.Open(t)
	model := trained(nn.NewSequential(nn.NewLinear(3, 4), nn.NewBatchNorm(4, nn.WithMode(nn.AlwaysTrain)), nn.NewDropout(0.5)))
	expect.OK(t, nn.To(model, dev))
	var files, states [2]bytes.Buffer
	for i := range files {
		f, err := checkpoint.NewFile(model)
		expect.OK(t, errors.Join(err, checkpoint.Encode(&states[i], f)))
		path := filepath.Join(t.TempDir(), "m.onnx")
		expect.OK(t, Export(t.Context(), dev, path, model, noise(i+1, 3), WithInputNames("features")))
		data, err := os.ReadFile(path)
		expect.OK(t, err)
		files[i].Write(data)
	}
	if files[0].String() != files[1].String() || states[0].String() != states[1].String() {
		t.Error("the files differ, or the model changed")
	}
	for name, want := range map[string]bool{"features": true, "0.weight": true, "1.bias": true, "Random": false} {
		if strings.Contains(files[0].String(), name) != want {
			t.Errorf("is %q in the file? want %v", name, want)
		}
	}
}
