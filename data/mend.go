package data

import (
	"image"
	"image/color"
	"slices"
)

// This file has the steps that Pillow takes after decoding, and Go's decoders do not.

// onScreen puts a GIF's frame in its place, and gives the transparent index its colour back.
func onScreen(frame *image.Paletted, config image.Config) image.Image {
	screen := image.NewPaletted(image.Rect(0, 0, config.Width, config.Height), slices.Clone(frame.Palette))
	global, _ := config.ColorModel.(color.Palette)
	if hole := slices.Index(frame.Palette, color.Color(color.RGBA{})); hole >= 0 {
		if hole < len(global) {
			screen.Palette[hole] = global[hole]
		}
		for i := range screen.Pix {
			screen.Pix[i] = uint8(hole)
		}
	}
	for y := frame.Rect.Min.Y; y < frame.Rect.Max.Y; y++ {
		copy(screen.Pix[screen.PixOffset(frame.Rect.Min.X, y):], frame.Pix[frame.PixOffset(frame.Rect.Min.X, y):][:frame.Rect.Dx()])
	}
	return screen
}

// fromVideoColours converts a lossy WebP image, whose levels run from 16 to 235 and
// not, as image.YCbCr takes them, from 0 to 255. It interpolates chroma too.
func fromVideoColours(img image.Image) image.Image {
	if withAlpha, ok := img.(*image.NYCbCrA); ok {
		img = &withAlpha.YCbCr
	}
	in, ok := img.(*image.YCbCr)
	if !ok {
		return img
	}
	out, width, height := image.NewNRGBA(in.Rect), in.Rect.Dx(), in.Rect.Dy()
	neighbour := func(at, size int) int { return min(max(at/2+2*(at%2)-1, 0), (size-1)/2) }
	level := func(v int) uint8 { return uint8(min(max(v>>6, 0), 255)) }
	for y := range height {
		near, far := y/2*in.CStride, neighbour(y, height)*in.CStride
		for x := range width {
			here, beside := x/2, neighbour(x, width)
			chroma := func(c []uint8) int {
				return (9*int(c[near+here]) + 3*int(c[near+beside]) + 3*int(c[far+here]) + int(c[far+beside]) + 8) >> 4
			}
			luma, u, v := int(in.Y[y*in.YStride+x])*19077>>8, chroma(in.Cb), chroma(in.Cr)
			out.SetNRGBA(x, y, color.NRGBA{
				level(luma + v*26149>>8 - 14234), level(luma - u*6419>>8 - v*13320>>8 + 8708), level(luma + u*33050>>8 - 17685), 0xff,
			})
		}
	}
	return out
}

// upright turns an image as an EXIF orientation, from 1 to 8, says.
func upright(img image.Image, orientation uint16) image.Image {
	if orientation < 2 || orientation > 8 {
		return img
	}
	width, height := img.Bounds().Dx(), img.Bounds().Dy()
	box := image.Rect(0, 0, width, height)
	if orientation > 4 {
		box = image.Rect(0, 0, height, width)
	}
	var out interface {
		image.Image
		Set(x, y int, c color.Color)
	}
	switch img := img.(type) { // a type that keeps the levels, for a mask's sake
	case *image.Paletted:
		out = image.NewPaletted(box, img.Palette)
	case *image.Gray16, *image.RGBA64, *image.NRGBA64:
		out = image.NewNRGBA64(box)
	default:
		out = image.NewNRGBA(box)
	}
	for y := range height {
		for x := range width {
			right, bottom := width-1-x, height-1-y
			to := [...]image.Point{{right, y}, {right, bottom}, {x, bottom}, {y, x}, {bottom, x}, {bottom, right}, {y, right}}[orientation-2]
			if p, ok := out.(*image.Paletted); ok {
				p.SetColorIndex(to.X, to.Y, img.(*image.Paletted).ColorIndexAt(x, y))
			} else {
				out.Set(to.X, to.Y, img.At(x, y))
			}
		}
	}
	return out
}
