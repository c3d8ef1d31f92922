package interp

import (
	"math"
	"slices"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

// idioms are matched in this order.
var idioms = []*idiom{
	newIdiom("LayerNormalization", spelledNorm, `mean = ReduceMean x; centred = Sub x mean; squares = Pow centred two;
		variance = ReduceMean squares; sum = Add variance eps; deviation = Sqrt sum; unit = Div centred deviation;
		scaled = Mul? unit weight; y = Add? scaled bias`),
	newIdiom("Gelu", spelledGELU, erfSteps+"; double = Mul x sum; y = Mul double half"),
	newIdiom("Gelu", spelledGELU, erfSteps+"; gate = Mul half sum; y = Mul x gate"),
	newIdiom("Gelu", spelledGELU, erfSteps+"; halved = Mul x half; y = Mul halved sum"),
	newIdiom("Attention", spelledAttention, softmaxSteps+"; y = MatMul weights v"),
	newIdiom("Attention", spelledAttention, softmaxSteps+"; blind = IsNaN weights; guarded = Where blind zero weights; y = MatMul guarded v"),
	newIdiom("Linear", spelledLinear, "product = MatMul x weight; y = Add product bias"),
}

const (
	erfSteps     = "ratio = Div x root; erf = Erf ratio; sum = Add erf one"
	softmaxSteps = `queries = Mul? q qFactor; keys = Mul? k kFactor; products = MatMul queries keys;
		divided = Div? products divisor; scores = Mul? divided factor; masked = Add? scores mask; weights = Softmax masked`
)

// equals reports whether an operand is a constant that rounds as want does in float32.
func (s *saying) equals(name string, x *tensor.Tensor, want float64) bool {
	got, ok := s.constant(name, x)
	return ok && float32(got) == float32(want)
}

// overLast reports whether a step is a mean over the last axis of x, which it keeps.
func (s *saying) overLast(name string, x *tensor.Tensor) bool {
	n, at := s.nodes[name], s.at(name+" axes")
	along := n.attrs["axes"].Ints
	if s.has(at) && s.args[at].known {
		along = s.list(at, "")
	}
	return n.int("keepdims", 1) != 0 && len(along) == 1 && isLast(along[0], x.Rank())
}

func isLast(axis, rank int) bool { return rank > 0 && (axis == -1 || axis == rank-1) }

// fits reports whether v is nil, or has a value for each place on x's last axis.
func fits(v, x *tensor.Tensor) bool {
	return v == nil || v.DType() == x.DType() && v.Rank() == 1 && v.Len() == x.Dim(-1)
}

func spelledNorm(s *saying) *tensor.Tensor {
	x := s.peek(s.at("x"))
	eps, ok := s.constant("eps", x)
	if !ok || eps <= 0 || !x.DType().IsFloat() || x.Len() == 0 || !s.equals("two", x, 2) || !s.overLast("mean", x) || !s.overLast("variance", x) {
		return nil
	}
	weight, bias := s.optional(s.at("weight")), s.optional(s.at("bias"))
	if x = s.in(s.at("x")); fits(weight, x) && fits(bias, x) {
		return s.LayerNorm(x, -1, weight, bias, eps)
	}
	y := s.LayerNorm(x, -1, nil, nil, eps)
	if weight != nil {
		y = s.Mul(y, weight)
	}
	if bias != nil {
		y = s.Add(y, bias)
	}
	return y
}

func spelledGELU(s *saying) *tensor.Tensor {
	if x := s.peek(s.at("x")); !x.DType().IsFloat() || !s.equals("root", x, math.Sqrt2) || !s.equals("one", x, 1) || !s.equals("half", x, 0.5) {
		return nil
	}
	return s.GELU(s.in(s.at("x")))
}

func spelledLinear(s *saying) *tensor.Tensor {
	x, weight, bias := s.peek(s.at("x")), s.peek(s.at("weight")), s.peek(s.at("bias"))
	if !x.DType().IsFloat() || weight.Rank() != 2 || !fits(bias, weight) {
		return nil
	}
	return s.Linear(s.in(s.at("x")), s.Transpose(s.in(s.at("weight")), 0, 1), s.in(s.at("bias")))
}

func spelledAttention(s *saying) *tensor.Tensor {
	q, k, v := s.peek(s.at("q")), s.peek(s.at("k")), s.peek(s.at("v"))
	rank, usual := q.Rank(), -1
	if s.frame.opset < 13 {
		usual = 1
	}
	for _, x := range []*tensor.Tensor{q, k, v} {
		if rank < 2 || x.Rank() != rank || x.DType() != q.DType() || x.Len() == 0 || !slices.Equal(x.Shape()[:rank-2], q.Shape()[:rank-2]) {
			return nil
		}
	}
	if !q.DType().IsFloat() || !isLast(s.nodes["weights"].int("axis", usual), rank) || s.has(s.at("zero")) && !s.equals("zero", q, 0) {
		return nil
	}
	cfg := autograd.AttentionConfig{Scale: 1}
	for _, name := range []string{"qFactor", "kFactor", "divisor", "factor"} {
		switch by, ok := s.constant(name, q); {
		case !s.has(s.at(name)):
		case !ok || !(1e-30 < by && by < 1e30):
			return nil
		case name == "divisor":
			cfg.Scale /= by
		default:
			cfg.Scale *= by
		}
	}
	if cfg.Bias = s.optional(s.at("mask")); cfg.Bias != nil {
		scores := append(q.Shape()[:rank-1], k.Dim(-1))
		if both, _ := layout.Broadcast(scores, cfg.Bias.Shape()); !cfg.Bias.DType().IsFloat() || !slices.Equal(both, scores) {
			return nil
		}
	}
	return s.Attention(s.in(s.at("q")), s.Transpose(s.in(s.at("k")), -1, -2), s.in(s.at("v")), cfg)
}
