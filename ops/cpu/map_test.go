package cpu

import (
	"cmp"
	"math"
	"slices"
	"testing"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

// A mapCase defines an operation apart from package vec, by its textbook formula.
type mapCase struct {
	operands int
	anyType  bool
	f        func(a, b, c, p, q float64) float64
}

func mapCases() map[kernel.MapOp]mapCase {
	type number = float64
	unary := func(f func(number) number) mapCase {
		return mapCase{1, false, func(a, _, _, _, _ number) number { return f(a) }}
	}
	binary := func(anyType bool, f func(a, b number) number) mapCase {
		return mapCase{2, anyType, func(a, b, _, _, _ number) number { return f(a, b) }}
	}
	pick := func(cond bool, a, b number) number { return map[bool]number{true: a, false: b}[cond] }
	sigmoid := func(a number) number { return 1 / (1 + math.Exp(-a)) }
	cdf := func(a number) number { return (1 + math.Erf(a/math.Sqrt2)) / 2 }
	tanh := func(a number) number { return math.Tanh(math.Sqrt(2/math.Pi) * (a + 0.044715*a*a*a)) }
	return map[kernel.MapOp]mapCase{
		kernel.Fill:      {0, true, func(_, _, _, p, _ number) number { return p }},
		kernel.Copy:      {1, true, func(a, _, _, _, _ number) number { return a }},
		kernel.Affine:    {1, true, func(a, _, _, p, q number) number { return p*a + q }},
		kernel.Abs:       {1, true, func(a, _, _, _, _ number) number { return math.Abs(a) }},
		kernel.Sign:      {1, true, func(a, _, _, _, _ number) number { return oneIf(a > 0) - oneIf(a < 0) }},
		kernel.Clamp:     {1, true, func(a, _, _, p, q number) number { return min(max(a, p), q) }},
		kernel.FromEnd:   {1, true, func(a, _, _, p, _ number) number { return a + p*oneIf(a < 0 && a+p >= 0) }},
		kernel.Floor:     unary(math.Floor),
		kernel.Round:     unary(math.RoundToEven),
		kernel.Exp:       unary(math.Exp),
		kernel.Log:       unary(math.Log),
		kernel.Log1p:     unary(math.Log1p),
		kernel.Sqrt:      unary(math.Sqrt),
		kernel.Rsqrt:     unary(func(a number) number { return 1 / math.Sqrt(a) }),
		kernel.PowScalar: {1, false, func(a, _, _, p, _ number) number { return math.Pow(a, p) }},
		kernel.Sin:       unary(math.Sin),
		kernel.Cos:       unary(math.Cos),
		kernel.Tanh:      unary(math.Tanh),
		kernel.Sigmoid:   unary(sigmoid),
		kernel.Softplus:  unary(func(a number) number { return math.Log(1 + math.Exp(a)) }),
		kernel.HardSwish: unary(func(a number) number { return pick(a >= 3, a, a*max(a+3, 0)/6) }),
		kernel.SiLU:      unary(func(a number) number { return a * sigmoid(a) }),
		kernel.GELU:      unary(func(a number) number { return a * cdf(a) }),
		kernel.GELUTanh:  unary(func(a number) number { return a * (1 + tanh(a)) / 2 }),
		kernel.Rectify:   {1, false, func(a, _, _, p, q number) number { return rectified(a, kernel.Rectifier{Slope: p, Max: q}) }},

		kernel.Expm1: unary(math.Expm1),
		kernel.Erf:   unary(math.Erf),
		kernel.Tan:   unary(math.Tan),
		kernel.Asin:  unary(math.Asin),
		kernel.Acos:  unary(math.Acos),
		kernel.Atan:  unary(math.Atan),
		kernel.Sinh:  unary(math.Sinh),
		kernel.Cosh:  unary(math.Cosh),
		kernel.Asinh: unary(math.Asinh),
		kernel.Acosh: unary(math.Acosh),
		kernel.Atanh: unary(math.Atanh),

		kernel.Add:   binary(true, func(a, b number) number { return a + b }),
		kernel.Sub:   binary(true, func(a, b number) number { return a - b }),
		kernel.Mul:   binary(true, func(a, b number) number { return a * b }),
		kernel.Div:   binary(false, func(a, b number) number { return a / b }),
		kernel.Pow:   binary(false, math.Pow),
		kernel.Min:   binary(true, func(a, b number) number { return min(a, b) }),
		kernel.Max:   binary(true, func(a, b number) number { return max(a, b) }),
		kernel.Axpby: {2, false, func(a, b, _, p, q number) number { return p*a + q*b }},

		kernel.Atan2: binary(false, math.Atan2),
		// Package autograd's tests divide integers.
		kernel.Fmod:     binary(false, math.Mod),
		kernel.Quotient: binary(false, func(a, b number) number { return pick(math.IsInf(a, 0) && b != 0, math.NaN(), math.Trunc(a/b)) }),

		kernel.Equal:     binary(true, func(a, b number) number { return oneIf(a == b) }),
		kernel.NotEqual:  binary(true, func(a, b number) number { return oneIf(a != b) }),
		kernel.Less:      binary(true, func(a, b number) number { return oneIf(a < b) }),
		kernel.LessEqual: binary(true, func(a, b number) number { return oneIf(a <= b) }),

		kernel.RectifyGrad:   {2, false, func(a, b, _, p, q number) number { return unrectified(a, b, kernel.Rectifier{Slope: p, Max: q}) }},
		kernel.ClampGrad:     {2, false, func(a, b, _, p, q number) number { return pick(p <= b && b <= q, a, 0) }},
		kernel.TanhGrad:      binary(false, func(a, b number) number { return a * (1 - b*b) }),
		kernel.SigmoidGrad:   binary(false, func(a, b number) number { return a * b * (1 - b) }),
		kernel.SiLUGrad:      binary(false, func(a, b number) number { return a * (sigmoid(b) + b*sigmoid(b)*(1-sigmoid(b))) }),
		kernel.HardSwishGrad: binary(false, func(a, b number) number { return pick(b <= -3, 0, pick(b >= 3, a, a*(2*b+3)/6)) }),
		kernel.GELUGrad:      binary(false, func(a, b number) number { return a * (cdf(b) + b*math.Exp(-b*b/2)/math.Sqrt(2*math.Pi)) }),
		kernel.GELUTanhGrad: binary(false, func(a, b number) number {
			return a * (1 + tanh(b) + b*(1-tanh(b)*tanh(b))*math.Sqrt(2/math.Pi)*(1+3*0.044715*b*b)) / 2
		}),

		kernel.HardSigmoid:     unary(func(a number) number { return pick(a <= -3, 0, pick(a >= 3, 1, a/6+0.5)) }),
		kernel.HardSigmoidGrad: binary(false, func(a, b number) number { return pick(b <= -3 || b >= 3, 0, a/6) }),
		kernel.ELU:             {1, false, func(a, _, _, p, _ number) number { return pick(a > 0, a, p*(math.Exp(a)-1)) }},
		kernel.ELUGrad:         {2, false, func(a, b, _, p, _ number) number { return a * pick(b > 0, 1, p*math.Exp(b)) }},
		kernel.Waive:           binary(false, func(a, b number) number { return pick(b != 0 || finite(a) || math.IsNaN(a), a, 0) }),
		kernel.LogLoss: binary(false, func(a, b number) number {
			if math.IsInf(a, 0) || math.IsInf(b, 0) {
				return pick(b == oneIf(a > 0), 0, (oneIf(a > 0)-b)*a)
			}
			return math.Log(1+math.Exp(a)) - a*b
		}),
		kernel.LogLossSlope: binary(false, func(a, b number) number { return sigmoid(a) - b }),

		kernel.MulAdd: {3, false, func(a, b, c, _, _ number) number { return a*b + c }},
		kernel.Where:  {3, true, func(a, b, c, _, _ number) number { return pick(c != 0, a, b) }},
	}
}

func (l *lab) rectifier() kernel.Rectifier {
	return oneOf(l, kernel.Rectifier{Max: math.Inf(1)}, kernel.Rectifier{Max: 1.5}, kernel.Rectifier{Slope: oneOf(l, 0.25, -0.5), Max: math.Inf(1)})
}

func rectified(v float64, r kernel.Rectifier) float64 {
	if !r.On() || !(v <= 0) {
		return min(v, cmp.Or(r.Max, math.Inf(1)))
	}
	return unrectified(v, v, r)
}

func unrectified(dy, v float64, r kernel.Rectifier) float64 {
	switch {
	case !r.On():
		return dy
	case v <= 0 && r.Slope != 0:
		return r.Slope * dy
	case v <= 0 || v >= r.Max && finite(r.Max):
		return 0
	}
	return dy
}

func tryMap(l *lab, op kernel.MapOp, c mapCase, shape []int) {
	dtype := oneOf(l, floatDTypes...)
	if c.anyType {
		dtype = oneOf(l, everyDType...)
	}
	m, result := &kernel.Map{Op: op, P: float64(l.IntN(6) - 2), Q: float64(l.IntN(4))}, dtype
	switch {
	case op == kernel.Copy:
		result = oneOf(l, dtype, oneOf(l, everyDType...))
		l.wild = l.wild && result.IsFloat()
	case op == kernel.PowScalar:
		m.P, l.wild = oneOf(l, -2, -1, -0.5, 0, 0.5, 1, 1.5, 2, 3), false // √−∞ is NaN, but math.Pow has +∞
	case op == kernel.Clamp:
		m.P, m.Q = oneOf(l, m.P, math.Inf(-1)), oneOf(l, m.Q, math.Inf(1))
	case op == kernel.Rectify || op == kernel.RectifyGrad:
		r := l.rectifier()
		m.P, m.Q = r.Slope, r.Max
	case kernel.Equal <= op && op <= kernel.LessEqual:
		result = tensor.Bool
	}
	m.Out = l.view(result, shape, false)
	var in [3][]float64
	for i, operand := range []**tensor.Tensor{&m.A, &m.B, &m.C}[:c.operands] {
		switch {
		case op == kernel.Where && i == 2:
			*operand = l.view(tensor.Bool, shape, true)
		case result == dtype && l.IntN(8) == 0:
			*operand = m.Out
		default:
			*operand = l.view(dtype, shape, true)
		}
		in[i] = valuesOf(*operand)
	}
	want := tabulate(m.Out.Len(), func(i int) float64 {
		return c.f(valueOr(in[0], i, 0), valueOr(in[1], i, 0), valueOr(in[2], i, 0), m.P, m.Q)
	})
	l.b.Map(m)
	l.Logf("operation %d on %v, with P %v and Q %v", op, dtype, m.P, m.Q)
	l.expect("out", m.Out, want, 32*oneIf(!c.anyType))
}

func TestMapOperations(t *testing.T) {
	cases := mapCases()
	inEveryLab(t, func(l *lab) {
		for op := range kernel.NumMapOps {
			if _, ok := cases[op]; !ok && op != kernel.Iota {
				l.Fatalf("operation %d has no case", op)
			}
			for i := 0; i < 40 && op != kernel.Iota; i++ {
				l.wild = l.coin()
				tryMap(l, op, cases[op], []int{3, 1 + l.IntN(99)})
			}
		}
	})
}

func TestMapLayouts(t *testing.T) {
	cases := mapCases()
	trials(t, func(l *lab) {
		op := oneOf(l, kernel.Copy, kernel.Copy, kernel.Fill, kernel.Sub, kernel.Less, kernel.Where)
		tryMap(l, op, cases[op], l.shape(l.IntN(5)))
	})
}

func TestMapOfRowsWithGaps(t *testing.T) {
	for _, cols := range []int{64, 511, 700, tile + 5} {
		l := newLab(t, uint64(cols))
		shape, whole := []int{2, 11, cols}, func() float64 { return float64(l.IntN(99)) }
		rows := func(step int) *tensor.Tensor {
			return l.strided(tensor.Float32, shape, []int{12 * step, step, 1}, whole)
		}
		m := kernel.Map{Op: kernel.MulAdd, Out: rows(cols + 3), A: rows(2 * cols), B: rows(0), C: rows(cols)}
		a, b, want := valuesOf(m.A), valuesOf(m.B), valuesOf(m.C)
		for i := range want {
			want[i] += a[i] * b[i]
		}
		l.b.Map(&m)
		l.expect("a·b + c", m.Out, want, 0)
		l.close()
	}
}

// A transposition goes through float32, and must keep every number, subnormal ones too.
func TestEveryHalfSurvivesTransposing(t *testing.T) {
	inEveryLab(t, func(l *lab) {
		for _, dtype := range []tensor.DType{tensor.BFloat16, tensor.Float16} {
			x, y := tensor.Zeros(dtype, 256, 256), tensor.Zeros(dtype, 256, 256)
			for i := range x.Len() {
				kernel.Data[uint16](x)[i] = uint16(i)
			}
			l.b.Map(&kernel.Map{Op: kernel.Copy, Out: y, A: x.Permute(1, 0)})
			got, want := valuesOf(y), valuesOf(x.Permute(1, 0))
			for i, v := range want {
				if math.Float64bits(got[i]) != math.Float64bits(v) && (!math.IsNaN(v) || !math.IsNaN(got[i])) {
					l.Fatalf("%v: %v became %v", dtype, v, got[i])
				}
			}
		}
	})
}

func TestMapIota(t *testing.T) {
	trials(t, func(l *lab) {
		m := &kernel.Map{Op: kernel.Iota, Out: l.view(oneOf(l, everyDType...), []int{1 + l.IntN(2*tile)}, false), P: -7, Q: 3}
		l.b.Map(m)
		l.expect("out", m.Out, tabulate(m.Out.Len(), func(i int) float64 { return float64(3*i - 7) }), 0)
	})
}

func TestLargeIntegersStayExact(t *testing.T) {
	const big = 1<<60 + 1
	inEveryLab(t, func(l *lab) {
		x, sum := tensor.FromSlice([]int64{big, 2}), tensor.Zeros(tensor.Int64, 1)
		l.b.Map(&kernel.Map{Op: kernel.Clamp, Out: x, A: x, P: math.Inf(-1), Q: math.Inf(1)})
		l.b.Reduce(&kernel.Reduce{Op: kernel.Sum, Out: sum, X: x})
		if got := tensor.Item[int64](sum); got != big+2 {
			l.Errorf("got %d, want %d", got, int64(big+2))
		}
	})
}

func TestReduce(t *testing.T) {
	trials(t, func(l *lab) {
		shape, dtype := l.shape(l.IntN(5)), oneOf(l, everyDType...)
		r := &kernel.Reduce{Op: oneOf(l, kernel.Sum, kernel.Sum, kernel.Largest, kernel.Smallest, kernel.ArgMax, kernel.ArgMin), X: l.view(dtype, shape, true), Scale: 1}
		arg, kept := r.Op >= kernel.ArgMax, slices.Clone(shape)
		var axes []int
		for _, axis := range l.Perm(len(shape)) {
			if l.IntN(3) > 0 && (!arg || axes == nil) {
				kept[axis], axes = 1, append(axes, axis)
			}
		}
		switch {
		case arg || r.Op == kernel.Sum && !dtype.IsFloat():
			dtype = tensor.Int64
		case r.Op == kernel.Sum:
			dtype, r.Scale = oneOf(l, dtype, kernel.Wide(dtype)), oneOf(l, 1, 0.25)
		}
		r.Out = l.dense(dtype, l.order(len(kept)), kept...)

		n := r.Out.Len()
		x, want, seen, places := valuesOf(r.X), make([]float64, n), make([]float64, n), make([]float64, n)
		for i, at := range slices.Collect(layout.Offsets(shape, rowMajor(kept, axes...))) {
			v, best := x[i], want[at]
			largest := r.Op == kernel.Largest || r.Op == kernel.ArgMax
			if r.Op == kernel.Sum {
				want[at] += r.Scale * v
			} else if seen[at] == 0 || !math.IsNaN(best) && (math.IsNaN(v) || largest && v > best || !largest && v < best) {
				want[at], places[at] = v, seen[at]
			}
			seen[at]++
		}
		if arg {
			want = places
		}
		l.b.Reduce(r)
		l.Logf("operation %d on %v, shape %v, strides %v", r.Op, r.X.DType(), shape, r.X.Strides())
		l.expect("out", r.Out, want, 0)
	})
}

// A plain running sum of these would be wrong in the second digit.
func TestLongSumsAreAccurate(t *testing.T) {
	inEveryLab(t, func(l *lab) {
		x := tensor.Full(tensor.Float32, 0.1, 1<<20, 4)
		for _, kept := range [][]int{{1, 1}, {1, 4}} {
			out := l.contiguous(tensor.Float32, kept...)
			l.b.Reduce(&kernel.Reduce{Op: kernel.Sum, Out: out, X: x, Scale: 1})
			l.expect("sum", out, tabulate(out.Len(), func(int) float64 { return 0.1 * float64(x.Len()/out.Len()) }), 16)
		}
	})
}
