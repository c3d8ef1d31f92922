package dense

// A sweep is a convolution over a grid of places, whose results lie at even distances.
type sweep struct {
	size    [3]int // of the grid
	first   [3]int // the result of the first place
	start   [3]int // the source of its first tap
	taps    [3]dim // in the source
	weights axis   // of the taps, in one channel's filter
}

// backwardSweeps returns those that make up the input gradient, for filters of so many channels.
//
// The inputs whose places leave the same remainders by the strides meet the
// same taps of the filter. Each such phase is a convolution of stride 1 over Y,
// so nothing is multiplied by an inserted zero and nothing is written twice.
func (c *ConvData[T]) backwardSweeps(channels int) []sweep {
	phases := [3][]phase{c.Axes[0].phases(), c.Axes[1].phases(), c.Axes[2].phases()}
	filter := image[T]{size: [3]int{c.Axes[0].Kernel, c.Axes[1].Kernel, c.Axes[2].Kernel}, channels: channels}
	sweeps := make([]sweep, len(phases[0])*len(phases[1])*len(phases[2]))
	for n := range sweeps {
		sw, first := &sweeps[n], 0
		var weights [3]dim
		for i, all := range phases {
			sw.first[i], n = n%len(all), n/len(all)
			ph := all[sw.first[i]]
			sw.size[i], sw.start[i], sw.taps[i] = ph.inputs, ph.source, dim{ph.taps.size, -ph.back}
			first += ph.tap * filter.stride(i)
			weights[i] = dim{ph.taps.size, ph.taps.stride * filter.stride(i)}
		}
		sw.weights = newAxis(first, weights[:]...)
	}
	return sweeps
}

// overhang returns how far any tap lies before the source of the first place, and after
// that of a place that is last(sw, axis) further on.
func overhang(sweeps []sweep, last func(sw *sweep, axis int) int) (before, after [3]int) {
	for _, sw := range sweeps {
		for i, taps := range sw.taps {
			if far := sw.start[i] + (taps.size-1)*taps.stride; taps.size > 0 {
				before[i] = max(before[i], -sw.start[i], -far)
				after[i] = max(after[i], max(sw.start[i], far)+last(&sw, i))
			}
		}
	}
	return before, after
}

// A phase describes the inputs along an axis that are a stride apart.
type phase struct {
	inputs int // how many there are
	tap    int // the first tap that meets them
	taps   dim // how many do, and how far apart
	source int // the output in which the first tap meets the first input
	back   int // how many outputs earlier each next tap meets it
}

// phases lists the phases by their first input.
func (a Axis) phases() []phase {
	shared := gcd(a.Stride, a.Dilation)
	phases := make([]phase, min(a.Stride, a.Input))
	for first := range phases {
		ph := phase{inputs: ceilDiv(a.Input-first, a.Stride), back: a.Dilation / shared}
		for tap := range min(a.Kernel, a.Stride) {
			if place := first + a.Padding - tap*a.Dilation; place%a.Stride == 0 {
				ph.tap, ph.source = tap, place/a.Stride
				ph.taps = dim{ceilDiv(a.Kernel-tap, a.Stride/shared), a.Stride / shared}
				break
			}
		}
		phases[first] = ph
	}
	return phases
}
