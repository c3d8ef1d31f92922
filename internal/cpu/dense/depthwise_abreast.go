package dense

import (
	"slices"

	"github.com/spoolml/spool/internal/cpu/parallel"
)

// A depthwise convolution of few channels, such as a blur of an image's three, would leave most
// lanes idle. So several pixels of a row go abreast, as one place with all their channels, whose
// taps are still single pixels apart.

// pixelsAbreast returns how many pixels fill whole vectors, or 1 if that would not pay or suit.
func (c *Conv[T]) pixelsAbreast(lanes int) int {
	n, row := lanes/gcd(lanes, c.In), c.Axes[2]
	if c.In != c.Groups || c.Out != c.Groups || 4*c.In > 3*roundUp(c.In, lanes) || n*c.In > slabChannels || row.Stride != 1 || 2*min(row.Input, row.Output()) < 3*n {
		return 1
	}
	return n
}

// abreast returns the forward stencil for n pixels at a time, and the shape of its result.
func (c *Conv[T]) abreast(scratch *arena, k *kernels[T], n int) (*stencil[T], image[T]) {
	row, wide := c.Axes[2], *c
	places, reach := ceilDiv(row.Output(), n), 1+ceilDiv(row.span()-1, n)
	wide.X = c.input().padded(scratch, [3]int{2: row.Padding}, [3]int{2: (places+reach-1)*n - row.Input - row.Padding}).data
	wide.In, wide.Out, wide.Groups = n*c.In, n*c.In, n*c.In
	wide.Axes[2] = Axis{Input: places + reach - 1, Kernel: reach, Stride: 1, Dilation: 1}
	s := wide.forwardStencil(k)
	s.sweeps[0].taps[2], s.sweeps[0].weights = dim{row.Kernel, row.Dilation}, straight(c.taps(), 1)
	s.filterLen, s.abreast = c.taps(), n
	return s, wide.output()
}

func (c *Conv[T]) forwardAbreast(scratch *arena, k *kernels[T], n int) {
	s, y := c.abreast(scratch, k, n)
	filters, end := slices.Repeat(c.W[:c.Out*c.taps()], n), c.ending(c.Out, c.output().pixels()*c.Out)
	if end.gain != nil {
		end.gain = slices.Repeat(end.gain[:c.Out], n)
	}
	if end.bias != nil {
		end.bias = slices.Repeat(end.bias[:c.Out], n)
	}
	spare := y.size[2]*n - c.Axes[2].Output()
	if spare == 0 {
		s.convolve(scratch, filters, y, end)
		return
	}
	if addend := c.output(); end.addend != nil {
		addend.data = end.addend
		end.addend = addend.padded(scratch, [3]int{}, [3]int{2: spare}).data
	}
	y.data = borrow[T](scratch, y.pixels()*y.channels)
	s.convolve(scratch, filters, y, end)
	width := c.output().stride(1)
	parallel.For(y.pixels()/y.size[2], copyGrain/width, func(lo, hi int) {
		for row := lo; row < hi; row++ {
			copy(c.Y[row*width:][:width], y.data[row*y.stride(1):])
		}
	})
}

func (c *Conv[T]) weightGradAbreast(scratch *arena, k *kernels[T], n int) {
	s, dy := c.abreast(scratch, k, n)
	dy.data = c.output().padded(scratch, [3]int{}, [3]int{2: dy.size[2]*n - c.Axes[2].Output()}).data
	size := c.Out * c.taps()
	all := borrow[T](scratch, n*size)
	s.filterGrad(scratch, all, dy)
	copy(c.W[:size], all)
	for i := 1; i < n; i++ {
		addTo(c.W[:size], all[i*size:])
	}
}

// turnedRound returns the depthwise convolution whose result is c's input gradient, if there is one.
func (c *Conv[T]) turnedRound() (_ *Conv[T], ok bool) {
	m, ok := c.mirror()
	if !ok {
		return nil, false
	}
	m.W = slices.Clone(c.W[:c.Out*c.taps()])
	for filter := range slices.Chunk(m.W, c.taps()) {
		slices.Reverse(filter)
	}
	return &Conv[T]{ConvData: m, Alone: c.Alone}, true
}
