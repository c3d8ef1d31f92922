package train

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/data"
	"github.com/spoolml/spool/data/mnist"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/metrics"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/optim"
	"github.com/spoolml/spool/tensor"
)

// fit trains a network that has every kind of state for 3 epochs of 4 steps. It is
// cancelled in the middle of step number stop, unless that is negative. Unless
// it is nil, prepare sees the run before it starts, and may add options.
func fit(ctx context.Context, set data.Dataset, stop int, prepare func(*Command, nn.Module) []Option, args ...string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	c := NewCommand("test", io.Discard, Defaults{Epochs: 3, Batch: 8, Rate: 0.01})
	if err := c.Open(append(args, "-device", testdev.Name(), "-deterministic", "-limit", "30")); err != nil {
		return err
	}
	defer c.Close()
	model := nn.NewSequential(nn.NewConv2d(1, 8, 7, nn.WithStride(7)), nn.NewBatchNorm(8), nn.NewReLU(),
		nn.NewDropout(0.2), nn.NewFlatten(), nn.NewLinear(8*4*4, 10))
	nn.Init(model, c.Seed)
	opt := optim.NewAdamW(nn.Params(model), c.Rate, optim.WithSchedule(func(step int) float64 {
		if step == stop {
			cancel()
		}
		return optim.Cosine(12)(step)
	}))
	opts := []Option{WithState("optimizer", opt), WithValidation("test", c.Loader(set, data.WithTransforms(data.RandomCrop(28, 28, 1), data.ToFloat())))}
	if prepare != nil {
		opts = append(opts, prepare(c, model)...)
	}
	loader := c.Loader(set, data.WithShuffle(), data.WithTransforms(data.RandomCrop(28, 28, 2), data.ToFloat()))
	_, err := c.Fit(ctx, model, loader, func(t *autograd.Tape, b *Batch) error {
		scores := model.Forward(t, b.X)
		b.Measure(scores, b.Y, metrics.Accuracy())
		return b.Minimize(opt, t.CrossEntropy(scores, b.Y))
	}, opts...)
	return err
}

func with(opts ...Option) func(*Command, nn.Module) []Option {
	return func(*Command, nn.Module) []Option { return opts }
}

func sample(t *testing.T) data.Tensors {
	t.Helper()
	set, _, err := mnist.Load(t.Context(), "", io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	return set
}

func TestResumeGivesTheSameBits(t *testing.T) {
	set := sample(t)
	for _, c := range []struct {
		dtype string
		opts  []Option
		stops []int
	}{
		{"float32", nil, []int{1, 3, 8, -1}}, // within an epoch, at its end, and at the start of one
		{"float16", []Option{WithTape(autograd.WithReplay()), WithBest("test_accuracy")}, []int{1, 3, 8, -1}},
		{"float32", []Option{WithAccumulation(3), WithTape(autograd.WithReplay()), WithClipNorm(1)}, []int{0, 3, -1}},
	} {
		unbroken, broken := t.TempDir(), t.TempDir()
		if err := fit(t.Context(), set, -1, with(c.opts...), "-dtype", c.dtype, "-out", unbroken); err != nil {
			t.Fatal(err)
		}
		for i, stop := range c.stops {
			args := []string{"-dtype", c.dtype, "-out", broken}
			if i > 0 {
				args = append(args, "-resume")
			}
			if err := fit(t.Context(), set, stop, with(c.opts...), args...); stop < 0 && err != nil || stop >= 0 && !errors.Is(err, context.Canceled) {
				t.Fatalf("stopping at step %d: %v", stop, err)
			}
		}
		files, _ := os.ReadDir(unbroken)
		for _, file := range files {
			want, err1 := os.ReadFile(filepath.Join(unbroken, file.Name()))
			got, err2 := os.ReadFile(filepath.Join(broken, file.Name()))
			if err := errors.Join(err1, err2); err != nil || !bytes.Equal(got, want) || len(files) < 2 {
				t.Errorf("%+v: %s differs after resuming (%v)", c, file.Name(), err)
			}
		}
	}
}

func TestDivergenceKeepsTheCheckpoint(t *testing.T) {
	set, dir := sample(t), t.TempDir()
	path := filepath.Join(dir, CheckpointName)
	// The training loss stays finite, since it uses the batch's own statistics.
	spoil := func(_ *Command, model nn.Module) []Option {
		for name, p := range nn.StateDict(model) {
			if name == "1.running_var" {
				if err := p.Set(tensor.FromSlice([]float32{7: float32(math.Inf(1))})); err != nil {
					t.Fatal(err)
				}
			}
		}
		return nil
	}
	for _, c := range []struct {
		stop       int
		prepare    func(*Command, nn.Module) []Option
		rate, want string
	}{
		{2, nil, "1e30", "the loss is"},
		{-1, nil, "1e30", "the loss is"},
		{0, nil, "1e39", "0.weight holds"}, // the only loss comes before the update
		{2, spoil, "0.01", "1.running_var holds"},
		{-1, spoil, "0.01", "1.running_var holds"},
	} {
		if err := os.WriteFile(path, []byte("good"), 0o666); err != nil {
			t.Fatal(err)
		}
		err := fit(t.Context(), set, c.stop, c.prepare, "-lr", c.rate, "-out", dir)
		if err == nil || !strings.Contains(err.Error(), "training diverged: "+c.want) || !strings.Contains(err.Error(), "in epoch 1;") {
			t.Errorf("%+v: got %v", c, err)
		}
		if got, err := os.ReadFile(path); err != nil || string(got) != "good" {
			t.Errorf("%+v: the checkpoint was replaced (%v)", c, err)
		}
	}
}

// The file is that of the same run under the first release, interrupted in its sixth step.
func TestAReleasedRunResumes(t *testing.T) {
	dir := t.TempDir()
	saved, err := os.ReadFile("testdata/released.safetensors")
	if err = errors.Join(err, os.WriteFile(filepath.Join(dir, CheckpointName), saved, 0o666)); err != nil {
		t.Fatal(err)
	}
	var losses []float64
	note := AfterEpoch(func(_ context.Context, p Progress) error {
		losses = p.History.Column("train_loss")
		return nil
	})
	err = fit(t.Context(), sample(t), -1, with(note), "-out", dir, "-resume", "-dtype", "float32")
	tolerance := 1e-4
	if testdev.GPU() { // whose dropout draws other masks
		tolerance = 0.5
	}
	want := []float64{2.36782, 2.12294, 1.9495}
	if err != nil || !slices.EqualFunc(losses, want, func(a, b float64) bool { return math.Abs(a-b) < tolerance }) {
		t.Errorf("the losses are %v, and that release's were %v (%v)", losses, want, err)
	}
}

func TestACommandNeedsNoLogAndClosesUnopened(t *testing.T) {
	c := NewCommand("quiet", nil, Defaults{Epochs: 1, Batch: 2, Rate: 1})
	expect.OK(t, c.Close())
	expect.OK(t, c.Open([]string{"-device", "cpu"}))
	expect.OK(t, c.Close())
}
