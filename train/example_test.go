package train_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/data"
	"github.com/spoolml/spool/metrics"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/optim"
	"github.com/spoolml/spool/tensor"
	"github.com/spoolml/spool/train"
)

// pairs has two numbers in each sample, and the place of the larger as its label.
var pairs = data.Tensors{
	X: tensor.FromSlice([]float32{2, 1, 0, 3, 1, -1, -2, 0, 3, 2, 1, 2}, 6, 2),
	Y: tensor.FromSlice([]int64{0, 1, 0, 1, 0, 1}),
}

// classifier returns a model, its optimizer, and the step that trains it.
func classifier() (*nn.Linear, *optim.Optimizer, train.StepFunc) {
	model := nn.NewLinear(2, 2)
	nn.Init(model, 1)
	opt := optim.NewSGD(nn.Params(model), 0.5)
	return model, opt, func(t *autograd.Tape, b *train.Batch) error {
		scores := model.Forward(t, b.X)
		b.Measure(scores, b.Y, metrics.Accuracy())
		return b.Minimize(opt, t.CrossEntropy(scores, b.Y))
	}
}

func ExampleFit() {
	model := nn.NewLinear(2, 2)
	nn.Init(model, 1)
	opt := optim.NewSGD(nn.Params(model), 0.5)
	step := func(t *autograd.Tape, b *train.Batch) error {
		scores := model.Forward(t, b.X)
		b.Measure(scores, b.Y, metrics.Accuracy())
		return b.Minimize(opt, t.CrossEntropy(scores, b.Y))
	}
	history, err := train.Fit(context.Background(), tensor.Host(), model, data.NewLoader(pairs, 3, data.WithShuffle()), 10, step,
		train.WithState("optimizer", opt), train.WithLog(nil))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(history.Len(), history.Names(), history.Last("train_accuracy"))
	// Output: 10 [train_loss train_accuracy] 1
}

func ExampleEvaluate() {
	ctx, dev, loader := context.Background(), tensor.Host(), data.NewLoader(pairs, 3)
	model, opt, step := classifier()
	if _, err := train.Fit(ctx, dev, model, loader, 10, step, train.WithState("optimizer", opt), train.WithLog(nil)); err != nil {
		log.Fatal(err)
	}
	results, err := train.Evaluate(ctx, dev, loader, step)
	fmt.Println(results.Value("accuracy"), err)
	// Output: 1 <nil>
}

// The second call finds the first's two epochs in the folder, and adds three.
func ExampleWithResume() {
	dir, err := os.MkdirTemp("", "run")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	for _, epochs := range []int{2, 5} {
		model, opt, step := classifier()
		var ran []int
		_, err := train.Fit(context.Background(), tensor.Host(), model, data.NewLoader(pairs, 3), epochs, step,
			train.WithState("optimizer", opt), train.WithCheckpoints(dir), train.WithResume(), train.WithLog(nil),
			train.AfterEpoch(func(_ context.Context, p train.Progress) error {
				ran = append(ran, p.Epoch)
				return nil
			}))
		fmt.Println(ran, err)
	}
	// Output:
	// [1 2] <nil>
	// [3 4 5] <nil>
}

// The first epoch is right about every sample, and two more cannot beat that.
func ExampleWithEarlyStopping() {
	model, opt, step := classifier()
	history, err := train.Fit(context.Background(), tensor.Host(), model, data.NewLoader(pairs, 3), 100, step,
		train.WithState("optimizer", opt), train.WithValidation("val", data.NewLoader(pairs, 6)), train.WithLog(nil),
		train.WithBest("val_accuracy"), train.WithEarlyStopping(2))
	fmt.Println(history.Column("val_accuracy"), err)
	// Output: [1 1 1] <nil>
}

// A callback ends the run once it is good enough.
func ExampleAfterEpoch() {
	model, opt, step := classifier()
	history, err := train.Fit(context.Background(), tensor.Host(), model, data.NewLoader(pairs, 3), 1000, step,
		train.WithState("optimizer", opt), train.WithLog(nil),
		train.AfterEpoch(func(_ context.Context, p train.Progress) error {
			if p.Training.Value("loss") < 0.05 {
				return train.ErrStop
			}
			return nil
		}))
	fmt.Println(history.Len() < 1000, err)
	// Output: true <nil>
}

// A real program gets its context, arguments and output from [train.Main].
func ExampleCommand() {
	c := train.NewCommand("pairs", io.Discard, train.Defaults{Epochs: 10, Batch: 3, Rate: 0.5})
	if err := c.Open([]string{"-device", "cpu", "-epochs", "4"}); err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	model := nn.NewLinear(2, 2)
	nn.Init(model, c.Seed)
	opt := optim.NewSGD(nn.Params(model), c.Rate)
	history, err := c.Fit(context.Background(), model, c.Loader(pairs, data.WithShuffle()), func(t *autograd.Tape, b *train.Batch) error {
		return b.Minimize(opt, t.CrossEntropy(model.Forward(t, b.X), b.Y))
	}, train.WithState("optimizer", opt))
	fmt.Println(history.Len(), err)
	// Output: 4 <nil>
}
