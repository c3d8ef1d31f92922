package onnx

import "math"

// functions maps the element-wise functions that ONNX has no operator for.
func functions() map[string]mapping {
	return map[string]mapping{"Expm1": expm1, "Atan2": atan2, "Fmod": fmod, "Quotient": quotient}
}

// expm1 is tanh(x/2)·(eˣ + 1), which loses nothing near 0.
func expm1(s *site) string {
	x := s.in(0)
	return s.op("Mul", s.op("Tanh", s.affine(x, 0.5, 0)), s.affine(s.op("Exp", x), 1, 1))
}

func atan2(s *site) string {
	y, x, zero := s.in(0), s.in(1), s.number(0)
	// The reciprocal tells −0 from 0.
	negative := func(v string) string { return s.op("Less", s.op("Add", v, s.op("Reciprocal", v)), zero) }
	angle := s.op("Where", s.op("Equal", y, zero), zero, s.op("Atan", s.op("Div", y, x)))
	half := s.op("Where", negative(y), s.number(-math.Pi), s.number(math.Pi))
	return s.op("Where", negative(x), s.op("Add", angle, half), angle)
}

func fmod(s *site) string {
	if s.arithmetic().work.IsFloat() {
		return s.with("Mod", attrs{"fmod": 1}, s.all()...)
	}
	a, b := s.in(0), s.divisor() // onnxruntime's Mod would go through floats
	return s.op("Sub", a, s.op("Mul", s.op("Div", a, b), b))
}

func quotient(s *site) string {
	a, b := s.arithmetic().in(0), s.in(1)
	byZero := s.op("Equal", b, s.number(0))
	if !s.work.IsFloat() {
		return s.op("Where", byZero, b, s.op("Div", a, s.divisor()))
	}
	return s.op("Where", byZero, s.op("Div", a, b), s.op("Round", s.op("Div", s.op("Sub", a, fmod(s)), b)))
}

// divisor returns the second input with 1 for 0, by which integers cannot be divided.
func (s *site) divisor() string {
	return s.op("Where", s.op("Equal", s.in(1), s.number(0)), s.number(1), s.in(1))
}
