package onnx

import (
	"maps"
	"math"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// A mapping adds the nodes for one of the tape's primitives, and returns its result.
type mapping func(s *site) string

// mappings is filled by init, since a mapping can lead back to it.
var mappings = map[string]mapping{}

func init() {
	for _, table := range []map[string]mapping{elementwise(), functions(), shaping(), reductions(), layers(), resampling(), recurrences()} {
		maps.Copy(mappings, table)
	}
}

// as maps to the operator that does the same to all the inputs.
func as(op string) mapping { return func(s *site) string { return s.op(op, s.arithmetic().all()...) } }

func same(s *site) string { return s.in(0) }

func compare(op string) mapping {
	return func(s *site) string {
		s.work = max(kernel.Promote(s.Inputs[0], s.Inputs[1]), tensor.Int64)
		return s.op(op, s.all()...)
	}
}

func elementwise() map[string]mapping {
	table := map[string]mapping{
		"Input": same, "Detach": same, "Contiguous": same, "Cast": same,
		"Maximum": func(s *site) string { return s.arithmetic().extreme("Max", s.in(0), s.in(1)) },
		"Minimum": func(s *site) string { return s.arithmetic().extreme("Min", s.in(0), s.in(1)) },
		"Equal":   compare("Equal"), "Less": compare("Less"), "LessEqual": compare("LessOrEqual"),
		"NotEqual":    func(s *site) string { return s.op("Not", compare("Equal")(s)) },
		"And":         func(s *site) string { return s.op("And", s.all()...) },
		"Or":          func(s *site) string { return s.op("Or", s.all()...) },
		"Where":       func(s *site) string { return s.op("Where", s.raw(0), s.arithmetic().in(1), s.in(2)) },
		"MulAdd":      func(s *site) string { return s.op("Add", s.op("Mul", s.arithmetic().in(0), s.in(1)), s.in(2)) },
		"Affine":      func(s *site) string { return s.affine(s.arithmetic().in(0), s.float(0), s.float(1)) },
		"PowScalar":   func(s *site) string { return s.op("Pow", s.arithmetic().in(0), s.number(s.float(0))) },
		"Clamp":       func(s *site) string { return s.clip(s.arithmetic().in(0), s.float(0), s.float(1)) },
		"Rsqrt":       func(s *site) string { return s.op("Reciprocal", s.op("Sqrt", s.in(0))) },
		"Rectify":     func(s *site) string { return s.rectify(s.in(0), s.Args[0].(ops.Rectifier)) },
		"SiLU":        func(s *site) string { return s.op("Mul", s.in(0), s.op("Sigmoid", s.in(0))) },
		"HardSigmoid": func(s *site) string { return s.affine(s.clip(s.affine(s.in(0), 1, 3), 0, 6), 1.0/6, 0) },
		"FromEnd": func(s *site) string {
			backwards := s.op("Equal", s.clip(s.in(0), -s.float(0), -1), s.in(0))
			return s.op("Where", backwards, s.op("Add", s.in(0), s.number(s.float(0))), s.in(0))
		},
		"Waive": func(s *site) string {
			infinite := s.op("Equal", s.op("Abs", s.in(0)), s.number(math.Inf(1)))
			return s.op("Where", s.op("And", infinite, s.op("Equal", s.in(1), s.number(0))), s.number(0), s.in(0))
		},
		"Sign": func(s *site) string {
			if !s.arithmetic().work.IsFloat() {
				return s.clip(s.in(0), -1, 1)
			}
			return s.op("Sign", s.in(0))
		},
		"Floor": func(s *site) string {
			if !s.work.IsFloat() {
				return s.in(0)
			}
			return s.op("Floor", s.in(0))
		},
		"GELU": func(s *site) string { return s.gelu(s.op("Erf", s.op("Div", s.in(0), s.number(math.Sqrt2)))) },
		"GELUTanh": func(s *site) string {
			x := s.in(0)
			cubic := s.op("Add", x, s.affine(s.op("Pow", x, s.number(3)), 0.044715, 0))
			return s.gelu(s.op("Tanh", s.affine(cubic, math.Sqrt(2/math.Pi), 0)))
		},
		"Log1p": log1p,
		"Full":  func(s *site) string { return s.full(s.float(0)) },
		"Arange": func(s *site) string {
			return s.ramp(s.float(0), s.float(2))
		},
		"Linspace": func(s *site) string {
			places := s.ramp(0, 1)
			gaps := s.op("Max", s.number(float64(s.int(2)-1)), s.number(1))
			return s.affine(s.op("Div", places, gaps), s.float(1)-s.float(0), s.float(0))
		},
		"Uniform": func(s *site) string {
			return s.with("RandomUniformLike", attrs{"low": s.float(0), "high": s.float(1)}, s.full(0))
		},
		"Normal": func(s *site) string {
			return s.with("RandomNormalLike", attrs{"mean": s.float(0), "scale": s.float(1)}, s.full(0))
		},
	}
	table["MatMul"] = as("MatMul")
	for _, f := range kernel.Formulas {
		if f.ONNX != "" {
			table[f.Name] = as(f.ONNX)
		}
	}
	return table
}

func (s *site) affine(x string, scale, shift float64) string {
	if scale != 1 || shift == 0 { // a lone scale of 1 may be another at the next batch size
		x = s.op("Mul", x, s.number(scale))
	}
	if shift != 0 {
		x = s.op("Add", x, s.number(shift))
	}
	return x
}

// extreme is Max or Min, which onnxruntime gets wrong for integers above 2³¹, as it
// does Clip, Sign, ReduceMax and ReduceMin.
func (s *site) extreme(op, a, b string) string {
	switch {
	case s.work.IsFloat():
		return s.op(op, a, b)
	case op == "Max":
		return s.op("Where", s.op("Less", a, b), b, a)
	}
	return s.op("Where", s.op("Less", b, a), b, a)
}

func (s *site) clip(x string, lo, hi float64) string {
	// Clip would take a bound that is left out for the largest finite number.
	hasLo, hasHi := !math.IsInf(lo, -1), !math.IsInf(hi, 1)
	if hasLo && hasHi && s.work.IsFloat() {
		return s.op("Clip", x, s.number(lo), s.number(hi))
	}
	if hasLo {
		x = s.extreme("Max", x, s.number(lo))
	}
	if hasHi {
		x = s.extreme("Min", x, s.number(hi))
	}
	return x
}

func (s *site) rectify(x string, r ops.Rectifier) string {
	switch {
	case r.Slope() == 1:
		return x
	case r.Slope() != 0:
		return s.with("LeakyRelu", attrs{"alpha": r.Slope()}, x)
	case math.IsInf(r.Ceiling(), 1):
		return s.op("Relu", x)
	}
	return s.clip(x, 0, r.Ceiling())
}

// gelu returns x·(1 + curve)/2.
func (s *site) gelu(curve string) string {
	return s.affine(s.op("Mul", s.in(0), s.affine(curve, 1, 1)), 0.5, 0)
}

// log1p takes log(u) for u = 1 + x, and near 0 gives back what u lost in rounding.
func log1p(s *site) string {
	x := s.in(0)
	u := s.affine(x, 1, 1)
	log := s.op("Log", u)
	lost := s.op("Div", s.op("Sub", x, s.op("Sub", u, s.number(1))), u)
	return s.op("Where", s.op("Less", s.op("Abs", x), s.number(0.5)), s.op("Add", log, lost), log)
}

func (s *site) full(v float64) string {
	return s.op("Expand", s.number(v), s.ints(s.Output.Shape()...))
}

// ramp returns start, start+step and so on, as long as the call's output.
func (s *site) ramp(start, step float64) string {
	s.work, s.result = tensor.Float64, tensor.Float64
	return s.affine(s.op("Range", s.number(0), s.number(float64(s.Output.Len())), s.number(1)), step, start)
}
