package nn

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// A LoRA is a change of low rank to a [Linear] layer's weight: Scale·B·A. B starts as
// zeros, so it changes nothing until it is trained.
type LoRA struct {
	A     *Linear `spool:"lora_A"` // from the layer's inputs to the rank
	B     *Linear `spool:"lora_B"` // from there to its outputs
	Scale float64
}

// Init sets B to zeros.
func (l *LoRA) Init(*rand.Rand) { Constant(l.B.Weight, 0) }

// Forward returns what the change adds to the layer's result.
func (l *LoRA) Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	t.Ops().DependOn(&l.Scale)
	return l.B.Forward(t, t.Scale(l.A.Forward(t, x), l.Scale))
}

const maxRank = 1 << 16 // beyond any layer's width

// AddLoRA freezes a model, and gives a [LoRA] with a Scale of alpha/rank to each Linear
// layer whose name ends in one of names, such as "q_proj" or "attn.c_proj". With no names,
// every Linear layer gets one. A name that fits none is an error, and changes nothing.
// The new parameters are on the host, so call [To] afterwards.
func AddLoRA(model any, rank int, alpha float64, names ...string) error {
	refuse := func(format string, args ...any) error {
		return fmt.Errorf("spool: AddLoRA: %s: %w", fmt.Sprintf(format, args...), tensor.ErrInvalid)
	}
	var chosen []*Linear
	unused, last := slices.Clone(names), ""
	for path, l := range Find[*Linear](model) {
		fits := func(name string) bool { return endsWith(path, name) }
		if l.LoRA != nil {
			return refuse("%s has one already", path)
		}
		if last = path; len(names) == 0 || slices.ContainsFunc(names, fits) {
			chosen, unused = append(chosen, l), slices.DeleteFunc(unused, fits)
		}
	}
	switch {
	case rank < 1 || rank > maxRank:
		return refuse("the rank, %d, must be from 1 to %d", rank, maxRank)
	case !(alpha > 0) || math.IsInf(alpha, 0):
		return refuse("alpha, %g, must be a positive number", alpha)
	case len(unused) > 0:
		return refuse("no Linear layer's name ends in %q; the last is %q", unused[0], last)
	case len(chosen) == 0:
		return refuse("the model has no Linear layer")
	}
	Freeze(model)
	for _, l := range chosen {
		in, out := l.sizes()
		l.LoRA = &LoRA{NewLinear(in, rank, WithoutBias()), NewLinear(rank, out, WithoutBias()), alpha / float64(rank)}
		l.LoRA.Init(nil)
		if l.Weight.Value().DType() == tensor.Float64 {
			if err := Cast(l.LoRA, tensor.Float64); err != nil {
				return err
			}
		}
	}
	return nil
}

// MergeLoRA adds each [LoRA] of a model to its layer's weight, and removes it. The model
// then gives the same results with its first names and speed. It stays frozen. A weight
// that is tied, or under a [WeightNorm] or [SpectralNorm], is an error that changes nothing.
func MergeLoRA(ctx context.Context, dev tensor.Device, model any) (err error) {
	defer kernel.Catch(&err)
	holders := map[*autograd.Param]int{}
	for _, p := range StateDict(model) {
		holders[p]++
	}
	normalised := map[*autograd.Param]bool{}
	for _, n := range Find[interface{ rawWeight() *autograd.Param }](model) {
		normalised[n.rawWeight()] = true
	}
	for name, l := range Find[*Linear](model) {
		switch {
		case l.LoRA == nil:
		case holders[l.Weight] > holders[l.LoRA.A.Weight]:
			return fmt.Errorf("spool: MergeLoRA: the weight of %s is tied to another layer's, which would change too: %w", name, tensor.ErrInvalid)
		case normalised[l.Weight]:
			return fmt.Errorf("spool: MergeLoRA: the weight of %q is under a WeightNorm or SpectralNorm, which would rescale the change: %w", name, tensor.ErrInvalid)
		}
	}
	for _, l := range Find[*Linear](model) {
		if l.LoRA == nil {
			continue
		}
		if err := autograd.Infer(ctx, dev, func(t *autograd.Tape) error {
			change := t.Scale(t.MatMul(t.Param(l.LoRA.B.Weight), t.Param(l.LoRA.A.Weight)), l.LoRA.Scale)
			if l.Transposed {
				change = t.Transpose(change, 0, 1)
			}
			return l.Weight.Set(t.Add(t.Param(l.Weight), change))
		}); err != nil {
			return err
		}
		l.LoRA = nil
	}
	return nil
}
