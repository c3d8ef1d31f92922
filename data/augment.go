package data

import (
	"cmp"
	"math"
	"math/rand/v2"

	"github.com/spoolml/spool/tensor"
)

// within returns a number drawn evenly between two.
func within(rng *rand.Rand, low, high float64) float64 { return low + (high-low)*rng.Float64() }

// inRange returns an error unless a setting is from 0 to most.
func inRange(name string, value, most float64) error {
	if !(0 <= value && value <= most) {
		return invalid("the %s %g is not between 0 and %g", name, value, most)
	}
	return nil
}

// RandomVerticalFlip turns half of all images upside down.
func RandomVerticalFlip() Transform {
	return edit("RandomVerticalFlip", nil, func(x *tensor.Tensor, p editable, rng *rand.Rand) (*tensor.Tensor, error) {
		if rng.IntN(2) == 0 {
			return x, nil
		}
		return moved(p, p.upend(), rng, affine{1, 0, 0, 0, -1, float64(x.Dim(1))}), nil
	})
}

// An AffineConfig gives the ranges of [RandomAffine]. A zero leaves that change out.
type AffineConfig struct {
	Degrees            float64 // of rotation, either way
	Shift              float64 // either way, as a share of the width and of the height
	MinScale, MaxScale float64
	Shear              float64 // in degrees either way, along the rows
}

// RandomRotation turns the image by up to so many degrees either way; see [RandomAffine].
func RandomRotation(degrees float64) Transform { return RandomAffine(AffineConfig{Degrees: degrees}) }

// RandomAffine shears, turns and scales the image about its centre, and shifts it. It
// interpolates bilinearly and keeps the size, with zeros where the image has gone.
func RandomAffine(c AffineConfig) Transform {
	if c.MinScale == 0 && c.MaxScale == 0 {
		c.MinScale, c.MaxScale = 1, 1
	}
	settings := cmp.Or(inRange("rotation", c.Degrees, 360), inRange("shift", c.Shift, 1), inRange("shear", c.Shear, 89))
	if !(0 < c.MinScale && c.MinScale <= c.MaxScale) || math.IsInf(c.MaxScale, 0) {
		settings = invalid("the scales %g to %g are not positive and in order", c.MinScale, c.MaxScale)
	}
	return edit("RandomAffine", settings, func(_ *tensor.Tensor, p editable, rng *rand.Rand) (*tensor.Tensor, error) {
		height, width := p.size()
		shift := func(size int) float64 { return math.Round(within(rng, -c.Shift, c.Shift) * float64(size)) }
		angle, right, down := within(rng, -c.Degrees, c.Degrees), shift(width), shift(height)
		return warped(p, rng, turning(p, angle, within(rng, c.MinScale, c.MaxScale), within(rng, -c.Shear, c.Shear), right, down)), nil
	})
}

// turning returns where an image's points go. A positive angle is clockwise.
func turning(p editable, angle, scale, shear, right, down float64) affine {
	sin, cos := math.Sincos(angle * math.Pi / 180)
	slant := math.Tan(shear * math.Pi / 180)
	height, width := p.size()
	m := affine{scale * cos, -scale * (cos*slant + sin), 0, scale * sin, scale * (cos - sin*slant), 0}
	x, y := m.at(float64(width)/2, float64(height)/2)
	m[2], m[5] = float64(width)/2+right-x, float64(height)/2+down-y
	return m
}

func warped(p editable, rng *rand.Rand, forward affine) *tensor.Tensor {
	back := forward.inverse()
	return moved(p, p.warp(back), rng, back)
}

func checkColours(x *tensor.Tensor) error {
	if x.Dim(0) != 1 && x.Dim(0) != 3 {
		return invalid("the image has %d channels, want 1 or 3", x.Dim(0))
	}
	return nil
}

