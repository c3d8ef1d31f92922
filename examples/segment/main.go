// Segment trains a U-Net to give each pixel of a picture a class, and draws its masks.
//
//	go run ./examples/segment -out run                            # on shapes that it makes up
//	go run ./examples/segment -data folder -classes 21 -size 128  # on folder/images and folder/masks
package main

import (
	"context"
	"fmt"
	"io"
	"path/filepath"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/data"
	"github.com/spoolml/spool/metrics"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/optim"
	"github.com/spoolml/spool/tensor"
	"github.com/spoolml/spool/train"
	"github.com/spoolml/spool/train/plot"
)

// unlabelled is the class of pixels that count for nothing.
const unlabelled = 255

// A level of a U-Net works at one resolution, and leaves the wider view to a lower one.
type level struct {
	Down  *nn.Sequential
	Lower *level // at half the resolution; nil at the bottom
	Up    *nn.Sequential
	pool  *nn.MaxPool2d
}

func newLevel(in int, widths ...int) *level {
	l := &level{Down: twoConvolutions(in, widths[0])}
	if len(widths) > 1 {
		l.pool, l.Lower = nn.NewMaxPool2d(2), newLevel(widths[0], widths[1:]...)
		l.Up = twoConvolutions(widths[0]+widths[1], widths[0])
	}
	return l
}

func twoConvolutions(in, out int) *nn.Sequential {
	return nn.NewSequential(
		nn.NewConv2d(in, out, 3, nn.WithPadding(1), nn.WithoutBias()), nn.NewBatchNorm(out), nn.NewReLU(),
		nn.NewConv2d(out, out, 3, nn.WithPadding(1), nn.WithoutBias()), nn.NewBatchNorm(out), nn.NewReLU(),
	)
}

func (l *level) Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	if x = l.Down.Forward(t, x); l.Lower == nil {
		return x
	}
	wide := t.Resize(l.Lower.Forward(t, l.pool.Forward(t, x)), autograd.Linear, x.Dim(2), x.Dim(3))
	return l.Up.Forward(t, t.Concat(1, x, wide))
}

func main() { train.Main(run) }

func run(ctx context.Context, args []string, stdout io.Writer) error {
	s := train.NewCommand("segment", stdout, train.Defaults{Epochs: 6, Batch: 8, Rate: 5e-3, GPUType: tensor.BFloat16})
	dir := s.Flags.String("data", "", "`folder` with images and masks in it (default: made-up shapes)")
	classes := s.Flags.Int("classes", shapeClasses, "the number of classes in the masks, the background included")
	size := s.Flags.Int("size", 48, "height and width of the network's input")
	if err := s.Open(args); err != nil {
		return err
	}
	defer s.Close()
	if *classes < 2 || *classes > unlabelled || *size < 8 {
		return fmt.Errorf("-classes must be from 2 to %d, and -size at least 8", unlabelled)
	}

	set, err := load(*dir, *size)
	if err != nil {
		return err
	}
	testSet, trainSet, err := data.Split(set, (set.Len()+9)/10, 0)
	if err != nil {
		return err
	}
	// Together moves each mask with its image.
	prepare := data.WithSampleTransforms(data.Together(unlabelled, data.Resize(*size, *size), data.ToFloat()))
	vary := data.WithSampleTransforms(data.Together(unlabelled, data.RandomFlip(), data.RandomCrop(*size, *size, *size/12)))
	loader := s.Loader(trainSet, data.WithShuffle(), prepare, vary)

	widths := []int{16, 32, 64, 64}
	model := nn.NewSequential(newLevel(3, widths...), nn.NewConv2d(widths[0], *classes, 1))
	nn.Init(model, s.Seed)
	opt := optim.NewAdamW(nn.Params(model), s.Rate, optim.WithSchedule(optim.Cosine(s.Epochs*loader.Len())))

	step := func(t *autograd.Tape, b *train.Batch) error {
		scores, mask := model.Forward(t, b.X), t.Cast(b.Y, tensor.Int64)
		b.Measure(scores, mask, metrics.IoU().Ignoring(unlabelled))
		return b.Minimize(opt, t.CrossEntropy(scores, mask, autograd.WithIgnoredLabel(unlabelled)))
	}
	history, err := s.Fit(ctx, model, loader, step, train.WithState("optimizer", opt), train.WithValidation("test", s.Loader(testSet, prepare)),
		train.WithRecipe(train.Recipe{"classes": *classes, "size": *size}), plot.EachEpoch(s.Out))
	if err != nil {
		return err
	}
	if path := filepath.Join(s.Out, "masks.png"); s.Out != "" {
		if err := s.Group.Once(ctx, func() error { return drawMasks(ctx, s, model, data.NewLoader(testSet, 12, prepare), path) }); err != nil {
			return err
		}
		s.Printf("masks: %s\n", path)
	}
	s.Printf("test IoU: %.4f\n", history.Last("test_iou"))
	return nil
}
