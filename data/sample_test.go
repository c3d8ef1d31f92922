package data_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"go.uber.org/goleak"

	"github.com/spoolml/spool/data"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/tensor"
)

// counting streams what number gives for 0 to n − 1.
func counting(n int, each func(i int) error) data.Stream {
	return func(context.Context, int) iter.Seq2[data.Sample, error] {
		return func(yield func(data.Sample, error) bool) {
			for i := range n {
				if x, y, _ := number(i); !yield(data.Sample{x, y}, each(i)) {
					return
				}
			}
		}
	}
}

func sound(int) error { return nil }

// A spied dataset calls trip when it is measured on any goroutine but the test's.
type spied struct {
	made
	trip func()
}

func (d spied) Len() int {
	if stack := make([]byte, 4096); !bytes.Contains(stack[:runtime.Stack(stack, false)], []byte("testing.tRunner")) {
		d.trip()
	}
	return d.n
}

func TestPanicsAndExitsReachTheLoop(t *testing.T) {
	defer goleak.VerifyNone(t, ignorePool)
	for want, trip := range map[string]func(){
		"panic: bad sample": func() { panic("bad sample") }, "panic: EOF": func() { panic(io.EOF) },
		"runtime.Goexit": runtime.Goexit, "panic called with nil": func() { panic(nil) },
	} {
		at := func(bad int) func(int) error {
			return func(i int) error {
				if i == bad {
					trip()
				}
				return nil
			}
		}
		dataset := func(bad int) data.Dataset {
			return data.FromFunc(12, func(i int) (data.Sample, error) { return data.Sample{tensor.Scalar(i)}, at(bad)(i) })
		}
		transform := func(s data.Sample, _ *rand.Rand) (data.Sample, error) { return s, at(0)(0) }
		for name, l := range map[string]*data.Loader{
			"sample 4": data.NewLoader(dataset(4), 4), "sample 11": data.NewLoader(dataset(11), 4, data.WithWorkers(1)),
			"sample 0": data.NewLoader(dataset(-1), 4, data.WithSampleTransforms(transform)),
			"batch":    data.NewLoader(dataset(-1), 4, data.WithBatchTransforms(transform)),
			"stream":   data.NewStreamLoader(counting(12, at(9)), 4),
			"Len":      data.NewLoader(spied{made{12, number}, trip}, 4),
		} {
			err := failure(t.Context(), l)
			if expect.Error(t, err, want); strings.HasPrefix(name, "sample") {
				expect.Error(t, err, name+":")
			}
			if want == "panic: EOF" && !errors.Is(err, io.EOF) {
				t.Errorf("%s: %v has lost its cause", name, err)
			} else if want == "panic: EOF" {
				expect.Error(t, err, "sample_test.go")
			}
		}
	}
}

func TestFieldsAndPadding(t *testing.T) {
	dev := testdev.Open(t)
	sequences := data.FromFunc(5, func(i int) (data.Sample, error) {
		return data.Sample{tensor.Full(tensor.Int64, float64(i), i), tensor.Scalar(i), tensor.Full(tensor.Float32, 7, 1+i%2, 2)}, nil
	})
	l := data.NewLoader(data.Subset(sequences, []int{3, 0, 1, 2}), 2, data.WithDevice(dev),
		data.WithPadding(2, 0.5), data.WithPadding(0, -100), data.WithPaddingMultiple(2))
	var got []string
	for b, err := range l.Batches(t.Context()) {
		if expect.OK(t, err); b.X != b.Fields[0] || b.Y != b.Fields[1] {
			t.Error("X and Y are not the first fields")
		}
		for _, x := range b.Fields {
			got = append(got, fmt.Sprint(x.DType(), x.Shape(), tensor.ToSlice[float64](x)))
		}
	}
	want := []string{
		"int64 [2 4] [3 3 3 -100 -100 -100 -100 -100]", "int64 [2] [3 0]", "float32 [2 2 2] [7 7 7 7 7 7 0.5 0.5]", "bool [2 4] [1 1 1 0 0 0 0 0]", "bool [2 2] [1 1 1 0]",
		"int64 [2 2] [1 -100 2 2]", "int64 [2] [1 2]", "float32 [2 2 2] [7 7 7 7 7 7 0.5 0.5]", "bool [2 2] [1 0 1 1]", "bool [2 2] [1 1 1 0]",
	}
	if !slices.Equal(got, want) || dev.Memory().Live != 0 {
		t.Errorf("got %q, and %d bytes are live", got, dev.Memory().Live)
	}

	expect.Error(t, failure(t.Context(), data.NewLoader(sequences, 2)), "sample 1: its input is int64 [1]", "WithPadding")
	expect.Error(t, failure(t.Context(), data.NewLoader(sequences, 2, data.WithPadding(0, 0))), "its field 2 is float32 [2 2]")
	expect.Error(t, failure(t.Context(), data.NewLoader(sequences, 2, data.WithPadding(1, 0))), "no axis to pad")
	expect.Error(t, failure(t.Context(), data.NewLoader(sequences, 2, data.WithPadding(0, 0.5))), "cannot hold the padding 0.5")
	_, err := data.FromTensors(ramp(2), ramp(3))
	expect.Error(t, err, "tensor 1 is uint8 [3]")

	lone := data.FromFunc(2, func(i int) (data.Sample, error) { return data.Sample{ramp(i + 1)}, nil })
	if b := epochOf(t, data.NewLoader(lone, 2, data.WithPadding(0, 0)))[0]; b.Y != nil || len(b.Fields) != 2 {
		t.Errorf("with no target, got %v", b.Fields)
	}
}

