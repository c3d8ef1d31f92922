package store

import (
	"math"
	"testing"
)

func TestExceedsMemory(t *testing.T) {
	if ExceedsMemory(64<<20) || !ExceedsMemory(math.MaxInt) {
		t.Errorf("64 MiB: %v; all addresses: %v", ExceedsMemory(64<<20), ExceedsMemory(math.MaxInt))
	}
}
