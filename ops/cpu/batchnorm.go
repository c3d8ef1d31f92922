package cpu

import (
	"math"

	"github.com/spoolml/spool/internal/cpu/vec"
	"github.com/spoolml/spool/internal/kernel"
)

// normEngine is what the profiler calls the CPU's BatchNorm.
const normEngine = "cpu"

// BatchNorm makes two passes over x in training, and one in evaluation.
func (b *backend) BatchNorm(bn *kernel.BatchNorm) string {
	computing(bn.X.DType(), batchNorm[float32], batchNorm[float64], nil)(b, bn)
	return normEngine
}

// A normalizer is y = (x − mean)·gain + bias, by lane. The forward and backward
// passes make theirs alike, so they agree on which side of the rectifier each
// element falls.
type normalizer[T number] struct {
	*grid
	k                *vec.Kernels[T]
	mean, gain, bias []T
	slope, bound     T
	curve            curve[T]
}

// newNormalizer keeps its coefficients in room, which has three times the lanes.
func newNormalizer[T number](g *grid, n *kernel.Norm, room, mean, invStd []T) *normalizer[T] {
	scale, bias := kernel.Data[T](n.Scale), kernel.Data[T](n.Bias)
	m := &normalizer[T]{grid: g, k: vec.For[T](), slope: 1, bound: T(math.Inf(1)), curve: curve[T]{n.Curve, n.X.DType()}}
	m.mean, m.gain, m.bias = spread(g, room, mean, nil), spread(g, room[g.lanes:], invStd, scale), spread(g, room[2*g.lanes:], bias, nil)
	if n.Act.On() {
		m.slope, m.bound = T(n.Act.Slope), T(n.Act.Max)
	}
	return m
}

func valueOr[T any](s []T, i int, absent T) T {
	if s == nil {
		return absent
	}
	return s[i]
}

// apply normalises the tile that starts at lo and adds z, which may be nil.
func (m *normalizer[T]) apply(y, x, z []T, lo int, rectify bool) {
	slope, bound := m.slope, m.bound
	if !rectify {
		slope, bound = 1, T(math.Inf(1))
	}
	for b := range m.blocks(lo, lo+len(x)) {
		m.k.Normalize[m.by](of(b, y), of(b, x), of(b, z), rest(m.mean, b.lane), rest(m.gain, b.lane), rest(m.bias, b.lane), b.width, slope, bound)
	}
}

func batchNorm[T number](b *backend, bn *kernel.BatchNorm) {
	g := newGrid(&bn.Norm)
	room, buf := scratch[T](b, 3*g.lanes+2*g.channels)
	defer buf.Release()
	mean, invStd := room[3*g.lanes:][:g.channels], room[3*g.lanes+g.channels:]

	// Everything that can fail comes before the running statistics change.
	var stats []moments
	if bn.Training {
		stats = statistics[T](b, &g, &bn.Norm)
	}

	runningMean, runningVar := kernel.Data[T](bn.RunningMean), kernel.Data[T](bn.RunningVar)
	for c := range mean {
		var s moments
		if bn.Training {
			s = stats[c]
		} else {
			s = moments{float64(runningMean[c]), float64(runningVar[c])}
		}
		mean[c], invStd[c] = T(s.mean), T(1/math.Sqrt(s.variance+bn.Eps))
	}
	copy(kernel.Data[T](bn.Mean), mean)
	copy(kernel.Data[T](bn.InvStd), invStd)
	if bn.Training {
		track[T](bn, stats)
	}
	if bn.Y == nil {
		return
	}

	m, mask := newNormalizer(&g, &bn.Norm, room, mean, invStd), kernel.Data[byte](bn.Mask)
	x, z, y := arrayOf[T](bn.X), arrayOf[T](bn.Residual), arrayOf[T](bn.Y)
	g.sweep(func(w *workspace, lo, hi int) {
		dst := y.target(tileOf[T](w, 0), lo, 1, hi-lo)
		m.apply(dst, x.read(tileOf[T](w, 1), lo, 1, hi-lo), z.read(tileOf[T](w, 2), lo, 1, hi-lo), lo, mask == nil)
		if mask != nil {
			m.k.RectifyMask(dst, mask[lo/8:], m.slope, m.bound)
		}
		if bn.Curve != nil {
			m.curve.apply(dst, dst, nil, y.dtype)
		}
		y.write(dst, lo, 1)
	})
}

