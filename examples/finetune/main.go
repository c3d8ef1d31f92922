// Finetune teaches a published image classifier your own classes, from a folder of images for each.
//
//	go run ./examples/finetune -model timm/resnet18.a1_in1k -data photos -out run
//	go run ./examples/finetune -model google/vit-base-patch16-224 -data photos -lora 8
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"path/filepath"
	"slices"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/data"
	"github.com/spoolml/spool/metrics"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/optim"
	"github.com/spoolml/spool/pretrained"
	"github.com/spoolml/spool/tensor"
	"github.com/spoolml/spool/train"
)

func main() { train.Main(run) }

func run(ctx context.Context, args []string, stdout io.Writer) error {
	s := train.NewCommand("finetune", stdout, train.Defaults{Epochs: 5, Batch: 16, Rate: 3e-3, GPUType: tensor.BFloat16})
	name := s.Flags.String("model", "timm/resnet18.a1_in1k", "a model's `name` on the Hugging Face Hub, or its folder")
	dir := s.Flags.String("data", "", "`folder` with a folder of images for each class")
	freezeNorms := s.Flags.Bool("freeze-bn", false, "keep BatchNorm's statistics, scales and shifts as they were published")
	freeze := s.Flags.Bool("freeze", false, "train only the new head")
	rank := s.Flags.Int("lora", 0, "train only the new head, and a LoRA of this `rank` on each linear layer")
	flip := s.Flags.Bool("flip", true, "mirror half of the training images; turn it off for digits and letters")
	if err := s.Open(args); err != nil {
		return err
	}
	defer s.Close()
	if *dir == "" {
		return errors.New("name a folder with -data, which has a folder of images for each class")
	}
	set, err := read(*dir)
	if err != nil {
		return err
	}
	s.Printf("data: %d training and %d test images of %d classes\n", set.train.Len(), set.test.Len(), len(set.classes))
	if len(set.skipped) > 0 {
		s.Printf("left out, as no image or in no class: %s, and %d more\n", set.skipped[0], len(set.skipped)-1)
	}

	model, err := pretrained.LoadImageClassifier(ctx, *name)
	if err != nil {
		return err
	}
	if *freeze {
		nn.Freeze(model)
	}
	if *freezeNorms {
		for _, norm := range nn.Find[*nn.BatchNorm](model) {
			nn.Freeze(norm)
		}
	}
	if *rank != 0 {
		if err := nn.AddLoRA(model, *rank, float64(*rank)); err != nil {
			return err
		}
	}
	head := model.ReplaceHead(set.classes)
	nn.Constant(head.Weight, 0) // a random head would first send noise through the published weights
	nn.Constant(head.Bias, 0)
	adapters := 0
	for _, lora := range nn.Find[*nn.LoRA](model) {
		adapters++
		nn.Init(lora, s.Seed+uint64(adapters))
	}
	if *rank != 0 && adapters == 0 {
		return fmt.Errorf("%s has no linear layer besides its head, so -lora has nothing to adapt", *name)
	}

	var augment []data.Transform
	if *flip {
		augment = append(augment, data.RandomFlip())
	}
	prepare := data.WithTransforms(model.Preprocessing.Apply)
	loader, tests := s.Loader(set.train, data.WithShuffle(), data.WithTransforms(augment...), prepare), s.Loader(set.test, prepare)

	body := slices.DeleteFunc(nn.Params(model), func(p *autograd.Param) bool { return p == head.Weight || p == head.Bias })
	share := 0.3 // of -lr, for adapters
	if *rank == 0 {
		share = typicalWeight(body)
	}
	opt := optim.NewAdamW(nn.Params(model), s.Rate,
		optim.WithGroup(body, optim.WithRateFactor(share)), optim.WithSchedule(optim.Cosine(s.Epochs*loader.Len())))

	step := func(t *autograd.Tape, b *train.Batch) error {
		scores := model.Net.Forward(t, b.X)
		b.Measure(scores, b.Y, metrics.Accuracy())
		return b.Minimize(opt, t.CrossEntropy(scores, b.Y))
	}
	recipe := train.Recipe{"classes": fmt.Sprintf("%q", set.classes), "freeze": *freeze, "freeze-bn": *freezeNorms, "lora": *rank, "flip": *flip}
	history, err := s.Fit(ctx, model, loader, step, train.WithState("optimizer", opt), train.WithValidation("test", tests), train.WithRecipe(recipe))
	if err != nil {
		return err
	}
	if s.Out != "" && s.Group.Rank() == 0 {
		if err := nn.MergeLoRA(ctx, s.Device, model); err != nil {
			return err
		}
		if err := model.Save(filepath.Join(s.Out, "model")); err != nil {
			return err
		}
	}
	s.Printf("test accuracy: %.4f\n", history.Last("test_accuracy"))
	return nil
}

// typicalWeight returns the root mean square of the matrices and filters. AdamW's steps have one
// size whatever the weights', and published weights differ tenfold with how they were trained.
func typicalWeight(params []*autograd.Param) float64 {
	squares, count := 0.0, 0
	for _, p := range params {
		if p.Value().Rank() > 1 {
			for _, v := range tensor.ToSlice[float64](p.Value()) {
				squares, count = squares+v*v, count+1
			}
		}
	}
	return math.Sqrt(squares / float64(count))
}
