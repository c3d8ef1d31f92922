// Gpt continues a text with a published language model. Standard output gets the prompt and
// its continuation, and nothing else.
//
//	go run ./examples/gpt -prompt "Once upon a time" -tokens 40
//	go run ./examples/gpt -model HuggingFaceTB/SmolLM2-135M-Instruct -prompt "Gophers are" -temperature 0.8 -top-p 0.9
package main

import (
	"context"
	"flag"
	"fmt"
	"io"

	"github.com/spoolml/spool"
	"github.com/spoolml/spool/models"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/pretrained"
	"github.com/spoolml/spool/train"
)

func main() { train.Main(run) }

func run(ctx context.Context, args []string, stdout io.Writer) error {
	var cfg models.GenerateConfig
	flags := flag.NewFlagSet("gpt", flag.ExitOnError)
	name := flags.String("model", "openai-community/gpt2", "a model's `name` on the Hugging Face Hub, or its folder")
	prompt := flags.String("prompt", "Once upon a time", "the `text` to continue")
	device := flags.String("device", "auto", "auto, cpu, cuda or cuda:N")
	flags.IntVar(&cfg.MaxTokens, "tokens", 40, "the most tokens to add; the model may end its text sooner")
	flags.Float64Var(&cfg.Temperature, "temperature", 0, "draw each token at this temperature, in place of taking the likeliest")
	flags.IntVar(&cfg.TopK, "top-k", 0, "draw among so many of the likeliest tokens")
	flags.Float64Var(&cfg.TopP, "top-p", 0, "draw among the likeliest tokens whose probabilities add up to this")
	flags.Uint64Var(&cfg.Seed, "seed", 1, "decides the draws")
	flags.Func("dtype", "float32 (the default), bfloat16 or float16", func(s string) error { return cfg.Precision.UnmarshalText([]byte(s)) })
	if err := flags.Parse(args); err != nil {
		return err
	}
	if flags.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q: put the text in quotes after -prompt", flags.Arg(0))
	}

	dev, err := spool.Open(*device)
	if err != nil {
		return err
	}
	defer dev.Close()
	model, err := pretrained.LoadLanguageModel(ctx, *name)
	if err != nil {
		return err
	}
	if err := nn.To(model, dev); err != nil {
		return err
	}

	// The prompt waits for the first piece, so that a request that is refused prints nothing.
	waiting := *prompt
	if cfg.MaxTokens != 0 { // which to Continue would mean no limit
		for piece, err := range model.Continue(ctx, dev, *prompt, cfg) {
			if err != nil {
				return err
			}
			if _, err := io.WriteString(stdout, waiting+piece); err != nil {
				return err
			}
			waiting = ""
		}
	}
	_, err = fmt.Fprintln(stdout, waiting)
	return err
}
