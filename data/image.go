package data

import (
	"fmt"
	"image"
	"image/color"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// FromImage returns an image as uint8 [3, height, width], in the order red, green,
// blue. Grey is repeated, 16 bits are cut to 8, and alpha is dropped without
// darkening the colour, as in torchvision.
func FromImage(img image.Image) *tensor.Tensor {
	bounds := img.Bounds()
	p := newPicture[uint8](3, bounds.Dy(), bounds.Dx())
	rgb := colours(img)
	for y := range p.height {
		red, green, blue := p.row(0, y), p.row(1, y), p.row(2, y)
		for x := range red {
			red[x], green[x], blue[x] = rgb(bounds.Min.X+x, bounds.Min.Y+y)
		}
	}
	return p.tensor()
}

// colours returns a reader of img's pixels that, for the usual types, does not allocate.
func colours(img image.Image) func(x, y int) (r, g, b uint8) {
	switch img := img.(type) {
	case *image.YCbCr:
		return func(x, y int) (r, g, b uint8) {
			c := img.YCbCrAt(x, y)
			return color.YCbCrToRGB(c.Y, c.Cb, c.Cr)
		}
	case *image.Gray:
		return func(x, y int) (r, g, b uint8) {
			c := img.GrayAt(x, y)
			return c.Y, c.Y, c.Y
		}
	case *image.NRGBA:
		return func(x, y int) (r, g, b uint8) {
			c := img.NRGBAAt(x, y)
			return c.R, c.G, c.B
		}
	case *image.NRGBA64:
		return func(x, y int) (r, g, b uint8) {
			c := img.NRGBA64At(x, y)
			return uint8(c.R >> 8), uint8(c.G >> 8), uint8(c.B >> 8)
		}
	case *image.RGBA:
		return func(x, y int) (r, g, b uint8) {
			if c := img.RGBAAt(x, y); c.A == 0xff {
				return c.R, c.G, c.B
			}
			return straight(img.At(x, y))
		}
	}
	return func(x, y int) (r, g, b uint8) { return straight(img.At(x, y)) }
}

// straight returns a colour as it is before multiplying by alpha.
func straight(c color.Color) (r, g, b uint8) {
	if c, ok := c.(color.NRGBA64); ok { // converting would lose a transparent one
		return uint8(c.R >> 8), uint8(c.G >> 8), uint8(c.B >> 8)
	}
	n := color.NRGBAModel.Convert(c).(color.NRGBA)
	return n.R, n.G, n.B
}

// ToImage returns a picture of x, [1 or 3, height, width] on any device: uint8, or
// floats that it clamps to between 0 and 1.
func ToImage(x *tensor.Tensor) (_ image.Image, err error) {
	defer kernel.Catch(&err)
	if x == nil || x.Rank() != 3 || x.Dim(0) != 1 && x.Dim(0) != 3 || x.DType() != tensor.Uint8 && !x.DType().IsFloat() {
		return nil, invalid("an image is uint8 or floats of shape [1 or 3, height, width], not %s", describe(x))
	}
	scale := float32(255)
	if x.DType() == tensor.Uint8 {
		scale = 1
	}
	values, area := tensor.ToSlice[float32](x), x.Dim(1)*x.Dim(2)
	img := image.NewRGBA(image.Rect(0, 0, x.Dim(2), x.Dim(1)))
	for i := range area {
		for c := range 3 {
			img.Pix[4*i+c] = toByte(scale * values[c%x.Dim(0)*area+i])
		}
		img.Pix[4*i+3] = 0xff
	}
	return img, nil
}

// toByte rounds and clamps; NaN gives 0.
func toByte(v float32) uint8 {
	switch {
	case !(v > 0):
		return 0
	case v > 255:
		return 255
	}
	return uint8(v + 0.5)
}

func describe(x *tensor.Tensor) string {
	if x == nil {
		return "nil"
	}
	return fmt.Sprint(x.DType(), " ", x.Shape())
}
