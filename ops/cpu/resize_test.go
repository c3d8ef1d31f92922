package cpu

import (
	"runtime"
	"slices"
	"testing"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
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

func TestHalfPrecisionIsResizedSomeSamplesAtATime(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1)) // which takes two of these
	l, order := newLab(t, 1), layout.ChannelsLast(4)
	defer l.close()
	for _, dtype := range []tensor.DType{tensor.BFloat16, tensor.Float16} {
		x, y := l.dense(dtype, order, 5, 12, 32, 32), l.dense(dtype, order, 5, 12, 64, 64)
		from := valuesOf(x)
		l.b.Resize(&kernel.Resize{Y: y, X: x, How: kernel.Nearest})
		l.expect("y", y, tabulate(y.Len(), func(i int) float64 { return from[i/128*32+i%64/2] }), 0)
		l.b.ResizeGrad(&kernel.Resize{Y: y, X: x, How: kernel.Nearest})
		l.expect("dx", x, tabulate(x.Len(), func(i int) float64 { return 4 * from[i] }), 0)
	}
}
