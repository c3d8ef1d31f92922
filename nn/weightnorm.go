package nn

import (
	"math"
	"math/rand/v2"
	"slices"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// A reweighted is a module whose weight is computed from the parameter of that name.
type reweighted struct {
	weight *autograd.Param `spool:"-"`
	axis   int             // of the weight's outputs
}

func reweigh(constructor string, m Module) reweighted {
	require(!isNil(m), constructor, "the module is nil")
	for _, p := range (&walker{}).list(m) {
		if weight, ok := p.value.(*autograd.Param); ok && p.name == "weight" {
			require(weight.Value().Rank() > 0 && weight.Value().Len() > 0, constructor, "the weight has shape %v", weight.Value().Shape())
			return reweighted{weight: weight}
		}
	}
	require(false, constructor, "a %T has no parameter named weight", m)
	return reweighted{}
}

func (r reweighted) rawWeight() *autograd.Param { return r.weight }

// matrix returns the weight with a row for each place on its axis.
func (r reweighted) matrix(t *autograd.Tape) *tensor.Tensor {
	w := t.Transpose(t.Param(r.weight), 0, r.axis)
	return t.Reshape(w, w.Dim(0), -1)
}

// rows is matrix on the host.
func (r reweighted) rows() [][]float64 {
	w := r.weight.Value().Transpose(0, r.axis)
	return slices.Collect(slices.Chunk(tensor.ToSlice[float64](w), w.Len()/w.Dim(0)))
}

// with applies m with its weight multiplied by factor.
func (r reweighted) with(t *autograd.Tape, factor *tensor.Tensor, m Module, x *tensor.Tensor) *tensor.Tensor {
	return t.Substitute([]*autograd.Param{r.weight}, []*tensor.Tensor{t.Mul(t.Param(r.weight), factor)},
		func() *tensor.Tensor { return forward(t, "the module", m, x) })
}

// WeightNorm learns the length of each row of a module's weight apart from its
// direction: the module runs with Gain·weight/‖weight‖, where each norm is over all
// axes but the first. In PyTorch's weight_norm, Gain is weight_g and weight is weight_v.
type WeightNorm struct {
	Module Module          `spool:",inline"`
	Gain   *autograd.Param `spool:"weight_g"` // [rows, 1, …]
	reweighted
}

// NewWeightNorm wraps a module that has a parameter named weight, such as a Linear
// or a convolution. Its results stay as they are until it is trained.
func NewWeightNorm(m Module) *WeightNorm {
	n := &WeightNorm{Module: m, reweighted: reweigh("NewWeightNorm", m)}
	w := n.weight.Value()
	n.Gain = autograd.NewParam(tensor.Zeros(w.DType(), (exec.All &^ 1).Kept(w.Shape())...))
	n.Init(nil)
	return n
}

// Init sets Gain to the norms of the weight's rows.
func (n *WeightNorm) Init(*rand.Rand) {
	var norms []float64
	for _, row := range n.rows() {
		norms = append(norms, math.Sqrt(dot(row, row)))
	}
	mustSet(n.Gain, tensor.FromSlice(norms).Reshape(n.Gain.Value().Shape()...))
}

// Forward applies the module.
func (n *WeightNorm) Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	return t.Scope(func() *tensor.Tensor {
		gain, inverse := t.Param(n.Gain), t.Rsqrt(t.Sum(t.Square(n.matrix(t)), 1))
		return observed(t, &n.Module, n.with(t, t.Mul(gain, t.Reshape(inverse, gain.Shape()...)), n.Module, x))
	})
}

// SpectralNorm runs a module with its weight divided by that weight's largest
// singular value, as critics of generative networks do. U and V estimate the singular
// vectors, and each call in training mode improves them by a step of power iteration.
type SpectralNorm struct {
	Module Module          `spool:",inline"`
	U      *autograd.Param `spool:"weight_u"` // [outputs]
	V      *autograd.Param `spool:"weight_v"` // [the weight's elements for each output]
	reweighted
}

// NewSpectralNorm wraps a module that has a parameter named weight.
func NewSpectralNorm(m Module) *SpectralNorm {
	n := &SpectralNorm{Module: m, reweighted: reweigh("NewSpectralNorm", m)}
	switch m.(type) {
	case *ConvTranspose1d, *ConvTranspose2d, *ConvTranspose3d:
		n.axis = 1
	}
	w := n.weight.Value()
	n.U, n.V = autograd.NewBuffer(tensor.Zeros(w.DType(), w.Dim(n.axis))), autograd.NewBuffer(tensor.Zeros(w.DType(), w.Len()/w.Dim(n.axis)))
	n.Init(unseeded())
	return n
}

// PyTorch's floor under a norm, and its number of steps at the start.
const (
	leastNorm       = 1e-12
	firstIterations = 15
)

// Init draws V, and makes 15 steps of power iteration.
func (n *SpectralNorm) Init(rng *rand.Rand) {
	rows := n.rows()
	u, v := make([]float64, len(rows)), make([]float64, len(rows[0]))
	for i := range v {
		v[i] = rng.NormFloat64()
	}
	for range firstIterations {
		for i, row := range rows {
			u[i] = dot(row, v)
		}
		normalize(u)
		clear(v)
		for i, row := range rows {
			for j, w := range row {
				v[j] += u[i] * w
			}
		}
		normalize(v)
	}
	mustSet(n.U, tensor.Wrap(u))
	mustSet(n.V, tensor.Wrap(v))
}

// Forward applies the module.
func (n *SpectralNorm) Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	return t.Scope(func() *tensor.Tensor {
		// Sums of products, unlike MatMul, keep the weight's type under mixed precision.
		w, u, v := n.matrix(t), t.Param(n.U), t.Param(n.V)
		if c := t.Ops(); t.Training() {
			unit := func(x *tensor.Tensor) *tensor.Tensor {
				return t.Div(x, t.Clamp(t.Sqrt(t.Sum(t.Square(x))), leastNorm, math.Inf(1)))
			}
			// The gradient uses these, since the buffers may move again before it.
			w := t.Detach(w)
			u = unit(t.Sum(t.Mul(w, v), 1))
			v = unit(t.Sum(t.Mul(w, t.Unsqueeze(u, 1)), 0))
			ops.Copy(c, t.Param(n.U), u)
			ops.Copy(c, t.Param(n.V), v)
		}
		sigma := t.Sum(t.Mul(u, t.Sum(t.Mul(w, v), 1)))
		return observed(t, &n.Module, n.with(t, t.PowScalar(sigma, -1), n.Module, x))
	})
}

func dot(a, b []float64) (sum float64) {
	for i := range a {
		sum += a[i] * b[i]
	}
	return sum
}

func normalize(v []float64) {
	norm := max(math.Sqrt(dot(v, v)), leastNorm)
	for i := range v {
		v[i] /= norm
	}
}
