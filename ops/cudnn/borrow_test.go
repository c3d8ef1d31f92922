package cudnn

import (
	"slices"
	"testing"
	"unsafe"

	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

func TestWrapOnABorrowedStream(t *testing.T) {
	lender := openGPU(t)
	x := lender.b.Upload(tensor.FromSlice([]float32{1, 2, 3, 4, 5, 6}))
	pointer, err := Pointer(x)
	expect.OK(t, err)

	dev, freed := openGPU(t, WithStream(lender.Stream())), 0
	wrapped, err := dev.Wrap(pointer, tensor.Float32, []int{2, 2}, []int{1, 3}, func() { freed++ })
	expect.OK(t, err)
	dev.b.Map(&kernel.Map{Op: kernel.Affine, Out: wrapped, A: wrapped, P: 10})
	if got, want := tensor.ToSlice[float32](x), []float32{10, 20, 3, 40, 50, 6}; !slices.Equal(got, want) {
		t.Errorf("the lender sees %v, want %v", got, want)
	}
	second := wrapped.Retain()
	if wrapped.Release(); freed != 0 {
		t.Error("the memory was given back while a tensor held it")
	}
	second.Release()
	_, err = dev.Wrap(pointer, tensor.Float32, []int{6}, nil, func() { freed++ })
	expect.OK(t, err)

	for words, bad := range map[string]struct {
		pointer        uintptr
		shape, strides []int
	}{
		"not aligned":         {pointer + 1, []int{2}, nil},
		"strides [-1]":        {pointer, []int{2}, []int{-1}},
		"strides [1 1]":       {pointer, []int{2}, []int{1, 1}},
		"0x1000 is not in":    {0x1000, []int{2}, nil},
		"that CUDA allocated": {pointer, []int{1 << 39}, nil},
	} {
		_, err := dev.Wrap(bad.pointer, tensor.Float32, bad.shape, bad.strides, func() { freed++ })
		wantError(t, err, tensor.ErrInvalid, words)
	}
	if expect.OK(t, dev.Close()); freed != 2 {
		t.Errorf("free was called %d times, want 2", freed)
	}
	expect.OK(t, lender.Synchronize()) // the stream has outlived the borrower
}

func TestDefaultStream(t *testing.T) {
	agree(t, openGPU(t, WithStream(0)), "on the default stream", convCases[0].scenario(tensor.Float32))
	_, err := Open(0, WithStream(perThreadStream))
	wantError(t, err, tensor.ErrInvalid, "per-thread")
}

func TestDLPackRoundTrip(t *testing.T) {
	from, to := openGPU(t), openGPU(t)
	for dtype := range dlpackTypes {
		b := newBench(from)
		x := b.random(dtype, layout.ChannelsLast(3), 2, 3, 4).Slice(2, 1, 4, 2)
		want, addr := tensor.ToSlice[float64](x), kernel.Addr(x)
		managed, err := ToDLPack(x)
		expect.OK(t, err)
		b.release()
		y, err := to.FromDLPack(managed)
		expect.OK(t, err)
		if got := tensor.ToSlice[float64](y); y.DType() != dtype || kernel.Addr(y) != addr || !slices.Equal(got, want) || from.Memory().Live == 0 {
			t.Errorf("%v came back as %v %v at %#x, want %v at %#x", dtype, y.DType(), got, kernel.Addr(y), want, addr)
		}
		if y.Release(); from.Memory().Live != 0 {
			t.Errorf("%v: the deleter left %d bytes", dtype, from.Memory().Live)
		}
	}
	for words, m := range map[string]*managedTensor{
		"is nil":    nil,
		"of type 1": {deviceType: 1},
		"9 axes":    {deviceType: dlpackCUDA, rank: 9},
		"code 5":    {deviceType: dlpackCUDA, dtype: dlpackType{5, 64, 1}},
	} {
		_, err := to.FromDLPack(unsafe.Pointer(m))
		wantError(t, err, tensor.ErrInvalid, words)
	}
}

func TestOnlyGPUTensorsAreLent(t *testing.T) {
	_, err := ToDLPack(tensor.Scalar(1.0))
	wantError(t, err, tensor.ErrInvalid, "not on a GPU")
	_, err = Pointer(nil)
	wantError(t, err, tensor.ErrInvalid, "nil")
}
