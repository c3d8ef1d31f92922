package onnx

import (
	"math"
	"slices"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/tensor"
)

// resampling maps the operations that the tape composes from indices made in Go, which
// hold for one size only.
func resampling() map[string]mapping {
	return map[string]mapping{"Resize": resize, "PadBorder": padBorder, "Flip": flip}
}

// composed returns the result by way of the operations that the call was made of.
func (s *site) composed() string { return s.tr.value(s.Args[0].(*tensor.Tensor), s.origin) }

func flip(s *site) string {
	y := s.in(0)
	for _, axis := range s.Args[1].([]int) {
		y = s.slice(y, axis, -1, math.MinInt, -1)
	}
	return y
}

func padBorder(s *site) string {
	rank := s.Output.Rank()
	mode := map[autograd.Border]string{autograd.Reflect: "reflect", autograd.Replicate: "edge"}[s.Args[1].(autograd.Border)]
	pads := slices.Concat(s.Args[2].([]int)[:rank], s.Args[3].([]int)[:rank])
	y := s.arithmetic().in(0)
	if mode != "" {
		return s.with("Pad", attrs{"mode": mode}, y, s.ints(pads...))
	}
	for axis := range rank { // Pad wraps around only from operator set 19 on
		parts := []string{y}
		if before := pads[axis]; before > 0 {
			parts = slices.Insert(parts, 0, s.slice(y, axis, -before, math.MaxInt, 1))
		}
		if after := pads[rank+axis]; after > 0 {
			parts = append(parts, s.slice(y, axis, 0, after, 1))
		}
		if len(parts) > 1 {
			y = s.with("Concat", attrs{"axis": axis}, parts...)
		}
	}
	return y
}

var interpolations = map[autograd.Interpolation]attrs{
	autograd.Nearest:           {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"},
	autograd.Linear:            {"mode": "linear"},
	autograd.LinearAligned:     {"mode": "linear", "coordinate_transformation_mode": "align_corners"},
	autograd.LinearAntialiased: {"mode": "linear", "antialias": 1, "exclude_outside": 1},
	autograd.Cubic:             {"mode": "cubic"},
	autograd.CubicAligned:      {"mode": "cubic", "coordinate_transformation_mode": "align_corners"},
	autograd.CubicAntialiased:  {"mode": "cubic", "antialias": 1, "exclude_outside": 1, "cubic_coeff_a": -0.5},
}

// resize has factors if it is ResizeBy's.
func resize(s *site) string {
	how, factors := s.Args[1].(autograd.Interpolation), s.Args[2].([]float64)
	in, out := s.Inputs[0].Shape(), s.Output.Shape()
	// Engines round the close calls of nearest neighbours in their own ways, but a small whole factor has none.
	whole, exact := factors != nil || !s.tr.dynamic, true
	for i := 2; i < len(in); i++ {
		whole = whole && out[i]%in[i] == 0 && out[i]/in[i] <= 8 && (factors == nil || factors[i-2] == math.Round(factors[i-2]))
		exact = exact && (factors == nil || factors[i-2]*float64(in[i]) == float64(out[i]))
	}
	a := interpolations[how]
	switch {
	case how == autograd.NearestAligned || !exact && !s.tr.dynamic:
		return s.composed()
	case how == autograd.NearestExact || how == autograd.Nearest && (!whole || s.work != tensor.Float32):
		return s.nearest(how, factors)
	case s.work != tensor.Float32 || len(in) > 5 || len(in) != 4 && (a["mode"] == "cubic" || a["antialias"] != nil):
		return s.composed() // which is all that onnxruntime can run
	case factors != nil && a["coordinate_transformation_mode"] != "align_corners":
		return s.with("Resize", a, s.in(0), "", s.literal(literal{dtype: tensor.Float32, values: append([]float64{1, 1}, factors...)}))
	}
	sizes := []string{s.with("Shape", attrs{"end": 2}, s.in(0))}
	for axis := 2; axis < len(in); axis++ {
		sizes = append(sizes, s.resized(axis, factors))
	}
	return s.with("Resize", a, s.in(0), "", "", s.with("Concat", attrs{"axis": 0}, sizes...))
}

// resized returns one of the result's sizes, as a vector.
func (s *site) resized(axis int, factors []float64) string {
	if factors == nil {
		return s.ints(s.Output.Dim(axis))
	}
	in := s.cast(s.sizeOf(s.in(0), axis), tensor.Int64, tensor.Float64)
	return s.cast(s.op("Mul", in, s.scalar(tensor.Float64, factors[axis-2])), tensor.Float64, tensor.Int64)
}

// nearest computes the places as the tape does, in float32.
func (s *site) nearest(how autograd.Interpolation, factors []float64) string {
	float := func(n string) string { return s.cast(n, tensor.Int64, tensor.Float32) }
	y, one := s.in(0), s.scalar(tensor.Int64, 1)
	for axis := 2; axis < s.Output.Rank(); axis++ {
		in, out := s.sizeOf(y, axis), s.resized(axis, factors)
		places := float(s.op("Range", s.scalar(tensor.Int64, 0), s.op("Squeeze", out), one))
		if how == autograd.NearestExact {
			places = s.op("Add", places, s.scalar(tensor.Float32, 0.5))
		}
		if factors == nil {
			places = s.op("Mul", places, s.op("Div", float(in), float(out)))
		} else {
			places = s.op("Mul", places, s.scalar(tensor.Float32, 1/factors[axis-2]))
		}
		y = s.with("Gather", attrs{"axis": axis}, y, s.op("Min", s.cast(places, tensor.Float32, tensor.Int64), s.op("Sub", in, one)))
	}
	return y
}
