package cpu

import (
	"math"
	"os"
	"runtime"
	"slices"
	"strconv"
	"testing"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

// perChannel returns, for each channel, the sum of f over its elements' places.
func perChannel(n *kernel.Norm, f func(i, channel int) float64) []float64 {
	sums := make([]float64, n.Channels)
	for row := range n.Outer * n.Channels {
		for i := row * n.Inner; i < (row+1)*n.Inner; i++ {
			sums[row%n.Channels] += f(i, row%n.Channels)
		}
	}
	return sums
}

// twoPassMoments is the textbook method, in float64.
func twoPassMoments(n *kernel.Norm, x []float64) (mean, variance []float64) {
	count := float64(n.Outer * n.Inner)
	sums := perChannel(n, func(i, _ int) float64 { return x[i] })
	mean = tabulate(n.Channels, func(c int) float64 { return sums[c] / count })
	return mean, perChannel(n, func(i, c int) float64 { return (x[i] - mean[c]) * (x[i] - mean[c]) / count })
}

// normFor returns a training call on x, which is [outer, channels, inner].
func (l *lab) normFor(x *tensor.Tensor) *kernel.BatchNorm {
	wide, channels := kernel.Wide(x.DType()), x.Dim(1)
	positive := func() *tensor.Tensor {
		return l.filled(wide, layout.RowMajor, func() float64 { return float64(1+l.IntN(8)) / 4 }, channels)
	}
	return &kernel.BatchNorm{
		Norm: kernel.Norm{
			Outer: x.Dim(0), Channels: channels, Inner: x.Dim(2), X: x,
			Mean: positive(), InvStd: positive(), Eps: 1e-5, Training: true,
		},
		Variance: positive(), RunningMean: positive(), RunningVar: positive(), Momentum: 0.25,
	}
}

// anyNorm returns a call with any layout and options.
func (l *lab) anyNorm() *kernel.BatchNorm {
	shape, dtype := l.shape(3), oneOf(l, floatDTypes...)
	if l.coin() {
		shape = []int{shape[0] * shape[2], shape[1], 1}
	}
	shape[0] += int(oneIf(shape[0]*shape[2] == 1))
	bn := l.normFor(l.contiguous(dtype, shape...))
	wide := kernel.Wide(dtype)
	bn.Y, bn.Residual = l.contiguous(dtype, shape...), oneOf(l, nil, l.contiguous(dtype, shape...))
	l.wild = false
	bn.Scale, bn.Bias = oneOf(l, nil, l.contiguous(wide, shape[1])), oneOf(l, nil, l.contiguous(wide, shape[1]))
	bn.Act, bn.Eps = oneOf(l, kernel.Rectifier{}, l.rectifier(), l.rectifier()), 0.25
	bn.Count = l.filled(tensor.Int64, layout.RowMajor, func() float64 { return 4 })
	bn.Training, bn.Cumulative = l.IntN(3) > 0, l.coin()
	if bn.Act.On() && l.coin() {
		bn.Mask = maskFor(bn.X)
	}
	return bn
}

func maskFor(x *tensor.Tensor) *tensor.Tensor {
	return tensor.Full(tensor.Uint8, 0x5a, 4*ceilDiv(x.Len(), 32))
}

// preactivation returns x̂ and what goes into the rectifier.
func preactivation(n *kernel.Norm, mean, invStd []float64) (normal, v []float64) {
	x, z, scale, bias := valuesOf(n.X), valuesOf(n.Residual), valuesOf(n.Scale), valuesOf(n.Bias)
	normal, v = make([]float64, len(x)), make([]float64, len(x))
	perChannel(n, func(i, c int) float64 {
		normal[i] = (x[i] - mean[c]) * invStd[c]
		v[i] = normal[i]*valueOr(scale, c, 1) + valueOr(bias, c, 0) + valueOr(z, i, 0)
		return 0
	})
	return normal, v
}

// roundingsFor allows for the plain sums of a float64 reference.
func roundingsFor(n *kernel.Norm, base float64) float64 {
	return base + float64(n.Outer*n.Inner)*oneIf(n.X.DType() == tensor.Float64)
}

func TestBatchNorm(t *testing.T) {
	trials(t, func(l *lab) {
		bn := l.anyNorm()
		runningMean, runningVar := valuesOf(bn.RunningMean), valuesOf(bn.RunningVar)
		mean, variance, roundings := runningMean, runningVar, roundingsFor(&bn.Norm, 32)
		l.b.BatchNorm(bn)
		if bn.Training {
			mean, variance = twoPassMoments(&bn.Norm, valuesOf(bn.X))
			count, factor := float64(bn.Outer*bn.Inner), 0.25-0.05*oneIf(bn.Cumulative)
			for c := range mean {
				if finite(mean[c]) {
					runningMean[c] += factor * (mean[c] - runningMean[c])
					runningVar[c] += factor * (variance[c]*count/(count-1) - runningVar[c])
				}
			}
			l.expect("variance", bn.Variance, variance, roundings)
		}
		invStd := tabulate(bn.Channels, func(c int) float64 { return 1 / math.Sqrt(variance[c]+bn.Eps) })
		l.expect("mean", bn.Mean, mean, roundings)
		l.expect("invstd", bn.InvStd, invStd, roundings)
		l.expect("running mean", bn.RunningMean, runningMean, roundings)
		l.expect("running variance", bn.RunningVar, runningVar, roundings)
		l.expect("count", bn.Count, []float64{4 + oneIf(bn.Training)}, 0)
		_, v := preactivation(&bn.Norm, mean, invStd)
		l.expect("y", bn.Y, tabulate(len(v), func(i int) float64 { return rectified(v[i], bn.Act) }), 4*roundings)
	})
}

// The statistics given here are exact in float32, so the reference and the
// kernel agree even on elements that land on the rectifier's corners.
func TestBatchNormGrad(t *testing.T) {
	trials(t, func(l *lab) {
		bn := l.anyNorm()
		like := func() *tensor.Tensor { return l.contiguous(bn.X.DType(), bn.X.Shape()...) }
		wide, training := kernel.Wide(bn.X.DType()), bn.Training
		bn.Training, bn.Eps = false, 0
		bn.RunningVar = l.filled(wide, layout.RowMajor, func() float64 { return oneOf(l, 1.0, 4, 16) }, bn.Channels)
		l.b.BatchNorm(bn)
		g := &kernel.BatchNormGrad{
			Norm: bn.Norm, DY: like(), DY2: oneOf(l, nil, like()), DX: oneOf(l, nil, like(), like(), like()), DResidual: oneOf(l, nil, like()),
			DScale: l.contiguous(wide, bn.Channels), DBias: l.contiguous(wide, bn.Channels),
		}
		if g.Training = training; bn.Mask != nil {
			g.Residual = nil
		}

		invStd, scale, dy, dy2 := valuesOf(bn.InvStd), valuesOf(bn.Scale), valuesOf(g.DY), valuesOf(g.DY2)
		normal, v := preactivation(&bn.Norm, valuesOf(bn.Mean), invStd)
		dz := tabulate(len(v), func(i int) float64 { return unrectified(dy[i]+valueOr(dy2, i, 0), v[i], bn.Act) })
		dBias := perChannel(&bn.Norm, func(i, _ int) float64 { return dz[i] })
		dScale := perChannel(&bn.Norm, func(i, _ int) float64 { return dz[i] * normal[i] })
		count, dx := float64(bn.Outer*bn.Inner), make([]float64, len(v))
		if l.IntN(5) == 0 {
			count += 3
			g.Total, dBias, dScale = tensorOf(wide, []float64{count}), valuesOf(g.DBias), valuesOf(g.DScale)
		}
		perChannel(&bn.Norm, func(i, c int) float64 {
			if dx[i] = dz[i]; training {
				dx[i] -= dBias[c]/count + normal[i]*dScale[c]/count
			}
			dx[i] *= valueOr(scale, c, 1) * invStd[c]
			return 0
		})

		l.b.BatchNormGrad(g)
		l.expect("dresidual", g.DResidual, dz, 0)
		l.expect("dbias", g.DBias, dBias, 1)
		l.expect("dscale", g.DScale, dScale, 1)
		l.expect("dx", g.DX, dx, 256)
	})
}

func TestBatchNormHardStatistics(t *testing.T) {
	for name, c := range map[string]struct {
		dtype tensor.DType
		value func(l *lab, i int) float64
	}{
		"large mean":         {tensor.Float32, func(l *lab, _ int) float64 { return 1e6 + l.NormFloat64() }},
		"large float64 mean": {tensor.Float64, func(l *lab, _ int) float64 { return 1e9 + l.NormFloat64() }},
		"squares overflow":   {tensor.Float32, func(l *lab, _ int) float64 { return 1e30 * l.NormFloat64() }},
		"sums overflow":      {tensor.Float32, func(l *lab, _ int) float64 { return 3e38 * (2*l.Float64() - 1) }},
		"squares underflow":  {tensor.Float32, func(l *lab, _ int) float64 { return 1e-24 * l.NormFloat64() }},
		"float16 near 6e4":   {tensor.Float16, func(l *lab, _ int) float64 { return 6e4 + 500*l.NormFloat64() }},
		"drift":              {tensor.Float32, func(_ *lab, i int) float64 { return float64(i) }},
		"outliers":           {tensor.Float32, func(l *lab, _ int) float64 { return l.NormFloat64() + 1e5*oneIf(l.IntN(3000) == 0) }},
	} {
		t.Run(name, func(t *testing.T) {
			inEveryLab(t, func(l *lab) {
				for _, shape := range [][]int{{140_000, 1, 1}, {2000, 35, 1}, {2, 3, 20_000}} {
					x := tensorOf(c.dtype, tabulate(layout.Len(shape), func(i int) float64 { return c.value(l, i) }))
					checkStatistics(l, x.Reshape(shape...))
				}
			})
		})
	}
}

// checkStatistics wants the standard deviation within 2e-6, and the mean within
// as much of it, beyond its own rounding.
func checkStatistics(l *lab, x *tensor.Tensor) {
	bn := l.normFor(x)
	bn.Eps = 0
	l.b.BatchNorm(bn)
	mean, variance := twoPassMoments(&bn.Norm, valuesOf(x))
	gotMean, gotInvStd := valuesOf(bn.Mean), valuesOf(bn.InvStd)
	for c := range mean {
		std := math.Sqrt(variance[c])
		if !(math.Abs(gotInvStd[c]*std-1) < 2e-6 && math.Abs(gotMean[c]-mean[c]) < 2e-6*std+0x1p-24*math.Abs(mean[c])) {
			l.Fatalf("shape %v, channel %d: mean %v and deviation %v, want %v and %v", x.Shape(), c, gotMean[c], 1/gotInvStd[c], mean[c], std)
		}
	}
}

// With only two values, the roundings of a long float32 sum all lean one way.
func TestBatchNormOfAMillionSamples(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	inEveryLab(t, func(l *lab) {
		x := tensorOf(tensor.Float32, tabulate(2_000_000, func(int) float64 { return 0.1 + 0.6*oneIf(l.coin()) }))
		checkStatistics(l, x.Reshape(-1, 2, 1))
		checkStatistics(l, x.Reshape(-1, 2, 20))
	})
}

// An outlier under every sample makes the first guess at the mean useless.
func TestBatchNormSurvivesABadGuess(t *testing.T) {
	inEveryLab(t, func(l *lab) {
		x := tabulate(1_000_000, func(int) float64 { return l.NormFloat64() })
		for i := range meanSamples {
			x[samplePlace(i, len(x))] = 1e4
		}
		checkStatistics(l, tensorOf(tensor.Float32, x).Reshape(-1, 1, 1))
	})
}

func TestBatchNormIsRepeatable(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(16))
	inEveryLab(t, func(l *lab) {
		x := tensorOf(tensor.Float32, tabulate(1<<20, func(int) float64 { return l.NormFloat64() })).Reshape(-1, 64, 1)
		var first []float64
		for range 8 {
			bn, sum := l.normFor(x), tensor.Zeros(tensor.Float32, 1, 64, 1)
			l.b.BatchNorm(bn)
			l.b.Reduce(&kernel.Reduce{Op: kernel.Sum, Out: sum, X: x, Scale: 1})
			got := slices.Concat(valuesOf(bn.Mean), valuesOf(bn.InvStd), valuesOf(sum))
			if first == nil {
				first = got
			} else if !slices.Equal(got, first) {
				l.Fatalf("one run gave %v, and another %v", first, got)
			}
		}
	})
}

