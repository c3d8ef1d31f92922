package train

import (
	"context"
	"errors"
	"iter"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/data"
	"github.com/spoolml/spool/tensor"
)

// steps runs what is left of an epoch, and reports whether it got to the end. The
// error may be ErrStop even so.
func (r *run) steps(ctx context.Context) (finished bool, err error) {
	bar := r.newBar()
	defer bar.close()
	// Cancellation comes between updates, never within one.
	whole, loading := context.WithoutCancel(ctx), ctx
	if r.accumulate > 1 {
		loading = whole
	}
	passes, updates := 0, 0
	for batch, err := range lookAhead(loading, r.loader) {
		if err == nil && !r.midway {
			err = ctx.Err()
		}
		if err != nil {
			return false, err
		}
		role := accumulate
		if passes++; passes%r.accumulate == 0 || batch.last {
			role = update
		}
		r.midway, r.hasTarget = true, batch.hasTarget
		if err := r.train(whole, batch, role, passes == 1); err != nil {
			return false, err
		}
		r.Batch++
		bar.set(r.Batch)
		if role != update {
			continue
		}
		r.place, r.stepped, r.midway = batch.after, true, false
		updates++
		if err := r.notify(whole, r.afterStep); err != nil || batch.last {
			return batch.last && (err == nil || errors.Is(err, ErrStop)), err
		}
		if err := r.chores(whole, updates); err != nil {
			return false, err
		}
	}
	// A stream may have been saved at its very end.
	r.place, err = nextPlace(r.loader)
	return err == nil, err
}

// chores are what is due after some updates within an epoch.
func (r *run) chores(ctx context.Context, updates int) error {
	if updates%checkEvery == 0 {
		if err := r.checkStreak(ctx); err != nil {
			return err
		}
	}
	if r.saveEvery == 0 || updates%r.saveEvery != 0 {
		return nil
	}
	if err := r.checkFinite(ctx); err != nil {
		return err
	}
	return r.save(ctx)
}

func (r *run) train(ctx context.Context, batch coming, role role, first bool) error {
	if !r.Group.CanCompile() {
		return autograd.Train(ctx, r.dev, func(t *autograd.Tape) error { return r.call(t, batch.fields, &r.tally, role) }, r.tape...)
	}
	// All ranks must capture together, so they start afresh around an epoch's last
	// batch, which may change the shapes of only some.
	if r.Group.Size() > 1 && r.accumulate == 1 && (first || batch.last) {
		r.compiled.Release()
	}
	r.role = role
	_, err := r.compiled.Run(ctx, batch.fields...)
	return err
}

// A coming batch is one that the loader has gone past.
type coming struct {
	fields          []*tensor.Tensor
	hasTarget, last bool
	after           state // the loader's
}

func (b *coming) release() {
	for _, x := range b.fields {
		x.Release()
	}
}

// lookAhead yields an epoch's batches one late, since the last must be known as such
// before its step, and a stream cannot tell until it ends.
func lookAhead(ctx context.Context, loader *data.Loader) iter.Seq2[coming, error] {
	return func(yield func(coming, error) bool) {
		var held coming
		defer held.release()
		for batch, err := range loader.Batches(ctx) {
			if held.fields != nil && !yield(held, nil) {
				return
			}
			held.release()
			if held = (coming{hasTarget: batch.Y != nil}); err == nil {
				held.after, err = loader.State()
			}
			if err != nil {
				yield(coming{}, err)
				return
			}
			for _, x := range batch.Fields {
				held.fields = append(held.fields, x.Retain())
			}
		}
		if held.fields != nil {
			var err error
			held.after, err = loader.State()
			held.last = true
			yield(held, err)
		}
	}
}
