package data_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"

	"go.uber.org/goleak"

	"github.com/spoolml/spool/data"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/tensor"
)

// A made dataset computes its samples.
type made struct {
	n  int
	at func(i int) (x, y *tensor.Tensor, err error)
}

func (m made) Len() int                                  { return m.n }
func (m made) At(i int) (x, y *tensor.Tensor, err error) { return m.at(i) }

func number(i int) (x, y *tensor.Tensor, err error) {
	return tensor.Scalar(float64(i)), tensor.Scalar(i), nil
}

// jitter adds a fraction, so a value shows both its sample and its augmentation.
func jitter(x *tensor.Tensor, rng *rand.Rand) (*tensor.Tensor, error) {
	return tensor.Scalar(tensor.Item[float64](x) + rng.Float64()), nil
}

func jittered(n, batch int, opts ...data.Option) *data.Loader {
	return data.NewLoader(made{n, number}, batch, append(opts, data.WithShuffle(), data.WithTransforms(jitter))...)
}

func epochOf(t *testing.T, l *data.Loader) (batches []data.Batch) {
	t.Helper()
	for b, err := range l.Batches(t.Context()) {
		expect.OK(t, err)
		batches = append(batches, b)
	}
	return batches
}

func values(batches ...data.Batch) (all []float64) {
	for _, b := range batches {
		all = append(all, tensor.ToSlice[float64](b.X)...)
	}
	return all
}

// failure returns the error that ends an epoch.
func failure(ctx context.Context, l *data.Loader) (last error) {
	for _, err := range l.Batches(ctx) {
		if last != nil {
			return errors.New("something was yielded after an error")
		}
		last = err
	}
	return last
}

func TestBatchSizes(t *testing.T) {
	for _, c := range []struct {
		n, batch int
		opts     []data.Option
		want     []int
	}{
		{8, 4, nil, []int{4, 4}},
		{10, 4, nil, []int{4, 4, 2}},
		{9, 4, nil, []int{4, 5}},
		{9, 4, []data.Option{data.WithoutShortBatch()}, []int{4, 4}},
		{9, 4, []data.Option{data.WithLoneSample()}, []int{4, 4, 1}},
		{3, 1, nil, []int{1, 1, 1}},
		{1, 4, nil, []int{1}},
	} {
		l := data.NewLoader(made{c.n, number}, c.batch, c.opts...)
		var sizes []int
		batches := epochOf(t, l)
		for _, b := range batches {
			sizes = append(sizes, b.X.Dim(0))
		}
		if !slices.Equal(sizes, c.want) || l.Len() != len(c.want) || !slices.IsSorted(values(batches...)) {
			t.Errorf("%+v: got sizes %v, Len %d and values %v", c, sizes, l.Len(), values(batches...))
		}
	}
}

func TestOnlySeedAndEpochMatter(t *testing.T) {
	l := jittered(50, 8, data.WithSeed(7), data.WithWorkers(1), data.WithPrefetch(1))
	batches := epochOf(t, l)
	first, second := values(batches...), values(epochOf(t, l)...)
	fractions := map[int]bool{} // no two samples, nor two epochs, share a draw
	for _, epoch := range [][]float64{first, second} {
		for i, v := range slices.Sorted(slices.Values(epoch)) {
			if fractions[int((v-float64(i))*1e9)] = true; int(v) != i {
				t.Fatalf("an epoch is no permutation: %v", epoch)
			}
		}
	}
	sameOrder := func(a, b []float64) bool {
		return slices.EqualFunc(a, b, func(a, b float64) bool { return int(a) == int(b) })
	}
	if len(fractions) != 100 || slices.IsSorted(first) || sameOrder(first, second) || sameOrder(first, values(epochOf(t, jittered(50, 8))...)) {
		t.Errorf("not random enough: %v then %v", first, second)
	}
	for _, b := range batches {
		if !slices.Equal(tensor.ToSlice[int](b.X), b.Indices) || !slices.Equal(tensor.ToSlice[int](b.Y), b.Indices) {
			t.Errorf("inputs %v and targets %v are not of samples %v", values(b), tensor.ToSlice[int](b.Y), b.Indices)
		}
	}
	for _, workers := range []int{2, 5, 64} {
		l := jittered(50, workers, data.WithSeed(7), data.WithWorkers(workers), data.WithPrefetch(workers))
		if !slices.Equal(values(epochOf(t, l)...), first) || !slices.Equal(values(epochOf(t, l)...), second) {
			t.Errorf("%d workers change the samples", workers)
		}
	}
}

