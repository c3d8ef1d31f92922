package cpu

import (
	"testing"

	"github.com/spoolml/spool/internal/store"
)

func TestDesksAreLentOnceCountedAndGivenBack(t *testing.T) {
	m := newMemory()
	m.desks = make([]desk, 2)
	dev := newBackend(m).device
	expect := func(when string, want int64) {
		t.Helper()
		if got := dev.Memory(); got.Reserved != want || got.Live != 0 {
			t.Errorf("%s the device has %+v, want %d bytes reserved and none live", when, got, want)
		}
	}
	small, large := m.borrowDesk(1000), m.borrowDesk(largestDesk/2+1)
	if small == large || small.Size != 1024 || large.Size != largestDesk || uintptr(small.Host)%store.Align != 0 {
		t.Fatalf("the desks are %+v and %+v", small.Region, large.Region)
	}
	if m.borrowDesk(1) != nil {
		t.Error("a desk was lent twice")
	}
	expect("with two desks", 1024+largestDesk)

	small.Release()
	if m.borrowDesk(largestDesk+1) != nil {
		t.Error("a desk grew past the limit")
	}
	m.borrowDesk(largestDesk).Release()
	expect("once the first has grown", 2*largestDesk)

	dev.Trim()
	fill(large.Bytes(), 1)
	expect("after Trim with one in use", largestDesk)
	large.Release()
	if err := dev.Close(); err != nil || len(m.blocks) != 0 {
		t.Errorf("Close returned %v, and left %d blocks", err, len(m.blocks))
	}
	expect("after Close", 0)
}

func TestNoMoreDesksGetMemoryThanAreInUseAtOnce(t *testing.T) {
	m := newMemory()
	m.desks = make([]desk, 64)
	defer m.freeAll()
	held := m.borrowDesk(1024)
	for range len(m.desks) { // as when tasks are interrupted, and others run on their core
		next := m.borrowDesk(1024)
		held.Release()
		held = next
	}
	if m.Hoarded() > 8*1024 { // the usual ones of a few cores may be among them
		t.Errorf("two desks in use at a time hold %d bytes", m.Hoarded())
	}
}
