package main

import (
	"math"

	"github.com/spoolml/spool/tensor"
)

var creationRows = []row{
	{"zeros", "shape dtype", func(t *Tape, a *args) any { return t.Zeros(a.dtype(tensor.Float32), a.ints("shape")...) }},
	{"ones", "shape dtype", func(t *Tape, a *args) any { return t.Ones(a.dtype(tensor.Float32), a.ints("shape")...) }},
	{"full", "shape value dtype", func(t *Tape, a *args) any {
		return t.Full(a.dtype(tensor.Float32), a.float("value", 0), a.ints("shape")...)
	}},
	{"scalar_tensor", "value dtype", func(t *Tape, a *args) any { return t.Full(a.dtype(tensor.Float32), a.float("value", 0)) }},

	{"zeros_like zero_", "x dtype", func(t *Tape, a *args) any { return t.Zeros(a.dtype(a.x.DType()), a.x.Shape()...) }},
	{"ones_like", "x dtype", func(t *Tape, a *args) any { return t.Ones(a.dtype(a.x.DType()), a.x.Shape()...) }},
	{"full_like fill", "x value dtype", func(t *Tape, a *args) any {
		return t.Full(a.dtype(a.x.DType()), a.float("value", 0), a.x.Shape()...)
	}},
	{"new_zeros", "x shape dtype", func(t *Tape, a *args) any { return t.Zeros(a.dtype(a.x.DType()), a.ints("shape")...) }},
	{"new_ones", "x shape dtype", func(t *Tape, a *args) any { return t.Ones(a.dtype(a.x.DType()), a.ints("shape")...) }},
	{"new_full", "x shape value dtype", func(t *Tape, a *args) any {
		return t.Full(a.dtype(a.x.DType()), a.float("value", 0), a.ints("shape")...)
	}},

	{"eye", "n m dtype", func(t *Tape, a *args) any {
		n := a.int("n", 0)
		require(a.int("m", n) == n, "Eye is square")
		return t.Eye(a.dtype(tensor.Float32), n)
	}},
	{"arange", "start end step dtype", func(t *Tape, a *args) any {
		dtype := tensor.Int64
		for _, v := range a.values {
			if _, ok := v.(float64); ok {
				dtype = tensor.Float32
			}
		}
		a.differs(!a.dtype(dtype).IsFloat() && math.Mod(a.float("end", a.float("start", 0)), 1) != 0, "Arange keeps a fractional stop")
		if !a.has("end") {
			return t.Arange(a.dtype(dtype), 0, a.float("start", 0), 1)
		}
		return t.Arange(a.dtype(dtype), a.float("start", 0), a.float("end", 0), a.float("step", 1))
	}},
	{"linspace", "start end steps dtype", func(t *Tape, a *args) any {
		return t.Linspace(a.dtype(tensor.Float32), a.float("start", 0), a.float("end", 0), a.int("steps", 0))
	}},
	{"logspace", "start end steps base dtype", func(t *Tape, a *args) any {
		dtype := a.dtype(tensor.Float32)
		return t.Pow(t.Full(dtype, a.float("base", 10)), t.Linspace(dtype, a.float("start", 0), a.float("end", 0), a.int("steps", 0)))
	}},
	window("hann", func(t *Tape, _ *args, phase *Tensor) *Tensor { return t.Affine(t.Cos(phase), 0.5, 0.5) }),
	window("hamming", func(t *Tape, _ *args, phase *Tensor) *Tensor { return t.Affine(t.Cos(phase), 0.46, 0.54) }),
	window("general_hamming", func(t *Tape, a *args, phase *Tensor) *Tensor {
		return t.Affine(t.Cos(phase), 1-a.float("alpha", 0.54), a.float("alpha", 0.54))
	}),
	window("blackman", func(t *Tape, _ *args, phase *Tensor) *Tensor {
		return t.Add(t.Affine(t.Cos(phase), 0.5, 0.42), t.Scale(t.Cos(t.Scale(phase, 2)), 0.08))
	}),
	window("bartlett", func(t *Tape, _ *args, phase *Tensor) *Tensor { return t.Affine(t.Abs(phase), -1/math.Pi, 1) }),
	{functional("one_hot"), "x num_classes", func(t *Tape, a *args) any {
		require(a.int("num_classes", -1) != -1, "OneHot needs the number of classes")
		return t.OneHot(a.x, a.int("num_classes", -1), tensor.Int64)
	}},
}

// window is a function of a phase that runs from −π to π.
func window(name string, f func(t *Tape, a *args, phase *Tensor) *Tensor) row {
	return row{"signal.windows." + name, "n sym dtype alpha", func(t *Tape, a *args) any {
		n, last := a.int("n", 0), math.Pi
		require(n > 1, "PyTorch's shortest windows are special")
		if !a.bool("sym", true) {
			last -= 2 * math.Pi / float64(n)
		}
		return f(t, a, t.Linspace(a.dtype(tensor.Float32), -math.Pi, last, n))
	}}
}
