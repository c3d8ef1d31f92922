package dense

import (
	"math"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"unsafe"

	"pgregory.net/rapid"
)

// check runs a property, in both types, on every instruction set that the
// processor has. The seeds are fixed.
func check[C any](t *testing.T, cases *rapid.Generator[C], count int, single, double func(*trial, C)) {
	t.Helper()
	if testing.Short() || raceDetector() {
		count /= 4
	}
	for seed := range count {
		run(t, seed, cases.Example(seed), single, double)
	}
}

func run[C any](t *testing.T, seed int, c C, properties ...func(*trial, C)) {
	t.Helper()
	runWith(t, kernelSets(), seed, c, properties...)
}

func runWith[C any](t *testing.T, sets []kernelSet, seed int, c C, properties ...func(*trial, C)) {
	t.Helper()
	threads := []int{1, 2, 3, 4, 7, 16}[seed%6]
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(threads))
	for _, set := range sets {
		for _, property := range properties {
			restore := set.use()
			tr := &trial{T: t, rng: rand.New(rand.NewPCG(uint64(seed), 1))}
			property(tr, c)
			tr.checkFences()
			restore()
			if t.Failed() {
				t.Fatalf("with %v on %d threads, seed %d: %+v", set.name, threads, seed, c)
			}
		}
	}
}

// A trial owns buffers that lie between fences of NaN: a read of one spoils
// the result, and a write to one is seen.
type trial struct {
	*testing.T
	rng    *rand.Rand
	fences [][]byte
	lent   atomic.Int32
	mu     sync.Mutex
}

const fenceBytes = 256

// fenced returns memory in which every float is a NaN.
func (t *trial) fenced(bytes int) unsafe.Pointer {
	words := aligned[float64](ceilDiv(bytes+2*fenceBytes, 8))
	for i := range words {
		words[i] = math.Float64frombits(math.MaxUint64)
	}
	all := unsafe.Slice((*byte)(unsafe.Pointer(&words[0])), 8*len(words))
	t.fences = append(t.fences, all[:fenceBytes], all[fenceBytes+bytes:])
	return unsafe.Pointer(&all[fenceBytes])
}

func (t *trial) memory(bytes int, _ bool) (unsafe.Pointer, func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lent.Add(1)
	return t.fenced(bytes), func() { t.lent.Add(-1) }
}

func (t *trial) checkFences() {
	for i, fence := range t.fences {
		for _, b := range fence {
			if b != 0xff {
				t.Errorf("a write went outside buffer %d", i/2)
				return
			}
		}
	}
	if t.lent.Load() != 0 {
		t.Errorf("%d pieces of scratch memory were not freed", t.lent.Load())
	}
}

func blank[T Element](t *trial, n int) []T { return unsafe.Slice((*T)(t.fenced(n*sizeOf[T]())), n) }

func random[T Float](t *trial, n int) []T {
	s := blank[T](t, n)
	for i := range s {
		s[i] = T(t.rng.NormFloat64())
	}
	return s
}

// agree bounds every element's error by a multiple of the result's scale.
func agree[T Float](t *trial, name string, got []T, want []float64) {
	tolerance := 1e-13
	if sizeOf[T]() == 4 {
		tolerance = 2e-5
	}
	squares := 0.0
	for _, x := range want {
		squares += x * x
	}
	scale := 1 + math.Sqrt(squares/float64(len(want)))
	for i, x := range want {
		if !(math.Abs(float64(got[i])-x) <= tolerance*scale) {
			t.Errorf("%T %s[%d] of %d = %v, want %v", got, name, i, len(want), got[i], x)
			return
		}
	}
}

// keepAll returns a Keeper that counts what it packs.
func keepAll(packs *int) Keeper {
	kept := map[any]any{}
	return func(key any, pack func() (any, int)) any {
		if kept[key] == nil {
			kept[key], _ = pack()
			*packs++
		}
		return kept[key]
	}
}

// size draws evenly from [lo, hi], without rapid's lean towards small numbers.
func size(t *rapid.T, lo, hi int) int {
	return lo + rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "size"), uint64(hi))).IntN(hi-lo+1)
}

func oneOf[E any](t *rapid.T, choices ...E) E { return choices[size(t, 0, len(choices)-1)] }

// drawEnding draws the bits of a mode that an Epilogue can have.
func drawEnding(t *rapid.T) int { return 2 * size(t, 0, withReLU-1) }

func randomEpilogue[T Float](t *trial, mode, columns, elements int) Epilogue[T] {
	given := func(bit, n int) []T {
		if mode&bit == 0 {
			return nil
		}
		return random[T](t, n)
	}
	return Epilogue[T]{given(withGain, columns), given(withBias, columns), given(withAddend, elements), mode&withReLU != 0}
}

// applyTo is the definition of an epilogue.
func (e Epilogue[T]) applyTo(sums []float64, columns int) {
	for i := range sums {
		if e.Gain != nil {
			sums[i] *= float64(e.Gain[i%columns])
		}
		if e.Bias != nil {
			sums[i] += float64(e.Bias[i%columns])
		}
		if e.Addend != nil {
			sums[i] += float64(e.Addend[i])
		}
		if e.ReLU {
			sums[i] = max(sums[i], 0)
		}
	}
}
