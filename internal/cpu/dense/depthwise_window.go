package dense

// A region is the places of a sample from lo up to hi.
type region struct {
	sample int
	lo, hi [3]int
}

// eachPart cuts the nth box into regions, and calls f for each with the image that has its taps, from
// the given channel on. That is the source itself where they all lie inside it, and otherwise the window w.
func (s *stencil[T]) eachPart(n int, w image[T], channel, channels int, f func(r region, in image[T], direct bool)) {
	r := s.locate(n)
	viaWindow := func(r region) {
		s.load(w, r, channel, channels)
		f(r, w, false)
	}
	src, first := s.src, r.sample*s.src.sample()+channel
	for i := range r.lo {
		lo, hi := max(r.lo[i], s.inner.lo[i]), min(r.hi[i], s.inner.hi[i])
		if lo >= hi {
			viaWindow(r)
			return
		}
		if side := r; r.lo[i] < lo {
			side.hi[i] = lo
			viaWindow(side)
		}
		if side := r; hi < r.hi[i] {
			side.lo[i] = hi
			viaWindow(side)
		}
		r.lo[i], r.hi[i] = lo, hi
		first += (lo*s.srcStep[i] - s.before[i]) * src.stride(i)
	}
	src.data = src.data[first:]
	f(r, src, true)
}

// load fills w with some channels of the source, for a region.
func (s *stencil[T]) load(w image[T], r region, channel, channels int) {
	src := s.src
	var at, size [3]int
	for i := range at {
		at[i], size[i] = r.lo[i]*s.srcStep[i]-s.before[i], (r.hi[i]-r.lo[i]-1)*s.srcStep[i]+s.reach[i]
	}
	left := min(max(-at[2], 0), size[2])
	pixels := min(size[2], src.size[2]-at[2]) - left
	for i := range size[0] * size[1] {
		d, h := i/size[1], i%size[1]
		row := w.data[d*w.stride(0)+h*w.stride(1):][:size[2]*s.pitch]
		if d, h = d+at[0], h+at[1]; d < 0 || d >= src.size[0] || h < 0 || h >= src.size[1] || pixels <= 0 {
			clear(row)
			continue
		}
		clear(row[:left*s.pitch])
		clear(row[(left+pixels)*s.pitch:])
		from := src.data[(((r.sample*src.size[0]+d)*src.size[1]+h)*src.size[2]+at[2]+left)*src.channels+channel:]
		if row = row[left*s.pitch:]; s.pitch == src.channels && channels == src.channels {
			copy(row[:pixels*s.pitch], from)
			continue
		}
		for j := range pixels {
			copy(row[j*s.pitch:][:channels], from[j*src.channels:])
			if channels%s.lanes != 0 { // stale values there could be slow to multiply
				clear(row[j*s.pitch+channels : j*s.pitch+roundUp(channels, s.lanes)])
			}
		}
	}
}
