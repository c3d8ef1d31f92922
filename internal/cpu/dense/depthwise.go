package dense

import "github.com/spoolml/spool/internal/cpu/parallel"

// A depthwise convolution does little arithmetic for each element, so its time is that of
// its traffic. A task takes a box of places whose taps fit in the core's cache. Where it needs
// padding, it copies a window of the source, so that the lanewise kernels find every tap.

const (
	windowBytes  = 192 << 10
	slabChannels = 160 // about the most in one window
)

// A stencil is the sweeps that share a source: one for a forward pass, and one for each
// phase of an input gradient.
type stencil[T Float] struct {
	*kernels[T]
	src              image[T]
	srcStep, dstStep [3]int // from one place to the next
	sweeps           []sweep
	filterLen        int // the taps of one channel
	cores            int // that it is cut for
	abreast          int // pixels of a row in one place, or 0

	grid, box     [3]int // all places, and those of one window
	before, reach [3]int // the taps of one place: how far they start before it, and how far they extend
	inner         region // the places that read the source where it lies
	slab, pitch   int    // channels in a window, and the distance between its pixels
}

func (c *Conv[T]) forwardStencil(k *kernels[T]) *stencil[T] {
	s := &stencil[T]{kernels: k, src: c.input(), filterLen: c.taps(), dstStep: [3]int{1, 1, 1}, cores: workersUnless(c.Alone)}
	all := sweep{size: c.output().size, weights: straight(c.taps(), 1)}
	for i, a := range c.Axes {
		s.srcStep[i], all.start[i], all.taps[i] = a.Stride, -a.Padding, dim{a.Kernel, a.Dilation}
	}
	s.sweeps = []sweep{all}
	return s.divided()
}

func (c *Conv[T]) backwardStencil(k *kernels[T]) *stencil[T] {
	s := &stencil[T]{kernels: k, src: c.output(), filterLen: c.taps(), srcStep: [3]int{1, 1, 1}, sweeps: c.backwardSweeps(1), cores: workersUnless(c.Alone)}
	for i, a := range c.Axes {
		s.dstStep[i] = a.Stride
	}
	return s.divided()
}

// divided chooses the windows.
func (s *stencil[T]) divided() *stencil[T] {
	var after [3]int
	s.before, after = overhang(s.sweeps, func(*sweep, int) int { return 0 })
	for i := range s.grid {
		s.grid[i], s.reach[i] = s.sweeps[0].size[i], s.before[i]+after[i]+1 // the first phase is the longest
	}
	channels := s.src.channels
	s.slab = min(roundUp(ceilDiv(channels, ceilDiv(channels, slabChannels)), s.panel), channels)
	s.pitch = roundUp(s.slab, s.lanes)
	if s.slab < channels {
		s.pitch = roundUp(s.slab, line) | line // an odd number of cache lines, which spreads over the sets
	}
	s.inner = s.interior()
	for s.box = s.grid; s.tooLarge(); {
		// Cut the longest axis, unless the windows would then be mostly overlap.
		longest := -1
		for i, n := range s.box {
			if n > 1 && n/2*s.srcStep[i] >= 2*(s.reach[i]-1) && (longest < 0 || n > s.box[longest]) {
				longest = i
			}
		}
		if longest < 0 {
			break
		}
		s.box[longest] = ceilDiv(s.box[longest], 2)
	}
	return s
}

// tooLarge reports whether the box is to be cut. Around an interior only the rim of a window is
// used, so it may be larger while there are boxes enough for the workers.
func (s *stencil[T]) tooLarge() bool {
	bytes := s.window(nil, s.box).sample() * sizeOf[T]()
	return bytes > 5*windowBytes || bytes > windowBytes && (s.inner == region{} || s.boxes() < 4*s.cores)
}

