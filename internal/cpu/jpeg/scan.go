package jpeg

import (
	"encoding/binary"
	"slices"
)

// A scan is one pass over the blocks of some components.
type scan struct {
	reader
	components  []*component
	first, last int  // of the coefficients that it codes, in zigzag order
	refining    bool // it adds a bit to what earlier ones gave
	shift       uint // the place of its lowest bit
	empty       int  // how many more blocks have no new coefficient
}

func (d *decoder) scanHeader(p []byte) (*scan, error) {
	if len(p) < 6 || len(p) != 4+2*int(p[0]) {
		return nil, damaged("a scan's header is of the wrong length")
	}
	s := &scan{last: 63}
	if tail := p[len(p)-3:]; d.progressive { // other files may have anything there
		s.first, s.last, s.refining, s.shift = int(tail[0]), int(tail[1]), tail[2]>>4 != 0, uint(tail[2]&15)
		if s.first > s.last || s.last > 63 || s.shift > 13 || s.first == 0 && s.last > 0 || s.first > 0 && p[0] > 1 {
			return nil, damaged("a scan's coefficients are out of range")
		}
	}
	for pair := range slices.Chunk(p[1:len(p)-3], 2) {
		var c *component
		for i := range d.components { // some encoders give all the same number
			if other := &d.components[i]; c == nil && other.id == pair[0] && !slices.Contains(s.components, other) {
				c = other
			}
		}
		if c == nil {
			return nil, damaged("a scan has a channel that the frame lacks")
		}
		if c.steps == nil {
			c.steps = d.steps[c.table]
		}
		c.dc, c.ac = d.codes[0][pair[1]>>4&3], d.codes[1][pair[1]&3]
		if c.steps == nil || s.first == 0 && !s.refining && c.dc == nil || s.last > 0 && c.ac == nil {
			return nil, damaged("a scan uses a table that is not defined")
		}
		if s.shift == 0 {
			c.exact |= (2<<s.last - 1) >> s.first << s.first
		}
		s.components = append(s.components, c)
	}
	return s, nil
}

func (d *decoder) scan(header []byte) error {
	s, err := d.scanHeader(header)
	if err != nil {
		return err
	}
	// A unit is some blocks of each component or, if there is only one, one block.
	lone, c := len(s.components) == 1, s.components[0]
	columns, rows := c.columns/c.across, c.rows/c.down
	if lone {
		columns, rows = ceilDiv(c.width, 8), ceilDiv(c.height, 8)
	}
	scratch := new(block)
	for unit := range columns * rows {
		if unit == 0 || d.restart > 0 && unit%d.restart == 0 {
			if err := d.begin(s, unit); err != nil {
				return err
			}
		}
		left, top := unit%columns, unit/columns
		for _, c := range s.components {
			across, down := c.across, c.down
			if lone {
				across, down = 1, 1
			}
			for y := top * down; y < (top+1)*down; y++ {
				for x := left * across; x < (left+1)*across; x++ {
					if d.progressive {
						s.improve(c, &c.blocks[y*c.columns+x])
					} else {
						*scratch = block{}
						s.whole(c, scratch)
						inverse(c.samples[8*(y*c.stride()+x):], c.stride(), scratch, c.steps)
					}
					if s.overran() || s.bad && s.at >= s.end {
						return errTruncated
					}
				}
			}
		}
		if s.bad {
			return damaged("row %d has bits that are no code", top*8*d.down)
		}
	}
	return nil
}

// begin starts the stretch of a scan's data that a unit is the first of.
func (d *decoder) begin(s *scan, unit int) error {
	if unit > 0 {
		switch code, ok := d.marker(); {
		case !ok || code == endOfImage:
			return errTruncated
		case int(code) != firstRestart+(unit/d.restart-1)%8:
			return damaged("a restart marker is missing")
		}
	}
	s.reader, s.empty = d.stretch(), 0
	for _, c := range s.components {
		c.last = 0
	}
	return nil
}

// whole reads a block of a sequential image. Most of the time goes here, so the
// reader's steps are spelt out on local variables.
func (s *scan) whole(c *component, b *block) {
	_, difference := s.next(c.dc)
	c.last += difference
	b[0] = c.last
	data, at, bits, count, ac := s.data, s.at, s.bits, s.count, c.ac
	for k := 1; k < 64; k++ {
		bits |= binary.BigEndian.Uint64(data[at:at+8:at+8]) >> (count & 63)
		at += int(63-count) >> 3
		sym := ac.decode(bits)
		value := sym.value(bits)
		bits, count = bits<<sym.total(), count|56-sym.total()
		if k += sym.run(); sym.hasValue() {
			b[zigzag[k&127]&63] = value
		} else if sym.run() != 15 {
			s.bad = s.bad || sym == 0
			break
		}
	}
	s.at, s.bits, s.count = at, bits, count
}

// improve reads what this scan has for a block of a progressive image.
func (s *scan) improve(c *component, b *block) {
	switch {
	case s.first == 0 && s.refining:
		s.fill()
		b[0] |= int16(s.take(1)) << s.shift
	case s.first == 0:
		_, difference := s.next(c.dc)
		c.last += difference
		b[0] = c.last << s.shift
	case s.refining:
		s.refine(c.ac, b)
	case s.empty > 0:
		s.empty--
	default:
		for k := s.first; k <= s.last; k++ {
			sym, value := s.next(c.ac)
			if k += sym.run(); sym.hasValue() {
				b[zigzag[k&127]&63] = value << s.shift
			} else if sym.run() != 15 {
				s.empty = 1<<sym.run() + s.take(uint(sym.run())) - 1
				return
			}
		}
	}
}

// refine adds a bit to each of a block's coefficients, some of which stop being 0.
func (s *scan) refine(ac *huffman, b *block) {
	k := s.first
	for ; s.empty == 0 && k <= s.last; k++ {
		sym, value := s.next(ac)
		if !sym.hasValue() && sym.run() != 15 {
			s.empty = 1<<sym.run() + s.take(uint(sym.run()))
			break
		}
		if k = s.correct(b, k, sym.run()); value != 0 {
			b[zigzag[k&127]&63] = value << s.shift
		}
	}
	if s.empty > 0 {
		s.correct(b, k, 64)
		s.empty--
	}
}

// correct passes so many zeros from k on, and returns the place of the next. Each
// other coefficient on the way has a bit that says whether it grows.
func (s *scan) correct(b *block, k, zeros int) int {
	for ; k <= s.last; k++ {
		p := &b[zigzag[k&127]&63]
		if *p == 0 {
			if zeros--; zeros < 0 {
				break
			}
			continue
		}
		if s.count == 0 {
			s.fill()
		}
		*p += (*p>>15 | 1) * int16(s.take(1)) << (s.shift & 15)
	}
	return k
}
