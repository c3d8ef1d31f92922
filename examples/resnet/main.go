// Resnet trains a ResNet on IDX files, CIFAR-10 or a folder of images. Its defaults
// are a recipe for Fashion-MNIST.
//
//	go run ./examples/resnet -data fashion-mnist -out run
//	go run ./examples/resnet -data photos -depth 50 -epochs 90 -warmup 5
//	mpirun -np 8 --bind-to none ./resnet -data photos -batch 2048
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/checkpoint"
	"github.com/spoolml/spool/data"
	"github.com/spoolml/spool/metrics"
	"github.com/spoolml/spool/models"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/optim"
	"github.com/spoolml/spool/tensor"
	"github.com/spoolml/spool/train"
	"github.com/spoolml/spool/train/plot"
)

var depths = map[int]func(int, ...models.ResNetOption) *models.ResNet{
	18: models.NewResNet18, 34: models.NewResNet34, 50: models.NewResNet50,
}

func main() { train.Main(run) }

func run(ctx context.Context, args []string, stdout io.Writer) error {
	s := train.NewCommand("resnet", stdout, train.Defaults{Epochs: 15, Batch: 256, Rate: 0.1, GPUType: tensor.BFloat16})
	dir := s.Flags.String("data", debianFashionMNIST, "`folder` of IDX files, of CIFAR-10's binary files, or of a folder of images for each class")
	depth := s.Flags.Int("depth", 18, "18, 34 or 50")
	size := s.Flags.Int("size", 0, "height and width of the network's input (default: the data's own, or 224 for an image folder)")
	flip := s.Flags.Bool("flip", true, "mirror half of the training images; turn it off for digits and letters")
	decay := s.Flags.Float64("decay", 5e-4, "weight decay")
	warmUp := s.Flags.Int("warmup", 0, "`epochs` over which the learning rate rises at first")
	if err := s.Open(args); err != nil {
		return err
	}
	defer s.Close()
	switch {
	case depths[*depth] == nil:
		return fmt.Errorf("-depth %d is not 18, 34 or 50", *depth)
	case *size < 0:
		return fmt.Errorf("-size %d is negative", *size)
	case *warmUp < 0 || *warmUp >= s.Epochs:
		return errors.New("-warmup must be from 0 to one less than -epochs")
	}

	var metadata map[string]string
	if s.Resume {
		saved, err := checkpoint.Read(filepath.Join(s.Out, train.CheckpointName))
		if err != nil {
			return fmt.Errorf("cannot resume: %w", err)
		}
		metadata = saved.Metadata
	}
	task, err := load(*dir, *size, metadata)
	if err != nil {
		return err
	}
	s.Printf("data: %d training and %d test images of %d classes, as %d×%d×%[5]d\n",
		task.train.Len(), task.test.Len(), task.classes, task.channels, task.size)
	if len(task.skipped) > 0 {
		s.Printf("left out, as no image or in no class: %s, and %d more\n", task.skipped[0], len(task.skipped)-1)
	}
	if *flip {
		task.augment = append(task.augment, data.RandomFlip())
	}
	loader := s.Loader(task.train, data.WithShuffle(), data.WithTransforms(task.augment...), data.WithTransforms(task.normalize))
	tests := s.Loader(task.test, data.WithTransforms(task.prepare...), data.WithTransforms(task.normalize))

	options := []models.ResNetOption{models.WithInputChannels(task.channels)}
	if task.size <= smallImage {
		options = append(options, models.WithSmallStem())
	}
	model := depths[*depth](task.classes, options...)
	nn.Init(model, s.Seed)
	schedule := optim.Cosine((s.Epochs - *warmUp) * loader.Len())
	if *warmUp > 0 {
		schedule = optim.WarmUp(*warmUp*loader.Len(), schedule)
	}
	opt := optim.NewSGD(nn.Params(model), s.Rate,
		optim.WithMomentum(0.9), optim.WithNesterov(), optim.WithWeightDecay(*decay), optim.WithSchedule(schedule))

	recipe := train.Recipe{"depth": *depth, "size": task.size, "flip": *flip, "decay": *decay, "warmup": *warmUp, train.DataKey: task.digest}
	if task.names != "" {
		recipe["classes"] = task.names
	}
	if task.otherFormats {
		recipe[formatsKey] = "all"
	}
	step := func(t *autograd.Tape, b *train.Batch) error {
		scores := model.Forward(t, b.X)
		b.Measure(scores, b.Y, metrics.Accuracy())
		return b.Minimize(opt, t.CrossEntropy(scores, b.Y))
	}
	history, err := s.Fit(ctx, model, loader, step, train.WithState("optimizer", opt), train.WithValidation("test", tests),
		train.WithRecipe(recipe), plot.EachEpoch(s.Out))
	if err != nil {
		return err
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
