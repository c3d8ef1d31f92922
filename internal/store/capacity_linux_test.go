package store

import (
	"math"
	"testing"
)

func TestExceedsMemory(t *testing.T) {
	if exceedsMemory(64<<20) || !exceedsMemory(math.MaxInt) {
		t.Errorf("64 MiB: %v; all addresses: %v", exceedsMemory(64<<20), exceedsMemory(math.MaxInt))
	}
}
