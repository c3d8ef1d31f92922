package tests_test

import (
	"encoding/json"
	"errors"
	"hash/crc32"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/checkpoint"
	"github.com/spoolml/spool/data"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/internal/testpy"
	"github.com/spoolml/spool/models"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/optim"
	"github.com/spoolml/spool/tensor"
)

// noise, noisyLabels, fill and sketch are the formulas of testdata/steps.py.
func noise(name string) func() float64 {
	i := uint64(crc32.ChecksumIEEE([]byte(name))) << 32
	return func() float64 {
		z := i * 0x9E3779B97F4A7C15
		i++
		z = (z ^ z>>30) * 0xBF58476D1CE4E5B9
		z = (z ^ z>>27) * 0x94D049BB133111EB
		return float64(z>>40)/(1<<23) - 1
	}
}

func drawn[T tensor.Element](next func() T, shape ...int) *tensor.Tensor {
	n := 1
	for _, size := range shape {
		n *= size
	}
	values := make([]T, n)
	for i := range values {
		values[i] = next()
	}
	return tensor.Wrap(values, shape...)
}

func noisyLabels(name string, classes int, shape ...int) *tensor.Tensor {
	next := noise(name)
	return drawn(func() int { return int((next() + 1) / 2 * float64(classes)) }, shape...)
}

func fill(model any) {
	for name, p := range nn.StateDict(model) {
		x, next, scale, shift := p.Value(), noise(name), 0.25, 0.0
		switch {
		case x.Rank() == 0:
			continue
		case x.Rank() > 1:
			scale = math.Sqrt(3 / float64(x.Len()/x.Dim(0)))
		case strings.HasSuffix(name, "weight") || strings.HasSuffix(name, "var"):
			shift = 1
		}
		nn.Fill(p, func() float64 { return next()*scale + shift })
	}
}

func sketch(values []float64) []float64 {
	sums, sign := make([]float64, 64), noise("sketch")
	for i, v := range values {
		sums[i%len(sums)] += math.Copysign(1, sign()) * v
	}
	return sums
}

type smallTransformer struct {
	Embed    *nn.Embedding
	Position *autograd.Param
	Block    *nn.TransformerEncoderLayer
	Norm     *nn.LayerNorm
	Head     *nn.Linear
}

func (m *smallTransformer) Forward(t *autograd.Tape, tokens *tensor.Tensor) *tensor.Tensor {
	x := m.Block.Forward(t, t.Add(m.Embed.Forward(t, tokens), t.Param(m.Position)))
	return t.Transpose(m.Head.Forward(t, m.Norm.Forward(t, x)), 1, 2)
}

// A learner is a model that knows its data and its loss.
type learner interface {
	loss(t *autograd.Tape) *tensor.Tensor
}

type classifier struct {
	nn.Module
	x, y *tensor.Tensor
}

func (c *classifier) loss(t *autograd.Tape) *tensor.Tensor {
	return t.CrossEntropy(c.Forward(t, t.Input(c.x)), t.Input(c.y))
}

type wgan struct{ Generator, Critic nn.Module }

func (m *wgan) loss(t *autograd.Tape) *tensor.Tensor {
	real, fake := t.Input(drawn(noise("x"), 5, 3, 8, 8)), m.Generator.Forward(t, t.Input(drawn(noise("z"), 5, 6, 1, 1)))
	between := t.MulAdd(t.Sub(fake, real), t.Abs(t.Input(drawn(noise("share"), 5, 1, 1, 1))), real)
	slope := t.Grad(t.Sum(m.Critic.Forward(t, between)), between)[0]
	penalty := t.Mean(t.Square(t.Shift(t.Norm(slope, 1, 2, 3), -1)))
	return t.Add(t.Sub(t.Mean(m.Critic.Forward(t, fake)), t.Mean(m.Critic.Forward(t, real))), t.Scale(penalty, 10))
}

type maml struct{ Net nn.Module }

func (m *maml) loss(t *autograd.Tape) *tensor.Tensor {
	params := nn.Params(m)
	weights := make(tensors, len(params))
	for i, p := range params {
		weights[i] = t.Param(p)
	}
	loss := func(batch string) *tensor.Tensor {
		c := classifier{m.Net, drawn(noise("x"+batch), 5, 1, 6, 6), noisyLabels("y"+batch, 4, 5)}
		return t.Substitute(params, weights, func() *tensor.Tensor { return c.loss(t) })
	}
	for _, batch := range []string{"0", "1"} {
		for i, g := range t.Grad(loss(batch), weights...) {
			weights[i] = t.Sub(weights[i], t.Scale(g, 0.4))
		}
	}
	return loss("2")
}

