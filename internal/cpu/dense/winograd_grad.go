package dense

import (
	"math"

	"github.com/spoolml/spool/internal/cpu/parallel"
)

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
