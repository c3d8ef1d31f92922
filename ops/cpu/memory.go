package cpu

import (
	"fmt"
	"math/bits"
	"runtime"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/spoolml/spool/internal/store"
)

// memory is the store.Source of one device. It has no pointer to the device,
// so that it can clean up after one that was dropped.
type memory struct {
	mu     sync.Mutex
	blocks map[unsafe.Pointer][]byte // by the aligned address that was handed out

	desks   []desk       // one for each core
	hoarded atomic.Int64 // their bytes
}

func newMemory() *memory {
	return &memory{blocks: map[unsafe.Pointer][]byte{}, desks: make([]desk, runtime.NumCPU())}
}

func (m *memory) Alloc(size int) (store.Region, error) {
	align := min(alignment, 1<<bits.Len(uint(max(size, store.Align)-1))) // a small desk needs no huge page
	block, err := reserve(size + align)
	if err != nil {
		return store.Region{}, fmt.Errorf("%w (%w)", store.ErrOutOfMemory, err)
	}
	start := unsafe.Pointer(&block[-uintptr(unsafe.Pointer(&block[0]))%uintptr(align)])
	m.mu.Lock()
	defer m.mu.Unlock()
	m.blocks[start] = block
	return store.Region{Host: start, Size: size}, nil
}

func (m *memory) Free(r store.Region) {
	m.mu.Lock()
	defer m.mu.Unlock()
	unreserve(m.blocks[r.Host])
	delete(m.blocks, r.Host)
}

func (m *memory) freeAll() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, block := range m.blocks {
		unreserve(block)
	}
	clear(m.blocks)
}

func (*memory) Poison(r store.Region) { fill(r.Bytes(), 0xff) }

// fill sets every element of s to v.
func fill[T any](s []T, v T) {
	const seed = 16 // below this a loop beats a call of copy
	done := min(len(s), seed)
	for i := range done {
		s[i] = v
	}
	repeatRow(s, done)
}
