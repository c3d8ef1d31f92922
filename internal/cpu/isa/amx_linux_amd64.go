//go:build !purego

package isa

import (
	"syscall"

	"golang.org/x/sys/cpu"
)

// requestAMX asks Linux to let every thread of the process use the tile registers. Linux
// refuses if a signal stack could not hold them; Go's have 32 KiB, which is ample.
func requestAMX() bool {
	const requestPermission, tileData = 0x1023, 18 // ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA
	if x := &cpu.X86; !x.HasAMXTile || !x.HasAMXBF16 || !x.HasAVX512BF16 {
		return false
	}
	_, _, errno := syscall.RawSyscall(syscall.SYS_ARCH_PRCTL, requestPermission, tileData, 0)
	return errno == 0
}
