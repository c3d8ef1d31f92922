package data

import (
	"math"
	"slices"

	"github.com/spoolml/spool/tensor"
)

// white returns the highest level of a type.
func white[T level]() float32 {
	if _, isByte := any(T(0)).(uint8); isByte {
		return 255
	}
	return 1
}

func (p picture[T]) blank() picture[T] { return newPicture[T](p.channels, p.height, p.width) }

func (p picture[T]) upend() *tensor.Tensor {
	out := p.blank()
	for c := range p.channels {
		for y := range p.height {
			copy(out.row(c, y), p.row(c, p.height-1-y))
		}
	}
	return out.tensor()
}

func (p picture[T]) erase(top, left, height, width int) *tensor.Tensor {
	p.pix = slices.Clone(p.pix)
	for c := range p.channels {
		for y := range height {
			clear(p.row(c, top+y)[left:][:width])
		}
	}
	return p.tensor()
}

// warp samples each pixel where back takes it, bilinearly, from p amid zeros.
func (p picture[T]) warp(back affine) *tensor.Tensor {
	framed := pictureOf[T](p.crop(-1, -1, p.height+2, p.width+2))
	out, area, rows := p.blank(), framed.height*framed.width, newPicture[float32](p.channels, 1, p.width)
	for row := range p.height {
		clear(rows.pix)
		for column := range p.width {
			x, y := back.at(float64(column)+0.5, float64(row)+0.5)
			if x, y = x+0.5, y+0.5; !(0 <= x && x < float64(p.width+1) && 0 <= y && y < float64(p.height+1)) {
				continue
			}
			right, down := float32(x-math.Floor(x)), float32(y-math.Floor(y))
			for c := range p.channels {
				near := framed.pix[c*area+int(y)*framed.width+int(x):]
				above := float32(near[0])*(1-right) + float32(near[1])*right
				below := float32(near[framed.width])*(1-right) + float32(near[framed.width+1])*right
				rows.pix[c*p.width+column] = above*(1-down) + below*down
			}
		}
		for c := range p.channels {
			setLevels(out.row(c, row), rows.plane(c))
		}
	}
	return out.tensor()
}

// from returns the picture that is factor times as far as p is from another, which
// gives each of its planes.
func (p picture[T]) from(other func(c int) []float32, factor float64) editable {
	out, own, rest, top := p.blank(), float32(factor), float32(1-factor), white[T]()
	for c := range p.channels {
		dst, base := out.plane(c), other(c)
		for i, v := range p.plane(c) {
			// Comparisons are much quicker than min and max, which look for NaN.
			mixed := own*float32(v) + rest*base[i]
			if mixed < 0 {
				mixed = 0
			} else if mixed > top {
				mixed = top
			}
			dst[i] = T(mixed)
		}
	}
	return out
}

func (p picture[T]) fromLevel(level float32, factor float64) editable {
	plane := slices.Repeat([]float32{level}, p.height*p.width)
	return p.from(func(int) []float32 { return plane }, factor)
}

// luma returns each pixel's brightness, in whole levels if T has them.
func (p picture[T]) luma() []float32 {
	out, green, blue := make([]float32, p.height*p.width), p.plane(1%p.channels), p.plane(2%p.channels)
	for i, red := range p.plane(0) {
		if out[i] = float32(red); p.channels == 3 {
			out[i] = float32(T(0.2989*float32(red) + 0.587*float32(green[i]) + 0.114*float32(blue[i])))
		}
	}
	return out
}

func (p picture[T]) brighten(factor float64) editable { return p.fromLevel(0, factor) }

func (p picture[T]) contrast(factor float64) editable {
	var total float64
	for _, v := range p.luma() {
		total += float64(v)
	}
	return p.fromLevel(float32(total/float64(p.height*p.width)), factor)
}

