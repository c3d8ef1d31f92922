// Package cpu is the device that needs nothing installed.
//
// Its kernels use every core that GOMAXPROCS allows, and give the same bits on
// every run with that many. The float32 ones are assembly for the best of AVX2,
// AVX-512 and NEON that the processor has, and products of bfloat16 use AMX or
// AVX-512 BF16 if it has either. The environment variable SPOOL_ISA ("go", "avx2",
// "avx512", "avx512bf16", "amx" or "neon") picks another set, and the build tag
// purego leaves the assembly out.
package cpu

import (
	"fmt"
	"runtime"
	"time"

	"github.com/spoolml/spool/internal/cpu/isa"
	"github.com/spoolml/spool/internal/cpu/parallel"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/tensor"
)

// New returns a CPU device with a memory cache of its own. Close gives the
// memory back at once; otherwise it goes when the device and its tensors have
// been collected.
//
// If SPOOL_ISA names a set that cannot run here, the device uses the best one
// that can, and says so in its Description and in the error of Synchronize.
func New() tensor.Device { return newBackend(newMemory()).device }

func newBackend(mem *memory) *backend {
	b := &backend{memory: mem}
	b.device = &device{Seal: store.NewSeal(kernel.Backend(b))}
	b.alloc = store.NewAllocator(&store.Home{Device: b.device}, mem)
	b.device.alloc = b.alloc
	// Every buffer leads to the device, through its Home.
	runtime.AddCleanup(b.device, (*memory).freeAll, mem)
	return b
}

// A device is what users hold of a backend.
type device struct {
	store.Seal
	alloc *store.Allocator
}

func (*device) String() string { return "cpu" }

func (*device) Description() string {
	threads := fmt.Sprintf("%d threads", parallel.Workers())
	if parallel.Workers() == 1 {
		threads = "1 thread"
	}
	kernels := isa.Active().String()
	if unit := isa.ActiveUnit(); unit != isa.NoUnit {
		kernels += " and " + unit.String()
	}
	text := fmt.Sprintf("%s CPU, %s kernels, %s", runtime.GOARCH, kernels, threads)
	if err := isa.Err(); err != nil {
		text += fmt.Sprintf(" (%v)", err)
	}
	return text
}

func (d *device) Memory() tensor.MemoryStats { return tensor.MemoryStats(d.alloc.Stats()) }

func (d *device) ResetPeak() { d.alloc.ResetPeak() }

func (d *device) Trim() { d.alloc.Trim() }

// Synchronize has nothing to wait for: a kernel is done when it returns.
func (d *device) Synchronize() error {
	if d.alloc.Home().Closed.Load() {
		return tensor.ErrClosed
	}
	if err := isa.Err(); err != nil {
		return store.Invalid("%v", err)
	}
	return nil
}

func (d *device) Close() error {
	return d.alloc.Close(func() error {
		d.alloc.FreeAll()
		return nil
	})
}

// A backend has the kernels; kernel.Backend documents its methods.
type backend struct {
	device *device
	memory *memory
	alloc  *store.Allocator
}

func (b *backend) Device() tensor.Device { return b.device }

func (b *backend) Allocator() *store.Allocator { return b.alloc }

func (b *backend) Upload(x *tensor.Tensor) *tensor.Tensor {
	y := b.like(x, x.DType())
	dst, src := kernel.Data[byte](y), kernel.Data[byte](x)
	parallel.For(len(src), 4*grain, func(lo, hi int) { copy(dst[lo:hi], src[lo:hi]) })
	runtime.KeepAlive(x)
	return y
}

func (*backend) Now() kernel.Moment { return moment(time.Now()) }

type moment time.Time

func (m moment) Since(earlier kernel.Moment) time.Duration {
	return time.Time(m).Sub(time.Time(earlier.(moment)))
}

func (moment) Release() {}
