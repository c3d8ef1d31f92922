// Mnist trains a small convolutional network to read handwritten digits.
//
//	go run ./examples/mnist                          # on a built-in sample
//	go run ./examples/mnist -data download -out run  # on all 60,000, saving results
//	mpirun -np 2 --bind-to none ./mnist              # in two processes, once built
package main

import (
	"context"
	"io"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/data"
	"github.com/spoolml/spool/data/mnist"
	"github.com/spoolml/spool/metrics"
	"github.com/spoolml/spool/models"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/optim"
	"github.com/spoolml/spool/tensor"
	"github.com/spoolml/spool/train"
	"github.com/spoolml/spool/train/plot"
)

func main() { train.Main(run) }

func run(ctx context.Context, args []string, stdout io.Writer) error {
	s := train.NewCommand("mnist", stdout, train.Defaults{Epochs: 3, Batch: 128, Rate: 2e-3, GPUType: tensor.Float32})
	source := s.Flags.String("data", "", "`folder` of MNIST's four files, or \"download\" (default: a built-in sample of 10,000)")
	if err := s.Open(args); err != nil {
		return err
	}
	defer s.Close()

	trainSet, testSet, err := mnist.Load(ctx, *source, s.Log)
	if err != nil {
		return err
	}
	scale := data.WithTransforms(data.ToFloat()) // pixels/255
	loader := s.Loader(trainSet, scale, data.WithShuffle())

	model := models.NewMNISTNet() // two blocks of Conv2d, BatchNorm, ReLU and MaxPool2d, then two Linear
	nn.Init(model, s.Seed)
	opt := optim.NewAdamW(nn.Params(model), s.Rate, optim.WithSchedule(optim.Cosine(s.Epochs*loader.Len())))

	// One step. On a GPU it is recorded once, and then replayed. On the test set, Minimize only logs.
	step := func(t *autograd.Tape, b *train.Batch) error {
		scores := model.Forward(t, b.X)
		b.Measure(scores, b.Y, metrics.Accuracy())
		return b.Minimize(opt, t.CrossEntropy(scores, b.Y))
	}
	tests := s.Loader(testSet, scale)
	history, err := s.Fit(ctx, model, loader, step, train.WithState("optimizer", opt), train.WithValidation("test", tests),
		train.WithRecipe(train.Recipe{train.DataKey: train.Digest(trainSet.X, trainSet.Y)}), plot.EachEpoch(s.Out))
	if err != nil {
		return err
	}
	if s.Out != "" {
		whole := s.Loader(testSet, scale, data.WithShard(0, 1))
		if err := s.Group.Once(ctx, func() error { return drawMistakes(ctx, s, model, whole) }); err != nil {
			return err
		}
	}
	accuracy := history.Last("test_accuracy")
	if s.Resume { // there may have been no epoch left, and the test set may be another
		results, err := s.Evaluate(ctx, tests, step)
		if err != nil {
			return err
		}
		accuracy = results.Value("accuracy")
	}
	s.Printf("test accuracy: %.4f\n", accuracy)
	return nil
}
