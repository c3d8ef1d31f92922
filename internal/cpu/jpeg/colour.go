package jpeg

// planes enlarges the components to the image's size, and turns them into colours.
func (d *decoder) planes() []byte {
	area, pitch := d.height*d.width, d.width+slack
	out := make([]byte, 3*area)
	d.rows, d.sums = grown(d.rows, 7*pitch), grown(d.sums, pitch)
	for y := range d.height {
		var in [4][]byte
		for i := range d.components {
			in[i] = d.row(&d.components[i], y, d.rows[i*pitch:][:pitch])
		}
		red, green, blue := d.rows[4*pitch:], d.rows[5*pitch:], d.rows[6*pitch:]
		switch {
		case len(d.components) == 1:
			red, green, blue = in[0], in[0], in[0]
		case d.isLumaAndChroma():
			toRGB(red, green, blue, in[0], in[1], in[2], d.width)
		default:
			red, green, blue = in[0], in[1], in[2]
		}
		for i, src := range [...][]byte{red, green, blue} {
			dst := out[i*area+y*d.width:][:d.width]
			if copy(dst, src); len(d.components) == 4 {
				printOn(dst, in[3], !d.isLumaAndChroma())
			}
		}
	}
	return out
}

// isLumaAndChroma reports whether the first three components are Y, Cb and Cr. No
// field says so: this is what decoders have come to agree on.
func (d *decoder) isLumaAndChroma() bool {
	c := d.components
	switch {
	case len(c) == 3 && d.jfif:
		return true
	case d.adobe:
		return d.transform != 0
	}
	return len(c) == 3 && (c[0].id != 'R' || c[1].id != 'G' || c[2].id != 'B')
}

// printOn turns a row of one ink into the light that it and the black ink leave.
// Black is stored inverted, as Photoshop does it, and so may the other be.
func printOn(row, black []byte, inverted bool) {
	for x, ink := range row {
		if inverted {
			ink = ^ink
		}
		row[x] = black[x] - byte((int(ink)*int(black[x])+127)/255)
	}
}

// row returns one of the image's rows of a component, in room unless it is stored as
// that. A doubled axis is interpolated, and at any other scale samples are repeated.
func (d *decoder) row(c *component, y int, room []byte) []byte {
	wide, tall := d.across/c.across, d.down/c.down
	near := c.samples[y/tall*c.stride():]
	far := near
	if tall == 2 {
		far = c.samples[min(max(y/2+2*(y%2)-1, 0), c.height-1)*c.stride():]
	}
	switch {
	case wide == 1 && tall == 2:
		for x := range d.width {
			room[x] = byte((3*int(near[x]) + int(far[x]) + 1 + y%2) >> 2)
		}
	case wide == 1:
		return near
	case wide == 2 && tall <= 2 && c.width > 2:
		blend(d.sums[1:], near, far, c.width)
		d.sums[0], d.sums[c.width+1] = d.sums[1], d.sums[c.width]
		if tall == 1 { // halves round up and down by turns
			double(room, d.sums, c.width, 4, 8)
		} else {
			double(room, d.sums, c.width, 8, 7)
		}
	default:
		for x := range d.width {
			room[x] = near[x/wide]
		}
	}
	return room
}
