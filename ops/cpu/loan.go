package cpu

import (
	"github.com/spoolml/spool/internal/cpu/dense"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// A loan is scratch memory that is freed together.
type loan struct {
	b      *backend
	leases []lease
}

func borrow[T any](l *loan, n int) []T {
	data, buf := scratch[T](l.b, n)
	l.leases = append(l.leases, buf)
	return data
}

// widened returns the memory of a float tensor, which may be nil, as numbers of its Wide type.
func widened[T dense.Float](l *loan, x *tensor.Tensor) []T {
	if x == nil || x.DType() == dtypeOf[T]() {
		return kernel.Data[T](x)
	}
	src := arrayOf[T](x)
	dst := borrow[T](l, len(src.bytes)/x.DType().Size())
	src.loadAll(dst, 0)
	return dst
}

func (l *loan) release() {
	for _, buf := range l.leases {
		buf.Release()
	}
}

// rooms lends each worker a piece of scratch memory of each of the given sizes.
func rooms[T any](l *loan, workers int, sizes ...int) [][][]T {
	total := 0
	for _, size := range sizes {
		total += dense.Padded(size)
	}
	memory, all := borrow[T](l, workers*total), make([][][]T, workers)
	for worker := range all {
		all[worker] = make([][]T, len(sizes))
		for i, size := range sizes {
			all[worker][i], memory = memory[:size:size], memory[dense.Padded(size):]
		}
	}
	return all
}
