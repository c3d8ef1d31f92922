package kernel

import "math"

// This file spells out the functions that are too long for a row of Formulas.

// A Number is a type in which kernels compute: float32 also stands for the half
// types, and int64 for uint8 and bool.
type Number interface{ float32 | float64 | int64 }

func unary(f func(a float64) float64) func(a, b, c, p, q float64) float64 {
	return func(a, _, _, _, _ float64) float64 { return f(a) }
}

func binary(f func(a, b float64) float64) func(a, b, c, p, q float64) float64 {
	return func(a, b, _, _, _ float64) float64 { return f(a, b) }
}

// chain is a·slope(b).
func chain(slope func(b float64) float64) func(a, b, c, p, q float64) float64 {
	return func(a, b, _, _, _ float64) float64 { return a * slope(b) }
}

// Choose returns a if cond holds, and otherwise b.
func Choose[T Number](cond bool, a, b T) T {
	if cond {
		return a
	}
	return b
}

func truth[T Number](cond bool) T { return Choose[T](cond, 1, 0) }

func affine[T Number](a, _, _, p, q T) T    { return p*a + q }
func abs[T Number](a, _, _, _, _ T) T       { return max(a, -a) }
func sign[T Number](a, _, _, _, _ T) T      { return truth[T](a > 0) - truth[T](a < 0) }
func clamp[T Number](a, _, _, p, q T) T     { return min(max(a, p), q) }
func fromEnd[T Number](a, _, _, p, _ T) T   { return Choose(-p <= a && a < 0, a+p, a) }
func add[T Number](a, b, _, _, _ T) T       { return a + b }
func sub[T Number](a, b, _, _, _ T) T       { return a - b }
func mul[T Number](a, b, _, _, _ T) T       { return a * b }
func least[T Number](a, b, _, _, _ T) T     { return min(a, b) }
func most[T Number](a, b, _, _, _ T) T      { return max(a, b) }
func equal[T Number](a, b, _, _, _ T) T     { return truth[T](a == b) }
func notEqual[T Number](a, b, _, _, _ T) T  { return truth[T](a != b) }
func less[T Number](a, b, _, _, _ T) T      { return truth[T](a < b) }
func lessEqual[T Number](a, b, _, _, _ T) T { return truth[T](a <= b) }
func where[T Number](a, b, c, _, _ T) T     { return Choose(c != 0, a, b) }

// fmod is math.Mod, which takes a round for each bit of the quotient.
func fmod(a, b float64) float64 {
	x, y := math.Abs(a), math.Abs(b)
	if !(x/y < 1<<52) || math.IsInf(y, 0) {
		return math.Mod(a, b)
	}
	rest := math.FMA(-math.Trunc(x/y), y, x) // exact, though the quotient may have been rounded up
	return math.Copysign(Choose(rest < 0, rest+y, rest), a)
}

func quotient(a, b float64) float64 { return Choose(b == 0, a/b, math.Round((a-fmod(a, b))/b)) }

func wholeQuotient(a, b, _, _, _ int64) int64 {
	if b == 0 {
		return 0
	}
	return a / b
}

func wholeFmod(a, b, _, _, _ int64) int64 {
	if b == 0 {
		return 0
	}
	return a % b
}

func sigmoid(a float64) float64 {
	e := math.Exp(-math.Abs(a))
	return Choose(a < 0, e, 1) / (1 + e)
}

func softplus(a float64) float64 { return max(a, 0) + math.Log1p(math.Exp(-math.Abs(a))) }

func normalCDF(a float64) float64 { return math.Erfc(-a/math.Sqrt2) / 2 }

func geluSlope(a float64) float64 { return normalCDF(a) + a*math.Exp(-a*a/2)/(math.Sqrt2*math.SqrtPi) }

// GELU's tanh form is a·sigmoid(geluGate(a)), which does not cancel for a < 0.
const (
	geluGain  = 2 * math.Sqrt2 / math.SqrtPi
	geluCubic = 0.044715
)

func geluGate(a float64) float64 { return geluGain * a * (1 + geluCubic*a*a) }

func geluTanhSlope(a float64) float64 { return gatedSlope(geluGate(a), geluGain*a*(1+3*geluCubic*a*a)) }

// gatedSlope is the derivative of a·sigmoid(u), given u and a·u′.
func gatedSlope(u, au float64) float64 { return sigmoid(u) * (1 + au*sigmoid(-u)) }

func hardSwishGrad(dy, x float64) float64 { return Choose(x <= -3, 0, dy*Choose(x >= 3, 1, x/3+0.5)) }

func elu(x, _, _, alpha, _ float64) float64 {
	if x > 0 {
		return x
	}
	return alpha * math.Expm1(x)
}

func eluGrad(dy, x, _, alpha, _ float64) float64 {
	if x > 0 {
		return dy
	}
	return dy * (alpha * math.Exp(x))
}

func logLoss(logit, target float64) float64 {
	miss := truth[float64](logit > 0) - target
	return softplus(-math.Abs(logit)) + Choose(miss == 0, 0, miss*logit)
}

func logLossSlope(logit, target float64) float64 {
	tail := sigmoid(-math.Abs(logit))
	return Choose(logit > 0, 1-target-tail, tail-target)
}
