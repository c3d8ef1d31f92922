// Package train runs the loop around a training step.
//
//	history, err := train.Fit(ctx, dev, model, loader, 10, func(t *autograd.Tape, b *train.Batch) error {
//		scores := model.Forward(t, b.X)
//		b.Measure(scores, b.Y, metrics.Accuracy())
//		return b.Minimize(opt, t.CrossEntropy(scores, b.Y))
//	}, train.WithState("optimizer", opt), train.WithValidation("val", held), train.WithCheckpoints("run"))
//
// The step is your own code. [Fit] compiles it, and sees to validation, progress,
// checkpoints, resuming and the other processes of an mpirun.
package train

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/data"
	"github.com/spoolml/spool/dist"
	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/metrics"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/tensor"
)

// Fit moves the model to dev, and calls step for each batch of the loader until so
// many epochs are done, those of a resumed run included. It returns the history of
// the finished epochs, with an error too.
//
// When ctx is cancelled, it finishes the step, saves a checkpoint and returns ctx's
// error; with [WithCheckpoints], Ctrl-C and SIGTERM do the same. If training
// diverges, it saves nothing more and returns [ErrDiverged].
//
// Under mpirun every process calls it, with the same data. It makes the loader
// yield that process's share, and only the first process prints and saves.
func Fit(ctx context.Context, dev tensor.Device, model any, loader *data.Loader, epochs int, step StepFunc, opts ...Option) (_ *History, err error) {
	history := new(History)
	r, err := newRun(ctx, dev, loader, step, opts)
	if err != nil {
		return history, err
	}
	defer func() { err = join(err, r.close()) }()
	r.model, r.loader, r.History, r.Epochs = model, loader, history, epochs
	if r.dir != "" {
		var stop func()
		ctx, stop = signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
		defer stop()
		context.AfterFunc(ctx, stop) // a second signal ends the process at once
	}
	if err := r.start(ctx); err != nil {
		return history, err
	}
	for history.Len() < epochs && !r.patienceIsOver() && err == nil {
		err = r.epoch(ctx)
	}
	if err != nil && !errors.Is(err, ErrStop) {
		return history, err
	}
	return history, r.endWithBest()
}

// Evaluate calls step for each batch of the loader, as Fit does to validate, and
// returns what it has measured. The model is on dev already. Of the options it needs
// only those of precision and the group, and the names of several optimizers.
func Evaluate(ctx context.Context, dev tensor.Device, loader *data.Loader, step StepFunc, opts ...Option) (_ metrics.Results, err error) {
	r, err := newRun(ctx, dev, loader, step, opts)
	if err != nil {
		return nil, err
	}
	defer func() { err = join(err, r.close()) }()
	return r.evaluate(ctx, loader)
}

// A run is one call of Fit or Evaluate.
type run struct {
	settings
	Progress
	dev      tensor.Device
	model    any
	loader   *data.Loader
	step     StepFunc
	ownGroup bool

	replica  *dist.Replica
	learners []*learner
	scaler   *autograd.LossScaler
	compiled *autograd.Step
	tally    metrics.Tally
	health   health

	role      role  // of the batch that is being run
	hasTarget bool  // in the batches that are being run
	place     state // the loader's, after the last update
	stepped   bool  // there has been an update in this call
	midway    bool  // a later batch has been begun, so the state is fit for no checkpoint
	best      best
}

type state = map[string]*tensor.Tensor

func newRun(ctx context.Context, dev tensor.Device, loader *data.Loader, step StepFunc, opts []Option) (r *run, err error) {
	defer kernel.Catch(&err)
	exec.Require("the context", ctx != nil)
	exec.Require("the loader", loader != nil)
	exec.Require("the step", step != nil)
	r = &run{settings: defaults(), dev: dev, step: step, scaler: autograd.NewLossScaler()}
	for _, opt := range kernel.Options(opts) {
		opt(&r.settings)
	}
	r.check()
	r.validationName = r.heldOut
	r.learners = learnersOf(r.parts)
	r.tape = append([]autograd.Option{autograd.WithPrecision(r.precision), autograd.WithLossScaler(r.scaler)}, r.tape...)
	if r.Group = r.group; r.group == nil {
		if r.Group, err = dist.Join(ctx, dev); err != nil {
			return nil, err
		}
		r.ownGroup = true
	}
	return r, nil
}

// share makes a loader yield this process's part of each batch.
func (r *run) share(loader *data.Loader) {
	if r.Group.Size() > 1 {
		data.WithShard(r.Group.Rank(), r.Group.Size())(loader)
	}
}

func (r *run) close() error {
	if r.compiled != nil {
		r.compiled.Release()
	}
	for _, l := range r.learners {
		l.release()
	}
	r.tally.Release()
	r.health.release()
	if r.ownGroup {
		return r.Group.Close()
	}
	return nil
}

