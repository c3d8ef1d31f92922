package data

import (
	"cmp"
	"math"
	"math/rand/v2"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// Mixup is for [WithBatchTransforms]. It blends each float32 input with the one before
// it in the batch, by a share drawn from Beta(alpha, alpha), for which 0.2 is usual. The
// labels become float32 [batch, classes], blended likewise, as SoftCrossEntropy takes them.
func Mixup(classes int, alpha float64) SampleTransform {
	return mixer("Mixup", classes, alpha, func(x *tensor.Tensor, own float64, _ *rand.Rand) (*tensor.Tensor, float64) {
		if x.DType() != tensor.Float32 {
			kernel.Failf("want float32 inputs, not %v: add ToFloat or Normalize", x.DType())
		}
		values := tensor.ToSlice[float32](x)
		blendRows(values, x.Dim(0), own)
		return tensor.Wrap(values, x.Shape()...), own
	})
}

// CutMix is [Mixup] that pastes a rectangle of one image into the other, and blends
// the labels by their areas. The usual alpha is 1.
func CutMix(classes int, alpha float64) SampleTransform {
	return mixer("CutMix", classes, alpha, func(x *tensor.Tensor, own float64, rng *rand.Rand) (*tensor.Tensor, float64) {
		if x.Rank() != 4 {
			kernel.Failf("want images [batch channels height width], not %s", describe(x))
		}
		if x.Len() == 0 {
			return x, own
		}
		span := func(size int) (from, to int) {
			centre, half := rng.IntN(size), int(math.Sqrt(1-own)/2*float64(size))
			return max(centre-half, 0), min(centre+half, size)
		}
		height, width, size := x.Dim(2), x.Dim(3), x.DType().Size()
		left, right := span(width)
		top, bottom := span(height)
		src := tensor.ToBytes(x)
		out := tensor.FromBytes(x.DType(), src, x.Shape()...)
		dst, image := kernel.Region(out).Bytes(), len(src)/x.Dim(0)
		for plane := range x.Dim(0) * x.Dim(1) {
			for y := top; y < bottom; y++ {
				at := ((plane*height+y)*width + left) * size
				copy(dst[at:][:(right-left)*size], src[(at+len(src)-image)%len(src):])
			}
		}
		return out, 1 - float64((right-left)*(bottom-top))/float64(width*height)
	})
}

// mixer takes a function that is given the share that each input should keep, and
// returns the share that it did.
func mixer(name string, classes int, alpha float64, mix func(x *tensor.Tensor, own float64, rng *rand.Rand) (*tensor.Tensor, float64)) SampleTransform {
	run := func(s Sample, rng *rand.Rand) (_ Sample, err error) {
		defer kernel.Catch(&err)
		x, y := s.field(0), s.field(1)
		switch {
		case classes < 1 || !(alpha > 0) || math.IsInf(alpha, 0):
			return nil, invalid("the number of classes %d or the alpha %g is not positive", classes, alpha)
		case x == nil || y == nil || x.Rank() == 0 || y.Rank() == 0 || x.Dim(0) != y.Dim(0):
			return nil, invalid("want a batch of inputs and labels, not %s and %s", describe(x), describe(y))
		}
		targets := oneHot(y, classes)
		x, own := mix(x, beta(rng, alpha), rng)
		blendRows(targets, x.Dim(0), own)
		return s.with(0, x).with(1, tensor.Wrap(targets, x.Dim(0), classes)), nil
	}
	return func(s Sample, rng *rand.Rand) (Sample, error) {
		s, err := run(s, rng)
		if err != nil {
			return nil, invalid("%s: %v", name, err)
		}
		return s, nil
	}
}

// oneHot returns a batch's probabilities of each class, which y may be already.
func oneHot(y *tensor.Tensor, classes int) []float32 {
	if y.Rank() == 2 && y.Dim(1) == classes && y.DType().IsFloat() {
		return tensor.ToSlice[float32](y)
	}
	if y.Rank() != 1 || y.DType() != tensor.Int64 {
		kernel.Failf("want int64 labels [batch] or floats [batch %d], not %s", classes, describe(y))
	}
	targets := make([]float32, y.Len()*classes)
	for i, label := range tensor.ToSlice[int](y) {
		if label < 0 || label >= classes {
			kernel.Failf("the label %d is out of range for %d classes", label, classes)
		}
		targets[i*classes+label] = 1
	}
	return targets
}

// blendRows mixes each row with the one before it, and the first with the last.
func blendRows(values []float32, rows int, own float64) {
	width := len(values) / cmp.Or(rows, 1)
	before := append([]float32(nil), values[len(values)-width:]...)
	for i := range rows {
		row := values[i*width:][:width]
		for j, v := range row {
			row[j], before[j] = float32(own)*v+float32(1-own)*before[j], v
		}
	}
}

// beta draws from Beta(alpha, alpha), as the share of one of two gamma variables.
func beta(rng *rand.Rand, alpha float64) float64 {
	// Marsaglia and Tsang's method, in logarithms so that a small alpha does not underflow.
	logGamma := func() float64 {
		for d := alpha + 2.0/3; ; {
			x := rng.NormFloat64()
			if v := math.Pow(1+x/math.Sqrt(9*d), 3); v > 0 && -rng.ExpFloat64() < x*x/2+d*(1-v+math.Log(v)) {
				return math.Log(v) - rng.ExpFloat64()/alpha
			}
		}
	}
	a, b := logGamma(), logGamma()
	return 1 / (1 + math.Exp(b-a))
}