func TestWeightedSampling(t *testing.T) {
	const n = 3000
	labels := make([]int, n)
	for i := range 30 {
		labels[i] = 1
	}
	weights := data.Balanced(labels)
	weights[0], weights[n-1] = 0, 0
	all, rare := values(epochOf(t, jittered(n, 100, data.WithWeights(weights)))...), 0.0
	for _, v := range all {
		if v < 1 || v >= n-1 {
			t.Fatalf("sample %v has no weight", v)
		}
		rare += float64(labels[int(v)]) / n
	}
	if distinct := len(slices.Compact(slices.Sorted(slices.Values(all)))); math.Abs(rare-29.0/59) > 0.03 || distinct != n {
		t.Errorf("the rare label has the share %v, and there are %d augmentations", rare, distinct)
	}
	for want, weights := range map[string][]float64{"sample 1 is -1": {2, -1}, "sample 0 is NaN": {math.NaN(), 1}, "no sample": {0, 0}, "3 weights for 2": {1, 1, 1}} {
		expect.Error(t, failure(t.Context(), jittered(2, 2, data.WithWeights(weights))), want)
	}
}

func TestAStreamIsCutAsADatasetIs(t *testing.T) {
	for n := 4; n < 14; n++ {
		for _, opt := range []data.Option{data.WithSeed(1), data.WithLoneSample(), data.WithoutShortBatch(), data.WithShard(1, 2)} {
			got := epochOf(t, data.NewStreamLoader(counting(n, sound), 4, opt, data.WithTransforms(jitter)))
			want := epochOf(t, data.NewLoader(made{n, number}, 4, opt, data.WithTransforms(jitter)))
			if !slices.EqualFunc(got, want, func(a, b data.Batch) bool { return slices.Equal(values(a), values(b)) }) {
				t.Errorf("%d samples: got %v, want %v", n, values(got...), values(want...))
			}
		}
	}
	expect.Error(t, failure(t.Context(), data.NewStreamLoader(counting(0, sound), 4)), "0 samples")
	expect.Error(t, failure(t.Context(), data.NewStreamLoader(counting(9, func(int) error { return io.ErrNoProgress }), 4)), "sample 0: multiple Read")
}

func TestStreamsAndWeightsResume(t *testing.T) {
	for name, build := range map[string]func() *data.Loader{
		"stream": func() *data.Loader {
			return data.NewStreamLoader(counting(21, sound), 4, data.WithShuffleBuffer(6), data.WithTransforms(jitter))
		},
		"weights": func() *data.Loader { return jittered(21, 4, data.WithWeights(slices.Repeat([]float64{1}, 21))) },
	} {
		var (
			states []map[string]*tensor.Tensor
			all    []float64
			done   []int
		)
		for l := build(); l.Epoch() < 2; {
			for b, err := range l.Batches(t.Context()) {
				expect.OK(t, err)
				all = append(all, values(b)...)
				states, done = append(states, expect.Must(l.State())), append(done, len(all))
			}
		}
		if len(all) != 42 || slices.IsSorted(all[:21]) || slices.Equal(all[:21], all[21:]) {
			t.Errorf("%s: got %v", name, all)
		}
		for i, state := range states {
			l, rest := build(), []float64{}
			for expect.OK(t, l.Restore(state)); l.Epoch() < 2; {
				rest = append(rest, values(epochOf(t, l)...)...)
			}
			if !slices.Equal(rest, all[done[i]:]) {
				t.Errorf("%s after %d samples: got %v, want %v", name, done[i], rest, all[done[i]:])
			}
		}
	}
}

func TestAnEndlessStreamIsReadOnlyAsNeeded(t *testing.T) {
	defer goleak.VerifyNone(t, ignorePool)
	var read atomic.Int64
	l, used := data.NewStreamLoader(counting(math.MaxInt, func(int) error { read.Add(1); return nil }), 4, data.WithShuffleBuffer(10)), 0
	for _, err := range l.Batches(t.Context()) {
		expect.OK(t, err)
		if used += 4; used == 400 {
			break
		}
	}
	if ahead := read.Load() - 400; ahead > 10+6*4 {
		t.Errorf("it read %d samples ahead", ahead)
	}
}

func TestASlowSampleDoesNotIdleTheOtherWorkers(t *testing.T) {
	var working, most atomic.Int64
	nextBatch := make(chan struct{})
	d := data.FromFunc(40, func(i int) (data.Sample, error) {
		if n := working.Add(1); n > most.Load() {
			most.Store(n)
		}
		defer working.Add(-1)
		switch i {
		case 3:
			<-nextBatch
		case 7:
			close(nextBatch)
		}
		return data.Sample{tensor.Scalar(i)}, nil
	})
	if all := values(epochOf(t, data.NewLoader(d, 4, data.WithWorkers(2)))...); len(all) != 40 || !slices.IsSorted(all) || most.Load() > 2 {
		t.Errorf("got %v, with %d samples loading at once", all, most.Load())
	}
}
