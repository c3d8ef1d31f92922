package data

import (
	"context"
	"fmt"
	"iter"
	"math"
	"math/rand/v2"
	"slices"
	"sort"
)

// A draw is one sample's turn in an epoch.
type draw struct {
	index  int    // in the dataset or the stream
	key    int    // seeds its augmentation
	sample Sample // if a stream has given it already
}

// The keys of what else an epoch draws at random. That of a batch is less its offset.
const orderKey, batchKey = -1, -2

// seedFor starts the random numbers of a key.
func (e *epoch) seedFor(source *rand.PCG, key int) *rand.Rand {
	high := mix(mix(e.seed) + uint64(e.number))
	source.Seed(high, mix(high+uint64(key)))
	return rand.New(source)
}

// draws yields the whole epoch, for all shards.
func (e *epoch) draws(ctx context.Context) iter.Seq2[draw, error] {
	rng := e.seedFor(new(rand.PCG), orderKey)
	switch {
	case e.stream != nil:
		return e.streamed(ctx, rng)
	case e.weights != nil:
		return weighted(e.weights, rng)
	}
	order := make([]int, e.dataset.Len())
	for i := range order {
		order[i] = i
	}
	if e.shuffle {
		rng.Shuffle(len(order), func(i, j int) { order[i], order[j] = order[j], order[i] })
	}
	return func(yield func(draw, error) bool) {
		for _, i := range order {
			if !yield(draw{index: i, key: i}, nil) {
				return
			}
		}
	}
}

// WithWeights draws each epoch's samples at random, with replacement, in proportion to
// their weights. An epoch has as many as the dataset, and a sample that comes twice is
// augmented in two ways.
func WithWeights(weights []float64) Option {
	return func(l *Loader) {
		total := 0.0
		l.weights = make([]float64, len(weights))
		for i, w := range weights {
			if total += w; !(w >= 0) || math.IsInf(total, 0) {
				l.mistake = invalid("the weight of sample %d is %g", i, w)
			}
			l.weights[i] = total
		}
		if total == 0 {
			l.mistake = invalid("no sample has a positive weight")
		}
	}
}

// Balanced returns weights with which every label is drawn equally often.
func Balanced[L comparable](labels []L) []float64 {
	counts, weights := map[L]float64{}, make([]float64, len(labels))
	for _, label := range labels {
		counts[label]++
	}
	for i, label := range labels {
		weights[i] = 1 / counts[label]
	}
	return weights
}

// weighted takes the running totals of the weights.
func weighted(totals []float64, rng *rand.Rand) iter.Seq2[draw, error] {
	return func(yield func(draw, error) bool) {
		total := totals[len(totals)-1]
		for turn := range totals {
			at := rng.Float64() * total
			i := sort.Search(len(totals), func(i int) bool { return totals[i] > at || totals[i] == total })
			if !yield(draw{index: i, key: turn}, nil) {
				return
			}
		}
	}
}

// A Stream yields samples that need not fit in memory, nor be counted first. It is
// called for each epoch, on a goroutine of the loader's, and must end when ctx does.
// The loader keeps what it yields, so each sample needs tensors of its own. A run resumes
// exactly if the same epoch gives the same samples.
type Stream func(ctx context.Context, epoch int) iter.Seq2[Sample, error]

// NewStreamLoader is [NewLoader] for a stream. Its batches' Indices count the
// stream's samples, and its Len is 0. A loop after Restore reads the stream up to the
// saved place, without transforming it. Every shard reads the whole stream.
func NewStreamLoader(stream Stream, batchSize int, opts ...Option) *Loader {
	l := NewLoader(nil, batchSize, opts...)
	l.stream = stream
	return l
}

// WithShuffleBuffer is [WithShuffle] for a stream, and sets how many samples wait to be
// picked at random, in place of 1024.
func WithShuffleBuffer(samples int) Option {
	return func(l *Loader) { l.shuffle, l.buffer = true, samples }
}

func (e *epoch) streamed(ctx context.Context, rng *rand.Rand) iter.Seq2[draw, error] {
	return func(yield func(draw, error) bool) {
		var waiting []draw
		pick := func() draw {
			i, last := rng.IntN(len(waiting)), len(waiting)-1
			d := waiting[i]
			waiting[i], waiting = waiting[last], waiting[:last]
			return d
		}
		n := 0
		for sample, err := range e.stream(ctx, e.number) {
			if err != nil {
				yield(draw{}, fmt.Errorf("sample %d: %w", n, err))
				return
			}
			waiting, n = append(waiting, draw{n, n, slices.Clone(sample)}), n+1
			if (!e.shuffle || len(waiting) == e.buffer) && !yield(pick(), nil) {
				return
			}
		}
		for len(waiting) > 0 && yield(pick(), nil) {
		}
	}
}
