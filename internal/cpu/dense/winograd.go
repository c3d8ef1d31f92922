package dense

import (
	"sync"

	"github.com/spoolml/spool/internal/cpu/parallel"
)

// Winograd's F(4×4, 3×3) cuts the output into tiles of 4×4 pixels. A tile's 6×6
// inputs and the filters each become a spectrum of 36 frequencies, in which the
// convolution is 36 matrix products: a quarter of the multiplications. Spectra
// are made block by block as they are needed, and never leave the caches.
const frequencies = 36

// The largest block.
const (
	maxTiles    = 64
	maxChannels = 64 // on either side: a whole number of any panels
)

// The costs of the steps in cycles, for one vector of channels.
const (
	productCost = frequencies / 2 // for each tile and each channel of the other side
	imageCost   = 120             // to transform a tile
	filterCost  = 70              // to transform a filter
	sumCost     = 80              // to add a filter's partial gradient
)

// suitsWinograd reports whether the convolution has the right form, and enough
// channels and full enough tiles to repay the transforms.
func (c *Conv[T]) suitsWinograd(k *kernels[T]) bool {
	return k.transform[0] != nil && c.winogradShare() < 0.8
}

// winogradShare estimates Winograd's time as a share of the direct product's. It is 1 for other forms.
func (c *ConvData[T]) winogradShare() float64 {
	if c.In/c.Groups%line != 0 || c.Out/c.Groups%line != 0 || c.Axes[0] != Unit {
		return 1
	}
	for _, a := range c.Axes[1:] {
		if a.Kernel != 3 || a.Stride != 1 || a.Dilation != 1 {
			return 1
		}
	}
	y := c.output()
	tiles, in, out := float64(y.tiles()), float64(c.In/c.Groups), float64(c.Out/c.Groups)
	cost := max(tiles, 4)*in*out*productCost + tiles*(in+out)*imageCost + in*out*filterCost
	return cost / (float64(y.pixels()) * in * out * 9 / 2)
}

func (m image[T]) tiles() int { return m.batch * ceilDiv(m.size[1], 4) * ceilDiv(m.size[2], 4) }

// A winograd is a 3×3 convolution of stride 1 from x to y. Its padding may be
// negative.
type winograd[T Float] struct {
	*kernels[T]
	y, x      image[T]
	top, left int
	groups    int
}

// channels returns those of one group.
func (w winograd[T]) channels() (in, out int) {
	return w.x.channels / w.groups, w.y.channels / w.groups
}

// eachGroup cuts each group's n channels into pieces of grain, deals all the pieces out to so many
// parts, and calls f with the channels that one part has in each group.
func (w winograd[T]) eachGroup(n, grain, parts, part int, f func(group, lo, hi int)) {
	pieces := ceilDiv(n, grain)
	first, end := parallel.Span(w.groups*pieces, parts, part)
	for group := first / pieces; first < end; group++ {
		lo := first - group*pieces
		first = min(end, (group+1)*pieces)
		f(group, lo*grain, min((first-group*pieces)*grain, n))
	}
}

// A tileAddresses has those of a filter's taps, and of each pixel that a block of tiles reads and writes.
type tileAddresses[T Float] struct {
	taps    [9]*T
	inputs  [maxTiles * 36]*T
	outputs [maxTiles * 16]*T

	rows, cols [maxChannels]int // of a block of filters
}

// Made anew by each task, they would be most of a step's garbage, and the more so the more cores there are.
var spareAddresses sync.Pool

func borrowAddresses[T Float]() *tileAddresses[T] {
	if a, ok := spareAddresses.Get().(*tileAddresses[T]); ok {
		return a
	}
	return new(tileAddresses[T])
}

func (a *tileAddresses[T]) release() {
	*a = tileAddresses[T]{} // so that it keeps no tensor alive
	spareAddresses.Put(a)
}

// point fills pixels with the addresses of a square of m for each tile from
// first on. Pixels outside m get the address of outside.
func (w winograd[T]) point(pixels []*T, m *image[T], first, side int, outside []T) {
	down, across := ceilDiv(w.y.size[1], 4), ceilDiv(w.y.size[2], 4)
	height, width := m.size[1], m.size[2]
	for tile := first; len(pixels) > 0; tile++ {
		n, top, left := tile/across/down, tile/across%down*4, tile%across*4
		if side == 6 {
			top, left = top-w.top, left-w.left
		}
		lo, hi := min(max(-left, 0), side), min(width-left, side) // the columns that are inside
		for row := top; row < top+side; row++ {
			at, hi := ((n*height+row)*width+left)*m.channels, hi
			if uint(row) >= uint(height) {
				hi = 0
			}
			for j := range pixels[:side] {
				if lo <= j && j < hi {
					pixels[j] = &m.data[at]
				} else {
					pixels[j] = &outside[0]
				}
				at += m.channels
			}
			pixels = pixels[side:]
		}
	}
}

// A spectrum is a matrix for each frequency.
type spectrum[T Float] struct {
	data   []T
	stride int
}

// spectrumStride keeps the matrices, of size elements, out of one another's cache sets.
func spectrumStride(size int) int { return roundUp(size, 2*line) + line }

// multiplySpectra runs blk for each frequency.
func (w winograd[T]) multiplySpectra(blk *block[T], c, a, b spectrum[T]) {
	for f := range frequencies {
		blk.c, blk.a, blk.b = c.data[f*c.stride:], a.data[f*a.stride:], b.data[f*b.stride:]
		w.multiply(blk)
	}
}

// steps returns the offsets of n rows or columns, with room for [fillTile].
func steps(n, stride int) []int {
	a := straight(n, stride)
	return a.offsets(make([]int, n+maxRepeats), 0, n, 0)
}
