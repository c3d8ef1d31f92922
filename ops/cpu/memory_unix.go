//go:build unix

package cpu

import (
	"golang.org/x/sys/unix"

	"github.com/spoolml/spool/internal/store"
)

// alignment is that of a huge page.
const alignment = 2 << 20

// reserve takes memory from the system, not from Go's heap: there a cache of
// gigabytes would let as much garbage pile up, and a refusal would be fatal.
func reserve(size int) ([]byte, error) {
	if store.ExceedsMemory(size) {
		return nil, unix.ENOMEM
	}
	block, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err == nil {
		adviseHugePages(block)
	}
	return block, err
}

func unreserve(block []byte) {
	_ = unix.Munmap(block) // fails only for what Mmap did not return
}
