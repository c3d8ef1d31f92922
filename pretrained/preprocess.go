package pretrained

import (
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/spoolml/spool/data"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// Preprocessing is how an image becomes a network's input: it is resized, its centre is cut
// out, and its levels are normalised.
type Preprocessing struct {
	Resize    int  // the length that the shorter side gets
	Squash    bool // the longer side gets it too
	Bicubic   bool // in place of bilinear
	Size      int  // the side of the square that is cut out
	RoundDown bool // half of an odd margin, as transformers does, in place of to an even number
	Mean, Std []float64
}

// Apply maps an image as data.DecodeImage returns it, uint8 [channels, height, width], to
// float32 [channels, Size, Size]. Its pixels are those of Pillow, with which published
// accuracies were measured. It is a data.Transform, and does not use rng.
func (p Preprocessing) Apply(x *tensor.Tensor, rng *rand.Rand) (_ *tensor.Tensor, err error) {
	defer kernel.Catch(&err)
	if x == nil || x.Rank() != 3 || x.DType() != tensor.Uint8 || x.Len() == 0 {
		return nil, fmt.Errorf("spool: preprocessing takes one image of uint8 [channels, height, width]: %w", tensor.ErrInvalid)
	}
	if p.Size < 1 || p.Resize < p.Size || p.Resize > 1<<14 {
		return nil, fmt.Errorf("spool: cannot cut %d pixels out of an image resized to %d: %w", p.Size, p.Resize, tensor.ErrInvalid)
	}
	height, width := x.Dim(1), x.Dim(2)
	filter := func(length int) []tap {
		resized := p.Resize
		if !p.Squash {
			resized = p.Resize * length / min(height, width)
		}
		return p.taps(length, resized)
	}
	pixels := resample(tensor.ToSlice[uint8](x), x.Dim(0), height, width, filter(width))
	pixels = resample(pixels, x.Dim(0), p.Size, height, filter(height))
	return data.Normalize(p.Mean, p.Std)(tensor.Wrap(pixels, x.Dim(0), p.Size, p.Size), rng)
}

// A tap is the run of pixels that makes a new one, and their weights in fixed point.
type tap struct {
	first   int
	weights []int32
}

const fractionBits = 22

// taps returns those of the middle Size pixels of a line that is resized. The filter
// widens when the line shrinks, so that it antialiases.
func (p Preprocessing) taps(from, to int) []tap {
	curve, reach := func(x float64) float64 { return max(1-x, 0) }, 1.0
	if p.Bicubic {
		curve, reach = cubic, 2
	}
	scale, margin := float64(from)/float64(to), math.RoundToEven(float64(to-p.Size)/2)
	if p.RoundDown {
		margin = float64((to - p.Size) / 2)
	}
	stretch, taps := max(scale, 1), make([]tap, p.Size)
	for i := range taps {
		centre := (margin + float64(i) + 0.5) * scale
		first, end := max(int(centre-reach*stretch+0.5), 0), min(int(centre+reach*stretch+0.5), from)
		weight := func(j int) float64 { return curve(math.Abs((float64(j) - centre + 0.5) * (1 / stretch))) }
		total := 0.0
		for j := first; j < end; j++ {
			total += weight(j)
		}
		taps[i].first = first
		for j := first; j < end; j++ {
			taps[i].weights = append(taps[i].weights, int32(math.Round(weight(j)/total*(1<<fractionBits))))
		}
	}
	return taps
}

// cubic is Keys' filter with a = −0.5, for x ≥ 0.
func cubic(x float64) float64 {
	switch {
	case x < 1:
		return (1.5*x-2.5)*x*x + 1
	case x < 2:
		return -0.5 * (((x-5)*x+8)*x - 4)
	}
	return 0
}

// resample filters the rows of [channels, rows, length], and transposes the result,
// so that a second call filters the columns and turns it back.
func resample(pixels []uint8, channels, rows, length int, taps []tap) []uint8 {
	out := make([]uint8, channels*len(taps)*rows)
	for line := range channels * rows {
		src, dst := pixels[line*length:][:length], out[line/rows*len(taps)*rows+line%rows:]
		for i, t := range taps {
			sum := int32(1 << (fractionBits - 1))
			for j, v := range src[t.first:][:len(t.weights)] {
				sum += int32(v) * t.weights[j]
			}
			dst[i*rows] = uint8(min(max(sum>>fractionBits, 0), 255))
		}
	}
	return out
}
