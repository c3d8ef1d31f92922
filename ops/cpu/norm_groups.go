package cpu

import (
	"math"

	"github.com/spoolml/spool/internal/cpu/parallel"
	"github.com/spoolml/spool/internal/cpu/vec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// To BatchNorm's loops a sample is a batch. Taking one at a time keeps it in the cache from
// the first pass to the second. A small sample has few elements for each channel, so the
// work for each channel is kept to plain loops.

// sampleNorm describes sample i of x, [N, channels, places], to those loops, with so many
// neighbouring channels taken as one.
func sampleNorm(x *tensor.Tensor, i, size int) *kernel.Norm {
	n := &kernel.Norm{Outer: x.Dim(2), Channels: x.Dim(1) / size, Inner: size, X: x.Select(0, i)}
	if kernel.Planar(x) {
		n.Outer, n.Inner = 1, size*x.Dim(2)
	}
	return n
}

// grouped returns the grid that takes so many neighbouring channels as one.
func (g grid) grouped(size int) grid {
	if g.channels /= size; g.by == vec.ByRow {
		g.width, g.lanes = g.width*size, g.channels
	} else {
		g.repeat *= size
	}
	return g
}

func sampleOf[T number](x *tensor.Tensor, i int) array[T] {
	if x == nil {
		return array[T]{}
	}
	return arrayOf[T](x.Select(0, i))
}

// eachSample calls body, in parallel, with room for so many values for each of g's lanes.
func eachSample[T number](b *backend, x *tensor.Tensor, g *grid, values int, body func(i int, room []T)) {
	parallel.For(x.Dim(0), grain/g.n, func(lo, hi int) {
		room, buf := scratch[T](b, values*g.lanes)
		defer buf.Release()
		for i := lo; i < hi; i++ {
			body(i, room)
		}
	})
}

// groupsOf returns sample i's part of x, which has a value for each group and may be nil.
func groupsOf[T number](groups int, x *tensor.Tensor, i int) []T {
	if x == nil {
		return nil
	}
	return kernel.Data[T](x)[i*groups:][:groups]
}

func groupNorm[T number](b *backend, n *kernel.RowNorm) {
	size, g := n.X.Dim(1)/n.Groups, newGrid(sampleNorm(n.X, 0, 1))
	groups := g.grouped(size)
	eachSample(b, n.X, &g, 3, func(i int, room []T) {
		mean, invStd := groupsOf[T](n.Groups, n.Mean, i), groupsOf[T](n.Groups, n.InvStd, i)
		norm := sampleNorm(n.X, i, size)
		norm.Scale, norm.Bias = n.Scale, n.Bias
		for group, s := range statistics[T](b, &groups, norm) {
			if mean != nil {
				mean[group] = T(s.mean)
			} else {
				s.variance += s.mean * s.mean
			}
			invStd[group] = T(1 / math.Sqrt(s.variance+n.Eps))
		}
		m := newNormalizer(&g, norm, room, mean, invStd)
		x, y := sampleOf[T](n.X, i), sampleOf[T](n.Y, i)
		g.sweep(func(w *workspace, lo, hi int) {
			dst := y.target(tileOf[T](w, 0), lo, 1, hi-lo)
			m.apply(dst, x.read(tileOf[T](w, 1), lo, 1, hi-lo), nil, lo, false)
			y.write(dst, lo, 1)
		})
	})
}

func groupNormGrad[T number](b *backend, n *kernel.RowNormGrad) {
	channels, scale, g := n.X.Dim(1), kernel.Data[T](n.Scale), newGrid(sampleNorm(n.X, 0, 1))
	size := channels / n.Groups
	parts, partsBuf := scratch[float64](b, n.X.Dim(0)*2*channels)
	defer partsBuf.Release()
	eachSample(b, n.X, &g, 6, func(i int, room []T) {
		mean, invStd := groupsOf[T](n.Groups, n.Mean, i), groupsOf[T](n.Groups, n.InvStd, i)
		x, dy, addend, dx := sampleOf[T](n.X, i), sampleOf[T](n.DY, i), sampleOf[T](n.Addend, i), sampleOf[T](n.DX, i)
		fromX := newNormalizer(&g, &kernel.Norm{X: n.X}, room, mean, nil)
		sums, dots, totals := tally(b, &g, func(w *workspace, lo, hi int, sums, dots []T) {
			centred := normAdjoint[T]{normalizer: fromX}
			centred.addSums(sums, dots, x.read(tileOf[T](w, 0), lo, 1, hi-lo), dy.read(tileOf[T](w, 1), lo, 1, hi-lo), lo)
		})
		defer totals.Release()
		drifts, tilts, dBias, dScale := fromX.bias[:n.Groups], fromX.gain[:n.Groups], parts[2*i*channels:], parts[(2*i+1)*channels:]
		copy(dBias, sums)
		for group := range n.Groups {
			var drift, tilt float64
			inverse := float64(invStd[group])
			for c := group * size; c < (group+1)*size; c++ {
				dScale[c] = dots[c] * inverse
				weight := float64(valueOr(scale, c, 1))
				drift, tilt = drift+weight*sums[c], tilt+weight*dScale[c]
			}
			share := -inverse / float64(size*n.X.Dim(2))
			drifts[group], tilts[group] = T(share*drift), T(share*inverse*tilt)
		}
		if n.DX == nil {
			return
		}
		if mean == nil {
			drifts = nil
		}
		spread(&g, fromX.gain, tilts, nil)
		spread(&g, fromX.bias, drifts, nil)
		fromDY := newNormalizer(&g, &kernel.Norm{X: n.X, Scale: n.Scale}, room[3*g.lanes:], nil, invStd)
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
	writeSums[T](n, parts, 2*channels, 1)
}
