package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/spoolml/spool/examples/internal/traintest"
	"github.com/spoolml/spool/train"
)

var example = traintest.Example(run)

func accuracy(t *testing.T, out string) (value float64) {
	t.Helper()
	lines := strings.Split(strings.TrimSpace(out), "\n")
	if _, err := fmt.Sscanf(lines[len(lines)-1], "test accuracy: %f", &value); err != nil || !strings.HasPrefix(out, "device: ") {
		t.Fatalf("%v in:\n%s", err, out)
	}
	return value
}

func read(t *testing.T, dir, name string) []byte {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(dir, name))
	if err != nil {
		t.Fatal(err)
	}
	return content
}

func TestLearnsInEachPrecision(t *testing.T) {
	// Over four seeds PyTorch gets 0.59 to 0.79 from these 40 steps, after which the
	// running statistics still lag.
	least := 0.59
	for _, dtype := range []string{"float32", "bfloat16", "float16"} {
		out := example.Run(t, "-dtype", dtype, "-limit", "640", "-batch", "16", "-epochs", "1")
		if accuracy(t, out) < least || !strings.Contains(out, dtype) || strings.ContainsAny(out, "\r\x1b") {
			t.Errorf("want at least %.4f, got:\n%s", least, out)
		}
		if dtype == "float32" {
			least = accuracy(t, out) - 0.04
		}
	}
}

func TestResults(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new folder")
	args := []string{"-limit", "64", "-batch", "16", "-epochs", "2", "-out", dir}
	first := accuracy(t, example.Run(t, args...))
	traintest.Picture(t, filepath.Join(dir, "metrics.png"))
	traintest.Picture(t, filepath.Join(dir, "mistakes.png"))
	csv := string(read(t, dir, "metrics.csv"))
	if strings.Count(csv, "\n") != 3 || !strings.HasPrefix(csv, "epoch,train_loss,") || !strings.Contains(csv, "\n2,") {
		t.Errorf("metrics.csv is:\n%s", csv)
	}

	saved := read(t, dir, train.CheckpointName)
	if again := accuracy(t, example.Run(t, append(args, "-resume")...)); again != first {
		t.Errorf("the finished run had %v, and resumed has %v", first, again)
	}
	example.Refuse(t, "trained with -batch 16, not 8; -lr 0.002, not 0.1; -seed 1, not 2", append(args, "-resume", "-lr", "0.1", "-batch", "8", "-seed", "2")...)
	example.Refuse(t, "-limit 64, not 65", append(args, "-resume", "-limit", "65")...)
	example.Refuse(t, "diverged", append(args, "-lr", "1e30")...)
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := example.Try(cancelled, args...); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled run gave %v", err)
	}
	if !bytes.Equal(read(t, dir, train.CheckpointName), saved) {
		t.Error("a run that achieved nothing changed the checkpoint")
	}
}

func TestStoredNames(t *testing.T) {
	file := example.CheckStored(t, map[string]string{
		"data-sha256": "64b98585cca66a5e31b1d8309fbbb1c25c05962303535a6a3e57e787f5818d8f", // of the pixels, then the labels as little-endian int64
	})
	var weights []string
	for key, x := range file.Tensors {
		if strings.HasSuffix(key, ".weight") && !strings.HasPrefix(key, "spool/") {
			weights = append(weights, fmt.Sprint(key, x.Shape()))
		}
	}
	slices.Sort(weights)
	want := []string{
		"0.weight[32 1 3 3]", "1.weight[32]", "10.weight[128]", "12.weight[10 128]",
		"4.weight[64 32 3 3]", "5.weight[64]", "9.weight[128 3136]",
	}
	if !slices.Equal(weights, want) {
		t.Errorf("the layers' weights are %q, want %q", weights, want)
	}
}

func TestBadFlags(t *testing.T) {
	for want, args := range map[string][]string{
		"-epochs 0":          {"-epochs", "0"},
		"-batch 1":           {"-batch", "1"},
		"-lr NaN":            {"-lr", "NaN"},
		`device "tpu"`:       {"-device", "tpu"},
		`argument "cpu"`:     {"cpu"},
		"-resume needs -out": {"-resume"},
		"cannot resume":      {"-resume", "-out", t.TempDir()},
		"found no train-ima": {"-data", t.TempDir()},
	} {
		example.Refuse(t, want, args...)
	}
}
