package models

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// A GenerateConfig says how [Generate] picks tokens. The zero value takes the likeliest each time.
type GenerateConfig struct {
	// MaxTokens is the most new tokens in a row. 0 means all that fit after the longest prompt.
	MaxTokens int
	// Stop lists the tokens that end a row. Such a token is the row's last.
	Stop []int
	// Temperature divides the scores before a token is drawn. If it is 0, none is drawn,
	// unless TopK or TopP is set, with which it means 1.
	Temperature float64
	// TopK, unless it is 0, draws among that many of the likeliest tokens.
	TopK int
	// TopP, unless it is 0, draws among the fewest of those whose probabilities add up to it.
	TopP float64
	// Seed decides the draws, together with the number of the row.
	Seed uint64
	// Precision may be tensor.BFloat16 or tensor.Float16, which are quicker on a GPU. The weights
	// are then copied in that type for the length of the call.
	Precision tensor.DType
}

// A Token is the next of a row that [Generate] continues.
type Token struct{ Row, ID int }

// Generate continues each prompt, which may have any length but 0, with a model that is on dev.
// It yields a token for each unfinished row in turn, and a row gets the scores that it would get
// alone. Keys and values are cached, so each token takes one pass over the weights.
// It ends early if the loop breaks or ctx is cancelled. An error is the last thing yielded.
// One model serves any number of concurrent calls.
func Generate(ctx context.Context, dev tensor.Device, model LanguageModel, prompts [][]int, cfg GenerateConfig) iter.Seq2[Token, error] {
	return func(yield func(Token, error) bool) {
		d, err := newDecoding(dev, model, prompts, cfg)
		if err == nil {
			defer d.release()
			err = d.generate(ctx, yield)
		}
		if err != nil {
			yield(Token{}, err)
		}
	}
}

func newDecoding(dev tensor.Device, model LanguageModel, prompts [][]int, cfg GenerateConfig) (_ *decoding, err error) {
	defer kernel.Catch(&err)
	require(model != nil && len(prompts) > 0, "Generate needs a model and a prompt")
	require(cfg.MaxTokens >= 0 && cfg.Temperature >= 0 && cfg.TopK >= 0 && cfg.TopP >= 0 && cfg.TopP <= 1,
		"the number of tokens (%d), temperature (%g) and top-k (%d) may not be negative, and top-p (%g) is from 0 to 1", cfg.MaxTokens, cfg.Temperature, cfg.TopK, cfg.TopP)
	longest := 0
	for row, prompt := range prompts {
		require(len(prompt) > 0, "prompt %d has no token", row)
		longest = max(longest, len(prompt))
	}
	room := model.MaxLength() - longest + 1 // the last token is never read
	cfg.MaxTokens = cmp.Or(cfg.MaxTokens, max(room, 1))
	require(cfg.MaxTokens <= room, "a prompt of %d tokens and %d more do not fit the model's %d positions", longest, cfg.MaxTokens, model.MaxLength())
	if cfg.Temperature == 0 && (cfg.TopK > 0 || cfg.TopP > 0) {
		cfg.Temperature = 1
	}

	d := &decoding{dev: dev, model: model, cfg: cfg, limit: longest + cfg.MaxTokens - 1}
	for _, prompt := range prompts {
		pad := longest - len(prompt)
		d.pads, d.next = append(d.pads, pad), append(d.next, make([]int64, pad)...)
		for _, id := range prompt {
			d.next = append(d.next, int64(id))
		}
	}
	if cfg.Precision != 0 && cfg.Precision != tensor.Float32 {
		d.options = append(d.options, autograd.WithPrecision(cfg.Precision))
	}
	_, d.replays = exec.Backend(dev).(kernel.Capturer)
	return d, nil
}

func (d *decoding) generate(ctx context.Context, yield func(Token, error) bool) error {
	rngs, done := make([]*rand.Rand, len(d.pads)), make([]bool, len(d.pads))
	for row := range rngs {
		rngs[row] = rand.New(rand.NewPCG(d.cfg.Seed, uint64(row)))
	}
	for range d.cfg.MaxTokens {
		choices, err := d.advance(ctx)
		if err != nil {
			return err
		}
		d.next = d.next[:len(choices)]
		for row, c := range choices {
			if done[row] {
				continue
			}
			if best := float64(slices.Max(c.scores)); math.IsNaN(best) || math.IsInf(best, 0) {
				return fmt.Errorf("spool: the model gives row %d a score of %g", row, best)
			}
			id := c.draw(d.cfg, rngs[row])
			d.next[row], done[row] = int64(id), slices.Contains(d.cfg.Stop, id)
			if !yield(Token{row, id}, nil) {
				return nil
			}
		}
		if !slices.Contains(done, false) {
			break
		}
	}
	return nil
}

// A choice is the scores of some tokens, or of the whole vocabulary if ids is nil.
type choice struct {
	scores []float32
	ids    []int64
}

func (c choice) draw(cfg GenerateConfig, rng *rand.Rand) int {
	type candidate struct {
		id     int
		weight float64
	}
	list, best, total := make([]candidate, len(c.scores)), slices.Max(c.scores), 0.0
	for i, score := range c.scores {
		if list[i] = (candidate{i, 1}); score < best {
			list[i].weight = math.Exp(float64(score-best) / cfg.Temperature)
		}
		if total += list[i].weight; c.ids != nil {
			list[i].id = int(c.ids[i])
		}
	}
	if cfg.TopP > 0 && cfg.TopP < 1 {
		// Tokens this unlikely cannot together reach 1 − TopP, so they need not be sorted.
		least := (1 - cfg.TopP) * total / float64(len(list))
		list = slices.DeleteFunc(list, func(c candidate) bool { return c.weight < least })
		slices.SortStableFunc(list, func(a, b candidate) int { return cmp.Compare(b.weight, a.weight) })
		n, sum := 0, 0.0
		for ; n < len(list) && sum < cfg.TopP*total; n++ {
			sum += list[n].weight
		}
		list, total = list[:n], sum
	}
	left := rng.Float64() * total
	for _, c := range list {
		if left -= c.weight; left < 0 {
			return c.id
		}
	}
	return list[len(list)-1].id
}
