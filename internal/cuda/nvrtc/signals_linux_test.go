package nvrtc

import (
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"testing"

	"github.com/spoolml/spool/internal/cuda/dl"
)

// The first compilation in a process spoils Go's handler, which would crash this test.
func TestCtrlCStillArrivesAfterCompiling(t *testing.T) {
	if os.Getenv(dl.PathVariable) == "" {
		t.Skipf("needs NVRTC: name its folder in %s", dl.PathVariable)
	}
	heard := make(chan os.Signal, 1)
	signal.Notify(heard, os.Interrupt)
	defer signal.Stop(heard)
	if err := Library.Load(); err != nil {
		t.Fatal(err)
	}
	if _, err := Compile(Source{File: "none.cu", Text: "__global__ void none() {}", Kernel: "none", Arch: 90}); err != nil {
		t.Fatal(err)
	}
	// The crash takes a thread that is on a goroutine's stack when the signal comes.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := syscall.Tgkill(os.Getpid(), syscall.Gettid(), syscall.SIGINT); err != nil {
		t.Fatal(err)
	}
	<-heard
}
