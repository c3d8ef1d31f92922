package autograd_test

import (
	"context"
	"fmt"
	"log"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/optim"
	"github.com/spoolml/spool/tensor"
)

func ExampleTrain() {
	w := autograd.NewParam(tensor.FromSlice([]float32{1, 2}))
	err := autograd.Train(context.Background(), tensor.Host(), func(t *autograd.Tape) error {
		x := t.Watch(tensor.FromSlice([]float32{3, 4}))
		grads := t.Backward(t.Sum(t.Mul(t.Param(w), t.Square(x))))
		fmt.Println(tensor.ToSlice[float32](grads.Param(w)), tensor.ToSlice[float32](grads.Input(x)))
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: [9 16] [6 16]
}

// Misuse comes back as an error.
func ExampleInfer() {
	err := autograd.Infer(context.Background(), tensor.Host(), func(t *autograd.Tape) error {
		t.MatMul(t.Ones(tensor.Float32, 2, 3), t.Ones(tensor.Float32, 4, 5))
		return nil
	})
	fmt.Println(err)
	// Output: spool: MatMul [2 3] [4 5]: the left operand has 3 columns, but the right has 4 rows
}

func ExampleCompile() {
	slope := autograd.NewParam(tensor.Scalar(float32(0)))
	opt := optim.NewSGD([]*autograd.Param{slope}, 0.1)
	step := autograd.Compile(tensor.Host(), func(t *autograd.Tape, in []*tensor.Tensor) ([]*tensor.Tensor, error) {
		loss := t.Mean(t.Square(t.Sub(t.Mul(t.Param(slope), in[0]), in[1])))
		return nil, opt.Step(t.Backward(loss))
	})
	defer step.Release()
	for range 50 {
		if _, err := step.Run(context.Background(), tensor.FromSlice([]float32{1, 2}), tensor.FromSlice([]float32{3, 6})); err != nil {
			log.Print(err)
			return
		}
	}
	fmt.Printf("%.3f\n", tensor.Item[float32](slope.Value()))
	// Output: 3.000
}

// Rounding, with the gradient passed straight through.
func ExampleTape_Custom() {
	round := autograd.Op{
		Name: "Round",
		Forward: func(t *autograd.Tape, in []*tensor.Tensor) (*tensor.Tensor, []*tensor.Tensor) {
			return t.Floor(t.Shift(in[0], 0.5)), nil
		},
		Pullback: func(_ *autograd.Tape, dy *tensor.Tensor, _ []*tensor.Tensor) []*tensor.Tensor {
			return []*tensor.Tensor{dy}
		},
	}
	err := autograd.Train(context.Background(), tensor.Host(), func(t *autograd.Tape) error {
		x := t.Watch(tensor.FromSlice([]float32{0.4, 1.6}))
		y := t.Custom(round, x)
		fmt.Println(tensor.ToSlice[float32](y), tensor.ToSlice[float32](t.Backward(t.Sum(y)).Input(x)))
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: [0 2] [1 1]
}

// One optimizer step for a batch that comes in two parts.
func ExampleAccumulator() {
	w := autograd.NewParam(tensor.Scalar(10.0))
	opt := optim.NewSGD([]*autograd.Param{w}, 1)
	var sum autograd.Accumulator
	defer sum.Release()
	for i, x := range []float64{2, 4} {
		err := autograd.Train(context.Background(), tensor.Host(), func(t *autograd.Tape) error {
			if sum.Add(t.Backward(t.Scale(t.Param(w), x))); i == 0 {
				return nil
			}
			return opt.Step(sum.Take(t).Scale(0.5))
		})
		if err != nil {
			log.Print(err)
			return
		}
	}
	fmt.Println(tensor.Item[float64](w.Value()))
	// Output: 7
}

func ExampleTape_Grad() {
	err := autograd.Train(context.Background(), tensor.Host(), func(t *autograd.Tape) error {
		x := t.Watch(tensor.Scalar(2.0))
		slope := t.Grad(t.PowScalar(x, 3), x)[0]
		curvature := t.Grad(slope, x)[0]
		fmt.Println(tensor.Item[float64](slope), tensor.Item[float64](curvature))
		return nil
	})
	if err != nil {
		fmt.Println(err)
	}
	// Output: 12 12
}

func ExampleTape_Recompute() {
	err := autograd.Train(context.Background(), tensor.Host(), func(t *autograd.Tape) error {
		x := t.Watch(tensor.Scalar(3.0))
		y := t.Recompute(func(xs ...*tensor.Tensor) *tensor.Tensor {
			fmt.Println("computing")
			return t.Square(xs[0])
		}, x)
		fmt.Println(tensor.Item[float64](t.Backward(y).Input(x)))
		return nil
	})
	if err != nil {
		fmt.Println(err)
	}
	// Output:
	// computing
	// computing
	// 6
}
