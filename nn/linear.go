package nn

import (
	"math/rand/v2"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// Linear maps […, in] to […, out]: y = x·Weightᵀ + Bias.
type Linear struct {
	layer
	Weight *autograd.Param // [out, in]
	Bias   *autograd.Param // [out], or nil
	// Transposed says that Weight is [in, out], as GPT-2's are.
	Transposed bool
	// LoRA, which [AddLoRA] sets, is added to the result.
	LoRA *LoRA `spool:",inline"`
}

// A LinearOption is [WithoutBias].
type LinearOption interface{ applyLinear(*Linear) }

func (BiasOption) applyLinear(l *Linear) { l.Bias = nil }

// NewLinear returns a fully connected layer.
func NewLinear(in, out int, opts ...LinearOption) *Linear {
	require(in > 0 && out > 0, "NewLinear", "the sizes, %d and %d, must be positive", in, out)
	l := &Linear{Weight: newParam(out, in), Bias: newParam(out)}
	for _, opt := range kernel.Options(opts) {
		opt.applyLinear(l)
	}
	l.Init(unseeded())
	return l
}

// Init draws the weight and the bias evenly from ±1/√in.
func (l *Linear) Init(rng *rand.Rand) {
	in, _ := l.sizes()
	initAffine(rng, float64(in), l.Weight, l.Bias)
}

func (l *Linear) sizes() (in, out int) {
	w := l.Weight.Value()
	if l.Transposed {
		return w.Dim(0), w.Dim(1)
	}
	return w.Dim(1), w.Dim(0)
}

// Forward applies the layer.
func (l *Linear) Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	return l.run(t, "Linear", func() *tensor.Tensor {
		weight := t.Param(l.Weight)
		if l.Transposed {
			weight = t.Transpose(weight, 0, 1)
		}
		y := t.Linear(x, weight, t.Param(l.Bias))
		if t.Ops().DependOn(&l.LoRA); l.LoRA != nil {
			return t.Add(y, l.LoRA.Forward(t, x))
		}
		return y
	})
}
