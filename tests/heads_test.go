package tests_test

import (
	"strings"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/tensor"
)

func TestCompiledAttentionWritesMergedHeads(t *testing.T) {
	type f = func(tp *autograd.Tape, y *tensor.Tensor) *tensor.Tensor
	for name, c := range map[string]struct {
		merge  f
		copied bool
	}{
		"batch first": {func(tp *autograd.Tape, y *tensor.Tensor) *tensor.Tensor {
			return tp.Flatten(tp.Transpose(y, 1, 2), 2)
		}, false},
		"queries first": {func(tp *autograd.Tape, y *tensor.Tensor) *tensor.Tensor {
			return tp.Flatten(tp.Permute(y, 2, 0, 1, 3), 2)
		}, false},
		"used both ways": {func(tp *autograd.Tape, y *tensor.Tensor) *tensor.Tensor {
			return tp.Add(tp.Flatten(tp.Transpose(y, 1, 2), 2), tp.Reshape(y, 2, 3, 32))
		}, true},
	} {
		dev, x := testdev.Shared(t), coreRandom(1, 2, 4, 3, 8)
		work := func(tp *autograd.Tape, in tensors) (tensors, error) {
			x := tp.Watch(in[0])
			y := tp.Linear(c.merge(tp, tp.Attention(x, x, x, autograd.AttentionConfig{})), tp.Eye(x.DType(), 32), nil)
			return tensors{y, tp.Backward(tp.Sum(tp.Sin(y))).Input(x)}, nil
		}
		var listing strings.Builder
		step := autograd.Compile(dev, work, autograd.WithListing(&listing))
		got, err := step.Run(t.Context(), x)
		expect.OK(t, err)
		coreTrain(t, dev, func(tp *autograd.Tape) {
			want, _ := work(tp, tensors{x})
			for i := range want {
				coreClose(t, name, coreValues(got[i]), coreValues(want[i]), 1e-5)
			}
		})
		step.Release()
		_, after, _ := strings.Cut(listing.String(), "after in place")
		forward, _, found := strings.Cut(after, "MatMul")
		if !found || strings.Contains(forward, "// Flatten") != c.copied {
			t.Errorf("%s: the forward pass is%s", name, forward)
		}
	}
}
