// Package nvrtc compiles CUDA C++ at run time. It needs no card.
package nvrtc

import (
	"bytes"
	"encoding/gob"
	"errors"
	"fmt"
	"maps"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"github.com/spoolml/spool/internal/cuda/diskcache"
	"github.com/spoolml/spool/internal/cuda/dl"
)

// Library is NVRTC's shared library.
var Library = &dl.Library{
	Name:       "NVRTC",
	Files:      []string{"libnvrtc.so.%d"},
	Companions: []string{"libnvrtc-builtins.so.*"},
	Install:    "run `pip install nvidia-cuda-nvrtc` (CUDA 12: nvidia-cuda-nvrtc-cu12) or `conda install -c conda-forge cuda-nvrtc`",
}

var (
	nvrtcVersion              = Library.Func("nvrtcVersion")
	nvrtcGetErrorString       = Library.Func("nvrtcGetErrorString")
	nvrtcGetNumSupportedArchs = Library.Func("nvrtcGetNumSupportedArchs")
	nvrtcGetSupportedArchs    = Library.Func("nvrtcGetSupportedArchs")
	nvrtcCreateProgram        = Library.Func("nvrtcCreateProgram")
	nvrtcDestroyProgram       = Library.Func("nvrtcDestroyProgram")
	nvrtcAddNameExpression    = Library.Func("nvrtcAddNameExpression")
	nvrtcCompileProgram       = Library.Func("nvrtcCompileProgram")
	nvrtcGetLoweredName       = Library.Func("nvrtcGetLoweredName")
	nvrtcGetProgramLogSize    = Library.Func("nvrtcGetProgramLogSize")
	nvrtcGetProgramLog        = Library.Func("nvrtcGetProgramLog")
	nvrtcGetCUBINSize         = Library.Func("nvrtcGetCUBINSize")
	nvrtcGetCUBIN             = Library.Func("nvrtcGetCUBIN")
	nvrtcGetPTXSize           = Library.Func("nvrtcGetPTXSize")
	nvrtcGetPTX               = Library.Func("nvrtcGetPTX")
)

//go:uintptrescapes
func call(f *dl.Func, args ...uintptr) error {
	status := uint32(f.Call(args...))
	if status == 0 {
		return nil
	}
	return fmt.Errorf("%s: %s", f.Name(), dl.GoString(dl.Pointer(nvrtcGetErrorString.Call(uintptr(status)))))
}

// Version returns NVRTC's version, as 1000·major + 10·minor.
func Version() int {
	var major, minor int32
	nvrtcVersion.Call(uintptr(unsafe.Pointer(&major)), uintptr(unsafe.Pointer(&minor)))
	return int(1000*major + 10*minor)
}

// PTXArch is SPOOL_PTX: the compute capability of an older card, such as 75, whose
// kernels are to be tested on a newer one. They are compiled to PTX, for the driver to finish.
var PTXArch, _ = strconv.Atoi(os.Getenv("SPOOL_PTX"))

// A Source is a file to compile and the kernel wanted from it.
type Source struct {
	File    string            // its name, for messages
	Text    string            // C++17
	Headers map[string]string // all that it may include: CUDA's own headers need not be installed
	Kernel  string            // a __global__ function, with any template arguments: "sum<float, 4>"; or none, if all are extern "C"
	Options []string          // such as "-DVECTOR=4"
	Arch    int               // the card's compute capability, as 10·major + minor
}

// A Binary is a compiled kernel.
type Binary struct {
	Image  []byte // a cubin; PTX for a card that is newer than NVRTC
	Symbol string // the kernel's mangled name
	Log    string // warnings
}

// CompileCached is Compile through a cache.
func CompileCached(cache diskcache.Cache, s Source) (*Binary, error) {
	key := fmt.Sprintf("%d %d %#v", Version(), PTXArch, s) // fmt sorts the headers
	if entry, ok := cache.Get(key); ok {
		if b := new(Binary); gob.NewDecoder(bytes.NewReader(entry)).Decode(b) == nil {
			return b, nil
		}
	}
	b, err := Compile(s)
	if err != nil {
		return nil, err
	}
	var entry bytes.Buffer
	if gob.NewEncoder(&entry).Encode(b) == nil {
		cache.Put(key, entry.Bytes())
	}
	return b, nil
}

