package cpu

import (
	"math/bits"
	"unsafe"

	"github.com/spoolml/spool/internal/cpu/parallel"
	"github.com/spoolml/spool/internal/cpu/vec"
	"github.com/spoolml/spool/internal/half"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// number is a type in which kernels compute: float32 also stands for the half
// types, and int64 for uint8 and bool.
type number = vec.Number

// computing returns the one of three choices that suits a dtype.
func computing[F any](dtype tensor.DType, forFloat32, forFloat64, forInt64 F) F {
	switch {
	case dtype == tensor.Float64:
		return forFloat64
	case dtype.IsFloat():
		return forFloat32
	}
	return forInt64
}

// bySize returns the one of four choices that suits elements of 1, 2, 4 or 8 bytes.
func bySize[F any](size int, choices ...F) F { return choices[bits.TrailingZeros(uint(size))] }

// An array is a tensor's memory seen as numbers of type T, whatever its dtype.
// It is what lets each kernel be written once. Places count elements from the
// tensor's first.
type array[T number] struct {
	own   []T // the elements, if they are of type T
	bytes []byte
	dtype tensor.DType
}

// arrayOf returns x's array, which for nil is absent.
func arrayOf[T number](x *tensor.Tensor) array[T] {
	if x == nil {
		return array[T]{}
	}
	a := array[T]{bytes: kernel.Data[byte](x), dtype: x.DType()}
	if a.dtype == dtypeOf[T]() {
		a.own = as[T](a.bytes)
	}
	return a
}

func dtypeOf[T number]() tensor.DType {
	switch any(T(0)).(type) {
	case float32:
		return tensor.Float32
	case float64:
		return tensor.Float64
	}
	return tensor.Int64
}

// as reinterprets a slice's memory.
func as[To, From any](s []From) []To {
	size := len(s) * int(unsafe.Sizeof(*new(From)))
	return unsafe.Slice((*To)(unsafe.Pointer(unsafe.SliceData(s))), size/int(unsafe.Sizeof(*new(To))))
}

func (a *array[T]) absent() bool { return a.dtype == 0 }

// read returns n elements that are step apart: in place if it can, and
// otherwise in buf. An absent array gives nil.
func (a *array[T]) read(buf []T, at, step, n int) []T {
	if a.absent() || a.own != nil && step == 1 {
		return a.target(nil, at, step, n)
	}
	a.load(buf[:n], at, step)
	return buf[:n]
}

// target returns where to compute n elements that write will then put in place.
func (a *array[T]) target(buf []T, at, step, n int) []T {
	switch {
	case a.absent():
		return nil
	case a.own != nil && step == 1:
		return a.own[at : at+n]
	}
	return buf[:n]
}

// write stores src, unless it is in place already.
func (a *array[T]) write(src []T, at, step int) {
	if !a.absent() && (a.own == nil || &a.own[at] != &src[0]) {
		a.store(src, at, step)
	}
}

// load fills dst from elements that are step apart.
func (a *array[T]) load(dst []T, at, step int) {
	switch {
	case step == 0:
		a.load(dst[:1], at, 1)
		vec.For[T]().Map[kernel.Fill](dst, nil, nil, nil, dst[0], 0)
	case a.own != nil && step == 1:
		copy(dst, a.own[at:])
	case a.own != nil && step == 2:
		vec.For[T]().Evens(dst, a.own[at:][:2*len(dst)-1])
	case a.dtype == tensor.Float32:
		convert(dst, 1, as[float32](a.bytes)[at:], step, len(dst))
	case a.dtype == tensor.Float64:
		convert(dst, 1, as[float64](a.bytes)[at:], step, len(dst))
	case a.dtype == tensor.Int64:
		convert(dst, 1, as[int64](a.bytes)[at:], step, len(dst))
	case a.dtype == tensor.Float16 && step == 1:
		vec.For[T]().FromFloat16(dst, as[uint16](a.bytes)[at:at+len(dst)])
	case a.dtype == tensor.BFloat16 && step == 1:
		vec.For[T]().FromBFloat16(dst, as[uint16](a.bytes)[at:at+len(dst)])
	case a.dtype.IsFloat() && len(dst) >= longPacking:
		for lo := 0; lo < len(dst); lo += tile {
			n := min(tile, len(dst)-lo)
			a.loadPacking(dst[lo:][:n], patch{at + lo*step, 1, n, 0, step})
		}
	case a.dtype == tensor.Float16:
		src := as[half.Float16](a.bytes)[at:]
		for i := range dst {
			dst[i] = T(src[i*step].Float32())
		}
	case a.dtype == tensor.BFloat16:
		src := as[half.BFloat16](a.bytes)[at:]
		for i := range dst {
			dst[i] = T(src[i*step].Float32())
		}
	case step == 1:
		vec.For[T]().FromBytes(dst, a.bytes[at:at+len(dst)])
	default:
		convert(dst, 1, a.bytes[at:], step, len(dst))
	}
}

// store is the inverse of load.
func (a *array[T]) store(src []T, at, step int) {
	switch {
	case a.own != nil && step == 1:
		copy(a.own[at:], src)
	case a.dtype == tensor.Float32:
		convert(as[float32](a.bytes)[at:], step, src, 1, len(src))
	case a.dtype == tensor.Float64:
		convert(as[float64](a.bytes)[at:], step, src, 1, len(src))
	case a.dtype == tensor.Int64:
		convert(as[int64](a.bytes)[at:], step, src, 1, len(src))
	case a.dtype == tensor.Float16 && step == 1:
		vec.For[T]().ToFloat16(as[uint16](a.bytes)[at:at+len(src)], src)
	case a.dtype == tensor.BFloat16 && step == 1:
		vec.For[T]().ToBFloat16(as[uint16](a.bytes)[at:at+len(src)], src)
	case a.dtype.IsFloat() && len(src) >= longPacking:
		for lo := 0; lo < len(src); lo += tile {
			n := min(tile, len(src)-lo)
			a.storeUnpacking(src[lo:][:n], patch{at + lo*step, 1, n, 0, step})
		}
	case a.dtype == tensor.Float16:
		dst := as[half.Float16](a.bytes)[at:]
		for i, v := range src {
			dst[i*step] = half.ToFloat16(float32(v))
		}
	case a.dtype == tensor.BFloat16:
		dst := as[half.BFloat16](a.bytes)[at:]
		for i, v := range src {
			dst[i*step] = half.ToBFloat16(float32(v))
		}
	case a.dtype == tensor.Uint8:
		for i, v := range src {
			a.bytes[at+i*step] = uint8(int64(v)) // wraps alike on every processor
		}
	case step == 1:
		vec.For[T]().ToTruths(a.bytes[at:at+len(src)], src)
	default:
		dst := as[bool](a.bytes)[at:]
		for i, v := range src {
			dst[i*step] = v != 0
		}
	}
}

// loadAll is load for neighbouring elements, which may be enough for many cores.
func (a *array[T]) loadAll(dst []T, at int) {
	parallel.For(len(dst), 2*grain, func(lo, hi int) { a.load(dst[lo:hi], at+lo, 1) })
}

// storeAll is the inverse of loadAll.
func (a *array[T]) storeAll(src []T, at int) {
	parallel.For(len(src), 2*grain, func(lo, hi int) { a.store(src[lo:hi], at+lo, 1) })
}

// roundThrough sets dst, which may be src, to what src becomes if it is stored as a dtype.
// room is for those stored elements.
func roundThrough[To, From number](dst []To, src []From, dtype tensor.DType, room []byte) {
	if dtype == tensor.BFloat16 && dtypeOf[To]() == dtypeOf[From]() {
		vec.For[To]().RoundToBFloat16(dst, as[To](src))
		return
	}
	(&array[From]{bytes: room, dtype: dtype}).store(src, 0, 1)
	(&array[To]{bytes: room, dtype: dtype}).load(dst, 0, 1)
}

// An element is a number, or the bits of a smaller type.
type element interface{ number | uint8 | uint16 }

func convert[To, From element](dst []To, dstStep int, src []From, srcStep, n int) {
	const long = 16 // pays for a call
	if n == 0 || n >= long && dstStep == 1 && srcStep == 1 && convertFloats(dst[:n], src[:n]) {
		return
	}
	_, _ = dst[(n-1)*dstStep], src[(n-1)*srcStep] // checked once, which halves the loop's time
	to, from := unsafe.Pointer(&dst[0]), unsafe.Pointer(&src[0])
	dstStep, srcStep = dstStep*int(unsafe.Sizeof(dst[0])), srcStep*int(unsafe.Sizeof(src[0]))
	i, j := 0, 0
	for ; n >= 4; i, j, n = i+4*dstStep, j+4*srcStep, n-4 {
		to, from := unsafe.Add(to, i), unsafe.Add(from, j)
		*(*To)(to) = To(*(*From)(from))
		*(*To)(unsafe.Add(to, dstStep)) = To(*(*From)(unsafe.Add(from, srcStep)))
		*(*To)(unsafe.Add(to, 2*dstStep)) = To(*(*From)(unsafe.Add(from, 2*srcStep)))
		*(*To)(unsafe.Add(to, 3*dstStep)) = To(*(*From)(unsafe.Add(from, 3*srcStep)))
	}
	for ; n > 0; i, j, n = i+dstStep, j+srcStep, n-1 {
		*(*To)(unsafe.Add(to, i)) = To(*(*From)(unsafe.Add(from, j)))
	}
}

// convertFloats converts between float32 and float64, and reports whether those were the types.
func convertFloats[To, From any](dst []To, src []From) bool {
	switch any((func(To, From))(nil)).(type) {
	case func(float32, float64):
		vec.For[float32]().FromFloat64(as[float32](dst), as[float64](src))
	case func(float64, float32):
		vec.For[float32]().ToFloat64(as[float64](dst), as[float32](src))
	default:
		return false
	}
	return true
}

// rest returns s[at:], or nil for nil.
func rest[T any](s []T, at int) []T {
	if s == nil {
		return nil
	}
	return s[at:]
}
