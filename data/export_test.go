package data

import "github.com/spoolml/spool/tensor"

// For fuzzing without files.
var (
	DecodeCIFAR  = decodeCIFAR
	CIFARTensors = cifarTensors
)

// The steps of random transforms, at given settings.

func RandChange(x *tensor.Tensor, change int, strength float64) *tensor.Tensor {
	return randChange(pictureOf[uint8](x), nil, change, strength)
}

func Jitter[T level](x *tensor.Tensor, factor, hue float64) *tensor.Tensor {
	return pictureOf[T](x).brighten(factor).contrast(factor).saturate(factor).turnHue(hue).tensor()
}

func Turn(x *tensor.Tensor, angle, scale, shear, right, down float64) *tensor.Tensor {
	p := pictureOf[uint8](x)
	return warped(p, nil, turning(p, angle, scale, shear, right, down))
}