// Compile compiles s. Its error holds the compiler's log.
func Compile(s Source) (*Binary, error) {
	target, native, err := targetFor(s.Arch)
	if err != nil {
		return nil, err
	}
	names := slices.Sorted(maps.Keys(s.Headers))
	texts := make([]string, len(names))
	for i, name := range names {
		texts[i] = s.Headers[name]
	}
	var program uintptr
	if err := call(nvrtcCreateProgram, uintptr(unsafe.Pointer(&program)),
		uintptr(unsafe.Pointer(dl.CString(s.Text))), uintptr(unsafe.Pointer(dl.CString(s.File))),
		uintptr(len(names)), uintptr(cStrings(texts)), uintptr(cStrings(names))); err != nil {
		return nil, err
	}
	defer func() { nvrtcDestroyProgram.Call(uintptr(unsafe.Pointer(&program))) }()

	kernel := dl.CString(s.Kernel)
	defer runtime.KeepAlive(kernel)
	if s.Kernel != "" {
		if err := call(nvrtcAddNameExpression, program, uintptr(unsafe.Pointer(kernel))); err != nil {
			return nil, err
		}
	}
	// NVRTC 13.0 takes a generic lambda for a host function unless told otherwise.
	options := append([]string{"--gpu-architecture=" + target, "--std=c++17", "--device-as-default-execution-space"}, s.Options...)
	defer dl.MendSignals()
	err = call(nvrtcCompileProgram, program, uintptr(len(options)), uintptr(cStrings(options)))
	log, logErr := output(program, nvrtcGetProgramLogSize, nvrtcGetProgramLog)
	b := &Binary{Log: strings.Trim(string(log), "\x00\n")}
	if err = errors.Join(err, logErr); err != nil {
		return nil, fmt.Errorf("compiling %s: %w\n%s", strings.TrimPrefix(s.Kernel+" in "+s.File, " in "), err, b.Log)
	}
	if s.Kernel != "" {
		var symbol unsafe.Pointer
		if err := call(nvrtcGetLoweredName, program, uintptr(unsafe.Pointer(kernel)), uintptr(unsafe.Pointer(&symbol))); err != nil {
			return nil, err
		}
		b.Symbol = dl.GoString(symbol)
	}
	if native {
		b.Image, err = output(program, nvrtcGetCUBINSize, nvrtcGetCUBIN)
	} else {
		b.Image, err = output(program, nvrtcGetPTXSize, nvrtcGetPTX)
	}
	return b, err
}

// targetFor returns the card's own architecture if NVRTC knows it, or else
// the newest virtual one from which the driver can compile.
func targetFor(arch int) (target string, native bool, err error) {
	var n int32
	if err := call(nvrtcGetNumSupportedArchs, uintptr(unsafe.Pointer(&n))); err != nil {
		return "", false, err
	}
	archs := make([]int32, n)
	if err := call(nvrtcGetSupportedArchs, uintptr(unsafe.Pointer(unsafe.SliceData(archs)))); err != nil {
		return "", false, err
	}
	for _, known := range slices.Backward(archs) {
		if int(known) == arch && arch != PTXArch {
			if arch == 90 && Version() >= 12000 {
				return "sm_90a", true, nil // with the instructions that later cards lack
			}
			return fmt.Sprint("sm_", known), true, nil
		}
		if int(known) <= arch {
			return fmt.Sprint("compute_", known), false, nil
		}
	}
	return "", false, fmt.Errorf("NVRTC %d no longer compiles for compute capability %d.%d: install the CUDA 12 libraries", Version()/1000, arch/10, arch%10)
}

func output(program uintptr, size, get *dl.Func) ([]byte, error) {
	var n uintptr
	if err := call(size, program, uintptr(unsafe.Pointer(&n))); err != nil || n == 0 {
		return nil, err
	}
	b := make([]byte, n)
	return b, call(get, program, uintptr(unsafe.Pointer(&b[0])))
}

// cStrings returns a char ** in Go memory.
func cStrings(list []string) unsafe.Pointer {
	pointers := make([]*byte, len(list)+1)
	for i, s := range list {
		pointers[i] = dl.CString(s)
	}
	return unsafe.Pointer(&pointers[0])
}
