package dense

import (
	"slices"

	"github.com/spoolml/spool/internal/cpu/parallel"
)

// A product has a result's channels in the lanes of its vectors, so one that makes an image of
// three channels would leave most of them empty. Here a filter's taps fill them too: each pixel
// of Y is multiplied by the whole filter, and the products are added to the pixels of its window.

const scattered = "scattered"

// scatterShare estimates the time of [Conv.scatter] as a share of the direct InputGrad's.
func (c *ConvData[T]) scatterShare(lanes int) float64 {
	if c.Groups > 1 || c.In > lanes/2 {
		return 1
	}
	const stepCost, runCost = 0.6, 3 // cycles to multiply a vector, and to start on a row of a window
	n, step := c.taps()*c.In, stepCost*float64(c.Out)
	return (step*float64(ceilDiv(n, lanes)) + float64(n+runCost*c.taps()/c.Axes[2].Kernel)) / (step * float64(c.taps()))
}

// ScattersInputGrad reports whether X has so few channels that its gradient takes this route.
func (c *ConvData[T]) ScattersInputGrad() bool { return c.scatterShare(vectorLanes[T]()) < 0.8 }

// scattersForward is the same for Y, whose route is that of the mirror's InputGrad.
func (c *ConvData[T]) scattersForward() bool {
	m, ok := c.mirror()
	return ok && m.scatterShare(vectorLanes[T]()) < 0.8*min(1, float64(c.output().pixels())/float64(c.input().pixels()))
}

func vectorLanes[T Element]() int {
	if sizeOf[T]() == 8 {
		return activeKernels[float64]().lanes
	}
	return activeKernels[float32]().lanes
}

// mirror returns the convolution, without its filter, in which X and Y have changed places.
func (c *ConvData[T]) mirror() (m ConvData[T], ok bool) {
	m, ok = ConvData[T]{Batch: c.Batch, In: c.Out, Out: c.In, Groups: c.Groups, X: c.Y, Y: c.X}, true
	for i, a := range c.Axes {
		m.Axes[i] = Axis{a.Output(), a.Kernel, 1, a.span() - 1 - a.Padding, a.Dilation}
		ok = ok && a.Stride == 1 && m.Axes[i].Padding >= 0
	}
	return m, ok
}

func (c *Conv[T]) mirrored(scratch *arena) *Conv[T] {
	m, _ := c.mirror()
	m.W = borrow[T](scratch, c.Out*c.taps()*c.In)
	return &Conv[T]{ConvData: m}
}

// reflectFilter makes c's filter from its mirror's.
func (c *Conv[T]) reflectFilter(mirror []T) {
	taps := c.taps()
	for o := range c.Out {
		for tap := range taps {
			from, row := mirror[(taps-1-tap)*c.Out+o:], c.W[(o*taps+tap)*c.In:][:c.In]
			for i := range row {
				row[i] = from[i*taps*c.Out]
			}
		}
	}
}

// scatter writes X from Y, as InputGrad does, and gives it an ending. A task has a band of one
// sample, along its first axis. Each element's terms come in the order of Y's pixels, wherever the bands end.
func (c *Conv[T]) scatter(scratch *arena, end ending[T]) {
	x, y := c.input(), c.output()
	cut := max(slices.IndexFunc(c.Axes[:], func(a Axis) bool { return a != Unit }), 0)
	along, n, channels := c.Axes[cut], c.taps()*c.In, Offsets(c.Out, 1)
	stride, slice := Padded(n), y.stride(cut)/c.Out
	filter := Pack(borrow[T](scratch, c.Out*stride), c.W, Offsets(c.Out, n), Offsets(n, 1))

	workers := int(min(float64(parallel.Workers()), 1+float64(y.pixels())*float64(c.Out*stride)/taskWork))
	bands := 1
	if workers > 1 { // neighbours both multiply the pixels of Y whose windows they share
		bands = max(1, min(ceilDiv(2*workers, c.Batch), along.Input/(2*along.span())))
	}
	room := newBank[T](scratch, workers, chunkRows*stride)
	parallel.Do(c.Batch*bands, workers, func(task, worker int) {
		sample, products := task/bands, room.of(worker)
		lo, hi := parallel.Span(along.Input, bands, task%bands)
		at := sample*x.sample() + lo*x.stride(cut)
		b := band[T]{x, c.Axes}
		b.data, b.size[cut], b.axes[cut].Padding = c.X[at:][:(hi-lo)*x.stride(cut)], hi-lo, along.Padding+lo
		clear(b.data)
		first := ceilDiv(max(lo+along.Padding-along.span()+1, 0), along.Stride) * slice
		last := min(ceilDiv(hi+along.Padding, along.Stride), along.Output()) * slice
		for first < last {
			count := min(chunkRows, last-first)
			filter.Multiply(products, stride, Left[T]{c.Y[sample*y.sample()+first*c.Out:], count, c.Out, channels}, n)
			for done := 0; done < count; {
				row, col := first/y.size[2], first%y.size[2]
				pixels := min(y.size[2]-col, count-done)
				b.addWindows(products[done*stride:], stride, pixels, [3]int{row / y.size[1], row % y.size[1], col})
				first, done = first+pixels, done+pixels
			}
		}
		if end := end; end.mode != 0 {
			end.mode |= overwrite
			for i := 0; i < len(b.data); i += c.In {
				end.finish(c.X, b.data[i:][:c.In], at+i, 0)
			}
		}
	})
}

// A band is a part of one sample of X, with the axes of a convolution that starts there.
type band[T Float] struct {
	image[T]
	axes [3]Axis
}

// addWindows adds the terms of some pixels of Y, which follow a place along its last axis, to
// their windows. Each pixel has a term for each tap and channel, and they are stride apart.
func (b *band[T]) addWindows(terms []T, stride, pixels int, place [3]int) {
	across := b.axes[2]
	run, left := across.Kernel*b.channels, across.source(place[2], 0)
	for i := range b.axes[0].Kernel * b.axes[1].Kernel {
		d, h := b.axes[0].source(place[0], i/b.axes[1].Kernel), b.axes[1].source(place[1], i%b.axes[1].Kernel)
		if d < 0 || d >= b.size[0] || h < 0 || h >= b.size[1] {
			continue
		}
		row := b.data[(d*b.size[1]+h)*b.stride(1):][:b.stride(1)]
		for p, col := 0, left; p < pixels; p, col = p+1, col+across.Stride {
			taps := terms[p*stride+i*run:][:run]
			if across.Dilation == 1 && col >= 0 && col+across.Kernel <= b.size[2] {
				addFew(row[col*b.channels:], taps)
				continue
			}
			for j := col; len(taps) > 0; j, taps = j+across.Dilation, taps[b.channels:] {
				if j >= 0 && j < b.size[2] {
					addFew(row[j*b.channels:], taps[:b.channels])
				}
			}
		}
	}
}

// addFew is addTo for runs that are not worth a call.
func addFew[T Float](dst, src []T) {
	dst = dst[:len(src)]
	for i, v := range src {
		dst[i] += v
	}
}
