// Embed prints how alike some texts are in meaning: the cosine between the vectors of each pair.
//
//	go run ./examples/embed "The cat sleeps." "A kitten is napping." "Shares fell sharply."
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"strings"

	"github.com/spoolml/spool"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/pretrained"
	"github.com/spoolml/spool/train"
)

func main() { train.Main(run) }

func run(ctx context.Context, args []string, stdout io.Writer) error {
	flags := flag.NewFlagSet("embed", flag.ExitOnError)
	name := flags.String("model", "sentence-transformers/all-MiniLM-L6-v2", "a model's `name` on the Hugging Face Hub, or its folder")
	device := flags.String("device", "auto", "auto, cpu, cuda or cuda:N")
	if err := flags.Parse(args); err != nil {
		return err
	}
	texts := flags.Args()
	if len(texts) == 0 {
		return errors.New("give the texts to compare, each in quotes")
	}
	for _, text := range texts {
		if word, _, _ := strings.Cut(strings.TrimLeft(text, "-"), "="); strings.HasPrefix(text, "-") && flags.Lookup(word) != nil {
			return fmt.Errorf("put %s before the texts", text)
		}
	}

	dev, err := spool.Open(*device)
	if err != nil {
		return err
	}
	defer dev.Close()
	model, err := pretrained.LoadEmbedder(ctx, *name)
	if err != nil {
		return err
	}
	if err := nn.To(model, dev); err != nil {
		return err
	}
	vectors, err := model.Embed(ctx, dev, texts...)
	if err != nil {
		return err
	}

	// A row for each text, with a column for each in the same order.
	for i, a := range vectors {
		for _, b := range vectors {
			fmt.Fprintf(stdout, "%7.4f ", dot(a, b)/math.Sqrt(dot(a, a)*dot(b, b)))
		}
		fmt.Fprintf(stdout, " %q\n", texts[i])
	}
	return nil
}

func dot(a, b []float32) (sum float64) {
	for i := range a {
		sum += float64(a[i]) * float64(b[i])
	}
	return sum
}
