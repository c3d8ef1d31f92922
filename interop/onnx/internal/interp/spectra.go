package interp

import (
	"math"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

var spectra = map[string]operator{
	"DFT": dft, "STFT": stft,
	"HannWindow": cosineWindow(0.5, 0.5), "HammingWindow": cosineWindow(25.0/46, 21.0/46), "BlackmanWindow": cosineWindow(0.42, 0.5, 0.08),
}

// cosineWindow makes the operator for a₀ − a₁·cos θ + a₂·cos 2θ …
func cosineWindow(terms ...float64) operator {
	return func(c *call) *tensor.Tensor {
		n := int(c.number(0, "", 0))
		angles := c.Scale(c.floating(c.count(n)), 2*math.Pi/float64(n-1+min(c.int("periodic", 1), 1)))
		y := c.Zeros(tensor.Float64, n)
		for k, a := range terms {
			y = c.Add(y, c.Scale(c.Cos(c.Scale(angles, float64(k))), a*math.Pow(-1, float64(k))))
		}
		return c.as(y, c.dtype("output_datatype", tensor.Float32))
	}
}

// longestTransform bounds the matrix that a transform multiplies by.
const longestTransform = 1 << 13

// transform returns the first sums over j of x[…, j]·exp(−2πi·jk/n), in float64. The last
// axis of x has the real part and perhaps the imaginary, and the result's has both.
func (c *call) transform(x *tensor.Tensor, sums int) *tensor.Tensor {
	n := x.Dim(-2)
	if n > longestTransform {
		kernel.Failf("the length of the transform, %d, is above %d", n, longestTransform)
	}
	x = c.as(x, tensor.Float64)
	turns := c.Remainder(c.Mul(c.Unsqueeze(c.count(n), 1), c.count(sums)), c.Full(tensor.Int64, float64(n)))
	// The host makes the n sines and cosines, which onnxruntime could not in an export.
	sines, cosines := make([]float64, n), make([]float64, n)
	for i := range n {
		if sines[i], cosines[i] = math.Sincos(-2 * math.Pi * float64(i) / float64(n)); 2*i == n {
			sines[i] = 0 // its rounding would give a real sum a phase
		}
	}
	table := func(values []float64) *tensor.Tensor {
		return c.Reshape(c.IndexSelect(c.Input(tensor.FromSlice(values)), 0, c.flat(turns)), n, sums)
	}
	cos, sin := table(cosines), table(sines)
	part := c.Select(x, -1, 0)
	re, im := c.MatMul(part, cos), c.MatMul(part, sin)
	if x.Dim(-1) == 2 {
		part = c.Select(x, -1, 1)
		re, im = c.Sub(re, c.MatMul(part, sin)), c.Add(im, c.MatMul(part, cos))
	}
	return c.Stack(-1, re, im)
}

func dft(c *call) *tensor.Tensor {
	x, inverse, onesided := c.in(0), c.is("inverse"), c.is("onesided")
	axis := within(first(c.list(2, "axis"), either(c.frame.opset < 20, 1, -2)), x.Rank())
	x = c.as(c.Transpose(x, axis, -2), tensor.Float64)
	n := first(c.list(1, ""), either(inverse && onesided, 2*x.Dim(-2)-2, x.Dim(-2)))
	if n < 1 || n > longestTransform {
		kernel.Failf("the length of the transform, %d, is not from 1 to %d", n, longestTransform)
	}
	x = c.Pad(x, 0, 0, 0, 0, n-x.Dim(-2))
	if !inverse {
		return c.like(c.Transpose(c.transform(x, either(onesided, n/2+1, n)), axis, -2))
	}
	if onesided { // each frequency but the first and the middle also stands for its mirror image
		twice := c.Scale(c.count(n), 2)
		counts := c.Add(c.Sign(c.Sub(c.scalar(twice, float64(n)), twice)), c.Sign(twice))
		x = c.Mul(x, c.Unsqueeze(counts, 1))
	}
	// The inverse is the transform with all its sums but the first in reverse order.
	y := c.Scale(c.Roll(c.Flip(c.transform(x, n), -2), 1, -2), 1/float64(n))
	return c.like(c.Transpose(c.Slice(y, -1, 0, either(onesided, 1, 2), 1), axis, -2))
}

func stft(c *call) *tensor.Tensor {
	x, n := c.in(0), first(c.list(3, ""), c.peek(0).Dim(1))
	if x.Rank() == 2 { // as PyTorch gives a real signal
		x = c.Unsqueeze(x, 2)
	}
	if c.has(2) {
		n = c.peek(2).Len()
	}
	frames := c.Windows(x, 1, n, first(c.list(1, ""), 0))
	if c.has(2) {
		frames = c.Mul(frames, c.in(2))
	}
	return c.like(c.transform(c.Transpose(frames, 2, 3), either(c.int("onesided", 1) != 0, n/2+1, n)))
}