// interior returns the places whose taps need no padding, or none if they are not worth setting apart.
func (s *stencil[T]) interior() (inner region) {
	inside := 1
	for i := range s.grid {
		inner.lo[i] = ceilDiv(s.before[i], s.srcStep[i])
		inner.hi[i] = min((s.src.size[i]+s.before[i]-s.reach[i]+s.srcStep[i])/s.srcStep[i], s.grid[i])
		inside *= max(inner.hi[i]-inner.lo[i], 0)
	}
	// The kernels read whole vectors, and the sides of a small image are too many short pieces.
	if s.src.channels%s.lanes != 0 || 4*inside < 3*s.grid[0]*s.grid[1]*s.grid[2] {
		return region{}
	}
	return inner
}

// window returns the image in room that has the taps of a box of places.
func (s *stencil[T]) window(room []T, box [3]int) image[T] {
	w := image[T]{data: room, batch: 1, channels: s.pitch}
	for i, n := range box {
		w.size[i] = (n-1)*s.srcStep[i] + s.reach[i]
	}
	return w
}

// boxes counts those of the whole batch.
func (s *stencil[T]) boxes() int {
	return s.src.batch * ceilDiv(s.grid[0], s.box[0]) * ceilDiv(s.grid[1], s.box[1]) * ceilDiv(s.grid[2], s.box[2])
}

// locate returns the nth box.
func (s *stencil[T]) locate(n int) (r region) {
	for i := 2; i >= 0; i-- {
		count := ceilDiv(s.grid[i], s.box[i])
		r.lo[i], n = n%count*s.box[i], n/count
		r.hi[i] = min(r.lo[i]+s.box[i], s.grid[i])
	}
	r.sample = n
	return r
}

// places returns those of a sweep in a region: in the image w that has its taps, and in a sample of dst.
func (s *stencil[T]) places(sw *sweep, r region, w, dst image[T]) (inWindow, inDst axis) {
	var from, to [3]dim
	first := 0
	for i, lo := range r.lo {
		n := max(min(r.hi[i], sw.size[i])-lo, 0)
		from[i], to[i] = dim{n, s.srcStep[i] * w.stride(i)}, dim{n, s.dstStep[i] * dst.stride(i)}
		first += (sw.first[i] + lo*s.dstStep[i]) * dst.stride(i)
	}
	return newAxis(0, from[:]...), newAxis(first, to[:]...)
}

// tapsIn returns the offsets in w of the taps of a box's first place, with room for [fillTile].
func (s *stencil[T]) tapsIn(scratch *arena, sw *sweep, w image[T]) []int {
	first, dims := 0, sw.taps
	for i := range dims {
		first += (sw.start[i] + s.before[i]) * w.stride(i)
		dims[i].stride *= w.stride(i)
	}
	dims[2].stride /= max(s.abreast, 1)
	taps := newAxis(first, dims[:]...)
	return taps.offsets(borrow[int](scratch, taps.len()+maxRepeats), 0, taps.len(), 0)
}

// workers returns how many the work is worth.
func (s *stencil[T]) workers() int {
	return min(s.cores, 1+s.boxes()*s.window(nil, s.box).pixels()*s.src.channels/copyGrain)
}

