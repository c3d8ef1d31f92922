package autograd_test

import (
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/tensor"
)

// BenchmarkTinyOperation times what an operation costs besides its arithmetic.
func BenchmarkTinyOperation(b *testing.B) {
	const calls = 100
	x := tensor.Full(tensor.Float32, 1, 4, 4)
	for _, mode := range []string{"inference", "recorded", "compiled"} {
		f := func(t *autograd.Tape, _ []*tensor.Tensor) ([]*tensor.Tensor, error) {
			y := t.Input(x)
			if mode == "recorded" {
				y = t.Watch(y)
			}
			for range calls {
				y = t.Add(y, x)
			}
			return []*tensor.Tensor{y}, nil
		}
		step := autograd.Compile(tensor.Host(), f)
		b.Run(mode, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				var err error
				if mode == "compiled" {
					_, err = step.Run(b.Context())
				} else {
					err = autograd.Train(b.Context(), tensor.Host(), func(t *autograd.Tape) error { _, err := f(t, nil); return err })
				}
				if err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*calls), "ns/call")
		})
		step.Release()
	}
}
