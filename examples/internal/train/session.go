// Package train is the plumbing that the examples share: flags, the device,
// progress, evaluation, checkpoints, and the files of -out.
package train

import (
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
	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/data"
	"github.com/spoolml/spool/dist"
	"github.com/spoolml/spool/ops/cudnn"
	"github.com/spoolml/spool/tensor"
)

// Main runs an example, and turns its error into a line and an exit status. The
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

// Settings are the flags that every example has.
type Settings struct {
	Epochs, Batch int
	Rate          float64
	Out           string // a folder, or "" to write nothing
	// GPUType is the precision on a GPU, if -dtype is not given. A CPU's is float32.
	GPUType tensor.DType
}

// A Session is one run of an example.
type Session struct {
	Settings
	// Flags is where an example adds its own, before Open.
	Flags  *flag.FlagSet
	Seed   uint64
	Device tensor.Device // set by Open
	Group  *dist.Group   // likewise: all processes of an mpirun, or just this one
	Log    io.Writer

	device              string
	dtype               tensor.DType
	limit               int
	classifier, resume  bool
	syncNorm            bool
	tune, deterministic bool
	scaler              *autograd.LossScaler
}

// NewSession declares the shared flags, with an example's defaults.
func NewSession(name string, stdout io.Writer, defaults Settings) *Session {
	f := flag.NewFlagSet(name, flag.ExitOnError)
	s := &Session{Settings: defaults, Flags: f, Log: stdout, scaler: autograd.NewLossScaler()}
	f.StringVar(&s.device, "device", "auto", "auto, cpu, cuda or cuda:N")
	f.IntVar(&s.Epochs, "epochs", s.Epochs, "passes over the training set")
	f.IntVar(&s.Batch, "batch", s.Batch, "batch size, over all processes")
	f.Float64Var(&s.Rate, "lr", s.Rate, "learning rate")
	f.Uint64Var(&s.Seed, "seed", 1, "seed of the weights, the order and the augmentation")
	f.IntVar(&s.limit, "limit", 0, "use only `n` samples of each set, for a quick try")
	f.StringVar(&s.Out, "out", s.Out, "`folder` to write the results to")
	f.BoolVar(&s.tune, "tune", false, "time a GPU's candidate engines, and use the fastest")
	f.BoolVar(&s.deterministic, "deterministic", false, "keep to GPU engines that give the same bits on every run")
	return s
}

// NewClassifierSession is NewSession with the flags of a [Run] too.
func NewClassifierSession(name string, stdout io.Writer, defaults Settings) *Session {
	s := NewSession(name, stdout, defaults)
	s.classifier = true
	s.Flags.BoolVar(&s.syncNorm, "sync-bn", false, "under mpirun, normalise by the whole batch and not by each process's share")
	s.Flags.BoolVar(&s.resume, "resume", false, "go on from the checkpoint in the -out folder")
	usage := fmt.Sprintf("`precision`: float32, bfloat16 or float16 (default: float32 on a CPU, %v on a GPU)", s.GPUType)
	s.Flags.Func("dtype", usage, func(name string) error {
		if name != "float32" && name != "bfloat16" && name != "float16" {
			return errors.New("want float32, bfloat16 or float16")
		}
		return s.dtype.UnmarshalText([]byte(name))
	})
	return s
}

// Open parses the flags, and opens and names the device.
func (s *Session) Open(args []string) (err error) {
	if err := s.Flags.Parse(args); err != nil {
		return err
	}
	if err := s.validate(); err != nil {
		return err
	}
	if s.Out != "" && !s.resume {
		if err := os.MkdirAll(s.Out, 0o777); err != nil {
			return err
		}
	}
	var opts []cudnn.Option
	if s.tune {
		opts = append(opts, cudnn.WithTuning(300*time.Millisecond))
	}
	if s.deterministic {
		opts = append(opts, cudnn.WithDeterminism())
	}
	if s.Device, err = spool.Open(dist.LocalDevice(s.device), opts...); err != nil {
		return err
	}
	if err := s.join(); err != nil {
		return errors.Join(err, s.Device.Close())
	}
	if card, ok := s.Device.(*cudnn.Device); ok && s.dtype == 0 {
		if s.dtype = s.GPUType; s.dtype == tensor.BFloat16 && card.Capability() < 80 {
			s.dtype = tensor.Float16
		}
	}
	if s.dtype == 0 {
		s.dtype = tensor.Float32
	}
	s.Printf("device: %v (%s), %v\n", s.Device, s.Device.Description(), s.dtype)
	return nil
}

func (s *Session) validate() error {
	switch {
	case s.Flags.NArg() > 0:
		return fmt.Errorf("unexpected argument %q: see -help", s.Flags.Arg(0))
	case s.Epochs < 1:
		return fmt.Errorf("-epochs %d is not positive", s.Epochs)
	case s.Batch < 2:
		return fmt.Errorf("-batch %d is too small: BatchNorm needs at least 2 samples", s.Batch)
	case !(s.Rate > 0) || math.IsInf(s.Rate, 0):
		return fmt.Errorf("-lr %g is not a positive number", s.Rate)
	case s.limit < 0:
		return fmt.Errorf("-limit %d is negative", s.limit)
	case s.resume && s.Out == "":
		return errors.New("-resume needs -out, the folder of the run to go on with")
	}
	return nil
}

// Close leaves the group, and closes the device.
func (s *Session) Close() error { return errors.Join(s.Group.Close(), s.Device.Close()) }

// Printf writes to the log. A closed pipe is no reason to stop training.
func (s *Session) Printf(format string, args ...any) { _, _ = fmt.Fprintf(s.Log, format, args...) }

// Precision returns the tape options that -dtype asks for.
func (s *Session) Precision() []autograd.Option {
	return []autograd.Option{autograd.WithPrecision(s.dtype), autograd.WithLossScaler(s.scaler)}
}

// Loader returns a loader of set that follows the flags, and uploads this process's
// share of each batch to the device.
func (s *Session) Loader(set data.Dataset, opts ...data.Option) *data.Loader {
	if 0 < s.limit && s.limit < set.Len() {
		set, _, _ = data.Split(set, s.limit, 0) // the count is in range
	}
	shared := []data.Option{data.WithSeed(s.Seed), data.WithDevice(s.Device), data.WithShard(s.Group.Rank(), s.Group.Size())}
	return data.NewLoader(set, s.Batch, append(shared, opts...)...)
}
