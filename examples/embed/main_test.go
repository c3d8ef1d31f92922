package main

import (
	"strconv"
	"strings"
	"testing"

	"github.com/spoolml/spool/examples/internal/traintest"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/models"
	"github.com/spoolml/spool/nn"
)

// Even with random weights, texts that share a word are nearer than those that do not.
func TestPrintsSimilarities(t *testing.T) {
	c := models.BERTBase()
	c.Vocabulary, c.Width, c.Hidden, c.Layers, c.Heads = 8, 64, 64, 1, 2
	model := models.NewBERT(c)
	nn.Init(model, 1)
	dir := traintest.Publish(t, model, map[string]string{
		"config.json": `{"model_type": "bert", "vocab_size": 8, "hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}`,
		"vocab.txt":   "[UNK]\n[CLS]\n[SEP]\ncats\nsleep\npurr\nshares\nfell\n",
	})
	var out strings.Builder
	args := []string{"-device", testdev.Name(), "-model", dir}
	if err := run(t.Context(), append(args, "cats sleep", "CATS SLEEP", "cats purr", "shares fell"), &out); err != nil {
		t.Fatal(err)
	}
	var row [4]float64
	for i := range row {
		row[i], _ = strconv.ParseFloat(strings.Fields(out.String())[i], 64)
	}
	if row[0] != 1 || row[1] != 1 || row[2] >= 1 || row[3] >= row[2] || strings.Count(out.String(), "\n") != 4 {
		t.Errorf("got\n%s", &out)
	}
	if err := run(t.Context(), args, &out); err == nil {
		t.Error("no text is no error")
	}
	if err := run(t.Context(), append(args, "cats", "-model", dir), &out); err == nil {
		t.Error("a flag after a text was taken for another")
	}
}
