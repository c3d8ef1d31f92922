package train

import (
	"context"
	"errors"
	"flag"
	"io"
	"maps"
	"math"
	"os"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/checkpoint"
	"github.com/spoolml/spool/data"
	"github.com/spoolml/spool/dist"
	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/metrics"
	"github.com/spoolml/spool/tensor"
)

// An Option changes what Fit does.
type Option func(*settings)

type settings struct {
	parts      map[string]checkpoint.Stateful
	validation *data.Loader
	heldOut    string // its name
	group      *dist.Group

	precision  tensor.DType
	tape       []autograd.Option
	accumulate int
	clip       float64

	dir       string
	resume    bool
	saveEvery int
	recipe    Recipe
	keepBest  bool
	monitor   string
	patience  int

	log                   io.Writer
	summary               func(Progress) string
	afterStep, afterEpoch []Callback

	// From a Command:
	flags      *flag.FlagSet
	adjustable Recipe // stored like the recipe, but free to change
}

func defaults() settings {
	return settings{parts: map[string]checkpoint.Stateful{}, recipe: Recipe{}, accumulate: 1, log: os.Stdout, summary: Progress.String}
}

func (s *settings) check() {
	if s.dir == "" && (s.resume || s.saveEvery > 0) {
		kernel.Failf("resuming and saving need WithCheckpoints")
	}
}

func positive[T int | float64](what string, n T) {
	if n <= 0 || math.IsNaN(float64(n)) {
		kernel.Failf("%s, %v, is not positive", what, n)
	}
}

// WithState names something that changes as training goes on, so that checkpoints hold
// it: each optimizer, and any optim.Average, optim.Plateau or generator outside the model.
// Parameters are saved with the model, which must hold all that an optimizer trains.
func WithState(name string, part checkpoint.Stateful) Option {
	return func(s *settings) {
		v := reflect.ValueOf(part)
		exec.Require("the state", part != nil && (v.Kind() != reflect.Pointer || !v.IsNil()))
		if name == "" || strings.Contains(name, "/") {
			kernel.Failf("a state cannot be named %q: use a word with no slash", name)
		}
		if s.parts[name] != nil || slices.Contains(ownParts, name) {
			kernel.Failf("there is a state named %q already", name)
		}
		s.parts[name] = part
	}
}

// WithValidation runs the step on the loader's batches after each epoch, without
// learning. The name, such as "val", starts those of its columns in the history: "val_loss".
func WithValidation(name string, loader *data.Loader) Option {
	return func(s *settings) {
		exec.Require("the validation loader", loader != nil)
		switch {
		case name == "" || name == trainingName || strings.Contains(name, "_"):
			kernel.Failf(`the validation set cannot be named %q: use a word such as "val", with no underscore`, name)
		case s.validation != nil:
			kernel.Failf("there is a validation set already, %q: call Evaluate from AfterEpoch for another", s.heldOut)
		}
		s.heldOut, s.validation = name, loader
	}
}

// WithGroup gives the processes of the job, if you have called dist.Join yourself. A
// process can join only once, so do that to call Fit or Evaluate twice under mpirun.
func WithGroup(g *dist.Group) Option { return func(s *settings) { s.group = g } }

// WithPrecision is [autograd.WithPrecision] for every step. Fit supplies the loss scaler.
func WithPrecision(dtype tensor.DType) Option { return func(s *settings) { s.precision = dtype } }

// WithTape gives every step's tape more options, such as autograd.WithNaNCheck, or
// autograd.WithoutReplay for a step that reads values or decides things in Go.
func WithTape(opts ...autograd.Option) Option {
	return func(s *settings) { s.tape = append(s.tape, opts...) }
}

// WithAccumulation updates once for so many batches, and for those that are left at an
// epoch's end. A schedule counts the updates. The step is then fused, but not replayed.
func WithAccumulation(batches int) Option {
	return func(s *settings) {
		positive("the number of batches to accumulate", batches)
		s.accumulate = batches
	}
}

