package autograd_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/tensor"
)

// show prints what f computes.
func show(f func(t *autograd.Tape) *tensor.Tensor) {
	err := autograd.Infer(context.Background(), tensor.Host(), func(t *autograd.Tape) error {
		fmt.Println(f(t))
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleCheckGrad() {
	cube := autograd.Op{
		Name: "Cube",
		Forward: func(t *autograd.Tape, in []*tensor.Tensor) (*tensor.Tensor, []*tensor.Tensor) {
			return t.PowScalar(in[0], 3), in
		},
		Pullback: func(t *autograd.Tape, dy *tensor.Tensor, in []*tensor.Tensor) []*tensor.Tensor {
			return []*tensor.Tensor{t.Mul(dy, t.Square(in[0]))} // the factor of 3 is missing
		},
	}
	err := autograd.CheckGrad(context.Background(), tensor.Host(),
		func(t *autograd.Tape, in []*tensor.Tensor) *tensor.Tensor { return t.Custom(cube, in...) },
		[]*tensor.Tensor{tensor.FromSlice([]float64{0.5, -2})})
	fmt.Println(errors.Is(err, autograd.ErrWrongGradient))
	// Output: true
}

func ExampleTape_Concat() {
	show(func(t *autograd.Tape) *tensor.Tensor {
		return t.Concat(1, t.Eye(tensor.Float32, 2), t.Full(tensor.Float32, 0.5, 2, 1))
	})
	// Output:
	// [[1.  0.  0.5]
	//  [0.  1.  0.5]]
}

func ExampleTape_Pad() {
	x := tensor.FromSlice([]int{1, 2, 3}, 1, 3)
	show(func(t *autograd.Tape) *tensor.Tensor { return t.Pad(x, 0, 2, 0, 0, 1) })
	show(func(t *autograd.Tape) *tensor.Tensor { return t.PadBorder(x, autograd.Reflect, 2, 0) })
	// Output:
	// [[0 0 1 2 3]
	//  [0 0 0 0 0]]
	// [[3 2 1 2 3]]
}

func ExampleTape_Einsum() {
	a, b := tensor.FromSlice([]float32{1, 2, 3, 4}, 2, 2), tensor.FromSlice([]float32{10, 1})
	show(func(t *autograd.Tape) *tensor.Tensor { return t.Einsum("ij,j->i", a, b) })
	show(func(t *autograd.Tape) *tensor.Tensor { return t.Einsum("ii", a) })
	// Output:
	// [12. 34.]
	// 5.0
}

// With equal scores, each query takes the mean of the values that it may see.
func ExampleTape_Attention() {
	values := tensor.FromSlice([]float32{2, 4, 9}, 3, 1)
	show(func(t *autograd.Tape) *tensor.Tensor {
		zeros := t.Zeros(tensor.Float32, 3, 8)
		return t.Round(t.Attention(zeros, zeros, values, autograd.AttentionConfig{Causal: true}))
	})
	// Output:
	// [[2.]
	//  [3.]
	//  [5.]]
}

func ExampleTape_Huber() {
	x, target := tensor.FromSlice([]float32{0.5, 10}), tensor.Zeros(tensor.Float32, 2)
	show(func(t *autograd.Tape) *tensor.Tensor { return t.Huber(x, target, 1, autograd.WithoutReduction()) })
	// Output: [0.125 9.5  ]
}

// NumPy's x[:, [2, 0]], and x[x > 3].
func ExampleTape_Index() {
	x := tensor.FromSlice([]int{1, 2, 3, 4, 5, 6}, 2, 3)
	show(func(t *autograd.Tape) *tensor.Tensor { return t.Index(x, nil, tensor.FromSlice([]int{2, 0})) })
	show(func(t *autograd.Tape) *tensor.Tensor { return t.Index(x, t.Greater(x, tensor.Scalar(3))) })
	// Output:
	// [[3 1]
	//  [6 4]]
	// [4 5 6]
}

func ExampleTape_IndexPut() {
	show(func(t *autograd.Tape) *tensor.Tensor {
		return t.IndexPut(t.Zeros(tensor.Int64, 4), tensor.Scalar(7), tensor.FromSlice([]int{1, -1}))
	})
	// Output: [0 7 0 7]
}

// An affine map that mirrors an image from left to right.
func ExampleTape_GridSample() {
	image, theta := tensor.FromSlice([]float32{1, 2, 3, 4}, 1, 1, 2, 2), tensor.FromSlice([]float32{-1, 0, 0, 0, 1, 0}, 1, 2, 3)
	show(func(t *autograd.Tape) *tensor.Tensor {
		grid := t.AffineGrid(theta, autograd.Linear, 2, 2)
		return t.Reshape(t.GridSample(image, grid, autograd.Linear, autograd.Replicate), 2, 2)
	})
	// Output:
	// [[2. 1.]
	//  [4. 3.]]
}

// Box 0 is dropped for box 1, which covers most of it and scores higher.
func ExampleTape_NMS() {
	boxes := tensor.FromSlice([]float32{0, 0, 10, 10, 1, 1, 10, 10, 20, 20, 30, 30}, 3, 4)
	show(func(t *autograd.Tape) *tensor.Tensor {
		return t.NMS(boxes, tensor.FromSlice([]float32{0.8, 0.9, 0.5}), 0.5)
	})
	// Output: [1 2]
}

// Of the four ways through two steps of a blank and one label, three spell that label once.
func ExampleTape_CTC() {
	show(func(t *autograd.Tape) *tensor.Tensor {
		logProbs, target := t.LogSoftmax(t.Zeros(tensor.Float64, 1, 2, 2), 2), tensor.FromSlice([]int{1}, 1, 1)
		loss := t.CTC(logProbs, target, tensor.FromSlice([]int{2}), tensor.FromSlice([]int{1}))
		return t.Cast(t.Exp(t.Neg(loss)), tensor.Float32)
	})
	// Output: 0.75
}
