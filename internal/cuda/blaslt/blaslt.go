// Package blaslt binds cuBLASLt's matrix product. Calls need the handle's
// context to be current.
package blaslt

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"runtime"
	"structs"
	"unsafe"

	"github.com/spoolml/spool/internal/cuda/dl"
	"github.com/spoolml/spool/internal/cuda/driver"
)

// Library is cuBLASLt's shared library.
var Library = &dl.Library{
	Name:    "cuBLASLt",
	Files:   []string{"libcublasLt.so.%d"},
	Install: "run `pip install nvidia-cublas` (CUDA 12: nvidia-cublas-cu12) or `conda install -c conda-forge libcublas`",
}

var (
	ltCreate          = Library.Func("cublasLtCreate")
	ltDestroy         = Library.Func("cublasLtDestroy")
	ltGetVersion      = Library.Func("cublasLtGetVersion")
	ltGetStatusString = Library.Func("cublasLtGetStatusString")
	ltLayoutCreate    = Library.Func("cublasLtMatrixLayoutCreate")
	ltLayoutDestroy   = Library.Func("cublasLtMatrixLayoutDestroy")
	ltLayoutSet       = Library.Func("cublasLtMatrixLayoutSetAttribute")
	ltDescCreate      = Library.Func("cublasLtMatmulDescCreate")
	ltDescDestroy     = Library.Func("cublasLtMatmulDescDestroy")
	ltDescSet         = Library.Func("cublasLtMatmulDescSetAttribute")
	ltPrefCreate      = Library.Func("cublasLtMatmulPreferenceCreate")
	ltPrefDestroy     = Library.Func("cublasLtMatmulPreferenceDestroy")
	ltPrefSet         = Library.Func("cublasLtMatmulPreferenceSetAttribute")
	ltGetHeuristic    = Library.Func("cublasLtMatmulAlgoGetHeuristic")
	ltMatmul          = Library.Func("cublasLtMatmul")
)

// An Error is a failed cuBLASLt call.
type Error struct {
	Func   string
	Status int32
}

func (e *Error) Error() string {
	return fmt.Sprintf("%s: %s (status %d)", e.Func, dl.GoString(dl.Pointer(ltGetStatusString.Call(uintptr(e.Status)))), e.Status)
}

// OutOfMemory reports whether the call failed for want of memory.
func (e *Error) OutOfMemory() bool { return e.Status == statusAllocFailed }

func check(f *dl.Func, status uintptr) error {
	if int32(status) == 0 {
		return nil
	}
	return &Error{f.Name(), int32(status)}
}

//go:uintptrescapes
func call(f *dl.Func, args ...uintptr) error { return check(f, f.Call(args...)) }

// set sets an attribute, whose C type must be as wide as T.
func set[T int32 | uint32 | int64 | uint64](setter *dl.Func, object, attr uintptr, v T) error {
	return call(setter, object, attr, uintptr(unsafe.Pointer(&v)), unsafe.Sizeof(v))
}

// Version returns cuBLASLt's version, as 10000·major + 100·minor + patch.
func Version() int { return int(ltGetVersion.Call()) }

// A Handle is a cublasLtHandle_t.
type Handle uintptr

// NewHandle returns a handle for the current context's card.
func NewHandle() (Handle, error) {
	var h Handle
	err := call(ltCreate, uintptr(unsafe.Pointer(&h)))
	return h, err
}

// Destroy frees the handle.
func (h Handle) Destroy() error { return call(ltDestroy, uintptr(h)) }

// A Matrix says how an operand is stored: by columns, or by rows if Transposed.
type Matrix struct {
	Transposed  bool
	Leading     int // elements from one stored column (or row) to the next
	BatchStride int // elements from one matrix of the batch to the next
	Alignment   int // bytes that divide the address of each; a power of two up to 256
}

// A Problem is C = A·B (+ bias) (+ addend), with A of M×K and B of K×N. C cannot be transposed.
type Problem struct {
	Type, OutType  DataType // of A and B, and of C
	M, N, K, Batch int
	A, B, C        Matrix
	Bias           bool // add a vector of M elements to each column
	Add            bool // add a matrix laid out like C, which may be C
	TF32           bool
}

// heuristic is a cublasLtMatmulHeuristicResult_t.
type heuristic struct {
	_         structs.HostLayout
	algo      [8]uint64
	workspace uint64
	state     int32
	_         float32
	_         [4]int32
}

// A Plan is a problem and the algorithms for it, best guess first. It serves
// one goroutine at a time.
type Plan struct {
	handle      Handle
	desc        uintptr
	layouts     [3]uintptr
	algos       []heuristic
	alpha, beta uint64 // here, and not on the stack, so that Run does not allocate
	bias        uintptr
}

// NewPlan finds up to count algorithms that need at most workspace bytes. A bias
// must be aligned to 256 bytes.
func (h Handle) NewPlan(p Problem, count, workspace int) (*Plan, error) {
	if p.Batch > math.MaxInt32 {
		return nil, fmt.Errorf("cuBLASLt cannot multiply a batch of %d matrices", p.Batch)
	}
	plan := &Plan{handle: h, alpha: uint64(math.Float32bits(1))}
	if p.Type == Float64 {
		plan.alpha = math.Float64bits(1)
	}
	if p.Add {
		plan.beta = plan.alpha
	}
	err := plan.describe(p)
	if err == nil && p.Bias {
		err = plan.setBias(256) // the heuristic looks only at its alignment
	}
	if err == nil {
		err = plan.findAlgorithms(p, count, workspace)
	}
	if err != nil {
		plan.Destroy()
		return nil, err
	}
	return plan, nil
}

