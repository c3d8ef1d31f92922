package nn

import (
	"math"
	"math/rand/v2"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// An Initializer is a layer that can give its own state its starting values.
type Initializer interface {
	Init(rng *rand.Rand)
}

// Init gives a model starting values that depend only on seed, whatever its
// device, and seeds its generators. It calls each [Initializer] in the order of
// [Find], so a model's own Init can override those of its layers. Without Init,
// a new layer has random values of the same distribution. A tied parameter is
// left as the last of its layers draws it.
func Init(model any, seed uint64) {
	rng := rand.New(rand.NewPCG(seed, 0))
	for _, p := range rename(walk(model, walker{})) {
		switch part := p.value.(type) {
		case Initializer:
			part.Init(rng)
		case *ops.Generator:
			part.Seed(rng.Uint64())
		}
	}
}

func unseeded() *rand.Rand { return rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64())) }

// Fill sets each element of p, in row-major order, to the next result of f.
// Like the other initialisers it does nothing to a nil p, and panics with a
// [*tensor.Error] if p's device fails.
func Fill(p *autograd.Param, f func() float64) {
	if p == nil {
		return
	}
	draw := drawn[float64]
	if p.Value().DType() == tensor.Float32 {
		draw = drawn[float32] // half the garbage, which would set a training process's peak
	}
	mustSet(p, draw(p.Value().Len(), f).Reshape(kernel.Shape(p.Value())...))
}

func drawn[T float32 | float64](n int, f func() float64) *tensor.Tensor {
	values := make([]T, n)
	for i := range values {
		values[i] = T(f())
	}
	return tensor.Wrap(values)
}

// Constant sets every element of p to value.
func Constant(p *autograd.Param, value float64) { Fill(p, func() float64 { return value }) }

// Uniform draws p's elements evenly from [lo, hi).
func Uniform(p *autograd.Param, rng *rand.Rand, lo, hi float64) {
	Fill(p, func() float64 { return lo + (hi-lo)*rng.Float64() })
}

// Normal draws p's elements from a normal distribution.
func Normal(p *autograd.Param, rng *rand.Rand, mean, std float64) {
	Fill(p, func() float64 { return mean + std*rng.NormFloat64() })
}

// TruncatedNormal is Normal confined to [lo, hi].
func TruncatedNormal(p *autograd.Param, rng *rand.Rand, mean, std, lo, hi float64) {
	require(std > 0 && lo < hi, "TruncatedNormal", "deviation %g and bounds %g to %g describe no distribution", std, lo, hi)
	scale := std * math.Sqrt2
	first, last := math.Erf((lo-mean)/scale), math.Erf((hi-mean)/scale)
	Fill(p, func() float64 { return min(max(mean+scale*math.Erfinv(first+(last-first)*rng.Float64()), lo), hi) })
}

// A Fan counts the connections of a weight [out, in, kernel…], and so says which
// variance an initialiser preserves.
type Fan uint8

// The fans.
const (
	FanIn  Fan = iota // in·kernel: the activations' variance
	FanOut            // out·kernel: the gradients'
)

func (f Fan) of(weight *autograd.Param) float64 {
	return float64(weight.Value().Len() / weight.Value().Dim(int(f)))
}

// requireFans panics unless p is a weight with fans.
func requireFans(initialiser string, p *autograd.Param) {
	w := p.Value()
	require(w.Rank() >= 2 && w.Len() > 0, initialiser, "the weight has shape %v, want [out, in, …]", w.Shape())
}

// scaled draws from a distribution of mean 0 and variance gain²/(the fans' mean).
func scaled(initialiser string, p *autograd.Param, gain float64, unit func() float64, fans ...Fan) {
	if p == nil {
		return
	}
	requireFans(initialiser, p)
	total := 0.0
	for _, fan := range fans {
		total += fan.of(p)
	}
	std := gain * math.Sqrt(float64(len(fans))/total)
	Fill(p, func() float64 { return std * unit() })
}

// unitUniform returns a source of evenly spread numbers of mean 0 and variance 1.
func unitUniform(rng *rand.Rand) func() float64 {
	return func() float64 { return math.Sqrt(3) * (2*rng.Float64() - 1) }
}

// KaimingNormal draws a weight with deviation gain/√fan. The gain is math.Sqrt2
// before a ReLU, √(2/(1 + slope²)) before a LeakyReLU, 5/3 before a Tanh, and
// otherwise 1.
func KaimingNormal(p *autograd.Param, rng *rand.Rand, gain float64, fan Fan) {
	scaled("KaimingNormal", p, gain, rng.NormFloat64, fan)
}

// KaimingUniform is KaimingNormal with an even distribution of that deviation.
func KaimingUniform(p *autograd.Param, rng *rand.Rand, gain float64, fan Fan) {
	scaled("KaimingUniform", p, gain, unitUniform(rng), fan)
}

// XavierNormal draws a weight with deviation gain·√(2/(FanIn + FanOut)).
func XavierNormal(p *autograd.Param, rng *rand.Rand, gain float64) {
	scaled("XavierNormal", p, gain, rng.NormFloat64, FanIn, FanOut)
}

// XavierUniform is XavierNormal with an even distribution of that deviation.
func XavierUniform(p *autograd.Param, rng *rand.Rand, gain float64) {
	scaled("XavierUniform", p, gain, unitUniform(rng), FanIn, FanOut)
}

// Orthogonal makes a weight, seen as a matrix [out, in·kernel], gain times a
// random one with orthonormal rows, or columns if those are fewer.
func Orthogonal(p *autograd.Param, rng *rand.Rand, gain float64) {
	if p == nil {
		return
	}
	requireFans("Orthogonal", p)
	columns, rows := int(FanIn.of(p)), p.Value().Dim(0)
	basis := orthonormal(rng, min(rows, columns), max(rows, columns))
	at := 0
	Fill(p, func() float64 {
		i, j := at/columns, at%columns
		if at++; rows > columns {
			i, j = j, i
		}
		return gain * basis[i][j]
	})
}

// orthonormal returns n random vectors by the modified Gram–Schmidt process.
func orthonormal(rng *rand.Rand, n, length int) [][]float64 {
	dot := func(a, b []float64) (sum float64) {
		for i := range a {
			sum += a[i] * b[i]
		}
		return sum
	}
	basis := make([][]float64, n)
	for k := range basis {
		v := make([]float64, length)
		for i := range v {
			v[i] = rng.NormFloat64()
		}
		for _, u := range basis[:k] {
			along := dot(u, v)
			for i := range v {
				v[i] -= along * u[i]
			}
		}
		norm := math.Sqrt(dot(v, v))
		for i := range v {
			v[i] /= norm
		}
		basis[k] = v
	}
	return basis
}

// initAffine is PyTorch's default for convolutions and linear layers.
func initAffine(rng *rand.Rand, fanIn float64, weight, bias *autograd.Param) {
	bound := 1 / math.Sqrt(fanIn)
	Uniform(weight, rng, -bound, bound)
	Uniform(bias, rng, -bound, bound)
}

func newParam(shape ...int) *autograd.Param {
	return autograd.NewParam(tensor.Zeros(tensor.Float32, shape...))
}
