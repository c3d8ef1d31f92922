package main

import (
	"context"
	"errors"
	"io"
	"path/filepath"
	"strconv"
	"time"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/checkpoint"
	"github.com/spoolml/spool/data/table"
	"github.com/spoolml/spool/tensor"
	"github.com/spoolml/spool/train"
)

// encoderState is the encoder's name in a checkpoint.
const encoderState = "columns"

// predict writes a line for each row of a file. It needs nothing of the training data.
func predict(ctx context.Context, c *train.Command, source *source, path string, w io.Writer) error {
	if c.Out == "" {
		return errors.New("-predict needs -out, the folder of a trained model")
	}
	saved, err := checkpoint.Read(filepath.Join(c.Out, train.CheckpointName))
	if err != nil {
		return err
	}
	var e table.Encoder
	if err := saved.Load(nil, checkpoint.WithState(encoderState, &e)); err != nil {
		return err
	}
	model := newNetwork(&e)
	if err := saved.Load(model); err != nil {
		return err
	}
	rows, err := source.read(path)
	if err != nil {
		return inFlags(err)
	}
	numbers, categories, err := e.Inputs(rows)
	if err != nil {
		return inFlags(err)
	}
	const batch = 4096
	lines := [][]string{{e.Target.Name}}
	for at := 0; at < rows.Len(); at += batch {
		if err := autograd.Infer(ctx, tensor.Host(), func(t *autograd.Tape) error {
			part := func(x *tensor.Tensor) *tensor.Tensor { return t.Input(x.Slice(0, at, min(at+batch, rows.Len()), 1)) }
			y := model.forward(t, part(numbers), part(categories))
			if e.Target.Values != nil {
				y = t.ArgMax(y, 1)
			}
			for _, v := range tensor.ToSlice[float64](y) {
				lines = append(lines, []string{spell(e.Target, v)})
			}
			return nil
		}); err != nil {
			return err
		}
	}
	return table.WriteCSV(w, lines)
}

// spell undoes a column's encoding.
func spell(c table.Column, v float64) string {
	if c.Values != nil {
		return c.Values[int(v)]
	}
	if v = c.Mean + c.Std*v; c.Dates {
		return time.Unix(int64(v*24*60*60), 0).UTC().Format(time.DateTime)
	}
	return strconv.FormatFloat(v, 'g', 7, 64)
}
