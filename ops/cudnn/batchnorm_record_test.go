package cudnn

import (
	"slices"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/cuda/dl"
	"github.com/spoolml/spool/internal/cuda/dnn"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/tensor"
)

// recordLayer returns the library calls of a model's forward and of its adjoint, on
// a device with no options, once the plans exist.
func recordLayer(t *testing.T, model nn.Module, x *tensor.Tensor) (dev *Device, forward, adjoint []dl.Call) {
	t.Helper()
	dev = openGPU(t)
	if err := nn.To(model, dev); err != nil {
		t.Fatal(err)
	}
	for range stopgapCalls + 2 {
		dev.b.background.Wait()
		err := autograd.Train(t.Context(), dev, func(tape *autograd.Tape) error {
			var y *tensor.Tensor
			x := tape.Watch(tape.Input(x))
			forward = dl.Record(func() { y = model.Forward(tape, x) })
			loss := tape.Sum(y)
			adjoint = dl.Record(func() { tape.Backward(loss) })
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	for key := range dev.b.functions.loaded.Range {
		if k, own := key.(normKernel); own {
			t.Errorf("Spool's own %s ran", k.entry)
		}
	}
	return dev, forward, adjoint
}

func ramp(shape ...int) *tensor.Tensor {
	values := make([]float32, tensor.Zeros(tensor.Bool, shape...).Len())
	for i := range values {
		values[i] = float32(i % 13)
	}
	return tensor.FromSlice(values, shape...)
}

func TestBatchNormCallsCuDNNWithItsCache(t *testing.T) {
	layer := nn.NewBatchNorm(5)
	dev, forward, adjoint := recordLayer(t, layer, ramp(4, 5, 6, 6))
	training, backward := find(forward, "cudnnBatchNormalizationForwardTraining"), find(adjoint, "cudnnBatchNormalizationBackward")
	if training == nil || backward == nil {
		t.Fatalf("the forward made the calls %v, and the adjoint %v", forward, adjoint)
	}
	// Both calls end with the mean and the inverse standard deviation.
	if saved, read := training.Args[6:], backward.Args[6:]; slices.Contains(saved, 0) || !slices.Equal(saved, read) {
		t.Errorf("the forward saved its statistics at %#x, and the backward read %#x", saved, read)
	}

	calls := dl.Record(func() {
		err := autograd.Infer(t.Context(), dev, func(tape *autograd.Tape) error {
			layer.Forward(tape, tape.Input(ramp(4, 5, 6, 6)))
			return nil
		})
		if err != nil {
			t.Error(err)
		}
	})
	if find(calls, "cudnnBatchNormalizationForwardInference") == nil {
		t.Errorf("evaluation made the calls %v", calls)
	}
}

func TestFirstFusedBatchNormCallsCuDNNWithItsCache(t *testing.T) {
	dev, model := openGPU(t), nn.NewSequential(nn.NewBatchNorm(16), nn.NewReLU())
	expect.OK(t, nn.To(model, dev))
	calls := dl.Record(func() {
		expect.OK(t, autograd.Train(t.Context(), dev, func(tape *autograd.Tape) error {
			tape.Backward(tape.Sum(model.Forward(tape, tape.Watch(tape.Input(ramp(4, 6, 6, 16).Permute(0, 3, 1, 2))))))
			return nil
		}))
	})
	training, backward := find(calls, "cudnnBatchNormalizationForwardTrainingEx"), find(calls, "cudnnBatchNormalizationBackwardEx")
	if training == nil || backward == nil {
		t.Fatalf("the step made the calls %v", calls)
	}
	if saved, read := training.Args[6:], backward.Args[6:]; slices.Contains(saved, 0) || !slices.Equal(saved, read) {
		t.Errorf("the forward saved its statistics at %#x, and the backward read %#x", saved, read)
	}
}

func TestFusedBatchNormCallsCuDNNWithItsCache(t *testing.T) {
	model := nn.NewSequential(nn.NewBatchNorm(16), nn.NewReLU())
	dev, forward, adjoint := recordLayer(t, model, ramp(4, 6, 6, 16).Permute(0, 3, 1, 2))
	if find(forward, "cudnnBackendExecute") == nil || find(adjoint, "cudnnBackendExecute") == nil {
		t.Fatalf("the forward made the calls %v, and the adjoint %v", forward, adjoint)
	}
	var caches [][3]uintptr
	for _, entry := range dev.b.plans.byKey {
		if g, ok := entry.Value.(*cachedPlan).plan.(solution).engine.(*stopgapNorm).better.engine.(*graphNorm); ok && g.mask != nil {
			calls := forward
			if g.dy != nil {
				calls = adjoint
			}
			addrs := find(calls, dnn.Operands).Args
			caches = append(caches, [3]uintptr{addrs[g.mean.slot], addrs[g.invStd.slot], addrs[g.mask.slot]})
		}
	}
	if len(caches) != 2 || caches[0] != caches[1] || slices.Contains(caches[0][:], 0) {
		t.Errorf("the graphs had their mean, inverse standard deviation and mask at %#x", caches)
	}
}
