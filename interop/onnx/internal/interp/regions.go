package interp

import (
	"math"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

var regions = map[string]operator{"RoiAlign": roiAlign}

func roiAlign(c *call) *tensor.Tensor {
	cfg := autograd.RoIAlignConfig{
		Size: []int{c.int("output_height", 1), c.int("output_width", 1)}, Scale: c.float("spatial_scale", 1), Samples: c.int("sampling_ratio", 0),
		Aligned: c.frame.opset >= 16 && c.text("coordinate_transformation_mode", "half_pixel") == "half_pixel",
	}
	x, boxes := c.in(0), c.in(1)
	if boxes.Dim(0) == 0 {
		return c.Zeros(x.DType(), 0, x.Dim(1), cfg.Size[0], cfg.Size[1])
	}
	if choice(c, "mode", "avg", map[string]bool{"avg": true, "max": false}) {
		return c.RoIAlign(x, c.Concat(1, c.Unsqueeze(c.as(c.in(2), boxes.DType()), 1), boxes), cfg)
	}
	// The maximum is of the terms of each interpolation, and not of their sums.
	corners := tensor.ToSlice[float64](boxes)
	var results []*tensor.Tensor
	for box, image := range c.list(2, "") {
		results = append(results, c.Scope(func() *tensor.Tensor {
			y := c.Select(x, 0, image)
			for i, bins := range cfg.Size {
				places, weights := binTerms(cfg, corners[4*box+1-i], corners[4*box+3-i], bins, x.Dim(2+i))
				y = c.Mul(c.IndexSelect(y, 1+i, c.vector(places)), c.along(c.like(c.Input(tensor.FromSlice(weights))), 1+i, 3))
			}
			return c.Max(c.Reshape(y, y.Dim(0), cfg.Size[0], y.Dim(1)/cfg.Size[0], cfg.Size[1], y.Dim(2)/cfg.Size[1]), 2, 4)
		}))
	}
	return c.Stack(0, results...)
}

// binTerms lists, bin by bin along an axis of n pixels, the two neighbours of each sample.
func binTerms(cfg autograd.RoIAlignConfig, from, to float64, bins, n int) (places []int, weights []float64) {
	start, span := from*cfg.Scale-0.5, (to-from)*cfg.Scale
	if !cfg.Aligned {
		start, span = start+0.5, max(span, 1)
	}
	samples := float64(cfg.Samples)
	if samples <= 0 {
		samples = max(math.Ceil(span/float64(bins)), 1)
	}
	count := samples * float64(bins)
	if few := count <= maxTaps; !few {
		kernel.Failf("a box has %g samples along an axis", count)
	}
	for i := range int(count) {
		at := start + (float64(i)+0.5)*span/count
		inside := either(-1 <= at && at <= float64(n), 1.0, 0)
		whole, part := math.Modf(min(max(at, 0), float64(n-1)))
		places, weights = append(places, int(whole), min(int(whole)+1, n-1)), append(weights, inside*(1-part), inside*part)
	}
	return places, weights
}
