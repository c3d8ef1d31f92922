package tensor

import (
	"slices"
	"unsafe"

	"github.com/spoolml/spool/internal/half"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/internal/store"
)

func onHeap(dtype DType, data []byte, shape []int) *Tensor {
	region := store.Region{Host: unsafe.Pointer(unsafe.SliceData(data)), Size: len(data)}
	x := &Tensor{store.Handle{Buffer: store.Foreign(heap, region, nil), DType: uint8(dtype), Rank: uint8(len(shape))}}
	copy(x.h.Dims[:], shape)
	layout.RowMajor.Strides(x.h.Strides(), shape)
	return x
}

// as reinterprets a slice's memory.
func as[To, From any](s []From) []To {
	size := len(s) * int(unsafe.Sizeof(*new(From)))
	return unsafe.Slice((*To)(unsafe.Pointer(unsafe.SliceData(s))), size/int(unsafe.Sizeof(*new(To))))
}

// aligned returns n zero bytes that are aligned for every element type.
func aligned(n int) []byte {
	if err := store.Afford(n); err != nil {
		panic(&Error{Err: err})
	}
	return as[byte](make([]uint64, (n+7)/8))[:n]
}

// Zeros returns a tensor of zeros on the host. With no shape it is a scalar.
func Zeros(dtype DType, shape ...int) *Tensor {
	if !dtype.valid() {
		panic(invalid("Zeros", "%v is no element type", dtype))
	}
	if err := layout.Check(shape); err != nil {
		panic(invalid("Zeros", "%v", err))
	}
	return onHeap(dtype, aligned(layout.Len(shape)*dtype.Size()), shape)
}

// Full returns a tensor on the host whose every element is value.
func Full(dtype DType, value float64, shape ...int) *Tensor {
	x := Zeros(dtype, shape...)
	data := x.h.Buffer.Bytes()
	for done := copy(data, convert(dtype, Float64, as[byte]([]float64{value}))); done < len(data); done *= 2 {
		copy(data[done:], data[:done])
	}
	return x
}

// Scalar returns a tensor of rank 0 on the host.
func Scalar[T Element](value T) *Tensor { return fromSlice("Scalar", []T{value}, nil).Reshape() }

// FromSlice copies data, in row-major order, into a tensor on the host. One
// size may be -1, for whatever is left; with no shape the tensor is a vector.
func FromSlice[T Element](data []T, shape ...int) *Tensor {
	return fromSlice("FromSlice", slices.Clone(data), shape)
}

// Wrap is FromSlice without the copy. You may write to data whenever no tape is
// using the tensor. Since Spool cannot see that, a CPU never keeps a packed form
// of it, so weights are faster from FromSlice.
func Wrap[T Element](data []T, shape ...int) *Tensor {
	x := fromSlice("Wrap", data, shape)
	x.h.Buffer.Expose()
	return x
}

func fromSlice[T Element](op string, data []T, shape []int) *Tensor {
	if len(shape) == 0 {
		shape = []int{len(data)}
	}
	shape, err := layout.Infer(shape, len(data))
	if err != nil {
		panic(invalid(op, "%v", err))
	}
	if ints, ok := any(data).([]int); ok && unsafe.Sizeof(0) != 8 {
		return onHeap(Int64, as[byte](cast[int64](ints)), shape)
	}
	return onHeap(dtypeOf[T](), as[byte](data), shape)
}

// FromBytes copies little-endian elements, in row-major order, into a tensor on
// the host. With no shape it is a scalar.
func FromBytes(dtype DType, data []byte, shape ...int) *Tensor {
	if layout.Check(shape) == nil && len(data) != layout.Len(shape)*dtype.Size() {
		panic(invalid("FromBytes", "%d bytes do not make %v of shape %v", len(data), dtype, slices.Clone(shape)))
	}
	x := Zeros(dtype, shape...)
	if dtype == Bool {
		data = convert(Bool, Uint8, data) // only 0 and 1 are Go bools
	}
	copy(x.h.Buffer.Bytes(), data)
	return x
}

