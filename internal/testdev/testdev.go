// Package testdev gives tests the device that SPOOL_DEVICE names.
package testdev

import (
	"cmp"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/spoolml/spool"
	"github.com/spoolml/spool/internal/program"
	"github.com/spoolml/spool/ops/cudnn"
	"github.com/spoolml/spool/tensor"
)

// Most tests keep a megabyte and allocate gigabytes, so the collector would run thousands
// of times. It counts the ballast, which is never touched and so takes no memory.
var ballast []byte //nolint:unused // it only has to exist

func init() { program.Checking, ballast = true, make([]byte, 32<<20) }

// Name returns the name of the device under test: "cpu" unless SPOOL_DEVICE is set.
func Name() string { return cmp.Or(os.Getenv("SPOOL_DEVICE"), "cpu") }

// GPU reports whether the device under test is a GPU.
func GPU() bool { return strings.HasPrefix(Name(), "cuda") }

// NeedGPU skips the test unless the device under test is a GPU.
func NeedGPU(t testing.TB) {
	t.Helper()
	if !GPU() {
		t.Skip("needs a GPU: set SPOOL_DEVICE=cuda")
	}
}

// open forces the GPU engine that SPOOL_ENGINE names, if any.
func open(opts ...cudnn.Option) (tensor.Device, error) {
	engine := cudnn.WithEngine(cudnn.Engine(os.Getenv("SPOOL_ENGINE")))
	return spool.Open(Name(), append([]cudnn.Option{engine}, opts...)...)
}

var shared = sync.OnceValues(func() (tensor.Device, error) { return open() })

// Shared returns one device for the whole process, which spares a GPU from
// loading its kernels and plans for each test. A missing device fails the test.
func Shared(t testing.TB) tensor.Device {
	t.Helper()
	dev, err := shared()
	if err != nil {
		t.Fatal(err)
	}
	return dev
}

// Open returns a device of the test's own, closed when the test ends.
func Open(t testing.TB, opts ...cudnn.Option) tensor.Device {
	t.Helper()
	dev, err := open(opts...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := dev.Close(); err != nil {
			t.Error(err)
		}
	})
	return dev
}
