package cpu

import (
	"slices"
	"testing"

	"github.com/spoolml/spool/internal/kernel"
)

// Past 2²⁴ places, Nearest's rounding gives one input to many outputs even as an axis shrinks.
func TestGrowingPlaceWithManySources(t *testing.T) {
	const lines, width = 12, tile
	crowded := blend[float32]{starts: slices.Repeat([]int{lines}, lines+2)}
	crowded.starts[0] = 0
	src := make([]float32, lines)
	for i := range lines {
		src[i], crowded.terms = float32(i+1), append(crowded.terms, term{0, i, 1})
	}
	s := newStage(crowded, lines, 1, width, newStage(newBlend[float32](interpolating(kernel.Nearest), 1, width, false), 1, 1, 1, nil))
	got, want := slices.Repeat([]float32{-1}, (lines+1)*width), make([]float32, (lines+1)*width)
	fill(want[:width], 78)
	if s.apply(got, src, 0, lines+1, make([]float32, s.room)); !slices.Equal(got, want) {
		t.Errorf("the first two lines start with %v and %v, want 78 and 0", got[0], got[width])
	}
}
