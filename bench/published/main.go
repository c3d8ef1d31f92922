// Published times the models that people start from, and prints one JSON object a line.
// compare.py runs it in turn with transformers, and prints the ratios.
//
//	go run ./bench/published -device cpu -only generate,start
//
// The workloads are:
//
//	generate  GPT-2, with random weights, adds tokens to a prompt of 16: in float32 on a CPU,
//	          and in bfloat16 on a GPU. The time is that of the whole call.
//	start     a new process, from its start to MiniLM's first embedding. One more goes first,
//	          and downloads the model if it is not cached.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/spoolml/spool"
	"github.com/spoolml/spool/models"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/pretrained"
	"github.com/spoolml/spool/tensor"
)

var (
	device = flag.String("device", "cpu", "cpu, cuda or cuda:N")
	only   = flag.String("only", "generate", "any of generate and start; or embed, the process that start times")
	tokens = flag.Int("tokens", 128, "how many to generate")
	rounds = flag.Int("rounds", 3, "how often to time each workload, after one round to warm up")
)

type row map[string]any

func main() {
	log.SetFlags(0)
	if flag.Parse(); *tokens < 1 || *rounds < 1 {
		log.Fatal("-tokens and -rounds must be positive")
	}
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	dev, err := spool.Open(*device)
	if err != nil {
		return err
	}
	defer dev.Close()
	for name := range strings.SplitSeq(*only, ",") {
		work := map[string]func(context.Context, tensor.Device) (row, error){"generate": generate, "start": start, "embed": embed}[name]
		if work == nil {
			return fmt.Errorf("unknown workload %q: see -help", name)
		}
		r, err := work(ctx, dev)
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		r["workload"] = name
		if err := json.NewEncoder(os.Stdout).Encode(r); err != nil {
			return err
		}
	}
	return nil
}

// seconds returns the time of a first call of f, and the least of the later ones, which is
// the one that the machine's other work has disturbed least.
func seconds(f func() error) (first, best float64, err error) {
	times := make([]float64, 1+*rounds)
	for i := range times {
		began := time.Now()
		if err := f(); err != nil {
			return 0, 0, err
		}
		times[i] = time.Since(began).Seconds()
	}
	return times[0], slices.Min(times[1:]), nil
}

func generate(ctx context.Context, dev tensor.Device) (row, error) {
	model, cfg := models.NewGPT2(models.GPT2Small()), models.GenerateConfig{MaxTokens: *tokens, Precision: tensor.Float32}
	if dev.String() != "cpu" {
		cfg.Precision = tensor.BFloat16
	}
	if err := nn.To(model, dev); err != nil {
		return nil, err
	}
	var times []time.Time // at which each token of the last call came
	first, best, err := seconds(func() error {
		times = append(times[:0], time.Now())
		for _, err := range models.Generate(ctx, dev, model, [][]int{make([]int, 16)}, cfg) {
			if times = append(times, time.Now()); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	var gaps []float64
	for i, t := range times[1:] {
		gaps = append(gaps, t.Sub(times[i]).Seconds()*1e3)
	}
	// A token reads every weight once, except the positions.
	weights := -model.Positions.Weight.Value().Len()
	for _, p := range nn.Params(model) {
		weights += p.Value().Len()
	}
	peak, err := readBandwidth(ctx, dev)
	rate := float64(*tokens) / best
	return row{
		"dtype": cfg.Precision.String(), "tokens_per_s": rate, "first_call_s": first,
		"first_tokens_ms": gaps[:min(len(gaps), 4)], "median_token_ms": slices.Sorted(slices.Values(gaps))[len(gaps)/2],
		"weights_gb_per_s": rate * float64(weights*cfg.Precision.Size()) / 1e9, "read_gb_per_s": peak / 1e9,
	}, err
}

// readBandwidth returns the bytes a second that a sum reads, of a tensor that no cache can hold.
func readBandwidth(ctx context.Context, dev tensor.Device) (rate float64, err error) {
	const n = 1 << 28
	err = ops.Run(ctx, dev, func(c *ops.Context) error {
		x := ops.Full(c, tensor.Float32, 1, n)
		_, best, err := seconds(func() error {
			ops.Sum(c, x)
			return dev.Synchronize()
		})
		rate = 4 * n / best
		return err
	})
	return rate, err
}

func embed(ctx context.Context, dev tensor.Device) (row, error) {
	model, err := pretrained.LoadEmbedder(ctx, "sentence-transformers/all-MiniLM-L6-v2")
	if err != nil {
		return nil, err
	}
	if err := nn.To(model, dev); err != nil {
		return nil, err
	}
	vectors, err := model.Embed(ctx, dev, "A first sentence, to start with.")
	if err != nil {
		return nil, err
	}
	return row{"vector": vectors[0][:4]}, nil
}

func start(ctx context.Context, _ tensor.Device) (row, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	times := make([]float64, 1+*rounds)
	for i := range times {
		cmd := exec.CommandContext(ctx, self, "-device", *device, "-only", "embed")
		cmd.Stderr = os.Stderr
		stdout, err := cmd.StdoutPipe()
		if err != nil {
			return nil, err
		}
		began := time.Now()
		if err := cmd.Start(); err != nil {
			return nil, err
		}
		_, err = bufio.NewReader(stdout).ReadString('\n')
		times[i] = time.Since(began).Seconds()
		if err := errors.Join(cmd.Wait(), err); err != nil {
			return nil, err
		}
	}
	return row{"seconds": slices.Min(times[1:])}, nil
}
