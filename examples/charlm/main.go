// Charlm teaches a small transformer to guess the next byte of Go's own source code,
// and then lets it write some.
//
//	go run ./examples/charlm
//	go run ./examples/charlm -data novel.txt -prompt 'It was'
package main

import (
	"context"
	"errors"
	"io"
	"strings"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/data"
	"github.com/spoolml/spool/metrics"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/optim"
	"github.com/spoolml/spool/tensor"
	"github.com/spoolml/spool/train"
	"github.com/spoolml/spool/train/plot"
)

const (
	window   = 64 // the bytes that a guess can look back on
	features = 96
	heads    = 4
	depth    = 3
)

// A gpt maps bytes [batch, length] to scores [batch, length, 256] for the byte after each.
type gpt struct {
	Bytes, Places *nn.Embedding
	Blocks        *nn.Sequential
	Norm          *nn.LayerNorm
	Head          *nn.Linear
}

func newGPT() *gpt {
	blocks := make([]nn.Module, depth)
	for i := range blocks {
		blocks[i] = nn.NewTransformerEncoderLayer(features, heads, 4*features,
			nn.WithCausalMask(), nn.WithNormFirst(), nn.WithActivation(nn.NewGELU()), nn.WithDropout(0))
	}
	return &gpt{
		Bytes: nn.NewEmbedding(256, features), Places: nn.NewEmbedding(window, features),
		Blocks: nn.NewSequential(blocks...), Norm: nn.NewLayerNorm(features), Head: nn.NewLinear(features, 256),
	}
}

func (g *gpt) Forward(t *autograd.Tape, text *tensor.Tensor) *tensor.Tensor {
	places := t.Arange(tensor.Int64, 0, float64(text.Dim(1)), 1)
	x := t.Add(g.Bytes.Forward(t, t.Cast(text, tensor.Int64)), g.Places.Forward(t, places))
	return g.Head.Forward(t, g.Norm.Forward(t, g.Blocks.Forward(t, x)))
}

// write goes on from text, by drawing each byte from the model's guess.
func (g *gpt) write(ctx context.Context, s *train.Command, text []byte, n int) (string, error) {
	const temperature = 0.7 // below 1 favours the likelier bytes
	draws := ops.NewGenerator(s.Seed)
	for range n {
		// A guess ignores what comes after it, so the window is filled up to one shape.
		seen := make([]byte, window)
		last := copy(seen, text[max(len(text)-window, 0):]) - 1
		if err := autograd.Infer(ctx, s.Device, func(t *autograd.Tape) error {
			scores := t.Select(g.Forward(t, t.Input(tensor.FromSlice(seen, 1, window))), 1, last)
			text = append(text, tensor.Item[byte](t.Categorical(draws, t.Scale(scores, 1/temperature))))
			return nil
		}); err != nil {
			return "", err
		}
	}
	return strings.Map(printable, string(text)), nil
}

func main() { train.Main(run) }

func run(ctx context.Context, args []string, stdout io.Writer) error {
	s := train.NewCommand("charlm", stdout, train.Defaults{Epochs: 2, Batch: 16, Rate: 4e-3, GPUType: tensor.BFloat16})
	source := s.Flags.String("data", "", "`path` of a text file, or of a folder of .go files (default: Go's own source)")
	size := s.Flags.Int("bytes", 1<<20, "the most text to read")
	prompt := s.Flags.String("prompt", "func (", "the `text` that the model goes on from")
	length := s.Flags.Int("write", 400, "how many bytes it writes")
	if err := s.Open(args); err != nil {
		return err
	}
	defer s.Close()
	if *prompt == "" {
		return errors.New("-prompt is empty")
	}

	text, err := read(*source, *size)
	if err != nil {
		return err
	}
	trainSet, testSet := windows(text[:len(text)*9/10]), windows(text[len(text)*9/10:])
	s.Printf("data: %d bytes, as %d training and %d test windows\n", len(text), trainSet.Len(), testSet.Len())
	loader := s.Loader(trainSet, data.WithShuffle())

	model := newGPT()
	nn.Init(model, s.Seed)
	steps := s.Epochs * loader.Len()
	opt := optim.NewAdamW(nn.Params(model), s.Rate, optim.WithoutDecayOnVectors(),
		optim.WithSchedule(optim.WarmUp(steps/20, optim.Cosine(steps-steps/20))))

	step := func(t *autograd.Tape, b *train.Batch) error {
		scores, next := t.Reshape(model.Forward(t, b.X), b.Y.Len(), 256), t.Cast(t.Reshape(b.Y, b.Y.Len()), tensor.Int64)
		b.Measure(scores, next, metrics.Perplexity())
		return b.Minimize(opt, t.CrossEntropy(scores, next))
	}
	if _, err := s.Fit(ctx, model, loader, step, train.WithState("optimizer", opt), train.WithValidation("test", s.Loader(testSet)),
		train.WithClipNorm(1), train.WithRecipe(train.Recipe{train.DataKey: train.Digest(trainSet.X, trainSet.Y)}), plot.EachEpoch(s.Out)); err != nil {
		return err
	}
	written, err := model.write(ctx, s, []byte(*prompt), *length)
	if err == nil {
		s.Printf("\n%s\n", written)
	}
	return err
}