// WithClipNorm scales each update's gradients down so that their norm is at most limit.
func WithClipNorm(limit float64) Option {
	return func(s *settings) {
		positive("the limit on the gradients' norm", limit)
		s.clip = limit
	}
}

// WithCheckpoints writes [CheckpointName] and metrics.csv to a folder after each epoch,
// and when the run is interrupted. An empty name writes nothing.
func WithCheckpoints(dir string) Option { return func(s *settings) { s.dir = dir } }

// WithSaveEvery also writes the checkpoint after every so many updates within an epoch.
func WithSaveEvery(updates int) Option {
	return func(s *settings) {
		positive("the number of updates between checkpoints", updates)
		s.saveEvery = updates
	}
}

// WithResume goes on from the checkpoint, if there is one. The result has an unbroken
// run's bits: on a CPU with as many threads, and on a GPU with cudnn.WithDeterminism.
func WithResume() Option { return func(s *settings) { s.resume = true } }

// WithRecipe stores settings in the files' metadata, and refuses to resume with others.
func WithRecipe(recipe Recipe) Option { return func(s *settings) { maps.Copy(s.recipe, recipe) } }

// WithBest makes the model end with the weights of the epoch that was best in a column
// of the history, such as "val_accuracy", and saves them as [BestName] beside the
// checkpoint. An empty name stands for the loss: that of validation, if there is any.
// Lower is better, unless the column's [metrics.Metric] says HigherIsBetter.
func WithBest(column string) Option {
	return func(s *settings) { s.keepBest, s.monitor = true, column }
}

// WithEarlyStopping ends the run once so many epochs in a row have not beaten the best.
// It implies [WithBest], which may name another column than the loss.
func WithEarlyStopping(patience int) Option {
	return func(s *settings) {
		positive("the patience", patience)
		s.keepBest, s.patience = true, patience
	}
}

// WithLog sends progress to w, in place of standard output. Nil silences it.
func WithLog(w io.Writer) Option { return func(s *settings) { s.log = w } }

// WithSummary words each epoch's line, in place of [Progress.String].
func WithSummary(line func(Progress) string) Option {
	return func(s *settings) {
		exec.Require("the summary's function", line != nil)
		s.summary = line
	}
}

// Progress is where a run is.
type Progress struct {
	Epoch, Epochs  int // counting from 1
	Batch, Batches int // done in this epoch; Batches is 0 for a stream of unknown length
	History        *History
	Group          *dist.Group

	// The rest is of the last epoch to have ended.
	Training, Validation metrics.Results
	Took                 time.Duration // by its training, in this process
	Skipped              int           // updates, for gradients that were not finite

	taken          int // batches, in that time
	validationName string
}

// A Callback is called in every process of a job, between steps. An error ends the run.
type Callback func(ctx context.Context, p Progress) error

// ErrStop is what a Callback returns to end the run in good order: Fit saves, and
// returns no error. All processes must return it together.
var ErrStop = errors.New("stop training")

// AfterStep calls f after each update. The device may still be at work on it.
func AfterStep(f Callback) Option {
	return func(s *settings) {
		exec.Require("the callback", f != nil)
		s.afterStep = append(s.afterStep, f)
	}
}

// AfterEpoch calls f after each epoch's validation. The checkpoint comes after it, and
// so holds what f has changed, as by optim.Plateau's Observe.
func AfterEpoch(f Callback) Option {
	return func(s *settings) {
		exec.Require("the callback", f != nil)
		s.afterEpoch = append(s.afterEpoch, f)
	}
}

// notify calls all callbacks, unless one fails.
func (r *run) notify(ctx context.Context, callbacks []Callback) (stop error) {
	for _, f := range callbacks {
		if err := f(ctx, r.Progress); errors.Is(err, ErrStop) {
			stop = err
		} else if err != nil {
			return err
		}
	}
	return stop
}
