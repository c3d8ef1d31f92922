package main

import (
	"strings"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/examples/internal/traintest"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/models"
	"github.com/spoolml/spool/tensor"
)

// spelling returns the folder of a model that has "café" follow a space, and a space follow that.
// Its é is two tokens, one for each byte.
func spelling(t *testing.T) string {
	const n = 6
	c := models.GPT2Small()
	c.Vocabulary, c.Width, c.Positions, c.Layers, c.Heads, c.Tied, c.Blank = n, n, 20, 1, 1, false, true
	own, next := make([]float32, n*n), make([]float32, n*n)
	for i := range n {
		own[i*n+i], next[(i+1)%n*n+i] = 1, 1
	}
	m := models.NewGPT2(c)
	m.Tokens.Weight, m.Head.Weight = autograd.NewParam(tensor.FromSlice(own, n, n)), autograd.NewParam(tensor.FromSlice(next, n, n))
	return traintest.Publish(t, m, map[string]string{
		"config.json": `{"model_type": "gpt2", "vocab_size": 6, "n_embd": 6, "n_positions": 20, "n_layer": 1, "n_head": 1, "tie_word_embeddings": false}`,
		"vocab.json":  `{"Ġ": 0, "c": 1, "a": 2, "f": 3, "Ã": 4, "©": 5}`, "merges.txt": "",
	})
}

func TestPrintsThePromptAndItsContinuation(t *testing.T) {
	dir := spelling(t)
	try := func(args string) (string, error) {
		var out strings.Builder
		err := run(t.Context(), append([]string{"-device", testdev.Name(), "-model", dir, "-prompt", "a ca"}, strings.Fields(args)...), &out)
		return out.String(), err
	}
	for args, want := range map[string]string{
		"-tokens 9": "a café café\n", "-tokens 0": "a ca\n", "-tokens 2": "a caf\uFFFD\n",
		"-tokens 3 -top-k 1 -temperature 9": "a café\n", "-tokens 3 -dtype bfloat16": "a café\n",
	} {
		if got, err := try(args); got != want || err != nil {
			t.Errorf("%s prints %q (%v), want %q", args, got, err, want)
		}
	}
	for args, want := range map[string]string{"-tokens 18": "20 positions", "-tokens -1": "negative", "more words": "in quotes", "-model ./nowhere": "neither a folder"} {
		if got, err := try(args); got != "" || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s prints %q, with the error %v; want only %q", args, got, err, want)
		}
	}
}