func stepNetwork(name string) learner {
	images := func(model nn.Module, size int) learner {
		return &classifier{model, drawn(noise("x"), 3, 3, size, size), noisyLabels("y", 10, 3)}
	}
	switch name {
	case "transformer":
		block := nn.NewTransformerEncoderLayer(16, 4, 32, nn.WithDropout(0), nn.WithActivation(nn.NewGELU()), nn.WithNormFirst(), nn.WithCausalMask())
		position := autograd.NewParam(tensor.Zeros(tensor.Float32, 6, 16))
		model := &smallTransformer{nn.NewEmbedding(11, 16), position, block, nn.NewLayerNorm(16), nn.NewLinear(16, 11)}
		return &classifier{model, noisyLabels("x", 11, 3, 6), noisyLabels("y", 11, 3, 6)}
	case "wgan":
		return &wgan{
			nn.NewSequential(nn.NewConvTranspose2d(6, 8, 4, nn.WithoutBias()), nn.NewBatchNorm(8), nn.NewReLU(),
				nn.NewConvTranspose2d(8, 3, 4, nn.WithStride(2), nn.WithPadding(1)), nn.NewTanh()),
			nn.NewSequential(nn.NewSpectralNorm(nn.NewConv2d(3, 8, 4, nn.WithStride(2), nn.WithPadding(1))), nn.NewLeakyReLU(0.2),
				nn.NewWeightNorm(nn.NewConv2d(8, 8, 3)), nn.NewGroupNorm(2, 8), nn.NewSiLU(), nn.NewFlatten(), nn.NewLinear(32, 1, nn.WithoutBias())),
		}
	case "maml":
		return &maml{nn.NewSequential(nn.NewConv2d(1, 6, 3, nn.WithPadding(1), nn.WithoutBias()), nn.NewBatchNorm(6), nn.NewReLU(),
			nn.NewMaxPool2d(2), nn.NewFlatten(), nn.NewLinear(54, 4))}
	case "resnet18":
		return images(models.NewResNet18(10), 64)
	case "resnet34_small":
		return images(models.NewResNet34(10, models.WithSmallStem()), 16)
	}
	return images(models.NewResNet50(10), 64)
}

// checkStep takes one step in float64, and compares view of its loss, of each
// gradient and of all the state after it with the file's, to 1e-8 of their size.
func checkStep(t *testing.T, network, path string, view func([]float64) []float64) {
	want, err := checkpoint.Read(path)
	expect.OK(t, err)
	dev := testdev.Shared(t)
	model := stepNetwork(network)
	expect.OK(t, nn.Cast(model, tensor.Float64))
	fill(model)
	expect.OK(t, nn.To(model, dev))
	worst := 0.0
	check := func(key string, x *tensor.Tensor) {
		if x == nil || want.Tensors[key] == nil {
			t.Fatalf("%s is missing on one side", key)
		}
		got, expected := view(tensor.ToSlice[float64](x)), tensor.ToSlice[float64](want.Tensors[key])
		delete(want.Tensors, key)
		if len(got) != len(expected) {
			t.Fatalf("%s has %d elements, want %d", key, len(got), len(expected))
		}
		var distance, size float64
		for i, w := range expected {
			distance, size = max(distance, math.Abs(got[i]-w)), max(size, math.Abs(w))
		}
		if worst = max(worst, distance/size); !(distance <= 1e-8*size) {
			t.Errorf("%s is off by %.3g, in values of up to %.3g", key, distance, size)
		}
	}
	opt := optim.NewSGD(nn.Params(model), 0.1, optim.WithMomentum(0.9), optim.WithWeightDecay(5e-4))
	defer opt.Release()
	expect.OK(t, autograd.Train(t.Context(), dev, func(t *autograd.Tape) error {
		loss := model.loss(t)
		check("loss", loss)
		grads := t.Backward(loss)
		for p, grad := range grads.All() {
			check("grad."+p.Name(), grad)
		}
		return opt.Step(grads)
	}))
	for name, p := range nn.StateDict(model) {
		check("state."+name, p.Value())
		p.Value().Release()
	}
	if len(want.Tensors) > 0 {
		t.Errorf("the step gave no %v", slices.Sorted(maps.Keys(want.Tensors)))
	}
	t.Logf("the largest relative difference is %.2g", worst)
}

func TestStepMatchesPyTorch(t *testing.T) {
	for _, network := range []string{"resnet18", "transformer", "wgan", "maml"} {
		t.Run(network, func(t *testing.T) { checkStep(t, network, "testdata/step_"+network+".safetensors", sketch) })
	}
}

// TestStepMatchesPyTorchInFull compares every element, with PyTorch run now.
func TestStepMatchesPyTorchInFull(t *testing.T) {
	testpy.Need(t)
	for _, network := range []string{"resnet18", "resnet34_small", "resnet50", "transformer", "wgan", "maml"} {
		t.Run(network, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "step.safetensors")
			testpy.Run(t, "testdata/steps.py", network, path)
			checkStep(t, network, path, func(all []float64) []float64 { return all })
		})
	}
}

