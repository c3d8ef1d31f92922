package jpeg

import (
	"bytes"
	"encoding/binary"
	"image"
	stdjpeg "image/jpeg"
	"math/bits"
	"sync"
)

// quickBits is the length of the codes that one look into a table decodes.
const quickBits = 10

// A symbol is a decoded code. Its lowest byte is the length of the code and of the
// value after it, the next is the run of zeros before that value, and the rest is a
// mask as wide as the value. It is 0 for bits that are no code.
type symbol uint32

func (s symbol) total() uint    { return uint(s & 63) }
func (s symbol) run() int       { return int(uint8(s >> 8)) }
func (s symbol) hasValue() bool { return s>>16 != 0 }

// value returns the number that follows s at the top of next.
func (s symbol) value(next uint64) int16 {
	mask := int32(s >> 16)
	v := int32(bits.RotateLeft64(next, int(s))) & mask
	return int16(v - mask&((2*v-mask)>>31)) // the lower half stands for negative numbers
}

type huffman struct {
	quick [1 << quickBits]symbol
	// For each length: the end of its codes, padded to 16 bits, and what to add to
	// one for its place in symbols.
	end, offset [17]int
	symbols     [256]symbol
}

// decode returns the symbol at the top of bits.
func (h *huffman) decode(bits uint64) symbol {
	if s := h.quick[bits>>(64-quickBits)]; s != 0 {
		return s
	}
	for n := quickBits + 1; n <= 16; n++ {
		if int(bits>>48) < h.end[n] {
			return h.symbols[uint8(int(bits>>(-n&63))+h.offset[n])]
		}
	}
	return 0
}

// defineCodes reads tables into room, and points codes at them.
func defineCodes(p []byte, codes *[2][4]*huffman, room *[2][4]huffman) error {
	for len(p) > 0 {
		if len(p) < 17 || p[0]>>4 > 1 || p[0]&15 > 3 {
			return damaged("a Huffman table is cut short, or out of range")
		}
		h, counts := &room[p[0]>>4][p[0]&15], p[:17]
		codes[p[0]>>4][p[0]&15], p = h, p[17:]
		clear(h.quick[:])
		code, index := 0, 0
		for n := 1; n <= 16; n++ {
			count := int(counts[n])
			if code *= 2; code+count > 1<<n || index+count > 256 || count > len(p) {
				return damaged("a Huffman table is cut short, or has too many codes")
			}
			h.offset[n] = index - code
			for _, b := range p[:count] {
				size := int(b & 15)
				h.symbols[index] = symbol(n + size | int(b>>4)<<8 | (1<<size-1)<<16)
				for at := code << quickBits >> n; n <= quickBits && at < (code+1)<<quickBits>>n; at++ {
					h.quick[at] = h.symbols[index]
				}
				code, index = code+1, index+1
			}
			h.end[n], p = code<<(16-n), p[count:]
		}
	}
	return nil
}

// standardCodes returns the tables that the format suggests, and that the frames of
// a video leave out. Go's encoder writes them.
var standardCodes = sync.OnceValue(func() (codes [2][4]*huffman) {
	var file bytes.Buffer
	_ = stdjpeg.Encode(&file, image.NewRGBA(image.Rect(0, 0, 1, 1)), nil)
	_, segment, _ := bytes.Cut(file.Bytes(), []byte{0xff, huffmanTables})
	_ = defineCodes(segment[2:binary.BigEndian.Uint16(segment)], &codes, new([2][4]huffman))
	return codes
})

// A reader gives the bits of a stretch of coded data, and then zeros for as long as
// one block can take.
type reader struct {
	data  []byte
	at    int    // the first byte that is not wholly in bits
	bits  uint64 // the next ones, from the top
	count uint
	end   int  // of the stretch, in data
	bad   bool // some bits were no code
}

const padding = 64*4 + 32

// stretch takes the data up to the next marker, without the 0 after each 0xff.
func (d *decoder) stretch() reader {
	data := d.unstuffed[:0]
	for {
		i := bytes.IndexByte(d.rest, 0xff)
		if i < 0 {
			i = len(d.rest)
		}
		data, d.rest = append(data, d.rest[:i]...), d.rest[i:]
		for len(d.rest) > 1 && d.rest[1] == 0xff {
			d.rest = d.rest[1:]
		}
		if len(d.rest) < 2 || d.rest[1] != 0 {
			break
		}
		data, d.rest = append(data, 0xff), d.rest[2:]
	}
	d.unstuffed = append(data, make([]byte, padding)...)
	return reader{data: d.unstuffed, end: len(data)}
}

// overran reports whether more bits were taken than the stretch has.
func (r *reader) overran() bool { return r.at-int(r.count/8) > r.end }

// fill makes at least 56 bits ready.
func (r *reader) fill() {
	r.bits |= binary.BigEndian.Uint64(r.data[r.at:]) >> (r.count & 63)
	r.at += int(63-r.count) >> 3
	r.count |= 56
}

func (r *reader) drop(n uint) { r.bits, r.count = r.bits<<(n&63), r.count-n }

// take returns the next n bits, which are ready.
func (r *reader) take(n uint) int {
	v := r.bits >> 1 >> (63 - n&63)
	r.drop(n)
	return int(v)
}

// next returns a symbol and its value, and leaves 24 bits ready.
func (r *reader) next(h *huffman) (symbol, int16) {
	r.fill()
	s := h.decode(r.bits)
	v := s.value(r.bits)
	r.drop(s.total())
	r.bad = r.bad || s == 0
	return s, v
}
