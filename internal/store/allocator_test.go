package store

import (
	"errors"
	"runtime"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// card is a Source of addresses with nothing behind them.
type card struct {
	next           uintptr
	room, poisoned int
}

func (c *card) Alloc(size int) (Region, error) {
	if size > c.room {
		return Region{}, ErrOutOfMemory
	}
	c.room -= size
	c.next += uintptr(size)
	return Region{Addr: c.next + Align - uintptr(size), Size: size}, nil
}

func (c *card) Free(r Region)   { c.room += r.Size }
func (c *card) Poison(r Region) { c.poisoned += r.Size }

func TestBuffersNeverOverlapAndAllComesBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		source := &card{room: 1 << 40}
		a := NewAllocator(new(Home), source)
		var held []*Buffer
		for range 100 {
			if i := rapid.IntRange(-20, 15).Draw(t, "free"); 0 <= i && i < len(held) {
				held[i].Release()
				held = slices.Delete(held, i, i+1)
				continue
			}
			b, err := a.Alloc(rapid.IntRange(1, 5<<20).Draw(t, "size"))
			if err != nil || b.Addr%Align != 0 {
				t.Fatalf("got %v, %v", b, err)
			}
			live := roundUp(b.Size, Align)
			for _, other := range held {
				if live += roundUp(other.Size, Align); b.Addr < other.Addr+uintptr(other.Size) && other.Addr < b.Addr+uintptr(b.Size) {
					t.Fatalf("%+v overlaps %+v", b.Region, other.Region)
				}
			}
			if held = append(held, b); a.Stats().Live != int64(live) {
				t.Fatalf("%+v, want %d live", a.Stats(), live)
			}
		}
		for _, b := range held {
			b.Release()
		}
		if a.Trim(); source.room != 1<<40 || a.Stats().Reserved != 0 {
			t.Fatalf("%+v is left", a.Stats())
		}
	})
}

func TestCacheGivesWayButAPoolDoesNot(t *testing.T) {
	source := &card{room: 10 << 20}
	a := NewAllocator(new(Home), source)
	pool := a.Pool(new(Home), source)
	use := func(a *Allocator, size int) error {
		b, err := a.Alloc(size)
		if err == nil {
			b.Release()
		}
		return err
	}
	if err := errors.Join(use(a, 4<<20), use(pool, 4<<20), use(a, 6<<20)); err != nil {
		t.Fatal(err)
	}
	if err := use(a, 8<<20); !errors.Is(err, ErrOutOfMemory) {
		t.Fatalf("took a graph's memory: %v", err)
	}
	pool.Retire()
	if err := use(a, 8<<20); err != nil {
		t.Fatal(err)
	}
}

func TestPoisonCoversFreedBlocks(t *testing.T) {
	defer func(was bool) { poison = was }(poison)
	poison = true
	source := &card{room: 1 << 30}
	b, err := NewAllocator(new(Home), source).Alloc(Align)
	if err != nil {
		t.Fatal(err)
	}
	if b.Release(); source.poisoned != segmentGrain+Align {
		t.Errorf("poisoned %d bytes, want the fresh segment and the freed block", source.poisoned)
	}
}

func TestExactBuffersFillTheirSegments(t *testing.T) {
	defer func(was bool) { exact = was }(exact)
	exact = true
	a := NewAllocator(&Home{Read: func([]byte, Region) error { return nil }}, &card{room: 1 << 30})
	for _, size := range []int{1000, 3, 1000, 3 << 20, 999, 3} {
		b, err := a.Alloc(size)
		if err != nil {
			t.Fatal(err)
		}
		if whole := b.loan.block.segment.Region; b.Region != whole {
			t.Errorf("%+v lies in %+v", b.Region, whole)
		}
		b.Release()
	}
	if got, want := a.Stats().Reserved, int64(1000+3+3<<20+999); got != want {
		t.Errorf("reserved %d bytes, want %d: each size once", got, want)
	}
}

func TestDerivedDataFollowsTheVersion(t *testing.T) {
	b, built, released := Foreign(new(Home), Region{}, nil), 0, 0
	derive := func() any {
		return b.Derive("key", func() (any, func()) { built++; return built, func() { released++ } })
	}
	first, again := derive(), derive()
	b.Touch()
	stale, second := b.Derived("key"), derive()
	if b.Release(); first != 1 || again != 1 || stale != nil || second != 2 || released != 2 {
		t.Errorf("got %v, %v, %v, %v, and %d releases", first, again, stale, second, released)
	}
}

func TestAReleasedBufferDoesNotHideAForgottenOne(t *testing.T) {
	a := NewAllocator(new(Home), &card{room: 1 << 30})
	alloc := func() *Buffer {
		b, err := a.Alloc(Align)
		if err != nil {
			t.Fatal(err)
		}
		return b
	}
	released, held := alloc(), alloc()
	released.Release()
	alloc() // which has the released one's loan
	for range 1000 {
		if runtime.GC(); a.Stats().Live < 2*Align {
			break
		}
		time.Sleep(time.Millisecond)
	}
	if live := a.Stats().Live; live != Align {
		t.Errorf("%d bytes are lent, want the %d of the buffer that is still held", live, Align)
	}
	runtime.KeepAlive(released)
	held.Release()
}
