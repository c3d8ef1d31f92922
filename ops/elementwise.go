package ops

import (
	"math"

	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// A domain is the types on which an element-wise function is computed.
type domain uint8

const (
	numbers domain = iota // any type
	floats                // integers become float32
	tests                 // any type, giving bool
)

// apply promotes and broadcasts m's operands and runs it.
func (c *Context) apply(name string, d domain, m kernel.Map, operands ...*tensor.Tensor) *tensor.Tensor {
	o := c.begin(name, operands...)
	dtype := kernel.Promote(operands...)
	switch {
	case d == floats && !dtype.IsFloat():
		dtype = tensor.Float32
	case dtype != tensor.Bool:
	case m.Op == kernel.Sub:
		kernel.Failf("bools cannot be subtracted: cast them, or use NotEqual")
	case m.Op == kernel.Affine || m.Op == kernel.Clamp:
		dtype = tensor.Int64
	}
	var cast [3]*tensor.Tensor
	for i, x := range operands {
		cast[i] = o.Cast(x, dtype)
	}
	m.A, m.B, m.C = cast[0], cast[1], cast[2]
	if d == tests {
		dtype = tensor.Bool
	}
	return o.End(o.Apply(m, dtype))
}

func fn(op kernel.MapOp) kernel.Map { return kernel.Map{Op: op} }

// keeping returns the domain in which integers stay integers if they can.
func keeping(scalars ...float64) domain {
	for _, v := range scalars {
		if v != math.Trunc(v) {
			return floats
		}
	}
	return numbers
}

// Add returns a + b. Like all element-wise operations it broadcasts by NumPy's
// rules and promotes types by PyTorch's.
func Add(c *Context, a, b *tensor.Tensor) *tensor.Tensor {
	return c.apply("Add", numbers, fn(kernel.Add), a, b)
}

// Sub returns a − b. They cannot both be bools.
func Sub(c *Context, a, b *tensor.Tensor) *tensor.Tensor {
	return c.apply("Sub", numbers, fn(kernel.Sub), a, b)
}

// Mul returns a·b.
func Mul(c *Context, a, b *tensor.Tensor) *tensor.Tensor {
	return c.apply("Mul", numbers, fn(kernel.Mul), a, b)
}

// Div returns a/b, as floats.
func Div(c *Context, a, b *tensor.Tensor) *tensor.Tensor {
	return c.apply("Div", floats, fn(kernel.Div), a, b)
}

// Pow returns aᵇ, as floats.
func Pow(c *Context, a, b *tensor.Tensor) *tensor.Tensor {
	return c.apply("Pow", floats, fn(kernel.Pow), a, b)
}

// Minimum returns the smaller of a and b, or NaN if either is.
func Minimum(c *Context, a, b *tensor.Tensor) *tensor.Tensor {
	return c.apply("Minimum", numbers, fn(kernel.Min), a, b)
}

// Maximum returns the larger of a and b, or NaN if either is.
func Maximum(c *Context, a, b *tensor.Tensor) *tensor.Tensor {
	return c.apply("Maximum", numbers, fn(kernel.Max), a, b)
}

// MulAdd returns a·b + addend in one pass, as floats.
func MulAdd(c *Context, a, b, addend *tensor.Tensor) *tensor.Tensor {
	return c.apply("MulAdd", floats, fn(kernel.MulAdd), a, b, addend)
}

// Affine returns scale·x + shift. If both are whole numbers, integers keep their
// type and wrap around: cast uint8 pixels to floats first.
func Affine(c *Context, x *tensor.Tensor, scale, shift float64) *tensor.Tensor {
	d := floats
	if whole(scale) && whole(shift) {
		d = numbers
	}
	return c.apply("Affine", d, kernel.Map{Op: kernel.Affine, P: scale, Q: shift}, x)
}

// PowScalar returns xᵖ, as floats.
func PowScalar(c *Context, x *tensor.Tensor, p float64) *tensor.Tensor {
	return c.apply("PowScalar", floats, kernel.Map{Op: kernel.PowScalar, P: p}, x)
}

// Clamp returns min(max(x, lo), hi). Either bound may be infinite.
func Clamp(c *Context, x *tensor.Tensor, lo, hi float64) *tensor.Tensor {
	return c.apply("Clamp", keeping(lo, hi), kernel.Map{Op: kernel.Clamp, P: lo, Q: hi}, x)
}

// Abs returns |x|.
func Abs(c *Context, x *tensor.Tensor) *tensor.Tensor {
	return c.apply("Abs", numbers, fn(kernel.Abs), x)
}

// Sign returns −1, 0 or 1.
func Sign(c *Context, x *tensor.Tensor) *tensor.Tensor {
	return c.apply("Sign", numbers, fn(kernel.Sign), x)
}

// Floor returns ⌊x⌋.
func Floor(c *Context, x *tensor.Tensor) *tensor.Tensor {
	if x != nil && !x.DType().IsFloat() {
		return c.apply("Floor", numbers, fn(kernel.Copy), x)
	}
	return c.apply("Floor", floats, fn(kernel.Floor), x)
}

// Round returns the nearest whole number, and the even one of two.
func Round(c *Context, x *tensor.Tensor) *tensor.Tensor {
	if x != nil && !x.DType().IsFloat() {
		return c.apply("Round", numbers, fn(kernel.Copy), x)
	}
	return c.apply("Round", floats, fn(kernel.Round), x)
}

// Exp returns eˣ.
func Exp(c *Context, x *tensor.Tensor) *tensor.Tensor {
	return c.apply("Exp", floats, fn(kernel.Exp), x)
}

// Log returns the natural logarithm of x.
func Log(c *Context, x *tensor.Tensor) *tensor.Tensor {
	return c.apply("Log", floats, fn(kernel.Log), x)
}

// Log1p returns log(1 + x), accurately near 0.
func Log1p(c *Context, x *tensor.Tensor) *tensor.Tensor {
	return c.apply("Log1p", floats, fn(kernel.Log1p), x)
}

// Sqrt returns √x.
func Sqrt(c *Context, x *tensor.Tensor) *tensor.Tensor {
	return c.apply("Sqrt", floats, fn(kernel.Sqrt), x)
}

// Rsqrt returns 1/√x.
func Rsqrt(c *Context, x *tensor.Tensor) *tensor.Tensor {
	return c.apply("Rsqrt", floats, fn(kernel.Rsqrt), x)
}

// Sin returns the sine of x.
func Sin(c *Context, x *tensor.Tensor) *tensor.Tensor {
	return c.apply("Sin", floats, fn(kernel.Sin), x)
}

// Cos returns the cosine of x.
func Cos(c *Context, x *tensor.Tensor) *tensor.Tensor {
	return c.apply("Cos", floats, fn(kernel.Cos), x)
}

// Tanh returns the hyperbolic tangent of x.
func Tanh(c *Context, x *tensor.Tensor) *tensor.Tensor {
	return c.apply("Tanh", floats, fn(kernel.Tanh), x)
}

// Sigmoid returns 1/(1 + e⁻ˣ).
func Sigmoid(c *Context, x *tensor.Tensor) *tensor.Tensor {
	return c.apply("Sigmoid", floats, fn(kernel.Sigmoid), x)
}

// Softplus returns log(1 + eˣ), without overflow.
func Softplus(c *Context, x *tensor.Tensor) *tensor.Tensor {
	return c.apply("Softplus", floats, fn(kernel.Softplus), x)
}

// SiLU returns x·sigmoid(x).
func SiLU(c *Context, x *tensor.Tensor) *tensor.Tensor {
	return c.apply("SiLU", floats, fn(kernel.SiLU), x)
}

// GELU returns x·Φ(x), where Φ is the normal distribution function.
func GELU(c *Context, x *tensor.Tensor) *tensor.Tensor {
	return c.apply("GELU", floats, fn(kernel.GELU), x)
}

// GELUTanh is GELU with Φ approximated by tanh.
func GELUTanh(c *Context, x *tensor.Tensor) *tensor.Tensor {
	return c.apply("GELUTanh", floats, fn(kernel.GELUTanh), x)
}

// Equal returns the bool tensor a == b.
func Equal(c *Context, a, b *tensor.Tensor) *tensor.Tensor {
	return c.apply("Equal", tests, fn(kernel.Equal), a, b)
}

// NotEqual returns the bool tensor a != b.
func NotEqual(c *Context, a, b *tensor.Tensor) *tensor.Tensor {
	return c.apply("NotEqual", tests, fn(kernel.NotEqual), a, b)
}

// Less returns the bool tensor a < b.
func Less(c *Context, a, b *tensor.Tensor) *tensor.Tensor {
	return c.apply("Less", tests, fn(kernel.Less), a, b)
}

// LessEqual returns the bool tensor a <= b.
func LessEqual(c *Context, a, b *tensor.Tensor) *tensor.Tensor {
	return c.apply("LessEqual", tests, fn(kernel.LessEqual), a, b)
}

// Where returns a where the bool tensor cond is true, and b elsewhere.
func Where(c *Context, cond, a, b *tensor.Tensor) *tensor.Tensor {
	o := c.begin("Where", cond, a, b)
	exec.Expect("the condition", cond, tensor.Bool, kernel.Shape(cond)...)
	dtype := kernel.Promote(a, b)
	return o.End(o.Apply(kernel.Map{Op: kernel.Where, A: o.Cast(a, dtype), B: o.Cast(b, dtype), C: cond}, dtype))
}
