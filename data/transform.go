package data

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// A Transform maps one sample's input to another, without writing to it. It runs
// on several goroutines at once, and must take any randomness from rng.
//
// Those of this package take an image, [channels, height, width] of uint8 or
// float32, and mean what torchvision's do. The ones that are not random accept a
// nil rng. A bad setting is an error when the transform runs.
type Transform func(x *tensor.Tensor, rng *rand.Rand) (*tensor.Tensor, error)

// edit returns a Transform that checks its input for f. If settings is not nil,
// the Transform only returns it.
func edit(name string, settings error, f func(x *tensor.Tensor, p editable, rng *rand.Rand) (*tensor.Tensor, error)) Transform {
	return func(x *tensor.Tensor, rng *rand.Rand) (y *tensor.Tensor, err error) {
		defer kernel.Catch(&err)
		switch isImage := x != nil && x.Rank() == 3 && x.Len() > 0; {
		case settings != nil:
			err = settings
		case isImage && x.DType() == tensor.Uint8:
			y, err = f(x, pictureOf[uint8](x), rng)
		case isImage && x.DType() == tensor.Float32:
			y, err = f(x, pictureOf[float32](x), rng)
		default:
			err = invalid("want an image, uint8 or float32 [channels height width], not %s", describe(x))
		}
		if err != nil {
			return nil, invalid("%s: %v", name, err)
		}
		return y, nil
	}
}

func checkSize(height, width int) error {
	if height < 1 || width < 1 || height > maxImagePixels/width {
		return invalid("the size %d×%d is not between 1 and %d pixels", height, width, maxImagePixels)
	}
	return nil
}

func cropped(p editable, rng *rand.Rand, top, left, height, width int) *tensor.Tensor {
	return moved(p, p.crop(top, left, height, width), rng, affine{1, 0, float64(left), 0, 1, float64(top)})
}

func resized(p editable, rng *rand.Rand, height, width int) *tensor.Tensor {
	h, w := p.size()
	return moved(p, p.resize(height, width), rng, affine{float64(w) / float64(width), 0, 0, 0, float64(h) / float64(height), 0})
}

// ToFloat converts uint8 to float32 between 0 and 1.
func ToFloat() Transform { return normalize("ToFloat", []float64{0}, []float64{1}) }

// Normalize is [ToFloat] and then (x − mean)/std. Each list has one value for every
// channel, or one for all.
func Normalize(mean, std []float64) Transform {
	return normalize("Normalize", slices.Clone(mean), slices.Clone(std))
}

func normalize(name string, mean, std []float64) Transform {
	var settings error
	if slices.ContainsFunc(std, func(s float64) bool { return !(s > 0) }) {
		settings = invalid("the standard deviations %v are not all positive", std)
	}
	return edit(name, settings, func(x *tensor.Tensor, p editable, _ *rand.Rand) (*tensor.Tensor, error) {
		if n := x.Dim(0); len(mean) != 1 && len(mean) != n || len(std) != 1 && len(std) != n {
			return nil, invalid("%d means and %d standard deviations do not fit %d channels", len(mean), len(std), n)
		}
		return p.normalize(mean, std), nil
	})
}

// Grayscale turns red, green and blue into one channel, 0.299·R + 0.587·G + 0.114·B.
// It leaves a single channel as it is.
func Grayscale() Transform {
	return edit("Grayscale", nil, func(x *tensor.Tensor, p editable, _ *rand.Rand) (*tensor.Tensor, error) {
		switch x.Dim(0) {
		case 1:
			return x, nil
		case 3:
			return p.grey(), nil
		}
		return nil, invalid("the image has %d channels, want 1 or 3", x.Dim(0))
	})
}

// RandomFlip mirrors half of all images, left to right.
func RandomFlip() Transform {
	return edit("RandomFlip", nil, func(x *tensor.Tensor, p editable, rng *rand.Rand) (*tensor.Tensor, error) {
		if rng.IntN(2) == 0 {
			return x, nil
		}
		return moved(p, p.flip(), rng, affine{-1, 0, float64(x.Dim(2)), 0, 1, 0}), nil
	})
}