func TestHalfBatchNormNeedsNoLargeScratch(t *testing.T) {
	inEveryLab(t, func(l *lab) {
		for _, shape := range [][]int{{1 << 14, 64, 1}, {1, 4, 1 << 18}, {4, 1 << 12, 15}} {
			like := func() *tensor.Tensor { return tensor.Zeros(tensor.BFloat16, shape...) }
			bn := l.normFor(like())
			bn.Y, bn.Residual, bn.Act = like(), like(), kernel.Rectifier{Max: 6}
			l.b.BatchNorm(bn)
			l.b.BatchNormGrad(&kernel.BatchNormGrad{Norm: bn.Norm, DY: like(), DX: like(), DScale: bn.RunningMean, DBias: bn.RunningVar})
			if peak := l.b.alloc.Stats().Peak; peak > int64(bn.X.Len()/8+80*bn.Channels) {
				l.Errorf("shape %v took %d bytes of scratch", shape, peak)
			}
		}
	})
}

// The input repeats after a prime number of elements, so the reference needs no
// copy of it.
func TestHugeBatchNorm(t *testing.T) {
	if os.Getenv("SPOOL_HUGE") == "" || strconv.IntSize < 64 {
		t.Skip("needs 9 GB of memory: set SPOOL_HUGE=1")
	}
	const period = 1009
	for _, c := range []struct {
		dtype     tensor.DType
		shape     []int
		tolerance float64
	}{
		{tensor.Float32, []int{1, 64, 128 * 128 * 128}, 1e-4},
		{tensor.Float32, []int{128 * 128 * 128, 64, 1}, 1e-4},
		{tensor.Float16, []int{1<<26 + 1<<16, 32, 1}, 2e-3},
		{tensor.Float16, []int{2, 2, 1<<29 + 1<<16}, 2e-3},
	} {
		l := newLab(t, 1)
		pattern := tensorOf(c.dtype, tabulate(period, func(int) float64 { return 20 + l.NormFloat64() }))
		x, y := kernel.New(l.b.alloc, c.dtype, layout.RowMajor, c.shape...), kernel.New(l.b.alloc, c.dtype, layout.RowMajor, c.shape...)
		for bytes := kernel.Data[byte](x); len(bytes) > 0; {
			bytes = bytes[copy(bytes, kernel.Data[byte](pattern)):]
		}
		bn := l.normFor(x)
		bn.Y = y
		l.b.BatchNorm(bn)

		// Check the last values of the last channel, which lie furthest in.
		values, count, last := valuesOf(pattern), bn.Outer*bn.Inner, bn.Channels-1
		place := func(k int) int { return (k/bn.Inner*bn.Channels+last)*bn.Inner + k%bn.Inner }
		var sum, squares float64
		for k := range count {
			d := values[place(k)%period] - 20
			sum, squares = sum+d, squares+d*d
		}
		mean := sum / float64(count)
		invStd := 1 / math.Sqrt(squares/float64(count)-mean*mean+bn.Eps)
		check := func(name string, want func(normal float64) float64) {
			for k := count - period; k < count; k++ {
				got, want := tensor.Item[float64](y.Reshape(-1).Select(0, place(k))), want((values[place(k)%period]-20-mean)*invStd)
				if !(math.Abs(got-want) <= c.tolerance) {
					t.Fatalf("%v %v: %s[%d] = %v, want %v", c.dtype, c.shape, name, place(k), got, want)
				}
			}
		}
		check("y", func(normal float64) float64 { return normal })
		// With dy = x, nothing is left but what ε keeps from cancelling.
		l.b.BatchNormGrad(&kernel.BatchNormGrad{Norm: bn.Norm, DY: x, DX: y, DScale: bn.RunningMean, DBias: bn.RunningVar})
		check("dx", func(normal float64) float64 { return normal * bn.Eps * invStd * invStd })
		x.Release()
		y.Release()
		l.close()
	}
}
