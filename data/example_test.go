package data_test

import (
	"bytes"
	"context"
	"fmt"
	"iter"
	"log"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/data"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/optim"
	"github.com/spoolml/spool/tensor"
)

// Train a classifier to say which of two numbers is larger.
func Example() {
	ctx, dev := context.Background(), tensor.Host()
	set := data.Tensors{
		X: tensor.FromSlice([]float32{2, 1, 0, 3, 1, -1, -2, 0, 3, 2, 1, 2}, 6, 2),
		Y: tensor.FromSlice([]int{0, 1, 0, 1, 0, 1}),
	}
	loader := data.NewLoader(set, 3, data.WithShuffle(), data.WithDevice(dev))
	model := nn.NewLinear(2, 2)
	nn.Init(model, 1)
	opt := optim.NewSGD(nn.Params(model), 0.5)

	var meter data.Meter
	for loader.Epoch() < 10 {
		if err := meter.Reset(); err != nil {
			log.Fatal(err)
		}
		for batch, err := range loader.Batches(ctx) {
			if err != nil {
				log.Fatal(err)
			}
			if err := autograd.Train(ctx, dev, func(t *autograd.Tape) error {
				scores := model.Forward(t, batch.X)
				loss := t.CrossEntropy(scores, batch.Y)
				meter.Add(t, loss, scores, batch.Y)
				return opt.Step(t.Backward(loss))
			}); err != nil {
				log.Fatal(err)
			}
		}
	}
	metrics, err := meter.Read()
	fmt.Println(metrics.Accuracy, metrics.Count, err)
	// Output: 1 6 <nil>
}

// squares is a Dataset that computes its samples.
type squares struct{}

func (squares) Len() int { return 7 }

func (squares) At(i int) (x, y *tensor.Tensor, err error) {
	return tensor.Scalar(i), tensor.Scalar(i * i), nil
}

// The one sample left over joins the batch before it.
func ExampleNewLoader() {
	for batch, err := range data.NewLoader(squares{}, 3).Batches(context.Background()) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(tensor.ToSlice[int](batch.X), tensor.ToSlice[int](batch.Y))
	}
	// Output:
	// [0 1 2] [0 1 4]
	// [3 4 5 6] [9 16 25 36]
}

func ExampleWithShard() {
	for rank := range 2 {
		for batch, err := range data.NewLoader(squares{}, 5, data.WithShard(rank, 2)).Batches(context.Background()) {
			if err != nil {
				log.Fatal(err)
			}
			fmt.Println("rank", rank, batch.Indices)
		}
	}
	// Output:
	// rank 0 [0 1 2]
	// rank 0 [5 6]
	// rank 1 [3 4]
	// rank 1 []
}

func ExampleNormalize() {
	image := tensor.FromSlice([]uint8{0, 51, 255}, 1, 1, 3)
	x, err := data.Normalize([]float64{0.5}, []float64{0.5})(image, nil)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%v %.2f\n", x.DType(), tensor.ToSlice[float32](x))
	// Output: float32 [-1.00 -0.60 1.00]
}

func ExampleDecodeIDX() {
	labels := []byte{0, 0, 8, 1, 0, 0, 0, 3, 5, 0, 4}
	x, err := data.DecodeIDX(bytes.NewReader(labels))
	fmt.Println(tensor.ToSlice[int](x), err)
	_, err = data.DecodeIDX(bytes.NewReader(labels[:10]))
	fmt.Println(err)
	// Output:
	// [5 0 4] <nil>
	// the IDX file is truncated: shape [3] needs 3 bytes, and only 2 are there
}

func ExampleWithPadding() {
	words := [][]int64{{7, 8, 9}, {5}}
	texts := data.FromFunc(len(words), func(i int) (data.Sample, error) {
		return data.Sample{tensor.FromSlice(words[i]), tensor.Scalar(i)}, nil
	})
	for batch, err := range data.NewLoader(texts, 2, data.WithPadding(0, 0)).Batches(context.Background()) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(tensor.ToSlice[int](batch.X), tensor.ToSlice[bool](batch.Fields[2]))
	}
	// Output: [7 8 9 5 0 0] [true true true true false false]
}

func ExampleNewStreamLoader() {
	count := func(context.Context, int) iter.Seq2[data.Sample, error] {
		return func(yield func(data.Sample, error) bool) {
			for i := 0; i < 5 && yield(data.Sample{tensor.Scalar(i)}, nil); i++ {
			}
		}
	}
	for batch, err := range data.NewStreamLoader(count, 3).Batches(context.Background()) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(tensor.ToSlice[int](batch.X))
	}
	// Output:
	// [0 1 2]
	// [3 4]
}

// Each sample of a rare class gets a larger weight, for [data.WithWeights].
func ExampleBalanced() {
	fmt.Println(data.Balanced([]string{"cat", "cat", "dog"}))
	// Output: [0.5 0.5 1]
}

// The mask keeps its class numbers, and the box grows with the image.
func ExampleTogether() {
	image, mask, box := tensor.Zeros(tensor.Uint8, 3, 1, 2), tensor.FromSlice([]int64{0, 7}, 1, 2), tensor.FromSlice([]float32{1, 0, 2, 1}, 1, 4)
	moved, err := data.Together(255, data.Resize(1, 4))(data.Sample{image, mask, box}, nil)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(tensor.ToSlice[int](moved[1]), tensor.ToSlice[float32](moved[2]))
	// Output: [0 0 7 7] [2 0 4 1]
}

func ExampleMixup() {
	images := data.Tensors{X: tensor.Zeros(tensor.Float32, 4, 3, 8, 8), Y: tensor.FromSlice([]int64{0, 1, 2, 1})}
	mix := data.OneOf(data.Mixup(3, 0.2), data.CutMix(3, 1))
	for batch, err := range data.NewLoader(images, 4, data.WithBatchTransforms(mix)).Batches(context.Background()) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(batch.Y.DType(), batch.Y.Shape()) // probabilities, for SoftCrossEntropy
	}
	// Output: float32 [4 3]
}