// RandomCrop surrounds the image with padding zeros on each side, and cuts out a
// window at a random place. At the image's own size that is a random shift.
func RandomCrop(height, width, padding int) Transform {
	var settings error
	if padding < 0 || padding > maxImagePixels {
		settings = invalid("the padding %d is out of range", padding)
	}
	return edit("RandomCrop", cmp.Or(settings, checkSize(height, width)), func(_ *tensor.Tensor, p editable, rng *rand.Rand) (*tensor.Tensor, error) {
		h, w := p.size()
		if h+2*padding < height || w+2*padding < width {
			return nil, invalid("%d×%d does not fit in %d×%d with padding %d", height, width, h, w, padding)
		}
		return cropped(p, rng, rng.IntN(h+2*padding-height+1)-padding, rng.IntN(w+2*padding-width+1)-padding, height, width), nil
	})
}

// CenterCrop cuts out the middle. An image that is too small is padded with zeros.
func CenterCrop(height, width int) Transform {
	margin := func(excess int) int {
		if excess < 0 {
			return excess / 2
		}
		return int(math.RoundToEven(float64(excess) / 2))
	}
	return edit("CenterCrop", checkSize(height, width), func(_ *tensor.Tensor, p editable, rng *rand.Rand) (*tensor.Tensor, error) {
		h, w := p.size()
		return cropped(p, rng, margin(h-height), margin(w-width), height, width), nil
	})
}

// Resize scales to the given size, bilinearly and with antialiasing.
func Resize(height, width int) Transform {
	return edit("Resize", checkSize(height, width), func(_ *tensor.Tensor, p editable, rng *rand.Rand) (*tensor.Tensor, error) {
		return resized(p, rng, height, width), nil
	})
}

// ResizeShorter is a [Resize] that keeps the proportions, and gives the shorter
// side the given size.
func ResizeShorter(size int) Transform {
	return edit("ResizeShorter", checkSize(size, size), func(_ *tensor.Tensor, p editable, rng *rand.Rand) (*tensor.Tensor, error) {
		h, w := p.size()
		h, w = size*h/min(h, w), size*w/min(h, w)
		if err := checkSize(h, w); err != nil {
			return nil, err
		}
		return resized(p, rng, h, w), nil
	})
}

// RandomResizedCrop cuts out a random window, of at least minArea of the image
// and in proportions between 3:4 and 4:3, and resizes it. ImageNet's recipes
// use 0.08.
func RandomResizedCrop(height, width int, minArea float64) Transform {
	var settings error
	if !(minArea > 0 && minArea <= 1) {
		settings = invalid("the least area %g is not above 0 and at most 1", minArea)
	}
	resize := Resize(height, width)
	return edit("RandomResizedCrop", cmp.Or(settings, checkSize(height, width)), func(_ *tensor.Tensor, p editable, rng *rand.Rand) (*tensor.Tensor, error) {
		const widest = 4.0 / 3
		h, w := p.size()
		for range 10 {
			area := float64(h*w) * (minArea + (1-minArea)*rng.Float64())
			ratio := math.Pow(widest, 2*rng.Float64()-1)
			ch, cw := int(math.Round(math.Sqrt(area/ratio))), int(math.Round(math.Sqrt(area*ratio)))
			if 0 < ch && ch <= h && 0 < cw && cw <= w {
				return resize(cropped(p, rng, rng.IntN(h-ch+1), rng.IntN(w-cw+1), ch, cw), rng)
			}
		}
		ch, cw := min(h, int(math.Round(float64(w)*widest))), min(w, int(math.Round(float64(h)*widest)))
		return resize(cropped(p, rng, (h-ch)/2, (w-cw)/2, ch, cw), rng)
	})
}
