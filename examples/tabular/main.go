// Tabular learns one column of a CSV, TSV or Parquet table from the others.
//
//	go run ./examples/tabular                                            # the species of penguins
//	go run ./examples/tabular -data houses.csv -target price -out run
//	go run ./examples/tabular -out run -predict new.csv > predictions.csv
package main

import (
	"context"
	"io"
	"math"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/data"
	"github.com/spoolml/spool/data/table"
	"github.com/spoolml/spool/metrics"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/optim"
	"github.com/spoolml/spool/tensor"
	"github.com/spoolml/spool/train"
	"github.com/spoolml/spool/train/plot"
)

// A network joins a row's numbers with a learnt vector for each of its categories.
type network struct {
	Embeddings []*nn.Embedding
	Layers     *nn.Sequential
}

func newNetwork(e *table.Encoder) *network {
	const hidden = 128
	n, width := new(network), e.Width()
	for _, c := range e.Categories {
		rows := len(c.Values) + 1 // and one for a missing or unknown value
		features := min(int(math.Ceil(1.5*math.Sqrt(float64(rows)))), 32)
		n.Embeddings, width = append(n.Embeddings, nn.NewEmbedding(rows, features)), width+features
	}
	block := func(in int) nn.Module {
		return nn.NewSequential(nn.NewLinear(in, hidden, nn.WithoutBias()), nn.NewBatchNorm(hidden), nn.NewReLU(), nn.NewDropout(0.1))
	}
	n.Layers = nn.NewSequential(block(width), block(hidden), nn.NewLinear(hidden, max(len(e.Target.Values), 1)))
	return n
}

func (n *network) forward(t *autograd.Tape, numbers, categories *tensor.Tensor) *tensor.Tensor {
	parts := []*tensor.Tensor{numbers}
	for i, embedding := range n.Embeddings {
		// Shrunk, so that its random start does not drown the numbers.
		parts = append(parts, t.Scale(embedding.Forward(t, t.Select(categories, 1, i)), 0.2))
	}
	return n.Layers.Forward(t, t.Concat(1, parts...))
}

func main() { train.Main(run) }

func run(ctx context.Context, args []string, stdout io.Writer) error {
	s := train.NewCommand("tabular", stdout, train.Defaults{Epochs: 30, Batch: 64, Rate: 3e-3, GPUType: tensor.Float32})
	source := newSource(s.Flags)
	newRows := s.Flags.String("predict", "", "do not train: print as CSV what the model in -out makes of this `file`'s rows")
	if err := s.Flags.Parse(args); err != nil {
		return err
	}
	if *newRows != "" {
		return predict(ctx, s, source, *newRows, stdout)
	}
	if err := s.Open(args); err != nil {
		return err
	}
	defer s.Close()

	task, err := source.load(s)
	if err != nil {
		return err
	}
	loader, tests := s.Loader(task.train, data.WithShuffle()), s.Loader(task.test)
	model, target := newNetwork(task.encoder), task.encoder.Target
	nn.Init(model, s.Seed)
	opt := optim.NewAdamW(nn.Params(model), s.Rate, optim.WithSchedule(optim.Cosine(s.Epochs*loader.Len())))

	score := metrics.Accuracy()
	if target.Values == nil {
		score = metrics.RMSE()
	}
	step := func(t *autograd.Tape, b *train.Batch) error {
		y := model.forward(t, b.X, b.Fields[2])
		if target.Values == nil {
			b.Measure(t.Scale(y, target.Std), t.Scale(b.Y, target.Std), score) // in the column's own units
			return b.Minimize(opt, t.MSE(y, b.Y))
		}
		b.Measure(y, b.Y, score)
		return b.Minimize(opt, t.CrossEntropy(y, b.Y))
	}
	if _, err := s.Fit(ctx, model, loader, step, train.WithState("optimizer", opt), train.WithState(encoderState, task.encoder),
		train.WithValidation("test", tests), train.WithRecipe(train.Recipe{train.DataKey: task.digest}), plot.EachEpoch(s.Out)); err != nil {
		return err
	}
	results, err := s.Evaluate(ctx, tests, step)
	if err != nil {
		return err
	}
	if target.Values == nil {
		s.Printf("test RMSE: %.5g\n", results.Value("rmse"))
	} else {
		s.Printf("test accuracy: %.4f\n", results.Value("accuracy"))
	}
	return nil
}
