package cpu

import (
	"slices"

	"github.com/spoolml/spool/internal/kernel"
)

// A link ties a position on one spatial axis of a pooling's destination to one
// of its source.
type link struct {
	source int
	place  int // within the window, on this axis
	count  int // what the window's mean divides by, on this axis
}

// A cover has the links of each destination position on one axis.
type cover struct {
	links   [][]link
	sources int
	window  int // places in a whole window
	// Away from the edges, positions dstStep apart have links srcStep apart.
	dstStep, srcStep int
}

// covers returns a pooling's three axes; those that it lacks lead, with size 1.
func covers(p *kernel.Pool) (axes [3]cover) {
	in, out := kernel.Shape(p.X)[2:], kernel.Shape(p.Y)[2:]
	for i := range axes {
		axis := i - len(axes) + len(in)
		if axis < 0 {
			axes[i] = cover{links: [][]link{{{count: 1}}}, sources: 1, window: 1, dstStep: 1, srcStep: 1}
		} else {
			axes[i] = newCover(p, axis, in[axis], out[axis])
		}
	}
	return axes
}

func newCover(p *kernel.Pool, axis, n, windows int) cover {
	c := cover{links: make([][]link, windows), sources: n, window: p.Size[axis], dstStep: 1, srcStep: p.Stride[axis]}
	pad, dilation := p.Padding[axis], max(p.Dilation[axis], 1)
	if p.Adaptive {
		c.srcStep, pad, dilation = max(n/windows, 1), 0, 1
	}
	all := make([]link, 0, windows*min(max(c.window, c.srcStep+1), n))
	for i := range windows {
		start, size := i*c.srcStep-pad, c.window
		if p.Adaptive {
			first, end := adaptiveWindow(n, windows, i)
			start, size = first, end-first
		}
		before := func(at int) int { return min(ceilDiv(max(at-start, 0), dilation), size) } // places
		first, count := len(all), before(n)-before(0)
		if p.CountPadding {
			count = before(n + pad)
		}
		for place := before(0); place < before(n); place++ {
			all = append(all, link{start + place*dilation, place, count})
		}
		c.links[i] = all[first:]
	}
	return c
}

// adaptiveWindow returns the range of n inputs that window i of so many covers.
func adaptiveWindow(n, windows, i int) (start, end int) {
	return i * n / windows, ceilDiv((i+1)*n, windows)
}

// reversed returns the cover of the gradient, in which each input gathers from
// its windows. Unlike scattering, that writes each element once and in any order.
func (c cover) reversed() cover {
	r := cover{links: make([][]link, c.sources), sources: len(c.links), window: c.window, dstStep: c.srcStep, srcStep: c.dstStep}
	counts, total := make([]int, c.sources), 0
	for _, links := range c.links {
		total += len(links)
		for _, l := range links {
			counts[l.source]++
		}
	}
	all := make([]link, total)
	for i, n := range counts {
		r.links[i], all = all[:0], all[n:]
	}
	for i, links := range c.links {
		for _, l := range links {
			r.links[l.source] = append(r.links[l.source], link{i, l.place, l.count})
		}
	}
	return r
}

// A series is count positions, dstStep apart, whose links differ only by srcStep.
type series struct{ first, count int }

// series divides the positions into series of at most limit.
func (c cover) series(limit int) (all []series) {
	follows := func(a, b link) bool { return b == link{a.source + c.srcStep, a.place, a.count} }
	for phase := range min(c.dstStep, len(c.links)) {
		all = append(all, series{phase, 1})
		for i := phase + c.dstStep; i < len(c.links); i += c.dstStep {
			if last := &all[len(all)-1]; last.count < limit && slices.EqualFunc(c.links[i-c.dstStep], c.links[i], follows) {
				last.count++
			} else {
				all = append(all, series{i, 1})
			}
		}
	}
	return all
}
