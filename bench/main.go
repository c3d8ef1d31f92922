// Bench times Spool on the workloads that its speed goals are stated on, and
// prints one JSON object a line. torch_bench.py does the same work in PyTorch,
// and compare.py runs the two in turn and prints the ratios.
//
//	go run ./bench -device cpu -only mnist
//	go run ./bench -device cuda -modes eager,graph
//
// The workloads are:
//
//	mnist, resnet18, resnet50
//	        one training step (forward, loss, backward, SGD with momentum) on a
//	        batch that is already on the device
//	networks
//	        the same with AdamW, for each of mobilenet (V2), efficientnet (B0),
//	        densenet (121), unet, convnext (tiny), vit (small), gpt, lstm and mlp
//	others  the same for llama, resnext and denoiser, which nothing was tuned for
//	wgan    a critic's step in WGAN-GP, whose loss holds a gradient
//	deep, recomputed
//	        a step of a transformer of 24 blocks, without and with nn.Recompute
//	formulas
//	        forward and backward of layers written from plain operations: rmsnorm,
//	        swiglu, rotary, gelu (with a bias and dropout), excite (the scaling of
//	        squeeze-and-excite), focal (a loss), gates (an LSTM cell's) and scores
//	        (attention's, scaled, biased and put through a softmax)
//	sweep   forward and backward of single operations, whose names start with "op."
//	bn      BatchNorm + ReLU, forward and backward, on each GPU engine in turn;
//	        floor_ms is five passes over the activation at copy bandwidth
//	infer   resnet18 on one image of 32 and of 224 pixels, BatchNorm folded
//	matmul  the product of two 2048×2048 matrices
//	start   a new process, from its start to the end of its first mnist step
//
// The data is random, and the results are checked. A training step must lower the loss,
// and its first loss must be that of an eager float32 step, as must the norm of its
// gradients in bfloat16. A formula's results must be those of eager float32.
package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"os"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"time"

	"github.com/spoolml/spool/tensor"
)

type config struct {
	device, modes, only, formats, engines     string
	batch                                     int
	tune, tf32, profile, firstStep, unchecked bool
	budget                                    time.Duration
	cpuProfile                                string
}

func (c *config) flags() *flag.FlagSet {
	f := flag.NewFlagSet("bench", flag.ExitOnError)
	f.StringVar(&c.device, "device", "cpu", "cpu, cuda or cuda:N")
	f.StringVar(&c.modes, "modes", "eager", "any of eager and graph (through autograd.Compile)")
	f.StringVar(&c.only, "only", "bn,mnist,resnet18,resnet50", "any of "+strings.Join(slices.Sorted(maps.Keys(workloads)), ", ")+"; or networks, others, formulas or sweep, for those sets")
	f.StringVar(&c.formats, "formats", "", "dtype:layout `pairs` for the input, such as float16:nhwc,float32:nchw (default: those of torch_bench.py)")
	f.IntVar(&c.batch, "batch", 0, "batch size, in place of each workload's own")
	f.BoolVar(&c.tune, "tune", false, "time a GPU's candidate engines, and use the fastest")
	f.DurationVar(&c.budget, "tune-budget", 300*time.Millisecond, "time for tuning each shape")
	f.BoolVar(&c.tf32, "tf32", false, "allow TF32 on a GPU, as PyTorch's convolutions do")
	f.StringVar(&c.engines, "engine", "", "BatchNorm `engines` on a GPU: any of auto, cudnn-graph, cudnn-classic and spool (default: all for bn, else auto)")
	f.BoolVar(&c.profile, "profile", false, "print one step's time by operation and by layer, on standard error")
	f.BoolVar(&c.unchecked, "unchecked", false, "do not check the results, which for a large network takes longer than the timing")
	f.StringVar(&c.cpuProfile, "cpuprofile", "", "write a pprof profile to `file`")
	f.BoolVar(&c.firstStep, "first-step", false, "take one mnist step and exit: the process that the start workload times")
	return f
}

