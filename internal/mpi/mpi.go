// Package mpi binds the few calls of Open MPI that package dist needs.
//
// Every call blocks, is collective over MPI_COMM_WORLD, and must come from the
// thread that called [Init].
package mpi

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"unsafe"

	"github.com/spoolml/spool/internal/cuda/dl"
)

// Library is Open MPI's shared library. Its plug-ins look up its symbols.
var Library = &dl.Library{
	Name:    "Open MPI",
	Files:   []string{"libmpi.so.40"},
	Install: "use your system's package (Debian's openmpi-bin) or your cluster's module, version 4 or later",
	Global:  true,
}

var (
	mpiVersion       = Library.Func("MPI_Get_library_version")
	mpiErrorString   = Library.Func("MPI_Error_string")
	mpiInit          = Library.Func("MPI_Init_thread")
	mpiFinalize      = Library.Func("MPI_Finalize")
	mpiSetErrhandler = Library.Func("MPI_Comm_set_errhandler")
	mpiRank          = Library.Func("MPI_Comm_rank")
	mpiSize          = Library.Func("MPI_Comm_size")
	mpiAllocMem      = Library.Func("MPI_Alloc_mem")
	mpiFreeMem       = Library.Func("MPI_Free_mem")
	mpiBcast         = Library.Func("MPI_Bcast")
	mpiAllreduce     = Library.Func("MPI_Allreduce")
	mpiAllgather     = Library.Func("MPI_Allgather")
)

const (
	inPlace        = 1 // MPI_IN_PLACE
	threadFunneled = 1 // MPI_THREAD_FUNNELED
	// maxText is the most that any implementation writes as its version or as an error.
	maxText = 8192
)

// An object is one of Open MPI's predefined handles, which are the addresses of
// its variables. Other implementations use small integers.
type object struct {
	symbol string
	addr   uintptr
}

var objects []*object

func declare(symbol string) *object {
	o := &object{symbol: symbol}
	objects = append(objects, o)
	return o
}

var (
	world        = declare("ompi_mpi_comm_world")
	errorsReturn = declare("ompi_mpi_errors_return")
	noInfo       = declare("ompi_mpi_info_null")
	rawByte      = declare("ompi_mpi_byte")
)

// A Type is an MPI_Datatype.
type Type struct {
	*object
	size int
}

// An Op is an MPI_Op.
type Op struct{ *object }

// The types and operations of [AllReduce].
var (
	Int64   = Type{declare("ompi_mpi_int64_t"), 8}
	Float32 = Type{declare("ompi_mpi_float"), 4}
	Float64 = Type{declare("ompi_mpi_double"), 8}

	Sum = Op{declare("ompi_mpi_op_sum")}
	Min = Op{declare("ompi_mpi_op_min")}
	Max = Op{declare("ompi_mpi_op_max")}
)

//go:uintptrescapes
func call(f *dl.Func, args ...uintptr) error {
	code := int32(f.Call(args...))
	if code == 0 {
		return nil
	}
	var text [maxText + 1]byte
	var n int32
	mpiErrorString.Call(uintptr(code), uintptr(unsafe.Pointer(&text)), uintptr(unsafe.Pointer(&n)))
	return fmt.Errorf("%s: %s (error %d)", f.Name(), dl.GoString(unsafe.Pointer(&text)), code)
}

// Load loads the library, and refuses any but Open MPI. It starts nothing.
func Load() error {
	// Libraries under Open MPI would take over signals that Go's runtime needs.
	for name, value := range map[string]string{"UCX_ERROR_SIGNALS": "", "HFI_NO_BACKTRACE": "1", "IPATH_NO_BACKTRACE": "1"} {
		if _, set := os.LookupEnv(name); !set {
			_ = os.Setenv(name, value) // fails only for a malformed name
		}
	}
	if err := Library.Load(); err != nil {
		return err
	}
	var text [maxText + 1]byte
	var n int32
	if err := call(mpiVersion, uintptr(unsafe.Pointer(&text)), uintptr(unsafe.Pointer(&n))); err != nil {
		return err
	}
	for _, o := range objects {
		var err error
		if o.addr, err = Library.Symbol(o.symbol); err != nil {
			version, _, _ := strings.Cut(dl.GoString(unsafe.Pointer(&text)), "\n")
			return fmt.Errorf("%s is %q, which lacks %s: Spool needs Open MPI. To install it, %s",
				Library.Path(), strings.Join(strings.Fields(version), " "), o.symbol, Library.Install)
		}
	}
	return nil
}

// Init joins the job. A process can do so once.
func Init() (rank, size int, err error) {
	if err := Load(); err != nil {
		return 0, 0, err
	}
	var provided, r, n int32
	if err := call(mpiInit, 0, 0, threadFunneled, uintptr(unsafe.Pointer(&provided))); err != nil {
		return 0, 0, err
	}
	if provided < threadFunneled {
		return 0, 0, errors.New("this build of Open MPI does not allow a process with threads")
	}
	err = errors.Join(
		call(mpiSetErrhandler, world.addr, errorsReturn.addr),
		call(mpiRank, world.addr, uintptr(unsafe.Pointer(&r))),
		call(mpiSize, world.addr, uintptr(unsafe.Pointer(&n))),
	)
	if mismatch := checkSize(int(n)); err == nil && mismatch != nil {
		err = errors.Join(mismatch, Finalize())
	}
	return int(r), int(n), err
}

// Finalize leaves the job. A process that ends without it fails the job.
func Finalize() error { return errors.Join(freeStage(), call(mpiFinalize)) }
