package tests_test

import (
	"strings"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

func TestMergingHeadsCopiesNothing(t *testing.T) {
	for name, merge := range map[string]func(tp *autograd.Tape, y *tensor.Tensor) *tensor.Tensor{
		"Reshape":    func(tp *autograd.Tape, y *tensor.Tensor) *tensor.Tensor { return tp.Reshape(y, 2, 3, -1) },
		"Flatten":    func(tp *autograd.Tape, y *tensor.Tensor) *tensor.Tensor { return tp.Flatten(y, 2) },
		"Contiguous": (*autograd.Tape).Contiguous,
	} {
		var listing strings.Builder
		step := autograd.Compile(testdev.Shared(t), func(tp *autograd.Tape, in tensors) (tensors, error) {
			x := tp.Watch(in[0])
			y := merge(tp, tp.Transpose(tp.Attention(x, x, x, autograd.AttentionConfig{}), 1, 2))
			tp.Backward(tp.Sum(y))
			return tensors{y}, nil
		}, autograd.WithListing(&listing), autograd.WithCutCheck())
		_, err := step.Run(t.Context(), coreRandom(1, 2, 4, 3, 8))
		step.Release()
		coreMust(t, err)
		t.Log(name, listing.String())
	}
}

func TestMergedHeadsSeeAWrite(t *testing.T) {
	coreTrain(t, testdev.Shared(t), func(tp *autograd.Tape) {
		x := tp.Input(coreRandom(1, 2, 4, 3, 8))
		y := tp.Attention(x, x, x, autograd.AttentionConfig{})
		ops.Copy(tp.Ops(), y, x)
		coreClose(t, "the heads", coreValues(tp.Flatten(tp.Transpose(y, 1, 2), 2)), coreValues(x.Transpose(1, 2)), 0)
	})
}