func main() {
	if err := run(os.Args[1:], os.Stdout, os.Stderr); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(args []string, stdout, stderr io.Writer) (err error) {
	b := &bench{out: json.NewEncoder(stdout), log: stderr, devices: map[string]tensor.Device{}}
	flags := b.flags()
	if err := flags.Parse(args); err != nil {
		return err
	}
	if flags.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q", flags.Arg(0))
	}
	trials, err := b.trials()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.close()) }()
	if b.firstStep {
		return b.takeFirstStep(trials[0].format)
	}
	if err := b.header(); err != nil {
		return err
	}
	if b.cpuProfile != "" {
		file, err := os.Create(b.cpuProfile)
		if err != nil {
			return err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	// One failure does not cost the other measurements.
	for _, t := range trials {
		if failure := b.measure(t); failure != nil {
			err = errors.Join(err, fmt.Errorf("%s %v %v %s, engine %s: %w", t.name, t.shape, t.format, t.mode, t.engine, failure))
		}
	}
	return err
}

// A format is the precision of a workload and the layout of its input.
type format struct {
	dtype  tensor.DType
	layout string
}

func (f format) String() string { return f.dtype.String() + ":" + f.layout }

func parseFormat(pair string) (f format, err error) {
	dtype, layout, _ := strings.Cut(pair, ":")
	if f.dtype.UnmarshalText([]byte(dtype)) != nil || !f.dtype.IsFloat() || f.dtype == tensor.Float64 || layout != "nchw" && layout != "nhwc" {
		return f, fmt.Errorf("format %q is not float32, bfloat16 or float16, a colon, and nchw or nhwc", pair)
	}
	f.layout = layout
	return f, nil
}

// A trial is one line of the output, still to be measured.
type trial struct {
	name, mode, engine string
	shape              []int // of the input
	format
}

func (c *config) gpu() bool { return strings.HasPrefix(c.device, "cuda") }

// trials checks the flags, and lists what they ask for.
func (c *config) trials() ([]trial, error) {
	if c.device != "cpu" && !c.gpu() {
		return nil, fmt.Errorf("device %q is not cpu, cuda or cuda:N", c.device)
	}
	if c.batch < 0 {
		return nil, fmt.Errorf("batch size %d is negative", c.batch)
	}
	formats, err := c.parseFormats()
	if err != nil {
		return nil, err
	}
	var trials []trial
	for mode := range strings.SplitSeq(c.modes, ",") {
		if mode != "eager" && mode != "graph" {
			return nil, fmt.Errorf("mode %q is not eager or graph", mode)
		}
		for _, name := range c.names() {
			w, ok := workloads[name]
			if !ok {
				return nil, fmt.Errorf("unknown workload %q: see -help", name)
			}
			for i, f := range formats {
				if w.anyLayout && slices.ContainsFunc(formats[:i], func(g format) bool { return g.dtype == f.dtype }) {
					continue
				}
				for _, shape := range c.shapes(w) {
					for _, engine := range c.enginesFor(name) {
						trials = append(trials, trial{name, mode, engine, shape, f})
					}
				}
			}
		}
	}
	return trials, nil
}

func (c *config) names() (names []string) {
	for name := range strings.SplitSeq(c.only, ",") {
		names = append(names, strings.Split(cmp.Or(sets[name], name), ",")...)
	}
	return names
}

func (c *config) parseFormats() (formats []format, err error) {
	pairs := c.formats
	switch {
	case pairs != "":
	case c.gpu():
		pairs = "bfloat16:nhwc,float16:nhwc,float32:nchw"
	default:
		pairs = "float32:nchw,float32:nhwc"
	}
	for pair := range strings.SplitSeq(pairs, ",") {
		f, err := parseFormat(pair)
		if err != nil {
			return nil, err
		}
		formats = append(formats, f)
	}
	return formats, nil
}

func (c *config) shapes(w workload) (shapes [][]int) {
	own := w.cpu
	if c.gpu() && w.gpu != nil {
		own = w.gpu
	}
	for _, shape := range own {
		if c.batch > 0 {
			shape = append([]int{c.batch}, shape[1:]...)
		}
		shapes = append(shapes, shape)
	}
	return shapes
}

func (c *config) enginesFor(workload string) []string {
	switch {
	case c.gpu() && c.engines != "":
		return strings.Split(c.engines, ",")
	case c.gpu() && workload == "bn":
		return []string{auto, "cudnn-graph", "cudnn-classic", "spool"}
	default:
		return []string{auto}
	}
}

// header measures the copy bandwidth, and prints the line that describes the machine.
func (b *bench) header() error {
	dev, err := b.open(auto)
	if err != nil {
		return err
	}
	if b.bytesPerMs, err = copyBandwidth(dev, b.gpu()); err != nil {
		return err
	}
	return b.out.Encode(struct {
		Spool   string `json:"spool"`
		Threads int    `json:"threads"`
		Device  string `json:"device"`
		Copy    int    `json:"copy_gb_per_s"`
	}{runtime.Version(), runtime.GOMAXPROCS(0), dev.Description(), int(b.bytesPerMs/1e6 + 0.5)})
}
