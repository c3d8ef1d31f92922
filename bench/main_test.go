package main

import (
	"encoding/json"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/tensor"
)

func TestRows(t *testing.T) {
	var out, log strings.Builder
	args := []string{"-device", testdev.Name(), "-only", "mnist", "-modes", "eager,graph", "-batch", "8", "-formats", "float32:nhwc", "-profile"}
	if err := run(args, &out, &log); err != nil {
		t.Fatal(err)
	}
	lines := strings.Split(strings.TrimSpace(out.String()), "\n")
	if len(lines) != 3 || !strings.Contains(lines[0], `"copy_gb_per_s":`) || !strings.Contains(log.String(), "BatchNorm") {
		t.Fatalf("got:\n%s%s", &out, &log)
	}
	for i, mode := range []string{"eager", "graph"} {
		var r row
		prefix := `{"workload":"mnist","batch":8,"dtype":"float32","layout":"nhwc","mode":"` + mode + `","ms":`
		if err := json.Unmarshal([]byte(lines[1+i]), &r); err != nil || !strings.HasPrefix(lines[1+i], prefix) || r.Ms <= 0 {
			t.Errorf("got %s (%v)", lines[1+i], err)
		}
	}
}

func TestEveryEngineIsTriedOnAGPU(t *testing.T) {
	trials, err := (&config{device: "cuda", modes: "eager", only: "bn,mnist", formats: "bfloat16:nhwc"}).trials()
	if err != nil || len(trials) != 6*4+1 {
		t.Fatalf("got %d trials (%v), want six shapes on four engines, and mnist", len(trials), err)
	}
}

func TestSettleOutlastsLateGains(t *testing.T) {
	times := []float64{9, 9, 9, 9, 7, 7.1, 6, 6, 5.99, 6.2, 6, 1}
	err := settle(func() (ms float64, _ error) {
		ms, times = times[0], times[1:]
		return ms, nil
	})
	if err != nil || len(times) != 1 {
		t.Errorf("it left %v (%v), want it to stop four measurements after the first 6", times, err)
	}
}

func TestNetworksHaveTheirTwinsParameters(t *testing.T) {
	for want, network := range map[int]func() nn.Module{421866: mnistNet, 15389480: resnext, 8010920: denoiser, 6049284: wgan, 19086080: deep(true)} {
		count := 0
		for _, p := range nn.Params(network()) {
			count += p.Value().Len()
		}
		if count != want {
			t.Errorf("a network has %d parameters, and PyTorch's has %d", count, want)
		}
	}
}

func TestChecksCatchWrongResults(t *testing.T) {
	for name, shape := range map[string][]int{"mnist": {8, 1, 28, 28}, "bn": {4, 16, 56, 56}, "infer": {1, 3, 32, 32}, "matmul": {64, 64}, "gelu": {16, 64}} {
		j, err := newJob(testdev.Shared(t), trial{name: name, shape: shape, format: format{tensor.Float32, "nchw"}})
		if err != nil {
			t.Fatal(err)
		}
		check := func() error {
			j.losses, j.first = nil, nil
			for range 3 {
				if err := j.eager(); err != nil {
					t.Fatal(err)
				}
				if err := j.observe(); err != nil {
					t.Fatal(err)
				}
			}
			return j.check()
		}
		if err := check(); err != nil {
			t.Errorf("%s: %v", name, err)
		}
		step := j.step
		j.step = func(t *autograd.Tape) ([]*tensor.Tensor, error) {
			results, err := step(t)
			last := results[len(results)-1]
			return append(slices.Clone(results[:len(results)-1]), t.Ones(last.DType(), last.Shape()...)), err
		}
		if check() == nil {
			t.Errorf("%s passes with a result of all ones", name)
		}
		j.release()
	}
}

func TestBadFlags(t *testing.T) {
	for _, args := range [][]string{{"-only", "vgg"}, {"-modes", "compile"}, {"-formats", "int64:nhwc"}, {"-formats", "float32"}, {"-device", "auto"}, {"-batch", "-1"}} {
		if err := run(args, io.Discard, io.Discard); err == nil || !strings.Contains(err.Error(), args[1]) {
			t.Errorf("%v gave %v", args, err)
		}
	}
}
