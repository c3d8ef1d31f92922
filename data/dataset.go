// Package data reads datasets, and feeds them to a device in shuffled, augmented
// batches that are prepared while the previous ones train.
//
//	train, test, err := data.ReadMNIST("mnist")
//	…
//	loader := data.NewLoader(train, 128, data.WithShuffle(), data.WithSeed(1),
//		data.WithTransforms(data.ToFloat()), data.WithDevice(dev))
//	for range epochs {
//		for batch, err := range loader.Batches(ctx) {
//			…
//		}
//	}
//
// An image is a tensor [channels, height, width], of uint8 until a [Transform]
// makes it float32. A class label is an int64 scalar.
package data

import (
	"math/rand/v2"
	"slices"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/tensor"
)

// A Dataset is a numbered collection of samples.
type Dataset interface {
	// Len returns the number of samples.
	Len() int
	// At returns the input and the target of a sample, on the host. The target may
	// be nil. At is called from several goroutines at once, and what it returns is
	// only read.
	At(i int) (x, y *tensor.Tensor, err error)
}

// Tensors is a Dataset in memory, with a sample at each index of the first axis.
type Tensors struct {
	X *tensor.Tensor
	Y *tensor.Tensor // may be nil
}

// Len returns the size of the first axis of X.
func (d Tensors) Len() int {
	if d.X == nil || d.X.Rank() == 0 {
		return 0
	}
	return d.X.Dim(0)
}

// At returns views of X and Y.
func (d Tensors) At(i int) (x, y *tensor.Tensor, err error) {
	defer kernel.Catch(&err)
	if err := checkIndex(i, d.Len()); err != nil {
		return nil, nil, err
	}
	if d.Y == nil {
		return d.X.Select(0, i), nil, nil
	}
	if d.Y.Rank() == 0 || d.Y.Dim(0) != d.Len() {
		return nil, nil, invalid("there are %d inputs, but the targets have shape %v", d.Len(), d.Y.Shape())
	}
	return d.X.Select(0, i), d.Y.Select(0, i), nil
}

// Subset returns the samples of d at the given indices, in that order.
func Subset(d Dataset, indices []int) Dataset { return subset(d, slices.Clone(indices)) }

// Split picks n samples of d by a seed, as for a validation set, and returns them
// and the rest.
func Split(d Dataset, n int, seed uint64) (picked, rest Dataset, err error) {
	if n < 0 || n > d.Len() {
		return nil, nil, invalid("cannot pick %d of %d samples", n, d.Len())
	}
	order := rand.New(rand.NewPCG(mix(seed), 0)).Perm(d.Len())
	return subset(d, order[:n]), subset(d, order[n:]), nil
}

func subset(whole Dataset, indices []int) Dataset {
	return FromFunc(len(indices), func(i int) (Sample, error) {
		if err := checkIndex(indices[i], whole.Len()); err != nil {
			return nil, err
		}
		return SampleAt(whole, indices[i])
	})
}

func checkIndex(i, n int) error {
	if i < 0 || i >= n {
		return invalid("index %d is out of range for %d samples", i, n)
	}
	return nil
}

func invalid(format string, args ...any) error { return store.Invalid(format, args...) }

// mix is SplitMix64's step, which makes unrelated seeds of neighbouring numbers.
func mix(x uint64) uint64 {
	x += 0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