// ColorJitter multiplies the brightness, contrast and saturation by factors that are
// within the given amounts of 1, and turns the hue by up to that share of a circle (at
// most 0.5), in a random order. Floats are taken to lie between 0 and 1.
func ColorJitter(brightness, contrast, saturation, hue float64) Transform {
	const most = math.MaxFloat32
	settings := cmp.Or(inRange("brightness", brightness, most), inRange("contrast", contrast, most), inRange("saturation", saturation, most), inRange("hue", hue, 0.5))
	amounts := [...]float64{brightness, contrast, saturation, hue}
	changes := [...]func(editable, float64) editable{editable.brighten, editable.contrast, editable.saturate, editable.turnHue}
	return edit("ColorJitter", settings, func(x *tensor.Tensor, p editable, rng *rand.Rand) (*tensor.Tensor, error) {
		if err := checkColours(x); err != nil {
			return nil, err
		}
		for _, i := range rng.Perm(len(changes)) {
			low, high := max(1-amounts[i], 0), 1+amounts[i]
			if i == len(changes)-1 {
				low, high = -hue, hue
			}
			if low < high {
				p = changes[i](p, within(rng, low, high))
			}
		}
		return p.tensor(), nil
	})
}

// RandAugment applies so many of 14 changes, picked at random, at a magnitude from 0 to
// 30. The usual settings are 2 and 9. It takes uint8 only.
func RandAugment(changes, magnitude int) Transform {
	settings := cmp.Or(inRange("number of changes", float64(changes), 100), inRange("magnitude", float64(magnitude), 30))
	return edit("RandAugment", settings, func(x *tensor.Tensor, _ editable, rng *rand.Rand) (*tensor.Tensor, error) {
		if x.DType() != tensor.Uint8 {
			return nil, invalid("want uint8, not %v: put it before ToFloat or Normalize", x.DType())
		}
		if err := checkColours(x); err != nil {
			return nil, err
		}
		for range changes {
			x = randChange(pictureOf[uint8](x), rng, rng.IntN(randChanges), float64(magnitude)/30*float64(1-2*rng.IntN(2)))
		}
		return x, nil
	})
}

const randChanges = 14

// randChange applies one of RandAugment's changes, at a strength from -1 to 1.
func randChange(p picture[uint8], rng *rand.Rand, change int, strength float64) *tensor.Tensor {
	shift := func(size int) float64 { return math.Trunc(150.0 / 331 * float64(size) * strength) }
	factor, size := 1+0.9*strength, math.Abs(strength)
	switch change {
	case 1:
		return warped(p, rng, affine{1, -0.3 * strength, 0, 0, 1, 0})
	case 2:
		return warped(p, rng, affine{1, 0, 0, -0.3 * strength, 1, 0})
	case 3:
		return warped(p, rng, affine{1, 0, shift(p.width), 0, 1, 0})
	case 4:
		return warped(p, rng, affine{1, 0, 0, 0, 1, shift(p.height)})
	case 5:
		return warped(p, rng, turning(p, -30*strength, 1, 0, 0, 0))
	case 6:
		return p.brighten(factor).tensor()
	case 7:
		return p.saturate(factor).tensor()
	case 8:
		return p.contrast(factor).tensor()
	case 9:
		return p.sharpen(factor).tensor()
	case 10:
		return retone(p, posterized(int(math.RoundToEven(4*size))))
	case 11:
		return retone(p, solarized(255*(1-size)))
	case 12:
		return retone(p, stretched)
	case 13:
		return retone(p, equalized)
	}
	return p.tensor()
}

// RandomErasing sets a random rectangle to zero, with some probability. It has 2% to
// 33% of the area, and proportions from 3:10 to 10:3. After [Normalize], zero is the mean.
func RandomErasing(probability float64) Transform {
	return edit("RandomErasing", inRange("probability", probability, 1), func(x *tensor.Tensor, p editable, rng *rand.Rand) (*tensor.Tensor, error) {
		height, width := p.size()
		for try, erasing := 0, rng.Float64() < probability; erasing && try < 10; try++ {
			area, ratio := float64(height*width)*within(rng, 0.02, 0.33), math.Exp(within(rng, math.Log(0.3), math.Log(3.3)))
			if h, w := int(math.Round(math.Sqrt(area*ratio))), int(math.Round(math.Sqrt(area/ratio))); h < height && w < width {
				return p.erase(rng.IntN(height-h+1), rng.IntN(width-w+1), h, w), nil
			}
		}
		return x, nil
	})
}
