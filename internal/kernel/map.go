package kernel

import (
	"math"

	"github.com/spoolml/spool/tensor"
)

// Map computes Out from A, B and C, element by element.
//
// The operands have Out's shape and any strides, 0 included. Out has no repeats,
// but may have gaps, and may be the very same elements as an operand. Operands
// share one dtype, which is also Out's except where the operation says otherwise.
// It is a float type, or for operations marked * any type, on which bool counts as
// 0 or 1, a bool result is "not 0", and P and Q are whole numbers.
type Map struct {
	Op      MapOp
	Out     *tensor.Tensor
	A, B, C *tensor.Tensor
	P, Q    float64
	// Implicit marks a Copy that only matches a gradient to its tensor's type. Unlike a
	// cast that a user wrote, a program that is not exact may leave out its rounding.
	Implicit bool
}

// A MapOp is an element-wise function. NaN in an operand gives NaN, except
// through comparisons and selections.
type MapOp uint8

// The element-wise functions.
const (
	Fill MapOp = iota // * P
	Iota              // * P + Q·i, for a vector Out

	Copy      // * a, converted to any dtype; floats truncate to integers
	Affine    // * P·a + Q
	Abs       // *
	Sign      // * -1, 0 or 1; 0 for NaN
	Clamp     // * min(max(a, P), Q); P and Q may be infinite, for any dtype
	FromEnd   // * a + P where −P ≤ a < 0, else a: a place among P that may count from the end
	Floor     //
	Round     // to the even one of two
	Exp       //
	Log       //
	Log1p     //
	Sqrt      //
	Rsqrt     // 1/√a
	PowScalar // aᴾ
	Sin       //
	Cos       //
	Tanh      //
	Sigmoid   //
	Softplus  // log(1 + eᵃ), without overflow
	SiLU      // a·sigmoid(a)
	GELU      // a·Φ(a)
	GELUTanh  // PyTorch's approximate="tanh"
	HardSwish // a·min(max(a + 3, 0), 6)/6
	Rectify   // Rectifier{Slope: P, Max: Q} of a

	HardSigmoid // min(max(a + 3, 0), 6)/6
	ELU         // a where that is positive, else P·(eᵃ − 1)

	Expm1
	Erf
	Tan
	Asin
	Acos
	Atan
	Sinh
	Cosh
	Asinh
	Acosh
	Atanh

	Add   // *
	Sub   // *
	Mul   // *
	Div   //
	Pow   //
	Min   // *
	Max   // *
	Axpby // P·a + Q·b
	Waive // a, but 0 where it is infinite and b is 0

	LogLoss      // b·softplus(−a) + (1 − b)·softplus(a), where 0·∞ is 0
	LogLossSlope // sigmoid(a) − b, without cancellation where b is 1

	Atan2    // the angle of the point (b, a)
	Fmod     // * what is left of a by Quotient, with a's sign; for integers, 0 if b is
	Quotient // * the exact a/b, rounded towards 0; for integers, 0 if b is

	Equal     // * Out is bool
	NotEqual  // * Out is bool
	Less      // * Out is bool
	LessEqual // * Out is bool

	RectifyGrad   // a where 0 < b < Q or b is NaN; P·a where b ≤ 0 (0 if P is 0); else 0. An infinite Q is no bound
	ClampGrad     // a where P ≤ b ≤ Q, else 0
	TanhGrad      // a·(1 − b²)
	SigmoidGrad   // a·b·(1 − b)
	SiLUGrad      // a·SiLU′(b)
	HardSwishGrad // a·HardSwish′(b)
	GELUGrad      // a·GELU′(b)
	GELUTanhGrad  // a·GELUTanh′(b)

	HardSigmoidGrad // a·HardSigmoid′(b)
	ELUGrad         // a·ELU′(b), which is a·P at 0

	MulAdd // a·b + c
	Where  // * a where c, else b; C is bool

	NumMapOps
)

// A Formula defines an element-wise function for every back end.
type Formula struct {
	Name string
	Cost Cost
	// C is the function in CUDA C++, of operands a, b and c and scalars p and q. The
	// helpers are in ops/cudnn/kernels/formulas.cuh. Nothing is contracted into a
	// fused multiply-add unless it says mad.
	C string
	// Float and, for an operation on any type, Int are the same in Go. The CPU
	// runs them wherever it has no vector loop.
	Float func(a, b, c, p, q float64) float64
	Int   func(a, b, c, p, q int64) int64
	// ONNX names the operator that does the same, if one does.
	ONNX string
}

// A Cost is roughly how many additions a function is worth.
type Cost uint8

// The costs.
const (
	Cheap Cost = 1
	Dear  Cost = 4  // a polynomial or a division
	Slow  Cost = 32 // a long formula, or no vector loop on a CPU
)

