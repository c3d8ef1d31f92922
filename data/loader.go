package data

import (
	"cmp"
	"context"
	"iter"
	"maps"
	"math/rand/v2"
	"runtime"
	"slices"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// A Batch is samples stacked along a new first axis. If the loader has a device
// it releases the tensors when the loop moves on; Retain them to keep them longer.
type Batch struct {
	X       *tensor.Tensor
	Y       *tensor.Tensor // nil if the samples have no target
	Indices []int          // of the samples, in the dataset
	// Fields is all the tensors, as a compiled step takes them: X, Y if there is one,
	// the samples' other fields, and then the masks of [WithPadding].
	Fields []*tensor.Tensor
}

// A Loader cuts a dataset into batches, and prepares them ahead of the loop that
// uses them. Their order and augmentation depend only on the seed and the epoch,
// never on the number of workers or shards. It is for one goroutine at a time.
type Loader struct {
	dataset    Dataset
	stream     Stream // in its place
	batchSize  int
	shuffle    bool
	dropShort  bool
	keepLone   bool
	seed       uint64
	dev        tensor.Device
	workers    int
	prefetch   int
	rank, size int

	transforms, batchTransforms []SampleTransform
	weights                     []float64       // as running totals
	buffer                      int             // of a stream's samples to shuffle
	padding                     map[int]float64 // by field
	multiple                    int
	mistake                     error // in an option

	start position // of the loop that is running, or else of the next
	next  position // the first batch that no loop has been given
}

// A position counts the samples of all shards, so it suits any number of them.
type position struct{ epoch, offset int }

// An Option changes what a Loader does.
type Option func(*Loader)

// WithShuffle gives each epoch a random order of its own.
func WithShuffle() Option { return func(l *Loader) { l.shuffle = true } }

// WithSeed sets the seed of shuffling and of transforms, in place of 0.
func WithSeed(seed uint64) Option { return func(l *Loader) { l.seed = seed } }

// WithTransforms passes each sample's input through the transforms, in order,
// after any that an earlier option gave.
func WithTransforms(transforms ...Transform) Option {
	var all []SampleTransform
	for _, transform := range transforms {
		all = append(all, ofInput(transform))
	}
	return WithSampleTransforms(all...)
}

func ofInput(transform Transform) SampleTransform {
	if transform == nil {
		return nil
	}
	return func(s Sample, rng *rand.Rand) (Sample, error) {
		x, err := transform(s.field(0), rng)
		return s.with(0, x), err
	}
}

// WithSampleTransforms is [WithTransforms] for whole samples, as [Together] needs.
func WithSampleTransforms(transforms ...SampleTransform) Option {
	return func(l *Loader) { l.transforms = append(l.transforms, transforms...) }
}

// WithBatchTransforms passes the stacked fields of each batch, or of a shard's part of
// it, through transforms such as [Mixup].
func WithBatchTransforms(transforms ...SampleTransform) Option {
	return func(l *Loader) { l.batchTransforms = append(l.batchTransforms, transforms...) }
}

// WithDevice uploads each batch ahead of its turn. On a GPU the copy goes through
// pinned memory, and overlaps the kernels of earlier steps.
func WithDevice(dev tensor.Device) Option { return func(l *Loader) { l.dev = dev } }

// WithWorkers sets how many samples are loaded at once, in place of GOMAXPROCS.
func WithWorkers(n int) Option { return func(l *Loader) { l.workers = n } }

// WithPrefetch sets how many batches are prepared ahead of the loop, in place of 3.
func WithPrefetch(batches int) Option { return func(l *Loader) { l.prefetch = batches } }

// WithoutShortBatch leaves out the samples that do not fill an epoch's last batch.
func WithoutShortBatch() Option { return func(l *Loader) { l.dropShort = true } }

// WithLoneSample leaves a single last sample in a batch of its own, as PyTorch
// does, so that no batch is larger than the size given.
func WithLoneSample() Option { return func(l *Loader) { l.keepLone = true } }

// WithShard yields only one rank's part of each batch, for data parallel training
// with the same dataset, batch size and seed in size processes. No sample is
// repeated or lost, and every rank takes the same number of steps, so parts can be
// unequal or empty. A short last batch goes to as many ranks as can have two samples.
func WithShard(rank, size int) Option { return func(l *Loader) { l.rank, l.size = rank, size } }

// NewLoader returns a loader of batches of the given size. An epoch's last batch may
// be short. If it would have a single sample, on which BatchNorm cannot train, that
// joins the batch before, unless [WithLoneSample]. A bad setting is an error at the
// first batch.
func NewLoader(dataset Dataset, batchSize int, opts ...Option) *Loader {
	l := &Loader{
		dataset: dataset, batchSize: batchSize, workers: runtime.GOMAXPROCS(0), prefetch: 3, size: 1,
		buffer: 1024, padding: map[int]float64{}, multiple: 1,
	}
	for _, opt := range kernel.Options(opts) {
		opt(l)
	}
	return l
}

// samples returns the dataset's number of them, or 0 for a stream.
func (l *Loader) samples() int {
	if l.dataset == nil {
		return 0
	}
	return l.dataset.Len()
}

func (l *Loader) validate() error {
	switch {
	case l.mistake != nil:
		return l.mistake
	case l.stream == nil && l.samples() < 1:
		return invalid("the dataset is empty")
	case l.batchSize < 1:
		return invalid("the batch size %d is not positive", l.batchSize)
	case l.stream == nil && l.dropShort && l.batchSize > l.samples():
		return invalid("the dataset's %d samples do not fill a batch of %d", l.samples(), l.batchSize)
	case l.workers < 1:
		return invalid("the number of workers %d is not positive", l.workers)
	case l.prefetch < 1:
		return invalid("the number of batches to prefetch %d is not positive", l.prefetch)
	case l.rank < 0 || l.rank >= l.size:
		return invalid("rank %d is out of range for %d shards", l.rank, l.size)
	case slices.ContainsFunc(slices.Concat(l.transforms, l.batchTransforms), func(t SampleTransform) bool { return t == nil }):
		return invalid("a transform is nil")
	case l.weights != nil && l.stream != nil:
		return invalid("a stream's samples cannot be drawn by weight")
	case l.weights != nil && len(l.weights) != l.samples():
		return invalid("there are %d weights for %d samples", len(l.weights), l.samples())
	case l.buffer < 1 || l.multiple < 1:
		return invalid("the shuffle buffer %d or the padding's multiple %d is not positive", l.buffer, l.multiple)
	}
	return nil
}

// BatchSize returns the size of a full batch, over all shards.
func (l *Loader) BatchSize() int { return l.batchSize }

// Len returns the number of batches in a whole epoch, or 0 for a stream or a bad setting.
func (l *Loader) Len() (batches int) {
	if l.validate() != nil {
		return 0
	}
	for left := l.samples(); l.take(left) > 0; left -= l.take(left) {
		batches++
	}
	return batches
}

// take returns the size, over all shards, of the next batch when so many samples are
// left of an epoch, or 0 at its end.
func (l *Loader) take(left int) int {
	switch {
	case l.dropShort && left < l.batchSize:
		return 0
	case !l.dropShort && !l.keepLone && l.batchSize > 1 && left-1 == l.batchSize:
		return left
	}
	return min(left, l.batchSize)
}

// part returns this shard's samples of a batch.
func (l *Loader) part(batch []draw) []draw {
	n, ranks := len(batch), l.size
	if n < l.batchSize {
		ranks = min(ranks, max(1, n/2))
	}
	if l.rank >= ranks {
		return nil
	}
	bound := func(rank int) int { return rank*(n/ranks) + min(rank, n%ranks) }
	return batch[bound(l.rank):bound(l.rank+1)]
}

// Epoch returns the number of the epoch, from 0, that the running loop over
// Batches is in, or that the next one will be in.
func (l *Loader) Epoch() int { return l.start.epoch }

// Batches yields one epoch. Each loop over it begins a new one, even if the last
// was left early, except that the first after Restore finishes the saved epoch.
//
// An error, such as ctx's or that of a broken sample, is the last thing yielded. A
// panic in a dataset, stream or transform is such an error, with its value and stack.
// However the loop ends, its goroutines and uploaded batches end with it.
func (l *Loader) Batches(ctx context.Context) iter.Seq2[Batch, error] {
	return func(yield func(Batch, error) bool) {
		if err := l.validate(); err != nil {
			yield(Batch{}, err)
			return
		}
		start := l.start
		l.next = start
		ready := make(chan *prepared, min(l.prefetch, cmp.Or(l.samples(), 1<<10)))
		producing, stop := context.WithCancel(ctx)
		var failure error // of the order or the stream, once ready is closed
		go guard(func() error { return l.newEpoch(start.epoch).produce(producing, start.offset, ready) }, func(err error) {
			failure = err
			close(ready)
		})
		current := new(prepared)
		defer func() {
			stop()
			l.release(current.Fields)
			for p := range ready {
				<-p.done
				l.release(p.Fields)
			}
			l.start = position{epoch: start.epoch + 1}
		}()
		for current = range ready {
			<-current.done
			if err := cmp.Or(ctx.Err(), current.err); err != nil {
				yield(Batch{}, err)
				return
			}
			lent := current.Batch
			lent.Fields = slices.Clone(lent.Fields) // the loop may change its list
			if l.next = current.after; !yield(lent, nil) {
				return
			}
			l.release(current.Fields)
		}
		if failure != nil {
			yield(Batch{}, failure)
		}
	}
}

func (l *Loader) release(fields Sample) {
	if l.dev != nil {
		for _, x := range fields {
			x.Release()
		}
	}
}

var stateNames = []string{"epoch", "offset", "samples", "seed"}

// State returns, for a checkpoint, the place of the first batch that no loop has
// been given: "epoch", "offset" into it in samples, the dataset's "samples", and "seed".
// Take it after a batch's step, in the loop or after leaving it.
func (l *Loader) State() (map[string]*tensor.Tensor, error) {
	if err := l.validate(); err != nil {
		return nil, err
	}
	state := map[string]*tensor.Tensor{}
	for i, value := range []int64{int64(l.next.epoch), int64(l.next.offset), int64(l.samples()), int64(l.seed)} {
		state[stateNames[i]] = tensor.Scalar(value)
	}
	return state, nil
}

// Restore makes the next loop go on from what State gave, with that seed. The
// dataset must be as long as it was; the batch size and shards may differ. On an
// error nothing changes.
//
// A run that had only the PNG and JPEG files of an [ImageFolder] goes on with those.
func (l *Loader) Restore(state map[string]*tensor.Tensor) (err error) {
	defer kernel.Catch(&err)
	if err := l.validate(); err != nil {
		return err
	}
	if names := slices.Sorted(maps.Keys(state)); !slices.Equal(names, stateNames) {
		return invalid("a loader's state is %q, not %q", stateNames, names)
	}
	var values []int64
	for _, name := range stateNames {
		x := state[name]
		if x == nil || x.DType() != tensor.Int64 || x.Len() != 1 {
			return invalid("the loader's saved %q is %s, not one int64", name, describe(x))
		}
		values = append(values, tensor.Item[int64](x))
	}
	at, samples := position{int(values[0]), int(values[1])}, int(values[2])
	dataset := l.dataset
	if folder, ok := dataset.(*ImageFolder); ok && samples != folder.Len() && l.weights == nil {
		dataset = folder.only(pngAndJPEG)
	}
	if dataset == nil && samples != 0 || dataset != nil && samples != dataset.Len() {
		return invalid("the saved position is in a dataset of %d samples, and this one has %d", samples, l.samples())
	}
	if at.epoch < 0 || at.offset < 0 || dataset != nil && at.offset >= samples {
		return invalid("the saved position, sample %d of epoch %d, is out of range", at.offset, at.epoch)
	}
	l.start, l.next, l.seed, l.dataset = at, at, uint64(values[3]), dataset
	return nil
}
