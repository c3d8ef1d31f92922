package cpu

import (
	"math"

	"github.com/spoolml/spool/internal/cpu/parallel"
	"github.com/spoolml/spool/internal/cpu/vec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// A group's sums are made of its channels', and to BatchNorm's loops a sample is a batch.
// Taking one at a time keeps it in the cache from the first pass to the second.

// sampleNorm describes sample i of x, [N, channels, places], to those loops.
func sampleNorm(x *tensor.Tensor, i int) *kernel.Norm {
	n := &kernel.Norm{Outer: x.Dim(2), Channels: x.Dim(1), Inner: 1, X: x.Select(0, i)}
	if kernel.Planar(x) {
		n.Outer, n.Inner = n.Inner, n.Outer
	}
	return n
}

func sampleOf[T number](x *tensor.Tensor, i int) array[T] {
	if x == nil {
		return array[T]{}
	}
	return arrayOf[T](x.Select(0, i))
}

func eachSample(x *tensor.Tensor, body func(i int)) {
	parallel.For(x.Dim(0), grain/(x.Dim(1)*x.Dim(2)), func(lo, hi int) {
		for i := lo; i < hi; i++ {
			body(i)
		}
	})
}

// byChannel returns a normalizer whose coefficients, kept in room, f gives for each channel.
func byChannel[T number](g *grid, room []T, f func(c int) [3]T) *normalizer[T] {
	nth := func(i int) []T { return spread(g, room[i*g.lanes:], func(c int) T { return f(c)[i] }) }
	return &normalizer[T]{grid: g, k: vec.For[T](), mean: nth(0), gain: nth(1), bias: nth(2)}
}

func groupNorm[T number](b *backend, n *kernel.RowNorm) {
	scale, bias, size := kernel.Data[T](n.Scale), kernel.Data[T](n.Bias), n.X.Dim(1)/n.Groups
	eachSample(n.X, func(i int) {
		norm := sampleNorm(n.X, i)
		g := newGrid(norm)
		stats := statistics[T](b, &g, norm)
		mean, invStd := rest(kernel.Data[T](n.Mean), i*n.Groups), kernel.Data[T](n.InvStd)[i*n.Groups:]
		for group := range n.Groups {
			var whole moments
			channels := stats[group*size:][:size]
			if mean != nil {
				for _, s := range channels {
					whole.mean += s.mean
				}
				whole.mean /= float64(size)
				mean[group] = T(whole.mean)
			}
			for _, s := range channels {
				whole.variance += s.variance + (s.mean-whole.mean)*(s.mean-whole.mean)
			}
			invStd[group] = T(1 / math.Sqrt(whole.variance/float64(size)+n.Eps))
		}
		room, buf := scratch[T](b, 3*g.lanes)
		defer buf.Release()
		m := byChannel(&g, room, func(c int) [3]T {
			return [3]T{valueOr(mean, c/size, 0), invStd[c/size] * valueOr(scale, c, 1), valueOr(bias, c, 0)}
		})
		x, y := sampleOf[T](n.X, i), sampleOf[T](n.Y, i)
		g.sweep(func(w *workspace, lo, hi int) {
			dst := y.target(tileOf[T](w, 0), lo, 1, hi-lo)
			m.apply(dst, x.read(tileOf[T](w, 1), lo, 1, hi-lo), nil, lo, false)
			y.write(dst, lo, 1)
		})
	})
}

func groupNormGrad[T number](b *backend, n *kernel.RowNormGrad) {
	channels, scale := n.X.Dim(1), kernel.Data[T](n.Scale)
	size := channels / n.Groups
	parts, partsBuf := scratch[float64](b, n.X.Dim(0)*2*channels)
	defer partsBuf.Release()
	eachSample(n.X, func(i int) {
		g := newGrid(sampleNorm(n.X, i))
		mean, invStd := rest(kernel.Data[T](n.Mean), i*n.Groups), kernel.Data[T](n.InvStd)[i*n.Groups:]
		x, dy, addend, dx := sampleOf[T](n.X, i), sampleOf[T](n.DY, i), sampleOf[T](n.Addend, i), sampleOf[T](n.DX, i)
		room, buf := scratch[T](b, 6*g.lanes)
		defer buf.Release()
		centred := normAdjoint[T]{normalizer: byChannel(&g, room, func(c int) [3]T { return [3]T{valueOr(mean, c/size, 0)} })}
		sums, dots, totals := tally(b, &g, func(w *workspace, lo, hi int, sums, dots []T) {
			centred.addSums(sums, dots, x.read(tileOf[T](w, 0), lo, 1, hi-lo), dy.read(tileOf[T](w, 1), lo, 1, hi-lo), lo)
		})
		defer totals.Release()
		drift, tilt, part := make([]float64, n.Groups), make([]float64, n.Groups), parts[i*2*channels:]
		for c := range channels {
			inverse := float64(invStd[c/size])
			part[c], part[channels+c] = sums[c], dots[c]*inverse
			share := float64(valueOr(scale, c, 1)) * inverse / float64(size*n.X.Dim(2))
			if tilt[c/size] -= share * inverse * part[channels+c]; mean != nil {
				drift[c/size] -= share * sums[c]
			}
		}
		if n.DX == nil {
			return
		}
		fromDY := byChannel(&g, room, func(c int) [3]T { return [3]T{1: invStd[c/size] * valueOr(scale, c, 1)} })
		fromX := byChannel(&g, room[3*g.lanes:], func(c int) [3]T {
			return [3]T{valueOr(mean, c/size, 0), T(tilt[c/size]), T(drift[c/size])}
		})
		g.sweep(func(w *workspace, lo, hi int) {
			read := func(a *array[T], slot int) []T { return a.read(tileOf[T](w, slot), lo, 1, hi-lo) }
			sum, dst := tileOf[T](w, 0)[:hi-lo], dx.target(tileOf[T](w, 1), lo, 1, hi-lo)
			fromDY.apply(sum, read(&dy, 2), nil, lo, false)
			if n.Addend == nil {
				fromX.apply(dst, read(&x, 2), sum, lo, false)
			} else {
				fromX.apply(sum, read(&x, 2), sum, lo, false)
				fromX.k.Map[kernel.Add](dst, sum, read(&addend, 2), nil, 0, 0)
			}
			dx.write(dst, lo, 1)
		})
	})
	writeSums[T](n, parts, 2*channels)
}
