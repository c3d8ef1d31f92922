package dense

import (
	"math"

	"github.com/spoolml/spool/internal/cpu/parallel"
)

// mostTransposers is how many tasks may each transpose the same filters.
const mostTransposers = 2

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
	// Columns that go in one pass need each block of the input's spectrum only once.
	if columns := ceilDiv(w.groups*ceilDiv(out, w.panel), parts) * w.panel; min(columns, out) <= width {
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
					if col == lo {
						for t := range tiles {
							w.transform[transformInput](inputs[t*36:][:36], x.data[t*depth:], nil, tmp, group*in+channel, xStride, 1, depth/w.lanes, 0, 0)
						}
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
