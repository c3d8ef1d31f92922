// Package dense multiplies matrices and convolves images, on raw slices.
//
// Everything reduces to one blocked product, whose left operand is addressed
// through tables of row and column offsets. The patches of an image are such a
// matrix, so a convolution reads them where they lie. Most 3×3 convolutions
// take Winograd's shorter route through the same tile kernels.
//
// With AMX or AVX-512 BF16, bfloat16 has a product of its own over the same tables; see [BFloatMatMul].
//
// Results overlap no argument, and need not be initialised. They have the same
// bits on every run with the same instruction set and number of threads.
package dense

import (
	"fmt"
	"unsafe"
)

// Float is an element type in which vectors compute.
type Float interface{ float32 | float64 }

// BFloat is the bits of a bfloat16.
type BFloat = uint16

// Element is the type of an operand.
type Element interface{ Float | BFloat }

// Memory lends scratch memory: bytes that are uninitialised and aligned to a
// cache line. It may panic. Memory for a task is borrowed by the goroutine that runs the task,
// one piece at a time, and is best what its core had before.
type Memory func(bytes int, forTask bool) (p unsafe.Pointer, free func())

// A Keeper holds the packed form of an operand from call to call. It returns
// what pack made for the comparable key, now or earlier, or nil if the operand
// is not worth keeping. A nil Keeper keeps nothing.
type Keeper func(key any, pack func() (packed any, bytes int)) any

// line is the number of float32 values in a cache line.
const line = 16

// An arena frees all of an operation's scratch memory together.
type arena struct {
	mem   Memory
	frees []func()
}

func (a *arena) free() {
	for _, free := range a.frees {
		free()
	}
}

func borrow[T any](a *arena, n int) []T {
	if n == 0 {
		return nil
	}
	p, free := a.mem(n*sizeOf[T](), false)
	a.frees = append(a.frees, free)
	return unsafe.Slice((*T)(p), n)
}

// borrowForTask returns n elements, which the task frees itself.
func borrowForTask[T any](a *arena, n int) (_ []T, free func()) {
	if n == 0 {
		return nil, func() {}
	}
	p, free := a.mem(n*sizeOf[T](), true)
	return unsafe.Slice((*T)(p), n), free
}

// A bank has one small piece of scratch memory for each worker.
type bank[T any] struct {
	data       []T
	size, step int
}

func newBank[T any](a *arena, workers, size int) bank[T] {
	step := roundUp(size, 2*line)
	return bank[T]{borrow[T](a, workers*step), size, step}
}

func (b bank[T]) of(worker int) []T { return b.data[worker*b.step:][:b.size:b.size] }

// aligned returns n elements of collected memory that start on a cache line.
func aligned[T Float](n int) []T {
	s := make([]T, n+line)
	skip := int(-uintptr(unsafe.Pointer(&s[0]))%64) / sizeOf[T]()
	return s[skip:][:n]
}

// need guards the assembly, which checks no bounds.
func need[T any](name string, s []T, n int) {
	if len(s) < n {
		panic(fmt.Sprintf("dense: %s has %d elements, but its shape needs %d", name, len(s), n))
	}
}

func sizeOf[T any]() int { return int(unsafe.Sizeof(*new(T))) }

func ceilDiv(n, d int) int { return (n + d - 1) / d }

func roundUp(n, d int) int { return ceilDiv(n, d) * d }
