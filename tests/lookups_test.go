package tests_test

import (
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/tensor"
)

func TestLookupsInALoopPassOverTheirTableOnce(t *testing.T) {
	const rows, width = 40, 3
	type lookup = func(tp *autograd.Tape, table, row *tensor.Tensor) *tensor.Tensor
	for name, look := range map[string]lookup{
		"Embedding": (*autograd.Tape).Embedding,
		"IndexSelect": func(tp *autograd.Tape, table, row *tensor.Tensor) *tensor.Tensor {
			return tp.IndexSelect(table, -2, row)
		},
		"Gather": func(tp *autograd.Tape, table, row *tensor.Tensor) *tensor.Tensor {
			return tp.Gather(table, -2, tp.Expand(tp.Unsqueeze(row, 1), 2, width))
		},
	} {
		// Step i takes rows i and 0, with the weight i + 1.
		want := make([]float64, rows*width)
		for i := range rows * width {
			want[i] += float64(i/width + 1)
			want[i%width] += float64(i/width + 1)
		}
		f := func(tp *autograd.Tape, _ tensors) (tensors, error) {
			table, loss := tp.Watch(tp.Transpose(tp.Ones(tensor.Float32, width, rows), 0, 1)), tp.Zeros(tensor.Float32)
			for i := range rows {
				found := look(tp, table, tp.Input(tensor.FromSlice([]int{i, 0})))
				loss = tp.Add(loss, tp.Scale(tp.Sum(found), float64(i+1)))
			}
			return tensors{tp.Backward(loss).Input(table)}, nil
		}
		var profile autograd.Profile
		coreTrain(t, testdev.Shared(t), func(tp *autograd.Tape) {
			got, _ := f(tp, nil)
			coreClose(t, name, coreValues(got[0]), want, 0)
		}, autograd.WithProfile(&profile))
		passes := 0
		for _, e := range profile.Events() {
			if e.Op == "ScatterAdd" {
				passes++
			}
		}
		if passes != 1 {
			t.Errorf("%s: %d gradients of the whole table were made", name, passes)
		}
		step := autograd.Compile(testdev.Shared(t), f, autograd.WithReplay())
		for range 3 {
			got, err := step.Run(t.Context())
			expect.OK(t, err)
			coreClose(t, name+", compiled", coreValues(got[0]), want, 0)
		}
		step.Release()
	}
}
