package tests_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/models"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/ops/cudnn"
	"github.com/spoolml/spool/optim"
	"github.com/spoolml/spool/tensor"
)

// A batch that fits in a compiled step's later runs must fit in its first.

// fitted returns a function that takes a compiled step of a new model, on a batch of zeros.
func fitted(t *testing.T, dev tensor.Device, model nn.Module, x *tensor.Tensor, opts ...autograd.Option) (take func()) {
	t.Helper()
	nn.Init(model, 1)
	expect.OK(t, nn.To(model, dev))
	opt := optim.NewSGD(nn.Params(model), 1e-3, optim.WithMomentum(0.9))
	step := autograd.Compile(dev, func(tp *autograd.Tape, in []*tensor.Tensor) ([]*tensor.Tensor, error) {
		y := model.Forward(tp, in[0])
		y = tp.Reshape(y, -1, y.Dim(-1))
		return nil, opt.Step(tp.Backward(tp.CrossEntropy(y, tp.Zeros(tensor.Int64, y.Dim(0)))))
	}, opts...)
	t.Cleanup(step.Release)
	return func() {
		t.Helper()
		_, err := step.Run(t.Context(), x)
		expect.OK(t, errors.Join(err, dev.Synchronize()))
	}
}

func blankImages(n, channels, side int) *tensor.Tensor {
	return tensor.FromSlice(make([]float32, n*channels*side*side), n, channels, side, side)
}

func TestFirstRunHoldsNoMoreThanLaterOnes(t *testing.T) {
	small := models.GPT2Small()
	small.Vocabulary, small.Positions, small.Width, small.Layers, small.Heads = 500, 64, 32, 2, 2
	for _, opt := range []autograd.Option{autograd.WithReplay(), autograd.WithoutReplay()} {
		for model, x := range map[nn.Module]*tensor.Tensor{
			models.NewMNISTNet():  blankImages(32, 1, 28),
			models.NewGPT2(small): tensor.FromSlice(make([]int64, 8*64), 8, 64),
		} {
			// Determinism leaves out the timing of engines, which borrows only what happens to be free.
			dev := testdev.Open(t, cudnn.WithDeterminism())
			take := fitted(t, dev, model, x, opt)
			take()
			first := dev.Memory().Peak
			dev.ResetPeak()
			take()
			take()
			if later := dev.Memory().Peak; first > later+4096 { // a few scalars start the state
				t.Errorf("%T: the first run held %d bytes, and later ones %d", model, first, later)
			}
		}
	}
}

func TestFirstRunFitsOnAFullCard(t *testing.T) {
	if os.Getenv("SPOOL_WHOLE_CARD") == "" {
		t.Skip("takes all of the card's memory: set SPOOL_WHOLE_CARD=1")
	}
	testdev.NeedGPU(t)
	cache := t.TempDir()
	t.Setenv("SPOOL_CACHE_DIR", cache)
	start := func(dev tensor.Device) func() {
		take := fitted(t, dev, models.NewResNet18(10), blankImages(256, 3, 224), autograd.WithPrecision(tensor.BFloat16))
		for range 3 {
			take()
		}
		return take
	}
	roomy, neighbour := testdev.Open(t), testdev.Open(t)
	take := start(roomy)
	roomy.Trim()
	take() // so that the device holds just what a later run needs
	hold := func(size int) (x *tensor.Tensor, err error) {
		err = ops.Run(t.Context(), neighbour, func(c *ops.Context) error {
			x = c.Keep(ops.Full(c, tensor.Uint8, 0, size))
			t.Cleanup(x.Release)
			return nil
		})
		return x, err
	}
	// Another race may choose engines with other workspaces.
	margin, err := hold(128 << 20)
	expect.OK(t, err)
	for _, size := range []int{4 << 30, 64 << 20, 2 << 20} {
		for err = nil; err == nil; {
			_, err = hold(size)
		}
		if !errors.Is(err, tensor.ErrOutOfMemory) {
			t.Fatal(err)
		}
	}
	margin.Release()
	neighbour.Trim()
	take()
	t.Logf("later runs fit in %d MiB", roomy.Memory().Reserved>>20)
	expect.OK(t, errors.Join(roomy.Close(), os.RemoveAll(filepath.Join(cache, "tuning"))))

	tight := testdev.Open(t)
	start(tight)
	t.Logf("with that much free, the first three held %d MiB", tight.Memory().Peak>>20)
}