func (p picture[T]) saturate(factor float64) editable {
	if p.channels == 1 {
		return p
	}
	luma := p.luma()
	return p.from(func(int) []float32 { return luma }, factor)
}

// sharpen moves away from a blur that leaves the border alone.
func (p picture[T]) sharpen(factor float64) editable {
	blurred := newPicture[float32](1, p.height, p.width)
	return p.from(func(c int) []float32 {
		for i, v := range p.plane(c) {
			blurred.pix[i] = float32(v)
		}
		for y := 1; y < p.height-1; y++ {
			above, here, below, dst := p.row(c, y-1), p.row(c, y), p.row(c, y+1), blurred.row(0, y)
			column := func(x int) float32 { return float32(above[x]) + float32(here[x]) + float32(below[x]) }
			for x := 1; x < p.width-1; x++ {
				dst[x] = float32(toByte((column(x-1) + column(x) + column(x+1) + 4*float32(here[x])) / 13))
			}
		}
		return blurred.pix
	}, factor)
}

// turnHue keeps each pixel's highest and lowest level, and turns it by a share of a circle.
func (p picture[T]) turnHue(share float64) editable {
	if p.channels == 1 {
		return p
	}
	out, turn, half := p.blank(), float32(6*share+12), float32(0)
	if white[T]() > 1 {
		half = 0.5
	}
	red, green, blue, area := p.plane(0), p.plane(1), p.plane(2), p.height*p.width
	for i := range area {
		r, g, b := red[i], green[i], blue[i]
		high, low := max(r, g, b), min(r, g, b)
		span, hue := float32(high-low), turn // in sixths of the circle
		switch {
		case !(span > 0):
		case high == r:
			hue += (float32(g) - float32(b)) / span
		case high == g:
			hue += (float32(b)-float32(r))/span + 2
		default:
			hue += (float32(r)-float32(g))/span + 4
		}
		sixth := int(hue)
		part := (hue - float32(sixth)) * span
		rising, falling := T(float32(low)+part+half), T(float32(high)-part+half)
		wheel := [...]T{high, falling, low, low, rising, high}
		sixth = int(uint(sixth) % 6)
		out.pix[i], out.pix[area+i], out.pix[2*area+i] = wheel[sixth], wheel[(sixth+4)%6], wheel[(sixth+2)%6]
	}
	return out
}

// A toning gives the new value of a level, in a plane with these counts of each.
type toning func(counts *[256]int, level int) int

func retone(p picture[uint8], tone toning) *tensor.Tensor {
	out := p.blank()
	for c := range p.channels {
		var (
			counts [256]int
			table  [256]uint8
		)
		for _, v := range p.plane(c) {
			counts[v]++
		}
		for level := range table {
			table[level] = uint8(min(max(tone(&counts, level), 0), 255))
		}
		dst := out.plane(c)
		for i, v := range p.plane(c) {
			dst[i] = table[v]
		}
	}
	return out.tensor()
}

func posterized(lostBits int) toning {
	return func(_ *[256]int, level int) int { return level >> lostBits << lostBits }
}

func solarized(threshold float64) toning {
	return func(_ *[256]int, level int) int {
		if float32(level) >= float32(threshold) {
			return 255 - level
		}
		return level
	}
}

// extremes returns the lowest and highest level that there is.
func extremes(counts *[256]int) (low, high int) {
	for high = 255; counts[high] == 0; high-- {
	}
	return slices.IndexFunc(counts[:], func(n int) bool { return n > 0 }), high
}

func stretched(counts *[256]int, level int) int {
	if low, high := extremes(counts); low < high {
		return (level - low) * 255 / (high - low)
	}
	return level
}

func equalized(counts *[256]int, level int) int {
	below := func(level int) (n int) {
		for _, count := range counts[:level] {
			n += count
		}
		return n
	}
	if _, high := extremes(counts); below(high) >= 255 {
		step := below(high) / 255
		return (below(level) + step/2) / step
	}
	return level
}
