package data

import (
	"math"
	"slices"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// This file has the loops over pixels. They are plain Go on the calling goroutine,
// since the loader runs many at once.

type level interface{ uint8 | float32 }

// A picture is the elements of an image tensor, in row-major order.
type picture[T level] struct {
	pix                     []T
	channels, height, width int
}

func newPicture[T level](channels, height, width int) picture[T] {
	return picture[T]{make([]T, channels*height*width), channels, height, width}
}

// pictureOf returns x's elements for reading, in place if it can.
func pictureOf[T level](x *tensor.Tensor) picture[T] {
	p := picture[T]{channels: x.Dim(0), height: x.Dim(1), width: x.Dim(2)}
	if inPlace(x) {
		p.pix = kernel.Data[T](x)[:x.Len()]
	} else {
		p.pix = tensor.ToSlice[T](x)
	}
	return p
}

// inPlace reports whether x's elements can be read where they are, in order.
func inPlace(x *tensor.Tensor) bool {
	return x.Len() > 0 && x.IsContiguous() && x.Device() == tensor.Host() && kernel.Handle(x).Err() == nil
}

func (p picture[T]) tensor() *tensor.Tensor {
	return tensor.Wrap(p.pix, p.channels, p.height, p.width)
}

func (p picture[T]) row(c, y int) []T { return p.pix[(c*p.height+y)*p.width:][:p.width] }

func (p picture[T]) plane(c int) []T { return p.pix[c*p.height*p.width:][:p.height*p.width] }

// An editable is a picture of either type.
type editable interface {
	size() (height, width int)
	crop(top, left, height, width int) *tensor.Tensor
	flip() *tensor.Tensor
	resize(height, width int) *tensor.Tensor
	grey() *tensor.Tensor
	normalize(mean, std []float64) *tensor.Tensor
	tensor() *tensor.Tensor

	upend() *tensor.Tensor
	erase(top, left, height, width int) *tensor.Tensor
	warp(back affine) *tensor.Tensor
	brighten(factor float64) editable
	contrast(factor float64) editable
	saturate(factor float64) editable
	turnHue(share float64) editable
}

func (p picture[T]) size() (height, width int) { return p.height, p.width }

// crop returns a window, with zeros where it overhangs.
func (p picture[T]) crop(top, left, height, width int) *tensor.Tensor {
	out := newPicture[T](p.channels, height, width)
	if from, to := max(left, 0), min(left+width, p.width); from < to {
		for c := range p.channels {
			for y := max(top, 0); y < min(top+height, p.height); y++ {
				copy(out.row(c, y-top)[from-left:], p.row(c, y)[from:to])
			}
		}
	}
	return out.tensor()
}

func (p picture[T]) flip() *tensor.Tensor {
	p.pix = slices.Clone(p.pix)
	for row := range slices.Chunk(p.pix, p.width) {
		slices.Reverse(row)
	}
	return p.tensor()
}

// setLevels sets dst to values, rounded if it holds bytes.
func setLevels[T level](dst []T, values []float32) {
	switch dst := any(dst).(type) {
	case []float32:
		copy(dst, values)
	case []uint8:
		for i, v := range values {
			dst[i] = toByte(v)
		}
	}
}

// A tap is the run of source pixels that makes one output pixel.
type tap struct {
	first   int
	weights []float32
}

// taps returns a triangle filter, widened when shrinking so that it antialiases.
func taps(from, to int) []tap {
	scale := float64(from) / float64(to)
	reach := max(scale, 1)
	list := make([]tap, to)
	all := make([]float32, 0, to*int(2*reach+1))
	for i := range list {
		centre := (float64(i) + 0.5) * scale
		first, end := max(int(centre-reach+0.5), 0), min(int(centre+reach+0.5), from)
		var total float32
		for j := first; j < end; j++ {
			w := float32(max(0, 1-math.Abs(float64(j)+0.5-centre)/reach))
			all, total = append(all, w), total+w
		}
		list[i] = tap{first, all[len(all)-(end-first):]}
		for j := range list[i].weights {
			list[i].weights[j] /= total
		}
	}
	return list
}

func (p picture[T]) resize(height, width int) *tensor.Tensor {
	if height == p.height && width == p.width {
		return p.tensor()
	}
	out := newPicture[T](p.channels, height, width)
	down, across := taps(p.height, height), taps(p.width, width)
	// Four rows go across together, to share the work on each tap.
	blends, results := newPicture[float32](1, 4, p.width), newPicture[float32](1, 4, width)
	for first := 0; first < p.channels*height; first += 4 {
		n := min(4, p.channels*height-first)
		for i := range n {
			rows := down[(first+i)%height]
			sumRows(blends.row(0, i), p.plane((first + i) / height)[rows.first*p.width:], rows.weights)
		}
		sumColumns(results, blends, across)
		setLevels(out.pix[first*width:], results.pix[:n*width])
	}
	return out.tensor()
}

// sumRows sets dst to a weighted sum of the rows, as long as it is, that src starts with.
func sumRows[T level](dst []float32, src []T, weights []float32) {
	clear(dst)
	for ; len(weights) >= 2; weights, src = weights[2:], src[2*len(dst):] {
		v, w, next := weights[0], weights[1], src[len(dst):][:len(dst)]
		for x, a := range src[:len(dst)] {
			dst[x] = dst[x] + v*float32(a) + w*float32(next[x])
		}
	}
	for _, w := range weights {
		for x, a := range src[:len(dst)] {
			dst[x] += w * float32(a)
		}
	}
}

// sumColumns applies taps to each of four rows.
func sumColumns(dst, src picture[float32], across []tap) {
	for x, t := range across {
		n, in := len(t.weights), src.pix[t.first:]
		r0, r1, r2, r3 := in[:n], in[src.width:][:n], in[2*src.width:][:n], in[3*src.width:][:n]
		var s0, s1, s2, s3 float32
		for j, w := range t.weights {
			s0, s1, s2, s3 = s0+w*r0[j], s1+w*r1[j], s2+w*r2[j], s3+w*r3[j]
		}
		dst.pix[x], dst.pix[dst.width+x], dst.pix[2*dst.width+x], dst.pix[3*dst.width+x] = s0, s1, s2, s3
	}
}

func (p picture[T]) grey() *tensor.Tensor {
	out, luma := newPicture[T](1, p.height, p.width), make([]float32, p.height*p.width)
	for c, share := range []float32{0.299, 0.587, 0.114} {
		for i, v := range p.plane(c) {
			luma[i] += share * float32(v)
		}
	}
	setLevels(out.pix, luma)
	return out.tensor()
}

func (p picture[T]) normalize(mean, std []float64) *tensor.Tensor {
	out := newPicture[float32](p.channels, p.height, p.width)
	for c := range p.channels {
		dst, m, s := out.plane(c), float32(mean[c%len(mean)]), float32(std[c%len(std)])
		switch src := any(p.plane(c)).(type) {
		case []float32:
			for i, v := range src {
				dst[i] = (v - m) / s
			}
		case []uint8:
			var table [256]float32 // fewer divisions, with the same bits
			for v := range table {
				table[v] = (float32(v)/255 - m) / s
			}
			for i, v := range src {
				dst[i] = table[v]
			}
		}
	}
	return out.tensor()
}