func (plan *Plan) describe(p Problem) error {
	compute, scale := uintptr(compute32F), Float32
	if p.Type == Float64 {
		compute, scale = compute64F, Float64
	} else if p.Type == Float32 && p.TF32 {
		compute = computeTF32
	}
	if err := call(ltDescCreate, uintptr(unsafe.Pointer(&plan.desc)), compute, uintptr(scale)); err != nil {
		return err
	}
	var errs []error
	if p.A.Transposed {
		errs = append(errs, set(ltDescSet, plan.desc, descTransA, int32(opTranspose)))
	}
	if p.B.Transposed {
		errs = append(errs, set(ltDescSet, plan.desc, descTransB, int32(opTranspose)))
	}
	if p.Bias {
		errs = append(errs, set(ltDescSet, plan.desc, descEpilogue, uint32(epilogueBias)))
	}
	shapes := [3][2]int{{p.M, p.K}, {p.K, p.N}, {p.M, p.N}}
	types := [3]DataType{p.Type, p.Type, p.OutType}
	for i, m := range [3]Matrix{p.A, p.B, p.C} {
		rows, cols := shapes[i][0], shapes[i][1]
		if m.Transposed {
			rows, cols = cols, rows
		}
		layout := &plan.layouts[i]
		if err := call(ltLayoutCreate, uintptr(unsafe.Pointer(layout)), uintptr(types[i]), uintptr(rows), uintptr(cols), uintptr(m.Leading)); err != nil {
			return err
		}
		if p.Batch > 1 {
			errs = append(errs,
				set(ltLayoutSet, *layout, layoutBatchCount, int32(p.Batch)),
				set(ltLayoutSet, *layout, layoutBatchStride, int64(m.BatchStride)))
		}
	}
	return errors.Join(errs...)
}

func (plan *Plan) findAlgorithms(p Problem, count, workspace int) error {
	var pref uintptr
	if err := call(ltPrefCreate, uintptr(unsafe.Pointer(&pref))); err != nil {
		return err
	}
	defer ltPrefDestroy.Call(pref)
	if err := errors.Join(
		set(ltPrefSet, pref, prefWorkspace, uint64(workspace)),
		// Partial sums are never rounded to half precision, nor added in an arbitrary order.
		set(ltPrefSet, pref, prefReductionMask, uint32(reduceInComputeType)),
		set(ltPrefSet, pref, prefAlignmentA, uint32(p.A.Alignment)),
		set(ltPrefSet, pref, prefAlignmentB, uint32(p.B.Alignment)),
		set(ltPrefSet, pref, prefAlignmentC, uint32(p.C.Alignment)),
		set(ltPrefSet, pref, prefAlignmentD, uint32(p.C.Alignment)),
	); err != nil {
		return err
	}
	found := make([]heuristic, count)
	var n int32
	l := plan.layouts
	if err := call(ltGetHeuristic, uintptr(plan.handle), plan.desc, l[0], l[1], l[2], l[2], pref,
		uintptr(count), uintptr(unsafe.Pointer(&found[0])), uintptr(unsafe.Pointer(&n))); err != nil {
		return err
	}
	for _, h := range found[:n] {
		if h.state == 0 {
			plan.algos = append(plan.algos, h)
		}
	}
	if len(plan.algos) == 0 {
		return fmt.Errorf("cuBLASLt has no algorithm for %+v", p)
	}
	return nil
}

// Algorithms returns how many algorithms the plan has.
func (plan *Plan) Algorithms() int { return len(plan.algos) }

// Workspace returns the bytes of scratch memory that an algorithm needs.
func (plan *Plan) Workspace(algo int) int { return int(plan.algos[algo].workspace) }

// Operands are the device addresses of a product. The workspace is aligned to 256 bytes.
type Operands struct{ A, B, C, Bias, Addend, Workspace uintptr }

func (plan *Plan) setBias(bias uintptr) error {
	if bias == plan.bias {
		return nil
	}
	plan.bias = bias
	return check(ltDescSet, ltDescSet.CallRaw(plan.desc, descBiasPointer, uintptr(unsafe.Pointer(&plan.bias)), unsafe.Sizeof(plan.bias)))
}

// Run enqueues the product with the given algorithm.
func (plan *Plan) Run(s driver.Stream, algo int, o Operands) error {
	defer runtime.KeepAlive(plan)
	if err := plan.setBias(o.Bias); err != nil {
		return err
	}
	h, l := &plan.algos[algo], plan.layouts
	return check(ltMatmul, ltMatmul.CallRaw(uintptr(plan.handle), plan.desc,
		uintptr(unsafe.Pointer(&plan.alpha)), o.A, l[0], o.B, l[1],
		uintptr(unsafe.Pointer(&plan.beta)), cmp.Or(o.Addend, o.C), l[2], o.C, l[2],
		uintptr(unsafe.Pointer(&h.algo)), o.Workspace, uintptr(h.workspace), uintptr(s)))
}

// Destroy frees the plan. Products already enqueued are not affected.
func (plan *Plan) Destroy() {
	for _, layout := range plan.layouts {
		if layout != 0 {
			ltLayoutDestroy.Call(layout)
		}
	}
	if plan.desc != 0 {
		ltDescDestroy.Call(plan.desc)
	}
	*plan = Plan{}
}
