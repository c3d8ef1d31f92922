package cudnn

import (
	"structs"
	"sync"
	"unsafe"

	"github.com/spoolml/spool/internal/cuda/dl"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/tensor"
)

// managedTensor is DLPack's DLManagedTensor.
type managedTensor struct {
	_                    structs.HostLayout
	data                 uintptr
	deviceType, deviceID int32
	rank                 int32
	dtype                dlpackType
	shape, strides       *int64 // strides may be nil
	byteOffset           uint64
	manager              uintptr
	deleter              uintptr
}

// dlpackType is a DLDataType.
type dlpackType struct {
	code, bits uint8
	lanes      uint16
}

// dlpackCUDA is the DLDeviceType kDLCUDA.
const dlpackCUDA = 2

var dlpackTypes = map[tensor.DType]dlpackType{
	tensor.Int64: {0, 64, 1}, tensor.Uint8: {1, 8, 1},
	tensor.Float16: {2, 16, 1}, tensor.Float32: {2, 32, 1}, tensor.Float64: {2, 64, 1},
	tensor.BFloat16: {4, 16, 1}, tensor.Bool: {6, 8, 1},
}

// FromDLPack returns a tensor over the memory of a DLManagedTensor on this card,
// with no copy, under the rules of [Device.Wrap]. It takes ownership, and calls
// the deleter when Spool is done with the memory. If it fails, the caller still
// owns the DLManagedTensor.
func (d *Device) FromDLPack(managed unsafe.Pointer) (*tensor.Tensor, error) {
	m := (*managedTensor)(managed)
	switch {
	case m == nil:
		return nil, store.Invalid("the DLPack tensor is nil")
	case m.deviceType != dlpackCUDA || int(m.deviceID) != d.b.info.Ordinal:
		return nil, store.Invalid("the DLPack tensor is on device %d of type %d, and %v is device %d of type %d", m.deviceID, m.deviceType, d, d.b.info.Ordinal, dlpackCUDA)
	case m.rank < 0 || m.rank > layout.MaxRank || m.rank > 0 && m.shape == nil:
		return nil, store.Invalid("the DLPack tensor has %d axes, or no shape; a tensor has 0 to %d", m.rank, layout.MaxRank)
	}
	var free func()
	if deleter := m.deleter; deleter != 0 {
		free = func() { dl.FuncAt("DLManagedTensor.deleter", deleter).Call(uintptr(managed)) }
	}
	for dtype, known := range dlpackTypes {
		if known == m.dtype {
			return d.Wrap(m.data+uintptr(m.byteOffset), dtype, m.perAxis(m.shape), m.perAxis(m.strides), free)
		}
	}
	return nil, store.Invalid("Spool has no type for DLPack's code %d with %d bits and %d lanes", m.dtype.code, m.dtype.bits, m.dtype.lanes)
}

func (m *managedTensor) perAxis(first *int64) (list []int) {
	if first != nil {
		for _, v := range unsafe.Slice(first, m.rank) {
			list = append(list, int(v))
		}
	}
	return list
}

// An export is a DLManagedTensor with its lists, in memory from C's allocator.
type export struct {
	managedTensor
	shapeList, strideList [layout.MaxRank]int64
}

var (
	libc   = &dl.Library{Name: "the C library", Files: []string{"libc.so.6"}, Install: "use a system with glibc"}
	calloc = libc.Func("calloc")
	cFree  = libc.Func("free")

	// exported holds the tensor of each export, by its address.
	exported sync.Map

	deleteExport = sync.OnceValue(func() uintptr {
		return dl.Callback(func(addr uintptr) {
			if x, ok := exported.LoadAndDelete(addr); ok {
				x.(*tensor.Tensor).Release()
				cFree.Call(addr)
			}
		})
	})
)

// ToDLPack returns a DLManagedTensor that shares the memory of x, a tensor on a
// GPU, once the work queued on its device has finished. The memory outlives x,
// until the receiver calls the deleter or the device is closed.
//
// Spool may reuse the memory as soon as the deleter returns, so by then the
// receiver's work on it must be finished, or be queued on the device's stream.
func ToDLPack(x *tensor.Tensor) (unsafe.Pointer, error) {
	d, err := deviceOf(x)
	if err != nil {
		return nil, err
	}
	if err := d.Synchronize(); err != nil {
		return nil, err
	}
	if err := libc.Load(); err != nil {
		return nil, err
	}
	addr := calloc.Call(1, unsafe.Sizeof(export{}))
	if addr == 0 {
		return nil, store.ErrOutOfMemory
	}
	e := (*export)(dl.Pointer(addr))
	for i, size := range kernel.Shape(x) {
		e.shapeList[i], e.strideList[i] = int64(size), int64(kernel.Strides(x)[i])
	}
	e.managedTensor = managedTensor{
		data: kernel.Addr(x), deviceType: dlpackCUDA, deviceID: int32(d.b.info.Ordinal),
		rank: int32(x.Rank()), dtype: dlpackTypes[x.DType()], shape: &e.shapeList[0], strides: &e.strideList[0],
		deleter: deleteExport(),
	}
	kernel.Handle(x).Buffer.Expose()
	exported.Store(addr, x.Retain())
	return unsafe.Pointer(e), nil
}
