package ops_test

import (
	"context"
	"fmt"
	"log"

	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// BatchNorm with a fused ReLU, forward and backward, with no tape.
func ExampleBatchNorm() {
	err := ops.Run(context.Background(), tensor.Host(), func(c *ops.Context) error {
		var cache ops.BNCache
		defer cache.Release()
		cfg := ops.BatchNormConfig{Training: true, Eps: 1e-5, Activation: ops.ReLU(), Cache: &cache}

		x := c.Input(tensor.FromSlice([]float32{1, 2, 6}, 3, 1))
		y := ops.BatchNorm(c, x, cfg)
		grads := ops.BatchNormBackward(c, x, ops.Full(c, tensor.Float32, 1, 3, 1), cfg)

		fmt.Printf("mean %.2f, y %.2f, dγ %.2f\n",
			tensor.ToSlice[float32](cache.Mean), tensor.ToSlice[float32](y), tensor.ToSlice[float32](grads.Weight))
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: mean [3.00], y [0.00 0.00 1.39], dγ [1.39]
}

// One query gives equal scores to two keys, and so takes the mean of their values.
func ExampleAttention() {
	err := ops.Run(context.Background(), tensor.Host(), func(c *ops.Context) error {
		var saved ops.AttentionSaved
		defer saved.Release()
		q, k := ops.Full(c, tensor.Float32, 0, 1, 1, 1, 4), ops.Full(c, tensor.Float32, 0, 1, 1, 2, 4)
		v := c.Input(tensor.FromSlice([]float32{2, 6}, 1, 1, 2, 1))
		y := ops.Attention(c, q, k, v, ops.AttentionConfig{}, &saved)

		dy := ops.Full(c, tensor.Float32, 1, y.Shape()...)
		grads := ops.AttentionBackward(c, dy, q, k, v, y, ops.AttentionConfig{}, &saved, false)
		fmt.Printf("y %.1f, dv %.1f\n", tensor.ToSlice[float32](y), tensor.ToSlice[float32](grads.V))
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: y [4.0], dv [0.5 0.5]
}

// One unit over three steps: h′ = tanh(x + h).
func ExampleRecurrent() {
	err := ops.Run(context.Background(), tensor.Host(), func(c *ops.Context) error {
		x, weight := c.Input(tensor.FromSlice([]float32{1, 0, 0}, 1, 3, 1)), ops.Full(c, tensor.Float32, 1, 1, 1, 1)
		y, _, _ := ops.Recurrent(c, x, weight, ops.RecurrentConfig{Cell: ops.RNNCell}, nil)
		fmt.Printf("%.2f\n", tensor.ToSlice[float32](y))
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: [0.76 0.64 0.57]
}
