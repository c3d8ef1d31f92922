package train

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spoolml/spool"
	"github.com/spoolml/spool/data"
	"github.com/spoolml/spool/dist"
	"github.com/spoolml/spool/metrics"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/ops/cudnn"
	"github.com/spoolml/spool/tensor"
)

// Main runs a program, and turns its error into a line and an exit status. The
// first Ctrl-C or SIGTERM cancels the context; a second ends the process.
func Main(run func(ctx context.Context, args []string, stdout io.Writer) error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	switch err := run(ctx, os.Args[1:], os.Stdout); {
	case err == nil:
	case ctx.Err() != nil && errors.Is(err, ctx.Err()):
		fmt.Fprintln(os.Stderr, "interrupted")
		os.Exit(130)
	default:
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

// Defaults are a program's values for the flags of a [Command].
type Defaults struct {
	Epochs, Batch int
	Rate          float64
	Out           string // a folder, or "" to write nothing
	// GPUType is the precision on a GPU, if -dtype is not given. A CPU's is float32.
	// Bfloat16 becomes float16 on a card that lacks it.
	GPUType tensor.DType
	// Simple leaves out -dtype, -resume, -sync-bn, checkpoints and mpirun.
	Simple bool
}

// A Command is the flags that training programs share, and what they ask for: -device,
// -epochs, -batch, -lr, -seed, -limit, -out, -tune, -deterministic, -dtype, -resume and
// -sync-bn. Fit does not need one.
type Command struct {
	Defaults // with the flags' values, after Open
	// Flags is where a program adds its own, before Open.
	Flags  *flag.FlagSet
	Seed   uint64
	Resume bool
	DType  tensor.DType  // set by Open
	Device tensor.Device // likewise
	Group  *dist.Group   // likewise: all processes of an mpirun, or just this one
	Log    io.Writer     // which discards in all processes but the first

	device              string
	limit               int
	syncNorm            bool
	tune, deterministic bool
}

// NewCommand declares the flags. Progress goes to stdout, and nil silences it. Call
// [Command.Open] before the methods that load, train or evaluate.
func NewCommand(name string, stdout io.Writer, defaults Defaults) *Command {
	f := flag.NewFlagSet(name, flag.ExitOnError)
	c := &Command{Defaults: defaults, Flags: f, Log: cmp.Or(stdout, io.Discard)}
	f.StringVar(&c.device, "device", "auto", "auto, cpu, cuda or cuda:N")
	f.IntVar(&c.Epochs, "epochs", c.Epochs, "passes over the training set")
	f.IntVar(&c.Batch, "batch", c.Batch, "batch size, over all processes")
	f.Float64Var(&c.Rate, "lr", c.Rate, "learning rate")
	f.Uint64Var(&c.Seed, "seed", 1, "seed of the weights, the order and the augmentation")
	f.IntVar(&c.limit, "limit", 0, "use only `n` samples of each set, for a quick try")
	f.StringVar(&c.Out, "out", c.Out, "`folder` to write the results to")
	f.BoolVar(&c.tune, "tune", false, "time a GPU's candidate engines, and use the fastest")
	f.BoolVar(&c.deterministic, "deterministic", false, "keep to GPU engines that give the same bits on every run")
	if c.Simple {
		return c
	}
	c.Flags.BoolVar(&c.syncNorm, "sync-bn", false, "under mpirun, normalise by the whole batch and not by each process's share")
	c.Flags.BoolVar(&c.Resume, "resume", false, "go on from the checkpoint in the -out folder")
	usage := fmt.Sprintf("`precision`: float32, bfloat16 or float16 (default: float32 on a CPU, %v on a GPU)", cmp.Or(c.GPUType, tensor.Float32))
	c.Flags.Func("dtype", usage, func(name string) error {
		if name != "float32" && name != "bfloat16" && name != "float16" {
			return errors.New("want float32, bfloat16 or float16")
		}
		return c.DType.UnmarshalText([]byte(name))
	})
	return c
}

// Open parses the flags, and opens and names the device.
func (c *Command) Open(args []string) (err error) {
	if err := c.Flags.Parse(args); err != nil {
		return err
	}
	if err := c.validate(); err != nil {
		return err
	}
	if c.Out != "" && !c.Resume {
		if err := os.MkdirAll(c.Out, 0o777); err != nil {
			return err
		}
	}
	var opts []cudnn.Option
	if c.tune {
		opts = append(opts, cudnn.WithTuning(300*time.Millisecond))
	}
	if c.deterministic {
		opts = append(opts, cudnn.WithDeterminism())
	}
	if c.Device, err = spool.Open(dist.LocalDevice(c.device), opts...); err != nil {
		return err
	}
	if err := c.join(); err != nil {
		return errors.Join(err, c.Device.Close())
	}
	if card, ok := c.Device.(*cudnn.Device); ok && c.DType == 0 {
		if c.DType = c.GPUType; c.DType == tensor.BFloat16 && card.Capability() < 80 {
			c.DType = tensor.Float16
		}
	}
	if c.DType == 0 {
		c.DType = tensor.Float32
	}
	c.Printf("device: %v (%s), %v\n", c.Device, c.Device.Description(), c.DType)
	return nil
}

func (c *Command) validate() error {
	switch {
	case c.Flags.NArg() > 0:
		return fmt.Errorf("unexpected argument %q: see -help", c.Flags.Arg(0))
	case c.Epochs < 1:
		return fmt.Errorf("-epochs %d is not positive", c.Epochs)
	case c.Batch < 2:
		return fmt.Errorf("-batch %d is too small: BatchNorm needs at least 2 samples", c.Batch)
	case !(c.Rate > 0) || math.IsInf(c.Rate, 0):
		return fmt.Errorf("-lr %g is not a positive number", c.Rate)
	case c.limit < 0:
		return fmt.Errorf("-limit %d is negative", c.limit)
	case c.Resume && c.Out == "":
		return errors.New("-resume needs -out, the folder of the run to go on with")
	}
	return nil
}

// Close leaves the group, and closes the device. Unless Open has got that far, it does nothing.
func (c *Command) Close() error {
	if c.Group == nil {
		return nil
	}
	return errors.Join(c.Group.Close(), c.Device.Close())
}

// Printf writes to the log. A closed pipe is no reason to stop training.
func (c *Command) Printf(format string, args ...any) { _, _ = fmt.Fprintf(c.Log, format, args...) }

// Loader returns a loader of set that follows the flags, and uploads this process's
// share of each batch to the device.
func (c *Command) Loader(set data.Dataset, opts ...data.Option) *data.Loader {
	if 0 < c.limit && c.limit < set.Len() {
		set, _, _ = data.Split(set, c.limit, 0) // the count is in range
	}
	shared := []data.Option{data.WithSeed(c.Seed), data.WithDevice(c.Device), data.WithShard(c.Group.Rank(), c.Group.Size())}
	return data.NewLoader(set, c.Batch, append(shared, opts...)...)
}

func (c *Command) join() (err error) {
	if c.Group, err = dist.Join(context.Background(), c.Device); err != nil {
		return err
	}
	if c.Group.Size() > 1 && c.Simple {
		return fmt.Errorf("%s runs in one process, not %d", c.Flags.Name(), c.Group.Size())
	}
	if c.Group.Rank() > 0 {
		c.Log = io.Discard
	} else if c.Group.Size() > 1 {
		c.Printf("group: %v\n", c.Group)
	}
	return nil
}

// options returns what the flags ask for, followed by the program's own.
func (c *Command) options(own []Option) []Option {
	return append([]Option{WithGroup(c.Group), WithLog(c.Log), WithPrecision(c.DType), func(to *settings) {
		if c.Simple {
			return
		}
		to.dir, to.resume, to.flags = c.Out, c.Resume, c.Flags
		to.recipe = Recipe{"batch": c.Batch, "lr": c.Rate, "seed": c.Seed, "limit": c.limit}
		// A run can be lengthened, or moved to other hardware.
		to.adjustable = Recipe{"epochs": c.Epochs, "dtype": c.DType, "sync-bn": c.syncNorm}
	}}, own...)
}

// Fit is the function [Fit], as the flags say. With -out it saves there, and -resume
// refuses a checkpoint with another -batch, -lr, -seed or -limit.
func (c *Command) Fit(ctx context.Context, model any, loader *data.Loader, step StepFunc, opts ...Option) (*History, error) {
	if c.syncNorm {
		nn.SyncBatchNorm(model, c.Group)
	}
	history, err := Fit(ctx, c.Device, model, loader, c.Epochs, step, c.options(opts)...)
	if errors.Is(err, ErrDiverged) {
		err = fmt.Errorf("%w; try a lower -lr", err)
	}
	return history, err
}

// Evaluate is the function [Evaluate], as the flags say.
func (c *Command) Evaluate(ctx context.Context, loader *data.Loader, step StepFunc, opts ...Option) (metrics.Results, error) {
	return Evaluate(ctx, c.Device, loader, step, c.options(opts)...)
}
