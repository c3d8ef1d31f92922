package models_test

import (
	"context"
	"fmt"
	"log"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/models"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/ops/cpu"
	"github.com/spoolml/spool/tensor"
)

// To fine-tune, load torchvision's weights with checkpoint.Load, freeze them,
// and replace the last layer.
func ExampleResNet() {
	model := models.NewResNet18(1000)
	nn.Freeze(model)
	model.FC = nn.NewLinear(512, 37)
	for _, p := range nn.Params(model) {
		if p.Trainable() {
			fmt.Println(p.Name(), p.Value().Shape())
		}
	}
	// Output:
	// fc.weight [37 512]
	// fc.bias [37]
}

// Prompts of different lengths make one batch. This model is small and untrained; package
// pretrained loads a published one, and turns its tokens into text.
func ExampleGenerate() {
	dev := cpu.New()
	defer dev.Close()
	config := models.GPT2Small()
	config.Vocabulary, config.Width, config.Heads, config.Layers = 100, 32, 2, 2
	model := models.NewGPT2(config)

	rows := [][]int{{5, 6, 7}, {8}}
	for token, err := range models.Generate(context.Background(), dev, model, rows, models.GenerateConfig{MaxTokens: 4, TopP: 0.9}) {
		if err != nil {
			log.Fatal(err)
		}
		rows[token.Row] = append(rows[token.Row], token.ID)
	}
	fmt.Println(len(rows[0]), len(rows[1]))
	// Output: 7 5
}

func ExampleBERTClassifier() {
	dev := cpu.New()
	defer dev.Close()
	config := models.BERTBase()
	config.Vocabulary, config.Width, config.Hidden, config.Heads, config.Layers = 100, 32, 64, 2, 2
	model := models.NewBERTClassifier(models.NewBERT(config), 3)

	text := models.Text{
		IDs:  tensor.FromSlice([]int64{1, 42, 17, 2, 1, 9, 2, 0}, 2, 4),
		Mask: tensor.FromSlice([]int64{1, 1, 1, 1, 1, 1, 1, 0}, 2, 4),
	}
	if err := autograd.Infer(context.Background(), dev, func(t *autograd.Tape) error {
		fmt.Println(model.Forward(t, text.On(t)).Shape())
		return nil
	}); err != nil {
		log.Fatal(err)
	}
	// Output: [2 3]
}
