package store

import (
	"cmp"
	"errors"
	"runtime"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func mustAlloc(t rapid.TB, a *Allocator, size int) *Buffer {
	t.Helper()
	b, err := a.Alloc(size)
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func TestCacheIsBoundedWhileSizesGrow(t *testing.T) {
	for home, slack := range map[*Home]int64{new(Home): 4 << 20, cardHome(): 128 << 20} {
		a := NewAllocator(home, &card{room: 1 << 50})
		for size := 1 << 20; size < 4<<30; size += size / 50 {
			x, y := mustAlloc(t, a, size), mustAlloc(t, a, size/3)
			if stats := a.Stats(); stats.Reserved > 2*stats.Peak+slack {
				t.Fatalf("at %d bytes: %+v", size, stats)
			}
			x.Release()
			y.Release()
		}
	}
}

func cardHome() *Home { return &Home{Read: func([]byte, Region) error { return nil }} }

func TestOnlyTheHostTradesSmallSegmentsForALargeOneAtOnce(t *testing.T) {
	for home, want := range map[*Home]int64{new(Home): 40 << 20, cardHome(): 72 << 20} {
		a := NewAllocator(home, &card{room: 1 << 30})
		for _, b := range []*Buffer{mustAlloc(t, a, 16<<20), mustAlloc(t, a, 16<<20)} {
			b.Release()
		}
		if mustAlloc(t, a, 40<<20).Release(); a.Stats().Reserved != want {
			t.Errorf("on the host: %t; %d bytes are reserved, want %d", home.OnHost(), a.Stats().Reserved, want)
		}
	}
}

// Going to the source is slow, and on a GPU it waits for the queued work.
func TestRepeatedWorkStopsGoingToTheSource(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		source := &card{room: 1 << 50}
		a := NewAllocator(rapid.SampledFrom([]*Home{new(Home), cardHome()}).Draw(t, "home"), source)
		sizes := rapid.SliceOfN(rapid.IntRange(1, 1<<30), 1, 60).Draw(t, "sizes")
		window := rapid.IntRange(1, 5).Draw(t, "window")
		for range 30 {
			before := source.next
			var held []*Buffer
			for i, size := range sizes {
				if held = append(held, mustAlloc(t, a, size)); i >= window {
					held[i-window].Release()
				}
			}
			for _, b := range held[max(len(held)-window, 0):] {
				b.Release()
			}
			if source.next == before {
				return
			}
		}
		t.Fatal("each round still takes new segments")
	})
}

func TestManyFragmentsStaySortedInShortRuns(t *testing.T) {
	a := NewAllocator(new(Home), &card{room: 1 << 40})
	var held []*Buffer
	for i := range 20 * longestRun {
		held = append(held, mustAlloc(t, a, Align*(1+i%7)))
	}
	for _, parity := range []int{0, 1} {
		for i := parity; i < len(held); i += 2 {
			held[i].Release()
		}
		runs := a.idle[1].runs
		byFit := func(a, b *block) int {
			return cmp.Or(a.size-b.size, a.segment.serial-b.segment.serial, a.offset-b.offset)
		}
		if !slices.IsSortedFunc(slices.Concat(runs...), byFit) || slices.ContainsFunc(runs, func(r []*block) bool { return len(r) > longestRun }) {
			t.Fatal("the runs are out of order, or too long")
		}
	}
	if a.Trim(); a.Stats().Reserved != 0 {
		t.Errorf("%+v is left", a.Stats())
	}
}

func TestPackedFormsAreCountedBoundedAndDropped(t *testing.T) {
	const size = 8 << 20
	a := NewAllocator(new(Home), &card{})
	pack := func(b *Buffer, key int) {
		for range 2 {
			a.Packed(b, key, func() (any, int) { return key, size })
		}
	}
	for name, drop := range map[string]func(*Buffer){
		"Touch": (*Buffer).Touch, "Written": (*Buffer).Written, "Expose": (*Buffer).Expose, "Release": (*Buffer).Release,
		"Trim": func(*Buffer) { a.Trim() },
	} {
		b := Foreign(new(Home), Region{Size: size}, nil)
		if pack(b, 0); a.Stats() != (Stats{Reserved: size}) {
			t.Errorf("one form counts as %+v", a.Stats())
		}
		if drop(b); a.Stats().Reserved != 0 {
			t.Errorf("%s leaves %+v", name, a.Stats())
		}
	}

	b := Foreign(new(Home), Region{Size: size}, nil)
	for key := range 100 {
		if pack(b, key); a.Stats().Reserved > (packedShare+1)*size {
			t.Fatalf("%d forms of one buffer hold %+v", key+1, a.Stats())
		}
	}
	for range 500 {
		if runtime.GC(); a.Stats().Reserved == 0 {
			return
		}
		time.Sleep(10 * time.Millisecond)
	}
	t.Errorf("a collected buffer leaves %+v", a.Stats())
}

func TestAFormPackedDuringAWriteIsNotKept(t *testing.T) {
	a, b := NewAllocator(new(Home), &card{}), Foreign(new(Home), Region{}, nil)
	a.Packed(b, 0, nil)
	a.Packed(b, 0, func() (any, int) {
		b.Written()
		return "old", 1
	})
	for range 3 {
		if got := a.Packed(b, 0, func() (any, int) { return "new", 2 }); got == "old" {
			t.Fatal("the old form is still served")
		}
	}
	if got := a.Stats().Reserved; got != 2 {
		t.Errorf("%d bytes are counted, want the new form's 2", got)
	}
}

func TestTheLastUserFreesAClosedDevice(t *testing.T) {
	a, ends := NewAllocator(new(Home), &card{}), 0
	pool := a.Pool(new(Home), &card{})
	end := func() error { ends++; return nil }
	if err := errors.Join(a.Home().Enter(), pool.Home().Enter(), a.Close(end), a.Close(end)); err != nil {
		t.Fatal(err)
	}
	if err := pool.Home().Enter(); !errors.Is(err, ErrClosed) {
		t.Errorf("entered a closed device: %v", err)
	}
	if a.Home().Leave(); ends != 0 {
		t.Error("freed under a user")
	}
	if pool.Home().Leave(); ends != 1 {
		t.Errorf("freed %d times", ends)
	}
}
