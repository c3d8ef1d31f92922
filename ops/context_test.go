package ops_test

import (
	"context"
	"fmt"
	"log"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// The step is replayed from its third run on, until the temperature changes.
func ExampleContext_DependOn() {
	temperature := 1.0
	step := autograd.Compile(tensor.Host(), func(t *autograd.Tape, in []*tensor.Tensor) ([]*tensor.Tensor, error) {
		t.Ops().DependOn(&temperature)
		return []*tensor.Tensor{t.Scale(in[0], 1/temperature)}, nil
	}, autograd.WithReplay())
	defer step.Release()
	for _, temperature = range []float64{1, 1, 1, 4} {
		out, err := step.Run(context.Background(), tensor.Scalar(8.0))
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(tensor.Item[float64](out[0]))
	}
	// Output:
	// 8
	// 8
	// 8
	// 2
}

// Even outside a compiled step, so that the mistake does not wait for a GPU.
func TestDependOnRefusesWhatIsNoAddress(t *testing.T) {
	for _, wrong := range []any{0.5, nil, (*int)(nil), []int{1}} {
		err := ops.Run(t.Context(), tensor.Host(), func(c *ops.Context) error {
			c.DependOn(new(int), wrong)
			return nil
		})
		expect.Error(t, err, "argument 2 of DependOn")
	}
}
