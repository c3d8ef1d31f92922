package proto

import (
	"encoding/binary"
	"errors"
	"fmt"
	"iter"

	"github.com/spoolml/spool/internal/kernel"
)

// The wire types of protocol buffers.
const (
	varint    = 0
	fixed64   = 1
	delimited = 2
	fixed32   = 5
)

// A field is one of a message's, with a value or with data.
type field struct {
	number, wire int
	value        uint64
	data         []byte
}

func damaged(format string, args ...any) {
	kernel.Failf("the file is damaged, or is no ONNX model: "+format, args...)
}

// Unsupported fails with an error that matches errors.ErrUnsupported.
func Unsupported(format string, args ...any) {
	kernel.Fail(fmt.Errorf("%w: %s", errors.ErrUnsupported, fmt.Sprintf(format, args...)))
}

// number takes a number off the front of data.
func number(data []byte, wire int) (v uint64, rest []byte) {
	n := 0
	switch {
	case wire == varint:
		v, n = binary.Uvarint(data)
	case wire == fixed32 && len(data) >= 4:
		v, n = uint64(binary.LittleEndian.Uint32(data)), 4
	case wire == fixed64 && len(data) >= 8:
		v, n = binary.LittleEndian.Uint64(data), 8
	}
	if n <= 0 {
		damaged("a field is cut short or of no known kind")
	}
	return v, data[n:]
}

func fields(message []byte) iter.Seq[field] {
	return func(yield func(field) bool) {
		for data := message; len(data) > 0; {
			var tag uint64
			if tag, data = number(data, varint); tag>>3 == 0 || tag>>32 != 0 {
				damaged("a field has the number %d", tag>>3)
			}
			f := field{number: int(tag >> 3), wire: int(tag & 7)}
			if f.wire == delimited {
				var size uint64
				if size, data = number(data, varint); size > uint64(len(data)) {
					damaged("a field of %d bytes is cut short after %d", size, len(data))
				}
				f.data, data = data[:size], data[size:]
			} else {
				f.value, data = number(data, f.wire)
			}
			if !yield(f) {
				return
			}
		}
	}
}

// last returns a message's field of some number, or the zero field.
func last(message []byte, number int) (found field) {
	for f := range fields(message) {
		if f.number == number {
			found = f
		}
	}
	return found
}

func (f field) bytes() []byte {
	if f.wire != delimited {
		damaged("field %d holds a number where text or a message belongs", f.number)
	}
	return f.data
}

func (f field) text() string { return string(f.bytes()) }

// values yields the numbers of a repeated field, which may be packed.
func (f field) values(wire int) iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		if f.wire == wire {
			yield(f.value)
			return
		}
		for data := f.bytes(); len(data) > 0; {
			var v uint64
			if v, data = number(data, wire); !yield(v) {
				return
			}
		}
	}
}
