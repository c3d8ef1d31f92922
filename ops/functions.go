package ops

import (
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// Expm1 returns eˣ − 1, accurately near 0.
func Expm1(c *Context, x *tensor.Tensor) *tensor.Tensor {
	return c.apply("Expm1", floats, fn(kernel.Expm1), x)
}

// Erf returns the error function of x.
func Erf(c *Context, x *tensor.Tensor) *tensor.Tensor {
	return c.apply("Erf", floats, fn(kernel.Erf), x)
}

// Tan returns the tangent of x.
func Tan(c *Context, x *tensor.Tensor) *tensor.Tensor {
	return c.apply("Tan", floats, fn(kernel.Tan), x)
}

// Asin returns the inverse sine of x.
func Asin(c *Context, x *tensor.Tensor) *tensor.Tensor {
	return c.apply("Asin", floats, fn(kernel.Asin), x)
}

// Acos returns the inverse cosine of x.
func Acos(c *Context, x *tensor.Tensor) *tensor.Tensor {
	return c.apply("Acos", floats, fn(kernel.Acos), x)
}

// Atan returns the inverse tangent of x.
func Atan(c *Context, x *tensor.Tensor) *tensor.Tensor {
	return c.apply("Atan", floats, fn(kernel.Atan), x)
}

// Sinh returns the hyperbolic sine of x.
func Sinh(c *Context, x *tensor.Tensor) *tensor.Tensor {
	return c.apply("Sinh", floats, fn(kernel.Sinh), x)
}

// Cosh returns the hyperbolic cosine of x.
func Cosh(c *Context, x *tensor.Tensor) *tensor.Tensor {
	return c.apply("Cosh", floats, fn(kernel.Cosh), x)
}

// Asinh returns the inverse hyperbolic sine of x.
func Asinh(c *Context, x *tensor.Tensor) *tensor.Tensor {
	return c.apply("Asinh", floats, fn(kernel.Asinh), x)
}

// Acosh returns the inverse hyperbolic cosine of x.
func Acosh(c *Context, x *tensor.Tensor) *tensor.Tensor {
	return c.apply("Acosh", floats, fn(kernel.Acosh), x)
}

// Atanh returns the inverse hyperbolic tangent of x.
func Atanh(c *Context, x *tensor.Tensor) *tensor.Tensor {
	return c.apply("Atanh", floats, fn(kernel.Atanh), x)
}

// Atan2 returns the angle of the point (x, y), from −π to π.
func Atan2(c *Context, y, x *tensor.Tensor) *tensor.Tensor {
	return c.apply("Atan2", floats, fn(kernel.Atan2), y, x)
}

// Fmod returns what is left of a after division by b, with a's sign, as Go's % does.
// For integers it is 0 where b is.
func Fmod(c *Context, a, b *tensor.Tensor) *tensor.Tensor {
	return c.apply("Fmod", numbers, fn(kernel.Fmod), a, b)
}
