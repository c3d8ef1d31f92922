package optim_test

import (
	"context"
	"fmt"
	"log"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/optim"
	"github.com/spoolml/spool/tensor"
)

// Fine-tuning: a slow backbone, no decay on biases and BatchNorm, and a warm start.
func ExampleNewAdamW() {
	backbone := nn.NewSequential(nn.NewLinear(8, 8), nn.NewBatchNorm(8), nn.NewReLU())
	model := nn.NewSequential(backbone, nn.NewLinear(8, 2))

	opt := optim.NewAdamW(nn.Params(model), 1e-3,
		optim.WithWeightDecay(0.05), optim.WithoutDecayOnVectors(),
		optim.WithGroup(nn.Params(backbone), optim.WithRateFactor(0.1)),
		optim.WithSchedule(optim.WarmUp(100, optim.Cosine(900))))
	fmt.Println(opt.Rate())
	// Output: 1e-05
}

// lion moves every element by the same amount, against the sign of its momentum.
var lion = optim.Rule{
	State: func(p *autograd.Param) map[string][]int {
		return map[string][]int{"exp_avg": p.Value().Shape()}
	},
	Update: func(c *ops.Context, u *optim.Update) {
		mean := u.State["exp_avg"]
		blend := func(beta float64) *tensor.Tensor {
			return ops.Add(c, ops.Affine(c, mean, beta, 0), ops.Affine(c, u.Grad, 1-beta, 0))
		}
		direction := ops.Add(c, ops.Sign(c, blend(0.9)), ops.Affine(c, u.Value, u.Decay, 0))
		u.Value = ops.Sub(c, u.Value, ops.Mul(c, u.Rate, direction))
		u.State["exp_avg"] = blend(0.99)
	},
}

// Lion, with a schedule, in a step that is replayed.
func ExampleRule() {
	p := autograd.NewParam(tensor.FromSlice([]float32{3, -2}))
	opt := optim.New([]*autograd.Param{p}, 0.5, lion, optim.WithSchedule(optim.StepDecay(2, 0.5)))
	step := autograd.Compile(tensor.Host(), func(t *autograd.Tape, _ []*tensor.Tensor) ([]*tensor.Tensor, error) {
		return nil, opt.Step(t.Backward(t.Sum(t.Square(t.Param(p)))))
	}, autograd.WithReplay())
	defer step.Release()
	for range 4 {
		if _, err := step.Run(context.Background()); err != nil {
			log.Fatal(err)
		}
		fmt.Println(tensor.ToSlice[float32](p.Value()))
	}
	// Output:
	// [2.5 -1.5]
	// [2 -1]
	// [1.75 -0.75]
	// [1.5 -0.5]
}

// Rosenbrock's valley, whose lowest point is (1, 1).
func ExampleLBFGS() {
	p := autograd.NewParam(tensor.FromSlice([]float64{-1.2, 1}))
	opt := optim.NewLBFGS([]*autograd.Param{p}, 1, optim.WithStrongWolfe(), optim.WithIterations(100))
	defer opt.Release()
	if _, err := opt.Step(context.Background(), tensor.Host(), func(t *autograd.Tape) (*tensor.Tensor, error) {
		x, y := t.Select(t.Param(p), 0, 0), t.Select(t.Param(p), 0, 1)
		return t.Add(t.Square(t.Shift(x, -1)), t.Scale(t.Square(t.Sub(y, t.Square(x))), 100)), nil
	}); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%.3f\n", tensor.ToSlice[float64](p.Value()))
	// Output: [1.000 1.000]
}

// Muon takes the hidden matrix, and leaves the biases and the last layer to AdamW.
func ExampleNewMuon() {
	head := nn.NewLinear(8, 2)
	model := nn.NewSequential(nn.NewLinear(4, 8), nn.NewReLU(), head)
	opt := optim.NewMuon(nn.Params(model), 1e-3, optim.WithMatchedRMS(), optim.WithAdamW(nn.Params(head)))
	err := autograd.Train(context.Background(), tensor.Host(), func(t *autograd.Tape) error {
		scores := model.Forward(t, t.Ones(tensor.Float32, 3, 4))
		return opt.Step(t.Backward(t.CrossEntropy(scores, t.Zeros(tensor.Int64, 3))))
	})
	fmt.Println(opt.Steps(), err)
	// Output: 1 <nil>
}
