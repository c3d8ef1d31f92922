package main

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/data"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/tensor"
	"github.com/spoolml/spool/train"
	"github.com/spoolml/spool/train/plot"
)

const maxMistakes = 96

// drawMistakes writes mistakes.png, the first test digits that the model misreads.
func drawMistakes(ctx context.Context, s *train.Command, model nn.Module, test *data.Loader) error {
	var tiles []plot.Tile
	wrong, total := 0, 0
	for batch, err := range test.Batches(ctx) {
		if err != nil {
			return err
		}
		var guesses, labels []int
		if err := autograd.Infer(ctx, s.Device, func(t *autograd.Tape) error {
			guesses, labels = tensor.ToSlice[int](t.ArgMax(model.Forward(t, batch.X), 1)), tensor.ToSlice[int](batch.Y)
			return nil
		}, autograd.WithPrecision(s.DType)); err != nil {
			return err
		}
		total += len(labels)
		for i, label := range labels {
			if guesses[i] == label {
				continue
			}
			if wrong++; wrong <= maxMistakes {
				img, err := data.ToImage(batch.X.Select(0, i))
				if err != nil {
					return err
				}
				tiles = append(tiles, plot.Tile{Image: img, Caption: fmt.Sprintf("%d as %d", label, guesses[i])})
			}
		}
	}
	title := fmt.Sprintf("%d of %d test digits misread, %d shown. \"4 as 9\" is a 4 that the model took for a 9.", wrong, total, len(tiles))
	return plot.Grid(filepath.Join(s.Out, "mistakes.png"), title, tiles, 12)
}
