package ops

import (
	"math"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// A Rectifier is an activation that convolution and BatchNorm can fuse: ReLU or
// one of its kin. The zero Rectifier is no activation.
type Rectifier struct {
	on         bool
	slope, max float64
}

// ReLU is max(x, 0). Its gradient at 0 is 0.
func ReLU() Rectifier { return Rectifier{true, 0, math.Inf(1)} }

// ClampedReLU is min(max(x, 0), ceiling), for a positive ceiling: 6 gives ReLU6.
func ClampedReLU(ceiling float64) Rectifier { return Rectifier{true, 0, ceiling} }

// LeakyReLU is x where that is positive, and slope·x elsewhere.
func LeakyReLU(slope float64) Rectifier { return Rectifier{true, slope, math.Inf(1)} }

// Slope returns the factor on negative inputs.
func (r Rectifier) Slope() float64 {
	if !r.on {
		return 1
	}
	return r.slope
}

// Ceiling returns the largest output, which may be +Inf.
func (r Rectifier) Ceiling() float64 {
	if !r.on {
		return math.Inf(1)
	}
	return r.max
}

func (r Rectifier) kernel() kernel.Rectifier {
	if r.on && !(r.max > 0) {
		kernel.Failf("the ReLU's ceiling, %g, is not positive", r.max)
	}
	return kernel.Rectifier{Slope: r.slope, Max: r.max}
}

// Rectify applies r to each element of x. Integers keep their type, unless r has
// a slope, or a ceiling that is not whole.
func Rectify(c *Context, x *tensor.Tensor, r Rectifier) *tensor.Tensor {
	o := c.begin("Rectify", x)
	switch k := r.kernel(); {
	case !k.On():
	case !x.DType().IsFloat() && k.Slope == 0:
		x = Clamp(c, x, 0, k.Max)
	default:
		x = c.apply("Rectify", floats, kernel.Map{Op: kernel.Rectify, P: k.Slope, Q: k.Max}, x)
	}
	return o.Fresh(x)
}