// start makes everything ready for the first step, which may be a resumed run's.
func (r *run) start(ctx context.Context) (err error) {
	if r.Epochs < 1 {
		return invalid("the number of epochs, %d, is not positive", r.Epochs)
	}
	if err := join(ctx.Err(), nn.To(r.model, r.dev)); err != nil {
		return err
	}
	if r.validation != nil { // so that a bad setting shows now, and not after an epoch
		if _, err := r.validation.State(); err != nil {
			return fmt.Errorf("the validation loader: %w", err)
		}
	}
	r.share(r.loader)
	if err := r.openFolder(); err != nil {
		return err
	}
	if r.place, err = nextPlace(r.loader); err != nil {
		return err
	}
	if err := r.replicate(ctx); err != nil {
		return err
	}
	opts := r.tape
	if r.accumulate > 1 { // the role changes, which a replay would miss
		opts = append(slices.Clip(opts), autograd.WithoutReplay())
	}
	r.compiled = autograd.Compile(r.dev, func(t *autograd.Tape, fields []*tensor.Tensor) ([]*tensor.Tensor, error) {
		return nil, r.call(t, fields, &r.tally, r.role)
	}, opts...)
	return nil
}

// epoch trains to the end of one, and records it.
func (r *run) epoch(ctx context.Context) error {
	r.Epoch, r.Batches = r.History.Len()+1, r.loader.Len()
	r.Batch = batchesBefore(r.place, r.Batches)
	whole, began, first := context.WithoutCancel(ctx), time.Now(), r.Batch
	skipped, err := r.skipped()
	if err != nil {
		return err
	}
	finished, err := r.steps(ctx)
	if !finished {
		// The loader has run ahead.
		return join(r.interrupt(whole, err), r.loader.Restore(r.place))
	}
	stop := err

	// Cancellation waits for the rest, so that no epoch is half recorded.
	if r.Training, err = r.read(whole, &r.tally); err != nil {
		return err
	}
	r.Took, r.taken = time.Since(began), r.Batch-first // now that the device has caught up
	if r.Skipped, err = r.skipped(); err != nil {
		return err
	}
	r.Skipped -= skipped
	if err := r.endEpoch(whole); err != nil {
		return err
	}
	return stop
}

// endEpoch validates, reports and saves.
func (r *run) endEpoch(ctx context.Context) (err error) {
	if err := r.checkFinite(ctx); err != nil {
		return err
	}
	if err := r.replica.Broadcast(ctx); err != nil { // the running statistics that are saved
		return err
	}
	if r.validation != nil {
		if r.Validation, err = r.evaluate(ctx, r.validation); err != nil {
			return err
		}
	}
	r.History.add(r.columns())
	r.report()
	if err := errors.Join(r.tally.Reset(), r.health.reset(), r.noteBest(ctx)); err != nil {
		return err
	}
	stop := r.notify(ctx, r.afterEpoch)
	if stop != nil && !errors.Is(stop, ErrStop) {
		return stop
	}
	return cmp.Or(r.save(ctx), r.checkMonitored(), stop) // a misspelt name does not cost the epoch
}

// interrupt saves an epoch that cause has cut short, if that was on request.
func (r *run) interrupt(ctx context.Context, cause error) error {
	// Processes hear a signal at different steps, so they keep the last checkpoint.
	asked := errors.Is(cause, ErrStop) || r.Group.Size() == 1 && (errors.Is(cause, context.Canceled) || errors.Is(cause, context.DeadlineExceeded))
	// With no step taken there is nothing to add to a checkpoint, only one to lose.
	if !asked || r.dir == "" || !r.stepped || r.midway {
		return cause
	}
	if err := r.checkFinite(ctx); err != nil {
		return err
	}
	if err := r.save(ctx); err != nil {
		return err
	}
	r.printf("saved %s %s%s\n", r.path(CheckpointName), r.position(), r.hint("; add %s to go on"))
	return cause
}

// evaluate runs a loader's first epoch, wherever its user has left it, so that every
// pass sees the same batches.
func (r *run) evaluate(ctx context.Context, loader *data.Loader) (metrics.Results, error) {
	loader, err := rewound(loader)
	if err != nil {
		return nil, fmt.Errorf("evaluating: %w", err)
	}
	r.share(loader)
	var tally metrics.Tally
	defer tally.Release()
	for batch, err := range loader.Batches(ctx) {
		if err == nil {
			r.hasTarget = batch.Y != nil
			err = autograd.Infer(ctx, r.dev, func(t *autograd.Tape) error { return r.call(t, batch.Fields, &tally, measure) }, r.tape...)
		}
		if err != nil {
			return nil, fmt.Errorf("evaluating: %w", err)
		}
	}
	return r.read(ctx, &tally)
}

// read returns a tally's results over all processes.
func (r *run) read(ctx context.Context, tally *metrics.Tally) (metrics.Results, error) {
	results, err := tally.Read()
	if err == nil && r.Group.Size() > 1 {
		err = results.Total(ctx, r.Group)
	}
	return lossesFirst(results), err
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("spool: %s: %w", fmt.Sprintf(format, args...), tensor.ErrInvalid)
}

// join is errors.Join, but leaves a lone error as it is.
func join(a, b error) error {
	if a == nil || b == nil {
		return cmp.Or(a, b)
	}
	return errors.Join(a, b)
}