// Saved positions rely on this order.
func TestOrderNeverChanges(t *testing.T) {
	if got, want := epochOf(t, jittered(8, 8, data.WithSeed(1)))[0].Indices, []int{5, 6, 3, 2, 4, 0, 7, 1}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestShardsMakeUpEachBatch(t *testing.T) {
	for n := 16; n <= 24; n++ {
		whole := epochOf(t, jittered(n, 8))
		for _, size := range []int{2, 3, 4} {
			joined := make([][]float64, len(whole))
			for rank := range size {
				parts := epochOf(t, jittered(n, 8, data.WithShard(rank, size)))
				if len(parts) != len(whole) {
					t.Fatalf("rank %d of %d takes %d steps, want %d", rank, size, len(parts), len(whole))
				}
				for i, part := range parts {
					if joined[i] = append(joined[i], values(part)...); part.X.Dim(0) == 1 || part.Y.Dim(0) != part.X.Dim(0) {
						t.Errorf("%d samples: rank %d of %d has shapes %v and %v", n, rank, size, part.X.Shape(), part.Y.Shape())
					}
				}
			}
			for i, b := range whole {
				if !slices.Equal(joined[i], values(b)) {
					t.Errorf("%d shards give %v, want %v", size, joined[i], values(b))
				}
			}
		}
	}
}

func TestResume(t *testing.T) {
	l := jittered(17, 4, data.WithSeed(1<<63+5))
	var want []float64
	var states []map[string]*tensor.Tensor
	var seen []int
	for l.Epoch() < 3 {
		for b, err := range l.Batches(t.Context()) {
			expect.OK(t, err)
			want = append(want, values(b)...)
			states, seen = append(states, expect.Must(l.State())), append(seen, len(want))
		}
	}
	for i, state := range states {
		for _, size := range []int{1, 3} {
			shards := make([][]data.Batch, size)
			for rank := range shards {
				l := jittered(17, 4, data.WithShard(rank, size))
				expect.OK(t, l.Restore(state))
				for l.Epoch() < 3 {
					shards[rank] = append(shards[rank], epochOf(t, l)...)
				}
			}
			var got []float64
			for step := range shards[0] {
				for _, shard := range shards {
					got = append(got, values(shard[step])...)
				}
			}
			if !slices.Equal(got, want[seen[i]:]) {
				t.Errorf("after batch %d, %d shards give %v, want %v", i, size, got, want[seen[i]:])
			}
		}
	}
}

func TestLeavingEarly(t *testing.T) {
	whole := jittered(12, 4)
	first, second := values(epochOf(t, whole)...), values(epochOf(t, whole)...)
	l := jittered(12, 4)
	for range l.Batches(t.Context()) {
		break
	}
	state := expect.Must(l.State())
	if got := values(epochOf(t, l)...); !slices.Equal(got, second) {
		t.Errorf("the next loop gives %v, want a whole new epoch, %v", got, second)
	}
	expect.OK(t, l.Restore(state))
	if got := values(epochOf(t, l)...); !slices.Equal(got, first[4:]) {
		t.Errorf("the saved place gives %v, want %v", got, first[4:])
	}
}

func TestRestoreRefusals(t *testing.T) {
	l := jittered(10, 4)
	epochOf(t, l)
	for want, change := range map[string]map[string]*tensor.Tensor{
		"dataset of 11 samples": {"samples": tensor.Scalar(11)},
		"sample 10 of epoch 1":  {"offset": tensor.Scalar(10)},
		"epoch -1":              {"epoch": tensor.Scalar(-1)},
		"not one int64":         {"seed": tensor.Scalar(1.5)},
		`"steps"`:               {"steps": tensor.Scalar(1)},
	} {
		state := expect.Must(l.State())
		maps.Copy(state, change)
		if expect.Error(t, l.Restore(state), want); l.Epoch() != 1 {
			t.Errorf("a refused state moved the loader to epoch %d", l.Epoch())
		}
	}
}

func TestNothingOutlivesTheLoop(t *testing.T) {
	dev := testdev.Open(t)
	broken := errors.New("broken")
	for _, way := range []string{"end", "break", "cancel", "panic", "error"} {
		t.Run(way, func(t *testing.T) {
			defer goleak.VerifyNone(t, goleak.IgnoreCurrent(), ignorePool)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			var busy atomic.Int64
			l := data.NewLoader(made{40, func(i int) (x, y *tensor.Tensor, err error) {
				busy.Add(1)
				defer busy.Add(-1)
				if way == "error" && i >= 13 {
					return nil, nil, broken
				}
				return number(i)
			}}, 4, data.WithDevice(dev), data.WithWorkers(4))
			var kept []data.Batch
			var last error
			func() {
				defer func() {
					if r := recover(); r != nil && r != way {
						panic(r)
					}
				}()
				for b, err := range l.Batches(ctx) {
					if last = err; err != nil {
						continue
					}
					if !slices.Equal(tensor.ToSlice[int](b.X), b.Indices) || testdev.GPU() && b.X.Device() != dev {
						t.Errorf("got %v on %v for samples %v", values(b), b.X.Device(), b.Indices)
					}
					switch kept = append(kept, b); {
					case len(kept) < 3:
					case way == "break":
						return
					case way == "cancel":
						cancel()
					case way == "panic":
						panic(way)
					}
				}
			}()
			if want := map[string]error{"cancel": context.Canceled, "error": broken}[way]; !errors.Is(last, want) || way != "end" && len(kept) != 3 {
				t.Errorf("ended with %v after %d batches, want %v", last, len(kept), want)
			}
			if way == "error" {
				expect.Error(t, last, "sample 13:")
			}
			for _, b := range kept {
				if _, _, err := (data.Tensors{X: b.Y}).At(0); !errors.Is(err, tensor.ErrReleased) {
					t.Errorf("using a past batch gives %v", err)
				}
			}
			if live := dev.Memory().Live; live != 0 || busy.Load() != 0 {
				t.Errorf("%d bytes are live and %d workers busy", live, busy.Load())
			}
		})
	}
}

func TestPrefetch(t *testing.T) {
	const ahead = 3
	asked := make(chan int, 100)
	l := data.NewLoader(made{100, func(i int) (x, y *tensor.Tensor, err error) {
		asked <- i
		return number(i)
	}}, 1, data.WithPrefetch(ahead))
	for range l.Batches(t.Context()) {
		for range 1 + ahead {
			<-asked // hangs unless the loader works while the loop does
		}
		break
	}
	if len(asked) > 0 {
		t.Errorf("sample %d was prepared too", <-asked)
	}
}

func TestLoaderRefusals(t *testing.T) {
	set := made{8, number}
	except := func(x, y *tensor.Tensor) data.Dataset {
		return made{8, func(i int) (*tensor.Tensor, *tensor.Tensor, error) {
			if i == 2 {
				return x, y, nil
			}
			return number(i)
		}}
	}
	for want, l := range map[string]*data.Loader{
		"dataset is empty":                      data.NewLoader(data.Tensors{}, 4),
		"batch size 0":                          data.NewLoader(set, 0),
		"workers 0":                             data.NewLoader(set, 4, data.WithWorkers(0)),
		"prefetch -1":                           data.NewLoader(set, 4, data.WithPrefetch(-1)),
		"rank 2 is out of range for 2":          data.NewLoader(set, 4, data.WithShard(2, 2)),
		"8 samples do not fill a batch of 9":    data.NewLoader(set, 9, data.WithoutShortBatch()),
		"transform is nil":                      data.NewLoader(set, 4, data.WithTransforms(nil)),
		"sample 0: RandomFlip":                  data.NewLoader(set, 4, data.WithTransforms(data.RandomFlip())),
		"sample 2: its input is uint8 [3]":      data.NewLoader(except(ramp(3), tensor.Scalar(1)), 4),
		"sample 2: its target is nil":           data.NewLoader(except(tensor.Scalar(1.0), nil), 4),
		"sample 2: the input is nil":            data.NewLoader(except(nil, nil), 4),
		"3 inputs, but the targets have shape":  data.NewLoader(data.Tensors{X: ramp(3), Y: ramp(2)}, 4),
		"index 8 is out of range for 8 samples": data.NewLoader(data.Subset(set, []int{0, 8}), 4),
	} {
		err := failure(t.Context(), l)
		if expect.Error(t, err, want); !errors.Is(err, tensor.ErrInvalid) {
			t.Errorf("%v is not ErrInvalid", err)
		}
	}
}

func TestViewsWithoutTargets(t *testing.T) {
	b := epochOf(t, data.NewLoader(data.Tensors{X: ramp(3, 2).Transpose(0, 1)}, 2))[0]
	if got := fmt.Sprint(b.X.Shape(), tensor.ToSlice[int](b.X)); got != "[2 3] [1 3 5 2 4 6]" || b.Y != nil {
		t.Errorf("got %s", got)
	}
}

func TestSplit(t *testing.T) {
	picked, rest, err := data.Split(made{20, number}, 5, 1)
	expect.OK(t, err)
	all := slices.Concat(values(epochOf(t, data.NewLoader(picked, 20))...), values(epochOf(t, data.NewLoader(rest, 20))...))
	if picked.Len() != 5 || slices.IsSorted(all) || len(all) != 20 || len(slices.Compact(slices.Sorted(slices.Values(all)))) != 20 {
		t.Errorf("picked %d of %v", picked.Len(), all)
	}
	_, _, err = data.Split(picked, 6, 1)
	expect.Error(t, err, "6 of 5")
}

// BenchmarkLoader makes batches of 256 with CIFAR-10's usual augmentation, and uploads them.
func BenchmarkLoader(b *testing.B) {
	const n = 50_000
	l := data.NewLoader(data.Tensors{X: ramp(n, 3, 32, 32), Y: tensor.Zeros(tensor.Int64, n)}, 256, data.WithShuffle(),
		data.WithTransforms(data.RandomCrop(32, 32, 4), data.RandomFlip(), data.Normalize([]float64{0.5}, []float64{0.25})),
		data.WithDevice(testdev.Shared(b)))
	b.ReportAllocs()
	b.ResetTimer()
	for done := 0; done < b.N; {
		for _, err := range l.Batches(b.Context()) {
			expect.OK(b, err)
			if done++; done == b.N {
				break
			}
		}
	}
}
