package models

import (
	"context"

	"github.com/spoolml/spool/tensor"
)

// GenerateByReplay is Generate as it runs on a GPU.
func GenerateByReplay(ctx context.Context, dev tensor.Device, model LanguageModel, prompts [][]int, cfg GenerateConfig) func(func(Token, error) bool) {
	return func(yield func(Token, error) bool) {
		d, err := newDecoding(dev, model, prompts, cfg)
		if err == nil {
			defer d.release()
			d.replays = true
			err = d.generate(ctx, yield)
		}
		if err != nil {
			yield(Token{}, err)
		}
	}
}

var Rotation = rotation