// moments are a channel's mean and biased variance.
type moments struct{ mean, variance float64 }

// meanSamples is how many of a channel's values make the guess at its mean.
const meanSamples = 8

// samplePlace spreads samples over n values by steps of the golden ratio, which
// do not fall in with rows or images.
func samplePlace(i, n int) int {
	_, place := math.Modf(float64(i+1) * math.Phi)
	return int(place * float64(n))
}

// statistics sums each value's distance from a guess at the mean, and its square.
// A few samples nearly always give a guess so close that little cancels. When
// they do not, or when T overflows, a second pass in float64 starts from the
// first one's result.
func statistics[T number](b *backend, g *grid, n *kernel.Norm) []moments {
	const farthest = 3 // standard deviations from the guess to the mean
	stats, count := make([]moments, n.Channels), n.Outer*n.Inner
	guess, buf := scratch[T](b, 2*n.Channels)
	defer buf.Release()
	x, sample := arrayOf[T](n.X), guess[n.Channels:]
	for i := range meanSamples {
		at := samplePlace(i, count)
		for c, v := range x.read(sample, at/n.Inner*n.Channels*n.Inner+at%n.Inner, n.Inner, n.Channels) {
			stats[c].mean += float64(v) / meanSamples
		}
	}
	for c, s := range stats {
		if guess[c] = T(s.mean); !finite(s.mean) {
			guess[c] = 0
		}
		stats[c].mean = float64(guess[c])
	}
	refine[T](b, g, n, stats)
	again := false
	for c, s := range stats {
		miss := s.mean - float64(guess[c])
		if sure := miss*miss <= farthest*farthest*s.variance && finite(s.variance); !sure {
			again = true
			if !finite(s.mean) {
				stats[c].mean = float64(guess[c])
			}
		}
	}
	if again {
		refine[float64](b, g, n, stats)
	}
	return stats
}

// refine replaces guesses at the means, which T can hold, by the statistics.
func refine[T number](b *backend, g *grid, n *kernel.Norm, stats []moments) {
	room, buf := scratch[T](b, g.lanes)
	defer buf.Release()
	for c, s := range stats {
		room[c] = T(s.mean)
	}
	guess := spread(g, room, room[:g.channels], nil)
	x, add := arrayOf[T](n.X), vec.For[T]().Moments[g.by]
	sums, squares, totals := tally(b, g, func(w *workspace, lo, hi int, sums, squares []T) {
		values := x.read(tileOf[T](w, 0), lo, 1, hi-lo)
		for b := range g.blocks(lo, hi) {
			add(rest(sums, b.lane), rest(squares, b.lane), of(b, values), rest(guess, b.lane), b.width)
		}
	})
	defer totals.Release()
	count := float64(n.Outer * n.Inner)
	for c, s := range stats {
		miss := sums[c] / count
		stats[c] = moments{s.mean + miss, max(squares[c]/count-miss*miss, 0)}
	}
}

// track writes the batch's variance, and moves the running statistics.
func track[T number](bn *kernel.BatchNorm, stats []moments) {
	factor := bn.Momentum
	if count := kernel.Data[int64](bn.Count); count != nil {
		count[0]++
		if bn.Cumulative {
			factor = 1 / float64(count[0])
		}
	}
	blend := func(running []T, c int, batch float64) {
		if running != nil {
			running[c] = T((1-factor)*float64(running[c]) + factor*batch)
		}
	}
	variance, runningMean, runningVar := kernel.Data[T](bn.Variance), kernel.Data[T](bn.RunningMean), kernel.Data[T](bn.RunningVar)
	n := float64(bn.Outer * bn.Inner)
	for c, s := range stats {
		if variance != nil {
			variance[c] = T(s.variance)
		}
		if unbiased := s.variance * n / (n - 1); finite(s.mean) && finite(float64(T(unbiased))) {
			blend(runningMean, c, s.mean)
			blend(runningVar, c, unbiased)
		}
	}
}
