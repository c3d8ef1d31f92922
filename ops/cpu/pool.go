package cpu

import (
	"math"
	"slices"

	"github.com/spoolml/spool/internal/cpu/parallel"
	"github.com/spoolml/spool/internal/cpu/vec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

func (b *backend) Pool(p *kernel.Pool) {
	if isGlobalMean(p) { // so many terms need a blocked sum
		b.Reduce(&kernel.Reduce{Op: kernel.Sum, Out: p.Y, X: p.X, Scale: float64(p.Y.Len()) / float64(p.X.Len())})
		return
	}
	if goesByAxes(p) {
		b.resize(p.Y, p.X, averaging, false)
		return
	}
	b.viaFloat32(p.Y, []*tensor.Tensor{p.X}, func(y *tensor.Tensor, in []*tensor.Tensor) {
		computing(y.DType(), pool[float32], pool[float64], nil)(p, y, in[0])
	})
}

func (b *backend) PoolGrad(p *kernel.Pool) {
	if goesByAxes(p) {
		b.resize(p.X, p.Y, averaging, true)
		return
	}
	b.viaFloat32(p.X, []*tensor.Tensor{p.Y}, func(dx *tensor.Tensor, in []*tensor.Tensor) {
		computing(dx.DType(), poolGrad[float32], poolGrad[float64], nil)(p, dx, in[0])
	})
}

func isGlobalMean(p *kernel.Pool) bool {
	for axis, size := range kernel.Shape(p.X)[2:] {
		if p.Y.Dim(2+axis) > 1 || !p.Adaptive && (p.Size[axis] != size || p.Padding[axis] > 0) {
			return false
		}
	}
	return !p.Max
}

// goesByAxes reports whether means are taken along one axis after another, which runs loops
// over whole rows. That pays where a pixel's channels fill no vector, or only a few and windows are large.
func goesByAxes(p *kernel.Pool) bool {
	const lanes, largeWindow = 16, 16
	for axis, size := range kernel.Shape(p.X)[2:] {
		if window := p.Size[axis]; !p.Adaptive && (p.Stride[axis] != window || p.Padding[axis] > 0 || window*p.Y.Dim(2+axis) != size) {
			return false
		}
	}
	few := p.X.Dim(1) < lanes || p.X.Dim(1) < 4*lanes && p.X.Len() > largeWindow*p.Y.Len()
	return !p.Max && few && !slices.Equal(kernel.Shape(p.X), kernel.Shape(p.Y))
}

// poolIndices returns Indices in whichever form it has.
func poolIndices(p *kernel.Pool) (places []byte, pixels []int64) {
	if p.Indices != nil && p.Indices.DType() == tensor.Int64 {
		return nil, kernel.Data[int64](p.Indices)
	}
	return kernel.Data[byte](p.Indices), nil
}

func pool[T number](p *kernel.Pool, out, in *tensor.Tensor) {
	k, y, x := vec.For[T](), kernel.Data[T](out), kernel.Data[T](in)
	places, pixels := poolIndices(p)
	eachSeries(covers(p), out, func(dst, src int, taps []vec.Tap[T], run *vec.Run) {
		switch {
		case !p.Max:
			k.PoolSum(y[dst:], x[src:], taps, run)
		case len(taps) == 0 || pixels != nil:
			poolMaxPixels(y[dst:], rest(places, dst), rest(pixels, dst), x[src:], taps, run)
		default:
			k.PoolMax(y[dst:], rest(places, dst), x[src:], taps, run)
		}
	})
}

// poolMaxPixels is vec's PoolMax for the rare cases: int64 indices, and a
// dilated window that meets only padding, whose index then matches no input.
func poolMaxPixels[T number](y []T, places []byte, pixels []int64, x []T, taps []vec.Tap[T], run *vec.Run) {
	for i := range run.Pixels {
		for c := range run.Channels {
			best, at := T(math.Inf(-1)), -run.Channels
			for j, tap := range taps {
				if from := i*run.SrcStep + tap.Offset; j == 0 || vec.Beats(x[from+c], best) {
					best, at = x[from+c], from
				}
			}
			dst := i*run.DstStep + c
			y[dst] = best
			if pixels != nil {
				pixels[dst] = int64(at / run.Channels)
			} else if places != nil {
				places[dst] = 0
			}
		}
	}
}

func poolGrad[T number](p *kernel.Pool, out, in *tensor.Tensor) {
	k, dx, dy := vec.For[T](), kernel.Data[T](out), kernel.Data[T](in)
	places, pixels := poolIndices(p)
	if p.Max && pixels != nil {
		scatterPixels(dx, dy, pixels, out.Dim(0), out.Dim(1))
		return
	}
	axes := covers(p)
	for i, c := range axes {
		axes[i] = c.reversed()
	}
	eachSeries(axes, out, func(dst, src int, taps []vec.Tap[T], run *vec.Run) {
		if p.Max {
			k.PoolRoute(dx[dst:], places[src:], dy[src:], taps, run)
		} else {
			k.PoolSum(dx[dst:], dy[src:], taps, run)
		}
	})
}

// scatterPixels is the gradient of poolMaxPixels.
func scatterPixels[T number](dx, dy []T, pixels []int64, images, channels int) {
	in, out := len(dx)/images, len(dy)/images
	parallel.For(images, grain/in, func(lo, hi int) {
		for n := lo; n < hi; n++ {
			image := dx[n*in:][:in]
			clear(image)
			for i, pixel := range pixels[n*out:][:out] {
				if pixel >= 0 {
					image[int(pixel)*channels+i%channels] += dy[n*out+i]
				}
			}
		}
	})
}

// eachSeries calls body, in parallel, for each series along the last axis of
// out. It gives the places of the first pixel and of the source's image.
func eachSeries[T number](axes [3]cover, out *tensor.Tensor, body func(dst, src int, taps []vec.Tap[T], run *vec.Run)) {
	d, h, w := &axes[0], &axes[1], &axes[2]
	channels := out.Dim(1)
	all := w.series(max(grain/channels, 1))
	rows, image := out.Len()/(len(w.links)*channels), d.sources*h.sources*w.sources*channels
	work := max(out.Len(), out.Dim(0)*image) / (rows * len(all))
	parallel.For(rows*len(all), grain/max(work, 1), func(lo, hi int) {
		var taps []vec.Tap[T]
		run := &vec.Run{Channels: channels, DstStep: w.dstStep * channels, SrcStep: w.srcStep * channels}
		for i := lo; i < hi; i++ {
			row, s := i/len(all), all[i%len(all)]
			plane := row / len(h.links)
			taps, run.Pixels = taps[:0], s.count
			for _, z := range d.links[plane%len(d.links)] {
				for _, y := range h.links[row%len(h.links)] {
					for _, x := range w.links[s.first] {
						taps = append(taps, vec.Tap[T]{
							Offset: ((z.source*h.sources+y.source)*w.sources + x.source) * channels,
							Place:  int32((z.place*h.window+y.place)*w.window + x.place),
							Weight: 1 / T(z.count*y.count*x.count),
						})
					}
				}
			}
			body((row*len(w.links)+s.first)*channels, plane/len(d.links)*image, taps, run)
		}
	})
}
