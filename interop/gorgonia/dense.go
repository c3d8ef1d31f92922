// Package gorgonia joins Spool to gorgonia.org/tensor and gorgonia.org/gorgonia:
// tensors go both ways, and any Spool module can be a node of a Gorgonia graph.
//
// Only programs that import this package link Gorgonia.
package gorgonia

import (
	"fmt"
	"reflect"
	"slices"
	"unsafe"

	// Gorgonia's own choice of version panics on today's Go; the import holds a later one in go.mod.
	_ "go4.org/unsafe/assume-no-moving-gc"
	T "gorgonia.org/tensor"

	"github.com/spoolml/spool/data"
	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

func invalidf(format string, args ...any) error {
	return fmt.Errorf("spool: %s: %w", fmt.Sprintf(format, args...), tensor.ErrInvalid)
}

// FromDense returns a tensor on the host that shares d's memory, whether d is
// whole, sliced, transposed or column-major. Integers of a type that Spool lacks
// are copied to int64. A masked d is an error.
//
// As with tensor.Wrap, do not write to d while a tape uses the tensor.
func FromDense(d *T.Dense) (_ *tensor.Tensor, err error) {
	defer kernel.Catch(&err)
	switch {
	case d == nil:
		return nil, invalidf("the Dense is nil")
	case d.IsMasked():
		return nil, invalidf("the Dense has a mask, which would be lost: use its Filled method")
	case !d.IsNativelyAccessible():
		return nil, invalidf("the Dense is not in the host's memory")
	}
	memory, err := backing(d)
	if err != nil {
		return nil, err
	}
	shape, strides := []int(d.Shape()), d.Strides()
	if layout.Len(shape) == 0 {
		return tensor.Zeros(memory.DType(), shape...), nil
	}
	if len(strides) != len(shape) {
		// Gorgonia keeps one stride for a vector of any rank, and none for one element.
		if layout.Len(shape) != slices.Max(append([]int{1}, shape...)) {
			return nil, invalidf("the Dense has shape %v but strides %v", shape, strides)
		}
		strides = slices.Repeat([]int{slices.Max(append([]int{1}, strides...))}, len(shape))
	}
	return memory.Strided(0, shape, strides), nil
}

// backing returns the memory from d's first element on, as a vector. Data will
// not do: for one element it returns a bare number.
func backing(d *T.Dense) (*tensor.Tensor, error) {
	switch d.Dtype() {
	case T.Float32:
		return tensor.Wrap(elements[float32](d.Raw)), nil
	case T.Float64:
		return tensor.Wrap(elements[float64](d.Raw)), nil
	case T.Int:
		return tensor.Wrap(elements[int](d.Raw)), nil
	case T.Int64:
		return tensor.Wrap(elements[int64](d.Raw)), nil
	case T.Uint8:
		return tensor.Wrap(d.Raw), nil
	case T.Bool:
		return tensor.Wrap(elements[bool](d.Raw)), nil
	case T.Int8:
		return widened[int8](d.Raw), nil
	case T.Int16:
		return widened[int16](d.Raw), nil
	case T.Int32:
		return widened[int32](d.Raw), nil
	case T.Uint16:
		return widened[uint16](d.Raw), nil
	case T.Uint32:
		return widened[uint32](d.Raw), nil
	}
	return nil, invalidf("a Dense of %v has no counterpart", d.Dtype())
}

func elements[E any](raw []byte) []E {
	return unsafe.Slice((*E)(unsafe.Pointer(unsafe.SliceData(raw))), len(raw)/int(reflect.TypeFor[E]().Size()))
}

func widened[E int8 | int16 | int32 | uint16 | uint32](raw []byte) *tensor.Tensor {
	var wide []int64
	for _, v := range elements[E](raw) {
		wide = append(wide, int64(v))
	}
	return tensor.Wrap(wide)
}

// ToDense returns x as a row-major Dense, with half precision widened to float32.
// It shares x's memory if x is contiguous and on tensor.Host(), and FromDense's
// warning about writes then holds. Otherwise it is a copy, which outlives x.
// Gorgonia has no empty tensors.
func ToDense(x *tensor.Tensor) (_ *T.Dense, err error) {
	defer kernel.Catch(&err)
	if x == nil {
		return nil, invalidf("the tensor is nil")
	}
	exec.Alive(x)
	if x.Len() == 0 {
		return nil, invalidf("a Dense cannot have the empty shape %v", x.Shape())
	}
	switch x.DType() {
	case tensor.Bool:
		return dense[bool](x), nil
	case tensor.Uint8:
		return dense[uint8](x), nil
	case tensor.Int64:
		return dense[int64](x), nil
	case tensor.Float64:
		return dense[float64](x), nil
	}
	return dense[float32](x), nil
}

func dense[E tensor.Element](x *tensor.Tensor) *T.Dense {
	var values []E
	if h := kernel.Handle(x); x.Device() == tensor.Host() && x.IsContiguous() && x.DType().Size() != 2 {
		h.Buffer.Expose()
		values = elements[E](h.Buffer.Bytes())[h.Offset:][:x.Len():x.Len()]
	} else {
		values = tensor.ToSlice[E](x)
	}
	return T.New(T.WithShape(x.Shape()...), T.WithBacking(values))
}

// NewDataset returns a data.Dataset with a sample at each index of the first axis
// of x and of y, which may be nil. It shares their memory as [FromDense] does.
func NewDataset(x, y *T.Dense) (set data.Tensors, err error) {
	if set.X, err = FromDense(x); err == nil && y != nil {
		set.Y, err = FromDense(y)
	}
	switch {
	case err != nil:
		return data.Tensors{}, err
	case set.X.Rank() == 0:
		return data.Tensors{}, invalidf("the inputs are a scalar, with no axis of samples")
	case y != nil && (set.Y.Rank() == 0 || set.Y.Dim(0) != set.X.Dim(0)):
		return data.Tensors{}, invalidf("inputs of shape %v and targets of shape %v differ in their number of samples", set.X.Shape(), set.Y.Shape())
	}
	return set, nil
}
