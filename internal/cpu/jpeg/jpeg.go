// Package jpeg decodes JPEG files to the very pixels that libjpeg-turbo gives, and
// so Pillow and torchvision.
//
// The standard library's decoder repeats chroma where those interpolate it, which
// moves an edge's pixels by tens of levels. It also refuses some files that cameras
// write, and takes several times as long.
package jpeg

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
)

// Magic starts every JPEG file.
const Magic = "\xff\xd8\xff"

// maxScans bounds the passes over a progressive image, of which encoders make about ten.
const maxScans = 500

var errTruncated = errors.New("the JPEG image is truncated")

func damaged(format string, args ...any) error {
	return fmt.Errorf("the JPEG image is damaged: "+format, args...)
}

// A block is the coefficients of 8×8 samples, in row-major order.
type block [64]int16

// A component is one of an image's channels, as it is stored.
type component struct {
	id            byte
	across, down  int // its blocks in one unit of an interleaved scan
	width, height int // in samples
	columns, rows int // of blocks, in whole units

	table byte
	steps *[64]int32 // of quantization, as they were at its first scan
	exact uint64     // the coefficients whose last bit has been read

	samples []byte
	blocks  []block // of a progressive image

	dc, ac *huffman // in this scan
	last   int16    // the DC coefficient before
}

func (c *component) stride() int { return 8 * c.columns }

type decoder struct {
	rest []byte
	header
	scratch
}

type header struct {
	width, height int
	across, down  int // the most that a component has
	progressive   bool
	components    []component
	steps         [4]*[64]int32
	codes         [2][4]*huffman
	restart       int // units from one marker to the next
	jfif, adobe   bool
	transform     byte // Adobe's
}

// A scratch is memory that the next image can use again.
type scratch struct {
	samples, unstuffed, rows []byte
	sums                     []uint16
	tables                   [2][4]huffman
}

var decoders = sync.Pool{New: func() any { return new(decoder) }}

// Decode returns an image's red, green and blue planes, one after the other. It
// asks allow, which may refuse, before it allocates for an image of that size.
func Decode(file []byte, allow func(height, width int) error) (planes []byte, height, width int, err error) {
	d := decoders.Get().(*decoder)
	defer func() {
		d.rest, d.header = nil, header{}
		decoders.Put(d)
	}()
	d.rest = bytes.TrimPrefix(file, []byte(Magic[:2]))
	d.codes = standardCodes()
	if err := d.segments(allow); err != nil {
		return nil, 0, 0, err
	}
	for i := range d.components {
		c := &d.components[i]
		for at := range c.blocks {
			inverse(c.samples[8*(at/c.columns*c.stride()+at%c.columns):], c.stride(), &c.blocks[at], c.steps)
		}
	}
	return d.planes(), d.height, d.width, nil
}

// The markers, each of which follows a byte 0xff.
const (
	baseline, extended, progressive = 0xc0, 0xc1, 0xc2
	huffmanTables, quantization     = 0xc4, 0xdb
	firstRestart, lastRestart       = 0xd0, 0xd7
	endOfImage, startOfScan         = 0xd9, 0xda
	restartInterval                 = 0xdd
	jfif, adobe                     = 0xe0, 0xee
)

// marker moves past the next one, and past any stray bytes before it.
func (d *decoder) marker() (code byte, ok bool) {
	for {
		i := bytes.IndexByte(d.rest, 0xff)
		if i < 0 || i+1 == len(d.rest) {
			return 0, false
		}
		if code, d.rest = d.rest[i+1], d.rest[i+1:]; code != 0 && code != 0xff {
			d.rest = d.rest[1:]
			return code, true
		}
	}
}

