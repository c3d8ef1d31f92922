package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"runtime"
	"strings"

	"github.com/spoolml/spool"
	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/cpu/isa"
	"github.com/spoolml/spool/internal/cuda/blaslt"
	"github.com/spoolml/spool/internal/cuda/dl"
	"github.com/spoolml/spool/internal/cuda/dnn"
	"github.com/spoolml/spool/internal/cuda/driver"
	"github.com/spoolml/spool/internal/cuda/nvrtc"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/ops/cudnn"
	"github.com/spoolml/spool/tensor"
)

var libraries = []*dl.Library{driver.Library, dnn.Library, blaslt.Library, nvrtc.Library}

// doctor fails if a device that is present does not work. A missing one is only news.
func doctor(w io.Writer) error {
	fmt.Fprintf(w, "%s on %s/%s, %d cores, kernels for %v\n\n", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), isa.Available())
	names := []string{"cpu"}
	if driver.Load() == nil {
		cards, _ := driver.Count() // a driver that cannot count has none to check
		for i := range cards {
			names = append(names, fmt.Sprintf("cuda:%d", i))
		}
	}
	// Devices come first: opening one picks the libraries that suit its driver.
	var failed []string
	for _, name := range names {
		if description, err := examine(name); err != nil {
			fmt.Fprintf(w, "%s: FAILED: %v\n", name, indent(err))
			failed = append(failed, name)
		} else {
			fmt.Fprintf(w, "%s: %s: self-check passed\n", name, description)
		}
	}
	if len(names) == 1 {
		_, err := spool.Open("cuda")
		fmt.Fprintf(w, "cuda: not available: %v\n", indent(err))
	}
	if dl.Supported {
		fmt.Fprintln(w)
		for _, lib := range libraries {
			if err := lib.Load(); err != nil {
				fmt.Fprintf(w, "%s: missing: %v\n", lib.Name, indent(err))
			} else {
				fmt.Fprintf(w, "%s: %s\n", lib.Name, lib.Path())
			}
		}
	}
	if len(failed) > 0 {
		return fmt.Errorf("spool: the self-check failed on %s", strings.Join(failed, " and "))
	}
	return nil
}

func indent(err error) string { return strings.ReplaceAll(fmt.Sprint(err), "\n", "\n    ") }

// examine compares a small training pass on the device, in float32, with the
// same pass through the plain Go kernels in float64.
func examine(name string) (description string, err error) {
	dev, err := spool.Open(name)
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, dev.Close()) }()
	got, err := gradients(dev, tensor.Float32)
	if err != nil {
		return "", err
	}
	restore := isa.Use(isa.Go)
	want, err := gradients(tensor.Host(), tensor.Float64)
	if restore(); err != nil {
		return "", err
	}
	var miss, norm float64
	for i := range want {
		miss, norm = math.Hypot(miss, got[i]-want[i]), math.Hypot(norm, want[i])
	}
	if !(miss <= 1e-4*norm) {
		return "", fmt.Errorf("the gradients are off by %.2g of their norm", miss/norm)
	}
	if card, ok := dev.(*cudnn.Device); ok {
		return dev.Description() + ", " + age(card.Capability()), nil
	}
	return dev.Description(), nil
}

// age says what a card's compute capability means for its user.
func age(capability int) string {
	text := fmt.Sprintf("compute capability %d.%d", capability/10, capability%10)
	switch {
	case capability < 75:
		text += " (no bfloat16; keep cuDNN at 9.10, since 9.11 dropped the cards below 7.5)"
	case capability < 80:
		text += " (no bfloat16: use float16)"
	}
	return text
}

func gradients(dev tensor.Device, dtype tensor.DType) (all []float64, err error) {
	model := nn.NewSequential(
		nn.NewConv2d(8, 16, 3, nn.WithoutBias()), nn.NewBatchNorm(16), nn.NewReLU(), nn.NewMaxPool2d(2),
		nn.NewFlatten(), nn.NewLinear(16*3*3, 4),
	)
	nn.Init(model, 1)
	if err := errors.Join(nn.Cast(model, dtype), nn.To(model, dev)); err != nil {
		return nil, err
	}
	err = autograd.Train(context.Background(), dev, func(t *autograd.Tape) error {
		x := t.Cast(t.Uniform(ops.NewGenerator(1), tensor.Float32, 0, 1, 4, 8, 8, 8), dtype)
		for _, g := range t.Backward(t.CrossEntropy(model.Forward(t, x), t.Arange(tensor.Int64, 0, 4, 1))).All() {
			all = append(all, tensor.ToSlice[float64](g)...)
		}
		return nil
	})
	return all, err
}
