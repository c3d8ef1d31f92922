package pretrained_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/data"
	"github.com/spoolml/spool/models"
	"github.com/spoolml/spool/ops/cpu"
	"github.com/spoolml/spool/pretrained"
	"github.com/spoolml/spool/tensor"
)

// These download their models, so go test only compiles them.

func ExampleLoadLanguageModel() {
	ctx, dev := context.Background(), cpu.New()
	defer dev.Close()
	model, err := pretrained.LoadLanguageModel(ctx, "openai-community/gpt2")
	if err != nil {
		log.Fatal(err)
	}
	for piece, err := range model.Continue(ctx, dev, "Once upon a time", models.GenerateConfig{MaxTokens: 20}) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Print(piece)
	}
}

func ExampleLoadEmbedder() {
	ctx, dev := context.Background(), cpu.New()
	defer dev.Close()
	model, err := pretrained.LoadEmbedder(ctx, "sentence-transformers/all-MiniLM-L6-v2")
	if err != nil {
		log.Fatal(err)
	}
	vectors, err := model.Embed(ctx, dev, "The cat sleeps.", "A kitten is napping.")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(len(vectors), "vectors of", len(vectors[0]))
}

func ExampleLoadTextModel() {
	ctx, dev := context.Background(), cpu.New()
	defer dev.Close()
	model, err := pretrained.LoadTextModel(ctx, "distilbert/distilbert-base-uncased-finetuned-sst-2-english")
	if err != nil {
		log.Fatal(err)
	}
	if err := autograd.Infer(ctx, dev, func(t *autograd.Tape) error {
		scores := model.Net.Forward(t, model.Encode("What a fine film!", "I left early.").On(t))
		for _, class := range tensor.ToSlice[int](t.ArgMax(scores, 1)) {
			fmt.Println(model.Labels[class])
		}
		return nil
	}); err != nil {
		log.Fatal(err)
	}
}

func ExampleLoadImageClassifier() {
	ctx, dev := context.Background(), cpu.New()
	defer dev.Close()
	model, err := pretrained.LoadImageClassifier(ctx, "timm/resnet18.a1_in1k")
	if err != nil {
		log.Fatal(err)
	}
	x, err := data.DecodeImage(os.Stdin)
	if err != nil {
		log.Fatal(err)
	}
	if x, err = model.Preprocessing.Apply(x, nil); err != nil {
		log.Fatal(err)
	}
	if err := autograd.Infer(ctx, dev, func(t *autograd.Tape) error {
		scores := model.Net.Forward(t, t.Unsqueeze(t.Input(x), 0))
		fmt.Println(model.Labels[tensor.Item[int](t.ArgMax(scores, 1))])
		return nil
	}); err != nil {
		log.Fatal(err)
	}
}
