package models_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/models"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/tensor"
)

// Package pretrained compares each architecture with transformers' or timm's.

// languageModels have weights large enough for a token to depend on all before it.
func languageModels(t *testing.T, dev tensor.Device) map[string]models.LanguageModel {
	gpt := models.GPT2Small()
	gpt.Vocabulary, gpt.Positions, gpt.Width, gpt.Layers, gpt.Heads, gpt.Tied = 50, 300, 32, 2, 2, false
	all := map[string]models.LanguageModel{"gpt2": models.NewGPT2(gpt), "llama": models.NewLlama(models.LlamaConfig{
		Vocabulary: 50, Positions: 300, Width: 32, Layers: 2, Heads: 4, KeyHeads: 2, Hidden: 48, Activation: "silu", Eps: 1e-6, RoPE: models.RoPEConfig{Theta: 100},
	})}
	for _, m := range all {
		rng := rand.New(rand.NewPCG(1, 2))
		for _, p := range nn.Params(m) {
			if p.Value().Rank() == 2 {
				nn.Normal(p, rng, 0, 0.25)
			}
		}
		expect.OK(t, nn.To(m, dev))
	}
	return all
}

func collect(t *testing.T, rows int, tokens func(func(models.Token, error) bool)) [][]int {
	t.Helper()
	all := make([][]int, rows)
	for token, err := range tokens {
		expect.OK(t, err)
		all[token.Row] = append(all[token.Row], token.ID)
	}
	return all
}

// wantLikeliest checks each new token against the scores of its row alone, with no cache or padding.
func wantLikeliest(t *testing.T, dev tensor.Device, m models.LanguageModel, prompt, added []int, slack float64) {
	t.Helper()
	var ids []int64
	for _, id := range slices.Concat(prompt, added[:len(added)-1]) {
		ids = append(ids, int64(id))
	}
	expect.OK(t, autograd.Infer(t.Context(), dev, func(tp *autograd.Tape) error {
		y := m.Forward(tp, tp.Input(tensor.FromSlice(ids, 1, len(ids))))
		scores := slices.Collect(slices.Chunk(tensor.ToSlice[float64](y), y.Dim(2)))[len(prompt)-1:]
		for i, id := range added {
			if gap := slices.Max(scores[i]) - scores[i][id]; !(gap <= slack) {
				return fmt.Errorf("after %v, token %d is %g short of the best score", prompt, i, gap)
			}
		}
		return nil
	}))
}

func TestARowGeneratesAsItDoesAloneAndUncached(t *testing.T) {
	dev, prompts := testdev.Shared(t), [][]int{{3, 1, 4, 1, 5}, {9}, {2, 6, 5}}
	for name, m := range languageModels(t, dev) {
		// Scores are about 4, and bfloat16 has 8 bits. The cache grows after 256 tokens.
		for precision, slack := range map[tensor.DType]float64{tensor.Float32: 1e-4, tensor.BFloat16: 0.25} {
			t.Run(fmt.Sprint(name, "/", precision), func(t *testing.T) {
				cfg := models.GenerateConfig{Precision: precision}
				for _, rows := range [][][]int{
					collect(t, 3, models.Generate(t.Context(), dev, m, prompts, cfg)),
					collect(t, 3, models.GenerateByReplay(t.Context(), dev, m, prompts, cfg)),
				} {
					for row, added := range rows {
						if len(added) != 296 {
							t.Fatalf("row %d got %d tokens", row, len(added))
						}
						wantLikeliest(t, dev, m, prompts[row], added, slack)
					}
				}
			})
		}
	}
}

func TestOneModelServesManyCalls(t *testing.T) {
	dev, prompts := testdev.Shared(t), [][]int{{3, 1, 4}}
	m, cfg := languageModels(t, dev)["llama"], models.GenerateConfig{MaxTokens: 12, TopP: 0.9, Seed: 7, Precision: tensor.BFloat16}
	want := collect(t, 1, models.Generate(t.Context(), dev, m, prompts, cfg))[0]
	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() {
			var got []int
			for token, err := range models.Generate(t.Context(), dev, m, prompts, cfg) {
				if got = append(got, token.ID); err != nil {
					t.Error(err)
				}
			}
			if !slices.Equal(got, want) {
				t.Errorf("one seed draws %v, and then %v", want, got)
			}
		})
	}
	callers.Wait()
}

