package dense

import (
	"math"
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

// mostTransposers is how many tasks may each transpose the same filters.
const mostTransposers = 2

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

// cutForward chooses into how many blocks to cut the tiles, and into how many
// parts the output channels. Each block transforms the filters again, and each
// part the tiles.
func (w winograd[T]) cutForward(workers int) (blocks, parts int) {
	_, channels := w.channels()
	tiles, panels := w.y.tiles(), ceilDiv(channels, w.panel)
	fewest, best := ceilDiv(tiles, maxTiles), math.Inf(1)
	for p := 1; p <= min(w.groups*panels, 2*workers); p++ {
		for b := fewest; b <= min(fewest+2*workers/p, tiles); b++ {
			t, out := roundUp(ceilDiv(tiles, b), 2), ceilDiv(w.groups*panels, p)*min(w.panel, channels)
			cost := rounds(b*p, workers) * float64(max(t, 4)*out*productCost+ceilDiv(w.groups, p)*t*imageCost+out*filterCost)
			if cost < best {
				best, blocks, parts = cost, b, p
			}
		}
	}
	return blocks, parts
}

// convolve writes y. The filters are a matrix for each group, with a row for each tap and input channel.
func (w winograd[T]) convolve(scratch *arena, filters *matrix[T], keep Keeper, e ending[T]) {
	in, out := w.channels()
	depth := maxChannels
	for in%depth != 0 {
		depth -= line
	}
	layout := w.packing(filters, w.groups, depth)
	packed := w.kept(keep, filters.data, &layout)
	zeros, bias := aligned[T](max(w.x.channels, w.y.channels)), e.bias
	if bias == nil {
		bias = zeros
	}
	output := w.transform[transformOutput]
	if e.mode&(withReLU|withAddend) == withReLU {
		output = w.transform[transformOutputReLU]
	}

	blocks, parts := w.cutForward(parallel.Workers())
	most, width := roundUp(ceilDiv(w.y.tiles(), blocks), 2), maxChannels
	if most <= 16 { // the filters' spectrum is most of the traffic, so keep it small
		width = max(w.panel, width/2)
	}
	// A task packs each block of filters as it comes to it, unless too many would transpose the same.
	if packed == nil && filters.transposed() && blocks > mostTransposers {
		packed = w.packAll(borrow[T](scratch, layout.len()), filters.data, &layout)
	}
	width = min(width, out)
	xStride, uStride, yStride := spectrumStride(most*depth), spectrumStride(depth*width), spectrumStride(most*width)
	xBlock, tapStride := frequencies*xStride, depth*width+line
	xSize, xStep := in/depth*xBlock, xBlock
	if min(ceilDiv(w.groups*ceilDiv(out, w.panel), parts)*w.panel, out) <= width { // each block is used once
		xSize, xStep = xBlock, 0
	}
	cols := steps(depth, 1)

	parallel.Do(blocks*parts, parallel.Workers(), func(task, _ int) {
		first, end := span(w.y.tiles(), 2, blocks, task/parts)
		tiles := end - first
		if tiles == 0 {
			return
		}
		mine, free := borrowForTask[T](scratch, xSize+frequencies*(uStride+yStride+line)+w.y.channels+9*tapStride)
		defer free()
		used := 0
		u := spectrum[T]{take(mine, &used, frequencies*uStride), uStride}
		y := spectrum[T]{take(mine, &used, frequencies*yStride), yStride}
		tmp, discard := take(mine, &used, frequencies*line), take(mine, &used, w.y.channels)
		xs, ownTaps := take(mine, &used, xSize), take(mine, &used, 9*tapStride)
		table := borrowAddresses[T]()
		defer table.release()
		taps, inputs, outputs := table.taps[:], table.inputs[:tiles*36], table.outputs[:tiles*16]
		w.point(inputs, &w.x, first, 6, zeros)
		w.point(outputs, &w.y, first, 4, discard)
		blk := block[T]{cRows: fillTile(steps(tiles, width)), aRows: fillTile(steps(tiles, depth)), aCols: cols}

		w.eachGroup(out, w.panel, parts, task%parts, func(group, lo, hi int) {
			for col := lo; col < hi; col += width {
				blk.width, blk.ending = min(width, hi-col), ending[T]{gain: rest(e.gain, group*out+col), mode: overwrite}
				own := filters.cols.offsets(table.cols[:], col, col+blk.width, group*filters.step)
				for channel := 0; channel < in; channel += depth {
					x := spectrum[T]{xs[channel/depth*xStep:], xStride}
					for t := 0; t < tiles && col == lo; t++ {
						w.transform[transformInput](inputs[t*36:][:36], x.data[t*depth:], nil, tmp, group*in+channel, xStride, 1, depth/w.lanes, 0, 0)
					}
					for tap := range taps {
						if row := tap*in + channel; packed != nil {
							taps[tap] = &packed[layout.offset(group, row, col)]
						} else {
							w.pack(ownTaps[tap*tapStride:], filters.data, filters.rows.offsets(table.rows[:], row, row+depth, 0), own, w.panel)
							taps[tap] = &ownTaps[tap*tapStride]
						}
					}
					w.transform[transformFilter](taps, u.data, nil, tmp, 0, uStride, 1, depth*blk.width/w.lanes, 0, 0)
					if channel+depth == in {
						blk.mode |= e.mode & withGain
					}
					w.multiplySpectra(&blk, y, x, u)
					blk.mode &^= overwrite
				}
				for t := range tiles {
					output(outputs[t*16:][:16], y.data[t*width:], bias, tmp, group*out+col, yStride, 1, blk.width/w.lanes, 0, 0)
				}
			}
		})
	})
	if e.addend != nil {
		pixels := straight(w.y.pixels(), w.y.channels)
		parallel.For(pixels.len(), copyGrain/w.y.channels, func(lo, hi int) {
			rows := pixels.offsets(make([]int, hi-lo+maxRepeats), lo, hi, 0)
			w.finishRows(w.y.data, rows, w.y.channels, ending[T]{addend: e.addend, mode: e.mode &^ (withGain | withBias)})
		})
	}
}

// cutGrad chooses into how many parts to cut the tiles, the output channels and
// the input channels. Each part of the tiles has a gradient of its own.
func (w winograd[T]) cutGrad(workers int) (tileParts, outParts, inParts int) {
	inputs, _ := w.channels()
	tiles, lines, panels := w.y.tiles(), w.y.channels/line, ceilDiv(inputs, w.panel)
	best := math.Inf(1)
	for o := 1; o <= min(lines, 2*workers); o++ {
		for i := 1; i <= min(panels, 2*workers/o); i++ {
			for _, parts := range []int{1, workers / o / i, 2 * workers / o / i} {
				parts = max(1, min(parts, tiles))
				t, out, in := ceilDiv(tiles, parts), ceilDiv(lines, o)*line, min(ceilDiv(panels, i)*w.panel, inputs)
				perFilter := float64(t)*productCost + float64(ceilDiv(t, maxTiles)*filterCost+min(parts-1, 1)*sumCost)
				each := float64(out)*float64(in)*perFilter + float64(t)*float64(out+ceilDiv(w.groups, o)*in)*imageCost
				if cost := rounds(parts*o*i, workers) * each; cost < best {
					best, tileParts, outParts, inParts = cost, parts, o, i
				}
			}
		}
	}
	return tileParts, outParts, inParts
}

// filterGrad writes the filters' gradient, from that of the output in y.
func (w winograd[T]) filterGrad(scratch *arena, dw []T) {
	in, out := w.channels()
	dw = dw[:w.y.channels*9*in]
	tileParts, outParts, inParts := w.cutGrad(parallel.Workers())
	partial, zeros := borrow[T](scratch, (tileParts-1)*len(dw)), aligned[T](max(w.x.channels, w.y.channels))

	most, width := min(ceilDiv(w.y.tiles(), tileParts), maxTiles), min(maxChannels, in)
	yStride, xStride, uStride := spectrumStride(most*line), spectrumStride(most*width), spectrumStride(line*width)
	yBlock, lines := frequencies*yStride, min(ceilDiv(w.y.channels/line, outParts), out/line)
	cRows, aRows, aCols := steps(line, width), steps(line, 1), steps(most, line)

	parallel.Do(tileParts*outParts*inParts, parallel.Workers(), func(task, _ int) {
		i0, i1 := span(in, w.panel, inParts, task%inParts)
		part := task / inParts / outParts
		t0, t1 := parallel.Span(w.y.tiles(), tileParts, part)
		dst := dw
		if part > 0 {
			dst = partial[(part-1)*len(dw):]
		}
		mine, free := borrowForTask[T](scratch, lines*yBlock+frequencies*(xStride+uStride+line))
		defer free()
		used := 0
		y := take(mine, &used, lines*yBlock)
		x := spectrum[T]{take(mine, &used, frequencies*xStride), xStride}
		u := spectrum[T]{take(mine, &used, frequencies*uStride), uStride}
		tmp := take(mine, &used, frequencies*line)
		table := borrowAddresses[T]()
		defer table.release()
		taps, inputs, outputs := table.taps[:], table.inputs[:], table.outputs[:]
		for tap := range taps {
			taps[tap] = &dst[tap*in]
		}

		inverse, blocks := w.transform[transformFilterGrad], ceilDiv(t1-t0, most)
		for b := range blocks {
			first, end := parallel.Span(t1-t0, blocks, b)
			first, tiles := t0+first, end-first
			w.point(inputs[:tiles*36], &w.x, first, 6, zeros)
			w.point(outputs[:tiles*16], &w.y, first, 4, zeros)
			blk := block[T]{cRows: cRows, aRows: aRows, aCols: aCols[:tiles], ending: ending[T]{mode: overwrite}}
			w.eachGroup(out, line, outParts, task/inParts%outParts, func(group, lo, hi int) {
				o0, o1 := group*out+lo, group*out+hi
				for t := range tiles {
					w.transform[transformGrad](outputs[t*16:][:16], y[t*line:], nil, tmp, o0, yStride, (o1-o0)/line, line/w.lanes, 0, yBlock-line)
				}
				for col := i0; col < i1; col += width {
					blk.width = min(width, i1-col)
					panel := min(w.panel, blk.width)
					for t := range tiles {
						w.transform[transformInput](inputs[t*36:][:36], x.data[t*panel:], nil, tmp,
							group*in+col, xStride, blk.width/panel, panel/w.lanes, 0, (tiles-1)*panel)
					}
					for o := o0; o < o1; o += line {
						w.multiplySpectra(&blk, u, spectrum[T]{y[(o-o0)/line*yBlock:], yStride}, x)
						inverse(taps, u.data, nil, tmp, o*9*in+col, uStride, line, blk.width/w.lanes, 9*in-blk.width, width-blk.width)
					}
				}
			})
			inverse = w.transform[transformFilterGradAdd]
		}
	})
	if tileParts > 1 {
		parallel.For(len(dw), copyGrain/tileParts, func(lo, hi int) {
			for part := range tileParts - 1 {
				addTo(dw[lo:hi], partial[part*len(dw)+lo:])
			}
		})
	}
}
