package cpu

import (
	"github.com/spoolml/spool/internal/cpu/parallel"
	"github.com/spoolml/spool/internal/cpu/vec"
	"github.com/spoolml/spool/internal/kernel"
)

// A grid lets BatchNorm walk any layout in memory order, a tile at a time. It
// sees the elements as rows, and keeps per-channel values by lane: a lane for
// each column if the channels alternate quickly, and else one for each channel.
type grid struct {
	by          vec.Lanes
	n, channels int
	width       int // of a row
	lanes       int
	repeat      int // how many neighbouring lanes have one channel
}

func newGrid(n *kernel.Norm) grid {
	const (
		longRun = 16  // of one channel: worth a row of its own
		wide    = 256 // columns: hide the latency of sums kept in memory
		vector  = 16  // columns that every instruction set takes whole
	)
	g := grid{by: vec.ByRow, n: n.Outer * n.Channels * n.Inner, channels: n.Channels, width: n.Inner, lanes: n.Channels, repeat: 1}
	// Values by column must stay few beside the elements themselves.
	period := n.Channels * n.Inner
	if n.Inner == 1 || n.Inner < longRun && period <= max(4*tile, g.n/64) {
		g.by, g.width, g.repeat = vec.ByColumn, period, n.Inner
		for g.width < g.n && (g.width < wide || g.width%vector != 0 && g.width < 4*wide) {
			g.width += period
		}
		g.lanes = g.width
	}
	return g
}

// A block is whole rows, or part of one, within a tile.
type block struct {
	lo, hi      int // places in the tile
	lane, width int // the first lane, and the width to give a vec loop
}

// blocks yields those that cover the tile from lo to hi.
func (g *grid) blocks(lo, hi int) func(yield func(block) bool) {
	return func(yield func(block) bool) {
		for at := lo; at < hi; {
			lane, width, rows := at%g.width, min(g.width-at%g.width, hi-at), 1
			if width == g.width {
				rows = (hi - at) / width
			}
			if g.by == vec.ByRow {
				lane = at / g.width % g.channels
				rows = min(rows, g.channels-lane)
			}
			if !yield(block{at - lo, at - lo + rows*width, lane, width}) {
				return
			}
			at += rows * width
		}
	}
}

// of returns the block's part of a tile, which may be absent.
func of[T any](b block, values []T) []T {
	if values == nil {
		return nil
	}
	return values[b.lo:b.hi]
}

// spread fills the lanes at the start of room, and returns them. It takes a value for each channel
// or each group of channels, times any factor for each channel. The values may lie at the start
// of room, and nil stands for zeros.
func spread[T number](g *grid, room, values, factors []T) []T {
	byLane := room[:g.lanes]
	if values == nil {
		clear(byLane)
		return byLane
	}
	byChannel := byLane[:g.channels]
	repeatEach(byChannel, values, g.channels/len(values))
	if factors != nil {
		vec.For[T]().Map[kernel.Mul](byChannel, byChannel, factors, nil, 0, 0)
	}
	repeatEach(byLane, byChannel, g.repeat)
	repeatRow(byLane, g.channels*g.repeat)
	return byLane
}

// sweep calls body on every tile, in parallel. It starts near the end, which a
// pass of tally has just left in the cache, and finishes at the start, where the
// next kernel will begin.
func (g *grid) sweep(body func(w *workspace, lo, hi int)) {
	tiles := ceilDiv(g.n, tile)
	parts := max(parallel.Chunks(tiles, grain/tile), tiles/64)
	parallel.Backwards(parts, parallel.Workers(), func(part, _ int) {
		w := borrowWorkspace()
		defer w.release()
		first, end := parallel.Span(tiles, parts, part)
		for i := first; i < end; i++ {
			body(w, i*tile, min((i+1)*tile, g.n))
		}
	})
}

// tally returns two sums for each channel, which last until the lease's
// Release. It calls body on every tile, in parallel, to add to sums by lane.
// Those are moved into float64 before they can lose accuracy.
func tally[T number](b *backend, g *grid, body func(w *workspace, lo, hi int, first, second []T)) (first, second []float64, _ lease) {
	const terms = 128 // that a lane takes in T
	tiles, stretch := ceilDiv(g.n, tile), g.width
	if g.by == vec.ByRow {
		stretch = min(g.width*g.channels, tile)
	}
	stretch = max(terms*stretch/tile, 1) // in tiles
	parts := parallel.Parts(tiles, max(grain, 32*g.lanes)/tile)
	workers := min(parts, parallel.Workers())

	// Padded, so that workers share no cache line.
	lanes, channels := ceilDiv(g.lanes, 32)*32, ceilDiv(g.channels, 16)*16
	sums, sumsBuf := scratch[T](b, workers*2*lanes)
	defer sumsBuf.Release()
	totals, buf := scratch[float64](b, parts*2*channels)
	parallel.Do(parts, workers, func(part, worker int) {
		w := borrowWorkspace()
		defer w.release()
		sums, totals := sums[worker*2*lanes:][:2*lanes], totals[part*2*channels:][:2*channels]
		clear(totals)
		for i, end := parallel.Span(tiles, parts, part); i < end; {
			clear(sums)
			for stop := min(i+stretch, end); i < stop; i++ {
				body(w, i*tile, min((i+1)*tile, g.n), sums[:g.lanes], sums[lanes:][:g.lanes])
			}
			collect(g, totals[:g.channels], sums[:g.lanes])
			collect(g, totals[channels:][:g.channels], sums[lanes:][:g.lanes])
		}
	})
	add, all := vec.For[float64]().Map[kernel.Add], totals[:2*channels]
	for part := 1; part < parts; part++ {
		add(all, all, totals[part*2*channels:], nil, 0, 0)
	}
	return all[:g.channels], all[channels:][:g.channels], buf
}

// collect adds sums by lane to totals by channel. It overwrites byLane.
func collect[T number](g *grid, totals []float64, byLane []T) {
	foldRows(vec.For[T]().Map[kernel.Add], byLane, g.channels*g.repeat)
	for c, total := range totals {
		for _, v := range byLane[c*g.repeat:][:g.repeat] {
			total += float64(v)
		}
		totals[c] = total
	}
}
