package main

import "math"

// The layouts of vec.Run and vec.Tap.
const (
	runPixels, runChannels, runDstStep, runSrcStep = 0, 8, 16, 24 // in bytes

	tapSize             = 16
	tapPlace, tapWeight = 2, 3 // in 32-bit fields
)

// A pooling walks a vec.Run. dst and src are the places of the present pixels.
type pooling struct {
	*writer
	dst, src word
}

// pixels calls body for each group of channels of each pixel. The positions are
// the destination's.
func (w *writer) pixels(body func(p pooling, group []position)) {
	p, left := pooling{w, w.number(0), w.number(0)}, w.loadWord(w.word("run"), runPixels)
	w.while(w.number(0), left, func() {
		w.groups(w.loadWord(w.word("run"), runChannels), 4, func(group []position) { body(p, group) })
		run := w.word("run")
		w.advance(p.dst, w.loadWord(run, runDstStep), 1, 0)
		w.advance(p.src, w.loadWord(run, runSrcStep), 1, 0)
		w.advance(left, nil, 1, -1)
	})
}

// pixel returns the address of a pixel in the named slice.
func (p pooling) pixel(name string, e element, place word) word {
	base := p.base(name)
	p.advance(base, place, e.size(), 0)
	return base
}

// taps calls body with the address of each tap, and the place of its pixel.
func (p pooling) taps(body func(tap, place word)) {
	tap := p.base("taps")
	end := p.offset(tap, p.offset(p.number(0), p.length("taps"), 4, 0), tapSize/4, 0)
	p.while(tap, end, func() {
		place := p.loadWord(tap, 0)
		p.advance(place, p.src, 1, 0)
		body(tap, place)
		p.advance(tap, nil, 1, tapSize)
	})
}

func (p pooling) variables(group []position, start vector) []vector {
	all := make([]vector, len(group))
	for i := range all {
		all[i] = p.variable(start)
	}
	return all
}

func (p pooling) finish(name string, e element, group []position, values []vector) {
	dst := p.pixel(name, e, p.dst)
	for i, at := range group {
		if e == f32 {
			p.expect(f32, dst, at)
		}
		p.store(e, dst, at, values[i])
	}
}

func poolLoops() []loop {
	const window = ", taps []Tap[float32], run *Run)"
	return []loop{
		{"PoolMax", "(y []float32, places []byte, x []float32" + window, func(w *writer) {
			w.optional("places", func(places word) {
				w.pixels(func(p pooling, group []position) { poolMax(p, group, places != nil) })
			})
		}},
		{"PoolSum", "(y, x []float32" + window, func(w *writer) { w.pixels(poolSum) }},
		{"PoolRoute", "(dx []float32, places []byte, dy []float32" + window, func(w *writer) { w.pixels(poolRoute) }},
	}
}

func poolMax(p pooling, group []position, placed bool) {
	best := p.variables(group, p.c(math.Inf(-1)))
	var winners []vector
	if placed {
		winners = p.variables(group, p.field(p.base("taps"), tapPlace))
	}
	p.taps(func(tap, place word) {
		x, here := p.pixel("x", f32, place), p.field(tap, tapPlace)
		for i, at := range group {
			v := p.stream(x, at)
			top := p.max(best[i], v)
			if placed {
				// Once a NaN has won, only another can take its place.
				won := p.choose(p.compare(less, best[i], v), here, winners[i])
				p.assign(winners[i], p.choose(p.isNaN(v), here, won))
			}
			p.assign(best[i], top)
		}
	})
	p.finish("y", f32, group, best)
	if placed {
		p.finish("places", u8, group, winners)
	}
}

func poolSum(p pooling, group []position) {
	sums := p.variables(group, p.c(0))
	p.taps(func(tap, place word) {
		x, weight := p.pixel("x", f32, place), p.field(tap, tapWeight)
		for i, at := range group {
			p.assign(sums[i], p.fma(weight, p.stream(x, at), sums[i]))
		}
	})
	p.finish("y", f32, group, sums)
}

func poolRoute(p pooling, group []position) {
	sums := p.variables(group, p.c(0))
	p.taps(func(tap, place word) {
		dy, places, here := p.pixel("dy", f32, place), p.pixel("places", u8, place), p.field(tap, tapPlace)
		for i, at := range group {
			won := p.compare(equalInt, p.load(u8, places, at), here)
			p.assign(sums[i], p.add(sums[i], p.keep(won, p.stream(dy, at))))
		}
	})
	p.finish("dx", f32, group, sums)
}
