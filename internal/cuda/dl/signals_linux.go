//go:build (amd64 || arm64) && !android && !nocuda

package dl

import (
	"syscall"
	"unsafe"
)

// An action is the kernel's struct sigaction.
type action struct{ handler, flags, restorer, mask uintptr }

func sigaction(signal syscall.Signal, set, old *action) {
	// It fails only for a signal that does not exist.
	_, _, _ = syscall.RawSyscall6(syscall.SYS_RT_SIGACTION, uintptr(signal), uintptr(unsafe.Pointer(set)), uintptr(unsafe.Pointer(old)), unsafe.Sizeof(set.mask), 0, 0)
}

// MendSignals comes after any call that may have run NVIDIA's compiler. That takes
// over a few signals while it starts, and then puts Go's handler back without its
// flags, so that the next Ctrl-C would crash the process.
func MendSignals() {
	var sound action
	sigaction(syscall.SIGURG, nil, &sound) // Go always handles this one, and as it does the others
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGXFSZ} {
		var now action
		if sigaction(signal, nil, &now); now.handler == sound.handler && now != sound {
			sigaction(signal, &sound, nil)
		}
	}
}
