// Dcgan trains two networks against each other until one can draw digits, and
// writes a grid of its drawings after each epoch.
//
//	go run ./examples/dcgan -out run
package main

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"path/filepath"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/data"
	"github.com/spoolml/spool/data/mnist"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/optim"
	"github.com/spoolml/spool/tensor"
	"github.com/spoolml/spool/train"
	"github.com/spoolml/spool/train/plot"
)

const noiseSize = 64

type gan struct {
	Generator     *nn.Sequential // noise [n, 64, 1, 1] to images [n, 1, 28, 28], from −1 to 1
	Discriminator *nn.Sequential // images to one logit each: high for a real one
}

func newGAN() *gan {
	stride, pad, noBias := nn.WithStride(2), nn.WithPadding(1), nn.WithoutBias()
	return &gan{
		Generator: nn.NewSequential(
			nn.NewConvTranspose2d(noiseSize, 64, 7, noBias), nn.NewBatchNorm(64), nn.NewReLU(),
			nn.NewConvTranspose2d(64, 32, 4, stride, pad, noBias), nn.NewBatchNorm(32), nn.NewReLU(),
			nn.NewConvTranspose2d(32, 1, 4, stride, pad), nn.NewTanh(),
		),
		Discriminator: nn.NewSequential(
			nn.NewConv2d(1, 32, 4, stride, pad), nn.NewLeakyReLU(0.2),
			nn.NewConv2d(32, 64, 4, stride, pad, noBias), nn.NewBatchNorm(64), nn.NewLeakyReLU(0.2),
			nn.NewFlatten(), nn.NewLinear(64*7*7, 1),
		),
	}
}

// Init gives the convolutions the small weights of the DCGAN paper. nn.Init calls
// it after the layers' own.
func (g *gan) Init(rng *rand.Rand) {
	for _, p := range nn.Params(g) {
		if p.Value().Rank() == 4 {
			nn.Normal(p, rng, 0, 0.02)
		}
	}
}

// loss measures how far the discriminator is from a verdict on the images: 1 for
// real, 0 for fake.
func (g *gan) loss(t *autograd.Tape, images *tensor.Tensor, verdict float64) *tensor.Tensor {
	logits := g.Discriminator.Forward(t, images)
	return t.BCEWithLogits(logits, t.Full(tensor.Float32, verdict, logits.Shape()...))
}

func (g *gan) draw(t *autograd.Tape, noise *ops.Generator, n int) *tensor.Tensor {
	return g.Generator.Forward(t, t.Normal(noise, tensor.Float32, 0, 1, n, noiseSize, 1, 1))
}

func main() { train.Main(run) }

func run(ctx context.Context, args []string, stdout io.Writer) error {
	s := train.NewCommand("dcgan", stdout, train.Defaults{Epochs: 10, Batch: 64, Rate: 5e-4, Out: ".", Simple: true})
	source := s.Flags.String("data", "", "`folder` of MNIST's four files, or \"download\" (default: a built-in sample of 10,000)")
	if err := s.Open(args); err != nil {
		return err
	}
	defer s.Close()

	set, _, err := mnist.Load(ctx, *source, s.Log)
	if err != nil {
		return err
	}
	loader := s.Loader(set, data.WithShuffle(), data.WithTransforms(data.Normalize([]float64{0.5}, []float64{0.5})))

	g := newGAN()
	nn.Init(g, s.Seed)
	noise := ops.NewGenerator(s.Seed)
	generatorOpt := optim.NewAdam(nn.Params(g.Generator), s.Rate, optim.WithBetas(0.5, 0.999))
	discriminatorOpt := optim.NewAdam(nn.Params(g.Discriminator), s.Rate, optim.WithBetas(0.5, 0.999))

	step := func(t *autograd.Tape, b *train.Batch) error {
		fake := g.draw(t, noise, b.X.Dim(0))

		// The discriminator learns to tell them apart. Detach keeps the generator out of it.
		if err := b.Minimize(discriminatorOpt, t.Add(g.loss(t, b.X, 1), g.loss(t, t.Detach(fake), 0))); err != nil {
			return err
		}
		// The generator learns to fool it.
		return b.Minimize(generatorOpt, g.loss(t, fake, 1))
	}
	if _, err := s.Fit(ctx, g, loader, step, train.WithState("generator", generatorOpt), train.WithState("discriminator", discriminatorOpt),
		train.WithSummary(func(p train.Progress) string {
			return fmt.Sprintf("epoch %d/%d: discriminator loss %.4f, generator loss %.4f",
				p.Epoch, p.Epochs, p.Training.Value("discriminator_loss"), p.Training.Value("generator_loss"))
		}),
		train.AfterEpoch(func(ctx context.Context, p train.Progress) error { return g.writeSamples(ctx, s, p.Epoch) }),
	); err != nil {
		return err
	}
	s.Printf("samples: %s\n", samplesPath(s))
	return nil
}

func samplesPath(s *train.Command) string { return filepath.Join(s.Out, "samples.png") }

// writeSamples draws from the same noise each time, so that progress can be seen.
func (g *gan) writeSamples(ctx context.Context, s *train.Command, epochs int) error {
	tiles := make([]plot.Tile, 64)
	return autograd.Infer(ctx, s.Device, func(t *autograd.Tape) (err error) {
		images := t.Affine(g.draw(t, ops.NewGenerator(0), len(tiles)), 0.5, 0.5)
		for i := range tiles {
			if tiles[i].Image, err = data.ToImage(images.Select(0, i)); err != nil {
				return err
			}
		}
		return plot.Grid(samplesPath(s), fmt.Sprintf("Generated after epoch %d", epochs), tiles, 8)
	})
}
