package checkpoint

import (
	"fmt"
	"math"
	"runtime/debug"

	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/tensor"
)

// A budget is the bytes that a file's contents may still unpack to.
type budget struct{ left, limit, fileSize uint64 }

func newBudget(fileSize int64) *budget {
	const packing = 1100 // zip cannot do better than 1032 to 1
	size := uint64(min(fileSize, 1<<50))
	limit := 16<<20 + packing*size
	return &budget{limit, limit, size}
}

func (b *budget) spend(bytes uint64) error {
	if bytes > b.left {
		return badf("the tensors unpack to more than the limit of %d bytes for a file of this size", b.limit)
	}
	b.left -= bytes
	return nil
}

// afford fails unless the host has room for so many bytes more. Go could only
// end the process on finding that out.
func afford(bytes uint64) error {
	if bytes < 32<<20 {
		return nil
	}
	if bytes > freeMemory() {
		debug.FreeOSMemory()
		if free := freeMemory(); bytes > free {
			return tooLarge(fmt.Sprintf("it needs %d MiB of memory, and %d MiB are free", bytes>>20, free>>20))
		}
	}
	if bytes > math.MaxInt || store.Afford(int(bytes)) != nil {
		return tooLarge(fmt.Sprintf("it needs %d MiB of memory, which this process cannot have", bytes>>20))
	}
	return nil
}

type tooLarge string

func (e tooLarge) Error() string { return string(e) }
func (tooLarge) Unwrap() []error { return []error{tensor.ErrOutOfMemory, ErrFormat} }
