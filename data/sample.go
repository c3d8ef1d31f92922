package data

import (
	"math/rand/v2"
	"slices"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// A Sample is the fields of one example, on the host: its input, its target if it has
// one, and then any others, such as a weight or a second input.
type Sample []*tensor.Tensor

// A SampleTransform is a [Transform] of all the fields. It must not write to them, nor
// to the list.
type SampleTransform func(s Sample, rng *rand.Rand) (Sample, error)

// FromFunc returns a Dataset of n samples with any fields. The function is called
// from several goroutines at once, and what it returns is only read.
func FromFunc(n int, sample func(i int) (Sample, error)) Dataset { return &fields{n, sample} }

// FromTensors returns a Dataset in memory, with a field from each tensor and a sample
// at each index of their first axis.
func FromTensors(tensors ...*tensor.Tensor) (Dataset, error) {
	if len(tensors) == 0 {
		return nil, invalid("there are no tensors")
	}
	for i, x := range tensors {
		if x == nil || x.Rank() == 0 || x.Dim(0) != tensors[0].Dim(0) {
			return nil, invalid("tensor %d is %s, but all need the same size on axis 0", i, describe(x))
		}
	}
	tensors = slices.Clone(tensors)
	return FromFunc(tensors[0].Dim(0), func(i int) (Sample, error) {
		s := make(Sample, len(tensors))
		for field, x := range tensors {
			s[field] = x.Select(0, i)
		}
		return s, nil
	}), nil
}

// SampleAt returns all the fields of a sample, of which At gives the first two.
func SampleAt(d Dataset, i int) (_ Sample, err error) {
	defer kernel.Catch(&err)
	if d, ok := d.(*fields); ok {
		if err := checkIndex(i, d.n); err != nil {
			return nil, err
		}
		return d.sample(i)
	}
	x, y, err := d.At(i)
	if err != nil {
		return nil, err
	}
	return Sample{x, y}.trimmed(), nil
}

type fields struct {
	n      int
	sample func(i int) (Sample, error)
}

func (d *fields) Len() int { return d.n }

func (d *fields) At(i int) (x, y *tensor.Tensor, err error) {
	s, err := SampleAt(d, i)
	return s.field(0), s.field(1), err
}

// field returns nil for one that s lacks.
func (s Sample) field(i int) *tensor.Tensor {
	if i >= len(s) {
		return nil
	}
	return s[i]
}

func (s Sample) trimmed() Sample {
	for len(s) > 0 && s[len(s)-1] == nil {
		s = s[:len(s)-1]
	}
	return s
}

// with returns a copy of s that has x as a field.
func (s Sample) with(field int, x *tensor.Tensor) Sample {
	out := make(Sample, max(len(s), field+1))
	copy(out, s)
	out[field] = x
	return out
}

// OneOf returns a [Transform] or [SampleTransform] that applies one of the choices, at random.
func OneOf[F ~func(X, *rand.Rand) (X, error), X any](first F, others ...F) F {
	choices := append([]F{first}, others...)
	return func(x X, rng *rand.Rand) (X, error) { return choices[rng.IntN(len(choices))](x, rng) }
}
