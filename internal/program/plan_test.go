package program_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/ops/cpu"
	"github.com/spoolml/spool/tensor"
)

// BenchmarkFirstRun records, plans and runs a recurrent cell that is unrolled to about
// so many kernel calls. Its tensors are tiny, so that nearly all the time is the planning's.
func BenchmarkFirstRun(b *testing.B) {
	const callsPerTurn = 34
	dev := cpu.New()
	weight := autograd.NewParam(tensor.Full(tensor.Float32, 0.01, 32, 8))
	for _, calls := range []int{5000, 50000} {
		b.Run(fmt.Sprint(calls), func(b *testing.B) {
			x := tensor.Full(tensor.Float32, 1, calls/callsPerTurn, 4, 32)
			f := func(t *autograd.Tape, _ []*tensor.Tensor) ([]*tensor.Tensor, error) {
				x, h, c := t.Watch(x), t.Zeros(tensor.Float32, 4, 8), t.Zeros(tensor.Float32, 4, 8)
				var all []*tensor.Tensor
				for i := range x.Dim(0) {
					gates := t.Chunk(t.Add(t.Select(x, 0, i), t.Linear(h, t.Param(weight), nil)), 4, 1)
					c = t.Add(t.Mul(t.Sigmoid(gates[1]), c), t.Mul(t.Sigmoid(gates[0]), t.Tanh(gates[2])))
					h = t.Mul(t.Sigmoid(gates[3]), t.Tanh(c))
					all = append(all, h)
				}
				grads := t.Backward(t.Mean(t.Stack(0, all...)))
				return []*tensor.Tensor{grads.Param(weight), grads.Input(x)}, nil
			}
			var listing strings.Builder
			_, _ = autograd.Compile(dev, f, autograd.WithListing(&listing), autograd.WithoutFusion()).Run(b.Context())
			var recorded int
			if _, err := fmt.Sscanf(listing.String(), "== as recorded: %d", &recorded); err != nil {
				b.Fatal(err)
			}
			step := autograd.Compile(dev, f)
			for b.Loop() {
				if _, err := step.Run(b.Context()); err != nil {
					b.Fatal(err)
				}
				step.Release()
			}
			b.ReportMetric(float64(recorded), "calls")
		})
	}
}
