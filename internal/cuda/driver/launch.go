package driver

import (
	"math"
	"structs"
	"sync"
	"unsafe"

	"github.com/spoolml/spool/internal/cuda/dl"
)

var (
	cuModuleLoadData    = Library.Func("cuModuleLoadData")
	cuModuleUnload      = Library.Func("cuModuleUnload")
	cuModuleGetFunction = Library.Func("cuModuleGetFunction")
	cuFuncSetAttribute  = Library.Func("cuFuncSetAttribute")
	cuOccupancy         = Library.Func("cuOccupancyMaxActiveBlocksPerMultiprocessor")
	cuLaunchKernelEx    = Library.Func("cuLaunchKernelEx")
)

// A Module is a CUmodule: loaded device code.
type Module uintptr

// LoadModule loads a cubin, or PTX that ends in a zero byte.
func LoadModule(image []byte) (Module, error) {
	defer dl.MendSignals() // the driver compiles PTX
	var m Module
	err := call(cuModuleLoadData, uintptr(unsafe.Pointer(&m)), uintptr(unsafe.Pointer(unsafe.SliceData(image))))
	return m, err
}

// Unload frees the module and its functions.
func (m Module) Unload() error { return callRaw(cuModuleUnload, uintptr(m)) }

// Function returns the kernel with the given mangled name.
func (m Module) Function(name string) (Function, error) {
	var f Function
	err := call(cuModuleGetFunction, uintptr(unsafe.Pointer(&f)), uintptr(m), uintptr(unsafe.Pointer(dl.CString(name))))
	return f, err
}

// A Function is a CUfunction: a kernel.
type Function uintptr

// AllowShared lets launches of f ask for more than 48 KiB of shared memory.
func (f Function) AllowShared(size int) error {
	return callRaw(cuFuncSetAttribute, uintptr(f), funcMaxShared, uintptr(size))
}

// Occupancy returns how many blocks of f fit on one multiprocessor.
func (f Function) Occupancy(threads, shared int) (int, error) {
	var blocks int32
	err := call(cuOccupancy, uintptr(unsafe.Pointer(&blocks)), uintptr(f), uintptr(threads), uintptr(shared))
	return int(blocks), err
}

// A Dim is the extent of a grid or block along x, y and z; 0 counts as 1.
type Dim [3]int

// A Config is the shape of a launch.
type Config struct {
	Grid, Block Dim
	Shared      int  // bytes of dynamic shared memory
	Cooperative bool // all blocks are resident together, and may wait for each other
	// Overlap lets the kernel start before the one ahead of it has ended, so it
	// must run griddepcontrol.wait before it touches memory. It needs compute
	// capability 9.0.
	Overlap bool
}

// launchConfig is a CUlaunchConfig.
type launchConfig struct {
	_           structs.HostLayout
	grid, block [3]uint32
	shared      uint32
	stream      Stream
	attrs       *launchAttribute
	numAttrs    uint32
}

// launchAttribute is a CUlaunchAttribute whose value is an int.
type launchAttribute struct {
	_     structs.HostLayout
	id    uint32
	_     [4]byte
	value int32
	_     [60]byte
}

// A launch holds all that the driver reads before the launch call returns.
type launch struct {
	config   launchConfig
	attrs    [2]launchAttribute
	params   [1]*[maxArgument]byte
	argument [maxArgument]byte
}

const maxArgument = 4096

var launches = sync.Pool{New: func() any { return new(launch) }}

// Launch enqueues a kernel whose one parameter is a struct laid out like T, of
// at most 4 KiB. It does not allocate.
func Launch[T any](s Stream, f Function, c Config, argument *T) error {
	l := launches.Get().(*launch)
	defer launches.Put(l)
	size := unsafe.Sizeof(*argument)
	copy(l.argument[:size], unsafe.Slice((*byte)(unsafe.Pointer(argument)), size))
	l.params[0] = &l.argument
	l.config = launchConfig{grid: c.Grid.extents(), block: c.Block.extents(), shared: uint32(c.Shared), stream: s, attrs: &l.attrs[0]}
	l.enable(launchCooperative, c.Cooperative)
	l.enable(launchOverlap, c.Overlap)
	return callRaw(cuLaunchKernelEx, uintptr(unsafe.Pointer(&l.config)), uintptr(f), uintptr(unsafe.Pointer(&l.params)), 0)
}

func (l *launch) enable(attribute uint32, on bool) {
	if on {
		l.attrs[l.config.numAttrs] = launchAttribute{id: attribute, value: 1}
		l.config.numAttrs++
	}
}

func (d Dim) extents() (e [3]uint32) {
	for i, n := range d {
		// Too large an extent must be refused by the driver, not wrap around.
		e[i] = uint32(min(int64(max(n, 1)), math.MaxUint32))
	}
	return e
}
