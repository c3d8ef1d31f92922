package tests_test

import (
	"context"
	"runtime"
	"slices"
	"testing"
	"time"
	"weak"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/tensor"
)

func TestLiveBytesAreFlatOver1000Steps(t *testing.T) {
	r := coreStart(t, testdev.Open(t), 0.25)
	x, y := coreBatch(1, 8)
	var early tensor.MemoryStats
	for step := 1; step <= 1000; step++ {
		expect.OK(t, r.step(x, y))
		if step == 10 {
			early = r.dev.Memory()
		}
	}
	if late := r.dev.Memory(); late.Live != early.Live || early.Live == 0 {
		t.Errorf("after step 10: %+v; after step 1000: %+v", early, late)
	}
}

func TestMemoryIsFlatUnderChangingBatchSizes(t *testing.T) {
	steps := 20000
	if testing.Short() {
		steps = 500
	}
	r := coreStart(t, testdev.Open(t), 0)
	x, y := coreBatch(1, 12)
	var early tensor.MemoryStats
	for step := 1; step <= steps; step++ {
		n := []int{2, 7, 3, 12, 4}[step%5]
		expect.OK(t, r.step(x.Slice(0, 0, n, 1), y.Slice(0, 0, n, 1)))
		if step == 100 {
			early = r.dev.Memory()
		}
	}
	if late := r.dev.Memory(); late.Live != early.Live || late.Reserved > 2*early.Reserved {
		t.Errorf("after step 100: %+v; at the end: %+v", early, late)
	}
}

func TestTapeFreesAllButWhatIsKept(t *testing.T) {
	dev := testdev.Open(t)
	var kept, lost *tensor.Tensor
	var ended *autograd.Tape
	coreTrain(t, dev, func(tp *autograd.Tape) {
		lost, ended = tp.Ones(tensor.Float32, 1024), tp
		kept = tp.Keep(tp.Scale(lost, 2))
	})
	if live := dev.Memory().Live; live != 4096 || coreValues(kept)[0] != 2 {
		t.Errorf("%d bytes are live, want the kept 4096", live)
	}
	coreRefused(t, coreTry(dev, func(tp *autograd.Tape) { tp.Exp(lost) }), tensor.ErrReleased, "Exp")
	coreRefused(t, coreTry(dev, func(*autograd.Tape) { coreValues(lost) }), tensor.ErrReleased)
	coreRefused(t, coreTry(dev, func(*autograd.Tape) { ended.Exp(kept) }), tensor.ErrReleased, "ended")
	view := kept.Slice(0, 0, 4, 1)
	kept.Release()
	kept.Release()
	coreRefused(t, coreTry(dev, func(tp *autograd.Tape) { tp.Exp(view) }), tensor.ErrReleased)
	if live := dev.Memory().Live; live != 0 {
		t.Errorf("%d bytes are live after the release", live)
	}
}

func TestKeptTensorDoesNotKeepItsTape(t *testing.T) {
	p := autograd.NewParam(tensor.Scalar(1.0))
	var kept *tensor.Tensor
	var tape weak.Pointer[autograd.Tape]
	coreTrain(t, tensor.Host(), func(tp *autograd.Tape) { kept, tape = tp.Keep(tp.Exp(tp.Param(p))), weak.Make(tp) })
	defer kept.Release()
	if runtime.GC(); tape.Value() != nil {
		t.Error("the tape is still reachable")
	}
}

func TestForgottenTensorsAreCollected(t *testing.T) {
	dev := testdev.Open(t)
	coreTrain(t, dev, func(tp *autograd.Tape) { tp.Keep(tp.Ones(tensor.Float32, 1024)) })
	for range 500 {
		if runtime.GC(); dev.Memory().Live == 0 {
			return
		}
		time.Sleep(10 * time.Millisecond)
	}
	t.Errorf("%d bytes are still live", dev.Memory().Live)
}

func TestMemoryIsFreedAsTheWorkGoes(t *testing.T) {
	const depth, size = 16, 1 << 20
	dev := testdev.Open(t)
	model := nn.NewSequential(slices.Repeat([]nn.Module{nn.Func((*autograd.Tape).Tanh)}, depth)...)

	expect.OK(t, autograd.Infer(context.Background(), dev, func(tp *autograd.Tape) error {
		model.Forward(tp, tp.Ones(tensor.Float32, size/4))
		return nil
	}))
	if peak := dev.Memory().Peak; peak > 3*size {
		t.Errorf("inference held %d bytes, more than three activations", peak)
	}

	dev.ResetPeak()
	coreTrain(t, dev, func(tp *autograd.Tape) {
		tp.Backward(tp.Sum(model.Forward(tp, tp.Watch(tp.Ones(tensor.Float32, size/4)))))
		if live := dev.Memory().Live; live > 4*size {
			t.Errorf("%d bytes are live after Backward: it kept what it had consumed", live)
		}
	})
	if peak := dev.Memory().Peak; peak > (depth+4)*size {
		t.Errorf("training held %d bytes, more than the %d saved activations and four more", peak, depth)
	}
}

func TestNothingIsSavedForWhatNeedsNoGradient(t *testing.T) {
	r := coreStart(t, testdev.Open(t), 0)
	nn.Freeze(r.model)
	x, _ := coreBatch(1, 64)
	coreInfer(t, r.dev, r.model, x)
	before := r.dev.Memory().Live
	coreTrain(t, r.dev, func(tp *autograd.Tape) {
		tp.Scope(func() *tensor.Tensor { r.model.Forward(tp, tp.Input(x)); return nil })
		if live := r.dev.Memory().Live; live != before {
			t.Errorf("a frozen model left %d bytes on the tape", live-before)
		}
	})
}
