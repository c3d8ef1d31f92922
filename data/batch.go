package data

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// An epoch makes the batches of one loop.
type epoch struct {
	*Loader
	number int
	// Batches overlap, so that no worker idles while one waits for its last sample.
	// These hold a token for each batch, and each goroutine, that is at work.
	making, working chan struct{}
	spares          chan Sample // earlier batches' fields, where a device has its own copy
}

func (l *Loader) newEpoch(number int) *epoch {
	overlap := min(l.workers, 3)
	return &epoch{l, number, make(chan struct{}, overlap), make(chan struct{}, l.workers), make(chan Sample, overlap)}
}

// A prepared is a batch, or an error, once done is closed.
type prepared struct {
	Batch
	after position
	err   error
	done  chan struct{}
}

// guard calls f, which runs a user's code on a goroutine of ours, and then done. A
// panic or runtime.Goexit there becomes done's error, for the user's own goroutine.
func guard(f func() error, done func(error)) {
	err := errors.New("its goroutine was ended by runtime.Goexit, as a test's Fatal does")
	defer func() {
		switch value := recover().(type) {
		case nil:
		case *tensor.Error:
			err = value
		case error:
			err = fmt.Errorf("panic: %w\n\n%s", value, debug.Stack())
		default:
			err = fmt.Errorf("panic: %v\n\n%s", value, debug.Stack())
		}
		done(err)
	}()
	err = f()
}

// produce starts the epoch's batches from an offset on, as ready has room for them.
func (e *epoch) produce(ctx context.Context, offset int, ready chan<- *prepared) error {
	var pending []draw
	send := func(n int, last bool) {
		p, draws, at := &prepared{after: position{e.number, offset + n}, done: make(chan struct{})}, pending[:n], offset
		if last {
			p.after = position{epoch: e.number + 1}
		}
		pending, offset = slices.Clone(pending[n:]), offset+n
		ready <- p
		e.making <- struct{}{}
		go guard(func() (err error) {
			p.Batch, err = e.batch(ctx, draws, at)
			return err
		}, func(err error) {
			p.err = err
			<-e.making
			close(p.done)
		})
	}
	seen := 0
	for d, err := range e.draws(ctx) {
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		if seen++; seen > offset {
			pending = append(pending, d)
		}
		// A batch's size, and whether it is the last, depend on what follows it.
		if len(pending)-e.batchSize == e.batchSize {
			send(e.batchSize, false)
		}
	}
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case offset == 0 && e.take(seen) == 0:
		return invalid("the stream's %d samples do not make a batch", seen)
	case seen < offset:
		return invalid("the saved position is sample %d, and the stream ended after %d", offset, seen)
	}
	for n := e.take(len(pending)); n > 0; n = e.take(len(pending)) {
		send(n, e.take(len(pending)-n) == 0)
	}
	return nil
}

// sample returns one with its transforms applied.
func (e *epoch) sample(d draw, source *rand.PCG) (s Sample, err error) {
	if s = d.sample; e.stream == nil {
		if s, err = SampleAt(e.dataset, d.index); err != nil {
			return nil, err
		}
	}
	return transformed(s, e.transforms, e.seedFor(source, d.key))
}

func transformed(s Sample, transforms []SampleTransform, rng *rand.Rand) (_ Sample, err error) {
	for _, transform := range transforms {
		if s, err = transform(s, rng); err != nil {
			return nil, err
		}
	}
	s = s.trimmed()
	if i := slices.Index(s, nil); i >= 0 || len(s) == 0 {
		return nil, invalid("the %s is nil", fieldName(max(i, 0)))
	}
	return s, nil
}

// batch returns this shard's part of the batch at an offset into the epoch.
func (e *epoch) batch(ctx context.Context, all []draw, offset int) (b Batch, err error) {
	mine := e.part(all)
	// The first samples set the shapes, which an empty part needs too.
	first := mine[:min(e.workers, len(mine))]
	switch {
	case len(mine) == 0:
		first = all[:1]
	case len(e.padding) > 0:
		first = mine
	}
	samples := make([]Sample, len(first))
	if err := e.each(ctx, first, func(row int, source *rand.PCG) (err error) {
		samples[row], err = e.sample(first[row], source)
		return err
	}); err != nil {
		return b, err
	}
	stacks, err := e.newStacks(samples, len(mine))
	if err != nil {
		return b, fmt.Errorf("sample %d: %w", first[0].index, err)
	}
	if err := e.each(ctx, mine, func(row int, source *rand.PCG) error {
		if row < len(samples) {
			return put(stacks, row, samples[row])
		}
		sample, err := e.sample(mine[row], source)
		if err != nil {
			return err
		}
		return put(stacks, row, sample)
	}); err != nil {
		return b, err
	}

	var fields, masks Sample
	for _, s := range stacks {
		if fields = append(fields, s.values); s.mask != nil {
			masks = append(masks, s.mask)
		}
	}
	if fields, err = transformed(fields, e.batchTransforms, e.seedFor(new(rand.PCG), batchKey-offset)); err != nil {
		return b, fmt.Errorf("the batch of sample %d: %w", first[0].index, err)
	}
	if b.Fields, err = e.upload(ctx, slices.Concat(fields, masks)); err != nil {
		return b, err
	}
	b.X, b.Y = b.Fields[0], Sample(b.Fields[:len(fields)]).field(1)
	for _, d := range mine {
		b.Indices = append(b.Indices, d.index)
	}
	return b, nil
}

// each shares the rows of a batch among the workers. It returns the error of the
// first row that fails, whatever their number.
func (e *epoch) each(ctx context.Context, rows []draw, f func(row int, source *rand.PCG) error) error {
	var (
		next   atomic.Int64
		failed atomic.Bool
		wg     sync.WaitGroup
	)
	errs := make([]error, len(rows))
	for range min(e.workers, len(rows)) {
		if e.working <- struct{}{}; next.Load() >= int64(len(rows)) {
			<-e.working
			break
		}
		var row int
		work := func() error {
			var source rand.PCG
			for !failed.Load() && ctx.Err() == nil {
				if row = int(next.Add(1)) - 1; row >= len(rows) {
					break
				}
				if err := f(row, &source); err != nil {
					return err
				}
			}
			return nil
		}
		wg.Add(1)
		go guard(work, func(err error) {
			if err != nil {
				errs[row] = fmt.Errorf("sample %d: %w", rows[row].index, err)
				failed.Store(true)
			}
			<-e.working
			wg.Done()
		})
	}
	wg.Wait()
	return cmp.Or(ctx.Err(), cmp.Or(errs...))
}

func (e *epoch) upload(ctx context.Context, fields Sample) (uploaded Sample, err error) {
	if e.dev == nil {
		return fields, nil
	}
	spares := make(Sample, len(fields))
	err = ops.Run(ctx, e.dev, func(c *ops.Context) error {
		for i, field := range fields {
			x := c.Input(field)
			if kernel.Handle(x).Buffer != kernel.Handle(field).Buffer && e.batchTransforms == nil {
				spares[i] = field // an upload has read its source by the time it returns
			}
			uploaded = append(uploaded, c.Keep(x))
		}
		return nil
	})
	if err != nil {
		e.release(uploaded)
		return nil, err
	}
	select {
	case e.spares <- spares:
	default:
	}
	return uploaded, nil
}