// convolve runs the sweeps with the given filters.
func (s *stencil[T]) convolve(scratch *arena, filters []T, dst image[T], end ending[T]) {
	channels, shape, workers := dst.channels, s.window(nil, s.box), s.workers()
	byChannel := straight(channels, s.filterLen)
	taps, srcTaps, packed := make([][]int, len(s.sweeps)), make([][]int, len(s.sweeps)), make([][]T, len(s.sweeps))
	cols := byChannel.offsets(borrow[int](scratch, channels), 0, channels, 0)
	for i := range s.sweeps {
		sw := &s.sweeps[i]
		taps[i], srcTaps[i] = s.tapsIn(scratch, sw, shape), s.tapsIn(scratch, sw, s.src)
		n := len(taps[i])
		packed[i] = borrow[T](scratch, n*roundUp(channels, s.lanes))
		s.pack(packed[i], filters, sw.weights.offsets(borrow[int](scratch, n), 0, n, 0), cols, s.panel)
	}

	const table = chunkRows + line
	slabs := ceilDiv(channels, s.slab)
	edges, tables := newBank[T](scratch, workers, table*s.panel), newBank[int](scratch, workers, 3*table)
	tasks := min(s.boxes()*slabs, 8*workers)
	parallel.Do(tasks, workers, func(task, worker int) {
		room, free := borrowForTask[T](scratch, shape.sample())
		defer free()
		w, ints := s.window(room, s.box), tables.of(worker)
		for n, last := parallel.Span(s.boxes()*slabs, tasks, task); n < last; n++ {
			channel := n % slabs * s.slab
			width := min(s.slab, channels-channel)
			s.eachPart(n/slabs, w, channel, width, func(r region, w image[T], direct bool) {
				taps := taps
				if direct {
					taps = srcTaps
				}
				for i := range s.sweeps {
					from, to := s.places(&s.sweeps[i], r, w, dst)
					blk := block[T]{
						c: dst.data[channel:], a: w.data, b: packed[i][channel*len(taps[i]):], aCols: taps[i],
						ending: end.from(channel), width: width, lanewise: true,
					}
					blk.mode |= overwrite
					for lo := 0; lo < from.len(); lo += chunkRows {
						hi := min(lo+chunkRows, from.len())
						s.cover(blk, to.offsets(ints, lo, hi, r.sample*dst.sample()), from.offsets(ints[table:], lo, hi, 0), edges.of(worker), ints[2*table:])
					}
				}
			})
		}
	})
}

// filterGrad writes the gradient of the filters of a forward stencil, from that of its result.
// The tiles' rows are the taps. Each part of the boxes has sums of its own.
func (s *stencil[T]) filterGrad(scratch *arena, filters []T, dy image[T]) {
	const depth = 96 // places in one call of a kernel
	channels, shape, workers := dy.channels, s.window(nil, s.box), s.workers()
	taps, slabs := s.tapsIn(scratch, &s.sweeps[0], shape), ceilDiv(channels, s.slab)
	parts, stride := min(ceilDiv(4*workers, slabs), s.boxes()), roundUp(channels, s.lanes)
	size := len(taps) * stride
	sums, byTap, byChannel := borrow[T](scratch, parts*size), straight(len(taps), stride), straight(s.slab, 1)
	cRows := byTap.offsets(borrow[int](scratch, len(taps)+maxRepeats), 0, len(taps), 0)
	cols := byChannel.offsets(borrow[int](scratch, s.slab), 0, s.slab, 0)
	srcTaps := fillTile(s.tapsIn(scratch, &s.sweeps[0], s.src))
	tile := block[T]{cRows: fillTile(cRows), aRows: fillTile(taps), lanewise: true}

	tables := newBank[int](scratch, workers, 2*depth)
	parallel.Do(parts*slabs, workers, func(task, worker int) {
		room, free := borrowForTask[T](scratch, depth*s.pitch+shape.sample())
		defer free()
		w, ints := s.window(room[depth*s.pitch:], s.box), tables.of(worker)
		part, channel := task/slabs, task%slabs*s.slab
		width, blk := min(s.slab, channels-channel), tile
		blk.c, blk.a, blk.b, blk.width, blk.mode = sums[part*size+channel:], w.data, room[:depth*s.pitch], roundUp(width, s.lanes), overwrite
		for n, last := parallel.Span(s.boxes(), parts, part); n < last; n++ {
			s.eachPart(n, w, channel, width, func(r region, w image[T], direct bool) {
				if blk.a, blk.aRows = w.data, tile.aRows; direct {
					blk.aRows = srcTaps
				}
				from, to := s.places(&s.sweeps[0], r, w, dy)
				for lo := 0; lo < from.len(); lo += depth {
					hi := min(lo+depth, from.len())
					s.pack(blk.b, dy.data, to.offsets(ints, lo, hi, r.sample*dy.sample()+channel), cols[:width], s.panel)
					blk.aCols = from.offsets(ints[depth:], lo, hi, 0)
					s.multiply(&blk)
					blk.mode = 0
				}
			})
		}
	})
	for part := 1; part < parts; part++ {
		addTo(sums[:size], sums[part*size:])
	}
	s.turn(filters, len(taps), sums, cRows, 0, channels)
}
