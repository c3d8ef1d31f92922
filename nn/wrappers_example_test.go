package nn_test

import (
	"context"
	"fmt"
	"log"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/tensor"
)

// A hidden layer's result, and the gradient of the model's for it.
func ExampleObserve() {
	model := nn.NewSequential(nn.NewLinear(2, 3), nn.NewReLU(), nn.NewLinear(3, 1))
	for _, p := range nn.Params(model) {
		nn.Constant(p, 0.5)
	}
	err := autograd.Train(context.Background(), tensor.Host(), func(t *autograd.Tape) error {
		probe := nn.Observe(t, model, "1")
		y := model.Forward(t, t.Ones(tensor.Float32, 1, 2))
		fmt.Println(probe.Output(), t.Grad(y, probe.Output())[0])
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: [[1.5 1.5 1.5]] [[0.5 0.5 0.5]]
}

// The wrapper changes no name, so checkpoints load with it or without.
func ExampleRecompute() {
	model := nn.NewSequential(nn.NewRecompute(nn.NewLinear(2, 3)))
	for name := range nn.StateDict(model) {
		fmt.Println(name)
	}
	// Output:
	// 0.weight
	// 0.bias
}

func ExampleWeightNorm() {
	for name, p := range nn.StateDict(nn.NewWeightNorm(nn.NewLinear(2, 3))) {
		fmt.Println(name, p.Value().Shape())
	}
	// Output:
	// weight [3 2]
	// bias [3]
	// weight_g [3 1]
}

// The weight [3 4] has the singular value 5.
func ExampleSpectralNorm() {
	linear := nn.NewLinear(2, 1, nn.WithoutBias())
	linear.Weight.Replace(tensor.FromSlice([]float32{3, 4}, 1, 2))
	layer := nn.NewSpectralNorm(linear)
	err := autograd.Infer(context.Background(), tensor.Host(), func(t *autograd.Tape) error {
		fmt.Printf("%.2f\n", tensor.ToSlice[float32](layer.Forward(t, t.Eye(tensor.Float32, 2))))
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: [0.60 0.80]
}
