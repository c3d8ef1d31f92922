package cpu

import (
	"errors"
	"math"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"
	"weak"

	"github.com/spoolml/spool/internal/cpu/isa"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

func TestDevice(t *testing.T) {
	l := newLab(t, 1)
	dev := l.b.Device()
	if text := dev.Description(); !strings.Contains(text, isa.Active().String()) || !strings.Contains(text, "thread") {
		t.Errorf("the description %q lacks the instruction set or the threads", text)
	}
	x := l.dense(tensor.Float32, layout.ChannelsLast(3), 4, 8, 2)
	y := l.b.Upload(x)
	if y.Device() != dev || !y.IsChannelsLast() || dev.Memory().Live != 256 {
		t.Errorf("the upload is on %v with strides %v, and %d bytes are live", y.Device(), y.Strides(), dev.Memory().Live)
	}
	l.expect("upload", x, valuesOf(y), 0)
	if err := errors.Join(dev.Synchronize(), dev.Close(), dev.Close()); err != nil {
		t.Error(err)
	}
	if err := dev.Synchronize(); !errors.Is(err, tensor.ErrClosed) || dev.Memory().Reserved != 0 {
		t.Errorf("after Close: %v, with %+v", err, dev.Memory())
	}
}

func TestExhaustionIsRecoverable(t *testing.T) {
	l := newLab(t, 1)
	defer l.close()
	if math.MaxInt == math.MaxInt32 {
		t.Skip("no size is sure to be refused")
	}
	if _, err := l.b.alloc.Alloc(math.MaxInt / 2); !errors.Is(err, tensor.ErrOutOfMemory) {
		t.Errorf("got %v, want ErrOutOfMemory", err)
	}
	l.b.Upload(tensor.Scalar(1.0)).Release()
}

func TestDroppedDeviceFreesItsMemory(t *testing.T) {
	mem := newMemory()
	b := newBackend(mem)
	b.Upload(tensor.Scalar(1.0)) // never released
	gone := weak.Make(b)
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		runtime.GC()
		mem.mu.Lock()
		held := len(mem.blocks)
		mem.mu.Unlock()
		if held == 0 {
			return
		}
	}
	t.Errorf("the memory is still held; the back end is at %p", gone.Value())
}

// Whichever allocation fails, nothing stays allocated and no statistic moves.
func TestBatchNormOutOfMemory(t *testing.T) {
	l := newLab(t, 1)
	defer l.close()
	like := func() *tensor.Tensor { return l.contiguous(tensor.Float32, 9, 5, 1) }
	for nth, fired := 0, true; fired; nth++ {
		bn := l.normFor(like())
		bn.Y, bn.Residual, bn.Act, bn.Mask = like(), like(), kernel.Rectifier{Max: 6}, maskFor(bn.X)
		before, stop := valuesOf(bn.RunningMean), l.b.alloc.FailAt(nth)
		err := func() (err error) {
			defer kernel.Catch(&err)
			l.b.BatchNorm(bn)
			return nil
		}()
		if fired = stop(); fired != errors.Is(err, tensor.ErrOutOfMemory) || l.b.alloc.Stats().Live != 0 {
			t.Fatalf("allocation %d: error %v, with %+v", nth, err, l.b.alloc.Stats())
		}
		if fired {
			l.expect("running mean", bn.RunningMean, before, 0)
		}
	}
}

// The variable is read when a program starts, so the test starts itself again.
func TestBadInstructionSetIsReported(t *testing.T) {
	const name = "sse9"
	if os.Getenv("SPOOL_ISA") == name {
		dev := New()
		if err := dev.Synchronize(); !errors.Is(err, tensor.ErrInvalid) || !strings.Contains(err.Error(), name) || !strings.Contains(dev.Description(), name) {
			t.Errorf("got the error %v and the description %q", err, dev.Description())
		}
		return
	}
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), "SPOOL_ISA="+name)
	if out, err := child.CombinedOutput(); child.Process == nil {
		t.Skipf("cannot start a process: %v", err)
	} else if err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}
