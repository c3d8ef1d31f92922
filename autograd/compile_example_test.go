package autograd_test

import (
	"context"
	"fmt"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/tensor"
)

func ExampleCompileInfer() {
	gain := autograd.NewParam(tensor.Scalar(float32(10)))
	inference := autograd.CompileInfer(tensor.Host(), func(t *autograd.Tape, in []*tensor.Tensor) ([]*tensor.Tensor, error) {
		return []*tensor.Tensor{t.ReLU(t.Mul(in[0], t.Param(gain)))}, nil
	})
	defer inference.Release()

	// Any number of goroutines may do this at once.
	out, err := inference.Run(context.Background(), tensor.FromSlice([]float32{-1, 2}))
	if err != nil {
		fmt.Println(err)
		return
	}
	defer out[0].Release()
	fmt.Println(tensor.ToSlice[float32](out[0]))
	// Output: [0 20]
}

// A variable of Go's is fixed from the second run on, as it would be on a GPU.
func ExampleWithReplay() {
	factor := 0.0
	step := autograd.Compile(tensor.Host(), func(t *autograd.Tape, in []*tensor.Tensor) ([]*tensor.Tensor, error) {
		return []*tensor.Tensor{t.Scale(in[0], factor)}, nil
	}, autograd.WithReplay())
	defer step.Release()
	for range 3 {
		factor++
		out, err := step.Run(context.Background(), tensor.Scalar(10.0))
		if err != nil {
			fmt.Println(err)
			return
		}
		fmt.Println(tensor.Item[float64](out[0]))
	}
	// Output:
	// 10
	// 20
	// 20
}
