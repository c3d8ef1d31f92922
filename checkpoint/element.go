package checkpoint

import (
	"encoding/binary"
	"errors"
	"io"
	"math"
	"slices"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// An element is a type that files store, with its name in each format.
type element struct {
	safetensors, storage, torch, npy string

	size  int
	dtype tensor.DType // what it becomes, or 0 if Spool has nothing for it
	// widen turns the bits of one into those of dtype, if they differ.
	widen func(bits uint64) uint64
}

// Each of Spool's types comes before those that widen to it.
var elements = []*element{
	{"BOOL", "BoolStorage", "bool", "b1", 1, tensor.Bool, func(b uint64) uint64 { return min(b, 1) }},
	{"U8", "ByteStorage", "uint8", "u1", 1, tensor.Uint8, nil},
	{"F16", "HalfStorage", "float16", "f2", 2, tensor.Float16, nil},
	{"BF16", "BFloat16Storage", "bfloat16", "", 2, tensor.BFloat16, nil},
	{"F32", "FloatStorage", "float32", "f4", 4, tensor.Float32, nil},
	{"F64", "DoubleStorage", "float64", "f8", 8, tensor.Float64, nil},
	{"I64", "LongStorage", "int64", "i8", 8, tensor.Int64, nil},
	{"I32", "IntStorage", "int32", "i4", 4, tensor.Int64, signed[int32]},
	{"I16", "ShortStorage", "int16", "i2", 2, tensor.Int64, signed[int16]},
	{"I8", "CharStorage", "int8", "i1", 1, tensor.Int64, signed[int8]},
	{"U64", "", "uint64", "u8", 8, tensor.Int64, nil},
	{"U32", "", "uint32", "u4", 4, tensor.Int64, unsigned},
	{"U16", "", "uint16", "u2", 2, tensor.Int64, unsigned},

	{"F8_E4M3", "", "float8_e4m3fn", "", 1, tensor.BFloat16, float8(3, 7, 0x7f, 0xff)},
	{"F8_E4M3FNUZ", "", "float8_e4m3fnuz", "", 1, tensor.BFloat16, float8(3, 8, 0x80)},
	{"F8_E5M2FNUZ", "", "float8_e5m2fnuz", "", 1, tensor.BFloat16, float8(2, 16, 0x80)},
	{"F8_E5M2", "", "float8_e5m2", "", 1, tensor.Float16, func(b uint64) uint64 { return b << 8 }},
	{"F8_E8M0", "", "float8_e8m0fnu", "", 1, tensor.BFloat16, powerOfTwo},

	// These are known so that an old PyTorch file can be read past them.
	untyped,
	{storage: "ComplexFloatStorage", size: 8}, {storage: "ComplexDoubleStorage", size: 16},
	{storage: "QInt8Storage", size: 1}, {storage: "QUInt8Storage", size: 1}, {storage: "QInt32Storage", size: 4},
	{storage: "QUInt4x2Storage", size: 1}, {storage: "QUInt2x4Storage", size: 1},
}

// untyped is the storage of PyTorch's newer types, which each tensor names for itself.
var untyped = &element{storage: "UntypedStorage", size: 1}

func signed[T int8 | int16 | int32](bits uint64) uint64 { return uint64(T(bits)) }
func unsigned(bits uint64) uint64                       { return bits }

const bfloat16NaN = 0x7fc0

// float8 widens a format that has no infinity to bfloat16, which holds it exactly.
func float8(fractionBits, bias int, nans ...int) func(uint64) uint64 {
	var table [256]uint16
	for b := range table {
		exponent, fraction := b&0x7f>>fractionBits, b&(1<<fractionBits-1)
		if exponent > 0 {
			fraction += 1 << fractionBits
		}
		size := float32(math.Ldexp(float64(fraction), max(exponent, 1)-bias-fractionBits))
		table[b] = uint16(b&0x80<<8) | uint16(math.Float32bits(size)>>16)
	}
	for _, b := range nans {
		table[b] = bfloat16NaN
	}
	return func(b uint64) uint64 { return uint64(table[b]) }
}

func powerOfTwo(exponent uint64) uint64 {
	switch exponent {
	case 0:
		return 1 << 6 // a subnormal bfloat16
	case 0xff:
		return bfloat16NaN
	}
	return exponent << 7
}

// findElement returns the element that a format calls name, or nil.
func findElement(name string, in func(*element) string) *element {
	if i := slices.IndexFunc(elements, func(e *element) bool { return in(e) == name }); i >= 0 && name != "" {
		return elements[i]
	}
	return nil
}

// read fills a new tensor from r. The caller has checked that the shape is
// valid, and that the file and the memory are large enough for it.
func (e *element) read(r io.Reader, bigEndian bool, shape ...int) (*tensor.Tensor, error) {
	x := tensor.Zeros(e.dtype, shape...)
	if x.Len() == 0 {
		return x, nil
	}
	data := kernel.Handle(x).Buffer.Bytes()
	raw := data[:x.Len()*e.size]
	if _, err := io.ReadFull(r, raw); err != nil {
		return nil, truncated(err)
	}
	if bigEndian {
		for v := range slices.Chunk(raw, e.size) {
			slices.Reverse(v)
		}
	}
	if e.npy == "u8" && slices.Min(kernel.Data[int64](x)[:x.Len()]) < 0 {
		return nil, unsupportedf("it holds a uint64 that is too large for int64")
	}
	for i, wide := x.Len()-1, e.dtype.Size(); i >= 0 && e.widen != nil; i-- {
		var bits [8]byte
		copy(bits[:], raw[i*e.size:][:e.size])
		binary.LittleEndian.PutUint64(bits[:], e.widen(binary.LittleEndian.Uint64(bits[:])))
		copy(data[i*wide:][:wide], bits[:])
	}
	return x, nil
}

// truncated explains an early end of input, and passes on other errors.
func truncated(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return badf("the file is truncated")
	}
	return err
}