// Formulas has a row for each operation. Conditions, given or computed, are 0 or 1.
var Formulas = [NumMapOps]Formula{
	Fill: {"Fill", Cheap, "p", func(_, _, _, p, _ float64) float64 { return p }, func(_, _, _, p, _ int64) int64 { return p }, ""},
	Iota: {Name: "Iota", C: "is_float<T> ? W(args.p + args.q * i) : p + q * i"},
	Copy: {Name: "Copy", Cost: Cheap, C: "a"},

	Affine:    {"Affine", Cheap, "mad(p, a, q)", affine[float64], affine[int64], ""},
	Abs:       {"Abs", Cheap, "a <= 0 ? 0 - a : a", abs[float64], abs[int64], "Abs"},
	Sign:      {"Sign", Cheap, "W((a > 0) - (a < 0))", sign[float64], sign[int64], ""},
	Clamp:     {"Clamp", Cheap, "least(most(a, p), q)", clamp[float64], clamp[int64], ""},
	FromEnd:   {"FromEnd", Cheap, "-p <= a && a < 0 ? a + p : a", fromEnd[float64], fromEnd[int64], ""},
	Floor:     {"Floor", Cheap, "floor(a)", unary(math.Floor), nil, ""},
	Round:     {"Round", Cheap, "rint(a)", unary(math.RoundToEven), nil, "Round"},
	Exp:       {"Exp", Dear, "exponential(a)", unary(math.Exp), nil, "Exp"},
	Log:       {"Log", Dear, "log(a)", unary(math.Log), nil, "Log"},
	Log1p:     {"Log1p", Dear, "log1p(a)", unary(math.Log1p), nil, ""},
	Sqrt:      {"Sqrt", Dear, "sqrt(a)", unary(math.Sqrt), nil, "Sqrt"},
	Rsqrt:     {"Rsqrt", Dear, "1 / sqrt(a)", unary(func(a float64) float64 { return 1 / math.Sqrt(a) }), nil, ""},
	PowScalar: {"PowScalar", Slow, "power(a, p)", func(a, _, _, p, _ float64) float64 { return math.Pow(a, p) }, nil, ""},
	Sin:       {"Sin", Slow, "sin(a)", unary(math.Sin), nil, "Sin"},
	Cos:       {"Cos", Slow, "cos(a)", unary(math.Cos), nil, "Cos"},
	Tanh:      {"Tanh", Dear, "tanh(a)", unary(math.Tanh), nil, "Tanh"},
	Sigmoid:   {"Sigmoid", Dear, "sigmoid(a)", unary(sigmoid), nil, "Sigmoid"},
	Softplus:  {"Softplus", Dear, "softplus(a)", unary(softplus), nil, "Softplus"},
	SiLU:      {"SiLU", Dear, "a * sigmoid(a)", unary(func(a float64) float64 { return a * sigmoid(a) }), nil, ""},
	GELU:      {"GELU", Dear, "a * normal_cdf(a)", unary(func(a float64) float64 { return a * normalCDF(a) }), nil, ""},
	GELUTanh:  {"GELUTanh", Dear, "a * sigmoid(gelu_gate(a))", unary(func(a float64) float64 { return a * sigmoid(geluGate(a)) }), nil, ""},
	HardSwish: {"HardSwish", Cheap, "a * (least(most(a + 3, W(0)), W(6)) / 6)", unary(func(a float64) float64 { return a * (min(max(a+3, 0), 6) / 6) }), nil, ""},
	Rectify:   {"Rectify", Cheap, "rectify(a, p, q)", func(a, _, _, p, q float64) float64 { return Rectified(a, p, q) }, nil, ""},

	HardSigmoid: {"HardSigmoid", Cheap, "least(most(a + 3, W(0)), W(6)) * W(1.0 / 6)", unary(func(a float64) float64 { return min(max(a+3, 0), 6) * (1.0 / 6) }), nil, ""},
	ELU:         {"ELU", Dear, "a > 0 ? a : p * expm1(a)", elu, nil, ""},

	Expm1: {"Expm1", Dear, "expm1(a)", unary(math.Expm1), nil, ""},
	Erf:   {"Erf", Dear, "erf(a)", unary(math.Erf), nil, "Erf"},
	Tan:   {"Tan", Slow, "tan(a)", unary(math.Tan), nil, "Tan"},
	Asin:  {"Asin", Dear, "asin(a)", unary(math.Asin), nil, "Asin"},
	Acos:  {"Acos", Dear, "acos(a)", unary(math.Acos), nil, "Acos"},
	Atan:  {"Atan", Dear, "atan(a)", unary(math.Atan), nil, "Atan"},
	Sinh:  {"Sinh", Dear, "sinh(a)", unary(math.Sinh), nil, "Sinh"},
	Cosh:  {"Cosh", Dear, "cosh(a)", unary(math.Cosh), nil, "Cosh"},
	Asinh: {"Asinh", Slow, "asinh(a)", unary(math.Asinh), nil, "Asinh"},
	Acosh: {"Acosh", Slow, "acosh(a)", unary(math.Acosh), nil, "Acosh"},
	Atanh: {"Atanh", Slow, "atanh(a)", unary(math.Atanh), nil, "Atanh"},

	Add:   {"Add", Cheap, "a + b", add[float64], add[int64], "Add"},
	Sub:   {"Sub", Cheap, "a - b", sub[float64], sub[int64], "Sub"},
	Mul:   {"Mul", Cheap, "a * b", mul[float64], mul[int64], "Mul"},
	Div:   {"Div", Dear, "a / b", binary(func(a, b float64) float64 { return a / b }), nil, "Div"},
	Pow:   {"Pow", Slow, "pow(a, b)", binary(math.Pow), nil, "Pow"},
	Min:   {"Min", Cheap, "is_nan(b) ? b : least(a, b)", least[float64], least[int64], ""},
	Max:   {"Max", Cheap, "is_nan(b) ? b : most(a, b)", most[float64], most[int64], ""},
	Axpby: {"Axpby", Cheap, "mad(p, a, q * b)", func(a, b, _, p, q float64) float64 { return p*a + q*b }, nil, ""},
	Waive: {"Waive", Cheap, "b == 0 && (a == infinity() || a == -infinity()) ? W(0) : a", binary(func(a, b float64) float64 { return Choose(b == 0 && math.IsInf(a, 0), 0, a) }), nil, ""},

	LogLoss:      {"LogLoss", Dear, "softplus(-fabs(a)) + (b == (a > 0) ? W(0) : (W(a > 0) - b) * a)", binary(logLoss), nil, ""},
	LogLossSlope: {"LogLossSlope", Dear, "a > 0 ? 1 - b - sigmoid(-a) : sigmoid(a) - b", binary(logLossSlope), nil, ""},

	Fmod:     {"Fmod", Slow, "left_over(a, b)", binary(fmod), wholeFmod, ""},
	Atan2:    {"Atan2", Dear, "atan2(a, b)", binary(math.Atan2), nil, ""},
	Quotient: {"Quotient", Slow, "whole_times(a, b)", binary(quotient), wholeQuotient, ""},

	Equal:     {"Equal", Cheap, "a == b", equal[float64], equal[int64], ""},
	NotEqual:  {"NotEqual", Cheap, "a != b", notEqual[float64], notEqual[int64], ""},
	Less:      {"Less", Cheap, "a < b", less[float64], less[int64], ""},
	LessEqual: {"LessEqual", Cheap, "a <= b", lessEqual[float64], lessEqual[int64], ""},

	RectifyGrad:   {"RectifyGrad", Cheap, "rectify_grad(a, b, p, q)", func(a, b, _, p, q float64) float64 { return RectifiedGrad(a, b, p, q) }, nil, ""},
	ClampGrad:     {"ClampGrad", Cheap, "p <= b && b <= q ? a : 0", func(a, b, _, p, q float64) float64 { return Choose(p <= b && b <= q, a, 0) }, nil, ""},
	TanhGrad:      {"TanhGrad", Cheap, "a * mad(-b, b, W(1))", binary(func(a, b float64) float64 { return a * (1 - b*b) }), nil, ""},
	SigmoidGrad:   {"SigmoidGrad", Cheap, "a * b * (1 - b)", binary(func(a, b float64) float64 { return a * b * (1 - b) }), nil, ""},
	SiLUGrad:      {"SiLUGrad", Dear, "a * gated_slope(b, b)", chain(func(b float64) float64 { return gatedSlope(b, b) }), nil, ""},
	HardSwishGrad: {"HardSwishGrad", Cheap, "b <= -3 ? W(0) : b >= 3 ? a : a * (b / 3 + W(0.5))", binary(hardSwishGrad), nil, ""},
	GELUGrad:      {"GELUGrad", Dear, "a * mad(b, normal_pdf(b), normal_cdf(b))", chain(geluSlope), nil, ""},
	GELUTanhGrad:  {"GELUTanhGrad", Dear, "a * gelu_tanh_slope(b)", chain(geluTanhSlope), nil, ""},

	HardSigmoidGrad: {"HardSigmoidGrad", Cheap, "b <= -3 || b >= 3 ? W(0) : a * W(1.0 / 6)", binary(func(a, b float64) float64 { return Choose(math.Abs(b) >= 3, 0, a*(1.0/6)) }), nil, ""},
	ELUGrad:         {"ELUGrad", Dear, "b > 0 ? a : a * (p * exponential(b))", eluGrad, nil, ""},

	MulAdd: {"MulAdd", Cheap, "mad(a, b, c)", func(a, b, c, _, _ float64) float64 { return a*b + c }, nil, ""},
	Where:  {"Where", Cheap, "c ? a : b", where[float64], where[int64], ""},
}

// Compares reports whether op gives a bool, 0 or 1, from two numbers.
func (op MapOp) Compares() bool { return Equal <= op && op <= LessEqual }
