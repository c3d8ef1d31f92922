package metrics_test

import (
	"context"
	"fmt"
	"log"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/metrics"
	"github.com/spoolml/spool/tensor"
)

func ExampleTally() {
	scores := tensor.FromSlice([]float32{2, 0, 0, 1, 3, 1, 0, 4}, 4, 2) // which pick 0, 1, 0, 1
	labels := tensor.FromSlice([]int64{0, 1, 1, 1})

	var tally metrics.Tally
	defer tally.Release()
	if err := autograd.Infer(context.Background(), tensor.Host(), func(t *autograd.Tape) error {
		tally.Add(t, scores, labels, metrics.Accuracy(), metrics.F1(), metrics.Confusion())
		return nil
	}); err != nil {
		log.Fatal(err)
	}
	results, err := tally.Read()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%.2f %.2f %v\n", results.Value("accuracy"), results.Value("f1"), results.Matrix("confusion"))
	// Output: 0.75 0.73 [[1 0] [1 2]]
}

// A metric of your own: the share of predictions within 0.5 of their target.
func ExampleMetric() {
	near := metrics.Metric{
		Name:           "near",
		HigherIsBetter: true,
		Sum: func(t *autograd.Tape, prediction, target *tensor.Tensor) *tensor.Tensor {
			hits := t.Less(t.Abs(t.Sub(prediction, target)), t.Full(tensor.Float32, 0.5))
			return t.Stack(0, t.Sum(hits), t.Full(tensor.Int64, float64(hits.Len())))
		},
		Value: func(sums []float64) float64 { return sums[0] / sums[1] },
	}

	var tally metrics.Tally
	defer tally.Release()
	if err := autograd.Infer(context.Background(), tensor.Host(), func(t *autograd.Tape) error {
		tally.Add(t, tensor.FromSlice([]float32{1.1, 2.9, 3, 4}), tensor.FromSlice([]float32{1, 2, 3, 4}), near)
		return nil
	}); err != nil {
		log.Fatal(err)
	}
	results, err := tally.Read()
	fmt.Println(results.Value("near"), err)
	// Output: 0.75 <nil>
}
