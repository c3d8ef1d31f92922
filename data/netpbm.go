package data

import (
	"bytes"
	"encoding/binary"
	"errors"
	"image"
	"io"
	"math"
)

func isNetpbm(file []byte) bool {
	return len(file) > 2 && file[0] == 'P' && '1' <= file[1] && file[1] <= '6' && (file[2] <= ' ' || file[2] == '#')
}

// A netpbm is a PBM, PGM or PPM image, in text or in binary. No kept library reads them.
type netpbm struct {
	kind                         byte // '1' to '6'
	width, height, channels, top int
	rest                         []byte
	err                          error
}

// number reads one of at most so many digits, past spaces and comments.
func (p *netpbm) number(digits int) (n int) {
	for len(p.rest) > 0 && (p.rest[0] <= ' ' || p.rest[0] == '#') {
		if p.rest[0] == '#' {
			_, p.rest, _ = bytes.Cut(p.rest, []byte("\n"))
		} else {
			p.rest = p.rest[1:]
		}
	}
	i := 0
	for ; i < min(digits, len(p.rest)) && '0' <= p.rest[i] && p.rest[i] <= '9'; i++ {
		n = 10*n + int(p.rest[i]-'0')
	}
	if p.rest = p.rest[i:]; i == 0 {
		p.err = errors.New("a number is missing")
	}
	return n
}

// decodeNetpbm returns 16-bit samples: on their own scale if raw, and else on that
// of Go's images.
func decodeNetpbm(file []byte, raw bool) (image.Image, error) {
	p := netpbm{kind: file[1], rest: file[2:], channels: 1, top: 1}
	p.width, p.height = p.number(9), p.number(9)
	if p.kind != '1' && p.kind != '4' {
		p.top = p.number(9)
	}
	if p.kind == '3' || p.kind == '6' {
		p.channels = 3
	}
	if p.err != nil || p.top < 1 || p.top > math.MaxUint16 || len(p.rest) == 0 {
		return nil, errors.New("the Netpbm image's header is truncated or damaged")
	}
	if err := checkPixels(p.height, p.width); err != nil {
		return nil, err
	}
	next := p.samples()
	if p.err != nil {
		return nil, damagedImage("Netpbm", p.err)
	}
	img := image.NewNRGBA64(image.Rect(0, 0, p.width, p.height))
	for i := range p.width * p.height {
		var v int
		for c := range 3 {
			if c < p.channels {
				if v = min(next(i*p.channels+c), p.top); !raw {
					v = 0x101 * int(math.RoundToEven(float64(v)/float64(p.top)*255))
				}
			}
			binary.BigEndian.PutUint16(img.Pix[8*i+2*c:], uint16(v))
		}
	}
	if p.err != nil {
		return nil, damagedImage("Netpbm", p.err)
	}
	return img, nil
}

// samples returns a reader of each in turn, once it knows that the file can hold them.
func (p *netpbm) samples() (next func(i int) int) {
	need, data, pitch := p.width*p.height*p.channels, p.rest[1:], (p.width+7)/8
	switch {
	case p.kind == '1':
		next = func(int) int { return 1 - min(p.number(1), 1) }
	case p.kind < '4':
		next = func(int) int { return p.number(9) }
	case p.kind == '4':
		need, next = pitch*p.height, func(i int) int { return int(^data[i/p.width*pitch+i%p.width/8] >> (7 - i%p.width%8) & 1) }
	case p.top > math.MaxUint8:
		need, next = 2*need, func(i int) int { return int(binary.BigEndian.Uint16(data[2*i:])) }
	default:
		next = func(i int) int { return int(data[i]) }
	}
	if len(data) < need {
		p.err = io.ErrUnexpectedEOF
	}
	return next
}
