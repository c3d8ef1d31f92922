package proto

import (
	"encoding/binary"
	"slices"
	"strconv"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// A Type is a TensorProto.DataType.
type Type int

type typeInfo struct {
	name   string
	dtype  tensor.DType // that holds it, if any does
	size   int
	signed bool
}

var types = map[Type]typeInfo{
	1: {"float32", tensor.Float32, 4, true}, 11: {"float64", tensor.Float64, 8, true},
	10: {"float16", tensor.Float16, 2, true}, 16: {"bfloat16", tensor.BFloat16, 2, true},
	9: {"bool", tensor.Bool, 1, false}, 2: {"uint8", tensor.Uint8, 1, false}, 7: {"int64", tensor.Int64, 8, true},
	3: {"int8", tensor.Int64, 1, true}, 5: {"int16", tensor.Int64, 2, true}, 6: {"int32", tensor.Int64, 4, true},
	4: {"uint16", tensor.Int64, 2, false}, 12: {"uint32", tensor.Int64, 4, false},
	8: {name: "string"}, 13: {name: "uint64"}, 14: {name: "complex64"}, 15: {name: "complex128"},
	17: {name: "float8e4m3fn"}, 18: {name: "float8e4m3fnuz"}, 19: {name: "float8e5m2"}, 20: {name: "float8e5m2fnuz"},
	21: {name: "uint4"}, 22: {name: "int4"}, 23: {name: "float4e2m1"},
}

func (t Type) String() string {
	if info, ok := types[t]; ok {
		return info.name
	}
	return "number " + strconv.Itoa(int(t))
}

// DType returns the type that holds t's values, or 0. Integers that Spool lacks are held as int64.
func (t Type) DType() tensor.DType { return types[t].dtype }

// Narrow reports whether t is held in a wider type, and then its least value and how many it has.
func (t Type) Narrow() (least, count float64, ok bool) {
	info := types[t]
	if info.size >= info.dtype.Size() {
		return 0, 0, false
	}
	if count = float64(uint64(1) << (8 * info.size)); info.signed {
		least = -count / 2
	}
	return least, count, true
}

// A Tensor is a TensorProto whose elements have not been read.
type Tensor struct {
	Name    string
	Type    Type
	Shape   []int
	message []byte
}

const (
	maxRank     = 8
	maxElements = 1 << 40
)

// DecodeTensor reads a TensorProto.
func DecodeTensor(data []byte) *Tensor {
	t := &Tensor{message: data}
	for f := range fields(data) {
		switch f.number {
		case 1:
			for size := range f.values(varint) {
				if t.Shape = append(t.Shape, toInt(size)); len(t.Shape) > maxRank {
					Unsupported("a tensor with more than %d axes", maxRank)
				}
			}
		case 2:
			t.Type = Type(f.value)
		case 8:
			t.Name = f.text()
		}
	}
	return t
}

// Load returns the tensor on the host. Without a folder it refuses external data.
func (t *Tensor) Load(folder *Folder) *tensor.Tensor {
	info, n := types[t.Type], int64(1)
	if info.dtype == 0 {
		Unsupported("the type %v of tensor %q", t.Type, t.Name)
	}
	for _, size := range t.Shape {
		if size < 0 || size > 0 && n > maxElements/int64(size) {
			damaged("tensor %q has the shape %v", t.Name, t.Shape)
		}
		n *= int64(max(size, 1))
	}
	if slices.Contains(t.Shape, 0) {
		n = 0
	}
	var data []byte
	if last(t.message, 14).value == 1 {
		data = folder.read(t, n*int64(info.size))
	} else {
		data = t.elements(info.size, n)
	}
	if int64(len(data)) != n*int64(info.size) {
		damaged("tensor %q, %v of shape %v, does not have %d elements", t.Name, t.Type, t.Shape, n)
	}
	if info.size < info.dtype.Size() {
		data = widen(data, info)
	}
	if info.dtype == tensor.Bool && slices.ContainsFunc(data, func(b byte) bool { return b > 1 }) {
		kernel.Failf("tensor %q has a bool that is neither 0 nor 1", t.Name)
	}
	return tensor.FromBytes(info.dtype, data, t.Shape...)
}

// lists has the wire type of each field that lists elements.
var lists = map[int]int{4: fixed32, 5: varint, 7: varint, 10: fixed64, 11: varint}

// elements returns the raw data, or else the listed elements in the same form, up to one more than n.
func (t *Tensor) elements(size int, n int64) (data []byte) {
	for f := range fields(t.message) {
		if f.number == 9 && len(f.bytes()) > 0 {
			return f.data
		}
		if wire, ok := lists[f.number]; ok {
			for v := range f.values(wire) {
				if data = binary.LittleEndian.AppendUint64(data, v)[:len(data)+size]; int64(len(data)/size) > n {
					return data
				}
			}
		}
	}
	return data
}

func widen(data []byte, info typeInfo) []byte {
	wide, spare := make([]byte, 0, len(data)/info.size*8), 64-8*info.size
	for element := range slices.Chunk(data, info.size) {
		var word [8]byte
		copy(word[:], element)
		v := binary.LittleEndian.Uint64(word[:])
		if info.signed {
			v = uint64(int64(v<<spare) >> spare)
		}
		wide = binary.LittleEndian.AppendUint64(wide, v)
	}
	return wide
}
