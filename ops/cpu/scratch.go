package cpu

import (
	"sync"
	"unsafe"

	"github.com/spoolml/spool/internal/cpu/parallel"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/tensor"
)

const (
	// tile is how many elements a kernel converts or combines at a time: few
	// enough to stay near the core between one step and the next.
	tile = 4096
	// grain is the fewest elements of cheap work that are worth another core.
	grain = 2 * tile
)

// A lease ends with Release, which is called once.
type lease interface{ Release() }

// A scrap is scratch memory that costs no visit to the allocator, whose lock the workers share.
// Go gives an object of this size pages of its own, so it starts on a cache line.
type scrap [32 << 10]byte

var scraps = sync.Pool{New: func() any { return new(scrap) }}

func borrowScrap() *scrap {
	s := scraps.Get().(*scrap)
	if store.Poisoning() {
		fill(s[:], 0xff)
	}
	return s
}

func (s *scrap) Release() { scraps.Put(s) }

// scratch lends n uninitialised elements, which hold no pointers, until the lease's Release,
// which the caller defers.
func scratch[T any](b *backend, n int) ([]T, lease) {
	size := n * int(unsafe.Sizeof(*new(T)))
	if 0 < size && size <= len(scrap{}) {
		s := borrowScrap()
		return as[T](s[:size:size]), s
	}
	buf, err := b.alloc.Alloc(size)
	kernel.Check(err)
	return unsafe.Slice((*T)(buf.Host), n), buf
}

// lend is the device's dense.Memory.
func (b *backend) lend(bytes int, forTask bool) (p unsafe.Pointer, free func()) {
	if forTask && bytes > len(scrap{}) {
		if d := b.memory.borrowDesk(bytes); d != nil {
			return d.Host, d.Release
		}
	}
	room, buf := scratch[byte](b, bytes)
	return unsafe.Pointer(unsafe.SliceData(room)), buf.Release
}

// A workspace is one goroutine's room for a few tiles of any element type. The
// padding keeps them out of one another's cache sets.
type workspace [6][tile + 40]uint64

var workspaces = sync.Pool{New: func() any { return new(workspace) }}

func borrowWorkspace() *workspace { return workspaces.Get().(*workspace) }

func (w *workspace) release() { workspaces.Put(w) }

// tileOf returns the workspace's i-th tile.
func tileOf[T number](w *workspace, i int) []T {
	return unsafe.Slice((*T)(unsafe.Pointer(&w[i])), tile)
}

// eachTile calls body, in parallel, on the tiles that cover [0, n).
func eachTile(n, grain int, body func(w *workspace, lo, hi int)) {
	parallel.For(ceilDiv(n, tile), grain/tile, func(first, end int) {
		w := borrowWorkspace()
		defer w.release()
		for i := first; i < end; i++ {
			body(w, i*tile, min((i+1)*tile, n))
		}
	})
}

func ceilDiv(n, d int) int { return (n + d - 1) / d }

// like returns an uninitialised tensor with x's shape and strides, gaps and
// repeats included. The caller releases it.
func (b *backend) like(x *tensor.Tensor, dtype tensor.DType) *tensor.Tensor {
	src := kernel.Handle(x)
	buf, err := b.alloc.Alloc(layout.Span(src.Shape(), src.Strides()) * dtype.Size())
	kernel.Check(err)
	return kernel.Tensor(&store.Handle{Buffer: buf, Dims: src.Dims, Steps: src.Steps, Rank: src.Rank, DType: uint8(dtype)})
}

// widen returns a float tensor in its Wide type, with the same strides. The
// caller releases it.
func (b *backend) widen(x *tensor.Tensor) *tensor.Tensor {
	if x.DType() == kernel.Wide(x.DType()) {
		return x.Retain()
	}
	wide := b.like(x, tensor.Float32)
	dst, src := kernel.Data[float32](wide), arrayOf[float32](x)
	parallel.For(len(dst), grain, func(lo, hi int) { src.load(dst[lo:hi], lo, 1) })
	return wide
}

// viaFloat32 runs a kernel that has no half-precision form. If the dense out is
// of a half type, run gets float32 stand-ins with the same shapes and strides,
// and its result is rounded into out. Otherwise it gets the tensors themselves.
// Inputs may be nil.
func (b *backend) viaFloat32(out *tensor.Tensor, in []*tensor.Tensor, run func(out *tensor.Tensor, in []*tensor.Tensor)) {
	if out.DType() == kernel.Wide(out.DType()) {
		run(out, in)
		return
	}
	result := b.like(out, tensor.Float32)
	defer result.Release()
	b.viaWide(in, func(in []*tensor.Tensor) { run(result, in) })
	dst, src := arrayOf[float32](out), kernel.Data[float32](result)
	parallel.For(len(src), grain, func(lo, hi int) { dst.store(src[lo:hi], lo, 1) })
}

// viaWide calls run with float tensors, which may be nil, in their Wide types.
func (b *backend) viaWide(in []*tensor.Tensor, run func(in []*tensor.Tensor)) {
	wide := make([]*tensor.Tensor, len(in))
	defer func() {
		for _, x := range wide {
			x.Release()
		}
	}()
	for i, x := range in {
		if x != nil {
			wide[i] = b.widen(x)
		}
	}
	run(wide)
}

// newMask returns room for n bits, which the caller releases.
func (b *backend) newMask(n int) *tensor.Tensor {
	return kernel.New(b.alloc, tensor.Uint8, layout.RowMajor, ceilDiv(n, 8))
}