// ToBytes returns a copy of x's elements, little-endian, in row-major order.
// It waits for x's device.
func ToBytes(x *Tensor) []byte { return x.read("ToBytes") }

// ToSlice returns a copy of x's elements in row-major order, converted to T.
// It waits for x's device.
func ToSlice[T Element](x *Tensor) []T {
	data := x.read("ToSlice")
	data = convert(dtypeOf[T](), x.DType(), data)
	if _, ok := any(*new(T)).(int); ok && unsafe.Sizeof(0) != 8 {
		return any(cast[int](as[int64](data))).([]T)
	}
	return as[T](data)
}

// Item returns the only element of x, converted to T. It waits for x's device.
func Item[T Element](x *Tensor) T {
	x.mustLive("Item")
	if x.Len() != 1 {
		panic(x.invalid("Item", "the tensor has %d elements, not 1", x.Len()))
	}
	return ToSlice[T](x)[0]
}

func (x *Tensor) read(op string) []byte {
	x.mustLive(op)
	size, buf := x.DType().Size(), x.h.Buffer
	if f := buf.OnRead.Load(); f != nil {
		(*f)()
	}
	if store.Looking != nil {
		store.Looking(&x.h)
	}
	check := func(err error) {
		if err != nil {
			panic(&Error{Op: op, Shapes: [][]int{x.Shape()}, Err: err})
		}
	}
	if err := buf.Settle(nil, store.Read); err != nil {
		if failed, ok := err.(*Error); ok { //nolint:errorlint // a kernel's own failure, which names its operation
			panic(failed)
		}
		check(err)
	}
	check(buf.Home.Enter())
	defer buf.Home.Leave()
	region := buf.Slice(x.h.Offset*size, layout.Span(x.h.Shape(), x.h.Strides())*size)
	var span []byte
	if buf.Home.OnHost() {
		span = region.Bytes()
	} else {
		span = aligned(region.Size)
		check(buf.Home.Read(span, region))
		if x.IsContiguous() {
			return span
		}
	}
	out := aligned(x.Len() * size)
	switch {
	case x.IsContiguous():
		copy(out, span)
	case size == 1:
		gather[uint8](out, span, x)
	case size == 2:
		gather[uint16](out, span, x)
	case size == 4:
		gather[uint32](out, span, x)
	default:
		gather[uint64](out, span, x)
	}
	x.mustLive(op) // also keeps the buffer from being collected under the copy
	return out
}

func gather[T any](out, span []byte, x *Tensor) {
	dst, src := as[T](out)[:0], as[T](span)
	for offset := range layout.Offsets(x.h.Shape(), x.h.Strides()) {
		dst = append(dst, src[offset])
	}
}

// convert returns data as elements of another type, or data itself.
func convert(to, from DType, data []byte) []byte {
	switch from {
	case to:
		return data
	case Bool, Uint8:
		return encode(to, data)
	case Int64:
		return encode(to, as[int64](data))
	case Float16:
		return encode(to, each(as[half.Float16](data), half.Float16.Float32))
	case BFloat16:
		return encode(to, each(as[half.BFloat16](data), half.BFloat16.Float32))
	case Float32:
		return encode(to, as[float32](data))
	}
	return encode(to, as[float64](data))
}

type number interface {
	uint8 | int | int64 | float32 | float64
}

func encode[T number](to DType, src []T) []byte {
	switch to {
	case Bool:
		return as[byte](each(src, func(v T) bool { return v != 0 }))
	case Uint8:
		return cast[uint8](src)
	case Int64:
		return as[byte](cast[int64](src))
	case Float16:
		return as[byte](each(cast[float32](src), half.ToFloat16))
	case BFloat16:
		return as[byte](each(cast[float32](src), half.ToBFloat16))
	case Float32:
		return as[byte](cast[float32](src))
	}
	return as[byte](cast[float64](src))
}

func cast[To, From number](src []From) []To { return each(src, func(v From) To { return To(v) }) }

func each[From, To any](src []From, f func(From) To) []To {
	dst := make([]To, len(src))
	for i, v := range src {
		dst[i] = f(v)
	}
	return dst
}