// segments reads up to the end of the image.
func (d *decoder) segments(allow func(height, width int) error) error {
	for scans := 0; !d.complete(); {
		code, ok := d.marker()
		switch {
		case code == endOfImage:
			return d.ended()
		case code == 1 || firstRestart <= code && code < endOfImage: // these have no content
			continue
		case !ok || len(d.rest) < 2 || len(d.rest) < int(binary.BigEndian.Uint16(d.rest)):
			return errTruncated
		}
		length := max(int(binary.BigEndian.Uint16(d.rest)), 2)
		content := d.rest[2:length]
		d.rest = d.rest[length:]
		var err error
		switch code {
		case baseline, extended, progressive:
			d.progressive = code == progressive
			err = d.frame(content, allow)
		case 0xc9, 0xca, 0xcb, 0xcd, 0xce, 0xcf:
			err = errors.New("the JPEG image uses arithmetic coding, which is not supported: convert it with jpegtran")
		case 0xc3, 0xc5, 0xc6, 0xc7, 0xf7:
			err = errors.New("the JPEG image is lossless or hierarchical, which is not supported: convert it to PNG")
		case huffmanTables:
			err = defineCodes(content, &d.codes, &d.tables)
		case quantization:
			err = d.defineSteps(content)
		case restartInterval:
			if len(content) != 2 {
				return damaged("its restart interval has %d bytes", len(content))
			}
			d.restart = int(binary.BigEndian.Uint16(content))
		case jfif:
			d.jfif = d.jfif || bytes.HasPrefix(content, []byte("JFIF\x00"))
		case adobe:
			if len(content) >= 12 && bytes.HasPrefix(content, []byte("Adobe")) {
				d.adobe, d.transform = true, content[11]
			}
		case startOfScan:
			if scans++; scans > maxScans {
				return fmt.Errorf("the JPEG image is past the limit of %d scans", maxScans)
			}
			err = d.scan(content)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// complete reports whether nothing more could change a pixel.
func (d *decoder) complete() bool {
	for _, c := range d.components {
		if c.exact != 1<<64-1 {
			return false
		}
	}
	return len(d.components) > 0
}

// ended checks an image that ends before it is complete, as a progressive one may.
func (d *decoder) ended() error {
	for _, c := range d.components {
		if c.steps == nil {
			return errTruncated
		}
	}
	if len(d.components) == 0 {
		return damaged("it has no frame")
	}
	return nil
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

// grown returns n elements, in s if it has room. Their values are arbitrary.
func grown[T any](s []T, n int) []T {
	if cap(s) < n {
		return make([]T, n)
	}
	return s[:n]
}

func (d *decoder) frame(p []byte, allow func(height, width int) error) error {
	switch {
	case d.components != nil || len(p) < 6 || len(p) != 6+3*int(p[5]):
		return damaged("its frame's header is repeated, or of the wrong length")
	case p[0] != 8:
		return fmt.Errorf("the JPEG image has %d bits a sample, and only 8 are supported: convert it to PNG", p[0])
	case p[5] != 1 && p[5] != 3 && p[5] != 4:
		return fmt.Errorf("the JPEG image has %d channels, and only 1, 3 or 4 are supported", p[5])
	}
	d.height, d.width = int(binary.BigEndian.Uint16(p[1:])), int(binary.BigEndian.Uint16(p[3:]))
	if err := allow(d.height, d.width); err != nil {
		return err
	}
	for p = p[6:]; len(p) > 0; p = p[3:] {
		c := component{id: p[0], across: int(p[1] >> 4), down: int(p[1] & 15), table: p[2]}
		if min(c.across, c.down) < 1 || max(c.across, c.down) > 4 || c.table > 3 {
			return damaged("a channel has sampling %d×%d and table %d", c.across, c.down, c.table)
		}
		d.across, d.down, d.components = max(d.across, c.across), max(d.down, c.down), append(d.components, c)
	}
	var stored, coded int // blocks
	for i := range d.components {
		c := &d.components[i]
		if d.across%c.across != 0 || d.down%c.down != 0 {
			return errors.New("the JPEG image's sampling is fractional, which is not supported")
		}
		c.width, c.height = ceilDiv(d.width*c.across, d.across), ceilDiv(d.height*c.down, d.down)
		c.columns, c.rows = ceilDiv(d.width, 8*d.across)*c.across, ceilDiv(d.height, 8*d.down)*c.down
		stored, coded = stored+c.columns*c.rows, coded+ceilDiv(c.width, 8)*ceilDiv(c.height, 8)
	}
	if coded/8 > len(d.rest) { // a block takes a bit or more, so a header that lies costs nothing
		return errTruncated
	}
	d.samples = grown(d.samples, 64*stored+slack)
	samples := d.samples
	for i := range d.components {
		c := &d.components[i]
		if c.samples, samples = samples, samples[64*c.columns*c.rows:]; d.progressive {
			c.blocks = make([]block, c.columns*c.rows)
		}
	}
	return nil
}

func (d *decoder) defineSteps(p []byte) error {
	for len(p) > 0 {
		size, slot := 1+int(p[0]>>4), p[0]&15
		if size > 2 || slot > 3 || len(p) < 1+64*size {
			return damaged("a quantization table is cut short, or out of range")
		}
		steps := new([64]int32)
		for i, b := range p[1:][:64*size] {
			at := zigzag[i/size]
			steps[at] = steps[at]<<8 | int32(b)
		}
		d.steps[slot], p = steps, p[1+64*size:]
	}
	return nil
}

// zigzag gives the place in a block of each coefficient, in the order of a file.
// A run that overshoots ends on the last.
var zigzag = func() (order [128]uint8) {
	n := 0
	for diagonal := range 15 {
		for i := range diagonal + 1 {
			row, column := i, diagonal-i
			if diagonal%2 == 0 {
				row, column = column, row
			}
			if row < 8 && column < 8 {
				order[n] = uint8(8*row + column)
				n++
			}
		}
	}
	for ; n < len(order); n++ {
		order[n] = 63
	}
	return order
}()