func TestGenerationEnds(t *testing.T) {
	dev, prompts := testdev.Open(t), [][]int{{3, 1, 4}, {9}}
	m := languageModels(t, dev)["llama"]
	free := collect(t, 2, models.Generate(t.Context(), dev, m, prompts, models.GenerateConfig{MaxTokens: 20}))
	stop, before := []int{free[0][2], free[1][7]}, dev.Memory().Live
	for row, got := range collect(t, 2, models.Generate(t.Context(), dev, m, prompts, models.GenerateConfig{Stop: stop})) {
		if want := free[row][:1+slices.IndexFunc(free[row], func(id int) bool { return slices.Contains(stop, id) })]; !slices.Equal(got, want) {
			t.Errorf("row %d is %v, want %v", row, got, want)
		}
	}
	for range models.Generate(t.Context(), dev, m, prompts, models.GenerateConfig{Precision: tensor.BFloat16}) {
		break
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var errs []error
	for _, err := range models.Generate(ctx, dev, m, prompts[:1], models.GenerateConfig{}) {
		if errs = append(errs, err); len(errs) == 5 {
			cancel()
		}
	}
	if len(errs) != 6 || !errors.Is(errs[5], context.Canceled) {
		t.Errorf("after cancelling at the fifth token: %v", errs)
	}
	if held := dev.Memory().Live - before; held > 0 {
		t.Errorf("%d bytes are still held", held)
	}
}

func TestGenerateRefuses(t *testing.T) {
	dev := testdev.Shared(t)
	m := languageModels(t, dev)["gpt2"]
	refuses := func(want string, prompt []int, cfg models.GenerateConfig) {
		t.Helper()
		var last error
		for _, last = range models.Generate(t.Context(), dev, m, [][]int{prompt}, cfg) {
			break
		}
		if last == nil || !strings.Contains(last.Error(), want) {
			t.Errorf("got the error %v, want %q", last, want)
		}
	}
	refuses("has no token", nil, models.GenerateConfig{})
	refuses("do not fit", []int{1, 2}, models.GenerateConfig{MaxTokens: 300})
	refuses("do not fit", make([]int, 301), models.GenerateConfig{})
	refuses("top-p (2)", []int{1}, models.GenerateConfig{TopP: 2})
	refuses("temperature (NaN)", []int{1}, models.GenerateConfig{Temperature: math.NaN()})
	refuses("range", []int{50}, models.GenerateConfig{})
	nn.Constant(m.(*models.GPT2).Norm.Bias, math.NaN())
	refuses("score of NaN", []int{1}, models.GenerateConfig{})
}

func TestDrawsFollowTheScores(t *testing.T) {
	const rows = 4000
	c := models.GPT2Small()
	c.Vocabulary, c.Width, c.Layers, c.Heads, c.Tied, c.Blank = 4, 8, 1, 1, false, true
	dev, m := testdev.Shared(t), models.NewGPT2(c)
	m.Head.Bias = autograd.NewParam(tensor.FromSlice([]float32{float32(math.Log(2)), float32(math.Log(4)), 0, float32(math.Log(3))}))
	expect.OK(t, nn.To(m, dev))
	for _, c := range []struct {
		cfg  models.GenerateConfig
		odds [4]float64
	}{
		{models.GenerateConfig{}, [4]float64{0, 1, 0, 0}},
		{models.GenerateConfig{Temperature: 1}, [4]float64{2, 4, 1, 3}},
		{models.GenerateConfig{Temperature: 0.5, TopK: 9}, [4]float64{4, 16, 1, 9}},
		{models.GenerateConfig{TopK: 2}, [4]float64{0, 4, 0, 3}},
		{models.GenerateConfig{TopP: 0.75}, [4]float64{2, 4, 0, 3}},
		{models.GenerateConfig{TopP: 0.75, TopK: 3}, [4]float64{0, 4, 0, 3}},
	} {
		c.cfg.MaxTokens = 1
		var shares [4]float64
		for _, row := range collect(t, rows, models.Generate(t.Context(), dev, m, slices.Repeat([][]int{{0}}, rows), c.cfg)) {
			shares[row[0]] += 1.0 / rows
		}
		for id, share := range shares {
			p := c.odds[id] / (c.odds[0] + c.odds[1] + c.odds[2] + c.odds[3])
			if math.Abs(share-p) > 4*math.Sqrt(p*(1-p)/rows)+1e-9 {
				t.Errorf("%+v draws %.3f, want the odds %v", c.cfg, shares, c.odds)
			}
		}
	}
}

func TestRoPEPairsTheHalves(t *testing.T) {
	expect.OK(t, autograd.Infer(t.Context(), testdev.Shared(t), func(tp *autograd.Tape) error {
		// 1001 is no bfloat16 number.
		turn := models.Rotation(tp, tp.Input(tensor.FromSlice([]int64{1, 1001}, 1, 2)), tensor.FromSlice([]float32{1, 0.01}))
		got := tensor.ToSlice[float64](turn(tp.Input(tensor.FromSlice([]float32{1, 0, 0, 0, 1, 0, 0, 0}, 1, 1, 2, 4))))
		want := []float64{0.5403, 0, 0.8415, 0, math.Cos(1001), 0, math.Sin(1001), 0}
		if !slices.EqualFunc(got, want, func(a, b float64) bool { return math.Abs(a-b) < 1e-4 }) {
			t.Errorf("got %v, want %v", got, want)
		}
		return nil
	}, autograd.WithPrecision(tensor.BFloat16)))
}

func TestReplayNoticesAttentionDropout(t *testing.T) {
	dev := testdev.Shared(t)
	model := languageModels(t, dev)["gpt2"].(*models.GPT2)
	compiled := autograd.CompileInfer(dev, func(tp *autograd.Tape, in []*tensor.Tensor) ([]*tensor.Tensor, error) {
		return []*tensor.Tensor{model.Forward(tp, in[0])}, nil
	}, autograd.WithReplay())
	defer compiled.Release()
	scores := func() []float32 {
		out, err := compiled.Run(t.Context(), tensor.FromSlice([]int64{1, 2, 3, 4}, 1, 4))
		expect.OK(t, err)
		defer out[0].Release()
		return tensor.ToSlice[float32](out[0])
	}
	scores()
	scores()
	before := scores()
	*model.Blocks[0].AttentionDropout = *nn.NewDropout(0.5)
	model.Blocks[0].AttentionDropout.Mode = nn.AlwaysTrain
	if slices.Equal(scores(), before) {
		t.Error("the replay still drops nothing")
	}
}
