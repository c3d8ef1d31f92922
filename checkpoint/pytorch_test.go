package checkpoint_test

import (
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/checkpoint"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/internal/testpy"
	"github.com/spoolml/spool/models"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/optim"
	"github.com/spoolml/spool/tensor"
)

// sameLogits checks the model's answer to within 1e-4 of want's norm.
func sameLogits(t *testing.T, what string, dev tensor.Device, model nn.Module, x, want *tensor.Tensor) {
	t.Helper()
	var got []float64
	expect.OK(t, autograd.Infer(t.Context(), dev, func(t *autograd.Tape) error {
		got = tensor.ToSlice[float64](model.Forward(t, t.Input(x)))
		return nil
	}))
	var difference, norm float64
	for i, v := range tensor.ToSlice[float64](want) {
		difference, norm = math.Hypot(difference, got[i]-v), math.Hypot(norm, v)
	}
	if t.Logf("%s: relative error %.2g", what, difference/norm); !(difference <= 1e-4*norm) || len(got) != want.Len() {
		t.Fail()
	}
}

func TestResNet18GoesToPyTorchAndBack(t *testing.T) {
	testpy.Need(t)
	dev, dir := testdev.Shared(t), t.TempDir()
	model := models.NewResNet18(10)
	nn.Init(model, 1)
	expect.OK(t, nn.To(model, dev))
	opt := optim.NewSGD(nn.Params(model), 0.001, optim.WithMomentum(0.9))
	expect.OK(t, autograd.Train(t.Context(), dev, func(t *autograd.Tape) error {
		x := t.Normal(ops.NewGenerator(1), tensor.Float32, 0, 1, 4, 3, 64, 64)
		return opt.Step(t.Backward(t.CrossEntropy(model.Forward(t, x), t.Input(tensor.FromSlice([]int{0, 1, 2, 3})))))
	}))
	expect.OK(t, checkpoint.Save(filepath.Join(dir, "model.safetensors"), model))
	expect.OK(t, checkpoint.Save(filepath.Join(dir, "run.safetensors"), model, checkpoint.WithState("optimizer", opt)))

	testpy.Run(t, fixture("exchange.py"), dir)
	answers := expect.Must(checkpoint.Read(filepath.Join(dir, "answers.npz"))).Tensors
	sameLogits(t, "ours in PyTorch", dev, model, answers["x"], answers["model"])
	sameLogits(t, "ours in PyTorch, with training state", dev, model, answers["x"], answers["run"])
	for _, name := range []string{"theirs.pt", "theirs.safetensors"} {
		nn.Init(model, 2)
		expect.OK(t, checkpoint.Load(filepath.Join(dir, name), model))
		sameLogits(t, name, dev, model, answers["x"], answers["theirs"])
	}
}

// resNet20 is the CIFAR-10 network of He and others, whose shortcuts have no weights.
type resNet20 struct {
	Conv1                  *nn.Conv2d
	BN1                    *nn.BatchNorm
	Layer1, Layer2, Layer3 *nn.Sequential
	Linear                 *nn.Linear
}

type plainBlock struct {
	Conv1, Conv2 *nn.Conv2d
	BN1, BN2     *nn.BatchNorm
}

func newResNet20() *resNet20 {
	conv := func(in, out, stride int) *nn.Conv2d {
		return nn.NewConv2d(in, out, 3, nn.WithStride(stride), nn.WithPadding(1), nn.WithoutBias())
	}
	norm := func(c int) *nn.BatchNorm { return nn.NewBatchNorm(c, nn.WithActivation(nn.NewReLU())) }
	block := func(in, out int) nn.Module {
		return &plainBlock{conv(in, out, out/in), conv(out, out, 1), norm(out), norm(out)}
	}
	stage := func(in, out int) *nn.Sequential {
		return nn.NewSequential(block(in, out), block(out, out), block(out, out))
	}
	return &resNet20{conv(3, 16, 1), norm(16), stage(16, 16), stage(16, 32), stage(32, 64), nn.NewLinear(64, 10)}
}

func (b *plainBlock) Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	y := b.Conv2.Forward(t, b.BN1.Forward(t, b.Conv1.Forward(t, x)))
	if pad := (y.Dim(1) - x.Dim(1)) / 2; pad > 0 {
		x = t.Slice(t.Slice(x, 2, 0, x.Dim(2), 2), 3, 0, x.Dim(3), 2)
		x = t.Pad(x, 0, 0, 0, 0, 0, pad, pad)
	}
	return b.BN2.ForwardAdd(t, y, x)
}

func (m *resNet20) Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	x = nn.NewSequential(m.Conv1, m.BN1, m.Layer1, m.Layer2, m.Layer3).Forward(t, x)
	return m.Linear.Forward(t, t.Mean(x, 2, 3))
}

func TestPublishedResNet20(t *testing.T) {
	if os.Getenv("SPOOL_DATA") == "" {
		t.Skip("set SPOOL_DATA to a folder with resnet20/resnet20-12fca82f.th and resnet20/expected.safetensors")
	}
	dev, dir := testdev.Shared(t), filepath.Join(os.Getenv("SPOOL_DATA"), "resnet20")
	model := newResNet20()
	expect.OK(t, nn.To(model, dev))
	expect.OK(t, checkpoint.Load(filepath.Join(dir, "resnet20-12fca82f.th"), model))
	expected := expect.Must(checkpoint.Read(filepath.Join(dir, "expected.safetensors"))).Tensors
	var x *tensor.Tensor
	expect.OK(t, autograd.Infer(t.Context(), tensor.Host(), func(t *autograd.Tape) error {
		mean := tensor.FromSlice([]float32{0.485, 0.456, 0.406}, 3, 1, 1)
		std := tensor.FromSlice([]float32{0.229, 0.224, 0.225}, 3, 1, 1)
		x = t.Keep(t.Div(t.Sub(t.Scale(t.Cast(expected["images"], tensor.Float32), 1.0/255), mean), std))
		return nil
	}))
	defer x.Release()
	sameLogits(t, "as published", dev, model, x, expected["logits"])
	if n := expect.Must(nn.Fold(t.Context(), dev, model, x.Slice(0, 0, 2, 1))); n != 19 {
		t.Errorf("folded %d layers, want 19", n)
	}
	sameLogits(t, "folded", dev, model, x, expected["logits"])
}
