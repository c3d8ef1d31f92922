//go:build unix

package store

import (
	"fmt"
	"syscall"
)

// Afford reports whether a block of this size would end the process: the system might
// refuse it to Go's heap, or promise memory that it does not have.
func Afford(size int) error {
	if size < 1<<30 {
		return nil
	}
	if !ExceedsMemory(size) {
		trial, err := syscall.Mmap(-1, 0, size, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_ANON|syscall.MAP_PRIVATE)
		if err == nil {
			return syscall.Munmap(trial)
		}
	}
	return fmt.Errorf("the host cannot allocate %d bytes: %w", size, ErrOutOfMemory)
}
