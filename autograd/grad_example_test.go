package autograd_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// showRecorded prints the elements that f computes on a tape that records.
func showRecorded(f func(t *autograd.Tape) *tensor.Tensor) {
	err := autograd.Train(context.Background(), tensor.Host(), func(t *autograd.Tape) error {
		fmt.Println(tensor.ToSlice[float64](f(t)))
		return nil
	})
	if err != nil {
		fmt.Println(err)
	}
}

func ExampleTape_JVP() {
	showRecorded(func(t *autograd.Tape) *tensor.Tensor {
		x, direction := t.Watch(tensor.FromSlice([]float64{3, 4})), tensor.FromSlice([]float64{1, 0.5})
		return t.JVP(t.Square(x), []*tensor.Tensor{x}, []*tensor.Tensor{direction})
	})
	// Output: [6 4]
}

func ExampleTape_Hessian() {
	showRecorded(func(t *autograd.Tape) *tensor.Tensor {
		x := t.Watch(tensor.FromSlice([]float64{1, 2}))
		return t.Hessian(t.Sum(t.PowScalar(x, 3)), x)
	})
	// Output: [6 0 0 12]
}

// The gradient of w² after a step of descent on it, for the w before that step.
func ExampleTape_Substitute() {
	w := autograd.NewParam(tensor.Scalar(8.0))
	showRecorded(func(t *autograd.Tape) *tensor.Tensor {
		loss := func() *tensor.Tensor { return t.Square(t.Param(w)) }
		stepped := t.Sub(t.Param(w), t.Scale(t.Grad(loss(), t.Param(w))[0], 0.25))
		return t.Backward(t.Substitute([]*autograd.Param{w}, []*tensor.Tensor{stepped}, loss)).Param(w)
	})
	// Output: [4]
}

func ExampleTape_MultiCustom() {
	sinCos := autograd.MultiOp{
		Name: "SinCos",
		Forward: func(t *autograd.Tape, in []*tensor.Tensor) (ys, saved []*tensor.Tensor) {
			ys = []*tensor.Tensor{t.Sin(in[0]), t.Cos(in[0])}
			return ys, ys
		},
		Pullback: func(t *autograd.Tape, dys, ys []*tensor.Tensor) []*tensor.Tensor {
			return []*tensor.Tensor{t.Sub(t.Mul(dys[0], ys[1]), t.Mul(dys[1], ys[0]))}
		},
		Differentiable: true,
	}
	showRecorded(func(t *autograd.Tape) *tensor.Tensor {
		x := t.Watch(tensor.Scalar(0.0))
		return t.Hessian(t.MultiCustom(sinCos, x)[1], x)
	})
	// Output: [-1]
}

// Package ops records nothing, so no gradient would flow through the exponential.
func ExampleWithCutCheck() {
	err := autograd.Train(context.Background(), tensor.Host(), func(t *autograd.Tape) error {
		x := t.Watch(tensor.Scalar(1.0))
		t.Backward(t.Mul(x, ops.Exp(t.Ops(), x)))
		return nil
	}, autograd.WithCutCheck())
	fmt.Println(errors.Is(err, autograd.ErrCut))
	// Output: true
}