func mnistNetwork() nn.Module {
	conv := func(in, out int) nn.Module { return nn.NewConv2d(in, out, 3, nn.WithPadding(1), nn.WithoutBias()) }
	return nn.NewSequential(
		conv(1, 32), nn.NewBatchNorm(32), nn.NewReLU(), nn.NewMaxPool2d(2),
		conv(32, 64), nn.NewBatchNorm(64), nn.NewReLU(), nn.NewMaxPool2d(2),
		nn.NewFlatten(), nn.NewLinear(3136, 128, nn.WithoutBias()), nn.NewBatchNorm(128), nn.NewReLU(), nn.NewLinear(128, 10),
	)
}

// checkTrajectory trains in float32 on successive batches of 128, evaluates one
// more, and compares each loss with PyTorch's in float64, to 1e-3 of it.
func checkTrajectory(t *testing.T, path string, model nn.Module, images, labels *tensor.Tensor, scale float64, compiled bool) {
	var want struct {
		Train []float64 `json:"train_losses"`
		Eval  float64   `json:"eval_loss"`
	}
	text, err := os.ReadFile(path)
	dev := testdev.Shared(t)
	expect.OK(t, errors.Join(err, json.Unmarshal(text, &want), nn.To(model, dev)))
	opt := optim.NewSGD(nn.Params(model), 0.01, optim.WithMomentum(0.9))
	defer opt.Release()
	f := func(t *autograd.Tape, in []*tensor.Tensor) ([]*tensor.Tensor, error) {
		loss := t.CrossEntropy(model.Forward(t, t.Scale(t.Cast(in[0], tensor.Float32), scale)), in[1])
		if !t.Training() {
			return []*tensor.Tensor{loss}, nil
		}
		return []*tensor.Tensor{loss}, opt.Step(t.Backward(loss))
	}
	step, evaluation := autograd.Compile(dev, f, autograd.WithReplay()), autograd.CompileInfer(dev, f)
	defer step.Release()
	defer evaluation.Release()
	worst := 0.0
	for i, expected := range append(want.Train, want.Eval) {
		mode, run, got := autograd.Train, step.Run, 0.0
		if i == len(want.Train) {
			mode, run = autograd.Infer, evaluation.Run
		}
		note := func(out []*tensor.Tensor, err error) error {
			if err == nil {
				got = tensor.Item[float64](out[0])
				out[0].Release()
			}
			return err
		}
		x, y := images.Slice(0, 128*i, 128*(i+1), 1), labels.Slice(0, 128*i, 128*(i+1), 1)
		if compiled {
			expect.OK(t, note(run(t.Context(), x, y)))
		} else {
			expect.OK(t, mode(t.Context(), dev, func(t *autograd.Tape) error { return note(f(t, []*tensor.Tensor{t.Input(x), t.Input(y)})) }))
		}
		off := math.Abs(got/expected - 1)
		if worst = max(worst, off); !(off <= 1e-3) {
			t.Errorf("loss %d is %.6f, want %.6f", i, got, expected)
		}
	}
	t.Logf("over %d losses the largest relative difference is %.2g", len(want.Train)+1, worst)
}

func TestTrajectoryOnPatterns(t *testing.T) {
	const n, pixels = 9 * 128, 28 * 28
	labels := noisyLabels("y", 10, n)
	patterns, classes := tensor.ToSlice[float64](drawn(noise("patterns"), 10, pixels)), tensor.ToSlice[int](labels)
	at, next := -1, noise("x")
	images := drawn(func() float64 { at++; return patterns[classes[at/pixels]*pixels+at%pixels] + next() }, n, 1, 28, 28)
	for _, compiled := range []bool{false, true} {
		model := mnistNetwork()
		fill(model)
		checkTrajectory(t, "testdata/trajectory.json", model, images, labels, 0.5, compiled)
	}
}

func TestTrajectoryOnMNIST(t *testing.T) {
	dir := os.Getenv("SPOOL_DATA")
	if dir == "" {
		t.Skip("SPOOL_DATA names no folder with mnist/initial.safetensors, mnist/trajectory.json and MNIST's files")
	}
	dir = filepath.Join(fromRoot(dir), "mnist")
	train, _, err := data.ReadMNIST(dir)
	for _, compiled := range []bool{false, true} {
		model := mnistNetwork()
		expect.OK(t, errors.Join(err, checkpoint.Load(filepath.Join(dir, "initial.safetensors"), model)))
		checkTrajectory(t, filepath.Join(dir, "trajectory.json"), model, train.X, train.Y, 1.0/255, compiled)
	}
}
