package interp

import (
	"math"
	"slices"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

var sampling = map[string]operator{
	"Resize": resize, "Upsample": resize,
	"GridSample": func(c *call) *tensor.Tensor {
		border := choice(c, "padding_mode", "zeros", map[string]autograd.Border{"zeros": 0, "border": autograd.Replicate, "reflection": autograd.Reflect})
		return c.GridSample(c.in(0), c.in(1), c.gridMode(), border)
	},
	"AffineGrid": func(c *call) *tensor.Tensor { return c.AffineGrid(c.in(0), c.gridMode(), c.list(1, "")[2:]...) },
}

func (c *call) gridMode() autograd.Interpolation {
	type pair = [2]autograd.Interpolation
	linear, cubic := pair{autograd.Linear, autograd.LinearAligned}, pair{autograd.Cubic, autograd.CubicAligned}
	return choice(c, "mode", "linear", map[string]pair{
		"nearest": {autograd.Nearest, autograd.NearestAligned}, "linear": linear, "bilinear": linear, "cubic": cubic, "bicubic": cubic,
	})[min(c.int("align_corners", 0), 1)]
}

// A stretch is the resizing of one axis.
type stretch struct {
	axis, in, out int
	scale         float64
	from, to      float64 // the region of interest, as shares of the axis
}

// maxTaps bounds the table of weights for one axis.
const maxTaps = 1 << 26

const cropMode = "tf_crop_and_resize"

func (c *call) transformation() string {
	if c.op == "Upsample" || c.frame.opset < 11 {
		return "asymmetric"
	}
	return c.text("coordinate_transformation_mode", "half_pixel")
}

// stretches lists the axes that change.
func (c *call) stretches() []stretch {
	x, scalesAt := c.peek(0), 2
	if c.op == "Upsample" || c.frame.opset < 11 {
		scalesAt = 1
	}
	list := mapped(axes(c.attrs["axes"].Ints, x.Rank()), func(axis int) stretch { return stretch{axis: axis, in: x.Dim(axis), to: 1} })
	sizes, scales := c.list(3, ""), c.attrs["scales"].Floats
	if len(sizes) > 0 {
		scales = mapped(upTo(min(len(sizes), len(list))), func(i int) float64 { return float64(sizes[i]) / float64(list[i].in) })
	} else if c.has(scalesAt) {
		scales = tensor.ToSlice[float64](c.peek(scalesAt))
	}
	if len(scales) != len(list) {
		kernel.Failf("there are %d scales or sizes for %d axes", len(scales), len(list))
	}
	common := choice(c, "keep_aspect_ratio_policy", "stretch", map[string]func([]float64) float64{
		"stretch": nil, "not_larger": slices.Min[[]float64], "not_smaller": slices.Max[[]float64],
	})
	for i := range list {
		s := &list[i]
		if c.transformation() == cropMode {
			region := tensor.ToSlice[float64](c.peek(1))
			s.from, s.to = region[i], region[len(list)+i]
		}
		switch s.scale = scales[i]; {
		case len(sizes) == 0:
			s.out = int(float32(s.scale) * float32(s.in))
		case common == nil:
			s.out = sizes[i]
		default:
			s.scale = common(scales)
			s.out = int(s.scale*float64(s.in) + 0.5)
		}
		// PyTorch and onnxruntime align the corners of the result as it is. ONNX's own tests want those of its length before rounding.
		if c.transformation() == "align_corners" && c.frame.producer == "pytorch" && s.in > 0 {
			s.scale = float64(s.out) / float64(s.in)
		}
		if s.out < 0 || s.out > maxTaps {
			kernel.Failf("cannot resize axis %d from %d by %g", s.axis, s.in, s.scale)
		}
	}
	if c.transformation() != cropMode && !slices.ContainsFunc(list, func(s stretch) bool { return s.in != s.out }) {
		return nil // as in onnxruntime, whatever the scales
	}
	return slices.DeleteFunc(list, func(s stretch) bool { return s.in == s.out && (s.scale == 1 || s.in == 0) && s.from == 0 && s.to == 1 })
}

// sources has, for each transformation, the coordinate in the input of a place in the result.
var sources = map[string]func(s stretch, at float64) float64{
	"asymmetric":           stretch.back,
	"half_pixel":           stretch.centre,
	"tf_half_pixel_for_nn": func(s stretch, at float64) float64 { return s.back(at + 0.5) },
	"half_pixel_symmetric": func(s stretch, at float64) float64 {
		return s.centre(at) + (float64(s.in)-float64(s.out)/s.scale)/2
	},
	"pytorch_half_pixel": func(s stretch, at float64) float64 {
		if s.out == 1 {
			return 0
		}
		return s.centre(at)
	},
	"align_corners": func(s stretch, at float64) float64 {
		if s.out == 1 {
			return 0
		}
		return at * float64(s.in-1) / (s.scale*float64(s.in) - 1)
	},
	cropMode: func(s stretch, at float64) float64 {
		if s.out == 1 {
			return (s.from + s.to) / 2 * float64(s.in-1)
		}
		return (s.from + at*(s.to-s.from)/float64(s.out-1)) * float64(s.in-1)
	},
}

func (s stretch) centre(at float64) float64 { return s.back(at+0.5) - 0.5 }

// back undoes the scale. A file holds that in float32, so a quotient that is a tie in float32 was meant as one.
func (s stretch) back(at float64) float64 {
	if v := float64(float32(at / s.scale)); 2*v == math.Round(2*v) {
		return v
	}
	return at / s.scale
}

func resize(c *call) *tensor.Tensor {
	y, list := c.in(0), c.stretches()
	if how, size, ok := c.ownResize(list); ok {
		return c.Resize(y, how, size...)
	}
	source := choice(c, "coordinate_transformation_mode", c.transformation(), sources)
	for _, s := range list {
		coordinates := mapped(upTo(s.out), func(at int) float64 {
			v := source(s, float64(at))
			if half := math.Round(2*v) / 2; math.Abs(v-half) < 1e-9 { // rounding must not tip a tie
				return half
			}
			return v
		})
		if c.text("mode", "nearest") == "nearest" {
			y = c.nearest(y, s, coordinates)
		} else {
			y = c.interpolate(c.floating(y), s, coordinates)
		}
		if c.transformation() == cropMode {
			outside := tensor.FromSlice(mapped(coordinates, func(v float64) bool { return v < 0 || v > float64(s.in-1) }))
			y = c.MaskedFill(y, c.along(c.Input(outside), s.axis, y.Rank()), c.float("extrapolation_value", 0))
		}
	}
	if y.DType() != c.peek(0).DType() {
		y = c.like(c.Round(y))
	}
	return y
}

// ownResize finds the cases that the tape has a kernel for.
func (c *call) ownResize(list []stretch) (how autograd.Interpolation, size []int, ok bool) {
	x, mode := c.peek(0), c.text("mode", "nearest")
	if mode == "nearest" {
		mode = c.text("nearest_mode", "")
	}
	how, ok = map[[2]string]autograd.Interpolation{
		{"floor", "asymmetric"}: autograd.Nearest, {"linear", "align_corners"}: autograd.LinearAligned,
		{"linear", "half_pixel"}: autograd.Linear, {"linear", "pytorch_half_pixel"}: autograd.Linear,
	}[[2]string{mode, c.transformation()}]
	size = x.Shape()
	for _, s := range list {
		size[s.axis] = s.out
		ok = ok && s.axis >= 2 && s.out > 1 && s.scale == float64(s.out)/float64(s.in)
	}
	return how, size[min(2, len(size)):], ok && len(list) > 0 && x.DType().IsFloat() && !c.is("antialias")
}

func (c *call) nearest(x *tensor.Tensor, s stretch, coordinates []float64) *tensor.Tensor {
	usual := "round_prefer_floor"
	if c.op == "Upsample" || c.frame.opset < 11 {
		usual = "floor"
	}
	round := choice(c, "nearest_mode", usual, map[string]func(float64) float64{
		"floor": math.Floor, "ceil": math.Ceil,
		"round_prefer_floor": func(v float64) float64 { return math.Ceil(v - 0.5) },
		"round_prefer_ceil":  func(v float64) float64 { return math.Floor(v + 0.5) },
	})
	return c.IndexSelect(x, s.axis, c.vector(mapped(coordinates, func(v float64) int { return min(max(int(round(v)), 0), s.in-1) })))
}

// A filter weighs the elements within a radius by their distance.
type filter struct {
	radius float64
	weight func(d float64) float64
}

func (c *call) filter() filter {
	a := c.float("cubic_coeff_a", -0.75)
	return choice(c, "mode", "", map[string]filter{
		"linear": {1, func(d float64) float64 { return max(1-d, 0) }},
		"cubic": {2, func(d float64) float64 {
			if d <= 1 {
				return ((a+2)*d-(a+3))*d*d + 1
			}
			d = min(d, 2)
			return a * (((d-5)*d+8)*d - 4)
		}},
	})
}

// interpolate makes each place a weighted sum of the elements around its coordinate.
func (c *call) interpolate(x *tensor.Tensor, s stretch, coordinates []float64) *tensor.Tensor {
	f, squeeze := c.filter(), 1.0
	if c.is("antialias") && s.out > 0 {
		squeeze = min(s.scale, 1)
	}
	taps := 2 * int(math.Ceil(f.radius/squeeze))
	if taps*s.out > maxTaps {
		kernel.Failf("cannot resize axis %d from %d by %g", s.axis, s.in, s.scale)
	}
	places, weights := make([]int, 0, taps*s.out), make([]float64, 0, taps*s.out)
	for _, v := range coordinates {
		sum := 0.0
		for tap := range taps {
			at := int(math.Floor(v)) + 1 - taps/2 + tap
			w := f.weight(math.Abs(float64(at)-v) * squeeze)
			if c.is("exclude_outside") && (at < 0 || at >= s.in) {
				w = 0
			}
			places, weights, sum = append(places, min(max(at, 0), s.in-1)), append(weights, w), sum+w
		}
		for i := len(weights) - taps; i < len(weights) && sum != 0; i++ {
			weights[i] /= sum
		}
	}
	factors := c.along(c.as(c.Input(tensor.FromSlice(weights)), x.DType()), s.axis, x.Rank())
	terms := c.Mul(c.IndexSelect(x, s.axis, c.vector(places)), factors)
	return c.as(c.Sum(c.Reshape(terms, slices.Replace(x.Shape(), s.axis, s.axis+1, s.out, taps)...), s.axis+1), x.DType())
}
