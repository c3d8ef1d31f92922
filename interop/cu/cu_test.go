//go:build gorgonia_cu

package cu_test

import (
	"errors"
	"math"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"unsafe"

	"gorgonia.org/cu"

	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/testdev"
	spoolcu "github.com/spoolml/spool/interop/cu"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/ops/cudnn"
	"github.com/spoolml/spool/tensor"
)

// enter makes the first card's primary context current for the test's goroutine.
func enter(t *testing.T) {
	testdev.NeedGPU(t)
	runtime.LockOSThread()
	t.Cleanup(runtime.UnlockOSThread)
	primary, err := cu.Device(0).RetainPrimaryCtx()
	expect.OK(t, err)
	expect.OK(t, cu.SetCurrentContext(primary))
}

func upload(t *testing.T, values []float32) cu.DevicePtr {
	p, err := cu.MemAlloc(int64(4 * len(values)))
	expect.OK(t, err)
	expect.OK(t, cu.MemcpyHtoD(p, unsafe.Pointer(&values[0]), int64(4*len(values))))
	expect.OK(t, cu.Synchronize()) // the copy may return before it has arrived
	return p
}

func download(t *testing.T, p cu.DevicePtr, n int) []float32 {
	values := make([]float32, n)
	expect.OK(t, cu.MemcpyDtoH(unsafe.Pointer(&values[0]), p, int64(4*n)))
	return values
}

func TestBatchNormOnBorrowedMemoryAndStream(t *testing.T) {
	enter(t)
	stream, err := cu.MakeStream(cu.NonBlocking)
	expect.OK(t, err)
	dev, err := cudnn.Open(0, spoolcu.WithStream(stream))
	expect.OK(t, err)
	if spoolcu.Stream(dev) != stream {
		t.Error("the device is not on the stream that it was given")
	}

	const n, c, h, w = 16, 8, 32, 32
	const size = n * c * h * w
	values := make([]float32, size) // channels last
	for i := range values {
		values[i] = float32(math.Sin(float64(i)) * float64(1+i%c))
	}
	in, out := upload(t, values), upload(t, make([]float32, size))
	var freed atomic.Int32
	wrap := func(p cu.DevicePtr) *tensor.Tensor {
		x, err := spoolcu.Wrap(dev, p, tensor.Float32, []int{n, c, h, w}, []int{h * w * c, 1, w * c, c}, func() { freed.Add(1) })
		expect.OK(t, err)
		if back, err := spoolcu.Pointer(x); back != p {
			t.Errorf("the tensor is at %v, not %v: %v", back, p, err)
		}
		return x
	}
	x, y := wrap(in), wrap(out)

	// A write after wrapping, on the shared stream, is seen only if nothing was copied.
	clear(values[:size/2])
	expect.OK(t, cu.MemsetD32Async(in, 0, size/2, stream))
	cfg := ops.BatchNormConfig{Training: true, Eps: 1e-5, Output: &ops.Blend{Into: y, Alpha: 1}}
	expect.OK(t, ops.Run(t.Context(), dev, func(c *ops.Context) error {
		ops.BatchNorm(c, x, cfg)
		return nil
	}))
	expect.OK(t, stream.Synchronize())
	got := download(t, out, size)
	for channel := range c {
		var mean, variance float64
		for i := channel; i < size; i += c {
			mean += float64(values[i]) * c / size
		}
		for i := channel; i < size; i += c {
			variance += math.Pow(float64(values[i])-mean, 2) * c / size
		}
		for i := channel; i < size; i += c {
			if want := (float64(values[i]) - mean) / math.Sqrt(variance+cfg.Eps); !(math.Abs(float64(got[i])-want) <= 1e-4) {
				t.Fatalf("element %d is %g, want %g", i, got[i], want)
			}
		}
	}
	t.Logf("Spool's own memory peaked at %d bytes, for tensors of %d", dev.Memory().Peak, 4*size)

	if freed.Load() != 0 {
		t.Error("memory was given back while it was in use")
	}
	x.Release()
	y.Release()
	expect.OK(t, dev.Close())
	if freed.Load() != 2 {
		t.Errorf("%d of 2 loans were given back", freed.Load())
	}
	expect.OK(t, errors.Join(cu.MemFree(in), cu.MemFree(out), stream.Synchronize(), stream.Destroy()))
}

func TestLendingSpoolsMemoryAndStream(t *testing.T) {
	enter(t)
	dev, err := cudnn.Open(0)
	expect.OK(t, err)
	defer dev.Close()
	expect.OK(t, ops.Run(t.Context(), dev, func(c *ops.Context) error {
		x := ops.Full(c, tensor.Float32, 3, 4)
		p, err := spoolcu.Pointer(x.Slice(0, 2, 4, 1))
		expect.OK(t, err)
		expect.OK(t, cu.MemsetD32Async(p, uint(math.Float32bits(5)), 2, spoolcu.Stream(dev)))
		if got := tensor.ToSlice[float32](ops.Mul(c, x, x)); !slices.Equal(got, []float32{9, 9, 25, 25}) {
			t.Errorf("got %v", got)
		}
		return nil
	}))
	if _, err := spoolcu.Pointer(tensor.Scalar(1)); !errors.Is(err, tensor.ErrInvalid) {
		t.Errorf("a host tensor gave %v", err)
	}
}
